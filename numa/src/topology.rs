//! The machine's nodes, read from sysfs.

use std::path::Path;

use crate::text::{self, field, parse_list, parse_size};
use crate::{Error, Result};

/// The distance from a node to itself, as ACPI defines it.
pub(crate) const LOCAL_DISTANCE: u32 = 10;

/// A snapshot of the machine's NUMA nodes, and of what this process may use.
///
/// Ids may be sparse, and a node may have no CPUs or no memory. Where sysfs shows no nodes, the
/// whole machine is node 0. Every list is in ascending order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    pub(crate) nodes: Vec<Node>,
    pub(crate) allowed_cpus: Vec<u32>,
    pub(crate) allowed_memory_nodes: Vec<u32>,
}

/// One NUMA node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub(crate) id: u32,
    pub(crate) cpus: Vec<u32>,
    pub(crate) total_bytes: u64,
    pub(crate) free_bytes: u64,
    /// One for each of the topology's nodes, in their order.
    pub(crate) distances: Vec<u32>,
}

impl Topology {
    /// Reads the topology from `/sys` and `/proc`.
    pub fn read() -> Result<Self> {
        Self::read_under(Path::new("/"))
    }

    fn read_under(root: &Path) -> Result<Self> {
        let (allowed_cpus, mems) = text::require(&root.join("proc/self/status"), |status| {
            let cpus = parse_list(field(status, "Cpus_allowed_list:")?)?;
            // A kernel without cpusets has no such line.
            let mems = field(status, "Mems_allowed_list:").and_then(parse_list);
            Some((cpus, mems))
        })?;

        let system = root.join("sys/devices/system");
        let nodes = match text::read(&system.join("node/online"), parse_list)? {
            Some(ids) => ids
                .iter()
                .map(|&id| Node::read(&system.join(format!("node/node{id}")), id, ids.len()))
                .collect::<Result<_>>()?,
            None => {
                let online = text::read(&system.join("cpu/online"), parse_list)?;
                let (total_bytes, free_bytes) = read_memory(&root.join("proc/meminfo"))?;
                vec![Node {
                    id: 0,
                    cpus: online.unwrap_or_else(|| allowed_cpus.clone()),
                    total_bytes,
                    free_bytes,
                    distances: vec![LOCAL_DISTANCE],
                }]
            }
        };

        // The lone node is allowed even if it stands for hidden nodes with other ids.
        let allowed = |id| nodes.len() == 1 || mems.as_ref().is_none_or(|mems| mems.contains(&id));
        Ok(Self {
            allowed_cpus: (allowed_cpus.into_iter())
                .filter(|cpu| nodes.iter().any(|node| node.cpus.contains(cpu)))
                .collect(),
            allowed_memory_nodes: (nodes.iter())
                .filter(|node| node.total_bytes > 0 && allowed(node.id))
                .map(Node::id)
                .collect(),
            nodes,
        })
    }

    /// Every online node.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The node with this id, or an error that lists those that exist.
    pub fn node(&self, id: u32) -> Result<&Node> {
        let found = self.nodes.iter().find(|node| node.id == id);
        found.ok_or_else(|| Error::NoSuchNode {
            node: id,
            existing: self.nodes.iter().map(Node::id).collect(),
        })
    }

    /// The online CPUs that this process may run on.
    ///
    /// This is its main thread's affinity: the cpuset narrows it, and so do `taskset` and pinning
    /// that thread.
    pub fn allowed_cpus(&self) -> &[u32] {
        &self.allowed_cpus
    }

    /// The nodes that have memory and that the cpuset allows.
    pub fn allowed_memory_nodes(&self) -> &[u32] {
        &self.allowed_memory_nodes
    }

    /// The node of an online CPU.
    pub fn node_of_cpu(&self, cpu: u32) -> Option<u32> {
        let node = self.nodes.iter().find(|node| node.cpus.contains(&cpu))?;
        Some(node.id)
    }

    /// The firmware's relative cost of reaching `to`'s memory from `from`; local is 10.
    pub fn distance(&self, from: u32, to: u32) -> Option<u32> {
        let index = |id| self.nodes.iter().position(|node| node.id == id);
        Some(self.nodes[index(from)?].distances[index(to)?])
    }

    /// The allowed node with memory that is nearest to `node`: itself if it can be, and the lowest
    /// id in a tie. `None` if `node` does not exist.
    pub fn nearest_memory_node(&self, node: u32) -> Option<u32> {
        let ranked = |&id: &u32| Some((id != node, self.distance(node, id)?, id));
        let (.., nearest) = self.allowed_memory_nodes.iter().filter_map(ranked).min()?;
        Some(nearest)
    }

    /// Says why this process cannot have memory on `node`, if it cannot.
    pub(crate) fn check_memory(&self, node: u32) -> Result<()> {
        let usable = self.allowed_memory_nodes.as_slice().into();
        if self.node(node)?.total_bytes == 0 {
            Err(Error::NoMemory { node, usable })
        } else if !self.allowed_memory_nodes.contains(&node) {
            Err(Error::MemoryForbidden { node, usable })
        } else {
            Ok(())
        }
    }
}

impl Node {
    fn read(folder: &Path, id: u32, node_count: usize) -> Result<Self> {
        let (total_bytes, free_bytes) = read_memory(&folder.join("meminfo"))?;
        Ok(Self {
            id,
            cpus: text::require(&folder.join("cpulist"), parse_list)?,
            total_bytes,
            free_bytes,
            distances: text::require(&folder.join("distance"), |row| {
                let row = row.split_whitespace().map(|word| word.parse().ok());
                row.collect::<Option<Vec<_>>>().filter(|row| row.len() == node_count)
            })?,
        })
    }

    /// The kernel's number for this node.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Its online CPUs, allowed or not.
    pub fn cpus(&self) -> &[u32] {
        &self.cpus
    }

    /// Its memory; 0 if it has none.
    pub fn total_bytes(&self) -> u64 {
        self.total_bytes
    }

    /// Its unused memory, not counting caches that the kernel could drop.
    pub fn free_bytes(&self) -> u64 {
        self.free_bytes
    }

    /// Its distance to each of [`Topology::nodes`], in that order.
    pub fn distances(&self) -> &[u32] {
        &self.distances
    }
}

/// The total and free bytes in a `meminfo` file.
fn read_memory(path: &Path) -> Result<(u64, u64)> {
    text::require(path, |meminfo| {
        let size = |key| parse_size(field(meminfo, key)?);
        Some((size("MemTotal:")?, size("MemFree:")?))
    })
}

#[cfg(test)]
mod tests;
