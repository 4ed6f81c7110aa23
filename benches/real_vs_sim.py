#!/usr/bin/env python3
"""Runs one small workload on real daemons and in the simulator, with and without the controller.

    cargo build
    scripts/live --exec python3 benches/real_vs_sim.py target/debug/slotwright [SEED]

The two real pools run side by side, for about six minutes. Each is simulated twice: from the trace
as written, and from the trace as it ran, with each job's real submission time and time in its slot.
So few jobs make luck count, so the last column is the range of the simulated mean when each job
holds its slot up to three seconds longer at random, as real ones do.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from daemons import Pool, run, wait_for

NODES, CPUS, MEMORY = 3, 4, 8192
SIZES = {"large": 6000, "small": 2000}
# A twelfth of HTCondor's defaults, as the policy's times are about a twelfth of Slotwright's.
NEGOTIATION, WORKLIFE = 5, 100
JITTERED_RUNS = 20

POLICY = """
[control]
interval = "3s"
min_wait = "10s"
cooldown = "50s"
lease = "50s"
claim_within = "50s"

[[group]]
name = "all"
mode = "partitionable"
"""

# A submission asks for a cycle at once. The minimum interval keeps them regular, as simulated.
CENTRAL = f"""
NEGOTIATOR_INTERVAL = {NEGOTIATION}
NEGOTIATOR_MIN_INTERVAL = {NEGOTIATION}
NEGOTIATOR_CYCLE_DELAY = 1
SCHEDD_INTERVAL = {NEGOTIATION}
SCHEDD_MIN_INTERVAL = 1
FILESYSTEM_DOMAIN = pool
"""

NODE = f"""
NUM_CPUS = {CPUS}
MEMORY = {MEMORY}
CLAIM_WORKLIFE = {WORKLIFE}
UPDATE_INTERVAL = 25
FILESYSTEM_DOMAIN = pool
ALLOW_CONFIG = $(ALLOW_WRITE)
# A starter would otherwise spend a second on probing these for each job.
FILETRANSFER_PLUGINS =
ENABLE_URL_TRANSFERS = false
SINGULARITY =
DOCKER =
JAVA =
"""

SUBMIT = """
executable = /bin/sleep
arguments = $(seconds)
transfer_executable = false
request_memory = {memory}
accounting_group_user = {user}
queue seconds in ({seconds})
"""


class Job(NamedTuple):
    submit: int
    runtime: int
    user: str


def workload(seed):
    """A backlog of small jobs, more as fast as the pool runs them, and six large ones among them."""
    draw = random.Random(seed)
    small = [0] * 36 + [at for at in range(10, 160, 10) for _ in range(4)]
    arrivals = [(at, "small") for at in small] + [(at, "large") for at in range(25, 145, 20)]
    return sorted(Job(at, draw.randint(20, 40), user) for at, user in arrivals)


def jittered(jobs, seed):
    draw = random.Random(seed)
    return [job._replace(runtime=job.runtime + draw.randint(0, 3)) for job in jobs]


def submit(jobs):
    for user, memory in SIZES.items():
        if seconds := " ".join(str(job.runtime) for job in jobs if job.user == user):
            text = SUBMIT.format(user=user, memory=memory, seconds=seconds)
            run("condor_submit", "-terse", "-", input=text)


def play(jobs):
    """Submits the jobs on time, and gives each as it ran, with its wait."""
    began = time.monotonic()
    for at in sorted({job.submit for job in jobs}):
        time.sleep(max(0, began + at - time.monotonic()))
        submit([job for job in jobs if job.submit == at])
    while run("condor_q", "-limit", "1", "-af", "ProcId"):
        if time.monotonic() > began + 1200:
            sys.exit("the queue did not empty:\n" + run("condor_q", "-better-analyze:summary"))
        time.sleep(10)
    fields = ["QDate", "JobStartDate", "CompletionDate", "NumJobStarts", "AcctGroupUser"]
    rows = [line.split() for line in run("condor_history", "-forwards", "-af", *fields).splitlines()]
    if len(rows) != len(jobs) or any(row[3] != "1" for row in rows):
        sys.exit(f"not every job ran exactly once: {rows}")
    times = sorted((int(row[0]), int(row[1]), int(row[2]), row[4]) for row in rows)
    return [
        (Job(queued - times[0][0], ended - started, user), started - queued)
        for queued, started, ended, user in times
    ]


def simulate(binary, strategy, jobs):
    rows = (f"{job.submit},{job.runtime},1,{SIZES[job.user]},{job.user}\n" for job in jobs)
    Path("trace.csv").write_text("submit,runtime,cpus,memory_mb,user\n" + "".join(rows))
    Path("nodes.csv").write_text(f"count,cpus,memory_mb\n{NODES},{CPUS},{MEMORY}\n")
    args = ["--trace=trace.csv", "--nodes=nodes.csv", "--policy=policy.toml", "--format=json"]
    args += [f"--negotiation-interval={NEGOTIATION}s", f"--claim-worklife={WORKLIFE}s"]
    runs = json.loads(run(binary, "-q", "simulate", f"--strategy={strategy}", *args))["runs"]
    small, large = next(it for it in runs if it["strategy"] == strategy)["wait"]["by_size"]
    return {"small": small["mean_s"], "large": large["mean_s"]}


def compare(binary, strategy, jobs):
    """The rows of the table for one strategy."""
    with Pool() as pool:
        pool.add_host("central", "COLLECTOR, NEGOTIATOR, SCHEDD", CENTRAL)
        Path("policy.toml").write_text(POLICY)
        enrolment = run(binary, "node-config", "--policy=policy.toml", "--group=all")
        for node in range(NODES):
            pool.add_host(f"node{node}", "STARTD", NODE + enrolment)
        wait_for(NODES, "condor_status", "-constraint", 'State == "Unclaimed"', "-af", "Name")
        wait_for(1, "condor_status", "-schedd", "-af", "Name")
        command = [binary, "run", "--policy=policy.toml"]
        controller = subprocess.Popen(command) if strategy == "slotwright" else None
        try:
            ran = play(jobs)
        finally:
            if controller:
                controller.terminate()
                controller.wait()
        written = simulate(binary, strategy, jobs)
        as_run = simulate(binary, strategy, [job for job, _ in ran])
        others = [simulate(binary, strategy, jittered(jobs, it)) for it in range(JITTERED_RUNS)]

    overhead = (sum(job.runtime for job, _ in ran) - sum(job.runtime for job in jobs)) / len(jobs)
    print(f"{strategy}: a job held its slot {overhead:.1f} s beyond its run time", file=sys.stderr)
    rows = []
    for user in SIZES:
        waits = [wait for job, wait in ran if job.user == user]
        real = statistics.mean(waits)
        cells = [f"{it[user]:.0f} s ({it[user] / real - 1:+.0%})" for it in (written, as_run)]
        means = [it[user] for it in others]
        cells.append(f"{min(means):.0f} to {max(means):.0f} s")
        rows.append([strategy, f"{len(waits)} {user}", f"{real:.0f} s", *cells])
    return rows


def main():
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    binary = os.path.abspath(sys.argv[1])
    jobs = workload(int(sys.argv[2]) if len(sys.argv) > 2 else 1)
    with ProcessPoolExecutor(2) as pools:
        runs = [pools.submit(compare, binary, it, jobs) for it in ("none", "slotwright")]
        rows = [row for each in runs for row in each.result()]
    head = ["strategy", "jobs", "real mean wait", "simulated", "from the times as run", "jittered"]
    for row in [head, ["---"] * len(head), *rows]:
        print("|", " | ".join(row), "|")


if __name__ == "__main__":
    main()
