//! Processes of users other than root.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;
use std::time::Duration;

use nearwire::WhenFull;
use nearwire_tests::Child;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Gid, Uid, setgid, setgroups, setuid};

use crate::*;

const SHARED_GROUP: u32 = 500;

/// In a role: goes on as the user in the argument, in [`SHARED_GROUP`] and under umask 077.
fn become_user() {
    let id = argument().parse().unwrap();
    setgroups(&[Gid::from_raw(SHARED_GROUP)]).unwrap();
    setgid(Gid::from_raw(id)).unwrap();
    setuid(Uid::from_raw(id)).unwrap();
    umask(Mode::from_bits_truncate(0o077));
}

fn give_to_1001(folder: &Path, mode: u32) {
    chown(folder, Some(1001), Some(SHARED_GROUP)).unwrap();
    fs::set_permissions(folder, Permissions::from_mode(mode)).unwrap();
}

/// A stage whose rendezvous belongs to the user 1001.
fn stage_with_mode(mode: u32) -> Stage {
    let stage = stage();
    give_to_1001(stage.folder(), 0o2775);
    fs::create_dir(stage.rendezvous()).unwrap();
    give_to_1001(&stage.rendezvous(), mode);
    stage
}

fn start_server(stage: &Stage, user: u32) -> Child {
    let mut server = stage.spawn_with(user, || {
        become_user();
        let (mut inbox, mut outbox) = open("server").split();
        say("ready");
        loop {
            let request = inbox.recv().unwrap();
            outbox.send(request.sender(), "", request.payload()).unwrap();
        }
    });
    server.expect("ready");
    server
}

fn call_server(stage: &Stage, user: u32) {
    let client = stage.spawn_with(user, || {
        become_user();
        let mut client = open("client");
        eventually("the server is reached", || client.send("server", "", b"hello").is_ok());
        assert_eq!(client.recv_timeout(LONG).unwrap().payload(), b"hello");
    });
    client.succeeds();
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn another_user_is_refused_with_the_path_and_the_owner() {
    let stage = stage_with_mode(0o700);
    for user in [0, 1002] {
        let mut stranger = stage.spawn_with(user, || {
            become_user();
            say(Domain::join().unwrap_err());
        });
        assert_says(stranger.line(), &[stage.rendezvous().to_str().unwrap(), "uid 1001"]);
    }
    assert_eq!(stage.entries(), [""; 0]);
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn users_who_share_a_group_talk_and_take_over_each_others_names() {
    // With and without the bit that has new files inherit the group.
    for mode in [0o2770, 0o770] {
        let stage = stage_with_mode(mode);
        for (server, client) in [(1001, 1002), (1002, 1003), (1003, 1001)] {
            let server = start_server(&stage, server);
            call_server(&stage, client);
            server.kill();
        }
        let sweeper = stage.spawn_with(1002, || {
            become_user();
            Domain::join().unwrap();
        });
        sweeper.succeeds();
        assert_eq!(stage.entries(), [""; 0]);
    }
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_subscription_waits_for_another_users_publisher_to_take_note() {
    let stage = stage_with_mode(0o770);
    let mut publisher = stage.spawn_with(1001, || {
        become_user();
        let mut worker = open("publisher");
        let mut publisher = worker.publisher("news").open().unwrap();
        say("ready");
        while worker.recv().is_ok() {
            publisher.publish("", b"").unwrap();
        }
    });
    publisher.expect("ready");
    publisher.stop();
    let mut subscriber = stage.spawn_with(1002, || {
        become_user();
        let impatient = nearwire::Subscription::new("news").timeout(Duration::from_millis(100));
        say(open("early").subscribe(impatient).unwrap_err());
        for _ in 0..20 {
            let mut worker = Worker::unnamed().unwrap();
            worker.subscribe("news").unwrap();
            worker.send("publisher", "", b"").unwrap();
            worker.recv_timeout(LONG).unwrap();
        }
    });
    assert_says(subscriber.line(), &["timed out", "stopped publisher"]);
    publisher.resume();
    subscriber.succeeds();
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_rendezvous_may_be_shared_while_it_is_in_use() {
    let stage = stage_with_mode(0o700);
    let server = start_server(&stage, 1001);
    give_to_1001(&stage.rendezvous(), 0o2770);
    call_server(&stage, 1002);
    server.kill();
    start_server(&stage, 1002);
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_deleted_rendezvous_comes_back_shared_whoever_is_first() {
    let stage = stage_with_mode(0o2770);
    let server = start_server(&stage, 1001);
    server.stop();
    fs::remove_dir_all(stage.rendezvous()).unwrap();
    let mut first = stage.spawn_with(1002, || {
        become_user();
        let _first = open("first");
        park();
    });
    first.expect("ready");
    server.resume();
    call_server(&stage, 1003);
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn an_owner_outside_the_sharing_group_is_told_to_join_it() {
    let stage = stage_with_mode(0o2770);
    chown(stage.rendezvous(), None, Some(501)).unwrap();
    let mut owner = stage.spawn_with(1001, || {
        become_user();
        say(Domain::join().unwrap_err());
    });
    assert_says(owner.line(), &["gid 501", "add this user"]);
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_sender_under_sudo_is_told_which_folder_and_domain_it_looked_in() {
    fn in_default_rendezvous() {
        become_user();
        // SAFETY: a role starts with one thread.
        unsafe { std::env::remove_var("NEARWIRE_DIR") };
    }
    let stage = stage();
    let mut sink = stage.spawn_with(1001, || {
        in_default_rendezvous();
        let sink = open("sink");
        say(sink.domain().rendezvous().display());
        park();
    });
    sink.expect("/dev/shm/nearwire-1001");
    let mut source = stage.spawn_with(0, || {
        in_default_rendezvous();
        say(open("source").send("sink", "", b"").unwrap_err());
    });
    assert_says(source.line(), &["\"/dev/shm/nearwire-0\"", "\"local\"", "same user"]);
}

/// In a role: the kernel then lets the user have so many descriptors in flight. Root has no limit.
fn become_user_with_descriptors(count: u64) {
    setrlimit(Resource::RLIMIT_NOFILE, count, count).unwrap();
    become_user();
}

fn start_stopped_worker(stage: &Stage) -> Child {
    let mut stopped = stage.spawn_with(1001, || {
        become_user();
        let _stopped = open("stopped");
        park();
    });
    stopped.expect("ready");
    stopped.stop();
    stopped
}

/// Joins afresh for each message, as the command does, until the worker "stopped" takes no more.
fn crowd_the_stopped_worker(stage: &Stage) {
    let crowd = stage.spawn_with(1001, || {
        become_user_with_descriptors(1024);
        let send = || Worker::unnamed()?.to("stopped")?.when_full(WhenFull::Fail).send("", b"");
        let error = std::iter::repeat_with(send).find_map(Result::err).unwrap();
        assert!(matches!(error, Error::Full { .. }), "{error}");
    });
    crowd.succeeds();
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_stopped_receiver_cannot_hold_all_of_a_users_descriptors_in_flight() {
    let stage = stage_with_mode(0o700);
    let (_server, _stopped) = (start_server(&stage, 1001), start_stopped_worker(&stage));
    crowd_the_stopped_worker(&stage);
    let client = stage.spawn_with(1001, || {
        become_user_with_descriptors(1024);
        let mut client = open("client");
        client.to("server").unwrap().when_full(WhenFull::Fail).send("", b"").unwrap();
        client.recv_timeout(LONG).unwrap();
    });
    client.succeeds();
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_receiver_that_cannot_pass_its_doorbell_still_receives_and_sleeps() {
    let stage = stage_with_mode(0o700);
    let _stopped = start_stopped_worker(&stage);
    crowd_the_stopped_worker(&stage);
    let mut sink = stage.spawn_with(1001, || {
        become_user_with_descriptors(32);
        let mut sink = open("sink");
        say("ready");
        drop(sink.recv().unwrap());
        let cpu_time = || nix::time::ClockId::CLOCK_PROCESS_CPUTIME_ID.now().unwrap();
        let before = cpu_time();
        sink.recv_timeout(Duration::from_secs(2)).unwrap_err();
        assert!(Duration::from(cpu_time() - before) < Duration::from_secs(1));
    });
    sink.expect("ready");
    let _source = stage.spawn_with(1001, || {
        become_user_with_descriptors(1024);
        let mut source = open("source");
        source.send("sink", "", b"").unwrap();
        park();
    });
    sink.succeeds();
}
