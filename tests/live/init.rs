//! `init` beside real startds: its reading of their config, and its groups after enrolment.

use std::collections::BTreeSet;
use std::fs;

use crate::harness::*;

fn slotwright(pool: &Pool, args: &[&str]) -> String {
    let binary = std::env::var_os("SLOTWRIGHT_BIN");
    stdout(pool.command(binary.unwrap_or(env!("CARGO_BIN_EXE_slotwright").into())).args(args))
}

/// Starts a node of 8 cores for each config, named `n0`, `n1` and so on.
fn pool_of(sites: &[String]) -> Pool {
    let mut pool = Pool::start();
    for (index, site) in sites.iter().enumerate() {
        pool.add_node(&format!("n{index}"), 8, 10_001, site, "");
    }
    pool.wait_for_nodes();
    pool
}

/// Two slots of each type.
fn site(types: &[&str]) -> String {
    let lines = |(n, kind)| format!("SLOT_TYPE_{n} = {kind}\nNUM_SLOTS_TYPE_{n} = 2\n");
    (1..).zip(types).map(lines).collect()
}

#[test]
#[ignore = "needs HTCondor"]
fn an_import_comes_to_the_slots_that_the_startd_makes() {
    let sites = [
        site(&["cpus=1, ram=256", "cpus=1 mem=10%", "mem=6.25%", "auto"]),
        site(&["1/4", "C=1/4, M=10% # small"]),
        site(&["cpus=1, disk=auto, 50%"]),
        site(&["cpus=1/8  ram=1/4096, swap=1/4096", "cpus=2 mem=256, disk=1%"]),
        site(&["cpus=2*2, mem=1.5g", "cpus=1, mem=2 gpus=0"]),
        // The whole-machine recipe.
        "NUM_CPUS = $(DETECTED_CORES)*2\nMEMORY = $(DETECTED_MEMORY)*2\n\
         SLOT_TYPE_1 = cpus=1\nNUM_SLOTS_TYPE_1 = $(DETECTED_CORES)\n\
         SLOT_TYPE_2 = cpus=$(DETECTED_CORES), mem=$(DETECTED_MEMORY)\nNUM_SLOTS_TYPE_2 = 1\n"
            .to_owned(),
    ];
    let pool = pool_of(&sites);
    let as_found = slotwright(&pool, &["init"]);
    for (index, site) in sites.iter().enumerate() {
        let mut ask = pool.command_on(&format!("n{index}"), "condor_config_val");
        for config in [site.clone(), stdout(ask.args(["-dump", "-expand", "SLOT"]))] {
            // A size that the startd did not make would become a home, and show as imported.
            fs::write(pool.path("import.conf"), &config).unwrap();
            let imported = slotwright(&pool, &["init", "--import", "import.conf"]);
            assert!(!imported.contains("the imported layout"), "{config}\n{imported}");
            assert_eq!(imported.lines().count(), as_found.lines().count(), "{imported}");
        }
    }
}

#[test]
#[ignore = "needs HTCondor"]
fn each_group_has_the_same_nodes_once_they_are_enrolled() {
    let pool = pool_of(&[site(&["1/2"]), site(&["1/4", "1/8"]), String::new()]);
    let policy =
        slotwright(&pool, &["init"]).replacen("mode = \"static\"", "mode = \"overlay\"", 1);
    fs::write(pool.path("policy.toml"), &policy).unwrap();
    let policy: serde_json::Value = toml::from_str(&policy).unwrap();
    let groups = policy["group"].as_array().unwrap();
    let members = |group: &serde_json::Value| -> BTreeSet<String> {
        let args = ["-constraint", group["match"].as_str().unwrap(), "-af", "Machine"];
        pool.tool("condor_status", &args).lines().map(str::to_owned).collect()
    };
    let before: Vec<_> = groups.iter().map(members).collect();
    assert_eq!(Vec::from_iter(before.iter().flatten()), ["n0", "n1", "n2"]);
    for (group, node) in groups.iter().zip(before.iter().flatten()) {
        let name = group["name"].as_str().unwrap();
        let args = ["node-config", "--policy", "policy.toml", "--group", name];
        let hardware = ["--cpus", "8", "--memory", "10001"];
        let hardware = if group["mode"] == "overlay" { &hardware[..] } else { &[] };
        pool.install(node, "99-slotwright.conf", &slotwright(&pool, &[&args, hardware].concat()));
        pool.reconfig(node);
        pool.restart(node);
    }
    wait_until("the enrolled ads", || {
        let knobs = pool.tool("condor_status", &["-af", "Machine", "SlotwrightKnob"]);
        !knobs.contains("undefined") && before.iter().flatten().all(|node| knobs.contains(node))
    });
    assert_eq!(Vec::from_iter(groups.iter().map(members)), before);
}
