//! Reads one slot ad: whose it is, its size and its state.

use std::sync::Arc;

use super::fields::Fields;
use crate::classad::{Ad, Value};
use crate::pool::profile::{self, Attributes};
use crate::pool::{RunningJob, Slot, SlotId, SlotKind, SlotState};
use crate::resources::{Custom, GpuSet, Resources, narrow};
use crate::text::brief;
use crate::units::{Kilobytes, Megabytes, Size, Time};

/// Stands for the disk of a slot whose ad leaves it out: a petabyte, so that disk blocks no job.
pub const UNKNOWN_DISK: Kilobytes = Kilobytes(1 << 40);

pub const SET_ASIDE_BECAUSE: &str = "is set aside:";

/// Of a slot's name in a message: the longest host name.
const MAX_NAME_CHARS: usize = 256;

/// Where a slot is in the pool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// The ad's whole name, of which the node's is the end.
    name: Arc<str>,
    node_starts: usize,
    pub id: Option<SlotId>,
    /// A dynamic slot's number within its parent.
    pub child: Option<u32>,
}

impl Address {
    pub fn of(ad: &Ad) -> Option<Self> {
        let name =
            ad.text("Name").or_else(|| ad.text("Machine")).filter(|name| !name.is_empty())?;
        let id = ad.count("SlotID").or_else(|| ad.count("VirtualMachineID"));
        // A startd with one slot may go by its own name alone, and that may have an `@` too.
        let slot = name.split_once('@').and_then(|(prefix, node)| {
            let numbers = numbers(prefix, id).map(|(id, child)| (Some(id), child));
            Some((prefix.len() + 1, numbers.or(node.contains('@').then_some((None, None)))?))
        });
        let (node_starts, (named, child)) = slot.unwrap_or_default();
        Some(Self { name, node_starts, id: id.or(named), child })
    }

    pub fn node(&self) -> &str {
        &self.name[self.node_starts..]
    }
}

/// The numbers in `slot3`, `vm2` or `gpu1_7`, but not those in a startd's name such as `glidein_7`.
fn numbers(prefix: &str, id: Option<SlotId>) -> Option<(SlotId, Option<u32>)> {
    fn split(text: &str) -> Option<(&str, u32)> {
        let stem = text.trim_end_matches(|c: char| c.is_ascii_digit());
        Some((stem, text[stem.len()..].parse().ok()?))
    }
    let (stem, last) = split(prefix)?;
    let (stem, slot, child) = match stem.strip_suffix('_').and_then(split) {
        Some((stem, slot)) => (stem, slot, Some(last)),
        None => (stem, last, None),
    };
    let plain = stem.ends_with(|c: char| c.is_ascii_alphabetic());
    // Only the first slot can be a startd's only one.
    id.map_or(plain, |id| id != 1 || (plain && slot == 1)).then_some((slot, child))
}

/// The slot, or the attributes that it lacks. A partitionable slot's `whole` is zero if the ad
/// does not say.
pub fn read(ad: &Ad, address: &Address, custom: &[Attributes]) -> Result<Slot, String> {
    let name = || brief(&address.name, MAX_NAME_CHARS);
    if let Some(cause) = super::screen::cause(ad) {
        return Err(format!("the ad of {} {SET_ASIDE_BECAUSE} {cause}", name()));
    }
    let (Some(cpus), Some(memory), Some(state)) =
        (ad.count("Cpus"), ad.amount("Memory"), ad.text("State"))
    else {
        let lacks = [
            ("Cpus", ad.count("Cpus").is_none()),
            ("Memory", ad.amount("Memory").is_none()),
            ("State", ad.text("State").is_none()),
        ];
        let names: Vec<_> = lacks.iter().filter(|(_, lacks)| *lacks).map(|(n, _)| *n).collect();
        return Err(format!("the ad of {} has no usable {}", name(), names.join(", ")));
    };
    let size = Size::new(cpus, memory, ad.count("GPUs").unwrap_or(0));
    let state = match away(ad) {
        Some(word) => SlotState::Other(word.into()),
        None if ad.get("SlotBrokenReason").is_some() => SlotState::Other("Broken".into()),
        None if state.eq_ignore_ascii_case("Unclaimed") && ad.flag("Draining") => {
            SlotState::Other("Drained".into())
        }
        None => state_of(state, || running(ad, size)),
    };
    let started = matches!(state, SlotState::Busy(_)).then(|| ad.time("JobStart")).flatten();
    let resident = ad.amount("ResidentSetSize").filter(|_| started.is_some());
    let entered = ad.time("EnteredCurrentState").unwrap_or_default();
    Ok(Slot {
        id: address.id.unwrap_or(0),
        kind: kind(ad, address),
        size,
        disk: ad.amount("Disk").map_or(UNKNOWN_DISK, Kilobytes),
        custom: amounts(custom, |it| ad.amount(it.amount.as_str())),
        gpus: GpuSet::default(),
        state,
        since: started.unwrap_or(entered),
        entered,
        resident: resident.map(|kilobytes| Megabytes(kilobytes.div_ceil(1024))),
        profile: 0,
    })
}

pub fn amounts(custom: &[Attributes], amount: impl Fn(&Attributes) -> Option<u64>) -> Custom {
    let all = custom.iter().filter_map(|it| Some((it.resource.clone(), amount(it)?)));
    all.collect::<Resources>().custom
}

/// Whether the collector only remembers this slot, and by which word.
pub fn away(ad: &Ad) -> Option<&'static str> {
    ["Absent", "Offline"].into_iter().find(|word| ad.flag(word))
}

fn kind(ad: &Ad, address: &Address) -> SlotKind {
    let named = ad.text("SlotType");
    let is = |kind: &str| named.as_ref().is_some_and(|named| named.eq_ignore_ascii_case(kind));
    if is("Static") {
        SlotKind::Static
    } else if is("Dynamic") || address.child.is_some() || ad.flag("DynamicSlot") {
        SlotKind::Dynamic
    } else if is("Partitionable") || ad.flag("PartitionableSlot") {
        let whole = size(ad, ["TotalSlotCpus", "TotalSlotMemory", "TotalSlotGPUs"], Size::ZERO);
        SlotKind::Partitionable { whole }
    } else {
        SlotKind::Static
    }
}

/// Cores, memory and GPUs by these names, each from `otherwise` if the ad lacks it.
pub fn size(ad: &Ad, [cpus, memory, gpus]: [&str; 3], otherwise: Size) -> Size {
    Size::new(
        ad.count(cpus).unwrap_or(otherwise.cpus.0),
        ad.amount(memory).unwrap_or(otherwise.memory.0),
        ad.count(gpus).unwrap_or(otherwise.gpus.0),
    )
}

fn state_of(state: Arc<str>, running: impl FnOnce() -> RunningJob) -> SlotState {
    if state.eq_ignore_ascii_case("Unclaimed") {
        SlotState::Free
    } else if state.eq_ignore_ascii_case("Claimed") {
        SlotState::Busy(running())
    } else {
        SlotState::Other(state)
    }
}

fn running(ad: &Ad, slot: Size) -> RunningJob {
    let user = ["AccountingGroup", "RemoteUser", "RemoteOwner"].iter().find_map(|n| ad.text(n));
    RunningJob {
        user: user.as_deref().unwrap_or_default().into(),
        request: size(ad, ["RequestCpus", "RequestMemory", "RequestGPUs"], slot),
        limit: ad.run_limit(),
    }
}

/// The dynamic slots that a partitionable slot's `Child...` lists describe, each with its number
/// if the lists give one. `None` if the ad has no such lists.
pub fn children(ad: &Ad, parent: &Slot) -> Option<Vec<(Option<u32>, Slot)>> {
    let list = |name: &str| if let Value::List(list) = ad.value(name) { Some(list) } else { None };
    let (Some(cpus), Some(memory)) = (list("ChildCpus"), list("ChildMemory")) else {
        return (ad.count("NumDynamicSlots") == Some(0)).then(Vec::new);
    };
    let [name, gpus, disk, state, since, group, user] = [
        "ChildName",
        "ChildGPUs",
        "ChildDisk",
        "ChildState",
        "ChildEnteredCurrentState",
        "ChildAccountingGroup",
        "ChildRemoteUser",
    ]
    .map(list);
    let custom = profile::custom(ad);
    let child = |at: usize| {
        let amount = |list: Option<&[Value]>| u64::try_from(list?.get(at)?.as_i64()?).ok();
        let text = |list: Option<&[Value]>| list?.get(at)?.as_str().map(Arc::<str>::from);
        let size = Size::new(
            narrow(amount(Some(&cpus)).unwrap_or(0)),
            amount(Some(&memory)).unwrap_or(0),
            narrow(amount(gpus.as_deref()).unwrap_or(0)),
        );
        let user = text(group.as_deref()).or_else(|| text(user.as_deref()));
        let user = user.as_deref().unwrap_or_default().into();
        let state = text(state.as_deref()).unwrap_or_else(|| "Claimed".into());
        let since = amount(since.as_deref()).map_or(parent.since, |time| Time(time as i64));
        let slot = Slot {
            id: parent.id,
            kind: SlotKind::Dynamic,
            size,
            disk: Kilobytes(amount(disk.as_deref()).unwrap_or(0)),
            custom: amounts(&custom, |it| amount(list(it.children.as_str()).as_deref())),
            gpus: GpuSet::default(),
            state: state_of(state, || RunningJob { user, request: size, limit: None }),
            since,
            entered: since,
            resident: None,
            profile: 0,
        };
        let number = text(name.as_deref()).and_then(|n| numbers(n.split('@').next()?, None)?.1);
        (number, slot)
    };
    Some((0..cpus.len()).map(child).collect())
}
