#!/usr/bin/env python3
"""Fails if a module of `runtime` imports one that is not below it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "runtime" / "src"

# Each folder's modules, from the top down. Those in one row do not import each other.
ROWS = {
    "": [
        "fuzzing",
        "relay state journal binding",
        "actor",
        "join",
        "inspect",
        "group",
        "alarm handover hosts",
        "worker",
        "send",
        "recv",
        "domain message",
        "blob",
        "service",
        "control",
        "rendezvous",
        "types",
        "limits numa",
    ],
    "actor": ["behaviours supervision", "moves", "mail", "scheduling"],
}


def paths(text: str, root: str) -> Iterator[list[str]]:
    """The paths in the code that start with `root`, with the braces of a `use` multiplied out."""
    code = re.sub(r"//.*", "", text)
    for stem, braced in re.findall(rf"\b{root}((?:::\w+)*)(?:::\{{([^;]*)\}};)?", code):
        for leaf in braced.split(","):
            if path := re.findall(r"\w+", f"{stem} {leaf}"):
                yield path


def faults() -> Iterator[str]:
    exports = paths((SOURCE / "lib.rs").read_text().replace("pub use ", "export::"), "export")
    home_of = {path[-1]: path for path in exports}
    for file in sorted(SOURCE.rglob("*.rs")):
        user = file.relative_to(SOURCE).with_suffix("").parts
        used = [home_of.get(path[0], path) for path in paths(file.read_text(), "crate")]
        for folder, rows in ROWS.items():
            row_of = {name: number for number, row in enumerate(rows) for name in row.split()}
            depth = len(folder.split())
            if user[:depth] != tuple(folder.split()) or user == ("lib",):
                continue
            if user[depth] not in row_of:
                if not folder:
                    yield f"{file}: give {user[0]} a row in {Path(__file__).name}"
                continue
            inside = (path for path in used if path[:depth] == folder.split() and path[depth:])
            for name in sorted({path[depth] for path in inside} - {user[depth]}):
                if name in row_of and row_of[name] <= row_of[user[depth]]:
                    yield f"{file}: {user[depth]} imports {name}, which is not below it"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
