//! Undoes the moves that do not pay, and settles ties between like nodes.

use rustc_hash::FxHashMap;

use super::model::{Alternative, Assignment, EPSILON, Model, Move, Scored};
use super::work::Work;

/// Enough for thousands of trials in a small pool, and for some dozens in the largest.
const MAX_STEPS: u64 = 100_000_000;

pub fn prune(model: &Model, mut best: Scored, work: &mut Work) -> Scored {
    let until = work.after(MAX_STEPS);
    // The moves that were seen to pay since the last one was undone.
    let mut pays = vec![false; model.nodes.len()];
    // Moves are undone in batches, which double after a success and halve after a failure.
    let mut batch = 1;
    loop {
        let mut doubtful = doubtful(model, &best);
        doubtful.retain(|&node| !pays[node]);
        doubtful.truncate(batch);
        if doubtful.is_empty() || !work.before(until) {
            break;
        }
        let mut assignment = best.assignment.clone();
        doubtful.iter().for_each(|&node| assignment[node] = None);
        let without = Scored::new(model, assignment);
        work.spend(model.scoring_steps());
        if without.beats(&best) {
            (best, batch) = (without, 2 * doubtful.len());
            pays.fill(false);
        } else if let [node] = doubtful[..] {
            pays[node] = true;
        } else {
            batch = doubtful.len() / 2;
        }
    }
    while move_to_like_nodes(model, &mut best.assignment) {}
    Scored::with_flow(model, best.assignment, best.flow)
}

/// The changed nodes that may not pay, the weakest first. A move gains at least what the flow's
/// prices say, so most need no trial.
fn doubtful(model: &Model, best: &Scored) -> Vec<usize> {
    let prices = best.flow.loss_of_one_fewer(&model.network);
    let moves = best.assignment.iter().enumerate();
    let gains =
        moves.filter_map(|(node, it)| Some((node, model.gain(node, it.as_ref()?, &prices))));
    let mut gains: Vec<_> = gains.filter(|gain| gain.1 <= EPSILON).collect();
    gains.sort_unstable_by(|a, b| a.1.total_cmp(&b.1).then(b.0.cmp(&a.0)));
    gains.into_iter().map(|gain| gain.0).collect()
}

/// Gives each move to the cheapest and lowest node that is like its own, so the supply stays the
/// same. Returns whether any went elsewhere.
fn move_to_like_nodes(model: &Model, assignment: &mut Assignment) -> bool {
    let order = |a: &(usize, Alternative), b: &(usize, Alternative)| {
        a.1.cost.total_cmp(&b.1.cost).then(a.0.cmp(&b.0))
    };
    let key =
        |node: usize, alternative: &Alternative| (model.nodes[node].stay, alternative.pattern);
    let moves = assignment.iter().enumerate();
    let mut taken: Vec<_> =
        moves.filter_map(|(node, p)| Some((node, p.as_ref()?.alternative))).collect();
    let mut free: FxHashMap<_, Vec<_>> =
        taken.iter().map(|(node, alternative)| (key(*node, alternative), Vec::new())).collect();
    for node in (0..assignment.len()).filter(|&node| assignment[node].is_none()) {
        for alternative in &model.nodes[node].alternatives {
            free.entry(key(node, alternative)).and_modify(|like| like.push((node, *alternative)));
        }
    }
    free.values_mut().for_each(|like| like.sort_unstable_by(|a, b| order(b, a)));
    taken.sort_unstable_by(|a, b| order(b, a));
    let mut moved = false;
    for old in taken {
        let Some(like) = free.get_mut(&key(old.0, &old.1)) else { continue };
        while like.pop_if(|new| assignment[new.0].is_some()).is_some() {}
        if let Some((node, alternative)) = like.pop_if(|new| order(new, &old).is_lt()) {
            assignment[node] =
                assignment[old.0].take().map(|change| Move { alternative, ..change });
            moved = true;
        }
    }
    moved
}
