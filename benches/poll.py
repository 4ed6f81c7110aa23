#!/usr/bin/env python3
"""Times a steady-state poll beside `condor_q -json` on a real schedd, and compares their plans.

    cargo build --release
    scripts/live --exec python3 benches/poll.py target/release/slotwright [IDLE_JOBS]

It fails if the plans differ, or if a poll takes more than a fifth of the dump's time.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from daemons import Pool, run, wait_for

CONFIG = """
NEGOTIATOR_CYCLE_DELAY = 1
MAX_JOBS_PER_OWNER = 2000000
Q_QUERY_TIMEOUT = 600
NUM_CPUS = 16
MEMORY = 65536
SLOT_TYPE_1 = cpus=1, mem=2048
NUM_SLOTS_TYPE_1 = 4
SLOT_TYPE_2 = cpus=12, mem=8192
SLOT_TYPE_2_PARTITIONABLE = true
NUM_SLOTS_TYPE_2 = 1
"""

POLICY = """
[control]
interval = "1s"
min_wait = "0s"
timeout = "10m"

[[group]]
name = "all"
mode = "partitionable"
"""

RUNNING, HELD, USERS, ROUNDS = 8, 1000, 5, 3
# None fits a slot as the node stands.
MEMORIES = (6000, 7000, 8000, 70000)


def submit(count, memory, lines=""):
    Path("job.sub").write_text(
        "executable = /bin/sleep\narguments = 9999\ntransfer_executable = false\n"
        f"request_memory = {memory}\n{lines}\nqueue {count}\n"
    )
    run("condor_submit", "-terse", "job.sub")


def multiply(each):
    """Makes `each` jobs of every cluster, in the schedd's own log: submitting takes minutes.

    It is the hardest queue to group, since no two jobs became idle in the same second.
    """
    clusters = run("condor_q", "-idle", "-af", "ClusterId").split()
    since = int(time.time()) - each * len(clusters) - 60
    # A fast shutdown leaves the running jobs running, for the next schedd to take over.
    run("condor_off", "-fast", "-daemon", "schedd")
    while "EXITING WITH STATUS" not in Path("log/SchedLog").read_text():
        time.sleep(1)
    with open("spool/job_queue.log", "a") as log:
        for cluster in clusters:
            for proc in range(each):
                job, since = f"{cluster}.{proc}", since + 1
                log.write(f"101 {job} Job Machine\n" if proc else "")
                log.write(f"103 {job} ProcId {proc}\n103 {job} JobStatus 1\n")
                log.write(f'103 {job} GlobalJobId "bench#{job}#{since}"\n')
                log.write(f"103 {job} QDate {since}\n103 {job} EnteredCurrentStatus {since}\n")
    run("condor_on", "-daemon", "schedd")
    wait_for(1, "condor_q", "-limit", "1", "-af", "ProcId")


def fill(idle):
    wait_for(5, "condor_status", "-af", "Name")
    wait_for(1, "condor_status", "-schedd", "-af", "Name")
    submit(RUNNING, 1000)
    wait_for(RUNNING, "condor_q", "-run", "-af", "ProcId")
    for user in range(USERS):
        for memory in MEMORIES:
            submit(1, memory, f"accounting_group_user = user{user}")
    multiply(idle // (USERS * len(MEMORIES)))
    submit(HELD, 6000, "hold = true")
    wait_for(RUNNING, "condor_q", "-run", "-af", "ProcId")
    # A startd reports its last claims with a delay, and the negotiator its priorities.
    time.sleep(10)


def dump():
    start = time.monotonic()
    with open("jobs.json", "w") as file:
        run("condor_q", "-allusers", "-json", stdout=file)
    return time.monotonic() - start


def polls(binary):
    """The first poll's log line, those of the next few, and the last plan."""
    args = [binary, "run", "--dry-run", "-v", "--log-format=json", "--format=json"]
    args += ["--policy=policy.toml", "--state-dir=state"]
    with open("plans.json", "w") as plans:
        controller = subprocess.Popen(args, stdout=plans, stderr=subprocess.PIPE, text=True)
    polled = []
    for line in controller.stderr:
        polled += [event for event in [json.loads(line)] if event["message"] == "polled"]
        if len(polled) > ROUNDS + 1:
            break
    controller.terminate()
    controller.communicate()
    last = Path("plans.json").read_text().rsplit("\n{", 1)[-1].lstrip("{")
    return polled[0], polled[1:], json.loads("{" + last)


def gist(plan):
    """All that does not depend on the second of the poll, nor on priorities, which a dump lacks."""
    demand = [
        (job["example"], job["user"], job["jobs"], job["verdict"], plan["now"] - job["waited_s"])
        for job in plan["demand"]
    ]
    changes = [(it["node"], it["action"], it["to"], it["unblocks"]) for it in plan["changes"]]
    return plan["pool"], sorted(demand), changes


def measure(binary, idle):
    fill(idle)
    full = dump()
    first, steady, live = polls(binary)
    light = statistics.median(it["seconds"] for it in steady)
    print(f"queue: {live['pool']['idle_jobs']} idle, {RUNNING} running, {HELD} held")
    print(f"condor_q -json     {full:6.2f} s, {os.path.getsize('jobs.json') >> 20} MB")
    print(f"first poll         {first['seconds']:6.2f} s")
    print(f"steady-state poll  {light:6.2f} s, {light / full:.0%} of the dump")

    Path("slots.json").write_text(run("condor_status", "-json"))
    files = ["--slots=slots.json", "--jobs=jobs.json", "--policy=policy.toml"]
    whole = json.loads(run(binary, "plan", "--format=json", *files))
    if gist(live) != gist(whole) or not whole["changes"]:
        sys.exit(f"the plans differ, or are empty:\n{gist(live)}\n{gist(whole)}")
    print(f"the same plan: {len(whole['demand'])} classes, {len(whole['changes'])} changes")
    if light > full / 5:
        sys.exit("the poll takes more than a fifth of the dump's time")


def main():
    binary = os.path.abspath(sys.argv[1])
    idle = int(sys.argv[2]) if len(sys.argv) > 2 else 100_000
    with Pool() as pool:
        pool.add_host("bench", "COLLECTOR, NEGOTIATOR, SCHEDD, STARTD", CONFIG)
        Path("policy.toml").write_text(POLICY)
        measure(binary, idle)


if __name__ == "__main__":
    main()
