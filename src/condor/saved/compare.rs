//! Checks that replacing names has left every match as it was.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::classad::{Ad, Scope};
use crate::pool::{JobClass, Pass, ProfileId, Snapshot};

/// What differs first, but for names: an expression may take a name apart, as `substr` does.
pub fn difference(before: &Snapshot, after: &Snapshot) -> Option<String> {
    let sizes = |pool: &Snapshot| -> Vec<_> {
        pool.nodes.iter().map(|node| (node.total, node.slots.len())).collect()
    };
    if sizes(before) != sizes(after) {
        return Some("the nodes come in another order".to_owned());
    }
    let jobs = |pool: &Snapshot| -> Vec<_> {
        pool.classes.iter().map(|class| (class.example.clone(), class.count())).collect()
    };
    if jobs(before) != jobs(after) {
        return Some("the jobs fall into other classes".to_owned());
    }
    if reserved_for(before).ne(reserved_for(after)) {
        return Some("a reservation is for other jobs".to_owned());
    }
    let profiles = |pool: &Snapshot| -> Vec<_> {
        pool.nodes.iter().flat_map(|node| &node.slots).map(|slot| slot.profile).collect()
    };
    let pairs: BTreeSet<_> = profiles(before).into_iter().zip(profiles(after)).collect();
    let (old_slots, new_slots) = (roomy(before), roomy(after));
    let differs = |(old, new): &(&Arc<JobClass>, &Arc<JobClass>)| {
        let views = (&before.profiles.views[old.view], &after.profiles.views[new.view]);
        let seen: BTreeSet<(ProfileId, ProfileId)> =
            pairs.iter().map(|&(a, b)| (views.0[a], views.1[b])).collect();
        seen.into_iter().any(|(a, b)| {
            matches(&old.ad, &old_slots[a], before) != matches(&new.ad, &new_slots[b], after)
        })
    };
    let (class, _) = before.classes.iter().zip(&after.classes).find(differs)?;
    Some(format!("job {} matches other nodes", class.example))
}

/// For each set of jobs that a reservation lets in, whether each class is among them.
fn reserved_for(pool: &Snapshot) -> impl Iterator<Item = Vec<bool>> {
    let admissions = pool.nodes.iter().flat_map(|node| node.restrictions(pool.now).admissions);
    admissions.flat_map(|(_, admission)| admission.passes().to_vec()).filter_map(|pass| {
        let Pass::OneOf { jobs, .. } = pass else { return None };
        Some(pool.classes.iter().map(|it| jobs.include(&it.user, it.request, it.disk)).collect())
    })
}

/// The profiles, each so large that size refuses no job.
fn roomy(pool: &Snapshot) -> Vec<Ad> {
    let roomy = |profile: &Arc<Ad>| {
        let mut ad = Ad::over(profile.clone());
        ["Cpus", "Memory", "GPUs", "Disk"].into_iter().for_each(|name| ad.set(name, 1_i64 << 40));
        ad
    };
    pool.profiles.ads.iter().map(roomy).collect()
}

fn matches(job: &Ad, slot: &Ad, pool: &Snapshot) -> [Option<bool>; 2] {
    [(job, slot), (slot, job)].map(|(my, target)| {
        let scope = Scope { my, target: Some(target), now: pool.now.0 };
        scope.attr("Requirements").ok().map(|value| value.is_true())
    })
}
