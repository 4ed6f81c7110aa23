//! A startd as real ones were seen to behave. It notes every broken promise instead of hiding it.

use std::sync::Arc;
use std::time::Duration;

use crate::pool::{
    Applicant, Command, Drain, Enrolment, Format, Gate, Layout, Mode, Node, PoolError,
    Restrictions, RunningJob, Setting, Slot, SlotKind, SlotState, SlotType, carved,
};
use crate::units::{Kilobytes, Size, Time};

pub const HARDWARE: Size = Size::new(4, 8192, 0);
pub const SLIM: Size = Size::new(1, 2048, 0);
pub const WIDE: Size = Size::new(2, 4096, 0);
pub const FAT: Size = Size::new(1, 6144, 0);

/// Who submits every job.
pub const USER: &str = "ann@lab";

pub const LEASE: Duration = Duration::from_secs(600);
pub const UPDATE_INTERVAL: Duration = Duration::from_secs(300);
pub const RESTART: Duration = Duration::from_secs(13);

pub fn types() -> Vec<SlotType> {
    let all = [("slim", SLIM), ("wide", WIDE), ("fat", FAT)];
    all.map(|(name, size)| SlotType { name: name.into(), size }).to_vec()
}

/// Counts of slim, wide and fat.
pub fn layout(counts: [u32; 3]) -> Layout {
    Layout::of_counts(&counts, &types())
}

/// A safeguard to leave out, to show that the tests would notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Without {
    IdleCheck,
    SecondGuard,
    Expiry,
}

#[derive(Clone, Debug)]
pub struct Startd {
    pub format: Format,
    pub mode: Mode,
    pub types: Vec<SlotType>,
    pub without: Option<Without>,
    pub now: Time,
    pub started: Time,
    pub starts: u32,
    /// The knob on disk, and as it was last read.
    pub stored: Setting,
    pub loaded: Setting,
    pub published: Option<Setting>,
    /// What it judges claims by. What is published gets here only when the slots next tell.
    pub active: Setting,
    /// Each slot's size, and its job. A partitionable node has one for each dynamic slot.
    pub slots: Vec<(Size, Option<Size>)>,
    /// Which slots were claimed when they last told one another.
    pub told: Vec<bool>,
    pub drain: Option<(Drain, Time)>,
    /// `DrainingRequestId`.
    pub drains: i64,
    pub opted_out: bool,
    /// A peaceful restart is waiting for the jobs to end.
    pub retiring: bool,
    pub down_until: Option<Time>,
    /// Config of the site's that defeats the knob at a restart.
    pub pinned: Option<Layout>,
    pub broken_promises: Vec<&'static str>,
}

impl Startd {
    pub fn new(format: Format, mode: Mode) -> Self {
        Self::with_types(format, mode, types())
    }

    /// `types` are some of [`types`].
    pub fn with_types(format: Format, mode: Mode, types: Vec<SlotType>) -> Self {
        let home = match mode {
            Mode::Static => Setting { layout: layout([4, 0, 0]), ..Setting::default() },
            Mode::Overlay => Setting { open: (1..=4).collect(), ..Setting::default() },
            Mode::Partitionable => Setting::default(),
        };
        // Years from any controller's clock.
        let now = Time(1_000_000);
        let mut startd = Self {
            format,
            mode,
            types: if mode == Mode::Partitionable { Vec::new() } else { types },
            without: None,
            now,
            started: now,
            starts: 0,
            stored: home.clone(),
            loaded: home.clone(),
            published: None,
            active: home,
            slots: Vec::new(),
            told: Vec::new(),
            drain: None,
            drains: 0,
            opted_out: false,
            retiring: false,
            down_until: None,
            pinned: None,
            broken_promises: Vec::new(),
        };
        startd.start();
        startd
    }

    fn start(&mut self) {
        let made = match self.mode {
            Mode::Static => self.pinned.clone().unwrap_or(self.stored.layout.clone()),
            Mode::Overlay => layout([4, 2, 1]),
            Mode::Partitionable => Layout::default(),
        };
        let each = |kind: &SlotType| vec![(kind.size, None); made.count(&kind.name) as usize];
        self.slots = self.types.iter().flat_map(each).collect();
        self.published = None;
        (self.started, self.drain, self.retiring, self.down_until) = (self.now, None, false, None);
        self.starts += 1;
        self.reconfig();
    }

    pub fn reconfig(&mut self) {
        self.loaded = self.stored.clone();
        self.tell();
    }

    pub fn advertised(&self) -> Setting {
        let setting = self.published.as_ref().unwrap_or(&self.loaded).clone();
        Setting { layout: self.loaded.layout.clone(), ..setting }
    }

    fn gate(&self, setting: Setting) -> Gate {
        let (format, mode, types) = (self.format, self.mode, self.types.clone());
        Gate { format, mode, types, knob: String::new(), setting }
    }

    pub fn tell(&mut self) {
        self.active = self.advertised();
        self.told = self.slots.iter().map(|(_, job)| job.is_some()).collect();
    }

    pub fn pass(&mut self, span: Duration) {
        let end = self.now + span;
        if let Some((Drain::Ours, since)) = self.drain
            && self.down_until.is_none()
            && since + UPDATE_INTERVAL <= end
        {
            self.down_until = Some(since + UPDATE_INTERVAL + RESTART);
        }
        if let Some(back) = self.down_until.filter(|back| *back <= end) {
            self.now = back;
            self.start();
        }
        self.now = end;
        if span >= UPDATE_INTERVAL {
            self.tell();
        }
    }

    pub fn in_use(&self) -> Size {
        self.slots.iter().filter(|(_, job)| job.is_some()).map(|(size, _)| *size).sum()
    }

    pub fn is_idle(&self) -> bool {
        self.in_use() == Size::ZERO
    }

    /// The gate's verdict on a job for the slot at `index`, or for the partitionable slot.
    pub fn admits(&self, index: usize, request: Size) -> bool {
        let (id, kind, left) = match self.mode {
            Mode::Partitionable => {
                (1, SlotKind::Partitionable { whole: HARDWARE }, HARDWARE - self.in_use())
            }
            _ => (index as u32 + 1, SlotKind::Static, self.slots[index].0),
        };
        let lasts = self.without == Some(Without::Expiry);
        let lease = self.active.lease.as_ref().filter(|lease| lasts || self.now <= lease.until);
        let leased = lease.is_none_or(|lease| {
            let restrictions = Restrictions::of(&self.gate(Setting::default()), lease);
            let (user, disk) = (&USER.into(), Kilobytes(0));
            let (request, unfit) =
                (&crate::resources::Resources::new(request, disk), Default::default());
            let job = Applicant { user, request, unfit, limit: None, ranked: false };
            restrictions.admission(id, kind, left).admits(
                job,
                &crate::resources::Resources::from(left).into(),
                self.now,
            )
        });
        leased && (self.mode != Mode::Overlay || self.active.open.contains(&id) && self.fits(id))
    }

    /// The second guard. Only the file has it, so a test holds this to the file's text.
    fn fits(&self, id: u32) -> bool {
        let counts =
            |at: u32| self.told[at as usize - 1] || at <= id && self.active.open.contains(&at);
        let taken = (1..).zip(&self.slots).filter(|(at, _)| counts(*at)).map(|(_, slot)| slot.0);
        self.without == Some(Without::SecondGuard) || taken.sum::<Size>().fits_in(HARDWARE)
    }

    /// Offers a job to one slot, as a schedd with a match of any age might.
    pub fn claim(&mut self, index: usize, job: Size) -> bool {
        let room = match self.slots.get(index) {
            _ if self.mode == Mode::Partitionable => HARDWARE - self.in_use(),
            Some((size, None)) => *size,
            _ => Size::ZERO,
        };
        let serving = self.down_until.is_none() && self.drain.is_none() && !self.retiring;
        if !(serving && job.fits_in(room) && self.admits(index, job)) {
            return false;
        }
        match self.mode {
            Mode::Partitionable => self.slots.push((carved(job), Some(job))),
            _ => self.slots[index].1 = Some(job),
        }
        if !self.in_use().fits_in(HARDWARE) {
            self.broken_promises.push("the node is over-committed");
        }
        true
    }

    /// Offers a job to each slot in turn.
    pub fn takes(&mut self, job: Size) -> bool {
        (0..self.slots.len().max(1)).any(|index| self.claim(index, job))
    }

    pub fn end_job(&mut self, index: usize) {
        if let Some((_, job)) = self.slots.get_mut(index) {
            *job = None;
        }
        if self.mode == Mode::Partitionable {
            self.slots.retain(|(_, job)| job.is_some());
        }
        if self.retiring && self.is_idle() {
            self.down_until.get_or_insert(self.now + RESTART);
        }
    }

    pub fn end_all_jobs(&mut self) {
        (0..self.slots.len()).rev().for_each(|index| self.end_job(index));
    }

    pub fn begin_drain(&mut self, drain: Drain) {
        self.drains += 1;
        self.drain = Some((drain, self.now));
    }

    /// `sender` is the node as the command's sender saw it.
    pub fn obey(&mut self, command: &Command, sender: &Node) -> Result<(), PoolError> {
        let refuse = |why: &str| Err(PoolError(why.to_owned()));
        if self.down_until.is_some() {
            return refuse("connection refused");
        }
        let theirs = sender.off_limits.is_some() || matches!(sender.drain, Some(Drain::Theirs(_)));
        if theirs && matches!(command, Command::Fence | Command::Restart) {
            self.broken_promises.push("a node that was not ours was fenced or restarted");
        }
        match command {
            Command::Publish(_) if self.format == Format::One => {
                self.broken_promises.push("a file that reads no attributes was sent some");
            }
            Command::Write(_) | Command::Reconfig
                if self.format == Format::Two && self.mode != Mode::Static =>
            {
                self.broken_promises.push("a node was asked for more than WRITE access allows");
            }
            Command::Publish(setting) => self.published = Some(self.vetted(setting)),
            Command::Write(setting) => {
                self.stored = self.vetted(setting);
                self.stored.lease.take_if(|_| self.format == Format::Two && !setting.is_closed());
            }
            Command::Reconfig => self.reconfig(),
            Command::Fence if self.drain.is_some() => return refuse("already draining"),
            Command::Fence if !self.is_idle() && self.without != Some(Without::IdleCheck) => {
                return refuse("the check is false");
            }
            Command::Fence => {
                if !self.is_idle() {
                    self.broken_promises.push("a job was evicted");
                    self.end_all_jobs();
                }
                self.begin_drain(Drain::Ours);
            }
            Command::Unfence if sender.ad.get("DrainingRequestId") != Some(&self.drains.into()) => {
                return refuse("no such request");
            }
            Command::Unfence => {
                if let Some((Drain::Theirs(_), _)) = self.drain.take() {
                    self.broken_promises.push("someone else's drain was cancelled");
                }
            }
            Command::Restart if self.is_idle() => self.down_until = Some(self.now + RESTART),
            Command::Restart => self.retiring = true,
        }
        Ok(())
    }

    /// The node's file would fall back to home, but a controller must never need it to.
    fn vetted(&mut self, setting: &Setting) -> Setting {
        let size = match self.mode {
            Mode::Static => setting.layout.size(&self.types),
            Mode::Overlay => {
                setting.open.iter().map(|id| Some(self.slots[*id as usize - 1].0)).sum()
            }
            Mode::Partitionable => Some(HARDWARE),
        };
        if !size.is_some_and(|size| size != Size::ZERO && size.fits_in(HARDWARE)) {
            self.broken_promises.push("a layout that cannot start was written");
        }
        if setting.lease.as_ref().is_some_and(|lease| lease.until > self.now + LEASE) {
            self.broken_promises.push("a lease is too long by the node's clock");
        }
        setting.clone()
    }

    /// A direct query, which also makes the startd act on what was published.
    pub fn look(&mut self) -> Result<Node, PoolError> {
        if self.active != self.advertised() {
            self.tell();
        }
        self.ads()
    }

    pub fn ads(&self) -> Result<Node, PoolError> {
        if self.down_until.is_some() {
            return Err(PoolError("connection refused".to_owned()));
        }
        let divisible = self.mode == Mode::Partitionable;
        let state = |job: Option<Size>| match job {
            Some(request) => SlotState::Busy(RunningJob { request, ..RunningJob::default() }),
            None if self.drain.is_some() => SlotState::Other("Drained".into()),
            None => SlotState::Free,
        };
        let parent = divisible.then(|| Slot {
            id: 1,
            kind: SlotKind::Partitionable { whole: HARDWARE },
            size: HARDWARE - self.in_use(),
            state: state(None),
            ..Slot::default()
        });
        let slots = (1..).zip(&self.slots).map(|(id, (size, job))| Slot {
            id: if divisible { 1 } else { id },
            kind: if divisible { SlotKind::Dynamic } else { SlotKind::Static },
            size: *size,
            state: state(*job),
            ..Slot::default()
        });
        let gate = self.gate(self.advertised());
        let mut ad = crate::classad::Ad::default();
        ad.set("DrainingRequestId", self.drains);
        Ok(Node {
            total: HARDWARE,
            slots: parent.into_iter().chain(slots).collect(),
            ad: Arc::new(ad),
            clock: self.now,
            started: Some(self.started),
            enrolment: Enrolment::Enrolled(Arc::new(gate)),
            drain: self.drain.as_ref().map(|(drain, _)| drain.clone()),
            off_limits: self.opted_out.then(|| "it opts out".to_owned()),
            ..Node::default()
        })
    }
}
