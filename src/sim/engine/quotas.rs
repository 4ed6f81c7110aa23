//! How the negotiator shares a pool among accounting groups, after HTCondor's `GroupEntry.cpp`.

use crate::sim::negotiation::{ConfigQuota, GroupId, Negotiation, ROOT};

/// One group's figures in one cycle, in cores.
#[derive(Clone, Copy, Debug, Default)]
pub struct Share {
    /// For its own submitters.
    pub quota: f64,
    /// For those and its subgroups together.
    pub subtree_quota: f64,
    /// What its own submitters run or ask for, less what has been allocated to them.
    pub requested: f64,
    pub allocated: f64,
    /// With the requests of the subgroups that accept surplus.
    subtree_requested: f64,
}

/// Each group's quota in a pool of so many cores. Static quotas are served first.
pub fn assign(tree: &Negotiation, cores: f64) -> Vec<Share> {
    let mut shares = vec![Share::default(); tree.groups.len()];
    shares[ROOT].subtree_quota = cores;
    for (id, group) in tree.groups.iter().enumerate() {
        let whole = shares[id].subtree_quota;
        if whole <= 0.0 {
            continue;
        }
        let (mut fixed, mut fractions) = (0.0, 0.0);
        for child in &group.children {
            match tree.groups[*child].quota {
                ConfigQuota::Cores(cores) => fixed += cores,
                ConfigQuota::Fraction(part) => fractions += part,
            }
        }
        let scale = if tree.oversubscribes || fixed <= whole { 1.0 } else { whole / fixed };
        let mut left = whole;
        for child in &group.children {
            shares[*child].subtree_quota = match tree.groups[*child].quota {
                ConfigQuota::Cores(cores) => cores * scale,
                ConfigQuota::Fraction(part) => {
                    part * (whole - fixed).max(0.0) / f64::max(fractions, 1.0)
                }
            };
            left -= shares[*child].subtree_quota;
        }
        shares[id].quota = if tree.oversubscribes && id != ROOT { whole } else { left.max(0.0) };
    }
    shares
}

/// Meets each group's request from its quota, and then from the surplus of its nearest kin.
/// Returns the surplus that the group's subtree leaves.
pub fn allocate(tree: &Negotiation, shares: &mut [Share], group: GroupId) -> f64 {
    let share = &mut shares[group];
    share.allocated = share.requested.min(share.quota);
    share.requested -= share.allocated;
    share.subtree_requested = share.requested;
    let mut surplus = share.quota - share.allocated;
    for &child in &tree.groups[group].children {
        surplus += allocate(tree, shares, child);
        if tree.groups[child].accepts_surplus {
            shares[group].subtree_requested += shares[child].subtree_requested;
        }
    }
    share_surplus(tree, shares, group, surplus)
}

/// One of those among whom a surplus is shared.
struct Claimant {
    quota: f64,
    wants: f64,
    gets: f64,
}

/// A group's own submitters compete on an equal footing with its subgroups. Returns what is left.
fn share_surplus(tree: &Negotiation, shares: &mut [Share], group: GroupId, surplus: f64) -> f64 {
    if surplus <= 0.0 || shares[group].subtree_requested <= 0.0 {
        return surplus.max(0.0);
    }
    let children = &tree.groups[group].children;
    let of_child = |child: &GroupId| {
        let Share { subtree_quota, subtree_requested, .. } = shares[*child];
        let wants = if tree.groups[*child].accepts_surplus { subtree_requested } else { 0.0 };
        Claimant { quota: subtree_quota, wants, gets: 0.0 }
    };
    let own = Claimant { quota: shares[group].quota, wants: shares[group].requested, gets: 0.0 };
    let mut claimants: Vec<_> = children.iter().map(of_child).chain([own]).collect();
    // Those with no quota get only what the others leave.
    let left = divide(surplus, &mut claimants, |claimant| claimant.quota);
    let left = divide(left, &mut claimants, |_| 1.0);
    for (child, claimant) in children.iter().zip(&claimants) {
        share_surplus(tree, shares, *child, claimant.gets);
    }
    let (share, own) = (&mut shares[group], claimants[children.len()].gets);
    share.allocated += own;
    share.requested -= own;
    share.subtree_requested -= surplus - left;
    left
}

/// In proportion to `weight`, with what one does not want going to the others. Returns the rest.
fn divide(mut surplus: f64, claimants: &mut [Claimant], weight: impl Fn(&Claimant) -> f64) -> f64 {
    while surplus > 0.0 {
        let weights: f64 = claimants.iter().filter(|it| it.wants > 0.0).map(&weight).sum();
        if weights <= 0.0 {
            break;
        }
        let (each, mut sated) = (surplus / weights, false);
        for claimant in claimants.iter_mut().filter(|it| it.wants > 0.0) {
            let offered = each * weight(claimant);
            let taken = offered.min(claimant.wants);
            sated |= taken < offered;
            claimant.gets += taken;
            claimant.wants -= taken;
            surplus -= taken;
        }
        if !sated {
            return 0.0;
        }
    }
    surplus.max(0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Groups are in the order of their names, after the root.
    fn allocated(config: &str, requests: &[f64]) -> Vec<f64> {
        let tree = Negotiation::parse(config).unwrap();
        let mut shares = assign(&tree, 100.0);
        shares.iter_mut().zip(requests).for_each(|(share, cores)| share.requested = *cores);
        allocate(&tree, &mut shares, ROOT);
        shares.iter().map(|share| (share.allocated * 10.0).round() / 10.0).collect()
    }

    #[test]
    fn static_quotas_come_first_and_fractions_above_one_are_scaled_down() {
        let config = "GROUP_NAMES = a b c\nGROUP_QUOTA_a = 40\n\
                      GROUP_QUOTA_DYNAMIC_b = 1\nGROUP_QUOTA_DYNAMIC_c = 0.5";
        assert_eq!(allocated(config, &[999.0; 4]), [0.0, 40.0, 40.0, 20.0]);
    }

    #[test]
    fn surplus_goes_by_quota_to_those_who_accept_it_and_last_to_those_with_none() {
        let config = "GROUP_NAMES = a b c d\nGROUP_QUOTA_a = 10\nGROUP_QUOTA_b = 30\n\
                      GROUP_QUOTA_c = 20\nGROUP_QUOTA_d = 0\n\
                      GROUP_ACCEPT_SURPLUS = true\nGROUP_ACCEPT_SURPLUS_c = false";
        let all = 999.0;
        assert_eq!(allocated(config, &[0.0, all, all, all, all]), [0.0, 20.0, 60.0, 20.0, 0.0]);
        assert_eq!(allocated(config, &[0.0, 15.0, 35.0, all, all]), [0.0, 15.0, 35.0, 20.0, 30.0]);
    }

    #[test]
    fn a_subgroups_surplus_goes_to_its_siblings_first() {
        let config = "GROUP_NAMES = a a.x a.y b\nGROUP_QUOTA_a = 60\nGROUP_QUOTA_b = 40\n\
                      GROUP_QUOTA_a.x = 30\nGROUP_QUOTA_a.y = 30\nGROUP_ACCEPT_SURPLUS = true\n\
                      NEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION = false";
        assert_eq!(allocated(config, &[0.0, 0.0, 5.0, 999.0, 999.0]), [0.0, 0.0, 5.0, 55.0, 40.0]);
    }
}
