"""Alarms, and a watch of their changes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, final

from ._native import Reference
from ._receiver import Receiver

Severity = Literal["info", "warning", "error", "critical"]


@dataclass(frozen=True)
class Alarm:
    """A worker's word that something is wrong. It stands until that worker lowers it, or ends."""

    #: What tells it from the origin's others. The runtime's own start with "nearwire.".
    name: str
    severity: Severity
    #: What is wrong, for people.
    comment: str
    #: Who raised it.
    origin: Reference
    #: The origin's address, or else its program, its pid and its number, as in "camera[4711]#1".
    origin_name: str
    #: When it was raised or last changed, or else when it was lowered, as by `time.time`.
    time: float


@dataclass(frozen=True)
class AlarmChange:
    """An alarm was raised or has changed, or else it was lowered or its origin has ended."""

    is_raised: bool
    alarm: Alarm


@final
class AlarmWatch(Receiver[AlarmChange]):
    """The changes of a domain's alarms, for `for` or `async for`. See `Domain.watch_alarms`.

    It holds no one up. If it is more than 64 changes behind a process, it gives their net effect.
    """

    def __repr__(self) -> str:
        return f"<nearwire.AlarmWatch{', closed' if self.closed else ''}>"
