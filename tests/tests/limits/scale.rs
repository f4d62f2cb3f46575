//! 500 processes with 10,000 named workers.

use std::collections::HashSet;

use nearwire::{Domain, Error, Reason};
use nearwire_tests::{argument, eventually, hear, open, say};

use crate::*;

const PROCESSES: usize = 500;
const WORKERS_EACH: usize = 20;
const WORKERS: usize = PROCESSES * WORKERS_EACH;

/// Each worker sends to one in another process, and tells the hub whom it has heard from.
fn member() {
    cap(1);
    let (domain, first) =
        (Domain::join().unwrap(), argument().parse::<usize>().unwrap() * WORKERS_EACH);
    let open = |number| domain.worker(&format!("w{number}")).ring_bytes(16 << 10).open().unwrap();
    let mut workers = Vec::from_iter((first..first + WORKERS_EACH).map(open));
    let mut starter = domain.unnamed().ring_bytes(4 << 10).open().unwrap();
    starter.subscribe("all").unwrap();
    say("ready");
    assert_eq!(starter.recv().unwrap().action(), "go");
    drop(starter);
    for (number, worker) in (first..).zip(&mut workers) {
        let other = (number + WORKERS_EACH * (1 + number % WORKERS_EACH)) % WORKERS;
        worker.send(&format!("w{other}"), "", b"").unwrap();
    }
    for worker in &mut workers {
        let heard = worker.recv().unwrap().sender().address().unwrap().to_string();
        worker.send("hub", "", heard.as_bytes()).unwrap();
    }
    hear();
}

fn hub() {
    cap(8);
    let domain = Domain::join().unwrap();
    let (mut inbox, outbox) = domain.worker("hub").ring_bytes(4 << 10).open().unwrap().split();
    assert_eq!(domain.workers().unwrap().len(), WORKERS + 1);
    assert_eq!(outbox.publisher("all").open().unwrap().publish("go", b"").unwrap(), PROCESSES);
    let mut heard = HashSet::new();
    while heard.len() < WORKERS {
        let message = inbox.recv_timeout(LONG).unwrap();
        assert!(heard.insert(message.text().unwrap()));
        outbox.monitor(message.sender()).unwrap();
    }
    let look = domain.inspect(LONG).unwrap();
    assert_eq!((look.processes.len(), look.workers.len()), (PROCESSES + 1, WORKERS + 1));
    assert_eq!(
        look.workers.iter().map(|it| it.sent).sum::<u64>(),
        (2 * WORKERS + PROCESSES) as u64
    );
    say("ready");
    for _ in 0..WORKERS {
        let notice = inbox.recv_timeout(LONG).unwrap_err();
        assert!(matches!(notice, Error::Ending(ending) if ending.reason == Reason::Died));
    }
    say("all have died");
    hear();
}

#[test]
fn five_hundred_processes_with_ten_thousand_workers_talk_are_listed_and_leave_nothing() {
    let stage = Stage::new();
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let mut members = Vec::from_iter((0..PROCESSES).map(|number| stage.spawn_with(number, member)));
    members.iter_mut().for_each(|member| member.expect("ready"));
    let mut hub = stage.spawn_ready(hub);
    drop(members);
    hub.expect("all have died");
    eventually("the hub has let go", || hub.resources().descriptors < 20);
    hub.kill();
    stage.spawn(|| drop(open("w0"))).succeeds();
    assert_eq!(stage.entries(), [""; 0]);
}
