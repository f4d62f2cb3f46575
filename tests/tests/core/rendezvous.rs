//! The folder in which processes meet.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use nearwire_tests::{Stage, assert_says, eventually};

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

#[test]
fn a_worker_whose_name_was_taken_meanwhile_is_told() {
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
    delete(&stage);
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
    let mut entries = stage.entries();
    entries.sort();
    names.sort_unstable();
    assert_eq!(entries, names);
}
