//! Topology, pinning and page placement.

#[cfg(feature = "hwloc")]
pub use nearwire_numa::{CacheDomain, Hardware};
pub use nearwire_numa::{
    Error, Node, Pages, Result, Topology, current_node, pin_to_cpu, pin_to_node,
    usable_memory_bytes,
};
pub(crate) use nearwire_numa::{
    check_file_size, huge_page_bytes, max_descriptors, max_file_bytes, parallelism,
    spawn_background, unpin,
};
