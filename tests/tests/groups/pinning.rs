//! How much of the blob budget lossy subscribers can keep from being reused.

use crate::*;

const MIB: usize = 1 << 20;

/// A subscriber that never receives is to its publishers as one that is stopped.
fn lagging(stage: &Stage, group: &str) -> Worker {
    subscriber(stage, Subscription::new(group).lossy(1000))
}

fn camera(stage: &Stage, budget_bytes: usize) -> Worker {
    let worker = stage.open("camera");
    worker.domain().set_blob_budget(budget_bytes).unwrap();
    worker
}

fn used_bytes(worker: &Worker) -> usize {
    worker.domain().blob_usage().unwrap().used_bytes
}

/// Publishes a frame as a blob. It fails rather than wait for the budget.
fn publish_blob(worker: &Worker, publisher: &mut Publisher, number: i64) {
    let frame = worker.pool().when_full(WhenFull::Fail).allocate(MIB).unwrap().freeze();
    publisher.publish(numbered(number).blobs(&[frame]), b"").unwrap();
}

/// Receives until so many messages have come or been missed, and gives how many came.
fn account_for(worker: &mut Worker, published: u64) -> u64 {
    let (mut received, mut missed) = (0, 0);
    while received + missed < published {
        match worker.recv_timeout(LONG) {
            Ok(message) => (received, missed) = (received + 1, missed + message.missed()),
            Err(Error::Missed { count, cause: None, .. }) => missed += count,
            Err(error) => panic!("{error}"),
        }
    }
    assert_eq!(received + missed, published);
    received
}

#[test]
fn eight_stopped_subscribers_pin_a_quarter_and_neither_hold_up_nor_starve_anyone() {
    const FRAMES: i64 = 400;
    let stage = Stage::new();
    let worker = camera(&stage, 256 * MIB);
    let mut publisher = worker.publisher("frames").when_full(WhenFull::Fail).open().unwrap();
    let (mut running, mut stopped) = (lagging(&stage, "frames"), Vec::new());
    let (payload, small) = (vec![7; MIB], [worker.pool().allocate(64).unwrap().freeze()]);
    for number in 0..FRAMES {
        if stopped.len() < 8 && number % 40 == 0 {
            let mut viewer = stage.spawn_with(FRAMES - number, || {
                let mut worker = Worker::unnamed().unwrap();
                worker.subscribe(Subscription::new("frames").lossy(1000)).unwrap();
                say("ready");
                hear();
                assert!(account_for(&mut worker, argument().parse().unwrap()) > 0);
            });
            viewer.expect("ready");
            viewer.stop();
            stopped.push(viewer);
        }
        match number % 3 {
            0 => _ = publisher.publish(numbered(number), &payload).unwrap(),
            // With a blob, each subscriber gets a copy of its own.
            1 => _ = publisher.publish(numbered(number).blobs(&small), &payload).unwrap(),
            _ => publish_blob(&worker, &mut publisher, number),
        }
        assert!(used_bytes(&worker) <= 64 * MIB);
        let message = running.recv_timeout(LONG).unwrap();
        assert_eq!((message.flag(), message.missed()), (number, 0));
    }
    for mut viewer in stopped {
        viewer.resume();
        viewer.tell("");
        viewer.succeeds();
    }
}

#[test]
fn lagging_subscribers_of_many_publishers_pin_a_quarter_even_if_those_are_idle_or_gone() {
    let stage = Stage::new();
    let worker = camera(&stage, 64 * MIB);
    let groups: Vec<_> = (0..100).map(|number| format!("g{number}")).collect();
    let mut viewers: Vec<_> = groups.iter().map(|group| lagging(&stage, group)).collect();
    let (mut running, mut stream) =
        (lagging(&stage, "stream"), worker.publisher("stream").open().unwrap());
    let mut idle = Vec::new();
    for (number, group) in (0..).zip(&groups) {
        publish_blob(&worker, &mut stream, number);
        let mut publisher = worker.publisher(group).open().unwrap();
        (0..3).for_each(|_| publish_blob(&worker, &mut publisher, 0));
        idle.extend((number % 2 == 0).then_some(publisher));
        assert!(used_bytes(&worker) <= 16 * MIB);
        assert_eq!(flag(&mut running), number);
    }
    // Each finds its ring empty first, so that their notices come together.
    let (emptied, others) = viewers.split_at_mut(80);
    let mut told = 0;
    for viewer in &mut *emptied {
        told += usize::from(matches!(viewer.try_recv(), Err(Error::Missed { count: 3, .. })));
    }
    assert_eq!(told, 40);
    emptied.iter_mut().step_by(2).for_each(|viewer| assert_eq!(account_for(viewer, 3), 0));
    assert!(account_for(others.last_mut().unwrap(), 3) > 0);
}

#[test]
fn one_subscriber_pins_64_mib_over_all_its_publishers_or_else_two_messages() {
    let stage = Stage::new();
    let (worker, mut viewer) = (camera(&stage, 4096 * MIB), lagging(&stage, "frames"));
    let mut publishers = [(); 4].map(|()| worker.publisher("frames").open().unwrap());
    for number in 0..100 {
        publish_blob(&worker, &mut publishers[number % 4], 0);
    }
    assert!((60 * MIB..=64 * MIB).contains(&used_bytes(&worker)));
    account_for(&mut viewer, 100);
    for _ in 0..3 {
        let frame = worker.pool().allocate(70 * MIB).unwrap().freeze();
        // A slice pins as much as the whole.
        publishers[0].publish(Envelope::new("").blobs(&[frame.slice(..8).unwrap()]), b"").unwrap();
    }
    assert_eq!(account_for(&mut viewer, 3), 2);
}

#[test]
fn blobs_that_are_forwarded_to_many_lagging_subscribers_pin_a_quarter_of_their_owners_budget() {
    let stage = Stage::new();
    let _filter = stage.spawn_ready(|| {
        let mut filter = open("filter");
        let open = |number| filter.publisher(&format!("g{number}")).open().unwrap();
        let mut publishers: Vec<_> = (0..20).map(open).collect();
        say("ready");
        loop {
            let message = filter.recv().unwrap();
            publishers[message.flag() as usize % 20].publish(message.envelope(), b"").unwrap();
        }
    });
    let _viewers: Vec<_> = (0..20).map(|number| lagging(&stage, &format!("g{number}"))).collect();
    let mut worker = camera(&stage, 16 * MIB);
    for number in 0..200 {
        let frame = worker.pool().when_full(WhenFull::Timeout(LONG)).allocate(MIB).unwrap();
        worker.send("filter", numbered(number).blobs(&[frame.freeze()]), b"").unwrap();
    }
    eventually("a quarter is left", || used_bytes(&worker) <= 4 * MIB);
}
