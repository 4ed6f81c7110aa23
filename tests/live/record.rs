//! Sets up the pool that `tests/recorded` replays. `docs/development.md` says how to keep a recording.

#[path = "../recorded/scene.rs"]
mod scene;

use std::fs;

use crate::harness::*;

#[test]
#[ignore = "needs HTCondor"]
fn priorities_limits_quotas_and_windows_are_read() {
    let mut pool = Pool::start_with("MATLAB_LIMIT = 1\nGROUP_NAMES = bio\nGROUP_QUOTA_bio = 1");
    pool.set_policy(include_str!("../data/recorded/policy.toml"));
    pool.add_node("a", 4, 8192, "", include_str!("../data/release-1/partitionable.conf"));
    pool.wait_for_nodes();
    pool.tool("condor_userprio", &["-setfactor", "ann@test", "5000"]);
    let ann = |memory| Job::of(memory).by("ann").with("concurrency_limits = matlab");
    let bo = |memory| Job::of(memory).by("bo").with("accounting_group = bio");
    let running = [ann(2000), bo(2000), Job::of(2000).by("cy").checkpointing()];
    let running = running.map(|job| pool.submit(job));
    running.iter().for_each(Batch::wait_to_start);
    let cy = [Job::of(100).times(30).on("nowhere"), Job::of(6000)].map(|job| job.by("cy"));
    let idle = [ann(6000), bo(6000), Job::of(6000).by("di")].into_iter().chain(cy);
    let _idle: Vec<_> = idle.map(|job| pool.submit(job)).collect();
    pool.wait_for_negotiation();

    let [tools, recording] = ["tools", "recording"].map(|name| pool.path(name));
    [&tools, &recording].into_iter().for_each(|dir| fs::create_dir(dir).unwrap());
    let path = scene::stand_in(&tools, scene::TOOL);
    let record = |mut command: std::process::Command| {
        stdout(command.env("PATH", &path).env("RECORDING", &recording).env("RECORD", "1"))
    };
    let mut userprio = pool.command(tools.join("condor_userprio"));
    userprio.args(["-negotiator", "-long"]);
    record(userprio);
    let [plan, snapshot] = [&["plan", "--format", "json"][..], &["snapshot"]]
        .map(|args| serde_json::from_str(&record(pool.slotwright(args))).unwrap());
    scene::check(pool.version(), &plan, &snapshot);

    for file in fs::read_dir(&recording).unwrap().map(|file| file.unwrap().path()) {
        let text = fs::read_to_string(&file).unwrap();
        fs::write(&file, text.replace(pool.path("central").to_str().unwrap(), "/etc/condor"))
            .unwrap();
    }
}
