//! A look at another host.

use nearwire::inspect::{Cause, ProcessState, Snapshot, WorkerStats};

use crate::*;

fn find<'a>(snapshot: &'a Snapshot, address: &str) -> Option<&'a WorkerStats> {
    let is_it = |it: &&WorkerStats| it.reference.address().is_some_and(|it| it.as_str() == address);
    snapshot.workers.iter().find(is_it)
}

#[test]
fn a_look_covers_what_other_hosts_export_and_survives_a_stopped_bridge() {
    let (a, b) = pair_with("", "--export sink --export source");
    let _remote = b.stage.spawn_ready(|| {
        let (mut source, _sink, mut hidden) = (open("source"), open("sink"), open("hidden"));
        let _local = nearwire_tests::open("sink");
        hidden.send("source", "", b"secret").unwrap();
        source.send("hidden", "", b"secret").unwrap();
        say("ready");
        while source.send("sink", "", &[0; 1000]).is_ok() {}
    });
    let (domain, _near) = (a.domain(), a.open("near"));
    let mut seen = None;
    eventually("the remote wait is seen", || {
        let snapshot = seen.insert(domain.inspect(LONG).unwrap());
        find(snapshot, "source@net").is_some_and(|source| !source.waits.is_empty())
    });
    let snapshot = seen.unwrap();
    let [source, sink, near] =
        ["source@net", "sink@net", "near@net"].map(|address| find(&snapshot, address).unwrap());
    let wait = &source.waits[0];
    assert_eq!((wait.cause, wait.worker.as_ref()), (Cause::Room, Some(&sink.reference)));
    assert!(sink.queued > 100 && source.sent == sink.queued + 1, "{snapshot:#?}");
    assert_eq!(snapshot.processes[sink.process].host.as_deref(), Some("b"));
    assert_eq!(snapshot.processes[near.process].host, None);
    let text = format!("{snapshot:?}");
    assert!(!text.contains("hidden") && !text.contains("sink@local"), "{snapshot:#?}");

    b.signal(nix::sys::signal::Signal::SIGSTOP);
    eventually("it is silent", || {
        let snapshot = domain.inspect(SHORT).unwrap();
        snapshot.processes[find(&snapshot, "sink@net").unwrap().process].state
            == ProcessState::Silent
    });
    b.signal(nix::sys::signal::Signal::SIGCONT);
    eventually("it answers again", || {
        find(&domain.inspect(LONG).unwrap(), "source@net").is_some_and(|source| source.sent > 100)
    });
}

#[test]
fn a_link_between_hosts_shows_once_with_all_that_is_on_its_way() {
    let (a, b) = pair();
    let mut sink = b.open("sink");
    let mut source = a.open("source");
    source.wait_for("sink", LONG).unwrap();
    (0..10).for_each(|number| _ = source.send("sink", numbered(number), b"four").unwrap());
    (0..4).for_each(|number| assert_eq!(flag(&mut sink), number));
    for domain in [a.domain(), b.domain()] {
        eventually("the counts agree", || {
            let snapshot = domain.inspect(LONG).unwrap();
            let links = snapshot.links.iter().filter(|link| link.from == *source.reference());
            let counts = links.map(|it| (it.to.clone(), it.messages, it.bytes, it.queued));
            counts.eq([(sink.reference().clone(), 10, 40, 6)])
        });
    }
}

#[test]
fn the_groups_that_another_host_exports_show_with_no_name_that_it_does_not() {
    let (a, b) = pair_with("", "--export camera/*");
    let _remote = b.stage.spawn_ready(|| {
        let (hidden, frame) = (open("hidden"), nearwire::PayloadType::new("Frame", 8, 1).unwrap());
        hidden.subscribe("camera/control").unwrap();
        hidden.subscribe("secrets").unwrap();
        let _secrets = hidden.publisher("secrets").open().unwrap();
        let mut camera = hidden.publisher("camera/left").open().unwrap();
        camera.publish(nearwire::Envelope::new("").payload_type(&frame), &[0; 8]).unwrap();
        park()
    });
    let domain = a.domain();
    let _control = a.open("near").publisher("camera/control").open().unwrap();
    eventually("the camera is seen", || domain.groups(LONG).unwrap().len() == 2);
    let snapshot = domain.inspect(LONG).unwrap();
    let [control, camera] = &snapshot.groups[..] else { panic!("{snapshot:#?}") };
    assert_eq!((control.publishers.len(), control.subscribers.len()), (1, 1));
    assert_eq!((camera.group.as_str(), camera.messages), ("camera/left@net", 1));
    assert_eq!(camera.types, ["Frame"]);
    let process = snapshot.process_of(&camera.publishers[0].worker).unwrap();
    assert_eq!(process.host.as_deref(), Some("b"));
    let text = format!("{snapshot:?}");
    assert!(!text.contains("hidden") && !text.contains("secrets"), "{snapshot:#?}");
}

#[test]
fn the_delays_of_a_link_to_another_host_are_measured_there() {
    let (a, b) = pair();
    let (mut sink, mut source) = (b.open("sink"), a.open("source"));
    source.wait_for("sink", LONG).unwrap();
    let _measurement = source.domain().measure_delays().unwrap();
    eventually("a delay is seen", || {
        source.send("sink", "", b"").unwrap();
        drop(sink.recv_timeout(LONG).unwrap());
        let links = source.domain().inspect(LONG).unwrap().links;
        let link = links.iter().find(|link| link.to == *sink.reference()).unwrap();
        link.delays.percentile(50.0).is_some_and(|delay| !delay.is_zero() && delay < LONG)
    });
}
