//! Pausing senders, and the hard limit.

use crate::*;

/// An actor that handles a message only when it is given a permit, and all once that is dropped.
fn gated(system: &System) -> (Addr<u64>, Sender<()>) {
    let (permit, permits) = mpsc::channel();
    let actor = system.actor().thread().mailbox(8, 40).spawn_fn(move |_: u64, _| {
        let _ = permits.recv();
        Ok(())
    });
    (actor.unwrap(), permit)
}

/// Runs a test with a sender in the receivers' system, and then with one that needs credit.
fn near_and_far(test: impl Fn(&System, &System)) {
    let stage = Stage::new();
    let [near, far] = [0; 2].map(|_| system(&stage));
    test(&near, &near);
    test(&near, &far);
}

/// Has a probe send so many to each, and gives its reports once it is paused with a job waiting.
fn flood(
    system: &System,
    pause_timeout: Duration,
    to: Vec<Addr<u64>>,
    count: u64,
) -> (Addr<Job>, Receiver<Report>) {
    let (probe, reports) = Probe::spawn(system.actor().pause_timeout(pause_timeout));
    run(system, &probe, move |_, cx| {
        Ok(to.iter().try_for_each(|to| (0..count).try_for_each(|number| cx.send(to, number)))?)
    });
    system.send(&probe, job(|probe, _| probe.say("resumed"))).unwrap();
    (probe, reports)
}

fn stays_paused(probe: &Addr<Job>, reports: &Receiver<Report>) {
    assert!(reports.recv_timeout(SHORT).is_err());
    eventually("it is paused", || probe.info().unwrap().status == Status::Paused);
}

#[test]
fn a_sender_is_paused_until_each_receiver_is_down_to_half_or_has_ended() {
    near_and_far(|receivers, senders| {
        let [(first, first_permit), (second, second_permit)] = [0; 2].map(|_| gated(receivers));
        let (probe, reports) = flood(senders, 2 * LONG, vec![first.clone(), second.clone()], 20);
        stays_paused(&probe, &reports);
        receivers.exit(&second, Reason::Killed).unwrap();
        drop(second_permit);
        (0..13).for_each(|_| first_permit.send(()).unwrap());
        eventually("six are left", || first.info().unwrap().queued == 6);
        stays_paused(&probe, &reports);
        (0..3).for_each(|_| first_permit.send(()).unwrap());
        assert_eq!(next(&reports), text("resumed"));
    });
}

#[test]
fn a_paused_actor_takes_signals_and_is_released_by_its_receivers_death() {
    let stage = Stage::new();
    let (system, service) = (system(&stage), start_service(&stage));
    service.stop();
    let [(killed, its_reports), (probe, reports)] =
        [0; 2].map(|_| flood(&system, 2 * LONG, vec![Addr::named("service")], 5000));
    stays_paused(&probe, &reports);
    system.exit(&killed, Reason::Killed).unwrap();
    assert_eq!(next(&its_reports), Report::Ended(Reason::Killed));
    service.kill();
    assert_eq!(next(&reports), text("resumed"));
}

#[test]
fn a_pause_lapses_but_the_hard_limit_stays_and_gives_the_message_back() {
    near_and_far(|receivers, senders| {
        let (receiver, _permit) = gated(receivers);
        let (probe, reports) = flood(senders, SHORT, vec![receiver.clone()], 20);
        assert_eq!(next(&reports), text("resumed"));
        let to = receiver.clone();
        run(senders, &probe, move |_, cx| {
            let failed = (20..).find_map(|number| cx.send(&to, number).err()).unwrap();
            assert!(
                matches!(failed.error, Error::MailboxFull { limit: 40, .. })
                    && (40..=41).contains(&failed.message)
            );
            Ok(())
        });
        assert!(receiver.info().unwrap().queued <= 40);
    });
}

#[test]
fn two_actors_that_flood_each_other_neither_deadlock_nor_grow() {
    near_and_far(|first, second| {
        let mut other = None;
        let actors = [first, second].map(|system| {
            // It answers each message with three, and the first to whom that names.
            let flooder = system.actor().mailbox(16, 200).pause_timeout(SHORT).spawn_fn(
                |to: Option<Reference>, cx| {
                    let to = Addr::from(to.or(cx.sender().cloned()).ok_or("no sender")?);
                    (0..3).for_each(|_| _ = cx.send(&to, None::<Reference>));
                    Ok(())
                },
            );
            flooder.inspect(|flooder| other = flooder.reference().cloned()).unwrap()
        });
        first.send(&actors[0], other).unwrap();
        eventually("both get on", || {
            let infos = actors.each_ref().map(|actor| actor.info().unwrap());
            assert!(infos.iter().all(|info| info.queued <= 200));
            infos.iter().all(|info| info.handled > 5000)
        });
        actors.iter().for_each(|actor| first.exit(actor, Reason::Killed).unwrap());
    });
}

#[test]
fn a_plain_sender_meets_a_full_ring_and_loses_nothing() {
    let stage = Stage::new();
    let (system, (permit, permits), (report, reports)) =
        (system(&stage), mpsc::channel::<()>(), mpsc::channel());
    let slow = system.actor().thread().mailbox(8, 16).spawn_fn(move |packet: Packet, _| {
        let _ = permits.recv();
        Ok(report.send(packet.flag)?)
    });
    let (slow, mut worker) = (slow.unwrap(), stage.open("worker"));
    let mut sender = worker.to(&slow).unwrap().when_full(nearwire::WhenFull::Timeout(SHORT));
    let sent = (0..)
        .find(|&flag| sender.send(nearwire::Envelope::new("").flag(flag), b"").is_err())
        .unwrap();
    assert!(slow.info().unwrap().queued <= 16);
    drop(permit);
    assert!((0..sent).all(|flag| next(&reports) == flag));
}

#[test]
fn what_a_full_ring_could_not_take_outlives_a_killed_sender() {
    const COUNT: u64 = 40_000;
    for kind in ["plain", "actor"] {
        let stage = Stage::new();
        let mut receiver = stage.spawn_with(kind, || {
            let (report, reports) = mpsc::channel();
            let system = System::start().unwrap();
            if argument() == "plain" {
                let mut worker = open("sink");
                std::thread::spawn(move || {
                    while let Ok(message) = worker.recv() {
                        let number: u64 = message.decode().unwrap();
                        assert_eq!(message.sequence(), number + 1);
                        report.send(number).unwrap();
                    }
                });
            } else {
                system
                    .actor()
                    .name("sink")
                    .spawn_fn(move |number: u64, _| Ok(report.send(number)?))
                    .unwrap();
            }
            say("ready");
            assert!((0..COUNT).all(|number| next(&reports) == number));
        });
        receiver.expect("ready");
        receiver.stop();
        stage
            .spawn_ready(|| {
                let system = System::start().unwrap();
                let ((probe, _reports), sink) = (Probe::spawn(system.actor()), Addr::named("sink"));
                run(&system, &probe, move |_, cx| {
                    Ok((0..COUNT).try_for_each(|number| cx.send(&sink, number))?)
                });
                park();
            })
            .kill();
        receiver.resume();
        receiver.succeeds();
    }
}

#[test]
fn a_plain_receiver_pauses_an_actor_at_a_full_ring_and_the_overflow_is_given_back() {
    let stage = Stage::new();
    let (system, mut worker) = (system(&stage), stage.open("sink"));
    let (probe, reports) = flood(&system, 2 * LONG, vec![Addr::named("sink")], 20_000);
    stays_paused(&probe, &reports);
    for _ in 0..20_000 {
        worker.recv_timeout(LONG).unwrap();
    }
    assert_eq!(next(&reports), text("resumed"));
    let usual = worker.reference().ring_bytes();
    eventually("the ring is as it was", || {
        system.send(&Addr::named("sink"), 0).unwrap();
        let pages = worker.recv_timeout(LONG).unwrap().pages().unwrap();
        std::thread::sleep(3 * SHORT);
        pages.nodes().map(|(_, bytes)| bytes).sum::<u64>() <= usual as u64
    });
}
