//! Standard output and standard error, where other processes' text must stay text.

use std::fmt::{self, Display};
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use nearwire::Reference;
use serde::Serialize;

use crate::stop::Stoppable;

/// Writes a line to standard error in one piece, if it can.
pub(crate) fn note(line: impl Display) {
    let _ = Stoppable(io::stderr()).write_all(format!("{line}\n").as_bytes());
}

/// Whoever read our output has had enough. The command ends quietly.
#[derive(Debug)]
pub(crate) struct StdoutClosed;

impl Display for StdoutClosed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output is closed")
    }
}

/// Text that the commands take for a worker: its address, or else its reference.
pub(crate) fn name_of(worker: &Reference) -> String {
    worker.address().map_or_else(|| worker.to_string(), ToString::to_string)
}

/// Foreign bytes in JSON, to be flattened into their object.
#[derive(Serialize)]
pub(crate) enum Payload {
    #[serde(rename = "payload")]
    Text(String),
    #[serde(rename = "payload_base64")]
    Base64(String),
}

impl Payload {
    pub(crate) fn new(bytes: &[u8]) -> Self {
        // A copy, because the sender could change the bytes once they are checked.
        String::from_utf8(bytes.into())
            .map_or_else(|error| Self::Base64(BASE64_STANDARD.encode(error.as_bytes())), Self::Text)
    }
}

/// Standard output.
pub(crate) struct Output {
    writer: BufWriter<Stoppable<StdoutLock<'static>>>,
    is_terminal: bool,
}

impl Output {
    pub(crate) fn new() -> Self {
        let stdout = io::stdout().lock();
        Self {
            is_terminal: stdout.is_terminal(),
            writer: BufWriter::with_capacity(1 << 16, Stoppable(stdout)),
        }
    }

    /// Writes a line of our own, at once.
    pub(crate) fn line(&mut self, line: impl Display) -> Result<()> {
        self.write(line.to_string().as_bytes())?;
        self.flush()
    }

    /// Buffers foreign bytes and a newline: as they are, but escaped on a terminal.
    pub(crate) fn payload(&mut self, bytes: &[u8]) -> Result<()> {
        if self.is_terminal {
            self.write(escape(bytes, is_command).as_bytes())
        } else {
            self.write(bytes)
        }
    }

    /// Buffers an object as a line of JSON.
    pub(crate) fn json(&mut self, object: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(object)?;
        self.write(if self.is_terminal { escape_json(&line) } else { line }.as_bytes())
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        self.writer.flush().map_err(failed)
    }

    fn write(&mut self, line: &[u8]) -> Result<()> {
        self.writer.write_all(line).and_then(|()| self.writer.write_all(b"\n")).map_err(failed)
    }
}

fn failed(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => anyhow::Error::msg(StdoutClosed),
        _ => anyhow::Error::new(error).context("cannot write to standard output"),
    }
}

/// Whether a terminal would obey the character rather than show it: a control, or one that
/// reorders text.
fn is_command(character: char) -> bool {
    character.is_control() && !matches!(character, '\n' | '\t')
        || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Foreign text for a cell, a label or the like: on one line, and fit for a terminal or XML.
pub(crate) fn one_line(text: &str) -> String {
    one_line_of(text.as_bytes())
}

pub(crate) fn one_line_of(bytes: &[u8]) -> String {
    let others = ['\n', '\t', '\u{2028}', '\u{2029}', '\u{fffe}', '\u{ffff}'];
    escape(bytes, |character| is_command(character) || others.contains(&character))
}

fn escape(bytes: &[u8], is_escaped: impl Fn(char) -> bool) -> String {
    let mut text = String::new();
    // A copy, because the sender could change the bytes once they are checked.
    for chunk in Vec::from(bytes).utf8_chunks() {
        for character in chunk.valid().chars() {
            match is_escaped(character) {
                true => text.extend(character.escape_default()),
                false => text.push(character),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// JSON itself escapes only the controls below a space.
fn escape_json(line: &str) -> String {
    let escape = |character| match is_command(character) {
        true => format!("\\u{:04x}", u32::from(character)),
        false => character.to_string(),
    };
    line.chars().map(escape).collect()
}
