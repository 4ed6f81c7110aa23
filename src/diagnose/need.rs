//! The least that a slot must have for a job to start in it.

use super::pair::{Match, Pair};
use crate::classad::{Expr, Unknown};
use crate::pool::profile::STANDARD;
use crate::resources::{GpuSet, Offer, Resource, Resources};
use crate::units::{Kilobytes, Size};

/// Beyond any machine, and still far from overflowing a job's arithmetic.
const VAST: Size = Size::new(1 << 20, 1 << 36, GpuSet::CAPACITY as u32);
pub const AMPLE_DISK: Kilobytes = Kilobytes(1 << 46);

/// The amounts of one resource that are tried because a job's clauses name them: those on both sides
/// of two bounds.
const MAX_NAMED_AMOUNTS: usize = 4;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Need {
    /// What the slot must have, which may be more than is asked for.
    pub room: Resources,
    /// What the job asks of a slot that has just that.
    pub asked: Resources,
    /// What a partitionable slot should have, so that the request can be rounded.
    pub rounded: Resources,
    /// The slot's GPUs that are of no use to it.
    pub unfit: GpuSet,
}

impl Need {
    pub fn is_met_by(&self, offer: &Offer) -> bool {
        offer.holds(&self.room, self.unfit)
    }

    /// The room to reserve for one such job in a partitionable slot that has `whole` in all.
    pub fn portion_of(&self, whole: &Resources) -> Resources {
        self.rounded.min_each(whole).max_each(&self.room)
    }
}

impl Pair<'_> {
    /// Expressions may want more than was requested, and may also refuse what is too large, so
    /// several sizes are tried.
    pub fn need(&self, type_sizes: &[Size]) -> Result<Option<Need>, Unknown> {
        let mut floor = self.class.request.clone();
        self.elastic.iter().for_each(|resource| floor.set(resource, 0));
        let one = u64::from(self.carves());
        let floor = floor.max_each(&Resources::new(Size::new(1, one, 0), Kilobytes(one)));
        let floor = self.first_step(floor)?;

        let ample = floor.with_disk(AMPLE_DISK);
        let sizes = [
            floor.size,
            Size { memory: VAST.memory, ..floor.size },
            Size { gpus: floor.size.gpus, ..VAST },
        ];
        let sized =
            sizes.into_iter().chain(type_sizes.iter().copied()).map(|it| ample.with_size(it));
        let rest = [Self::vast, Self::whole, Self::as_asked].into_iter().map(|probe| probe(self));
        let named = std::iter::once_with(|| self.named(&ample)).flatten();
        for probe in [floor.clone()].into_iter().chain(sized).chain(rest).chain(named) {
            let probe = Offer::from(probe.max_each(&floor));
            if let Ok(found) = self.judge(&probe)? {
                return self.shrink(probe, found, &floor).map(Some);
            }
        }
        Ok(None)
    }

    /// The sizes above `floor` that the job's own clauses name, for one that wants more than it
    /// requests and yet not any amount, as with `Cpus == 4`.
    fn named(&self, floor: &Resources) -> Vec<Resources> {
        let mut probes = vec![floor.clone()];
        for names in STANDARD.iter().filter(|it| it.resource != Resource::Disk) {
            let reads_it = |it: &&Expr| it.references().iter().any(|it| it.1 == names.amount);
            let mut amounts = Vec::new();
            for clause in self.own.iter().filter(reads_it) {
                clause.for_each_number(&mut |it| amounts.extend([it as u64, (it + 1.0) as u64]));
            }
            amounts.retain(|it| *it > floor.get(&names.resource));
            amounts.sort_unstable();
            amounts.dedup();
            let known = probes.clone();
            for amount in amounts.into_iter().take(MAX_NAMED_AMOUNTS) {
                probes.extend(known.iter().cloned().map(|mut probe| {
                    probe.set(&names.resource, amount);
                    probe
                }));
            }
        }
        probes.split_off(1)
    }

    fn vast(&self) -> Resources {
        let custom = self.custom.iter().map(|it| (it.resource.clone(), AMPLE_DISK.0));
        custom.collect::<Resources>().max_each(&Resources::new(VAST, AMPLE_DISK))
    }

    /// Just what a job whose request depends on the slot asks of a small one.
    fn as_asked(&self) -> Resources {
        let small = Resources::new(Size::new(1, 1, 0), AMPLE_DISK);
        self.asks_of(&small.into()).unwrap_or_default().with_disk(AMPLE_DISK)
    }

    /// The empty slot, as far as its ad tells, for an expression that takes nothing else.
    fn whole(&self) -> Resources {
        let said = self.resources().filter_map(|it| {
            let said = self.profile.get(&it.whole).or_else(|| self.profile.get(&it.total));
            Some((it.resource.clone(), said.and_then(Expr::as_literal)?.as_f64()? as u64))
        });
        [(Resource::Disk, AMPLE_DISK.0)].into_iter().chain(said).collect()
    }

    /// Lowers each resource of a matching slot, by bisection, as far as it still matches.
    fn shrink(
        &self,
        mut slot: Offer,
        mut found: Match,
        floor: &Resources,
    ) -> Result<Need, Unknown> {
        let mut matches = |slot: &Offer| Ok(self.judge(slot)?.map(|it| found = it).is_ok());
        // A job that fits its memory to its cores takes the least of both at the fewest cores.
        let others = self.resources().map(|it| &it.resource).filter(|it| **it != Resource::Cpus);
        for resource in [&Resource::Cpus].into_iter().chain(others) {
            let (mut low, mut high) = (floor.get(resource), slot.has.get(resource));
            let mut next = low;
            while low < high {
                slot.has.set(resource, next);
                (low, high) = if matches(&slot)? { (low, next) } else { (next + 1, high) };
                next = low.midpoint(high);
            }
            slot.has.set(resource, high);
        }
        // A static slot takes a job whatever disk it asks for, unless an expression tests it.
        let diskless = Offer::from(slot.has.with_disk(Kilobytes(0)));
        let is_spared = !self.carves() && self.judge(&diskless)?.is_ok();
        let Match { asked, rounded } = found;
        let room = if is_spared { diskless.has } else { slot.has };
        let room = room.with_size(room.size.max_each(asked.size));
        Ok(Need { rounded: rounded.max_each(&room), room, asked, unfit: self.unfit })
    }
}
