"""The machine's NUMA nodes, and pinning threads to them.

A worker's memory lies on the node of the thread that opens it. So pin first, and then open.
"""

from dataclasses import dataclass

from ._native import current_node, pin_to_cpu, pin_to_node, topology, usable_memory_bytes

__all__ = [
    "Node",
    "Topology",
    "current_node",
    "pin_to_cpu",
    "pin_to_node",
    "topology",
    "usable_memory_bytes",
]


@dataclass(frozen=True)
class Node:
    """One NUMA node."""

    id: int
    #: Its online CPUs, allowed or not.
    cpus: tuple[int, ...]
    total_bytes: int
    #: Its unused memory, not counting caches that the kernel could drop.
    free_bytes: int
    #: The firmware's relative cost of reaching each of `Topology.nodes`. Its own is 10.
    distances: tuple[int, ...]


@dataclass(frozen=True)
class Topology:
    """The machine's online nodes, and what this process may use of them."""

    nodes: tuple[Node, ...]
    allowed_cpus: tuple[int, ...]
    allowed_memory_nodes: tuple[int, ...]
