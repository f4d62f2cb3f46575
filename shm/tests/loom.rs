//! The production rings, doorbell and ledger, under every interleaving and memory order that loom knows.
//!
//! Run with `RUSTFLAGS="--cfg loom"`. A lost wake-up shows as a deadlock, and a payload that is
//! read and written at once as a race.

#![cfg(loom)]

use loom::sync::Arc;
use loom::sync::atomic::AtomicBool;
use loom::sync::atomic::Ordering::Relaxed;
use loom::thread;
use nearwire_shm::doorbell::{self, Button, Doorbell, Woken};
use nearwire_shm::ledger::{self, Borrower, Lender, News};
use nearwire_shm::ring::{CONTROL_BYTES, Header, Reader, Writer};
use nearwire_shm::{LINE_BYTES, Segment, lossy};

fn ring(lines: usize) -> (Writer, Reader) {
    let segment = Segment::model(CONTROL_BYTES + lines * LINE_BYTES);
    (Writer::create(segment.clone()), Reader::open(segment).unwrap())
}

fn doorbell() -> (Doorbell, Button) {
    let doorbell = Doorbell::create(Segment::model(doorbell::SEGMENT_BYTES));
    let button = doorbell.button();
    (doorbell, button)
}

fn write(writer: &mut Writer, flag: u8, bytes: usize) {
    while !writer.make_room(bytes).unwrap() {
        thread::yield_now();
    }
    let mut reservation = writer.reserve(bytes);
    reservation.payload_mut().fill(flag);
    reservation.commit(Header { flag: flag.into(), action: flag.into(), ..Header::default() });
}

/// Takes the next record, if there is one, and gives its flag and length.
fn try_read(reader: &mut Reader) -> Option<(u8, usize)> {
    let header = reader.peek().unwrap()?;
    let (flag, bytes) = (header.flag as u8, reader.payload().len());
    assert!(header.action == flag.into() && reader.payload().iter().all(|&byte| byte == flag));
    reader.release();
    Some((flag, bytes))
}

fn stream(lines: usize, sizes: &'static [usize]) {
    loom::model(move || {
        let (mut writer, mut reader) = ring(lines);
        thread::spawn(move || {
            (1..).zip(sizes).for_each(|(flag, &size)| write(&mut writer, flag, size))
        });
        for (flag, &size) in (1..).zip(sizes) {
            while !reader.is_ready()
                || try_read(&mut reader).inspect(|&read| assert_eq!(read, (flag, size))).is_none()
            {
                thread::yield_now();
            }
        }
    });
}

#[test]
fn a_line_is_reused_only_after_its_release() {
    stream(2, &[8, 8, 8]);
}

#[test]
fn a_record_that_would_pass_the_end_follows_padding() {
    stream(4, &[8, 96, 96]);
}

/// Commits a record, and rings as a sender does.
fn send(writer: &mut Writer, button: &Button, woken: &mut Woken, flag: u8) -> bool {
    write(writer, flag, 8);
    writer.announce().is_some_and(|bit| button.ring(bit, woken))
}

/// Receives `count` records as an inbox does: it polls only rings whose bit it has seen.
fn receive(
    doorbell: &mut Doorbell,
    readers: &mut [Reader],
    mut is_active: Vec<bool>,
    mut count: usize,
) {
    while count > 0 {
        doorbell.take(|bit| is_active[usize::from(bit)] = true);
        for (bit, reader) in readers.iter_mut().enumerate() {
            while is_active[bit] && count > 0 {
                match try_read(reader) {
                    Some(_) => count -= 1,
                    None => is_active[bit] = !reader.go_quiet(bit as u16),
                }
            }
        }
        if count > 0 {
            doorbell.sleep(None, || false);
        }
    }
}

/// For models whose threads loop, and so have too many interleavings to try them all.
fn model_with_few_preemptions(model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(model);
}

#[test]
fn a_receiver_that_falls_asleep_is_woken_for_each_record() {
    model_with_few_preemptions(|| {
        let ((mut writer, reader), (mut doorbell, button)) = (ring(2), doorbell());
        thread::spawn(move || {
            let mut woken = Woken::default();
            assert!(
                !send(&mut writer, &button, &mut woken, 1)
                    && !send(&mut writer, &button, &mut woken, 2)
            );
        });
        receive(&mut doorbell, &mut [reader], vec![true], 2);
    });
}

#[test]
fn two_senders_whose_bits_share_a_word_are_both_heard() {
    model_with_few_preemptions(|| {
        let (mut doorbell, _) = doorbell();
        let mut readers = [0, 1].map(|bit| {
            let ((mut writer, mut reader), button) = (ring(2), doorbell.button());
            assert!(reader.go_quiet(bit));
            thread::spawn(move || send(&mut writer, &button, &mut Woken::default(), 1));
            reader
        });
        receive(&mut doorbell, &mut readers, vec![false; 2], 2);
    });
}

#[test]
fn an_armed_descriptor_is_signalled_for_a_record_that_it_missed() {
    loom::model(|| {
        let ((mut writer, mut reader), (mut doorbell, button)) = (ring(2), doorbell());
        let sender = thread::spawn(move || send(&mut writer, &button, &mut Woken::default(), 1));
        let is_idle = reader.go_quiet(0) && doorbell.arm_descriptor();
        assert!(sender.join().unwrap() || !is_idle);
    });
}

#[test]
fn work_from_another_thread_ends_a_sleep() {
    loom::model(|| {
        let (mut doorbell, button) = doorbell();
        let has_work = Arc::new(AtomicBool::new(false));
        let flag = has_work.clone();
        thread::spawn(move || {
            // Relaxed, here and below: the futex must order them.
            flag.store(true, Relaxed);
            button.wake();
        });
        while !has_work.load(Relaxed) {
            doorbell.sleep(None, || has_work.load(Relaxed));
        }
    });
}

#[test]
fn a_writer_that_asks_for_room_finds_it_or_is_owed_a_wake_up() {
    loom::model(|| {
        let (mut writer, mut reader) = ring(2);
        (1..=2).for_each(|flag| write(&mut writer, flag, 8));
        let asking = thread::spawn(move || writer.ask_for_room(8).unwrap());
        while try_read(&mut reader).is_some() {}
        assert!(reader.go_quiet(0));
        let is_owed = reader.owes_wake_up();
        assert!(asking.join().unwrap() || is_owed);
    });
}

#[test]
fn an_audit_never_blames_a_sound_writer() {
    loom::model(|| {
        let (mut writer, reader) = ring(2);
        thread::spawn(move || write(&mut writer, 1, 8));
        assert_eq!(reader.audit(), Ok(()));
    });
}

#[test]
fn a_blob_is_rewritten_only_after_its_return_and_no_entry_is_lost() {
    model_with_few_preemptions(|| {
        let segment = Segment::model(ledger::segment_bytes(4));
        let mut lender = Lender::create(segment.clone());
        let borrower = Arc::new(Borrower::open(segment).unwrap());
        let blobs = [0, 1].map(|loan| {
            let (blob, borrower) = (Arc::new(loom::cell::UnsafeCell::new(())), borrower.clone());
            let borrowed = blob.clone();
            thread::spawn(move || {
                borrowed.with(|_| ());
                borrower.tell(loan, News::Returned);
            });
            blob
        });
        let mut back = [0, 1].map(|_| {
            loop {
                match lender.take() {
                    Some((loan, _)) => break blobs[loan as usize].with_mut(|_| loan),
                    None => thread::yield_now(),
                }
            }
        });
        back.sort_unstable();
        assert_eq!(back, [0, 1]);
    });
}

fn lossy_ring() -> (lossy::Writer, lossy::Reader) {
    let layout = lossy::Layout::new(1, 0, 16);
    let segment = Segment::model(layout.segment_bytes());
    (lossy::Writer::create(segment.clone(), layout), lossy::Reader::open(segment, layout).unwrap())
}

#[test]
fn a_lossy_message_is_never_torn_and_is_either_taken_or_revoked() {
    model_with_few_preemptions(|| {
        let (mut writer, mut reader) = lossy_ring();
        writer.write(1, 1, &[1; 16]);
        let writing = thread::spawn(move || {
            let is_revoked = writer.revoke(1);
            writer.write(2, 2, &[2; 16]);
            is_revoked
        });
        let mut buffer = [0; LINE_BYTES];
        let taken =
            reader.take(&mut buffer).map(|lossy::Taken { sequence, flag, note, body_bytes }| {
                assert_eq!(
                    (flag as u64, u64::from(note), &buffer[..body_bytes]),
                    (sequence, sequence, &[sequence as u8; 16][..])
                );
                sequence
            });
        assert_eq!(writing.join().unwrap(), taken != Some(1));
    });
}

#[test]
fn a_lossy_message_that_is_overwritten_while_it_is_copied_is_not_taken() {
    model_with_few_preemptions(|| {
        let (mut writer, mut reader) = lossy_ring();
        writer.write(1, 1, &[1; 16]);
        thread::spawn(move || writer.write(2, 2, &[2; 16]));
        let mut buffer = [0; LINE_BYTES];
        if let Some(lossy::Taken { sequence, flag, .. }) = reader.take(&mut buffer) {
            assert_eq!((flag as u64, &buffer[..16]), (sequence, &[sequence as u8; 16][..]));
        }
    });
}

#[test]
fn exactly_one_side_sees_to_a_lossy_message_that_races_with_a_rest() {
    loom::model(|| {
        let (mut writer, mut reader) = lossy_ring();
        assert!(writer.announce());
        let writing = thread::spawn(move || {
            writer.write(0, 0, &[]);
            writer.announce()
        });
        let is_resting = reader.rest();
        assert_eq!(writing.join().unwrap(), is_resting);
    });
}
