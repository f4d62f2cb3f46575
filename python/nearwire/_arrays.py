"""NumPy arrays in shared memory.

The memory of each is an `Elements`, which lives for as long as any view of it does. NumPy makes
the first array over it, the *root*, the base of all later views. A writable array is handed out as
one such view, so that the references to the root count the ways in which it can still be written.
"""

from __future__ import annotations

import ast
import sys
import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, SupportsIndex

from ._errors import make_error
from ._native import Blob, Elements, ElementType, count_base_references
from ._numpy import numpy as np

if TYPE_CHECKING:
    from numpy import dtype as DType
    from numpy.typing import DTypeLike, NDArray

    Shape = SupportsIndex | Sequence[SupportsIndex]


def _parse(descr: str) -> DType[Any]:
    """The dtype that a header spells. The runtime has checked its syntax."""
    try:
        dtype = np.lib.format.descr_to_dtype(ast.literal_eval(descr))
    except (TypeError, ValueError) as error:
        raise make_error(
            "blob", f"NumPy cannot read an array's element type: {error}", {}
        ) from None
    _refuse_objects(dtype)
    return dtype


# The dtype of a wide table takes megabytes, so only a few of those are kept.
_parse_short, _parse_long = lru_cache(1024)(_parse), lru_cache(4)(_parse)


def _dtype_of(descr: str) -> DType[Any]:
    return _parse_short(descr) if len(descr) < 2000 else _parse_long(descr)


def _refuse_objects(dtype: DType[Any]) -> None:
    if dtype.hasobject:
        raise TypeError(
            f"an array of {dtype} holds only the addresses of its values: "
            "choose a plain dtype, or send it with nearwire.pickled()"
        )


@lru_cache(maxsize=1024)
def _element_type_of(dtype: DType[Any]) -> ElementType:
    _refuse_objects(dtype)
    with warnings.catch_warnings(action="ignore"):
        descr = np.lib.format.dtype_to_descr(dtype)
    if np.lib.format.descr_to_dtype(descr) != dtype:
        raise TypeError(f"the dtype {dtype} cannot be described: view the array as a plain one")
    return ElementType(repr(descr))


@lru_cache(maxsize=1024)
def _sendable(dtype: DType[Any]) -> DType[Any]:
    """The dtype in which an array is copied. A header can list fields only in their order."""
    if dtype.names is None:
        return dtype
    try:
        _ = dtype.descr
    except ValueError:
        from numpy.lib.recfunctions import repack_fields

        return np.dtype(repack_fields(dtype, recurse=True))
    return dtype


def layout_of(shape: Shape, dtype: DTypeLike | None) -> tuple[ElementType, Any, DType[Any]]:
    """The element type, the lengths and the dtype of what `numpy.empty` would give."""
    sample = np.empty(0, dtype)
    if not isinstance(shape, tuple):
        shape = tuple(np.atleast_1d(np.asarray(shape, object)))
    # A dtype may have dimensions of its own.
    lengths = shape if sample.ndim == 1 else shape + sample.shape[1:]
    return _element_type_of(sample.dtype), lengths, sample.dtype


def _over(elements: Elements, dtype: DType[Any]) -> NDArray[Any]:
    # Before Python 3.12, NumPy's stubs know only the standard library's buffers.
    buffer: Any = elements
    return np.ndarray(elements.shape, dtype, buffer)


def writable(elements: Elements, dtype: DType[Any]) -> NDArray[Any]:
    """The array to hand out for newly allocated elements."""
    return _over(elements, dtype).view()


def view(elements: Elements) -> NDArray[Any]:
    """The array of elements that have been received."""
    return _over(elements, _dtype_of(elements.descr))


def view_copy(blob: bytes, descr: str, shape: list[int], header_bytes: int) -> NDArray[Any]:
    """The array in a copy of a blob's bytes."""
    return np.ndarray(shape, _dtype_of(descr), blob, header_bytes)


def fill(elements: Elements, source: NDArray[Any]) -> None:
    """Copies an array into newly allocated elements."""
    np.copyto(_over(elements, _sendable(source.dtype)), source)


def of_bytes(blob: Blob) -> NDArray[Any]:
    """A blob's bytes as an array, with no copy."""
    return np.frombuffer(memoryview(blob), np.uint8)


def share(array: NDArray[Any], with_header: bool) -> Blob | None:
    """Makes a whole array in shared memory read-only, and gives its blob.

    Gives None if a copy must be sent instead: because the array is elsewhere, is only a part, or
    has another view through which it could change while its receivers read it.
    """
    # This comes first, since each local name for the base would count.
    views = count_base_references(array)
    root = array.base if isinstance(array.base, np.ndarray) else array
    elements: object = root.base
    if not isinstance(elements, Elements):
        return None
    is_whole = array.shape == elements.shape and array.dtype == _dtype_of(elements.descr)
    if not (is_whole and array.flags.c_contiguous):
        return None
    if elements.is_writable:
        array.setflags(write=False)
        root.setflags(write=False)
        # The references to the root were counted only if the array is not the root itself.
        if views > 1 or array is root:
            return None
    return elements.freeze(with_header)


def prepare(source: Any) -> Blob | tuple[NDArray[Any], ElementType, tuple[int, ...]]:
    """For an item of `arrays=`: gives its blob, or else what its copy needs."""
    array = source if type(source) is np.ndarray else convert(source)
    blob = share(array, True)
    if blob is not None:
        return blob
    return array, _element_type_of(_sendable(array.dtype)), array.shape


def convert(source: Any) -> NDArray[Any]:
    """Any array, tensor or buffer as a plain NumPy array, with no copy where that can be."""
    masked = sys.modules.get("numpy.ma")
    if masked and isinstance(source, masked.MaskedArray):
        raise TypeError("a masked array would lose its mask: send its data and its mask as two")
    if isinstance(source, bytes):
        return np.frombuffer(source, np.uint8)
    if hasattr(source, "__dlpack__") and not isinstance(source, np.ndarray):
        return np.from_dlpack(source)
    return np.asarray(source)
