//! Actors that move between processes.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nearwire::actor::Movable;

use crate::*;

/// Keeps the last number from each sender, and counts those that did not follow the one before.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Tally {
    last: BTreeMap<String, u64>,
    gaps: u64,
    repeats: u64,
    ticks: u64,
    notices: Vec<Reason>,
    /// `last`, when the last notice came.
    last_at_notice: BTreeMap<String, u64>,
    /// The tally to which it sends a few numbers at each tick, and how many it has sent.
    fed: Option<(Reference, u64)>,
    pid: u32,
}

#[derive(Clone, Serialize, Deserialize)]
enum Entry {
    Number(String, u64),
    Tick,
    Watch(Reference),
    Feed(Option<Reference>),
    Report,
    Halt(Halt),
}

/// Holds up the process that encodes it, until that process hears a line. A message from the tally's own system is
/// encoded only if a move finds it in the mailbox, which is just after the commit.
#[derive(Clone, Deserialize)]
struct Halt;

impl Serialize for Halt {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        say("committed");
        hear();
        serializer.serialize_unit()
    }
}

impl Actor for Tally {
    type Message = Entry;

    fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
        cx.every(SHORT / 10, Entry::Tick);
        Ok(())
    }

    fn receive(&mut self, entry: Entry, cx: &mut Context<Self>) -> Outcome {
        match entry {
            Entry::Number(sender, number) => {
                let last = self.last.insert(sender, number).unwrap_or(0);
                self.gaps += u64::from(number > last + 1);
                self.repeats += u64::from(number <= last);
            }
            Entry::Tick => {
                self.ticks += 1;
                if let Some((tally, sent)) = &mut self.fed {
                    for _ in 0..50 {
                        *sent += 1;
                        cx.send(&Addr::from(tally.clone()), Entry::Number("feeder".into(), *sent))?;
                    }
                }
            }
            Entry::Feed(tally) => {
                let fed = std::mem::replace(&mut self.fed, tally.map(|tally| (tally, 0)));
                cx.reply(fed.map_or(0, |(_, sent)| sent));
            }
            Entry::Watch(worker) => cx.monitor(&worker).map(|_| cx.reply(()))?,
            Entry::Report => cx.reply(Self { pid: std::process::id(), ..self.clone() }),
            Entry::Halt(_) => {}
        }
        Ok(())
    }

    fn notice(&mut self, ending: Ending, _: &mut Context<Self>) -> Outcome {
        self.notices.push(ending.reason);
        self.last_at_notice = self.last.clone();
        Ok(())
    }
}

impl Movable for Tally {
    const KIND: &'static str = "tally";
}

/// A process with a system that takes tallies, and its reference. It spawns one as its argument says,
/// and answers each line with its count of broken moves.
fn start_host(stage: &Stage, tally: &str) -> (Child, Reference) {
    let mut host = stage.spawn_with(tally, || {
        let system = System::builder().threads(1).start().unwrap();
        if argument() != "refusing" {
            system.register::<Tally>();
        }
        say(system.reference());
        match &*argument() {
            "named" => say(system.actor().name("tally").spawn_movable(Tally::default()).unwrap()),
            "unnamed" => say(system.actor().spawn_movable(Tally::default()).unwrap()),
            _ => {}
        }
        loop {
            hear();
            say(system.counts().broken_moves);
        }
    });
    let reference = host.line().parse().unwrap();
    (host, reference)
}

fn spawned(host: &mut Child) -> Addr<Entry> {
    Addr::from(host.line().parse::<Reference>().unwrap())
}

#[track_caller]
fn report(system: &System, tally: &Addr<Entry>) -> Tally {
    system.call(tally, Entry::Report, LONG).unwrap()
}

fn pid(host: &Child) -> u32 {
    host.pid().as_raw() as u32
}

/// Runs `meddle` while a plain worker and two systems send numbers. Gives how many each sent.
fn under_load(
    stage: &Stage,
    tally: &Addr<Entry>,
    near: &System,
    meddle: impl FnOnce(),
) -> BTreeMap<String, u64> {
    let (is_done, far, mut worker) =
        (AtomicBool::new(false), system(stage), stage.domain().unnamed().open().unwrap());
    let count = |name: &str, send: &mut dyn FnMut(Entry) -> bool| {
        let mut sent = 0;
        while !is_done.load(Relaxed) {
            (0..20).for_each(|_| sent += u64::from(send(Entry::Number(name.into(), sent + 1))));
            std::thread::sleep(Duration::from_millis(1));
        }
        (name.to_owned(), sent)
    };
    std::thread::scope(|scope| {
        let senders = [
            scope.spawn(|| count("near", &mut |entry| near.send(tally, entry).is_ok())),
            scope.spawn(|| count("far", &mut |entry| far.send(tally, entry).is_ok())),
            scope.spawn(|| {
                count("plain", &mut |entry| {
                    worker.to(tally).and_then(|mut sender| sender.send_serde("", &entry)).is_ok()
                })
            }),
        ];
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(meddle));
        is_done.store(true, Relaxed);
        outcome.unwrap();
        senders.map(|sender| sender.join().unwrap()).into()
    })
}

#[test]
fn under_load_it_moves_there_and_back_with_nothing_lost_doubled_or_reordered() {
    let stage = Stage::new();
    let (here, [(_b, b), (_c, c)]) = (system(&stage), [0; 2].map(|_| start_host(&stage, "")));
    here.register::<Tally>();
    let tally = here.actor().name("tally").spawn_movable(Tally::default()).unwrap();
    let sent = under_load(&stage, &tally, &here, || {
        for destination in [&b, &c, here.reference(), &c, &b].into_iter().cycle().take(20) {
            here.move_to("tally", destination, LONG).unwrap();
            std::thread::sleep(SHORT / 10);
        }
    });
    eventually("all has come", || report(&here, &tally).last == sent);
    let Tally { gaps, repeats, .. } = report(&here, &tally);
    assert_eq!((gaps, repeats, here.counts().undelivered), (0, 0, 0));
}

#[test]
fn a_worker_that_holds_what_it_sent_does_not_hold_its_move_up() {
    let stage = Stage::new();
    let (here, (there, destination)) = (system(&stage), start_host(&stage, ""));
    let mut holder = stage.open("holder");
    let tally = here.actor().spawn_movable(Tally::default()).unwrap();
    here.call::<_, u64>(&tally, Entry::Feed(Some(holder.reference().clone())), LONG).unwrap();
    let _receipt = holder.recv_timeout(LONG).unwrap().hold();
    for _ in 1..here.call::<_, u64>(&tally, Entry::Feed(None), LONG).unwrap() {
        holder.recv_timeout(LONG).unwrap();
    }
    here.move_to(&tally, &destination, LONG).unwrap();
    assert_eq!(report(&here, &tally).pid, pid(&there));
}

#[test]
fn it_keeps_its_references_monitors_links_and_timers_even_when_its_old_process_dies() {
    for kind in ["named", "unnamed"] {
        let stage = Stage::new();
        let (system, (mut old, _), (new, destination)) =
            (system(&stage), start_host(&stage, kind), start_host(&stage, ""));
        let (tally, watched, mut linked) =
            (spawned(&mut old), stage.open("watched"), stage.open("linked"));
        let mut watcher = stage.open("watcher");
        system.call::<_, ()>(&tally, Entry::Watch(watched.reference().clone()), LONG).unwrap();
        watcher.monitor(&tally).unwrap();
        linked.outbox().link(&tally).unwrap();
        system.move_to(&tally, &destination, LONG).unwrap();
        assert_eq!(report(&system, &tally).pid, pid(&new));
        old.kill();
        drop(watched);

        let ticks = report(&system, &tally).ticks;
        eventually("it ticks, and is told", || {
            let now = report(&system, &tally);
            now.ticks > ticks && now.notices == [Reason::Normal]
        });
        let stranger = self::system(&stage);
        assert_eq!(report(&stranger, &tally).pid, pid(&new));
        watcher.to(&tally).unwrap().send_serde("", &Entry::Number("plain".into(), 1)).unwrap();
        eventually("it has come", || report(&system, &tally).last.len() == 1);
        assert_eq!(
            stage.domain().find("tally").ok().as_ref(),
            tally.reference().filter(|_| kind == "named")
        );

        linked.outbox().set_reason(Reason::Failed("linked".into()));
        drop(linked);
        let Ending { worker, reason, .. } = ending(&mut watcher);
        assert_eq!((Some(&worker), reason), (tally.reference(), Reason::Failed("linked".into())));
    }
}

#[test]
fn it_stays_if_the_destination_refuses_stalls_or_dies() {
    let stage = Stage::new();
    let (system, (mut home, _)) = (system(&stage), start_host(&stage, "named"));
    let (tally, (_refusing, refusing), (stalled, destination)) =
        (spawned(&mut home), start_host(&stage, "refusing"), start_host(&stage, ""));
    let sent = under_load(&stage, &tally, &system, || {
        assert_says(
            system.move_to(&tally, &refusing, LONG).unwrap_err(),
            &["not registered", "tally"],
        );
        stalled.stop();
        assert_says(system.move_to(&tally, &destination, SHORT).unwrap_err(), &["in time"]);
        stalled.resume();
        stalled.wait_until_asleep();
        stalled.stop();
        std::thread::scope(|scope| {
            let moving = scope.spawn(|| system.move_to(&tally, &destination, LONG));
            std::thread::sleep(SHORT);
            stalled.kill();
            assert!(moving.join().unwrap().is_err());
        });
    });
    eventually("all has come", || report(&system, &tally).last == sent);
    let Tally { gaps, repeats, pid: its_pid, .. } = report(&system, &tally);
    assert_eq!((gaps, repeats, its_pid), (0, 0, pid(&home)));
    assert_says(
        system.move_to(&spawn_service(&system), &refusing, LONG).unwrap_err(),
        &["not spawned as movable"],
    );
}

/// Has a tally move from a new process to a stopped `target`, which is resumed. Gives the new process once that has
/// committed the move and before it has told the copy, with the tally's first reference.
fn halt_after_commit(
    stage: &Stage,
    kind: &str,
    target: &Child,
    destination: &Reference,
    before_commit: impl FnOnce(&Addr<Entry>),
) -> (Child, Addr<Entry>) {
    target.stop();
    let mut source = stage.spawn_with(format!("{kind} {destination}"), || {
        let argument = argument();
        let (kind, destination) = argument.split_once(' ').unwrap();
        let destination: Reference = destination.parse().unwrap();
        let system = System::builder().threads(1).start().unwrap();
        let builder = if kind == "named" { system.actor().name("tally") } else { system.actor() };
        let tally = builder.spawn_movable(Tally::default()).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| system.move_to(&tally, &destination, LONG).unwrap());
            eventually("it is leaving", || system.info(&tally).unwrap().status == Status::Paused);
            system.send(&tally, Entry::Halt(Halt)).unwrap();
            say(&tally);
        });
        loop {
            std::thread::park();
        }
    });
    let tally = spawned(&mut source);
    before_commit(&tally);
    target.resume();
    source.expect("committed");
    (source, tally)
}

#[test]
fn it_starts_and_counts_a_broken_move_if_its_old_process_is_killed_just_after_the_commit() {
    for kind in ["named", "unnamed"] {
        let stage = Stage::new();
        let (mut target, destination) = start_host(&stage, "");
        let (source, tally) = halt_after_commit(&stage, kind, &target, &destination, |_| {});
        let mut watcher = stage.open("watcher");
        watcher.monitor(&tally).unwrap();
        source.kill();
        assert_eq!(report(&system(&stage), &tally).pid, pid(&target));
        target.tell("");
        target.expect("1");
        assert!(watcher.try_recv().unwrap().is_none());

        target.kill();
        assert!(matches!(ending(&mut watcher).reason, Reason::Died | Reason::NotFound));
        assert!(stage.domain().find("tally").is_err());
    }
}

fn send_number(worker: &mut Worker, tally: &Addr<Entry>, number: u64) -> Result<(), Error> {
    worker.to(tally)?.send_serde("", &Entry::Number("plain".into(), number)).map(drop)
}

/// Sends until that fails with the news of a loss, which must say that so many messages were sent and finished.
fn expect_loss(worker: &mut Worker, tally: &Addr<Entry>, [sent, finished]: [u64; 2]) {
    // Sends succeed until the sender has heard of the loss.
    let (mut counts, mut sent_since) = ([0; 2], 0);
    eventually("the sender is told", || match send_number(worker, tally, 0) {
        Err(Error::Ended { died: true, progress, .. }) => {
            counts = [progress.sent(Priority::Normal), progress.finished(Priority::Normal)];
            true
        }
        other => {
            other.unwrap();
            sent_since += 1;
            false
        }
    });
    assert!((sent..=sent + sent_since).contains(&counts[0]), "{counts:?} after {sent_since} more");
    assert_eq!(counts[1], finished);
}

#[test]
fn senders_are_told_if_its_old_process_is_killed_before_it_has_passed_the_mailbox_on() {
    let stage = Stage::new();
    let (target, destination) = start_host(&stage, "");
    let (system, mut worker) = (system(&stage), stage.open("plain"));
    let (source, tally) = halt_after_commit(&stage, "named", &target, &destination, |tally| {
        system.send(tally, Entry::Number("system".into(), 1)).unwrap();
        (1..=3).for_each(|number| send_number(&mut worker, tally, number).unwrap());
        eventually("they are in the mailbox", || {
            worker.to(tally).unwrap().progress().released(Priority::Normal) == 3
        });
    });
    source.kill();
    expect_loss(&mut worker, &tally, [3, 0]);
    eventually("the system is told", || system.counts().undelivered == 1);

    send_number(&mut worker, &tally, 1).unwrap();
    let only_the_last = BTreeMap::from([("plain".into(), 1)]);
    eventually("it is reached", || report(&system, &tally).last == only_the_last);
}

#[test]
fn a_sender_that_has_changed_over_is_told_only_if_the_old_process_dies_with_its_message_unread() {
    for is_passed_on in [false, true] {
        let stage = Stage::new();
        let ((mut source, old_system), (_target, destination)) =
            (start_host(&stage, "named"), start_host(&stage, ""));
        let (system, tally, mut worker) =
            (system(&stage), spawned(&mut source), stage.open("plain"));
        send_number(&mut worker, &tally, 1).unwrap();
        eventually("it has come", || report(&system, &tally).last.len() == 1);

        // A message that is being written keeps its ring open through the move.
        let mut second = Packet::default();
        nearwire::actor::Payload::encode(&Entry::Number("plain".into(), 2), &mut second).unwrap();
        let mut sender = worker.to(&tally).unwrap();
        let mut slot = sender.reserve("", second.payload.len()).unwrap();
        system.move_to(&tally, &destination, LONG).unwrap();
        report(&system, &tally);
        source.stop();
        slot.copy_from_slice(&second.payload);
        slot.commit();
        send_number(&mut worker, &tally, 3).unwrap();

        if is_passed_on {
            source.resume();
            eventually("all has come", || report(&system, &tally).last["plain"] == 3);
        }
        worker.monitor(&old_system).unwrap();
        source.kill();
        ending(&mut worker);
        if !is_passed_on {
            expect_loss(&mut worker, &tally, [2, 1]);
        }
        send_number(&mut worker, &tally, 4).unwrap();
        eventually("the last has come", || report(&system, &tally).last["plain"] == 4);
        assert_eq!(report(&system, &tally).gaps, u64::from(!is_passed_on));
    }
}

#[test]
fn it_starts_and_has_an_entry_again_if_that_is_deleted_just_after_the_commit() {
    for kind in ["named", "unnamed"] {
        let stage = Stage::new();
        let (target, destination) = start_host(&stage, "");
        let (mut source, tally) = halt_after_commit(&stage, kind, &target, &destination, |_| {});
        let place = || stage.domain().find(&tally).unwrap().to_string();
        let new_place = place();
        for entry in std::fs::read_dir(stage.rendezvous()).unwrap().map(Result::unwrap) {
            if entry.file_name().to_string_lossy().starts_with("name.") {
                std::fs::remove_dir_all(entry.path()).unwrap();
            }
        }
        assert_ne!(place(), new_place);
        source.tell("");
        eventually("its first reference leads to the copy", || place() == new_place);
        assert_eq!(report(&system(&stage), &tally).pid, pid(&target));
    }
}

#[test]
fn if_its_old_process_dies_while_its_entry_is_hidden_a_loss_is_counted_and_it_is_reached_later() {
    let stage = Stage::new();
    let ((mut old, _), (new, destination)) = (start_host(&stage, "named"), start_host(&stage, ""));
    let (tally, mover, sender) = (spawned(&mut old), system(&stage), system(&stage));
    mover.move_to(&tally, &destination, LONG).unwrap();
    assert_eq!(report(&mover, &tally).pid, pid(&new));

    // A stopped process neither reads its rings nor restores an entry.
    old.stop();
    new.stop();
    let mut hidden = Vec::new();
    for entry in std::fs::read_dir(stage.rendezvous()).unwrap().map(Result::unwrap) {
        if entry.file_name().to_string_lossy().starts_with("name.") {
            let hiding_place = stage.rendezvous().join(format!("hidden.{}", hidden.len()));
            hidden.push((entry.path(), hiding_place));
        }
    }
    for (path, hiding_place) in &hidden {
        std::fs::rename(path, hiding_place).unwrap();
    }
    sender.send(&tally, Entry::Number("lost".into(), 1)).unwrap();
    old.kill();
    eventually("the loss is counted", || sender.counts().undelivered == 1);
    assert!(sender.call::<_, Tally>(&tally, Entry::Report, LONG).is_err());

    for (path, hiding_place) in &hidden {
        std::fs::rename(hiding_place, path).unwrap();
    }
    new.resume();
    let Tally { last, pid: its_pid, .. } = report(&sender, &tally);
    assert_eq!((last.len(), its_pid, sender.counts().undelivered), (0, pid(&new), 1));
}

/// A process that answers each line by sending fifty numbers to "tally", from a plain worker or an
/// actor. It first says who that is.
fn start_sender(stage: &Stage, kind: &str) -> (Child, Reference) {
    let mut sender = stage.spawn_with(kind, || {
        let (system, mut worker) = (System::builder().threads(1).start().unwrap(), open("plain"));
        let ((probe, _reports), is_plain) = (Probe::spawn(system.actor()), argument() == "plain");
        say(if is_plain { worker.reference() } else { probe.reference().unwrap() });
        let tally = Addr::named("tally");
        for round in 0.. {
            hear();
            let mut entries =
                (1..=50).map(move |term| Entry::Number("it".into(), 50 * round + term));
            if is_plain {
                entries.for_each(|entry| {
                    _ = worker.to("tally").unwrap().send_serde("", &entry).unwrap()
                });
            } else {
                let tally = tally.clone();
                run(&system, &probe, move |_, cx| {
                    Ok(entries.try_for_each(|entry| cx.send(&tally, entry))?)
                });
            }
            say("sent");
        }
    });
    let reference = sender.line().parse().unwrap();
    (sender, reference)
}

fn send_fifty(sender: &mut Child) {
    sender.tell("");
    sender.expect("sent");
}

#[test]
fn a_message_that_is_written_across_a_move_comes_before_later_ones_and_its_senders_notice() {
    let stage = Stage::new();
    let ((mut source, _), (_target, destination)) =
        (start_host(&stage, "named"), start_host(&stage, ""));
    let (system, tally, mut worker) = (system(&stage), spawned(&mut source), stage.open("writer"));
    system.call::<_, ()>(&tally, Entry::Watch(worker.reference().clone()), LONG).unwrap();
    let mut first = Packet::default();
    nearwire::actor::Payload::encode(&Entry::Number("it".into(), 1), &mut first).unwrap();

    let blobs = [worker.pool().allocate(64).unwrap().freeze()];
    let mut sender = worker.to("tally").unwrap();
    let mut slot =
        sender.reserve(nearwire::Envelope::new("").blobs(&blobs), first.payload.len()).unwrap();
    system.move_to(&tally, &destination, LONG).unwrap();
    // One that has sent to the old place is held back until the source has seen it change over.
    let (system, tally) =
        (crate::system(&stage), Addr::from(stage.domain().find("tally").unwrap()));
    report(&system, &tally);
    source.stop();
    slot.copy_from_slice(&first.payload);
    slot.commit();
    (2..=100)
        .for_each(|number| _ = sender.send_serde("", &Entry::Number("it".into(), number)).unwrap());
    drop(worker);
    std::thread::sleep(SHORT);
    let Tally { last, notices, .. } = report(&system, &tally);
    assert!(last.is_empty() && notices.is_empty());

    source.resume();
    eventually("it is told", || !report(&system, &tally).notices.is_empty());
    let Tally { last_at_notice, gaps, .. } = report(&system, &tally);
    assert_eq!((last_at_notice["it"], gaps), (100, 0));
}

#[test]
fn senders_change_over_even_if_idle_and_only_a_stopped_one_holds_the_next_move_up() {
    for kind in ["plain", "actor"] {
        let stage = Stage::new();
        let (mut first, first_system) = start_host(&stage, "named");
        let [(second, second_system), (_third, third_system)] =
            [0; 2].map(|_| start_host(&stage, ""));
        let (system, tally, (mut sender, _)) =
            (system(&stage), spawned(&mut first), start_sender(&stage, kind));
        // It has a ring to the first system, but nothing to do with the tally.
        let mut bystander = stage.spawn_with(&first_system, || {
            let (system, other) =
                (System::start().unwrap(), argument().parse::<Reference>().unwrap());
            system.call::<_, ()>(&Addr::from(other), (), LONG).unwrap_err();
            park();
        });
        bystander.expect("ready");
        bystander.stop();

        send_fifty(&mut sender);
        sender.stop();
        system.move_to(&tally, &second_system, LONG).unwrap();
        report(&system, &tally);
        assert_says(
            system.move_to(&tally, &third_system, 4 * SHORT).unwrap_err(),
            &["sender", "stopped"],
        );
        sender.resume();
        system.move_to(&tally, &third_system, LONG).unwrap();
        system.move_to(&tally, &first_system, LONG).unwrap();
        second.kill();
        send_fifty(&mut sender);
        eventually("all has come", || report(&system, &tally).last["it"] == 100);
        assert_eq!(report(&system, &tally).gaps, 0);
    }
}

#[test]
fn order_holds_while_sender_and_receiver_move_at_once() {
    let stage = Stage::new();
    let [(mut home, a), (_b, b), (_c, c)] =
        ["named", "", ""].map(|tally| start_host(&stage, tally));
    let (here, tally) = (system(&stage), spawned(&mut home));
    here.register::<Tally>();
    let feeder = here.actor().spawn_movable(Tally::default()).unwrap();
    here.call::<_, u64>(&feeder, Entry::Feed(tally.reference().cloned()), LONG).unwrap();
    std::thread::scope(|scope| {
        let own = here.reference();
        for (actor, places) in [(&tally, vec![&b, own, &c, &a]), (&feeder, vec![&a, &b, &c])] {
            let here = &here;
            scope.spawn(move || {
                for (round, place) in places.into_iter().cycle().take(60).enumerate() {
                    here.move_to(actor, place, LONG).unwrap();
                    std::thread::sleep(Duration::from_millis(round as u64 % 8));
                }
            });
        }
    });
    let sent: u64 = here.call(&feeder, Entry::Feed(None), LONG).unwrap();
    eventually("all has come", || report(&here, &tally).last["feeder"] == sent);
    let Tally { gaps, repeats, .. } = report(&here, &tally);
    assert_eq!((gaps, repeats), (0, 0));
}

#[test]
fn a_reply_that_a_plain_caller_never_reads_does_not_hold_a_move_up() {
    let stage = Stage::new();
    let ((mut source, _), (_target, destination)) =
        (start_host(&stage, "named"), start_host(&stage, ""));
    let (system, tally, mut caller) = (system(&stage), spawned(&mut source), stage.open("caller"));
    let mut call = Packet::default();
    nearwire::actor::Payload::encode(&Entry::Report, &mut call).unwrap();
    source.stop();
    caller.call("tally", "", &call.payload, SHORT).unwrap_err();
    source.resume();
    report(&system, &tally);
    system.move_to(&tally, &destination, LONG / 10).unwrap();
}

#[test]
fn first_messages_to_many_movable_actors_wait_for_a_full_socket() {
    let stage = Stage::new();
    let mut far = stage.spawn(|| {
        let system = System::start().unwrap();
        (0..400).for_each(|_| say(system.actor().spawn_movable(Tally::default()).unwrap()));
        park();
    });
    let (system, tallies) = (system(&stage), Vec::from_iter((0..400).map(|_| spawned(&mut far))));
    far.stop();
    for number in 1..=2 {
        tallies
            .iter()
            .for_each(|tally| system.send(tally, Entry::Number("it".into(), number)).unwrap());
    }
    far.resume();
    for tally in &tallies {
        let Tally { last, gaps, .. } = report(&system, tally);
        assert_eq!((last["it"], gaps), (2, 0));
    }
}
