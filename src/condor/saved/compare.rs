//! Checks that replacing names has left every match as it was.

use std::collections::BTreeMap;

use crate::condor::read::stable_hash as hash;
use crate::diagnose::{Family, Matcher, diagnose};
use crate::policy::Policy;
use crate::pool::{Pass, Snapshot};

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
    let (old, new) = (reach(before), reach(after));
    let (class, ..) = before.classes.iter().zip(old).zip(new).find(|((_, old), new)| old != new)?.0;
    Some(format!("job {} matches other nodes", class.example))
}

/// For each class, a hash of the slots that it matches and of what it needs in them.
fn reach(pool: &Snapshot) -> Vec<u64> {
    let fits = diagnose(pool, &Policy::default(), &mut Matcher::default()).fits;
    // Slots' places are summed, so that it is no matter how they fall into families.
    let mut places = BTreeMap::<Family, u64>::new();
    let slots = pool
        .nodes
        .iter()
        .flat_map(|it| it.slots.iter().chain(&it.backfill).map(move |slot| (it, slot)));
    for (place, (node, slot)) in slots.enumerate() {
        let sum = places.entry(fits.family(node, slot.profile)).or_default();
        *sum = sum.wrapping_add(hash(place));
    }
    let of = |class| {
        let each = places
            .iter()
            .filter_map(|(it, sum)| Some(sum.wrapping_mul(hash(fits.need(class, *it)?))));
        each.fold(0, u64::wrapping_add)
    };
    (0..pool.classes.len()).map(of).collect()
}

/// For each set of jobs that a reservation lets in, whether each class is among them.
fn reserved_for(pool: &Snapshot) -> impl Iterator<Item = Vec<bool>> {
    let admissions = pool.nodes.iter().flat_map(|node| node.restrictions(pool.now).admissions);
    admissions.flat_map(|(_, admission)| admission.passes().to_vec()).filter_map(|pass| {
        let Pass::OneOf { jobs, .. } = pass else { return None };
        Some(pool.classes.iter().map(|it| jobs.include(&it.user, &it.request)).collect())
    })
}
