//! Reading a whole segment, to verify it and to learn the state at its end.

use super::buffer::Place;
use super::disk::Disk;
use super::entry::{Entry, EntryReader, Gap, Last, Numbers, Source, decode_type};
use super::error::{Damage, StoreError};
use super::folder::Note;
use super::frame::{HEADER_BYTES, Header, Kind, OUT_OF_ORDER, SALT_FIELD};
use super::segment::{CHECKPOINT_OFFSET, Index, SegmentName, SegmentReader, Start};
use super::state::State;
use crate::PayloadType;

const WINDOW_BYTES: usize = 1 << 20;

/// How much of a segment must be sound.
#[derive(Clone, Copy)]
pub enum Expect {
    /// All of it, because another segment follows.
    Whole,
    /// As much as was synced, by the word of its own frames or of the note.
    Synced(Option<Note>),
}

/// A segment, up to the end of its last sound frame.
pub struct Replayed {
    pub start: Start,
    pub end: Place,
    /// How much is known to have been synced.
    pub synced_bytes: u64,
    /// What lies after the end, not counting the zeros that the file ends with.
    pub torn_bytes: u64,
    pub last_message_ns: u64,
    pub state: State,
    pub types: Vec<PayloadType>,
    pub index: Index,
}

pub fn replay(disk: &dyn Disk, name: SegmentName, expect: Expect) -> Result<Replayed, StoreError> {
    let file = disk.open_to_read(&name.to_string())?;
    let file_bytes = file.size()?;
    let mut reader = SegmentReader::new(disk, name, file, WINDOW_BYTES.min(file_bytes as usize));
    let start = reader.start()?;
    let synced_bytes = match expect {
        Expect::Whole => file_bytes,
        Expect::Synced(Some(note)) => note.synced_bytes_of(disk, &start)?,
        Expect::Synced(None) => 0,
    };
    let mut replayed = Replayed {
        start,
        end: start.place(CHECKPOINT_OFFSET),
        synced_bytes: synced_bytes.max(start.data_offset),
        torn_bytes: 0,
        last_message_ns: start.last_message_ns,
        state: State::default(),
        types: Vec::new(),
        index: Index::default(),
    };
    loop {
        let offset = replayed.end.offset;
        let header = match reader.verified_header(offset, start.salt, file_bytes) {
            Ok(header) => header,
            Err(StoreError::Damaged { .. }) if offset >= replayed.synced_bytes => {
                if let Some(torn_bytes) = measure_tail(&mut reader, offset, start.salt, file_bytes)?
                {
                    replayed.torn_bytes = torn_bytes;
                    return Ok(replayed);
                }
                // The frame is damaged, unless a running journal has written it since it was read.
                reader.forget_window();
                reader.verified_header(offset, start.salt, file_bytes)?
            }
            Err(error) => return Err(error),
        };
        let frame = reader.bytes(offset, header.frame_bytes())?;
        let applied = replayed.apply(&header, &frame[HEADER_BYTES..]);
        applied.map_err(|damage| reader.damaged(offset, damage))?;
    }
}

/// Gives the size of the torn tail that starts at that offset, or nothing if a later frame says that it was synced.
fn measure_tail(
    reader: &mut SegmentReader,
    tail_offset: u64,
    salt: u64,
    file_bytes: u64,
) -> Result<Option<u64>, StoreError> {
    let mut torn_bytes = 0;
    for window_offset in (tail_offset..file_bytes).step_by(WINDOW_BYTES) {
        // Windows overlap by a header, so that each header lies whole in one.
        let count = (file_bytes - window_offset).min((WINDOW_BYTES + HEADER_BYTES) as u64);
        let window = reader.bytes(window_offset, count as usize)?;
        let Some(last_used) = window.iter().rposition(|&byte| byte != 0) else { continue };
        torn_bytes = window_offset + last_used as u64 + 1 - tail_offset;
        for (offset, bytes) in (window_offset..).zip(window.windows(HEADER_BYTES).take(last_used)) {
            if bytes[SALT_FIELD] == salt.to_le_bytes()
                && Header::decode_at(bytes, offset, salt)
                    .is_ok_and(|header| header.synced_bytes > tail_offset)
            {
                return Ok(None);
            }
        }
    }
    Ok(Some(torn_bytes))
}

impl Replayed {
    fn apply(&mut self, header: &Header, body: &[u8]) -> Result<(), Damage> {
        let data_offset = self.start.data_offset;
        let is_checkpoint = header.offset < data_offset;
        let fits_checkpoint = header.kind == Kind::Entries
            && header.message_count == 0
            && header.end_offset() <= data_offset;
        if header.position != self.end.position
            || header.time_ns < self.end.time_ns
            || (is_checkpoint && !fits_checkpoint)
        {
            return Err(OUT_OF_ORDER);
        }
        match header.kind {
            Kind::Start => return Err(OUT_OF_ORDER),
            Kind::Entries => self.apply_entries(header, body)?,
            Kind::Type => self.types.push(decode_type(body, self.types.len())?),
            Kind::Gap => drop(Gap::decode(body)?),
        }
        if !is_checkpoint {
            self.index.add(header);
        }
        if header.message_count > 0 {
            self.last_message_ns = header.time_ns;
        }
        self.synced_bytes = self.synced_bytes.max(header.synced_bytes);
        self.end = Place {
            offset: header.end_offset(),
            position: header.end_position(),
            time_ns: header.time_ns,
        };
        Ok(())
    }

    fn apply_entries(&mut self, header: &Header, body: &[u8]) -> Result<(), Damage> {
        let state = &mut self.state;
        let mut entries = EntryReader::new(header, self.types.len());
        let mut source =
            Source { sender: "", group: None, priority: 0, writer: None, declared: None };
        let mut position = header.position;
        while let Some(entry) = entries.next(body)? {
            match entry {
                Entry::Source { sender, group, priority, writer, .. } => {
                    state.end_run();
                    source = Source { sender, group, priority, writer, declared: None };
                }
                Entry::Message { .. } => {
                    let Numbers { number, sent_ns, .. } = entries.numbers;
                    state.note_message(&source, Last { number, sent_ns, position });
                    position += 1;
                }
                Entry::Cursor { name, position } => state.set_cursor(name, position),
                Entry::Writer { name, last } => state.set_writer(name, last),
                Entry::ForgetWriter { name } => state.forget_writer(name),
                Entry::Publisher { sender, group, priority, last } => {
                    state.set_publisher(sender, group, priority, last)
                }
            }
        }
        state.mark_written();
        Ok(())
    }
}
