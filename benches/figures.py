#!/usr/bin/env python3
"""Print the tables of docs/simulation.md.

Usage: benches/figures.py TRACES [BINARY [PART...]]

TRACES is a folder with cerit-2013.csv, ricc-2010.swf.gz and a .nodes.csv for each; a part whose
trace is not there is skipped. PART is one of holds, layouts, sites, knob and speed (default: all).
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

Run = dict[str, Any]

# Seeds and pool sizes. The planner's constants were chosen on (1, 100) and (2, 40).
HOLD_POOLS = [(11, 30), (12, 50), (13, 60), (14, 80), (15, 120)]
LAYOUT_POOLS = [(11, 30), (12, 50)]
# A rival idles no more cores than Slotwright if it is within this much of the pool.
LEEWAY = 0.002


class Bench:
    def __init__(self, traces: Path, binary: str, scratch: Path) -> None:
        self.traces, self.binary, self.scratch = traces, binary, scratch

    def bursts(self, seed: int, nodes: int) -> tuple[Path, Path]:
        trace, pool = self.scratch / f"{seed}-{nodes}.csv", self.scratch / f"{nodes}.csv"
        with trace.open("w") as out:
            script = Path(__file__).with_name("bursts.py")
            subprocess.run([sys.executable, script, str(seed), str(nodes)], stdout=out, check=True)
        pool.write_text(f"count,cpus,memory_mb\n{nodes},32,128000\n")
        return trace, pool

    def simulate(self, files: tuple[Path, Path], mode: str, *more: str) -> list[Run]:
        command = [self.binary, "simulate", "--trace", files[0], "--nodes", files[1], "--mode", mode]
        output = subprocess.run([*command, "--format", "json", *more], stdout=subprocess.PIPE, check=True)
        runs: list[Run] = json.loads(output.stdout)["runs"]
        ours = [run for run in runs if run["strategy"] == "slotwright"]
        if any(run["evictions"] or run["overcommits"] or run["failed_cycles"] for run in ours):
            sys.exit(f"Slotwright did harm on {files[0]}")
        return runs

    def holds(self) -> None:
        row("seed, nodes", "nothing", "best rival", "Slotwright", "ratio", "points lost", header=True)
        for seed, nodes in HOLD_POOLS:
            runs = self.simulate(self.bursts(seed, nodes), "partitionable")
            ours, none = first(runs, "slotwright"), first(runs, "none")
            rival = best_rival(runs, ours) or none
            ratio = f"{wait(ours) / wait(rival):.2f}"
            row(f"{seed}, {nodes}", hours(none), hours(rival), hours(ours), ratio, points(none, ours))

    def layouts(self) -> None:
        row("seed, nodes", "mode", "Slotwright", "core use", "fixed layout", "core use", "ratio", header=True)
        for seed, nodes in LAYOUT_POOLS:
            files = self.bursts(seed, nodes)
            fixed = self.simulate(files, "static", "--strategy", "best-fixed")
            for mode in ["overlay", "static"]:
                ours = self.simulate(files, mode, "--strategy", "slotwright")[0]
                # Where every layout that starts all jobs idles more, the one that idles least stands in.
                rival = best_rival(fixed, ours) or max(filter(starts_all, fixed), key=lambda run: run["core_use"])
                ratio = f"{wait(ours) / wait(rival):.2f}"
                row(f"{seed}, {nodes}", mode, hours(ours), use(ours), hours(rival), use(rival), ratio)

    def sites(self) -> None:
        row("trace", "arrivals", "nothing", "Slotwright", "change", "points lost", header=True)
        both = ["--strategy", "none", "--strategy", "slotwright"]
        cases = [("cerit-2013.csv", [], ["1", "0.75", "1.05", "1.02", "0.98", "0.95", "0.85"])]
        cases += [("ricc-2010.swf.gz", flags, ["1", "0.75"]) for flags in ([], ["--split-wide"])]
        for name, flags, squeezes in cases:
            files = (self.traces / name, self.traces / f"{name.split('.')[0]}.nodes.csv")
            if not files[0].exists():
                print(f"{name} was skipped: it is not in {self.traces}")
                continue
            for squeeze in squeezes:
                none, ours = self.simulate(files, "partitionable", "--squeeze", squeeze, *both, *flags)
                change = f"{wait(ours) / wait(none) - 1:+.1%}"
                row(" ".join([name, *flags]), f"× {squeeze}", hours(none), hours(ours), change, points(none, ours))

    def knob(self) -> None:
        row("urgency", "large jobs' wait", "core use", header=True)
        flags = [word for urgency in ["0.1", "0.3", "1", "100"] for word in ["--urgency", urgency]]
        runs = self.simulate(self.bursts(12, 50), "partitionable", "--strategy", "slotwright", *flags)
        for run in sorted(runs, key=lambda run: run["settings"]["urgency"]):
            row(f"{run['settings']['urgency']:g}", hours(run), use(run))

    def speed(self) -> None:
        row("on 100 nodes", "runs", "wall s", "CPU s", header=True)
        files = self.bursts(1, 100)
        for title, flags in [("Slotwright alone", ["--strategy", "slotwright"]), ("every strategy", [])]:
            started, before = time.perf_counter(), cpu_seconds()
            runs = self.simulate(files, "partitionable", *flags)
            row(title, str(len(runs)), f"{time.perf_counter() - started:.0f}", f"{cpu_seconds() - before:.0f}")


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def first(runs: list[Run], strategy: str) -> Run:
    return next(run for run in runs if run["strategy"] == strategy)


def starts_all(run: Run) -> bool:
    return not run["unstarted"]


def best_rival(runs: list[Run], ours: Run) -> Run | None:
    rivals = [run for run in runs if run["strategy"] != "slotwright"]
    return min((run for run in rivals if run["core_use"] >= ours["core_use"] - LEEWAY), key=wait, default=None)


def wait(run: Run) -> float:
    return float(run["wait"]["large"]["mean_s"])


def hours(run: Run) -> str:
    return f"{wait(run) / 3600:.2f} h" if wait(run) >= 600 else f"{wait(run):.0f} s"


def use(run: Run) -> str:
    return f"{run['core_use']:.1%}"


def points(none: Run, ours: Run) -> str:
    return f"{100 * (none['core_use'] - ours['core_use']):.2f}"


def row(*cells: str, header: bool = False) -> None:
    rule = "\n|" + " --- |" * len(cells) if header else ""
    print("\n" * header + "| " + " | ".join(cells) + " |" + rule, flush=True)


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    binary = sys.argv[2] if len(sys.argv) > 2 else "target/release/slotwright"
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(sys.argv[1]), binary, Path(scratch))
        for part in sys.argv[3:] or ["holds", "layouts", "sites", "knob", "speed"]:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
