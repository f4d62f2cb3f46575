//! Cuts, stops, kills and clashes.

use nix::sys::signal::Signal;

use crate::*;

/// Sends until the way to `to` has been full for a while, and gives how many it took.
fn fill(source: &mut Worker, to: &str, envelope: Envelope<'_>, payload: &[u8]) -> i64 {
    let mut sender = source.to(to).unwrap().when_full(WhenFull::Timeout(5 * SHORT));
    (0..)
        .find(|&number| {
            sender
                .send(envelope.flag(number), payload)
                .inspect_err(|error| assert_says(error, &["timed out"]))
                .is_err()
        })
        .unwrap()
}

#[test]
fn reset_connections_lose_and_double_nothing() {
    let (a, b, wire) = Wire::pair("");
    streaming(&a, &b, || {
        for _ in 0..5 {
            let before = wire.bytes();
            eventually("messages flow", || wire.bytes() > before + 5000);
            wire.reset(false);
        }
    });
    assert!(!a.log().contains("unreachable"));
}

#[test]
fn a_stopped_receiver_slows_only_its_senders_and_the_bridges_stay_small() {
    let (a, b) = pair();
    let (mut stopped, mut viewer) = (b.open("stopped"), b.open("viewer"));
    let mut source = a.open_for("viewer");
    let count = fill(&mut source, "stopped", numbered(0), &[0; 1000]);
    assert!(count < 2000, "{count}");
    let (pool, mut frames) = (source.pool().when_full(WhenFull::Timeout(10 * SHORT)), 0);
    source.domain().set_blob_budget(8 << 20).unwrap();
    while let Ok(frame) = pool.allocate(1 << 20) {
        source.send("viewer", numbered(frames).blobs(&[frame.freeze()]), b"").unwrap();
        frames += 1;
    }
    assert!(frames <= 41, "{frames}");
    streaming(&a, &b, || std::thread::sleep(SHORT));
    assert!(a.status("RssAnon").max(b.status("RssAnon")) < 40 << 10);
    (0..count).for_each(|number| assert_eq!(flag(&mut stopped), number));
    (0..frames).for_each(|number| assert_eq!(flag(&mut viewer), number));
}

#[test]
fn a_stopped_bridge_slows_only_those_who_send_there() {
    let endpoint = endpoint();
    let hosts = [("a", "listen"), ("b", "connect"), ("c", "connect")];
    let [a, b, c] = hosts.map(|(name, how)| {
        Host::start(&format!("--host {name} --{how} {endpoint} --unreachable-after 60s"))
    });
    let mut sinks: Vec<_> = (0..4).map(|index| b.open(&index.to_string())).collect();
    let mut source = a.open_for("3");
    b.signal(Signal::SIGSTOP);
    let mut counts = Vec::new();
    streaming(&a, &c, || {
        counts.extend(
            (0..4).map(|index| fill(&mut source, &index.to_string(), numbered(0), &[0; 10_000])),
        )
    });
    assert!(counts.iter().sum::<i64>() < 250, "{counts:?}");
    b.signal(Signal::SIGCONT);
    for (sink, count) in sinks.iter_mut().zip(counts) {
        (0..count).for_each(|number| assert_eq!(flag(sink), number));
    }
}

/// Everyone concerned hears of an outage, and goes on after it.
fn outage(
    mut a: Host,
    mut b: Host,
    cut: impl FnOnce(&mut Host, &mut Host),
    mend: impl FnOnce(&mut Host, &mut Host),
) {
    let (_server, mut sink, mut subscriber) =
        (b.stage.spawn_ready(echo), b.open("sink"), a.open("subscriber"));
    let mut publisher = sink.publisher("news").open().unwrap();
    let (mut caller, mut watcher, mut source) =
        (a.open_for("echo"), a.open("watcher"), a.open_for("sink"));
    subscriber.subscribe("news").unwrap();
    publisher.publish(numbered(1), b"").unwrap();
    assert_eq!(flag(&mut subscriber), 1);
    let (server, receiver) = (watcher.monitor("echo").unwrap(), sink.reference().clone());
    caller.call(&server, "", b"", LONG).unwrap();
    (0..3).for_each(|number| _ = source.send(&receiver, numbered(number), b"").unwrap());
    assert_eq!((flag(&mut sink), flag(&mut sink)), (0, 1));
    eventually("two are finished", || source.to(&receiver).unwrap().progress().unfinished() == 1);

    cut(&mut a, &mut b);
    assert_says(caller.call(&server, "", b"", LONG).unwrap_err(), &["echo", "unreachable"]);
    assert_eq!(ending(&mut watcher), Reason::Unreachable);
    let error = std::iter::repeat_with(|| source.to(&receiver).unwrap().prepare(Priority::Normal))
        .find_map(Result::err)
        .unwrap();
    assert_says(&error, &["sink", "unreachable", "finished 2 of 3"]);
    let notice = subscriber.recv_timeout(LONG).unwrap_err();
    assert!(matches!(notice, Error::Unreachable { .. }) && notice.is_notice(), "{notice}");

    mend(&mut a, &mut b);
    eventually("the call works again", || caller.call(&server, "", b"", LONG).is_ok());
    eventually("the send works again", || source.send(&receiver, numbered(3), b"").is_ok());
    assert_eq!((flag(&mut sink), flag(&mut sink)), (2, 3));
    eventually("the subscriber is back", || publisher.publish(numbered(2), b"").unwrap() == 1);
    assert_eq!(flag(&mut subscriber), 2);
}

#[test]
fn a_host_that_stays_away_is_unreachable_until_it_is_back() {
    let (a, b, wire) = Wire::pair("--unreachable-after 3s");
    let mend = |a: &mut Host, _: &mut Host| {
        assert_says(
            a.has_alarm("nearwire.unreachable.b"),
            &["\"b\" is unreachable", "may not have been handled"],
        );
        wire.reset(false);
        eventually("the alarm is lowered", || a.domain().alarms().unwrap().is_empty());
    };
    outage(a, b, |_, _| wire.reset(true), mend);
}

#[test]
fn all_is_unreachable_while_the_own_bridge_is_dead() {
    let (a, b) = pair();
    outage(a, b, |a, _| a.kill(), |a, _| a.restart());
}

#[test]
fn a_new_ring_that_meets_an_outage_first_counts_what_the_others_leave_in_doubt() {
    let (mut a, b) = pair();
    // The send races with the news of the outage.
    for round in 0..8 {
        let _sink = b.open(&format!("sink {round}"));
        let mut source = a.stage.spawn_ready(|| {
            let mut source = open("source");
            say("ready");
            let sink = source.wait_for(&hear(), LONG).unwrap();
            source.send(&sink, "", b"").unwrap();
            say("sent");
            hear();
            let urgent = Envelope::new("").priority(Priority::High);
            let (sent, error) = (1..)
                .find_map(|sent| Some((sent, source.send(&sink, urgent, b"").err()?)))
                .unwrap();
            assert_says(error, &["unreachable", &format!("finished 0 of {sent}")]);
        });
        source.tell(format!("sink {round}"));
        source.expect("sent");
        source.stop();
        a.kill();
        source.tell("");
        source.resume();
        source.succeeds();
        a.restart();
    }
}

#[test]
fn a_remote_bridge_that_starts_again_is_noticed_long_before_the_time_is_up() {
    let (a, mut b) = pair_with("--unreachable-after 1h", "");
    let _server = b.stage.spawn_ready(echo);
    let mut watcher = a.open_for("echo");
    watcher.monitor("echo").unwrap();
    b.restart();
    assert_eq!(ending(&mut watcher), Reason::Unreachable);
    eventually("it answers again", || watcher.call("echo", "", b"", LONG).is_ok());
}

#[test]
fn a_monitor_from_after_an_outage_holds_on_a_process_that_was_stopped_through_it() {
    let (a, mut b) = pair();
    let mut server = b.stage.spawn_ready(|| {
        let (mut worker, _stays) = (open("server"), open("other"));
        say("ready");
        (0..2).for_each(|_| say(flag(&mut worker)));
        drop(worker);
        park()
    });
    let mut watcher = a.open_for("server");
    watcher.monitor("server").unwrap();
    watcher.send("server", numbered(1), b"").unwrap();
    server.expect("1");
    server.stop();
    b.restart();
    assert_eq!(ending(&mut watcher), Reason::Unreachable);
    let mut watcher = a.open_for("server");
    watcher.monitor("server").unwrap();
    watcher.send("server", numbered(2), b"").unwrap();
    eventually("it has crossed", || {
        b.domain().inspect(SHORT).unwrap().links.iter().any(|link| link.queued == 1)
    });
    server.resume();
    server.expect("2");
    assert_eq!(ending(&mut watcher), Reason::Normal);
}

#[test]
fn a_bridge_that_is_told_to_stop_first_sends_what_it_has() {
    let (a, b) = pair();
    let mut sink = b.open("sink");
    let mut source = a.open_for("sink");
    source.send("sink", numbered(0), b"").unwrap();
    assert_eq!(flag(&mut sink), 0);
    source.send("sink", numbered(1), &[0; 1 << 20]).unwrap();
    a.signal(Signal::SIGTERM);
    assert_eq!(flag(&mut sink), 1);
    eventually("it has left", || a.domain().workers().unwrap().is_empty());
}

#[test]
fn after_a_partition_the_host_that_sorts_first_keeps_a_name_and_both_raise_an_alarm() {
    let (a, b, wire) = Wire::pair("--unreachable-after 3s");
    let mut loser = b.open("primary");
    let _seen = a.open_for("primary");
    assert!(matches!(a.domain().worker("primary").open(), Err(Error::NameTaken { .. })));
    wire.reset(true);
    a.says("unreachable");
    let mut winner = a.open("primary");
    wire.reset(false);
    assert!(matches!(loser.recv_timeout(LONG), Err(Error::NameLost { .. })));
    for host in [&a, &b] {
        assert_says(host.has_alarm("nearwire.name_conflict.primary@net"), &["\"a\" keeps it"]);
        host.open_for("primary").send("primary", numbered(1), b"").unwrap();
        assert_eq!(flag(&mut winner), 1);
    }
    drop(winner);
    eventually("the name is free", || b.domain().find("primary").is_err());
}

#[test]
fn two_hosts_with_one_name_work_and_say_so() {
    let endpoint = endpoint();
    let [a, b] =
        ["listen", "connect"].map(|how| Host::start(&format!("--host clone --{how} {endpoint}")));
    streaming(&a, &b, || {});
    for host in [a, b] {
        assert_says(host.has_alarm("nearwire.duplicate_host"), &["\"clone\"", "--host"]);
    }
}

#[test]
fn bad_frames_are_refused_and_counted_and_the_rest_go_on() {
    use zenoh::Wait;
    let endpoint = endpoint();
    let (a, b) = (
        Host::start(&format!("--host a --listen {endpoint}")),
        Host::start(&format!("--host b --connect {endpoint}")),
    );
    let config = format!(
        "{{mode: 'client', connect: {{endpoints: ['{endpoint}']}}, listen: {{endpoints: []}},
          scouting: {{multicast: {{enabled: false}}, gossip: {{enabled: false}}}}}}"
    );
    let session = zenoh::open(zenoh::Config::from_json5(&config).unwrap()).wait().unwrap();
    streaming(&a, &b, || {
        let frames = [
            (b"nw\x02\x00\xff".to_vec(), "malformed"),
            (vec![0; 100_000], "100000 bytes"),
            (b"nw\x07\x00".to_vec(), "version 7"),
        ];
        for (count, (frame, cause)) in (1..).zip(frames) {
            session
                .put("nearwire/all", frame)
                .congestion_control(zenoh::qos::CongestionControl::Block)
                .wait()
                .unwrap();
            a.says(cause);
            eventually("it is counted", || {
                a.has_alarm("nearwire.refused_frames").contains(&format!("refused {count} frames"))
            });
        }
    });
}

#[test]
fn a_sender_that_keeps_trying_while_its_bridge_starts_meets_nothing_but_outages() {
    let (mut a, b) = pair();
    let _echo = b.stage.spawn_ready(echo);
    let mut worker = a.open_for("echo");
    let echo = a.domain().find("echo").unwrap();
    for _ in 0..10 {
        a.kill();
        eventually("it has noticed", || worker.send(&echo, "", b"").is_err());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let start = std::time::Instant::now();
                while let Err(error) = worker.call(&echo, "", b"", LONG) {
                    assert!(error.is_gone() && start.elapsed() < LONG, "{error}");
                }
            });
            a.restart();
        });
    }
}

#[test]
fn news_of_an_outage_comes_before_what_was_sent_after_it() {
    let (a, mut b) = pair();
    let (mut source, mut sink) = (a.open("source"), b.open("sink"));
    sink.wait_for("source", LONG).unwrap();
    sink.monitor("source").unwrap();
    b.restart();
    a.says("unreachable");
    source.wait_for("sink", LONG).unwrap();
    source.send("sink", numbered(1), b"").unwrap();
    b.wait_for_mail();
    assert_eq!(ending(&mut sink), Reason::Unreachable);
    assert_eq!(flag(&mut sink), 1);
}

#[test]
fn a_sender_that_has_dropped_messages_follows_its_name_after_an_outage() {
    let (a, mut b) = pair();
    let viewer = b.open("viewer");
    let mut camera = a.open_for("viewer");
    let mut sender = camera.to("viewer").unwrap().when_full(WhenFull::Drop);
    while !sender.send(numbered(0), &[0; 1000]).unwrap().is_dropped() {}
    b.kill();
    drop(viewer);
    let mut viewer = b.open("viewer");
    b.restart();
    eventually("the new viewer has a message", || {
        let _ = sender.send(numbered(1), b"");
        viewer.try_recv().unwrap().is_some()
    });
}
