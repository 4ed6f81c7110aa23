//! Judges one job on one slot, as the negotiator and then the startd do, at any size of the slot.

use std::sync::{Arc, LazyLock};

use super::work::Work;
use crate::classad::{Ad, Expr, Meter, Scope, Unknown, Value};
use crate::pool::profile::{
    self, AVAILABLE_GPUS, Attributes, CHILDREN, CONSUMPTION_POLICY, DYNAMIC, MUST_MODIFY,
    PARTITIONABLE, REQUIRE_GPUS, SLOT_TYPE, STANDARD,
};
use crate::pool::{DISK_STEP_KB, JobClass, carved};
use crate::resources::{GpuSet, Offer, Resource, Resources};
use crate::units::{Kilobytes, Size, Time};

pub struct Pair<'a> {
    pub class: &'a JobClass,
    pub elastic: &'a [Resource],
    pub profile: &'a Arc<Ad>,
    /// The profile's custom resources.
    pub custom: &'a [Attributes],
    /// The job's clauses that are to hold, and the slot's.
    pub own: &'a [Expr],
    pub theirs: &'a [Expr],
    /// As [`Pair::unfit_gpus`] gives.
    pub unfit: GpuSet,
    pub now: Time,
    pub work: &'a Work,
    pub slot_meter: &'a Meter,
}

pub struct Match {
    pub asked: Resources,
    /// What a partitionable slot with room to spare gives it.
    pub rounded: Resources,
}

#[derive(Clone, Copy)]
pub enum Refused {
    /// By this one of the job's clauses.
    Job(usize),
    /// By this one of the slot's, in the dynamic slot or before it is made.
    Slot { clause: usize, in_dynamic: bool },
    /// The startd cannot make a dynamic slot for it.
    Uncarved,
}

type Judged<T> = Result<Result<T, Refused>, Unknown>;

fn number(amount: u64) -> Expr {
    i64::try_from(amount).unwrap_or(i64::MAX).into()
}

/// The first clause that is not true.
fn refusing(scope: Scope<'_>, clauses: &[Expr], meter: &Meter) -> Result<Option<usize>, Unknown> {
    let mut unknown = None;
    for (at, clause) in clauses.iter().enumerate() {
        match scope.eval_within(clause, meter) {
            Ok(value) if value.is_true() => {}
            Ok(_) => return Ok(Some(at)),
            Err(cause) => unknown = unknown.or(Some(cause)),
        }
    }
    unknown.map_or(Ok(None), Err)
}

impl Pair<'_> {
    pub fn carves(&self) -> bool {
        profile::is_true(self.profile, &PARTITIONABLE)
    }

    pub fn resources(&self) -> impl Iterator<Item = &Attributes> {
        STANDARD.iter().chain(self.custom)
    }

    fn gpus(&self) -> &[Expr] {
        self.profile.get(&*AVAILABLE_GPUS).map_or(&[], Expr::items)
    }

    /// The slot's GPUs that the job's `RequireGPUs` does not accept.
    pub fn unfit_gpus(&self) -> Result<GpuSet, Unknown> {
        static ACCEPTS: LazyLock<Option<Expr>> = LazyLock::new(|| {
            Expr::parse("countMatches(MY.RequireGPUs, TARGET.AvailableGPUs)").ok()
        });
        let (mut unfit, accepts) =
            (Vec::new(), self.class.ad.get(&*REQUIRE_GPUS).and(ACCEPTS.as_ref()));
        for ((place, gpu), accepts) in self.gpus().iter().enumerate().zip(accepts.iter().cycle()) {
            let mut slot = Ad::over(self.profile.clone());
            slot.set(&*AVAILABLE_GPUS, Expr::list(vec![gpu.clone()]));
            unfit
                .extend((!self.in_job(&self.class.ad, &slot, accepts)?.is_true()).then_some(place));
        }
        Ok(unfit.into_iter().collect())
    }

    /// The slot's ad when it has so much to give.
    fn slot(&self, offer: &Offer, is_dynamic: bool) -> Ad {
        let mut ad = Ad::over(self.profile.clone());
        for names in self.resources() {
            let amount = number(offer.has.get(&names.resource));
            if is_dynamic || self.profile.get(&names.whole).is_none() {
                ad.set(&names.whole, amount.clone());
            }
            ad.set(&names.amount, amount);
        }
        if is_dynamic {
            static KIND: LazyLock<[Expr; 2]> = LazyLock::new(|| [true.into(), "Dynamic".into()]);
            ad.remove(&*PARTITIONABLE);
            ad.set(&*DYNAMIC, KIND[0].clone());
            ad.set(&*SLOT_TYPE, KIND[1].clone());
        } else if self.carves() {
            ad.set(&*CHILDREN, number(offer.children.into()));
        }
        let (all, count) = (self.gpus(), offer.has.size.gpus.0 as usize);
        if !all.is_empty() {
            // A slot that does not exist yet is taken to get GPUs that the job can use.
            let is_there = |place: &usize| match offer.gpus.is_empty() {
                true => !self.unfit.contains(*place),
                false => offer.gpus.contains(*place) || *place >= GpuSet::CAPACITY,
            };
            let gpus = (0..all.len()).filter(is_there).map(|place| all[place].clone());
            let most = count.min(all.len().max(GpuSet::CAPACITY));
            ad.set(&*AVAILABLE_GPUS, Expr::list(gpus.cycle().take(most).collect()));
        }
        ad
    }

    fn in_job(&self, job: &Ad, slot: &Ad, expr: &Expr) -> Result<Value, Unknown> {
        let scope = Scope { my: job, target: Some(slot), now: self.now.0 };
        self.work.job_side(|meter| scope.eval_within(expr, meter))
    }

    fn slot_side<T>(&self, job: &Ad, slot: &Ad, with: impl FnOnce(Scope<'_>, &Meter) -> T) -> T {
        let scope = Scope { my: slot, target: Some(job), now: self.now.0 };
        let terms = self.theirs.iter().map(Expr::weight).sum();
        self.work.slot_side(self.slot_meter, terms, |meter| with(scope, meter))
    }

    fn job_accepts(&self, job: &Ad, slot: &Ad) -> Judged<()> {
        let scope = Scope { my: job, target: Some(slot), now: self.now.0 };
        let clause = self.work.job_side(|meter| refusing(scope, self.own, meter))?;
        Ok(clause.map_or(Ok(()), |clause| Err(Refused::Job(clause))))
    }

    fn slot_accepts(&self, job: &Ad, slot: &Ad, in_dynamic: bool) -> Judged<()> {
        let clause =
            self.slot_side(job, slot, |scope, meter| refusing(scope, self.theirs, meter))?;
        Ok(clause.map_or(Ok(()), |clause| Err(Refused::Slot { clause, in_dynamic })))
    }

    fn both_accept(&self, job: &Ad, slot: &Ad) -> Judged<()> {
        match self.job_accepts(job, slot)? {
            Ok(()) => self.slot_accepts(job, slot, false),
            refused => Ok(refused),
        }
    }

    /// A clause that refuses whatever the slot has to give.
    pub fn refusal_at_any_size(&self) -> Option<Refused> {
        static POISON: LazyLock<Option<Expr>> = LazyLock::new(|| Expr::parse("anySize()").ok());
        let (mut slot, poison) = (Ad::over(self.profile.clone()), POISON.as_ref()?);
        let amounts = self.resources().flat_map(|it| [&it.amount, &it.whole]);
        amounts.chain([&*AVAILABLE_GPUS, &*CHILDREN]).for_each(|it| slot.set(it, poison.clone()));
        let job = &self.class.ad;
        let sides = [self.job_accepts(job, &slot), self.slot_accepts(job, &slot, false)];
        sides.into_iter().flatten().find_map(Result::err)
    }

    /// Whether the job would start in a slot that has this much to give.
    pub fn judge(&self, offer: &Offer) -> Judged<Match> {
        let (job, slot) = (&self.class.ad, self.slot(offer, false));
        if let Err(refused) = self.both_accept(job, &slot)? {
            return Ok(Err(refused));
        }
        let Some(asked) = self.asked(&slot)? else { return Ok(Err(Refused::Uncarved)) };
        let rounded = self.rounded(&slot, &asked)?;
        if !self.carves() {
            return Ok(Ok(Match { asked, rounded }));
        }

        // The startd rounds the request if the slot still takes it so, unless the site insists.
        let mut modified = Ad::over(job.clone());
        let roundable = STANDARD.iter().filter(|it| it.resource != Resource::Gpus);
        roundable.for_each(|it| modified.set(&it.request, number(rounded.get(&it.resource))));
        let as_rounded = match offer.holds(&rounded, self.unfit) {
            true => self.slot_accepts(&modified, &slot, false)?,
            false => Err(Refused::Uncarved),
        };
        let has_policy = profile::is_true(self.profile, &CONSUMPTION_POLICY);
        let least = Resources::new(Size::new(1, 1, 0), Kilobytes(1));
        let (claimant, takes) = match as_rounded {
            Ok(()) => (&modified, rounded.clone()),
            Err(refused) if self.insists() => return Ok(Err(refused)),
            Err(_) if offer.holds(&asked, self.unfit) => (&**job, asked.max_each(&least)),
            Err(_) => return Ok(Err(Refused::Uncarved)),
        };
        let gpus = (offer.gpus - self.unfit).first(takes.size.gpus.0);
        let dynamic = self.slot(&Offer { has: takes, gpus, children: 0 }, true);
        // There it tests its own `Requirements` again, and not the job's: for the claim, and then for
        // the job as it was submitted.
        let mut accepted = self.slot_accepts(claimant, &dynamic, true)?;
        if accepted.is_ok() && as_rounded.is_ok() && !has_policy {
            accepted = self.slot_accepts(job, &dynamic, true)?;
        }
        Ok(accepted.map(|()| Match { asked, rounded }))
    }

    /// Whether a request is met only as the site rounds it.
    fn insists(&self) -> bool {
        [&MUST_MODIFY, &CONSUMPTION_POLICY].iter().any(|it| profile::is_true(self.profile, it))
    }

    /// A job that takes all that a slot has, where the site insists on rounding that up, starts only
    /// at whole steps, which a bisection would miss. This raises `least` to the first step.
    pub fn first_step(&self, least: Resources) -> Result<Resources, Unknown> {
        if self.elastic.is_empty() || !self.carves() || !self.insists() {
            return Ok(least);
        }
        let slot = self.slot(&least.clone().into(), false);
        let Some(asked) = self.asked(&slot)? else { return Ok(least) };
        Ok(self.rounded(&slot, &asked)?.max_each(&least))
    }

    /// What the job asks of a slot that has this much to give, whether or not it would start.
    pub fn asks_of(&self, offer: &Offer) -> Option<Resources> {
        self.asked(&self.slot(offer, false)).ok().flatten()
    }

    /// `None` if some request is no number there.
    fn asked(&self, slot: &Ad) -> Result<Option<Resources>, Unknown> {
        let (job, mut asked) = (&self.class.ad, self.class.request.clone());
        for names in self.resources().filter(|it| self.elastic.contains(&it.resource)) {
            let Some(request) = job.get(&names.request) else { continue };
            let Some(amount) = self.in_job(job, slot, request)?.as_f64() else { return Ok(None) };
            asked.set(&names.resource, amount.ceil() as u64);
        }
        asked.size = asked.size.max_each(Size::new(1, 0, 0));
        Ok(Some(asked))
    }

    /// By the slot's own rules where it advertises them, and otherwise by a stock startd's.
    fn rounded(&self, slot: &Ad, asked: &Resources) -> Result<Resources, Unknown> {
        let disk =
            Kilobytes(asked.disk.0.max(1).div_ceil(DISK_STEP_KB).saturating_mul(DISK_STEP_KB));
        let (job, mut rounded) =
            (&self.class.ad, asked.with_size(carved(asked.size)).with_disk(disk));
        let has_policy = profile::is_true(self.profile, &CONSUMPTION_POLICY);
        for names in self.resources() {
            let policy = slot.get(&names.consumption).filter(|_| has_policy);
            let value = match (policy, slot.get(&names.modify)) {
                (Some(rule), _) => {
                    self.slot_side(job, slot, |it, meter| it.eval_within(rule, meter))?
                }
                (None, Some(rule)) => self.in_job(job, slot, rule)?,
                (None, None) => continue,
            };
            let amount = value.as_f64().map_or(asked.get(&names.resource), |it| it.ceil() as u64);
            rounded.set(&names.resource, amount);
        }
        Ok(rounded)
    }
}
