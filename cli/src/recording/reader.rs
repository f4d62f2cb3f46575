//! Reads any MCAP file, with its messages in the order of their times where it can.
//!
//! A record is given out only once it has passed the nearest checksum that covers it: its own, its chunk's, or
//! else that of the whole data section.

use std::collections::BTreeMap;
use std::fs::File;

use anyhow::{Result, bail, ensure};
use mcap::records::{ChunkIndex, Record, op};

use super::chunk;
use super::format::{Checksum, check_version};
use super::parse::parse;
use super::records::{BAD_CHECKSUM, HEAD_BYTES, Records, allocate};

/// So much is held to put the messages of overlapping chunks in order.
const MOST_WAITING_BYTES: usize = 1 << 30;

/// Gives each schema before its channels, and each channel before its messages. It fails with
/// [`Cut`](super::records::Cut) after the last whole record of a file that was cut short.
pub(super) fn read(file: File, each: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
    let mut records = Records::open(file)?;
    if let Some(start) = records.summary_start() {
        // If the index is damaged, so is the file, and reading on from its start finds where.
        if let Some(index) = Index::read(&mut records, start).ok().filter(Index::is_usable) {
            return read_by_time(records, index, each);
        }
        records.rewind()?;
    }
    read_in_order(records, each)
}

fn read_in_order(
    mut records: Records,
    mut each: impl FnMut(Record<'_>) -> Result<()>,
) -> Result<()> {
    // What the last record said of the next, and whether any record has said such.
    let (mut expected, mut has_own_checksums) = (None, false);
    let mut is_section_checked = false;
    loop {
        let opcode = records.next()?;
        if let Some(checksum) = Checksum::parse(opcode, records.content()) {
            (expected, has_own_checksums) = (Some(checksum), true);
            continue;
        }
        // A later version may have other checksums, so it is named before any is checked.
        if opcode == op::CHANNEL
            && let Ok(Record::Channel(channel)) = parse(opcode, records.content())
            && let Err(error) = check_version(&channel)
        {
            return records.check_not_torn().and(Err(error));
        }
        if let Some(expected) = expected.take() {
            if expected != Checksum::of(opcode, &[records.content()]) {
                records.check_not_torn()?;
                bail!(BAD_CHECKSUM);
            }
        } else if lacks_checksum(opcode, records.content()) {
            if !is_section_checked && !has_own_checksums {
                records.check_data_section()?;
                is_section_checked = true;
            }
            records.check_not_torn()?;
            ensure!(!has_own_checksums, "it is damaged: a record has lost its checksum");
        }
        match opcode {
            op::DATA_END => return read_summary(&mut records, |_| ()),
            op::FOOTER => bail!("it is damaged: its data section has no end"),
            _ => give(opcode, records.content(), &mut each)?,
        }
    }
}

/// Whether a record has something to play, and is no chunk with a checksum.
fn lacks_checksum(opcode: u8, content: &[u8]) -> bool {
    match opcode {
        op::SCHEMA | op::CHANNEL | op::MESSAGE => true,
        op::CHUNK => matches!(
            parse(opcode, content),
            Ok(Record::Chunk { header, .. }) if header.uncompressed_crc == 0
        ),
        _ => false,
    }
}

/// Gives a record, or those in it if it is a chunk.
fn give(opcode: u8, content: &[u8], mut each: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
    match parse(opcode, content)? {
        Record::Chunk { header, data } => chunk::read(&header, &data, each),
        record => each(record),
    }
}

/// Reads up to the end of the file. The records have passed their checksum only if this succeeds.
fn read_summary(records: &mut Records, mut each: impl FnMut(Record<'_>)) -> Result<()> {
    loop {
        let opcode = records.next()?;
        if opcode == op::FOOTER {
            return Ok(());
        }
        records.check_not_torn()?;
        each(parse(opcode, records.content())?);
    }
}

/// What the summary of a file says.
#[derive(Default)]
struct Index {
    schemas: Vec<Record<'static>>,
    channels: Vec<Record<'static>>,
    chunks: Vec<ChunkIndex>,
    message_count: u64,
}

impl Index {
    fn read(records: &mut Records, start: u64) -> Result<Self> {
        let mut index = Self::default();
        records.seek(start)?;
        read_summary(records, |record| match record {
            Record::Schema { .. } => index.schemas.push(record.into_owned()),
            Record::Channel(_) => index.channels.push(record.into_owned()),
            Record::ChunkIndex(chunk) => index.chunks.push(chunk),
            Record::Statistics(statistics) => index.message_count = statistics.message_count,
            _ => {}
        })?;
        Ok(index)
    }

    fn is_usable(&self) -> bool {
        !self.chunks.is_empty() && !self.channels.is_empty()
    }
}

/// Holds only the chunks whose times overlap.
fn read_by_time(
    mut records: Records,
    Index { schemas, channels, mut chunks, message_count }: Index,
    mut each: impl FnMut(Record<'_>) -> Result<()>,
) -> Result<()> {
    schemas.into_iter().chain(channels).try_for_each(&mut each)?;
    chunks.sort_by_key(|it| (it.message_start_time, it.chunk_start_offset));
    let (mut waiting, mut waiting_bytes, mut count) = (BTreeMap::new(), 0, 0_u64);
    let mut is_section_checked = false;
    for (place, chunk) in chunks.iter().enumerate() {
        read_chunk(&mut records, chunk)?;
        if !is_section_checked && lacks_checksum(op::CHUNK, records.content()) {
            records.rewind()?;
            records.check_data_section()?;
            is_section_checked = true;
        }
        give(op::CHUNK, records.content(), |record| {
            if let Record::Message { header, data } = record {
                let mut copy = allocate(data.len())?;
                copy.extend_from_slice(&data);
                let bytes = size_of::<Record<'_>>() + data.len();
                (count, waiting_bytes) = (count + 1, waiting_bytes + bytes);
                let place = (header.log_time, chunk.chunk_start_offset, count);
                waiting.insert(place, (Record::Message { header, data: copy.into() }, bytes));
            }
            Ok(())
        })?;
        let next = chunks.get(place + 1);
        let next = next.map(|next| (next.message_start_time, next.chunk_start_offset));
        let is_due = |&(time, offset, _): &_| next.is_none_or(|next| (time, offset) < next);
        while let Some(message) = waiting.first_entry()
            && (is_due(message.key()) || waiting_bytes > MOST_WAITING_BYTES)
        {
            let (record, bytes) = message.remove();
            waiting_bytes -= bytes;
            each(record)?;
        }
    }
    ensure!(
        message_count <= count,
        "its index leads to only {count} of its {message_count} messages"
    );
    if !is_section_checked {
        // Damage between the chunks has spoilt no message, but whoever keeps the file should know of it.
        records.rewind()?;
        records.check_data_section()?;
    }
    Ok(())
}

fn read_chunk(records: &mut Records, chunk: &ChunkIndex) -> Result<()> {
    records.seek(chunk.chunk_start_offset)?;
    let opcode = records.next()?;
    let length = (HEAD_BYTES + records.content().len()) as u64;
    ensure!(
        opcode == op::CHUNK && length == chunk.chunk_length,
        "it is damaged: a chunk is not as its index says"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Seek, Write};

    use mcap::records::MessageHeader;
    use mcap::{Compression, WriteOptions};

    use super::*;
    use crate::recording::records::parse_head;

    /// Each message with its topic and its schema's name, as text.
    fn play(bytes: &[u8]) -> (Vec<String>, Result<()>) {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).and_then(|()| file.rewind()).unwrap();
        let (mut schemas, mut channels, mut played) =
            (BTreeMap::new(), BTreeMap::new(), Vec::new());
        let outcome = read(file, |record| {
            match record {
                Record::Schema { header, .. } => _ = schemas.insert(header.id, header.name),
                Record::Channel(channel) => _ = channels.insert(channel.id, channel),
                Record::Message { header, data } => {
                    let Some(channel) = channels.get(&header.channel_id) else {
                        bail!("no channel")
                    };
                    played.push(format!(
                        "{channel:?} {:?} {header:?} {data:?}",
                        schemas.get(&channel.schema_id)
                    ));
                }
                _ => {}
            }
            Ok(())
        });
        (played, outcome)
    }

    fn write(options: WriteOptions) -> Vec<u8> {
        let mut writer = options.chunk_size(Some(60)).create(Cursor::new(Vec::new())).unwrap();
        let schema = writer.add_schema("action", "", b"").unwrap();
        let channel_id = writer.add_channel(schema, "topic", "", &BTreeMap::new()).unwrap();
        for time in 0..3 {
            let header =
                MessageHeader { channel_id, sequence: 7, log_time: time, publish_time: time };
            writer.write_to_known_channel(&header, b"payload").unwrap();
        }
        writer.finish().unwrap();
        writer.into_inner().into_inner()
    }

    /// When the crate itself leaves them out, it computes a wrong checksum for the data section.
    fn without_chunk_checksums(mut bytes: Vec<u8>) -> Vec<u8> {
        let mut start = mcap::MAGIC.len();
        while bytes[start] != op::DATA_END {
            let (opcode, length) = parse_head(*bytes[start..].first_chunk().unwrap()).unwrap();
            if opcode == op::CHUNK {
                // It follows two times and a size.
                bytes[start + HEAD_BYTES + 24..][..4].fill(0);
            }
            start += HEAD_BYTES + length;
        }
        let checksum = crc32fast::hash(&bytes[..start]);
        bytes[start + HEAD_BYTES..][..4].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    #[test]
    fn no_changed_byte_of_a_file_is_played_whichever_checksum_covers_it() {
        let chunked = |compression| WriteOptions::new().compression(compression);
        let files = [
            include_bytes!("../../tests/samples/version-1.mcap").to_vec(),
            write(WriteOptions::new().use_chunks(false)),
            without_chunk_checksums(write(chunked(None))),
            without_chunk_checksums(write(chunked(None).emit_chunk_indexes(false))),
            write(chunked(None).emit_chunk_indexes(false)),
            write(chunked(Some(Compression::Zstd))),
            write(chunked(Some(Compression::Lz4))),
        ];
        for (number, whole) in files.into_iter().enumerate() {
            let (all, outcome) = play(&whole);
            assert!(outcome.is_ok() && all.len() >= 3, "file {number}: {outcome:?}");
            for at in 0..whole.len() {
                let mut bytes = whole.clone();
                bytes[at] ^= 1 << (at % 8);
                let (played, outcome) = play(&bytes);
                assert!(played.iter().all(|it| all.contains(it)), "file {number}, byte {at}");
                assert!(outcome.is_err(), "file {number}, byte {at}");
            }
        }
    }
}
