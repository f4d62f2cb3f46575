//! Limits on a process's files and mappings.

use nearwire_tests::argument;
use nix::sys::resource::{Resource, setrlimit};

use crate::*;

/// Lets this process map only so much more.
fn limit_address_space(more_bytes: usize) {
    let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
    let pages: usize = pages.split(' ').next().unwrap().parse().unwrap();
    let page_bytes = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE).unwrap().unwrap();
    let limit_bytes = pages * page_bytes as usize + more_bytes;
    setrlimit(Resource::RLIMIT_AS, limit_bytes as u64, u64::MAX).unwrap();
}

#[test]
fn a_limit_on_file_size_gives_errors_that_name_it_and_allows_what_fits() {
    let role = || {
        setrlimit(Resource::RLIMIT_FSIZE, 100 << 10, 100 << 10).unwrap();
        let (mut source, _sink) = (open("source"), open("sink"));
        assert_says(source.send("sink", "", b"").unwrap_err(), &["ulimit -f", "102400"]);
        assert_says(source.pool().allocate(MIB).unwrap_err(), &["ulimit -f", "1048576"]);

        let mut small = source.domain().worker("small").ring_bytes(64 << 10).open().unwrap();
        let blobs: Vec<_> = (0..10).map(|_| filled(&source.pool(), 40 << 10, 1)).collect();
        source.send("small", with(&blobs), b"").unwrap();
        assert_eq!(receive(&mut small)[9].bytes().unwrap(), [1; 40 << 10]);
    };
    Stage::new().spawn(role).succeeds();
}

#[test]
fn no_limit_on_file_size_kills_whether_it_is_set_before_joining_or_after() {
    for limit_bytes in [0, 20, 500] {
        let role = || {
            let limit_bytes = argument().parse().unwrap();
            let worker = open("early");
            setrlimit(Resource::RLIMIT_FSIZE, limit_bytes, limit_bytes).unwrap();
            let long = "x".repeat(2000);
            let subscription = nearwire::Subscription::new("news").filter(&long);
            assert_says(worker.subscribe(subscription).unwrap_err(), &["ulimit -f"]);
            assert_says(Worker::open("late").unwrap_err(), &["ulimit -f"]);
            drop(worker);
            assert_says(Worker::open("later").unwrap_err(), &["ulimit -f"]);
        };
        Stage::new().spawn_with(limit_bytes, role).succeeds();
    }
}

#[test]
fn a_pool_takes_what_a_limit_on_address_space_allows_and_leaves_the_heap_room() {
    let role = || {
        let worker = open("worker");
        let mut blobs = Vec::with_capacity(1000);
        limit_address_space(24 * MIB);
        let error = loop {
            match worker.pool().allocate(64 << 10) {
                Ok(blob) => blobs.push(blob),
                Err(error) => break error,
            }
        };
        assert_says(error, &["ulimit -v"]);
        assert!(blobs.len() > 200, "{}", blobs.len());
        std::hint::black_box(vec![1_u8; 256 << 10]);
    };
    Stage::new().spawn(role).succeeds();
}

#[test]
fn a_receiver_that_cannot_map_a_payload_is_told_the_limit_and_gets_it_later() {
    let stage = Stage::new();
    let mut source = stage.open("source");
    let mut sink = stage.spawn_ready(|| {
        let mut sink = open("sink");
        say("ready");
        receive(&mut sink);
        limit_address_space(8 * MIB);
        say("short");
        let notice = sink.recv_timeout(LONG).unwrap_err();
        assert!(matches!(notice, Error::Delayed { .. }), "{notice}");
        assert_says(notice, &["ulimit -v"]);
        limit_address_space(1024 * MIB);
        assert_eq!(sink.recv_timeout(LONG).unwrap().payload().len(), 16 * MIB);
    });
    source.send("sink", "", b"").unwrap();
    sink.expect("short");
    source.send("sink", "", &vec![1; 16 * MIB]).unwrap();
    sink.succeeds();
}
