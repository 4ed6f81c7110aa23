#!/usr/bin/env python3
"""Time Slotwright on large seeded pools of whole ads, beside `condor_status -ads FILE -total`.

With no pools named, it runs them all, and then a controller on plain, desktops and time. The peer
is skipped where `condor_status` is not on PATH; `scripts/live --exec` provides it. At 10,000 nodes
the ads take 7 GB of disk, and the peer takes 5 GB of memory. Linux only.
"""

import argparse
import hashlib
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pools
import stand_in
import templates
from pools import Pool
from templates import Style

COUNTS = Pool(jobs_a_node=100, grouped=True)
POOLS = {
    "plain": Pool("static slots, and 20 job ads for each node"),
    "desktops": Pool("START tests each node's owner, and each slot's LoadAvg and KeyboardIdle", desktops=True),
    "one-slot": Pool("one job avoids one slot", clause='Name != "slot1@{one}"', lone=True),
    "avoid-same": Pool("all jobs avoid the same machine", clause='TARGET.Machine != "{one}"'),
    "avoid-each": Pool("each class avoids another machine", clause='TARGET.Machine != "{any}"'),
    "disks": Pool("5 distinct disk requests for each node", disks=True),
    "time": Pool("one job reads time()", clause="time() - QDate > 300", lone=True),
    "disks-partitionable": Pool("disks, on partitionable slots", "partitionable", disks=True),
    "counts": replace(COUNTS, about="static slots, and 100 jobs for each node as counts"),
    "overlay": replace(COUNTS, about="counts, in that mode", mode="overlay"),
    "partitionable": replace(COUNTS, about="counts, in that mode", mode="partitionable"),
    "groups": replace(COUNTS, about="counts, in 30 eligibility groups", clause="TARGET.Rack == {rack}"),
    "named": replace(COUNTS, about="counts, and each class names a machine", clause='TARGET.Machine == "{any}"'),
}
CONTROLLED = ["plain", "desktops", "time"]
POLLS = 5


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


def dump(folder: Path, kind: str, pool: Pool, style: Style, ads: Iterable[str]) -> Path:
    """The file of these ads. One that is there is used again, unless the generator has changed."""
    sources = [Path(pools.__file__), Path(templates.__file__), *sorted(templates.FOLDER.iterdir())]
    key = hashlib.sha256("".join([repr(pool), *map(Path.read_text, sources)]).encode()).hexdigest()[:8]
    path = folder / f"{kind}-{pool.nodes}-{key}.{'json' if style.json else 'long'}"
    if not path.exists():
        part = path.with_suffix(f".{os.getpid()}")
        with part.open("w", buffering=1 << 20) as out:
            out.writelines(style.document(ads))
        part.rename(path)
    return path


def files(pool: Pool, style: Style, folder: Path) -> tuple[Path, Path, Path]:
    """Its slots, jobs and policy."""
    policy = folder / f"{pool.mode}.toml"
    if not policy.exists() or policy.read_text() != pool.policy():
        policy.write_text(pool.policy())
    slots = dump(folder, "slots", pool.of_slots(), style, (ad for ad, _, _ in pools.slots(pool, style)))
    return slots, dump(folder, "jobs", pool.of_jobs(), style, pools.jobs(pool, style)), policy


def logged(lines: Iterable[str], message: str) -> list[dict]:
    fields = (it.get("fields", it) for it in map(json.loads, lines))
    return [it for it in fields if it.get("message") == message]


def peer(slots: Path, scratch: Path) -> float | None:
    """Prints its row, and returns its CPU seconds."""
    if not shutil.which("condor_status"):
        print("condor_status is not on PATH, so the peer was skipped")
        return None
    os.environ.setdefault("CONDOR_CONFIG", "ONLY_ENV")
    wall, cpu, peak = measure(["condor_status", "-ads", str(slots), "-total"], scratch)
    print(f"{'condor_status -ads -total':<35} {wall:6.2f} {cpu:6.2f} {'':14} {peak:5.0f}", flush=True)
    return cpu


def plans(args: argparse.Namespace, chosen: dict[str, Pool], folder: Path, scratch: Path) -> None:
    style = Style(json=args.json)
    print(f"{'`plan`, from files':<19} {'slots':>7} classes wall s  CPU s  /peer  /plain    MB decide s  gap % changes")
    plain = replace(POOLS["plain"], nodes=args.nodes)
    units = [None if args.no_peer else peer(files(plain, style, folder)[0], scratch), None]
    for name, pool in chosen.items():
        slots, jobs, policy = map(str, files(pool, style, folder))
        command = [args.binary, "plan", "-v", "--log-format", "json", "--format", "json"]
        command += ["--slots", slots, "--jobs", jobs, "--policy", policy]
        wall, cpu, peak = min((measure(command, scratch) for _ in range(args.runs)), key=lambda it: it[1])
        units[1] = cpu if name == "plain" else units[1]
        ratios = "  ".join(f"{cpu / unit:6.2f}" if unit else f"{'':6}" for unit in units)
        # In a child, since a process that is started from a large one counts as having been as large.
        if not os.fork():
            os._exit(report(name, pool, scratch, f"{wall:6.2f} {cpu:6.2f} {ratios} {peak:5.0f}"))
        if os.wait()[1]:
            sys.exit(1)


def report(name: str, pool: Pool, scratch: Path, costs: str) -> int:
    plan = json.loads((scratch / "out").read_text())
    unknown = sum(it["jobs"] for it in plan["demand"] if it["verdict"] == "unknown")
    if plan["pool"]["idle_jobs"] != pool.jobs:
        print(f"{name}: the plan counts {plan['pool']['idle_jobs']} jobs, not {pool.jobs}", file=sys.stderr, flush=True)
        return 1
    decide = logged((scratch / "err").read_text().splitlines(), "diagnosed, planned and checked")[0]["seconds"]
    solver = plan["solver"]
    gap = 100 * (1 - solver["objective"] / solver["bound"]) if solver["bound"] else 0
    notes = " deadline" * solver["deadline_hit"] + f" {unknown} jobs unknown" * bool(unknown)
    print(
        f"{name:<19} {plan['pool']['slots']:>7} {len(plan['demand']):>7} {costs} "
        f"{decide:8.2f} {gap:6.2f} {len(plan['changes']):7}{notes}",
        flush=True,
    )
    return 0


def cpu_seconds(pid: int) -> float:
    """Of the process itself, without the tools that it starts."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def controller(binary: str, name: str, pool: Pool, home: Path) -> None:
    (home / "policy").write_text('[control]\ninterval = "1s"\ntimeout = "5m"\n' + pool.policy())
    command = [binary, "run", "--dry-run", "-v", "--log-format", "json", "--policy", str(home / "policy")]
    tools = stand_in.install(home, pool, POLLS)
    polled, decided, marks = [], [], [0.0]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=tools) as child:
        try:
            for line in child.stderr:
                polled += logged([line], "polled")
                decided += logged([line], "diagnosed, planned and checked")
                if len(polled) + len(decided) == len(marks):
                    marks.append(cpu_seconds(child.pid))
                if len(decided) == POLLS:
                    break
                if (home / "polls").stat().st_size > POLLS:
                    sys.exit(f"{name}: a poll brought no plan: {line}")
            else:
                sys.exit(f"{name}: the controller ended")
            status = Path(f"/proc/{child.pid}/status").read_text().split()
        finally:
            child.kill()
    spent = [after - before for before, after in itertools.pairwise(marks)]
    polling, deciding = spent[::2], spent[1::2]
    print(
        f"{name:<19} {polled[-1]['slot_ads']:>7} {polled[-1]['job_ads']:>7} {deciding[0]:14.2f} "
        f"{statistics.median(deciding[1:]):13.2f} {max(deciding[1:]):6.2f} {statistics.median(polling[1:]):13.2f} "
        f"{int(status[status.index('VmHWM:') + 1]) / 1024:8.0f}",
        flush=True,
    )


def arguments() -> argparse.Namespace:
    names = "pools:\n" + "".join(f"  {name:<21} {pool.about}\n" for name, pool in POOLS.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=names, formatter_class=argparse.RawTextHelpFormatter)
    listed = {"nargs": "+", "choices": POOLS, "metavar": "POOL", "default": []}
    parser.add_argument("binary", nargs="?", default="target/release/slotwright")
    parser.add_argument("--plan", **listed, help="time `plan` on these, from files")
    parser.add_argument("--run", **listed, help="time a controller on these, with 1%% of the ads new at each poll")
    parser.add_argument("--nodes", type=int, default=10_000, help="default: 10000")
    parser.add_argument("--runs", type=int, default=3, help="of each `plan`; the least CPU time counts (default: 3)")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the ads here, and use those that are there")
    parser.add_argument("--json", action="store_true", help="write the files as -json does, not as -long")
    parser.add_argument("--no-peer", action="store_true")
    args = parser.parse_args()
    args.binary = str(Path(args.binary).resolve())
    if not args.plan and not args.run:
        args.plan, args.run = list(POOLS), CONTROLLED
    return args


def main() -> None:
    args = arguments()
    sized = {name: replace(pool, nodes=args.nodes) for name, pool in POOLS.items()}
    with tempfile.TemporaryDirectory() as scratch:
        if args.plan:
            folder = args.keep or Path(scratch)
            folder.mkdir(parents=True, exist_ok=True)
            plans(args, {name: pool for name, pool in sized.items() if name in args.plan}, folder, Path(scratch))
        if args.run:
            print(f"\n{'`run`, CPU seconds':<19} {'slots':>7} job ads first decide s  later median  worst  later poll s  peak MB")
        now = int(time.time())
        for name in args.run:
            controller(args.binary, name, replace(sized[name], now=now), Path(scratch))


if __name__ == "__main__":
    main()
