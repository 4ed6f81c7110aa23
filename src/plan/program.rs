//! Builds the integer program, solves it, and reads the answer back as changes.

use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::budget::solve_by_group;
use super::frame::Frame;
use super::grace::Purpose;
use super::market::{Market, Wants};
use super::model::{Action, Change, SolverReport};
use super::offers::{Intent, slots_with};
use super::reason::HeldBack;
use super::site::Site;
use super::worth::Claim;
use super::{Planner, Restraint, seconds};
use crate::apply::Goal;
use crate::diagnose::{Family, partitionable_slot};
use crate::estimate::Wait;
use crate::policy::Allowance;
use crate::pool::{Hold, Keep, Layout, SlotKind, carved};
use crate::solve::{self, Candidate, Choice, Limits, Problem, Solution, Supply};
use crate::units::{Kilobytes, Size, roughly};

/// Far above what the search takes on the largest pools, and well below a lease.
const DEADLINE: Duration = Duration::from_secs(10);

/// Slots of one type that a change gives to one class.
#[derive(Clone, Copy)]
struct Share {
    class: usize,
    kind: Option<usize>,
    count: u32,
}

impl Planner<'_> {
    /// Jobs that fit what is left of partitionable slots need nothing from us.
    pub(super) fn use_leftovers(&mut self) {
        let fits = &self.diagnosis.fits;
        let mut leftovers = vec![Vec::new(); fits.family_count()];
        for site in self.sites.iter().filter(|site| !site.changing) {
            for slot in &site.node.slots {
                if matches!(slot.kind, SlotKind::Partitionable { .. })
                    && slot.is_free()
                    && slot.size.cpus.0 > 0
                {
                    let family = fits.family(site.node, slot.profile);
                    leftovers[family.0].push((slot.size, fits.disk(site.node, slot.disk)));
                }
            }
        }
        for class in self.ledger.by_size().to_vec() {
            let entry = &mut self.ledger.entries[class];
            for (family, need) in fits.families(class) {
                let each = carved(need.size);
                for (left, disk) in &mut leftovers[family.0] {
                    if entry.open() == 0 {
                        break;
                    }
                    if need.size.fits_in(*left) && need.disk <= *disk {
                        let count = each.times_in(*left).clamp(1, entry.open());
                        entry.carvable += count;
                        *left -= each * count;
                    }
                }
            }
            let count = entry.carvable;
            if count > 0 {
                self.fairness.grant(&self.snapshot.classes[class].user, self.size_of(class), count);
            }
        }
    }

    /// The changes for demand, each with its site's index.
    pub(super) fn serve_demand(
        &mut self,
        budget: &Allowance,
    ) -> (Vec<(usize, Change)>, SolverReport) {
        let claims = self.claims();
        if claims.is_empty() {
            return Default::default();
        }
        self.any_pressing = claims.iter().any(|claim| claim.pressing > 0);
        let mut market = Market::new(&self.diagnosis.fits, &claims);
        let (mut sites, mut intents) = (Vec::new(), Vec::new());
        for (at, site) in self.sites.iter().enumerate() {
            let offers = self.offers(site, &mut market, budget);
            let idle = matches!(&offers.offers[..], [Candidate { supply: Supply::Fixed(free), .. }] if free.is_empty());
            if !idle {
                sites.push(at);
                intents.push(offers.intents);
                market.problem.nodes.push(offers.offers);
            }
        }
        let (mut changes, mut report) = (Vec::new(), SolverReport::default());
        let mut by_free_slots: Vec<_> =
            claims.iter().map(|it| self.diagnosis.findings[it.class].free).collect();
        if intents.iter().any(|intents| intents.len() > 1) {
            let Wants { wants, claims: owners } =
                market.wants(|class| self.snapshot.classes[class].parallel.is_some());
            market.problem.wants = wants;
            market.problem.budget = budget.total();
            let started = Instant::now();
            let groups: Vec<_> =
                sites.iter().map(|at| self.sites[*at].group.map(|it| it.0)).collect();
            let solve = |problem: &mut Problem| self.solve_fairly(problem, &claims, &owners);
            let solution = solve_by_group(&mut market.problem, &groups, budget, solve);
            let Solution { objective, bound, deadline_hit, .. } = solution;
            report = SolverReport {
                objective,
                bound,
                deadline_hit,
                seconds: started.elapsed().as_secs_f64(),
            };
            by_free_slots.fill(0);
            for ((at, intents), choice) in sites.into_iter().zip(intents).zip(&solution.choices) {
                let shares = choice.uses.iter().map(|used| Share {
                    class: claims[owners[used.want]].class,
                    kind: market.kinds[used.slot_class],
                    count: used.count,
                });
                let shares: Vec<_> = shares.collect();
                match self.realise(at, &intents[choice.candidate], choice, &shares) {
                    Some((change, wait)) => {
                        let classes: Vec<_> =
                            shares.iter().map(|it| (it.class, it.count)).collect();
                        let purpose = Purpose::new(self.snapshot, &classes);
                        self.notes.purposes.insert(change.node.clone(), purpose);
                        for share in shares {
                            self.ledger.entries[share.class].planned += share.count;
                            self.ledger.entries[share.class].expect(wait.hours);
                        }
                        changes.push((at, change));
                    }
                    None => {
                        choice.uses.iter().for_each(|it| by_free_slots[owners[it.want]] += it.count)
                    }
                }
            }
        }
        let (has_offers, has_bids) = (market.has_offers(), market.has_bids());
        let mut left = budget.clone();
        changes.iter().for_each(|(at, _)| _ = left.take(self.sites[*at].group.map(|it| it.0)));
        let spent = |site: &&Site<'_>| site.open_to_change().is_some_and(|it| left.of(it.0) == 0);
        let fits = &self.diagnosis.fits;
        let mut waiting: Vec<_> = self
            .sites
            .iter()
            .filter(spent)
            .flat_map(|site| {
                Some((fits.family(site.node, site.node.slots.first()?.profile).0, site.node.total))
            })
            .collect();
        waiting.sort_unstable();
        waiting.dedup();
        let restrained = self.situation.restraint != Restraint::None;
        for (index, claim) in claims.iter().enumerate() {
            let holds = |&(family, total): &(usize, Size)| {
                fits.need(claim.class, Family(family)).is_some_and(|need| need.size.fits_in(total))
            };
            let blocked = self.is_blocked(claim.class);
            let entry = &mut self.ledger.entries[claim.class];
            if entry.planned + by_free_slots[index] < entry.open() && entry.planned < claim.pressing
            {
                entry.held_back = Some(match () {
                    _ if restrained && left.total() == 0 => HeldBack::Restrained,
                    _ if left.total() == 0 || waiting.iter().any(holds) => HeldBack::NoBudget,
                    _ if has_offers[index] || (blocked && has_bids[index]) => HeldBack::TooCostly,
                    _ if has_bids[index] => HeldBack::NoGain,
                    _ => HeldBack::NoNode,
                });
            }
        }
        (changes, report)
    }

    /// When the budget runs out, a user with nothing on the way gets a first slot before anyone
    /// gets a second, provided that the slot is worth its own cost.
    fn solve_fairly(
        &self,
        problem: &mut Problem,
        claims: &[Claim<'_>],
        owners: &[usize],
    ) -> Solution {
        let limits = Limits { deadline: DEADLINE };
        let solution = solve::solve(problem, limits);
        if solution.choices.iter().filter(|choice| choice.candidate > 0).count() < problem.budget {
            return solution;
        }
        let user = |want: usize| &self.snapshot.classes[claims[owners[want]].class].user;
        let served = |solution: &Solution| -> Vec<usize> {
            solution.choices.iter().flat_map(|choice| &choice.uses).map(|used| used.want).collect()
        };
        let classes = self.snapshot.classes.iter().zip(&self.ledger.entries);
        let mut seen: FxHashSet<_> =
            classes.filter(|it| it.1.under_way > 0).map(|it| &it.0.user).collect();
        let starved = |want: &usize| {
            let claim = &claims[owners[*want]];
            claim.pressing > 0 && self.is_blocked(claim.class)
        };
        let firsts: Vec<_> =
            (0..owners.len()).filter(starved).filter(|it| seen.insert(user(*it))).collect();
        let content: FxHashSet<_> = served(&solution).into_iter().map(user).collect();
        if firsts.iter().all(|want| content.contains(user(*want))) {
            return solution;
        }
        let only_firsts = firsts.iter().map(|want| problem.wants[*want].clone()).collect();
        let all = std::mem::replace(&mut problem.wants, only_firsts);
        let deserving: Vec<_> =
            served(&solve::solve(problem, limits)).iter().map(|it| firsts[*it]).collect();
        problem.wants = all;
        if deserving.iter().all(|want| content.contains(user(*want))) {
            return solution;
        }
        // No node returns more than this, so none is worth more than a first slot.
        let on_node = |choice: &Choice| -> f64 {
            choice.uses.iter().map(|it| problem.wants[it.want].value * f64::from(it.count)).sum()
        };
        let bonus = solution.choices.iter().map(on_node).fold(0.0, f64::max);
        for want in deserving.into_iter().collect::<FxHashSet<_>>() {
            problem.wants[want].value += bonus;
        }
        solve::solve(problem, limits)
    }

    fn realise(
        &self,
        at: usize,
        intent: &Intent,
        choice: &Choice,
        shares: &[Share],
    ) -> Option<(Change, Wait)> {
        let site = &self.sites[at];
        let (node, (_, group)) = (site.node, site.group?);
        let unblocks = shares.iter().map(|share| share.count).sum();
        let (action, from, to, goal, wait) = match intent {
            Intent::Stay => return None,
            Intent::Hold { wait } => {
                let hold = Hold {
                    slot: partitionable_slot(node)?.0.id,
                    each: shares
                        .iter()
                        .map(|it| carved(self.size_of(it.class)))
                        .reduce(Size::max_each)?,
                    count: unblocks,
                    admit: self.least_request(shares.iter())?.0,
                    counted: node.slots.iter().map(|slot| slot.since).max()?,
                };
                let to = [(self.type_for_hold(at, hold.each).name, unblocks)].into_iter().collect();
                (Action::Hold, Layout::default(), to, Goal::Hold(hold), *wait)
            }
            Intent::Pack { staying, .. } | Intent::Make { staying, .. } => {
                let frame = Frame::new(node, group);
                let disk = shares.iter().filter_map(|it| self.diagnosis.findings[it.class].need);
                let disk =
                    disk.map(|need| need.disk).max().filter(|_| !frame.swaps).unwrap_or_default();
                let (mut counts, mut wait, mut first) =
                    (staying.clone(), Wait::default(), &frame.home);
                if let Intent::Make { kind, misused, wait: expected, .. } = intent {
                    counts[*kind] += unblocks - unblocks.min(*misused);
                    (wait, first) = (*expected, &frame.current);
                } else if let Intent::Pack { kinds, .. } = intent {
                    kinds
                        .iter()
                        .zip(&choice.counts)
                        .for_each(|(kind, count)| counts[*kind] += count);
                }
                frame.fill(&mut counts, first, slots_with(node.disk, disk));
                let (from, to) = (node.layout(frame.types), frame.layout(&counts));
                let keep = self.keeps(&frame, site.keep.clone(), &counts, shares);
                let action = match wait == Wait::default() {
                    _ if from == to && keep == site.keep => return None,
                    _ if from == to => Action::Hold,
                    true => Action::Reshape,
                    false => Action::Drain,
                };
                let goal = Goal::Layout { to: to.clone(), wait: action == Action::Drain, keep };
                (action, from, to, goal, wait)
            }
        };
        let jobs = self.examples(&shares.iter().map(|it| (it.class, it.count)).collect::<Vec<_>>());
        let change = Change {
            node: node.name.clone(),
            mode: group.mode,
            action,
            enrolled: node.gate().is_some(),
            from,
            to,
            unblocks,
            reason: reason(action, unblocks, jobs.first()?, wait),
            jobs,
            expected_wait_s: seconds(wait.hours),
            idle_core_s: seconds(wait.idle_core_hours),
            goal,
        };
        Some((change, wait))
    }

    fn least_request<'s>(
        &self,
        shares: impl Iterator<Item = &'s Share>,
    ) -> Option<(Size, Kilobytes)> {
        let classes = shares.map(|share| &self.snapshot.classes[share.class]);
        let requests = classes.map(|class| (class.request, class.disk));
        requests.reduce(|a, b| (a.0.min_each(b.0), a.1.min(b.1)))
    }

    /// A type is kept for its jobs if jobs that another type would hold could take it from them.
    fn keeps(
        &self,
        frame: &Frame<'_>,
        mut keep: Vec<Keep>,
        counts: &[u32],
        shares: &[Share],
    ) -> Vec<Keep> {
        let exists = |keep: &Keep| {
            frame.types.iter().zip(counts).any(|it| it.0.name == keep.slot_type && *it.1 > 0)
        };
        keep.retain(exists);
        for (index, kind) in frame.types.iter().enumerate() {
            let ours = || shares.iter().filter(|share| share.kind == Some(index));
            let Some((admit, disk)) = self.least_request(ours()) else { continue };
            let for_disk = ours().all(|share| {
                let need = self.diagnosis.findings[share.class].need.unwrap_or_default();
                frame.node.disk.0 > 0 && need.disk > frame.least_disk(index)
            });
            let admit_disk = if for_disk { disk } else { Kilobytes(0) };
            if !for_disk && frame.types.iter().all(|other| admit.fits_in(other.size)) {
                continue;
            }
            match keep.iter_mut().find(|keep| keep.slot_type == kind.name) {
                Some(old) => {
                    (old.admit, old.admit_disk) =
                        (old.admit.min_each(admit), old.admit_disk.min(admit_disk))
                }
                None => keep.push(Keep { slot_type: kind.name.clone(), admit, admit_disk }),
            }
        }
        keep
    }
}

fn reason(action: Action, jobs: u32, example: &str, wait: Wait) -> String {
    let whom = match jobs {
        1 => format!("job {example}"),
        _ => format!("{jobs} jobs such as {example}"),
    };
    match action {
        Action::Reshape | Action::Restore => format!("its idle slots make room for {whom}"),
        Action::Drain | Action::Hold => format!(
            "it can make room for {whom} in about {}, idling about {:.1} core-hours",
            roughly(Duration::from_secs(seconds(wait.hours))),
            wait.idle_core_hours
        ),
    }
}
