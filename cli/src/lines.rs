//! Text that people have saved, a line at a time.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

const BUFFER_BYTES: usize = 1 << 16;

/// Lines without their LF or CRLF. A byte-order mark at the start is dropped, and makes UTF-16 into UTF-8.
pub(crate) struct Lines<'a> {
    input: BufReader<Box<dyn Read + 'a>>,
    line: Vec<u8>,
}

impl<'a> Lines<'a> {
    pub(crate) fn new(input: impl Read + 'a) -> io::Result<Self> {
        let mut input = BufReader::new(input);
        // The decoder waits for three bytes, which would hold back a shorter first line that comes by itself.
        let may_have_mark = input.fill_buf()?.first().is_some_and(|byte| !byte.is_ascii());
        let mut decoder = DecodeReaderBytesBuilder::new();
        let input: Box<dyn Read> = match may_have_mark {
            true => Box::new(decoder.utf8_passthru(true).strip_bom(true).build(input)),
            false => Box::new(input),
        };
        Ok(Self { input: BufReader::with_capacity(BUFFER_BYTES, input), line: Vec::new() })
    }

    /// Gives the next line. A line longer than `most_bytes` may be cut short, but is still longer than `most_bytes`.
    pub(crate) fn next(&mut self, most_bytes: usize) -> io::Result<Option<&[u8]>> {
        self.line.clear();
        let with_end = (most_bytes as u64).saturating_add(2);
        if (&mut self.input).take(with_end).read_until(b'\n', &mut self.line)? == 0 {
            return Ok(None);
        }
        let line = self.line.strip_suffix(b"\n").unwrap_or(&self.line);
        Ok(Some(line.strip_suffix(b"\r").unwrap_or(line)))
    }
}
