//! Pinning, and threads that keep out of a real-time caller's way.

use std::hint;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use nearwire_numa::{Placement, current_node, pin_to_cpu, pin_to_node, spawn_background};

use crate::machine::{cpus_of, enter_cpuset, last_node};
use crate::support::memory::{MIB, allocate, located};
use crate::support::thread::{affinity, in_background};
use crate::support::{in_own_process, seccomp};

fn policy() -> i32 {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sched_getscheduler(0) }
}

fn become_real_time_on(cpu: u32) {
    pin_to_cpu(cpu).unwrap();
    let parameters = libc::sched_param { sched_priority: 50 };
    // SAFETY: the parameters outlive the call.
    assert_eq!(unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &parameters) }, 0);
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_thread_can_be_pinned_to_each_node_and_each_cpu_in_turn() {
    for node in 0..=last_node() {
        pin_to_node(node).unwrap();
        assert_eq!((current_node(), affinity()), (node, cpus_of(node).to_vec()));
    }
    for node in 0..=last_node() {
        for cpu in cpus_of(node) {
            pin_to_cpu(cpu).unwrap();
            assert_eq!((current_node(), affinity()), (node, vec![cpu]));
        }
    }
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_background_thread_runs_elsewhere_while_its_real_time_creator_spins() {
    in_own_process(|| {
        let others = (0..=last_node()).flat_map(cpus_of).filter(|&cpu| cpu != 1).collect();
        become_real_time_on(1);
        let seen = Arc::new(OnceLock::new());
        let report = Arc::clone(&seen);
        spawn_background("observer", move || report.set((policy(), affinity())).unwrap()).unwrap();

        let deadline = Instant::now() + Duration::from_secs(30);
        while seen.get().is_none() && Instant::now() < deadline {
            hint::spin_loop();
        }
        assert_eq!(seen.get(), Some(&(libc::SCHED_OTHER, others)));
        assert_eq!((policy(), affinity()), (libc::SCHED_FIFO, vec![1]));
    });
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_background_thread_stays_on_the_node_that_its_creator_is_pinned_to() {
    pin_to_node(last_node()).unwrap();
    assert_eq!(in_background(affinity), cpus_of(last_node()));
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_background_thread_shares_the_only_cpu_of_a_cpuset() {
    in_own_process(|| {
        enter_cpuset(1..=1, 0..=0);
        become_real_time_on(1);
        assert_eq!(in_background(|| (policy(), affinity())), (libc::SCHED_OTHER, vec![1]));
    });
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_real_time_caller_places_pages_on_any_node_without_mbind() {
    in_own_process(|| {
        let last = last_node();
        become_real_time_on(1);
        seccomp::refuse_numa_calls();
        for node in 0..=last {
            assert_eq!(located(&allocate(MIB, Placement::Strict(node)).unwrap()), [(node, MIB)]);
        }
        assert_eq!((policy(), affinity()), (libc::SCHED_FIFO, vec![1]));
    });
}
