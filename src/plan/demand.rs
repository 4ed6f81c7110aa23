//! How many of each class's jobs still need a slot, so that nothing is provided twice.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::context::{ClassId, Context, JobCounts};
use super::model::Planned;
use super::nodes::NodeState;
use super::reason::HeldBack;
use super::standing::Allowed;
use crate::diagnose::Family;
use crate::pool::{JobClass, Jobs, SlotKind};
use crate::resources::Offer;
use crate::units::{Size, Time, UserName};

pub(super) struct UnmetDemand {
    /// By class.
    pub counts: Vec<Counts>,
    /// The classes that have eligible jobs. Those that `reserve` has named come first, and then the
    /// largest, so that large room goes to those that need it.
    pub by_size: Vec<ClassId>,
    /// The same, for each submitter.
    by_submitter: FxHashMap<UserName, Vec<ClassId>>,
}

/// What has become of one class's jobs.
#[derive(Clone, Default)]
pub(super) struct Counts {
    /// Those that could start if they had a slot.
    pub eligible: u32,
    /// Those that could too, but for which a rule has no room made.
    exempt: u32,
    /// Those of them that have waited `min_wait`.
    ripe: u32,
    /// Set if a quota lets only some of them have room that running jobs must first give up.
    pub allowed: Option<Allowed>,
    /// Those that a lease in force is making room for.
    pub under_way: u32,
    /// Those that partitionable slots have room for now.
    pub carvable: u32,
    /// Those that this plan makes room for.
    pub planned: u32,
    /// Why some are not eligible, or not ripe.
    pub held_back: Option<HeldBack>,
    /// The soonest that room is expected for one, in hours.
    pub soonest: Option<f64>,
}

impl Counts {
    /// `rooms` is what is left of each concurrency limit and quota.
    fn of(cx: &Context<'_>, class: &JobClass, rooms: &mut [f64]) -> Self {
        let (now, min_wait) = (cx.snapshot.now, cx.control.min_wait);
        if let Some(left) = cx.history.backoffs.classes.get(&class.key).and_then(|it| it.left(now))
        {
            return Self { held_back: Some(HeldBack::BackedOff(left)), ..Self::default() };
        }
        let count = class.count();
        if let Some(rule) = class.exemption() {
            let held_back = Some(HeldBack::Exempt(rule.clone()));
            return Self { exempt: count, held_back, ..Self::default() };
        }
        // With no `min_wait`, a job counts even if its schedd's clock is ahead of ours.
        let at_once = min_wait.is_zero() || class.expedited.is_some();
        let ripe = if at_once { count } else { class.idle_since(now - min_wait) };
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
                held_back = Some(HeldBack::Capped(cx.snapshot.caps[*cap].name.clone()));
            }
        }
        class.charges.iter().for_each(|(cap, each)| rooms[*cap] -= each * f64::from(eligible));
        Self { eligible, ripe: ripe.min(eligible), held_back, ..Self::default() }
    }

    /// The jobs that would take a slot that came free.
    pub fn competing(&self) -> u32 {
        self.eligible + self.exempt
    }

    /// The jobs that a new change may be made for.
    pub fn open(&self) -> u32 {
        self.ripe.saturating_sub(self.under_way).saturating_sub(self.carvable)
    }

    /// For how many more the quotas let room be gathered.
    pub fn within_quota(&self) -> u32 {
        let allowed = self.allowed.as_ref().map_or(u32::MAX, |it| it.jobs);
        allowed.saturating_sub(self.under_way).saturating_sub(self.carvable)
    }

    /// Whether as many have waited `min_wait` as have room on the way.
    pub fn is_ripe(&self) -> bool {
        self.ripe >= self.under_way
    }

    pub fn expect(&mut self, hours: f64) {
        self.soonest = Some(self.soonest.map_or(hours, |soonest| soonest.min(hours)));
    }
}

impl UnmetDemand {
    /// Before any room is counted.
    pub fn of(cx: &Context<'_>) -> Self {
        let mut rooms: Vec<f64> = cx.snapshot.caps.iter().map(|cap| cap.room).collect();
        let counts = (0..cx.snapshot.classes.len()).map(|class| match cx.wants_slot(class) {
            true => Counts::of(cx, cx.class(class), &mut rooms),
            false => Counts::default(),
        });
        let mut counts: Vec<_> = counts.collect();
        let allowed = cx.standing.allowed(cx, |class| counts[class].eligible);
        for ((counts, allowed), class) in counts.iter_mut().zip(allowed).zip(&cx.snapshot.classes) {
            counts.allowed = allowed.filter(|_| class.expedited.is_none());
        }
        let mut by_size: Vec<_> = (0..counts.len()).filter(|it| counts[*it].eligible > 0).collect();
        by_size.sort_by_key(|class| {
            let size = cx.size_of(*class);
            Reverse((cx.class(*class).expedited.is_some(), size.gpus, size.memory, size))
        });
        let mut by_submitter = FxHashMap::<_, Vec<_>>::default();
        for class in &by_size {
            by_submitter.entry(cx.class(*class).user.clone()).or_default().push(*class);
        }
        Self { counts, by_size, by_submitter }
    }

    /// The classes that have [such jobs](Counts::competing).
    pub fn competing(&self) -> impl Iterator<Item = ClassId> {
        let exempt = (0..self.counts.len()).filter(|it| self.counts[*it].exempt > 0);
        self.by_size.iter().copied().chain(exempt)
    }

    /// Up to `slots` of these `jobs` that have no room on the way, for room that has been in the making
    /// `since` then. It was made for jobs that were there by then, so those come first.
    /// Young jobs count too, since the room is paid for. `can_use` has the last word on their size.
    pub fn find(
        &self,
        cx: &Context<'_>,
        mut slots: u32,
        since: Time,
        jobs: &Jobs,
        can_use: impl Fn(ClassId) -> bool,
    ) -> JobCounts {
        let mut found = Vec::new();
        let classes = match &jobs.submitter {
            Some(it) => self.by_submitter.get(it.name()).map_or(&[][..], Vec::as_slice),
            None => &self.by_size,
        };
        let passes = [false, true].map(|late| classes.iter().map(move |class| (*class, late)));
        for (class, late) in passes.into_iter().flatten() {
            if slots == 0 {
                break;
            }
            let count = slots.min(self.counts[class].eligible - self.counts[class].under_way);
            let job = cx.class(class);
            let may_be = || jobs.least.fits_in(&job.request) || cx.fits.is_elastic(class);
            if count > 0 && late == (job.oldest() > since) && may_be() && can_use(class) {
                slots -= count;
                found.push((class, count));
            }
        }
        found
    }

    /// Counts jobs that [`Self::find`] gave as having room on the way.
    pub fn take(&mut self, jobs: JobCounts) -> JobCounts {
        jobs.iter().for_each(|(class, count)| self.counts[*class].under_way += count);
        jobs
    }

    /// Jobs that fit what is left of partitionable slots need nothing from us.
    pub fn less_leftovers(mut self, cx: &Context<'_>, nodes: &[NodeState<'_>]) -> Self {
        let mut leftovers = vec![Vec::<Offer>::new(); cx.fits.family_count()];
        for NodeState { node, committed, .. } in nodes {
            let primary = (!committed.changing && !committed.reopened).then_some(&node.slots);
            for slots in primary.into_iter().chain([&node.backfill]) {
                let free = slots.iter().filter(|it| it.is_free() && it.size.cpus.0 > 0);
                for slot in free.filter(|it| matches!(it.kind, SlotKind::Partitionable { .. })) {
                    let children = slots.iter().filter(|it| it.id == slot.id).count() as u32 - 1;
                    leftovers[cx.pool(node, slot).0].push(Offer { children, ..slot.offer() });
                }
            }
        }
        // Classes of one size come together, and what is too small for one is too small for the next.
        let mut large = FxHashMap::<Family, (Size, Vec<usize>)>::default();
        for &class in &self.by_size {
            let counts = &mut self.counts[class];
            for (family, need) in cx.fits.pools(class) {
                let (all, size) = (&mut leftovers[family.0], need.room.size);
                let (known, places) = large.entry(family).or_default();
                if *known != size {
                    (*known, *places) = (size, (0..all.len()).rev().collect());
                }
                for at in (0..places.len()).rev() {
                    let left = &mut all[places[at]];
                    if counts.open() == 0 {
                        break;
                    } else if !size.fits_in(left.has.size) {
                        places.remove(at);
                    } else if need.is_met_by(left) && cx.fits.starts_in(class, family, left) {
                        let count = need.rounded.times_in(&left.usable(need.unfit));
                        let count = count.clamp(1, counts.open());
                        counts.carvable += count;
                        *left = left.less(&(&need.rounded * count), need.unfit);
                    }
                }
            }
        }
        self
    }

    pub fn less_planned(mut self, planned: &[Planned]) -> Self {
        for change in planned {
            for (class, count) in &change.jobs {
                self.counts[*class].planned += count;
                self.counts[*class].expect(change.wait.hours);
            }
        }
        self
    }
}
