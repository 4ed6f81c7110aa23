//! What a lease means for a job that wants to start. Diagnosis, the planner, the simulator and the
//! page all ask here. The node's file says the same in ClassAds, and a test holds the two together.

use super::{Gate, Hold, Keep, Mode, SlotId, SlotKind, Terms, carved};
use crate::units::{Gpus, Kilobytes, Size};

/// Which jobs one slot takes, of those that fit it and that the site's own `START` accepts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Admission {
    #[default]
    Open,
    Closed,
    /// Only those that ask for at least this much of everything.
    AtLeast(Size, Kilobytes),
    /// Those that ask for at least `least`, and any that leaves `room` free beside it.
    Beside {
        least: Size,
        room: Size,
    },
}

impl Admission {
    /// Whether a job that asks for this much is one of those that the room is kept for.
    pub fn is_for(self, request: Size, disk: Kilobytes) -> bool {
        match self {
            Self::Open => true,
            Self::Closed => false,
            Self::AtLeast(least, least_disk) => least.fits_in(request) && least_disk <= disk,
            Self::Beside { least, .. } => least.fits_in(request),
        }
    }

    /// Whether the job may start in a slot of which `left` is unclaimed.
    pub fn admits(self, request: Size, disk: Kilobytes, left: Size) -> bool {
        let leaves = |room: Size| {
            // A job that takes no GPU cannot take a held one, however few are free.
            let room = if request.gpus == Gpus(0) { Size { gpus: Gpus(0), ..room } } else { room };
            (carved(request) + room).fits_in(left)
        };
        self.is_for(request, disk) || matches!(self, Self::Beside { room, .. } if leaves(room))
    }
}

impl Keep {
    pub fn admission(&self) -> Admission {
        Admission::AtLeast(self.admit, self.admit_disk)
    }
}

impl Hold {
    pub fn admission(&self) -> Admission {
        Admission::Beside { least: self.admit, room: self.each * self.count }
    }
}

impl Gate {
    /// For one slot, under the terms of a lease that is in force. An overlay's slots outside the
    /// open set are not the lease's doing: see [`super::Node::is_open`].
    pub fn admission(&self, terms: &Terms, id: SlotId, kind: SlotKind, size: Size) -> Admission {
        let kept = |keep: &[Keep]| {
            let name = self.types.iter().find(|it| it.size == size).map(|it| &it.name);
            keep.iter().find(|it| Some(&it.slot_type) == name).map(Keep::admission)
        };
        match terms {
            Terms::Closed { paused, .. } if self.mode == Mode::Static || paused.contains(&id) => {
                Admission::Closed
            }
            Terms::Closed { keep, .. } | Terms::Kept(keep) => kept(keep).unwrap_or_default(),
            Terms::Held(hold)
                if hold.slot == id && matches!(kind, SlotKind::Partitionable { .. }) =>
            {
                hold.admission()
            }
            Terms::Held(_) => Admission::Open,
        }
    }
}
