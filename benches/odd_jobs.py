#!/usr/bin/env python3
"""Poll 1,000 nodes with and without jobs that are made to be costly, from one user and from fifty.

Usage: benches/odd_jobs.py [BINARY]    (default: target/release/slotwright; Linux only)

The tools are stand-ins that print prepared ads, so the figures are Slotwright's own share of a
poll. Each user submits every odd job, and no two users' are alike. It fails if another job's
verdict changes, or if an odd job is not `unknown`.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pools
import scale
from templates import Style

POOL = pools.Pool(nodes=1_000, grouped=True)
# The slots have about what a poll asks for.
IN_SLOTS = """
    MyType Name Machine MyAddress MyCurrentTime Arch OpSys CondorVersion HasFileTransfer SlotID SlotType State Activity
    Cpus Memory Disk TotalCpus TotalMemory TotalDisk EnteredCurrentState JobStart RemoteUser
    Requirements Start WithinResourceLimits MappingMethod Rank
"""
SIZED = (
    '(TARGET.Arch == "X86_64") && (TARGET.OpSys == "LINUX") && (TARGET.Disk >= RequestDisk) && '
    "(TARGET.Memory >= RequestMemory) && (TARGET.Cpus >= RequestCpus)"
)
FIRST_CLUSTER = 100_000
# The users who have odd jobs in each part of the controller's run, and its length in polls.
PHASES = [0, 1, 0, 50, 0]
POLLS = 5
RUNS = 3

# At the start of each poll it notes what its parent has used so far. Like a schedd, it leaves out
# the clusters that a constraint excludes, and gives only what is asked of those that one names.
TOOL = r"""
import json, os, re, shutil, sys
from pathlib import Path
home, args = Path(os.environ["BENCH"]), " ".join(sys.argv)
def show(name):
    with (home / name).open("rb") as file:
        shutil.copyfileobj(file, sys.stdout.buffer, 1 << 20)
if "-schedd" in args:
    stat = Path(f"/proc/{os.getppid()}/stat").read_text().split()
    status = Path(f"/proc/{os.getppid()}/status").read_text()
    memory = [int(re.search(name + r":\s*(\d+)", status)[1]) / 1024 for name in ("VmRSS", "VmHWM")]
    with (home / "polls").open("a") as polls:
        print(json.dumps([(int(stat[13]) + int(stat[14])) / os.sysconf("SC_CLK_TCK"), *memory]), file=polls)
    print('Name = "schedd.example.org"')
elif "-submitters" in args or "-negotiator" in args:
    pass
elif "condor_status" in args:
    show("slots")
else:
    schedule = json.loads((home / "schedule").read_text())
    users = schedule[min(len((home / "polls").read_text().splitlines()), len(schedule)) - 1]
    named = set(re.findall(r"\(ClusterId \?: \d+\) == (\d+)", args))
    excluded = set(re.findall(r"\(ClusterId \?: -1\) == (\d+)", args))
    if not named:
        show("jobs")
    for user in range(users):
        for file in sorted((home / f"user{user}").glob("*.ad")):
            if file.stem in named:
                show(file.with_suffix(".light"))
            elif not named and file.stem not in excluded:
                show(file)
"""


def expr(text: str) -> str:
    return f"/Expr({text})/"


def series(last: int, link: str, end: str) -> dict[str, object]:
    return {f"aSALT{n}": expr(link.replace("#", f"aSALT{n + 1}") if n < last else end) for n in range(last + 1)}


def odd_attributes() -> list[dict[str, object]]:
    """`Requirements` reads the first of each. The last is an ordinary job."""
    deep: object = "SALT"
    for _ in range(129):
        deep = [deep]
    patterns = " || ".join(rf'regexp("(\\w{{100}}){{100}}SALT{n}", OpSys)' for n in range(2_100))
    return [
        {"classad": {"JobCount": 1_000_000, "JobStatus": 1, "User": "u1@example.org"}},
        {"SALT" + "n" * 513: 1},
        {"Deep": deep},
        series(17, "# + #", "size(TARGET.Machine)"),
        series(3_999, "#", "1"),
        {"Picky": expr(patterns)},
        {"Names": {f"SALT{n}": 1 for n in range(500_000)}},
        {"AccountingGroup": "SALT" + "g" * (1 << 20)},
        {"State": "TX"},
    ]


def prepare(home: Path) -> None:
    slots = pools.slots(POOL, Style(only=frozenset(IN_SLOTS.lower().split())))
    (home / "slots").write_text("".join(ad for ad, _, _ in slots))
    (home / "jobs").write_text("".join(pools.jobs(POOL, Style())))
    (home / "policy").write_text('[control]\ninterval = "1s"\n' + POOL.policy())
    (home / "bin").mkdir()
    for tool in ("condor_status", "condor_q"):
        (home / "bin" / tool).write_text(f"#!{sys.executable} -SE{TOOL}")
        (home / "bin" / tool).chmod(0o755)
    light = {"JobIds": "CLUSTER.0", "JobCount": 1, "JobStatus": 1, "Owner": "SALT", "User": "SALT@example.org"}
    for kind, own in enumerate(odd_attributes()):
        requirements = expr(f"MY.{next(iter(own))} =!= 0 && {SIZED}")
        whole = {**own, **light, "RequestMemory": 1_000, "RequestCpus": 1, "RequestDisk": 1, "Requirements": requirements}
        texts = {"ad": json.dumps([whole], separators=(",", ":")), "light": json.dumps([light])}
        for user in range(max(PHASES)):
            cluster = str(FIRST_CLUSTER + 10 * user + kind)
            (home / f"user{user}").mkdir(exist_ok=True)
            for suffix, text in texts.items():
                text = text.replace("SALT", chr(97 + user // 26) + chr(97 + user % 26)).replace("CLUSTER", cluster)
                (home / f"user{user}" / f"{cluster}.{suffix}").write_text(text + "\n")


def schedule(home: Path, users: list[int]) -> None:
    (home / "schedule").write_text(json.dumps(users))
    (home / "polls").write_text("")


def first_polls(binary: str, home: Path) -> None:
    print(f"{'`plan`, least of three':<28} wall s  CPU s  peak MB")
    expected = None
    for users in sorted(set(PHASES)):
        schedule(home, [users])
        command = [binary, "plan", "--format", "json", "--policy", str(home / "policy")]
        wall, cpu, peak = map(min, zip(*(scale.measure(command, home) for _ in range(RUNS)), strict=True))
        demand = json.loads((home / "out").read_text())["demand"]
        verdicts = {int(it["example"].split(".")[0]): (it["jobs"], it["verdict"]) for it in demand}
        odd = {cluster: verdicts.pop(cluster)[1] for cluster in list(verdicts) if cluster >= FIRST_CLUSTER}
        expected = expected or verdicts
        if verdicts != expected or len(odd) != 9 * users:
            sys.exit(f"with {users} users, the verdicts of the other jobs changed, or an odd job is missing")
        if any((verdict == "unknown") == (cluster % 10 == 8) for cluster, verdict in odd.items()):
            sys.exit(f"with {users} users, an odd job has the wrong verdict: {odd}")
        print(f"{f'{users} users':<28} {wall:6.2f} {cpu:6.2f} {peak:8.0f}", flush=True)


def controller(binary: str, home: Path) -> None:
    schedule(home, [users for users in PHASES for _ in range(POLLS)])
    with (home / "log").open("w") as log:
        command = [binary, "run", "--dry-run", "-v", "--log-format", "json", "--policy", str(home / "policy")]
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log)
        while len((home / "polls").read_text().splitlines()) <= POLLS * len(PHASES):
            if child.poll() is not None:
                sys.exit(f"the controller ended: {(home / 'log').read_text()[-2000:]}")
            time.sleep(0.2)
        child.terminate()
        child.wait()
    marks = [json.loads(line) for line in (home / "polls").read_text().splitlines()]
    lines = (json.loads(line) for line in (home / "log").read_text().splitlines())
    polled = [it["seconds"] for it in (line.get("fields", line) for line in lines) if "slot_ads" in it]
    print(f"\n{'`run`, first and later polls':<28} first poll s  later  first CPU s  later  MB after  peak MB")
    for place, users in enumerate(PHASES):
        start, end = place * POLLS, (place + 1) * POLLS
        cpu = [marks[at + 1][0] - marks[at][0] for at in range(start, end)]
        print(
            f"{f'{users} users':<28} {polled[start]:12.2f} {statistics.median(polled[start + 1 : end]):6.2f} "
            f"{cpu[0]:12.2f} {statistics.median(cpu[1:]):6.2f} {marks[end][1]:9.0f} {marks[end][2]:8.0f}"
        )


def main() -> None:
    binary = str(Path(sys.argv[1] if len(sys.argv) > 1 else "target/release/slotwright").resolve())
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        # In a child, since a process that is started from a large one counts as having been as large.
        if not os.fork():
            prepare(home)
            os._exit(0)
        os.wait()
        os.environ.update(BENCH=folder, PATH=str(home / "bin"))
        first_polls(binary, home)
        controller(binary, home)


if __name__ == "__main__":
    main()
