//! The ring against a model queue, and both its ends against arbitrary bytes. Seeds are fixed.

#![cfg(not(loom))]

mod latest;

use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use nearwire_numa::Placement;
use nearwire_shm::ring::{
    Addition, CONTROL_BYTES, Header, Kind, LABELS, MAX_ACTION_BYTES, Reader, Writer,
    max_payload_bytes, room_bytes,
};
use nearwire_shm::{LINE_BYTES, Segment};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// Both ends, each with a mapping of its own, and the file through which to damage them.
fn ring(lines: usize) -> (Writer, Reader, File) {
    let bytes = CONTROL_BYTES + lines * LINE_BYTES;
    let (segment, fd) = Segment::create(c"test", bytes, Placement::Interleaved, false).unwrap();
    let writer = Writer::create(segment);
    (
        writer,
        Reader::open(Segment::open(fd.as_fd(), bytes).unwrap(), None).unwrap(),
        fd.try_clone().unwrap().into(),
    )
}

/// The commit word of an empty record at this line of all that pass.
fn commit_word(line: u64) -> u64 {
    u64::from((line * LINE_BYTES as u64) as u32 | 1)
}

#[derive(Clone, Debug)]
enum Step {
    /// Reserves a share of the largest payload, and commits a share of that, or nothing.
    Write {
        reserve: f64,
        commit: Option<f64>,
        flag: i64,
        label: u16,
    },
    Read,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let share = || prop_oneof![0.0..=1.0, 0.0..0.1, Just(0.0), Just(1.0)];
    let write = (
        share(),
        prop::option::weighted(0.9, prop_oneof![share(), Just(1.0)]),
        (any::<i64>(), 0..LABELS as u16),
    )
        .prop_map(|(reserve, commit, (flag, label))| Step::Write {
            reserve,
            commit,
            flag,
            label,
        });
    vec(prop_oneof![write, Just(Step::Read)], 0..400)
}

fn share_of(share: f64, bytes: usize) -> usize {
    (share * bytes as f64) as usize
}

/// Fills a payload with words that will look like a commit word when so many more lines have passed.
fn forge(payload: &mut [u8], first_line: u64, later_lines: u64) {
    let skipped = payload.as_ptr().addr() % LINE_BYTES;
    let first_line = first_line + u64::from(skipped == 0) + later_lines;
    for (at, byte) in (skipped..).zip(payload) {
        *byte = commit_word(first_line + (at / LINE_BYTES) as u64).to_ne_bytes()[at % 8];
    }
}

/// The writer's position, in lines.
fn written_lines(file: &File) -> u64 {
    let mut word = [0; 8];
    file.read_exact_at(&mut word, 128).unwrap();
    u64::from_ne_bytes(word) / LINE_BYTES as u64
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 512, failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_ring_is_a_queue_even_when_payloads_look_like_records(lines in 5..40_usize, steps in steps()) {
        let (mut writer, mut reader, file) = ring(lines);
        let limit = max_payload_bytes(writer.segment().size_bytes());
        let mut model = VecDeque::new();
        for step in steps {
            match step {
                Step::Write { reserve, commit, flag, label } => {
                    let bytes = share_of(reserve, limit);
                    if !writer.make_room(bytes).unwrap() {
                        // An empty ring has room once the reader has passed a jump.
                        prop_assert!(!model.is_empty() || reader.peek() == Ok(None) && writer.make_room(bytes).unwrap());
                        continue;
                    }
                    let kind = if flag % 2 == 0 { Kind::Message } else { Kind::Definition };
                    let header = Header { kind, label, flag };
                    let mut reservation = writer.reserve(header, "", bytes);
                    let alignment = if bytes > 0 && bytes.is_multiple_of(64) { 64 } else { 32 };
                    prop_assert!(reservation.payload_mut().as_ptr().addr().is_multiple_of(alignment));
                    // A lap ends at a jump, so it may be short of the whole ring.
                    let later_lines = [0, lines, lines - 1, lines - 2][label as usize % 4];
                    forge(reservation.payload_mut(), written_lines(&file), later_lines as u64);
                    if let Some(share) = commit {
                        reservation.truncate(share_of(share, bytes));
                        model.push_back((header, reservation.payload_mut().to_vec()));
                        reservation.commit();
                    }
                }
                Step::Read => {
                    let read = reader.peek().unwrap().map(|header| (header, reader.payload().to_vec()));
                    prop_assert_eq!(read, model.pop_front());
                    reader.release();
                }
            }
            prop_assert_eq!(reader.audit(), Ok(()));
        }
    }

    #[test]
    fn a_copied_payload_arrives_whole(payload in vec(any::<u8>(), 0..100), action in "[a-z]{0,2}") {
        let (mut writer, mut reader, _) = ring(9);
        prop_assert!(writer.make_room(payload.len()).unwrap());
        writer.reserve(Header::default(), &*action, payload.len()).send(&payload);
        prop_assert_eq!(reader.peek_message(), Some(true));
        prop_assert_eq!((reader.action(), reader.payload()), (&*action, &*payload));
    }

    #[test]
    fn the_reader_stays_inside_the_ring_whatever_it_holds(
        lines in 5..20_usize,
        // Random words would never bear the stamp, so they get it, and some are nearly sound.
        heads in vec((prop_oneof![any::<u32>(), 0..1500_u32], prop_oneof![any::<u64>(), (0..9_u64, 0..2_u64, prop_oneof![0..14_u64, 0..256_u64]).prop_map(|(kind, gap, action_bytes)| gap << 31 | kind << 8 | action_bytes)], prop_oneof![any::<u64>(), (0..80_u64).prop_map(|target| target << 5)]), 1..60),
        noise in vec(any::<u8>(), 20 * LINE_BYTES),
    ) {
        let (_, mut reader, file) = ring(lines);
        file.write_all_at(&noise[..lines * LINE_BYTES], CONTROL_BYTES as u64).unwrap();
        let base = reader.payload().as_ptr().addr() - CONTROL_BYTES;
        for (length, shape, tag) in heads {
            let mut read = [0; 8];
            file.read_exact_at(&mut read, 256).unwrap();
            let line = u64::from_ne_bytes(read) / LINE_BYTES as u64;
            let offset = reader.payload().as_ptr().addr() - base;
            prop_assert!(offset + LINE_BYTES <= reader.segment().size_bytes());
            let head = [commit_word(line) | u64::from(length) << 32, 0, shape, tag].map(u64::to_ne_bytes).concat();
            file.write_all_at(&head, offset as u64).unwrap();

            if let Ok(Some(_)) = reader.peek() {
                let range = reader.payload().as_ptr_range();
                prop_assert!(range.start.addr() > base + CONTROL_BYTES);
                prop_assert!(range.end.addr() <= base + reader.segment().size_bytes());
                reader.release();
            }
            prop_assert!(reader.payload().is_empty());
            prop_assert!(str::from_utf8(reader.action().as_bytes()).is_ok());
        }
    }

    #[test]
    fn the_writer_stays_inside_the_ring_whatever_the_reader_claims(
        lines in 5..20_usize,
        claims in vec((prop_oneof![any::<u64>(), 0..4000_u64, (0..60_u64).prop_map(|line| line * 64)], 0.0..=1.0), 1..100),
    ) {
        let (mut writer, _, file) = ring(lines);
        let size_bytes = writer.segment().size_bytes();
        let base = writer.reserve(Header::default(), "", 1).payload_mut().as_ptr().addr() - CONTROL_BYTES - 32;
        for (read, share) in claims {
            file.write_all_at(&read.to_ne_bytes().repeat(2), 256).unwrap();
            let bytes = share_of(share, max_payload_bytes(size_bytes));
            if matches!(writer.ask_for_room(bytes), Ok(true)) {
                let mut reservation = writer.reserve(Header::default(), "", bytes);
                prop_assert!(reservation.payload_mut().as_ptr_range().end.addr() <= base + size_bytes);
                reservation.commit();
            }
        }
    }
}

/// Each byte differs from its neighbours, and one character of it is `odd`.
fn action_with(bytes: usize, odd: char, odd_at: usize) -> String {
    let mut action: String = ('!'..='~').cycle().skip(bytes).take(bytes - odd.len_utf8()).collect();
    action.insert(odd_at, odd);
    action
}

#[test]
fn an_action_of_any_length_arrives_beside_its_payload_whatever_the_ring_held_before() {
    let (mut writer, mut reader, _) = ring(40);
    for bytes in 2..=MAX_ACTION_BYTES {
        for (odd_at, odd) in (0..bytes - 1).flat_map(|at| [(at, '\0'), (at, 'é')]) {
            let (action, payload) = (action_with(bytes, odd, odd_at), vec![0xff; odd_at]);
            while !writer.make_room(room_bytes(&action, payload.len())).unwrap() {
                assert_eq!(reader.peek(), Ok(None));
            }
            writer.reserve(Header::default(), &*action, payload.len()).send(&payload);
            // Only a jump needs the slow way.
            assert!(
                reader.peek_message() == Some(true) || reader.peek() == Ok(Some(Header::default()))
            );
            assert_eq!((reader.action(), reader.payload()), (&*action, &*payload));
            assert!(
                reader
                    .payload()
                    .as_ptr()
                    .addr()
                    .is_multiple_of(if odd_at % 64 == 0 && odd_at > 0 { 64 } else { 32 })
            );
            assert_eq!(reader.action_with_nul(), [action.as_bytes(), b"\0"].concat());
            reader.release();
        }
    }
}

#[test]
fn an_action_with_a_wrong_byte_anywhere_is_refused() {
    const TEXT_OFFSET: usize = CONTROL_BYTES + 20;
    for bytes in 1..=MAX_ACTION_BYTES {
        let (mut writer, mut reader, file) = ring(16);
        writer.reserve(Header::default(), &*"a".repeat(bytes), 0).commit();
        for at in 0..bytes {
            file.write_all_at(&[0xc3], (TEXT_OFFSET + at) as u64).unwrap();
            assert_eq!(
                (reader.peek_message(), reader.action()),
                (Some(false), ""),
                "byte {at} of {bytes}"
            );
            assert!(reader.peek().is_err());
            file.write_all_at(b"a", (TEXT_OFFSET + at) as u64).unwrap();
        }
        assert_eq!(reader.peek_message(), Some(true));
        // The reader has a copy, which the writer cannot spoil.
        file.write_all_at(&[0xff], TEXT_OFFSET as u64).unwrap();
        assert_eq!(reader.action(), "a".repeat(bytes));
    }
}

#[test]
fn going_on_to_a_message_finishes_and_frees_the_one_before() {
    let (mut writer, mut reader, _) = ring(16);
    for action in ["first", "the second, which is long"] {
        writer.reserve(Header::default(), action, 3).send(b"abc");
    }
    assert_eq!(reader.peek_message(), Some(true));
    assert_eq!(reader.go_on_to_message(1), Some(true));
    assert_eq!(
        (reader.action(), writer.finished(), reader.position()),
        ("the second, which is long", 1, 64)
    );
    assert_ne!(reader.go_on_to_message(2), Some(true));
    assert_eq!((reader.payload(), writer.finished(), reader.position()), (&[][..], 2, 192));
}

#[test]
fn a_writer_is_asked_to_ring_only_after_a_promise_to_poll_is_taken_back() {
    let (mut writer, mut reader, _) = ring(8);
    let mut send = || {
        assert!(writer.make_room(0).unwrap());
        writer.reserve(Header::default(), "", 0).commit();
        writer.announce()
    };
    reader.promise_to_poll();
    assert_eq!([send(), send()], [None, None]);
    reader.go_quiet(1);
    assert_eq!([send(), send()], [Some(1), None]);
}

#[test]
fn a_payload_that_can_never_fit_is_refused() {
    let (mut writer, ..) = ring(16);
    let most_bytes = max_payload_bytes(writer.segment().size_bytes());
    let refusal = writer.make_room(most_bytes + 1).unwrap_err();
    assert!(matches!(refusal, nearwire_shm::Error::TooLarge(bytes) if bytes == most_bytes + 1));
    assert!(writer.make_room(most_bytes).unwrap());
}

#[test]
fn an_addition_crosses_with_its_record_and_changes_nothing_else() {
    let additions = [
        (31, Some(Addition::Skip(4095))),
        (0, None),
        (LABELS as u16 - 1, Some(Addition::Postmark([u64::MAX, 7]))),
        (0, Some(Addition::Skip(1))),
    ];
    for action in ["", "twelve bytes", "an action that is longer than a head"] {
        for payload_bytes in [0, 1, 32, 33, 64, 100] {
            let (mut writer, mut reader, _) = ring(32);
            for (label, addition) in additions {
                let (header, payload) =
                    (Header { label, ..Header::default() }, vec![9; payload_bytes]);
                let mut reservation = match addition {
                    Some(Addition::Postmark(_)) => {
                        writer.reserve_postmarked(header, action.into(), payload_bytes)
                    }
                    _ => writer.reserve(header, action, payload_bytes),
                };
                match addition {
                    Some(Addition::Postmark(words)) => reservation.set_postmark(words),
                    Some(Addition::Skip(skip)) => reservation.set_skip(skip),
                    None => {}
                }
                reservation.send(&payload);
                assert_eq!(reader.peek_message(), Some(addition.is_none()));
                assert_eq!(reader.peek_message_with_addition(), addition.is_some());
                assert_eq!(reader.peek(), Ok(Some(header)));
                assert_eq!(
                    (reader.addition(), reader.action(), reader.payload()),
                    (addition, action, &payload[..])
                );
                assert!(payload_bytes != 64 || reader.payload().as_ptr().addr() % LINE_BYTES == 0);
                reader.release();
            }
        }
    }
}
