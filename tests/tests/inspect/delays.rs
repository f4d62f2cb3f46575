//! Delays, switched on from outside.

use std::time::Instant;

use nearwire::Worker;

use crate::*;

/// Sends a message, and says whether its delay was measured.
fn is_measured(source: &mut Worker, sink: &mut Worker) -> bool {
    source.send(sink.reference(), "", b"").unwrap();
    drop(sink.recv_timeout(LONG).unwrap());
    Look::at(sink.domain()).link("source", "sink").delays.count() > 0
}

#[test]
fn a_delay_is_the_time_that_a_message_has_waited_in_a_process_that_started_later() {
    let stage = Stage::new();
    let domain = stage.domain();
    let _measurement = domain.measure_delays().unwrap();
    let mut sink = stage.spawn_ready(|| {
        let mut sink = open("sink");
        sink.subscribe("news").unwrap();
        say("ready");
        loop {
            hear();
            drop(sink.recv().unwrap());
            say("received");
        }
    });
    let mut news = stage.open("source").publisher("news").open().unwrap();
    let mut pass = |wait| {
        let start = Instant::now();
        news.publish("", b"").unwrap();
        std::thread::sleep(wait);
        sink.tell("");
        sink.expect("received");
        (start.elapsed(), Look::at(&domain).link("source", "sink").delays.clone())
    };
    eventually("it measures", || pass(Duration::ZERO).1.count() > 0);

    let wait = Duration::from_millis(50);
    let ((_, before), (longest, after)) = (pass(Duration::ZERO), pass(wait));
    let last = after.since(&before);
    assert_eq!(last.count(), 1);
    assert!((wait..=longest).contains(&last.sum()), "{last:?}");
    assert!(last.percentile(50.0).unwrap().abs_diff(last.sum()) <= last.sum() / 32, "{last:?}");
}

#[test]
fn the_delays_to_each_kind_of_subscriber_are_measured() {
    let stage = Stage::new();
    let _measurement = stage.domain().measure_delays().unwrap();
    let news = Subscription::new("news");
    let kinds = [news, news, news.lossy(4), news.latest(), news.queue("work")];
    let mut sinks = kinds.map(|subscription| {
        let sink = stage.domain().unnamed().open().unwrap();
        sink.subscribe(subscription).unwrap();
        sink
    });
    let mut publisher = stage.open("source").publisher("news").open().unwrap();
    eventually("all are measured", || {
        publisher.publish("", b"").unwrap();
        for sink in &mut sinks {
            drop(sink.recv_timeout(LONG).unwrap());
        }
        let Look(snapshot) = Look::at(&stage.domain());
        snapshot.links.iter().filter(|link| link.delays.count() > 0).count() == kinds.len()
    });
}

#[test]
fn measuring_stops_when_its_asker_dies_or_lets_go() {
    let stage = Stage::new();
    let (mut source, mut sink) = (stage.open("source"), stage.open("sink"));
    assert!(!is_measured(&mut source, &mut sink));
    let asker = stage.spawn_ready(|| {
        let _measurement = Domain::join().unwrap().measure_delays().unwrap();
        park()
    });
    let measurement = sink.domain().measure_delays().unwrap();
    eventually("it measures", || is_measured(&mut source, &mut sink));
    asker.kill();
    drop(measurement);
    eventually("it has stopped", || !is_measured(&mut source, &mut sink));
    eventually("the sender reads no clock", || {
        source.send("sink", "", b"").unwrap();
        sink.recv_timeout(LONG).unwrap().sent_ns().is_none()
    });

    let _again = sink.domain().measure_delays().unwrap();
    eventually("it measures again", || is_measured(&mut source, &mut sink));
    assert_eq!(Look::at(sink.domain()).link("source", "sink").delays.count(), 1);
}
