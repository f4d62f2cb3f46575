//! What `Domain::inspect` says of real processes.

mod delays;
mod groups;

use std::time::Duration;

use nearwire::actor::{Addr, System};
use nearwire::inspect::{Cause, Kind, LinkStats, ProcessState, Snapshot, WorkerStats};
use nearwire::{Domain, Envelope, Priority, Reference, Subscription, WhenFull};
use nearwire_tests::{LONG, Resources, Stage, eventually, hear, open, park, say};

fn name(worker: &Reference) -> &str {
    worker.address().map_or("", |address| address.worker())
}

struct Look(Snapshot);

impl Look {
    fn at(domain: &Domain) -> Self {
        Self(domain.inspect(LONG).unwrap())
    }

    #[track_caller]
    fn until(domain: &Domain, what: &str, holds: impl Fn(&Self) -> bool) -> Self {
        let mut found = None;
        eventually(what, || holds(found.insert(Self::at(domain))));
        found.unwrap()
    }

    #[track_caller]
    fn worker(&self, wanted: &str) -> &WorkerStats {
        let found = self.0.workers.iter().find(|it| name(&it.reference) == wanted);
        found.unwrap_or_else(|| panic!("{wanted} is not in {:#?}", self.0))
    }

    #[track_caller]
    fn link(&self, from: &str, to: &str) -> &LinkStats {
        let found = self.0.links.iter().find(|it| (name(&it.from), name(&it.to)) == (from, to));
        found.unwrap_or_else(|| panic!("{from} to {to} is not in {:#?}", self.0))
    }

    fn waits(&self, worker: &str) -> Vec<(Cause, &str)> {
        let waits = self.worker(worker).waits.iter();
        waits.map(|wait| (wait.cause, wait.worker.as_ref().map_or("", name))).collect()
    }
}

#[test]
fn messages_bytes_and_queues_are_counted_over_all_priorities_and_outlive_their_sender() {
    let stage = Stage::new();
    let (domain, mut sink) = (stage.domain(), stage.open("sink"));
    let source = stage.spawn_ready(|| {
        let mut source = open("source");
        for priority in [Priority::Normal, Priority::Urgent].repeat(50) {
            source.send("sink", Envelope::new("a").priority(priority), &[7; 10]).unwrap();
        }
        park()
    });
    (0..30).for_each(|_| drop(sink.recv_timeout(LONG).unwrap()));

    let look = Look::at(&domain);
    let (link, from, to) =
        (look.link("source", "sink"), look.worker("source"), look.worker("sink"));
    assert_eq!((link.messages, link.bytes, link.queued, link.dropped), (100, 1000, 70, 0));
    assert_eq!((from.sent, from.sent_bytes, from.received), (100, 1000, 0));
    assert_eq!((to.received, to.received_bytes, to.queued, to.kind), (30, 1000, 70, Kind::Plain));
    assert!((70..=100).contains(&to.most_queued));
    assert_eq!(look.0.processes[from.process].pid, Some(source.pid().as_raw() as u32));
    let pages = sink.recv().unwrap().pages().unwrap();
    assert_eq!(to.nodes, Vec::from_iter(pages.nodes().map(|(node, _)| node)));

    source.kill();
    assert_eq!(Look::at(&domain).worker("sink").queued, 69);
    while sink.try_recv().unwrap().is_some() {}
    let look = Look::at(&domain);
    let to = look.worker("sink");
    assert_eq!((to.received, to.received_bytes, to.queued), (100, 1000, 0));
    assert!(to.most_queued >= 70 && look.0.processes.len() == 1);
}

#[test]
fn a_stopped_process_shows_as_such_with_its_queue_and_who_waits_for_it() {
    let stage = Stage::new();
    let domain = stage.domain();
    let sink = stage.spawn_ready(|| {
        let _sink = open("sink");
        park()
    });
    sink.stop();
    let _source = stage.spawn_ready(|| {
        let mut source = open("source");
        say("ready");
        while source.send("sink", "", &[0; 1000]).is_ok() {}
    });
    let _caller = stage.spawn_ready(|| {
        let mut caller = open("caller");
        say("ready");
        caller.call("source", "", b"", 4 * LONG).unwrap();
    });
    let look = Look::until(&domain, "both wait", |look| {
        !look.waits("source").is_empty() && !look.waits("caller").is_empty()
    });
    assert_eq!(look.waits("source"), [(Cause::Room, "sink")]);
    assert_eq!(look.waits("caller"), [(Cause::Reply, "source")]);
    let (process, link) =
        (&look.0.processes[look.worker("sink").process], look.link("source", "sink"));
    assert_eq!(process.state, ProcessState::Stopped);
    assert!(link.queued > 100 && link.queued == link.messages);
    assert_eq!(look.worker("sink").queued, link.queued);

    let later = Look::at(&domain);
    assert!(later.worker("source").throttled_ns > look.worker("source").throttled_ns);
    assert!(later.link("source", "sink").throttled_ns > link.throttled_ns);
    sink.resume();
    Look::until(&domain, "it has been seen busy", |look| look.worker("sink").busy_ns > 0);
}

#[test]
fn what_is_dropped_at_a_full_ring_or_missed_by_a_lossy_subscriber_is_counted() {
    let stage = Stage::new();
    let (domain, _full, mut viewer) = (stage.domain(), stage.open("full"), stage.open("viewer"));
    viewer.subscribe(Subscription::new("frames").lossy(4)).unwrap();
    let _source = stage.spawn_ready(|| {
        let (mut source, camera) = (open("source"), open("camera"));
        let mut frames = camera.publisher("frames").open().unwrap();
        let mut sender = source.to("full").unwrap().when_full(WhenFull::Drop);
        for _ in 0..1000 {
            sender.send("", &[0; 1000]).unwrap();
            frames.publish("", b"frame").unwrap();
        }
        park()
    });
    let look = Look::at(&domain);
    let link = look.link("source", "full");
    assert!(link.dropped > 700 && link.messages + link.dropped == 1000, "{link:?}");
    assert_eq!(look.worker("source").dropped, link.dropped);
    for look in [look, {
        assert_eq!(viewer.recv().unwrap().missed(), 996);
        Look::at(&domain)
    }] {
        let link = look.link("camera", "viewer");
        assert_eq!((link.messages, link.dropped, look.worker("viewer").dropped), (1000, 996, 996));
        assert_eq!(link.group.as_ref().unwrap().as_str(), "frames@local");
    }
}

#[test]
fn a_process_that_was_stopped_reports_the_rings_that_came_meanwhile() {
    let stage = Stage::new();
    let mut sink = stage.spawn_ready(|| {
        let worker = open("sink");
        say("ready");
        loop {
            hear();
            say(Look::at(worker.domain()).worker("sink").queued);
        }
    });
    for round in 1..=5 {
        sink.stop();
        for _ in 0..20 {
            let sender = stage.spawn(|| _ = open("source").send("sink", "", b"").unwrap());
            sender.succeeds();
        }
        sink.tell("");
        sink.resume();
        sink.expect(&(20 * round).to_string());
    }
}

#[test]
fn a_lossy_message_that_is_being_handled_leaves_room_for_the_next() {
    let stage = Stage::new();
    let (domain, mut viewer) = (stage.domain(), stage.open("viewer"));
    viewer.subscribe(Subscription::new("frames").lossy(1)).unwrap();
    let mut frames = stage.open("camera").publisher("frames").open().unwrap();
    frames.publish("", b"1").unwrap();
    let _held = viewer.recv().unwrap();
    frames.publish("", b"2").unwrap();
    let look = Look::at(&domain);
    assert_eq!((look.worker("viewer").dropped, look.worker("viewer").queued), (0, 2));
}

#[test]
fn a_system_keeps_the_counts_of_unnamed_actors_that_have_ended() {
    let stage = Stage::new();
    let system = System::builder().domain(&stage.domain()).threads(1).start().unwrap();
    let once = |(): (), cx: &mut nearwire::actor::Context<_>| {
        cx.stop(nearwire::Reason::Normal);
        Ok(())
    };
    (0..3).for_each(|_| system.send(&system.actor().spawn_fn(once).unwrap(), ()).unwrap());
    assert!(system.wait_timeout(LONG));
    assert_eq!(Look::at(system.domain()).worker("").received, 3);
}

#[test]
fn blob_memory_shows_with_who_holds_it_and_who_waits_for_it() {
    const MIB: u64 = 1 << 20;
    let stage = Stage::new();
    let (domain, mut hoarder) = (stage.domain(), stage.open("hoarder"));
    let _camera = stage.spawn_ready(|| {
        let mut camera = open("camera");
        camera.domain().set_blob_budget(4 << 20).unwrap();
        say("ready");
        for _ in 0..5 {
            let blobs = [camera.pool().allocate(1 << 20).unwrap().freeze()];
            camera.send("hoarder", Envelope::new("").blobs(&blobs), b"").unwrap();
        }
        hear();
    });
    let mut take = || hoarder.recv_timeout(LONG).unwrap().blobs()[0].clone();
    let held = [take(), take(), take(), take()];
    let look = Look::until(&domain, "it waits", |look| !look.waits("camera").is_empty());
    assert_eq!(look.waits("camera"), [(Cause::Budget, "")]);
    let (camera, link) = (look.worker("camera"), look.link("camera", "hoarder"));
    assert_eq!([camera.lent_bytes, link.lent_bytes, link.bytes], [4 * MIB; 3]);
    assert_eq!(look.worker("hoarder").held_bytes, 4 * MIB);
    let process = &look.0.processes[camera.process];
    assert_eq!([process.budget_bytes, process.used_bytes, process.lent_bytes], [4 * MIB; 3]);

    drop(held);
    drop(take());
    Look::until(&domain, "all are back", |look| look.worker("hoarder").held_bytes == 0);
}

#[test]
fn an_actor_that_is_stuck_in_its_handler_shows_with_its_queue_and_its_paused_sender() {
    let stage = Stage::new();
    let domain = stage.domain();
    let mut host = stage.spawn_ready(|| {
        let system = System::builder().threads(2).start().unwrap();
        let stuck = system.actor().name("stuck").mailbox(10, 1000).spawn_fn(|number: u32, _| {
            (number == 3).then(hear);
            Ok(())
        });
        let (stuck, flooder) = (stuck.unwrap(), system.actor().name("flooder").pause_timeout(LONG));
        let flood = move |(): (), cx: &mut nearwire::actor::Context<_>| {
            Ok((0..50).try_for_each(|number| cx.send(&stuck, number))?)
        };
        flooder.spawn_fn(flood).unwrap();
        park()
    });
    let system = System::builder().domain(&domain).threads(1).start().unwrap();
    system.send(&Addr::named("flooder"), ()).unwrap();
    let look = Look::until(&domain, "it is stuck", |look| {
        look.worker("stuck").busy_ns > 5_000_000 && !look.waits("flooder").is_empty()
    });
    assert_eq!(look.waits("flooder"), [(Cause::Room, "stuck")]);
    let (stuck, flooder) = (look.worker("stuck"), look.worker("flooder"));
    assert_eq!((stuck.kind, flooder.sent, flooder.received), (Kind::Actor, 50, 1));
    assert!((46..=47).contains(&stuck.queued), "{stuck:?}");

    host.tell("go on");
    let look = Look::until(&domain, "it is done", |look| look.worker("stuck").received == 50);
    assert!(look.worker("stuck").queued == 0 && look.worker("stuck").most_queued >= 46);
    Look::until(&domain, "it has resumed", |look| {
        look.waits("flooder").is_empty() && look.worker("flooder").throttled_ns > 0
    });
}

#[test]
fn looks_leave_nothing_behind_and_end_in_time_while_processes_come_and_go() {
    let stage = Stage::new();
    let domain = stage.domain();
    let start = || {
        stage.spawn_ready(|| {
            let _worker = nearwire::Worker::unnamed().unwrap();
            park()
        })
    };
    let lasting = start();
    Look::at(&domain);
    let Resources { descriptors, .. } = lasting.resources();
    for round in 0..40 {
        let passing = start();
        std::thread::scope(|scope| {
            scope.spawn(|| passing.kill());
            domain.inspect(if round % 2 == 0 { Duration::ZERO } else { 8 * LONG }).unwrap();
        });
    }
    Look::until(&domain, "the dead are gone", |look| look.0.processes.len() == 2);
    eventually("it holds what it held", || lasting.resources().descriptors <= descriptors);
}
