//! Requests and replies.

use crate::*;

#[test]
fn a_call_gets_its_reply_blocking_async_and_inside_an_actor() {
    here_and_there(|_, system, service| {
        assert_eq!(system.call::<_, u64>(&service, Order::Double(2), LONG).unwrap(), 4);
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        assert_eq!(
            runtime
                .block_on(system.call_async::<_, u32>(&service, Order::Double(3), LONG))
                .unwrap(),
            6
        );
        let (probe, reports) = Probe::spawn(system.actor());
        run(system, &probe, move |probe, cx| {
            cx.call(&service, Order::Double(4), LONG, |probe, reply: nearwire::Result<u64>, _| {
                probe.say(reply?)
            })?;
            probe.say("not held")
        });
        assert_eq!([next(&reports), next(&reports)], [text("not held"), text("8")]);
    });
}

#[test]
fn a_late_reply_is_never_taken_for_the_next_calls() {
    here_and_there(|stage, system, service| {
        assert!(matches!(
            system.call::<_, u64>(&service, Order::Defer(0), SHORT),
            Err(Error::TimedOut { .. })
        ));
        let second = system.call_async::<_, u64>(&service, Order::Defer(1), LONG);
        system.send(&service, Order::Defer(2)).unwrap();
        assert_eq!(second.wait().unwrap(), 2);

        let (mut worker, mut packet) = (stage.open("worker"), Packet::default());
        let mut call = |order: Order, timeout| {
            packet.payload.clear();
            nearwire::actor::Payload::encode(&order, &mut packet).unwrap();
            worker.call("service", "", &packet.payload, timeout)
        };
        assert!(matches!(call(Order::Defer(0), SHORT), Err(Error::TimedOut { .. })));
        assert!(matches!(call(Order::Defer(1), SHORT), Err(Error::TimedOut { .. })));
        assert_eq!(call(Order::Double(5), LONG).unwrap().payload, [10]);
    });
}

#[test]
fn what_is_not_the_actors_type_is_refused_or_counted_and_the_actor_goes_on() {
    here_and_there(|stage, system, service| {
        let wrong = Addr::<String>::named("service");
        assert_says(
            system.call::<_, u64>(&wrong, "text".into(), LONG).unwrap_err(),
            &["service@local", "Order"],
        );
        assert_says(
            stage.open("worker").call("service", "", b"\xff", LONG).unwrap_err(),
            &["refused", "Order"],
        );
        assert_says(
            system.call::<_, u64>(&service, Order::Ignore, LONG).unwrap_err(),
            &["without a reply"],
        );
        assert_says(
            system.call::<_, String>(&service, Order::Double(1), LONG).unwrap_err(),
            &["String"],
        );
        stage.open("worker").send("service", "", b"\xff").unwrap();
        if service.info().is_some() {
            eventually("it is counted", || system.counts().undecodable == 1);
        }
        assert_eq!(system.call::<_, u64>(&service, Order::Double(2), LONG).unwrap(), 4);
    });
}

#[test]
fn a_call_to_oneself_fails_at_once() {
    let stage = Stage::new();
    let system = system(&stage);
    run(&system, &Probe::spawn(system.actor()).0, |_, cx| {
        let called =
            cx.call(&cx.addr(), job(|_, _| Ok(())), LONG, |_, _: nearwire::Result<()>, _| Ok(()));
        assert!(matches!(called, Err(Error::OwnCall { .. })));
        Ok(())
    });
    assert!(matches!(stage.open("me").call("me", "", b"", LONG), Err(Error::OwnCall { .. })));
}

#[test]
fn a_call_ends_when_its_callee_does_and_the_name_then_leads_to_the_successor() {
    let stage = Stage::new();
    let (system, service) = (system(&stage), Addr::named("service"));
    for _ in 0..3 {
        let process = start_service(&stage);
        assert_eq!(system.call::<_, u64>(&service, Order::Double(1), LONG).unwrap(), 2);
        let call = system.call_async::<_, u64>(&service, Order::Defer(0), 2 * LONG);
        process.kill();
        assert!(matches!(call.wait(), Err(Error::Unanswered { reason: Reason::Died, .. })));
    }
    let service = spawn_service(&system);
    let call = system.call_async::<_, u64>(&service, Order::Defer(0), 2 * LONG);
    system.exit(&service, Reason::Killed).unwrap();
    assert!(matches!(call.wait(), Err(Error::Unanswered { reason: Reason::Killed, .. })));
}

#[test]
fn a_plain_worker_answers_workers_and_actors_and_its_death_ends_a_call() {
    let stage = Stage::new();
    let _plain = stage.spawn_ready(|| {
        let (mut inbox, mut outbox) = open("plain").split();
        say("ready");
        loop {
            let message = inbox.recv().unwrap();
            match (message.action(), message.caller().unwrap()) {
                ("die", _) => std::process::exit(0),
                ("refuse", caller) => outbox.refuse(&caller, "no").unwrap(),
                (_, caller) => {
                    outbox.send(message.sender(), "aside", b"").unwrap();
                    outbox.reply(&caller, message.envelope(), message.payload()).unwrap();
                }
            }
        }
    });
    let (system, mut worker) = (system(&stage), stage.open("worker"));
    let mut packet = Packet::new("act", vec![7; 1 << 20]);
    packet.blobs.push(worker.pool().copy(b"blob").unwrap());
    let by_worker = worker.call("plain", packet.envelope(), &packet.payload, LONG).unwrap();
    let by_system: Packet = system.call(&Addr::named("plain"), packet.clone(), LONG).unwrap();
    for reply in [by_worker, by_system] {
        assert!(
            reply.action == "act"
                && reply.payload == packet.payload
                && reply.blobs[0].bytes().unwrap() == b"blob"
        );
    }
    assert_eq!(worker.recv_timeout(LONG).unwrap().action(), "aside");
    assert_says(worker.call("plain", "refuse", b"", LONG).unwrap_err(), &["refused: \"no\""]);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    assert_eq!(
        runtime.block_on(worker.outbox().call_async("plain", "", b"async", LONG)).unwrap().payload,
        b"async"
    );
    assert!(matches!(
        worker.call("plain", "die", b"", 2 * LONG),
        Err(Error::Unanswered { reason: Reason::Died, .. })
    ));
}

#[test]
fn late_replies_that_a_plain_caller_never_reads_do_not_hold_up_a_shutdown() {
    let stage = Stage::new();
    let system = System::builder().domain(&stage.domain()).grace(2 * LONG).start().unwrap();
    let ((release, released), (report, reports)) = (mpsc::channel::<()>(), mpsc::channel());
    let slow = system.actor().thread().spawn_fn(move |_: Packet, cx| {
        let _ = released.recv();
        cx.reply(Packet::new("", vec![0; 90_000]));
        Ok(report.send(())?)
    });
    let (slow, mut caller) = (slow.unwrap(), stage.open("caller"));
    (0..4).for_each(|_| assert!(caller.call(&slow, "", b"", SHORT).is_err()));
    drop(release);
    (0..4).for_each(|_| next(&reports));
    let start = Instant::now();
    system.shutdown();
    assert!(start.elapsed() < LONG);
}
