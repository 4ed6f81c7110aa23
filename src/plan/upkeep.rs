//! What becomes of each lease in the pool: it goes on, shrinks or ends.

use std::time::Duration;

use super::frame::type_of;
use super::grace::Purpose;
use super::model::{Action, InFlight};
use super::reason::{Bar, Note};
use super::worth::{horizon, hours};
use super::{Planner, Restraint, seconds};
use crate::apply::Goal;
use crate::diagnose::Need;
use crate::estimate::{Forecast, Wait};
use crate::pool::{
    Drain, Gate, Hold, Keep, Layout, Lease, Mode, Node, Slot, SlotKind, SlotType, Terms, carved,
};
use crate::units::Size;

/// A change ends at once if what it has yet to idle is this many times what it can return. It is
/// well above one, so that a forecast that wavers does not start and stop it.
const HOPELESS: f64 = 4.0;

/// A lease, with the classes that it serves.
pub(super) struct Review {
    pub site: usize,
    pub classes: Vec<(usize, u32)>,
    pub entry: InFlight,
}

struct Ruling {
    note: Note,
    goal: Goal,
    to: Layout,
    classes: Vec<(usize, u32)>,
    wait: Wait,
    idle_cores: u32,
}

impl Ruling {
    fn release(note: Note) -> Self {
        let (to, classes, wait) = Default::default();
        Self { note, goal: Goal::Open, to, classes, wait, idle_cores: 0 }
    }
}

fn total(classes: &[(usize, u32)]) -> u32 {
    classes.iter().map(|(_, count)| count).sum()
}

impl Planner<'_> {
    /// Room that is ready is given its demand first, so that it is the slower changes that end
    /// when there is too little to go round.
    pub(super) fn review_leases(&mut self) -> Vec<Review> {
        let leased = self.sites.iter().enumerate().filter_map(|(at, site)| {
            let (gate, lease) = (site.node.gate()?, site.node.lease());
            let ready = match lease.map(|lease| &lease.terms) {
                None if site.node.drain != Some(Drain::Ours) => return None,
                Some(Terms::Held(hold)) => {
                    parent(site.node, hold).is_some_and(|it| hold.each.fits_in(it.size))
                }
                Some(Terms::Closed { .. }) => site.node.is_idle(),
                _ => true,
            };
            Some((!ready, lease.map(|lease| lease.since), at, gate))
        });
        let mut leased: Vec<_> = leased.collect();
        leased.sort_by_key(|(late, since, at, _)| (*late, *since, *at));
        leased.into_iter().map(|(.., at, gate)| self.review(at, gate)).collect()
    }

    fn review(&mut self, at: usize, gate: &Gate) -> Review {
        let (node, now) = (self.sites[at].node, self.snapshot.now);
        let lease = node.lease();
        let left = node.live_lease(now).map(|(_, left)| left);
        let (lapsed, left) = (left.is_none(), left.unwrap_or_default());
        // Its owner renews at half, so with a quarter left it is taken to be dead.
        let theirs = lease.is_some_and(|lease| Some(lease.owner) != self.situation.id)
            && left > self.control.lease / 4;
        let fenced = node.drain == Some(Drain::Ours);
        let mut ruling = match lease {
            None => Ruling::release(Note::Lapsed),
            Some(_) if lapsed && !fenced => Ruling::release(Note::Lapsed),
            Some(_) if matches!(self.sites[at].bar, Some(Bar::Rejected(_))) => {
                Ruling::release(Note::Rejected)
            }
            Some(_) if self.sites[at].must_let_go() && !fenced => Ruling::release(Note::NotOurs),
            Some(lease) => match &lease.terms {
                Terms::Held(hold) => self.review_hold(at, hold, lease),
                Terms::Closed { to, keep, .. } => self.review_closure(at, gate, lease, to, keep),
                Terms::Kept(keep) => self.review_keep(at, gate, lease, keep),
            },
        };
        let excuse = self.excuse(node, &ruling);
        if let Some(note) = theirs.then_some(Note::Theirs).or(excuse) {
            ruling.note = note;
            self.sites[at].hands_off = true;
        } else if ruling.note == Note::Unclaimed {
            let keys = ruling.classes.iter().map(|(class, _)| self.snapshot.classes[*class].key);
            self.notes.unclaimed.extend(keys);
        }
        let terms = lease.map(|lease| &lease.terms);
        let closed = matches!(terms, Some(Terms::Closed { .. }));
        if ruling.note == Note::TooCostly || (closed && ruling.note == Note::DemandGone) {
            self.notes.given_up.push(node.name.clone());
        }
        // A node that is let go for a fault of its own must not use up the others' budget.
        let let_go = matches!(ruling.note, Note::Lapsed | Note::NotOurs | Note::Rejected);
        let keeps_jobs_out = !matches!(terms, Some(Terms::Kept(_))) && !let_go;
        self.sites[at].changing = fenced || keeps_jobs_out;

        let as_it_is = match (terms, &ruling.goal) {
            (Some(Terms::Held(old)), Goal::Hold(new)) => old == new,
            (Some(Terms::Kept(old)), Goal::Layout { keep, .. }) => old == keep,
            _ => false,
        };
        let quiet = self.sites[at].hands_off || (as_it_is && left > self.control.lease / 2);
        for (class, count) in ruling.classes.iter().filter(|_| !ruling.note.releases()) {
            let size = self.size_of(*class);
            self.fairness.grant(&self.snapshot.classes[*class].user, size, *count);
            self.ledger.entries[*class].expect(ruling.wait.hours);
        }
        if excuse.is_some() {
            ruling.to = self.aim(at, terms).unwrap_or_else(|| node.layout(&gate.types));
        }
        let from = match gate.mode {
            Mode::Partitionable => Layout::default(),
            Mode::Static | Mode::Overlay => node.layout(&gate.types),
        };
        let action = match terms {
            Some(Terms::Closed { .. })
                if ruling.classes.is_empty() && !ruling.note.releases() && excuse.is_none() =>
            {
                Action::Restore
            }
            Some(Terms::Closed { .. }) if ruling.note != Note::Switching => Action::Drain,
            Some(Terms::Closed { .. }) | None => Action::Reshape,
            Some(Terms::Held(_) | Terms::Kept(_)) => Action::Hold,
        };
        let entry = InFlight {
            node: node.name.clone(),
            mode: gate.mode,
            action,
            to: if ruling.goal == Goal::Open && excuse.is_none() {
                from.clone()
            } else {
                ruling.to
            },
            from,
            since: node.leased_since(now).unwrap_or(now),
            unblocks: total(&ruling.classes),
            jobs: self.examples(&ruling.classes),
            expected_wait_s: seconds(ruling.wait.hours),
            idle_cores: ruling.idle_cores,
            reason: ruling.note,
            goal: (!quiet).then_some(ruling.goal),
        };
        Review { site: at, classes: ruling.classes, entry }
    }

    /// Remembers whom the lease serves, or says why it is kept although it serves no one.
    fn excuse(&mut self, node: &Node, ruling: &Ruling) -> Option<Note> {
        let (snapshot, name) = (self.snapshot, node.name.clone());
        if !ruling.classes.is_empty() {
            self.notes.purposes.insert(name, Purpose::new(snapshot, &ruling.classes));
            return None;
        } else if ruling.note == Note::Served {
            return None;
        }
        let before = self.history.notes.as_ref().and_then(|notes| notes.purposes.get(&name));
        let purpose = before.cloned().unwrap_or_else(|| Purpose::unknown(snapshot.now));
        let (fits, grace) = (&self.diagnosis.fits, self.control.claim_within);
        let gone = ruling.note == Note::DemandGone;
        let excuse = gone.then(|| purpose.excuse(node, snapshot, fits, grace)).flatten();
        self.notes.purposes.insert(name, purpose);
        excuse
    }

    /// The layout, or the room, that a lease is on its way to.
    fn aim(&self, at: usize, terms: Option<&Terms>) -> Option<Layout> {
        match terms? {
            Terms::Held(hold) => {
                Some([(self.type_for_hold(at, hold.each).name, hold.count)].into_iter().collect())
            }
            Terms::Closed { to, .. } => Some(to.clone()),
            Terms::Kept(_) => None,
        }
    }

    fn review_hold(&mut self, at: usize, hold: &Hold, lease: &Lease) -> Ruling {
        let (node, now) = (self.sites[at].node, self.snapshot.now);
        let Some(parent) = parent(node, hold) else { return Ruling::release(Note::NotOurs) };
        let children = || {
            node.slots.iter().filter(|slot| slot.id == hold.slot && slot.kind == SlotKind::Dynamic)
        };
        let landed =
            || children().filter(|it| hold.admit.fits_in(it.size) && it.since > hold.counted);
        let left = hold.count.saturating_sub(landed().count() as u32);
        if left == 0 {
            return Ruling::release(Note::Served);
        }
        let fits = &self.diagnosis.fits;
        let family = fits.family(node, parent.profile);
        let classes = self.ledger.take(left, node.leased_since(now).unwrap_or(now), |class| {
            let job = &self.snapshot.classes[class];
            hold.admission().is_for(job.request, job.disk)
                && fits.need(class, family).is_some_and(|need| carved(need.size).fits_in(hold.each))
        });
        if classes.is_empty() {
            return Ruling::release(Note::DemandGone);
        }
        let counted = landed().map(|slot| slot.since).max().unwrap_or(hold.counted);
        let next = Hold { count: total(&classes), counted, ..*hold };
        let idle_cores = parent.size.cpus.0;
        let mut wait = Wait::default();
        let note = if hold.each.fits_in(parent.size) {
            let before = self.history.notes.as_ref().and_then(|notes| notes.ready.get(&node.name));
            let since = before.copied().filter(|_| left == hold.count).unwrap_or(now);
            self.notes.ready.insert(node.name.clone(), since);
            if self.is_unclaimed(now.since(since), &classes) {
                Note::Unclaimed
            } else {
                Note::Ready
            }
        } else {
            let now = node.time_at(now);
            let forecast = Forecast::new(children(), self.runtimes, now);
            wait = forecast.until(hold.each - parent.size, f32::MAX);
            let spent = f64::from(idle_cores) * hours(now.since(lease.since.max(counted))) / 2.0;
            let to_come = wait.idle_core_hours + f64::from(idle_cores) * wait.hours;
            self.gathering(spent, to_come, self.worth(&classes))
        };
        let to = [(self.type_for_hold(at, hold.each).name, next.count)].into_iter().collect();
        let goal = if note.releases() { Goal::Open } else { Goal::Hold(next) };
        Ruling { note, goal, to, classes, wait, idle_cores }
    }

    fn review_closure(
        &mut self,
        at: usize,
        gate: &Gate,
        lease: &Lease,
        to: &Layout,
        keep: &[Keep],
    ) -> Ruling {
        let node = self.sites[at].node;
        let (from, now) = (node.layout(&gate.types), node.time_at(self.snapshot.now));
        let mut classes = Vec::new();
        for kind in &gate.types {
            let kept = keep.iter().find(|keep| keep.slot_type == kind.name);
            // A static node's slots are all made anew, and all empty.
            let there = match gate.mode {
                Mode::Static if kept.is_some() || from == *to => 0,
                _ => from.count(&kind.name),
            };
            let new = to.count(&kind.name).saturating_sub(there);
            classes.extend(self.take_slots(node, kind, kept, new));
        }
        let mut keep = self.still_wanted(node, &gate.types, keep);
        let shrinks = |slot: &&Slot| {
            let name = type_of(&gate.types, slot).map(|index| &gate.types[index].name);
            gate.mode == Mode::Static || name.is_some_and(|name| to.count(name) < from.count(name))
        };
        let in_the_way: Vec<_> = node.laid_out().filter(shrinks).collect();
        let idle = || in_the_way.iter().filter(|slot| slot.running().is_none());
        let idle_cores = idle().map(|slot| slot.size.cpus.0).sum();
        let forecast = Forecast::new(in_the_way.iter().copied(), self.runtimes, now);
        let staying =
            gate.types.iter().filter(|kind| to.count(&kind.name) < from.count(&kind.name));
        let staying: Size = staying.map(|kind| kind.size * to.count(&kind.name)).sum();
        let busy =
            if gate.mode == Mode::Static { forecast.total() } else { forecast.total() - staying };
        let wait = forecast.until(busy, f32::MAX);

        let was_for_jobs = matches!(&lease.terms, Terms::Closed { keep, .. } if !keep.is_empty());
        let idled =
            |it: &&Slot| f64::from(it.size.cpus.0) * hours(now.since(it.since.max(lease.since)));
        let spent = idle().map(idled).sum();
        // A restore returns at the most a day of the node.
        let worth = self
            .worth(&classes)
            .max(f64::from(node.total.cpus.0) * 24.0 * f64::from(classes.is_empty()));
        let note = if from == *to || node.drain.is_some() {
            Note::Switching
        } else if classes.is_empty() && !self.is_restore(at, to, was_for_jobs) {
            Note::DemandGone
        } else if busy != Size::ZERO {
            let to_come = wait.idle_core_hours + f64::from(idle_cores) * wait.hours;
            self.gathering(spent, to_come, worth)
        } else if gate.mode == Mode::Static && self.situation.restraint == Restraint::Halt {
            // No one can say when a halt will end.
            if spent > worth { Note::TooCostly } else { Note::Halted }
        } else {
            Note::Switching
        };
        keep.retain(|keep| !note.releases() || from.count(&keep.slot_type) > 0);
        let goal = match note.releases() {
            false => Goal::Layout { to: to.clone(), wait: true, keep },
            true if keep.is_empty() => Goal::Open,
            true => Goal::Layout { to: from, wait: false, keep },
        };
        Ruling { note, goal, to: to.clone(), classes, wait, idle_cores }
    }

    fn review_keep(&mut self, at: usize, gate: &Gate, lease: &Lease, keep: &[Keep]) -> Ruling {
        let node = self.sites[at].node;
        let keep = self.still_wanted(node, &gate.types, keep);
        if keep.is_empty() {
            return Ruling::release(Note::DemandGone);
        }
        let (mut classes, mut idle_cores, mut unclaimed) = (Vec::new(), 0, false);
        for (position, slot) in node.slots.iter().enumerate().filter(|(_, it)| node.is_open(it)) {
            let Some(kind) = type_of(&gate.types, slot).map(|index| &gate.types[index]) else {
                continue;
            };
            let Some(kept) = keep.iter().find(|keep| keep.slot_type == kind.name) else { continue };
            // The dedicated scheduler claims a parallel job's slots one by one before it starts.
            let taken_by_need = slot.running().is_some_and(|running| {
                kept.admit.fits_in(running.request)
                    && !running.user.as_str().starts_with("DedicatedScheduler")
            });
            if taken_by_need {
                continue;
            }
            let taken = self.take_slots(node, kind, Some(kept), 1);
            if !taken.is_empty() {
                self.sites[at].reserved.push(position);
                let stood = node.time_at(self.snapshot.now).since(slot.since.max(lease.since));
                unclaimed |= slot.is_free() && self.is_unclaimed(stood, &taken);
            }
            idle_cores += if slot.is_free() { slot.size.cpus.0 } else { 0 };
            classes.extend(taken);
        }
        if unclaimed {
            return Ruling { classes, ..Ruling::release(Note::Unclaimed) };
        }
        self.sites[at].keep.clone_from(&keep);
        let to = node.layout(&gate.types);
        let goal = Goal::Layout { to: to.clone(), wait: false, keep };
        Ruling { note: Note::Keeping, goal, to, classes, wait: Wait::default(), idle_cores }
    }

    /// What is already lost cannot be had back, so a change that is all but done goes on.
    fn gathering(&self, spent: f64, to_come: f64, worth: f64) -> Note {
        let hopeless = to_come > HOPELESS * worth;
        if hopeless || (spent > worth && to_come > worth / 2.0) {
            Note::TooCostly
        } else {
            Note::Gathering
        }
    }

    /// The most that serving these jobs can return, in core-hours.
    fn worth(&self, classes: &[(usize, u32)]) -> f64 {
        let saved = |(class, count): &(usize, u32)| {
            let class = &self.snapshot.classes[*class];
            horizon(class, self.snapshot.now) * f64::from(class.count()).sqrt() * f64::from(*count)
                / self.idle_price(&class.user)
        };
        classes.iter().map(saved).sum()
    }

    /// A parallel job cannot claim its first slots until its last are ready.
    fn is_unclaimed(&self, ready_for: Duration, classes: &[(usize, u32)]) -> bool {
        let could_start = |(class, _): &(usize, u32)| {
            self.snapshot.classes[*class].parallel.is_none()
                || self.diagnosis.findings[*class].why == crate::diagnose::Why::Runnable
        };
        ready_for > self.control.claim_within && classes.iter().all(could_start)
    }

    fn can_use(&self, class: usize, node: &Node, kind: &SlotType, keep: Option<&Keep>) -> bool {
        let (job, fits) = (&self.snapshot.classes[class], &self.diagnosis.fits);
        let admitted = |keep: &Keep| keep.admission().is_for(job.request, job.disk);
        if !job.request.fits_in(kind.size) || !keep.is_none_or(admitted) {
            return false;
        }
        let sample = node.slots.iter().find(|slot| slot.size == kind.size).or(node.slots.first());
        sample.is_some_and(|sample| {
            let family = fits.family(node, sample.profile);
            let slot = Need { size: kind.size, disk: fits.disk(node, node.disk) };
            fits.need(class, family).is_some_and(|need| fits.serves(class, family, need, slot))
        })
    }

    fn take_slots(
        &mut self,
        node: &Node,
        kind: &SlotType,
        keep: Option<&Keep>,
        count: u32,
    ) -> Vec<(usize, u32)> {
        let mut ledger = std::mem::take(&mut self.ledger);
        let since = node.leased_since(self.snapshot.now).unwrap_or(self.snapshot.now);
        let taken = ledger.take(count, since, |class| self.can_use(class, node, kind, keep));
        self.ledger = ledger;
        taken
    }

    fn still_wanted(&self, node: &Node, types: &[SlotType], keep: &[Keep]) -> Vec<Keep> {
        let wanted = |keep: &&Keep| {
            let kind = types.iter().find(|kind| kind.name == keep.slot_type);
            let mut classes = self.ledger.by_size().iter();
            kind.is_some_and(|kind| {
                classes.any(|class| self.can_use(*class, node, kind, Some(keep)))
            })
        };
        keep.iter().filter(wanted).cloned().collect()
    }

    /// Whether a closure that serves no job is on its way home.
    fn is_restore(&self, at: usize, to: &Layout, was_for_jobs: bool) -> bool {
        let site = &self.sites[at];
        let home = |(_, group): (usize, &crate::policy::NodeGroup)| {
            Layout::of_counts(&group.home_counts(site.node.total), &group.types)
        };
        !was_for_jobs && site.group.map(home).as_ref() == Some(to)
    }
}

fn parent<'n>(node: &'n Node, hold: &Hold) -> Option<&'n Slot> {
    let is_parent = |slot: &&Slot| matches!(slot.kind, SlotKind::Partitionable { .. });
    node.slots.iter().filter(is_parent).find(|slot| slot.id == hold.slot)
}
