"""Waiting on an asyncio event loop, by the worker's descriptors and with no thread.

A message is taken or sent only in the last step of its coroutine, after which nothing is awaited.
So a cancellation either comes before that and changes nothing, or comes too late.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import threading
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable
from time import monotonic
from typing import Any, TypeVar, cast

from . import _wakers
from ._errors import Error, ends_iteration, make_error
from ._native import Call, Message, Owner, Steps, WorkerState

T = TypeVar("T")

#: A task that never has to wait lets the others run after so many seconds.
_TURN_SECONDS = 0.001


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


async def _wait(waiter: asyncio.Future[None], seconds: float | None) -> None:
    """Waits for the future, or for so many seconds."""
    if seconds is None:
        return await waiter
    timer = waiter.get_loop().call_later(seconds, _wake, waiter)
    try:
        await waiter
    finally:
        timer.cancel()


class _Watcher:
    """Has the running loop watch one of a worker's descriptors, of which it owns a copy."""

    def __init__(self, state: WorkerState, descriptor: int) -> None:
        self.state = state
        self.descriptor = descriptor
        # This also runs if the loop is closed first.
        self.close_descriptor = weakref.finalize(self, os.close, descriptor)
        # Exit handlers and daemon threads may still use the loop.
        self.close_descriptor.atexit = False
        #: The futures of the waiting tasks, in their order.
        self.waiters: dict[asyncio.Future[None], None] = {}
        asyncio.get_running_loop().add_reader(descriptor, self.on_readable)

    def on_readable(self) -> None:
        raise NotImplementedError

    async def wait(self, seconds: float | None) -> None:
        waiter = asyncio.get_running_loop().create_future()
        self.waiters[waiter] = None
        try:
            await _wait(waiter, seconds)
        finally:
            del self.waiters[waiter]

    def remove(self, loop: asyncio.AbstractEventLoop) -> None:
        del _LOOPS[loop].watchers[type(self), self.state]
        loop.remove_reader(self.descriptor)
        self.close_descriptor()


class _InboxWatcher(_Watcher):
    """Wakes one receiving task at a time. It stays between receives, until it finds none."""

    def __init__(self, state: WorkerState) -> None:
        super().__init__(state, state.open_inbox_descriptor())
        self.has_just_woken = False

    def on_readable(self) -> None:
        # The loop polls once more before a woken task runs, and so reports the same message again.
        # Passing over a report is safe, because the descriptor stays readable.
        if self.has_just_woken:
            self.has_just_woken = False
            return
        for waiter in self.waiters:
            if not waiter.done():
                waiter.set_result(None)
                self.has_just_woken = True
                return
        if not self.waiters:
            self.remove(asyncio.get_running_loop())


class _ReplyWatcher(_Watcher):
    """Hands replies to their calls, until the worker closes."""

    def __init__(self, state: WorkerState) -> None:
        super().__init__(state, state.open_reply_descriptor())
        #: The thread that is in `on_readable`, if one is.
        self.filing_thread: int | None = None

    def on_readable(self) -> None:
        self.filing_thread = threading.get_ident()
        try:
            self.state.file_replies()
        except Error:
            self.remove(asyncio.get_running_loop())
        finally:
            self.filing_thread = None


class _RoomWatcher(_Watcher):
    """Wakes the tasks that wait between steps. It stays only while there are any."""

    def __init__(self, state: WorkerState) -> None:
        super().__init__(state, state.open_room_descriptor())

    def on_readable(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self.descriptor)
        for waiter in self.waiters:
            _wake(waiter)

    async def wait(self, seconds: float | None) -> None:
        loop = asyncio.get_running_loop()
        try:
            await super().wait(seconds)
        finally:
            if not self.waiters and not loop.is_closed():
                self.remove(loop)


W = TypeVar("W", _InboxWatcher, _ReplyWatcher, _RoomWatcher)


class _SendQueue:
    """The messages that wait for one receiver, which keep their order."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.length = 0


class _Loop:
    """What is kept for one event loop."""

    def __init__(self) -> None:
        self.watchers: dict[tuple[type[_Watcher], WorkerState], _Watcher] = {}
        self.send_queues: dict[Hashable, _SendQueue] = {}
        self.owners: weakref.WeakKeyDictionary[asyncio.Task[Any], Owner]
        self.owners = weakref.WeakKeyDictionary()
        self.turn_end = 0.0

    def watcher(self, kind: type[W], state: WorkerState) -> W:
        watcher = self.watchers.get((kind, state))
        if watcher is None:
            watcher = self.watchers[kind, state] = kind(state)
        return cast(W, watcher)

    def start_turn(self) -> None:
        self.turn_end = monotonic() + _TURN_SECONDS

    async def let_others_run(self) -> None:
        await asyncio.sleep(0)
        self.start_turn()

    @contextlib.asynccontextmanager
    async def after_earlier_sends(
        self, key: Hashable, timeout: float | None
    ) -> AsyncIterator[None]:
        """Waits for the messages ahead, but only for `timeout`, after which a step fails."""
        queue = self.send_queues.setdefault(key, _SendQueue())
        queue.length += 1
        has_lock = False
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    has_lock = await queue.lock.acquire()
            yield
        finally:
            if has_lock:
                queue.lock.release()
            queue.length -= 1
            if not queue.length:
                del self.send_queues[key]


_LOOPS: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Loop] = weakref.WeakKeyDictionary()


def _this_loop() -> _Loop:
    running = asyncio.get_running_loop()
    kept = _LOOPS.get(running)
    if kept is None:
        kept = _LOOPS[running] = _Loop()
    return kept


def this_task() -> Owner | None:
    """The running task as an owner of messages, or None outside any."""
    try:
        task = asyncio.current_task()
    except RuntimeError:
        return None
    if task is None:
        return None
    owners = _this_loop().owners
    owner = owners.get(task)
    if owner is None:
        made = owner = owners[task] = Owner()
        task.add_done_callback(lambda task: made.end(_has_returned(task)))
    return owner


def _has_returned(task: asyncio.Task[Any]) -> bool:
    # A task that has raised has the frames of its traceback. Asking for the exception itself would
    # keep asyncio from reporting one that no one retrieves.
    return not task.cancelled() and not task.get_stack(limit=1)


def recv(state: WorkerState, timeout: float | None) -> Coroutine[Any, Any, Message]:
    """Finishes the calling task's last message, and gives a coroutine that receives the next.

    The owner is settled here, since `asyncio.wait_for` may run the coroutine in a task of its own.
    """
    if timeout is not None and math.isnan(timeout):
        raise make_error("invalid_option", "a time in seconds cannot be NaN", {})
    owner = this_task()
    state.finish_earlier(owner)
    return recv_async(state, owner, None if timeout is None else monotonic() + timeout)


async def recv_async(state: WorkerState, owner: Owner | None, deadline: float | None) -> Message:
    """The coroutine of `recv`. Python names it to a program that forgets to await it."""
    # A caller outside any task may be on another thread than the loop.
    owner = owner or this_task()
    loop = _this_loop()
    if monotonic() > loop.turn_end:
        await loop.let_others_run()
    while True:
        seconds = None if deadline is None else deadline - monotonic()
        message = state.poll(owner, seconds is not None and seconds <= 0)
        if message is not None:
            return message
        await loop.watcher(_InboxWatcher, state).wait(seconds)
        loop.start_turn()


async def end_iteration_quietly(receiving: Awaitable[T]) -> T:
    """A receive, as the next turn of an `async for`."""
    try:
        return await receiving
    except Error as error:
        if ends_iteration(error):
            raise StopAsyncIteration from None
        raise


async def run(source: object, steps: Steps[T]) -> T:
    """Takes all the steps, and gives their result. `source` is the object that they wait on."""
    loop = _this_loop()
    try:
        if monotonic() > loop.turn_end:
            await loop.let_others_run()
        while True:
            seconds, result = steps.step()
            if seconds is None:
                return result
            if not isinstance(source, WorkerState):
                return await _wakers.run(source, steps)
            await loop.watcher(_RoomWatcher, source).wait(seconds)
            loop.start_turn()
    finally:
        steps.abandon()


async def reply_async(state: WorkerState, steps: Steps[None]) -> None:
    """The coroutine of `Message.reply_async`."""
    await run(state, steps)


async def run_in_order(
    source: object, steps: Steps[T], receiver: Hashable, timeout: float | None
) -> T:
    """As `run`, for a message, which must not overtake others that wait for the same receiver."""
    loop = _this_loop()
    key = (source, receiver)
    try:
        if key not in loop.send_queues and monotonic() <= loop.turn_end:
            seconds, result = steps.step()
            if seconds is None:
                return result
        async with loop.after_earlier_sends(key, timeout):
            return await run(source, steps)
    finally:
        steps.abandon()


async def call(
    state: WorkerState,
    begin: Callable[[Callable[[], None]], Steps[Call]],
    receiver: Hashable,
    timeout: float | None,
) -> Message:
    """Makes a call. `begin` takes the function that tells of the answer, and gives the steps."""
    running = asyncio.get_running_loop()
    watcher = _this_loop().watcher(_ReplyWatcher, state)
    answered = running.create_future()

    def on_answer() -> None:
        if watcher.filing_thread == threading.get_ident():
            _wake(answered)
        else:
            # A loop that has been closed has no task to wake.
            with contextlib.suppress(RuntimeError):
                running.call_soon_threadsafe(_wake, answered)

    sent = await run_in_order(state, begin(on_answer), receiver, timeout)
    try:
        seconds = sent.seconds_to_wait()
        await _wait(answered, None if timeout is None else seconds)
        _this_loop().start_turn()
        return sent.reply()
    finally:
        # A traceback would keep the call under way.
        del sent
