//! A container whose seccomp profile refuses the NUMA system calls.

use nearwire_numa::{Error, Placement, pin_to_cpu, probe};
use nix::sys::mman::{MlockAllFlags, mlockall};

use crate::machine::{enter_cpuset, last_node, spread};
use crate::support::memory::{MIB, allocate, allocate_huge, located};
use crate::support::thread::affinity;
use crate::support::{in_own_process, seccomp, warnings_of};

/// Calls `test`, on CPU 0, with the node farthest from there.
fn in_container(test: impl FnOnce(u32)) {
    in_own_process(|| {
        pin_to_cpu(0).unwrap();
        seccomp::refuse_numa_calls();
        assert_eq!(probe::mbind().unwrap_err().os_error(), Some(libc::EPERM));
        test(last_node());
    });
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn pages_still_land_on_their_node_and_the_caller_stays_put() {
    in_container(|last| {
        let warnings = warnings_of(|| {
            for node in 0..=last {
                for placement in [Placement::Preferred(node), Placement::Strict(node)] {
                    assert_eq!(located(&allocate(MIB, placement).unwrap()), [(node, MIB)]);
                }
            }
        });
        assert_eq!(warnings, [""; 0]);
        assert_eq!(affinity(), [0]);
    });
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn interleaved_pages_are_still_spread_evenly() {
    in_container(|last| {
        for allocate in [allocate, allocate_huge] {
            let mapping = allocate(8 * MIB, Placement::Interleaved).unwrap();
            assert_eq!(located(&mapping), spread(8 * MIB, 0..=last));
        }
    });
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn huge_pages_still_land_on_their_node() {
    in_container(|node| {
        let mapping = allocate_huge(4 * MIB, Placement::Strict(node)).unwrap();
        assert_eq!(located(&mapping), [(node, 4 * MIB)]);
        assert_eq!(mapping.pages().unwrap().huge_bytes(), 4 * MIB);
    });
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn pages_still_land_on_their_node_when_all_memory_is_locked() {
    in_container(|node| {
        mlockall(MlockAllFlags::MCL_FUTURE).unwrap();
        assert_eq!(located(&allocate(MIB, Placement::Strict(node)).unwrap()), [(node, MIB)]);
    });
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_node_with_no_allowed_cpu_fails_strict_placement_and_warns_once_otherwise() {
    in_container(|far| {
        enter_cpuset(0..=1, 0..=far);
        let error = allocate(MIB, Placement::Strict(far)).unwrap_err();
        assert!(matches!(error, Error::Unreachable { node, .. } if node == far), "{error}");
        let warnings = warnings_of(|| {
            for _ in 0..2 {
                assert_eq!(located(&allocate(MIB, Placement::Preferred(far)).unwrap()), [(0, MIB)]);
            }
        });
        assert!(matches!(&warnings[..], [one] if one.contains("mbind is refused")), "{warnings:?}");
    });
}
