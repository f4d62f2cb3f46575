//! Takes an MCAP file or stream apart into its records, and checks the checksums of its two sections.
//!
//! The `mcap` crate's readers give out a record before its checksum is checked, and abort when a damaged length
//! asks for more memory than there is.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use crc32fast::Hasher;
use mcap::MAGIC;
use mcap::records::op;

use super::format::MAX_RECORD_BYTES;
use crate::stop::Stoppable;

const BUFFER_BYTES: usize = 64 << 10;

/// A record's opcode and length.
pub(super) const HEAD_BYTES: usize = 9;

/// The whole record that ends the data section: its head, and that section's checksum.
const DATA_END_BYTES: usize = HEAD_BYTES + 4;

/// The offsets in a footer, which the summary's checksum covers and follows.
const FOOTER_OFFSETS_BYTES: usize = 16;

/// The footer, and the magic after it.
const TAIL_BYTES: usize = HEAD_BYTES + FOOTER_OFFSETS_BYTES + 4 + MAGIC.len();

pub(super) const BAD_CHECKSUM: &str = "it is damaged: a checksum does not match";

/// The file ends before its footer.
#[derive(Debug)]
pub(super) struct Cut;

impl Display for Cut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("it is cut short")
    }
}

impl std::error::Error for Cut {}

/// What the end of a finished file says.
#[derive(Clone, Copy)]
struct Tail {
    /// Where the summary starts, or the footer if there is none.
    summary_start: u64,
    /// False only if the end of the data section is found, and has no checksum.
    has_data_checksum: bool,
}

pub(super) struct Records {
    source: BufReader<Stoppable<File>>,
    /// Whether the source can be read again. A pipe cannot.
    is_file: bool,
    /// Only a file that was finished has a tail.
    tail: Option<Tail>,
    /// The offset of the next record.
    position: u64,
    /// The checksum of this section's bytes so far.
    hasher: Hasher,
    /// The content of the last record.
    content: Vec<u8>,
}

impl Records {
    pub(super) fn open(file: File) -> Result<Self> {
        let mut records = Self::new(file, MAGIC.len() as u64, Hasher::new())?;
        let magic = records.read_magic()?;
        ensure!(
            !magic.is_empty() && MAGIC.starts_with(&magic),
            "it is not an MCAP file: it is empty, compressed, or of another kind"
        );
        records.hasher.update(&magic);
        Ok(records)
    }

    fn new(file: File, position: u64, hasher: Hasher) -> Result<Self> {
        let is_file = file.metadata()?.is_file();
        let tail = if is_file { read_tail(&file)? } else { None };
        let source = BufReader::with_capacity(BUFFER_BYTES, Stoppable(file));
        Ok(Self { source, is_file, tail, position, hasher, content: Vec::new() })
    }

    fn read_magic(&mut self) -> io::Result<Vec<u8>> {
        let mut magic = Vec::new();
        (&mut self.source).take(MAGIC.len() as u64).read_to_end(&mut magic)?;
        Ok(magic)
    }

    /// The content of the record that [`next`](Self::next) has read.
    pub(super) fn content(&self) -> &[u8] {
        &self.content
    }

    /// Where the summary starts, if this is a finished file.
    pub(super) fn summary_start(&self) -> Option<u64> {
        self.tail.map(|tail| tail.summary_start)
    }

    /// Goes to the start of a record, from which the checksum of a section will count.
    pub(super) fn seek(&mut self, offset: u64) -> Result<()> {
        self.source.seek(SeekFrom::Start(offset)).context("it is damaged: an offset is wrong")?;
        self.position = offset;
        self.hasher.reset();
        Ok(())
    }

    /// Goes back to the first record of a file.
    pub(super) fn rewind(&mut self) -> Result<()> {
        self.seek(MAGIC.len() as u64)?;
        self.hasher.update(MAGIC);
        Ok(())
    }

    /// Reads a record, and gives its opcode. The footer is the last.
    pub(super) fn next(&mut self) -> Result<u8> {
        let mut head = [0; HEAD_BYTES];
        match self.source.read_exact(&mut head) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                return Err(self.broken_off());
            }
            read => read?,
        }
        let Some((opcode, length)) = parse_head(head) else { return Err(self.broken_off()) };
        self.position += (HEAD_BYTES + length) as u64;
        self.read_content(length)?;
        match opcode {
            op::DATA_END => self.end_section(0)?,
            op::FOOTER => {
                self.hasher.update(&head);
                self.end_section(FOOTER_OFFSETS_BYTES)?;
                if self.read_magic()? != MAGIC {
                    return Err(self.broken_off());
                }
            }
            _ => {
                self.hasher.update(&head);
                self.hasher.update(&self.content);
            }
        }
        Ok(opcode)
    }

    fn read_content(&mut self, length: usize) -> Result<()> {
        self.content.clear();
        if length > self.content.capacity() {
            if self.is_file && self.position > self.source.get_ref().0.metadata()?.len() {
                return Err(self.broken_off());
            }
            self.content = allocate(length)?;
        }
        if (&mut self.source).take(length as u64).read_to_end(&mut self.content)? < length {
            return Err(self.broken_off());
        }
        Ok(())
    }

    /// Checks the checksum that is at this offset in the last record, and starts the next section.
    fn end_section(&mut self, offset: usize) -> Result<()> {
        let mut hasher = std::mem::take(&mut self.hasher);
        if let Some(stated) = self.content.get(offset..).and_then(|rest| rest.try_into().ok()) {
            hasher.update(&self.content[..offset]);
            if matches(u32::from_le_bytes(stated), hasher.finalize()) {
                return Ok(());
            }
        }
        self.check_not_torn()?;
        bail!(BAD_CHECKSUM)
    }

    /// The error for a place where a whole record should be, and is not.
    fn broken_off(&self) -> anyhow::Error {
        match self.tail {
            Some(_) => anyhow!("it is damaged: its records break off"),
            None => Cut.into(),
        }
    }

    /// Fails if what follows the last record shows that it is not as it was written. That is all that can be
    /// known of a record that no checksum covers. A pipe is not looked at, since that would wait.
    pub(super) fn check_not_torn(&mut self) -> Result<()> {
        if !self.is_file {
            return Ok(());
        }
        let mut head = [0; HEAD_BYTES];
        let mut count = 0;
        while let read @ 1.. =
            (&mut self.source).take((HEAD_BYTES - count) as u64).read(&mut head[count..])?
        {
            count += read;
        }
        self.source.seek_relative(-(count as i64))?;
        let is_torn = match (count, head) {
            (0, _) => false,
            // A file system fills in zeros for what a power cut has taken, from anywhere in a record on.
            (_, [0, 0, 0, 0, 0, 0, 0, 0, 0]) => self.content.last().is_none_or(|&last| last == 0),
            // After a wrong length, other bytes stand in the place of a head.
            _ => parse_head(head).is_none(),
        };
        if is_torn { Err(self.broken_off()) } else { Ok(()) }
    }

    /// Reads ahead to the checksum of the data section, and fails unless it matches or there is none. The rest of
    /// a pipe is first copied into a temporary file.
    pub(super) fn check_data_section(&mut self) -> Result<()> {
        if !self.is_file {
            let copy = self.copy_rest().with_context(|| {
                let folder = std::env::temp_dir();
                format!("its checksum is at its end, and it cannot be kept in {folder:?} till then")
            })?;
            *self = Self { content: std::mem::take(&mut self.content), ..copy };
        }
        if self.tail.is_some_and(|tail| !tail.has_data_checksum) {
            return Ok(());
        }
        let position = self.position;
        let (hasher, content) = (self.hasher.clone(), std::mem::take(&mut self.content));
        loop {
            match self.next() {
                Ok(op::DATA_END) => break,
                Ok(op::FOOTER) => bail!("it is damaged: its data section has no end"),
                Ok(_) => {}
                Err(error) if error.is::<Cut>() => break,
                Err(error) => return Err(error),
            }
        }
        self.seek(position)?;
        (self.hasher, self.content) = (hasher, content);
        Ok(())
    }

    fn copy_rest(&mut self) -> Result<Self> {
        let mut file = tempfile::tempfile()?;
        // A hole stands for what has been read, so that the offsets in the footer stay true.
        file.seek(SeekFrom::Start(self.position))?;
        io::copy(&mut self.source, &mut file)?;
        file.seek(SeekFrom::Start(self.position))?;
        Self::new(file, self.position, self.hasher.clone())
    }
}

/// Gives the opcode and the length, unless no record has such.
pub(super) fn parse_head([opcode, length @ ..]: [u8; HEAD_BYTES]) -> Option<(u8, usize)> {
    let length = usize::try_from(u64::from_le_bytes(length)).ok()?;
    (opcode != 0 && length <= MAX_RECORD_BYTES).then_some((opcode, length))
}

/// A writer that computes no checksum states 0.
pub(super) fn matches(stated_checksum: u32, computed: u32) -> bool {
    stated_checksum == 0 || stated_checksum == computed
}

/// An empty buffer with room for as many bytes as a file says.
pub(super) fn allocate(bytes: usize) -> Result<Vec<u8>> {
    let mut buffer = Vec::new();
    ensure!(
        buffer.try_reserve_exact(bytes).is_ok(),
        "it is damaged, or needs more memory than this process may have: {bytes} bytes at once"
    );
    Ok(buffer)
}

fn read_tail(file: &File) -> io::Result<Option<Tail>> {
    let Some(footer_start) = file.metadata()?.len().checked_sub(TAIL_BYTES as u64) else {
        return Ok(None);
    };
    let mut tail = [0; TAIL_BYTES];
    file.read_exact_at(&mut tail, footer_start)?;
    let (true, Some(&summary_start)) = (tail.ends_with(MAGIC), tail[HEAD_BYTES..].first_chunk())
    else {
        return Ok(None);
    };
    let summary_start = match u64::from_le_bytes(summary_start) {
        0 => footer_start,
        offset => offset.min(footer_start),
    };
    let mut data_end = [0; DATA_END_BYTES];
    file.read_exact_at(&mut data_end, summary_start.saturating_sub(DATA_END_BYTES as u64))?;
    let has_data_checksum = data_end != [op::DATA_END, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    Ok(Some(Tail { summary_start, has_data_checksum }))
}
