//! A cpuset that forbids the last node's CPUs and memory.

use nearwire_numa::{Error, Placement, Topology, pin_to_cpu, pin_to_node};

use crate::machine::{cpus_of, enter_cpuset, last_node, spread};
use crate::support::memory::{MIB, allocate, allocate_huge, located};
use crate::support::thread::affinity;
use crate::support::{in_own_process, warnings_of};

/// Calls `test` with the forbidden node.
fn without_the_last_node(test: impl FnOnce(u32)) {
    in_own_process(|| {
        let forbidden = last_node();
        enter_cpuset(0..=cpus_of(forbidden - 1)[1], 0..=forbidden - 1);
        test(forbidden);
    });
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn the_topology_shows_a_forbidden_node_but_does_not_allow_it() {
    without_the_last_node(|forbidden| {
        let topology = Topology::read().unwrap();
        assert_eq!(topology.node(forbidden).unwrap().cpus(), cpus_of(forbidden));
        assert_eq!(topology.allowed_memory_nodes(), Vec::from_iter(0..forbidden));
        assert_eq!(topology.allowed_cpus(), Vec::from_iter((0..forbidden).flat_map(cpus_of)));
    });
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn preferred_pages_go_to_the_nearest_allowed_node_with_one_warning() {
    without_the_last_node(|forbidden| {
        pin_to_node(0).unwrap();
        let warnings = warnings_of(|| {
            for _ in 0..2 {
                let mapping = allocate(MIB, Placement::Preferred(forbidden)).unwrap();
                assert_eq!(located(&mapping), [(forbidden - 1, MIB)]);
            }
        });
        let swap = format!("node {} instead of node {forbidden}", forbidden - 1);
        let named = |text: &str| text.contains(&swap) && text.contains("cpuset");
        assert!(matches!(&warnings[..], [one] if named(one)), "{warnings:?}");
    });
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn strict_placement_fails_and_names_the_cpuset() {
    without_the_last_node(|forbidden| {
        let error = allocate(MIB, Placement::Strict(forbidden)).unwrap_err();
        assert!(matches!(error, Error::MemoryForbidden { node, .. } if node == forbidden));
        assert!(error.to_string().contains("cpuset.mems"), "{error}");
    });
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn interleaving_leaves_out_a_forbidden_node() {
    without_the_last_node(|forbidden| {
        for allocate in [allocate, allocate_huge] {
            let mapping = allocate(12 * MIB, Placement::Interleaved).unwrap();
            assert_eq!(located(&mapping), spread(12 * MIB, 0..=forbidden - 1));
        }
    });
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn pinning_outside_the_cpuset_fails_and_changes_nothing() {
    without_the_last_node(|forbidden| {
        let (before, [outside, _]) = (affinity(), cpus_of(forbidden));
        let error = pin_to_cpu(outside).unwrap_err();
        assert!(matches!(error, Error::CpuForbidden { cpu, .. } if cpu == outside), "{error}");
        let error = pin_to_node(forbidden).unwrap_err();
        assert!(matches!(error, Error::NoCpus { node, .. } if node == forbidden), "{error}");
        assert_eq!(affinity(), before);
    });
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn pinning_to_a_partly_allowed_node_takes_that_part() {
    in_own_process(|| {
        enter_cpuset(0..=2, 0..=1);
        pin_to_node(1).unwrap();
        assert_eq!(affinity(), [2]);
    });
}
