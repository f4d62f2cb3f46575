//! An outage during an actor's move, or after it.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use nearwire::actor::{Actor, Addr, Context, Movable, Outcome, System};
use nearwire::{Packet, Reference};
use nearwire_tests::Child;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::actors::{Counter, ask, system};
use crate::*;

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
    assert_says(a.domain().find(&counter).unwrap_err(), &["unreachable"]);
    wire.reset(false);
    eventually("it is reached again", || outcomes().iter().all(Result::is_ok));
}

/// A system in a process of its own, which says how many actors it has whenever it hears a line.
fn place(host: &Host, has_counter: bool) -> (Child, Reference) {
    fn serve(has_counter: bool) {
        let system = system(&domain());
        if has_counter {
            system.actor().name("counter").spawn_movable(Counter::default()).unwrap();
        }
        say(system.reference());
        loop {
            hear();
            say(system.counts().actors);
        }
    }
    let mut child = host.stage.spawn(if has_counter { || serve(true) } else { || serve(false) });
    let reference = child.line().parse().unwrap();
    (child, reference)
}

fn wait_for_actors(place: &mut Child, count: usize) {
    eventually(&format!("it has {count} actors"), || {
        place.tell("");
        place.line() == count.to_string()
    });
}

/// Returns once `a` has given the old bridge of `b` up, and each sees the other again.
fn restart(a: &Host, b: &mut Host) {
    b.restart();
    a.says("unreachable");
    let _later = (a.open("later at a"), b.open("later at b"));
    a.open_for("later at b");
    b.open_for("later at a");
}

#[test]
fn an_actor_stays_at_once_if_the_answer_to_its_offer_was_lost_in_an_outage_that_is_over() {
    let (a, mut b) = pair();
    let ((old, _), (mut new, destination)) = (place(&a, true), place(&b, false));
    let mover = system(&a.domain());
    mover.wait_for(&destination, LONG).unwrap();
    new.stop();
    std::thread::scope(|scope| {
        let moved = scope.spawn(|| mover.move_to("counter", &destination, LONG));
        b.wait_for_mail();
        old.stop();
        b.kill();
        new.resume();
        wait_for_actors(&mut new, 0);
        restart(&a, &mut b);
        old.resume();
        assert_says(moved.join().unwrap().unwrap_err(), &["unreachable"]);
    });
    assert_eq!(ask(&mover).1, "a");
}

#[test]
fn what_an_actor_sent_before_an_outage_does_not_hold_its_move_up() {
    let (a, mut b) = pair();
    let (caller, places) = (system(&b.domain()), [system(&a.domain()), system(&a.domain())]);
    places[0].actor().name("counter").spawn_movable(Counter::default()).unwrap();
    caller.wait_for("counter", LONG).unwrap();
    for _ in 0..100 {
        ask(&caller);
    }
    restart(&a, &mut b);
    // A ring to the caller follows the one that carried the replies, and takes fewer messages.
    let caller_itself = Addr::<()>::from(caller.reference().clone());
    eventually("the caller is reached again", || {
        let answer = places[0].call::<_, ()>(&caller_itself, (), LONG);
        matches!(answer, Err(Error::Refused { .. }))
    });
    places[0].move_to("counter", places[1].reference(), LONG).unwrap();
}

#[test]
fn an_outage_that_is_over_fails_no_call_that_meets_a_later_move() {
    let (a, mut b) = pair();
    let (caller, places) = (system(&a.domain()), [system(&b.domain()), system(&b.domain())]);
    let counter = places[0].actor().name("counter").spawn_movable(Counter::default()).unwrap();
    caller.wait_for("counter", LONG).unwrap();
    ask(&caller);
    restart(&a, &mut b);
    let addr = Addr::<Option<(usize, u64)>>::named("counter");
    let call = || caller.call::<_, ([u64; 9], String)>(&addr, None, LONG);
    eventually("the outage is over for the caller", || call().is_ok());
    std::thread::scope(|scope| {
        let moves = scope.spawn(|| {
            for turn in 1..=20 {
                places[0]
                    .move_to(counter.reference().unwrap(), places[turn % 2].reference(), LONG)
                    .unwrap();
            }
        });
        while !moves.is_finished() {
            call().unwrap();
        }
    });
}

#[test]
fn a_reference_that_is_first_used_during_an_outage_works_after_it() {
    let (a, b, wire) = Wire::pair("--unreachable-after 1s");
    let _place = place(&b, true);
    let counter = Addr::<Option<(usize, u64)>>::from(b.domain().find("counter").unwrap());
    wire.reset(true);
    a.says("unreachable");
    let (system, mut worker) = (system(&a.domain()), a.open("worker"));
    let mut outcomes = || {
        let sent = worker.to(&counter).unwrap().send_serde("", &None::<()>);
        [system.call::<_, ([u64; 9], String)>(&counter, None, LONG).map(drop), sent.map(drop)]
    };
    for _ in 0..3 {
        assert!(outcomes().iter().all(|outcome| outcome.as_ref().is_err_and(Error::is_gone)));
        std::thread::sleep(SHORT / 4);
    }
    wire.reset(false);
    eventually("it is reached", || outcomes().iter().all(Result::is_ok));
}

/// Moves a counter from `a` to `b`. `upset` runs once the copy has accepted and before the old process has seen that,
/// and `mend` once the old process has answered. Checks that the counter then runs in one place, as that answer says.
fn upset_a_commit(a: &Host, b: &Host, upset: impl FnOnce(), mend: impl FnOnce()) {
    let ((mut old, _), (mut new, destination)) = (place(a, true), place(b, false));
    let mover = system(&a.domain());
    mover.wait_for(&destination, LONG).unwrap();
    new.stop();
    let has_moved = std::thread::scope(|scope| {
        let moved = scope.spawn(|| mover.move_to("counter", &destination, LONG));
        b.wait_for_mail();
        old.stop();
        new.resume();
        a.wait_for_mail();
        upset();
        old.resume();
        moved.join().unwrap().is_ok()
    });
    mend();
    for host in [a, b] {
        let (caller, counter) =
            (system(&host.domain()), Addr::<Option<(usize, u64)>>::named("counter"));
        eventually("it answers", || {
            caller.call::<_, ([u64; 9], String)>(&counter, None, LONG / 10).is_ok()
        });
        assert_eq!(ask(&caller).1, if has_moved { "b" } else { "a" });
    }
    wait_for_actors(&mut old, usize::from(!has_moved));
    wait_for_actors(&mut new, usize::from(has_moved));
}

#[test]
fn an_actor_outlives_an_outage_that_keeps_the_commit_from_its_new_host() {
    let (a, b, wire) = Wire::pair("--unreachable-after 3s");
    upset_a_commit(
        &a,
        &b,
        || wire.reset(true),
        || {
            a.says("unreachable");
            b.says("unreachable");
            wire.reset(false);
        },
    );
}

#[test]
fn an_actor_outlives_the_deletion_of_either_rendezvous_during_its_move() {
    for deleted in 0..2 {
        let (a, b) = pair();
        let rendezvous = [&a, &b][deleted].stage.rendezvous();
        // Processes restore their files meanwhile, so the folder itself may stay.
        upset_a_commit(&a, &b, || _ = std::fs::remove_dir_all(rendezvous), || {});
        assert!(!b.log().contains("lost"), "{}", b.log());
    }
}

#[test]
fn a_sender_on_another_host_is_told_only_if_the_old_process_dies_with_its_message_unread() {
    for is_passed_on in [false, true] {
        let (a, b) = pair();
        let ((old, old_system), (_new, destination)) = (place(&b, true), place(&b, false));
        let (mut worker, asker) = (a.open_for("counter"), system(&b.domain()));
        let mut first = Packet::default();
        nearwire::actor::Payload::encode(&Some((0_usize, 0_u64)), &mut first).unwrap();
        let send = |worker: &mut Worker, number: u64| {
            worker.to("counter")?.send_serde("", &Some((1_usize, number)))
        };
        send(&mut worker, 0).unwrap();
        eventually("it is finished", || worker.to("counter").unwrap().progress().unfinished() == 0);
        worker.monitor(&old_system).unwrap();

        // A message that is being written keeps its ring open through the move.
        let mut sender = worker.to("counter").unwrap();
        let mut slot = sender.reserve("", first.payload.len()).unwrap();
        asker.move_to("counter", &destination, LONG).unwrap();
        let mut newcomer = b.open("newcomer");
        newcomer.to("counter").unwrap().send_serde("", &Some((2_usize, 0_u64))).unwrap();
        eventually("the old system has diverted the rings", || ask(&asker).0[2] == 1);
        old.stop();
        // A bridge delivers in order, so the sender has heard of the move once this has come.
        let mut marker = a.open("marker");
        b.open_for("marker").send("marker", numbered(0), b"").unwrap();
        flag(&mut marker);
        slot.copy_from_slice(&first.payload);
        slot.commit();
        // The old ring's end gets there before the new ring does, which must not be taken for its next.
        worker.to("counter").unwrap().progress();
        std::thread::sleep(SHORT);
        send(&mut worker, 1).unwrap();
        worker.wait_for("newcomer", LONG).unwrap();
        worker.send("newcomer", numbered(0), b"").unwrap();
        flag(&mut newcomer);

        if is_passed_on {
            old.resume();
            eventually("all has come", || ask(&asker).0[..2] == [1, 2]);
            eventually("the old process has finished what it has passed on", || {
                let links = b.domain().inspect(LONG).unwrap().links;
                links.iter().all(|link| link.from != *worker.reference() || link.queued == 0)
            });
        }
        old.kill();
        ending(&mut worker);
        // The notice of the system's end may come before its stand-in has hung up.
        eventually("the process is gone", || a.domain().find(&old_system).is_err());
        if !is_passed_on {
            assert_says(send(&mut worker, 2).unwrap_err(), &["finished 1 of 2"]);
        }
        send(&mut worker, 2).unwrap();
        eventually("the last has come", || ask(&asker).0[..2] == [is_passed_on.into(), 3]);
    }
}

/// Sends each number on to "sink".
#[derive(Serialize, Deserialize)]
struct Repeater;

impl Actor for Repeater {
    type Message = i64;

    fn receive(&mut self, flag: i64, cx: &mut Context<Self>) -> Outcome {
        let mut packet = Packet::default();
        packet.flag = flag;
        let sent = cx.send(&Addr::named("sink"), packet);
        cx.reply(sent.is_ok());
        Ok(())
    }
}

impl Movable for Repeater {
    const KIND: &str = "repeater";
}

#[test]
fn an_actor_does_not_overtake_the_messages_that_an_outage_has_left_unread() {
    let (a, b, wire) = Wire::pair("--unreachable-after 3s");
    let places = [system(&a.domain()), system(&a.domain())];
    places[1].register::<Repeater>();
    let mut sink = b.open("sink");
    places[0].wait_for("sink", LONG).unwrap();
    let repeater = places[0].actor().spawn_movable(Repeater).unwrap();
    let repeat = |number: i64| places[0].call::<_, bool>(&repeater, number, LONG).unwrap();
    let move_within = |timeout| places[0].move_to(&repeater, places[1].reference(), timeout);
    assert!((1..=100).all(repeat));
    // A bridge delivers in order, so the numbers are in their ring once this has come.
    let mut marker = b.open("marker");
    a.open_for("marker").send("marker", numbered(0), b"").unwrap();
    flag(&mut marker);

    wire.reset(true);
    a.says("unreachable");
    assert_says(move_within(4 * SHORT).unwrap_err(), &["not received", "unreachable"]);
    wire.reset(false);
    a.open_for("sink");
    assert_says(move_within(4 * SHORT).unwrap_err(), &["not received"]);

    let received = std::thread::scope(|scope| {
        scope.spawn(|| {
            move_within(LONG).unwrap();
            assert!(repeat(1000));
        });
        Vec::from_iter(
            std::iter::repeat_with(|| flag(&mut sink)).take_while(|&number| number != 1000),
        )
    });
    assert_eq!(received, Vec::from_iter(1..=received.len() as i64));
    assert!(sink.try_recv().unwrap().is_none());
}
