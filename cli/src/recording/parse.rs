//! Parses a record, once the lengths inside it are known to be sound.
//!
//! The `mcap` crate allocates for a string as much as its length says, and aborts if that fails.

use anyhow::{Context, Result, anyhow};
use mcap::records::{Record, op};

/// How a field is laid out.
#[derive(Clone, Copy)]
enum Field {
    /// So many bytes.
    Fixed(usize),
    /// A length of four bytes, and so many more: a string or an array.
    Short,
    /// The same with a length of eight bytes.
    Long,
    /// A `Short` that holds keys and values, each a `Short`.
    Map,
}

/// The fields that a record starts with, up to the last one that has a length.
fn fields(opcode: u8) -> &'static [Field] {
    use Field::{Fixed, Long, Map, Short};
    match opcode {
        op::HEADER => &[Short, Short],
        op::SCHEMA => &[Fixed(2), Short, Short, Short],
        op::CHANNEL => &[Fixed(4), Short, Short, Map],
        op::CHUNK => &[Fixed(28), Short, Long],
        op::MESSAGE_INDEX => &[Fixed(2), Short],
        op::CHUNK_INDEX => &[Fixed(32), Short, Fixed(8), Short],
        op::ATTACHMENT => &[Fixed(16), Short, Short, Long, Fixed(4)],
        op::ATTACHMENT_INDEX => &[Fixed(40), Short, Short],
        op::STATISTICS => &[Fixed(42), Short],
        op::METADATA => &[Short, Map],
        op::METADATA_INDEX => &[Fixed(16), Short],
        _ => &[],
    }
}

pub(super) fn parse(opcode: u8, content: &[u8]) -> Result<Record<'_>> {
    let mut rest = content;
    for &field in fields(opcode) {
        take(field, &mut rest).context("it is damaged: a length leads out of its record")?;
    }
    mcap::parse_record(opcode, content)
        .map_err(|error| anyhow!("it is damaged: {:?}", error.to_string()))
}

/// Takes a field off the front, and gives what it holds.
fn take<'a>(field: Field, rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = match field {
        Field::Fixed(bytes) => bytes,
        Field::Short | Field::Map => {
            u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?) as usize
        }
        Field::Long => u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?) as usize,
    };
    let value = rest.split_off(..length)?;
    if let Field::Map = field {
        let mut pairs = value;
        while !pairs.is_empty() {
            take(Field::Short, &mut pairs)?;
            take(Field::Short, &mut pairs)?;
        }
    }
    Some(value)
}
