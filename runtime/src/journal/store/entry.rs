//! What the bodies of frames say, and how it is read. `buffer` writes it.

use std::ops::Range;

use super::error::Damage;
use super::frame::{Fields, Header};
use crate::PayloadType;

/// What the messages of a run share.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    /// The sender's printed reference.
    pub sender: &'a str,
    pub group: Option<&'a str>,
    /// That of the publication, or 0. A publisher's messages keep their order only within one priority.
    pub priority: u8,
    /// The name of the writer. That of an unnamed one starts with `#`.
    pub writer: Option<&'a str>,
    pub declared: Option<&'a PayloadType>,
}

/// A message to append.
#[derive(Clone, Copy, Debug)]
pub struct NewMessage<'a> {
    /// The writer's sequence number from 1, or the publisher's count. It is 0 if there is neither.
    pub number: u64,
    pub sent_ns: u64,
    pub flag: i64,
    pub action: &'a str,
    pub payload: &'a [u8],
    pub blobs: &'a [&'a [u8]],
}

/// Messages of a group that the journal did not get.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    /// The group or the pattern.
    pub group: String,
    /// The publisher, if the gap is one publisher's.
    pub sender: Option<String>,
    /// How many messages are missing, if that is known.
    pub count: Option<u64>,
    /// When the gap began, in nanoseconds since 1970.
    pub from_ns: u64,
    /// When the gap ended.
    pub to_ns: u64,
}

impl Gap {
    pub(super) fn decode(body: &[u8]) -> Result<Self, Damage> {
        let mut fields = Fields::new(body);
        Ok(Self {
            group: fields.text()?.to_owned(),
            sender: fields.optional(Fields::text)?.map(str::to_owned),
            count: fields.optional(Fields::u64)?,
            from_ns: fields.u64()?,
            to_ns: fields.u64()?,
        })
    }
}

/// Reads the definition of a type, which must be the next after those that its segment has defined.
pub fn decode_type(body: &[u8], defined_count: usize) -> Result<PayloadType, Damage> {
    let mut fields = Fields::new(body);
    if fields.u64()? != defined_count as u64 {
        return Err(Damage("a type is defined out of turn"));
    }
    PayloadType::decode(fields.bytes()?).ok_or(Damage("the definition of a type is malformed"))
}

/// The first byte of an entry.
pub mod tag {
    pub const SOURCE: u8 = 1;
    pub const CURSOR: u8 = 2;
    pub const WRITER: u8 = 3;
    pub const FORGET_WRITER: u8 = 4;
    pub const PUBLISHER: u8 = 5;

    /// A message has this, with a further bit for each field that it spells out.
    pub const MESSAGE: u8 = 0x80;
    pub const NUMBER: u8 = 1;
    pub const SENT: u8 = 2;
    pub const FLAG: u8 = 4;
    pub const ACTION: u8 = 8;
    pub const BLOBS: u8 = 16;
    pub const FULL_MESSAGE: u8 = MESSAGE | NUMBER | SENT | FLAG | ACTION | BLOBS;
}

/// The last message of a writer, or of a publisher at one priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Last {
    pub number: u64,
    pub sent_ns: u64,
    pub position: u64,
}

/// The numbers of a run's latest message. The next message spells out only those that do not follow from them.
#[derive(Clone, Copy, Default)]
pub struct Numbers {
    pub number: u64,
    pub sent_ns: u64,
    pub flag: i64,
}

impl Numbers {
    #[inline]
    pub fn next_number(&self) -> u64 {
        if self.number == 0 { 0 } else { self.number.wrapping_add(1) }
    }
}

pub enum Entry<'a> {
    /// The start of a run.
    Source {
        sender: &'a str,
        group: Option<&'a str>,
        priority: u8,
        writer: Option<&'a str>,
        type_index: Option<usize>,
    },
    /// The ranges are of the frame's body. The action is there if it differs from the one before in the run.
    Message {
        action: Option<&'a str>,
        payload: Range<usize>,
        blobs: Range<usize>,
    },
    Cursor {
        name: &'a str,
        position: Option<u64>,
    },
    Writer {
        name: &'a str,
        last: Last,
    },
    ForgetWriter {
        name: &'a str,
    },
    Publisher {
        sender: &'a str,
        group: &'a str,
        priority: u8,
        last: Last,
    },
}

/// How far the entries of one frame have been read. It borrows nothing, so that it can lie beside the frame.
#[derive(Default)]
pub struct EntryReader {
    at: usize,
    messages_left: u16,
    type_count: usize,
    is_in_run: bool,
    /// Those of the message that was read last.
    pub numbers: Numbers,
}

const WRONG_COUNT: Damage = Damage("a frame does not have as many messages as it says");

impl EntryReader {
    /// Starts on a frame before which the segment has defined so many types.
    pub fn new(header: &Header, type_count: usize) -> Self {
        Self { messages_left: header.message_count, type_count, ..Self::default() }
    }

    #[inline(always)]
    pub fn next<'a>(&mut self, body: &'a [u8]) -> Result<Option<Entry<'a>>, Damage> {
        let mut fields = Fields::new(body);
        fields.at = self.at;
        if fields.is_empty() {
            return if self.messages_left == 0 { Ok(None) } else { Err(WRONG_COUNT) };
        }
        let entry = match fields.u8()? {
            tag @ tag::MESSAGE..=tag::FULL_MESSAGE => self.message(tag, &mut fields)?,
            tag => self.other(tag, &mut fields)?,
        };
        self.at = fields.at;
        Ok(Some(entry))
    }

    #[inline(always)]
    fn message<'a>(&mut self, tag: u8, fields: &mut Fields<'a>) -> Result<Entry<'a>, Damage> {
        if !self.is_in_run {
            return Err(Damage("a message has no source"));
        }
        self.messages_left = self.messages_left.checked_sub(1).ok_or(WRONG_COUNT)?;
        let has = |bit: u8| tag & bit != 0;
        let numbers = &mut self.numbers;
        numbers.number = if has(tag::NUMBER) { fields.u64()? } else { numbers.next_number() };
        if has(tag::SENT) {
            numbers.sent_ns = fields.u64()?;
        }
        if has(tag::FLAG) {
            numbers.flag = fields.u64()?.cast_signed();
        }
        let action = if has(tag::ACTION) { Some(fields.text()?) } else { None };
        let payload = fields.range()?;
        let blob_count = if has(tag::BLOBS) { fields.u32()? } else { 0 };
        let blobs_start = fields.at;
        for _ in 0..blob_count {
            fields.range()?;
        }
        Ok(Entry::Message { action, payload, blobs: blobs_start..fields.at })
    }

    fn other<'a>(&mut self, tag: u8, fields: &mut Fields<'a>) -> Result<Entry<'a>, Damage> {
        let last = |fields: &mut Fields| {
            Ok(Last { number: fields.u64()?, sent_ns: fields.u64()?, position: fields.u64()? })
        };
        Ok(match tag {
            tag::SOURCE => {
                let sender = fields.text()?;
                let group = fields.optional(Fields::text)?;
                let writer = fields.optional(Fields::text)?;
                let type_index = fields.optional(Fields::u64)?;
                let priority = fields.u8()?;
                if type_index.is_some_and(|index| index >= self.type_count as u64) {
                    return Err(Damage("a message has a type that is not defined"));
                }
                self.is_in_run = true;
                self.numbers = Numbers::default();
                let type_index = type_index.map(|index| index as usize);
                Entry::Source { sender, group, priority, writer, type_index }
            }
            tag::CURSOR => {
                Entry::Cursor { name: fields.text()?, position: fields.optional(Fields::u64)? }
            }
            tag::WRITER => Entry::Writer { name: fields.text()?, last: last(fields)? },
            tag::FORGET_WRITER => Entry::ForgetWriter { name: fields.text()? },
            tag::PUBLISHER => Entry::Publisher {
                sender: fields.text()?,
                group: fields.text()?,
                priority: fields.u8()?,
                last: last(fields)?,
            },
            _ => return Err(Damage("an entry is of an unknown kind")),
        })
    }
}
