"""The commands and the Python in the README and the manual, word for word."""

import subprocess
import sys
from pathlib import Path

from conftest import LONG

ROOT = Path(__file__).parents[3]


def block(page, part):
    """Gives the block of code that holds this text."""
    [found] = [it for it in (ROOT / page).read_text().split("```")[1::2] if part in it]
    return found.split("\n", 1)[1]


def shell(stage, script):
    """Runs a script, ends its jobs, and gives what it printed."""
    command = ["bash", "-ec", f"trap 'kill $(jobs -p) 2>&- || true' EXIT\n{script}"]
    return subprocess.check_output(
        command, env=stage.env, cwd=stage.folder, timeout=LONG, text=True
    )


def test_lines_cross_between_two_commands(stage):
    assert shell(stage, block("README.md", "nearwire recv") + "wait") == "1\n2\n3\n"


def test_state_is_set_and_listed_through_one_broker_or_two(stage):
    assert shell(stage, block("docs/state.md", "nearwire broker &")) == "arm/angle\t90\n"
    script = block("docs/state.md", "--peer") + "nearwire state get --broker b arm/angle"
    assert shell(stage, script) == "90\n"


def test_the_shell_script_ends_a_worker(stage):
    stage.start("echo", "worker")
    assert shell(stage, block("docs/cli.md", "nearwire shell")).startswith(
        "status\nworker@local ended"
    )


def test_a_recording_is_read_by_python_and_replayed(stage):
    record, replay = block("docs/recording.md", "nearwire record").splitlines()
    recorder = stage.start(*record.split("#")[0].split()[1:], "--count=1", cwd=stage.folder)
    stage.run("pub", "quotes", "227.5")
    assert recorder.wait(LONG) == 0
    reader = [sys.executable, "-c", block("docs/recording.md", "make_reader")]
    assert subprocess.check_output(reader, cwd=stage.folder, text=True).endswith("b'227.5'\n")
    subscriber = stage.start("sub", "quotes", "--count=1")
    shell(stage, replay)
    assert subscriber.communicate(timeout=LONG)[0] == b"227.5\n"


def test_the_gateway_page_has_the_example_that_is_tested():
    example = (ROOT / "gateway/examples/hello.py").read_text()
    assert block("docs/gateway.md", "import grpc") in example
