#!/usr/bin/env python3
"""Compares who gets which cores from a real negotiator and from the simulated one.

    cargo build
    scripts/live --exec python3 benches/real_negotiator.py target/debug/slotwright

In each case, the jobs are queued before the negotiator starts, on six empty nodes of four cores,
and none of them ends. The table has the cores that each submitter holds once nothing more starts.
"""

import json
import os
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from daemons import Pool, run, wait_for

NODES, CPUS, MEMORY, CYCLE = 6, 4, 8192, 4
QUOTAS = "GROUP_NAMES = a, b\nGROUP_QUOTA_a = 6\nGROUP_QUOTA_b = 12\n"
NESTED = """GROUP_NAMES = a, a.x, a.y, b
GROUP_QUOTA_a = 12
GROUP_QUOTA_b = 12
GROUP_QUOTA_DYNAMIC_a.x = 0.34
GROUP_QUOTA_DYNAMIC_a.y = 0.66
GROUP_ACCEPT_SURPLUS = true
GROUP_ACCEPT_SURPLUS_a = false
"""
# The negotiator's config, and for each submitter the count of its jobs and their cores.
CASES = {
    "few jobs, then whole nodes": ("", {"a.ann": (3, 1), "b.bob": (9, 4)}),
    "the same, depth first": ("NEGOTIATOR_DEPTH_FIRST = true\n", {"a.ann": (3, 1), "b.bob": (9, 4)}),
    "quotas": (QUOTAS, {"a.ann": (30, 1), "b.bob": (9, 4)}),
    "quotas with surplus": (QUOTAS + "GROUP_ACCEPT_SURPLUS = true\n", {"a.ann": (30, 1), "b.bob": (2, 4)}),
    "nested, under a parent with no surplus": (NESTED, {"a.x.ann": (30, 1), "b.bob": (2, 4)}),
}

CENTRAL = f"""
NEGOTIATOR_INTERVAL = {CYCLE}
NEGOTIATOR_MIN_INTERVAL = {CYCLE}
NEGOTIATOR_CYCLE_DELAY = 1
SCHEDD_INTERVAL = 2
SCHEDD_MIN_INTERVAL = 1
FILESYSTEM_DOMAIN = pool
"""

NODE = f"""
NUM_CPUS = {CPUS}
MEMORY = {MEMORY}
UPDATE_INTERVAL = 2
FILESYSTEM_DOMAIN = pool
FILETRANSFER_PLUGINS =
ENABLE_URL_TRANSFERS = false
SINGULARITY =
DOCKER =
JAVA =
"""

SUBMIT = """
executable = /bin/sleep
arguments = 900
transfer_executable = false
request_memory = 128
request_cpus = {cpus}
accounting_group = {group}
accounting_group_user = {user}
queue {count}
"""


def real(config, jobs):
    with Pool() as pool:
        pool.add_host("central", "COLLECTOR, SCHEDD", CENTRAL)
        for node in range(NODES):
            pool.add_host(f"node{node}", "STARTD", NODE)
        wait_for(NODES, "condor_status", "-constraint", 'State == "Unclaimed"', "-af", "Name")
        wait_for(1, "condor_status", "-schedd", "-af", "Name")
        for submitter, (count, cpus) in jobs.items():
            group, user = submitter.rsplit(".", 1)
            text = SUBMIT.format(group=group, user=user, count=count, cpus=cpus)
            run("condor_submit", "-terse", "-", input=text)
        wait_for(len(jobs), "condor_status", "-submitter", "-constraint", "IdleJobs > 0", "-af", "Name")
        pool.add_host("negotiator", "NEGOTIATOR", CENTRAL + config)
        wait_for(1, "condor_q", "-run", "-af", "ProcId")
        time.sleep(6 * CYCLE)
        held = Counter()
        for line in run("condor_q", "-run", "-af", "AccountingGroup", "RequestCpus").splitlines():
            held[line.split()[0]] += int(line.split()[1])
        return [held[submitter] for submitter in jobs]


def simulated(binary, config, jobs):
    """One late job sets the end of the time that is measured, long before the others end."""
    rows = [f"0,900000,{cpus},128,{who}\n" * count for who, (count, cpus) in jobs.items()]
    Path("trace.csv").write_text("submit,runtime,cpus,memory_mb,user\n" + "".join(rows) + "90000,1,1,1,late\n")
    Path("nodes.csv").write_text(f"count,cpus,memory_mb\n{NODES},{CPUS},{MEMORY}\n")
    Path("negotiator.conf").write_text("NEGOTIATOR_DEPTH_FIRST = false\n" + config)
    args = ["--trace=trace.csv", "--nodes=nodes.csv", "--negotiator-config=negotiator.conf", "--format=json"]
    result = json.loads(run(binary, "simulate", "--mode=partitionable", "--strategy=none", *args))["runs"][0]
    (who, (count, cpus)), _ = jobs.items()
    # With no backlog, the first submitter holds all that it asked for.
    backlogged = [it["held_cores"] for it in result["groups"] if who.startswith(it["name"] + ".") and it["backlog_s"]]
    first = round(backlogged[-1]) if backlogged else count * cpus
    return [first, round(result["core_use"] * NODES * CPUS) - first]


def compare(binary, name):
    config, jobs = CASES[name]
    held = real(config, jobs)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        both = held, simulated(binary, config, jobs)
    return [name, *(" and ".join(map(str, cores)) for cores in both)]


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with ProcessPoolExecutor(2) as pools:
        rows = list(pools.map(partial(compare, os.path.abspath(sys.argv[1])), CASES))
    for row in [["case", "real", "simulated"], ["---"] * 3, *rows]:
        print("|", " | ".join(row), "|")


if __name__ == "__main__":
    main()
