//! The records inside a chunk.

use std::borrow::Cow;
use std::io::{self, Read};

use anyhow::{Context, Result, bail, ensure};
use mcap::records::{ChunkHeader, Record};

use super::format::MAX_RECORD_BYTES;
use super::parse::parse;
use super::records::{BAD_CHECKSUM, HEAD_BYTES, allocate, matches, parse_head};

/// Gives each record, once the whole chunk has passed its checksum.
pub(super) fn read(
    header: &ChunkHeader,
    data: &[u8],
    mut each: impl FnMut(Record<'_>) -> Result<()>,
) -> Result<()> {
    let records = decompress(header, data)?;
    ensure!(
        records.len() as u64 == header.uncompressed_size,
        "it is damaged: a chunk has the wrong size"
    );
    ensure!(matches(header.uncompressed_crc, crc32fast::hash(&records)), BAD_CHECKSUM);
    // With no checksum, a wrong length shows only after the record that has it.
    for record in split(&records) {
        record?;
    }
    for record in split(&records) {
        let (opcode, content) = record?;
        each(parse(opcode, content)?)?;
    }
    Ok(())
}

/// The opcode and content of each record.
fn split(mut records: &[u8]) -> impl Iterator<Item = Result<(u8, &[u8])>> {
    std::iter::from_fn(move || {
        let broken = "it is damaged: the records of a chunk break off";
        (!records.is_empty()).then(|| take_record(&mut records).context(broken))
    })
}

fn take_record<'a>(records: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let (opcode, length) = parse_head(records.split_off(..HEAD_BYTES)?.try_into().ok()?)?;
    Some((opcode, records.split_off(..length)?))
}

fn decompress<'a>(header: &ChunkHeader, data: &'a [u8]) -> Result<Cow<'a, [u8]>> {
    let decompress = match &*header.compression {
        "" => return Ok(data.into()),
        "zstd" => decompress_zstd,
        "lz4" => decompress_lz4,
        other => bail!("its compression, {other:?}, is unknown"),
    };
    ensure!(
        header.uncompressed_size <= MAX_RECORD_BYTES as u64,
        "it is damaged, or has a chunk of over {MAX_RECORD_BYTES} bytes"
    );
    // One byte more shows a chunk that is longer than it says.
    let mut records = allocate(header.uncompressed_size as usize + 1)?;
    decompress(data, &mut records).context("it is damaged: a chunk does not decompress")?;
    Ok(records.into())
}

/// In one step zstd uses the output as its window, so it allocates nothing by what a frame says.
fn decompress_zstd(data: &[u8], records: &mut Vec<u8>) -> io::Result<()> {
    zstd::bulk::Decompressor::new()?.decompress_to_buffer(data, records).map(drop)
}

/// A chunk may have several frames, and a decoder reads one. Its own buffers are of a few MiB at most.
fn decompress_lz4(mut data: &[u8], records: &mut Vec<u8>) -> io::Result<()> {
    while !data.is_empty() && records.len() < records.capacity() {
        let room = records.capacity() - records.len();
        lz4::Decoder::new(&mut data)?.take(room as u64).read_to_end(records)?;
    }
    Ok(())
}
