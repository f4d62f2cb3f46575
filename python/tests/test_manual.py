"""The Python of the manual runs."""

import asyncio
import re
import threading
from pathlib import Path

import nearwire
import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
BLOCKS = {
    f"{page} {number}": block
    for page in ("README.md", "docs/python.md", "docs/arrays.md")
    for number, block in enumerate(
        re.findall(
            r"^```python\n(.*?)^```", (CHECKOUT / page).read_text(), re.DOTALL | re.MULTILINE
        )
    )
}


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_runs_and_prints_what_it_has_found(name, capsys, tmp_path):
    with nearwire.Worker() as worker, nearwire.Worker("viewer") as viewer:
        modules = {"asyncio": asyncio, "nearwire": nearwire, "threading": threading}
        names = modules | {"worker": worker, "viewer": viewer, "folder": tmp_path}
        exec(BLOCKS[name], names)  # noqa: S102
        names.clear()
    assert capsys.readouterr().out
