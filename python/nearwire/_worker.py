"""A worker. The methods on the path of a message are those of its base, in the extension."""

from __future__ import annotations

import asyncio
import contextlib
import operator
from collections.abc import Awaitable, Coroutine
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self, final

from . import _asyncio, _handler, _native
from ._alarms import Severity
from ._domain import Domain, join
from ._errors import Closed, Exited, Stopped, make_error
from ._native import Message, Reference
from ._pool import Pool
from ._process import describe_failure
from ._publisher import Publisher

if TYPE_CHECKING:
    from ._native import _Arrays, _Blobs, _Payload, _Placement, _WhenFull

_PublisherOptions = tuple[str, int, bool, str]


@final
class Worker(_native.Worker):
    """A name that sends and receives messages. Threads and tasks may share one.

    With no `name`, only its reference reaches it. `domain` is a name or a Domain. `wait` chooses
    how it waits: "spin" is for a thread with a core of its own. The rings to it lie on the NUMA
    `node`, by default the calling thread's, and each grows up to `ring_bytes`. With `send_times`,
    messages have `sent_ns`. Notices, such as of missed messages, are logged as warnings, unless
    `raise_notices` has a receive raise them.

    Use it in a `with` block. If an exception leaves that, the message in hand stays unfinished,
    and monitors and links hear of the failure.
    """

    _publishers: dict[_PublisherOptions, Publisher]
    #: For each group, the one that was asked for last.
    _last_publishers: dict[str, Publisher]

    def __new__(
        cls,
        name: str | None = None,
        *,
        domain: Domain | str | None = None,
        wait: Literal["spin_then_sleep", "spin", "sleep"] = "spin_then_sleep",
        node: int | None = None,
        placement: _Placement = "preferred",
        ring_bytes: int = _native.DEFAULT_RING_BYTES,
        huge_pages: bool = False,
        send_times: bool = False,
        raise_notices: bool = False,
    ) -> Self:
        if not (domain is None or isinstance(domain, Domain | str)):
            raise TypeError(f"domain takes a name or a Domain, not {type(domain).__name__}")
        rings = (node, placement, ring_bytes, huge_pages, send_times)
        worker = super().__new__(cls, join(domain), name, wait, *rings, raise_notices)
        worker._publishers, worker._last_publishers = {}, {}
        return worker

    @property
    def domain(self) -> Domain:
        """The domain that the worker was opened in."""
        name, rendezvous = self._locate()
        return Domain(name, rendezvous=rendezvous)

    def wait_for(self, worker: Reference | str, timeout: float | None = None) -> Reference:
        """Waits until a worker holds the name, and gives its reference."""
        return self._wait_for_steps(worker, timeout).run()

    def pool(
        self,
        *,
        node: int | None = None,
        placement: _Placement = "preferred",
        huge_pages: bool = False,
        align: int = 64,
    ) -> Pool:
        """A pool of shared memory, by default on the worker's NUMA node."""
        pool = Pool(self._state, node, placement, huge_pages, align)
        pool._state = self._state
        return pool

    def publisher(
        self,
        group: str,
        *,
        history: int | None = None,
        keep_latest: bool | None = None,
        when_full: _WhenFull | None = None,
    ) -> Publisher:
        """The worker's publisher to a group, which the first call opens.

        Later subscribers first get the last `history` messages, and with `keep_latest` the newest
        of each action. `when_full` says what a slow subscriber does: it makes the publisher "wait",
        which is the default, makes `publish` "fail" with Full, or has its messages "drop".

        A call with no option gives the open publisher, whatever its options. One with other
        options than that has opens a second.
        """
        is_bare = history is None and keep_latest is None and when_full is None
        publisher = self._last_publishers.get(group)
        if publisher is None or publisher.closed or not is_bare:
            options = (group, history or 0, bool(keep_latest), when_full or "wait")
            publisher = self._last_publishers[group] = self._publisher_with(options)
        return publisher

    def _publisher_with(self, options: _PublisherOptions) -> Publisher:
        publisher = self._publishers.get(options)
        if publisher is not None and not publisher.closed:
            return publisher
        opened = Publisher(self._state, *options)
        # Another thread may have opened the same one meanwhile, or closed the worker.
        kept = self._publishers.setdefault(options, opened)
        if kept is publisher:
            kept = self._publishers[options] = opened
        if self.closed:
            opened._close()
        return kept

    def subscribe(
        self,
        group: str | None = None,
        *,
        matching: str | None = None,
        filter: str = "",
        lossy: int | None = None,
        latest: bool = False,
        queue: str | None = None,
        prefetch: int | None = None,
        timeout: float = 10.0,
    ) -> None:
        """Subscribes to a group, or to each that is `matching` a pattern such as "camera/*".

        `filter` is a regular expression on the action. A subscriber that lags holds its publishers
        up, unless it takes only the last `lossy` messages, or the `latest` of each action. The
        members of a `queue` share the messages, with up to `prefetch` unfinished for each.

        It is in force when this returns. `timeout` bounds the wait for a stopped publisher.
        """
        depth = None if lossy is None or lossy is False else operator.index(lossy)
        scope = _scope(group, matching)
        self._subscribe(*scope, filter, depth, latest, queue, prefetch, timeout)

    def unsubscribe(self, group: str | None = None, *, matching: str | None = None) -> bool:
        """Ends a subscription, and says whether there was one. What was sent still comes."""
        return self._unsubscribe(*_scope(group, matching))

    def raise_alarm(self, name: str, severity: Severity, comment: str = "") -> None:
        """Raises an alarm, or changes it. It stands until this worker lowers it or ends.

        The `severity` is "info", "warning", "error" or "critical".
        """
        _native.raise_alarm(self._state, name, severity, comment)

    def lower_alarm(self, name: str) -> bool:
        """Lowers one of this worker's alarms, and says whether it was raised."""
        return _native.lower_alarm(self._state, name)

    def serve(self, handler: _handler.Handler) -> None:
        """Has a handler take the worker's messages, until the worker is stopped or closed."""
        _handler.serve(self, handler)

    def close(
        self,
        reason: Literal["normal", "shutdown", "killed", "failed"] | None = None,
        cause: str = "",
    ) -> None:
        """Closes the worker and its publishers, and frees its name. What it sent still arrives.

        Messages that it has not finished stay so. Monitors and links hear the `reason`, and the
        `cause` of a failure.
        """
        try:
            self._close(reason, cause)
        finally:
            # Ctrl-C may have come after the worker closed.
            if self.closed:
                for publisher in self._publishers.copy().values():
                    publisher._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        error_class: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            with contextlib.suppress(Closed):
                self._state.finish_own(_asyncio.this_task())
        if error is None or isinstance(error, Exited | Stopped) or _is_clean_exit(error):
            self.close()
        elif isinstance(error, KeyboardInterrupt | asyncio.CancelledError | GeneratorExit):
            self.close("shutdown")
        else:
            self.close("failed", describe_failure(error))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a worker cannot go to another process: pass its reference or its name")

    def recv_async(self, timeout: float | None = None) -> Coroutine[Any, Any, Message]:
        """As `recv`, for a task to await. If it is cancelled, no message has been taken.

        It first finishes the message that the calling task received last.
        """
        return _asyncio.recv(self._state, timeout)

    async def send_async(
        self,
        to: Reference | str,
        action: str,
        payload: _Payload | None = None,
        *,
        arrays: _Arrays | None = None,
        blobs: _Blobs | None = None,
        flag: int = 0,
        priority: int = 2,
        type: _native.Type | None = None,
        when_full: _WhenFull = "wait",
        timeout: float | None = None,
    ) -> int | None:
        """As `send`, for a task. If it is cancelled, nothing has been sent."""
        message = _native.Outgoing(action, payload, arrays, blobs, flag, priority, type)
        steps = self._send_steps(to, message, when_full, timeout)
        return await _asyncio.run_in_order(self._state, steps, (to, priority, when_full), timeout)

    async def call_async(
        self,
        to: Reference | str,
        action: str,
        payload: _Payload | None = None,
        *,
        arrays: _Arrays | None = None,
        blobs: _Blobs | None = None,
        flag: int = 0,
        priority: int = 2,
        type: _native.Type | None = None,
        timeout: float | None = None,
    ) -> Message:
        """As `call`, for a task. Many may be under way at once.

        If it is cancelled, the message may have been sent, and its reply is dropped.
        """
        message = _native.Outgoing(action, payload, arrays, blobs, flag, priority, type)
        begin = partial(self._call_steps, to, message, timeout)
        return await _asyncio.call(self._state, begin, (to, priority, "wait"), timeout)

    async def wait_for_async(
        self, worker: Reference | str, timeout: float | None = None
    ) -> Reference:
        """As `wait_for`, for a task."""
        return await _asyncio.run(self._state, self._wait_for_steps(worker, timeout))

    async def serve_async(self, handler: _handler.Handler) -> None:
        """As `serve`, for a task. The handler's methods may be async."""
        await _handler.serve_async(self, handler)

    def __aiter__(self) -> Self:
        # It raises for a worker that is closed already.
        iter(self)
        return self

    def __anext__(self) -> Awaitable[Message]:
        if self.closed:
            raise StopAsyncIteration
        return _asyncio.end_iteration_quietly(self.recv_async())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self,
        error_class: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.__exit__(error_class, error, traceback)


def _scope(group: str | None, matching: str | None) -> tuple[str, bool]:
    """What a subscription is to, and whether that is a pattern."""
    if group is not None and matching is None:
        return group, False
    if group is None and matching is not None:
        return matching, True
    raise make_error("invalid_option", "give either a group or matching=PATTERN", {})


def _is_clean_exit(error: BaseException) -> bool:
    return isinstance(error, SystemExit) and error.code in (None, 0)
