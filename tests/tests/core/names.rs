//! Names, incarnations and references.

use std::time::Duration;

use nearwire::Reference;
use nearwire::limits::MAX_NAME_BYTES;
use nearwire_tests::{Stage, argument, assert_says};

use crate::*;

#[test]
fn any_text_is_a_name_and_none_becomes_a_path() {
    let stage = Stage::new();
    let longest = "é".repeat(MAX_NAME_BYTES / 2) + "x";
    let names = ["a b", "../../escape", "/", ".", "A", "a", "line\nbreak", "-x", "名前", &longest];
    let mut workers = names.map(|name| stage.open(name));
    for (name, worker) in names.iter().zip(&mut workers) {
        let send = || _ = Worker::unnamed().unwrap().send(&argument(), &argument(), b"").unwrap();
        stage.spawn_with(name, send).succeeds();
        assert_eq!(worker.recv().unwrap().action(), *name);
    }
    assert_eq!(stage.folder().read_dir().unwrap().count(), 1);
    assert_eq!(stage.entries().len(), 1 + names.len());
}

#[test]
fn a_bad_name_is_refused_with_the_cause() {
    let stage = Stage::new();
    let mut worker = stage.open("worker");
    let long = "x".repeat(MAX_NAME_BYTES + 1);
    for (name, cause) in [("", "is empty"), (&long, "limit is 255"), ("a\0b", "NUL")] {
        assert_says(stage.domain().worker(name).open().unwrap_err(), &["worker name", cause]);
        assert_says(worker.send(name, "", b"").unwrap_err(), &["worker name", cause]);
        assert_says(worker.wait_for(name, LONG).unwrap_err(), &["worker name", cause]);
        assert_says(Domain::builder().name(name).join().unwrap_err(), &["domain name", cause]);
    }
    assert_says(stage.domain().worker("a@b").open().unwrap_err(), &["'@'"]);
    assert_says(worker.send("@local", "", b"").unwrap_err(), &["is empty"]);
    assert_says(worker.send("a@b@c", "", b"").unwrap_err(), &["reference"]);
}

#[test]
fn a_missing_name_is_reported_with_its_domain_and_rendezvous() {
    let stage = Stage::new();
    let mut worker = stage.open("worker");
    let folder = stage.rendezvous().display().to_string();
    let error = worker.send("no one\x1b[2J", "", b"").unwrap_err();
    assert!(error.is_gone() && !error.to_string().contains('\x1b'));
    assert_says(error, &["no one", "\"local\"", &folder]);
    let error = worker.wait_for("no one", Duration::from_millis(10)).unwrap_err();
    assert_says(error, &["no one", "\"local\"", &folder]);
}

#[test]
fn a_taken_name_is_refused_and_its_holder_undisturbed() {
    let stage = Stage::new();
    let _echo = stage.spawn_ready(echo);
    let mut worker = stage.open("worker");
    for name in ["echo", "worker"] {
        assert_says(stage.domain().worker(name).open().unwrap_err(), &[name, "is taken"]);
    }
    assert_echoes(&mut worker, b"");
}

#[test]
fn a_wait_for_a_name_ends_when_it_appears() {
    let stage = Stage::new();
    let waiter = stage.spawn_ready(|| {
        let mut worker = open("waiter");
        say("ready");
        let late = worker.wait_for("late", LONG).unwrap();
        worker.send(&late, number(0), b"").unwrap();
    });
    waiter.wait_until_asleep();
    expect_numbers(&mut stage.open("late"), 0..1);
    waiter.succeeds();
}

#[test]
fn one_name_in_two_domains_is_two_workers() {
    let stage = Stage::new();
    let plant = Domain::builder().rendezvous(stage.rendezvous()).name("plant").join().unwrap();
    let (mut here, mut there) = (stage.open("sink"), plant.worker("sink").open().unwrap());
    stage
        .spawn(|| {
            let mut source = open("source");
            for (flag, to) in (0..).zip(["sink", "sink@local", "sink", "sink@plant", "sink@plant"])
            {
                source.send(to, number(flag), b"").unwrap();
            }
        })
        .succeeds();
    expect_numbers(&mut here, 0..3);
    expect_numbers(&mut there, 3..5);
}

#[test]
fn an_unnamed_worker_costs_no_entry_and_is_reached_by_its_printed_reference() {
    let stage = Stage::new();
    let mut unnamed = stage.domain().unnamed().open().unwrap();
    assert_eq!(stage.entries().len(), 1);
    let child = stage.spawn_with(unnamed.reference(), || {
        let (mut source, text) = (open("source"), argument());
        source.send(&text, number(0), b"").unwrap();
        source.send(&text.parse::<Reference>().unwrap(), number(1), b"").unwrap();
    });
    expect_numbers(&mut unnamed, 0..2);
    child.succeeds();
}

#[test]
fn a_name_reports_a_death_once_and_goes_on_but_a_reference_stays() {
    let stage = Stage::new();
    let first = stage.spawn_ready(echo);
    let mut worker = stage.open("worker");
    let reference = worker.wait_for("echo", LONG).unwrap();
    assert_echoes(&mut worker, b"first");
    first.kill();
    assert!(matches!(send_until_failure(&mut worker, &reference), Error::Ended { died: true, .. }));
    let _second = stage.spawn_ready(echo);

    let error = worker.send("echo", "", b"").unwrap_err();
    assert!(matches!(&error, Error::Ended { to, died: true, .. } if *to == reference), "{error}");
    assert_echoes(&mut worker, b"second");
    assert!(matches!(worker.send(&reference, "", b""), Err(Error::Ended { .. })));
    let error = stage.open("newcomer").send(&reference, "", b"").unwrap_err();
    assert!(matches!(error, Error::NotFound { .. }), "{error}");
}

#[test]
fn one_sender_follows_a_name_through_its_holders() {
    let stage = Stage::new();
    let mut source = stage.open("source");
    let never_linked = stage.spawn_ready(small_sink);
    let mut sender = source.to("sink").unwrap().when_full(WhenFull::Timeout(LONG));
    never_linked.kill();
    for _ in 0..3 {
        assert!(matches!(sender.send("", b""), Err(Error::NotFound { .. })));
        let mut sink = stage.spawn_ready(small_sink);
        assert_eq!(sender.send(number(0), b"").unwrap().sequence(), 1);
        sink.tell(1);
        finish_sink(sink);
        let error = std::iter::repeat_with(|| sender.send("", b"")).find_map(Result::err).unwrap();
        assert_says(error, &["has closed", "finished 1 of"]);
    }
}

#[test]
fn exactly_one_of_16_wins_a_name_whose_holder_is_killed() {
    let stage = Stage::new();
    let mut racers: Vec<_> = (0..16 + 5)
        .map(|_| {
            stage.spawn(|| {
                let domain = Domain::join().unwrap();
                let observer = domain.unnamed().open().unwrap();
                loop {
                    // The race is over for a loser once it sees a holder other than this one.
                    let doomed = hear();
                    let won = loop {
                        match domain.worker("prize").open() {
                            Ok(worker) => break Some(worker),
                            Err(error) => {
                                assert!(matches!(error, Error::NameTaken { .. }), "{error}")
                            }
                        }
                        if observer.domain().find("prize").is_ok_and(|by| by.to_string() != doomed)
                        {
                            break None;
                        }
                    };
                    say(won.is_some());
                    std::mem::forget(won);
                }
            })
        })
        .collect();
    let mut holder = racers.pop().unwrap();
    holder.tell("");
    holder.expect("true");
    let domain = stage.domain();
    while racers.len() >= 16 {
        let doomed = domain.find("prize").unwrap();
        racers.iter_mut().for_each(|racer| racer.tell(&doomed));
        holder.kill();
        let (mut winners, losers): (Vec<_>, Vec<_>) = racers
            .into_iter()
            .map(|mut racer| (racer.line() == "true", racer))
            .partition(|(has_won, _)| *has_won);
        assert_eq!(winners.len(), 1);
        holder = winners.remove(0).1;
        racers = losers.into_iter().map(|(_, racer)| racer).collect();
    }
}

#[test]
fn a_name_that_only_had_messages_dropped_still_leads_to_its_successor() {
    let stage = Stage::new();
    let first = stage.spawn_ready(small_sink);
    first.stop();
    let dropped = |worker: &mut Worker| {
        worker.to("sink").unwrap().when_full(WhenFull::Drop).send("", b"").unwrap().is_dropped()
    };
    let mut sources = Vec::new();
    let mut source = loop {
        let mut source = stage.domain().unnamed().open().unwrap();
        if dropped(&mut source) {
            break source;
        }
        sources.push(source);
    };
    let mut other = stage.domain().unnamed().open().unwrap();
    assert!(dropped(&mut other));
    first.kill();
    assert!(send_until_failure(&mut sources[0], "sink").is_gone());
    let mut second = stage.open("sink");
    assert!(matches!(source.send("sink", "", b""), Err(Error::Ended { died: true, .. })));
    send_numbers(&mut source, "sink", 0..1);
    expect_numbers(&mut second, 0..1);
    let mut kept = other.to("sink").unwrap();
    assert!(matches!(kept.send("", b""), Err(Error::Ended { died: true, .. })));
    kept.send(number(1), b"").unwrap();
    expect_numbers(&mut second, 1..2);
}

#[test]
fn a_name_is_free_by_the_time_that_its_senders_hear_that_it_closed() {
    let stage = Stage::new();
    let mut heir = stage.open("heir");
    let mut holder = stage.spawn(|| {
        loop {
            hear();
            let mut holder = open("name");
            say("ready");
            drop(holder.recv().unwrap());
        }
    });
    for _ in 0..200 {
        holder.tell("");
        holder.expect("ready");
        assert!(send_until_failure(&mut heir, "name").is_gone());
        stage.open("name");
    }
}
