//! Programs that close descriptors, as daemons do.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::time::Duration;

use nearwire::Backing;
use nearwire_tests::{Stage, argument, assert_says, eventually};

use crate::*;

fn close_all(descriptors: impl IntoIterator<Item = i32>) {
    for descriptor in descriptors {
        // SAFETY: it is not safe, and how nearwire bears that is what is tested.
        unsafe { nix::libc::close(descriptor) };
    }
}

/// What each open descriptor leads to.
fn open_descriptors() -> Vec<(i32, String)> {
    let target = |fd| Some((fd, fs::read_link(format!("/proc/self/fd/{fd}")).ok()?));
    (0..256).filter_map(target).map(|(fd, path)| (fd, path.display().to_string())).collect()
}

#[test]
fn no_descriptor_of_ours_takes_the_place_of_a_closed_standard_stream() {
    let stage = Stage::new();
    let _echo = stage.spawn_ready(echo);
    let mut sink = stage.open("sink");
    let daemon = stage.spawn(|| {
        close_all(0..=2);
        let mut worker = open("daemon");
        worker.inbox().descriptor().unwrap();
        worker.subscribe("news").unwrap();
        let mut publisher = worker.publisher("news").open().unwrap();
        let blob = worker.pool().copy(b"blob").unwrap();
        publisher.publish(number(0), b"").unwrap();
        worker.send("echo", number(1).blobs(&[blob]), b"").unwrap();
        let _blobs = [(); 2].map(|()| worker.recv_timeout(LONG).unwrap().blobs().to_vec());
        worker.send("sink", number(0), b"").unwrap();
        // This comes on a connection that the daemon accepts.
        expect_numbers(&mut worker, 2..3);
        worker.domain().inspect(LONG).unwrap();
        let _watch_of_a_bridge = nearwire_shm::descriptor::open_inotify().unwrap();
        let program = || File::open("/proc/self/exe").unwrap();
        let _backings = [
            Backing::file("/proc/self/exe").unwrap(),
            Backing::descriptor(program()).unwrap(),
            Backing::custom("kind", 1, b"", [program().into()]).unwrap(),
        ];
        // The service thread may have a file open for a moment.
        eventually("the three are free", || open_descriptors().iter().all(|(fd, _)| *fd > 2));
    });
    expect_numbers(&mut sink, 0..1);
    stage.spawn(|| send_numbers(&mut open("late"), "daemon", 2..3)).succeeds();
    daemon.succeeds();
}

#[test]
fn a_program_that_closes_our_descriptors_is_told_and_its_own_files_are_left_alone() {
    let stage = Stage::new();
    let _echo = stage.spawn_ready(echo);
    let mut daemon = stage.spawn_with(stage.folder().join("log").display(), || {
        let mut worker = open("daemon");
        assert_echoes(&mut worker, b"");
        // The service thread must not be in the middle of using one.
        say("ready");
        hear();
        close_all(3..256);
        let logs: Vec<_> = (0..32).map(|_| File::create(argument()).unwrap()).collect();

        let error = worker.recv_timeout(LONG).unwrap_err();
        assert!(matches!(error, Error::DescriptorClosed) && !error.is_notice(), "{error}");
        assert!(matches!(worker.recv_timeout(Duration::MAX), Err(Error::Stopped)));
        assert_says(worker.send("echo", "", b"").unwrap_err(), &["closed a file descriptor"]);
        drop(worker);
        assert_echoes(&mut open("daemon"), b"again");

        let open_now = open_descriptors();
        assert!(logs.iter().all(|log| open_now.contains(&(log.as_raw_fd(), argument()))));
        assert_eq!(fs::read(argument()).unwrap(), b"");
    });
    daemon.expect("ready");
    daemon.wait_until_asleep();
    daemon.tell("");
    daemon.succeeds();
}

#[test]
fn closing_any_one_socket_or_the_poller_is_an_error_that_says_so() {
    let stage = Stage::new();
    let _echo = stage.spawn_ready(echo);
    // The poller, its wake-up, the listener and the connection.
    let daemons: Vec<_> = (0..4)
        .map(|index| {
            stage.spawn_with(index, || {
                let before = open_descriptors();
                let mut worker = Worker::unnamed().unwrap();
                assert_echoes(&mut worker, b"");
                let is_watched = |found: &(i32, String)| {
                    !before.contains(found)
                        && (found.1.starts_with("socket:") || found.1.contains("eventpoll"))
                };
                let watched: Vec<_> = open_descriptors().into_iter().filter(is_watched).collect();
                close_all([watched[argument().parse::<usize>().unwrap()].0]);
                assert!(matches!(worker.recv_timeout(LONG), Err(Error::DescriptorClosed)));
            })
        })
        .collect();
    daemons.into_iter().for_each(nearwire_tests::Child::succeeds);
}
