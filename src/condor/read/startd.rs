//! Puts one startd's slot ads together as a node.
//!
//! The collector holds each slot's ad apart, so those of one node are of different ages, and some
//! outlive their slots. Where they disagree, the newer is believed, and at a tie the busier.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::fields::Fields;
use super::rank::ranking;
use super::slot::{self, Address, UNKNOWN_DISK};
use super::{gpus, layout};
use crate::classad::Ad;
use crate::condor::gate;
use crate::pool::{
    Drain, Enrolment, FixedLayout, GpuId, Node, RunningJob, Slot, SlotKind, SlotState, profile,
};
use crate::resources::{GpuSet, Resources, narrow};
use crate::units::{Kilobytes, Size, Time};

/// An admin sets this in a slot's ad to have its node left alone.
pub const OPT_OUT: &str = "SlotwrightOptOut";

pub struct Startd {
    /// Its slots' profiles are not yet set.
    pub node: Node,
    /// The ad of each slot and then of each backfill slot, or `None` for a dynamic slot that follows
    /// its parent.
    pub ads: Vec<Option<(Ad, SlotKind)>>,
    /// Why an ad could not be read, if one could not. The node is then off limits.
    pub fault: Option<String>,
}

struct Entry {
    slot: Slot,
    child: Option<u32>,
    made: Time,
    ad: Ad,
}

impl Entry {
    fn is_dynamic(&self) -> bool {
        self.slot.kind == SlotKind::Dynamic
    }
}

/// `ads` all have the node `name`.
pub fn assemble(name: &str, mut ads: Vec<(Address, Ad)>) -> Startd {
    let started = ads.iter().filter_map(|(_, ad)| ad.time("DaemonStartTime")).max();
    ads.retain(|(_, ad)| ad.time("DaemonStartTime").is_none_or(|time| Some(time) == started));
    let (entries, fault) = entries(ads);
    let clock = entries.iter().map(|entry| entry.made).max().unwrap_or_default();
    let newest = entries.iter().filter(|entry| entry.made == clock);
    let heard = newest.filter_map(|entry| entry.ad.time("LastHeardFrom")).min();
    let missing = missing(&entries);
    let ranking = ranking(entries.iter().map(|entry| &entry.ad));

    let (mut primary, mut backfill) = (Slots::default(), Slots::default());
    let mut gpu_ids = BTreeMap::new();
    let mut entries = entries.into_iter().peekable();
    while let Some(mut first) = entries.next() {
        let (id, ids) = (first.slot.id, gpus::ids(&first.ad).unwrap_or_default());
        let follows = |entry: &Entry| entry.slot.id == id && entry.is_dynamic();
        let heard: Vec<_> = std::iter::from_fn(|| entries.next_if(follows)).collect();
        let mut children = family(&mut first, heard, &ids);
        if !ids.is_empty() {
            gpus::share_out(&first.ad, &ids, &mut first.slot, &mut children);
            gpu_ids.insert(id, ids);
        }
        let own = if first.ad.flag("BackfillSlot") { &mut backfill } else { &mut primary };
        own.add(first, children);
    }
    let owners: Vec<Ad> = primary.ads.iter().flatten().map(|(ad, _)| ad.clone()).collect();
    let slots = primary.slots;

    let first = owners.first().cloned().unwrap_or_default();
    let parts = slots.iter().map(|slot| slot.size).sum();
    let given = slot::size(&first, ["TotalCpus", "TotalMemory", "TotalGPUs"], parts);
    let disks = slots.iter().fold(Kilobytes(0), |sum, slot| sum + slot.disk);
    let disk_known = slots.iter().all(|slot| slot.disk != UNKNOWN_DISK);
    let enrolment = gate::enrolment(&owners);
    let fixed_layout = match enrolment {
        _ if !backfill.slots.is_empty() => Some(FixedLayout::HasBackfill),
        Enrolment::None => layout::why_fixed(&owners),
        _ => None,
    };
    let overlaps = fixed_layout == Some(FixedLayout::Overlapping);
    let given = if overlaps { layout::hardware(&first, given) } else { given };
    let node = Node {
        name: name.into(),
        total: gate::hardware(&owners).unwrap_or(given),
        disk: first.amount("TotalDisk").filter(|_| disk_known).map_or(disks, Kilobytes),
        slots,
        backfill: backfill.slots,
        gpu_ids,
        fixed_layout,
        away: owners.iter().find_map(slot::away),
        clock,
        heard,
        started,
        enrolment,
        drain: owners.iter().find_map(drain),
        off_limits: owners.iter().find_map(off_limits).or(fault.clone()).or(missing),
        dedicated: owners
            .iter()
            .find_map(|ad| ad.text("DedicatedScheduler"))
            .map(|s| s.to_string()),
        ranking,
        evicts_checkpoints: owners.iter().any(gate::evicts_checkpoints),
        ad: Arc::new(first),
    };
    primary.ads.extend(backfill.ads);
    Startd { node, ads: primary.ads, fault }
}

#[derive(Default)]
struct Slots {
    slots: Vec<Slot>,
    ads: Vec<Option<(Ad, SlotKind)>>,
}

impl Slots {
    fn add(&mut self, parent: Entry, children: Vec<Slot>) {
        self.ads.push(Some((parent.ad, parent.slot.kind)));
        self.slots.push(parent.slot);
        self.slots.extend(children);
        self.ads.resize(self.slots.len(), None);
    }
}

/// Each slot's newest ad, in the order of [`Node::slots`].
fn entries(ads: Vec<(Address, Ad)>) -> (Vec<Entry>, Option<String>) {
    let mut entries = Vec::with_capacity(ads.len());
    let mut fault = None;
    let mut unnumbered = 0;
    let custom = profile::all_custom(ads.iter().map(|(_, ad)| ad));
    for (address, ad) in ads {
        match slot::read(&ad, &address, &custom) {
            Ok(mut slot) => {
                // Under a name of its own such a slot is the only one, however often it is listed.
                if address.id.is_none() {
                    unnumbered = if ad.get("Name").is_some() { 1 } else { unnumbered + 1 };
                    slot.id = unnumbered;
                }
                let made = ad.time("MyCurrentTime").or_else(|| ad.time("LastHeardFrom"));
                let child = address.child.or_else(|| ad.count("DSlotId"));
                entries.push(Entry { slot, child, made: made.unwrap_or_default(), ad });
            }
            Err(lack) => fault = Some(lack),
        }
    }
    let place = |entry: &Entry| (entry.slot.id, entry.is_dynamic(), entry.child);
    entries.sort_by_key(|e| (place(e), std::cmp::Reverse(e.made), e.slot.is_free()));
    entries.dedup_by(|a, b| place(a) == place(b) && (a.child.is_some() || !a.is_dynamic()));
    (entries, fault)
}

/// The dynamic slots of `parent`, whose leftovers are brought into line with them.
fn family(parent: &mut Entry, mut heard: Vec<Entry>, ids: &[GpuId]) -> Vec<Slot> {
    let whole = match parent.slot.kind {
        SlotKind::Partitionable { whole } => whole,
        // A projection left the kind out.
        SlotKind::Static if !heard.is_empty() => Size::ZERO,
        _ => return heard.into_iter().map(|entry| entry.slot).collect(),
    };
    let mut children = Vec::new();
    match slot::children(&parent.ad, &parent.slot) {
        Some(mut listed) if listed.iter().all(|(number, _)| number.is_some()) => {
            listed.sort_by_key(|(number, _)| *number);
            heard.retain(|entry| {
                entry.made >= parent.made
                    || listed.binary_search_by_key(&entry.child, |(number, _)| *number).is_ok()
            });
            if heard.iter().all(|entry| entry.child.is_some()) {
                listed.retain(|(n, _)| heard.binary_search_by_key(n, |e| e.child).is_err());
                children = listed;
            }
        }
        Some(listed) if heard.is_empty() => children = listed,
        _ => {}
    }
    let mut gpus = GpuSet::default();
    for Entry { mut slot, child, ad, .. } in heard {
        slot.gpus = if ids.is_empty() { gpus } else { gpus::available(&ad, ids, gpus) };
        gpus = gpus | slot.gpus;
        children.push((child, slot));
    }
    children.sort_by_key(|(number, _)| *number);
    let mut children: Vec<Slot> = children.into_iter().map(|(_, slot)| slot).collect();

    let (ad, parent) = (&parent.ad, &mut parent.slot);
    let sum = &parent.resources() + &children.iter().map(Slot::resources).sum();
    let [cpus, memory, gpus] =
        std::array::from_fn(|at| match (whole.amounts()[at], sum.size.amounts()[at]) {
            (0, sum) => sum,
            (said, _) => said,
        });
    let whole = Resources {
        size: Size::new(narrow(cpus), memory, narrow(gpus)),
        disk: ad.amount("TotalSlotDisk").map_or(sum.disk, Kilobytes),
        custom: slot::amounts(&profile::custom(ad), |it| {
            ad.amount(it.whole.as_str()).or(Some(sum.get(&it.resource)))
        }),
    };
    let left = &parent.resources() - &(&sum - &whole);
    // Its disk follows the file system's, so the slot's own word for it stands.
    (parent.size, parent.custom) = (left.size, left.custom);
    parent.kind = SlotKind::Partitionable { whole: whole.size };
    // HTCondor 23.9 keeps each slot's disk as a share, and rounds each up to a kilobyte.
    let (excess, slots) = (sum.disk - whole.disk, children.len() as u64 + 1);
    if let Some(largest) =
        children.iter_mut().max_by_key(|it| it.disk).filter(|_| excess.0 <= slots)
    {
        largest.disk = largest.disk - excess;
    }
    // Cores that are gone with no ad or list to show for it are in use all the same.
    let Resources { size, disk, custom } = &whole - &sum;
    if size.cpus.0 > 0 {
        let state = SlotState::Busy(RunningJob { request: size, ..RunningJob::default() });
        children.push(Slot {
            kind: SlotKind::Dynamic,
            size,
            disk,
            custom,
            state,
            ..parent.clone()
        });
    }
    children
}

/// Says so if the node has a slot that we cannot see, which might be busy.
fn missing(entries: &[Entry]) -> Option<String> {
    let fixed: Vec<_> = entries.iter().filter(|entry| !entry.is_dynamic()).collect();
    let mut parents = fixed.iter().filter(|entry| entry.slot.kind != SlotKind::Static);
    let total = |ad: &Ad| ad.count("TotalSlots").or_else(|| ad.count("TotalVirtualMachines"));
    // The total counts dynamic slots, so it tells only beside their number at the same instant.
    let said = match (parents.next(), parents.next()) {
        (None, _) if fixed.len() == entries.len() => {
            fixed.iter().filter_map(|entry| total(&entry.ad)).max()
        }
        (Some(only), None) => total(&only.ad)
            .zip(only.ad.count("NumDynamicSlots"))
            .map(|(all, dynamic)| all.saturating_sub(dynamic)),
        _ => None,
    };
    let expected = said.max(entries.last().map(|entry| entry.slot.id))? as usize;
    (fixed.len() < expected)
        .then(|| format!("the ads of only {} of its {expected} slots were seen", fixed.len()))
}

fn drain(ad: &Ad) -> Option<Drain> {
    let drained = || ad.text("State").is_some_and(|state| state.eq_ignore_ascii_case("Drained"));
    (ad.flag("Draining") || drained()).then(|| match ad.text("DrainReason") {
        Some(reason) if reason.contains(gate::FENCE_REASON) => Drain::Ours,
        Some(reason) => Drain::Theirs(reason.to_string()),
        None => Drain::Theirs("no reason given".to_owned()),
    })
}

fn off_limits(ad: &Ad) -> Option<String> {
    if ad.flag(OPT_OUT) {
        Some(format!("it opts out with {OPT_OUT}"))
    } else {
        slot::away(ad).map(|word| format!("it is {}", word.to_lowercase()))
    }
}
