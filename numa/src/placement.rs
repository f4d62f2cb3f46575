//! Where a segment's pages should go.

use std::fmt;

/// Where [`Mapping::allocate`](crate::Mapping::allocate) puts pages.
///
/// A node that does not exist is always an error.
#[derive(Copy, Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Placement {
    /// On this node. If it is full, has no memory or is forbidden by the cpuset, on the nearest
    /// allowed node instead, with one warning per process and node.
    Preferred(u32),
    /// Every page on this node, or an error that names the cause.
    Strict(u32),
    /// Spread evenly over all nodes with memory that this process may use.
    Interleaved,
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Preferred(node) => write!(f, "preferably on node {node}"),
            Self::Strict(node) => write!(f, "strictly on node {node}"),
            Self::Interleaved => f.write_str("interleaved over all allowed nodes"),
        }
    }
}
