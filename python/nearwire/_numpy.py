"""NumPy, which only arrays and records need."""

try:
    import numpy
    from numpy import ndarray
except ImportError as error:
    raise ImportError(
        "arrays and records need NumPy: install it, or use blobs and payloads, which are buffers",
        name="numpy",
    ) from error

__all__ = ["ndarray", "numpy"]
