"""A broker of shared state, inside this process."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NoReturn, Self, final

from . import _native
from ._domain import Domain, join
from ._native import Reference

Brokers = str | Reference | Iterable[str | Reference]


def addresses(brokers: Brokers) -> list[str]:
    """The text for each of one or several brokers."""
    listed = [brokers] if isinstance(brokers, str | Reference) else brokers
    return [str(broker) if isinstance(broker, Reference) else broker for broker in listed]


@final
class Broker:
    """Keeps the latest value of each topic, as the command `nearwire broker` does.

    It serves from when this returns until it is closed or collected, on threads that never need
    the GIL. It first catches up from those of its `peers` that answer, and then replicates with
    them both ways. A write past `max_topics` (4,194,304) or `max_bytes` (1 GiB) is refused. A
    subscriber that is more than `backlog_bytes` (32 MiB) behind must sync again.

    State is in memory. With a `store`, it is in that folder too, and a write is confirmed once it
    is on disk. If another broker has the folder, or it holds more than the limits allow, this
    raises SystemFailure.
    """

    def __init__(
        self,
        name: str = "broker",
        *,
        domain: Domain | str | None = None,
        peers: Brokers = (),
        store: str | os.PathLike[str] | None = None,
        max_topics: int | None = None,
        max_bytes: int | None = None,
        backlog_bytes: int | None = None,
    ) -> None:
        limits = (max_topics, max_bytes, backlog_bytes)
        folder = None if store is None else os.fsdecode(store)
        self._running = _native.RunningBroker(join(domain), name, addresses(peers), folder, *limits)

    @property
    def reference(self) -> Reference:
        """The broker's worker, which others can monitor."""
        return self._running.reference

    @property
    def closed(self) -> bool:
        """Whether it has been closed, or belongs to the parent of a fork."""
        return self._running.closed

    def close(self) -> None:
        """Ends the broker and frees its name. Only a store or a peer keeps its values."""
        self._running.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a broker cannot go to another process: pass its reference or its name")

    def __repr__(self) -> str:
        return f"<nearwire.Broker {self.reference.name!r}{', closed' if self.closed else ''}>"
