"""Where the kernel says that memory lies."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Pages:
    """Where the pages of a ring or a segment were when the kernel was asked."""

    #: How many bytes lie on each NUMA node that has any.
    bytes_by_node: dict[int, int]
    #: How many bytes are mapped as huge pages.
    huge_bytes: int

    @property
    def node(self) -> int | None:
        """The node that holds all the pages, if one does."""
        return next(iter(self.bytes_by_node)) if len(self.bytes_by_node) == 1 else None
