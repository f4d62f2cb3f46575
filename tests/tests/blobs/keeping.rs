//! Receivers that keep the blobs of many senders that have ended.

use nearwire::state::{Broker, Client};
use nearwire_tests::argument;
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::Pid;

use crate::backings::memfd;
use crate::*;

/// Few enough that a test passes them quickly.
const DESCRIPTORS: u64 = 160;
const SENDERS: usize = 200;

/// A blob of the kind and the size that the role's argument gives, with each byte `number`.
fn blob_as_told(worker: &Worker, told: &str) -> Blob {
    let [kind, size_bytes, number] = told.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{told:?} is not three words");
    };
    let bytes = vec![number.parse().unwrap(); size_bytes.parse().unwrap()];
    match kind {
        "pooled" => worker.pool().align(1024).copy(&bytes).unwrap(),
        "custom" => {
            let fd = memfd(&bytes, nix::fcntl::SealFlag::empty()).into();
            Backing::custom("custom", bytes.len(), b"", [fd]).unwrap().blob()
        }
        _ => Backing::descriptor(memfd(&bytes, nix::fcntl::SealFlag::empty())).unwrap().blob(),
    }
}

/// Has many senders each give the keeper a blob and exit. Gives what the keeper then holds, once it has sent them all
/// on.
fn keep_from_many(kind: &str, size_bytes: usize) -> Resources {
    let stage = Stage::new();
    let mut reader = stage.open("reader");
    let mut keeper = stage.spawn_ready(|| {
        setrlimit(Resource::RLIMIT_NOFILE, DESCRIPTORS, DESCRIPTORS).unwrap();
        let mut keeper = open("keeper");
        say("ready");
        let mut kept = Vec::new();
        for _ in 0..SENDERS {
            kept.extend(receive(&mut keeper));
            say("kept");
        }
        for (number, blob) in kept.iter().enumerate() {
            assert_eq!(blob.bytes().unwrap().last(), Some(&(number as u8)));
        }
        keeper.send("reader", with(&kept), b"").unwrap();
        park();
    });
    for number in 0..SENDERS {
        let sender = stage.spawn_with(format!("{kind} {size_bytes} {number}"), || {
            let mut sender = Worker::unnamed().unwrap();
            sender.send("keeper", with(&[blob_as_told(&sender, &argument())]), b"").unwrap();
        });
        sender.succeeds();
        keeper.expect("kept");
    }
    let blobs = receive(&mut reader);
    assert_eq!(blobs.len(), SENDERS);
    for (number, blob) in blobs.iter().enumerate() {
        assert!(blob.bytes().unwrap() == vec![number as u8; size_bytes]);
        assert!(kind != "pooled" || blob.bytes().unwrap().as_ptr().addr().is_multiple_of(1024));
    }
    keeper.expect("ready");
    keeper.resources()
}

#[test]
fn small_blobs_of_many_ended_senders_take_few_descriptors_and_mappings_and_little_memory() {
    let held = keep_from_many("pooled", 100);
    assert!(held.descriptors < 70 && held.segments < 100, "{held:?}");
    assert!(held.segment_bytes < 16 * MIB as u64, "{held:?}");
}

#[test]
fn large_blobs_of_many_ended_senders_leave_descriptors_to_spare() {
    assert!(keep_from_many("pooled", 200_000).descriptors < 100);
}

#[test]
fn files_of_many_ended_senders_leave_descriptors_to_spare() {
    assert!(keep_from_many("file", 100).descriptors < 120);
}

#[test]
fn blobs_are_read_in_place_again_once_those_of_ended_senders_have_been_dropped() {
    let role = || {
        let mut keeper = open("keeper");
        let copied_bytes = |keeper: &Worker| keeper.domain().blob_usage().unwrap().used_bytes;
        say("ready");
        let mut kept = Vec::new();
        while copied_bytes(&keeper) == 0 {
            say("more");
            kept.extend(receive(&mut keeper));
        }
        kept.clear();
        eventually("the segments have gone", || {
            assert!(keeper.try_recv().unwrap().is_none());
            Resources::mappings(Pid::this(), "nearwire-ledger").len() <= 1
        });
        say("enough");
        let _blob = receive(&mut keeper);
        assert_eq!(copied_bytes(&keeper), 0);
    };
    let stage = Stage::new();
    let mut keeper = stage.spawn_ready(role);
    let send = || {
        let mut sender = Worker::unnamed().unwrap();
        sender.send("keeper", with(&[filled(&sender.pool(), 100, 1)]), b"").unwrap();
    };
    while keeper.line() == "more" {
        stage.spawn(send).succeeds();
    }
    stage.spawn(send).succeeds();
    keeper.succeeds();
}

/// Has many clients each set a blob as a value and exit. Gives the broker, and why each refused write was.
fn set_from_many(stage: &Stage, kind: &str) -> (Child, Vec<String>) {
    let broker = stage.spawn_ready(|| {
        setrlimit(Resource::RLIMIT_NOFILE, DESCRIPTORS, DESCRIPTORS).unwrap();
        let system = nearwire::actor::System::builder().threads(1).start().unwrap();
        system.actor().name("broker").spawn(Broker::new().on_ready(|| say("ready"))).unwrap();
        system.wait();
    });
    let mut refusals = Vec::new();
    for number in 0..SENDERS {
        let mut client = stage.spawn_with(format!("{kind} 100 {number}"), || {
            let blob = blob_as_told(&Worker::unnamed().unwrap(), &argument());
            let set = Client::builder().start().unwrap().set(argument(), &blob, LONG);
            say(set.err().map(|error| error.to_string()).unwrap_or_default());
        });
        refusals.extend(Some(client.line()).filter(|line| !line.is_empty()));
        client.succeeds();
    }
    (broker, refusals)
}

#[test]
fn a_broker_keeps_and_serves_the_blobs_of_more_clients_than_it_has_descriptors() {
    let stage = Stage::new();
    let (_broker, refusals) = set_from_many(&stage, "pooled");
    assert!(refusals.is_empty(), "{refusals:?}");
    let client = Client::builder().domain(&stage.domain()).start().unwrap();
    for number in 0..SENDERS {
        let value = client.get(format!("pooled 100 {number}"), LONG).unwrap().unwrap();
        assert_eq!(value.blob().unwrap().bytes().unwrap(), [number as u8; 100]);
    }
}

#[test]
fn a_broker_refuses_blobs_that_it_cannot_copy_before_it_runs_out_of_descriptors() {
    let stage = Stage::new();
    let (_broker, refusals) = set_from_many(&stage, "custom");
    assert_eq!(refusals.len(), SENDERS - DESCRIPTORS as usize / 2);
    assert_says(&refusals[0], &["limit of 80 descriptors", "ulimit -n"]);
    let client = Client::builder().domain(&stage.domain()).start().unwrap();
    client.delete("custom 100 0", LONG).unwrap();
    assert!(client.get("custom 100 0", LONG).unwrap().is_none());
}
