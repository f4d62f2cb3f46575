//! Thousands of groups in one process: the work is linear, and idle publishers keep nothing for those who have left.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use nix::unistd::Pid;

use crate::*;

/// Those of all threads. Relaxed everywhere: the count guards no data.
static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

struct Counting;

// SAFETY: it hands each call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { std::alloc::System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { std::alloc::System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Runs a role for an eighth of `most` and for `most`, and compares the allocations, which every look at a group or a
/// posting makes.
#[track_caller]
fn assert_linear(most: u64, role: fn()) {
    let [few, many] = [most / 8, most].map(|count| {
        let stage = Stage::new();
        stage.spawn_with(count, role).line().parse::<u64>().unwrap() / count
    });
    assert!(2 * many < 3 * few, "{few} allocations for each of a few, and {many} for each of many");
}

#[test]
fn opening_subscribing_unsubscribing_and_closing_cost_the_same_for_each_of_thousands_of_groups() {
    assert_linear(4000, || {
        let groups = Vec::from_iter((0..argument().parse().unwrap()).map(|n: u32| format!("g{n}")));
        let (source, mut sink) = (open("source"), open("sink"));
        let open = |group: &String| {
            let mut publisher = source.publisher(group).history(1).open().unwrap();
            publisher.publish("", b"").unwrap();
            publisher
        };
        let publishers: Vec<_> = groups.iter().map(open).collect();
        for group in &groups {
            sink.subscribe(group).unwrap();
            sink.recv_timeout(LONG).unwrap();
        }
        groups.iter().step_by(2).for_each(|group| assert!(sink.unsubscribe(group).unwrap()));
        drop((sink, publishers));
        say(ALLOCATIONS.load(Relaxed));
    });
}

#[test]
fn subscribing_costs_the_same_for_each_of_thousands_of_actors_in_one_group() {
    struct Sink;
    impl Actor for Sink {
        type Message = ();

        fn receive(&mut self, (): (), cx: &mut Context<Self>) -> Outcome {
            cx.subscribe("news")?;
            cx.reply(());
            Ok(())
        }
    }
    assert_linear(4000, || {
        let system = System::builder().threads(1).start().unwrap();
        for _ in 0..argument().parse().unwrap() {
            system.call::<_, ()>(&system.spawn(Sink).unwrap(), (), LONG).unwrap();
        }
        say(ALLOCATIONS.load(Relaxed));
    });
}

/// Has one pattern cover as many groups as the role's argument says: half were there before it, and half come later.
fn cover_groups_by_a_pattern() -> (Worker, Vec<Publisher>) {
    let count: usize = argument().parse().unwrap();
    let (source, mut sink) = (open("source"), open("sink"));
    let open = |number| source.publisher(&format!("camera/{number}")).open().unwrap();
    let mut publishers: Vec<_> = (0..count / 2).map(open).collect();
    sink.subscribe(Subscription::matching("camera/*")).unwrap();
    publishers.extend((count / 2..count).map(open));
    for (number, publisher) in publishers.iter_mut().enumerate() {
        publisher.publish("", b"").unwrap();
        let message = sink.recv_timeout(LONG).unwrap();
        assert_eq!(message.group().unwrap().worker(), format!("camera/{number}"));
    }
    (sink, publishers)
}

#[test]
fn a_pattern_costs_the_same_for_each_of_a_thousand_groups() {
    assert_linear(1200, || {
        let (sink, publishers) = cover_groups_by_a_pattern();
        // The two ends of a ring for each group, and a page of news for some hundreds of them.
        let Resources { descriptors, segments, .. } = Resources::of(Pid::this());
        assert!(descriptors < 30 + publishers.len() / 500, "{descriptors} descriptors");
        assert!(segments < 10 + 2 * publishers.len() + publishers.len() / 500, "{segments} mapped");
        assert!(sink.unsubscribe_matching("camera/*").unwrap());
        drop((sink, publishers));
        say(ALLOCATIONS.load(Relaxed));
    });
}

const GROUPS: usize = 200;

fn rings(process: Pid) -> usize {
    Resources::mappings(process, "nearwire-ring").len()
}

/// A role: has subscribers of each kind of ring in each group, and unsubscribes them when it hears a line. None
/// receives.
fn subscribers_of_each_kind() {
    let workers = [(); 4].map(|()| Worker::unnamed().unwrap());
    let groups: Vec<_> = (0..GROUPS).map(|number| format!("g{number}")).collect();
    for group in &groups {
        let all = Subscription::new(group);
        for (worker, kind) in workers.iter().zip([all, all, all.filter("n"), all.lossy(2)]) {
            worker.subscribe(kind).unwrap();
        }
    }
    say("ready");
    hear();
    for worker in &workers {
        groups.iter().for_each(|group| assert!(worker.unsubscribe(group).unwrap()));
    }
    park();
}

#[test]
fn an_idle_publisher_frees_the_rings_and_blobs_of_subscribers_that_die_or_leave() {
    let stage = Stage::new();
    let mut publisher = stage.spawn_ready(|| {
        let worker = open("publisher");
        let open = |number| worker.publisher(&format!("g{number}")).open().unwrap();
        let mut publishers: Vec<_> = (0..GROUPS).map(open).collect();
        say("ready");
        loop {
            hear();
            // Only the lossy ring is too small for this payload, and so borrows a blob.
            for publisher in &mut publishers {
                assert_eq!(publisher.publish("n", &[7; 50_000]).unwrap(), 4);
            }
            say("done");
            eventually("all is back", || worker.domain().blob_usage().unwrap().loans == 0);
            say("back");
        }
    });
    for dies in [true, false] {
        let mut subscribers = stage.spawn_ready(subscribers_of_each_kind);
        publisher.tell("");
        publisher.expect("done");
        assert!(rings(publisher.pid()) >= 3 * GROUPS);
        match dies {
            true => subscribers.signal(nix::sys::signal::Signal::SIGKILL),
            false => subscribers.tell(""),
        }
        publisher.expect("back");
        eventually("the rings have gone", || rings(publisher.pid()) == 0);
    }
}

#[test]
fn an_idle_actor_frees_the_rings_of_lossy_subscribers_that_leave() {
    struct Source;
    impl Actor for Source {
        type Message = ();

        fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
            assert_eq!(cx.publish("news", &())?, 1);
            Ok(())
        }

        fn receive(&mut self, (): (), _: &mut Context<Self>) -> Outcome {
            Ok(())
        }
    }
    let stage = Stage::new();
    let mut worker = subscriber(&stage, Subscription::new("news").lossy(1));
    let publisher = stage.spawn_ready(|| {
        let system = System::builder().threads(1).start().unwrap();
        system.spawn(Source).unwrap();
        park();
    });
    worker.recv_timeout(LONG).unwrap();
    assert_eq!(rings(publisher.pid()), 1);
    worker.unsubscribe("news").unwrap();
    eventually("the ring has gone", || rings(publisher.pid()) == 0);
}
