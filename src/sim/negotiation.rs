//! The simulated negotiator's settings, read from HTCondor config: its accounting groups, and how
//! it hands out a partitionable slot.

use std::path::Path;

use crate::classad::Value;
use crate::condor::config::Config;
use crate::input;
use crate::text::brief;
use crate::units::UserName;

/// An index into [`Negotiation::groups`].
pub type GroupId = usize;

/// The group of the submitters who are in no other, and the parent of the top groups.
pub const ROOT: GroupId = 0;

/// Far more than any site has. Each costs time in every cycle.
const MAX_GROUPS: usize = 10_000;
/// The shares are worked out by recursion.
const MAX_DEPTH: usize = 100;

/// The defaults are HTCondor's own.
#[derive(Clone, Debug)]
pub struct Negotiation {
    /// The root, and then each group after its parent.
    pub groups: Vec<Group>,
    pub filling: Filling,
    /// `NEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION`.
    pub oversubscribes: bool,
    /// `NEGOTIATOR_STRICT_ENFORCE_QUOTA`.
    pub strict: bool,
}

/// How a partitionable slot comes to run several jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filling {
    /// It is matched once in a cycle, and charged whole. After the cycle, the schedd fills what is
    /// left with the same submitter's jobs.
    BreadthFirst,
    /// `NEGOTIATOR_DEPTH_FIRST`: the same, but the jobs that will fill it are given no other slot.
    DepthFirst,
    /// `CONSUMPTION_POLICY`: the negotiator carves it up itself, among any submitters.
    Consumption,
}

#[derive(Clone, Debug)]
pub struct Group {
    pub name: String,
    pub parent: Option<GroupId>,
    pub children: Vec<GroupId>,
    pub quota: ConfigQuota,
    pub accepts_surplus: bool,
    /// `GROUP_AUTOREGROUP`: its submitters also negotiate with those of the root.
    pub regroups: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConfigQuota {
    Cores(f64),
    /// Of what the static quotas leave of the parent's.
    Fraction(f64),
}

impl Default for Negotiation {
    fn default() -> Self {
        let root = Group {
            name: "<none>".to_owned(),
            parent: None,
            children: Vec::new(),
            quota: ConfigQuota::Fraction(0.0),
            accepts_surplus: true,
            regroups: false,
        };
        let filling = Filling::BreadthFirst;
        Self { groups: vec![root], filling, oversubscribes: true, strict: true }
    }
}

impl Negotiation {
    pub fn read(path: &Path) -> Result<Self, String> {
        let text = input::open(path).and_then(input::read_whole).map_err(|it| it.to_string());
        text.and_then(|text| Self::parse(&text))
            .map_err(|cause| format!("{}: {cause}", input::label(path)))
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let joined = text.replace("\\\r\n", " ").replace("\\\n", " ");
        let settings = Settings(Config::parse(joined.as_bytes(), "NEGOTIATOR"));
        let stock = Self::default();
        let switches =
            [settings.flag("CONSUMPTION_POLICY")?, settings.flag("NEGOTIATOR_DEPTH_FIRST")?];
        let mut all = Self {
            filling: match switches {
                [Some(true), _] => Filling::Consumption,
                [_, Some(true)] => Filling::DepthFirst,
                _ => stock.filling,
            },
            oversubscribes: settings
                .flag("NEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION")?
                .unwrap_or(stock.oversubscribes),
            strict: settings.flag("NEGOTIATOR_STRICT_ENFORCE_QUOTA")?.unwrap_or(stock.strict),
            ..stock
        };
        let names = settings.text("GROUP_NAMES")?.unwrap_or_default().split([',', ' ', '\t']);
        let mut names: Vec<_> = names.filter(|name| !name.is_empty()).collect();
        // This puts a parent before its children.
        names.sort_by_key(|name| name.to_lowercase());
        names.dedup_by(|a, b| a.eq_ignore_ascii_case(b));
        if names.is_empty() && switches == [None, None] {
            return Err("sets no GROUP_NAMES, NEGOTIATOR_DEPTH_FIRST or CONSUMPTION_POLICY".into());
        }
        if names.len() > MAX_GROUPS || names.iter().any(|it| it.split('.').count() > MAX_DEPTH) {
            return Err(format!("GROUP_NAMES may have {MAX_GROUPS} groups, {MAX_DEPTH} deep"));
        }
        names.into_iter().try_for_each(|name| all.add(name, &settings))?;
        all.groups[ROOT].regroups = all.groups.iter().any(|group| group.regroups);
        Ok(all)
    }

    fn add(&mut self, name: &str, settings: &Settings) -> Result<(), String> {
        let parent = match name.rsplit_once('.') {
            None => ROOT,
            Some((parent, _)) => self.find(parent).ok_or_else(|| {
                let (name, parent) = (brief(name, 60), brief(parent, 60));
                format!("GROUP_NAMES has {name}, but not its parent {parent}")
            })?,
        };
        let cores = settings.number(&format!("GROUP_QUOTA_{name}"), f64::from(i32::MAX))?;
        let fraction = settings.number(&format!("GROUP_QUOTA_DYNAMIC_{name}"), 1.0)?;
        let quota = cores.map(ConfigQuota::Cores).or(fraction.map(ConfigQuota::Fraction));
        if quota.is_none() {
            let name = brief(name, 60);
            tracing::warn!("GROUP_QUOTA_{name} is not set, nor its dynamic form, so it is 0");
        }
        let flag = |knob: &str| -> Result<bool, String> {
            Ok(settings.flag(&format!("{knob}_{name}"))?.or(settings.flag(knob)?) == Some(true))
        };
        let id = self.groups.len();
        self.groups.push(Group {
            name: name.to_owned(),
            parent: Some(parent),
            children: Vec::new(),
            quota: quota.unwrap_or(ConfigQuota::Fraction(0.0)),
            accepts_surplus: flag("GROUP_ACCEPT_SURPLUS")?,
            regroups: flag("GROUP_AUTOREGROUP")?,
        });
        self.groups[parent].children.push(id);
        Ok(())
    }

    fn find(&self, name: &str) -> Option<GroupId> {
        self.groups.iter().position(|group| group.name.eq_ignore_ascii_case(name))
    }

    pub fn has_groups(&self) -> bool {
        self.groups.len() > 1
    }

    /// The deepest group that a name such as `physics.cms.ann@lab` lies under.
    pub fn group_of(&self, submitter: &UserName) -> GroupId {
        let name = submitter.as_str();
        let path = name.rsplit_once('@').map_or(name, |(path, _)| path);
        path.rmatch_indices('.').find_map(|(end, _)| self.find(&path[..end])).unwrap_or(ROOT)
    }

    /// The group, its parent, and so on up to the root.
    pub fn lineage(&self, group: GroupId) -> impl Iterator<Item = GroupId> {
        std::iter::successors(Some(group), |group| self.groups[*group].parent)
    }
}

/// Each reading is `None` for a setting that is absent or empty.
struct Settings(Config);

impl Settings {
    fn text(&self, name: &str) -> Result<Option<&str>, String> {
        match self.0.text(name).filter(|text| !text.is_empty()) {
            Some(text) if text.contains('$') => Err(self.refuse(
                name,
                "has a macro; give what `condor_config_val -negotiator -dump -expand` prints",
            )),
            text => Ok(text),
        }
    }

    fn refuse(&self, name: &str, why: &str) -> String {
        let text = brief(self.0.text(name).unwrap_or_default(), 40);
        format!("{} is \"{text}\", which {why}", brief(name, 80))
    }

    fn flag(&self, name: &str) -> Result<Option<bool>, String> {
        let read = |_| {
            let is_truth = |it: &Value| matches!(it, Value::Bool(_)) || it.as_f64().is_some();
            let value = self.0.constant(name).filter(is_truth);
            value.map(|it| it.is_true()).ok_or_else(|| self.refuse(name, "is not true or false"))
        };
        self.text(name)?.map(read).transpose()
    }

    fn number(&self, name: &str, most: f64) -> Result<Option<f64>, String> {
        let read = |_| {
            let number = self.0.number(name).filter(|number| (0.0..=most).contains(number));
            number.ok_or_else(|| self.refuse(name, &format!("is not a number from 0 to {most}")))
        };
        self.text(name)?.map(read).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_nest_whatever_their_order_and_case_and_a_groups_own_setting_wins() {
        let all = Negotiation::parse(
            "GROUP_NAMES = Phys.cms, \\\n phys bio\nGROUP_QUOTA_phys = 3 * 8\n\
             GROUP_QUOTA_DYNAMIC_phys.cms = 0.5\nGROUP_QUOTA_bio = 1\n\
             GROUP_ACCEPT_SURPLUS = True\nGROUP_ACCEPT_SURPLUS_bio = false",
        )
        .unwrap();
        let of = |user: &str| &all.groups[all.group_of(&user.into())];
        assert_eq!(of("phys.CMS.ann@a.lab").quota, ConfigQuota::Fraction(0.5));
        assert_eq!(of("phys.other.ann").quota, ConfigQuota::Cores(24.0));
        assert_eq!([of("phys.ann").accepts_surplus, of("bio.bob").accepts_surplus], [true, false]);
        assert_eq!([&of("bio").name, &of("ann@bio.lab").name], ["<none>"; 2]);
    }

    #[test]
    fn a_setting_that_cannot_be_meant_is_refused_by_name() {
        for (text, cause) in [
            ("submit,runtime", "sets no GROUP_NAMES"),
            ("GROUP_NAMES = a.b", "has a.b, but not its parent a"),
            ("GROUP_NAMES = $(OTHERS), a", "GROUP_NAMES is \"$(OTHERS), a\", which has a macro"),
            ("GROUP_NAMES = a\nGROUP_QUOTA_a = -1", "GROUP_QUOTA_a is \"-1\""),
            ("GROUP_NAMES = a\nGROUP_QUOTA_DYNAMIC_a = 30", "is not a number from 0 to 1"),
            ("GROUP_NAMES = a\nGROUP_ACCEPT_SURPLUS = maybe", "is not true or false"),
        ] {
            let error = Negotiation::parse(text).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
