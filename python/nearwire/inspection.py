"""What `Domain.inspect`, `workers`, `groups` and `blob_usage` give.

The counters are always on, and count from the start of their worker or link. Sizes of messages
include their blobs. A `host` of None is this one, and a `pid` of None is out of sight.
"""

from dataclasses import dataclass, field
from typing import Literal

from ._native import DelayMeasurement, Delays, Reference

__all__ = [
    "BlobUsage",
    "DelayMeasurement",
    "Delays",
    "GroupStats",
    "LinkStats",
    "Listing",
    "ProcessStats",
    "PublisherStats",
    "Snapshot",
    "SubscriberStats",
    "Waiting",
    "WorkerStats",
]


@dataclass(frozen=True)
class Listing:
    """A named worker."""

    name: str
    domain: str
    reference: Reference = field(repr=False)
    host: str | None
    pid: int | None


@dataclass(frozen=True)
class BlobUsage:
    """What this process's blobs take."""

    #: The most that `pooled_bytes` may grow to.
    budget_bytes: int
    #: The size of its pools' segments.
    pooled_bytes: int
    #: The part of that in blobs which someone still holds.
    used_bytes: int
    #: How many loans are out, of its own blobs and of those that it forwarded.
    loans: int


@dataclass(frozen=True)
class ProcessStats:
    """A process. Unless it is running, its blobs are unknown, and so is much of its workers."""

    #: What tells it from all others, on any host and in any PID namespace.
    id: str = field(repr=False)
    program: str
    host: str | None
    pid: int | None
    #: A signal or a debugger has "stopped" it, or it is "silent" because it has not answered.
    state: Literal["running", "stopped", "silent"]
    #: These three are as in BlobUsage.
    budget_bytes: int
    pooled_bytes: int
    used_bytes: int
    #: The size of all its loans. A blob counts once for each.
    lent_bytes: int


@dataclass(frozen=True)
class Waiting:
    """A worker's wait for room in a ring, for a reply, or for the blob budget."""

    cause: Literal["room", "reply", "budget"]
    #: For whom it waits, if for anyone who can be seen.
    worker: Reference | None


@dataclass(frozen=True)
class WorkerStats:
    """A worker."""

    #: Its address, or else its program, its pid and its number, as in "camera[4711]#1".
    display_name: str
    reference: Reference = field(repr=False)
    process: ProcessStats = field(repr=False)
    #: The actors of a "system" share its links.
    kind: Literal["plain", "actor", "system"]
    #: The NUMA nodes on which the kernel has found pages of the rings to it.
    nodes: tuple[int, ...]
    #: How many messages it has finished, and the size of all that have come to it.
    received: int
    received_bytes: int
    #: A message that is published counts for each subscriber.
    sent: int
    sent_bytes: int
    #: How many messages wait for it or are unfinished, and the most that were seen.
    queued: int
    most_queued: int
    #: How many it has dropped at a full ring, or missed as a lossy subscriber.
    dropped: int
    #: How long it has waited for room or for its blob budget, or been paused.
    throttled_seconds: float
    #: Its time with a message unfinished, which is sampled.
    busy_seconds: float
    #: The blobs that it has been lent, and those that it has lent, which are not back.
    held_bytes: int
    lent_bytes: int
    waits: tuple[Waiting, ...]


@dataclass(frozen=True)
class LinkStats:
    """All rings from one worker to another, or all on which it publishes there in one group."""

    sender: Reference
    receiver: Reference
    #: The group as "name@domain", if the sender has said.
    group: str | None
    #: The NUMA nodes on which the kernel has found its pages.
    nodes: tuple[int, ...]
    messages: int
    bytes: int
    #: How many messages are unfinished, and the most that were seen.
    queued: int
    most_queued: int
    #: How many were dropped or missed.
    dropped: int
    #: How long the sender has waited for room.
    throttled_seconds: float
    #: The blobs that were lent over it, and are not back.
    lent_bytes: int
    delays: Delays = field(hash=False)


@dataclass(frozen=True)
class PublisherStats:
    """A publisher of a group. Each of its messages counts once, however many subscribe."""

    worker: Reference
    messages: int
    bytes: int
    #: Messages and bytes a second, over the last one to two seconds.
    rate: float
    bytes_rate: float
    #: The names of the types that it has declared.
    types: tuple[str, ...]


@dataclass(frozen=True)
class SubscriberStats:
    """A subscriber of a group, with the arguments that it gave to `Worker.subscribe`."""

    worker: Reference
    matching: str | None
    filter: str | None
    lossy: int | None
    latest: bool
    queue: str | None


@dataclass(frozen=True)
class GroupStats:
    """A group that has a publisher or a subscriber. Its counts sum its present publishers'."""

    name: str
    domain: str
    publishers: tuple[PublisherStats, ...]
    subscribers: tuple[SubscriberStats, ...]
    types: tuple[str, ...]
    messages: int
    bytes: int
    rate: float
    bytes_rate: float


@dataclass(frozen=True)
class Snapshot:
    """All that was seen at one time."""

    #: When the processes were asked, as by `time.monotonic`.
    time: float
    #: By host, this one first, and then by pid.
    processes: tuple[ProcessStats, ...]
    #: By address, and then the unnamed.
    workers: tuple[WorkerStats, ...]
    links: tuple[LinkStats, ...]
    #: By address.
    groups: tuple[GroupStats, ...]
