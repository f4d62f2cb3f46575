//! What is at a limit works across processes, and what is past it is refused with that limit.

use std::fs::File;

use nearwire::actor::{Addr, System};
use nearwire::limits::*;
use nearwire::state::{Broker, Client};
use nearwire::{
    Backing, Blob, Domain, Envelope, Error, PayloadType, Result, Severity, Subscription, Worker,
};
use nearwire_tests::{assert_says, hear, open, say};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::*;

/// Plays a role beside a process with a broker, and with a worker that answers each call with what it got.
fn beside_mirror(role: fn()) {
    let stage = Stage::new();
    let _mirror = stage.spawn_ready(|| {
        cap(8);
        let system = System::builder().threads(1).start().unwrap();
        system.actor().name("broker").spawn(Broker::new()).unwrap();
        let ((mut inbox, mut outbox), mut kept) = (open("mirror").split(), Vec::new());
        say("ready");
        loop {
            let message = inbox.recv().unwrap();
            if message.action() == "keep" {
                kept.push(message.blobs().to_vec());
            }
            let seen = describe(message.envelope(), message.payload(), message.blobs());
            outbox.reply(&message.caller().unwrap(), "", seen.as_bytes()).unwrap();
        }
    });
    stage.spawn(role).succeeds();
}

fn describe(envelope: Envelope<'_>, payload: &[u8], blobs: &[Blob]) -> String {
    let sizes = (payload.len(), blobs.len(), blobs.last().map(Blob::len));
    format!("{:?} {sizes:?}", envelope.blobs(&[]))
}

fn cross(
    worker: &mut Worker,
    envelope: Envelope<'_>,
    payload: &[u8],
    blobs: &[Blob],
) -> Result<()> {
    let reply = worker.call("mirror", envelope.blobs(blobs), payload, LONG)?;
    assert_eq!(String::from_utf8(reply.payload).unwrap(), describe(envelope, payload, blobs));
    Ok(())
}

fn cross_blob(worker: &mut Worker, blob: Blob) -> Result<()> {
    cross(worker, "".into(), b"", &[blob])
}

/// The refusal comes first, to show that it spoils nothing.
#[track_caller]
fn edge(limit: usize, mut attempt: impl FnMut(usize) -> Result<()>) {
    assert_says(attempt(limit + 1).unwrap_err(), &[&limit.to_string()]);
    attempt(limit).unwrap();
}

fn text(bytes: usize) -> String {
    "é".repeat(bytes / 2) + &"x".repeat(bytes % 2)
}

fn start() -> (Domain, Worker) {
    cap(8);
    (Domain::join().unwrap(), Worker::unnamed().unwrap())
}

#[test]
fn names_actions_and_rings() {
    beside_mirror(|| {
        let (domain, mut worker) = start();
        let greet = |mut worker: Worker| worker.call("mirror@local", "", b"", LONG).map(drop);
        edge(MAX_NAME_BYTES, |bytes| greet(domain.worker(&text(bytes)).open()?));
        edge(MAX_NAME_BYTES, |bytes| {
            greet(Domain::builder().name(text(bytes)).join()?.worker(&text(MAX_NAME_BYTES)).open()?)
        });
        edge(MAX_ACTION_BYTES, |bytes| cross(&mut worker, (&*text(bytes)).into(), b"", &[]));
        edge(MAX_TYPE_NAME_BYTES, |bytes| {
            let (action, declared) =
                (text(MAX_ACTION_BYTES), PayloadType::new(&text(bytes), 8, 8)?);
            cross(&mut worker, Envelope::new(&action).payload_type(&declared), &[0; 8], &[])
        });
        let with_ring = |bytes| greet(domain.unnamed().ring_bytes(bytes).open()?);
        edge(MAX_RING_BYTES, with_ring);
        assert_says(with_ring(MIN_RING_BYTES - 1).unwrap_err(), &["4096"]);
        with_ring(MIN_RING_BYTES).unwrap();
    });
}

#[test]
fn payloads_and_blobs() {
    beside_mirror(|| {
        const BUDGET: usize = 64 << 20;
        let (domain, mut worker) = start();
        let (pool, inline) = (worker.pool(), domain.find("mirror").unwrap().max_inline_bytes());
        for bytes in [inline - 1, inline, inline + 1] {
            cross(&mut worker, "".into(), &vec![1; bytes], &[]).unwrap();
        }
        let small = pool.copy(b"small").unwrap();
        edge(MAX_BLOBS, |count| cross(&mut worker, "".into(), b"", &vec![small.clone(); count]));
        drop(small);
        assert_says(
            pool.clone().align(2 * MAX_BLOB_ALIGN_BYTES).allocate(1).unwrap_err(),
            &["4096"],
        );
        let aligned = pool.clone().align(MAX_BLOB_ALIGN_BYTES).allocate(1).unwrap();
        assert!(aligned.as_ptr().addr().is_multiple_of(MAX_BLOB_ALIGN_BYTES));
        drop(aligned);

        domain.set_blob_budget(BUDGET).unwrap();
        edge(BUDGET, |bytes| cross_blob(&mut worker, pool.allocate(bytes)?.freeze()));
        // A payload has a footer.
        edge(BUDGET, |bytes| cross(&mut worker, "".into(), &vec![0; bytes - 8], &[]));
        let mut reserve = |bytes| worker.to("mirror").unwrap().reserve("", bytes).unwrap_err();
        assert!(matches!(reserve(MAX_PAYLOAD_BYTES), Error::OverBudget { .. }));
        assert!(matches!(reserve(MAX_PAYLOAD_BYTES + 1), Error::TooLarge { .. }));
    });
}

#[test]
fn backings() {
    beside_mirror(|| {
        let (_, mut worker) = start();
        edge(MAX_BACKING_BYTES, |bytes| {
            let file = File::from(memfd_create("sparse", MFdFlags::empty()).unwrap());
            file.set_len(bytes as u64).unwrap();
            cross_blob(&mut worker, Backing::descriptor(file)?.blob())
        });
        let mut custom = |data_bytes, descriptors| {
            let descriptors = (0..descriptors).map(|_| File::open("/dev/null").unwrap().into());
            let backing =
                Backing::custom(&text(MAX_NAME_BYTES), 1, &vec![1; data_bytes], descriptors)?;
            cross_blob(&mut worker, backing.blob())
        };
        edge(MAX_CUSTOM_DATA_BYTES, |bytes| custom(bytes, 1));
        edge(MAX_CUSTOM_DESCRIPTORS, |count| custom(MAX_CUSTOM_DATA_BYTES, count));
    });
}

#[test]
fn mailboxes_and_pools() {
    beside_mirror(|| {
        cap(24);
        let call = |system: System| {
            system.call::<_, nearwire::Packet>(&Addr::named("mirror"), (), LONG).map(drop)
        };
        edge(MAX_POOL_THREADS, |threads| call(System::builder().threads(threads).start()?));
    });
    let stage = Stage::new();
    let _stuck = stage.spawn_ready(|| {
        cap(8);
        let system = System::builder().threads(1).start().unwrap();
        let stuck = system.actor().name("stuck").spawn_fn(|(): (), _| Ok(())).unwrap();
        // One handler runs at a time, so none of these is taken.
        let flood = move |(): (), cx: &mut nearwire::actor::Context<_>| {
            (0..65_536).try_for_each(|_| cx.send(&stuck, ()))?;
            let refusal = cx.send(&stuck, ()).unwrap_err();
            cx.reply(refusal.to_string());
            Ok(())
        };
        let flood = system.actor().spawn_fn(flood).unwrap();
        assert_says(system.call::<_, String>(&flood, (), LONG).unwrap(), &["65536"]);
        say("ready");
        hear();
    });
}

#[test]
fn groups() {
    beside_mirror(|| {
        let (_domain, mut worker) = start();
        edge(MAX_FILTER_BYTES, |bytes| {
            worker.subscribe(Subscription::new("a").filter(&text(bytes)))
        });
        assert_says(
            worker.subscribe(Subscription::new("a").filter(r"\w{999}")).unwrap_err(),
            &["1048576"],
        );
        edge(MAX_DEPTH, |depth| worker.subscribe(Subscription::new("deep").lossy(depth)));
        edge(MAX_DEPTH, |depth| {
            let mut publisher = worker.publisher("deep").history(depth).open()?;
            let mut numbers = (0..=depth as i64).map(|number| Envelope::new("").flag(number));
            numbers.try_for_each(|number| publisher.publish(number, b"").map(drop))?;
            let mut late = Worker::unnamed()?;
            late.subscribe("deep")?;
            for worker in [&mut worker, &mut late] {
                for number in 1..=depth as i64 {
                    assert_eq!(worker.recv_timeout(LONG)?.flag(), number);
                }
            }
            Ok(())
        });
    });
}

#[test]
fn alarms() {
    beside_mirror(|| {
        let (domain, worker) = start();
        let raise = |name: &str, comment: &str| worker.raise_alarm(name, Severity::Info, comment);
        let (name, comment) = (text(MAX_NAME_BYTES), text(MAX_COMMENT_BYTES));
        edge(MAX_NAME_BYTES, |bytes| raise(&text(bytes), ""));
        edge(MAX_COMMENT_BYTES, |bytes| raise(&name, &text(bytes)));
        let room = MAX_ALARMS - domain.alarms().unwrap().len();
        (0..room).for_each(|number| raise(&number.to_string(), &comment).unwrap());
        assert_says(raise("one more", "").unwrap_err(), &["1024"]);
        assert_eq!(domain.alarms().unwrap().len(), MAX_ALARMS);
    });
}

#[test]
fn state() {
    beside_mirror(|| {
        cap(8);
        let client = Client::builder().start().unwrap();
        let store = |client: &Client, topic: &str, value: &[u8]| {
            client.set(topic, value, LONG)?;
            assert!(client.get(topic, LONG)?.unwrap().payload() == value);
            Ok(())
        };
        edge(MAX_TOPIC_BYTES, |bytes| store(&client, &text(bytes), b"1"));
        edge(MAX_VALUE_BYTES, |bytes| store(&client, &text(MAX_TOPIC_BYTES), &vec![1; bytes]));
        let numbers = |count: usize| (1..count).map(|number| number.to_string());
        edge(MAX_BROKERS, |count| {
            let builder = numbers(count).fold(Client::builder(), |it, name| it.broker(name));
            store(&builder.broker("broker").start()?, "a", b"2")
        });
        edge(MAX_NAMED_TOPICS, |count| {
            let long = numbers(count).map(|number| format!("{number:>MAX_TOPIC_BYTES$}"));
            let watcher =
                long.fold(Client::builder(), |it, name| it.topic(name)).topic("a").start()?;
            let mut events = std::iter::repeat_with(|| watcher.recv_timeout(LONG).unwrap());
            assert_eq!(events.find_map(|it| Some(it.update()?.payload().to_vec())).unwrap(), b"2");
            Ok(())
        });
        let system = System::builder().threads(1).start().unwrap();
        let mut watcher = Worker::unnamed().unwrap();
        let with_peers = |count| numbers(count + 1).fold(Broker::new(), Broker::peer);
        system.actor().name("most").spawn(with_peers(MAX_BROKERS)).unwrap();
        store(&Client::builder().broker("most").start().unwrap(), "a", b"3").unwrap();
        watcher.monitor(&system.spawn(with_peers(MAX_BROKERS + 1)).unwrap()).unwrap();
        assert_says(watcher.recv_timeout(LONG).unwrap_err(), &["64"]);
    });
}

#[test]
#[ignore = "heavy: a minute, and some gigabytes"]
fn heavy_loans_to_one_process() {
    beside_mirror(|| {
        let (_, mut worker) = start();
        let blobs = vec![worker.pool().copy(b"small").unwrap(); MAX_BLOBS];
        let mut lend = |count: usize| cross(&mut worker, "keep".into(), b"", &blobs[..count]);
        // The handles of a long list travel in a blob, which is a loan too for a moment.
        let most = MAX_LOANS - 1;
        (0..most).step_by(MAX_BLOBS).for_each(|lent| lend(MAX_BLOBS.min(most - lent)).unwrap());
        lend(0).and_then(|()| lend(1)).unwrap();
        assert_says(lend(1).unwrap_err(), &[&MAX_LOANS.to_string()]);
        lend(0).unwrap();
    });
}
