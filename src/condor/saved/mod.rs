//! The snapshot file: the ads that a plan reads, and nothing else, so that it replays anywhere.

mod anonymize;
mod compare;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::read::{self, Accounting, Dump, DumpError, Names, Needs, Schedd, is_private};
use crate::classad::{Ad, Expected, Expr, SET_ASIDE, Scope, Wrapping, read_expected};
use crate::pool::{Rule, Snapshot, Unheard};
use crate::units::Time;

const FORMAT: u64 = 1;

/// All but the ads.
#[derive(Serialize, Deserialize)]
struct Head {
    format: u64,
    now: Time,
    live: bool,
    /// The slot attributes that were kept where present, or `None` for all.
    slot_attributes: Option<Vec<String>>,
    /// The job attributes that were kept where present because a rule reads them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    rule_attributes: Vec<String>,
    #[serde(default)]
    unheard: Vec<Unheard>,
    #[serde(default)]
    accounting: Accounting,
    #[serde(default)]
    schedds: Vec<Schedd>,
}

pub struct Saved {
    dump: Dump,
    slot_attributes: Option<Names>,
    /// What the whole dump was read as.
    pool: Snapshot,
}

/// What the user should know of a dump whose names were replaced.
pub struct Renaming {
    /// The expressions that were given, in the new names.
    pub extra: Vec<Expr>,
    pub rules: Vec<Arc<Rule>>,
    /// How a replay may differ.
    pub difference: Option<String>,
}

impl Saved {
    /// Keeps what reading needs, and what `extra` reads in a slot. Fails as reading would.
    pub fn of(mut dump: Dump, extra: &[Expr]) -> Result<Self, DumpError> {
        dump.sift()?;
        dump.screen(read::JOB_LIMITS);
        let pool = read::snapshot(dump.clone())?;
        let now = pool.now;
        let Dump { slots, mut jobs, mut accounting, .. } = dump;
        accounting.learn_refusals(&jobs, now);
        let wanted = format!("{} || {}", read::wanted(), read::checkpointing());
        let wanted = Expr::parse(&wanted).expect("a constant expression parses");
        let holds = |my: &Ad| Scope { my, target: None, now: now.0 }.eval(&wanted);
        let is_wanted = |ad: &Ad| holds(ad).is_ok_and(|value| value.is_true());
        jobs.retain(|ad| ad.get("JobStatus").is_none() || is_wanted(ad));

        let mut needs = Needs::of(&slots, &jobs, extra).with_rules(&jobs, &dump.rules);
        // What it tells is now in the accounting, and it is free text.
        needs.jobs.remove(&"LastRejMatchReason".into());
        let slot_attributes = (!needs.whole_slots).then_some(needs.slots);
        let (slots, jobs) = (cut(slots, slot_attributes.as_ref()), cut(jobs, Some(&needs.jobs)));
        let dump = Dump { slots, jobs, accounting, now: Some(now), ..dump };
        Ok(Self { dump, slot_attributes, pool })
    }

    pub fn anonymize(&mut self, extra: &[Expr]) -> Renaming {
        let (dump, extra) = anonymize::anonymize(&self.dump, extra);
        let difference = match read::snapshot(dump.clone()) {
            Ok(renamed) => compare::difference(&self.pool, &renamed),
            Err(error) => Some(error.to_string()),
        };
        self.dump = dump;
        Renaming { extra, rules: self.dump.rules.clone(), difference }
    }

    /// One JSON object, with one ad on each line.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let names = |names: &Names| names.iter().map(ToString::to_string).collect();
        let head = serde_json::to_string(&Head {
            format: FORMAT,
            now: self.dump.now(),
            live: self.dump.live,
            slot_attributes: self.slot_attributes.as_ref().map(names),
            rule_attributes: names(&Needs::of_rules(&self.dump.rules)),
            unheard: self.dump.unheard.clone(),
            accounting: self.dump.accounting.clone(),
            schedds: self.dump.schedds.clone(),
        })?;
        out.write_all(&head.as_bytes()[..head.len() - "}".len()])?;
        for (key, ads) in [("slots", &self.dump.slots), ("jobs", &self.dump.jobs)] {
            write!(out, ",\n\"{key}\":[")?;
            for (place, ad) in ads.iter().enumerate() {
                write!(out, "{}\n{}", if place > 0 { "," } else { "" }, ad.to_json())?;
            }
            write!(out, "\n]")?;
        }
        writeln!(out, "}}")
    }
}

fn cut(ads: Vec<Ad>, keep: Option<&Names>) -> Vec<Ad> {
    let set_aside = SET_ASIDE.into();
    let cut = |ad: Ad| match keep {
        Some(keep) => (keep.iter().chain([&set_aside]))
            .filter_map(|name| Some((name.clone(), ad.get(name)?.clone())))
            .collect(),
        None => ad.iter().filter(|(n, _)| !is_private(n)).map(|(n, e)| (n, e.clone())).collect(),
    };
    ads.into_iter().map(cut).collect()
}

/// Reads a snapshot file. It fails if `extra` reads a slot attribute that was not saved, or one of
/// the `rules` such a job attribute.
pub fn load(text: &str, extra: &[Expr], rules: &[Arc<Rule>]) -> Result<Dump, String> {
    #[derive(Deserialize)]
    struct Version {
        format: u64,
    }
    #[derive(Deserialize)]
    struct Ads<'a> {
        #[serde(borrow)]
        slots: &'a RawValue,
        #[serde(borrow)]
        jobs: &'a RawValue,
    }
    let damaged = |error: serde_json::Error| match error.is_eof() {
        true => format!("the snapshot is cut off: {error}"),
        false => format!("this is not a file that `slotwright snapshot` wrote: {error}"),
    };
    if !text.trim_start().starts_with('{') {
        return Err("this is not a snapshot: give dumps of ads as --slots and --jobs".to_owned());
    }
    let Version { format } = serde_json::from_str(text).map_err(damaged)?;
    if format != FORMAT {
        let reads = format!("this version of Slotwright reads format {FORMAT}");
        let mend = if format > FORMAT { ": use a newer one" } else { "" };
        return Err(format!("the snapshot has format {format}, and {reads}{mend}"));
    }
    let head: Head = serde_json::from_str(text).map_err(damaged)?;
    let saved = |name: &str| {
        (head.slot_attributes.as_ref())
            .is_none_or(|all| all.iter().any(|n| n.eq_ignore_ascii_case(name)))
    };
    let left_out = |name| {
        format!(
            "the policy reads {name}, which the snapshot left out: take it again with this --policy"
        )
    };
    let mut read = extra.iter().flat_map(Expr::references).map(|(_, name)| name);
    if let Some(name) = read.find(|name| !saved(name.as_str())) {
        return Err(left_out(name));
    }
    let ads: Ads = serde_json::from_str(text).map_err(damaged)?;
    let parse = |raw: &RawValue, label| {
        // The lists of a deep queue's times are far longer than any attribute of a job.
        let expected = Expected { wrapping: Wrapping::Bare, ..Expected::default() };
        read_expected(raw.get().as_bytes(), label, expected).map_err(|error| error.to_string())
    };
    let (slots, jobs) = (parse(ads.slots, "its slots")?, parse(ads.jobs, "its jobs")?);
    if !rules.is_empty() {
        let mut kept = Needs::of(&slots, &jobs, &[]).job_groups;
        kept.extend(head.rule_attributes.iter().map(|it| it.as_str().into()));
        let is_lost =
            |name: &_| !kept.contains(name) && jobs.iter().all(|it| it.get(name).is_none());
        if let Some(name) =
            Needs::of_rules(rules).into_iter().find(is_lost).filter(|_| !jobs.is_empty())
        {
            return Err(left_out(name));
        }
    }
    Ok(Dump {
        slots,
        jobs,
        now: Some(head.now),
        accounting: head.accounting,
        schedds: head.schedds,
        unheard: head.unheard,
        live: head.live,
        rules: rules.to_vec(),
        ..Dump::default()
    })
}
