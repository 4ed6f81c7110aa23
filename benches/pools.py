"""Large seeded pools of whole ads, in which each node, slot and job has its own values."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from templates import Style, Template, attributes

# Cores and MB. No kind's memory is a multiple of a type's.
KINDS = [(8, 32_100), (16, 64_300), (24, 96_500), (32, 128_700), (64, 257_400)]
TYPES = [(1, 4_000), (1, 8_100), (2, 8_100), (2, 16_200), (4, 16_200), (4, 32_000), (8, 32_000), (8, 64_000)]
CLUSTERS = 2_000
SLOTS_A_NODE = 20
RACKS = 30
DESKTOP_START = '(TARGET.Owner == "$keeper") || ((KeyboardIdle > 15 * 60) && ((LoadAvg - CondorLoadAvg) <= 0.3))'
# Each slot and each cluster changes at one of so many polls.
TURNS = 100

Values = dict[str, object]


@dataclass(frozen=True)
class Pool:
    about: str = ""
    mode: str = "static"
    nodes: int = 10_000
    desktops: bool = False
    jobs_a_node: int = 20
    # One ad for each class, with a JobCount, as a live poll gets them.
    grouped: bool = False
    # What the jobs add to their Requirements, if anything, and whether only one job does.
    clause: str = ""
    lone: bool = False
    # Every four jobs have a RequestDisk of their own.
    disks: bool = False
    now: int = 1_800_000_000

    @property
    def clusters(self) -> int:
        return min(CLUSTERS, self.nodes * self.jobs_a_node)

    @property
    def jobs(self) -> int:
        return self.nodes * self.jobs_a_node // self.clusters * self.clusters

    def of_slots(self) -> "Pool":
        """Equal for pools that have the same slots."""
        mode = "partitionable" if self.mode == "partitionable" else "static"
        return Pool(mode=mode, nodes=self.nodes, desktops=self.desktops, now=self.now)

    def of_jobs(self) -> "Pool":
        """Equal for pools that have the same jobs."""
        return replace(self, about="", mode="static", desktops=False)

    def policy(self) -> str:
        types = (f'[[slot_type]]\nname = "c{c}m{m}"\ncpus = {c}\nmemory = {m}\n' for c, m in TYPES)
        return "".join(types) + f'[[group]]\nname = "all"\nmode = "{self.mode}"\n'


def host(node: int) -> str:
    return f"n{node:05}.example.org"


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


def node_values(rng: random.Random, node: int, slots: int, now: int) -> Values:
    cores, memory = KINDS[node % len(KINDS)]
    age, load, disk = rng.randrange(200_000, 5_000_000), rng.uniform(0, cores), rng.randrange(880 << 20, 900 << 20)
    return {
        "machine": host(node), "ip": f"10.0.{node // 250}.{node % 250}", "mac": rng.randbytes(6).hex(":"),
        "socket": f"startd_{rng.randrange(1000, 9000)}_{rng.randbytes(2).hex()}", "keeper": f"u{node}",
        "rack": rng.randrange(RACKS), "cores": cores, "total_memory": memory, "slots": slots,
        "total_disk": disk, "detected_disk": disk + (30 << 20), "swap": memory * 1024 + rng.randrange(1 << 20),
        "cache": 512 << node % 2, "model": node % len(KINDS), "kflops": rng.randrange(10**6, 2 * 10**6),
        "mips": rng.randrange(20_000, 40_000), "age": age, "booted": now - age, "benchmarked": now - age + 30,
        "starts": rng.randrange(50_000), "claims": rng.randrange(9_000), "recent_starts": rng.randrange(20),
        "duty": rng.random() / 100, "recent_duty": rng.random() / 100, "self_cpu": rng.random(),
        "self_image": rng.randrange(30_000, 60_000), "self_resident": rng.randrange(20_000, 30_000),
        "sessions": rng.randrange(200), "monitored": now - rng.randrange(240), "console_idle": age,
        "badput": rng.randrange(10**6), "drained": now + rng.randrange(600, 900),
        "total_load": f"{load + 0.1:.2f}", "total_own_load": f"{load:.2f}",
    }  # fmt: skip


def slot_values(rng: random.Random, pool: Pool, size: tuple[int, int, int], claimed: bool, run_s: int) -> Values:
    """Of a slot that has been in its state for `run_s`."""
    draw = rng.random
    cores, memory, disk = size
    own = cores * draw() * claimed
    # Somebody is at one desktop slot in five.
    in_use = pool.desktops and not claimed and draw() < 0.2
    updates, pid, job_s = int(draw() * 20_000), int(draw() * 4e6), int(draw() * run_s)
    return {
        "cpus": cores, "memory": memory, "disk": disk, "slot_cpus": cores, "slot_memory": memory, "slot_disk": disk,
        "type_id": 1 + TYPES.index(size[:2]) if pool.mode != "partitionable" else 1,
        "state": "Claimed" if claimed else "Unclaimed", "activity": "Busy" if claimed else "Idle",
        "since": pool.now - run_s, "active_since": pool.now - (job_s if claimed else run_s),
        "heard": pool.now - int(draw() * min(4, job_s)),
        "own_load": f"{own:.6f}", "load": f"{own + draw() * (1 if in_use else 0.25):.6f}",
        "keyboard_idle": int(draw() * 1_800) if in_use else 1_000 + int(draw() * 200_000),
        "updates": updates + 1, "sequenced": updates, "pids": claimed * (1 + pid % 4),
        "owner_s": pid % 9, "unclaimed_s": int(draw() * 1e5), "busy_s": run_s + int(draw() * 1e5),
        "user": f"u{int(draw() * 20)}@example.org", "job": f"{10_000 + int(draw() * 5_000)}.{int(draw() * 500)}",
        "submitted": pool.now - run_s - int(draw() * 86_400), "claim_s": run_s, "job_s": job_s,
        "usage": own * 0.99, "disk_usage": int(draw() * 1e6), "executable": int(draw() * 5_000),
        "image": int(draw() * memory * 1024), "resident": int(draw() * memory * 512),
        "starter_pid": pid, "job_pid": pid + 2,
    }  # fmt: skip


def parent_values(rng: random.Random, pool: Pool, node: Values, children: list[Values], style: Style) -> Values:
    def listed(key: str, form: str = "{}") -> str:
        return ",".join(form.format(child[key]) for child in children)

    def repeated(text: str) -> str:
        return ",".join([text] * len(children))

    whole = {"cpus": node["cores"], "memory": node["total_memory"], "disk": node["total_disk"]}
    return {
        **slot_values(rng, pool, (*TYPES[0], 0), False, 9_000), "label": 1, "slot_id": 1, "children": len(children),
        **{f"slot_{key}": total for key, total in whole.items()},
        **{key: total - sum(child[key] for child in children) for key, total in whole.items()},
        **{f"child_{key}": listed(key) for key in (*whole, "since")},
        "child_ids": listed("child_id"), "child_users": listed("user", '"{}"'),
        "child_names": listed("label", f'"slot{{}}@{node["machine"]}"'),
        "child_groups": repeated("null" if style.json else "undefined"), "child_zeros": repeated("0"),
        "child_ranks": repeated("0.0"), "child_states": repeated('"Claimed"'), "child_activities": repeated('"Busy"'),
    }  # fmt: skip


def slots(pool: Pool, style: Style, polls: int = 0) -> Iterator[tuple[str, int, str]]:
    """Each slot's ad, the poll at which it changes, and its ad from then on, if that is within `polls`.

    A static slot changes by starting or ending a job, and a dynamic one by starting another.
    """
    rng, later, carved = random.Random(1), random.Random(3), pool.mode == "partitionable"
    start = {"Start": DESKTOP_START} if pool.desktops else {}
    parts = [["partitionable"], ["claimed", "dynamic"]] if carved else [[], ["claimed"]]
    templates = [Template(attributes("slot", *names) | start, style) for names in parts]
    owed = 0
    for node in range(pool.nodes):
        cores, memory = KINDS[node % len(KINDS)]
        # The larger nodes make up for the slots that the smaller ones cannot have.
        owed += SLOTS_A_NODE - carved
        sizes = carve(rng, cores, memory, owed)
        owed -= len(sizes)
        busy = 0 if rng.random() < 0.1 else rng.uniform(0.3, 1)
        common = node_values(rng, node, len(sizes) + carved, pool.now)
        forms = [template.shared(common) for template in templates]
        ads, children = [], []
        for number, size in enumerate(sizes, 1):
            claimed = carved or rng.random() < busy
            share = (*size, int(rng.uniform(1, 8) * 1024) << 10 if carved else common["total_disk"] * size[0] // cores)
            name = {"label": f"1_{number}" if carved else number, "slot_id": 1 if carved else number, "child_id": number}
            children.append(slot_values(rng, pool, share, claimed, min(int(rng.expovariate(1 / 7_200)), 10**5)) | name)
            turn, then = 1 + int(rng.random() * TURNS), carved or not claimed
            changed = forms[then] % (slot_values(later, pool, share, then, 0) | name) if turn < polls else ""
            ads.append((forms[claimed] % children[-1], turn, changed))
        if carved:
            yield forms[0] % parent_values(rng, pool, common, children, style), TURNS, ""
        yield from ads


def job_template(pool: Pool, style: Style) -> Template:
    values = attributes("job")
    if pool.grouped:
        # A schedd adds what the attributes that it groups by refer to.
        wanted = style.only or {"user", "jobstatus", "jobuniverse", "qdate", "servertime", "mytype", "requirements"}
        read = re.findall(r"\w+", " ".join(value for name, value in values.items() if name.lower() in wanted))
        counts = {"JobCount": "$count", "JobIds": '"$cluster.$proc ... $cluster.$last"'}
        values |= counts
        style = replace(style, only=frozenset(name.lower() for name in (*wanted, *counts, *set(read) & set(values))))
    return Template(values, style)


def jobs(pool: Pool, style: Style, poll: int = 0) -> Iterator[str]:
    """The queue. At each `poll`, one cluster in a hundred gives way to a new one."""
    template, each = job_template(pool, style), pool.jobs // pool.clusters
    for place in range(pool.clusters):
        cluster = 1 + place + pool.clusters * (place % TURNS < poll)
        rng = random.Random(cluster)
        cores, memory = rng.choice(TYPES)
        clause = pool.clause.format(rack=rng.randrange(RACKS), any=host(rng.randrange(pool.nodes)), one=host(7))
        clause = style.escaped(f"({clause}) && ") if clause else ""
        common = {
            "cluster": cluster, "owner": f"u{cluster % 200}", "now": pool.now, "executable": rng.randrange(5_000),
            "queued": pool.now - rng.randrange(600, 86_400), "cpus": cores, "memory": memory - cluster // 200 * 50 - 1,
        }  # fmt: skip
        form = template.shared(common)
        odd = pool.lone and place == pool.clusters // 2
        firsts = range(0, each, 4) if pool.disks else [0, 1][: min(each, 1 + odd)]
        firsts = list(firsts if pool.grouped else range(each))
        for proc, end in zip(firsts, [*firsts[1:], each], strict=True):
            kind, size = (place * each + proc) // 4 * pool.disks, int(rng.random() * 500_000)
            yield form % {
                "proc": proc, "last": end - 1, "count": end - proc if pool.grouped else each,
                "clause": clause if not pool.lone or (odd and proc == 0) else "",
                "disk": 1_000_000 + kind * 600, "autocluster": kind or cluster,
                "sample": f"{rng.getrandbits(32):08x}", "seed": rng.getrandbits(30),
                "input_kb": size, "input_mb": size >> 10,
            }  # fmt: skip
