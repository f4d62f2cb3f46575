"""One side of a case: what it is to do, and its socket to the controller.

`benches/src/python.rs` writes the plan, and `benches/src/protocol.rs` has the requests.
"""

import json
import os
import socket
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn


@dataclass(frozen=True)
class Traffic:
    """Messages from one sender."""

    receivers: int
    is_group: bool
    # "Send" or "Call", or None for a stream.
    round_trip: str | None
    # The receiver, action and payload size of each message. The script repeats.
    script: list[tuple[int, str, int]]

    @cached_property
    def has_one_action(self) -> bool:
        """Whether every message of the script has the same action."""
        return len({action for _, action, _ in self.script}) == 1


@dataclass(frozen=True)
class Frames:
    """Arrays of bytes, each of which gets a reply."""

    shape: tuple[int, int, int]
    # Whether the lead has the frame in ordinary memory, and so cannot write it in place.
    is_copied: bool
    # Whether the lead writes and the follower reads every byte, rather than only the first.
    is_filled: bool


class Side:
    """The plan of this process, and its end of the controller's protocol."""

    def __init__(self, plan: dict[str, Any], control: socket.socket) -> None:
        self.plan = plan
        self.control = control
        self._requests = control.makefile()
        self.is_lead: bool = plan["is_lead"]
        self.wait: str = plan["wait"]
        self.folder = Path(plan["folder"])
        self.work: Traffic | Frames
        if "traffic" in plan:
            self.work = Traffic(**plan["traffic"])
        else:
            self.work = Frames(**plan["frames"] | {"shape": tuple(plan["frames"]["shape"])})

    @property
    def receivers(self) -> int:
        """How many receivers the follower plays."""
        return self.work.receivers if isinstance(self.work, Traffic) else 1

    @property
    def is_group(self) -> bool:
        """Whether the lead sends each message once, and every receiver gets it."""
        return isinstance(self.work, Traffic) and self.work.is_group

    def channel_names(self) -> tuple[list[str], list[str]]:
        """The names of the channels on which this side sends, and of those on which it receives.

        Each receiver has a channel, and one for its replies. A group is one channel, which is
        listed once for each of its receivers.
        """
        if self.is_group:
            return (["group"], []) if self.is_lead else ([], ["group"] * self.receivers)
        has_replies = isinstance(self.work, Frames) or self.work.round_trip is not None
        forth = [f"follower-{index}" for index in range(self.receivers)]
        back = [f"lead-{index}" for index in range(self.receivers) if has_replies]
        return (forth, back) if self.is_lead else (back, forth)

    def pin(self) -> None:
        """Puts the calling thread on the CPU of its role."""
        os.sched_setaffinity(0, [self.plan["cpus"]["lead" if self.is_lead else "follower"]])

    @contextmanager
    def starting_threads(self) -> Iterator[None]:
        """Gives the spare CPUs, if there are any, to the threads that start in the block."""
        if spare := self.plan["cpus"]["spare"]:
            os.sched_setaffinity(0, spare)
        yield
        self.pin()

    def wait_for_other_side(self) -> None:
        """Returns when the other side has called this too. The lead calls it first."""
        self.respond()
        request, _ = self.next_request()
        if request != "Connect":
            raise ValueError(f"got {request} before connecting")

    def next_request(self) -> tuple[str, int]:
        """The name of the controller's next request, and its length in nanoseconds, if any."""
        request = json.loads(self._requests.readline())
        if isinstance(request, str):
            return request, 0
        [(name, length)] = request.items()
        return name, length["secs"] * 1_000_000_000 + length["nanos"]

    def respond(self, cost: float = 0, latencies: list[tuple[int, int]] | None = None) -> None:
        """Tells the controller that a request, or a stage of the set-up, is done."""
        self._send({"Ok": {"cost": cost, "latencies": latencies or []}})

    def run(self, serve: Callable[["Side"], object]) -> NoReturn:
        """Calls `serve`, which lasts until the controller kills this process, or else fails."""
        try:
            serve(self)
        finally:
            self._send({"Err": traceback.format_exc()})
            # A system's threads could keep the interpreter from ending.
            os._exit(1)

    def _send(self, response: object) -> None:
        self.control.sendall(json.dumps(response).encode() + b"\n")


def main(serve: Callable[[Side], object]) -> NoReturn:
    """Runs the side whose plan is the first argument, for the controller on stdin."""
    plan = json.loads(Path(sys.argv[1]).read_text())
    Side(plan, socket.socket(fileno=sys.stdin.fileno())).run(serve)
