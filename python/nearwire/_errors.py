"""The exceptions. Each stands for one or more kinds of the runtime's error, and has its facts."""

from __future__ import annotations

import errno
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from ._native import Reference, Type


@dataclass(frozen=True)
class Progress:
    """How far a receiver had come with one sender's messages: a count for each priority.

    Those up to `finished` were handled. Later ones, up to `sent`, may or may not have been.
    """

    sent: tuple[int, int, int, int]
    released: tuple[int, int, int, int]
    finished: tuple[int, int, int, int]

    @property
    def unfinished(self) -> int:
        """How many messages were sent and not finished, at all priorities."""
        return sum(self.sent) - sum(self.finished)


class Error(Exception):
    """What nearwire raises. A send that raises has sent nothing.

    `kind` is the cause in a word or two, such as "over_budget". The other attributes are None
    where they do not apply.
    """

    kind: str = "other"
    #: The worker that it concerns.
    worker: Reference | None = None
    #: The name that it concerns, as "name@domain".
    address: str | None = None
    #: Why it happened, in the words of a peer or of the system.
    cause: str | None = None
    #: What was asked for, and the limit that this is past.
    amount: int | None = None
    limit: int | None = None
    #: For a sender: how far its receiver had come.
    progress: Progress | None = None


class TimedOut(Error, TimeoutError):
    """The deadline came first. It is a TimeoutError."""


class Invalid(Error, ValueError):
    """An argument or a payload makes no sense, or is past a limit."""


class WrongType(Error, TypeError):
    """A payload is not of the type that it was sent or read as."""

    wanted: Type | None = None


class NameTaken(Error):
    """A live worker, perhaps of this process, holds the name in `address`."""

    address: str


class Gone(Error):
    """The worker that was sent to is not there."""


class NotFound(Gone, LookupError):
    """No live worker has the name in `address`."""

    address: str


class Ended(Gone):
    """The receiver has closed, or its process has `died`. `progress` says how far it came."""

    worker: Reference
    progress: Progress
    died: bool = False


class Unreachable(Gone):
    """The receiver's host is out of reach, so it may be alive."""

    worker: Reference


class Unanswered(Gone):
    """The callee ended, for this `reason`, before it replied."""

    worker: Reference
    reason: str = ""


class Refused(Error):
    """The callee will not answer, and `cause` says why. A Handler raises this to refuse a call."""

    kind = "refused"
    cause: str = ""


class Full(Error):
    """A ring, a `queue` or the blob budget has no room, and the sender does not wait for it."""

    queue: str | None = None


class Notice(Error):
    """A receive has news beside the messages. The next receive goes on."""

    #: How many messages were missed.
    count: int | None = None
    #: The number of a message that was left out.
    sequence: int | None = None


class Ending(Notice):
    """A monitored worker has ended, or an exit was trapped.

    `reason` is "normal", "shutdown", "killed", "failed", "panicked", "died", "not_found" or
    "unreachable". `cause` has the text of a failure.
    """

    worker: Reference
    reason: str = ""
    via: Literal["monitor", "link", "request"] = "monitor"


class Removed(Notice):
    """A journal has removed the `count` entries from position `first`. Reading goes on at `next`."""

    first: int
    next: int
    count: int


class Gap(Notice):
    """At this place a journal may lack messages of a `group` or a pattern: `count`, if it knows.

    It was away, cut off or out of room from `from_ns` to `to_ns`, in nanoseconds since 1970.
    """

    group: str
    from_ns: int
    to_ns: int


class NotAppended(Error):
    """A journal has refused a writer's appends from number `first` on, as when its disk is full.

    None of those is stored, and the writer's next append has that number again.
    """

    first: int
    cause: str


class EndOfJournal(Error, EOFError):
    """A reader that does not follow its journal has read all that was there when it opened."""


class Exited(Error):
    """This worker is to end, because it was asked to or a linked one has ended. Close it."""

    worker: Reference
    reason: str = ""
    via: Literal["link", "request"] = "request"


class Stopped(Error):
    """The `stop` of a worker or of a journal's reader has ended the wait."""


class Closed(Error, ValueError):
    """The object has been closed."""


class Forked(Closed):
    """The object belongs to the parent of a fork. Open a new worker in the child."""


class SystemFailure(Error, OSError):
    """The system has refused something, such as a descriptor, memory or the rendezvous."""


class JournalFailure(SystemFailure):
    """A journal's `folder` is in use by another, or is damaged, or its disk has failed."""

    folder: str
    cause: str


class FileNotFound(SystemFailure, FileNotFoundError):
    """The file of a blob is not there."""


_CLASSES: dict[type[Error], str] = {
    TimedOut: "timed_out",
    Invalid: "invalid_name invalid_option too_large blob decode own_call not_a_call finished",
    WrongType: "wrong_type",
    NameTaken: "name_taken",
    Gone: "gone",
    NotFound: "not_found",
    Ended: "ended",
    Unreachable: "unreachable",
    Unanswered: "unanswered",
    Refused: "refused",
    Full: "full over_budget mailbox_full not_reading own_ring_full",
    Notice: "skipped missed delayed name_lost",
    Ending: "ending",
    Removed: "removed",
    Gap: "gap",
    NotAppended: "not_appended",
    EndOfJournal: "end_of_journal",
    JournalFailure: "journal",
    Exited: "exited",
    Stopped: "stopped",
    Closed: "closed descriptor_closed",
    Forked: "forked",
    SystemFailure: "rendezvous out_of_descriptors placement backing store system",
}
_CLASS_OF_KIND = {kind: error for error, kinds in _CLASSES.items() for kind in kinds.split()}


def make_error(kind: str, text: str, facts: dict[str, object], is_notice: bool = False) -> Error:
    """The exception for one of the runtime's errors. What a receive only reports is a Notice."""
    error_class = _CLASS_OF_KIND.get(kind, Error)
    if is_notice and not issubclass(error_class, Notice):
        error_class = Notice
    if kind == "backing" and facts["errno"] == errno.ENOENT:
        error_class = FileNotFound
    error = error_class(text)
    error.kind = kind
    for name, value in facts.items():
        setattr(error, name, value)
    return error


def ends_iteration(error: BaseException) -> bool:
    """Whether a loop over a receiver ends quietly, rather than with this exception."""
    if isinstance(error, Exited):
        return error.reason in ("normal", "shutdown")
    return isinstance(error, Error) and error.kind in ("stopped", "closed", "end_of_journal")
