//! A journal's files among real processes and file systems.

use std::path::{Path, PathBuf};

use nearwire::journal::{self, Journal, Reader, Writer};
use nearwire_tests::hoard;
use nix::unistd::{ForkResult, fork};

use crate::*;

fn writer(domain: &Domain) -> Writer {
    Writer::builder(&domain.unnamed().open().unwrap(), "orders").name("desk").open(LONG).unwrap()
}

fn append(writer: &mut Writer, payload: &[u8]) -> Result<(), Error> {
    writer.append("order", payload).and_then(|appended| writer.wait(appended, LONG))
}

#[test]
fn a_journal_whose_folder_is_removed_ends_and_confirms_no_more() {
    let stage = Stage::new();
    let folder = stage.folder().join("orders");
    let running = Journal::builder("orders", &folder).domain(&stage.domain()).start().unwrap();
    let mut writer = writer(&stage.domain());
    append(&mut writer, b"before").unwrap();
    std::fs::remove_dir_all(folder).unwrap();
    writer.append("order", b"after").unwrap();
    assert_says(running.wait().unwrap_err(), &["missing"]);
    assert_eq!(writer.confirmed().unwrap(), 1);
}

#[test]
fn a_forked_child_neither_frees_the_folder_nor_keeps_it() {
    let stage = Stage::new();
    let folder = stage.folder().join("orders");
    let mut parent = stage.spawn_with(folder.display(), || {
        let journal = Journal::builder("orders", argument()).start().unwrap();
        // SAFETY: the only other threads are nearwire's, and that a child can go on is what is tested.
        if let ForkResult::Child = unsafe { fork() }.unwrap() {
            drop(journal);
            say("forked");
            // The test's end closes the input.
            for _ in std::io::stdin().lines() {
                say("alive");
            }
            return;
        }
        loop {
            std::thread::park();
        }
    });
    parent.expect("forked");
    let start = || Journal::builder("successor", &folder).domain(&stage.domain()).start();
    assert_says(start().unwrap_err(), &["another journal"]);

    parent.signal(nix::sys::signal::Signal::SIGKILL);
    eventually("the folder is free", || start().is_ok());
    parent.tell("");
    parent.expect("alive");
}

#[test]
fn a_journal_that_is_out_of_descriptors_goes_on_in_its_last_segment() {
    let stage = Stage::new();
    let folder = stage.folder().join("orders");
    let mut running = stage.spawn_with(folder.display(), || {
        let _journal = Journal::builder("orders", argument()).max_bytes(32_000).start().unwrap();
        hear();
        let hoarded = hoard();
        say("none left");
        hear();
        drop(hoarded);
        park();
    });
    let mut writer = writer(&stage.domain());
    for _ in 0..50 {
        append(&mut writer, &[1; 500]).unwrap();
    }
    running.tell("");
    running.expect("none left");
    for _ in 0..100 {
        append(&mut writer, &[1; 500]).unwrap();
    }
    running.tell("");
    running.expect("ready");
    for _ in 0..50 {
        append(&mut writer, &[1; 500]).unwrap();
    }
    let checked = journal::check(&folder).unwrap();
    assert!(checked.next == 200 && checked.first >= 150, "{checked:?}");
}

/// File systems that are mounted for one test. CI runs these as root.
mod namespaces {
    use std::fs;
    use std::process::Command;

    use nix::sched::{CloneFlags, unshare};

    use super::*;

    fn mount(options: &[&str], folder: &Path) {
        assert!(Command::new("mount").args(options).arg(folder).status().unwrap().success());
    }

    /// Gives a role mounts of its own, with a small disk on the folder that is its argument.
    fn mount_small_disk() -> PathBuf {
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        mount(&["--make-rprivate"], Path::new("/"));
        mount(&["-t", "tmpfs", "-o", "size=512k", "none"], argument().as_ref());
        argument().into()
    }

    fn play(role: fn()) {
        let (stage, disk) = (Stage::new(), tempfile::tempdir().unwrap());
        stage.spawn_with(disk.path().display(), role).succeeds();
    }

    fn serve(stage: &Stage, folder: &Path) -> Child {
        let mut child = stage.spawn_with(folder.display(), || {
            let _journal = Journal::builder("orders", argument()).start().unwrap();
            park();
        });
        child.expect("ready");
        child
    }

    /// Appends smaller and smaller payloads until not even an empty one fits, and gives those that were confirmed.
    fn fill(writer: &mut Writer) -> Vec<Vec<u8>> {
        let mut confirmed = Vec::new();
        for payload_bytes in [20_000, 1000, 0] {
            let error = loop {
                let payload = vec![confirmed.len() as u8; payload_bytes];
                match append(writer, &payload) {
                    Ok(()) => confirmed.push(payload),
                    Err(error) => break error,
                }
            };
            assert!(matches!(error, Error::NotAppended { .. }), "{error}");
            assert_says(error, &["No space left"]);
        }
        confirmed
    }

    fn assert_reads(reader: &mut Reader, payloads: &[Vec<u8>]) {
        for payload in payloads {
            assert!(reader.recv_timeout(LONG).unwrap().payload() == payload);
        }
    }

    #[test]
    #[ignore = "it needs root"]
    fn a_disk_that_is_really_full_keeps_all_through_a_kill_and_recovers_when_there_is_room() {
        play(|| {
            let disk = mount_small_disk();
            let (stage, folder) = (Stage::new(), disk.join("orders"));
            let domain = stage.domain();
            fs::write(disk.join("filler"), vec![1; 256 << 10]).unwrap();
            let running = serve(&stage, &folder);
            let mut writer = writer(&domain);
            // The name is so long that a move of the cursor takes more room than an empty message.
            let cursor = "risk".repeat(25);
            let reader = || Reader::builder(&domain, "orders").cursor(&cursor).open(LONG).unwrap();
            let mut early_reader = reader();
            append(&mut writer, b"first").unwrap();
            assert_reads(&mut early_reader, &[b"first".into()]);
            early_reader.save_cursor(LONG).unwrap();

            let confirmed = fill(&mut writer);
            let count = 1 + confirmed.len() as u64;
            assert_reads(&mut early_reader, &confirmed);
            assert_says(early_reader.save_cursor(LONG).unwrap_err(), &["No space left"]);
            let second = Journal::builder("second", disk.join("second")).domain(&domain).start();
            assert_says(second.unwrap_err(), &["No space left"]);

            drop(early_reader);
            running.kill();
            let _running = serve(&stage, &folder);
            let mut late_reader = reader();
            assert_eq!((late_reader.position(), late_reader.end_at_opening()), (1, count));
            assert_reads(&mut late_reader, &confirmed);
            assert_says(append(&mut writer, b"refused").unwrap_err(), &["No space left"]);

            fs::remove_file(disk.join("filler")).unwrap();
            append(&mut writer, b"last").unwrap();
            assert_reads(&mut late_reader, &[b"last".into()]);
            late_reader.save_cursor(LONG).unwrap();
            let checked = journal::check(&folder).unwrap();
            assert_eq!((checked.next, checked.cursors[&cursor]), (count + 1, count + 1));
        });
    }

    #[test]
    #[ignore = "it needs root"]
    fn a_read_only_folder_can_be_checked_and_is_refused_for_serving() {
        play(|| {
            let disk = mount_small_disk();
            let stage = Stage::new();
            let running = serve(&stage, &disk);
            append(&mut writer(&stage.domain()), b"kept").unwrap();
            running.kill();
            mount(&["-o", "remount,ro"], &disk);
            assert_eq!(journal::check(&disk).unwrap().next, 1);
            let error = Journal::builder("orders", disk).domain(&stage.domain()).start();
            assert_says(error.unwrap_err(), &["Read-only file system"]);
        });
    }
}
