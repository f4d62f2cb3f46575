"""The values that CBOR has no shape for."""

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from collections.abc import Set as AbstractSet
from typing import Any


def simplify(value: Any) -> object:
    """A plainer value that stands for this one, as serde has Rust's like of it."""
    if isinstance(value, enum.Enum):
        return value.value if isinstance(value, int | str) else value.name
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, memoryview):
        return value.tobytes()
    if hasattr(value, "tolist"):
        return value.tolist()
    for plain in (int, float, str):
        if isinstance(value, plain):
            return plain(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence | AbstractSet):
        return list(value)
    raise TypeError(f"cannot encode a {type(value).__name__} as CBOR")
