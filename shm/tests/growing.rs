//! Rings that grow, alone and shared, against model queues. Seeds are fixed.

#![cfg(not(loom))]

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::sync::Arc;

use nearwire_numa::Placement::Interleaved;
use nearwire_shm::ring::{
    CONTROL_BYTES, Header, Reader, Reservation, Writer, max_payload_bytes, shared,
};
use nearwire_shm::{LINE_BYTES, ReadOnly, Segment};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const PAGE_BYTES: usize = 4096;

/// A ring, and the flag and length of each record that its reader has yet to get.
struct Queue {
    writer: Writer,
    reader: Reader,
    model: VecDeque<(i64, usize)>,
    written: i64,
}

fn header(flag: i64) -> Header {
    Header { flag, ..Header::default() }
}

fn commit(mut reservation: Reservation<'_>, flag: i64) {
    reservation.payload_mut().fill(flag as u8);
    reservation.commit();
}

impl Queue {
    fn new(bytes: usize, shared: Option<Arc<shared::View>>) -> Self {
        let (segment, fd) = Segment::create_growing(c"test", bytes, Interleaved, false).unwrap();
        let writer = Writer::create(segment);
        let reader = Reader::open(Segment::open_lazily(fd.as_fd(), bytes).unwrap(), shared);
        Self { writer, reader: reader.unwrap(), model: VecDeque::new(), written: 0 }
    }

    fn max_payload_bytes(&self) -> usize {
        max_payload_bytes(self.writer.segment().size_bytes())
    }

    /// Returns false if there is no room.
    fn write(&mut self, bytes: usize) -> bool {
        let has_room = self.writer.make_room(bytes).unwrap();
        if has_room {
            self.written += 1;
            commit(self.writer.reserve(header(self.written), "", bytes), self.written);
            self.model.push_back((self.written, bytes));
        }
        has_room
    }

    /// Checks the next record against the model. Returns false if there is none.
    fn read(&mut self) -> bool {
        let mut header = self.reader.peek().unwrap();
        // A peek gives up after a long row of joins and leaves.
        while header.is_none() && self.reader.is_ready() {
            header = self.reader.peek().unwrap();
        }
        let payload = self.reader.payload();
        assert_eq!(header.map(|header| (header.flag, payload.len())), self.model.pop_front());
        assert!(header.is_none_or(|header| payload == vec![header.flag as u8; payload.len()]));
        self.reader.release();
        assert_eq!(self.reader.audit(), Ok(()));
        header.is_some()
    }

    fn drain(&mut self) {
        while self.read() {}
    }

    fn play(&mut self, bursts: &[Burst]) {
        for &Burst { size, writes, reads, keeps_up } in bursts {
            for _ in 0..writes {
                self.write(share_of(size, self.max_payload_bytes()));
                if keeps_up {
                    self.read();
                }
            }
            (0..reads).for_each(|_| _ = self.read());
        }
    }

    /// Fills the ring with records of this many lines, and gives the share of it that the unread ones then take.
    fn fill(&mut self, lines: usize) -> f64 {
        while self.write(lines * LINE_BYTES - 32) {}
        let record_bytes = |&(_, bytes): &(i64, usize)| (bytes + 32).next_multiple_of(LINE_BYTES);
        let unread_bytes: usize = self.model.iter().map(record_bytes).sum();
        // A record may just fail to fit before the end, before a jump forward, and before the reader.
        let lost_bytes = CONTROL_BYTES + 3 * (lines + 1) * LINE_BYTES;
        (unread_bytes + lost_bytes) as f64 / self.writer.segment().size_bytes() as f64
    }
}

#[derive(Clone, Copy, Debug)]
struct Burst {
    /// A share of the largest payload.
    size: f64,
    writes: usize,
    /// Whether a record is read after each write.
    keeps_up: bool,
    reads: usize,
}

fn share_of(share: f64, bytes: usize) -> usize {
    (share * bytes as f64) as usize
}

fn size() -> impl Strategy<Value = f64> {
    prop_oneof![1 => 0.0..=1.0, 1 => Just(1.0), 2 => Just(0.0), 16 => 0.0..0.03]
}

fn bursts() -> impl Strategy<Value = Vec<Burst>> {
    let burst = (size(), 0..60_usize, any::<bool>(), 0..80_usize)
        .prop_map(|(size, writes, keeps_up, reads)| Burst { size, writes, keeps_up, reads });
    vec(burst, 0..16)
}

/// A busy ring grows to 256 KiB before it first goes round, so only larger ones jump forward here.
fn ring_bytes() -> impl Strategy<Value = usize> {
    prop_oneof![1..8_usize, 65..300_usize].prop_map(|pages| pages * PAGE_BYTES)
}

/// A shared ring and its readers, used as a publisher uses them.
struct Group {
    writer: shared::Writer,
    view: Arc<shared::View>,
    members: Vec<Member>,
    is_running: bool,
    written: i64,
}

struct Member {
    own: Queue,
    seat: shared::Seat,
    /// Once it is dismissed: the position that it must pass.
    end: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Publish { size: f64, count: usize },
    SendOwn { member: usize, size: f64 },
    Read { member: usize, count: usize },
    Drain,
    Seat,
    Dismiss { member: usize },
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let member = || 0..8_usize;
    let step = prop_oneof![
        8 => (size(), 1..30_usize).prop_map(|(size, count)| Step::Publish { size, count }),
        4 => (member(), size()).prop_map(|(member, size)| Step::SendOwn { member, size }),
        6 => (member(), 1..40_usize).prop_map(|(member, count)| Step::Read { member, count }),
        3 => Just(Step::Drain),
        1 => Just(Step::Seat),
        1 => member().prop_map(|member| Step::Dismiss { member }),
    ];
    vec(step, 0..80)
}

impl Group {
    fn new(bytes: usize) -> Self {
        let (records, records_fd) =
            Segment::create_unwritable(c"test", bytes, Interleaved, false).unwrap();
        let (signals, signals_fd) =
            Segment::create(c"test", shared::SIGNAL_BYTES, Interleaved, false).unwrap();
        let writer = shared::Writer::create(records, signals);
        let view = shared::View::open(
            ReadOnly::open(records_fd.as_fd(), bytes).unwrap(),
            Segment::open(signals_fd.as_fd(), shared::SIGNAL_BYTES).unwrap(),
        );
        let view = Arc::new(view.unwrap());
        Self { writer, view, members: Vec::new(), is_running: false, written: 0 }
    }

    fn seat(&mut self) {
        let mut own = Queue::new(PAGE_BYTES, Some(self.view.clone()));
        let seat = self.writer.add_seat(&own.writer);
        if self.is_running {
            self.writer.join(&mut own.writer);
        }
        self.members.push(Member { own, seat, end: None });
    }

    fn end_run(&mut self) {
        if std::mem::take(&mut self.is_running) {
            self.writer.leave();
        }
    }

    fn make_room(&mut self, bytes: usize) -> bool {
        let positions = self.members.iter_mut().filter_map(|Member { seat, end, .. }| {
            let position = seat.position(&self.writer).unwrap();
            end.is_none_or(|end| position < end).then_some(position)
        });
        let slowest = positions.min().unwrap_or(u64::MAX);
        self.writer.make_room(slowest, bytes).unwrap()
    }

    fn start_run(&mut self) -> bool {
        let has_room =
            |member: &mut Member| member.end.is_some() || member.own.writer.make_room(0).unwrap();
        // The own rings come first, so that no jump is left behind that a dismissed reader would be waited for at.
        self.is_running = self.members.iter_mut().all(has_room) && self.make_room(0);
        if self.is_running {
            for member in self.members.iter_mut().filter(|member| member.end.is_none()) {
                self.writer.join(&mut member.own.writer);
            }
        }
        self.is_running
    }

    /// Returns false if there is no room.
    fn publish(&mut self, size: f64) -> bool {
        let bytes = share_of(size, max_payload_bytes(self.writer.segment().size_bytes()));
        if !(self.is_running || self.start_run()) || !self.make_room(bytes) {
            return false;
        }
        self.written -= 1;
        commit(self.writer.reserve(header(self.written), "", bytes), self.written);
        for member in self.members.iter_mut().filter(|member| member.end.is_none()) {
            member.own.model.push_back((self.written, bytes));
        }
        true
    }

    fn drain(&mut self) {
        self.members.iter_mut().for_each(|member| member.own.drain());
    }

    fn take(&mut self, step: Step) {
        let member_count = self.members.len();
        match step {
            Step::Publish { size, count } => (0..count).for_each(|_| _ = self.publish(size)),
            Step::SendOwn { member, size } => {
                self.end_run();
                let own = &mut self.members[member % member_count].own;
                own.write(share_of(size, own.max_payload_bytes()));
            }
            Step::Read { member, count } => {
                (0..count).for_each(|_| _ = self.members[member % member_count].own.read());
            }
            Step::Drain => self.drain(),
            Step::Seat => self.seat(),
            Step::Dismiss { member } => {
                self.end_run();
                let member = &mut self.members[member % member_count];
                member.seat.dismiss(&self.writer);
                member.end.get_or_insert(self.writer.position());
            }
        }
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 192, failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_growing_ring_is_a_queue_and_takes_the_largest_payload_when_empty(bytes in ring_bytes(), bursts in bursts()) {
        let mut queue = Queue::new(bytes, None);
        queue.play(&bursts);
        queue.drain();
        prop_assert!(queue.write(queue.max_payload_bytes()));
        queue.drain();
    }

    #[test]
    fn a_ring_fills_to_its_size_wherever_its_reader_stops(
        bytes in prop_oneof![ring_bytes(), (12..21_u32).prop_map(|power| 1_usize << power)],
        lines in 4..20_usize,
        before in 0..1500_usize,
        lag in 0..100_usize,
    ) {
        let mut queue = Queue::new(bytes, None);
        for _ in 0..before {
            if !queue.write(lines * LINE_BYTES - 32) || queue.model.len() > lag {
                queue.read();
            }
        }
        // A last step of growth that is smaller than the unread part of a lap is of no use until the next lap.
        let least = if bytes.is_power_of_two() { 1.0 } else { 0.75 };
        let share = queue.fill(lines);
        prop_assert!(share >= least, "{share}");
        queue.drain();
    }

    #[test]
    fn a_writer_that_waits_is_owed_a_wake_up_by_the_time_that_its_ring_is_empty(
        bytes in ring_bytes(),
        bursts in bursts(),
        size in 0.002..=1.0,
    ) {
        let mut queue = Queue::new(bytes, None);
        queue.play(&bursts);
        let payload_bytes = share_of(size, queue.max_payload_bytes());
        while queue.write(payload_bytes) {}
        prop_assert!(!queue.writer.ask_for_room(payload_bytes).unwrap());
        let mut has_more = true;
        while !queue.reader.owes_wake_up() {
            prop_assert!(has_more);
            has_more = queue.read();
        }
        prop_assert!(queue.write(payload_bytes), "it was woken too soon");
        queue.drain();
    }

    #[test]
    fn each_reader_of_a_shared_ring_gets_its_records_in_one_order_as_others_come_and_go(
        bytes in ring_bytes(),
        steps in steps(),
    ) {
        let mut group = Group::new(bytes);
        group.seat();
        group.seat();
        steps.into_iter().for_each(|step| group.take(step));
        group.drain();
        // Readers may have to follow a join first.
        let is_published = group.publish(1.0);
        group.drain();
        prop_assert!(is_published || group.publish(1.0));
        group.drain();
    }
}

#[test]
fn a_dismissed_reader_is_stuck_only_while_it_has_records_to_read() {
    let mut group = Group::new(PAGE_BYTES);
    group.seat();
    group.seat();
    let mut probe = group.members[0].own.reader.probe();
    assert!(group.publish(0.0));
    group.drain();
    assert!(group.publish(0.0));
    group.take(Step::Dismiss { member: 0 });
    assert!(group.publish(0.0));
    assert_eq!([probe.is_stuck(), probe.is_stuck()], [false, true]);
    group.drain();
    assert_eq!([probe.is_stuck(), probe.is_stuck()], [false, false]);
}
