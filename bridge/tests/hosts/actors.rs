//! Actors, and their moves between hosts.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use nearwire::actor::{Actor, Addr, Context, Movable, Outcome, System};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::*;

fn system(domain: &Domain) -> System {
    let system = System::builder().domain(domain).threads(1).start().unwrap();
    system.register::<Counter>();
    system
}

/// Takes each sender's numbers in order, and answers a call with how many it has had and where it is.
#[derive(Default, Serialize, Deserialize)]
struct Counter([u64; 9]);

impl Actor for Counter {
    type Message = Option<(usize, u64)>;

    fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
        Ok(cx.subscribe("numbers")?)
    }

    fn receive(&mut self, message: Self::Message, cx: &mut Context<Self>) -> Outcome {
        match message {
            Some((sender, number)) => {
                assert_eq!(number, self.0[sender], "from {sender}");
                self.0[sender] += 1;
            }
            None => cx.reply((self.0, cx.domain().host()?)),
        }
        Ok(())
    }
}

impl Movable for Counter {
    const KIND: &str = "counter";
}

fn ask(system: &System) -> ([u64; 9], String) {
    system.call(&Addr::<Option<(usize, u64)>>::named("counter"), None, LONG).unwrap()
}

#[test]
fn an_actor_moves_round_three_hosts_while_workers_and_actors_on_each_send_to_it() {
    let endpoint = endpoint();
    let hosts = [("a", "listen"), ("b", "connect"), ("c", "connect")]
        .map(|(name, how)| Host::start(&format!("--host {name} --{how} {endpoint}")));
    let systems = hosts.each_ref().map(|host| system(&host.domain()));
    let counter = systems[0].actor().name("counter").spawn_movable(Counter::default()).unwrap();
    for (host, other) in
        hosts.iter().flat_map(|host| systems.iter().map(move |other| (host, other)))
    {
        host.open_for("counter").wait_for(other.reference(), LONG).unwrap();
    }
    let mut watcher = hosts[2].open("watcher");
    watcher.monitor("counter").unwrap();
    let is_over = &AtomicBool::new(false);
    let sent = std::thread::scope(|scope| {
        let senders = [0, 1, 2, 3, 4, 5, 6, 7, 8].map(|sender| {
            let (mut worker, system) =
                (hosts[sender % 3].open_for("counter"), &systems[sender % 3]);
            let addr = Addr::<Option<(usize, u64)>>::named("counter");
            let mut publisher = worker.publisher("numbers").open().unwrap();
            scope.spawn(move || {
                let mut number = 0;
                while !is_over.load(SeqCst) {
                    match sender {
                        6.. => assert_eq!(
                            publisher.publish_serde("", &Some((sender, number))).unwrap(),
                            1
                        ),
                        0..3 => {
                            _ = worker
                                .to("counter")
                                .unwrap()
                                .send_serde("", &Some((sender, number)))
                                .unwrap()
                        }
                        _ => system.send(&addr, Some((sender, number))).unwrap(),
                    }
                    number += 1;
                    std::thread::sleep(Duration::from_micros(500));
                }
                number
            })
        });
        let moves = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for to in [1, 2, 0, 2, 1, 0, 1] {
                std::thread::sleep(SHORT / 4);
                systems[0].move_to(&counter, systems[to].reference(), LONG).unwrap();
                assert_eq!(ask(&systems[0]).1, ["a", "b", "c"][to]);
            }
        }));
        is_over.store(true, SeqCst);
        moves.unwrap();
        senders.map(|sender| sender.join().unwrap())
    });
    eventually("all has been handled", || ask(&systems[2]).0 == sent);
    systems[0].exit("counter", Reason::Shutdown).unwrap();
    assert_eq!(ending(&mut watcher), Reason::Shutdown);
    for host in &hosts {
        eventually("the name is free", || host.domain().find("counter").is_err());
        assert!(!host.log().contains("warning"), "{}", host.log());
    }
}

#[test]
fn an_actor_stays_if_it_is_in_the_domain_local_or_its_name_is_not_exported() {
    let (a, b) = pair_with("", "--export door");
    let (here, there) = (system(&a.domain_named("local")), system(&b.domain()));
    let counter = here.actor().name("counter").spawn_movable(Counter::default()).unwrap();
    there.actor().name("door").spawn(Counter::default()).unwrap();
    a.open_for("door");
    assert_says(
        here.move_to(&counter, there.reference(), LONG).unwrap_err(),
        &["stays on its host"],
    );
    assert_eq!(ask(&here).1, "a");
    let open = system(&a.domain());
    let counter = open.actor().name("counter").spawn_movable(Counter::default()).unwrap();
    assert_says(open.move_to(&counter, "door", LONG).unwrap_err(), &["exported"]);
    assert_eq!(ask(&open).1, "a");
}

#[test]
fn actors_throttle_each_other_and_go_on_after_an_outage() {
    let (a, b, wire) = Wire::pair("--unreachable-after 3s");
    let (here, there) = (system(&a.domain()), system(&b.domain()));
    let spawned = there.actor().name("counter").mailbox(8, 64).spawn(Counter::default()).unwrap();
    let counter = Addr::<Option<(usize, u64)>>::from(spawned.reference().unwrap().clone());
    a.open_for("counter");
    (0..2000).for_each(|number| here.send(&counter, Some((0, number))).unwrap());
    assert_eq!(ask(&here).0[0], 2000);
    wire.reset(true);
    let call = || here.call::<_, ([u64; 9], String)>(&counter, None, LONG);
    assert_says(call().unwrap_err(), &["unreachable"]);
    assert_says(call().unwrap_err(), &["unreachable"]);
    wire.reset(false);
    eventually("it answers again", || call().is_ok());
}

/// Each holds up a step of the [`Log`]'s move for as long as the test holds it.
static ARRIVAL: Latch = Latch::new();
static PASSING_ON: Latch = Latch::new();

struct Latch {
    held: Mutex<()>,
    is_reached: AtomicBool,
}

impl Latch {
    const fn new() -> Self {
        Self { held: Mutex::new(()), is_reached: AtomicBool::new(false) }
    }

    fn pass(&self) {
        self.is_reached.store(true, SeqCst);
        drop(self.held.lock());
    }
}

/// Answers a call with the numbers that it has had.
#[derive(Serialize)]
struct Log(Vec<u64>);

impl<'de> Deserialize<'de> for Log {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ARRIVAL.pass();
        Vec::deserialize(deserializer).map(Self)
    }
}

#[derive(Deserialize)]
struct Entry(Option<u64>);

impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        PASSING_ON.pass();
        self.0.serialize(serializer)
    }
}

impl Actor for Log {
    type Message = Entry;

    fn receive(&mut self, Entry(number): Entry, cx: &mut Context<Self>) -> Outcome {
        match number {
            Some(number) => self.0.push(number),
            None => cx.reply(self.0.clone()),
        }
        Ok(())
    }
}

impl Movable for Log {
    const KIND: &str = "log";
}

#[test]
fn what_an_old_host_passes_on_after_an_outage_does_not_follow_later_messages() {
    let (a, b, wire) = Wire::pair("--unreachable-after 3s");
    let (old, new) = (system(&a.domain()), system(&b.domain()));
    new.register::<Log>();
    let log = old.actor().name("log").spawn_movable(Log(Vec::new())).unwrap();
    let log = Addr::<Option<u64>>::from(log.reference().unwrap().clone());
    a.domain().unnamed().open().unwrap().wait_for(new.reference(), LONG).unwrap();
    let mut watcher = b.open_for("log");
    std::thread::scope(|scope| {
        let (arrival, passing_on) = (ARRIVAL.held.lock(), PASSING_ON.held.lock());
        scope.spawn(|| old.move_to(&log, new.reference(), LONG));
        eventually("its state is in two places", || ARRIVAL.is_reached.load(SeqCst));
        new.send(&log, Some(1)).unwrap();
        drop(arrival);
        eventually("the move is committed", || PASSING_ON.is_reached.load(SeqCst));
        eventually("its name has followed", || new.info(&log).is_ok());

        wire.reset(true);
        eventually("the new host gives the old up", || new.counts().broken_moves == 1);
        eventually("it answers", || new.call::<_, Vec<u64>>(&log, None, LONG).is_ok());
        new.send(&log, Some(2)).unwrap();
        wire.reset(false);
        watcher.wait_for(old.reference(), LONG).unwrap();
        a.open_for("log");
        drop(passing_on);
    });
    let numbers = || new.call::<_, Vec<u64>>(&log, None, LONG).unwrap();
    eventually("the first has come", || new.counts().undelivered > 0 || numbers().len() > 1);
    assert_eq!(numbers(), [2]);
}

#[test]
fn an_outage_does_not_lead_senders_back_to_where_an_actor_was() {
    let (a, b, wire) = Wire::pair("--unreachable-after 3s");
    let (old, other, new) = (system(&a.domain()), system(&a.domain()), system(&b.domain()));
    let spawned = old.actor().name("counter").spawn_movable(Counter::default()).unwrap();
    let counter = Addr::<Option<(usize, u64)>>::from(spawned.reference().unwrap().clone());
    let mut worker = a.open("worker");
    worker.wait_for(new.reference(), LONG).unwrap();
    old.move_to(&counter, new.reference(), LONG).unwrap();
    let mut outcomes = || {
        let call = |system: &System| system.call::<_, ([u64; 9], String)>(&counter, None, LONG);
        // An outbox forgets a link with no ring once it turns to another.
        worker.to("worker").unwrap();
        let sent = worker.to(&counter).unwrap().send_serde("", &None::<()>);
        [call(&old).map(drop), call(&other).map(drop), sent.map(drop)]
    };
    outcomes().into_iter().for_each(Result::unwrap);

    wire.reset(true);
    eventually("all have noticed", || outcomes().iter().all(Result::is_err));
    for outcome in [outcomes(), outcomes()].into_iter().flatten() {
        assert_says(outcome.unwrap_err(), &["unreachable"]);
    }
    wire.reset(false);
    eventually("it is reached again", || outcomes().iter().all(Result::is_ok));
}
