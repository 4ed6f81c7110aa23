//! What a slot is worth to a class, and what a change costs, both in minutes of waiting.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Planner;
use super::fairness::Party;
use super::frame::is_misfit;
use super::reason::HeldBack;
use crate::estimate::Wait;
use crate::pool::{JobClass, RunningJob};
use crate::units::{Size, Time, UserName};

pub(super) const MINUTES_AN_HOUR: f64 = 60.0;
/// A job with no slot in sight is taken to wait this many hours more, plus twice what it has
/// waited. The second part is what makes any drain worth it in the end.
const HORIZON_HOURS: f64 = 24.0;
/// Putting idle room to work is worth this many minutes for each node's worth of it, and as many
/// again divided by the number of such slots that the user then has. The second part splits idle
/// nodes evenly between deep queues.
const IDLE_ROOM_MINUTES: f64 = 3.0;
/// Any change costs this much, so that none is made for nothing.
pub(super) const CHANGE_MINUTES: f64 = 0.01;
/// At full pressure, an idle core-hour costs this many times more, since large jobs lose it.
const CROWDED_IDLE: f64 = 50.0;
/// And a core-hour that the job itself runs for costs this many idle ones.
const CROWDED_USE: f64 = 20.0;
/// That charge is bounded, so that waiting always outgrows it. For a class with no slot at all it
/// is bounded at half the horizon, so that it never stands in the way of the first.
const MAX_CROWDING_HOURS: f64 = 240.0;
/// Breaking up jobs of nearly one's own size only trades one large job for another. Under more
/// than slight pressure, a class waits this many hours, over the urgency, before it may.
const PEER_PATIENCE: f64 = 480.0;
const SLIGHT_PRESSURE: f64 = 0.05;
/// The part of the slots that come free which a class still gets when smaller jobs go first.
const THREATENED_FLOW: f64 = 0.3;

/// A class that a change could be made for.
pub(super) struct Claim<'a> {
    pub class: usize,
    pub request: Size,
    pub party: Party<'a>,
    /// In order of falling value.
    pub tiers: Vec<Tier>,
    /// How many slots it may have at the cost of waiting for running jobs.
    pub pressing: u32,
    /// The minutes that it loses for each minute that new room takes.
    impatience: f64,
    /// The minutes that other large jobs lose for each slot that it gains.
    crowding: f64,
    /// The minutes that a core-hour left idle for it costs.
    idle_price: f64,
    /// Smaller jobs are waiting that the negotiator would serve first, so a slot that comes free
    /// would be broken up.
    pub threatened: bool,
    /// It may gather room from jobs of more than half its own size.
    pub breaks_up_peers: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Tier {
    pub count: u32,
    pub value: f64,
    pub pressing: bool,
}

/// The most that one slot can save one job, in hours. Behind a queue it is handed on, and can
/// save this times the root of the queue's length.
pub(super) fn horizon(class: &JobClass, now: Time) -> f64 {
    HORIZON_HOURS + 2.0 * hours(now.since(class.oldest()))
}

pub(super) fn hours(span: Duration) -> f64 {
    span.as_secs_f64() / 3600.0
}

/// Jobs served in turn by the slots that will come free anyway, and by those that we add.
struct Queue {
    jobs: f64,
    /// Slots an hour that come free anyway.
    flow: f64,
    run_hours: f64,
}

impl Queue {
    /// The hours that all the jobs wait together, if `added` of them get a slot of their own.
    fn total_wait(&self, added: u32) -> f64 {
        let behind = (self.jobs - f64::from(added)).max(0.0);
        match behind * (behind + 1.0) / 2.0 {
            0.0 => 0.0,
            turns => turns / (self.flow + f64::from(added) / self.run_hours),
        }
    }
}

impl Claim<'_> {
    pub fn top_value(&self) -> f64 {
        self.tiers.first().map_or(0.0, |tier| tier.value)
    }

    pub fn idle_cost(&self, wait: Wait) -> f64 {
        self.idle_price * wait.idle_core_hours
    }

    /// The cost of one slot that comes this many hours from now. The part for delay is always less
    /// than the horizon, so that delay alone never rules out the only way to start a job.
    pub fn slot_cost(&self, delay: f64) -> f64 {
        self.crowding
            + MINUTES_AN_HOUR * self.impatience * delay * HORIZON_HOURS / (HORIZON_HOURS + delay)
    }
}

impl<'a> Planner<'a> {
    /// The hours of waiting that a core-hour left idle for this user has to save.
    pub(super) fn idle_price(&self, user: &UserName) -> f64 {
        (1.0 + CROWDED_IDLE * self.notes.crowd.pressure(user)) / self.control.urgency
    }

    /// One for each class with open demand, oldest first.
    pub(super) fn claims(&mut self) -> Vec<Claim<'a>> {
        let richest = self.fairness.richest();
        let mut promised = FxHashMap::<_, f64>::default();
        let mut claims = Vec::new();
        for (index, class) in self.snapshot.classes.iter().enumerate() {
            let open = self.ledger.entries[index].open();
            if open == 0 {
                continue;
            }
            let promised = promised.entry(&class.user).or_default();
            let party = self.fairness.party(&class.user, self.size_of(index));
            let free = self.diagnosis.findings[index].free.min(open);
            let due = party.promised(*promised).with(free).due(&richest);
            // With no other job queued, the room is no one else's loss.
            let unopposed = self.ledger.by_size() == [index] && self.is_blocked(index);
            let pressing = match class.parallel {
                _ if unopposed => open - free,
                Some(_) if due > 0 || free > 0 => open - free,
                _ => due.min(open - free),
            };
            *promised += party.each() * f64::from(pressing);
            if pressing < open - free {
                self.ledger.entries[index].held_back = Some(HeldBack::FairShare);
            }
            claims.push(Claim {
                class: index,
                request: class.request,
                party,
                tiers: Vec::new(),
                pressing,
                impatience: 0.0,
                crowding: 0.0,
                idle_price: 0.0,
                breaks_up_peers: false,
                threatened: pressing > 0 && self.is_threatened(index),
            });
        }
        let flows = self.flows(&claims);
        let largest =
            self.snapshot.nodes.iter().map(|node| node.total).fold(Size::ZERO, Size::max_each);
        // Tiers double in size, or grow faster where there are classes enough to smooth them.
        let growth = if claims.len() > 200 { 8 } else { 2 };
        for (claim, flow) in claims.iter_mut().zip(flows) {
            self.value(claim, flow, largest, growth);
        }
        claims
    }

    fn is_threatened(&self, class: usize) -> bool {
        let (job, size) = (&self.snapshot.classes[class], self.size_of(class));
        let priority =
            |job: &JobClass| self.snapshot.priorities.get(&job.user).copied().unwrap_or(1.0);
        let own = priority(job);
        self.ledger.by_size().iter().rev().any(|other| {
            let (rival, its) = (&self.snapshot.classes[*other], self.size_of(*other));
            !size.fits_in(its) && its.cpus <= size.cpus && priority(rival) <= own
        })
    }

    /// For each pressing claim, how many slots an hour will come free for it with no change.
    fn flows(&self, claims: &[Claim<'_>]) -> Vec<f64> {
        let fits = &self.diagnosis.fits;
        let pressing = claims.iter().filter(|claim| claim.pressing > 0);
        let Some(least) = pressing.map(|claim| self.size_of(claim.class)).reduce(Size::min_each)
        else {
            return vec![0.0; claims.len()];
        };
        let mut by_family = vec![Vec::<(Size, f64)>::new(); fits.family_count()];
        let mut known = FxHashMap::default();
        for site in &self.sites {
            let types = site.group.map_or(&[][..], |(_, group)| &group.types);
            for slot in site.node.slots.iter().filter(|slot| least.fits_in(slot.size)) {
                let Some(running) = slot.running().filter(|_| !is_misfit(types, slot)) else {
                    continue;
                };
                let family = fits.family(site.node, slot.profile);
                let sizes = &mut by_family[family.0];
                let at = *known.entry((family, slot.size)).or_insert_with(|| {
                    sizes.push((slot.size, 0.0));
                    sizes.len() - 1
                });
                let left = self.runtimes.outlook(running, self.snapshot.now.since(slot.since));
                sizes[at].1 += 3600.0 / f64::from(left.mean_seconds);
            }
        }
        let flow = |claim: &Claim<'_>| {
            let families = fits.families(claim.class).filter(|_| claim.pressing > 0);
            let usable = families.flat_map(|(family, need)| {
                by_family[family.0].iter().filter(move |(size, _)| need.size.fits_in(*size))
            });
            // A slot that is large enough but for its disk never comes free for it.
            if self.is_blocked(claim.class) { 0.0 } else { usable.map(|it| it.1).sum() }
        };
        claims.iter().map(flow).collect()
    }

    fn value(&mut self, claim: &mut Claim<'_>, flow: f64, largest_node: Size, growth: u32) {
        let (class, now) = (&self.snapshot.classes[claim.class], self.snapshot.now);
        let size = self.size_of(claim.class);
        let idle_price = self.idle_price(&class.user);
        let entry = &mut self.ledger.entries[claim.class];
        let open = entry.open();
        let free = self.diagnosis.findings[claim.class].free.min(open);
        let waited = hours(now.since(class.oldest()));
        let weight = self.fairness.standing(&class.user) * (1.0 + waited / (waited + 1.0));
        let running = RunningJob { user: class.user.clone(), request: size, limit: class.limit };
        let run_hours =
            f64::from(self.runtimes.outlook(&running, Duration::ZERO).mean_seconds) / 3600.0;
        let provided = entry.under_way + entry.carvable + free;
        let queue = Queue {
            jobs: f64::from(open - free),
            flow: flow * if claim.threatened { THREATENED_FLOW } else { 1.0 }
                + f64::from(provided) / run_hours,
            run_hours,
        };
        if flow > 0.0 {
            entry.expect(1.0 / flow);
        }
        claim.impatience = weight * (0.25 + flow * run_hours).min(1.0);
        let pressure = self.notes.crowd.pressure(&class.user);
        let core_hours = size.share_of(largest_node) * f64::from(largest_node.cpus.0) * run_hours;
        let most = if claim.party.alike_jobs == 0 && flow == 0.0 {
            HORIZON_HOURS / 2.0
        } else {
            MAX_CROWDING_HOURS
        };
        claim.crowding = MINUTES_AN_HOUR
            * (CROWDED_USE * pressure * core_hours / self.control.urgency).min(most);
        let patience = PEER_PATIENCE * (pressure / SLIGHT_PRESSURE).min(1.0) / self.control.urgency;
        claim.breaks_up_peers = flow == 0.0 && waited >= patience;
        claim.idle_price = MINUTES_AN_HOUR * idle_price;

        let at_work = |from: u32, to: u32| {
            let slots =
                f64::from(claim.party.alike_jobs) + (f64::from(from + 1) * f64::from(to)).sqrt();
            weight * IDLE_ROOM_MINUTES * (size.share_of(largest_node) + 1.0 / slots)
        };
        let saved = |from: u32, to: u32| {
            let each = (queue.total_wait(from) - queue.total_wait(to)) / f64::from(to - from);
            weight * MINUTES_AN_HOUR * each.min(horizon(class, now) * queue.jobs.sqrt())
        };
        if class.parallel.is_some() {
            let pressing = claim.pressing > 0;
            let saved = if pressing { saved(0, 1) / f64::from(open).sqrt() } else { 0.0 };
            claim.tiers.push(Tier { count: open, value: at_work(0, 1) + saved, pressing });
            return;
        }
        // The jobs that free slots will take come first, and are worth no less than the rest.
        let first_saved = if claim.pressing > 0 { saved(0, 1) } else { 0.0 };
        let pressed = free + claim.pressing;
        let mut from = 0;
        while from < open {
            let (start, end) = match from {
                _ if from < free => (0, free),
                _ if from < pressed => (free, pressed),
                _ => (pressed, open),
            };
            let to = end.min(from.saturating_add((from - start).saturating_mul(growth - 1).max(1)));
            let (saved, pressing) = match from {
                _ if from < free => (first_saved, claim.pressing > 0),
                _ if from < pressed => (saved(from - free, to - free), true),
                _ => (0.0, false),
            };
            claim.tiers.push(Tier { count: to - from, value: at_work(from, to) + saved, pressing });
            from = to;
        }
    }
}
