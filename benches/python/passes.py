"""The passes of the Python cases: what is sent, for how long, and how it is timed.

A call in Python costs a good part of a message, so nothing here runs for each message. A system's
loop is called once for a pass, with an iterator of prepared messages that ends with the time.
"""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, cycle, islice, pairwise
from operator import methodcaller
from time import monotonic_ns
from types import EllipsisType
from typing import Generic, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray
from side import Frames, Side, Traffic

PreparedMessage = TypeVar("PreparedMessage")
Frame = NDArray[np.uint8]

# Makes all that a loop needs for one message, from a receiver's number, an action and a payload.
Prepare = Callable[[int, str, bytes], PreparedMessage]
# A lead's loop sends each message, and checks any echo. A follower's loop receives and checks
# each, and ends with `check_last` at the first that differs.
Loop = Callable[[Iterable[PreparedMessage]], object]

# The action of a pass's last message. Its payload is the one that is next in the script, which
# shows that nothing before it was lost.
LAST_ACTION = "last-of-pass"

# A frame's stamp is in its first byte, or fills it. Stamps count up and wrap, and this one marks a
# pass's last.
LAST_STAMP = 255
# The reply to a frame, by its stamp.
REPLIES = [bytes([stamp]) for stamp in range(LAST_STAMP + 1)]

# The clock is read about so many times in a pass.
CLOCK_READINGS = 20


def check_last(action: str, payload: bytes, expected_payload: bytes) -> None:
    """Fails unless a message that differs from the script is the last of its pass."""
    if action != LAST_ACTION or payload != expected_payload:
        raise ValueError(f"got {action!r} with {payload!r} for message {int(expected_payload)}")


def wrong_reply(sent: object) -> ValueError:
    """The error for a reply that does not match what was sent."""
    return ValueError(f"the reply to {sent!r} is not its echo")


def make_frame(shape: tuple[int, int, int]) -> Frame:
    """A frame in ordinary memory. It is written, or all its pages would be one page of zeros."""
    return np.ones(shape, np.uint8)


def stamp_index(frames: Frames) -> tuple[int, int, int] | EllipsisType:
    """The part of a frame to which the lead assigns its stamp."""
    return ... if frames.is_filled else (0, 0, 0)


def stamp_reader(frames: Frames) -> Callable[[Frame], int]:
    """How the follower finds a frame's stamp. The least byte shows any that an older frame left."""
    return (lambda frame: int(frame.min())) if frames.is_filled else methodcaller("item", 0)


def serve_messages(
    side: Side, traffic: Traffic, prepare: Prepare[PreparedMessage], loop: Loop[PreparedMessage]
) -> NoReturn:
    """Serves the controller's requests, with a loop for this side's role."""
    if side.is_lead:
        _lead_messages(side, traffic, prepare, loop)
    _follow_messages(side, traffic, prepare, loop)


def serve_frames(side: Side, ping: Loop[int], echo: Callable[[], object]) -> NoReturn:
    """Serves the controller's requests.

    In the lead, `ping` sends a frame with each stamp, and checks its reply. In the follower,
    `echo` replies to each frame, up to one with `LAST_STAMP`.
    """
    if side.is_lead:
        _lead(side, list(range(LAST_STAMP)), lambda _: LAST_STAMP, ping)
    _follow(side, echo)


def _lead_messages(
    side: Side, traffic: Traffic, prepare: Prepare[PreparedMessage], loop: Loop[PreparedMessage]
) -> NoReturn:
    script = _make_messages(traffic)
    messages = [prepare(*message) for message in script]

    def last_message(count: int) -> PreparedMessage:
        receiver, _, payload = script[count % len(script)]
        return prepare(receiver, LAST_ACTION, payload)

    _lead(side, messages, last_message, loop)


def _follow_messages(
    side: Side, traffic: Traffic, prepare: Prepare[PreparedMessage], loop: Loop[PreparedMessage]
) -> NoReturn:
    """One thread plays all receivers, and waits at the one to which the script sends next."""
    script = _make_messages(traffic)
    if not traffic.is_group:
        messages = [prepare(*message) for message in script]
        _follow(side, lambda: loop(cycle(messages)))

    subscribers = range(traffic.receivers)
    messages = [
        prepare(subscriber, action, payload)
        for _, action, payload in script
        for subscriber in subscribers
    ]

    def drain_group() -> None:
        remaining = cycle(messages)
        # Each call ends at one subscriber's last message.
        for _ in subscribers:
            loop(remaining)

    _follow(side, drain_group)


def _make_messages(traffic: Traffic) -> list[tuple[int, str, bytes]]:
    """The script with its payloads. Each is its sequence number, in digits that fill it."""
    # A program has one object for each of its actions, where JSON makes one for each mention.
    return [
        (receiver, sys.intern(action), b"%0*d" % (size, sequence))
        for sequence, (receiver, action, size) in enumerate(traffic.script)
    ]


class _Pass(Generic[PreparedMessage]):
    """The messages of one pass: the script over and over until the time is up, and then a last."""

    def __init__(
        self,
        script: list[PreparedMessage],
        last_message: Callable[[int], PreparedMessage],
        length_ns: int,
    ):
        self.count = 0
        self.start_ns = monotonic_ns()
        self.messages = chain.from_iterable(self._batches(script, last_message, length_ns))

    def _batches(
        self,
        script: list[PreparedMessage],
        last_message: Callable[[int], PreparedMessage],
        length_ns: int,
    ) -> Iterator[Iterable[PreparedMessage]]:
        messages = cycle(script)
        batch = 1
        while (batch_start_ns := monotonic_ns()) < self.start_ns + length_ns:
            yield islice(messages, batch)
            self.count += batch
            if monotonic_ns() - batch_start_ns < length_ns / CLOCK_READINGS / 2:
                batch *= 2
        yield [last_message(self.count)]
        self.count += 1


def _timed(messages: Iterable[PreparedMessage], times_ns: list[int]) -> Iterator[PreparedMessage]:
    """The messages, with a reading of the clock before the first and after each."""
    times_ns.append(monotonic_ns())
    for message in messages:
        yield message
        times_ns.append(monotonic_ns())


def _lead(
    side: Side,
    script: list[PreparedMessage],
    last_message: Callable[[int], PreparedMessage],
    loop: Loop[PreparedMessage],
) -> NoReturn:
    follower = _FollowerClock(side)
    side.respond()
    while True:
        request, length_ns = side.next_request()
        times_ns: list[int] = []
        follower.read()
        this_pass = _Pass(script, last_message, length_ns)
        loop(_timed(this_pass.messages, times_ns) if request == "TimedPing" else this_pass.messages)
        # A stream lasts until the follower has checked all that was still in a buffer.
        end_ns = max(monotonic_ns(), follower.read())
        latencies = Counter(after - before for before, after in pairwise(times_ns))
        side.respond((end_ns - this_pass.start_ns) / this_pass.count, sorted(latencies.items()))


def _follow(side: Side, loop: Callable[[], object]) -> NoReturn:
    clock = _FollowerClock(side)
    side.respond()
    while True:
        side.next_request()
        clock.write()
        loop()
        clock.write()
        side.respond()


class _FollowerClock:
    """A named pipe by which the follower tells the lead when it begins and ends each pass."""

    TIME_BYTES = 8

    def __init__(self, side: Side) -> None:
        self._pipe = os.open(side.plan["clock_pipe"], os.O_RDWR)

    def write(self) -> None:
        os.write(self._pipe, monotonic_ns().to_bytes(self.TIME_BYTES))

    def read(self) -> int:
        return int.from_bytes(os.read(self._pipe, self.TIME_BYTES))
