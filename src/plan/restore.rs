//! Takes away slots that nothing has wanted for `restore_after`.

use std::time::Duration;

use super::frame::{Frame, smallest, type_of};
use super::model::{Action, Change};
use super::offers::wait_for;
use super::worth::hours;
use super::{Planner, seconds};
use crate::apply::Goal;
use crate::diagnose::Family;
use crate::estimate::Wait;
use crate::policy::{Home, NodeGroup};
use crate::pool::{Mode, Slot};
use crate::units::{Size, Time, roughly};

/// What the queue would like of a node, for each type.
#[derive(Clone, Copy, Default)]
struct Interest {
    /// It is the smallest type that some idle job can use.
    wanted: bool,
    /// And such jobs have waited `min_wait`, with no slot for them in sight.
    unserved: u32,
}

type Interests = rustc_hash::FxHashMap<(usize, Family, Size), Vec<Interest>>;

impl Planner<'_> {
    /// Every restore that is due, cheapest first. Sites in `busy` have another change.
    pub(super) fn restores(&mut self, busy: &[bool]) -> Vec<(usize, Change)> {
        let mut interests = Interests::default();
        let mut restores = Vec::new();
        for at in (0..self.sites.len()).filter(|at| !busy[*at]) {
            let site = &self.sites[at];
            let Some((index, group)) = site.group else { continue };
            let Some(first) = site.node.slots.first() else { continue };
            if group.mode == Mode::Partitionable || group.home == Home::AsFound {
                continue;
            }
            let family = self.diagnosis.fits.family(site.node, first.profile);
            let interest = interests
                .entry((index, family, site.node.total))
                .or_insert_with(|| self.interest(group, family, site.node.total));
            restores.extend(self.restore(at, group, interest).map(|change| (at, change)));
        }
        restores.sort_by_key(|(_, change)| change.idle_core_s);
        restores
    }

    fn interest(&self, group: &NodeGroup, family: Family, total: Size) -> Vec<Interest> {
        let fits = &self.diagnosis.fits;
        let mut interest = vec![Interest::default(); group.types.len()];
        for class in self.ledger.by_size().iter().copied() {
            let Some(need) = fits.need(class, family) else { continue };
            let will_do = |size: Size| need.size.fits_in(size) && fits.matches(class, family, size);
            if let Some(kind) = smallest(&group.types, total, |kind| will_do(kind.size)) {
                let entry = &self.ledger.entries[class];
                let provided = entry.planned + self.diagnosis.findings[class].free;
                interest[kind].wanted = true;
                // A restore is of one node, and a parallel job gets all its slots or none.
                if self.snapshot.classes[class].parallel.is_some() {
                    continue;
                }
                interest[kind].unserved =
                    interest[kind].unserved.saturating_add(entry.open().saturating_sub(provided));
            }
        }
        interest
    }

    fn restore(&mut self, at: usize, group: &NodeGroup, interest: &[Interest]) -> Option<Change> {
        let (node, now) = (self.sites[at].node, self.snapshot.now);
        let frame = Frame::new(node, group);
        // Slots of another size are the admin's own, on a node that is yet to be enrolled.
        if frame.strays {
            return None;
        }
        // With jobs waiting for other types, even the home layout's slots may be in the way.
        let queued = interest.iter().any(|it| it.unserved > 0);
        let floor = if queued { &frame.min } else { &frame.home };
        let mut counts = frame.current.clone();
        let (mut unwanted_for, mut in_use) = (Duration::MAX, false);
        for kind in (0..counts.len()).filter(|kind| frame.current[*kind] > floor[*kind]) {
            let since = (!interest[kind].wanted)
                .then(|| self.unwanted_since(&frame, kind, queued))
                .flatten();
            match since.map(|since| now.since(since)).filter(|it| *it >= self.control.restore_after)
            {
                Some(span) => (counts[kind], unwanted_for) = (floor[kind], unwanted_for.min(span)),
                None => in_use = true,
            }
        }
        let site = &self.sites[at];
        site.open_to_change()?;
        let rested = node.since_reshape(now).is_none_or(|it| it >= self.control.restore_after);
        let short_of_home = !in_use && !queued && rested && counts != frame.home;
        if counts == frame.current && !short_of_home {
            return None;
        }
        let for_queue =
            counts.iter().zip(interest).map(|(count, it)| count.saturating_add(it.unserved));
        if queued {
            let for_queue: Vec<_> = for_queue.collect();
            frame.fill(&mut counts, &for_queue, u32::MAX);
        } else if in_use {
            frame.fill(&mut counts, &frame.home, u32::MAX);
        } else {
            counts.clone_from(&frame.home);
        }
        let shrinks = |kind: usize| counts[kind] < frame.current[kind] && interest[kind].wanted;
        if counts == frame.current
            || counts.iter().all(|it| *it == 0)
            || (0..counts.len()).any(shrinks)
        {
            return None;
        }
        let gained = |kind: usize| {
            counts[kind].saturating_sub(frame.current[kind]).min(interest[kind].unserved)
        };
        let gained: Vec<_> = (0..counts.len()).map(gained).collect();
        let wait = wait_for(self, site, &frame, &counts);
        if wait != Wait::default() && !self.pays(&frame, &counts, &gained, unwanted_for, wait) {
            return None;
        }
        if !frame.swaps && !site.reserved.is_empty() {
            return None;
        }
        let to = frame.layout(&counts);
        let mut keep = site.keep.clone();
        keep.retain(|keep| to.count(&keep.slot_type) > 0);
        let reason = match unwanted_for {
            Duration::MAX => "it has room for more of its home layout".to_owned(),
            span => format!("nothing has wanted some of its slots for {}", roughly(span)),
        };
        Some(Change {
            node: node.name.clone(),
            mode: group.mode,
            action: Action::Restore,
            enrolled: node.gate().is_some(),
            from: node.layout(frame.types),
            to: to.clone(),
            unblocks: gained.iter().sum(),
            jobs: Vec::new(),
            expected_wait_s: seconds(wait.hours),
            idle_core_s: seconds(wait.idle_core_hours),
            reason,
            goal: Goal::Layout { to, wait: wait != Wait::default(), keep },
        })
    }

    /// No one knows when the demand will return. Waiting until the layout has wasted as much as
    /// the change would idle never costs more than twice the best choice in hindsight.
    fn pays(
        &self,
        frame: &Frame<'_>,
        to: &[u32],
        gained: &[u32],
        unwanted: Duration,
        wait: Wait,
    ) -> bool {
        let going = |slot: &&Slot| {
            type_of(frame.types, slot).is_some_and(|kind| to[kind] < frame.current[kind])
        };
        let (free, busy): (Vec<_>, Vec<_>) =
            frame.node.laid_out().filter(going).partition(|slot| slot.is_free());
        let gained_jobs: u32 = gained.iter().sum();
        let cores_each = f64::from(frame.size(gained).cpus.0) / f64::from(gained_jobs.max(1));
        let wasted = f64::from(gained_jobs.saturating_sub(busy.len() as u32)) * cores_each;
        // Slots that nothing wants are idle with or without the change.
        let idle_anyway: u32 = free.iter().map(|slot| slot.size.cpus.0).sum();
        let idled = wait.idle_core_hours - f64::from(idle_anyway) * wait.hours;
        wasted > 0.0 && wasted * hours(unwanted) >= idled
    }

    /// `None` while a job that needs the type runs in it.
    fn unwanted_since(&mut self, frame: &Frame<'_>, kind: usize, queued: bool) -> Option<Time> {
        let node = frame.node;
        let slots = || node.laid_out().filter(|slot| type_of(frame.types, slot) == Some(kind));
        // Pausing an overlay's busy slot idles nothing, and has it swapped as soon as its job ends.
        let ahead = frame.swaps && queued;
        if !ahead && slots().any(|slot| !slot.is_free() && !frame.is_misfit(slot)) {
            return None;
        }
        let key = (node.name.clone(), frame.types[kind].name.clone());
        let since = match &self.history.notes {
            Some(notes) => notes.unwanted.get(&key).copied().unwrap_or(self.snapshot.now),
            // With no history, the ads still tell how long the slots have been as they are.
            None => {
                let (now, changes) = (self.snapshot.now, slots().map(|slot| slot.since));
                let last = changes.chain(node.gate().and_then(|it| it.setting.reshaped)).max()?;
                now - node.time_at(now).since(last)
            }
        };
        self.notes.unwanted.insert(key, since);
        Some(since)
    }
}
