"""Writes the files that the parsers, the formatters and the database read."""

import json
import random
import re
import sys
from collections.abc import Iterable
from pathlib import Path

folder, rng = Path(sys.argv[1]), random.Random(1)
words = sorted(set(re.findall(r"\b[a-z]{5,12}\b", (folder / "text-small").read_text("latin-1"))))


def word() -> str:
    return rng.choice(words)


def write(name: str, lines: Iterable[str]) -> None:
    (folder / name).write_text("".join(f"{line}\n" for line in lines))


def record(number: int) -> dict[str, object]:
    return {"id": number, "name": word(), "size": rng.randrange(10**6), "tags": [word() for _ in range(4)]}


def element(number: int) -> str:
    tags = "".join(f"<tag>{word()} &amp; {word()}</tag>" for _ in range(4))
    return f'<record id="{number}" size="{rng.randrange(10**6)}"><name>{word()}</name>{tags}</record>'


def shell_function(number: int) -> str:
    loop = f'for x in "$@"; do case $x in {word()}*) echo "${{x%.{word()}}}" $((n + {number}));; esac; done'
    return f"f{number}() {{ if [ -n \"$1\" ]; then {loop} | sed 's/{word()}//' >>{word()}; fi; }}"


def style_rule(number: int) -> str:
    loop = f"@for $i from 1 through 8 {{ .{word()}-#{{$i}}:hover {{ width: $i * {number}px + 3; }} }}"
    return f".{word()}-{number} {{ color: lighten(#{rng.randrange(1 << 24):06x}, 9%); {loop} }}"


def message(number: int) -> str:
    kinds = ["string", "int64", "repeated double", f"M{rng.randrange(number + 1)}"]
    fields = (f"{rng.choice(kinds)} {word()}_{tag} = {tag};" for tag in range(1, 12))
    return f"message M{number} {{ {' '.join(fields)} }}"


write("records.json", [json.dumps([record(number) for number in range(40_000)])])
write("records.xml", ["<records>", *map(element, range(40_000)), "</records>"])
write("script.sh", map(shell_function, range(20_000)))
write("style.scss", map(style_rule, range(1500)))
write("messages.proto", ['syntax = "proto3";', *map(message, range(5000))])
keys = [f"{word()}{number}" for number in range(40_000)]
write("commands.gdbm", [*(f"store {key} {word()}x" for key in keys), *(f"fetch {key}" for key in keys)])
