//! Subscribers that never hold a publisher up.

use crate::*;

const FRAME_BYTES: usize = 8 << 20;

#[test]
fn only_the_last_messages_wait_and_the_rest_are_counted() {
    let stage = Stage::new();
    let mut publisher = start_publisher(&stage);
    let mut workers = [1, 100]
        .map(|depth| (depth, subscriber(&stage, Subscription::new("news").lossy(depth as usize))));
    for round in 1..=3 {
        publish(&mut publisher, 10_000);
        for (depth, worker) in &mut workers {
            for number in 10_000 * round - *depth..10_000 * round {
                let message = worker.recv_timeout(LONG).unwrap();
                let missed = if number == 10_000 * round - *depth { 10_000 - *depth } else { 0 };
                assert_eq!(
                    (message.flag(), message.action(), message.missed()),
                    (number, "n", missed as u64)
                );
            }
            assert!(worker.try_recv().unwrap().is_none());
        }
    }
    workers[0].1.monitor("publisher").unwrap();
    publish(&mut publisher, 5);
    publisher.kill();
    assert_eq!(flag(&mut workers[0].1), 30_004);
    assert!(matches!(workers[0].1.recv_timeout(LONG), Err(Error::Ending(_))));
}

#[test]
fn under_a_racing_publisher_no_message_is_torn_and_each_is_received_or_counted() {
    const COUNT: i64 = 200_000;
    fn size(number: i64) -> usize {
        if number % 1000 == 999 { 100_000 } else { number as usize * 7 % 700 }
    }
    let stage = Stage::new();
    let mut worker = subscriber(&stage, Subscription::new("news").lossy(2));
    let publisher = stage.spawn(|| {
        let mut publisher = open("publisher").publisher("news").open().unwrap();
        for number in 0..COUNT {
            let action = ["", "odd"][number as usize % 2];
            publisher
                .publish(Envelope::new(action).flag(number), &vec![number as u8; size(number)])
                .unwrap();
        }
    });
    let mut accounted = 0;
    while accounted < COUNT {
        let message = worker.recv_timeout(LONG).unwrap();
        accounted += message.missed() as i64;
        assert_eq!((message.flag(), message.action().len() as i64), (accounted, accounted % 2 * 3));
        assert!(message.payload() == vec![accounted as u8; size(accounted)]);
        accounted += 1;
    }
    publisher.succeeds();
}

#[test]
fn a_frozen_viewer_of_eight_never_stalls_the_camera_and_learns_its_exact_loss() {
    const FRAMES: i64 = 200;
    let stage = Stage::new();
    let mut viewers: Vec<_> = (0..8)
        .map(|_| {
            stage.spawn_ready(|| {
                let mut worker = Worker::unnamed().unwrap();
                worker.subscribe(Subscription::new("frames").lossy(2)).unwrap();
                say("ready");
                loop {
                    let message = worker.recv().unwrap();
                    let frame = message.blobs()[0].bytes().unwrap();
                    assert_eq!([frame[0], frame[FRAME_BYTES - 1]], [message.flag() as u8; 2]);
                    say(format!("{} {}", message.flag(), message.missed()));
                }
            })
        })
        .collect();
    let mut frozen = viewers.pop().unwrap();
    let worker = stage.open("camera");
    worker.domain().set_blob_budget(8 * FRAME_BYTES).unwrap();
    let (mut publisher, pool) = (
        worker.publisher("frames").when_full(WhenFull::Fail).open().unwrap(),
        worker.pool().when_full(WhenFull::Fail),
    );
    for number in 0..FRAMES {
        let mut frame = pool.allocate(FRAME_BYTES).unwrap();
        (frame[0], frame[FRAME_BYTES - 1]) = (number as u8, number as u8);
        assert_eq!(publisher.publish(numbered(number).blobs(&[frame.freeze()]), b"").unwrap(), 8);
        viewers.iter_mut().for_each(|viewer| viewer.expect(&format!("{number} 0")));
        if number == 0 {
            frozen.expect("0 0");
            frozen.wait_until_asleep();
            frozen.stop();
        }
    }
    frozen.resume();
    frozen.expect(&format!("{} {}", FRAMES - 2, FRAMES - 3));
    frozen.expect(&format!("{} 0", FRAMES - 1));
}

#[test]
fn neither_a_deep_subscription_nor_a_hoarder_uses_the_budget_up() {
    let stage = Stage::new();
    let (mut hoarder, _deep) = (
        subscriber(&stage, Subscription::new("frames").lossy(1)),
        subscriber(&stage, Subscription::new("frames").lossy(1000)),
    );
    let worker = stage.open("camera");
    worker.domain().set_blob_budget(32 << 20).unwrap();
    let (mut publisher, pool, mut hoard) = (
        worker.publisher("frames").open().unwrap(),
        worker.pool().when_full(WhenFull::Fail),
        Vec::new(),
    );
    let mut missed = 0;
    for _ in 0..100 {
        publisher
            .publish(Envelope::new("").blobs(&[pool.allocate(1 << 20).unwrap().freeze()]), b"")
            .unwrap();
        match hoarder.try_recv() {
            Err(Error::Missed { count, .. }) => missed += count,
            found => hoard.extend(found.unwrap().map(|message| message.blobs()[0].clone())),
        }
    }
    assert_eq!(hoard.len(), 4);
    drop(publisher);
    while missed < 96 {
        let Err(Error::Missed { count, .. }) = hoarder.recv_timeout(LONG) else { panic!() };
        missed += count;
    }
    assert_eq!(missed, 96);
    drop((hoard, hoarder, _deep));
    eventually("all is back", || worker.domain().blob_usage().unwrap().loans == 0);
}

#[test]
fn a_frozen_subscriber_does_not_stall_a_camera_behind_a_forwarder() {
    let stage = Stage::new();
    let _frozen = subscriber(&stage, Subscription::new("frames").lossy(100));
    let _filter = stage.spawn_ready(|| {
        let mut filter = open("filter");
        let mut frames = filter.publisher("frames").open().unwrap();
        say("ready");
        loop {
            frames.publish(filter.recv().unwrap().envelope(), b"").unwrap();
        }
    });
    let camera = stage.spawn(|| {
        let mut camera = open("camera");
        camera.domain().set_blob_budget(16 << 20).unwrap();
        for _ in 0..100 {
            let frame = camera.pool().when_full(WhenFull::Timeout(LONG)).allocate(1 << 20).unwrap();
            camera.send("filter", Envelope::new("").blobs(&[frame.freeze()]), b"").unwrap();
        }
    });
    camera.succeeds();
}

#[test]
fn a_scribbled_lossy_ring_harms_no_other_link() {
    for seed in 0..8 {
        let stage = Stage::new();
        let (mut worker, mut sound) =
            (subscriber(&stage, Subscription::new("news").lossy(4)), publisher(&stage, "news"));
        let vandal = stage.spawn_with(seed, || {
            let (mut publisher, mut rng) = (
                open("vandal").publisher("news").open().unwrap(),
                fastrand::Rng::with_seed(argument().parse().unwrap()),
            );
            publisher.publish("", b"").unwrap();
            for _ in 0..20 {
                nearwire_tests::scribble("nearwire-ring", 4096 + 128..1 << 20, || {
                    [0, 1, 5, rng.u8(..)][rng.usize(..4)] * u8::from(rng.u8(..4) == 0)
                });
                let _ = publisher.publish("", b"");
            }
        });
        vandal.succeeds();
        sound.publish("sound", b"").unwrap();
        eventually("the sound message comes", || {
            worker.recv_timeout(LONG).is_ok_and(|message| message.action() == "sound")
        });
    }
}
