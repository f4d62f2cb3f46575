//! Where a ring lies, with its two ends on two NUMA nodes.

use anyhow::{Result, ensure};
use nearwire::numa::Topology;
use serde::{Deserialize, Serialize};

use crate::cpus::Cpus;
use crate::protocol::Role;

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Site {
    Receiver,
    Sender,
    Third,
}

/// A node, and the first CPU of it that may be used.
struct Place {
    node: u32,
    cpu: Option<usize>,
}

impl Site {
    /// The lead's place, the follower's, and then the others that have memory.
    fn places(self, cpus: &Cpus) -> Result<Vec<Place>> {
        let topology = Topology::read()?;
        let place = |&node: &u32| {
            let mut cpus = [cpus.lead, cpus.follower].into_iter().chain(cpus.spare.clone());
            Place { node, cpu: cpus.find(|&cpu| topology.node_of_cpu(cpu as u32) == Some(node)) }
        };
        let mut places = Vec::from_iter(topology.allowed_memory_nodes().iter().map(place));
        places.sort_by_key(|place| place.cpu.is_none());
        let whole = places.iter().filter(|place| place.cpu.is_some()).count();
        ensure!(whole >= 2, "it needs two NUMA nodes with CPUs and memory, and there is one");
        ensure!(places.len() > 2 || !matches!(self, Self::Third), "it needs a third NUMA node");
        Ok(places)
    }

    /// Fails with what this machine lacks for it.
    pub fn check(self, cpus: &Cpus) -> Result<()> {
        self.places(cpus).map(drop)
    }

    /// A side's CPU, and the node for the ring to that side.
    pub fn choose(self, cpus: &Cpus, role: Role) -> Result<(usize, u32)> {
        let places = self.places(cpus)?;
        let ring = match self {
            Self::Receiver => role as usize,
            Self::Sender => role.other() as usize,
            Self::Third => 2,
        };
        Ok((places[role as usize].cpu.expect("the first two have one"), places[ring].node))
    }
}
