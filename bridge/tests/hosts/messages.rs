//! Messages, blobs, calls and monitors between plain workers.

use nearwire::limits::{MAX_ACTION_BYTES, MIN_RING_BYTES};
use nearwire::{Backing, PayloadType};

use crate::*;

#[test]
fn a_message_crosses_with_all_its_parts_and_its_sender_can_be_answered() {
    let (a, b) = pair();
    let (mut inbox, mut outbox) = b.open("sink */$?#").split();
    let _decoy = b.open("sink x/$?#");
    let mut source = a.open("source");
    source.wait_for("sink */$?#", LONG).unwrap();
    let declared = PayloadType::new("Pair", 2, 1).unwrap();
    let envelope = Envelope::new("späť").flag(-7).priority(Priority::High).payload_type(&declared);
    source.send("sink */$?#", envelope, b"hi").unwrap();
    let message = inbox.recv_timeout(LONG).unwrap();
    assert_eq!(
        (message.envelope(), message.payload(), message.sequence()),
        (envelope, &b"hi"[..], 1)
    );
    assert_eq!(message.sender().to_string(), source.reference().to_string());
    outbox.send(message.sender(), numbered(5), b"").unwrap();
    assert_eq!(flag(&mut source), 5);
    assert_eq!(source.to("sink */$?#").unwrap().progress().finished(Priority::High), 0);
    drop(message);
    eventually("it is finished", || source.to("sink */$?#").unwrap().progress().unfinished() == 0);
}

#[test]
fn actions_of_every_length_cross_whether_they_are_spelt_out_or_labelled() {
    let (a, b) = pair();
    // The smallest ring has the far bridge queue most of them.
    let mut sink = b.domain().worker("sink").ring_bytes(MIN_RING_BYTES).open().unwrap();
    let mut source = a.open("source");
    source.wait_for("sink", LONG).unwrap();
    let messages = || {
        let actions =
            (0..=MAX_ACTION_BYTES).map(|bytes| "é".repeat(bytes / 2) + &"x".repeat(bytes % 2));
        actions.flat_map(|action| [(action.clone(), vec![1; 3]), (action, vec![2; 1100])])
    };
    for (action, payload) in messages() {
        source.send("sink", &action, &payload).unwrap();
    }
    for (action, payload) in messages() {
        let message = sink.recv_timeout(LONG).unwrap();
        assert_eq!((message.action(), message.payload()), (&*action, &*payload));
    }
}

#[test]
fn all_that_a_sender_queued_before_it_exited_comes_in_order_and_then_its_end() {
    const COUNT: i64 = 30_000;
    let (a, b) = pair();
    let mut sink = b.open("sink");
    let mut source = a.stage.spawn_ready(|| {
        let mut source = open("source");
        source.wait_for("sink", LONG).unwrap();
        say("ready");
        hear();
        for number in 0..COUNT {
            let (action, priority) =
                ((number % 2000).to_string(), Priority::ALL[number as usize % 4]);
            source
                .send(
                    "sink",
                    Envelope::new(&action).flag(number).priority(priority),
                    &[1; 100][..number as usize % 100],
                )
                .unwrap();
        }
        source.outbox().set_reason(Reason::Failed("on purpose".into()));
    });
    let watched = sink.wait_for("source", LONG).unwrap();
    sink.monitor(&watched).unwrap();
    source.tell("go");
    let mut next = [0, 1, 2, 3];
    for _ in 0..COUNT {
        let message = sink.recv_timeout(LONG).unwrap();
        let number = &mut next[message.priority() as usize];
        assert_eq!((message.flag(), message.action()), (*number, &*(*number % 2000).to_string()));
        *number += 4;
    }
    assert_eq!(ending(&mut sink), Reason::Failed("on purpose".into()));
    source.succeeds();
}

#[test]
fn senders_that_exit_at_once_lose_nothing_and_leave_nothing() {
    let (a, b) = pair();
    let mut sink = b.open("sink");
    let _seen = a.open_for("sink");
    eventually("the stand-ins are there", || {
        b.stage.entries().iter().filter(|it| it.starts_with("process.")).count() == 3
    });
    let before = (b.status("Threads"), b.stage.entries().len());
    for _ in 0..40 {
        // Its own domain is `local`.
        a.stage
            .spawn(|| {
                _ = Worker::open("private").unwrap().send("sink@net", numbered(1), b"").unwrap()
            })
            .succeeds();
    }
    for _ in 0..40 {
        assert_eq!(sink.recv_timeout(LONG).unwrap().sender().address(), None);
    }
    eventually("their stand-ins have gone", || {
        b.status("Threads") <= before.0 + 2 && b.stage.entries().len() == before.1
    });
}

#[test]
fn payloads_and_blobs_of_every_size_cross() {
    let (a, b) = pair();
    let mut sink = b.open("sink");
    let mut source = a.open_for("sink");
    let path = a.stage.folder().join("file");
    for size in [0, 1, 32 << 10, (32 << 10) + 1, 56 << 10, 90_000, 3_000_001] {
        std::fs::write(&path, patterned(size, 3)).unwrap();
        let pooled = source.pool().copy(&patterned(size, 2)).unwrap();
        let blobs = [pooled.clone(), Backing::file(&path).unwrap().blob(), pooled];
        source.send("sink", Envelope::new("").blobs(&blobs), &patterned(size, 1)).unwrap();
        let message = sink.recv_timeout(LONG).unwrap();
        assert!(message.payload() == patterned(size, 1), "{size}");
        let blobs: Vec<_> = message.blobs().iter().map(|blob| blob.bytes().unwrap()).collect();
        assert!(blobs == [2, 3, 2].map(|seed| patterned(size, seed)), "{size}");
    }
    let many: Vec<_> =
        (0..3000).map(|seed| source.pool().copy(&patterned(8, seed)).unwrap()).collect();
    source.send("sink", Envelope::new("").blobs(&many), b"").unwrap();
    assert!(
        sink.recv_timeout(LONG)
            .unwrap()
            .blobs()
            .iter()
            .map(|it| it.bytes().unwrap())
            .eq(many.iter().map(|it| it.bytes().unwrap()))
    );
    drop(many);
    eventually("the loans are back", || source.domain().blob_usage().unwrap().used_bytes == 0);
}

#[test]
fn arrays_cross_with_their_shape_and_type() {
    let (a, b) = pair();
    let mut sink = b.open("sink");
    let mut source = a.open_for("sink");
    for shape in [&[3][..], &[0, 2], &[480, 640]] {
        let mut array = source.pool().array::<u64>(shape).unwrap();
        let values: Vec<_> = (0..array.len() as u64).collect();
        array.copy_from_slice(&values);
        source.send("sink", Envelope::new("").blobs(&[array.freeze().into()]), b"odd").unwrap();
        let array = sink.recv_timeout(LONG).unwrap().blobs()[0].array().unwrap();
        assert!(array.shape() == shape && array.values::<u64>().unwrap() == values);
    }
}

#[test]
fn large_payloads_go_on_crossing_to_a_receiver_that_holds_them_all() {
    let (a, b) = pair();
    let (mut sink, payload) = (b.open("sink"), vec![7; 4 << 20]);
    let mut source = a.open_for("sink");
    for _ in 0..nearwire_protocol::HELD_WINDOW_BYTES / (4 << 20) + 2 {
        source.send("sink", "", &payload).unwrap();
        let _receipt = sink.recv_timeout(LONG).unwrap().hold();
    }
    assert_eq!(source.to("sink").unwrap().progress().finished(Priority::Normal), 0);
}

#[test]
fn blobs_wait_for_the_budget_and_one_that_can_never_cross_is_refused_with_the_cause() {
    let (a, b) = pair_with("", "--blob-budget 4MiB");
    let mut sink = b.open("sink");
    let mut source = a.open_for("sink");
    let pool = source.pool();
    for number in 0..20 {
        source
            .send("sink", numbered(number).blobs(&[pool.copy(&[0; 1 << 20]).unwrap()]), b"")
            .unwrap();
    }
    (0..20).for_each(|number| assert_eq!(flag(&mut sink), number));
    let mut late = a.open("late");
    let burst = std::thread::spawn(move || {
        (0..20)
            .for_each(|number| _ = late.send("sink", numbered(number), &vec![0; 1 << 20]).unwrap())
    });
    (0..20).for_each(|number| assert_eq!(flag(&mut sink), number));
    burst.join().unwrap();
    let custom = Backing::custom("texture", 8, b"", []).unwrap().blob();
    for (blob, cause) in
        [(pool.allocate(5 << 20).unwrap().freeze(), "--blob-budget"), (custom, "could not read")]
    {
        source.send("sink", numbered(0).blobs(&[blob]), b"").unwrap();
        let error = std::iter::repeat_with(|| source.to("sink").unwrap().prepare(Priority::Normal))
            .find_map(Result::err)
            .unwrap();
        assert!(matches!(error, Error::Broken { .. }), "{error}");
        assert_says(error, &[cause]);
    }
    source.send("sink", numbered(21), b"").unwrap();
    assert_eq!(flag(&mut sink), 21);
}

#[test]
fn a_kill_ends_a_call_a_monitor_and_a_link_and_frees_the_name() {
    let (a, b) = pair();
    let server = b.stage.spawn_ready(echo);
    let (mut caller, mut watcher, mut linked) =
        (a.open_for("echo"), a.open("watcher"), a.open("linked"));
    watcher.monitor("echo").unwrap();
    linked.outbox().link("echo").unwrap();
    watcher.send("echo", "", b"").unwrap();
    assert_eq!(caller.call("echo", "", b"hello", LONG).unwrap().payload, b"hello");
    eventually("it is finished", || watcher.to("echo").unwrap().progress().unfinished() == 0);
    let killer = std::thread::spawn(|| (std::thread::sleep(SHORT), server.kill()));
    assert!(matches!(
        caller.call("echo", "ignore", b"", LONG),
        Err(Error::Unanswered { reason: Reason::Died, .. })
    ));
    assert_eq!(ending(&mut watcher), Reason::Died);
    assert!(
        matches!(linked.recv_timeout(LONG), Err(Error::Exited(ending)) if ending.reason == Reason::Died)
    );
    drop(a.open("echo"));
    // Its process lives, though it ends for that reason.
    let mut remote = b.open_for("linked");
    remote.monitor("linked").unwrap();
    remote.send("watcher", numbered(1), b"").unwrap();
    assert_eq!(flag(&mut watcher), 1);
    drop(linked);
    assert_eq!(ending(&mut remote), Reason::Died);
    remote.domain().find("watcher").unwrap();
    let error =
        std::iter::repeat_with(|| watcher.send("echo", "", b"")).find_map(Result::err).unwrap();
    assert!(
        matches!(&error, Error::Ended { died: true, progress, .. } if progress.finished(Priority::Normal) == 1),
        "{error}"
    );
    killer.join().unwrap();
}

#[test]
fn an_exit_request_reaches_an_unnamed_worker_by_its_reference() {
    let (a, b) = pair();
    let mut unnamed = b.domain().unnamed().open().unwrap();
    let (mut asker, text) = (a.open("asker"), unnamed.reference().to_string());
    asker.wait_for(&text, LONG).unwrap();
    asker.monitor(&text).unwrap();
    asker.outbox().exit(&text, Reason::Shutdown).unwrap();
    assert!(matches!(unnamed.recv_timeout(LONG), Err(Error::Exited(_))));
    drop(unnamed);
    assert_eq!(ending(&mut asker), Reason::Shutdown);
}

#[test]
fn workers_are_listed_with_their_hosts_even_after_a_rendezvous_is_deleted() {
    let (a, b) = pair();
    let (server, _own) = (b.stage.spawn_ready(echo), a.open("own"));
    let listed = || {
        let all = a.domain().workers().unwrap().into_iter();
        all.map(|it| (it.reference.address().unwrap().to_string(), it.host, it.pid.unwrap_or(0)))
            .collect::<Vec<_>>()
    };
    let expected = [
        ("echo@net".to_owned(), Some("b".to_owned()), server.pid().as_raw() as u32),
        ("nearwire-bridge@local".into(), None, a.pid().as_raw() as u32),
        ("own@net".into(), None, std::process::id()),
    ];
    eventually("all are listed", || listed() == expected);
    assert_eq!(a.domain().host().unwrap(), "a");
    for host in [&a, &b] {
        eventually("it is deleted", || std::fs::remove_dir_all(host.stage.rendezvous()).is_ok());
    }
    eventually("all are listed again", || listed() == expected);
    let _late = b.open("late");
    assert_eq!(a.open_for("late").call("echo", "", b"!", LONG).unwrap().payload, b"!");
}
