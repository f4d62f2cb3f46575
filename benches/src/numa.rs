//! The NUMA nodes of the two sides and their rings, in the case `numa`.

use anyhow::{Result, ensure};
use nearwire::numa::Topology;

use crate::os::cpus::Cpus;
use crate::protocol::Role;
use crate::scenario::RingNode;

/// Which CPU each side runs on, and which node each ring lies on.
pub struct NumaLayout {
    /// The lead's node, the follower's, and then the other nodes that have memory.
    nodes: Vec<Node>,
    ring_node: RingNode,
}

struct Node {
    id: u32,
    /// The first of the node's CPUs that the benchmark may use.
    cpu: Option<usize>,
}

impl NumaLayout {
    /// Makes the same choice in every process, or fails with what this machine lacks.
    pub fn choose(cpus: &Cpus, ring_node: RingNode) -> Result<Self> {
        let topology = Topology::read()?;
        let mut nodes = Vec::new();
        for &id in topology.allowed_memory_nodes().iter() {
            let mut allowed = [cpus.lead, cpus.follower].into_iter().chain(cpus.spare.clone());
            let cpu = allowed.find(|&cpu| topology.node_of_cpu(cpu as u32) == Some(id));
            nodes.push(Node { id, cpu });
        }
        // Nodes with a CPU come first, since the sides run on the first two.
        nodes.sort_by_key(|node| node.cpu.is_none());
        let with_cpu = nodes.iter().filter(|node| node.cpu.is_some()).count();
        ensure!(with_cpu >= 2, "it needs two NUMA nodes with CPUs and memory, and there is one");
        if ring_node == RingNode::Third {
            ensure!(nodes.len() > 2, "it needs a third NUMA node");
        }
        Ok(Self { nodes, ring_node })
    }

    pub fn cpu_of(&self, role: Role) -> usize {
        self.nodes[role as usize].cpu.expect("the first two nodes have a CPU")
    }

    pub fn node_of_ring_to(&self, receiver: Role) -> u32 {
        let index = match self.ring_node {
            RingNode::Receiver => receiver as usize,
            RingNode::Sender => receiver.other() as usize,
            RingNode::Third => 2,
        };
        self.nodes[index].id
    }
}
