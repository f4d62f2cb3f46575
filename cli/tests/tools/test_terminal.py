"""`top` and `shell` in a real terminal."""

import re
import signal
import subprocess

import pytest
from conftest import LONG, eventually


class Terminal:
    def __init__(self, stage):
        self.stage = stage
        self.tmux("new-session", "-d", "-x", "150", "-y", "30", "env PS1='$ ' sh")

    def tmux(self, *words):
        command = ["tmux", "-f", "/dev/null", "-S", self.stage.folder / "tmux", *words]
        output = subprocess.check_output(command, env=self.stage.env, timeout=LONG)
        return output.decode()

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def look(self):
        self.screen = self.tmux("capture-pane", "-p")
        return self.screen

    def shows(self, holds):
        """Waits for a text, or for lines of which something holds, and gives the lines."""

        def look():
            lines = self.look().splitlines()
            return (holds in self.screen if isinstance(holds, str) else holds(lines)) and lines

        return eventually(look)


@pytest.fixture
def terminal(stage):
    terminal = Terminal(stage)
    yield terminal
    print(terminal.screen)
    terminal.tmux("kill-server")


def test_top_puts_the_guilty_worker_first_and_says_who_waits_for_it(stage, terminal):
    stage.start("echo", "a\x1b[2J\nb")
    sink = stage.jam("feed", "slow")
    stage.spawn("call", "feed", "x", "--timeout", "10min")
    terminal.press("nearwire top --interval 100ms; echo status $?", "Enter")
    lines = terminal.shows("waits for a reply from feed@local, held up by slow@local")
    assert lines[2].split()[:3] == ["slow@local", "running", "2"]
    terminal.shows("feed@local waits for room at slow@local")
    terminal.shows("a\\u{1b}[2J\\nb@local")
    terminal.shows("throttled from feed@local")
    terminal.shows(lambda lines: any("waiting" in it and "100%" in it for it in lines))

    sink.send_signal(signal.SIGSTOP)
    terminal.shows(lambda lines: "stopped" in lines[2])
    terminal.press("Left", "Left")
    terminal.shows(lambda lines: lines[2].startswith("a\\u"))
    terminal.press("r")
    terminal.shows(lambda lines: lines[5].startswith("a\\u"))
    terminal.press("Tab")
    terminal.shows(lambda lines: lines[2].split()[:2] == ["feed@local", "slow@local"])
    terminal.press("Tab")
    terminal.shows("BUDGET")
    for width, height in [("1", "1"), ("12", "5"), ("80", "24")]:
        terminal.tmux("resize-window", "-x", width, "-y", height)
        terminal.press("Tab", "End", "Tab", "PageDown", "Tab", "Left", *["Tab"] * 4)
    terminal.shows("BUDGET")
    terminal.press("q")
    assert "BUDGET" not in "".join(terminal.shows("status 0"))


def test_top_has_a_page_of_groups_and_names_an_unnamed_worker_by_its_process(stage, terminal):
    subscriber = stage.start("sub", "a\x1b[2J\nb")
    terminal.press("nearwire top --interval 100ms", "Enter")
    terminal.shows(f"nearwire[{subscriber.pid}]#1")
    terminal.press("Tab", "Tab", "Tab")
    lines = terminal.shows("SUBSCRIBERS")
    assert lines[2].split()[:3] == ["a\\u{1b}[2J\\nb@local", "0", "1"]


def test_top_shows_the_delays_of_links_when_asked(stage, terminal):
    stage.chatter("feed", "sink")
    terminal.press("nearwire top --delays --interval 200ms", "Enter")
    row = re.compile(r"feed@local +sink@local +-( +[0-9.]+[nµm]?s){4} ")
    lines = terminal.shows(lambda lines: any(map(row.match, lines)))
    assert lines[1].split()[3:7] == ["P50", "P99", "P99.9", "LONGEST"]


def test_the_shell_keeps_its_editor_out_of_a_file(stage, terminal):
    log = stage.folder / "log"
    terminal.press(f"nearwire shell me >{log}; echo status $?", "Enter")
    terminal.shows("nearwire>")
    terminal.press("send me hello", "Enter")
    eventually(lambda: "hello" in log.read_text())
    terminal.press("quit", "Enter")
    terminal.shows("status 0")
    assert log.read_text() == "message from me@local: hello\n"


def test_the_shell_completes_edits_remembers_and_prints_between_keys(stage, terminal):
    stage.start("echo", "the echo")
    terminal.press("nearwire shell me", "Enter")
    terminal.shows("nearwire>")
    terminal.press("ca", "Tab", "th", "Tab", "ello", *["Left"] * 4, "h")
    terminal.shows("nearwire> call the\\ echo hello")
    stage.run("send", "me", "\x1b[2Jhi", "--from", "desk")
    terminal.shows("message from desk@local: \\u{1b}[2Jhi\nnearwire> call the\\ echo hello")
    terminal.press("Enter")
    terminal.shows("\nhello\nnearwire>")
    terminal.press("send nobody", "Enter")
    terminal.shows(lambda lines: "nobody" in "".join(lines).split("send nobody")[-1])
    terminal.press("C-d")
    terminal.shows("\n$")

    terminal.press("clear; nearwire shell", "Enter")
    terminal.shows(lambda lines: lines[0].startswith("ready") and "nearwire>" in lines)
    terminal.press("Up", "Up", "Enter")
    terminal.shows("\nhello\n")


def test_the_shell_obeys_under_a_flood_and_outlives_ctrl_c(stage, terminal):
    stage.start("echo", "echo")
    terminal.press("nearwire shell", "Enter")
    terminal.shows("nearwire>")
    terminal.press("link echo", "Enter", "subscribe busy", "Enter")
    flood = subprocess.Popen(["yes", "flood"], stdout=subprocess.PIPE)
    stage.started.append(flood)
    stage.spawn("pub", "busy", "--lines", "--subscribers", "1", stdin=flood.stdout)
    terminal.shows("message in busy@local")
    terminal.press("unsubscribe busy", "Enter")
    eventually(lambda: b"busy" not in stage.run("ls", "--links").stdout)
    eventually(lambda: terminal.press("call echo calm", "Enter") or "\ncalm\n" in terminal.look())

    terminal.press("sleep 1h", "Enter")
    eventually(lambda: terminal.press("C-c", "sleep 1h", "Enter") or "no longer" in terminal.look())
    assert stage.run("call", "echo", "alive").stdout == b"alive\n"


def test_top_shows_a_journal_with_the_lag_of_each_cursor(stage, terminal):
    stage.start("journal", "serve", "orders", stage.folder / "orders")
    for text in "abc":
        stage.run("journal", "append", "orders", text)
    stage.run("journal", "read", "orders", "--cursor", "a\x1b[2J\nb", "--count", "1")
    terminal.press("nearwire top --interval 100ms", "Enter")
    terminal.shows("orders@local has 3 messages")
    terminal.shows("cursor a\\u{1b}[2J\\nb is 2 behind")
    terminal.shows("journals 1")
