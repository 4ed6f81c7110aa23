//! One simulated startd: its slots, its claims, its knob and its gate.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::ads;
use super::drain::SiteRule;
use crate::classad::{Ad, Scope};
use crate::policy::{NodeGroup, Policy};
use crate::pool::{
    Applicant, Drain, Gate, Grounds, Layout, Mode, Node, ProfileId, Restrictions, Setting, SlotId,
    SlotKind, SlotType, Terms, carved,
};
use crate::resources::{GpuSet, Resources};
use crate::sim::inputs::{Ask, EPOCH, Machine};
use crate::sim::workload::JobId;
use crate::units::{Kilobytes, Size, Time};

/// A static or a partitionable slot. A dynamic slot is a [`Claim`] on the latter.
#[derive(Debug)]
pub struct Slot {
    pub id: SlotId,
    pub kind: SlotKind,
    /// An index into the gate's types.
    pub slot_type: Option<usize>,
    /// For a partitionable slot, what is left of it.
    pub size: Size,
    pub disk: Kilobytes,
    /// Only a static slot is ever claimed itself.
    pub claim: Option<usize>,
    pub since: Time,
    /// The size under which the negotiator has it on offer.
    pub listed: Option<Size>,
}

#[derive(Clone, Copy, Debug)]
pub struct Claim {
    /// An index into the startd's slots.
    pub slot: usize,
    pub size: Size,
    pub disk: Kilobytes,
    pub opened: Time,
    pub job: JobId,
    /// When that job started.
    pub since: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Up,
    /// A peaceful restart is waiting for the running jobs.
    Retiring,
    Down,
}

#[derive(Debug)]
pub struct Startd {
    pub machine: Machine,
    pub ad: Arc<Ad>,
    pub profile: ProfileId,
    pub dedicated: Option<String>,
    /// It is advertised only if `enrolled`, but makes the slots in any case.
    pub gate: Arc<Gate>,
    pub enrolled: bool,
    home: Setting,
    /// A static node's knob as it is on disk.
    pub stored: Setting,
    /// Whether a setting has been published since the startd started. It overrides the knob's lease.
    published: bool,
    /// Those of the gate's lease, whether or not it has run out.
    restrictions: Restrictions,
    pub slots: Vec<Slot>,
    /// A claim keeps its index while it lasts.
    pub claims: Vec<Option<Claim>>,
    /// The sum of the claims.
    pub claimed: Size,
    pub drain: Option<Drain>,
    pub site_rule: SiteRule,
    pub phase: Phase,
    pub started: Time,
    /// What the collector has, until something changes.
    pub advertised: Option<Arc<Node>>,
}

/// The index of the group that owns the machine.
pub fn group_of(machine: &Machine, policy: &Policy) -> Option<usize> {
    policy.group_of(&Node { ad: ads::node(machine), clock: EPOCH, ..Node::default() })
}

impl Startd {
    pub fn new(machine: &Machine, policy: &Policy, profile: ProfileId) -> Self {
        let ad = ads::node(machine);
        let stock = NodeGroup::new("", Mode::Partitionable, Vec::new());
        let owner = group_of(machine, policy).map(|index| &policy.groups[index]);
        let group = owner.unwrap_or(&stock);
        let dedicated = machine.attributes.as_ref().and_then(|my| {
            let value = Scope { my, target: None, now: EPOCH.0 }.attr("DedicatedScheduler");
            Some(value.ok()?.as_str()?.to_owned())
        });
        let types = match group.mode {
            Mode::Partitionable => Vec::new(),
            _ => group.types.clone(),
        };
        let knob = "SLOTWRIGHT_SIMULATED".to_owned();
        let mut startd = Self {
            machine: machine.clone(),
            ad,
            profile,
            dedicated,
            gate: Arc::new(Gate {
                format: machine.format,
                mode: group.mode,
                types,
                knob,
                setting: Setting::default(),
            }),
            enrolled: machine.enrolled && owner.is_some(),
            home: Setting::default(),
            stored: Setting::default(),
            published: false,
            restrictions: Restrictions::default(),
            slots: Vec::new(),
            claims: Vec::new(),
            claimed: Size::ZERO,
            drain: None,
            site_rule: SiteRule::Open,
            phase: Phase::Up,
            started: EPOCH,
            advertised: None,
        };
        match group.mode {
            Mode::Static => {}
            Mode::Overlay => {
                let most = |kind: &SlotType| {
                    kind.size.times_in(machine.size).min(group.max_of(&kind.name))
                };
                startd.make_static(&group.types.iter().map(most).collect::<Vec<_>>(), EPOCH);
            }
            Mode::Partitionable => startd.make_partitionable(),
        }
        let home = Layout::of_counts(&group.home_counts(machine.size), &group.types);
        startd.home = startd.setting_for(&home);
        let found = startd.setting_for(machine.layout.as_ref().unwrap_or(&home));
        startd.stored.layout.clone_from(&found.layout);
        startd.boot(EPOCH);
        startd.put_in_force(found);
        startd
    }

    fn setting_for(&self, layout: &Layout) -> Setting {
        match self.gate.mode {
            Mode::Static => Setting { layout: layout.clone(), ..Setting::default() },
            Mode::Overlay => {
                let first = |(index, count): (usize, u32)| {
                    let of_type = self.slots.iter().filter(move |s| s.slot_type == Some(index));
                    of_type.take(count as usize).map(|slot| slot.id)
                };
                let counts = layout.counts(&self.gate.types).into_iter().enumerate();
                Setting { open: counts.flat_map(first).collect(), ..Setting::default() }
            }
            Mode::Partitionable => Setting::default(),
        }
    }

    fn add_slot(&mut self, kind: SlotKind, slot_type: Option<usize>, size: Size, since: Time) {
        let id = self.slots.len() as SlotId + 1;
        let disk = Kilobytes(0);
        self.slots.push(Slot { id, kind, slot_type, size, disk, claim: None, since, listed: None });
    }

    /// HTCondor gives every slot an equal share, whether or not it is open.
    fn share_disk(&mut self) {
        let each = Kilobytes(self.machine.disk.0 / self.slots.len().max(1) as u64);
        self.slots.iter_mut().for_each(|slot| slot.disk = each);
    }

    fn make_static(&mut self, counts: &[u32], now: Time) {
        self.slots.clear();
        for (index, count) in counts.iter().enumerate() {
            for _ in 0..*count {
                self.add_slot(SlotKind::Static, Some(index), self.gate.types[index].size, now);
            }
        }
        self.share_disk();
    }

    fn make_partitionable(&mut self) {
        let mut whole = self.machine.size;
        for size in self.machine.beside.clone() {
            self.add_slot(SlotKind::Static, None, size, EPOCH);
            whole -= size;
        }
        self.add_slot(SlotKind::Partitionable { whole }, None, whole, EPOCH);
        self.share_disk();
    }

    /// Starts the daemon. Only now does a static node's layout become its slots.
    pub fn boot(&mut self, now: Time) {
        self.published = false;
        self.reconfigure();
        if self.gate.mode == Mode::Static {
            self.make_static(&self.gate.setting.layout.counts(&self.gate.types), now);
        }
        self.slots.iter_mut().for_each(|slot| slot.since = now);
        (self.phase, self.drain, self.started) = (Phase::Up, None, now);
        self.site_rule = SiteRule::Open;
    }

    /// Reads the knob.
    pub fn reconfigure(&mut self) {
        let base = if self.published { &self.gate.setting } else { &self.stored };
        self.put_in_force(Setting { layout: self.stored.layout.clone(), ..base.clone() });
    }

    pub fn publish(&mut self, setting: &Setting) {
        self.published = true;
        self.put_in_force(Setting { layout: self.gate.setting.layout.clone(), ..setting.clone() });
    }

    /// With the home layout in place of one that does not fit.
    fn put_in_force(&mut self, mut setting: Setting) {
        let laid_out = match self.gate.mode {
            Mode::Static => setting.layout.size(&self.gate.types),
            Mode::Overlay => Some(self.size_of(&setting.open)),
            Mode::Partitionable => None,
        };
        if !laid_out.is_some_and(|size| size != Size::ZERO && size.fits_in(self.machine.size)) {
            (setting.layout, setting.open) = (self.home.layout.clone(), self.home.open.clone());
        }
        let restrictions = setting.lease.as_ref().map(|it| Restrictions::of(&self.gate, it));
        self.restrictions = restrictions.unwrap_or_default();
        Arc::make_mut(&mut self.gate).setting = setting;
    }

    fn size_of(&self, ids: &BTreeSet<SlotId>) -> Size {
        self.slots.iter().filter(|slot| ids.contains(&slot.id)).map(|slot| slot.size).sum()
    }

    pub fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.claims.iter().flatten()
    }

    pub fn is_idle(&self) -> bool {
        self.claimed == Size::ZERO
    }

    pub fn is_open(&self, slot: &Slot) -> bool {
        self.gate.mode != Mode::Overlay || self.gate.setting.open.contains(&slot.id)
    }

    /// Whether the slot could take a job, were it not for the lease.
    pub fn is_serving(&self, slot: &Slot) -> bool {
        let is_shut = self.drain.is_some() && !self.site_rule.fills_drain();
        self.phase == Phase::Up && !is_shut && self.is_open(slot)
    }

    /// The terms of a lease that has not run out.
    pub fn terms(&self, now: Time) -> Option<&Terms> {
        let lease = self.gate.setting.lease.as_ref()?;
        (now <= lease.until).then_some(&lease.terms)
    }

    fn restrictions(&self, now: Time) -> Option<&Restrictions> {
        self.terms(now).map(|_| &self.restrictions)
    }

    /// Whether a claim on this slot, or on a part of it, gets no further job.
    pub fn ends_claim(&self, slot: &Slot, now: Time) -> bool {
        self.restrictions(now)
            .is_some_and(|it| it.ends_claim(slot.id, slot.kind, slot.size, GpuSet::default()))
    }

    /// The gate's answer for a job in this slot, of which `left` is unclaimed.
    pub fn admits(&self, slot: &Slot, left: Resources, ask: &Ask, now: Time) -> bool {
        let types = &self.gate.types;
        let larger = slot.slot_type.is_some_and(|index| index > 0);
        if self.machine.reserves && larger && ask.request.fits_in(types[0].size) {
            return false;
        }
        let (request, left) = (Resources::new(ask.request, ask.disk), &left.into());
        let job = applicant(ask, &request);
        let admits =
            |it: &Restrictions| it.admission(slot.id, slot.kind, slot.size).admits(job, left, now);
        self.site_rule.admits(ask, now) && self.restrictions(now).is_none_or(admits)
    }

    /// Why a job that is about to claim the slot may take reserved room, if it takes any.
    pub fn grounds(&self, slot: usize, ask: &Ask, now: Time) -> Option<Grounds> {
        let Slot { id, kind, size, disk, .. } = self.slots[slot];
        let admission = self.restrictions(now)?.admission(id, kind, size);
        let request = Resources::new(ask.request, ask.disk);
        admission.grounds(applicant(ask, &request), &Resources::new(size, disk).into(), now)
    }

    /// Claims the slot, or carves a dynamic one from it, and gives the claim's index.
    pub fn claim(&mut self, slot: usize, ask: &Ask, job: JobId, now: Time) -> usize {
        let index = self.claims.iter().position(Option::is_none).unwrap_or_else(|| {
            self.claims.push(None);
            self.claims.len() - 1
        });
        let parent = &mut self.slots[slot];
        let (size, disk) = parent.portion(parent.size, ask);
        if parent.kind == SlotKind::Static {
            parent.claim = Some(index);
        } else {
            parent.size -= size;
            parent.disk = parent.disk - disk;
        }
        self.claimed += size;
        self.claims[index] = Some(Claim { slot, size, disk, opened: now, job, since: now });
        index
    }

    pub fn release(&mut self, index: usize, now: Time) -> Option<Claim> {
        let claim = self.claims[index].take()?;
        let parent = &mut self.slots[claim.slot];
        if parent.kind == SlotKind::Static {
            (parent.claim, parent.since) = (None, now);
        } else {
            parent.size += claim.size;
            parent.disk = parent.disk + claim.disk;
        }
        self.claimed -= claim.size;
        Some(claim)
    }
}

fn applicant<'a>(ask: &'a Ask, request: &'a Resources) -> Applicant<'a> {
    Applicant {
        user: &ask.user,
        request,
        unfit: GpuSet::default(),
        limit: ask.limit,
        ranked: false,
    }
}

impl Slot {
    /// Its size with nothing carved from it.
    pub fn whole(&self) -> Size {
        if let SlotKind::Partitionable { whole } = self.kind { whole } else { self.size }
    }

    /// What a job would take of the slot, of which `left` is unclaimed. The negotiator matches on
    /// the bare request, so a job gets just that where the rounded one does not fit.
    pub fn portion(&self, left: Size, ask: &Ask) -> (Size, Kilobytes) {
        match carved(ask.request) {
            _ if self.kind == SlotKind::Static => (self.size, self.disk),
            rounded if rounded.fits_in(left) => (rounded, ask.disk),
            _ => (ask.request, ask.disk),
        }
    }
}
