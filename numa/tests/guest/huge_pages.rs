//! Huge pages, with `shmem_enabled` at its default of `never`.

use std::os::fd::AsFd;

use nearwire_numa::{Mapping, Placement, pin_to_node};

use crate::machine::{last_node, spread};
use crate::support::memory::{MIB, allocate, allocate_huge, located, page_bytes, untouched};

fn huge_bytes(mapping: &Mapping) -> u64 {
    mapping.pages().unwrap().huge_bytes()
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn huge_pages_land_on_their_node_and_a_short_tail_stays_small() {
    let (node, len_bytes) = (last_node(), 4 * MIB + page_bytes());
    pin_to_node(0).unwrap();
    for placement in [Placement::Preferred(node), Placement::Strict(node)] {
        let mapping = allocate_huge(len_bytes, placement).unwrap();
        assert_eq!(located(&mapping), [(node, len_bytes)]);
        assert_eq!(huge_bytes(&mapping), 4 * MIB);
    }
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn interleaved_huge_pages_are_spread_evenly() {
    let mapping = allocate_huge(16 * MIB, Placement::Interleaved).unwrap();
    assert_eq!(located(&mapping), spread(16 * MIB, 0..=last_node()));
    assert_eq!(huge_bytes(&mapping), 16 * MIB);
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_second_mapping_gets_the_huge_pages_too() {
    let (file, first) = untouched(4 * MIB);
    first.allocate(file.as_fd(), Placement::Strict(last_node()), true).unwrap();
    let second = Mapping::new(file.as_fd(), first.len()).unwrap();
    second.populate().unwrap();
    assert_eq!(huge_bytes(&second), 4 * MIB);
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn pages_are_small_unless_asked() {
    assert_eq!(huge_bytes(&allocate(4 * MIB, Placement::Strict(last_node())).unwrap()), 0);
}
