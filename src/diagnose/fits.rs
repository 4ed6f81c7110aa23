//! Which classes can use which slots, with slots that no class can tell apart taken together.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::Need;
use super::matching::Reach;
use crate::classad::{Meter, Scope};
use crate::pool::{Node, ProfileId, Snapshot, rank_of};
use crate::units::{Kilobytes, Size};

/// For one `RANK`: enough to compile a pattern or two, as a match may.
const RANK_STEPS: usize = 50_000;

/// The slots that every class in the queue treats alike, size aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Family(pub usize);

/// Classes are named by their index in the snapshot.
pub struct Fits<'a> {
    snapshot: &'a Snapshot,
    reaches: Vec<&'a Reach>,
    slot_meter: &'a Meter,
    /// A kin is a family but for its `DedicatedScheduler`. This is each profile's.
    kin_of: Vec<usize>,
    /// One profile of each kin.
    sample: Vec<ProfileId>,
    /// The kins behind each profile that stands for others in a view.
    kins: FxHashMap<(usize, ProfileId), Vec<usize>>,
    /// `None` first.
    schedulers: Vec<Option<&'a str>>,
    /// Every disk size that some class needs, in order, from zero.
    disk_steps: Vec<Kilobytes>,
    ranks: RefCell<FxHashMap<(usize, ProfileId), Option<f64>>>,
}

impl<'a> Fits<'a> {
    pub(super) fn new(
        snapshot: &'a Snapshot,
        (reaches, slot_meter): (Vec<&'a Reach>, &'a Meter),
    ) -> Self {
        let views = &snapshot.profiles.views;
        let mut kins = FxHashMap::<_, Vec<usize>>::default();
        let mut disk_steps = vec![Kilobytes(0)];
        for (class, reach) in snapshot.classes.iter().zip(&reaches) {
            for (profile, need) in &reach.accepted {
                kins.entry((class.view, *profile)).or_default();
                if disk_steps.last() != Some(&need.disk) {
                    disk_steps.push(need.disk);
                }
            }
        }
        disk_steps.sort_unstable();
        disk_steps.dedup();

        let mut known = FxHashMap::default();
        let mut sample = Vec::new();
        let mut kin_of = Vec::new();
        for profile in 0..snapshot.profiles.ads.len() {
            let seen_as = views.iter().enumerate().map(|(view, firsts)| (view, firsts[profile]));
            let accepted: Vec<_> = seen_as.filter(|key| kins.contains_key(key)).collect();
            kin_of.push(*known.entry(accepted).or_insert_with_key(|accepted| {
                accepted.iter().for_each(|key| kins.entry(*key).or_default().push(sample.len()));
                sample.push(profile);
                sample.len() - 1
            }));
        }

        let mut schedulers = vec![None];
        for node in &snapshot.nodes {
            if !schedulers.contains(&node.dedicated.as_deref()) {
                schedulers.push(node.dedicated.as_deref());
            }
        }
        let ranks = RefCell::default();
        Self { snapshot, reaches, slot_meter, kin_of, sample, kins, schedulers, disk_steps, ranks }
    }

    pub(super) fn reach(&self, class: usize) -> &Reach {
        self.reaches[class]
    }

    /// Whether the class may match slots that it is not known to.
    pub fn is_unsure(&self, class: usize) -> bool {
        self.reaches[class].unknown.is_some()
    }

    pub fn family_count(&self) -> usize {
        self.sample.len() * self.schedulers.len()
    }

    pub fn family(&self, node: &Node, profile: ProfileId) -> Family {
        let scheduler = self.schedulers.iter().position(|name| *name == node.dedicated.as_deref());
        Family(self.kin_of[profile] * self.schedulers.len() + scheduler.unwrap_or(0))
    }

    /// The families that the class matches at some size, each with the least such size.
    pub fn families(&self, class: usize) -> impl Iterator<Item = (Family, Need)> {
        let view = self.snapshot.classes[class].view;
        let width = self.schedulers.len();
        self.reaches[class].accepted.iter().flat_map(move |(profile, need)| {
            self.kins[&(view, *profile)].iter().flat_map(move |kin| {
                let allowed = (0..width).filter(move |scheduler| self.allows(class, *scheduler));
                allowed.map(move |scheduler| (Family(kin * width + scheduler), *need))
            })
        })
    }

    /// The least slot of this family that the class matches.
    pub fn need(&self, class: usize, family: Family) -> Option<Need> {
        if !self.allows(class, family.0 % self.schedulers.len()) {
            return None;
        }
        let accepted = &self.reaches[class].accepted;
        let profile = self.seen_as(class, family);
        accepted.binary_search_by_key(&profile, |(it, _)| *it).ok().map(|at| accepted[at].1)
    }

    /// Whether both sides accept a static slot of this size, disk aside. `family` is one that the
    /// class matches.
    pub fn matches(&self, class: usize, family: Family, size: Size) -> bool {
        let job = &self.snapshot.classes[class];
        let profile = self.seen_as(class, family);
        self.reaches[class].matches(job, self.snapshot, profile, size, self.slot_meter)
    }

    /// Whether a slot made to this size would serve the class. It is never less than was asked.
    pub fn serves(&self, class: usize, family: Family, need: Need, slot: Need) -> bool {
        need.fits_in(slot) && self.matches(class, family, slot.size)
    }

    /// What a slot's `RANK` makes of the class, if that can be worked out.
    pub fn rank(&self, class: usize, profile: ProfileId) -> Option<f64> {
        let Snapshot { profiles, classes, now, .. } = self.snapshot;
        let profile = profiles.by_rank.map_or(profile, |view| profiles.views[view][profile]);
        *self.ranks.borrow_mut().entry((class, profile)).or_insert_with(|| {
            let (my, target) = (&profiles.ads[profile], Some(&*classes[class].ad));
            let rank =
                Scope { my, target, now: now.0 }.attr_within("Rank", &Meter::new(RANK_STEPS));
            rank.ok().as_ref().map(rank_of)
        })
    }

    /// Some of a node's disk, rounded down as far as no class can tell, since hardly two nodes
    /// report the same. A dump that leaves disk out does not make anyone short of it.
    pub fn disk(&self, node: &Node, disk: Kilobytes) -> Kilobytes {
        let disk = if node.disk.0 == 0 && disk.0 == 0 { Need::AMPLE_DISK } else { disk };
        self.disk_steps[self.disk_steps.partition_point(|step| *step <= disk) - 1]
    }

    fn seen_as(&self, class: usize, family: Family) -> ProfileId {
        let view = &self.snapshot.profiles.views[self.snapshot.classes[class].view];
        view[self.sample[family.0 / self.schedulers.len()]]
    }

    fn allows(&self, class: usize, scheduler: usize) -> bool {
        let Some(parallel) = &self.snapshot.classes[class].parallel else { return true };
        self.schedulers[scheduler].is_some_and(|name| {
            parallel.scheduler.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(name))
        })
    }
}
