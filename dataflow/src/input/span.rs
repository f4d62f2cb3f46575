//! The lines that start within a range of a file's bytes. Ranges that cover a file so have each of its
//! lines once.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use memchr::{memchr, memchr_iter};

use crate::{Error, Result};

const BLOCK_BYTES: usize = 256 << 10;

pub(super) const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub(super) struct Span<'a> {
    pub(super) path: &'a Path,
    pub(super) bytes: Range<u64>,
    /// What rank 0 found, unless the file can only be read from its start.
    pub(super) file_bytes: Option<u64>,
    pub(super) max_line_bytes: usize,
}

/// Why reading ends early.
pub(super) enum Stop {
    /// What is wrong with the line.
    Line(String),
    Job(Error),
}

pub(super) fn file_error(path: &Path, problem: impl ToString) -> Error {
    Error::Input { path: path.into(), line: None, problem: problem.to_string() }
}

/// Says what a file is, if its start shows that its bytes are not its text.
pub(super) fn check_start(path: &Path, start: &[u8]) -> Result<()> {
    let problem = match start {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, 0, 0xfe, 0xff, ..] if start.contains(&0) => {
            "it is UTF-16 or UTF-32: save it as UTF-8"
        }
        [0x1f, 0x8b, 8, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            "it is compressed: unpack it, or read it through a pipe"
        }
        [b'P', b'K', 3, 4, ..] => "it is a zip archive or a workbook: save it as text",
        _ => return Ok(()),
    };
    Err(file_error(path, problem))
}

impl Span<'_> {
    /// Gives `take` each line without its end, and `advance` the length of each block that is done.
    #[inline]
    pub(super) fn read(
        &self,
        mut advance: impl FnMut(u64),
        mut take: impl FnMut(&[u8]) -> Result<(), Stop>,
    ) -> Result<()> {
        let failed = |error| file_error(self.path, error);
        let (mut reader, first) = self.open().map_err(failed)?;
        let (mut position, mut taken, mut begun) = (first, 0, Vec::new());
        if first == 0 {
            let start = reader.fill_buf().map_err(failed)?;
            check_start(self.path, &start[..start.len().min(4096)])?;
        }
        let mut give = |line: &[u8], is_whole: bool| {
            let mut line = line.strip_suffix(b"\r").unwrap_or(line);
            if first == 0 && taken == 0 {
                line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
            }
            let outcome = match line.len() > self.max_line_bytes {
                true => Err(self.too_long()),
                false if is_whole => take(line),
                false => return Ok(()),
            };
            taken += 1;
            outcome.map_err(|stop| self.explain(stop, taken))
        };
        // The position is that of the line's start.
        while position < self.bytes.end {
            let block = reader.fill_buf().map_err(failed)?;
            if block.is_empty() {
                if self.file_bytes.is_some_and(|all| position + (begun.len() as u64) < all) {
                    return Err(file_error(self.path, "it has shrunk while it was read"));
                }
                let is_nothing = begun.is_empty() || position == 0 && begun == BYTE_ORDER_MARK;
                return if is_nothing { Ok(()) } else { give(&begun, true) };
            }
            let mut start = 0;
            for end in memchr_iter(b'\n', block) {
                let mut line = &block[start..end];
                if !begun.is_empty() {
                    begun.extend_from_slice(line);
                    line = &begun;
                }
                give(line, true)?;
                (position, start) = (position + line.len() as u64 + 1, end + 1);
                begun.clear();
                if position >= self.bytes.end {
                    advance(start as u64);
                    return Ok(());
                }
            }
            begun.extend_from_slice(&block[start..]);
            give(&begun, false)?;
            let length = block.len();
            reader.consume(length);
            advance(length as u64);
        }
        Ok(())
    }

    /// Gives the position of the first line too.
    fn open(&self) -> io::Result<(BufReader<File>, u64)> {
        let mut reader = BufReader::with_capacity(BLOCK_BYTES, File::open(self.path)?);
        let found = reader.get_ref().metadata()?.len();
        if let Some(expected) = self.file_bytes.filter(|&expected| expected != found) {
            let problem =
                format!("it has {found} bytes here and now, and had {expected} on rank 0");
            return Err(io::Error::other(problem));
        }
        let Some(mut position) = self.bytes.start.checked_sub(1) else { return Ok((reader, 0)) };
        reader.seek(SeekFrom::Start(position))?;
        while position < self.bytes.end {
            let block = reader.fill_buf()?;
            let end = memchr(b'\n', block);
            let passed = end.map_or(block.len(), |end| end + 1);
            reader.consume(passed);
            position += passed as u64;
            if end.is_some() || passed == 0 {
                break;
            }
        }
        Ok((reader, position))
    }

    /// Gives `take` the lines that come before this span, for as long as it says to go on.
    pub(super) fn read_before(
        &self,
        take: &mut dyn FnMut(&[u8]) -> Result<bool, Stop>,
    ) -> Result<()> {
        if self.bytes.start == 0 {
            return Ok(());
        }
        let mut has_enough = false;
        let outcome = Span { bytes: 0..self.bytes.start, ..*self }.read(drop, |line| {
            has_enough = !take(line)?;
            // Only an error ends the reading early. This one is dropped below.
            if has_enough { Err(Stop::Line(String::new())) } else { Ok(()) }
        });
        if has_enough { Ok(()) } else { outcome }
    }

    fn too_long(&self) -> Stop {
        Stop::Line(format!("it is longer than the limit of {} bytes", self.max_line_bytes))
    }

    /// Lines are numbered only for an error, since that takes a reading of all before them.
    #[cold]
    fn explain(&self, stop: Stop, mut line: u64) -> Error {
        match stop {
            Stop::Job(error) => error,
            Stop::Line(problem) => match self.read_before(&mut |_| {
                line += 1;
                Ok(true)
            }) {
                Ok(()) => Error::Input { path: self.path.into(), line: Some(line), problem },
                Err(error) => error,
            },
        }
    }
}
