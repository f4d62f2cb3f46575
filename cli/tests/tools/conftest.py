"""The `nearwire` command on PATH, with a rendezvous for each test."""

import os
import subprocess
import time

import pytest

LONG = 60


def eventually(probe):
    deadline = time.monotonic() + LONG
    while not (found := probe()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


class Stage:
    def __init__(self, folder):
        self.folder = folder
        self.started = []
        self.env = os.environ | {
            "NEARWIRE_DIR": str(folder / "rendezvous"),
            "NEARWIRE_DOMAIN": "local",
            "XDG_STATE_HOME": str(folder / "state"),
            "LC_ALL": "C.UTF-8",
        }

    def run(self, *words, check=True, **options):
        """Runs a command to its end."""
        options = {"capture_output": True, "timeout": LONG} | options
        return subprocess.run(["nearwire", *words], env=self.env, check=check, **options)

    def spawn(self, *words, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        self.started.append(subprocess.Popen(["nearwire", *words], env=self.env, **options))
        return self.started[-1]

    def start(self, *words, **options):
        """Starts a command, and waits until it is in force."""
        process = self.spawn(*words, **options)
        process.ready = process.stderr.readline().decode()
        assert process.ready.startswith("ready"), process.ready
        return process

    def chatter(self, source, sink):
        """Has one worker send to another about a hundred times a second."""
        self.start("recv", sink, stdout=subprocess.DEVNULL)
        ticks = subprocess.Popen(
            ["sh", "-c", "while echo; do sleep 0.01; done"], stdout=subprocess.PIPE
        )
        self.started.append(ticks)
        self.spawn("send", sink, "--lines", "--from", source, stdin=ticks.stdout)

    def jam(self, source, sink):
        """Has one worker wait for room at another, whose output no one reads."""
        lines = self.folder / "lines"
        lines.write_text(("x" * 999 + "\n") * 1000)
        receiver = self.start("recv", sink)
        with lines.open() as stdin:
            self.spawn("send", sink, "--lines", "--from", source, stdin=stdin)
        eventually(lambda: b'"cause":"room"' in self.run("ls", "--json").stdout)
        return receiver


@pytest.fixture
def stage(tmp_path):
    stage = Stage(tmp_path)
    yield stage
    for process in stage.started:
        process.kill()
        process.wait()
