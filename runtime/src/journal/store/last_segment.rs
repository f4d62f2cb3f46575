//! The segment that is being written, and the order of writes and syncs that keeps it sound.

use std::io;
use std::sync::Arc;

use super::buffer::{Buffer, Place};
use super::disk::{Disk, File, SyncUnderWay};
use super::error::{StoreError, is_full};
use super::folder::SPARE_FILE;
use super::frame::Header;
use super::replay::Replayed;
use super::segment::{CHECKPOINT_OFFSET, SegmentReader, Start};

/// A sync takes half the time if it only overwrites blocks, so zeros are written ahead of small commits. Each byte
/// then goes to the disk twice, which costs more than it saves for a commit past this size.
const SMALL_COMMIT_BYTES: u64 = 16 << 10;

/// How many commits in a row must be small, so that a few among large ones do not start the zeroing.
const SMALL_COMMITS_BEFORE_ZEROING: u32 = 8;

const ZEROS_BYTES: u64 = 256 << 10;

/// How much recovery writes again at a time.
const REWRITE_BYTES: u64 = 1 << 20;

pub struct LastSegment {
    pub start: Start,
    pub file: Arc<dyn File>,
    /// The end of what is written, with the time of the last frame.
    pub end: Place,
    pub synced_bytes: u64,
    /// The time of the first frame after the checkpoint.
    pub first_frame_ns: Option<u64>,
    /// A sync that has begun, with the end of what it covers. No other may begin before it has ended, since the kernel
    /// would tell only one of them of a failure.
    sync_under_way: Option<(SyncUnderWay, Place)>,
    /// How far zeros have been written ahead.
    zeroed_bytes: u64,
    /// How many of the latest commits were small.
    small_commits: u32,
}

impl LastSegment {
    fn new(start: Start, file: Arc<dyn File>, end: Place, first_frame_ns: Option<u64>) -> Self {
        Self {
            start,
            file,
            end,
            synced_bytes: end.offset,
            first_frame_ns,
            sync_under_way: None,
            zeroed_bytes: 0,
            small_commits: 0,
        }
    }

    /// Makes a segment out of the spare file, and sets where its checkpoint ends. After an error that
    /// [may pass](StoreError::may_pass) there is no such segment.
    pub fn create(
        disk: &dyn Disk,
        start: Start,
        mut checkpoint: Buffer,
    ) -> Result<Self, StoreError> {
        let data_offset = CHECKPOINT_OFFSET + checkpoint.bytes().len() as u64;
        let start = Start { data_offset, ..start };
        checkpoint.seal(start.place(CHECKPOINT_OFFSET), start.salt, 0);
        let file = disk.open_to_write(SPARE_FILE)?;
        file.write(0, &[&start.encode(), checkpoint.bytes()].concat())?;
        file.truncate(data_offset)?;
        file.sync().map_err(StoreError::Failed)?;
        disk.rename(SPARE_FILE, &start.name.to_string())?;
        disk.sync().map_err(StoreError::Failed)?;
        Ok(Self::new(start, file, start.place(data_offset), None))
    }

    /// Cuts off the torn tail, and syncs the rest.
    pub fn recover(disk: &dyn Disk, replayed: &Replayed) -> Result<Self, StoreError> {
        let &Replayed { start, end, synced_bytes, .. } = replayed;
        let file = disk.open_to_write(&start.name.to_string())?;
        file.truncate(end.offset)?;
        // After a failed sync the kernel shows pages that it no longer means to write, unless they are written again.
        let mut bytes = Vec::new();
        for offset in (synced_bytes..end.offset).step_by(REWRITE_BYTES as usize) {
            bytes.resize((end.offset - offset).min(REWRITE_BYTES) as usize, 0);
            let count = file.read(offset, &mut bytes)?;
            file.write(offset, &bytes[..count])?;
        }
        file.sync().map_err(StoreError::Failed)?;
        // The kernel may also have dropped such a page since the replay, and then its older bytes were written.
        let mut reader = SegmentReader::new(disk, start.name, file.clone(), bytes.capacity());
        let mut offset = synced_bytes;
        while offset < end.offset {
            offset = match reader.verified_header(offset, start.salt, end.offset) {
                Ok(header) => header.end_offset(),
                Err(StoreError::Damaged { .. }) => {
                    let problem = "an unconfirmed write was lost during recovery: start again";
                    return Err(StoreError::Failed(io::Error::other(problem)));
                }
                Err(error) => return Err(error),
            };
        }
        Ok(Self::new(start, file, end, replayed.index.places.first().map(|place| place.time_ns)))
    }

    /// What the frames after the checkpoint take.
    pub fn data_bytes(&self) -> u64 {
        self.end.offset - self.start.data_offset
    }

    /// Writes the frames, and gives their headers. After `Full` none of them is in the file, now or after a power cut.
    ///
    /// No zeros are written past `limit_bytes` of data.
    pub fn write(
        &mut self,
        buffer: &mut Buffer,
        now_ns: u64,
        limit_bytes: u64,
    ) -> Result<Vec<Header>, StoreError> {
        let time_ns = now_ns.max(self.end.time_ns);
        let headers =
            buffer.seal(Place { time_ns, ..self.end }, self.start.salt, self.synced_bytes);
        if let Err(error) = self.file.write(self.end.offset, buffer.bytes()) {
            if is_full(&error) {
                self.cut_and_sync()?;
            }
            return Err(error.into());
        }
        if let Some(last) = headers.last() {
            self.end = Place { offset: last.end_offset(), position: last.end_position(), time_ns };
            self.first_frame_ns.get_or_insert(time_ns);
        }
        self.zero_ahead(self.start.data_offset + limit_bytes)?;
        Ok(headers)
    }

    fn is_commit_small(&self) -> bool {
        self.end.offset - self.synced_bytes <= SMALL_COMMIT_BYTES
    }

    fn zero_ahead(&mut self, limit_offset: u64) -> Result<(), StoreError> {
        if self.end.offset < self.zeroed_bytes
            || self.small_commits < SMALL_COMMITS_BEFORE_ZEROING
            || !self.is_commit_small()
        {
            return Ok(());
        }
        let count = limit_offset.saturating_sub(self.end.offset).min(ZEROS_BYTES);
        self.zeroed_bytes = self.end.offset + count;
        match self.file.write(self.end.offset, &vec![0; count as usize]) {
            // The zeros only save time.
            Err(error) if !is_full(&error) => Err(StoreError::Failed(error)),
            _ => Ok(()),
        }
    }

    /// Begins to sync all that is written.
    pub fn begin_sync(&mut self) -> Result<(), StoreError> {
        self.finish_sync()?;
        self.sync_under_way = Some((self.file.clone().begin_sync(), self.end));
        self.small_commits = 0;
        Ok(())
    }

    /// Waits for any sync that has begun, and gives the end of what it has covered.
    pub fn finish_sync(&mut self) -> Result<Option<Place>, StoreError> {
        let Some((wait, end)) = self.sync_under_way.take() else { return Ok(None) };
        wait().map_err(StoreError::Failed)?;
        self.synced_bytes = end.offset;
        Ok(Some(end))
    }

    pub fn sync(&mut self) -> Result<(), StoreError> {
        self.finish_sync()?;
        if self.synced_bytes < self.end.offset {
            self.file.sync().map_err(StoreError::Failed)?;
            self.small_commits =
                if self.is_commit_small() { self.small_commits.saturating_add(1) } else { 0 };
            self.synced_bytes = self.end.offset;
        }
        Ok(())
    }

    /// Leaves the file on the disk with exactly the frames that have been written.
    pub fn cut_and_sync(&mut self) -> Result<(), StoreError> {
        self.finish_sync()?;
        self.file
            .truncate(self.end.offset)
            .and_then(|()| self.file.sync())
            .map_err(StoreError::Failed)?;
        self.synced_bytes = self.end.offset;
        self.zeroed_bytes = 0;
        Ok(())
    }
}
