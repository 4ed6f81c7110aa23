//! Tells a slot's GPUs apart, where its ad describes each of them.

use super::fields::Fields;
use super::references::Names;
use crate::classad::{Ad, Expr, Name};
use crate::pool::profile::AVAILABLE_GPUS;
use crate::pool::{GpuId, Slot};
use crate::resources::GpuSet;

/// Whether a property differs between GPUs of one kind.
pub fn is_identity(name: &Name) -> bool {
    ["Id", "DeviceUuid", "DevicePciBusId"].iter().any(|it| name.is(it))
}

/// Those that the slot has been given, whether or not they are free. An id is repeated where jobs
/// share a GPU.
pub fn ids(ad: &Ad) -> Option<Vec<GpuId>> {
    ad.get(&*AVAILABLE_GPUS)?;
    let assigned = ad.text("AssignedGPUs")?;
    assigned.split(',').map(|id| id.trim().to_owned().try_into().ok()).collect()
}

/// Those of `ids` that the slot has for a job, leaving out the places that are `taken`.
pub fn available(ad: &Ad, ids: &[GpuId], taken: GpuSet) -> GpuSet {
    let (names, mut found) = (attributes(ids), GpuSet::default());
    let mut add = |_, name: Name| {
        let is_it = |place: &usize| names[*place] == name && !(found | taken).contains(*place);
        found = found | (0..names.len()).find(is_it).into_iter().collect();
    };
    ad.get(&*AVAILABLE_GPUS).into_iter().for_each(|list| list.for_each_reference(&mut add));
    found
}

/// Sets which GPUs a partitionable slot has left. A dynamic slot that has no ad of its own is given
/// some of those that are not accounted for.
pub fn share_out(ad: &Ad, ids: &[GpuId], parent: &mut Slot, children: &mut [Slot]) {
    let taken = children.iter().fold(GpuSet::default(), |all, child| all | child.gpus);
    parent.gpus = available(ad, ids, taken);
    let mut unseen = (0..ids.len()).collect::<GpuSet>() - taken - parent.gpus;
    for child in children.iter_mut().filter(|child| child.gpus.is_empty()) {
        child.gpus = unseen.first(child.size.gpus.0);
        unseen = unseen - child.gpus;
    }
}

/// The attributes that describe them.
pub fn attributes(ids: &[GpuId]) -> Vec<Name> {
    ids.iter().map(|id| Name::new(&id.attribute())).collect()
}

/// All the slot's GPUs written out, each without what names it unless that is `read`. So nodes with
/// the same kinds of GPU give the same list.
pub fn written_out(ad: &Ad, read: &Names) -> Option<Expr> {
    let describe = |name: &Name| {
        let all = ad.get(name)?.as_ad()?.iter().map(|(name, expr)| (name, expr.clone()));
        let tells = |name: &Name| read.contains(name) || !is_identity(name);
        Some(Expr::of_ad(all.filter(|(name, _)| tells(name)).collect()))
    };
    attributes(&ids(ad)?).iter().map(describe).collect::<Option<_>>().map(Expr::list)
}
