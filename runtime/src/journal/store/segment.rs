//! One file of frames: its name, its start, and how its frames are found.

use std::fmt;
use std::io;
use std::sync::Arc;

use super::buffer::{Buffer, Place};
use super::disk::{Disk, File};
use super::error::{Damage, StoreError};
use super::frame::{CUT_SHORT, Fields, HEADER_BYTES, Header, Kind, put_u64};

const MAGIC: [u8; 8] = *b"nwjournl";
pub const FORMAT_VERSION: u32 = 1;

/// The magic, the version, and the version's complement, which tells a later version from a damaged one.
pub const PREAMBLE_BYTES: usize = 16;

pub const START_FRAME_BYTES: usize = HEADER_BYTES + 48;

/// Where a segment's checkpoint begins.
pub const CHECKPOINT_OFFSET: u64 = (PREAMBLE_BYTES + START_FRAME_BYTES) as u64;

pub const OF_ANOTHER_JOURNAL: Damage = Damage("the segment is of another journal than a later one");
pub const MISSING: Damage = Damage("the segment is missing");

/// Segments are numbered from 0. The position alone would not do for a name, since a segment may have no message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentName {
    pub number: u64,
    pub first_position: u64,
}

impl fmt::Display for SegmentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:020}-{}.segment", self.first_position, self.number)
    }
}

impl SegmentName {
    pub fn parse(text: &str) -> Option<Self> {
        let (position, number) = text.strip_suffix(".segment")?.split_once('-')?;
        let number = number.parse::<i64>().ok()?.try_into().ok()?;
        let name = Self { number, first_position: position.parse().ok()? };
        (name.to_string() == text).then_some(name)
    }

    pub fn damaged(self, disk: &dyn Disk, offset: u64, damage: Damage) -> StoreError {
        let file = disk.path().join(self.to_string());
        StoreError::Damaged { file, offset, problem: damage.to_string() }
    }
}

pub fn new_salt() -> u64 {
    // Each half has a few fixed bits, in different places.
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}

/// What the first frame of a segment says.
#[derive(Clone, Copy)]
pub struct Start {
    pub journal_id: [u8; 16],
    pub name: SegmentName,
    /// The [salt](Header::salt) of the segment's frames.
    pub salt: u64,
    /// No frame of an earlier segment has a later time, and no frame of this one an earlier time.
    pub time_ns: u64,
    /// The size of the segment before.
    pub previous_bytes: u64,
    /// Where the checkpoint ends.
    pub data_offset: u64,
    /// When the last message before this segment was appended.
    pub last_message_ns: u64,
}

impl Start {
    /// The bytes before the checkpoint.
    pub fn encode(&self) -> Vec<u8> {
        let mut frame = Buffer::default();
        let body = frame.start_frame(Kind::Start);
        body.extend_from_slice(&self.journal_id);
        for field in [self.name.number, self.previous_bytes, self.data_offset, self.last_message_ns]
        {
            put_u64(body, field);
        }
        frame.seal(self.place(PREAMBLE_BYTES as u64), self.salt, 0);
        let (version, complement) = (FORMAT_VERSION.to_le_bytes(), (!FORMAT_VERSION).to_le_bytes());
        [&MAGIC[..], &version, &complement, frame.bytes()].concat()
    }

    fn decode(frame: &[u8]) -> Result<Self, Damage> {
        let header = Header::decode(frame)?;
        let mut fields = Fields::new(header.body(frame)?);
        let start = Self {
            journal_id: fields.array()?,
            name: SegmentName { number: fields.u64()?, first_position: header.position },
            salt: header.salt,
            time_ns: header.time_ns,
            previous_bytes: fields.u64()?,
            data_offset: fields.u64()?,
            last_message_ns: fields.u64()?,
        };
        if header.kind != Kind::Start
            || header.offset != PREAMBLE_BYTES as u64
            || start.data_offset < CHECKPOINT_OFFSET
        {
            return Err(Damage("the segment has no start"));
        }
        Ok(start)
    }

    /// The place of a frame at that offset, if no message lies before it in the segment.
    pub fn place(&self, offset: u64) -> Place {
        Place { offset, position: self.name.first_position, time_ns: self.time_ns }
    }

    /// Fails unless this segment follows one that ends at that offset and position.
    pub fn follows(&self, offset: u64, position: u64) -> Result<(), Damage> {
        if (self.previous_bytes, self.name.first_position) != (offset, position) {
            Err(Damage("the segment does not end where the next one says"))
        } else {
            Ok(())
        }
    }
}

/// Reads a segment through a window, so that small frames do not each cost a system call.
pub struct SegmentReader<'a> {
    disk: &'a dyn Disk,
    name: SegmentName,
    file: Arc<dyn File>,
    window_bytes: usize,
    window_offset: u64,
    window: Vec<u8>,
}

impl<'a> SegmentReader<'a> {
    pub fn new(
        disk: &'a dyn Disk,
        name: SegmentName,
        file: Arc<dyn File>,
        window_bytes: usize,
    ) -> Self {
        Self { disk, name, file, window_bytes, window_offset: 0, window: Vec::new() }
    }

    pub fn damaged(&self, offset: u64, damage: Damage) -> StoreError {
        self.name.damaged(self.disk, offset, damage)
    }

    /// Gives that many bytes, or fewer at the end of the file.
    pub fn bytes(&mut self, offset: u64, count: usize) -> io::Result<&[u8]> {
        let window_end = self.window_offset + self.window.len() as u64;
        if offset < self.window_offset || offset + count as u64 > window_end {
            self.window.resize(count.max(self.window_bytes), 0);
            let filled = self.file.read(offset, &mut self.window)?;
            self.window.truncate(filled);
            self.window_offset = offset;
        }
        let rest = &self.window[(offset - self.window_offset) as usize..];
        Ok(&rest[..count.min(rest.len())])
    }

    /// Makes the next read go to the file.
    pub fn forget_window(&mut self) {
        self.window.clear();
    }

    pub fn header(&mut self, offset: u64, salt: u64) -> Result<Header, StoreError> {
        let header = Header::decode_at(self.bytes(offset, HEADER_BYTES)?, offset, salt);
        header.map_err(|damage| self.damaged(offset, damage))
    }

    /// Verifies the whole frame at that offset, which must end within so many bytes of the file.
    pub fn verified_header(
        &mut self,
        offset: u64,
        salt: u64,
        file_bytes: u64,
    ) -> Result<Header, StoreError> {
        let header = self.header(offset, salt)?;
        if header.end_offset() > file_bytes {
            return Err(self.damaged(offset, CUT_SHORT));
        }
        match header.body(self.bytes(offset, header.frame_bytes())?) {
            Ok(_) => Ok(header),
            Err(damage) => Err(self.damaged(offset, damage)),
        }
    }

    /// Fails if the segment is of a later format. It takes damage for no reason to fail.
    pub fn refuse_later_format(&mut self) -> Result<(), StoreError> {
        match self.version()? {
            Some(version) if version > FORMAT_VERSION => Err(StoreError::Refused(format!(
                "the journal in {:?} has format {version}, and this release reads only format {FORMAT_VERSION}: \
                 use a later release",
                self.disk.path()
            ))),
            _ => Ok(()),
        }
    }

    fn version(&mut self) -> io::Result<Option<u32>> {
        let mut fields = Fields::new(self.bytes(0, PREAMBLE_BYTES)?);
        Ok(match (fields.array(), fields.u32(), fields.u32()) {
            (Ok(MAGIC), Ok(version), Ok(complement)) if complement == !version => Some(version),
            _ => None,
        })
    }

    /// As [`start`](Self::start), for a segment that must be of that journal.
    pub fn start_in(&mut self, journal_id: [u8; 16]) -> Result<Start, StoreError> {
        let start = self.start()?;
        if start.journal_id != journal_id {
            return Err(self.damaged(PREAMBLE_BYTES as u64, OF_ANOTHER_JOURNAL));
        }
        Ok(start)
    }

    pub fn start(&mut self) -> Result<Start, StoreError> {
        self.refuse_later_format()?;
        if self.version()? != Some(FORMAT_VERSION) {
            return Err(self.damaged(0, Damage("the file does not begin as a segment does")));
        }
        let offset = PREAMBLE_BYTES as u64;
        match Start::decode(self.bytes(offset, START_FRAME_BYTES)?) {
            Ok(start) if start.name == self.name => Ok(start),
            Ok(_) => Err(self.damaged(offset, Damage("the segment has been renamed"))),
            Err(damage) => Err(self.damaged(offset, damage)),
        }
    }
}

/// Where some frames of a segment lie, so that a seek need not walk from the start.
#[derive(Default)]
pub struct Index {
    /// The places of frames, about [`Index::SPACING_BYTES`] apart.
    pub places: Vec<Place>,
    /// The headers of all definitions of types.
    pub types: Vec<Header>,
}

impl Index {
    const SPACING_BYTES: u64 = 64 << 10;

    /// Takes the next frame after the checkpoint.
    pub fn add(&mut self, header: &Header) {
        let &Header { offset, position, time_ns, .. } = header;
        if self.places.last().is_none_or(|last| offset - last.offset >= Self::SPACING_BYTES) {
            self.places.push(Place { offset, position, time_ns });
        }
        if header.kind == Kind::Type {
            self.types.push(*header);
        }
    }
}
