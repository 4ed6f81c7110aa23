#!/usr/bin/env python3
"""Print the simulated tables of docs/results.md.

    benches/figures.py TRACES                                  every part, with six replicas
    benches/figures.py TRACES --part logs --trace hpc2n --replicas 3 --strategy slotwright

TRACES is a folder in which each trace is NAME.csv or NAME.csv.gz, beside NAME.nodes.csv. A trace
that is not there is skipped, but for `bursts`, which is made here.
"""

import argparse
import csv
import gzip
import hashlib
import json
import math
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

LOGS = ["cerit-2013", "cerit-full", "hpc2n", "meta2009", "ricc"]
BACKLOGS = ["bursts", "wlcg", "gpu", "hpc2n-backlog", "meta2009-backlog"]
PARTS = ["logs", "backlogs", "quotas", "static", "shapes", "forecasts"]
RIVALS = ["defrag", "counter", "queue-drain"]
WAITS = ["large", "small", "all", "per_user", "max"]
# A rival idles no more cores than Slotwright if it is within this much of the pool.
LEEWAY = 0.002
DAY = 86_400
# The negotiator that the first release simulated.
FIRST_NEGOTIATOR = "CONSUMPTION_POLICY = true\n"


class Bench:
    def __init__(self, options, scratch):
        self.options, self.scratch, self.writing = options, scratch, threading.Lock()

    def write(self, name, text):
        """A name always has the same text, and another thread's run may be reading it."""
        with self.writing:
            if not (self.scratch / name).exists():
                (self.scratch / name).write_text(text)
        return self.scratch / name

    def files(self, name):
        """The trace and its nodes."""
        if name == "bursts":
            return self.bursts(1, 100, 14)
        traces = [self.options.traces / f"{name}{end}" for end in (".csv", ".csv.gz")]
        return next(filter(Path.exists, traces), None), self.options.traces / f"{name}.nodes.csv"

    def bursts(self, seed, nodes, days):
        script = [sys.executable, Path(__file__).with_name("bursts.py"), *map(str, (seed, nodes, days))]
        trace = self.scratch / f"bursts-{seed}-{nodes}-{days}.csv"
        if not trace.exists():
            trace.write_bytes(subprocess.run(script, stdout=subprocess.PIPE, check=True).stdout)
        return trace, self.write(f"nodes-{nodes}.csv", f"count,cpus,memory_mb\n{nodes},32,128000\n")

    def chosen(self, names):
        for name in names:
            if self.options.trace and name not in self.options.trace:
                continue
            if (files := self.files(name))[0]:
                yield name, files
            else:
                print(f"{name} was skipped: it is not in {self.options.traces}", file=sys.stderr)

    def command(self, files, strategies, mode="partitionable", replicas=None, config=None):
        """Today's arguments. The first release takes them too, with one replica and no config."""
        words = ["--trace", files[0], "--nodes", files[1], "--mode", mode, "--format", "json"]
        words += [word for it in strategies for word in ("--strategy", it)]
        if (replicas := replicas or self.options.replicas) > 1:
            words += ["--replicas", str(replicas)]
        if config:
            words += ["--negotiator-config", self.write(f"{digest([config])}.conf", config)]
        return words

    def today(self, files, strategies, **more):
        policy = ["--policy", self.options.policy] if self.options.policy else []
        runs = simulate(self.options.binary, self.command(files, strategies, **more) + policy)
        for run in runs:
            if run["strategy"] == "slotwright" and any(run[it] for it in ("evictions", "overcommits", "failed_cycles")):
                sys.exit(f"Slotwright did harm on {files[0]}: {json.dumps(run)[:300]}")
        return runs

    def cached(self, key, work):
        """The key must cover all that the result depends on. A path in it stands for the file's content."""
        if not self.options.cache:
            return work()
        file = self.options.cache / f"{digest(key)}.json"
        if not file.exists():
            self.options.cache.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(work()))
        return json.loads(file.read_text())

    def rivals(self, files, strategies, none, **more):
        """Today's `none` is in the key, so that a change to the simulator makes the cache stale."""
        words = self.command(files, strategies, **more)
        witness = [[it["core_use"], it["wait"]["small"]] for it in none["replicas"]]
        key = [*words, json.dumps(witness), self.options.policy or ""]
        runs = self.cached(key, lambda: self.today(files, strategies, **more))
        return [run for run in runs if run["strategy"] != "none"]

    def logs(self):
        """Each wait as a multiple of that with no controller, pooled as a geometric mean."""
        strategies = self.options.strategy or ["slotwright", "greedy", *RIVALS]
        heading = ["trace", "strategy", "large", "small", "all", "users", "longest", "core use, points"]
        row(*heading, header=True)
        pooled, wall_s, cpu_s = {}, 0.0, 0.0
        timed = ["none", "slotwright"] if "slotwright" in strategies else ["none"]
        for name, files in self.chosen(LOGS):
            began = time.perf_counter(), cpu_seconds()
            none, *ours = self.today(files, timed)
            wall_s, cpu_s = wall_s + time.perf_counter() - began[0], cpu_s + cpu_seconds() - began[1]
            for strategy in strategies:
                if strategy == "slotwright":
                    shown = {strategy: ours[0]}
                elif strategy == "greedy":
                    shown = {strategy: self.today(files, ["none", strategy])[1]}
                else:
                    # A rival has its best setting for each trace, chosen in hindsight and at any cost.
                    runs = self.rivals(files, ["none", strategy], none)
                    shown = {f"{strategy}, best for {it}": min(runs, key=partial(wait, which=it)) for it in ("large", "all")}
                for title, run in shown.items():
                    pairs = list(zip(run["replicas"], none["replicas"], strict=True))
                    pooled.setdefault(title, []).append(pairs)
                    row(name, title, *against([pairs]))
        for strategy, traces in pooled.items():
            row("**pooled**", strategy, *against(traces))
        print(f"\n{' and '.join(timed)} took {wall_s:.0f} s, and {cpu_s:.0f} s of CPU time.")

    def backlogs(self):
        """Against the first release. Both binaries replay the same shifted files.

        The first release simulated another negotiator, so under the stock one each release's wait
        is first divided by its own `none`. As a check, today's controller can be run under the
        first one, where the waits are divided as they are. The last column compares the two `none`s.
        """
        heading = ["trace", "negotiator", "large", "small", "large, first release", "large, ratio"]
        row(*heading, "more idle, points", "`none`, ratio", header=True)
        for name, files in self.chosen(BACKLOGS):
            replicas = [(self.shifted(files[0], it), files[1]) for it in range(self.options.replicas)]
            first = in_parallel(self.first_release, replicas)
            for title in self.options.negotiator or ["stock"]:
                config = FIRST_NEGOTIATOR if title == "first" else None
                play = partial(self.today, strategies=["none", "slotwright"], replicas=1, config=config)
                now = in_parallel(play, replicas)
                cells = [hours(statistics.mean(wait(it[1], size) for it in now)) for size in ("large", "small")]
                if None in first:
                    row(name, title, *cells, *["needs --first-release"] * 4)
                    continue
                pairs = list(zip(now, first, strict=True))
                none = [wait(new[0]) / wait(old[0]) for new, old in pairs]
                large = [wait(new[1]) / wait(old[1]) for new, old in pairs]
                if title == "stock":
                    large = [ours / theirs for ours, theirs in zip(large, none, strict=True)]
                idle = statistics.mean(lost(new) - lost(old) for new, old in pairs)
                was = hours(statistics.mean(wait(it[1]) for it in first))
                row(name, title, *cells, was, ratio([large]), f"{100 * idle:+.2f}", ratio([none]))

    def first_release(self, files):
        words = self.command(files, ["none", "slotwright"], replicas=1)
        key, cache = ["first release", *words], self.options.cache
        if self.options.first_release or (cache and (cache / f"{digest(key)}.json").exists()):
            return self.cached(key, lambda: simulate(self.options.first_release, words))
        return None

    def shifted(self, trace, replica):
        """As `--replicas` makes one, which the first release cannot."""
        if replica == 0:
            return trace
        jobs, draw = read(trace), random.Random(replica)
        most = min(DAY, max(int(job["submit"]) for job in jobs) // 10)
        shifts = {user: draw.randint(0, most) for user in sorted({job["user"] for job in jobs})}
        for job in jobs:
            job["submit"] = int(job["submit"]) + shifts[job["user"]]
        return self.save(f"shifted-{replica}.csv", jobs)

    def save(self, name, jobs):
        with (self.scratch / name).open("w", newline="") as out:
            writer = csv.DictWriter(out, jobs[0])
            writer.writeheader()
            writer.writerows(jobs)
        return self.scratch / name

    def quotas(self):
        """Each of `wlcg`'s users is a group, whose quota is its part of the trace's work."""
        for _, (trace, nodes) in self.chosen(["wlcg"]):
            jobs, work = read(trace), Counter()
            for job in jobs:
                job["group"] = job["user"]
                work[job["user"]] += int(job["runtime"]) * int(job["cpus"])
            config = f"GROUP_NAMES = {', '.join(work)}\n"
            config += "".join(f"GROUP_QUOTA_DYNAMIC_{it} = {work[it] / work.total():.4f}\n" for it in work)
            files = self.save("groups.csv", jobs), nodes
            heading = ["surplus", "group", "quota", "held over quota: none", "Slotwright", "backlog, days"]
            row(*heading, header=True)
            for surplus in ("false", "true"):
                none, ours = self.today(files, ["none", "slotwright"], config=f"{config}GROUP_ACCEPT_SURPLUS = {surplus}\n")
                for was, group in zip(none["groups"], ours["groups"], strict=True):
                    held = [f"{it['held_cores'] / it['quota_cores']:.2f}" if it["backlog_s"] else "-" for it in (was, group)]
                    row(surplus, group["name"], f"{group['quota_cores']:.0f}", *held, f"{group['backlog_s'] / DAY:.1f}")

    def static(self):
        """Against the best fixed layout in hindsight that idles as few cores."""
        for _, files in self.chosen(["bursts"]):
            row("mode", "large", "small", "core use", "fixed: large", "small", "core use", "ratio", header=True)
            for mode in self.options.mode or ["static"]:
                none, ours = self.today(files, ["none", "slotwright"], mode=mode)
                layouts = self.rivals(files, ["best-fixed"], none, mode=mode)
                # A layout that never starts some jobs has no true wait.
                fixed = best([run for run in layouts if not run["unstarted"]] or layouts, ours)
                cells = [it for run in (ours, fixed) for it in (hours(wait(run)), hours(wait(run, "small")), use(run))]
                pairs = zip(ours["replicas"], fixed["replicas"], strict=True)
                row(mode, *cells, ratio([[wait(new) / wait(old) for new, old in pairs]]))

    def shapes(self):
        """The CPU time of one run, on a trace as it is and with every job's memory changed."""
        row("trace", "shapes", "CPU s", "shapes", "CPU s", "ratio", header=True)
        for name, (trace, nodes) in [(f"load {it:.2f}", self.five_shapes(it)) for it in (0.75, 0.95)]:
            jobs, cells, seconds = read(trace), [], []
            for vary in (False, True):
                counts = Counter()
                for job in jobs if vary else []:
                    # Up to a tenth less or more, in turn, so that the load stays the same.
                    memory = int(job["memory_mb"])
                    step = counts[memory] // 2 % (memory // 10 + 1)
                    job["memory_mb"] = memory + (step if counts[memory] % 2 else -step)
                    counts[memory] += 1
                files, began = (self.save("shapes.csv", jobs), nodes), cpu_seconds()
                self.today(files, ["slotwright"], replicas=1)
                seconds.append(cpu_seconds() - began)
                cells += [str(len({(job["cpus"], job["memory_mb"]) for job in jobs})), f"{seconds[-1]:.1f}"]
            row(name, *cells, f"{seconds[1] / seconds[0]:.1f}")

    def forecasts(self):
        """No job waits long enough to get room, so the controller only watches and learns."""
        watch = self.write("watch.toml", '[control]\nmin_wait = "1000d"\n')
        row("trace", "error: learnt", "declared limit", "known", "overran", header=True)
        for name, files in self.chosen(LOGS):
            (run,) = simulate(self.options.binary, [*self.command(files, ["slotwright"], replicas=1), "--policy", watch])
            forms = {"error": "{:.1f}", "limit_error": "{:.1f}", "known": "{:.0%}", "overran": "{:.0%}"}
            row(name, *("-" if (it := run["forecasts"][key]) is None else form.format(it) for key, form in forms.items()))

    def five_shapes(self, load):
        """20,000 jobs of ten users, which ask for this part of the memory of 20 nodes."""
        shapes = [(1, 3500)] * 28 + [(1, 16_000), (1, 32_000), (8, 32_000), (4, 64_000)]
        work = statistics.mean(memory for _, memory in shapes) * 4000 * math.exp(0.5)
        draw, now, jobs = random.Random(1), 0.0, []
        for _ in range(20_000):
            (cpus, memory), runtime = draw.choice(shapes), round(draw.lognormvariate(math.log(4000), 1))
            user = draw.randrange(10)
            jobs.append({"submit": int(now), "runtime": runtime, "cpus": cpus, "memory_mb": memory, "user": user})
            now += draw.expovariate(load * 20 * 128_000 / work)
        return self.save(f"five-{load}.csv", jobs), self.write("twenty.csv", "count,cpus,memory_mb\n20,32,128000\n")


def simulate(binary, words):
    return json.loads(subprocess.run([binary, "simulate", *words], stdout=subprocess.PIPE, check=True).stdout)["runs"]


def in_parallel(work, items):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(work, items))


def read(trace):
    with (gzip.open if trace.suffix == ".gz" else open)(trace, "rt", newline="") as file:
        return list(csv.DictReader(file))


def digest(key):
    parts = (it.read_bytes() if isinstance(it, Path) else it.encode() for it in key)
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:24]


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def best(runs, ours):
    """The kindest to large jobs of those that idle no more cores, or else the one that idles least."""
    thrifty = [run for run in runs if run["core_use"] >= ours["core_use"] - LEEWAY]
    return min(thrifty, key=wait) if thrifty else max(runs, key=lambda run: run["core_use"])


def wait(run, which="large"):
    waits = run["wait"]
    keys = {"per_user": "per_user_mean_s", "max": "max_s"}
    return max(1.0, waits[keys[which]] if which in keys else waits[which]["mean_s"])


def lost(runs):
    return runs[0]["core_use"] - runs[1]["core_use"]


def against(traces):
    """For each trace, the pairs of a replica under some strategy and the same with none."""
    cells = [ratio([[wait(run, it) / wait(none, it) for run, none in pairs] for pairs in traces]) for it in WAITS]
    points = statistics.mean(run["core_use"] - none["core_use"] for pairs in traces for run, none in pairs)
    return [*cells, f"{100 * points:+.2f}"]


def ratio(traces):
    """The geometric mean of each trace's ratios, with a 95% interval for these very traces."""
    logs = [[math.log(it) for it in ratios] for ratios in traces]
    mean, replicas = statistics.mean(map(statistics.mean, logs)), len(logs[0])
    if replicas < 2:
        return f"{math.exp(mean):.2f}"
    error = math.sqrt(sum(statistics.variance(it) / replicas for it in logs)) / len(logs)
    # Student's t for one trace's replicas, which errs on the wide side for several traces.
    x = 1 / (replicas - 1)
    student = {2: 12.706, 3: 4.303, 4: 3.182}.get(replicas, 1.960 + x * (2.372 + x * (2.823 + x * 2.556)))
    low, high = (math.exp(mean + sign * student * error) for sign in (-1, 1))
    return f"{math.exp(mean):.2f} ({low:.2f}-{high:.2f})"


def hours(seconds):
    return f"{seconds / 3600:.2f} h"


def use(run):
    return f"{run['core_use']:.1%}"


def row(*cells, header=False):
    rule = "\n|" + " --- |" * len(cells) if header else ""
    print("\n" * header + "| " + " | ".join(cells) + " |" + rule, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    option = parser.add_argument
    option("traces", type=Path, metavar="TRACES")
    option("binary", nargs="?", default="target/release/slotwright", metavar="BINARY")
    option("--part", action="append", choices=PARTS, help="only this table; may be repeated")
    option("--trace", action="append", choices=LOGS + BACKLOGS, help="only this trace; may be repeated")
    option("--strategy", action="append", choices=["slotwright", "greedy", *RIVALS], help="in `logs`, only this one")
    option("--negotiator", action="append", choices=["first", "stock"], help="in `backlogs`; default: stock")
    option("--mode", action="append", choices=["static", "overlay"], help="in `static`, this mode")
    option("--replicas", type=int, default=6, choices=range(1, 101), metavar="N", help="default: 6")
    option("--policy", type=Path, help="in place of the default policy")
    option("--first-release", metavar="BINARY", help="a build of the first release, unless its runs are cached")
    option("--cache", type=Path, metavar="FOLDER", help="keeps the runs that do not depend on today's planner")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        for part in options.part or PARTS:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
