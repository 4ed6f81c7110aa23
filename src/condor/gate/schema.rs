//! What a node's file fixes, and so what a setting means there.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::pool::{Format, Mode, SlotType};
use crate::units::{Megabytes, Size};

#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    pub mode: Mode,
    pub types: Vec<SlotType>,
    /// How many slots of each type an overlay advertises. Zeros in other modes.
    pub slots: Vec<u32>,
    /// An overlay's true size. Zero in other modes.
    pub hardware: Size,
}

impl Schema {
    /// The stored knob outlives the file. Under another schema it has another name, and is ignored.
    pub fn knob(&self, format: Format) -> String {
        format!("SLOTWRIGHT_{}_{:08X}", format as u8, self.digest())
    }

    /// How many slots an overlay advertises.
    pub fn slot_count(&self) -> usize {
        self.slots.iter().map(|count| *count as usize).sum()
    }

    /// FNV-1a. Every release must compute the same value, which `std`'s hashers do not promise.
    fn digest(&self) -> u32 {
        let text = format!("{} {} {}", self.mode, self.types_text(), size_text(self.hardware));
        text.bytes()
            .fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
    }

    /// The size of each of an overlay's slots, in the order of their ids.
    pub fn slot_sizes(&self) -> impl Iterator<Item = Size> {
        let each = self.types.iter().zip(&self.slots);
        each.flat_map(|(kind, count)| std::iter::repeat_n(kind.size, *count as usize))
    }

    /// What an overlay's startd is told that it has. The memory has a surplus that depends on the
    /// schema: `TotalMemory` changes only at a restart, so it shows which file made the slots.
    pub fn inflated(&self) -> Size {
        let mut total = self.slot_sizes().sum::<Size>().max_each(self.hardware);
        total.memory = total.memory + Megabytes(1 + u64::from(self.digest() % 997));
        total
    }

    /// `name:cores:megabytes:gpus:slots` for each type, with spaces between.
    pub fn types_text(&self) -> String {
        let one = |(kind, slots): (&SlotType, &u32)| {
            format!("{}:{}:{slots}", escape(kind.name.as_str()), size_text(kind.size))
        };
        self.types.iter().zip(&self.slots).map(one).collect::<Vec<_>>().join(" ")
    }

    /// The inverse of [`Self::types_text`] and [`size_text`].
    pub fn parse(mode: &str, types: &str, hardware: &str) -> Option<Self> {
        let modes = [Mode::Static, Mode::Overlay, Mode::Partitionable];
        let mode = modes.into_iter().find(|known| known.to_string() == mode)?;
        let one = |text: &str| {
            let (name, rest) = text.split_once(':')?;
            let (size, slots) = rest.rsplit_once(':')?;
            let name = percent_decode_str(name).decode_utf8().ok()?;
            let kind = SlotType { name: name.as_ref().into(), size: parse_size(size)? };
            Some((kind, u32::from(slots.parse::<u16>().ok()?)))
        };
        let (types, slots) = types.split_whitespace().map(one).collect::<Option<_>>()?;
        Some(Self { mode, types, slots, hardware: parse_size(hardware)? })
    }
}

pub fn size_text(size: Size) -> String {
    format!("{}:{}:{}", size.cpus.0, size.memory.0, size.gpus.0)
}

pub fn parse_size(text: &str) -> Option<Size> {
    let [cpus, memory, gpus] = text.split(':').collect::<Vec<_>>()[..] else { return None };
    Some(Size::new(cpus.parse().ok()?, memory.parse().ok()?, gpus.parse().ok()?))
}

/// Percent-encodes a name, which leaves nothing that config or ClassAd syntax gives a meaning to.
pub fn escape(name: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'.').remove(b'-');
    utf8_percent_encode(name, ESCAPED).to_string()
}
