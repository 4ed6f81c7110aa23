//! How many of each class's jobs still need a slot, so that nothing is provided twice.

use std::cmp::Reverse;

use super::PlanningInput;
use super::reason::HeldBack;
use crate::diagnose::{Diagnosis, Verdict};
use crate::pool::JobClass;
use crate::units::Time;

#[derive(Default)]
pub(super) struct Ledger {
    pub entries: Vec<Entry>,
    /// Largest first, so that large room goes to the jobs that need it.
    by_size: Vec<usize>,
}

#[derive(Clone, Default)]
pub(super) struct Entry {
    /// The jobs that could start if they had a slot.
    eligible: u32,
    /// Those of them that have waited `min_wait`.
    ripe: u32,
    pub under_way: u32,
    /// Those that partitionable slots have room for now.
    pub carvable: u32,
    pub planned: u32,
    /// When the first of them became idle.
    oldest: Time,
    pub held_back: Option<HeldBack>,
    /// The soonest that room is expected for it, in hours.
    pub soonest: Option<f64>,
}

impl Entry {
    /// The jobs that a new change may be made for.
    pub fn open(&self) -> u32 {
        self.ripe.saturating_sub(self.under_way).saturating_sub(self.carvable)
    }

    pub fn is_demand(&self) -> bool {
        self.eligible > 0
    }

    pub fn expect(&mut self, hours: f64) {
        self.soonest = Some(self.soonest.map_or(hours, |soonest| soonest.min(hours)));
    }
}

impl Ledger {
    pub fn new(situation: &PlanningInput<'_>, diagnosis: &Diagnosis<'_>) -> Self {
        let snapshot = situation.snapshot;
        let mut rooms: Vec<f64> = snapshot.caps.iter().map(|cap| cap.room).collect();
        let classes = snapshot.classes.iter().zip(&diagnosis.findings);
        let entries = classes.map(|(class, finding)| match finding.why.verdict() {
            Verdict::Blocked | Verdict::Waiting | Verdict::KeptOut | Verdict::Runnable => {
                entry(situation, class, &mut rooms)
            }
            _ => Entry::default(),
        });
        let entries: Vec<_> = entries.collect();
        let mut by_size: Vec<_> =
            (0..entries.len()).filter(|it| entries[*it].is_demand()).collect();
        let size = |class: &usize| diagnosis.findings[*class].need.unwrap_or_default().size;
        by_size.sort_by_key(|class| Reverse((size(class).gpus, size(class).memory, size(class))));
        Self { entries, by_size }
    }

    /// The classes that have demand, largest first.
    pub fn by_size(&self) -> &[usize] {
        &self.by_size
    }

    /// Puts up to `slots` jobs down to room that has been in the making `since` then, and returns
    /// how many of which class. It was made for jobs that were there by then, so those come first.
    /// Young jobs count too, since the room is paid for.
    pub fn take(
        &mut self,
        mut slots: u32,
        since: Time,
        can_use: impl Fn(usize) -> bool,
    ) -> Vec<(usize, u32)> {
        let mut taken = Vec::new();
        let passes = [false, true].map(|late| self.by_size.iter().map(move |class| (*class, late)));
        for (class, late) in passes.into_iter().flatten() {
            if slots == 0 {
                break;
            }
            let entry = &mut self.entries[class];
            let count = slots.min(entry.eligible - entry.under_way);
            if count > 0 && late == (entry.oldest > since) && can_use(class) {
                entry.under_way += count;
                slots -= count;
                taken.push((class, count));
            }
        }
        taken
    }
}

fn entry(situation: &PlanningInput<'_>, class: &JobClass, rooms: &mut [f64]) -> Entry {
    let (now, min_wait) = (situation.snapshot.now, situation.policy.control.min_wait);
    if let Some(left) =
        situation.history.backoffs.classes.get(&class.key).and_then(|it| it.left(now))
    {
        return Entry { held_back: Some(HeldBack::BackedOff(left)), ..Entry::default() };
    }
    let count = class.count();
    // With no `min_wait`, a job counts even if its schedd's clock is ahead of ours.
    let cutoff = if min_wait.is_zero() { Time(i64::MAX) } else { now - min_wait };
    let ripe = class.idle_since(cutoff);
    let mut held_back = (ripe < count).then_some(HeldBack::TooYoung(min_wait));
    let mut eligible = count;
    if let Some(unoffered) = &class.unoffered {
        eligible = count.saturating_sub(unoffered.jobs);
        held_back = Some(HeldBack::NotOffered(unoffered.why.clone()));
    }
    for (cap, each) in class.charges.iter().filter(|(_, each)| *each > 0.0) {
        let allowed = (rooms[*cap] / each).floor() as u32;
        if allowed < eligible {
            eligible = if class.parallel.is_some() { 0 } else { allowed };
            held_back = Some(HeldBack::Capped(situation.snapshot.caps[*cap].name.clone()));
        }
    }
    class.charges.iter().for_each(|(cap, each)| rooms[*cap] -= each * f64::from(eligible));
    Entry {
        eligible,
        ripe: ripe.min(eligible),
        oldest: class.oldest(),
        held_back,
        ..Entry::default()
    }
}
