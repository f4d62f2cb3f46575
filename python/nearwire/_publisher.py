"""Publishing to a group."""

from __future__ import annotations

from types import TracebackType
from typing import TYPE_CHECKING, Self, final

from . import _asyncio, _native
from ._errors import Closed

if TYPE_CHECKING:
    from ._native import _Arrays, _Blobs, _Payload


@final
class Publisher(_native.Publisher):
    """Sends each message to all who subscribe to one group. It comes from `Worker.publisher`.

    If the group has queues, use it in a `with` block or `close` it: both wait until the queues'
    members have finished its messages.
    """

    async def publish_async(
        self,
        action: str,
        payload: _Payload | None = None,
        *,
        arrays: _Arrays | None = None,
        blobs: _Blobs | None = None,
        flag: int = 0,
        priority: int = 2,
        type: _native.Type | None = None,
        timeout: float | None = None,
    ) -> int:
        """As `publish`, for a task. If it is cancelled, nothing has been published."""
        message = _native.Outgoing(action, payload, arrays, blobs, flag, priority, type)
        steps = self._publish_steps(message, timeout)
        return await _asyncio.run_in_order(self._state, steps, self, timeout)

    def wait_for_subscribers(self, count: int = 1, timeout: float | None = None) -> int:
        """Waits until at least `count` subscribe, and gives how many do."""
        return self._subscriber_steps(count, timeout).run()

    async def wait_for_subscribers_async(self, count: int = 1, timeout: float | None = None) -> int:
        """As `wait_for_subscribers`, for a task."""
        return await _asyncio.run(self._state, self._subscriber_steps(count, timeout))

    def wait_for_queues(self, timeout: float | None = None) -> None:
        """Waits until the group's queues have finished each message, or it has been set aside."""
        self._queue_steps(timeout).run()

    async def wait_for_queues_async(self, timeout: float | None = None) -> None:
        """As `wait_for_queues`, for a task."""
        await _asyncio.run(self._state, self._queue_steps(timeout))

    def close(self, timeout: float | None = None) -> None:
        """Waits for the queues, and closes the publisher whatever comes of that."""
        try:
            self.wait_for_queues(timeout)
        except Closed:
            pass
        finally:
            self._close()

    async def close_async(self, timeout: float | None = None) -> None:
        """As `close`, for a task."""
        try:
            await self.wait_for_queues_async(timeout)
        except Closed:
            pass
        finally:
            self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        error_class: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self.close()
        self._close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self,
        error_class: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            await self.close_async()
        self._close()

    def __repr__(self) -> str:
        return f"<nearwire.Publisher to {self.group!r}{', closed' if self.closed else ''}>"
