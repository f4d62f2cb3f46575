//! Verifying a folder without changing it, perhaps while a journal runs there.

use std::io;
use std::path::Path;

use super::disk::{Disk, RealDisk};
use super::error::StoreError;
use super::folder::{Note, list_segments, require_all_segments};
use super::replay::{Expect, Replayed, replay};
use super::segment::{MISSING, OF_ANOTHER_JOURNAL, PREAMBLE_BYTES, SegmentName};

/// How often to look again at a folder that a running journal keeps changing.
const TRIES: usize = 100;

/// What a sound folder holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checked {
    /// The position of the oldest message.
    pub first: u64,
    /// The position after the newest message.
    pub next: u64,
    /// The size of all sound frames.
    pub bytes: u64,
    /// How many segments there are.
    pub segments: u64,
    /// The size of an unfinished write at the end, which the next start cuts off. None of it was confirmed.
    pub torn_bytes: u64,
    /// Each cursor's name and position, in the order of the names.
    pub cursors: Vec<(String, u64)>,
}

/// Verifies every frame of every segment.
pub fn check(folder: &Path) -> Result<Checked, StoreError> {
    check_disk(&RealDisk::existing(folder)?)
}

pub fn check_disk(disk: &dyn Disk) -> Result<Checked, StoreError> {
    for _ in 0..TRIES {
        let segments = list_segments(disk)?;
        // A read that meets a write of the note may see half of each.
        let note = Note::read(disk).or_else(|_| Note::read(disk)).or_else(|_| Note::read(disk))?;
        if segments != list_segments(disk)? {
            continue;
        }
        require_all_segments(disk, &segments, note)?;
        if segments.is_empty() {
            return Err(StoreError::Refused(format!("{:?} holds no journal", disk.path())));
        }
        if let Some(checked) = check_segments(disk, &segments, note)? {
            return Ok(checked);
        }
    }
    Err(StoreError::Refused(format!("{:?} changes too fast to be checked", disk.path())))
}

/// Gives nothing if retention has removed all of these segments meanwhile.
fn check_segments(
    disk: &dyn Disk,
    segments: &[SegmentName],
    note: Option<Note>,
) -> Result<Option<Checked>, StoreError> {
    let mut checked = Checked::default();
    let mut previous: Option<Replayed> = None;
    for name in segments {
        let expect =
            if Some(name) == segments.last() { Expect::Synced(note) } else { Expect::Whole };
        let segment = match replay(disk, *name, expect) {
            Err(StoreError::Failed(error)) if error.kind() == io::ErrorKind::NotFound => {
                // A name that is still there is a link to nothing.
                if disk.list()?.contains(&name.to_string()) {
                    return Err(name.damaged(disk, 0, MISSING));
                }
                previous = None;
                continue;
            }
            outcome => outcome?,
        };
        match previous {
            Some(Replayed { start, .. }) if start.journal_id != segment.start.journal_id => {
                return Err(start.name.damaged(disk, PREAMBLE_BYTES as u64, OF_ANOTHER_JOURNAL));
            }
            Some(Replayed { start, end, .. }) => segment
                .start
                .follows(end.offset, end.position)
                .map_err(|damage| start.name.damaged(disk, end.offset, damage))?,
            None => checked = Checked { first: name.first_position, ..Checked::default() },
        }
        checked.segments += 1;
        checked.bytes += segment.end.offset;
        previous = Some(segment);
    }
    Ok(previous.map(|last| Checked {
        next: last.end.position,
        torn_bytes: last.torn_bytes,
        cursors: last.state.cursors().clone().into_iter().collect(),
        ..checked
    }))
}
