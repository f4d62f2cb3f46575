//! A node with no room left.

use std::fs;

use nearwire_numa::{Error, Mapping, Placement, Topology, pin_to_node};

use crate::machine::last_node;
use crate::support::memory::{MIB, allocate, located};
use crate::support::{in_own_process, warnings_of};

const PIECE_BYTES: u64 = 32 * MIB;

fn oom_kills() -> u64 {
    let counters = fs::read_to_string("/proc/vmstat").unwrap();
    counters.lines().find_map(|line| line.strip_prefix("oom_kill ")).unwrap().parse().unwrap()
}

/// Takes strict pieces of `node` until one fails. Gives those taken, and the failure.
fn fill(node: u32) -> (Vec<Mapping>, Error) {
    let total_bytes = Topology::read().unwrap().node(node).unwrap().total_bytes();
    let mut pieces = Vec::new();
    for _ in 0..=total_bytes / PIECE_BYTES {
        match allocate(PIECE_BYTES, Placement::Strict(node)) {
            Ok(piece) => pieces.push(piece),
            Err(error) => return (pieces, error),
        }
    }
    panic!("node {node} gave more memory than it has");
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn strict_placement_fails_kills_no_one_and_works_again_once_there_is_room() {
    let (full, kills) = (last_node(), oom_kills());
    let (mut pieces, error) = fill(full);
    assert!(
        matches!(error, Error::Missed { node, placed_bytes, total_bytes: PIECE_BYTES, .. }
            if node == full && placed_bytes < PIECE_BYTES),
        "{error}"
    );
    assert_eq!(oom_kills(), kills);
    assert!(pieces.len() as u64 * PIECE_BYTES >= 350 * MIB, "only {} pieces", pieces.len());
    for piece in &pieces {
        assert_eq!(located(piece), [(full, PIECE_BYTES)]);
    }

    pieces.truncate(pieces.len() - 2);
    let again = allocate(PIECE_BYTES, Placement::Strict(full)).unwrap();
    assert_eq!(located(&again), [(full, PIECE_BYTES)]);
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn preferred_pages_spill_to_the_nearest_node_with_one_warning() {
    in_own_process(|| {
        let (full, kills) = (last_node(), oom_kills());
        pin_to_node(0).unwrap();
        let _held = fill(full);
        let warnings = warnings_of(|| {
            for _ in 0..2 {
                let nodes =
                    located(&allocate(2 * PIECE_BYTES, Placement::Preferred(full)).unwrap());
                assert_eq!(nodes[0].0, full - 1, "{nodes:?}");
                assert_eq!(nodes.iter().map(|(_, bytes)| bytes).sum::<u64>(), 2 * PIECE_BYTES);
            }
        });
        let cause = format!("landed on NUMA node {full}");
        assert!(matches!(&warnings[..], [one] if one.contains(&cause)), "{warnings:?}");
        assert_eq!(oom_kills(), kills);
    });
}
