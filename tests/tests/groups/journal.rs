//! Journals, their writers and their readers.

use std::os::fd::AsFd;
use std::time::SystemTime;

use nearwire::journal::{self, Journal, JournalBuilder, Reader, Start, Writer};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal};

use crate::*;

#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable, nearwire::Typed)]
#[repr(C)]
struct Order {
    price: f64,
    size: u64,
}

pub(crate) fn builder(stage: &Stage) -> JournalBuilder {
    Journal::builder("orders", stage.folder().join("orders")).domain(&stage.domain())
}

/// A journal in a process of its own, which takes in the group "news". It sets each limit on a file's size that it is told.
pub(crate) fn spawn(stage: &Stage) -> Child {
    let mut child = stage.spawn_with(stage.folder().join("orders").display(), || {
        SigSet::from(Signal::SIGXFSZ).thread_block().unwrap();
        let _journal = Journal::builder("orders", argument()).group("news").start().unwrap();
        loop {
            say("ready");
            setrlimit(Resource::RLIMIT_FSIZE, hear().parse().unwrap(), u64::MAX).unwrap();
        }
    });
    child.expect("ready");
    child
}

pub(crate) fn writer(stage: &Stage) -> Writer {
    Writer::builder(&stage.domain().unnamed().open().unwrap(), "orders").open(LONG).unwrap()
}

fn named_writer(stage: &Stage) -> Writer {
    let worker = stage.domain().unnamed().open().unwrap();
    Writer::builder(&worker, "orders").name("desk").open(LONG).unwrap()
}

pub(crate) fn reader(stage: &Stage, start: Start) -> Reader {
    Reader::builder(&stage.domain(), "orders").start(start).open(LONG).unwrap()
}

pub(crate) fn append_all(writer: &mut Writer, flags: std::ops::Range<i64>, payload: &[u8]) {
    for flag in flags {
        writer.append(Envelope::new("order").flag(flag), payload).unwrap();
    }
    writer.flush(LONG).unwrap();
}

/// The position and the flag of the next message, past any gaps.
pub(crate) fn next(reader: &mut Reader) -> (u64, i64) {
    loop {
        match reader.recv_timeout(LONG) {
            Err(Error::Gap { .. }) => {}
            entry => return entry.map(|entry| (entry.position(), entry.flag())).unwrap(),
        }
    }
}

#[test]
fn all_that_a_message_has_is_there_after_a_restart() {
    let (stage, order) = (Stage::new(), Order { price: 227.5, size: 100 });
    let (running, worker) = (builder(&stage).start().unwrap(), stage.open("desk"));
    let mut writer = Writer::builder(&worker, "orders").open(LONG).unwrap();
    let (blobs, large) =
        ([worker.pool().copy(b"one").unwrap(), worker.pool().copy(b"").unwrap()], vec![7; 5 << 20]);
    let before = SystemTime::now();
    writer.append_typed(Envelope::new("kaufen ✓").flag(-3).blobs(&blobs), &order).unwrap();
    writer.append("", &large).unwrap();
    writer.close(LONG).unwrap();
    running.close().unwrap();

    let _running = builder(&stage).start().unwrap();
    let mut reader = reader(&stage, Start::Beginning);
    let entry = reader.recv_timeout(LONG).unwrap();
    assert_eq!((entry.position(), entry.action(), entry.flag()), (0, "kaufen ✓", -3));
    assert_eq!((entry.typed::<Order>().unwrap(), entry.number()), (order, Some(1)));
    assert_eq!(Vec::from_iter(entry.blobs()), [&b"one"[..], b""]);
    assert_eq!(
        (entry.sender_name(), entry.sender().as_ref()),
        ("desk@local", Some(worker.reference()))
    );
    assert!(SystemTime::UNIX_EPOCH + Duration::from_nanos(entry.sent_ns()) >= before);
    drop(entry);
    let entry = reader.recv_timeout(LONG).unwrap();
    assert!(
        entry.payload() == large && matches!(entry.typed::<Order>(), Err(Error::WrongType { .. }))
    );
    drop(entry);
    assert!(matches!(reader.recv_timeout(SHORT), Err(Error::TimedOut { .. })));
}

#[test]
fn writers_and_a_reader_go_through_kills_with_nothing_lost_doubled_or_reordered() {
    const EACH: i64 = 6000;
    let stage = Stage::new();
    let mut running = spawn(&stage);
    let mut reader = reader(&stage, Start::Beginning);
    let writing = [0, EACH].map(|base| {
        let mut writer = writer(&stage);
        std::thread::spawn(move || {
            for start in (base..base + EACH).step_by(100) {
                append_all(&mut writer, start..start + 100, &[1; 300]);
            }
        })
    });
    let mut expected = [0, EACH];
    for position in 0..2 * EACH as u64 {
        if position % 1500 == 700 {
            running.kill();
            running = spawn(&stage);
        }
        let (found, flag) = next(&mut reader);
        let expected = &mut expected[usize::from(flag >= EACH)];
        assert_eq!((found, flag), (position, *expected));
        *expected += 1;
    }
    for thread in writing {
        thread.join().unwrap();
    }
    assert_eq!(journal::info(&stage.domain(), "orders", LONG).unwrap().next, 2 * EACH as u64);
}

#[test]
fn a_writer_and_a_polled_reader_go_on_after_a_restart_with_no_call() {
    let stage = Stage::new();
    let running = spawn(&stage);
    let (mut writer, mut reader) = (writer(&stage), reader(&stage, Start::End));
    let descriptor = reader.descriptor().unwrap().try_clone_to_owned().unwrap();
    running.stop();
    let appended = writer.append(Envelope::new("order").flag(7), b"").unwrap();
    running.kill();
    assert!(writer.wait(appended, SHORT).unwrap_err().is_gone());
    assert!(reader.try_recv().unwrap().is_none());

    let _running = spawn(&stage);
    loop {
        match reader.try_recv() {
            Ok(Some(entry)) => break assert_eq!(entry.flag(), 7),
            Ok(None) => {
                let mut polled = [PollFd::new(descriptor.as_fd(), PollFlags::POLLIN)];
                assert_eq!(poll(&mut polled, 60_000_u16), Ok(1));
            }
            Err(error) => assert!(error.is_notice()),
        }
    }
}

#[test]
fn a_named_writer_resumes_where_its_killed_predecessor_had_come() {
    let stage = Stage::new();
    let _running = builder(&stage).start().unwrap();
    for _ in 0..3 {
        let predecessor = stage.spawn_ready(|| {
            let worker = Worker::unnamed().unwrap();
            let mut writer = Writer::builder(&worker, "orders").name("desk").open(LONG).unwrap();
            let first = writer.confirmed().unwrap() as i64;
            append_all(&mut writer, first..first + 10, b"");
            say("ready");
            for flag in first + 10..first + 5000 {
                writer.append(Envelope::new("order").flag(flag), b"").unwrap();
            }
            park()
        });
        predecessor.kill();
    }
    let mut writer = named_writer(&stage);
    let count = writer.confirmed().unwrap();
    assert!(count >= 30);
    append_all(&mut writer, count as i64..count as i64 + 1, b"");
    let mut reader = reader(&stage, Start::Beginning);
    assert!((0..=count).all(|position| next(&mut reader) == (position, position as i64)));
}

#[test]
fn a_displaced_writer_fails_even_if_it_learns_that_only_after_a_restart() {
    let stage = Stage::new();
    let running = builder(&stage).start().unwrap();
    let (mut first, mut second) = (named_writer(&stage), named_writer(&stage));
    append_all(&mut second, 0..1, b"");
    running.close().unwrap();
    second.confirmed().unwrap();
    let _running = builder(&stage).start().unwrap();
    append_all(&mut named_writer(&stage), 1..2, b"");
    for displaced in [&mut first, &mut second] {
        let outcome =
            displaced.append("order", b"").and_then(|appended| displaced.wait(appended, LONG));
        assert_says(outcome.unwrap_err(), &["another writer has taken"]);
    }
    assert_eq!(journal::info(&stage.domain(), "orders", LONG).unwrap().next, 2);
}

#[test]
fn a_reader_starts_at_a_position_a_time_or_the_end() {
    let stage = Stage::new();
    let _running = builder(&stage).start().unwrap();
    let mut writer = writer(&stage);
    append_all(&mut writer, 0..20_000, &[0; 200]);
    let between = SystemTime::now();
    append_all(&mut writer, 20_000..20_010, b"");
    let mut at_end = reader(&stage, Start::End);
    assert_eq!(next(&mut reader(&stage, Start::Position(12_345))), (12_345, 12_345));
    assert_eq!(next(&mut reader(&stage, Start::Time(between))), (20_000, 20_000));
    append_all(&mut writer, 5..6, b"");
    assert_eq!((at_end.end_at_opening(), next(&mut at_end)), (20_010, (20_010, 5)));
    let past = Reader::builder(&stage.domain(), "orders").start(Start::Position(30_000)).open(LONG);
    assert_says(past.unwrap_err(), &["30000 is past its end, at 20011"]);
}

#[test]
fn a_cursor_passes_only_what_is_finished_and_outlives_a_kill() {
    let stage = Stage::new();
    let running = spawn(&stage);
    let open = || Reader::builder(&stage.domain(), "orders").cursor("risk").open(LONG).unwrap();
    let cursor =
        || journal::info(&stage.domain(), "orders", LONG).unwrap().cursors.get("risk").copied();
    append_all(&mut writer(&stage), 0..10, b"");
    let mut first = open();
    next(&mut first);
    eventually("the cursor has moved by itself", || cursor() == Some(1));
    next(&mut first);
    first.recv_timeout(LONG).unwrap().hold();
    next(&mut first);
    first.save_cursor(LONG).unwrap();
    running.kill();
    drop(first);

    let _running = spawn(&stage);
    let mut second = open();
    second.recv_timeout(LONG).unwrap().hold();
    second.finish_held().unwrap();
    second.save_cursor(LONG).unwrap();
    assert_eq!((second.position(), cursor()), (3, Some(3)));
}

#[test]
fn a_reader_that_has_stopped_holds_no_writer_up_and_is_told_what_was_removed() {
    let stage = Stage::new();
    let _running = builder(&stage).max_bytes(2 << 20).start().unwrap();
    let mut slow = reader(&stage, Start::Beginning);
    append_all(&mut writer(&stage), 0..3000, &[0; 4000]);
    let info = journal::info(&stage.domain(), "orders", LONG).unwrap();
    assert!(info.first > 2000 && info.bytes < 3 << 20, "{info:?}");
    let mut late = reader(&stage, Start::Position(1));
    assert!(
        matches!(late.try_recv(), Err(Error::Removed { first: 1, next, .. }) if next == info.first)
    );

    let (mut position, mut missed) = (0, 0);
    while position < 3000 {
        match slow.recv_timeout(LONG) {
            Ok(entry) => {
                assert_eq!((entry.position(), entry.flag()), (position, position as i64));
                position += 1;
            }
            Err(Error::Removed { first, next, .. }) if first == position => {
                (position, missed) = (next, missed + next - first)
            }
            Err(error) => panic!("{error}"),
        }
    }
    assert!(missed > 0);
}

#[test]
fn a_full_disk_refuses_appends_with_its_cause_and_the_same_writer_goes_on_when_there_is_room() {
    let stage = Stage::new();
    let mut running = spawn(&stage);
    let mut writer = writer(&stage);
    let kept = writer.append(Envelope::new("order").flag(0), b"").unwrap();
    writer.flush(LONG).unwrap();
    running.tell(8 << 20);
    running.expect("ready");
    let refused = writer.append("order", &vec![0; 9 << 20]).unwrap();
    let error = writer.wait(refused, LONG).unwrap_err();
    assert!(matches!(error, Error::NotAppended { first: 2, .. }));
    assert_says(error, &["too large"]);
    let is_full = || {
        stage.domain().alarms().unwrap().iter().any(|alarm| alarm.name == "nearwire.journal_full")
    };
    eventually("the alarm is raised", is_full);

    running.tell(u64::MAX);
    running.expect("ready");
    append_all(&mut writer, 1..2, b"");
    assert!(writer.wait(kept, LONG).is_ok() && writer.wait(refused, LONG).is_err());
    let mut reader = reader(&stage, Start::Beginning);
    assert_eq!([next(&mut reader), next(&mut reader)], [(0, 0), (1, 1)]);
    eventually("the alarm is lowered", || !is_full());
}

#[test]
fn a_group_is_taken_in_and_a_time_away_is_stored_as_a_gap() {
    let stage = Stage::new();
    let running = spawn(&stage);
    let mut news = stage.open("agency").publisher("news").history(1).open().unwrap();
    let mut reader = reader(&stage, Start::Beginning);
    news.publish(Envelope::new("item").flag(1), b"").unwrap();
    let entry = reader.recv_timeout(LONG).unwrap();
    assert_eq!(
        (entry.group(), entry.number(), entry.sender_name()),
        (Some("news@local"), Some(1), "agency@local")
    );
    drop(entry);
    assert!(stage.domain().alarms().unwrap().is_empty());
    running.kill();

    let _running = spawn(&stage);
    news.publish(Envelope::new("item").flag(2), b"").unwrap();
    assert_says(reader.recv_timeout(LONG).unwrap_err(), &["a gap", "news"]);
    // The history has brought the first message again, which is not stored twice.
    assert_eq!(next(&mut reader), (1, 2));
    assert!(
        stage.domain().alarms().unwrap().iter().any(|alarm| alarm.name == "nearwire.journal_gap")
    );
}

#[test]
fn a_plain_workers_call_is_answered_with_its_position_and_its_send_is_finished() {
    for interval in [None, Some(SHORT)] {
        let stage = Stage::new();
        let _running = interval
            .into_iter()
            .fold(builder(&stage), JournalBuilder::sync_interval)
            .start()
            .unwrap();
        let mut worker = stage.open("desk");
        append_all(&mut writer(&stage), 0..1, b"");
        worker.send("orders", Envelope::new("order").flag(1), b"").unwrap();
        assert_eq!(
            worker.call("orders", Envelope::new("order").flag(2), b"", LONG).unwrap().payload,
            b"2"
        );
        assert_eq!(worker.to("orders").unwrap().progress().unfinished(), 0);
        let mut reader = reader(&stage, Start::Beginning);
        assert!((0..3).all(|position| next(&mut reader) == (position, position as i64)));
    }
}

#[test]
fn a_second_journal_on_a_folder_is_refused_and_another_folder_is_not_taken_for_the_first() {
    let stage = Stage::new();
    let running = spawn(&stage);
    let second =
        Journal::builder("other", stage.folder().join("orders")).domain(&stage.domain()).start();
    assert!(matches!(second, Err(Error::Journal { .. })));
    let (mut writer, mut reader) = (writer(&stage), reader(&stage, Start::Beginning));
    append_all(&mut writer, 0..1, b"");
    running.kill();

    let _empty = Journal::builder("orders", stage.folder().join("empty"))
        .domain(&stage.domain())
        .start()
        .unwrap();
    let outcome = writer.append("order", b"").and_then(|appended| writer.wait(appended, LONG));
    assert_says(
        outcome.unwrap_err(),
        &["has 0 of this writer's messages, though 1 were confirmed"],
    );
    let error = (0..2).find_map(|_| reader.recv_timeout(LONG).err()).unwrap();
    assert!(matches!(error, Error::Refused { .. }), "{error}");
}

#[test]
fn bad_names_and_sizes_are_refused_at_once() {
    let stage = Stage::new();
    let worker = stage.open("desk");
    assert!(matches!(Writer::builder(&worker, "orders").open(SHORT), Err(Error::NotFound { .. })));
    let _running = builder(&stage).start().unwrap();
    assert_says(
        Writer::builder(&worker, "orders").name("#1").open(LONG).unwrap_err(),
        &["starts with #"],
    );
    assert_says(
        Reader::builder(worker.domain(), "orders").cursor("").open(LONG).unwrap_err(),
        &["name of a cursor"],
    );
    let (mut writer, blobs) =
        (writer(&stage), vec![worker.pool().allocate(1 << 20).unwrap().freeze(); 1025]);
    assert!(matches!(
        writer.append(Envelope::new("").blobs(&blobs), b""),
        Err(Error::TooLarge { .. })
    ));
    assert_eq!(writer.append("order", b"").unwrap().number(), 1);
    writer.close(LONG).unwrap();
}

#[test]
fn a_reader_is_told_of_messages_that_have_all_aged_away_though_no_more_come() {
    let stage = Stage::new();
    let _running = builder(&stage).max_age(SHORT).start().unwrap();
    let mut slow = reader(&stage, Start::Beginning);
    append_all(&mut writer(&stage), 0..2000, &[0; 4000]);
    eventually("all is removed", || {
        journal::info(&stage.domain(), "orders", LONG).unwrap().first == 2000
    });
    while slow.position() < 2000 {
        let outcome = slow.recv_timeout(LONG).map(drop);
        assert!(matches!(outcome, Ok(()) | Err(Error::Removed { .. })), "{outcome:?}");
    }
}

#[test]
fn a_history_of_several_priorities_is_stored_whole_and_once() {
    let stage = Stage::new();
    let (agency, mut flags) = (stage.open("agency"), 0..);
    let mut publish_each_priority = |news: &mut nearwire::Publisher| {
        for priority in nearwire::Priority::ALL.into_iter().rev() {
            let envelope = Envelope::new("item").flag(flags.next().unwrap()).priority(priority);
            news.publish(envelope, b"").unwrap();
        }
    };
    let expect_stored = |count| {
        let running = builder(&stage).group("news").start().unwrap();
        let mut reader = reader(&stage, Start::Beginning);
        let mut stored = Vec::from_iter((0..count).map(|_| next(&mut reader).1));
        stored.sort_unstable();
        assert_eq!(stored, Vec::from_iter(0..count));
        running.close().unwrap();
        assert_eq!(journal::check(stage.folder().join("orders")).unwrap().next, count as u64);
    };
    let mut news = agency.publisher("news").history(8).open().unwrap();
    for count in [4, 8] {
        publish_each_priority(&mut news);
        expect_stored(count);
    }
    // This one counts from 1 again.
    drop(news);
    let mut news = agency.publisher("news").history(8).open().unwrap();
    publish_each_priority(&mut news);
    expect_stored(12);
}

#[test]
fn a_reader_that_reads_to_the_end_is_told_of_a_gap_after_the_last_message() {
    let stage = Stage::new();
    let running = builder(&stage).group("news").start().unwrap();
    append_all(&mut writer(&stage), 0..1, b"");
    running.close().unwrap();
    let _running = builder(&stage).group("news").start().unwrap();
    for start in [Start::Beginning, Start::Position(1)] {
        let mut reader = reader(&stage, start);
        if start == Start::Beginning {
            assert_eq!(reader.recv_until_end(LONG).unwrap().unwrap().position(), 0);
        }
        assert!(matches!(reader.recv_until_end(LONG), Err(Error::Gap { .. })));
        assert!(reader.recv_until_end(LONG).unwrap().is_none());
    }
    let mut reader = reader(&stage, Start::End);
    append_all(&mut writer(&stage), 1..2, b"");
    assert!(matches!(reader.recv_until_end(LONG), Err(Error::Gap { .. })));
    assert!(reader.recv_until_end(LONG).unwrap().is_none());
    assert_eq!(next(&mut reader), (1, 1));
}

#[test]
fn a_reader_fails_if_the_journal_has_given_positions_that_it_had_read_to_other_messages() {
    let stage = Stage::new();
    let (folder, backup) = (stage.folder().join("orders"), stage.folder().join("backup"));
    let add_to = |folder: &std::path::Path, flags| {
        let running = Journal::builder("other", folder).domain(&stage.domain()).start().unwrap();
        let worker = stage.domain().unnamed().open().unwrap();
        append_all(&mut Writer::builder(&worker, "other").open(LONG).unwrap(), flags, b"");
        running.close().unwrap();
    };
    add_to(&folder, 0..1);
    let copied = std::process::Command::new("cp").arg("-a").args([&folder, &backup]).status();
    assert!(copied.unwrap().success());
    add_to(&folder, 1..3);
    add_to(&backup, 10..15);

    let running = builder(&stage).start().unwrap();
    let mut reader = reader(&stage, Start::Beginning);
    assert_eq!([(); 3].map(|()| next(&mut reader).1), [0, 1, 2]);
    running.close().unwrap();
    let _running = Journal::builder("orders", backup).domain(&stage.domain()).start().unwrap();
    for _ in 0..2 {
        assert_says(reader.recv_timeout(LONG).unwrap_err(), &["lost messages", "position 2"]);
    }
}

#[test]
fn a_cursor_is_not_moved_in_a_journal_whose_positions_mean_other_messages() {
    for (successor, cause) in [("backup", "lost messages"), ("empty", "another journal")] {
        let stage = Stage::new();
        let start_on = |folder: &str| {
            let builder = Journal::builder("orders", stage.folder().join(folder));
            builder.domain(&stage.domain()).start().unwrap()
        };
        let open = || Reader::builder(&stage.domain(), "orders").cursor("risk").open(LONG).unwrap();
        start_on("orders").close().unwrap();
        let folders = ["orders", "backup"].map(|name| stage.folder().join(name));
        let copied = std::process::Command::new("cp").arg("-a").args(folders).status();
        assert!(copied.unwrap().success());

        let running = start_on("orders");
        append_all(&mut writer(&stage), 0..3, b"");
        let mut reader = open();
        assert_eq!([(); 3].map(|()| next(&mut reader).1), [0, 1, 2]);
        reader.save_cursor(LONG).unwrap();
        running.close().unwrap();

        let _running = start_on(successor);
        append_all(&mut writer(&stage), 10..15, b"");
        assert_says(reader.recv_timeout(LONG).unwrap_err(), &[cause]);
        assert_says(reader.save_cursor(LONG).unwrap_err(), &[cause]);
        drop(reader);
        assert!(journal::info(&stage.domain(), "orders", LONG).unwrap().cursors.is_empty());
        assert_eq!(next(&mut open()), (0, 10));
    }
}

#[test]
fn a_cursor_moves_after_a_restart_with_no_further_receive() {
    let stage = Stage::new();
    let running = builder(&stage).start().unwrap();
    append_all(&mut writer(&stage), 0..2, b"");
    let mut reader = Reader::builder(&stage.domain(), "orders").cursor("risk").open(LONG).unwrap();
    reader.recv_timeout(LONG).unwrap().hold();
    reader.save_cursor(LONG).unwrap();
    running.close().unwrap();
    let _running = builder(&stage).start().unwrap();
    reader.finish_held().unwrap();
    eventually("the cursor has moved", || {
        journal::info(&stage.domain(), "orders", LONG).unwrap().cursors["risk"] == 1
    });
    assert_eq!(next(&mut reader), (1, 1));
}

#[test]
fn a_look_shows_a_journal_and_a_removed_cursor_stays_away_after_a_kill() {
    let stage = Stage::new();
    let running = spawn(&stage);
    append_all(&mut writer(&stage), 0..5, b"");
    for (name, position) in [("audit", 1), ("risk", 4)] {
        let builder = Reader::builder(&stage.domain(), "orders").cursor(name);
        builder.start(Start::Position(position)).open(LONG).unwrap().save_cursor(LONG).unwrap();
    }
    let look = || {
        let workers = stage.domain().inspect(LONG).unwrap().workers;
        workers.into_iter().find_map(|worker| worker.journal).unwrap()
    };
    assert_eq!(Vec::from_iter(look().lags()), [("audit", 4), ("risk", 1)]);
    assert!(journal::remove_cursor(&stage.domain(), "orders", "audit", LONG).unwrap());
    assert_eq!(Vec::from_iter(look().lags()), [("risk", 1)]);
    running.kill();
    let _running = spawn(&stage);
    assert_eq!(Vec::from_iter(look().lags()), [("risk", 1)]);
}
