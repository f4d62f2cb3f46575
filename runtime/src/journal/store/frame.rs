//! The frame, which is the unit that has a checksum, and the fields of which all the files are made.

use std::ops::Range;

use super::error::Damage;
use crate::limits::MAX_JOURNAL_MESSAGE_BYTES;

pub const HEADER_BYTES: usize = 56;

/// The most that a frame takes, unless it has a single larger message or type.
pub const USUAL_FRAME_BYTES: usize = 256 << 10;

/// Room for the largest message, with its names and the sizes of its blobs.
const MAX_BODY_BYTES: usize = MAX_JOURNAL_MESSAGE_BYTES + (8 << 20);

/// Where a header has its segment's salt.
pub const SALT_FIELD: Range<usize> = 48..56;

pub const CUT_SHORT: Damage = Damage("a frame is cut short");
pub const OUT_OF_ORDER: Damage = Damage("a frame does not follow on from the one before");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The first frame of a segment.
    Start = 1,
    /// Messages, and changes to the lasting state.
    Entries = 2,
    /// The definition of a declared type.
    Type = 3,
    Gap = 4,
}

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub body_checksum: u32,
    pub body_bytes: u32,
    pub kind: Kind,
    pub message_count: u16,
    /// Where the frame lies in its segment.
    pub offset: u64,
    /// How much of the segment was synced when the frame was written.
    pub synced_bytes: u64,
    /// The position of the frame's first message, or else of the next message.
    pub position: u64,
    pub time_ns: u64,
    /// A random number that all frames of a segment share. It tells them from a payload that looks like a frame, and
    /// from what a removed file has left on the disk.
    pub salt: u64,
}

impl Header {
    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        bytes[4..8].copy_from_slice(&self.body_checksum.to_le_bytes());
        bytes[8..12].copy_from_slice(&self.body_bytes.to_le_bytes());
        bytes[12..14].copy_from_slice(&(self.kind as u16).to_le_bytes());
        bytes[14..16].copy_from_slice(&self.message_count.to_le_bytes());
        bytes[16..24].copy_from_slice(&self.offset.to_le_bytes());
        bytes[24..32].copy_from_slice(&self.synced_bytes.to_le_bytes());
        bytes[32..40].copy_from_slice(&self.position.to_le_bytes());
        bytes[40..48].copy_from_slice(&self.time_ns.to_le_bytes());
        bytes[SALT_FIELD].copy_from_slice(&self.salt.to_le_bytes());
        let checksum = crc32fast::hash(&bytes[4..]);
        bytes[..4].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    /// Reads and verifies the header with which the bytes start.
    pub fn decode(bytes: &[u8]) -> Result<Self, Damage> {
        let bytes = bytes.get(..HEADER_BYTES).ok_or(CUT_SHORT)?;
        let mut fields = Fields::new(bytes);
        if fields.u32()? != crc32fast::hash(&bytes[4..]) {
            return Err(Damage("a frame's header has a wrong checksum"));
        }
        let header = Self {
            body_checksum: fields.u32()?,
            body_bytes: fields.u32()?,
            kind: match fields.u16()? {
                1 => Kind::Start,
                2 => Kind::Entries,
                3 => Kind::Type,
                4 => Kind::Gap,
                _ => return Err(Damage("a frame is of an unknown kind")),
            },
            message_count: fields.u16()?,
            offset: fields.u64()?,
            synced_bytes: fields.u64()?,
            position: fields.u64()?,
            time_ns: fields.u64()?,
            salt: fields.u64()?,
        };
        let is_sound = header.body_bytes as usize <= MAX_BODY_BYTES
            && (header.kind == Kind::Entries || header.message_count == 0)
            && header.synced_bytes <= header.offset
            && header.position <= i64::MAX as u64;
        if is_sound { Ok(header) } else { Err(Damage("a frame's header has impossible values")) }
    }

    /// As [`decode`](Self::decode), for bytes that were read at that offset of the segment with that salt.
    pub fn decode_at(bytes: &[u8], offset: u64, salt: u64) -> Result<Self, Damage> {
        let header = Self::decode(bytes)?;
        if (header.offset, header.salt) != (offset, salt) {
            return Err(Damage("a frame is out of place"));
        }
        Ok(header)
    }

    /// Verifies and gives the body of the frame with which the bytes start.
    pub fn body<'a>(&self, frame: &'a [u8]) -> Result<&'a [u8], Damage> {
        let body = frame.get(HEADER_BYTES..self.frame_bytes()).ok_or(CUT_SHORT)?;
        if crc32fast::hash(body) != self.body_checksum {
            return Err(Damage("a frame's body has a wrong checksum"));
        }
        Ok(body)
    }

    pub fn frame_bytes(&self) -> usize {
        HEADER_BYTES + self.body_bytes as usize
    }

    pub fn end_offset(&self) -> u64 {
        self.offset + self.frame_bytes() as u64
    }

    pub fn end_position(&self) -> u64 {
        self.position + u64::from(self.message_count)
    }
}

/// Reads fields one after another.
pub struct Fields<'a> {
    bytes: &'a [u8],
    /// Where the next field starts.
    pub at: usize,
}

const FIELD_CUT_SHORT: Damage = Damage("a field runs past the end of its frame");

impl<'a> Fields<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.at == self.bytes.len()
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Damage> {
        let array = self.bytes[self.at..].first_chunk().ok_or(FIELD_CUT_SHORT)?;
        self.at += N;
        Ok(*array)
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8, Damage> {
        self.array().map(u8::from_le_bytes)
    }

    pub fn u16(&mut self) -> Result<u16, Damage> {
        self.array().map(u16::from_le_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32, Damage> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64, Damage> {
        self.array().map(u64::from_le_bytes)
    }

    /// Reads a size, and gives the place of that many bytes.
    #[inline]
    pub fn range(&mut self) -> Result<Range<usize>, Damage> {
        let size_bytes = self.u32()? as usize;
        if size_bytes > self.bytes.len() - self.at {
            return Err(FIELD_CUT_SHORT);
        }
        self.at += size_bytes;
        Ok(self.at - size_bytes..self.at)
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], Damage> {
        Ok(&self.bytes[self.range()?])
    }

    pub fn text(&mut self) -> Result<&'a str, Damage> {
        str::from_utf8(self.bytes()?).map_err(|_| Damage("a name is not UTF-8"))
    }

    /// Reads a byte that says whether a field follows, and then that field.
    pub fn optional<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Damage>,
    ) -> Result<Option<T>, Damage> {
        match self.u8()? {
            0 => Ok(None),
            1 => read(self).map(Some),
            _ => Err(Damage("an optional field is neither there nor absent")),
        }
    }
}

#[inline]
pub fn put_u64(out: &mut Vec<u8>, value: u64) {
    out.extend_from_slice(&value.to_le_bytes());
}

/// Adds the bytes after their size, and gives their place.
#[inline]
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) -> Range<usize> {
    out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
    out.len() - bytes.len()..out.len()
}

pub fn put_optional_u64(out: &mut Vec<u8>, value: Option<u64>) {
    out.push(value.is_some().into());
    if let Some(value) = value {
        put_u64(out, value);
    }
}

pub fn put_optional_text(out: &mut Vec<u8>, text: Option<&str>) -> Option<Range<usize>> {
    out.push(text.is_some().into());
    text.map(|text| put_bytes(out, text.as_bytes()))
}
