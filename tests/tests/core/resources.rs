//! Descriptors, mappings and memory: given back, and run out of.

use std::fs;

use nearwire_tests::{Child, Resources, Stage, assert_says, eventually, hoard};
use nix::unistd::Pid;

use crate::*;

fn private_kib(child: &Child) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", child.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim().strip_suffix(" kB").unwrap().parse().unwrap()
}

#[test]
fn a_receiver_that_outlives_1000_senders_is_back_where_it_started() {
    let stage = Stage::new();
    let mut sink = stage.spawn_ready(|| {
        let mut sink = open("sink");
        say("ready");
        loop {
            say(sink.recv().unwrap().flag());
        }
    });
    let start = sink.resources();
    let mut warm_kib = 0;
    for round in 0..1000 {
        let mut source = stage.spawn(|| {
            let mut source = open("source");
            send_numbers(&mut source, "sink", 7..8);
            hear();
        });
        sink.expect("7");
        if round % 2 == 0 {
            source.tell("");
            source.succeeds();
        }
        if round == 50 {
            warm_kib = private_kib(&sink);
        }
    }
    eventually("all is given back", || sink.resources() == start);
    assert!(private_kib(&sink) <= warm_kib + 64, "{} after {warm_kib}", private_kib(&sink));
}

#[test]
fn an_idle_server_frees_the_rings_to_its_dead_clients() {
    let stage = Stage::new();
    let echo = stage.spawn_ready(echo);
    let start = echo.resources();
    let client = || {
        let mut client = Worker::unnamed().unwrap();
        assert_echoes(&mut client, b"");
        park();
    };
    let clients: Vec<_> = (0..20).map(|_| stage.spawn_ready(client)).collect();
    assert!(echo.resources().segments > start.segments + 40);
    drop(clients);
    eventually("all is given back", || {
        let now = echo.resources();
        now.descriptors == start.descriptors && now.segments == start.segments
    });
}

#[test]
fn a_process_that_drops_its_workers_keeps_nothing() {
    let stage = Stage::new();
    let _echo = stage.spawn_ready(echo);
    stage
        .spawn(|| {
            let start = Resources::of(Pid::this());
            let [mut first, mut second] = ["first", "second"].map(open);
            first.inbox().descriptor().unwrap();
            assert_echoes(&mut first, b"");
            send_numbers(&mut first, "second", 0..2);
            send_numbers(&mut second, "first", 0..2);
            expect_numbers(&mut second, 0..1);
            drop((first, second));
            eventually("all is given back", || Resources::of(Pid::this()) == start);
        })
        .succeeds();
}

#[test]
fn a_default_link_takes_at_most_256_kib() {
    let stage = Stage::new();
    let echo = stage.spawn_ready(echo);
    let start = echo.resources();
    let mut worker = stage.open("worker");
    assert_echoes(&mut worker, b"");
    let two_links_bytes = echo.resources().segment_bytes - start.segment_bytes;
    assert!((1..=2 * (256 << 10)).contains(&two_links_bytes), "{two_links_bytes}");
}

/// Runs `attempt` with no descriptor free, then one more each time, until it works.
fn with_ever_more_descriptors<T>(mut attempt: impl FnMut() -> nearwire::Result<T>) -> T {
    let mut hoarded = hoard();
    assert!(attempt().is_err());
    loop {
        match attempt() {
            Ok(done) => return done,
            Err(error) => assert_says(error, &["out of file descriptors", "ulimit -n"]),
        }
        hoarded.pop().unwrap();
    }
}

#[test]
fn out_of_descriptors_each_step_fails_by_name_and_a_retry_works() {
    let stage = Stage::new();
    let mut sink = stage.open("sink");
    let source = stage.spawn(|| {
        let domain = with_ever_more_descriptors(Domain::join);
        let mut source = with_ever_more_descriptors(|| domain.worker("source").open());
        with_ever_more_descriptors(|| source.inbox().descriptor().map(drop));
        with_ever_more_descriptors(|| source.send("sink", number(0), b""));
        let _hoarded = hoard();
        send_numbers(&mut source, "sink", 1..10_000);
    });
    expect_numbers(&mut sink, 0..10_000);
    source.succeeds();
    assert!(sink.try_recv().unwrap().is_none());
}

#[test]
fn a_receiver_out_of_descriptors_is_told_and_loses_nothing() {
    const SOURCES: usize = 100;
    let stage = Stage::new();
    let mut sink = stage.spawn_ready(|| {
        let mut sink = open("sink");
        let mut hoarded = hoard();
        say("ready");
        let notice = sink.recv().unwrap_err();
        assert!(matches!(notice, Error::OutOfDescriptors { .. }) && notice.is_notice(), "{notice}");
        hear();
        // One for a connection and one for its ring will do for any number of senders.
        hoarded.truncate(hoarded.len() - 2);
        let mut count = 0;
        while count < SOURCES {
            match sink.recv_timeout(LONG) {
                Ok(_) => count += 1,
                Err(notice) => {
                    assert!(matches!(notice, Error::OutOfDescriptors { .. }), "{notice}")
                }
            }
        }
    });
    for _ in 0..SOURCES {
        stage.spawn(|| send_numbers(&mut open("source"), "sink", 0..1)).succeeds();
    }
    sink.tell("");
    sink.succeeds();
}

#[test]
fn a_run_of_one_message_senders_starves_no_one_and_leaves_no_pile_of_rings() {
    let stage = Stage::new();
    let server = stage.spawn(|| {
        let domain = Domain::join().unwrap();
        let (mut server, mut regular) = (open_small(&domain, "server"), open("regular"));
        (0..10).for_each(|_| _ = regular.send("server", "regular", b"").unwrap());
        let mut served = 0;
        for _ in 0..3000 {
            domain.unnamed().open().unwrap().send("server", "", b"").unwrap();
            served += usize::from(server.recv().unwrap().action() == "regular");
        }
        assert_eq!(served, 10);
        assert!(nearwire_tests::Resources::of(nix::unistd::Pid::this()).segments < 400);
    });
    server.succeeds();
}
