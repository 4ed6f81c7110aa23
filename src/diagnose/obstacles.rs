//! Names the node that would serve a class but for something other than its size, and that thing.

use super::finding::{Obstacle, Refusal, Why};
use super::inventory::Hardware;
use super::need::AMPLE_DISK;
use super::verdict::Judge;
use crate::pool::{ProfileId, carved};
use crate::resources::{Offer, Resources};

impl Judge<'_> {
    fn large_enough(&self, class: usize) -> impl Iterator<Item = &Hardware> {
        self.inventory.hardware.iter().filter(move |it| match self.fits.need(class, it.family) {
            Some(need) => need.is_met_by(&it.total),
            None => self.request(class).fits_in(&it.total.has),
        })
    }

    /// A node that is large enough, if there is one. One that the job itself would take comes first.
    pub(super) fn best_large(&self, class: usize) -> Option<&Hardware> {
        self.large_enough(class)
            .min_by_key(|it| (!self.fits.wants(class, it.family), it.is_backfill))
    }

    /// For a class that the nodes which it is known to match cannot hold: that it cannot be judged,
    /// if some node that may take it is large enough.
    pub(super) fn doubt_of_size(&self, class: usize) -> Option<Why> {
        let cause = self.fits.doubt(class)?;
        let mut large = self.large_enough(class).filter(|it| it.away.is_none());
        large.any(|it| self.fits.doubts(class, it.family)).then(|| Why::Unknown(cause.into()))
    }

    pub(super) fn obstacle(&self, class: usize, hardware: &Hardware) -> Option<Obstacle> {
        let node = self.name(hardware.node);
        let need = self.fits.need(class, hardware.family);
        let least = need.map_or(self.request(class), |need| &need.room);
        let refusal = self.refusal(class, hardware.profile, least, hardware.empty.as_ref());
        Some(match (hardware.away, refusal) {
            (_, Some(refusal)) => Obstacle::Refuses(node, refusal),
            (Some(word), None) => Obstacle::Away(node, word),
            (None, None) if self.fits.lacks_scheduler(class, hardware.family) => {
                Obstacle::NotDedicated(node)
            }
            (None, None) => return None,
        })
    }

    /// For a class that no node takes at any size.
    pub(super) fn unmatched(&self, class: usize) -> Why {
        if let Some(cause) = self.fits.doubt(class) {
            return Why::Unknown(cause.into());
        }
        let (all, request) = (|| self.inventory.hardware.iter(), self.request(class));
        let wanted = all().filter(|it| self.fits.wants(class, it.family));
        let best = wanted.min_by_key(|it| (it.is_backfill, !request.fits_in(&it.total.has)));
        let nearest = || {
            let profile = self.fits.nearest(class)?;
            let node = self.name(self.node_with(profile)?);
            Some(Obstacle::Refuses(node, self.refusal(class, profile, request, None)?))
        };
        let any = || self.obstacle(class, all().next()?);
        Why::Unmatched(best.and_then(|it| self.obstacle(class, it)).or_else(nearest).or_else(any))
    }

    /// Of a slot that is made as large as `least`, so that a clause on size alone is not named.
    fn refusal(
        &self,
        class: usize,
        profile: ProfileId,
        least: &Resources,
        empty: Option<&Offer>,
    ) -> Option<Refusal> {
        let offer = match empty {
            Some(empty) if least.fits_in(&empty.has) => empty.clone(),
            _ => least.with_size(carved(least.size)).with_disk(AMPLE_DISK).into(),
        };
        self.fits.refusal(class, profile, &offer)
    }

    fn request(&self, class: usize) -> &Resources {
        &self.snapshot.classes[class].request
    }

    fn node_with(&self, profile: ProfileId) -> Option<usize> {
        let nodes = self.nodes.get_or_init(|| {
            let nodes = self.snapshot.nodes.iter().enumerate().rev();
            nodes.flat_map(|(at, node)| node.slots.iter().map(move |it| (it.profile, at))).collect()
        });
        nodes.get(&profile).copied()
    }
}
