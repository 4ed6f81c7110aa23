//! Turns a solution for the model into an answer to the problem: which node serves which want.

use super::flow::Flow;
use super::model::{Assignment, Model};
use super::network::Network;
use super::problem::{Choice, Problem, SlotClassId, Supply, Use};

/// Slots of one node in one of the problem's classes.
struct Lot {
    node: usize,
    class: SlotClassId,
    count: u32,
}

/// The choices, and their objective.
pub fn choices(problem: &Problem, model: &Model, assignment: &Assignment) -> (Vec<Choice>, f64) {
    let mut choices = vec![Choice::default(); problem.nodes.len()];
    for (node, change) in model.nodes.iter().zip(assignment) {
        let Some(change) = change else { continue };
        let choice = &mut choices[node.index];
        choice.candidate = change.alternative.candidate;
        if let Supply::Pack { bounds, .. } = &problem.nodes[node.index][choice.candidate].supply {
            choice.counts = bounds.iter().map(|bounds| bounds.min).collect();
            let pieces =
                model.patterns[change.alternative.pattern].pieces.iter().zip(&*change.counts);
            pieces.for_each(|(piece, count)| choice.counts[piece.item] += count);
        }
    }
    // The jobs are placed afresh, since a node that they leave unused need not change.
    loop {
        serve(problem, model, &mut choices);
        let idle = |choice: &&mut Choice| choice.candidate > 0 && choice.uses.is_empty();
        if choices.iter_mut().filter(idle).map(std::mem::take).count() == 0 {
            break;
        }
    }
    let mut objective = 0.0;
    for (candidates, choice) in problem.nodes.iter().zip(&mut choices) {
        let net = |used: &Use| {
            problem.wants[used.want].value - problem.slot_classes[used.slot_class].cost
        };
        objective += choice.uses.iter().map(|used| net(used) * f64::from(used.count)).sum::<f64>();
        if choice.candidate == 0 {
            continue;
        }
        let candidate = &candidates[choice.candidate];
        objective -= candidate.cost;
        if let Supply::Pack { menu, bounds, .. } = &candidate.supply {
            for ((item, bounds), count) in
                problem.menus[*menu].iter().zip(bounds).zip(&mut choice.counts)
            {
                let used = choice.uses.iter().filter(|used| used.slot_class == item.slot_class);
                *count = used.map(|used| used.count).sum::<u32>().clamp(bounds.min, *count);
            }
        }
    }
    (choices, objective)
}

/// Sets every choice's uses.
fn serve(problem: &Problem, model: &Model, choices: &mut [Choice]) {
    // Each class is split in two, and its new slots cost the least bit more than its old ones.
    let mut lots: Vec<Vec<Lot>> = (0..2 * model.network.costs.len()).map(|_| Vec::new()).collect();
    for (node, choice) in choices.iter_mut().enumerate() {
        choice.uses.clear();
        let mut add = |class: SlotClassId, count: u32| {
            if let Some(merged) = model.class_of[class].filter(|_| count > 0) {
                lots[2 * merged + usize::from(choice.candidate > 0)].push(Lot {
                    node,
                    class,
                    count,
                });
            }
        };
        match &problem.nodes[node][choice.candidate].supply {
            Supply::Fixed(slots) => slots.iter().for_each(|&(class, count)| add(class, count)),
            Supply::Pack { menu, .. } => {
                let items = problem.menus[*menu].iter().zip(&choice.counts);
                items.for_each(|(item, &count)| add(item.slot_class, count));
            }
        }
    }
    let cost = |half: usize| match (model.network.costs[half / 2], half % 2) {
        (cost, 0) => cost,
        (cost, _) => cost.next_up(),
    };
    let mut halves: Vec<usize> = (0..lots.len()).filter(|&half| !lots[half].is_empty()).collect();
    halves.sort_by(|&a, &b| cost(a).total_cmp(&cost(b)));
    let mut place = vec![None; lots.len()];
    halves.iter().enumerate().for_each(|(at, &half)| place[half] = Some(at));
    let mut network = Network::new(halves.iter().map(|&half| cost(half)).collect());
    for curve in &model.network.curves {
        let both = model
            .network
            .classes_of(curve)
            .flat_map(|class| [place[2 * class], place[2 * class + 1]]);
        let mut classes: Vec<usize> = both.flatten().collect();
        classes.sort_unstable();
        network.add_curve(classes, curve.segments.clone());
    }
    let slots = |&half: &usize| lots[half].iter().map(|lot| u64::from(lot.count)).sum();
    let flow = Flow::best(&network, halves.iter().map(slots).collect());

    // Lots are taken from the end, and the lowest node should fill first.
    lots.iter_mut().for_each(|lots| lots.reverse());
    for curve in &network.curves {
        let (mut segment, mut served) = (0, 0);
        for edge in curve.edges.clone() {
            let (lots, end) =
                (&mut lots[halves[network.edges[edge].class]], served + flow.along[edge]);
            while let Some(lot) = lots.last_mut().filter(|_| served < end) {
                let (want, segment_end) =
                    (curve.segments[segment].want, curve.segments[segment].end);
                let count = (end.min(segment_end) - served).min(lot.count.into()) as u32;
                choices[lot.node].uses.push(Use { want, slot_class: lot.class, count });
                (lot.count, served) = (lot.count - count, served + u64::from(count));
                segment += usize::from(served == segment_end);
                lots.pop_if(|lot| lot.count == 0);
            }
        }
    }
}
