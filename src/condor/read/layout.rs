//! Notices a node whose static slots cannot simply be replaced by others.

use super::slot;
use crate::classad::{Ad, Expr};
use crate::pool::FixedLayout;
use crate::units::Size;

/// `slots` is the ads of a node that does not have our file, but for its dynamic slots'.
pub fn why_fixed(slots: &[Ad]) -> Option<FixedLayout> {
    let mut starts: Vec<_> = slots.iter().filter_map(|ad| ad.get("Start")).collect();
    starts.dedup();
    let exceeds_hardware = || {
        let given = slot::size(&slots[0], ["TotalCpus", "TotalMemory", "TotalGPUs"], Size::ZERO);
        hardware(&slots[0], given) != given
    };
    if slots.len() > 1 && exceeds_hardware() && starts.iter().copied().any(reads_neighbours) {
        Some(FixedLayout::Overlapping)
    } else {
        (starts.len() > 1).then_some(FixedLayout::UnlikeStarts)
    }
}

/// As much of what the admin has `given` as the machine really has.
pub fn hardware(slot: &Ad, given: Size) -> Size {
    slot::size(slot, ["DetectedCpus", "DetectedMemory", "TotalGPUs"], given).min_each(given)
}

/// Whether it reads what `STARTD_SLOT_ATTRS` copies from other slots, as in `slot5_State`.
fn reads_neighbours(start: &Expr) -> bool {
    let text = start.to_string().to_ascii_lowercase();
    text.split("slot").skip(1).any(|rest| {
        let after = rest.trim_start_matches(|it: char| it.is_ascii_digit());
        // The name may be put together for `eval`.
        (after.len() < rest.len() && after.starts_with('_')) || rest.starts_with('"')
    })
}
