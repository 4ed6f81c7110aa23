"""Prints ads as HTCondor's tools do, from the templates in `ads/`."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parent / "ads"
PLACE = re.compile(r"\$(\$|[a-z_]+)")
# What JSON has a word of its own for: a string, a number, a truth value or a list of those.
LITERAL = re.compile(r'"(\\.|[^"\\])*"|-?[\d.]+|\$[a-z_]+(\.0)?|true|false|\{ \$[a-z_]+ \}')


def attributes(*names: str) -> dict[str, str]:
    """Those of the named templates. A later one overrides an earlier."""
    lines = (line for name in names for line in (FOLDER / f"{name}.ad").read_text().splitlines())
    return dict(line.split(" = ", 1) for line in lines if not line.startswith("#"))


@dataclass(frozen=True)
class Style:
    json: bool = False
    # The attributes to print, in lower case, as with `-attributes`. None is all of them.
    only: frozenset[str] | None = None

    def escaped(self, part: str) -> str:
        """Part of an expression, as it must be given for a `$name`."""
        return json.dumps(part)[1:-1] if self.json else part

    def member(self, name: str, value: str) -> str:
        if not self.json:
            return f"{name} = {value}\n"
        if not LITERAL.fullmatch(value):
            value = rf'"\/Expr({self.escaped(value)})\/"'
        elif value.startswith("{"):
            value = f"[{value[1:-1]}]"
        return f'  "{name}": {value}'

    def document(self, ads: Iterable[str]) -> Iterator[str]:
        if not self.json:
            yield from ads
            return
        for place, ad in enumerate(ads):
            yield ",\n" if place else "[\n"
            yield ad
        yield "]\n"


class Template:
    """An ad that is filled in twice, which is what makes it quick: `shared(common) % own`."""

    def __init__(self, values: dict[str, str], style: Style) -> None:
        names = sorted((it for it in values if style.only is None or it.lower() in style.only), key=str.lower)
        members = [style.member(name, values[name]) for name in names]
        self.text = "{\n" + ",\n".join(members) + "\n}\n" if style.json else "".join(members) + "\n"
        self.format = ""

    def shared(self, common: dict[str, object]) -> str:
        """`common` must have the same keys each time."""

        def place(found: re.Match[str]) -> str:
            return "$" if found[1] == "$" else f"%({found[1]})s" if found[1] in common else f"%%({found[1]})s"

        self.format = self.format or PLACE.sub(place, self.text)
        return self.format % common
