//! The folder in which processes meet.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use nearwire_tests::{Child, Stage, assert_says, eventually};

use crate::*;

/// Its processes may restore parts of it while it is being deleted.
fn delete(stage: &Stage) {
    eventually("it is deleted", || fs::remove_dir_all(stage.rendezvous()).is_ok());
}

#[test]
fn links_outlast_its_deletion_and_a_newcomer_finds_the_others() {
    let stage = Stage::new();
    let _echo = stage.spawn_ready(echo);
    let mut traffic = stage.spawn_ready(|| {
        let mut worker = open("traffic");
        assert_echoes(&mut worker, b"");
        say("ready");
        let told = std::thread::spawn(hear);
        for round in (0_u64..).take_while(|_| !told.is_finished()) {
            assert_echoes(&mut worker, &round.to_le_bytes());
        }
    });
    for _ in 0..3 {
        delete(&stage);
        let mut newcomer = stage.open("newcomer");
        newcomer.wait_for("traffic", LONG).unwrap();
        newcomer.wait_for("echo", LONG).unwrap();
        assert_echoes(&mut newcomer, b"new");
    }
    traffic.tell("");
    traffic.succeeds();
}

#[test]
fn any_one_deleted_file_is_restored() {
    let stage = Stage::new();
    let _echo = stage.spawn_ready(echo);
    for (folder, file) in [("process", "socket"), ("process", "lock"), ("name", "")] {
        let entry = stage.entries().into_iter().find(|entry| entry.starts_with(folder)).unwrap();
        let path = stage.rendezvous().join(entry).join(file);
        if file.is_empty() { fs::remove_dir_all(path) } else { fs::remove_file(path) }.unwrap();
        let mut newcomer = stage.open("newcomer");
        eventually("it is reached", || newcomer.send("echo", "", b"").is_ok());
        assert!(newcomer.recv().is_ok());
    }
}

/// Deletes what the rendezvous holds, which is all that can be done to one that is a mount point.
fn empty(stage: &Stage) {
    for entry in stage.files() {
        let path = stage.rendezvous().join(entry);
        let _ = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
    }
}

fn delete_folder_above(stage: &Stage) {
    eventually("it is deleted", || fs::remove_dir_all(stage.folder()).is_ok());
}

fn rename(stage: &Stage) {
    let old = tempfile::tempdir_in(stage.folder()).unwrap();
    fs::rename(stage.rendezvous(), old.path().join("old")).unwrap();
}

/// Has a process miss the loss of the rendezvous, so that it is not back before a newcomer looks.
fn lose_rendezvous_under(child: &Child, stage: &Stage, lose: fn(&Stage)) {
    child.stop();
    lose(stage);
    child.resume();
}

#[test]
fn a_newcomer_that_comes_at_once_after_a_deletion_reaches_names_and_subscribers() {
    let stage = Stage::new();
    let sink = stage.spawn_ready(|| {
        let mut sink = open("sink");
        sink.subscribe("news").unwrap();
        say("ready");
        let mut flags: Vec<_> = (0..8).map(|_| sink.recv_timeout(LONG).unwrap().flag()).collect();
        flags.sort_unstable();
        assert_eq!(flags, [0, 1, 2, 3, 4, 5, 6, 7]);
    });
    for (lose, first) in [delete, empty, rename, delete_folder_above].into_iter().zip([0, 2, 4, 6])
    {
        lose_rendezvous_under(&sink, &stage, lose);
        let worker = stage.open("publisher");
        worker.publisher("news").open().unwrap().publish(number(first), b"").unwrap();
        drop(worker);

        lose_rendezvous_under(&sink, &stage, lose);
        send_numbers(&mut stage.open("sender"), "sink", first + 1..first + 2);
    }
    sink.succeeds();
}

#[test]
fn a_live_workers_name_is_refused_at_once_after_a_deletion() {
    let stage = Stage::new();
    let echo = stage.spawn_ready(echo);
    // One process that was there before the deletion, and is itself not back yet.
    let (domain, _own) = (stage.domain(), stage.open("own"));
    for lose in [delete, empty, rename, delete_folder_above] {
        lose_rendezvous_under(&echo, &stage, lose);
        for name in ["own", "echo"] {
            assert!(matches!(domain.worker(name).open(), Err(Error::NameTaken { .. })));
        }
    }
}

#[test]
fn a_subscriber_that_comes_at_once_after_a_deletion_misses_nothing() {
    let stage = Stage::new();
    let mut publisher = stage.spawn_ready(|| {
        let mut publisher = open("publisher").publisher("news").open().unwrap();
        say("ready");
        hear();
        publisher.publish(number(0), b"").unwrap();
    });
    lose_rendezvous_under(&publisher, &stage, delete);
    let mut subscriber = stage.open("subscriber");
    subscriber.subscribe("news").unwrap();
    publisher.tell("");
    expect_numbers(&mut subscriber, 0..1);
    publisher.succeeds();
}

#[test]
fn an_open_publisher_reaches_a_subscriber_that_came_just_before_a_deletion() {
    let stage = Stage::new();
    let mut subscriber = stage.spawn_ready(|| {
        say("ready");
        for first in 0..3 {
            let mut worker = Worker::unnamed().unwrap();
            hear();
            worker.subscribe("news").unwrap();
            say("subscribed");
            expect_numbers(&mut worker, first..first + 1);
        }
    });
    let mut publisher = stage.open("publisher").publisher("news").open().unwrap();
    for (lose, first) in [delete, empty, rename].into_iter().zip(0..) {
        subscriber.tell("");
        assert_eq!(subscriber.line(), "subscribed");
        lose_rendezvous_under(&subscriber, &stage, lose);
        assert_ne!(publisher.publish(number(first), b"").unwrap(), 0);
    }
    subscriber.succeeds();
}

#[test]
fn a_process_that_is_stopped_through_a_deletion_keeps_what_is_its_own_and_holds_up_nothing_else() {
    let stage = Stage::new();
    let mut sink = stage.spawn(|| {
        let mut sink = open("sink");
        sink.subscribe("news").unwrap();
        say(sink.reference());
        expect_numbers(&mut sink, 0..2);
        park();
    });
    let reference = sink.line();
    sink.stop();
    delete(&stage);

    let mut other = stage.open("other");
    other.publisher("weather").open().unwrap();
    other.monitor(&reference).unwrap();
    assert!(matches!(stage.domain().worker("sink").open(), Err(Error::NameTaken { .. })));
    assert_says(other.publisher("news").open().unwrap_err(), &["was deleted", "is stopped"]);
    assert!(other.try_recv().unwrap().is_none(), "a live worker was said to have ended");

    sink.resume();
    send_numbers(&mut other, &reference, 0..2);
    sink.expect("ready");
    sink.kill();
    assert_says(other.recv_timeout(LONG).unwrap_err(), &["sink", "died"]);
}

#[test]
fn a_process_that_died_before_it_was_back_holds_up_no_one() {
    let stage = Stage::new();
    let echo = stage.spawn_ready(echo);
    echo.stop();
    delete(&stage);
    let domain = stage.domain();
    echo.kill();
    domain.worker("echo").open().unwrap();
}

#[test]
fn a_worker_whose_name_was_taken_after_only_its_entry_was_deleted_is_told() {
    let stage = Stage::new();
    let mut first = stage.spawn(|| {
        let mut worker = open("name");
        say(worker.reference());
        let notice = worker.recv().unwrap_err();
        assert!(matches!(notice, Error::NameLost { .. }) && notice.is_notice(), "{notice}");
        say("told");
        expect_numbers(&mut worker, 0..1);
    });
    let reference = first.line();
    first.stop();
    let entry = stage.entries().into_iter().find(|entry| entry.starts_with("name.")).unwrap();
    fs::remove_dir_all(stage.rendezvous().join(entry)).unwrap();
    let mut second = stage.open("name");
    first.resume();
    first.expect("told");
    second.send(&reference, number(0), b"").unwrap();
    first.succeeds();
    assert_eq!(stage.domain().find("name").unwrap(), *second.reference());
}

#[test]
fn it_is_private_and_may_lie_deeper_than_a_socket_path_can() {
    let stage = Stage::new();
    let deep = stage.folder().join("a long name ".repeat(20)).join("rendezvous");
    let domain = Domain::builder().rendezvous(&deep).name("local").join().unwrap();
    let mut sink = domain.worker("sink").open().unwrap();
    let source = stage.spawn_with(deep.display(), || {
        let domain = Domain::builder().rendezvous(nearwire_tests::argument()).join().unwrap();
        send_numbers(&mut domain.unnamed().open().unwrap(), "sink", 0..1);
    });
    expect_numbers(&mut sink, 0..1);
    source.succeeds();
    assert_eq!(fs::metadata(deep).unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn a_file_or_a_folder_open_to_all_is_refused() {
    let stage = Stage::new();
    let path = stage.rendezvous();
    let join = || Domain::builder().rendezvous(&path).join().unwrap_err();
    fs::write(&path, "mine").unwrap();
    assert_says(join(), &[path.to_str().unwrap(), "not a folder"]);
    assert_eq!(fs::read(&path).unwrap(), b"mine");

    fs::remove_file(&path).unwrap();
    fs::create_dir(&path).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o777)).unwrap();
    assert_says(join(), &[path.to_str().unwrap(), "every user may write"]);
}

#[test]
fn files_that_are_not_ours_are_left_alone() {
    let stage = Stage::new();
    drop(stage.domain());
    let mut names = ["dead.txt", "name.txt", "notes", "process.md"];
    names.iter().for_each(|name| fs::write(stage.rendezvous().join(name), "mine").unwrap());
    drop(stage.open("worker"));
    let mut entries = stage.files();
    entries.sort();
    names.sort_unstable();
    assert_eq!(entries, names);
}
