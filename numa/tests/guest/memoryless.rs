//! Three nodes, of which the last has CPUs but no memory.

use nearwire_numa::{Error, Placement, Topology, current_node, pin_to_node};

use crate::machine::{cpus_of, spread};
use crate::support::memory::{MIB, allocate, allocate_huge, located};
use crate::support::{in_own_process, seccomp, warnings_of};

const MEMORYLESS: u32 = 2;
const NEAREST: u32 = 1;

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn the_node_has_cpus_to_pin_to_and_no_memory() {
    let topology = Topology::read().unwrap();
    let node = topology.node(MEMORYLESS).unwrap();
    assert_eq!((node.cpus(), node.total_bytes()), (&cpus_of(MEMORYLESS)[..], 0));
    assert_eq!(topology.allowed_memory_nodes(), [0, 1]);
    pin_to_node(MEMORYLESS).unwrap();
    assert_eq!(current_node(), MEMORYLESS);
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn preferred_pages_go_to_the_nearest_node_with_one_warning() {
    in_own_process(|| {
        let warnings = warnings_of(|| {
            for caller in [0, MEMORYLESS] {
                pin_to_node(caller).unwrap();
                let mapping = allocate(MIB, Placement::Preferred(MEMORYLESS)).unwrap();
                assert_eq!(located(&mapping), [(NEAREST, MIB)]);
            }
        });
        let cause = "node 1 instead of node 2: NUMA node 2 has no memory";
        assert!(matches!(&warnings[..], [one] if one.contains(cause)), "{warnings:?}");
    });
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn strict_placement_fails_and_names_the_nodes_with_memory() {
    let error = allocate(MIB, Placement::Strict(MEMORYLESS)).unwrap_err();
    assert_eq!(error.to_string(), "NUMA node 2 has no memory; choose one that has: 0-1");
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn interleaving_leaves_the_node_out() {
    for allocate in [allocate, allocate_huge] {
        let mapping = allocate(8 * MIB, Placement::Interleaved).unwrap();
        assert_eq!(located(&mapping), spread(8 * MIB, 0..=1));
    }
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn the_outcomes_are_the_same_where_mbind_is_refused() {
    in_own_process(|| {
        pin_to_node(0).unwrap();
        seccomp::refuse_numa_calls();
        let mapping = allocate(MIB, Placement::Preferred(MEMORYLESS)).unwrap();
        assert_eq!(located(&mapping), [(NEAREST, MIB)]);
        let error = allocate(MIB, Placement::Strict(MEMORYLESS)).unwrap_err();
        assert!(matches!(error, Error::NoMemory { node: MEMORYLESS, .. }), "{error}");
    });
}
