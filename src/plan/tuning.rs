//! The planner's tuned numbers, each with its reason.

use std::time::Duration;

/// A job with no slot in sight is taken to wait this many hours more. Its wait also counts once
/// more for each such span that it has waited, so that in the end any room is worth making.
pub const HORIZON_HOURS: f64 = 24.0;

/// That of a job that `reserve` has put first. It is the most that a rule can give, and makes any room
/// worth its idle cores.
pub const EXPEDITED_WEIGHT: f64 = crate::policy::MAX_WEIGHT;

/// In the order of jobs, a submitter's priority value counts to this power. With more, large jobs
/// wait longer, and with less the typical user does.
pub const ORDER_PRIORITY_POWER: f64 = 0.25;

/// The expected run time counts to this one. Forecasts lean towards the typical job, so they
/// understate how far two classes differ.
pub const ORDER_RUN_TIME_POWER: f64 = 1.5;

/// In shares it counts to this one. Priorities differ a thousandfold between an idle user and a busy
/// one, and swing as usage does. This keeps their order without letting layouts swing too.
pub const SHARE_PRIORITY_POWER: f64 = 0.25;

/// A job is large if it asks for this many times what the median job does.
pub const LARGE_RATIO: u64 = 4;

/// A slot for the first class in the line is worth this much, one for the second half as much, and
/// so on. So a change's fixed cost is still small beside the value of the ten-thousandth.
pub const FIRST_IN_LINE_MINUTES: f64 = 100_000.0;

/// That of a user whom the negotiator has not yet met: the best real priority, at the stock factor.
pub const NEW_USER_PRIORITY: f64 = 500.0;

/// One priority value is better than another if it still is when multiplied by this. The accountant
/// charges for a match that came to nothing, so users who have run no job differ in the fourth digit.
pub const PRIORITY_MARGIN: f64 = 1.01;

/// A group's large jobs may have room made for them up to this part of its quota, although its own
/// small jobs fill the quota.
pub const LARGE_PART_OF_QUOTA: f64 = 0.5;

/// For fairness, a user's jobs are of one size up to this ratio, as a numerator and a denominator.
/// Sites' slot types are further apart than that, and one workflow's requests are closer.
pub const ALIKE_RATIO: (u32, u32) = (3, 2);

/// A job is small beside another if it takes no more than this part of what that one does. For a job
/// that some slot would hold, room is gathered only from small jobs. To gather it from others would
/// trade one large job for another.
pub const SMALL_PART: f64 = 0.5;

/// While small jobs wait, a large slot that comes free is split up among them this often.
pub const SPLIT_CHANCE: f64 = 0.7;

/// Putting idle room to work is worth this many minutes for each node's worth of it, and as many
/// again divided by the number of such slots that the user then has. That is too little to pay for
/// any wait, and the second part splits idle nodes evenly between deep queues.
pub const IDLE_ROOM_MINUTES: f64 = 3.0;

/// Any change costs this much, so that none is made for nothing.
pub const CHANGE_MINUTES: f64 = 0.01;

/// Each hour until room is ready costs at least this part of an hour, so that of two nodes that
/// would idle as much, the one that is ready first is chosen.
pub const MIN_DELAY_COST: f64 = 0.25;

/// A change costs this part more on a node that parallel jobs need, and on one that the admin has
/// yet to enrol. Such a node is then a later choice than one that is otherwise its equal.
pub const DEDICATED_MARKUP: f64 = 0.5;
pub const UNENROLLED_MARKUP: f64 = 0.25;

/// When reservations are decided anew, a node that is already reserved costs this part of what
/// another would. What it has gathered is lost if it is given up.
pub const RESERVED_DISCOUNT: f64 = 0.7;

/// A change in flight goes on until what it has yet to idle is this many times what it can save.
/// Forecasts waver, and one that is given up has idled its cores for nothing.
pub const GO_ON_MARGIN: f64 = 2.0;

/// Large jobs are no longer expected once none has come for this many times the longest gap between
/// their bursts.
pub const QUIET_GAPS: u64 = 2;

/// For one kind of node in one cycle, submitters are weighed apart until there are so many sizes of
/// request, the most valuable first. One type may have twice as many sizes in all. The others get
/// their turn as those are served.
pub const MAX_SIZES: usize = 16;

/// A class's jobs are valued in tiers that double in size. With more classes than this they grow
/// eightfold, which keeps the program small, and the many classes smooth the steps.
pub const MANY_CLASSES: usize = 200;
pub const TIER_GROWTH: u32 = 2;
pub const COARSE_TIER_GROWTH: u32 = 8;

/// How often the program is solved again to bring each group within its own budget.
pub const MAX_BUDGET_ROUNDS: usize = 3;

/// How often a plan is made again without the nodes that failed the check. Those that are known by
/// then stay barred for a cooldown, so the next poll goes on from there.
pub const MAX_PLANS: usize = 3;

/// Far above what the search takes on the largest pools, and well below a lease.
pub const SOLVER_DEADLINE: Duration = Duration::from_secs(10);
