//! The guest's shape, and confining a process to part of it.

use std::ops::RangeInclusive;
use std::path::Path;
use std::{fs, process};

/// The highest node id. Outside the guest this fails, before a test can fill or confine anything.
pub fn last_node() -> u32 {
    let in_guest = fs::read_to_string("/proc/cmdline").unwrap().contains("numa-guest");
    assert!(in_guest, "this test needs the NUMA guest: run .ci/numa-tests");
    let online = fs::read_to_string("/sys/devices/system/node/online").unwrap();
    online.trim().strip_prefix("0-").expect("several nodes").parse().unwrap()
}

pub fn cpus_of(node: u32) -> [u32; 2] {
    [2 * node, 2 * node + 1]
}

/// An equal share of `len_bytes` on each of `nodes`.
pub fn spread(len_bytes: u64, nodes: RangeInclusive<u32>) -> Vec<(u32, u64)> {
    let share_bytes = len_bytes / nodes.clone().count() as u64;
    nodes.map(|node| (node, share_bytes)).collect()
}

/// Moves this process into a new cpuset.
pub fn enter_cpuset(cpus: RangeInclusive<u32>, memory_nodes: RangeInclusive<u32>) {
    assert!(*memory_nodes.end() <= last_node());
    let root = Path::new("/sys/fs/cgroup");
    fs::write(root.join("cgroup.subtree_control"), "+cpuset").unwrap();
    let group = root.join(format!("test-{}", process::id()));
    fs::create_dir(&group).unwrap();
    for (file, ids) in [("cpuset.cpus", cpus), ("cpuset.mems", memory_nodes)] {
        fs::write(group.join(file), format!("{}-{}", ids.start(), ids.end())).unwrap();
    }
    fs::write(group.join("cgroup.procs"), process::id().to_string()).unwrap();
}
