//! Which files a journal's folder has, and the note that says which it must have.

use std::io;

use super::disk::{Disk, LOCK_FILE};
use super::error::{Damage, StoreError};
use super::frame::{Fields, put_u64};
use super::segment::{PREAMBLE_BYTES, SegmentName, SegmentReader, Start};

pub const NOTE_FILE: &str = "journal.synced";

/// The file that becomes the next segment.
pub const SPARE_FILE: &str = "journal.spare";

/// What is known to be on the disk. The note may lag behind that, and is never ahead of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Note {
    pub journal_id: [u8; 16],
    /// Retention has removed no segment from this number on.
    pub oldest_segment: u64,
    pub last_segment: u64,
    /// How much of the last segment is synced.
    pub synced_bytes: u64,
}

impl Note {
    const BYTES: usize = 44;

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(Self::BYTES);
        bytes.extend_from_slice(&self.journal_id);
        for field in [self.oldest_segment, self.last_segment, self.synced_bytes] {
            put_u64(&mut bytes, field);
        }
        bytes.extend_from_slice(&crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    fn decode(bytes: &[u8]) -> Result<Self, Damage> {
        let mut fields = Fields::new(bytes);
        let note = Self {
            journal_id: fields.array()?,
            oldest_segment: fields.u64()?,
            last_segment: fields.u64()?,
            synced_bytes: fields.u64()?,
        };
        if note.encode() == bytes {
            Ok(note)
        } else {
            Err(Damage("the checksum is wrong. The file holds no message, and may be removed"))
        }
    }

    pub fn read(disk: &dyn Disk) -> Result<Option<Self>, StoreError> {
        let mut bytes = [0; Self::BYTES];
        match disk.open_to_read(NOTE_FILE) {
            Ok(file) => file.read(0, &mut bytes)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        // A power cut can leave a new file empty, or filled with zeros.
        if bytes == [0; Self::BYTES] {
            return Ok(None);
        }
        Self::decode(&bytes).map(Some).map_err(|damage| damaged_note(disk, damage.to_string()))
    }

    /// How much of that segment the note says is synced.
    pub fn synced_bytes_of(&self, disk: &dyn Disk, start: &Start) -> Result<u64, StoreError> {
        if start.journal_id != self.journal_id {
            return Err(damaged_note(disk, format!("{} is of another journal", start.name)));
        }
        Ok(if start.name.number == self.last_segment { self.synced_bytes } else { 0 })
    }
}

fn damaged_note(disk: &dyn Disk, problem: String) -> StoreError {
    StoreError::Damaged { file: disk.path().join(NOTE_FILE), offset: 0, problem }
}

/// Whether a file of this name shows that its folder is not meant for a new journal. Tools and file systems make hidden
/// files and `lost+found` unasked.
fn is_sign_of_other_use(name: &str) -> bool {
    !name.starts_with('.') && ![LOCK_FILE, NOTE_FILE, SPARE_FILE, "lost+found"].contains(&name)
}

/// Lists the segments, oldest first. It refuses a later format and a folder that is in other use, and needs no lock.
pub fn list_segments(disk: &dyn Disk) -> Result<Vec<SegmentName>, StoreError> {
    let mut segments = Vec::new();
    let mut foreign = None;
    for name in disk.list()? {
        if let Some(segment) = SegmentName::parse(&name) {
            segments.push(segment);
        } else if is_sign_of_other_use(&name) {
            foreign = Some(name);
        }
    }
    segments.sort_unstable();
    if let Some(&last) = segments.last()
        && let Ok(file) = disk.open_to_read(&last.to_string())
    {
        SegmentReader::new(disk, last, file, PREAMBLE_BYTES).refuse_later_format()?;
    }
    match foreign {
        Some(name) if segments.is_empty() => Err(StoreError::Refused(format!(
            "{:?} holds {name:?}, and no journal: a journal needs a folder of its own",
            disk.path()
        ))),
        // What people and their tools leave beside a journal must not keep it from starting.
        _ => Ok(segments),
    }
}

/// Fails if a segment is missing that retention has not removed.
pub fn require_all_segments(
    disk: &dyn Disk,
    segments: &[SegmentName],
    note: Option<Note>,
) -> Result<(), StoreError> {
    let missing = |number, remedy| Err(StoreError::Missing { number, remedy });
    for pair in segments.windows(2) {
        if pair[1].number == pair[0].number || pair[1].first_position < pair[0].first_position {
            return Err(pair[1].damaged(disk, 0, Damage("the segment is out of order")));
        }
        if pair[1].number != pair[0].number + 1 {
            return missing(
                pair[0].number + 1,
                "remove journal.synced and all segments before that one",
            );
        }
    }
    let Some(note) = note else { return Ok(()) };
    if segments.last().is_none_or(|last| last.number < note.last_segment) {
        return missing(
            note.last_segment,
            "remove journal.synced, so that other messages get its positions",
        );
    }
    if segments[0].number > note.oldest_segment {
        return missing(note.oldest_segment, "remove journal.synced to go on without it");
    }
    Ok(())
}
