//! Decides what to change. Pure: a snapshot, a policy and a history go in, and a plan comes out.
//!
//! [`plan`] runs the stages in order. Each is a module, and returns a value that the next ones read.
//! Three modules have rules that several stages use, and are best read first: `order` (which jobs come
//! first), `reserve` (whom room is for) and the top of `objective` (whether a change pays).

mod candidates;
mod ceiling;
mod changes;
mod check;
mod checked;
mod context;
mod demand;
mod guests;
mod hazard;
mod history;
mod layouts;
mod line;
mod model;
mod nodes;
mod objective;
mod ongoing;
mod order;
mod reason;
mod report;
mod reserve;
mod restore;
mod select;
mod shares;
mod spare;
mod standing;
#[cfg(test)]
mod tests;
mod tuning;
mod unserved;

pub use checked::checked;
pub use context::{Coverage, PlanningInput, Restraint};
pub use hazard::{Hazard, hazards};
pub use history::{Backoff, Backoffs, History, Notes};
pub use model::*;
pub use ongoing::Purpose;
pub use reason::{Bar, HeldBack, LeaseState, Warning};
pub use spare::Arrivals;

use crate::diagnose::Diagnosis;
use ceiling::Headroom;
use context::Context;
use demand::UnmetDemand;
use history::Rejected;
use ongoing::reconsider;
use shares::Shares;

/// The `rejected` nodes are opened and left alone.
fn plan<'a>(input: PlanningInput<'a>, diagnosis: &'a Diagnosis<'a>, rejected: &Rejected) -> Plan {
    let cx = &Context::new(input, diagnosis);
    // Which nodes may change, and which jobs still lack room once the leases in force are counted.
    let mut nodes = nodes::survey(cx, rejected);
    let demand = UnmetDemand::of(cx);
    let arrivals = spare::mark(cx, &mut nodes, &demand);
    let (mut reviews, nodes, demand) = ongoing::review(cx, nodes, demand);
    let (mut nodes, demand) = reconsider::reopen(cx, &reviews, nodes, demand);
    let mut demand = demand.less_leftovers(cx, &nodes);

    // How much room each class may have, and what that is worth.
    let shares = Shares::of(cx, &demand);
    let classes = objective::classes(cx, &nodes, &demand, &shares);

    // What each node could do, and which of those to begin.
    let budget = nodes::budget(cx, &nodes);
    let mut headroom = Headroom::of(cx, &nodes);
    let program = candidates::program(cx, &nodes, &classes, &shares, (&budget, headroom));
    let selection = select::select(cx, program, &classes, &demand, &budget);
    let (planned, refused) = headroom.admit(cx, changes::of(cx, &nodes, &selection.picks));

    // What each node is told, and who else may use its room meanwhile.
    let left = nodes::less(budget, &nodes, &planned);
    let held_back =
        unserved::of(cx, &nodes, &classes, (&selection, &planned, &refused), &demand, &left);
    let mut planned = reconsider::settle(cx, (&mut reviews, &mut nodes), planned, &mut demand);
    let demand = demand.less_planned(&planned);
    let mut reviews = ongoing::release_short_gangs(cx, reviews, &demand);
    guests::admit(cx, &demand, &mut reviews, &mut planned);

    // What is left of the budget takes nodes home.
    let restores = restore::due(cx, &nodes, &planned, &demand, (left, headroom));

    let solver = selection.report;
    report::plan(
        cx,
        report::Stages { nodes, reviews, demand, held_back, planned, restores, arrivals, solver },
    )
}
