//! Monitors, links and exit requests.

use nix::sys::signal::Signal;

use crate::*;

#[test]
fn a_killed_worker_whose_name_is_reopened_gives_one_notice_after_its_messages() {
    let stage = Stage::new();
    let mut watcher = stage.open("watcher");
    let talker = stage.spawn_ready(|| {
        let mut talker = open("talker");
        for priority in Priority::ALL.into_iter().cycle().take(400) {
            talker.send("watcher", nearwire::Envelope::new("").priority(priority), b"").unwrap();
        }
        park();
    });
    let old = watcher.monitor("talker").unwrap();
    talker.kill();
    let successor = stage.open("talker");
    (0..400).for_each(|_| drop(watcher.recv_timeout(LONG).unwrap()));
    let Ending { worker, reason, via, .. } = ending(&mut watcher);
    assert_eq!((worker, reason, via), (old.clone(), Reason::Died, Via::Monitor));
    drop(successor);
    assert!(matches!(watcher.recv_timeout(SHORT), Err(Error::TimedOut { .. })));
    watcher.monitor(&old).unwrap();
    assert_eq!(ending(&mut watcher).reason, Reason::NotFound);
}

#[test]
fn a_sleeping_monitor_is_woken_when_its_target_is_left_a_zombie_and_not_when_it_is_stopped() {
    let stage = Stage::new();
    let target = start_service(&stage);
    let mut monitor = stage.spawn_ready(|| {
        let mut monitor = open("monitor");
        monitor.monitor("service").unwrap();
        say("ready");
        say(monitor.recv().unwrap_err());
    });
    target.stop();
    monitor.wait_until_asleep();
    target.signal(Signal::SIGKILL);
    monitor.expect("\"service@local\" has ended (died)");
}

#[test]
fn an_actors_end_follows_all_that_it_sent_to_a_worker_or_an_actor() {
    // More than a ring holds, so that the end must wait behind a backlog.
    const COUNT: u64 = 10_000;
    here_and_there(|stage, system, service| {
        let mut watcher = stage.open("watcher");
        let reference = watcher.monitor(&service).unwrap();
        system.send(&service, Order::LastWords(watcher.reference().clone().into(), COUNT)).unwrap();
        for _ in 0..COUNT {
            assert_eq!(watcher.recv_timeout(LONG).unwrap().sender(), &reference);
        }
        assert_eq!(ending(&mut watcher).reason, Reason::Failed("said all".into()));
    });

    struct Listener(Addr<Order>, u64, Sender<u64>);
    impl Actor for Listener {
        type Message = u64;

        fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
            cx.trap_exits(true);
            cx.link(&self.0)?;
            cx.monitor(&self.0)?;
            Ok(cx.send(&self.0, Order::LastWords(cx.addr(), COUNT))?)
        }

        fn receive(&mut self, _: u64, _: &mut Context<Self>) -> Outcome {
            self.1 += 1;
            Ok(())
        }

        fn notice(&mut self, ending: Ending, cx: &mut Context<Self>) -> Outcome {
            if ending.via == Via::Request {
                cx.stop(ending.reason);
                return Ok(());
            }
            Ok(self.2.send(self.1)?)
        }
    }
    here_and_there(|_, system, service| {
        let (report, reports) = mpsc::channel();
        system.spawn(Listener(service, 0, report)).unwrap();
        assert_eq!([next(&reports), next(&reports)], [COUNT; 2]);
    });
}

#[test]
fn a_panic_ends_its_actor_and_those_linked_to_it_and_no_other() {
    let stage = Stage::new();
    let system = system(&stage);
    let [victim, linked, trapping, unlinked] = [0; 4].map(|_| Probe::spawn(system.actor()));
    let reference = victim.0.reference().unwrap().clone();
    for (number, probe) in [&linked.0, &trapping.0, &unlinked.0].into_iter().enumerate() {
        let victim = reference.clone();
        run(&system, probe, move |_, cx| {
            cx.trap_exits(number == 1);
            cx.link(&victim)?;
            if number == 2 {
                cx.monitor(&victim)?;
                cx.unmonitor(&victim);
                cx.unlink(&victim);
            }
            Ok(())
        });
    }
    system.send(&victim.0, job(|_, _| crash("boom"))).unwrap();
    let boom = || Reason::Panicked("boom".into());
    assert_eq!([next(&victim.1), next(&linked.1)], [Report::Ended(boom()), Report::Ended(boom())]);
    assert_eq!(next(&trapping.1), Report::Notice(boom(), Via::Link));
    run(&system, &unlinked.0, |probe, _| probe.say("alive"));
    assert_eq!(next(&unlinked.1), text("alive"));
    assert!(system.send(&victim.0, job(|_, _| Ok(()))).unwrap_err().error.is_gone());
    system.exit(&trapping.0, Reason::Killed).unwrap();
    assert_eq!(next(&trapping.1), Report::Ended(Reason::Killed));
}

#[test]
fn links_join_plain_workers_and_actors_across_processes_both_ways() {
    let stage = Stage::new();
    let system = system(&stage);
    let (_probe, reports) = Probe::spawn(system.actor().name("probe"));
    let mut plain = stage.spawn_ready(|| {
        let mut plain = open("plain");
        plain.outbox().link("probe").unwrap();
        say("ready");
        assert!(matches!(plain.recv(), Err(Error::Exited(_))));
        assert!(matches!(plain.recv(), Err(Error::Stopped)));
        drop(plain);
        park();
    });
    system.exit("plain", Reason::Failed("asked".into())).unwrap();
    plain.expect("ready");
    assert_eq!(next(&reports), Report::Ended(Reason::Failed("asked".into())));

    let (service, mut worker, mut trapping) =
        (start_service(&stage), stage.open("worker"), stage.open("trapping"));
    trapping.outbox().trap_exits(true);
    let normal = stage.open("normal");
    for name in ["normal", "service"] {
        worker.outbox().link(name).unwrap();
    }
    trapping.outbox().link("service").unwrap();
    drop(normal);
    service.kill();
    assert!(
        matches!(worker.recv_timeout(LONG), Err(Error::Exited(ending)) if ending.reason == Reason::Died)
    );
    assert_eq!(ending(&mut trapping).via, Via::Link);
}

#[test]
fn an_exit_request_overtakes_messages() {
    let stage = Stage::new();
    let (mut worker, mut other) = (stage.open("worker"), stage.open("other"));
    (0..10).for_each(|_| _ = other.send("worker", "", b"").unwrap());
    drop(worker.recv().unwrap());
    other.outbox().exit("worker", Reason::Shutdown).unwrap();
    assert!(matches!(worker.recv(), Err(Error::Exited(_))));

    let system = system(&stage);
    let (probe, reports) = Probe::spawn(system.actor());
    let release = block(&system, &probe);
    system.send(&probe, job(|probe, _| probe.say("handled"))).unwrap();
    // Through the same inbox, so the first request has come when the second has.
    let (witness, witnessed) = Probe::spawn(system.actor());
    [&probe, &witness].into_iter().for_each(|actor| system.exit(actor, Reason::Shutdown).unwrap());
    next(&witnessed);
    drop(release);
    assert_eq!(next(&reports), Report::Ended(Reason::Shutdown));
    system.wait();
    assert_eq!(system.counts().undelivered, 1);
}

#[test]
fn a_plain_sender_learns_of_an_actors_end() {
    let stage = Stage::new();
    let (system, mut worker) = (system(&stage), stage.open("worker"));
    system.actor().name("once").spawn_fn(|_: Packet, _| Err("once is enough".into())).unwrap();
    let error =
        std::iter::repeat_with(|| worker.send("once", "", b"")).find_map(Result::err).unwrap();
    assert!(matches!(error, Error::Ended { died: false, .. }), "{error}");
}

#[test]
fn a_watch_that_comes_just_too_late_still_gets_the_reason() {
    let stage = Stage::new();
    let other = stage.spawn_ready(|| {
        let mut other = open("other");
        say("ready");
        assert!(matches!(other.recv(), Ok(message) if message.action() == "still there"));
    });
    other.stop();
    let (mut watcher, brief) = (stage.open("watcher"), stage.open("brief"));
    let reference = brief.reference().clone();
    brief.split().1.link("other").unwrap();
    other.resume();
    watcher.monitor(&reference).unwrap();
    assert_eq!(ending(&mut watcher).reason, Reason::Normal);
    other.wait_until_asleep();
    watcher.send("other", "still there", b"").unwrap();
    other.succeeds();
}

#[test]
fn a_worker_that_does_not_receive_keeps_an_actors_end_from_no_one_else() {
    here_and_there(|stage, system, service| {
        let (slow, mut watcher) = (stage.open("slow"), stage.open("watcher"));
        watcher.monitor(&service).unwrap();
        system.send(&service, Order::LastWords(slow.reference().clone().into(), 10_000)).unwrap();
        assert_eq!(ending(&mut watcher).reason.name(), "failed");
    });
}
