//! Puts one startd's slot ads together as a node.
//!
//! The collector holds each slot's ad apart, so those of one node are of different ages, and some
//! outlive their slots. Where they disagree, the newer is believed, and at a tie the busier.

use std::sync::Arc;

use super::fields::Fields;
use super::rank::ranking;
use super::slot::{self, Address, UNKNOWN_DISK};
use crate::classad::Ad;
use crate::condor::gate;
use crate::pool::{Drain, Node, RunningJob, Slot, SlotKind, SlotState};
use crate::units::{Kilobytes, Size, Time};

/// An admin sets this in a slot's ad to have its node left alone.
pub const OPT_OUT: &str = "SlotwrightOptOut";

pub struct Startd {
    /// Its slots' profiles are not yet set.
    pub node: Node,
    /// The ad of each slot, or `None` for a dynamic slot that follows its parent.
    pub ads: Vec<Option<Ad>>,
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

    let mut slots = Vec::with_capacity(entries.len());
    let mut owners = Vec::new();
    let mut entries = entries.into_iter().peekable();
    while let Some(mut first) = entries.next() {
        let id = first.slot.id;
        let follows = |entry: &Entry| entry.slot.id == id && entry.is_dynamic();
        let heard: Vec<_> = std::iter::from_fn(|| entries.next_if(follows)).collect();
        let children = family(&mut first, heard);
        owners.push((slots.len(), first.ad));
        slots.push(first.slot);
        slots.extend(children);
    }
    let (places, owners): (Vec<usize>, Vec<Ad>) = owners.into_iter().unzip();

    let first = owners.first().cloned().unwrap_or_default();
    let parts = slots.iter().map(|slot| slot.size).sum();
    let given = slot::size(&first, ["TotalCpus", "TotalMemory", "TotalGPUs"], parts);
    let disks = slots.iter().fold(Kilobytes(0), |sum, slot| sum + slot.disk);
    let disk_known = slots.iter().all(|slot| slot.disk != UNKNOWN_DISK);
    let node = Node {
        name: name.into(),
        total: gate::hardware(&owners).unwrap_or(given),
        disk: first.amount("TotalDisk").filter(|_| disk_known).map_or(disks, Kilobytes),
        slots,
        clock,
        heard,
        started,
        enrolment: gate::enrolment(&owners),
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
    let mut ads = vec![None; node.slots.len()];
    for (place, ad) in places.into_iter().zip(owners) {
        ads[place] = Some(ad);
    }
    Startd { node, ads, fault }
}

/// Each slot's newest ad, in the order of [`Node::slots`].
fn entries(ads: Vec<(Address, Ad)>) -> (Vec<Entry>, Option<String>) {
    let mut entries = Vec::with_capacity(ads.len());
    let mut fault = None;
    let mut unnumbered = 0;
    for (address, ad) in ads {
        match slot::read(&ad, &address) {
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
fn family(parent: &mut Entry, mut heard: Vec<Entry>) -> Vec<Slot> {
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
    children.extend(heard.into_iter().map(|entry| (entry.child, entry.slot)));
    children.sort_by_key(|(number, _)| *number);
    let mut children: Vec<Slot> = children.into_iter().map(|(_, slot)| slot).collect();

    let taken: Size = children.iter().map(|child| child.size).sum();
    let parent = &mut parent.slot;
    let sum = parent.size + taken;
    let [cpus, memory, gpus] =
        std::array::from_fn(|at| match (whole.amounts()[at], sum.amounts()[at]) {
            (0, sum) => sum,
            (said, _) => said,
        });
    let whole = Size::new(super::fields::narrow(cpus), memory, super::fields::narrow(gpus));
    parent.kind = SlotKind::Partitionable { whole };
    parent.size -= sum - whole;
    // Cores that are gone with no ad or list to show for it are in use all the same.
    let unseen = whole - sum;
    if unseen.cpus.0 > 0 {
        let state = SlotState::Busy(RunningJob { request: unseen, ..RunningJob::default() });
        let (kind, disk) = (SlotKind::Dynamic, Kilobytes(0));
        children.push(Slot { kind, size: unseen, disk, state, ..parent.clone() });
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
    } else if ad.flag("BackfillSlot") {
        Some("it has a backfill slot, which shares the other slots' resources".to_owned())
    } else {
        slot::away(ad).map(|word| format!("it is {}", word.to_lowercase()))
    }
}
