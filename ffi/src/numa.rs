//! Topology, pinning and placement.

use std::mem::MaybeUninit;

use bytemuck::CheckedBitPattern;
use nearwire::Placement;
use nearwire::numa::{self, Pages, Topology};

use crate::argument::{at, given, invalid, known, make};
use crate::status::{Outcome, free, guard, nw_status};

/// Where memory goes.
#[derive(Clone, Copy, CheckedBitPattern)]
#[repr(i32)]
pub enum nw_placement {
    /// For a worker, near the thread that opens it. For a pool, as its worker.
    NW_PLACEMENT_DEFAULT = 0,
    /// On the node, or else on the nearest that is allowed.
    NW_PLACEMENT_PREFERRED = 1,
    /// On the node, or the call fails.
    NW_PLACEMENT_STRICT = 2,
    /// Spread over all nodes.
    NW_PLACEMENT_INTERLEAVED = 3,
}

pub(crate) fn placement(
    placement: MaybeUninit<nw_placement>,
    node: u32,
) -> Outcome<Option<Placement>> {
    Ok(match known(placement)? {
        nw_placement::NW_PLACEMENT_DEFAULT if node != 0 => {
            return Err(invalid("node", "needs a placement"));
        }
        nw_placement::NW_PLACEMENT_DEFAULT => None,
        nw_placement::NW_PLACEMENT_PREFERRED => Some(Placement::Preferred(node)),
        nw_placement::NW_PLACEMENT_STRICT => Some(Placement::Strict(node)),
        nw_placement::NW_PLACEMENT_INTERLEAVED => Some(Placement::Interleaved),
    })
}

pub(crate) fn only_node(pages: &Pages) -> i64 {
    pages.only_node().map_or(-1, i64::from)
}

/// A view of one NUMA node.
#[repr(C)]
pub struct nw_node {
    pub id: u32,
    pub cpus: *const u32,
    pub cpu_count: usize,
    /// To each node, by index.
    pub distances: *const u32,
    pub total_bytes: u64,
    pub free_bytes: u64,
}

/// The machine's nodes, as they were when it was read.
pub struct nw_topology {
    views: Vec<nw_node>,
    _viewed: Topology,
}

/// Reads the machine's nodes. The caller frees `topology`.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_topology_read(
    topology: Option<&mut *mut nw_topology>,
    node_count: Option<&mut usize>,
) -> nw_status {
    guard(|| {
        make(topology, "topology", || {
            let (count, topology) = (given(node_count, "node_count")?, Topology::read()?);
            let views = topology.nodes().iter().map(|node| nw_node {
                id: node.id(),
                cpus: node.cpus().as_ptr(),
                cpu_count: node.cpus().len(),
                distances: node.distances().as_ptr(),
                total_bytes: node.total_bytes(),
                free_bytes: node.free_bytes(),
            });
            *count = views.len();
            Ok(nw_topology { views: views.collect(), _viewed: topology })
        })
    })
}

/// Lends a node until the topology is freed. Its index need not be its id.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_topology_node(
    topology: Option<&nw_topology>,
    index: usize,
    node: Option<&mut *const nw_node>,
) -> nw_status {
    guard(|| {
        *given(node, "node")? = at(&given(topology, "topology")?.views, index)?;
        Ok(())
    })
}

/// Frees a topology.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_topology_free(topology: Option<Box<nw_topology>>) -> nw_status {
    free(topology)
}

/// The node that the calling thread runs on.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_current_node(node: Option<&mut u32>) -> nw_status {
    guard(|| given(node, "node").map(|node| *node = numa::current_node()))
}

/// Keeps the calling thread on one CPU. Do so before it opens a worker.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_pin_to_cpu(cpu: u32) -> nw_status {
    guard(|| Ok(numa::pin_to_cpu(cpu)?))
}

/// Keeps the calling thread on the CPUs of one node.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_pin_to_node(node: u32) -> nw_status {
    guard(|| Ok(numa::pin_to_node(node)?))
}
