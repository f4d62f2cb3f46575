"""Messages between Linux processes through shared memory."""

from ._native import __version__

__all__ = ["__version__"]
