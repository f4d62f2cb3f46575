//! Starting children again, and stopping them in order.

use std::process::Command;

use nearwire::actor::{Child, Restart, Strategy, Supervisor};

use crate::*;

/// Logs its start and its end. It ends for the reason that it is sent.
struct Logged(&'static str, Sender<String>);

impl Actor for Logged {
    type Message = Reason;

    fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
        cx.trap_exits(self.0 == "stubborn");
        Ok(())
    }

    fn receive(&mut self, reason: Reason, cx: &mut Context<Self>) -> Outcome {
        cx.stop(reason);
        Ok(())
    }

    fn terminate(&mut self, reason: &Reason, _: &mut Context<Self>) {
        let _ = self.1.send(format!("-{} {}", self.0, reason.name()));
    }
}

fn logged(name: &'static str, log: &Sender<String>) -> Child {
    let log = log.clone();
    Child::actor(move |actor| {
        actor
            .name(name)
            .spawn(Logged(name, log.clone()))
            .inspect(|_| log.send(format!("+{name}")).unwrap())
    })
}

#[track_caller]
fn expect(log: &Receiver<String>, lines: &str) {
    let lines: Vec<_> = lines.split(", ").collect();
    assert_eq!(Vec::from_iter(lines.iter().map(|_| next(log))), lines);
}

#[test]
fn each_strategy_restarts_its_share_and_a_shutdown_goes_in_reverse_order() {
    for (strategy, restart) in [
        (Strategy::OneForOne, "+b"),
        (Strategy::OneForAll, "-c shutdown, -a shutdown, +a, +b, +c"),
        (Strategy::RestForOne, "-c shutdown, +b, +c"),
    ] {
        let stage = Stage::new();
        let (system, (logger, log)) = (system(&stage), mpsc::channel());
        let inner = Child::actor(move |actor| {
            actor.spawn(
                ["a", "b", "c"]
                    .into_iter()
                    .fold(Supervisor::new(strategy), |all, name| all.child(logged(name, &logger))),
            )
        });
        system.spawn(Supervisor::new(Strategy::OneForOne).child(inner)).unwrap();
        expect(&log, "+a, +b, +c");
        system.exit("b", Reason::Killed).unwrap();
        expect(&log, &format!("-b killed, {restart}"));
        system.shutdown();
        expect(&log, "-c shutdown, -b shutdown, -a shutdown");
    }
}

#[test]
fn children_are_permanent_transient_or_temporary_and_a_stubborn_one_is_killed() {
    let stage = Stage::new();
    let (system, (logger, log)) = (system(&stage), mpsc::channel());
    let supervisor = Supervisor::new(Strategy::OneForOne)
        .child(logged("stubborn", &logger).grace(SHORT))
        .child(logged("transient", &logger).restart(Restart::Transient))
        .child(logged("temporary", &logger).restart(Restart::Temporary));
    let supervisor = system.spawn(supervisor).unwrap();
    expect(&log, "+stubborn, +transient, +temporary");
    for (name, reason, lines) in [
        ("temporary", Reason::Killed, "-temporary killed"),
        ("transient", Reason::Killed, "-transient killed, +transient"),
        ("transient", Reason::Normal, "-transient normal"),
        ("stubborn", Reason::Normal, "-stubborn normal, +stubborn"),
    ] {
        system.send(&Addr::named(name), reason).unwrap();
        expect(&log, lines);
    }
    let children: Vec<Option<Reference>> = system.call(&supervisor, (), LONG).unwrap();
    assert_eq!(Vec::from_iter(children.iter().map(Option::is_some)), [true, false, false]);
    system.exit(&supervisor, Reason::Shutdown).unwrap();
    expect(&log, "-stubborn killed");
    assert!(system.wait_timeout(LONG));
}

#[test]
fn past_its_restart_limit_a_supervisor_fails_having_backed_off() {
    let stage = Stage::new();
    let (system, mut watcher, start) = (system(&stage), stage.open("watcher"), Instant::now());
    let broken = Child::process(|| Command::new("/nonexistent"));
    let supervisor = Supervisor::new(Strategy::OneForOne)
        .restart_limit(3, LONG)
        .backoff(2 * SHORT, 5 * SHORT)
        .child(broken);
    watcher.monitor(&system.spawn(supervisor).unwrap()).unwrap();
    assert_says(ending(&mut watcher).reason, &["more than 3 restarts", "nonexistent"]);
    assert!(start.elapsed() >= (2 + 4 + 5) * SHORT);
}

#[test]
fn a_restart_drops_and_counts_50_queued_messages_and_ends_pending_calls() {
    let stage = Stage::new();
    let (system, (report, reports)) = (system(&stage), mpsc::channel());
    let child = Child::actor(move |actor| actor.name("child").spawn(Probe(report.clone())));
    let supervisor = system.spawn(Supervisor::new(Strategy::OneForOne).child(child)).unwrap();
    let _: Vec<Option<Reference>> = system.call(&supervisor, (), LONG).unwrap();
    let child = Addr::named("child");
    let release = block(&system, &child);
    system.send(&child, job(|_, _| crash("boom"))).unwrap();
    (0..50).for_each(|_| system.send(&child, job(|probe, _| probe.say("stale"))).unwrap());
    let call = system.call_async::<_, ()>(&child, job(|_, _| Ok(())), 2 * LONG);
    drop(release);
    assert!(matches!(call.wait(), Err(Error::Unanswered { reason: Reason::Panicked(_), .. })));
    eventually("it is back", || system.send(&child, job(|probe, _| probe.say("fresh"))).is_ok());
    assert_eq!(
        [next(&reports), next(&reports)],
        [Report::Ended(Reason::Panicked("boom".into())), text("fresh")]
    );
    assert_eq!(system.counts().undelivered, 50);
}

#[test]
fn a_child_process_is_restarted_shut_down_and_killed_with_its_supervisor() {
    use nix::sys::signal::{Signal, kill};
    for is_orderly in [true, false] {
        let stage = Stage::new();
        let mut parent = stage.spawn(|| {
            let system = System::start().unwrap();
            let child = Child::process(|| {
                let mut command = Command::new("sh");
                command.args([
                    "-c",
                    "trap 'echo bye; exit' TERM; echo $$; while :; do sleep 0.01; done",
                ]);
                command
            });
            system.spawn(Supervisor::new(Strategy::OneForOne).child(child)).unwrap();
            hear();
        });
        let first = parent.line().parse().unwrap();
        kill(nix::unistd::Pid::from_raw(first), Signal::SIGKILL).unwrap();
        let second = parent.line();
        if is_orderly {
            parent.tell("");
            parent.expect("bye");
        }
        parent.kill();
        let stat = format!("/proc/{second}/stat");
        eventually("the child is gone", || {
            std::fs::read_to_string(&stat).ok().is_none_or(|stat| stat.contains(") Z"))
        });
    }
}

#[test]
fn each_restart_logs_a_warning_and_giving_up_raises_an_alarm() {
    let stage = Stage::new();
    let mut service = stage.spawn(|| {
        tracing_subscriber::fmt().without_time().init();
        let system = System::start().unwrap();
        let child = Child::actor(|actor| {
            actor.name("fragile").spawn_fn(|(): (), _| Err("it broke".into()))
        });
        let supervisor = Supervisor::new(Strategy::OneForOne).child(child).restart_limit(1, LONG);
        system.actor().name("keeper").spawn(supervisor).unwrap();
        loop {
            hear();
            system.send(&Addr::from(system.wait_for("fragile", LONG).unwrap()), ()).unwrap();
        }
    });
    for step in ["restarts", "gives up"] {
        service.tell("");
        assert_says(service.line(), &["WARN", "keeper", step, "fragile", "it broke"]);
    }
    let domain = stage.domain();
    eventually("the alarm is up", || {
        domain.alarms().unwrap().iter().any(|alarm| alarm.name == "nearwire.supervisor_gave_up")
    });
}
