//! Pooled blobs, when nothing goes wrong.

use nearwire::limits::MAX_BLOB_ALIGN_BYTES;
use nix::sys::resource::{Resource, setrlimit};

use crate::*;

#[test]
fn any_number_of_blobs_cross_with_a_payload_of_any_size_and_all_come_back() {
    let stage = Stage::new();
    let (_echo, mut worker) = (start_echo(&stage), stage.open("worker"));
    let pool = worker.pool();
    for (count, payload_bytes) in [(1, 0), (3, 5), (2, 64), (1, MIB), (1000, 0), (10_000, 128)] {
        let blobs: Vec<_> =
            (0..count).map(|number| filled(&pool, number % 300, number as u8)).collect();
        let payload: Vec<_> = (0..payload_bytes).map(|at| (at % 251) as u8).collect();
        worker.send("echo", Envelope::new("act").flag(7).blobs(&blobs), &payload).unwrap();
        let message = worker.recv_timeout(LONG).unwrap();
        assert_eq!((message.action(), message.flag()), ("act", 7));
        assert!(message.payload() == payload);
        assert!(
            payload_bytes == 0
                || payload_bytes % 64 > 0
                || message.payload().as_ptr().addr().is_multiple_of(64)
        );
        let bytes = |blobs: &[Blob]| {
            blobs.iter().map(|blob| blob.bytes().unwrap().to_vec()).collect::<Vec<_>>()
        };
        assert!(bytes(message.blobs()) == bytes(&blobs));
    }
    await_all_back(worker.domain());
}

#[test]
fn clones_slices_and_second_sends_are_the_same_memory() {
    let stage = Stage::new();
    let mut sink = stage.open("sink");
    let source = stage.spawn(|| {
        let mut source = open("source");
        let mut draft = source.pool().align(MAX_BLOB_ALIGN_BYTES).allocate(8192).unwrap();
        (0..).zip(draft.plain_slice_mut::<u32>().unwrap()).for_each(|(value, word)| *word = value);
        let blob = draft.freeze();
        source
            .send(
                "sink",
                with(&[blob.clone(), blob.slice(400..).unwrap().slice(4..8).unwrap()]),
                b"",
            )
            .unwrap();
        source.send("sink", with(&[blob]), b"").unwrap();
        assert_eq!(source.domain().blob_usage().unwrap().used_bytes, 8192);
        hear();
    });
    let (first, second) = (receive(&mut sink), receive(&mut sink));
    let address = |blob: &Blob| blob.bytes().unwrap().as_ptr().addr();
    assert_eq!(
        [&first[1], &second[0]].map(address),
        [address(&first[0]) + 404, address(&first[0])]
    );
    assert!(address(&first[0]).is_multiple_of(MAX_BLOB_ALIGN_BYTES));
    assert_says(first[1].plain::<u64>().unwrap_err(), &["u64", "4 bytes"]);
    let mut source = source;
    source.tell("");
    source.succeeds();
    drop(sink);
    std::thread::spawn(move || {
        assert_eq!(first[1].plain::<u32>().unwrap(), &101);
        assert!(second[0].plain_slice::<u32>().unwrap().iter().copied().eq(0..2048));
    })
    .join()
    .unwrap();
}

#[test]
fn large_and_small_payloads_keep_their_order_and_a_slot_may_be_cut_short_or_dropped() {
    const SIZES: [usize; 5] = [10, 3 * MIB, 0, 100_000, 2000];
    let stage = Stage::new();
    let mut sink = stage.domain().worker("sink").ring_bytes(4096).open().unwrap();
    let source = stage.spawn(|| {
        let mut source = open("source");
        let (domain, blobs) = (source.domain().clone(), [filled(&source.pool(), 9, 9)]);
        let mut sender = source.to("sink").unwrap();
        for (byte, size) in (0..100).zip(SIZES.into_iter().cycle()) {
            let envelope = with(&blobs[..usize::from(byte % 2)]);
            drop(sender.reserve(envelope, size).unwrap());
            let mut slot = sender.reserve(envelope, size + 100).unwrap();
            slot.truncate(size);
            slot.fill(byte);
            assert_eq!(slot.commit().sequence(), u64::from(byte) + 1);
        }
        drop(blobs);
        await_all_back(&domain);
    });
    for (byte, size) in (0..100).zip(SIZES.into_iter().cycle()) {
        let message = sink.recv_timeout(LONG).unwrap();
        assert!(message.payload() == vec![byte; size]);
        assert_eq!(message.blobs().len(), usize::from(byte % 2));
    }
    source.succeeds();
}

#[test]
fn two_workers_in_one_process_pass_blobs_from_many_threads() {
    let stage = Stage::new();
    let (domain, mut sink) = (stage.domain(), stage.open("sink"));
    std::thread::scope(|scope| {
        for byte in 0..4 {
            let mut source = domain.unnamed().open().unwrap();
            scope.spawn(move || {
                for size in 0..2000 {
                    let blobs = [filled(&source.pool(), size, byte)];
                    source.send("sink", with(&blobs).flag(byte.into()), b"").unwrap();
                }
            });
        }
        for _ in 0..8000 {
            let message = sink.recv_timeout(LONG).unwrap();
            assert!(
                message.blobs()[0]
                    .bytes()
                    .unwrap()
                    .iter()
                    .all(|&byte| i64::from(byte) == message.flag())
            );
        }
    });
    await_all_back(&domain);
}

#[test]
fn a_hundred_thousand_are_held_with_256_descriptors_in_few_mappings() {
    let stage = Stage::new();
    let mut sink = stage.spawn_ready(|| {
        setrlimit(Resource::RLIMIT_NOFILE, 256, 256).unwrap();
        let mut sink = open("sink");
        say("ready");
        let held: Vec<_> = (0..100_000).flat_map(|_| receive(&mut sink)).collect();
        assert!((0..).zip(&held).all(|(number, blob)| blob.plain::<u64>().unwrap() == &number));
        say("held");
        hear();
        drop(held);
        park();
    });
    let source = stage.spawn(|| {
        setrlimit(Resource::RLIMIT_NOFILE, 256, 256).unwrap();
        let mut source = open("source");
        for number in 0..100_000_u64 {
            let blobs = [source.pool().copy(&number.to_ne_bytes()).unwrap()];
            source.send("sink", with(&blobs), b"").unwrap();
        }
        await_all_back(source.domain());
    });
    sink.expect("held");
    assert!(sink.resources().segments < 40, "{:?}", sink.resources());
    sink.tell("");
    source.succeeds();
}

#[test]
fn a_pooled_blob_may_be_larger_than_4_gib() {
    const SIZE: usize = (4 << 30) + 12_345;
    let stage = Stage::new();
    let (_echo, mut worker) = (start_echo(&stage), stage.open("worker"));
    worker.domain().set_blob_budget(2 * SIZE).unwrap();
    let mut draft = worker.pool().allocate(SIZE).unwrap();
    (draft[0], draft[SIZE - 1]) = (1, 2);
    let blob = echoed(&mut worker, draft.freeze());
    assert_eq!((blob.len(), blob.bytes().unwrap()[0]), (SIZE, 1));
    assert_eq!(echoed(&mut worker, blob.slice(SIZE - 2..).unwrap()).bytes().unwrap(), [0, 2]);
}

#[test]
fn a_receiver_cannot_write_to_a_blob_or_punch_a_hole_in_it() {
    use nix::fcntl::{FallocateFlags as Flags, fallocate};
    let stage = Stage::new();
    let (_echo, mut worker) = (start_echo(&stage), stage.open("worker"));
    let blob = filled(&worker.pool(), 4096, 1);
    let blob = echoed(&mut worker, blob);
    let fd = blob.descriptor().unwrap();
    assert!(nix::unistd::write(fd, b"x").is_err() && nix::unistd::ftruncate(fd, 0).is_err());
    assert!(
        fallocate(fd, Flags::FALLOC_FL_PUNCH_HOLE | Flags::FALLOC_FL_KEEP_SIZE, 0, 4096).is_err()
    );
    assert!(memmap2::MmapOptions::new().map_raw(&fd).is_err());
}

#[test]
fn bad_requests_are_refused_with_their_cause() {
    let stage = Stage::new();
    let mut worker = stage.open("worker");
    for align in [0, 3, 8192] {
        assert_says(
            worker.pool().align(align).allocate(1).unwrap_err(),
            &["power of two up to 4096"],
        );
    }
    assert_says(worker.pool().node(999).allocate(1).unwrap_err(), &["node 999"]);
    assert_says(
        worker.pool().allocate(usize::MAX).unwrap_err(),
        &[&usize::MAX.to_string(), "budget"],
    );
    assert_eq!(worker.domain().blob_usage().unwrap().pooled_bytes, 0);
    let blob = filled(&worker.pool(), 10, 0);
    assert_says(blob.slice(5..11).unwrap_err(), &["5..11", "10 bytes"]);
    let too_many = vec![blob; nearwire::limits::MAX_BLOBS + 1];
    assert_says(worker.send("worker", with(&too_many), b"").unwrap_err(), &["limit of 1048576"]);
}

#[test]
fn a_blob_that_outlives_one_stay_in_the_rendezvous_can_be_sent_in_the_next() {
    let stage = Stage::new();
    let mut sink = Puppet::start(&stage, "sink");
    let blobs = [filled(&stage.open("maker").pool(), 64, 0)];
    for _ in 0..3 {
        stage.open("source").send("sink", with(&blobs), b"").unwrap();
        sink.ask("recv");
        sink.does("check");
    }
}

#[test]
fn a_long_chain_of_forwardings_in_one_process_unwinds_at_once_on_a_small_stack() {
    let stage = Stage::new();
    let unwind = || {
        let mut worker = stage.open("worker");
        let watched = Backing::custom("none", 0, b"", []).unwrap().watched_blob(|_| ());
        for (mut blob, hops) in [(watched, 10_000), (filled(&worker.pool(), 64, 0), 200)] {
            for _ in 0..hops {
                worker.send("worker", with(&[blob]), b"").unwrap();
                blob = receive(&mut worker).remove(0);
            }
            drop(blob);
            assert_eq!(worker.domain().blob_usage().unwrap().loans, 0);
        }
    };
    let small = std::thread::Builder::new().stack_size(256 << 10);
    std::thread::scope(|scope| small.spawn_scoped(scope, unwind).unwrap().join().unwrap());
}
