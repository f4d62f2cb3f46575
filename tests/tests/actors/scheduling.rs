//! Turns, priorities, threads and timers.

use crate::*;

#[test]
fn a_mailbox_honours_priority_and_its_actor_can_be_looked_at() {
    let stage = Stage::new();
    let system = system(&stage);
    let (probe, reports) = Probe::spawn(system.actor().thread().priority(Priority::High));
    let release = block(&system, &probe);
    for (at, priority) in [3, 2, 0, 2, 1].into_iter().enumerate() {
        system
            .send_with(&probe, job(move |probe, _| probe.say(at)), Priority::ALL[priority])
            .unwrap();
    }
    let info = system.info(&probe).unwrap();
    assert_eq!(
        (info.status, info.priority, info.queued, info.handled),
        (Status::Running, Priority::High, 5, 0)
    );
    drop(release);
    assert_eq!([0; 5].map(|_| next(&reports)), ["2", "4", "1", "3", "0"].map(text));
    eventually("it waits", || {
        probe.info().is_some_and(|info| (info.status, info.handled) == (Status::Waiting, 6))
    });
    system.shutdown();
    assert_eq!(
        (next(&reports), probe.info().unwrap().status),
        (Report::Ended(Reason::Shutdown), Status::Exiting)
    );
    assert!(
        system.call::<_, ()>(&probe, job(|_, _| Ok(())), LONG).is_err()
            && system.spawn(Probe(mpsc::channel().0)).is_err()
    );
}

#[test]
fn busy_actors_share_one_thread_by_priority_and_none_starves() {
    let stage = Stage::new();
    let system = System::builder().domain(&stage.domain()).threads(1).start().unwrap();
    let busy = [Priority::Urgent, Priority::Low].map(|priority| {
        let actor = system
            .actor()
            .priority(priority)
            .spawn_fn(|(): (), cx| Ok(cx.send(&cx.addr(), ())?))
            .unwrap();
        system.send(&actor, ()).unwrap();
        actor
    });
    let handled = |at: usize| busy[at].info().unwrap().handled;
    eventually("the low one has had turns", || handled(1) > 2000);
    assert!(handled(0) > 3 * handled(1));
    let _service = start_service(&stage);
    assert_eq!(system.call::<_, u64>(&Addr::named("service"), Order::Double(1), LONG).unwrap(), 2);
}

#[test]
fn work_behind_a_long_handler_is_stolen_and_replies_come_while_all_threads_are_blocked() {
    let stage = Stage::new();
    let (system, _service) = (system(&stage), start_service(&stage));
    let [(first, _), (second, _)] = [0; 2].map(|_| Probe::spawn(system.actor()));
    let other = second.clone();
    run(&system, &first, move |_, cx| {
        let (tell, told) = mpsc::channel();
        cx.send(&other, job(move |_, _| Ok(tell.send(())?)))?;
        Ok(told.recv_timeout(LONG)?)
    });
    let _blocked = [block(&system, &first), block(&system, &second)];
    assert_eq!(system.call::<_, u64>(&Addr::named("service"), Order::Double(1), LONG).unwrap(), 2);
}

#[test]
fn a_hundred_thousand_actors_are_reached_from_another_process_over_one_link() {
    let stage = Stage::new();
    let mut far = stage.spawn_ready(|| {
        let system = System::start().unwrap();
        let directory = system.actor().name("directory").spawn_fn(|(): (), cx| {
            let spawn = |number: u64| {
                cx.actor().spawn_fn(move |to: Addr<u64>, cx| {
                    cx.stop(Reason::Normal);
                    Ok(cx.send(&to, number)?)
                })
            };
            let all = (0..100_000).map(spawn).collect::<Result<Vec<_>, _>>()?;
            cx.reply(all);
            cx.stop(Reason::Normal);
            Ok(())
        });
        directory.unwrap();
        say("ready");
        system.wait();
        park();
    });
    let (system, (report, reports)) = (system(&stage), mpsc::channel());
    // Each actor sends once and ends, so pausing them cannot keep the mailbox short.
    let sink = system.actor().mailbox(1024, 100_000);
    let sink = sink.spawn_fn(move |number: u64, _| Ok(report.send(number)?)).unwrap();
    let all: Vec<Addr<Addr<u64>>> = system.call(&Addr::named("directory"), (), LONG).unwrap();
    all.iter()
        .for_each(|actor| eventually("there is room", || system.send(actor, sink.clone()).is_ok()));
    assert_eq!((0..100_000).map(|_| next(&reports)).sum::<u64>(), 99_999 * 50_000);
    far.expect("ready");
    eventually("one ring is left each way", || {
        nearwire_tests::Resources::mappings(far.pid(), "nearwire-ring").len() == 2
    });
}

#[test]
fn timers_fire_once_or_again_and_not_after_they_are_cancelled() {
    let stage = Stage::new();
    let (system, (report, reports)) = (system(&stage), mpsc::channel());
    let (mut ticks, mut ticker, start) = (0, None, Instant::now());
    let actor = system.actor().spawn_fn(move |word: String, cx| {
        match &*word {
            "start" => {
                let never = cx.after(Duration::ZERO, "never".into());
                cx.after(Duration::MAX, "never".into());
                ticker = Some(cx.every(SHORT / 5, "tick".into()));
                std::thread::sleep(SHORT / 10);
                cx.cancel(never);
            }
            "tick" if ticks == 2 => {
                cx.cancel(ticker.unwrap());
                cx.after(SHORT, "once".into());
            }
            _ => ticks += 1,
        }
        Ok(report.send(word)?)
    });
    system.send(&actor.unwrap(), "start".into()).unwrap();
    assert_eq!([0; 5].map(|_| next(&reports)), ["start", "tick", "tick", "tick", "once"]);
    assert!(start.elapsed() >= SHORT * 8 / 5);
}

#[test]
fn an_idle_system_sleeps() {
    let stage = Stage::new();
    let service = start_service(&stage);
    system(&stage).call::<_, u64>(&Addr::named("service"), Order::Double(1), LONG).unwrap();
    let wake_ups = || -> u64 {
        let threads = std::fs::read_dir(format!("/proc/{}/task", service.pid())).unwrap();
        let status = threads
            .map(|thread| std::fs::read_to_string(thread.unwrap().path().join("status")).unwrap());
        status
            .map(|status| {
                status
                    .split("voluntary_ctxt_switches:")
                    .nth(1)
                    .unwrap()
                    .split_whitespace()
                    .next()
                    .unwrap()
                    .parse::<u64>()
                    .unwrap()
            })
            .sum()
    };
    eventually("it has a quiet spell", || {
        let before = wake_ups();
        std::thread::sleep(2 * SHORT);
        wake_ups() == before
    });
}

#[test]
fn bad_options_are_refused_with_their_cause() {
    let stage = Stage::new();
    let system = system(&stage);
    let _taken = Probe::spawn(system.actor().name("taken"));
    for (builder, cause) in [
        (system.actor().name("taken"), "taken by a live worker"),
        (system.actor().name("taken").thread(), "taken by a live worker"),
        (system.actor().name(""), "empty"),
        (system.actor().mailbox(2, 1), "threshold"),
        (system.actor().node(999), "no thread on that node"),
        (system.actor().cpu(999), "CPU 999"),
        (system.actor().linked(), "only an actor"),
    ] {
        assert_says(builder.spawn(Probe(mpsc::channel().0)).unwrap_err(), &[cause]);
    }
    assert_eq!(system.counts().actors, 1);
    assert_says(System::builder().threads(0).start().unwrap_err(), &["from 1"]);
}
