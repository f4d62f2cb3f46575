"""Awaiting steps that have no worker to sleep on: by a waker's eventfd, and with no thread."""

from __future__ import annotations

import asyncio
import contextlib
import os
import weakref
from collections.abc import Iterator
from typing import TypeVar

from ._native import DescriptorWaker, Steps

T = TypeVar("T")


class _Waiters:
    """The tasks of one loop that wait for one source of steps. They share an eventfd."""

    def __init__(self) -> None:
        self.waker = DescriptorWaker()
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


_Key = tuple[asyncio.AbstractEventLoop, object, int | None]
_WAITERS: weakref.WeakValueDictionary[_Key, _Waiters] = weakref.WeakValueDictionary()


@contextlib.contextmanager
def _among_waiters(source: object, descriptor: int | None) -> Iterator[_Waiters]:
    """Has the running loop watch the eventfd and any descriptor, while any of its tasks waits."""
    loop = asyncio.get_running_loop()
    waiters = _WAITERS.get((loop, source, descriptor))
    if waiters is None:
        waiters = _WAITERS[loop, source, descriptor] = _Waiters()
    watched = [waiters.waker.fileno(), *([] if descriptor is None else [descriptor])]
    if not waiters.count:
        for number in watched:
            loop.add_reader(number, waiters.on_readable)
    waiters.count += 1
    try:
        yield waiters
    finally:
        waiters.count -= 1
        if not waiters.count and not loop.is_closed():
            for number in watched:
                loop.remove_reader(number)


async def run(source: object, steps: Steps[T]) -> T:
    """Takes the rest of the steps. Nothing is awaited after the last."""
    with _among_waiters(source, steps.descriptor) as waiters:
        while True:
            seconds, result = steps.step(waiters.waker)
            if seconds is None:
                return result
            await waiters.wait(seconds)
