"""Objects as pickles, whose large buffers travel as blobs."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from ._errors import make_error
from ._native import Blob, Encoded, Type

_PICKLE = Type.with_schema("python.pickle", "pickle", b"")


def pickled(value: object) -> Encoded:
    """Pickles an object, to give as a payload. Its receiver must call `Message.unpickle`.

    Its arrays travel as blobs. One from a pool goes with no copy, and is read-only from now on.
    """
    buffers: list[pickle.PickleBuffer] = []
    payload = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return Encoded(payload, _PICKLE, tuple(map(_as_blob, buffers)))


def _as_blob(buffer: pickle.PickleBuffer) -> Blob | memoryview:
    view = buffer.raw()
    # No array is in shared memory before this module has been imported.
    arrays = sys.modules.get("nearwire._arrays")
    if arrays and type(view.obj) is arrays.np.ndarray:
        blob: Blob | None = arrays.share(view.obj, False)
        if blob is not None:
            return blob
    return view


class _WithBuffers:
    """Unpickles as the object of another pickle, whose buffers it holds."""

    def __init__(self, encoded: Encoded) -> None:
        self.encoded = encoded

    def __reduce__(self) -> tuple[Callable[[bytes], object], tuple[bytes]]:
        views = (memoryview(blob).toreadonly() for blob in self.encoded._blobs)
        buffers = [pickle.PickleBuffer(view) for view in views]
        return partial(pickle.loads, buffers=buffers), (self.encoded.payload,)


def in_one_piece(encoded: Encoded) -> tuple[bytes, Type]:
    """What `pickled` gave, as a pickle with its buffers inside, and the type for that."""
    return pickle.dumps(_WithBuffers(encoded), protocol=5), _PICKLE


def unpickle(declared: Type | None, payload: bytes, blobs: tuple[Blob | bytes, ...]) -> Any:
    """The object in a message."""
    if declared != _PICKLE:
        text = "the payload was not sent by nearwire.pickled(), so it is not unpickled"
        raise make_error("wrong_type", text, {})
    return pickle.loads(payload, buffers=blobs)
