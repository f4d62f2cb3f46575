"""The ways to receive that a state client and an alarm watch have in common."""

from __future__ import annotations

from typing import Generic, NoReturn, Protocol, Self, TypeVar

from . import _asyncio
from ._errors import Closed, ends_iteration
from ._native import Steps

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Source(Protocol[T_co]):
    """The part of a receiver that is in the extension."""

    @property
    def closed(self) -> bool: ...
    def try_recv(self) -> T_co | None: ...
    def receive(self, timeout: float | None) -> Steps[T_co]: ...
    def close(self) -> None: ...


class Receiver(Generic[T]):
    """Gives what its source reports, in order. Threads and tasks may share one."""

    def __init__(self, source: Source[T]) -> None:
        self._source = source

    @property
    def closed(self) -> bool:
        """Whether it has been closed, or belongs to the parent of a fork."""
        return self._source.closed

    def recv(self, timeout: float | None = None) -> T:
        """Waits for what comes next, and raises TimeoutError after `timeout` seconds."""
        return self._source.receive(timeout).run()

    def try_recv(self) -> T | None:
        """As `recv`, but gives None rather than wait."""
        return self._source.try_recv()

    async def recv_async(self, timeout: float | None = None) -> T:
        """As `recv`, for a task. If it is cancelled, nothing has been taken."""
        return await _asyncio.run(self._source, self._source.receive(timeout))

    def close(self) -> None:
        """Closes it, from any thread. A loop over it then ends, and other waits raise Closed."""
        self._source.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        try:
            return self.recv()
        except Closed as error:
            if ends_iteration(error):
                raise StopIteration from None
            raise

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        return await _asyncio.end_iteration_quietly(self.recv_async())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} cannot go to another process: open one there")
