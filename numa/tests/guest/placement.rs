//! Pages land where they are asked for, not where the caller runs.

use std::fs;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use nearwire_numa::{Mapping, Placement, Topology, pin_to_node, probe};
use nix::sys::mman::{MlockAllFlags, mlockall};
use nix::sys::signal::{
    SaFlags, SigAction, SigEvent, SigHandler, SigSet, SigevNotify, Signal, sigaction,
};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use nix::unistd::gettid;

use crate::machine::{cpus_of, last_node, spread};
use crate::support::memory::{MIB, allocate, allocate_huge, located, untouched};
use crate::support::{in_own_process, warnings_of};

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn the_topology_is_the_one_that_was_booted() {
    let topology = Topology::read().unwrap();
    let ids: Vec<_> = (0..=last_node()).collect();
    assert_eq!(topology.allowed_memory_nodes(), ids);
    for &id in &ids {
        let node = topology.node(id).unwrap();
        let distances: Vec<_> = ids.iter().map(|other| 10 + 10 * other.abs_diff(id)).collect();
        assert_eq!(node.cpus(), cpus_of(id));
        assert_eq!(node.distances(), distances);
        assert!((400 * MIB..=512 * MIB).contains(&node.total_bytes()), "{node:?}");
    }
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn every_probe_passes_on_an_unrestricted_kernel() {
    probe::mbind().unwrap();
    probe::move_pages().unwrap();
    probe::huge_pages().unwrap();
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn pages_land_on_any_node_from_any_node_without_a_warning() {
    in_own_process(|| {
        let warnings = warnings_of(|| {
            for caller in 0..=last_node() {
                pin_to_node(caller).unwrap();
                for node in 0..=last_node() {
                    for placement in [Placement::Preferred(node), Placement::Strict(node)] {
                        assert_eq!(located(&allocate(MIB, placement).unwrap()), [(node, MIB)]);
                    }
                }
            }
        });
        assert_eq!(warnings, [""; 0]);
    });
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn interleaved_pages_are_spread_evenly() {
    let mapping = allocate(20 * MIB, Placement::Interleaved).unwrap();
    assert_eq!(located(&mapping), spread(20 * MIB, 0..=last_node()));
    assert_eq!(mapping.pages().unwrap().only_node(), None);
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_second_mapping_on_another_node_finds_the_pages_where_they_were_put() {
    let node = last_node();
    pin_to_node(0).unwrap();
    let (file, first) = untouched(MIB);
    first.allocate(file.as_fd(), Placement::Strict(node), false).unwrap();
    drop(first);
    let second = Mapping::new(file.as_fd(), MIB as usize).unwrap();
    second.populate().unwrap();
    assert_eq!(located(&second), [(node, MIB)]);
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn pages_that_landed_elsewhere_are_moved() {
    let node = last_node();
    pin_to_node(0).unwrap();
    let (file, mapping) = untouched(MIB);
    mapping.populate().unwrap();
    assert_eq!(located(&mapping), [(0, MIB)]);
    mapping.allocate(file.as_fd(), Placement::Strict(node), false).unwrap();
    assert_eq!(located(&mapping), [(node, MIB)]);
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn placement_holds_in_a_process_that_locks_all_its_memory() {
    in_own_process(|| {
        let node = last_node();
        pin_to_node(0).unwrap();
        mlockall(MlockAllFlags::MCL_FUTURE).unwrap();
        for len_bytes in [MIB, 4 * MIB] {
            let strict = allocate(len_bytes, Placement::Strict(node)).unwrap();
            assert_eq!(located(&strict), [(node, len_bytes)]);
            let interleaved = allocate(len_bytes, Placement::Interleaved).unwrap();
            assert_eq!(located(&interleaved), spread(len_bytes, 0..=node));
        }
        let huge = allocate_huge(4 * MIB, Placement::Strict(node)).unwrap();
        assert_eq!(located(&huge), [(node, 4 * MIB)]);
        assert_eq!(huge.pages().unwrap().huge_bytes(), 4 * MIB);
    });
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_process_that_locks_all_its_memory_gets_the_pages_locked() {
    in_own_process(|| {
        mlockall(MlockAllFlags::MCL_FUTURE).unwrap();
        let mapping = allocate(MIB, Placement::Strict(last_node())).unwrap();
        let table = fs::read_to_string("/proc/self/smaps").unwrap();
        let (_, entry) = table.split_once(&format!("\n{:x}-", mapping.as_ptr().addr())).unwrap();
        let locked = entry.lines().find_map(|line| line.strip_prefix("Locked:")).unwrap();
        assert_eq!(locked.trim(), "1024 kB");
    });
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn allocation_ends_under_a_fast_timer_signal() {
    static TICKS: AtomicU32 = AtomicU32::new(0);
    extern "C" fn tick(_: libc::c_int) {
        // Relaxed: one thread both counts and reads.
        TICKS.fetch_add(1, Relaxed);
    }

    in_own_process(|| {
        let action = SigAction::new(SigHandler::Handler(tick), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler only adds to an atomic.
        unsafe { sigaction(Signal::SIGUSR1, &action) }.unwrap();
        let event = SigEvent::new(SigevNotify::SigevThreadId {
            signal: Signal::SIGUSR1,
            thread_id: gettid().as_raw(),
            si_value: 0,
        });
        let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, event).unwrap();
        let interval = Expiration::Interval(Duration::from_millis(2).into());
        timer.set(interval, TimerSetTimeFlags::empty()).unwrap();

        let node = last_node();
        let mapping = allocate(64 * MIB, Placement::Strict(node)).unwrap();
        assert_eq!(located(&mapping), [(node, 64 * MIB)]);
        // Relaxed: one thread both counts and reads.
        assert!(TICKS.load(Relaxed) > 1);
    });
}
