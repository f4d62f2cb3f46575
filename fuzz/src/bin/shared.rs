//! Whatever one reader of a shared ring writes where it can, a sound reader gets exactly what was written.
//! Whatever the writer writes, its readers stay inside the rings.

#![no_main]

use std::collections::VecDeque;
use std::fs::File;
use std::hint::black_box;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nearwire::Placement;
use nearwire_shm::ring::{self, Header, Reader, Writer, shared};
use nearwire_shm::{ReadOnly, Segment};

const RING_BYTES: usize = ring::CONTROL_BYTES + 1024;

/// A mapping, and the file through which to damage it. No seal keeps the fuzzer from playing a broken writer.
fn segment(bytes: usize) -> (Segment, File) {
    let (segment, fd) = Segment::create(c"fuzz", bytes, Placement::Interleaved, false).unwrap();
    (segment, fd.try_clone().unwrap().into())
}

fn damage(file: &File, word_number: u8, word: u64) {
    let at = 8 * u64::from(word_number) % file.metadata().unwrap().len();
    file.write_all_at(&word.to_ne_bytes(), at).unwrap();
}

struct Member {
    own: Writer,
    own_file: File,
    reader: Reader,
    /// Until the writer finds it broken.
    seat: Option<shared::Seat>,
}

struct Group {
    writer: shared::Writer,
    records_file: File,
    signals_file: File,
    /// The first is sound.
    members: [Member; 2],
    is_running: bool,
}

impl Group {
    fn new() -> Self {
        let (records, records_file) = segment(RING_BYTES);
        let (signals, signals_file) = segment(shared::SIGNAL_BYTES);
        let mut writer = shared::Writer::create(records, signals);
        let view = shared::View::open(
            ReadOnly::open(records_file.as_fd(), RING_BYTES).unwrap(),
            Segment::open(signals_file.as_fd(), shared::SIGNAL_BYTES).unwrap(),
        );
        let view = Arc::new(view.unwrap());
        let members = [(); 2].map(|()| {
            let (own, own_file) = segment(RING_BYTES);
            let own = Writer::create(own);
            let theirs = Segment::open(own_file.as_fd(), RING_BYTES).unwrap();
            let reader = Reader::open(theirs, Some(view.clone())).unwrap();
            Member { seat: Some(writer.add_seat(&own)), own, own_file, reader }
        });
        Self { writer, records_file, signals_file, members, is_running: false }
    }

    fn make_room(&mut self, bytes: usize) -> bool {
        let mut slowest = u64::MAX;
        for member in &mut self.members {
            match member.seat.as_mut().map(|seat| seat.position(&self.writer)) {
                Some(Ok(position)) => slowest = slowest.min(position),
                _ => member.seat = None,
            }
        }
        self.writer.make_room(slowest, bytes).unwrap()
    }

    fn start_run(&mut self) -> bool {
        if !self.make_room(0) {
            return false;
        }
        for member in self.members.iter_mut().filter(|member| member.seat.is_some()) {
            match member.own.make_room(0) {
                Ok(true) => {}
                Ok(false) => return false,
                Err(_) => member.seat = None,
            }
        }
        for member in self.members.iter_mut().filter(|member| member.seat.is_some()) {
            self.writer.join(&mut member.own);
        }
        self.is_running = true;
        true
    }

    /// Returns false if there is no room.
    fn publish(&mut self, payload: &[u8]) -> bool {
        let has_room = (self.is_running || self.start_run()) && self.make_room(payload.len());
        if has_room {
            self.writer.reserve(Header::default(), "", payload.len()).send(payload);
        }
        black_box(self.writer.announce());
        for seat in self.members.iter_mut().filter_map(|member| member.seat.as_mut()) {
            black_box(self.writer.look_at(seat));
            self.writer.ask_for_room(seat, payload.len());
        }
        has_room
    }

    /// Returns false if there is no room.
    fn send_own(&mut self, member: usize, payload: &[u8]) -> bool {
        if std::mem::take(&mut self.is_running) {
            self.writer.leave();
        }
        let own = &mut self.members[member].own;
        let has_room = matches!(own.make_room(payload.len()), Ok(true));
        if has_room {
            own.reserve(Header::default(), "", payload.len()).send(payload);
        }
        has_room
    }
}

fn read_anything(reader: &mut Reader) {
    if matches!(reader.peek(), Ok(Some(_))) {
        assert!(black_box(reader.payload().to_vec()).len() < RING_BYTES);
        reader.release();
    } else {
        let _ = black_box((reader.audit(), reader.go_quiet(0), reader.owes_wake_up()));
        black_box((reader.lead_bytes(), reader.probe().is_stuck(), reader.gauge().read()));
    }
}

fn read_exactly(reader: &mut Reader, expected: Option<Vec<u8>>) {
    let mut header = reader.peek().unwrap();
    // A peek gives up after a long row of joins and leaves.
    while header.is_none() && reader.is_ready() {
        header = reader.peek().unwrap();
    }
    assert_eq!(header.map(|_| reader.payload()), expected.as_deref());
    reader.release();
    reader.audit().unwrap();
}

libfuzzer_sys::fuzz_target!(|input: (bool, Vec<(u8, u8, u64)>)| {
    let (is_writer_broken, steps) = input;
    let (mut group, mut expected) = (Group::new(), VecDeque::new());
    for (step, small, word) in steps {
        // Its words may look like the head of a record.
        let payload = word.to_ne_bytes().repeat(32)[..small.into()].to_vec();
        match step % 8 {
            0 => damage(&group.members[1].own_file, small, word),
            1 => damage(&group.signals_file, small, word),
            2 if is_writer_broken => damage(&group.records_file, small, word),
            2 | 3 => expected.extend(group.publish(&payload).then_some(payload)),
            4 => expected.extend(group.send_own(0, &payload).then_some(payload)),
            5 => _ = group.send_own(1, &payload),
            6 => read_anything(&mut group.members[1].reader),
            _ if is_writer_broken => read_anything(&mut group.members[0].reader),
            _ => read_exactly(&mut group.members[0].reader, expected.pop_front()),
        }
    }
    if !is_writer_broken {
        for payload in expected {
            read_exactly(&mut group.members[0].reader, Some(payload));
        }
    }
});
