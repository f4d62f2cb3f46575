//! Which CPUs a system's threads run on, and that none of them outlives it.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use nearwire::actor::{Strategy, Supervisor};
use nearwire::numa::{Topology, pin_to_cpu};
use nearwire::state::{Broker, Client};

use crate::*;

/// The affinities of a process's threads, as the kernel lists them.
fn affinities(pid: impl std::fmt::Display) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for thread in fs::read_dir(format!("/proc/{pid}/task")).unwrap() {
        // The thread may have ended since it was listed.
        let status = fs::read_to_string(thread.unwrap().path().join("status")).unwrap_or_default();
        let lists = status.lines().filter_map(|line| line.strip_prefix("Cpus_allowed_list:\t"));
        found.extend(lists.map(str::to_owned));
    }
    found
}

/// Supervises a program that says its own affinity.
fn supervise_program(system: &System) {
    let program = nearwire::actor::Child::process(|| {
        let mut command = Command::new("sh");
        command.args(["-c", "grep Cpus_allowed_list /proc/self/status | cut -f 2; exec sleep 600"]);
        command
    });
    system.spawn(Supervisor::new(Strategy::OneForOne).child(program)).unwrap();
}

#[test]
fn every_thread_and_supervised_program_stays_on_the_one_cpu_that_the_process_was_given() {
    let stage = Stage::new();
    let cpu = Topology::read().unwrap().allowed_cpus()[0];
    // The child inherits this, as it would from `taskset`.
    pin_to_cpu(cpu).unwrap();
    let mut service = stage.spawn(|| {
        let system = System::start().unwrap();
        system.actor().name("broker").spawn(Broker::new()).unwrap();
        let client = Client::builder().start().unwrap();
        client.set("topic", b"", LONG).unwrap();
        let _on_own_thread = Probe::spawn(system.actor().thread());
        supervise_program(&system);
        hear();
    });
    service.expect(&cpu.to_string());
    assert_eq!(affinities(service.pid()), BTreeSet::from([cpu.to_string()]));
}

#[test]
fn a_supervised_program_starts_with_the_affinity_that_the_process_started_with() {
    let stage = Stage::new();
    let mut service = stage.spawn(|| {
        say(affinities("self").first().unwrap());
        pin_to_cpu(Topology::read().unwrap().allowed_cpus()[0]).unwrap();
        let system = System::start().unwrap();
        supervise_program(&system);
        hear();
    });
    assert_eq!(service.line(), service.line());
}

#[test]
fn no_actors_thread_outlives_its_system() {
    static ENDED: AtomicUsize = AtomicUsize::new(0);

    /// Is slow to be dropped, which is the last thing that its thread does.
    struct Straggler;

    impl Drop for Straggler {
        fn drop(&mut self) {
            std::thread::sleep(SHORT);
            ENDED.fetch_add(1, SeqCst);
        }
    }

    thread_local!(static STRAGGLER: Straggler = const { Straggler });

    let stage = Stage::new();
    let system = system(&stage);
    let probes = [0; 4].map(|_| Probe::spawn(system.actor().thread()));
    for (probe, _) in &probes {
        run(&system, probe, |_, _| STRAGGLER.with(|_| Ok(())));
    }
    for (probe, _) in &probes[..2] {
        system.exit(probe, Reason::Shutdown).unwrap();
    }
    drop(system);
    assert_eq!(ENDED.load(SeqCst), probes.len());
}
