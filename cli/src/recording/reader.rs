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

/// How a file ends.
#[derive(PartialEq)]
pub(super) enum End {
    Whole,
    Cut,
}

/// Gives each schema before its channels, and each channel before its messages.
pub(super) fn read(mut file: File, mut each: impl FnMut(Record<'_>) -> Result<()>) -> Result<End> {
    if file.metadata()?.is_file() {
        // If the index is damaged, so is the file, and reading on from its start finds where.
        if let Some(summary) = summary(&mut file).ok().flatten().filter(is_usable) {
            return read_by_time(&file, summary, each).map(|()| End::Whole);
        }
        file.rewind()?;
    }
    let options = LinearReaderOptions::default().with_validate_data_section_crc(true);
    read_in_order(file, options, &mut each)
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
    while let Some(event) = reader.next_event() {
        match event {
            Ok(LinearReadEvent::ReadRequest(bytes)) => {
                let count = source.read(reader.insert(bytes.min(PIECE_BYTES)))?;
                reader.notify_read(count);
            }
            // No record has that code. A file system fills in zeros for what a power cut has taken.
            Ok(LinearReadEvent::Record { opcode: 0, .. }) => return Ok(End::Cut),
            Ok(LinearReadEvent::Record { opcode, data }) => {
                let record = mcap::parse_record(opcode, data).map_err(damaged)?;
                (has_begun, has_data_ended) =
                    (true, has_data_ended || matches!(record, Record::DataEnd(_)));
                if !has_data_ended {
                    each(record)?;
                }
            }
            Err(McapError::BadMagic | McapError::UnexpectedEof) if !has_begun => {
                bail!("it is not an MCAP file: it is empty, compressed, or of another kind")
            }
            Err(McapError::UnexpectedEof) => return Ok(End::Cut),
            Err(error) => return Err(damaged(error)),
        }
    }
    Ok(End::Whole)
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
    let (mut waiting, mut count) = (BTreeMap::new(), 0_u64);
    for (place, chunk) in summary.chunk_indexes.iter().enumerate() {
        file.seek(SeekFrom::Start(chunk.chunk_start_offset))?;
        let options =
            LinearReaderOptions::default().with_skip_start_magic(true).with_skip_end_magic(true);
        let end = read_in_order(file.take(chunk.chunk_length), options, |record| {
            if let Record::Message { header, .. } = &record {
                count += 1;
                waiting.insert(
                    (header.log_time, chunk.chunk_start_offset, count),
                    record.into_owned(),
                );
            }
            Ok(())
        })?;
        ensure!(end == End::Whole, "it is damaged: a chunk is shorter than its index says");
        let next = summary.chunk_indexes.get(place + 1);
        let next = next.map(|next| (next.message_start_time, next.chunk_start_offset));
        let is_due = |&(time, offset, _): &_| next.is_none_or(|next| (time, offset) < next);
        while let Some(message) = waiting.first_entry().filter(|entry| is_due(entry.key())) {
            each(message.remove())?;
        }
    }
    let stated = summary.stats.map_or(count, |stats| stats.message_count);
    ensure!(stated <= count, "its index leads to only {count} of its {stated} messages");
    Ok(())
}
