//! Greedy orders, and the per-node model for small problems.

use std::collections::BTreeMap;

use good_lp::{
    Expression, ProblemVariables, Solution as _, SolverModel, WithTimeLimit, microlp, variable,
};

use super::*;
use crate::units::Size;

/// The best solution found, with a bound on the best that there is.
pub fn solve(problem: &Problem, limits: Limits) -> Solution {
    let fallback = greedy(problem);
    if fallback.objective >= fallback.bound - 1e-9 || problem.nodes.len() > 40 {
        return fallback;
    }
    match std::panic::catch_unwind(|| exact(problem, limits)) {
        Ok(Some(solution)) if solution.objective > fallback.objective + 1e-9 => solution,
        _ => fallback,
    }
}

fn exact(problem: &Problem, limits: Limits) -> Option<Solution> {
    let mut vars = ProblemVariables::new();
    let (mut goal, mut changed) = (Expression::default(), Expression::default());
    let mut spare = vec![Expression::default(); problem.bins.len()];
    let (mut rows, mut takes) = (Vec::new(), Vec::new());
    for (n, offers) in problem.nodes.iter().enumerate() {
        let mut one = Expression::default();
        for (o, offer) in offers.iter().enumerate() {
            let take = vars.add(variable().binary());
            one += take;
            if o > 0 {
                changed += take;
                goal -= (offer.cost + 1e-6 * (1.0 + n as f64 / 64.0)) * take;
            }
            let mut counts = Vec::new();
            match &offer.supply {
                Supply::Fixed(slots) => {
                    slots.iter().for_each(|&(b, k)| spare[b] += f64::from(k) * take)
                }
                Supply::Pack { menu, room, bounds } => {
                    let mut used = [(); 3].map(|()| Expression::default());
                    for (item, bounds) in problem.menus[*menu].iter().zip(bounds) {
                        let most = bounds.max.min(item.size.times_in(*room));
                        let count = vars.add(variable().integer().min(0).max(most));
                        rows.push((count - f64::from(most) * take).leq(0));
                        rows.push((count - f64::from(bounds.min) * take).geq(0));
                        spare[item.bin] += count;
                        for (used, each) in used.iter_mut().zip(item.size.amounts()) {
                            *used += each as f64 * count;
                        }
                        counts.push(count);
                    }
                    for (used, all) in used.into_iter().zip(room.amounts()) {
                        rows.push((used - all as f64 * take).leq(0));
                    }
                }
            }
            takes.push((n, o, take, counts));
        }
        rows.push(one.eq(1));
    }
    rows.push(changed.leq(problem.budget as f64));
    for want in &problem.wants {
        let mut served = Expression::default();
        for &bin in want.bins.iter() {
            let flow = vars.add(variable().min(0));
            served += flow;
            spare[bin] -= flow;
            goal += (want.value - problem.bins[bin].cost) * flow;
        }
        rows.push(match want.all_or_none {
            true => served.eq(f64::from(want.count) * vars.add(variable().binary())),
            false => served.leq(want.count),
        });
    }
    rows.extend(spare.into_iter().map(|spare| spare.geq(0)));
    let model = vars.maximise(goal).using(microlp);
    let found = model.with_time_limit(limits.deadline.as_secs_f64()).with_all(rows).solve().ok()?;
    let mut choices = vec![Choice::default(); problem.nodes.len()];
    for (n, offer, _, counts) in takes.into_iter().filter(|t| found.value(t.2) > 0.5) {
        let counts = counts.iter().map(|&count| found.value(count).round() as u32).collect();
        choices[n] = Choice { offer, counts, uses: Vec::new() };
    }
    Some(assign(problem, choices))
}

/// The best of four greedy orders.
pub fn greedy(problem: &Problem) -> Solution {
    let stay = assign(problem, vec![Choice::default(); problem.nodes.len()]);
    let mut best = stay.clone();
    for order in 0..4 {
        let mut left: Vec<u32> = problem.wants.iter().map(|want| want.count).collect();
        stay.choices.iter().flat_map(|c| &c.uses).for_each(|u| left[u.want] -= u.count);
        let mut choices = stay.choices.clone();
        for _ in 0..problem.budget {
            let mut top: Option<(f64, usize, Choice)> = None;
            for (n, offers) in problem.nodes.iter().enumerate().filter(|n| choices[n.0].offer == 0)
            {
                let mut left = left.clone();
                choices[n].uses.iter().for_each(|u| left[u.want] += u.count);
                let lost = worth(problem, &choices[n].uses);
                for (o, offer) in offers.iter().enumerate().skip(1) {
                    let (counts, uses) = fill(problem, &offer.supply, &left, order);
                    let gain = worth(problem, &uses) - lost - offer.cost;
                    if gain > top.as_ref().map_or(0.0, |top| top.0) + 1e-9 {
                        top = Some((gain, n, Choice { offer: o, counts, uses }));
                    }
                }
            }
            let Some((_, n, choice)) = top else { break };
            choices[n].uses.iter().for_each(|u| left[u.want] += u.count);
            choice.uses.iter().for_each(|u| left[u.want] -= u.count);
            choices[n] = choice;
        }
        let found = assign(problem, choices);
        if found.objective > best.objective + 1e-9 {
            best = found;
        }
    }
    best
}

fn worth(problem: &Problem, uses: &[Use]) -> f64 {
    let each = |u: &Use| problem.wants[u.want].value - problem.bins[u.bin].cost;
    uses.iter().map(|u| each(u) * f64::from(u.count)).sum()
}

fn fill(problem: &Problem, supply: &Supply, left: &[u32], order: u8) -> (Vec<u32>, Vec<Use>) {
    let (items, mut room, mut counts, most): (Vec<Item>, Size, Vec<u32>, Vec<u32>) = match supply {
        Supply::Fixed(slots) => {
            let counts: Vec<u32> = slots.iter().map(|slot| slot.1).collect();
            let items = slots.iter().map(|slot| Item { bin: slot.0, size: Size::new(1, 1, 0) });
            (items.collect(), Size::ZERO, counts.clone(), counts)
        }
        Supply::Pack { menu, room, bounds } => {
            let items = problem.menus[*menu].clone();
            let least: Size = items.iter().zip(bounds).map(|(i, b)| i.size * b.min).sum();
            let (min, max) = bounds.iter().map(|b| (b.min, b.max)).unzip();
            (items, *room - least, min, max)
        }
    };
    let mut pairs = Vec::new();
    for (w, want) in problem.wants.iter().enumerate().filter(|w| left[w.0] > 0) {
        for (i, item) in items.iter().enumerate().filter(|i| want.bins.contains(&i.1.bin)) {
            let net = want.value - problem.bins[item.bin].cost;
            let share = item.size.share_of(room).max(1e-9);
            let key = [net / share, net, share, -share][usize::from(order)];
            pairs.extend((net > 0.0).then_some((key, net, w, i)));
        }
    }
    pairs.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.total_cmp(&a.1)));
    let (mut left, mut used, mut uses) = (left.to_vec(), vec![0; items.len()], Vec::new());
    for (_, _, want, i) in pairs {
        let can = counts[i].saturating_add(items[i].size.times_in(room)).min(most[i]) - used[i];
        let count = can.min(left[want]);
        if count > 0 && (!problem.wants[want].all_or_none || count == left[want]) {
            (left[want], used[i]) = (left[want] - count, used[i] + count);
            room -= items[i].size * used[i].saturating_sub(counts[i]);
            counts[i] = counts[i].max(used[i]);
            uses.push(Use { want, bin: items[i].bin, count });
        }
    }
    (if matches!(supply, Supply::Fixed(_)) { Vec::new() } else { counts }, uses)
}

/// Serves wants in falling value, each along an augmenting path to the cheapest free slot.
fn assign(problem: &Problem, mut choices: Vec<Choice>) -> Solution {
    let mut slots = Vec::new();
    for (n, choice) in choices.iter_mut().enumerate() {
        choice.uses.clear();
        match &problem.nodes[n][choice.offer].supply {
            Supply::Fixed(fixed) => slots.extend(fixed.iter().map(|&(bin, k)| (n, bin, k))),
            Supply::Pack { menu, .. } => slots.extend(
                problem.menus[*menu].iter().zip(&choice.counts).map(|(i, &k)| (n, i.bin, k)),
            ),
        }
    }
    slots.sort_by_key(|slot| choices[slot.0].offer > 0);
    let mut spare = vec![0_u32; problem.bins.len()];
    slots.iter().for_each(|&(_, bin, k)| spare[bin] = spare[bin].saturating_add(k));
    let mut flows = vec![BTreeMap::<usize, u32>::new(); spare.len()];
    let mut order: Vec<usize> = (0..problem.wants.len()).collect();
    order.sort_by(|&a, &b| problem.wants[b].value.total_cmp(&problem.wants[a].value));
    for w in order {
        let want = &problem.wants[w];
        let undo = want.all_or_none.then(|| (spare.clone(), flows.clone()));
        let mut left = want.count;
        while left > 0 {
            let mut from = vec![None; spare.len()];
            let mut queue = want.bins.to_vec();
            queue.iter().for_each(|&bin| from[bin] = Some((w, None)));
            let mut next = 0;
            while let Some(&bin) = queue.get(next) {
                next += 1;
                for (&other, _) in flows[bin].iter().filter(|flow| *flow.1 > 0) {
                    for &to in problem.wants[other].bins.iter() {
                        if from[to].is_none() {
                            from[to] = Some((other, Some(bin)));
                            queue.push(to);
                        }
                    }
                }
            }
            let cost = |bin: usize| problem.bins[bin].cost;
            let free = queue.into_iter().filter(|&bin| spare[bin] > 0 && cost(bin) < want.value);
            let Some(end) = free.min_by(|&a, &b| cost(a).total_cmp(&cost(b))) else { break };
            let (mut count, mut at) = (left.min(spare[end]), end);
            while let Some((other, Some(bin))) = from[at] {
                (count, at) = (count.min(flows[bin][&other]), bin);
            }
            (left, spare[end], at) = (left - count, spare[end] - count, end);
            while let Some((other, back)) = from[at] {
                *flows[at].entry(other).or_default() += count;
                let Some(bin) = back else { break };
                *flows[bin].entry(other).or_default() -= count;
                at = bin;
            }
        }
        if let Some(undo) = undo.filter(|_| left > 0) {
            (spare, flows) = undo;
        }
    }
    for (n, bin, mut free) in slots {
        for (&want, flow) in &mut flows[bin] {
            let count = free.min(*flow);
            (free, *flow) = (free - count, *flow - count);
            choices[n].uses.extend((count > 0).then_some(Use { want, bin, count }));
        }
    }
    let mut objective = 0.0;
    for (offers, choice) in problem.nodes.iter().zip(&mut choices) {
        if choice.uses.is_empty() {
            *choice = Choice::default();
        }
        objective += worth(problem, &choice.uses) - offers[choice.offer].cost;
        if let Supply::Pack { menu, bounds, .. } = &offers[choice.offer].supply {
            let used = |bin| choice.uses.iter().filter(|u| u.bin == bin).map(|u| u.count).sum();
            let items = problem.menus[*menu].iter().zip(bounds);
            choice.counts = items.map(|(item, bounds)| bounds.min.max(used(item.bin))).collect();
        }
    }
    let bound = problem.wants.iter().map(|want| want.value.max(0.0) * f64::from(want.count)).sum();
    Solution { choices, objective, bound, deadline_hit: false }
}

#[test]
fn a_large_job_gets_a_large_slot() {
    let item = |bin, memory| Item { bin, size: Size::new(1, memory, 0) };
    let bounds = vec![Bounds { min: 0, max: u32::MAX }; 2];
    let pack = Supply::Pack { menu: 0, room: Size::new(4, 8192, 0), bounds };
    let stay = Offer { cost: 0.0, supply: Supply::Fixed(vec![(0, 4)]) };
    let problem = Problem {
        bins: vec![Bin::default(); 2],
        wants: vec![Want { count: 1, value: 1.0, bins: [1].into(), all_or_none: false }],
        menus: vec![vec![item(0, 2048), item(1, 6144)]],
        nodes: vec![vec![stay, Offer { cost: 0.1, supply: pack }]; 3],
        budget: 2,
    };
    let limits = Limits { deadline: std::time::Duration::from_secs(9) };
    for solution in [greedy(&problem), exact(&problem, limits).unwrap()] {
        assert_eq!((solution.objective, &solution.choices[0].counts), (0.9, &vec![0, 1]));
    }
}
