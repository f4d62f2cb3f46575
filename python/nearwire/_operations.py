"""Awaiting the runtime's futures on an asyncio event loop, by an eventfd and with no thread."""

from __future__ import annotations

import asyncio
import contextlib
import os
import weakref
from collections.abc import Iterator
from typing import TypeVar

from . import _asyncio
from ._native import LoopWaker, Operation

T = TypeVar("T")


class _Waiters:
    """The tasks of one loop that wait for one source of operations. They share an eventfd."""

    def __init__(self) -> None:
        self.waker = LoopWaker()
        self.count = 0
        self.woken = asyncio.Event()

    def on_readable(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self.waker.fileno())
        self.woken.set()
        self.woken.clear()

    async def wait(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.woken.wait()


_WAITERS: weakref.WeakValueDictionary[tuple[asyncio.AbstractEventLoop, object], _Waiters]
_WAITERS = weakref.WeakValueDictionary()


@contextlib.contextmanager
def _among_waiters(source: object) -> Iterator[_Waiters]:
    """Has the running loop watch the eventfd, for as long as any of its tasks waits."""
    loop = asyncio.get_running_loop()
    waiters = _WAITERS.get((loop, source))
    if waiters is None:
        waiters = _WAITERS[loop, source] = _Waiters()
    if not waiters.count:
        loop.add_reader(waiters.waker.fileno(), waiters.on_readable)
    waiters.count += 1
    try:
        yield waiters
    finally:
        waiters.count -= 1
        if not waiters.count and not loop.is_closed():
            loop.remove_reader(waiters.waker.fileno())


async def run(source: object, operation: Operation[T]) -> T:
    """Polls one of the source's operations to its end. Nothing is awaited after the last poll."""
    try:
        await _asyncio.take_turns()
        seconds, result = operation.poll(None)
        if not seconds:
            return result
        with _among_waiters(source) as waiters:
            while True:
                seconds, result = operation.poll(waiters.waker)
                if not seconds:
                    return result
                await waiters.wait(seconds)
    finally:
        operation.abandon()
