//! What a slot is worth to a class, and what a change costs, both in minutes of one job's waiting.

use rustc_hash::FxHashMap;

use super::context::{ClassId, Context, JobCounts};
use super::demand::UnmetDemand;
use super::layouts::is_misfit;
use super::line::{self, Turn};
use super::nodes::NodeState;
use super::order::{importance, run_hours};
use super::shares::{Shares, Usage};
use super::tuning::{
    COARSE_TIER_GROWTH, HORIZON_HOURS, IDLE_ROOM_MINUTES, MANY_CLASSES, MIN_DELAY_COST, SMALL_PART,
    SPLIT_CHANCE, TIER_GROWTH,
};
use crate::resources::Resources;
use crate::units::Size;

const MINUTES_AN_HOUR: f64 = 60.0;

/// The one test of a change, whether it is to begin, to go on or to restore a node: it must save
/// more than it costs from now on. What it has cost so far cannot be had back, and does not count.
pub(super) fn pays(cx: &Context<'_>, value: f64, idle_core_hours: f64) -> bool {
    value > idle_cost(cx, idle_core_hours)
}

/// `urgency` core-hours may stand idle to save one job an hour.
pub(super) fn idle_cost(cx: &Context<'_>, core_hours: f64) -> f64 {
    MINUTES_AN_HOUR * core_hours / cx.control.urgency
}

/// What one job's room in a partitionable slot keeps idle. Cores beyond that are either open to other
/// jobs, or would be stranded with no reservation too.
pub(super) struct RoomCores {
    /// The job's share of the slot, in cores.
    pub all: f64,
    /// Those of them that are free now.
    pub idle: f64,
}

impl RoomCores {
    /// Every job needs some disk, but most need no custom resource, so those idle no cores.
    pub fn of(each: &Resources, free: Size, whole: &Resources) -> Self {
        let disk = (each.disk.0 as f64 / whole.disk.0.max(1) as f64).min(1.0);
        let all = each.size.share_of(whole.size).max(disk) * f64::from(whole.size.cpus.0);
        Self { all, idle: all.min(f64::from(free.cpus.0)) }
    }

    pub fn to_come(&self) -> f32 {
        (self.all - self.idle) as f32
    }
}

/// The most that slots for these jobs can be worth.
pub(super) fn max_value(cx: &Context<'_>, jobs: &JobCounts) -> f64 {
    let of = |(class, count): &(ClassId, u32)| {
        let class = cx.class(*class);
        f64::from(*count) * importance(class, cx.snapshot.now) * max_hours_saved(class.count())
    };
    MINUTES_AN_HOUR * jobs.iter().map(of).sum::<f64>()
}

/// A slot saves one job the horizon at the most. In front of a queue it is handed on, and saves more.
fn max_hours_saved(queued: u32) -> f64 {
    HORIZON_HOURS * f64::from(queued).sqrt()
}

/// A class that a change could be made for.
pub(super) struct ClassDemand<'a> {
    pub class: ClassId,
    pub usage: Usage<'a>,
    /// How many of its jobs may have room that running jobs must first give up.
    pub entitled: u32,
    /// How many slots an hour come free for it with no change.
    pub turnover: f64,
    /// Enough small jobs wait to split up one of its slots, as soon as that comes free.
    pub is_contested: bool,
    /// As in [`Turn`].
    pub is_overtaken: bool,
    /// All its open jobs, in order of falling value.
    pub tiers: Vec<Tier>,
    /// What its values and its costs are multiplied by, so that the solver serves it in its turn.
    pub weight: f64,
    /// The minutes that it loses for each minute that new room takes.
    impatience: f64,
}

#[derive(Clone, Copy)]
pub(super) struct Tier {
    pub count: u32,
    /// Of a slot for each of them.
    pub value: f64,
    /// If not, these jobs may only have room that is idle.
    pub entitled: bool,
}

impl ClassDemand<'_> {
    pub fn top_value(&self) -> f64 {
        self.tiers.first().map_or(0.0, |tier| tier.value)
    }

    pub fn weighted_value(&self) -> f64 {
        self.top_value() * self.weight
    }

    /// What a slot loses of its value by coming so many hours from now. That is always less than the
    /// horizon, so delay alone never rules out the only way to start a job.
    pub fn delay_cost(&self, hours: f64) -> f64 {
        MINUTES_AN_HOUR * self.impatience * hours * HORIZON_HOURS / (HORIZON_HOURS + hours)
    }
}

/// One for each class with open jobs, in the snapshot's order.
pub(super) fn classes<'a>(
    cx: &Context<'a>,
    nodes: &[NodeState<'_>],
    demand: &UnmetDemand,
    shares: &Shares<'a>,
) -> Vec<ClassDemand<'a>> {
    let mut entitlements = shares.entitlements(cx, demand);
    let line = line::turns(cx, nodes, demand);
    for (class, counts) in demand.counts.iter().enumerate() {
        let free = cx.finding(class).free.min(counts.open());
        // Where priorities are not known no small job can pass, so the shares limit the room instead.
        let takes_turns = line[class].is_some() && !cx.snapshot.priorities.is_empty();
        let is_unbound = takes_turns || cx.class(class).expedited.is_some();
        let fair = if is_unbound { counts.open() - free } else { entitlements[class] };
        let allowed = counts.within_quota().saturating_sub(free);
        entitlements[class] = fair.min(allowed);
    }
    let turnovers = turnovers(cx, nodes, &entitlements);
    let queued = QueuedShares::of(cx, demand);
    let open: Vec<_> = (0..turnovers.len()).filter(|it| demand.counts[*it].open() > 0).collect();
    let growth = if open.len() > MANY_CLASSES { COARSE_TIER_GROWTH } else { TIER_GROWTH };
    let value = |class: ClassId| {
        let (job, counts, size) = (cx.class(class), &demand.counts[class], cx.size_of(class));
        let (free, entitled) = (cx.finding(class).free.min(counts.open()), entitlements[class]);
        let (importance, run_hours) = (importance(job, cx.snapshot.now), run_hours(cx, class));
        let provided = counts.under_way + counts.carvable + free;
        let contested = queued.slots_filled_by_small(size.share_of(cx.largest_node));
        let lost = SPLIT_CHANCE * (contested / f64::from(counts.open())).min(1.0);
        let turnover = turnovers[class] * (1.0 - lost) + f64::from(provided) / run_hours;
        let queue = Queue { jobs: counts.open() - free, turnover, run_hours };
        let usage = shares.usage(&job.user, size).unbound_if(job.expedited.is_some());

        let with = |tiers, weight, impatience| ClassDemand {
            class,
            usage,
            entitled,
            turnover: turnovers[class],
            is_contested: contested >= 1.0,
            is_overtaken: line[class].is_some_and(|it| it.is_overtaken),
            tiers,
            weight,
            impatience,
        };
        if let Some(Turn { value, .. }) = line[class] {
            let tiers = tiers_in_line(cx, class, counts.open(), free + entitled);
            return with(tiers, value / (importance * MINUTES_AN_HOUR * HORIZON_HOURS), importance);
        }

        let at_work = |from: u32, to: u32| {
            let slots = f64::from(usage.alike_jobs) + (f64::from(from + 1) * f64::from(to)).sqrt();
            IDLE_ROOM_MINUTES * (size.share_of(cx.largest_node) + 1.0 / slots)
        };
        let saved = |from, to| if entitled > 0 { queue.minutes_saved(from, to) } else { 0.0 };
        let tier = |from: u32, to: u32, saved: f64, entitled: bool| Tier {
            count: to - from,
            value: importance * (at_work(from, to) + saved),
            entitled,
        };
        let tiers = if job.parallel.is_some() {
            let each = saved(0, 1) / f64::from(counts.open()).sqrt();
            vec![Tier { count: counts.open(), ..tier(0, 1, each, entitled > 0) }]
        } else {
            // The jobs that free slots will take come first, and are worth no less than the next.
            let last = free + entitled;
            let first = steps(0, free, growth).map(|(a, b)| tier(a, b, saved(0, 1), entitled > 0));
            let next =
                steps(free, last, growth).map(|(a, b)| tier(a, b, saved(a - free, b - free), true));
            let rest = steps(last, counts.open(), growth).map(|(a, b)| tier(a, b, 0.0, false));
            first.chain(next).chain(rest).collect()
        };
        // Where slots come free anyway, one that comes late is worth that much less.
        with(tiers, 1.0, importance * (MIN_DELAY_COST + turnovers[class] * run_hours).min(1.0))
    };
    open.into_iter().map(value).collect()
}

/// For a class that is in line, whose jobs are each worth the horizon. `entitled` of them may have
/// room that is gathered, or is free, and the others only room that is idle.
fn tiers_in_line(cx: &Context<'_>, class: ClassId, open: u32, entitled: u32) -> Vec<Tier> {
    let (job, is_gang) = (cx.class(class), cx.class(class).parallel.is_some());
    let importance = importance(job, cx.snapshot.now);
    let entitled = if is_gang && entitled < open { 0 } else { entitled };
    // Its first slot may be made worth more than the others: see `select`.
    let first = u32::from(cx.is_blocked(class) && !is_gang).min(entitled);
    let tier = |count, minutes, entitled| Tier { count, value: importance * minutes, entitled };
    let saved = MINUTES_AN_HOUR * HORIZON_HOURS;
    let tiers = [
        tier(first, saved, true),
        tier(entitled - first, saved, true),
        tier(
            open - entitled,
            IDLE_ROOM_MINUTES * cx.size_of(class).share_of(cx.largest_node),
            false,
        ),
    ];
    tiers.into_iter().filter(|it| it.count > 0).collect()
}

/// The queue by size. Each entry is one job's share of the largest node, and the sum of the shares of
/// all the jobs up to that size.
struct QueuedShares(Vec<(f64, f64)>);

impl QueuedShares {
    fn of(cx: &Context<'_>, demand: &UnmetDemand) -> Self {
        let entry = |class: ClassId| {
            let share = cx.size_of(class).share_of(cx.largest_node);
            (share, share * f64::from(demand.counts[class].competing()))
        };
        let mut entries: Vec<_> = demand.competing().map(entry).collect();
        entries.sort_by(|a, b| a.0.total_cmp(&b.0));
        (1..entries.len()).for_each(|at| entries[at].1 += entries[at - 1].1);
        Self(entries)
    }

    /// How many slots of this share the jobs that are small beside it could fill.
    fn slots_filled_by_small(&self, share: f64) -> f64 {
        let small = self.0.partition_point(|(each, _)| *each <= SMALL_PART * share);
        self.0[..small].last().map_or(0.0, |(_, sum)| sum / share.max(f64::MIN_POSITIVE))
    }
}

/// Cuts a range into parts, of which the first has one job and each makes it `growth` times as long.
fn steps(start: u32, end: u32, growth: u32) -> impl Iterator<Item = (u32, u32)> {
    let next = move |from: u32| {
        let length = (from - start).saturating_mul(growth - 1).max(1);
        (from < end).then(|| (from, end.min(from.saturating_add(length))))
    };
    std::iter::successors(next(start), move |(_, to)| next(*to))
}

/// Jobs served in turn by the slots that will come free anyway, and by those that we add.
struct Queue {
    jobs: u32,
    /// Slots an hour that come free anyway.
    turnover: f64,
    run_hours: f64,
}

impl Queue {
    /// The hours that all the jobs wait together, if `added` of them get a slot of their own.
    fn total_wait(&self, added: u32) -> f64 {
        let behind = f64::from(self.jobs.saturating_sub(added));
        match behind * (behind + 1.0) / 2.0 {
            0.0 => 0.0,
            turns => turns / (self.turnover + f64::from(added) / self.run_hours),
        }
    }

    /// By each of the slots that take the number added from `from` to `to`.
    fn minutes_saved(&self, from: u32, to: u32) -> f64 {
        let each = (self.total_wait(from) - self.total_wait(to)) / f64::from(to - from);
        MINUTES_AN_HOUR * each.min(max_hours_saved(self.jobs))
    }
}

/// For each class that is entitled to room, how many slots an hour will come free for it anyway.
fn turnovers(cx: &Context<'_>, nodes: &[NodeState<'_>], entitlements: &[u32]) -> Vec<f64> {
    // A slot that is large enough but for its disk never comes free for a blocked class.
    let counts = |class: &ClassId| entitlements[*class] > 0 && !cx.is_blocked(*class);
    let classes = 0..entitlements.len();
    let Some(least) =
        classes.clone().filter(counts).map(|it| cx.size_of(it)).reduce(Size::min_each)
    else {
        return vec![0.0; entitlements.len()];
    };
    let mut by_family = vec![FxHashMap::<Size, f64>::default(); cx.fits.family_count()];
    for NodeState { node, group, .. } in nodes {
        let types = group.map_or(&[][..], |(_, group)| &group.types);
        for slot in node.slots.iter().filter(|slot| least.fits_in(slot.size)) {
            let Some(job) = slot.running().filter(|_| !is_misfit(types, slot)) else { continue };
            let left =
                cx.history.runtimes.outlook(job, node.time_at(cx.snapshot.now).since(slot.since));
            let sizes = &mut by_family[cx.pool(node, slot).0];
            *sizes.entry(slot.size).or_default() += 3600.0 / f64::from(left.mean_seconds);
        }
    }
    let turnover = |class: ClassId| {
        let families = cx.fits.pools(class).filter(|_| counts(&class));
        let usable = families.flat_map(|(family, need)| {
            by_family[family.0].iter().filter(move |(size, _)| need.room.size.fits_in(**size))
        });
        usable.map(|(_, rate)| rate).sum()
    };
    classes.map(turnover).collect()
}
