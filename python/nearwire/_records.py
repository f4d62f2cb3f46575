"""Described structs as NumPy records, and dtypes as described structs."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any, cast

from ._errors import make_error
from ._native import Type
from ._numpy import numpy as np

if TYPE_CHECKING:
    from numpy import dtype as DType
    from numpy.typing import DTypeLike

    from ._native import _Field


def describe(dtype_like: DTypeLike) -> tuple[DType[Any], int, int, list[_Field]]:
    """A dtype, with the size, the alignment and the fields of the struct that it declares."""
    dtype = np.dtype(dtype_like)
    if not dtype.names:
        raise TypeError(f"a Type needs a structured dtype, such as [('bid', 'f8')], not {dtype}")
    return dtype, dtype.itemsize, _alignment(dtype), _fields(dtype)


def _members(dtype: DType[Any]) -> list[tuple[str, DType[Any], int]]:
    if dtype.names is None or dtype.fields is None:
        return []
    return [(name, dtype[name], dtype.fields[name][1]) for name in dtype.names]


def _alignment(dtype: DType[Any]) -> int:
    """What C would give the struct. NumPy says 1 for any dtype made without `align=True`."""
    if dtype.names is None:
        return dtype.alignment
    members = [(_alignment(member.base), offset) for _, member, offset in _members(dtype)]
    widest = max((alignment for alignment, _ in members), default=1)
    is_packed = dtype.itemsize % widest or any(offset % alignment for alignment, offset in members)
    return 1 if is_packed else widest


def _fields(dtype: DType[Any]) -> list[_Field]:
    return [_field(name, member, offset) for name, member, offset in _members(dtype)]


def _field(name: str, member: DType[Any], offset: int) -> _Field:
    element = member.base
    length = math.prod(member.shape) if member.shape else None
    if element.names is not None:
        return name, offset, "V", element.itemsize, length, _fields(element)
    if element.kind in "SV":
        return name, offset, "u", 1, member.itemsize, []
    kind = "u" if element.kind == "b" else element.kind
    is_known = kind in "ui" or (kind == "f" and element.itemsize in (4, 8))
    if not (is_known and element.isnative):
        raise TypeError(
            f"the field {name!r} cannot be {element}: choose an integer, float32, float64, bool, "
            "bytes, a struct or an array of those, in this machine's byte order"
        )
    return name, offset, kind, element.itemsize, length, []


def _struct(fields: list[_Field], size: int) -> DType[Any]:
    formats: list[Any] = []
    for _, _, kind, element_size, length, inner in fields:
        element: Any = _struct(inner, element_size) if kind == "V" else f"{kind}{element_size}"
        if kind != "V" and element_size == 16:
            # NumPy has no integer so wide.
            element = "V16"
        formats.append(element if length is None else (element, (length,)))
    names, offsets = [field[0] for field in fields], [field[1] for field in fields]
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})


def dtype_of(declared: Type) -> DType[Any]:
    """The dtype of a type's records: the one that declared it, or else one from its fields."""
    return _dtype_of(declared, declared._given_dtype)


@lru_cache(maxsize=1024)
def _dtype_of(declared: Type, given: DType[Any] | None) -> DType[Any]:
    fields = declared._fields()
    if not fields or declared.size is None:
        raise make_error("wrong_type", f"{declared!r} lists no fields: read the payload", {})
    plain = _struct(fields, declared.size) if given is None else given
    return np.dtype((np.record, plain), metadata={"nearwire": declared})


def read(declared: Type | None, payload: bytes) -> np.record:
    """The read-only record at the start of a payload."""
    if declared is None:
        raise make_error("wrong_type", "the sender has declared no type for this payload", {})
    return cast(np.record, np.ndarray((), dtype_of(declared), payload)[()])


def make(declared: Type, values: tuple[Any, ...], fields: dict[str, Any] | None) -> np.record:
    """A record with these values, in the order of the fields or by their names."""
    record = cast(np.record, np.zeros((), dtype_of(declared))[()])
    names = record.dtype.names or ()
    given = dict(zip(names, values, strict=False))
    if len(values) > len(names):
        raise TypeError(f"{declared!r} has {len(names)} fields, not {len(values)}")
    for name, value in (fields or {}).items():
        if name not in names or name in given:
            raise TypeError(f"{declared!r} takes each of the fields {names} once, not {name!r}")
        given[name] = value
    for name, value in given.items():
        record[name] = value
    return record
