//! Taking apart the frames that a scan gave. They may come from another process, so nothing in them is trusted.

use std::collections::VecDeque;
use std::ops::Range;

use super::entry::{Entry, EntryReader, Gap, decode_type};
use super::error::Damage;
use super::frame::{Fields, HEADER_BYTES, Header, Kind, OUT_OF_ORDER};
use crate::PayloadType;

/// What [`Decoder::advance`] found.
#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    /// [`Decoder::message`] gives it.
    Message,
    Gap(Gap),
    /// All that was fed has been given.
    Empty,
}

/// A message, borrowed from its decoder.
#[derive(Clone, Copy, Debug)]
pub struct Stored<'a> {
    pub position: u64,
    pub appended_ns: u64,
    pub sent_ns: u64,
    pub number: u64,
    pub flag: i64,
    pub action: &'a str,
    /// It has no particular alignment, and its size has not been compared with that of its declared type.
    pub payload: &'a [u8],
    pub sender: &'a str,
    pub group: Option<&'a str>,
    pub declared: Option<&'a PayloadType>,
    /// Each blob after its size.
    blobs: &'a [u8],
}

impl<'a> Stored<'a> {
    pub fn blobs(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let mut fields = Fields::new(self.blobs);
        std::iter::from_fn(move || fields.bytes().ok())
    }
}

/// Is fed the chunks of one scan, in order.
#[derive(Default)]
pub struct Decoder {
    chunk: Vec<u8>,
    waiting: VecDeque<Vec<u8>>,
    spare: Vec<u8>,
    /// The body of the current frame of entries, in the chunk.
    body: Range<usize>,
    /// Where the next frame starts in the chunk.
    next_frame: usize,
    entries: EntryReader,
    progress: Progress,
    /// The position of the next message.
    position: u64,
    appended_ns: u64,
    /// Those of the current segment.
    types: Vec<PayloadType>,
    run: Run,
    /// The current message's payload and blobs, in the body.
    payload: Range<usize>,
    blobs: Range<usize>,
    /// Once there is damage, nothing more is given.
    damage: Option<Damage>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Progress {
    /// The start of a segment must come first.
    #[default]
    New,
    /// The scan may have begun anywhere in its first segment.
    Seeking,
    Following,
}

#[derive(Default)]
struct Run {
    sender: String,
    group: Option<String>,
    type_index: Option<usize>,
    action: String,
}

impl Decoder {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a chunk after those that have been fed. The current message stays as it is.
    pub fn feed(&mut self, chunk: Vec<u8>) {
        self.waiting.push_back(chunk);
    }

    /// Gives an empty buffer, with the memory of a finished chunk if there is one.
    pub fn take_spare(&mut self) -> Vec<u8> {
        self.spare.clear();
        std::mem::take(&mut self.spare)
    }

    /// The position of the next message, as far as the frames so far say. A gap lies just before it.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Goes on to the next message or gap. A frame's checksum is verified before anything of the frame is given.
    #[inline]
    pub fn advance(&mut self) -> Result<Next, Damage> {
        if let Some(damage) = self.damage {
            return Err(damage);
        }
        self.find_next().inspect_err(|damage| self.damage = Some(*damage))
    }

    #[inline]
    fn find_next(&mut self) -> Result<Next, Damage> {
        loop {
            match self.entries.next(&self.chunk[self.body.clone()])? {
                Some(Entry::Message { action, payload, blobs }) => {
                    if let Some(action) = action {
                        action.clone_into(&mut self.run.action);
                    }
                    self.payload = payload;
                    self.blobs = blobs;
                    self.position += 1;
                    return Ok(Next::Message);
                }
                Some(Entry::Source { sender, group, type_index, .. }) => {
                    sender.clone_into(&mut self.run.sender);
                    match group {
                        Some(group) => group.clone_into(self.run.group.get_or_insert_default()),
                        None => self.run.group = None,
                    }
                    self.run.type_index = type_index;
                    self.run.action.clear();
                }
                // The lasting state is of no concern to a reader.
                Some(_) => {}
                None => {
                    if let Some(next) = self.take_frame()? {
                        return Ok(next);
                    }
                }
            }
        }
    }

    /// Takes the next frame, and gives what the caller is to be told, if anything.
    fn take_frame(&mut self) -> Result<Option<Next>, Damage> {
        self.body = 0..0;
        self.entries = EntryReader::default();
        while self.next_frame == self.chunk.len() {
            if self.chunk.capacity() > 0 {
                self.spare = std::mem::take(&mut self.chunk);
            }
            self.next_frame = 0;
            match self.waiting.pop_front() {
                Some(chunk) => self.chunk = chunk,
                None => return Ok(Some(Next::Empty)),
            }
        }
        let frame_start = self.next_frame;
        let header = Header::decode(&self.chunk[frame_start..])?;
        self.follow(&header)?;
        let body = header.body(&self.chunk[frame_start..])?;
        self.next_frame += header.frame_bytes();
        match header.kind {
            Kind::Start => self.types.clear(),
            Kind::Type => self.types.push(decode_type(body, self.types.len())?),
            Kind::Gap => return Ok(Some(Next::Gap(Gap::decode(body)?))),
            Kind::Entries => {
                self.body = frame_start + HEADER_BYTES..self.next_frame;
                self.entries = EntryReader::new(&header, self.types.len());
                self.appended_ns = header.time_ns;
            }
        }
        Ok(None)
    }

    /// Fails unless the frame may come next, and takes its position.
    fn follow(&mut self, header: &Header) -> Result<(), Damage> {
        let (may_jump, progress) = match (self.progress, header.kind) {
            (Progress::New, Kind::Start) => (true, Progress::Seeking),
            (Progress::New, _) => return Err(OUT_OF_ORDER),
            (Progress::Seeking, Kind::Type) => (true, Progress::Seeking),
            (Progress::Seeking, _) | (Progress::Following, Kind::Start) => {
                (true, Progress::Following)
            }
            (Progress::Following, _) => (false, Progress::Following),
        };
        if header.position < self.position || (header.position > self.position && !may_jump) {
            return Err(OUT_OF_ORDER);
        }
        self.progress = progress;
        self.position = header.position;
        Ok(())
    }

    /// The message that the last call of [`advance`](Self::advance) found. That call must have found one.
    #[inline(always)]
    pub fn message(&self) -> Stored<'_> {
        let body = &self.chunk[self.body.clone()];
        let numbers = self.entries.numbers;
        Stored {
            position: self.position - 1,
            appended_ns: self.appended_ns,
            sent_ns: numbers.sent_ns,
            number: numbers.number,
            flag: numbers.flag,
            action: &self.run.action,
            payload: &body[self.payload.clone()],
            sender: &self.run.sender,
            group: self.run.group.as_deref(),
            declared: self.run.type_index.map(|index| &self.types[index]),
            blobs: &body[self.blobs.clone()],
        }
    }
}
