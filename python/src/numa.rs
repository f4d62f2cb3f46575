//! The functions of `nearwire.numa`.

use nearwire::numa::{self, Topology};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::dataclasses::{dataclass, tuple_of};
use crate::errors::{OrRaise, invalid};

/// The number of a CPU or of a node.
fn number(py: Python<'_>, argument: &str, given: i64) -> PyResult<u32> {
    u32::try_from(given).map_err(|_| invalid(py, &format!("{argument} cannot be {given}")))
}

/// Reads the machine's NUMA nodes, and which CPUs and memory this process may use.
#[pyfunction]
pub(crate) fn topology(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    let topology = py.detach(Topology::read).map_err(Into::into).or_raise(py)?;
    let nodes = tuple_of(py, topology.nodes(), |node| {
        dataclass!(py, "nearwire.numa", "Node";
            id = node.id(),
            cpus = PyTuple::new(py, node.cpus())?,
            total_bytes = node.total_bytes(),
            free_bytes = node.free_bytes(),
            distances = PyTuple::new(py, node.distances())?,
        )
    })?;
    dataclass!(py, "nearwire.numa", "Topology";
        nodes = nodes,
        allowed_cpus = PyTuple::new(py, topology.allowed_cpus())?,
        allowed_memory_nodes = PyTuple::new(py, topology.allowed_memory_nodes())?,
    )
}

/// The node that the calling thread is running on. Unless it is pinned, that can change at any time.
#[pyfunction]
pub(crate) fn current_node() -> u32 {
    numa::current_node()
}

/// Pins the calling thread to one CPU: any that the cpuset allows, whatever its affinity was.
#[pyfunction]
pub(crate) fn pin_to_cpu(py: Python<'_>, cpu: i64) -> PyResult<()> {
    numa::pin_to_cpu(number(py, "cpu", cpu)?).map_err(Into::into).or_raise(py)
}

/// Pins the calling thread to the CPUs of one node. Workers that it opens from then on have their memory there.
#[pyfunction]
pub(crate) fn pin_to_node(py: Python<'_>, node: i64) -> PyResult<()> {
    numa::pin_to_node(number(py, "node", node)?).map_err(Into::into).or_raise(py)
}

/// The memory that this process may use: the machine's, or the lowest limit of a cgroup above it.
#[pyfunction]
pub(crate) fn usable_memory_bytes(py: Python<'_>) -> usize {
    py.detach(numa::usable_memory_bytes)
}
