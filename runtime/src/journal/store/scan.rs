//! One reader's way through the segments.

use std::collections::VecDeque;

use super::error::{Damage, StoreError};
use super::files::{Files, Found, Opened};
use super::frame::{CUT_SHORT, HEADER_BYTES, Header, OUT_OF_ORDER};
use super::segment::{PREAMBLE_BYTES, Start};

/// Gives stored frames in order, for a [`Decoder`](super::Decoder). It verifies their headers, and not their bodies.
pub struct Scan {
    files: Files,
    /// That of the segment which is being read.
    start: Start,
    /// Whether the segment's start has yet to be given.
    owes_start: bool,
    /// The definitions that lie before the place where the scan began, and have yet to be given.
    owed_types: VecDeque<Header>,
    /// Where the next frame lies.
    offset: u64,
    /// The position that the next frame must have.
    frame_position: u64,
    /// The size of the next frame, if the last read reached its header, or else 0.
    next_frame_bytes: usize,
}

impl Scan {
    pub(super) fn new(files: Files, found: Found) -> Self {
        Self {
            files,
            start: found.start,
            owes_start: true,
            owed_types: found.types.into(),
            offset: found.place.offset,
            frame_position: found.place.position,
            next_frame_bytes: 0,
        }
    }

    /// The position of the next message that the scan will give. It jumps past what retention has removed.
    #[cfg(test)]
    pub fn position(&self) -> u64 {
        self.frame_position.max(self.files.first())
    }

    /// Replaces the chunk's bytes with whole frames: at least one, and no further ones past `most_bytes`.
    ///
    /// Gives false, and an empty chunk, if there is nothing new. A chunk need not have a message. After an error the
    /// chunk is of no use, and the scan is where it was.
    pub fn read(&mut self, most_bytes: usize, chunk: &mut Vec<u8>) -> Result<bool, StoreError> {
        let Some(segment) = self.segment_to_read()? else {
            chunk.clear();
            return Ok(false);
        };
        // The chunk is not cleared first, so that its bytes need not be zeroed before each read.
        let mut filled = 0;
        if self.owes_start {
            chunk.clear();
            chunk.extend_from_slice(&self.start.encode()[PREAMBLE_BYTES..]);
            filled = chunk.len();
        }
        let mut type_count = 0;
        for header in &self.owed_types {
            if filled > 0 && filled + header.frame_bytes() > most_bytes {
                break;
            }
            self.fill(&segment, header.offset, header.frame_bytes(), chunk, filled)?;
            filled = chunk.len();
            type_count += 1;
        }
        if type_count == self.owed_types.len() {
            filled = self.read_frames(&segment, most_bytes, chunk, filled)?;
        }
        chunk.truncate(filled);
        self.owes_start = false;
        self.owed_types.drain(..type_count);
        Ok(true)
    }

    /// Moves on to a segment that has something to give, if there is one.
    fn segment_to_read(&mut self) -> Result<Option<Opened>, StoreError> {
        loop {
            let number = self.start.name.number;
            let next_number = match self.files.open(number)? {
                Some(segment) if self.offset < segment.readable_bytes => return Ok(Some(segment)),
                Some(segment) if !segment.is_complete => return Ok(None),
                Some(_) => number + 1,
                None => self.files.oldest().number,
            };
            let Some(next) = self.files.start_of(next_number)? else { continue };
            if self.files.oldest().number <= number {
                let follows = next.follows(self.offset, self.frame_position);
                follows.map_err(|damage| self.damaged(self.offset, damage))?;
            }
            self.start = next;
            self.owes_start = true;
            self.owed_types.clear();
            self.offset = next.data_offset;
            self.frame_position = next.name.first_position;
            self.next_frame_bytes = 0;
        }
    }

    /// Reads frames into the chunk from index `from` on, and gives the index at which they end.
    fn read_frames(
        &mut self,
        segment: &Opened,
        most_bytes: usize,
        chunk: &mut Vec<u8>,
        from: usize,
    ) -> Result<usize, StoreError> {
        let available = (segment.readable_bytes - self.offset) as usize;
        let room = most_bytes.saturating_sub(from);
        // What follows a large frame is likely as large, and would be read only to be dropped.
        let likely_bytes =
            if self.next_frame_bytes > room / 2 { self.next_frame_bytes } else { room };
        let count = likely_bytes.saturating_add(HEADER_BYTES).min(available);
        self.fill(segment, self.offset, count, chunk, from)?;

        let mut taken = 0;
        let mut position = self.frame_position;
        let mut next_frame_bytes = 0;
        while taken == 0 || from + taken + HEADER_BYTES <= chunk.len() {
            let offset = self.offset + taken as u64;
            let header = match next_header(
                &chunk[from + taken..],
                offset,
                position,
                self.start.salt,
                segment,
            ) {
                Ok(header) => header,
                // The sound frames are given first. The next read meets the damage again.
                Err(_) if taken > 0 => break,
                Err(damage) => return Err(self.damaged(offset, damage)),
            };
            let end = taken + header.frame_bytes();
            let read_bytes = chunk.len() - from;
            if from + taken > 0 && end > room.min(read_bytes) {
                next_frame_bytes = header.frame_bytes();
                break;
            }
            if end > read_bytes {
                let rest = (end + HEADER_BYTES).min(available) - read_bytes;
                self.fill(
                    segment,
                    self.offset + read_bytes as u64,
                    rest,
                    chunk,
                    from + read_bytes,
                )?;
            }
            taken = end;
            position = header.end_position();
        }
        self.offset += taken as u64;
        self.frame_position = position;
        self.next_frame_bytes = next_frame_bytes;
        Ok(from + taken)
    }

    /// Makes the chunk end with `count` bytes of the segment, which start at its index `from`.
    fn fill(
        &self,
        segment: &Opened,
        offset: u64,
        count: usize,
        chunk: &mut Vec<u8>,
        from: usize,
    ) -> Result<(), StoreError> {
        chunk.resize(from + count, 0);
        let read_bytes = segment.file.read(offset, &mut chunk[from..])?;
        if read_bytes < count {
            return Err(self.damaged(offset + read_bytes as u64, CUT_SHORT));
        }
        Ok(())
    }

    fn damaged(&self, offset: u64, damage: Damage) -> StoreError {
        self.start.name.damaged(self.files.disk(), offset, damage)
    }
}

fn next_header(
    bytes: &[u8],
    offset: u64,
    position: u64,
    salt: u64,
    segment: &Opened,
) -> Result<Header, Damage> {
    let header = Header::decode_at(bytes, offset, salt)?;
    if header.position != position {
        Err(OUT_OF_ORDER)
    } else if header.end_offset() > segment.readable_bytes {
        Err(CUT_SHORT)
    } else {
        Ok(header)
    }
}
