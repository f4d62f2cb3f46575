use std::fs;

use tempfile::TempDir;

use super::*;

const NODES: &str = "sys/devices/system/node";

/// A folder that stands for `/`.
struct Root(TempDir);

impl Root {
    fn with_status(status: &str) -> Self {
        let root = Self(TempDir::new().unwrap());
        root.write("proc/self/status", status);
        root
    }

    /// Nodes 0 and 8 have CPUs and memory, node 2 only CPUs, and node 5 only memory.
    fn sparse(cpus: &str, mems: &str) -> Self {
        let root = Self::with_status(&format!(
            "Name:\ttest\nCpus_allowed_list:\t{cpus}\nMems_allowed_list:\t{mems}\n"
        ));
        root.write(&format!("{NODES}/online"), "0,2,5,8\n");
        root.node(0, "0-1,6", 4096, "10 30 20 20");
        root.node(2, "2-3", 0, "30 10 40 12");
        root.node(5, "", 8192, "20 40 10 10");
        root.node(8, "4-5", 2048, "20 12 10 10");
        root
    }

    fn node(&self, id: u32, cpus: &str, total_kib: u64, distances: &str) {
        let free_kib = total_kib / 4;
        let meminfo =
            format!("Node {id} MemTotal:  {total_kib} kB\nNode {id} MemFree:  {free_kib} kB");
        for (file, text) in [("cpulist", cpus), ("meminfo", &meminfo), ("distance", distances)] {
            self.write(&format!("{NODES}/node{id}/{file}"), format!("{text}\n"));
        }
    }

    fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    fn read(&self) -> Result<Topology> {
        Topology::read_under(self.0.path())
    }
}

fn unrestricted() -> Topology {
    Root::sparse("0-6", "0,2,5,8").read().unwrap()
}

#[test]
fn sparse_ids_keep_their_cpus_memory_and_distances() {
    let topology = unrestricted();
    assert_eq!(topology.nodes().iter().map(Node::id).collect::<Vec<_>>(), [0, 2, 5, 8]);
    let node = topology.node(8).unwrap();
    assert_eq!(node.cpus(), [4, 5]);
    assert_eq!((node.total_bytes(), node.free_bytes()), (2 << 20, 512 << 10));
    assert_eq!([6, 4, 7].map(|cpu| topology.node_of_cpu(cpu)), [Some(0), Some(8), None]);
    assert_eq!([8, 5, 1].map(|to| topology.distance(2, to)), [Some(12), Some(40), None]);
}

#[test]
fn an_id_in_a_gap_is_refused_with_those_that_exist() {
    let topology = unrestricted();
    let message = topology.node(1).unwrap_err().to_string();
    assert_eq!(message, "NUMA node 1 does not exist; choose one that does: 0,2,5,8");
    assert_eq!(topology.nearest_memory_node(1), None);
}

#[test]
fn a_memoryless_node_gives_way_to_the_nearest_with_memory() {
    let topology = unrestricted();
    assert_eq!(topology.allowed_memory_nodes(), [0, 5, 8]);
    assert_eq!(topology.nearest_memory_node(2), Some(8));
    assert!(matches!(topology.check_memory(2), Err(Error::NoMemory { node: 2, .. })));
}

#[test]
fn a_node_without_cpus_still_offers_its_memory() {
    let topology = unrestricted();
    assert_eq!(topology.node(5).unwrap().cpus(), []);
    topology.check_memory(5).unwrap();
}

#[test]
fn a_node_is_its_own_nearest_even_if_another_is_as_close() {
    assert_eq!(unrestricted().nearest_memory_node(8), Some(8));
}

#[test]
fn a_forbidden_node_gives_way_to_the_lowest_of_the_nearest() {
    let topology = Root::sparse("4-5", "5,8").read().unwrap();
    assert_eq!(topology.allowed_cpus(), [4, 5]);
    assert_eq!(topology.nearest_memory_node(0), Some(5));
    assert!(matches!(topology.check_memory(0), Err(Error::MemoryForbidden { node: 0, .. })));
}

#[test]
fn offline_cpus_are_not_allowed() {
    assert_eq!(Root::sparse("5-63", "0").read().unwrap().allowed_cpus(), [5, 6]);
}

#[test]
fn a_kernel_without_cpusets_allows_all_memory() {
    let root = Root::sparse("0-6", "0");
    root.write("proc/self/status", "Cpus_allowed_list:\t0-6\n");
    assert_eq!(root.read().unwrap().allowed_memory_nodes(), [0, 5, 8]);
}

#[test]
fn a_process_name_that_is_not_utf8_is_harmless() {
    let root = Root::sparse("0-6", "0");
    root.write("proc/self/status", b"Name:\t\xff\xfe\nCpus_allowed_list:\t3\n");
    assert_eq!(root.read().unwrap().allowed_cpus(), [3]);
}

#[test]
fn without_nodes_in_sysfs_the_machine_is_node_0() {
    let root = Root::with_status("Cpus_allowed_list:\t1-2\nMems_allowed_list:\t1\n");
    root.write("proc/meminfo", "MemTotal:  2048 kB\nMemFree:  1024 kB\n");
    let node = |cpus| Node {
        id: 0,
        cpus,
        total_bytes: 2 << 20,
        free_bytes: 1 << 20,
        distances: vec![LOCAL_DISTANCE],
    };
    assert_eq!(root.read().unwrap().nodes(), [node(vec![1, 2])]);

    root.write("sys/devices/system/cpu/online", "0-3\n");
    let topology = root.read().unwrap();
    assert_eq!(topology.nodes(), [node(vec![0, 1, 2, 3])]);
    assert_eq!(topology.allowed_memory_nodes(), [0]);
}

#[test]
fn a_malformed_file_is_named() {
    for (file, contents) in
        [("node2/distance", "30 10 40"), ("node0/cpulist", "x"), ("node8/meminfo", "")]
    {
        let root = Root::sparse("0-6", "0");
        root.write(&format!("{NODES}/{file}"), contents);
        let message = root.read().unwrap_err().to_string();
        assert!(message.ends_with(&format!("{file}: unexpected contents")), "{message}");
    }
}

#[test]
fn a_missing_proc_is_named_with_the_remedy() {
    let error = Root(TempDir::new().unwrap()).read().unwrap_err();
    let message = error.to_string();
    assert_eq!(error.os_error(), Some(libc::ENOENT));
    assert!(message.contains("proc/self/status") && message.contains("mount /proc"), "{message}");
}
