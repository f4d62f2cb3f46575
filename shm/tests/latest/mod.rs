//! The table of the latest messages, against a model and against a busy writer.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nearwire_numa::Placement;
use nearwire_shm::Segment;
use nearwire_shm::latest::{Found, Full, Limits, Reader, Taken, Writer};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const LIMITS: Limits = Limits { actions: 2000, body_bytes: 4096 };

fn table(bytes: usize) -> (Writer, Reader) {
    let (segment, fd) =
        Segment::create_growing(c"test", bytes, Placement::Interleaved, false).unwrap();
    let writer = Writer::create(segment, LIMITS).unwrap();
    (writer, Reader::open(Segment::open_lazily(fd.as_fd(), bytes).unwrap(), LIMITS).unwrap())
}

/// Each message's bytes follow from its sequence number.
fn write(writer: &mut Writer, action: u32, bytes: usize) {
    writer.make_room(action, bytes).unwrap();
    let sequence = writer.sequence() + 1;
    writer.write(action, (7, [sequence; 3]), &body(sequence, bytes), false);
}

fn body(sequence: u64, bytes: usize) -> Vec<u8> {
    (0..bytes).map(|at| (sequence as usize + at) as u8).collect()
}

fn take(reader: &mut Reader) -> Option<Taken> {
    let mut buffer = [0; LIMITS.body_bytes];
    let Found::Message(taken) = reader.take(&mut buffer).unwrap()? else {
        panic!("a message was lost");
    };
    assert_eq!((taken.note, taken.words), (7, [taken.sequence; 3]));
    assert_eq!(buffer[..taken.body_bytes], body(taken.sequence, taken.body_bytes));
    Some(taken)
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn each_message_that_is_taken_is_the_latest_of_its_action_and_none_is_left(
        actions in 1..LIMITS.actions as u32,
        bursts in prop::collection::vec((any::<u32>(), 0..1500u32, 0..40usize, 0..300usize), 1..6),
    ) {
        let (mut writer, mut reader) = table(16 << 20);
        for number in 0..actions {
            assert_eq!(writer.add_action(&number.to_string()).unwrap(), number);
        }
        // For each action that has changed: its latest message, and how many that has replaced.
        let mut unread = BTreeMap::<u32, (u64, u64)>::new();
        let last = (0, 0, 0, usize::MAX);
        for (stride, writes, bytes, takes) in bursts.into_iter().chain([last]) {
            for step in 0..writes {
                let action = step.wrapping_mul(stride) % actions;
                write(&mut writer, action, bytes + step as usize % 50);
                let missed = unread.get(&action).map_or(0, |(_, missed)| missed + 1);
                unread.insert(action, (writer.sequence(), missed));
            }
            for taken in std::iter::from_fn(|| take(&mut reader)).take(takes) {
                assert_eq!(unread.remove(&taken.action), Some((taken.sequence, taken.missed)));
            }
        }
        assert!(unread.is_empty() && reader.rest());
    }
}

#[test]
fn an_action_that_changes_before_each_take_still_gets_its_turn() {
    let (mut writer, mut reader) = table(1 << 20);
    for action in 0..10 {
        writer.add_action("").unwrap();
        write(&mut writer, action, 8);
    }
    let mut turns = [0; 10];
    for step in 0..100 {
        write(&mut writer, 1 + step % 9, 8);
        write(&mut writer, 0, 8);
        turns[take(&mut reader).unwrap().action as usize] += 1;
    }
    assert!(turns.iter().all(|&turns| turns >= 5), "{turns:?}");
}

#[test]
fn a_writer_that_is_busy_with_one_action_does_not_starve_the_reader() {
    let (mut writer, mut reader) = table(1 << 20);
    let (is_over, deadline) = (AtomicBool::new(false), Instant::now() + Duration::from_secs(60));
    let bodies = [[1; LIMITS.body_bytes], [2; LIMITS.body_bytes], [3; LIMITS.body_bytes]];
    writer.add_action("frame").unwrap();
    writer.make_room(0, LIMITS.body_bytes).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) && Instant::now() < deadline {
                for body in &bodies {
                    writer.write(0, (body[0].into(), [0; 3]), body, false);
                }
            }
        });
        let (mut buffer, mut count) = ([0; LIMITS.body_bytes], 0);
        while count < 50 {
            assert!(Instant::now() < deadline, "only {count} messages came");
            if let Some(Found::Message(taken)) = reader.take(&mut buffer).unwrap() {
                assert_eq!(buffer, [taken.note as u8; LIMITS.body_bytes]);
                count += 1;
            }
        }
        is_over.store(true, Relaxed);
    });
}

#[test]
fn a_full_table_says_so_and_keeps_what_it_has() {
    let (mut writer, mut reader) = table(16 << 10);
    writer.add_action("kept").unwrap();
    write(&mut writer, 0, 100);
    assert!(matches!(writer.make_room(0, LIMITS.body_bytes), Err(Full::Segment)));
    writer.refuse(1);
    assert_eq!(reader.take(&mut [0; LIMITS.body_bytes]), Ok(Some(Found::Lost(1))));
    assert_eq!(take(&mut reader).map(|taken| taken.body_bytes), Some(100));
    assert_eq!(reader.action(0), "kept");
}
