//! The production rings, doorbell, ledger and biased lock, under every interleaving and memory order that loom knows.
//!
//! Run with `RUSTFLAGS="--cfg loom"`. A lost wake-up shows as a deadlock, and a payload that is
//! read and written at once as a race.

#![cfg(loom)]

use loom::sync::Arc;
use loom::sync::atomic::AtomicBool;
use loom::sync::atomic::Ordering::Relaxed;
use loom::thread;
use nearwire_shm::biased::{Owner, Visit};
use nearwire_shm::doorbell::{self, Button, Doorbell, Woken};
use nearwire_shm::ledger::{self, Borrower, Lender, News};
use nearwire_shm::ring::{CONTROL_BYTES, Header, Reader, Reservation, Writer, shared};
use nearwire_shm::{LINE_BYTES, ReadOnly, Segment, latest, lossy};

fn ring(lines: usize) -> (Writer, Reader) {
    growing_ring(lines, lines)
}

fn segment_bytes(lines: usize) -> usize {
    CONTROL_BYTES + lines * LINE_BYTES
}

fn growing_ring(first_lines: usize, lines: usize) -> (Writer, Reader) {
    let segment = Segment::growing_model(segment_bytes(lines), segment_bytes(first_lines));
    (Writer::create(segment.clone()), Reader::open(segment, None).unwrap())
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
    commit(writer.reserve(header(flag), "", bytes), flag);
}

fn commit(mut reservation: Reservation<'_>, flag: u8) {
    reservation.payload_mut().fill(flag);
    reservation.commit();
}

fn header(flag: u8) -> Header {
    Header { flag: flag.into(), label: flag.into(), ..Header::default() }
}

/// Takes the next record, if there is one, and gives its flag and length.
fn try_read(reader: &mut Reader) -> Option<(u8, usize)> {
    let header = reader.peek().unwrap()?;
    let (flag, bytes) = (header.flag as u8, reader.payload().len());
    assert!(header.label == flag.into() && reader.payload().iter().all(|&byte| byte == flag));
    reader.release();
    Some((flag, bytes))
}

/// Waits for the next record.
fn expect(reader: &mut Reader, flag: u8, bytes: usize) {
    loop {
        // `is_ready` comes first, as in an inbox. It also keeps loom from trying old commit words for ever.
        if reader.is_ready()
            && let Some(read) = try_read(reader)
        {
            return assert_eq!(read, (flag, bytes));
        }
        thread::yield_now();
    }
}

/// The records of the first sizes are written before the two threads part.
fn stream(lines: usize, first_sizes: &'static [usize], sizes: &'static [usize]) {
    model_with_few_preemptions(move || {
        let (mut writer, mut reader) = ring(lines);
        let mut records = (1..).zip(first_sizes.iter().chain(sizes));
        let expected = records.clone();
        for (flag, &size) in records.by_ref().take(first_sizes.len()) {
            write(&mut writer, flag, size);
        }
        thread::spawn(move || records.for_each(|(flag, &size)| write(&mut writer, flag, size)));
        expected.for_each(|(flag, &size)| expect(&mut reader, flag, size));
    });
}

#[test]
fn a_line_is_reused_only_after_its_release() {
    stream(5, &[8; 4], &[8, 8]);
}

#[test]
fn a_record_that_would_pass_the_end_follows_a_jump() {
    stream(7, &[8, 96, 96], &[96]);
}

#[test]
fn a_ring_grows_by_a_jump_past_a_reader_that_is_in_its_way() {
    model_with_few_preemptions(|| {
        let (mut writer, mut reader) = growing_ring(5, 12);
        for flag in 1..=4 {
            write(&mut writer, flag, 8);
            if flag < 4 {
                expect(&mut reader, flag, 8);
            }
        }
        (5..=6).for_each(|flag| write(&mut writer, flag, 8));
        // The writer is in its second lap, and one line short of the reader.
        thread::spawn(move || {
            for flag in 7..=8 {
                assert!(writer.make_room(8).unwrap());
                commit(writer.reserve(header(flag), "", 8), flag);
            }
        });
        (4..=8).for_each(|flag| expect(&mut reader, flag, 8));
    });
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
fn model_with_few_preemptions(model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(model);
}

#[test]
fn a_receiver_that_falls_asleep_is_woken_for_each_record() {
    model_with_few_preemptions(|| {
        let ((mut writer, reader), (mut doorbell, button)) = (ring(5), doorbell());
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
            let ((mut writer, mut reader), button) = (ring(5), doorbell.button());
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
        let ((mut writer, mut reader), (mut doorbell, button)) = (ring(5), doorbell());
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
        let (mut writer, mut reader) = ring(5);
        (1..=4).for_each(|flag| write(&mut writer, flag, 8));
        let asking = thread::spawn(move || writer.ask_for_room(8).unwrap());
        while try_read(&mut reader).is_some() {}
        // A writer that has found room may have put a jump there.
        reader.go_quiet(0);
        let is_owed = reader.owes_wake_up();
        assert!(asking.join().unwrap() || is_owed);
    });
}

#[test]
fn an_audit_never_blames_a_sound_writer() {
    loom::model(|| {
        let (mut writer, reader) = ring(5);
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

/// A table with one action, which has room for a body of a word.
fn table() -> (latest::Writer, latest::Reader) {
    let limits = latest::Limits { actions: 1, body_bytes: 8 };
    let segment = Segment::model(latest::CONTROL_BYTES + 4 * LINE_BYTES);
    let mut writer = latest::Writer::create(segment.clone(), limits).unwrap();
    writer.add_action("").unwrap();
    writer.make_room(0, 8).unwrap();
    (writer, latest::Reader::open(segment, limits).unwrap())
}

fn write_latest(writer: &mut latest::Writer, has_loans: bool) -> latest::MessageId {
    let sequence = writer.sequence() + 1;
    writer.write(0, (sequence as u32, [0; 3]), &sequence.to_le_bytes(), has_loans)
}

/// Gives the sequence number of a message, which must be whole.
fn take_latest(reader: &mut latest::Reader) -> Option<u64> {
    let mut buffer = [0; 8];
    let latest::Found::Message(taken) = reader.take(&mut buffer).unwrap()? else {
        panic!("a message was lost");
    };
    assert_eq!([taken.note.into(), u64::from_le_bytes(buffer)], [taken.sequence; 2]);
    Some(taken.sequence)
}

#[test]
fn a_latest_message_is_never_torn_and_the_last_is_never_missed() {
    model_with_few_preemptions(|| {
        let (mut writer, mut reader) = table();
        write_latest(&mut writer, false);
        let writing = thread::spawn(move || {
            write_latest(&mut writer, false);
            write_latest(&mut writer, false);
        });
        let first = take_latest(&mut reader);
        writing.join().unwrap();
        assert_eq!(take_latest(&mut reader).or(first), Some(3));
    });
}

#[test]
fn the_loans_of_a_replaced_message_are_either_taken_or_revoked() {
    model_with_few_preemptions(|| {
        let (mut writer, mut reader) = table();
        let first = write_latest(&mut writer, true);
        let writing = thread::spawn(move || {
            write_latest(&mut writer, false);
            writer.revoker().revoke(first)
        });
        let taken = take_latest(&mut reader);
        assert_eq!(writing.join().unwrap(), taken != Some(1));
    });
}

#[test]
fn exactly_one_side_sees_to_a_latest_message_that_races_with_a_rest() {
    loom::model(|| {
        let (mut writer, mut reader) = table();
        assert!(writer.announce());
        let writing = thread::spawn(move || {
            write_latest(&mut writer, false);
            writer.announce()
        });
        let is_resting = reader.rest();
        assert_eq!(writing.join().unwrap(), is_resting);
    });
}

/// A shared ring of six lines, with the writing ends of its readers' own rings.
struct Group {
    writer: shared::Writer,
    seats: Vec<shared::Seat>,
    own: Vec<Writer>,
}

impl Group {
    fn new<const READERS: usize>() -> (Self, [Reader; READERS]) {
        let records = Segment::model(segment_bytes(6));
        let signals = Segment::model(shared::SIGNAL_BYTES);
        let writer = shared::Writer::create(records.clone(), signals.clone());
        let view = std::sync::Arc::new(shared::View::open(ReadOnly(records), signals).unwrap());
        let mut group = Self { writer, seats: Vec::new(), own: Vec::new() };
        let readers = [(); READERS].map(|()| {
            let segment = Segment::model(segment_bytes(5));
            let own = Writer::create(segment.clone());
            group.seats.push(group.writer.add_seat(&own));
            group.own.push(own);
            Reader::open(segment, Some(view.clone())).unwrap()
        });
        (group, readers)
    }

    fn join(&mut self) {
        for own in &mut self.own {
            assert!(own.make_room(0).unwrap());
            self.writer.join(own);
        }
    }

    /// Returns false if there is no room.
    fn try_write(&mut self, flag: u8) -> bool {
        if !self.writer.has_room(8) {
            let positions = self.seats.iter_mut().map(|seat| seat.position(&self.writer).unwrap());
            let slowest = positions.min().unwrap();
            if !self.writer.make_room(slowest, 8).unwrap() {
                return false;
            }
        }
        commit(self.writer.reserve(header(flag), "", 8), flag);
        true
    }

    /// The doorbell bits to ring.
    fn announce(&mut self) -> Vec<u16> {
        let seats = if self.writer.announce() { &mut self.seats[..] } else { &mut [] };
        seats.iter_mut().filter_map(|seat| self.writer.look_at(seat)).collect()
    }
}

#[test]
fn a_shared_line_is_reused_only_after_both_readers_have_released_it() {
    model_with_few_preemptions(|| {
        let (mut group, readers) = Group::new::<2>();
        group.join();
        assert!((1..=4).all(|flag| group.try_write(flag)));
        let readers = readers.map(|mut reader| {
            thread::spawn(move || {
                (1..=3).for_each(|flag| expect(&mut reader, flag, 8));
                reader
            })
        });
        let is_written = group.try_write(5);
        let readers = readers.map(|reader| reader.join().unwrap());
        assert!(is_written || group.try_write(5));
        for mut reader in readers {
            (4..=5).for_each(|flag| expect(&mut reader, flag, 8));
        }
    });
}

#[test]
fn joins_and_leaves_keep_shared_and_own_records_in_one_order() {
    model_with_few_preemptions(|| {
        let (mut group, [mut reader]) = Group::new();
        thread::spawn(move || {
            group.join();
            assert!(group.try_write(1));
            group.writer.leave();
            write(&mut group.own[0], 2, 8);
            group.join();
            assert!(group.try_write(3));
        });
        (1..=3).for_each(|flag| expect(&mut reader, flag, 8));
    });
}

#[test]
fn each_reader_that_goes_quiet_sees_a_shared_record_or_is_rung_for_it() {
    model_with_few_preemptions(|| {
        let (mut group, mut readers) = Group::new::<2>();
        group.join();
        assert!(readers.iter_mut().all(|reader| try_read(reader).is_none()));
        // From here on, only a change of the count makes the writer look at its seats.
        assert_eq!(group.announce(), []);
        let mut bits = 0..;
        let readers = readers.map(|mut reader| {
            let bit = bits.next().unwrap();
            (bit, thread::spawn(move || reader.go_quiet(bit)))
        });
        assert!(group.try_write(1));
        let rung = group.announce();
        for (bit, reader) in readers {
            let is_quiet = reader.join().unwrap();
            assert!(!is_quiet || rung.contains(&bit));
        }
    });
}

#[test]
fn a_shared_writer_that_asks_for_room_finds_it_or_is_owed_a_wake_up() {
    loom::model(|| {
        let (mut group, [mut reader]) = Group::new();
        group.join();
        assert!((1..=4).all(|flag| group.try_write(flag)));
        let asking = thread::spawn(move || {
            group.writer.ask_for_room(&group.seats[0], 8);
            group.try_write(5)
        });
        (1..=4).for_each(|flag| expect(&mut reader, flag, 8));
        reader.go_quiet(0);
        let is_owed = reader.owes_wake_up();
        assert!(asking.join().unwrap() || is_owed);
    });
}

/// A count whose every access loom checks for a race.
type Count = loom::cell::UnsafeCell<u32>;

fn raise(count: &mut Count) -> u32 {
    // SAFETY: loom reports it if the lock fails to exclude the other thread.
    count.with_mut(|count| unsafe {
        *count += 1;
        *count
    })
}

#[test]
fn a_biased_lock_has_its_owner_and_a_visitor_take_turns() {
    loom::model(|| {
        let mut owner = Owner::new(Count::new(0));
        let visitor = owner.visitor();
        let visiting = thread::spawn(move || matches!(visitor.visit(raise), Visit::Made(_)));
        raise(&mut owner.enter());
        raise(owner.hold());
        owner.leave();
        let visits = u32::from(visiting.join().unwrap());
        assert_eq!(raise(&mut owner.enter()), 3 + visits);
    });
}

#[test]
fn a_biased_lock_drops_its_value_before_or_after_a_visit() {
    struct RaisedByDrop(Count);

    impl Drop for RaisedByDrop {
        fn drop(&mut self) {
            raise(&mut self.0);
        }
    }

    loom::model(|| {
        let owner = Owner::new(RaisedByDrop(Count::new(0)));
        let visitor = owner.visitor();
        let visiting = thread::spawn(move || visitor.visit(|value| raise(&mut value.0)));
        drop(owner);
        assert!(matches!(visiting.join().unwrap(), Visit::Made(1) | Visit::Busy | Visit::Gone));
    });
}
