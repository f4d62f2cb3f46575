//! Which CPUs a system's threads run on, and that none of them outlives it.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use nearwire::Domain;
use nearwire::actor::{Movable, Strategy, Supervisor};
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

/// Subscribes, so that the answer to its move waits for a bridge. A process that makes a copy of it says so.
#[derive(Serialize)]
struct Subscriber;

impl<'de> Deserialize<'de> for Subscriber {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        say("copied");
        <()>::deserialize(deserializer).map(|()| Self)
    }
}

impl Actor for Subscriber {
    type Message = ();

    fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
        Ok(cx.subscribe("news")?)
    }

    fn receive(&mut self, (): (), cx: &mut Context<Self>) -> Outcome {
        cx.reply(());
        Ok(())
    }
}

impl Movable for Subscriber {
    const KIND: &'static str = "subscriber";
}

#[test]
fn no_thread_outlives_a_system_whose_answer_to_a_move_waits_for_a_stopped_bridge() {
    fn crossing_system() -> System {
        let domain = Domain::builder().name("wide").join().unwrap();
        System::builder().domain(&domain).threads(1).grace(SHORT).start().unwrap()
    }

    let stage = Stage::new();
    let mut destination = stage.spawn(|| {
        let count_threads = || fs::read_dir("/proc/self/task").unwrap().count();
        let before = count_threads();
        let system = crossing_system();
        system.register::<Subscriber>();
        say(system.reference());
        hear();
        drop(system);
        eventually("our threads have ended", || count_threads() == before);
    });
    let mut source = stage.spawn_with(destination.line(), || {
        let system = crossing_system();
        let actor = system.actor().spawn_movable(Subscriber).unwrap();
        system.call::<_, ()>(&actor, (), LONG).unwrap();
        say("subscribed");
        hear();
        let _ = system.move_to(&actor, &argument().parse::<Reference>().unwrap(), LONG);
        park();
    });
    source.expect("subscribed");
    let bridge = stage.spawn_ready(|| {
        let _worker = open("nearwire-bridge");
        say("ready");
        park();
    });
    bridge.stop();
    source.tell("");
    destination.expect("copied");
    destination.tell("");
    destination.succeeds();
}
