//! Reads the records of any MCAP file, with its messages in the order of their times where it can.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};

use anyhow::{Result, anyhow, bail, ensure};
use mcap::records::{self, Record, SchemaHeader};
use mcap::sans_io::{
    LinearReadEvent, LinearReader, LinearReaderOptions, SummaryReadEvent, SummaryReader,
    SummaryReaderOptions,
};
use mcap::{McapError, Summary};

use super::format::MAX_RECORD_BYTES;

/// A length in the file is believed only as far as bytes follow it.
const PIECE_BYTES: usize = 1 << 20;

/// So much is held to put the messages of overlapping chunks in order.
const MOST_WAITING_BYTES: usize = 1 << 30;

/// How a file ends.
#[derive(PartialEq)]
pub(super) enum End {
    Whole,
    Cut,
}

/// Gives each schema before its channels, and each channel before its messages.
pub(super) fn read(mut file: File, mut each: impl FnMut(Record<'_>) -> Result<()>) -> Result<End> {
    let mut was_finished = false;
    if file.metadata()?.is_file() {
        // If the index is damaged, so is the file, and reading on from its start finds where.
        let summary = summary(&mut file);
        was_finished = summary.is_ok();
        if let Some(summary) = summary.ok().flatten().filter(is_usable) {
            return read_by_time(&file, summary, each).map(|()| End::Whole);
        }
        file.rewind()?;
    }
    let options = LinearReaderOptions::default().with_validate_data_section_crc(true);
    let end = read_in_order(file, options, &mut each)?;
    ensure!(end == End::Whole || !was_finished, "it is damaged: its records break off");
    Ok(end)
}

fn read_in_order(
    source: impl Read,
    options: LinearReaderOptions,
    mut each: impl FnMut(Record<'_>) -> Result<()>,
) -> Result<End> {
    let options = options.with_validate_chunk_crcs(true).with_record_length_limit(MAX_RECORD_BYTES);
    let mut has_begun = options.skip_start_magic;
    let mut source = BufReader::with_capacity(PIECE_BYTES, source);
    let (mut reader, mut has_data_ended) = (LinearReader::new_with_options(options), false);
    let mut take = |opcode, data: &[u8]| {
        let record = mcap::parse_record(opcode, data).map_err(damaged)?;
        has_data_ended |= matches!(record, Record::DataEnd(_));
        if has_data_ended { Ok(()) } else { each(record) }
    };
    // A file system fills in zeros for what a power cut has taken, from anywhere in a record on. So one
    // that ends in zero waits until the next shows that it is whole.
    let mut doubtful: Option<(u8, Vec<u8>)> = None;
    let end = loop {
        match reader.next_event() {
            Some(Ok(LinearReadEvent::ReadRequest(bytes))) => {
                let count = source.read(reader.insert(bytes.min(PIECE_BYTES)))?;
                reader.notify_read(count);
            }
            // No record has that code.
            Some(Ok(LinearReadEvent::Record { opcode: 0, .. })) => return Ok(End::Cut),
            Some(Ok(LinearReadEvent::Record { opcode, data })) => {
                has_begun = true;
                doubtful.take().map(|(opcode, data)| take(opcode, &data)).transpose()?;
                match data.last() {
                    Some(0) | None => doubtful = Some((opcode, data.into())),
                    Some(_) => take(opcode, data)?,
                }
            }
            Some(Err(McapError::BadMagic | McapError::UnexpectedEof)) if !has_begun => {
                bail!("it is not an MCAP file: it is empty, compressed, or of another kind")
            }
            Some(Err(McapError::BadMagic | McapError::UnexpectedEof)) => break Ok(End::Cut),
            Some(Err(error)) => break Err(damaged(error)),
            None => break Ok(End::Whole),
        }
    };
    doubtful.map(|(opcode, data)| take(opcode, &data)).transpose()?;
    end
}

fn damaged(error: McapError) -> anyhow::Error {
    match error {
        McapError::UnsupportedCompression(name) => anyhow!("its compression, {name:?}, is unknown"),
        McapError::RecordTooLarge { .. } | McapError::ChunkTooLarge(_) => {
            anyhow!("it is damaged, or has a record of over {MAX_RECORD_BYTES} bytes")
        }
        McapError::BadDataCrc { .. } | McapError::BadChunkCrc { .. } => {
            anyhow!("it is damaged: a checksum does not match")
        }
        _ => anyhow!("it is damaged: {:?}", error.to_string()),
    }
}

fn summary(file: &mut File) -> Result<Option<Summary>> {
    let size = file.metadata()?.len();
    let options = SummaryReaderOptions::default().with_file_size(size);
    let mut reader =
        SummaryReader::new_with_options(options.with_record_length_limit(size as usize));
    while let Some(event) = reader.next_event() {
        match event? {
            SummaryReadEvent::ReadRequest(bytes) => {
                let count = file.read(reader.insert(bytes))?;
                reader.notify_read(count);
            }
            SummaryReadEvent::SeekRequest(to) => reader.notify_seeked(file.seek(to)?),
        }
    }
    Ok(reader.finish())
}

fn is_usable(summary: &Summary) -> bool {
    !summary.chunk_indexes.is_empty() && !summary.channels.is_empty()
}

/// Holds only the chunks whose times overlap. The crate's own reader for this checks no checksum.
fn read_by_time(
    mut file: &File,
    mut summary: Summary,
    mut each: impl FnMut(Record<'_>) -> Result<()>,
) -> Result<()> {
    for schema in summary.schemas.values() {
        let (name, encoding) = (schema.name.clone(), schema.encoding.clone());
        let header = SchemaHeader { id: schema.id, name, encoding };
        each(Record::Schema { header, data: Default::default() })?;
    }
    for channel in summary.channels.values() {
        each(Record::Channel(records::Channel {
            id: channel.id,
            schema_id: channel.schema.as_ref().map_or(0, |schema| schema.id),
            topic: channel.topic.clone(),
            message_encoding: channel.message_encoding.clone(),
            metadata: channel.metadata.clone(),
        }))?;
    }
    summary.chunk_indexes.sort_by_key(|it| (it.message_start_time, it.chunk_start_offset));
    let (mut waiting, mut waiting_bytes, mut count) = (BTreeMap::new(), 0, 0_u64);
    for (place, chunk) in summary.chunk_indexes.iter().enumerate() {
        file.seek(SeekFrom::Start(chunk.chunk_start_offset))?;
        let options =
            LinearReaderOptions::default().with_skip_start_magic(true).with_skip_end_magic(true);
        let end = read_in_order(file.take(chunk.chunk_length), options, |record| {
            if let Record::Message { header, data } = &record {
                let bytes = size_of::<Record<'_>>() + data.len();
                (count, waiting_bytes) = (count + 1, waiting_bytes + bytes);
                let place = (header.log_time, chunk.chunk_start_offset, count);
                waiting.insert(place, (record.into_owned(), bytes));
            }
            Ok(())
        })?;
        ensure!(end == End::Whole, "it is damaged: a chunk is shorter than its index says");
        let next = summary.chunk_indexes.get(place + 1);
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
    let stated = summary.stats.map_or(count, |stats| stats.message_count);
    ensure!(stated <= count, "its index leads to only {count} of its {stated} messages");
    Ok(())
}
