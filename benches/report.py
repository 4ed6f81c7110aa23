#!/usr/bin/env python3
"""Time `report` on a simulated month of a large pool, and check its counts against the simulator's.

    benches/report.py BINARY [--nodes N] [--days N] [--keep FOLDER]

The peer is Python's own JSON parser, which only reads the same ledger.
"""

import argparse
import json
import math
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CORES, MEMORY_MB, LOAD = 8, 32_000, 0.9
# Each kind of job: its share of all jobs, its cores, its memory, and its median run time in seconds.
KINDS = [(0.60, 1, 3000, 14_400), (0.35, 1, 2000, 600), (0.03, 8, 16_000, 14_400), (0.02, 1, 24_000, 14_400)]
USERS_OF_A_KIND, SIGMA = 5, 0.6


def write_trace(path, nodes, days):
    """Jobs come in batches. None is shorter than two polls, so that a controller can see each."""
    work = sum(share * max(cpus / CORES, memory / MEMORY_MB) * median for share, cpus, memory, median in KINDS)
    rate = LOAD * nodes / (work * math.exp(SIGMA**2 / 2))
    draw, now = random.Random(1), 0.0
    with path.open("w") as out:
        out.write("submit,runtime,cpus,memory_mb,user\n")
        while now < days * 86_400:
            kind = draw.choices(range(len(KINDS)), [it[0] for it in KINDS])[0]
            (_, cpus, memory, median), user = KINDS[kind], f"user{kind}{draw.randrange(USERS_OF_A_KIND)}"
            count = draw.randint(1, max(1, nodes // 3))
            for _ in range(count):
                out.write(f"{now:.0f},{max(60, draw.lognormvariate(math.log(median), SIGMA)):.0f},{cpus},{memory},{user}\n")
            now += draw.expovariate(rate / count)


def timed(work):
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def measure(options, folder):
    def run(*words):
        words = [options.binary, *words, "--state-dir", folder / "state", "--format", "json"]
        return json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout)

    write_trace(folder / "trace.csv", options.nodes, options.days)
    (folder / "nodes.csv").write_text(f"count,cpus,memory_mb\n{options.nodes},{CORES},{MEMORY_MB}\n")
    files = ["--trace", folder / "trace.csv", "--nodes", folder / "nodes.csv"]
    simulated = run("simulate", *files, "--mode", "partitionable", "--strategy", "slotwright")
    report, took = timed(lambda: run("report", "--report", folder / "report.html"))
    ledger = sorted((folder / "state/ledger").iterdir())
    records, peer = timed(lambda: [json.loads(line) for it in ledger for line in it.read_text().splitlines()])
    megabytes = sum(it.stat().st_size for it in ledger) / 2**20
    print(f"{simulated['trace']['jobs']:,} jobs gave {len(records):,} records, in {megabytes:.0f} MB.")
    print(f"`report` took {took:.2f} s with its page, and Python {peer:.2f} s to parse them.")
    counts = {key: (report[key], simulated["runs"][0][key]) for key in ("jobs_served", "jobs_backfilled")}
    for key, (ours, true) in counts.items():
        print(f"{key}: {ours:,} in the report, and {true:,} in the simulator.")
    return all(ours == true for ours, true in counts.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", metavar="BINARY")
    parser.add_argument("--nodes", type=int, default=1000, metavar="N", help="default: 1000")
    parser.add_argument("--days", type=int, default=30, metavar="N", help="default: 30")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder for the ledger and the page")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        if not measure(options, folder):
            sys.exit("the counts differ")


if __name__ == "__main__":
    main()
