//! Which classes can use which slots, with slots that no class can tell apart taken together.

use std::cell::{OnceCell, RefCell};

use rustc_hash::FxHashMap;

use super::families::{Audience, Member, Placing};
use super::finding::Refusal;
use super::matching::{Fit, Matches, Reach};
use super::need::{AMPLE_DISK, Need};
use super::pair::Pair;
use super::table::written;
use super::work::{Metered, TOO_COSTLY, Work};
use crate::classad::{Meter, Name, Scope};
use crate::pool::profile::{self, CHILDREN, REQUIREMENTS};
use crate::pool::{Node, ProfileId, Snapshot, rank_of};
use crate::resources::{Custom, GpuSet, Offer, Resources};
use crate::units::{Kilobytes, Size, Time};

/// For one `RANK`: enough to compile a pattern or two, as a match may.
const RANK_STEPS: usize = 50_000;

/// Offers whose answers are remembered for one class in one setting.
const MAX_TRIED: usize = 64;

/// Sizes of disk that the planner tells apart. Each makes another kind of node.
const MAX_DISK_STEPS: usize = 16;

/// The slots that every class in the queue treats alike, but for what they have to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Family(pub usize);

/// Classes are named by their index in the snapshot.
pub struct Fits<'a> {
    snapshot: &'a Snapshot,
    matches: Matches,
    /// Each `DedicatedScheduler`, after `None`. A family has one.
    schedulers: Vec<Option<&'a str>>,
    /// Sizes of disk that some class needs, in order, from zero.
    disk_steps: Vec<Kilobytes>,
    /// For each profile, the first that ranks every job as it does.
    by_rank: OnceCell<Vec<ProfileId>>,
    ranks: RefCell<FxHashMap<(usize, ProfileId), Option<f64>>>,
    counts_children: bool,
}

impl<'a> Fits<'a> {
    pub(super) fn new(snapshot: &'a Snapshot, matches: Matches) -> Self {
        let fits = matches.reaches.iter().flatten().flat_map(|reach| &reach.fits);
        let disks = fits.filter_map(|fit| Some(need_of(fit)?.room.disk));
        let mut disks: Vec<_> = disks.chain([Kilobytes(0)]).collect();
        disks.sort_unstable();
        disks.dedup();
        let (last, steps) = (disks.len() - 1, MAX_DISK_STEPS - 1);
        let mut disk_steps: Vec<_> = (0..=steps).map(|step| disks[last * step / steps]).collect();
        disk_steps.dedup();

        let mut schedulers = vec![None];
        for node in &snapshot.nodes {
            if !schedulers.contains(&node.dedicated.as_deref()) {
                schedulers.push(node.dedicated.as_deref());
            }
        }
        let in_jobs = matches.reaches.iter().flatten().any(|it| it.side.value.reads(&CHILDREN));
        let counts_children = in_jobs || matches.slots.vocabulary.reads_own(&CHILDREN);
        let (by_rank, ranks) = Default::default();
        Self { snapshot, matches, schedulers, disk_steps, by_rank, ranks, counts_children }
    }

    fn reach(&self, class: usize) -> Option<(&Reach, &Placing, &Audience)> {
        let (reach, families) =
            (self.matches.reaches[class].as_ref().ok()?, &self.matches.families);
        let placing = &families.placings[reach.placing];
        Some((reach, placing, &families.audiences[placing.audience]))
    }

    /// Why the class may match slots that it is not known to, if it may.
    pub fn doubt(&self, class: usize) -> Option<String> {
        let Some((reach, _, audience)) = self.reach(class) else {
            return self.matches.reaches[class].as_ref().err().map(ToString::to_string);
        };
        let sized =
            || Some(reach.fits.iter().find_map(|it| it.value.need.as_ref().err())?.to_string());
        let gave_up = self.gave_up(class).then(|| TOO_COSTLY.to_owned());
        gave_up.or_else(|| audience.unknown.as_deref().map(str::to_owned)).or_else(sized)
    }

    /// Whether it is not known if the class matches the family.
    pub(super) fn doubts(&self, class: usize, family: Family) -> bool {
        let in_fixed = self.reach(class).is_some_and(|(_, placing, audience)| {
            audience.doubted.binary_search(&self.member(family).kin).is_ok()
                && placing.shuns.binary_search(&(family.0 / self.schedulers.len())).is_err()
        });
        (in_fixed && !self.lacks_scheduler(class, family))
            || self.fit(class, family).is_some_and(|it| it.value.need.is_err())
    }

    /// Whether the class has passed a bound, so that what was found for it is not to be trusted.
    pub(super) fn gave_up(&self, class: usize) -> bool {
        self.reach(class).is_some_and(|(reach, ..)| reach.fits.iter().any(|it| it.work.gave_up()))
    }

    pub fn family_count(&self) -> usize {
        self.matches.families.all.len() * self.schedulers.len()
    }

    pub fn family(&self, node: &Node, profile: ProfileId) -> Family {
        let scheduler = self.schedulers.iter().position(|name| *name == node.dedicated.as_deref());
        self.joined(self.matches.families.of_profile[profile] as usize, scheduler.unwrap_or(0))
    }

    /// The family that stands for this one in [`Self::pools`]. It is mostly the same.
    pub fn pool(&self, family: Family) -> Family {
        self.joined(self.member(family).pool, family.0 % self.schedulers.len())
    }

    /// The pools that the class matches at some size, each with the least such size.
    pub fn pools(&self, class: usize) -> impl Iterator<Item = (Family, &Need)> {
        let all = self.reach(class).into_iter().flat_map(move |(reach, placing, audience)| {
            let kins = audience.accepted.iter();
            let kins =
                kins.filter_map(|(kin, setting)| Some((*kin, need_of(&reach.fits[*setting])?)));
            kins.flat_map(move |(kin, need)| {
                let pools = self.matches.families.pools[kin as usize].iter();
                pools
                    .filter(|it| placing.shuns.binary_search(it).is_err())
                    .map(move |it| (*it, need))
            })
        });
        all.flat_map(move |(pool, need)| self.allowed(class, pool).map(move |it| (it, need)))
    }

    /// Those pools, and the families that it matches in any other.
    pub(super) fn families(&self, class: usize) -> impl Iterator<Item = (Family, &Need)> {
        let shuns = self.reach(class).into_iter().flat_map(|(_, placing, _)| &placing.shuns);
        let members = shuns.flat_map(|pool| &self.matches.families.all[*pool].members);
        let members = members.flat_map(move |member| self.allowed(class, *member));
        self.pools(class).chain(members.filter_map(move |it| Some((it, self.need(class, it)?))))
    }

    /// The least slot of this family that the class matches.
    pub fn need(&self, class: usize, family: Family) -> Option<&Need> {
        need_of(self.fit(class, family)?)
    }

    /// Whether the class's own fixed clauses hold for the family, whatever the slots say of it.
    pub(super) fn wants(&self, class: usize, family: Family) -> bool {
        self.reach(class).is_some_and(|(_, placing, audience)| {
            audience.wanted.binary_search(&self.member(family).kin).is_ok()
                && placing.shuns.binary_search(&(family.0 / self.schedulers.len())).is_err()
        })
    }

    pub(super) fn nearest(&self, class: usize) -> Option<ProfileId> {
        self.reach(class)?.2.nearest
    }

    /// Whether the class would start in a slot of the family that has this to give, disk aside.
    pub fn starts_in(&self, class: usize, family: Family, offer: &Offer) -> bool {
        let fit = self.fit(class, family).filter(|it| need_of(it).is_some());
        let children = if self.counts_children { offer.children } else { 0 };
        let has = (offer.has.size, &offer.has.custom);
        fit.is_some_and(|fit| self.starts(class, fit, has, offer.gpus, children))
    }

    /// The offer comes in parts, since it is mostly known and then need not be made.
    fn starts(
        &self,
        class: usize,
        fit: &Metered<Fit>,
        (size, custom): (Size, &Custom),
        gpus: GpuSet,
        children: u32,
    ) -> bool {
        let mut tried = fit.value.tried.borrow_mut();
        let is_it = |it: &Offer| {
            (it.has.size, it.gpus, it.children) == (size, gpus, children)
                && it.has.custom == *custom
        };
        if let Some((_, starts)) = tried.iter().find(|(known, _)| is_it(known)) {
            return *starts;
        }
        let has = Resources { size, disk: AMPLE_DISK, custom: custom.clone() };
        let offer = Offer { has, gpus, children };
        let starts =
            self.with_pair(class, fit, |pair| pair.judge(&offer).is_ok_and(|it| it.is_ok()));
        if tried.len() == MAX_TRIED {
            tried.clear();
        }
        tried.push((offer, starts == Some(true)));
        starts == Some(true)
    }

    /// The same for a static slot of this size that has all else that the class needs.
    pub fn matches(&self, class: usize, family: Family, size: Size) -> bool {
        let found = self.fit(class, family).and_then(|fit| Some((fit, need_of(fit)?)));
        found.is_some_and(|(fit, need)| {
            self.starts(class, fit, (size, &need.room.custom), GpuSet::default(), 0)
        })
    }

    /// Whether a static slot that is made so would serve the class. It is never less than was asked.
    pub fn serves(&self, class: usize, family: Family, slot: &Resources) -> bool {
        self.need(class, family).is_some_and(|need| need.room.fits_in(slot))
            && self.matches(class, family, slot.size)
    }

    /// Whether the class's request depends on the slot.
    pub fn is_elastic(&self, class: usize) -> bool {
        self.reach(class).is_some_and(|(reach, ..)| !reach.side.value.elastic.is_empty())
    }

    /// What the class asks of a slot of the family that has this to give.
    pub(super) fn asks_of(&self, class: usize, family: Family, offer: &Offer) -> Resources {
        let fit = self.fit(class, family).filter(|_| self.is_elastic(class));
        let asked = fit.and_then(|fit| self.with_pair(class, fit, |pair| pair.asks_of(offer))?);
        asked.unwrap_or_else(|| self.snapshot.classes[class].request.clone())
    }

    /// Whether the match of the class with a slot of this profile may change with time alone.
    pub fn reads_clock(&self, class: usize, profile: ProfileId) -> bool {
        let slots = &self.matches.slots;
        let own = |(reach, ..): (&Reach, _, _)| {
            reach.side.value.reads_clock || (reach.side.value.reads_computed && slots.at.is_some())
        };
        slots.sides[slots.side_of[profile]].reads_clock() || self.reach(class).is_some_and(own)
    }

    /// For a class that matches the profile now: whether it still will at a later time.
    pub fn still_starts(&self, class: usize, profile: ProfileId, offer: &Offer, at: Time) -> bool {
        !self.reads_clock(class, profile)
            || self
                .as_written(class, profile, at, |pair| pair.judge(offer).is_ok_and(|it| it.is_ok()))
                == Some(true)
    }

    /// The clause by which a slot with this to give refuses the class. One that fails at any size
    /// comes first.
    pub(super) fn refusal(
        &self,
        class: usize,
        profile: ProfileId,
        offer: &Offer,
    ) -> Option<Refusal> {
        self.as_written(class, profile, self.snapshot.now, |pair| {
            let refused = pair.refusal_at_any_size().or_else(|| pair.judge(offer).ok()?.err())?;
            Some(Refusal::new(refused, pair.own, pair.theirs))
        })?
    }

    /// What a slot's `RANK` makes of the class, if that can be worked out.
    pub fn rank(&self, class: usize, profile: ProfileId) -> Option<f64> {
        let Snapshot { profiles, classes, now, .. } = self.snapshot;
        let profile = self.ranks_like(profile);
        *self.ranks.borrow_mut().entry((class, profile)).or_insert_with(|| {
            let (my, target) = (&profiles[profile], Some(&*classes[class].ad));
            let rank =
                Scope { my, target, now: now.0 }.attr_within("Rank", &Meter::new(RANK_STEPS));
            rank.ok().as_ref().map(rank_of)
        })
    }

    /// The first profile that has the same `RANK`.
    pub fn ranks_like(&self, profile: ProfileId) -> ProfileId {
        let all = self.by_rank.get_or_init(|| {
            let (mut firsts, rank) = (FxHashMap::default(), Name::new("Rank"));
            let all = self.snapshot.profiles.iter().enumerate();
            all.map(|(at, ad)| *firsts.entry(written(ad, [rank.clone()])).or_insert(at)).collect()
        });
        all[profile]
    }

    /// With its disk rounded down as far as the planner need not tell, since hardly two nodes report
    /// the same.
    pub fn rounded_down(&self, has: &Resources) -> Resources {
        has.with_disk(self.disk_steps[self.disk_steps.partition_point(|it| *it <= has.disk) - 1])
    }

    fn with_pair<T>(
        &self,
        class: usize,
        fit: &Metered<Fit>,
        with: impl FnOnce(Pair<'_>) -> T,
    ) -> Option<T> {
        let job = (&*self.snapshot.classes[class], &self.reach(class)?.0.side.value);
        fit.work.allow_another();
        Some(with(fit.value.pair(job, (&fit.work, &self.matches.slot_meter), self.snapshot.now)))
    }

    /// With all the clauses of both sides, in their own words.
    fn as_written<T>(
        &self,
        class: usize,
        profile: ProfileId,
        now: Time,
        with: impl FnOnce(Pair<'_>) -> T,
    ) -> Option<T> {
        let ((reach, ..), class) = (self.reach(class)?, &self.snapshot.classes[class]);
        let profile = &self.snapshot.profiles[profile];
        let pair = Pair {
            class,
            elastic: &reach.side.value.elastic,
            profile,
            custom: &profile::custom(profile),
            own: &class.ad.clauses(&REQUIREMENTS),
            theirs: &profile.clauses(&REQUIREMENTS),
            unfit: GpuSet::default(),
            now,
            work: &Work::again(&class.ad, reach.steps),
            slot_meter: &self.matches.slot_meter,
        };
        Some(with(Pair { unfit: pair.unfit_gpus().ok()?, ..pair }))
    }

    fn fit(&self, class: usize, family: Family) -> Option<&Metered<Fit>> {
        let ((reach, placing, audience), width) = (self.reach(class)?, self.schedulers.len());
        let at =
            audience.accepted.binary_search_by_key(&self.member(family).kin, |it| it.0).ok()?;
        let is_open = self.allows(class, family.0 % width)
            && placing.shuns.binary_search(&(family.0 / width)).is_err();
        is_open.then(|| &*reach.fits[audience.accepted[at].1])
    }

    fn member(&self, family: Family) -> &Member {
        &self.matches.families.all[family.0 / self.schedulers.len()]
    }

    fn joined(&self, member: usize, scheduler: usize) -> Family {
        Family(member * self.schedulers.len() + scheduler)
    }

    fn allowed(&self, class: usize, member: usize) -> impl Iterator<Item = Family> {
        let schedulers = (0..self.schedulers.len()).filter(move |it| self.allows(class, *it));
        schedulers.map(move |scheduler| self.joined(member, scheduler))
    }

    fn allows(&self, class: usize, scheduler: usize) -> bool {
        let Some(parallel) = &self.snapshot.classes[class].parallel else { return true };
        self.schedulers[scheduler].is_some_and(|name| {
            parallel.scheduler.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(name))
        })
    }

    /// Whether a parallel job's `DedicatedScheduler` keeps it from the family.
    pub(super) fn lacks_scheduler(&self, class: usize, family: Family) -> bool {
        !self.allows(class, family.0 % self.schedulers.len())
    }
}

fn need_of(fit: &Metered<Fit>) -> Option<&Need> {
    fit.value.need.as_ref().ok()?.as_ref()
}
