//! A reservation of disk, a custom resource or one kind of GPU: [`Admission`] in Rust against its
//! ClassAd form, and against what the startd would then hand out.

use fastrand::Rng;

use crate::classad::{Ad, Expr, Scope};
use crate::condor::gate::expression::{admits, ends_claim};
use crate::pool::{
    Applicant, Format, Gate, GpuKind, Jobs, Lease, Mode, Portion, Reservation, Restrictions,
    Setting, SlotKind, Terms,
};
use crate::resources::{GpuSet, Offer, Resource, Resources};
use crate::units::{Kilobytes, Size, Time};

const GPUS: usize = 4;

fn some_resources(rng: &mut Rng, cpus: u32, gpus: u32) -> Resources {
    let mut all =
        Resources::new(Size::new(cpus, 128 * u64::from(cpus), gpus), Kilobytes(rng.u64(..3)));
    all.set(&Resource::Custom("io".to_owned().try_into().unwrap()), rng.u64(..3) * rng.u64(..2));
    all
}

fn some_gpus(rng: &mut Rng) -> GpuSet {
    (0..GPUS).filter(|_| rng.bool()).collect()
}

fn amounts(prefix: &str, has: &Resources) -> String {
    has.iter().map(|(it, amount)| format!("{prefix}{} = {amount};", it.attribute())).collect()
}

fn slot_ad(offer: &Offer, more: &str) -> Ad {
    let each = |place| format!("GPUs_g_{place} = [Id = \"g-{place}\"; Place = {place}];");
    let (all, free) = ((0..GPUS).map(each), offer.gpus.iter().map(|it| format!("GPUs_g_{it}")));
    let (all, free, has) =
        (String::from_iter(all), Vec::from_iter(free).join(","), amounts("", &offer.has));
    let text = format!(
        "[SlotID = 1; Cpus = 0; Disk = 0; io = 0; {has} {all} AvailableGPUs = {{{free}}}; {more}]"
    );
    Ad::parse(&text).unwrap()
}

fn holds(expr: &str, slot: &Ad, job: Option<&Ad>) -> bool {
    let value = Scope { my: slot, target: job, now: 0 }.eval(&Expr::parse(expr).unwrap()).unwrap();
    value.to_string().parse().unwrap()
}

#[test]
fn a_job_is_let_in_exactly_as_reckoned_and_never_takes_what_is_reserved() {
    let (rng, mut admitted, mut with_gpus) = (&mut Rng::with_seed(13), 0, 0);
    let ids = Vec::from_iter((0..GPUS).map(|it| format!("g-{it}").try_into().unwrap()));
    for _ in 0..3000 {
        let kind = GpuKind { ids: ids.clone(), unfit: some_gpus(rng), spares_claims: rng.bool() };
        let count = rng.u32(1..3);
        let each = some_resources(rng, 1, count);
        let room =
            Portion { slot: 1, each, count: 1, gpu_kind: Some(kind.clone()), ..Portion::default() };
        let terms =
            Terms::ReservedRoom(Reservation::new(room.clone(), Jobs::at_least(Size::new(9, 0, 0))));
        let lease = Lease {
            owner: Default::default(),
            since: Time(0),
            until: Time(9),
            terms,
            ranked_pass: false,
        };
        let (format, mode, setting) = (Format::Two, Mode::Partitionable, Setting::default());
        let gate = Gate { format, mode, types: Vec::new(), knob: String::new(), setting };
        let restrictions = Restrictions::of(&gate, &lease);

        let (gpus, count) = (some_gpus(rng), rng.u32(..3));
        let mut left = Offer { has: some_resources(rng, 4, gpus.len()), gpus, children: 0 };
        left.has.disk = left.has.disk * 2;
        let request = &some_resources(rng, 1, count);
        let unfit = if rng.bool() { some_gpus(rng) } else { GpuSet::default() };
        let refused: Vec<_> = unfit.iter().map(|place| format!("Place != {place}")).collect();
        let require = if unfit.is_empty() {
            String::new()
        } else {
            format!("RequireGPUs = {}", refused.join(" && "))
        };
        let job = Ad::parse(&format!("[{} {require}]", amounts("Request", request))).unwrap();

        let applicant =
            Applicant { user: &"ann".into(), request, unfit, limit: None, ranked: false };
        let whole = SlotKind::Partitionable { whole: Size::ZERO };
        let reckoned =
            restrictions.admission(1, whole, Size::ZERO).admits(applicant, &left, Time(0));
        let slot = slot_ad(&left, "PartitionableSlot = true");
        assert_eq!(
            holds(&admits(&restrictions), &slot, Some(&job)),
            reckoned,
            "{room:?} {left:?} {job:?}"
        );
        if reckoned && left.holds(request, unfit) {
            let gathered = |offer: &Offer| offer.usable(kind.unfit).min_each(&room.each);
            assert_eq!(
                gathered(&left.less(request, unfit)),
                gathered(&left),
                "{room:?} {left:?} {job:?}"
            );
            admitted += 1;
            with_gpus += u32::from(count > 0 && !left.holds(&room.each, kind.unfit));
        }

        let ends = restrictions.ends_claim(1, SlotKind::Dynamic, Size::ZERO, gpus);
        assert_eq!(holds(&ends_claim(&restrictions, false), &slot_ad(&left, ""), None), ends);
    }
    assert!(admitted > 200 && with_gpus > 40, "{admitted}, {with_gpus}");
}
