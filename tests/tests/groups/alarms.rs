//! Alarms, the user's and the runtime's.

use nearwire::actor::{Child as Supervised, Strategy, Supervisor};
use nearwire::{Alarm, AlarmChange, AlarmWatch, Severity};

use crate::*;

#[track_caller]
fn change(watch: &mut AlarmWatch) -> String {
    match watch.recv_timeout(LONG).unwrap().unwrap() {
        AlarmChange::Raised(alarm) => format!("+{} {}", alarm.name, alarm.severity),
        AlarmChange::Lowered(alarm) => format!("-{}", alarm.name),
    }
}

#[track_caller]
fn wait_for(domain: &Domain, name: &str) -> Alarm {
    let find = || domain.alarms().unwrap().into_iter().find(|alarm| alarm.name == name);
    eventually(name, || find().is_some());
    find().unwrap()
}

#[test]
fn alarms_are_listed_and_followed_and_go_with_their_origin() {
    let stage = Stage::new();
    let (domain, before) = (stage.domain(), std::time::SystemTime::now());
    let mut pump = stage.spawn_ready(|| {
        let (mut pump, mut valve) = (open("pump"), open("valve"));
        pump.outbox().raise_alarm("hot", Severity::Warning, "9:5 °C\n\0").unwrap();
        say("ready");
        hear();
        valve.outbox().raise_alarm("stuck", Severity::Error, "").unwrap();
        valve.outbox().raise_alarm("stuck", Severity::Error, "").unwrap();
        pump.outbox().raise_alarm("hot", Severity::Critical, "").unwrap();
        pump.outbox().raise_alarm("blip", Severity::Info, "").unwrap();
        assert!(
            pump.outbox().lower_alarm("blip").unwrap()
                && !pump.outbox().lower_alarm("stuck").unwrap()
        );
        drop(valve);
        park();
    });
    pump.stop();
    let [Alarm { origin, comment, time, .. }] = &domain.alarms().unwrap()[..] else { panic!() };
    assert_eq!((origin, &**comment), (&domain.find("pump").unwrap(), "9:5 °C\n\0"));
    assert!((before..std::time::SystemTime::now()).contains(time));
    let mut watch = domain.watch_alarms().unwrap();
    pump.resume();
    pump.tell("");
    pump.expect("ready");
    for expected in
        ["+hot warning", "+stuck error", "+hot critical", "+blip info", "-blip", "-stuck"]
    {
        assert_eq!(change(&mut watch), expected);
    }
    assert!(
        Domain::builder()
            .rendezvous(stage.rendezvous())
            .name("other")
            .join()
            .unwrap()
            .alarms()
            .unwrap()
            .is_empty()
    );
    pump.kill();
    assert_eq!((domain.alarms().unwrap(), change(&mut watch)), (Vec::new(), "-hot".into()));
    assert_eq!(watch.recv_timeout(SHORT).unwrap(), None);
}

#[test]
fn a_watch_that_is_far_behind_gets_the_net_effect_and_limits_are_refused() {
    let stage = Stage::new();
    let (mut worker, mut watch) = (stage.open("worker"), stage.domain().watch_alarms().unwrap());
    let outbox = worker.outbox();
    (0..1024)
        .for_each(|number| outbox.raise_alarm(&number.to_string(), Severity::Info, "").unwrap());
    assert_says(outbox.raise_alarm("more", Severity::Info, "").unwrap_err(), &["limit of 1024"]);
    assert_says(
        outbox.raise_alarm("0", Severity::Info, &" ".repeat(1025)).unwrap_err(),
        &["comment", "1024"],
    );
    assert_says(outbox.raise_alarm("", Severity::Info, "").unwrap_err(), &["empty"]);
    assert!(outbox.lower_alarm("0").unwrap());
    let changes: Vec<_> = std::iter::from_fn(|| watch.try_recv().unwrap()).collect();
    assert!(
        changes.len() == 1023
            && changes
                .iter()
                .all(|change| matches!(change, AlarmChange::Raised(alarm) if alarm.name != "0"))
    );
}

#[test]
fn the_runtime_raises_its_own_and_lowers_those_that_pass() {
    let stage = Stage::new();
    let (domain, _deaf, mut worker, system) =
        (stage.domain(), stage.open("deaf"), stage.open("worker"), system(&stage));
    while !worker.to("deaf").unwrap().when_full(WhenFull::Drop).send("", b"").unwrap().is_dropped()
    {
    }
    let dropped = wait_for(&domain, "nearwire.dropped");
    assert_eq!(&dropped.origin, worker.reference());
    assert_says(&dropped.comment, &["deaf@local"]);
    worker.to("deaf").unwrap().when_full(WhenFull::Timeout(25 * SHORT)).send("", b"").unwrap_err();
    assert_says(wait_for(&domain, "nearwire.throttled").comment, &["deaf@local"]);

    let _vandal = stage.spawn_ready(|| {
        let mut vandal = open("vandal");
        vandal.send("worker", "", b"").unwrap();
        nearwire_tests::scribble("nearwire-ring", 0..4096, || 0xff);
        park();
    });
    eventually("the link breaks", || matches!(worker.try_recv(), Err(Error::Broken { .. })));
    assert_says(wait_for(&domain, "nearwire.broken_link").comment, &["vandal@local"]);

    struct Hopeless;
    impl Actor for Hopeless {
        type Message = ();
        fn init(&mut self, _: &mut Context<Self>) -> Outcome {
            Err("no luck".into())
        }
        fn receive(&mut self, (): (), _: &mut Context<Self>) -> Outcome {
            Ok(())
        }
    }
    let supervisor = Supervisor::new(Strategy::OneForOne)
        .restart_limit(1, LONG)
        .child(Supervised::actor(|actor| actor.spawn(Hopeless)));
    system.actor().name("boss").spawn(supervisor).unwrap();
    assert_says(
        wait_for(&domain, "nearwire.supervisor_gave_up").comment,
        &["boss@local", "no luck"],
    );
    eventually("only that one stands", || domain.alarms().unwrap().len() == 1);
    drop(system);
    assert_eq!(domain.alarms().unwrap(), []);
}

#[test]
fn an_actor_follows_alarms_without_holding_a_thread() {
    fn follow(mut watch: AlarmWatch, cx: &mut Context<Siren>) {
        cx.when_ready(async { (watch.recv_async().await, watch) }, |siren, (change, watch), cx| {
            follow(watch, cx);
            Ok(siren.0.send(change?)?)
        });
    }
    struct Siren(mpsc::Sender<AlarmChange>);
    impl Actor for Siren {
        type Message = ();
        fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
            cx.domain().watch_alarms().map(|watch| follow(watch, cx)).map_err(Into::into)
        }
        fn receive(&mut self, (): (), cx: &mut Context<Self>) -> Outcome {
            Ok(cx
                .raise_alarm("own", Severity::Info, "")
                .map(|()| cx.stop(nearwire::Reason::Normal))?)
        }
    }
    let stage = Stage::new();
    let (system, (report, reports)) =
        (System::builder().domain(&stage.domain()).threads(1).start().unwrap(), mpsc::channel());
    let [_first, second] =
        [report, mpsc::channel().0].map(|report| system.spawn(Siren(report)).unwrap());
    system.send(&second, ()).unwrap();
    assert!(matches!(
        [next(&reports), next(&reports)],
        [AlarmChange::Raised(_), AlarmChange::Lowered(_)]
    ));
}
