"""Stands in for `condor_status` and `condor_q` in a pool where 1% of the ads change at each poll.

Like the daemons, it gives only the attributes that are asked for, and groups the jobs.
"""

import hashlib
import json
import mmap
import os
import sys
from dataclasses import asdict, replace
from pathlib import Path

import pools
from templates import Style


def install(home: Path, pool: pools.Pool, polls: int) -> dict[str, str]:
    """Returns the environment in which the tools are these."""
    (home / "bin").mkdir(exist_ok=True)
    for tool in ("condor_status", "condor_q"):
        folder = str(Path(__file__).resolve().parent)
        script = f"#!{sys.executable} -SEB\nimport sys\nsys.path.insert(0, {folder!r})\nimport stand_in\nstand_in.main()\n"
        (home / "bin" / tool).write_text(script)
        (home / "bin" / tool).chmod(0o755)
    (home / "pool").write_text(json.dumps([asdict(pool), polls]))
    (home / "polls").write_text("")
    return {"BENCH": str(home), "PATH": str(home / "bin")}


def show_slots(home: Path, pool: pools.Pool, style: Style, poll: int, polls: int) -> None:
    """The reply is made once, with a list of the changes to splice into it."""
    key = hashlib.sha256(repr((pool.of_slots(), sorted(style.only or []))).encode()).hexdigest()
    reply, changes = home / f"{key}.json", home / f"{key}.changes"
    if not changes.exists():
        found, at = [], 0
        with reply.open("w") as out:
            for ad, turn, changed in pools.slots(pool, style, polls):
                at += out.write(",\n" if at else "[\n") + out.write(ad)
                if changed:
                    found.append((at - len(ad), at, turn, changed))
            out.write("]\n")
        changes.write_text(json.dumps(found))
    with reply.open("rb") as file:
        text, at = memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)), 0
    for start, end, turn, changed in json.loads(changes.read_text()):
        if turn <= poll:
            sys.stdout.buffer.writelines([text[at:start], changed.encode()])
            at = end
    sys.stdout.buffer.write(text[at:])


def main() -> None:
    home, args = Path(os.environ["BENCH"]), sys.argv
    fields, polls = json.loads((home / "pool").read_text())
    pool, poll = pools.Pool(**fields), (home / "polls").stat().st_size - 1
    only = frozenset(args[args.index("-attributes") + 1].lower().split(",")) if "-attributes" in args else None
    style = Style(json=True, only=only)
    if "-schedd" in args:
        # Each poll starts with this.
        (home / "polls").write_text("." * (poll + 2))
        print('Name = "ap.example.org"')
    elif args[0].endswith("condor_q"):
        sys.stdout.writelines(style.document(pools.jobs(replace(pool, grouped="-group-by" in args), style, poll)))
    elif "-submitters" not in args and "-negotiator" not in args:
        show_slots(home, pool, style, poll, polls)
