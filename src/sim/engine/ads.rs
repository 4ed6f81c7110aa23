//! The ads of simulated jobs and slots, as `condor_submit` and a stock startd would make them.

use std::sync::{Arc, LazyLock};

use crate::classad::{Ad, Expr, Scope};
use crate::sim::inputs::{Ask, Machine};
use crate::units::{Kilobytes, Size, Time};

static SLOT: LazyLock<Arc<Ad>> = LazyLock::new(|| {
    let text = r#"[MyType = "Machine"; Arch = "X86_64"; OpSys = "LINUX";
        Start = true; Requirements = START]"#;
    Arc::new(Ad::parse(text).expect("the stock slot ad parses"))
});

/// By whether the job asks for several cores, and then for GPUs. A trace may have as many classes
/// as jobs, so these are parsed once.
static SIZE_TESTS: LazyLock<[[Expr; 2]; 2]> = LazyLock::new(|| {
    ["", " && (TARGET.Cpus >= RequestCpus)"].map(|cpus| {
        ["", " && (TARGET.GPUs >= RequestGPUs)"].map(|gpus| {
            let always = "(TARGET.Disk >= RequestDisk) && (TARGET.Memory >= RequestMemory)";
            Expr::parse(&format!("{always}{cpus}{gpus}")).expect("the tests of size parse")
        })
    })
});

fn integer(amount: impl TryInto<i64>) -> i64 {
    amount.try_into().unwrap_or(i64::MAX)
}

fn extend(ad: &mut Ad, attributes: Option<&Arc<Ad>>) {
    for (name, expr) in attributes.iter().flat_map(|more| more.iter()) {
        ad.set(name, expr.clone());
    }
}

pub fn job(ask: &Ask) -> Ad {
    let mut ad = Ad::default();
    ad.set("Owner", ask.user.as_str());
    ad.set("RequestCpus", integer(ask.request.cpus.0));
    ad.set("RequestMemory", integer(ask.request.memory.0));
    ad.set("RequestDisk", integer(ask.disk.0));
    extend(&mut ad, ask.attributes.as_ref());
    if ask.request.gpus.0 > 0 {
        ad.set("RequestGPUs", integer(ask.request.gpus.0));
    }
    let sizes =
        &SIZE_TESTS[usize::from(ask.request.cpus.0 > 1)][usize::from(ask.request.gpus.0 > 0)];
    let requirements = match ad.get("Requirements") {
        Some(own) => {
            Expr::parse(&format!("({own}) && {sizes}")).expect("a printed expression parses")
        }
        None => sizes.clone(),
    };
    ad.set("Requirements", requirements);
    ad
}

/// What a rule sees of a job, whose trace may name its user as `group.user@domain`.
pub fn for_rules(job: &Arc<Ad>, ask: &Ask) -> Ad {
    let mut ad = Ad::over(job.clone());
    let name = ask.user.as_str().split('@').next().unwrap_or_default();
    let (group, owner) = name.rsplit_once('.').unwrap_or(("", name));
    ad.set("Owner", owner);
    if !group.is_empty() {
        ad.set("AcctGroup", group);
        ad.set("AccountingGroup", name);
    }
    ad
}

/// What matching sees of a machine's slots. Without `named`, machines of a kind share it.
pub fn profile(machine: &Machine, named: bool) -> Ad {
    let mut ad = Ad::over(SLOT.clone());
    if named {
        describe(&mut ad, machine);
    }
    extend(&mut ad, machine.attributes.as_ref());
    ad
}

/// What a group's `match` sees.
pub fn node(machine: &Machine) -> Arc<Ad> {
    machine.dumped.clone().unwrap_or_else(|| Arc::new(profile(machine, true)))
}

fn describe(ad: &mut Ad, machine: &Machine) {
    ad.set("Machine", machine.name.as_str());
    ad.set("Name", format!("slot1@{}", machine.name).as_str());
    ad.set("TotalCpus", integer(machine.size.cpus.0));
    ad.set("TotalMemory", integer(machine.size.memory.0));
    ad.set("TotalGPUs", integer(machine.size.gpus.0));
}

/// Whether both sides' `Requirements` hold for a slot of this size.
pub fn agree(job: &Ad, profile: &Arc<Ad>, size: Size, disk: Kilobytes, now: Time) -> bool {
    let mut slot = Ad::over(profile.clone());
    let [cpus, memory, gpus] = size.amounts();
    for (name, amount) in [("Cpus", cpus), ("Memory", memory), ("GPUs", gpus), ("Disk", disk.0)] {
        slot.set(name, integer(amount));
        slot.set(format!("TotalSlot{name}").as_str(), integer(amount));
    }
    let accepts = |my, target| {
        let scope = Scope { my, target: Some(target), now: now.0 };
        scope.attr("Requirements").is_ok_and(|value| value.is_true())
    };
    accepts(job, &slot) && accepts(&slot, job)
}
