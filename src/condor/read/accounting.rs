//! What the negotiator knows: user priorities, the room under each limit and quota, and whether
//! it preempts.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::fields::Fields;
use super::queue::IDLE;
use crate::classad::Ad;
use crate::pool::{
    Cap, GroupQuota, JobClass, Preemption, STOCK_PRIORITY_FACTOR, SiteShares, Snapshot, Unread,
};
use crate::units::{Time, UserName};

/// A refusal older than this, ten of the negotiator's usual cycles, says nothing about now.
pub const REFUSAL_LIFE_S: i64 = 600;

/// The accountant's name for the submitters who are in no group.
const NO_GROUP: &str = "<none>";

/// All of it is optional. Limits and groups are named in lower case, as the negotiator ignores case.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Accounting {
    pub priorities: BTreeMap<UserName, f64>,
    /// The room under each concurrency limit.
    pub limits: BTreeMap<String, f64>,
    /// The groups that have a quota, or that may negotiate outside of one.
    pub groups: BTreeMap<String, Quota>,
    /// The cores left under each user's ceiling.
    pub ceilings: BTreeMap<UserName, f64>,
    #[serde(skip_serializing_if = "SiteShares::is_empty")]
    pub shares: SiteShares,
    pub preemption: Preemption,
    /// What was asked for and not had.
    pub unread: Vec<Unread>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Quota {
    /// The cores left to a group that takes no surplus.
    Room(f64),
    /// Its jobs also compete with those of no group, so no quota above it binds them either.
    Regroups,
}

impl Accounting {
    /// From one ad for each user and group, as the accountant reports them.
    pub fn of_records(records: &[Ad]) -> Self {
        let mut all = Self::default();
        let groups: Vec<_> = records.iter().filter(|ad| ad.flag("IsAccountingGroup")).collect();
        for ad in records {
            let Some(name) = ad.text("Name") else { continue };
            let number = |name| ad.value(name).as_f64().filter(|number| number.is_finite());
            let room = |most: f64| (most - used_under(&name, ad, &groups)).max(0.0);
            if !ad.flag("IsAccountingGroup") {
                let user = UserName::from(&*name);
                let ceiling = number("Ceiling").filter(|ceiling| *ceiling > 0.0);
                all.ceilings.extend(ceiling.map(|ceiling| (user.clone(), room(ceiling))));
                let floor = number("Floor").filter(|floor| *floor > 0.0);
                all.shares.floors.extend(floor.map(|floor| (user.clone(), floor)));
                let factor =
                    number("PriorityFactor").filter(|it| *it > 0.0 && *it != STOCK_PRIORITY_FACTOR);
                all.shares.factors.extend(factor.map(|factor| (user.clone(), factor)));
                all.priorities.extend(number("Priority").filter(|p| *p > 0.0).map(|p| (user, p)));
                continue;
            }
            let policy = ad.text("SurplusPolicy");
            if let (Some(cores), Some(policy)) = (number("SubtreeQuota"), &policy)
                && *name != *NO_GROUP
            {
                let quota = GroupQuota { cores: cores.max(0.0), takes_surplus: **policy != *"no" };
                all.shares.quotas.insert(name.to_lowercase(), quota);
            }
            let quota = match policy.as_deref() {
                Some("no") => number("SubtreeQuota").map(|quota| Quota::Room(room(quota))),
                Some("regroup") => Some(Quota::Regroups),
                _ => None,
            };
            all.groups.extend(quota.map(|quota| (name.to_lowercase(), quota)));
        }
        all
    }

    /// Takes a limit that is not otherwise known as full if it lately refused one of `jobs`.
    pub fn learn_refusals(&mut self, jobs: &[Ad], now: Time) {
        for ad in jobs {
            let Some(reason) = ad.text("LastRejMatchReason") else { continue };
            let names = reason.trim().strip_prefix("concurrency limit ");
            let Some(names) = names.and_then(|rest| rest.strip_suffix(" reached")) else {
                continue;
            };
            let fresh = |time: Time| time.0 >= now.0.saturating_sub(REFUSAL_LIFE_S);
            if ad.integer("JobStatus") == Some(IDLE)
                && ad.time("LastRejMatchTime").is_some_and(fresh)
            {
                for (name, _) in limits_in(names) {
                    self.limits.entry(name).or_insert(0.0);
                }
            }
        }
    }

    /// Tells a snapshot all that the negotiator knows, in a live pool and in a simulated one alike.
    /// `limits` has each class's `ConcurrencyLimits`; a class past its end has none.
    pub fn inform(self, snapshot: &mut Snapshot, limits: &[Option<Arc<str>>]) {
        snapshot.caps = self.charge(&mut snapshot.classes, limits);
        snapshot.priorities = self.priorities;
        snapshot.shares = self.shares;
        snapshot.unread = self.unread;
        snapshot.preemption = self.preemption;
    }

    /// Sets each class's charges, and returns the caps that they point to.
    fn charge(&self, classes: &mut [Arc<JobClass>], limits: &[Option<Arc<str>>]) -> Vec<Cap> {
        let mut caps: Vec<Cap> = Vec::new();
        if self.limits.is_empty() && self.ceilings.is_empty() && self.groups.is_empty() {
            return caps;
        }
        let mut places = BTreeMap::new();
        for (index, class) in classes.iter_mut().enumerate() {
            let limits = limits.get(index).and_then(Option::as_deref).unwrap_or_default();
            for (cap, amount) in self.caps_of(class, limits) {
                let place = *places.entry(cap.name.clone()).or_insert(caps.len());
                caps.extend((place == caps.len()).then_some(cap));
                let charges = &mut Arc::make_mut(class).charges;
                match charges.iter_mut().find(|(charged, _)| *charged == place) {
                    Some((_, sum)) => *sum += amount,
                    None => charges.push((place, amount)),
                }
            }
        }
        caps
    }

    fn caps_of(&self, class: &JobClass, limits: &str) -> Vec<(Cap, f64)> {
        let mut caps = Vec::new();
        for (name, amount) in limits_in(limits) {
            if let Some(&room) = self.limits.get(&name) {
                caps.push((Cap { name: format!("concurrency limit {name}"), room }, amount));
            }
        }
        // Quotas and ceilings count `SlotWeight`, which is cores unless a site says otherwise.
        let (user, cores) = (&class.user, f64::from(class.request.size.cpus.0));
        if let Some(&room) = self.ceilings.get(user) {
            caps.push((Cap { name: format!("ceiling of {user}"), room }, cores));
        }
        let path = user.as_str().split('@').next().unwrap_or_default().to_lowercase();
        for group in path.rmatch_indices('.').map(|(end, _)| &path[..end]) {
            match self.groups.get(group) {
                Some(&Quota::Room(room)) => {
                    caps.push((Cap { name: format!("quota of {group}"), room }, cores));
                }
                Some(Quota::Regroups) => break,
                None => {}
            }
        }
        caps
    }
}

/// The cores that a user has, or a group with its subgroups. The accountant's own sum,
/// `HierWeightedResourcesUsed`, is not in every report, and in some it only ever grows.
fn used_under(name: &str, ad: &Ad, groups: &[&Ad]) -> f64 {
    let own = |ad: &Ad| ad.value("WeightedResourcesUsed").as_f64().unwrap_or(0.0);
    let prefix = format!("{name}.");
    let below = groups.iter().filter(|it| it.text("Name").is_some_and(|n| n.starts_with(&prefix)));
    own(ad) + below.map(|group| own(group)).sum::<f64>()
}

/// The names and amounts in a list such as `matlab, db.main:2`.
pub fn limits_in(list: &str) -> impl Iterator<Item = (String, f64)> {
    list.split([',', ' ']).filter(|item| !item.is_empty()).map(|item| {
        let (name, amount) = item.split_once(':').unwrap_or((item, "1"));
        let amount = amount.parse().ok().filter(|amount: &f64| amount.is_finite() && *amount > 0.0);
        (name.to_lowercase(), amount.unwrap_or(1.0))
    })
}
