//! What only hwloc knows: caches, devices and made-up machines.

use std::io;

use hwlocality::errors::RawHwlocError;
use hwlocality::object::TopologyObject;
use hwlocality::object::attributes::ObjectAttributes;
use hwlocality::object::types::ObjectType;
use hwlocality::topology::builder::{BuildFlags, TopologyBuilder, TypeFilter};

use crate::topology::LOCAL_DISTANCE;
use crate::{Error, Node, Result, Topology};

/// The distance that Linux assumes between two nodes when the firmware gives none.
const REMOTE_DISTANCE: u32 = 20;

/// A snapshot of a machine's caches and devices, whatever the cpuset allows of them.
///
/// ```
/// let hardware = nearwire_numa::Hardware::synthetic("package:2 [numa] l3:1 core:2 pu:1")?;
/// assert_eq!(hardware.cache_domains()[1].cpus(), [2, 3]);
/// # Ok::<(), nearwire_numa::Error>(())
/// ```
#[derive(Debug)]
pub struct Hardware(hwlocality::Topology);

/// The CPUs that share one last-level cache. A message is fastest between two of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CacheDomain {
    level: u32,
    size_bytes: u64,
    cpus: Vec<u32>,
}

impl Hardware {
    /// Discovers this machine. That takes milliseconds, so keep the result.
    pub fn read() -> Result<Self> {
        Self::load(TopologyBuilder::new())
    }

    /// Makes up a machine, with no devices, from a description in hwloc's synthetic syntax:
    /// `package:2 [numa(memory=8GiB)] l3:2 core:4 pu:2`.
    pub fn synthetic(description: &str) -> Result<Self> {
        let builder = TopologyBuilder::new().from_synthetic(description);
        Self::load(builder.map_err(|_| Error::BadSynthetic { description: description.into() })?)
    }

    fn load(builder: TopologyBuilder) -> Result<Self> {
        let flags = BuildFlags::INCLUDE_DISALLOWED | BuildFlags::DONT_CHANGE_BINDING;
        let builder = builder.with_flags(flags).expect("the flags do not conflict");
        let builder =
            builder.with_io_type_filter(TypeFilter::KeepAll).expect("devices can be kept");
        builder.build().map(Self).map_err(discovery_error)
    }

    /// Each last-level cache, in the order of their lowest CPUs. Empty if the machine shows none.
    pub fn cache_domains(&self) -> Vec<CacheDomain> {
        let is_cache = |object: &TopologyObject| object.object_type().is_cpu_data_cache();
        let mut domains: Vec<_> = (self.0.normal_objects())
            .filter(|object| is_cache(object) && !object.ancestors().any(is_cache))
            .filter_map(CacheDomain::of)
            .collect();
        domains.sort_by(|a, b| a.cpus.cmp(&b.cpus));
        domains
    }

    /// The node nearest a device: the lowest id if several are equally near, as all are when the
    /// firmware does not say. The node may have no memory.
    ///
    /// `device` is a PCI address (`0000:3b:00.0` or `3b:00.0`), or the kernel's name for a network
    /// interface (`eth0`), an RDMA adapter (`mlx5_0`), a GPU (`card0`) or a disk (`nvme0n1`).
    /// Virtual interfaces, such as `lo`, bonds and bridges, are not devices.
    pub fn node_near(&self, device: &str) -> Result<u32> {
        let by_name = self.named_devices().find(|&(name, _)| name == device);
        let by_address = || self.0.pci_device_by_bus_id_string(device).ok().flatten();
        (by_name.map(|(_, object)| object).or_else(by_address))
            .and_then(|object| object.first_non_io_ancestor()?.nodeset()?.first_set())
            .map(|node| usize::from(node) as u32)
            .ok_or_else(|| Error::NoSuchDevice {
                device: device.into(),
                known: self.named_devices().map(|(name, _)| name.to_owned()).collect(),
            })
    }

    fn named_devices(&self) -> impl Iterator<Item = (&str, &TopologyObject)> {
        self.0.os_devices().filter_map(|object| Some((object.name()?.to_str().ok()?, object)))
    }
}

impl CacheDomain {
    fn of(object: &TopologyObject) -> Option<Self> {
        let ObjectAttributes::Cache(cache) = object.attributes()? else { return None };
        let size_bytes = cache.size().map_or(0, u64::from);
        Some(Self { level: cache.depth() as u32, size_bytes, cpus: cpus(object) })
    }

    /// The cache's level: 3 for an L3.
    pub fn level(&self) -> u32 {
        self.level
    }

    /// The cache's size; 0 if the machine does not say.
    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    /// The online CPUs that share it, in ascending order.
    pub fn cpus(&self) -> &[u32] {
        &self.cpus
    }
}

impl Topology {
    /// The nodes of [`Hardware::synthetic`], for testing code that chooses among them. Everything
    /// is allowed, all memory is free, and the distance between any two nodes is 20.
    ///
    /// Pinning and placement always act on the real machine.
    pub fn synthetic(description: &str) -> Result<Self> {
        let Hardware(machine) = Hardware::synthetic(description)?;
        let mut objects: Vec<_> = (machine.objects_with_type(ObjectType::NUMANode))
            .filter_map(|object| Some((object.os_index()? as u32, object)))
            .collect();
        objects.sort_by_key(|&(id, _)| id);

        let mut nodes: Vec<Node> = Vec::new();
        for &(id, object) in &objects {
            // hwloc lists a CPU under every node that is local to it; Linux, under only one.
            let mut cpus = cpus(object);
            cpus.retain(|cpu| nodes.iter().all(|node| !node.cpus.contains(cpu)));
            let distances = (objects.iter())
                .map(|&(other, _)| if other == id { LOCAL_DISTANCE } else { REMOTE_DISTANCE })
                .collect();
            let total_bytes = object.total_memory();
            nodes.push(Node { id, cpus, total_bytes, free_bytes: total_bytes, distances });
        }
        let with_memory = nodes.iter().filter(|node| node.total_bytes > 0);
        Ok(Self {
            allowed_cpus: cpus(machine.root_object()),
            allowed_memory_nodes: with_memory.map(Node::id).collect(),
            nodes,
        })
    }
}

fn cpus(object: &TopologyObject) -> Vec<u32> {
    let ids = object.cpuset().map(|set| set.iter_set().map(|id| usize::from(id) as u32).collect());
    ids.unwrap_or_default()
}

fn discovery_error(error: RawHwlocError) -> Error {
    let cause = error.errno.map_or_else(|| io::Error::other(error), io::Error::from);
    Error::system("discover the hardware (hwloc)", cause)
}

#[cfg(test)]
mod tests;
