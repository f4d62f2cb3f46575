"""Allocating shared memory."""

from __future__ import annotations

from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar, final, overload

from . import _asyncio, _native

if TYPE_CHECKING:
    from numpy import dtype as DType
    from numpy import generic
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from ._arrays import Shape

    Scalar = TypeVar("Scalar", bound=generic)


@cache
def _arrays() -> ModuleType:
    """The module that needs NumPy. An import statement would cost each frame a microsecond."""
    from . import _arrays

    return _arrays


@final
class Pool(_native.Pool):
    """Allocates memory that is sent with no copy. It comes from `Worker.pool`.

    Memory returns to the pool once no process holds it. While the process's blob budget is used
    up, an allocation waits for that, and raises TimeoutError after `timeout` seconds.
    """

    _state: _native.WorkerState

    @overload
    def empty(
        self, shape: Shape, dtype: type[Scalar] | DType[Scalar], *, timeout: float | None = None
    ) -> NDArray[Scalar]: ...
    @overload
    def empty(
        self, shape: Shape, dtype: DTypeLike = float, *, timeout: float | None = None
    ) -> NDArray[Any]: ...
    def empty(
        self, shape: Shape, dtype: DTypeLike = float, *, timeout: float | None = None
    ) -> NDArray[Any]:
        """A NumPy array to fill and send. As from `numpy.empty`, it holds leftovers at first.

        Sending makes it read-only. If another view of it is still held then, a copy is sent.
        """
        arrays = _arrays()
        element_type, lengths, dtype = arrays.layout_of(shape, dtype)
        elements = self._allocate_array(element_type, lengths, timeout)
        array: NDArray[Any] = arrays.writable(elements, dtype)
        return array

    async def empty_async(
        self, shape: Shape, dtype: DTypeLike = float, *, timeout: float | None = None
    ) -> NDArray[Any]:
        """As `empty`, for a task. If it is cancelled, nothing has been allocated."""
        element_type, lengths, dtype = _arrays().layout_of(shape, dtype)
        steps = self._allocate_array_steps(element_type, lengths, timeout)
        array: NDArray[Any] = _arrays().writable(await _asyncio.run(self._state, steps), dtype)
        return array

    def zeros(
        self, shape: Shape, dtype: DTypeLike = float, *, timeout: float | None = None
    ) -> NDArray[Any]:
        """As `empty`, filled with zeros."""
        array = self.empty(shape, dtype, timeout=timeout)
        array[...] = _arrays().np.zeros((), array.dtype)
        return array

    def array(self, source: ArrayLike, *, timeout: float | None = None) -> NDArray[Any]:
        """A copy of an array, which can then be sent any number of times with no further copy."""
        plain = _arrays().convert(source)
        array = self.empty(plain.shape, plain.dtype, timeout=timeout)
        array[...] = plain
        return array

    def allocate(self, size: int, *, timeout: float | None = None) -> _native.Blob:
        """A blob of `size` bytes, to write through a memoryview. It holds leftovers at first.

        Sending makes it read-only. If a view of it is still held then, a copy is sent.
        """
        return self._allocate_steps(size, timeout).run()

    async def allocate_async(self, size: int, *, timeout: float | None = None) -> _native.Blob:
        """As `allocate`, for a task. If it is cancelled, nothing has been allocated."""
        return await _asyncio.run(self._state, self._allocate_steps(size, timeout))

    def __repr__(self) -> str:
        return "<nearwire.Pool>"
