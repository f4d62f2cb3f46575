//! What holds on any machine, with one node or more and with no privilege.

mod support;

use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::thread;

use nearwire_numa::{
    Error, Mapping, Placement, Topology, current_node, huge_page_bytes, pin_to_cpu, pin_to_node,
    probe,
};
use nix::sys::prctl;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{SigSet, Signal};
use support::memory::{MIB, allocate, allocate_huge, located, page_bytes, untouched};
use support::thread::{affinity, in_background};
use support::{in_own_process, seccomp, warnings_of};

fn usable_node() -> u32 {
    Topology::read().unwrap().nearest_memory_node(current_node()).unwrap()
}

#[test]
fn allocated_pages_are_on_the_node_asked_for() {
    let node = usable_node();
    for placement in [Placement::Preferred(node), Placement::Strict(node)] {
        let mapping = allocate(MIB, placement).unwrap();
        assert_eq!(located(&mapping), [(node, MIB)]);
        assert_eq!(mapping.pages().unwrap().only_node(), Some(node));
    }
}

#[test]
fn interleaving_allocates_every_page() {
    let mapping = allocate(MIB, Placement::Interleaved).unwrap();
    assert_eq!(located(&mapping).iter().map(|(_, bytes)| bytes).sum::<u64>(), MIB);
}

#[test]
fn a_partial_last_page_is_allocated_whole() {
    let node = usable_node();
    let mapping = allocate(page_bytes() + 1, Placement::Strict(node)).unwrap();
    assert_eq!(located(&mapping), [(node, 2 * page_bytes())]);
}

#[test]
fn mapping_allocates_nothing() {
    for len_bytes in [MIB, huge_page_bytes() as u64] {
        let (file, mapping) = untouched(len_bytes);
        assert_eq!(located(&mapping), []);
        assert_eq!(mapping.pages().unwrap().only_node(), None);
        assert_eq!(file.metadata().unwrap().blocks(), 0);
    }
}

#[test]
fn a_mapping_shows_the_file_from_first_byte_to_last() {
    for len in [2, 100_000, huge_page_bytes(), huge_page_bytes() + 1] {
        let (file, mapping) = untouched(len as u64);
        assert_eq!(mapping.len(), len);
        for (offset, byte) in [(0, 7), (len - 1, 9)] {
            // SAFETY: the offset lies within the file, which no one else holds.
            unsafe { mapping.as_ptr().add(offset).write(byte) };
            let mut read = [0];
            file.read_exact_at(&mut read, offset as u64).unwrap();
            assert_eq!(read, [byte]);
        }
    }
}

#[test]
fn a_mapping_that_can_hold_a_huge_page_is_aligned_to_one() {
    let held: Vec<_> = (0..4).map(|i| untouched(huge_page_bytes() as u64 + i * 5000)).collect();
    for (_, mapping) in &held {
        assert_eq!(mapping.as_ptr().addr() % huge_page_bytes(), 0);
    }
}

#[test]
fn dropping_a_mapping_unmaps_all_of_it() {
    in_own_process(|| {
        let count = || std::fs::read_to_string("/proc/self/maps").unwrap().matches("memfd").count();
        let held = [100, 100_000, huge_page_bytes() as u64 + 1].map(untouched);
        assert!(count() >= held.len());
        drop(held);
        assert_eq!(count(), 0);
    });
}

#[test]
fn writing_to_allocated_pages_does_not_fault() {
    let mapping = allocate(16 * MIB, Placement::Preferred(usable_node())).unwrap();
    let faults = || getrusage(UsageWho::RUSAGE_THREAD).unwrap().minor_page_faults();
    let before = faults();
    // SAFETY: the file is as long as the mapping, and no one else holds it.
    unsafe { mapping.as_ptr().write_bytes(1, mapping.len()) };
    // The test's own code and stack may fault; the mapping has hundreds of pages at least.
    let taken = faults() - before;
    assert!(taken < 8, "{taken} faults");
}

#[test]
fn impossible_lengths_are_refused() {
    let (file, _) = untouched(MIB);
    for (len, cause) in [(0, "the length is zero"), (usize::MAX, "exceeds the address space")] {
        let message = Mapping::new(file.as_fd(), len).unwrap_err().to_string();
        assert!(message.ends_with(cause), "{message}");
    }
}

#[test]
fn a_truncated_file_gives_an_error_and_no_signal() {
    let (file, mapping) = untouched(MIB);
    file.set_len(MIB / 2).unwrap();
    let error = mapping.allocate(file.as_fd(), Placement::Interleaved, false).unwrap_err();
    assert!(error.to_string().ends_with("the file must be as long as its mapping"), "{error}");
}

#[test]
fn a_node_that_does_not_exist_is_always_refused() {
    let next = Topology::read().unwrap().nodes().last().unwrap().id() + 1;
    for absent in [next, 1024, u32::MAX] {
        for error in [
            allocate(MIB, Placement::Preferred(absent)).unwrap_err(),
            allocate(MIB, Placement::Strict(absent)).unwrap_err(),
            pin_to_node(absent).unwrap_err(),
        ] {
            assert!(matches!(error, Error::NoSuchNode { node, .. } if node == absent), "{error}");
        }
    }
}

#[test]
fn placement_works_and_probes_fail_where_the_numa_calls_are_refused() {
    in_own_process(|| {
        seccomp::refuse_numa_calls();
        for error in [probe::mbind().unwrap_err(), probe::move_pages().unwrap_err()] {
            assert_eq!(error.os_error(), Some(libc::EPERM));
            assert!(error.to_string().contains("seccomp"), "{error}");
        }
        let node = usable_node();
        for placement in [Placement::Strict(node), Placement::Preferred(node)] {
            assert_eq!(located(&allocate(MIB, placement).unwrap()), [(node, MIB)]);
        }
        let error = allocate(MIB, Placement::Preferred(1023)).unwrap_err();
        assert!(matches!(error, Error::NoSuchNode { node: 1023, .. }), "{error}");
    });
}

#[test]
fn strict_placement_refuses_huge_pages_for_a_small_mapping() {
    let error = allocate_huge(page_bytes(), Placement::Strict(usable_node())).unwrap_err();
    assert!(matches!(error, Error::TooSmallForHugePages { .. }), "{error}");
}

#[test]
fn without_huge_pages_strict_fails_and_preferred_warns_once() {
    in_own_process(|| {
        prctl::set_thp_disable(true).unwrap();
        let (node, len_bytes) = (usable_node(), huge_page_bytes() as u64);
        for error in [
            probe::huge_pages().unwrap_err(),
            allocate_huge(len_bytes, Placement::Strict(node)).unwrap_err(),
        ] {
            assert!(matches!(error, Error::NoHugePages { .. }), "{error}");
            assert!(error.to_string().contains("prctl"), "{error}");
        }
        let warnings = warnings_of(|| {
            for _ in 0..2 {
                let mapping = allocate_huge(len_bytes, Placement::Preferred(node)).unwrap();
                assert_eq!(located(&mapping), [(node, len_bytes)]);
                assert_eq!(mapping.pages().unwrap().huge_bytes(), 0);
            }
        });
        assert!(matches!(&warnings[..], [one] if one.contains("small pages")), "{warnings:?}");
    });
}

#[test]
fn a_pinned_thread_runs_on_its_cpu_and_that_cpus_node() {
    let topology = Topology::read().unwrap();
    for cpu in affinity() {
        pin_to_cpu(cpu).unwrap();
        assert_eq!(affinity(), [cpu]);
        assert_eq!(Some(current_node()), topology.node_of_cpu(cpu));
    }
}

#[test]
fn a_cpu_that_does_not_exist_is_refused_and_changes_nothing() {
    let topology = Topology::read().unwrap();
    let next = topology.nodes().iter().flat_map(|node| node.cpus()).max().unwrap() + 1;
    let before = affinity();
    for absent in [next, 1024, u32::MAX] {
        let error = pin_to_cpu(absent).unwrap_err();
        assert!(matches!(error, Error::NoSuchCpu { cpu, .. } if cpu == absent), "{error}");
    }
    assert_eq!(affinity(), before);
}

#[test]
fn a_background_thread_blocks_signals_and_leaves_its_creators_mask_alone() {
    let blocked = || SigSet::thread_get_mask().unwrap().iter().collect::<Vec<_>>();
    SigSet::from(Signal::SIGUSR1).thread_set_mask().unwrap();
    let blockable =
        Signal::iterator().filter(|it| ![Signal::SIGKILL, Signal::SIGSTOP].contains(it));
    assert_eq!(in_background(blocked), blockable.collect::<Vec<_>>());
    assert_eq!(blocked(), [Signal::SIGUSR1]);
}

#[test]
fn a_background_thread_has_its_name() {
    let name = in_background(|| thread::current().name().map(str::to_owned));
    assert_eq!(name.as_deref(), Some("observer"));
}
