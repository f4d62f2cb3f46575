"""Journals: messages kept on disk in one order, and read from any position.

One process runs the journal, or `nearwire journal serve` does::

    with Journal("orders", "/var/lib/orders") as journal:
        journal.wait()

Any process appends to it, and any reads it::

    with Writer("orders") as writer:
        writer.append("buy", "100 AAPL")

    with Reader("orders", cursor="risk") as reader:
        for entry in reader:
            print(entry.position, entry.action, entry.text)
"""

from __future__ import annotations

import contextlib
import operator
import os
from collections.abc import Awaitable, Coroutine, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self, final

from . import _asyncio, _native
from ._domain import Domain, join
from ._errors import Closed, Ending, Error, ends_iteration, make_error
from ._native import Appended, Entry, Reference
from ._process import log_warning
from ._worker import Worker

if TYPE_CHECKING:
    from ._native import _Arrays, _Blobs, _Payload

__all__ = [
    "Appended",
    "Entry",
    "Info",
    "Journal",
    "Reader",
    "Writer",
    "check",
    "info",
    "remove_cursor",
]

#: How long the close of a reader waits for its cursor to be on disk.
_SAVE_SECONDS = 2.0


@dataclass(frozen=True)
class Info:
    """What a journal holds."""

    #: The position of its oldest entry.
    first: int
    #: The position that its next entry will have.
    next: int
    #: The size of its files.
    bytes: int
    #: The position of each cursor: that of the first entry which its reader has not finished.
    cursors: dict[str, int]


def info(journal: str, *, domain: Domain | str | None = None, timeout: float = 10.0) -> Info:
    """Asks a running journal what it holds."""
    return _native.journal_info(join(domain), journal, timeout)


def remove_cursor(
    journal: str, cursor: str, *, domain: Domain | str | None = None, timeout: float = 10.0
) -> bool:
    """Has a running journal forget a cursor, and says whether it had one.

    A reader that is open with that cursor makes it again when it next finishes an entry.
    """
    return _native.remove_cursor(join(domain), journal, cursor, timeout)


def check(folder: str | os.PathLike[str]) -> Info:
    """Verifies a journal's files, even while it runs. It raises JournalFailure at any damage."""
    return _native.check_journal(os.fsdecode(folder))


@final
class Journal:
    """Keeps messages in a folder, as the command `nearwire journal serve` does.

    It serves from when this returns until it is closed or collected, on threads that never need
    the GIL. The folder is made if it is missing. If another journal has it, or its files are
    damaged, this raises JournalFailure.

    It also takes in what is published to `groups`, and to the groups `matching` any pattern.
    Nothing is removed unless `max_bytes`, or `max_age` in seconds, says so. With `sync_interval`,
    a message is confirmed once it is written, and a power cut can lose those of so many seconds.
    """

    def __init__(
        self,
        name: str,
        folder: str | os.PathLike[str],
        *,
        domain: Domain | str | None = None,
        groups: str | Iterable[str] = (),
        matching: str | Iterable[str] = (),
        max_bytes: int | None = None,
        max_age: float | None = None,
        sync_interval: float | None = None,
    ) -> None:
        self._domain = join(domain)
        options = (_as_list(groups), _as_list(matching), max_bytes, max_age, sync_interval)
        self._running = _native.RunningJournal(self._domain, name, os.fsdecode(folder), *options)

    @property
    def reference(self) -> Reference:
        """The journal's worker, which others can monitor."""
        return self._running.reference

    @property
    def closed(self) -> bool:
        """Whether it has been closed, or belongs to the parent of a fork."""
        return self._running.closed

    def wait(self, timeout: float | None = None) -> None:
        """Waits until the journal ends, and closes it. A failure of its disk raises JournalFailure.

        It ends by `close`, or by a worker's `exit` request.
        """
        with Worker(domain=self._domain) as watcher, contextlib.suppress(Ending):
            watcher.monitor(self.reference)
            watcher.recv(timeout)
        self.close()

    def close(self) -> None:
        """Stores what has come, and frees the name and the folder. It raises as `wait` does."""
        self._running.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a journal cannot go to another process: pass its name")

    def __repr__(self) -> str:
        return f"<nearwire.journal.Journal {self.reference.name!r}{_if_closed(self.closed)}>"


@final
class Writer(_native.JournalWriter):
    """Appends to a journal: each message once and in order, through any restart of that.

    It keeps each message until the journal has confirmed it, which means that it is on disk. Many
    may be under way. Use it in a `with` block or `close` it: both wait for them all. Threads and
    tasks may share one.

    With a lasting `name`, `confirmed` tells how far the last writer of that name had come. If that
    one is still open, it raises Refused from now on. The entries come from the worker `sender`, or
    else from one with no name in `domain`. Opening waits up to `timeout` seconds for the journal.
    """

    _sender: Worker
    _owns_sender: bool

    def __new__(
        cls,
        journal: str,
        *,
        name: str | None = None,
        sender: Worker | None = None,
        domain: Domain | str | None = None,
        timeout: float | None = 10.0,
    ) -> Self:
        if not (sender is None or isinstance(sender, Worker)):
            raise TypeError(f"sender takes a Worker, not {type(sender).__name__}")
        if sender is not None and domain is not None:
            raise make_error("invalid_option", "give either a sender or a domain", {})
        worker = Worker(domain=domain) if sender is None else sender
        writer = super().__new__(cls, worker._state, journal, name, timeout)
        writer._sender, writer._owns_sender = worker, sender is None
        return writer

    async def append_async(
        self,
        action: str,
        payload: _Payload | None = None,
        *,
        arrays: _Arrays | None = None,
        blobs: _Blobs | None = None,
        flag: int = 0,
        type: _native.Type | None = None,
        timeout: float | None = None,
    ) -> Appended:
        """As `append`, for a task. If it is cancelled, nothing has been appended."""
        message = _native.Outgoing(action, payload, arrays, blobs, flag, 2, type)
        steps = self._append_steps(message, timeout)
        return await _asyncio.run_in_order(self, steps, self.journal, timeout)

    def wait(self, appended: Appended, timeout: float | None = None) -> None:
        """Waits until an append is on disk, and so all before it.

        It raises NotAppended if the journal has refused that append. After `timeout` seconds it
        raises TimeoutError, or NotFound if the journal is away. The append is then still under way.
        """
        self._wait_steps(appended, timeout).run()

    async def wait_async(self, appended: Appended, timeout: float | None = None) -> None:
        """As `wait`, for a task. If it is cancelled, the append is still under way."""
        await _asyncio.run(self, self._wait_steps(appended, timeout))

    def flush(self, timeout: float | None = None) -> None:
        """Waits until all appends so far are on disk. It raises as `wait` does."""
        self._flush_steps(timeout).run()

    async def flush_async(self, timeout: float | None = None) -> None:
        """As `flush`, for a task. If it is cancelled, the appends are still under way."""
        await _asyncio.run(self, self._flush_steps(timeout))

    def close(self, timeout: float | None = None) -> None:
        """Flushes, and closes the writer whatever comes of that. Other waits then raise Closed."""
        with self._closing():
            self.flush(timeout)

    async def close_async(self, timeout: float | None = None) -> None:
        """As `close`, for a task."""
        with self._closing():
            await self.flush_async(timeout)

    @contextlib.contextmanager
    def _closing(self) -> Iterator[None]:
        was_closed = self.closed
        try:
            yield
        except Closed:
            # A close by another thread meanwhile may have left appends unconfirmed.
            if not was_closed:
                raise
        finally:
            self._close()
            if self._owns_sender:
                self._sender.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_class: type[BaseException] | None, *rest: object) -> None:
        with self._closing():
            if error_class is None:
                self.flush()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_class: type[BaseException] | None, *rest: object) -> None:
        with self._closing():
            if error_class is None:
                await self.flush_async()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a writer cannot go to another process: open one there")

    def __repr__(self) -> str:
        return f"<nearwire.journal.Writer to {self.journal!r}{_if_closed(self.closed)}>"


@final
class Reader(_native.JournalReader):
    """Reads a journal at its own pace, and through any restart of that. Threads may share one.

    It starts at the "beginning", at the "end", at a position, or at the first entry that was
    written at a datetime or later. Then it follows new entries, or with `follow=False` raises
    EndOfJournal at the end that the journal had when it opened, which ends a loop over it. Opening
    waits up to `timeout` seconds for the journal.

    With a `cursor`, the journal keeps the reader's position under that name, and a later reader
    starts there whatever its `start`. The cursor passes an entry once that is finished: at the next
    receive, at `Entry.finish`, or at the end of the `with` block. If an exception leaves that
    block, the entry in hand stays unfinished.
    """

    def __new__(
        cls,
        journal: str,
        *,
        start: Literal["beginning", "end"] | int | datetime = "beginning",
        cursor: str | None = None,
        follow: bool = True,
        domain: Domain | str | None = None,
        timeout: float | None = 10.0,
    ) -> Self:
        kind, at = _read_start(start)
        return super().__new__(cls, join(domain), journal, kind, at, cursor, follow, timeout)

    def recv_async(self, timeout: float | None = None) -> Coroutine[Any, Any, Entry]:
        """As `recv`, for a task to await. If it is cancelled, no entry has been taken.

        It first finishes the entry that the calling task received last.
        """
        # The owner is settled here, since `asyncio.wait_for` may run this in a task of its own.
        owner = _asyncio.this_task()
        if owner is None:
            return self._recv_in_later_task(timeout)
        return _asyncio.run(self, self._recv_steps(owner, timeout))

    async def _recv_in_later_task(self, timeout: float | None) -> Entry:
        return await _asyncio.run(self, self._recv_steps(_asyncio.this_task(), timeout))

    def save_cursor(self, timeout: float | None = None) -> None:
        """Waits until the cursor is on disk, past all that is finished. It finishes nothing itself.

        Without this, the cursor gets there within about 200 ms.
        """
        self._save_steps(timeout).run()

    async def save_cursor_async(self, timeout: float | None = None) -> None:
        """As `save_cursor`, for a task."""
        await _asyncio.run(self, self._save_steps(timeout))

    def close(self) -> None:
        """Saves the cursor, and closes the reader. Entries that it has not finished stay so.

        It waits two seconds at most, and then warns. A loop over the reader ends, from any thread.
        """
        with self._closing():
            self.save_cursor(_SAVE_SECONDS)

    async def close_async(self) -> None:
        """As `close`, for a task."""
        with self._closing():
            await self.save_cursor_async(_SAVE_SECONDS)

    @contextlib.contextmanager
    def _closing(self) -> Iterator[None]:
        try:
            yield
        except Closed:
            pass
        except Error as error:
            log_warning(f"the cursor {self.cursor!r} may be behind, as it was not saved: {error}")
        finally:
            self._close()

    def _finish_at_exit(self, error_class: type[BaseException] | None) -> None:
        if error_class is None:
            with contextlib.suppress(Closed):
                self._finish_own(_asyncio.this_task())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_class: type[BaseException] | None, *rest: object) -> None:
        self._finish_at_exit(error_class)
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_class: type[BaseException] | None, *rest: object) -> None:
        self._finish_at_exit(error_class)
        await self.close_async()

    def __aiter__(self) -> Self:
        # It raises for a reader that is closed already.
        iter(self)
        return self

    def __anext__(self) -> Awaitable[Entry]:
        try:
            return _asyncio.end_iteration_quietly(self.recv_async())
        except Closed as error:
            if ends_iteration(error):
                raise StopAsyncIteration from None
            raise

    def __reduce__(self) -> NoReturn:
        raise TypeError("a reader cannot go to another process: open one there")

    def __repr__(self) -> str:
        return f"<nearwire.journal.Reader of {self.journal!r}{_if_closed(self.closed)}>"


def _read_start(start: str | int | datetime) -> tuple[str, int]:
    """The kind of a start, and its position or its microseconds since 1970."""
    if isinstance(start, datetime):
        # One with no time zone is local, as it is everywhere in Python.
        aware = start.astimezone() if start.utcoffset() is None else start
        since_1970 = aware - datetime.fromtimestamp(0, UTC)
        return "microseconds", max(since_1970 // timedelta(microseconds=1), 0)
    if isinstance(start, str):
        if start in ("beginning", "end"):
            return start, 0
    elif 0 <= operator.index(start) < 1 << 64:
        return "position", operator.index(start)
    choices = "'beginning', 'end', a position from 0 or a datetime"
    raise make_error("invalid_option", f"start cannot be {start!r}: choose {choices}", {})


def _as_list(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _if_closed(is_closed: bool) -> str:
    return ", closed" if is_closed else ""
