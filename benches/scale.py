#!/usr/bin/env python3
"""Time `slotwright plan` on large seeded pools, beside `condor_status -ads FILE -total`.

Usage: benches/scale.py [BINARY]    (default: target/release/slotwright)

The peer is skipped where `condor_status` is not on PATH; `scripts/live --exec` provides it.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

NOW = 1_800_000_000
# Cores and MB. No kind's memory is a multiple of a type's.
KINDS = [(8, 32_100), (16, 64_300), (24, 96_500), (32, 128_700), (64, 257_400)]
TYPES = [(1, 4_000), (1, 8_100), (2, 8_100), (2, 16_200), (4, 16_200), (4, 32_000), (8, 32_000), (8, 64_000)]
CLASSES = 2_000
SLOTS_A_NODE = 20
SIZED = (
    '(TARGET.Arch == "X86_64") && (TARGET.OpSys == "LINUX") && (TARGET.Disk >= RequestDisk) && '
    "(TARGET.Memory >= RequestMemory) && (TARGET.Cpus >= RequestCpus)"
)
WITHIN = "TARGET.RequestCpus <= MY.Cpus && TARGET.RequestMemory <= MY.Memory && TARGET.RequestDisk <= MY.Disk"


@dataclass(frozen=True)
class Case:
    title: str
    mode: str = "static"
    nodes: int = 10_000
    jobs: int = 200_000
    # One ad for each class, with a JobCount, as a live poll gets them.
    grouped: bool = False
    # "groups" for 30 sets of nodes that classes are confined to, "named" for one node each.
    confined: str = ""
    peer: bool = False


def ad(**attributes: object) -> str:
    return "".join(f"{name} = {value}\n" for name, value in attributes.items()) + "\n"


def carve(rng: random.Random, cores: int, memory: int, slots: int) -> list[tuple[int, int]]:
    """Up to so many slots that fit, mostly of the smallest type."""
    sizes: list[tuple[int, int]] = []
    while len(sizes) < slots:
        size = TYPES[0] if cores <= slots - len(sizes) or rng.random() < 0.7 else rng.choice(TYPES[1:5])
        if size[0] > cores or size[1] > memory:
            break
        sizes.append(size)
        cores, memory = cores - size[0], memory - size[1]
    return sizes


def slot_ads(case: Case, path: Path) -> None:
    rng = random.Random(1)
    with path.open("w") as out:
        owed = 0
        for node in range(case.nodes):
            cores, memory = KINDS[node % len(KINDS)]
            machine = f"n{node:05}.example.org"
            carved = case.mode == "partitionable"
            # The larger nodes make up for the slots that the smaller ones cannot have.
            owed += SLOTS_A_NODE - carved
            sizes = carve(rng, cores, memory, owed)
            owed -= len(sizes)
            busy = 0 if rng.random() < 0.1 else rng.uniform(0.3, 1)
            common = {
                "MyType": '"Machine"', "Machine": f'"{machine}"', "Arch": '"X86_64"', "OpSys": '"LINUX"',
                "TotalCpus": f"{cores}.0", "TotalMemory": memory, "TotalDisk": 900_000_000 + node,
                "MyCurrentTime": NOW, "Rack": rng.randrange(30), "Start": "true",
                "Requirements": "START && WithinResourceLimits" if carved else "START",
                "WithinResourceLimits": WITHIN, "Rank": "0.0", "HasFileTransfer": "true",
                "MyAddress": f'"<10.0.{node // 250}.{node % 250}:9618>"',
            }  # fmt: skip
            if carved:
                left = (cores - sum(size[0] for size in sizes), memory - sum(size[1] for size in sizes))
                out.write(ad(
                    **common, Name=f'"slot1@{machine}"', SlotID=1, SlotType='"Partitionable"',
                    PartitionableSlot="true", TotalSlotCpus=cores, TotalSlotMemory=memory, Cpus=left[0],
                    Memory=left[1], Disk=800_000_000, State='"Unclaimed"', Activity='"Idle"',
                    EnteredCurrentState=NOW - 9_000,
                ))  # fmt: skip
            for slot, size in enumerate(sizes, 1):
                claimed = carved or rng.random() < busy
                since = NOW - int(rng.expovariate(1 / 7_200))
                state = {"State": '"Unclaimed"', "Activity": '"Idle"'}
                if claimed:
                    user = f'"u{rng.randrange(20)}@example.org"'
                    state = {"State": '"Claimed"', "Activity": '"Busy"', "RemoteUser": user, "JobStart": since}
                out.write(ad(
                    **common, **state, Name=f'"slot{"1_" if carved else ""}{slot}@{machine}"',
                    SlotID=1 if carved else slot, SlotType='"Dynamic"' if carved else '"Static"',
                    Cpus=size[0], Memory=size[1], Disk=900_000_000 // len(sizes), EnteredCurrentState=since,
                ))  # fmt: skip


def job_ads(case: Case, path: Path) -> None:
    rng = random.Random(2)
    each = case.jobs // CLASSES
    with path.open("w") as out:
        for cluster in range(1, CLASSES + 1):
            cores, memory = rng.choice(TYPES)
            confined = {
                "": "",
                "groups": f" && TARGET.Rack == {rng.randrange(30)}",
                "named": f' && TARGET.Machine == "n{rng.randrange(case.nodes):05}.example.org"',
            }[case.confined]
            job = {
                "MyType": '"Job"', "JobStatus": 1, "JobUniverse": 5,
                "User": f'"u{cluster % 200}@example.org"', "QDate": NOW - rng.randrange(600, 86_400),
                "RequestCpus": cores, "RequestMemory": memory - cluster // 200 * 50 - 1, "RequestDisk": 1_000_000,
                "Requirements": SIZED + confined, "Cmd": '"/bin/true"', "ServerTime": NOW,
            }  # fmt: skip
            if case.grouped:
                out.write(ad(**job, AutoClusterId=cluster, JobIds=f'"{cluster}.0 ... {cluster}.{each - 1}"', JobCount=each))
            else:
                out.writelines(ad(**job, ClusterId=cluster, ProcId=process) for process in range(each))


def policy(case: Case) -> str:
    types = (f'[[slot_type]]\nname = "c{c}m{m}"\ncpus = {c}\nmemory = {m}\n' for c, m in TYPES)
    return "".join(types) + f'[[group]]\nname = "all"\nmode = "{case.mode}"\n'


def measure(command: list[str], folder: Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak MB, with the output left in the folder."""
    with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
        started = time.perf_counter()
        child = subprocess.Popen(command, stdout=out, stderr=err)
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - started
    if status:
        sys.exit(f"{command[0]} failed: {(folder / 'err').read_text()}")
    return wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def run(binary: str, case: Case, folder: Path, made: dict[object, Path]) -> None:
    key = (case.mode == "partitionable", case.nodes)
    if key not in made:
        made[key] = folder / f"slots{len(made)}"
        slot_ads(case, made[key])
    job_ads(case, folder / "jobs")
    (folder / "policy").write_text(policy(case))
    files = ["--slots", str(made[key]), "--jobs", str(folder / "jobs"), "--policy", str(folder / "policy")]
    wall, cpu, peak = measure([binary, "plan", "-v", "--log-format", "json", "--format", "json", *files], folder)
    plan = json.loads((folder / "out").read_text())
    if plan["pool"]["idle_jobs"] != case.jobs:
        sys.exit(f"{case.title}: the plan counts {plan['pool']['idle_jobs']} jobs")
    logs = [json.loads(line) for line in (folder / "err").read_text().splitlines()]
    decide = next(log["seconds"] for log in (it.get("fields", it) for it in logs) if "seconds" in log)
    solver = plan["solver"]
    gap = 100 * (1 - solver["objective"] / solver["bound"]) if solver["bound"] else 0
    print(
        f"{case.title:<34} {plan['pool']['slots']:>7} {len(plan['demand']):>7} {wall:6.2f} {cpu:6.2f} {peak:5.0f} "
        f"{decide:8.2f} {gap:6.2f} {len(plan['changes']):7}" + (" deadline" if solver["deadline_hit"] else ""),
        flush=True,
    )
    if case.peer and shutil.which("condor_status"):
        os.environ.setdefault("CONDOR_CONFIG", "ONLY_ENV")
        wall, cpu, peak = measure(["condor_status", "-ads", str(made[key]), "-total"], folder)
        print(f"{'  condor_status -ads -total':<50} {wall:6.2f} {cpu:6.2f} {peak:5.0f}", flush=True)
    elif case.peer:
        print("  condor_status is not on PATH, so the peer was skipped")


def main() -> None:
    binary = sys.argv[1] if len(sys.argv) > 1 else "target/release/slotwright"
    modes = ["static", "overlay", "partitionable"]
    cases = [
        Case("1,000 nodes, 20,000 job ads", nodes=1_000, jobs=20_000, peer=True),
        Case("10,000 nodes, 200,000 job ads", peer=True),
        *(Case(f"a million jobs, {mode}", mode, jobs=1_000_000, grouped=True) for mode in modes),
        Case("30 eligibility groups", jobs=1_000_000, grouped=True, confined="groups"),
        Case("each class names a machine", jobs=1_000_000, grouped=True, confined="named"),
    ]
    print(f"{'':<34} {'slots':>7} classes wall s  CPU s    MB decide s  gap % changes")
    with tempfile.TemporaryDirectory() as folder:
        made: dict[object, Path] = {}
        for case in cases:
            run(binary, case, Path(folder), made)


if __name__ == "__main__":
    main()
