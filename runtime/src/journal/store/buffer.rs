//! Frames in memory, on their way to a segment. `entry` reads what this writes.

use std::ops::Range;

use super::entry::{Gap, Last, NewMessage, Numbers, Source, tag};
use super::frame::{HEADER_BYTES, Header, Kind, USUAL_FRAME_BYTES};
use super::frame::{put_bytes, put_optional_text, put_optional_u64, put_u64};
use crate::PayloadType;

/// More than any entry takes beside its names, its payload and its blobs.
pub const ENTRY_OVERHEAD_BYTES: usize = 40;

/// How much memory stays allocated after a large write.
const KEPT_BYTES: usize = 32 << 20;

/// Where and when frames are written.
#[derive(Clone, Copy)]
pub struct Place {
    pub offset: u64,
    pub position: u64,
    pub time_ns: u64,
}

#[derive(Default)]
pub struct Buffer {
    /// The frames. Their headers are blank until [`seal`](Self::seal).
    bytes: Vec<u8>,
    frames: Vec<Frame>,
    /// The run that the last frame ends with.
    run: Option<Run>,
}

struct Frame {
    start: usize,
    kind: Kind,
    message_count: u16,
}

/// The ranges are of the buffer's bytes.
struct Run {
    sender: Range<usize>,
    group: Option<Range<usize>>,
    priority: u8,
    writer: Option<Range<usize>>,
    declared: Option<PayloadType>,
    action: Range<usize>,
    numbers: Numbers,
}

fn put_last(out: &mut Vec<u8>, last: Last) {
    for field in [last.number, last.sent_ns, last.position] {
        put_u64(out, field);
    }
}

impl Buffer {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
        self.frames.clear();
        self.run = None;
    }

    /// Starts a frame, and gives the bytes to which its body is to be added.
    pub fn start_frame(&mut self, kind: Kind) -> &mut Vec<u8> {
        self.run = None;
        self.frames.push(Frame { start: self.bytes.len(), kind, message_count: 0 });
        self.bytes.extend_from_slice(&[0; HEADER_BYTES]);
        &mut self.bytes
    }

    #[inline]
    fn has_room(&self, entry_bytes: usize) -> bool {
        self.frames.last().is_some_and(|frame| {
            frame.kind == Kind::Entries
                && frame.message_count < u16::MAX
                && self.bytes.len() - frame.start + entry_bytes <= USUAL_FRAME_BYTES
        })
    }

    fn start_entry(&mut self, tag: u8, content_bytes: usize) -> &mut Vec<u8> {
        if !self.has_room(ENTRY_OVERHEAD_BYTES + content_bytes) {
            self.start_frame(Kind::Entries);
        }
        self.bytes.push(tag);
        &mut self.bytes
    }

    /// Whether a message of this source and size can join the current run.
    #[inline]
    pub fn continues_run(&self, source: &Source, entry_bytes: usize) -> bool {
        let Some(run) = &self.run else { return false };
        let stored = |range: &Range<usize>| &self.bytes[range.clone()];
        self.has_room(entry_bytes)
            && run.priority == source.priority
            && run.declared.as_ref() == source.declared
            && stored(&run.sender) == source.sender.as_bytes()
            && run.writer.as_ref().map(stored) == source.writer.map(str::as_bytes)
            && run.group.as_ref().map(stored) == source.group.map(str::as_bytes)
    }

    /// Starts a run, in a frame that has room for a first message of that size.
    pub fn start_run(&mut self, source: &Source, type_index: Option<u64>, entry_bytes: usize) {
        let names = [Some(source.sender), source.group, source.writer];
        let name_bytes: usize = names.into_iter().flatten().map(str::len).sum();
        let out = self.start_entry(tag::SOURCE, name_bytes + entry_bytes);
        let run = Run {
            sender: put_bytes(out, source.sender.as_bytes()),
            group: put_optional_text(out, source.group),
            writer: put_optional_text(out, source.writer),
            priority: source.priority,
            declared: source.declared.cloned(),
            action: 0..0,
            numbers: Numbers::default(),
        };
        put_optional_u64(out, type_index);
        out.push(source.priority);
        self.run = Some(run);
    }

    /// Adds a message to the current run.
    #[inline]
    pub fn put_message(&mut self, message: &NewMessage) {
        let run = self.run.as_mut().expect("a run has been started");
        self.frames.last_mut().expect("a run lies in a frame").message_count += 1;
        let out = &mut self.bytes;
        let tag_at = out.len();
        let mut bits = tag::MESSAGE;
        out.push(0);
        if message.number != run.numbers.next_number() {
            bits |= tag::NUMBER;
            put_u64(out, message.number);
        }
        if message.sent_ns != run.numbers.sent_ns {
            bits |= tag::SENT;
            put_u64(out, message.sent_ns);
        }
        if message.flag != run.numbers.flag {
            bits |= tag::FLAG;
            put_u64(out, message.flag.cast_unsigned());
        }
        if out[run.action.clone()] != *message.action.as_bytes() {
            bits |= tag::ACTION;
            run.action = put_bytes(out, message.action.as_bytes());
        }
        put_bytes(out, message.payload);
        if !message.blobs.is_empty() {
            bits |= tag::BLOBS;
            out.extend_from_slice(&(message.blobs.len() as u32).to_le_bytes());
            for blob in message.blobs {
                put_bytes(out, blob);
            }
        }
        out[tag_at] = bits;
        run.numbers =
            Numbers { number: message.number, sent_ns: message.sent_ns, flag: message.flag };
    }

    pub fn put_cursor(&mut self, name: &str, position: Option<u64>) {
        let out = self.start_entry(tag::CURSOR, name.len());
        put_bytes(out, name.as_bytes());
        put_optional_u64(out, position);
    }

    pub fn put_writer(&mut self, name: &[u8], last: Last) {
        let out = self.start_entry(tag::WRITER, name.len());
        put_bytes(out, name);
        put_last(out, last);
    }

    pub fn put_forget_writer(&mut self, name: &str) {
        put_bytes(self.start_entry(tag::FORGET_WRITER, name.len()), name.as_bytes());
    }

    /// The key is the sender and the group, each after its size, and the priority.
    pub fn put_publisher(&mut self, key: &[u8], last: Last) {
        let out = self.start_entry(tag::PUBLISHER, key.len());
        out.extend_from_slice(key);
        put_last(out, last);
    }

    pub fn put_type(&mut self, index: u64, declared: &PayloadType) {
        let out = self.start_frame(Kind::Type);
        put_u64(out, index);
        put_bytes(out, &declared.encode());
    }

    pub fn put_gap(&mut self, gap: &Gap) {
        let out = self.start_frame(Kind::Gap);
        put_bytes(out, gap.group.as_bytes());
        put_optional_text(out, gap.sender.as_deref());
        put_optional_u64(out, gap.count);
        put_u64(out, gap.from_ns);
        put_u64(out, gap.to_ns);
    }

    /// Fills in the headers, for frames that are to be written at that place, and gives them.
    pub fn seal(&mut self, place: Place, salt: u64, synced_bytes: u64) -> Vec<Header> {
        let mut position = place.position;
        let mut headers = Vec::with_capacity(self.frames.len());
        for (index, frame) in self.frames.iter().enumerate() {
            let end = self.frames.get(index + 1).map_or(self.bytes.len(), |next| next.start);
            let (blank, body) = self.bytes[frame.start..end].split_at_mut(HEADER_BYTES);
            let header = Header {
                body_checksum: crc32fast::hash(body),
                body_bytes: body.len() as u32,
                kind: frame.kind,
                message_count: frame.message_count,
                offset: place.offset + frame.start as u64,
                synced_bytes,
                position,
                time_ns: place.time_ns,
                salt,
            };
            blank.copy_from_slice(&header.encode());
            position = header.end_position();
            headers.push(header);
        }
        headers
    }
}
