//! The store: the one owner of a folder, which appends to it and removes from it.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;

use super::buffer::{Buffer, ENTRY_OVERHEAD_BYTES};
use super::disk::{Disk, File, RealDisk};
use super::entry::{Gap, Last, NewMessage, Source};
use super::error::{StoreError, is_full};
use super::files::{Files, Segment};
use super::folder::{NOTE_FILE, Note, SPARE_FILE, list_segments, require_all_segments};
use super::last_segment::LastSegment;
use super::replay::{Expect, replay};
use super::retention::Retention;
use super::segment::{CHECKPOINT_OFFSET, Index, MISSING, SegmentName, Start, new_salt};
use super::state::State;
use crate::PayloadType;
use crate::limits::{MAX_BLOBS, MAX_JOURNAL_MESSAGE_BYTES};

/// After this long without a write, the note is synced.
const IDLE_NS: u64 = 500_000_000;

/// The least room that the spare file holds.
const MIN_SPARE_BYTES: u64 = 4 << 10;

/// A change is first *buffered*, then *written*, and then *synced*. Positions start at 0.
pub struct Store {
    disk: Arc<dyn Disk>,
    files: Files,
    retention: Retention,
    segment_bytes: u64,
    last: LastSegment,
    /// The size of all segments before the last.
    earlier_bytes: u64,
    /// The time of the oldest segment's last frame, once that has been looked up.
    oldest_end_ns: Option<u64>,

    buffer: Buffer,
    /// The position of the next message, after those in the buffer.
    next_position: u64,
    state: State,
    /// The index of each type that the last segment or the buffer defines.
    type_indexes: HashMap<PayloadType, u64>,
    /// How many definitions the last segment has, and how many with those in the buffer.
    written_type_count: u64,
    type_count: u64,

    last_message_ns: u64,
    /// What the clock said at the last write.
    last_write_ns: u64,
    /// Whether anything has been written since the last call of `sync`.
    awaits_sync: bool,
    note_file: Arc<dyn File>,
    is_note_synced: bool,
    /// How much room the spare file is known to hold.
    spare_bytes: u64,
    /// The cause, once the store has failed.
    failure: Option<String>,
    /// Comes last, so that it is dropped when the files are closed.
    _lock: Box<dyn Send>,
}

/// Opening and closing.
impl Store {
    /// Recovers the journal in that folder, or else makes the folder and a new journal.
    pub fn open(folder: &Path, retention: Retention, now_ns: u64) -> Result<Self, StoreError> {
        Self::open_on(
            Arc::new(RealDisk::make(folder)?),
            retention,
            retention.segment_bytes(),
            now_ns,
        )
    }

    pub(super) fn open_on(
        disk: Arc<dyn Disk>,
        retention: Retention,
        segment_bytes: u64,
        now_ns: u64,
    ) -> Result<Self, StoreError> {
        // A folder that is refused must not get a lock file.
        list_segments(&*disk)?;
        let lock = disk.lock()?;
        let mut names = list_segments(&*disk)?;
        require_all_segments(&*disk, &names, Note::read(&*disk)?)?;
        let last_name = match names.pop() {
            Some(name) => name,
            None => create_journal(&*disk)?,
        };
        let replayed = replay(&*disk, last_name, Expect::Synced(Note::read(&*disk)?))?;
        let last = LastSegment::recover(&*disk, &replayed)?;
        let note_file = disk.open_to_write(NOTE_FILE)?;
        // The last owner may have ended between a change to the folder and its sync.
        disk.sync().map_err(StoreError::Failed)?;

        let mut segments = VecDeque::new();
        for name in names {
            let readable_bytes = disk.size(&name.to_string())?;
            segments.push_back(Segment { name, readable_bytes, index: Index::default() });
        }
        let earlier_bytes = segments.iter().map(|segment| segment.readable_bytes).sum();
        segments.push_back(Segment {
            name: last_name,
            readable_bytes: last.end.offset,
            index: replayed.index,
        });
        let type_count = replayed.types.len() as u64;
        let mut store = Self {
            files: Files::new(
                disk.clone(),
                last.start.journal_id,
                segments,
                last.file.clone(),
                last.end.position,
            ),
            disk,
            retention,
            segment_bytes,
            earlier_bytes,
            oldest_end_ns: None,
            buffer: Buffer::default(),
            next_position: last.end.position,
            last,
            state: replayed.state,
            type_indexes: replayed.types.into_iter().zip(0..).collect(),
            written_type_count: type_count,
            type_count,
            last_message_ns: replayed.last_message_ns,
            last_write_ns: now_ns,
            awaits_sync: false,
            note_file,
            is_note_synced: false,
            spare_bytes: 0,
            failure: None,
            _lock: lock,
        };
        store.write_note()?;
        store.tend(now_ns)?;
        Ok(store)
    }

    /// Writes and syncs all that is left.
    pub fn close(mut self) -> Result<(), StoreError> {
        let written = self.write(self.last_write_ns);
        self.guarded(|store| {
            store.last.cut_and_sync()?;
            store.publish_synced()?;
            store.sync_note()
        })?;
        written
    }

    /// Runs a step on the files, unless one has failed before.
    fn guarded(
        &mut self,
        step: impl FnOnce(&mut Self) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        if let Some(cause) = &self.failure {
            return Err(StoreError::Failed(io::Error::other(cause.clone())));
        }
        let outcome = step(self);
        self.failure = match &outcome {
            Ok(()) | Err(StoreError::Full(_)) => None,
            Err(StoreError::Failed(error)) => Some(error.to_string()),
            Err(error) => Some(error.to_string()),
        };
        outcome
    }
}

fn create_journal(disk: &dyn Disk) -> Result<SegmentName, StoreError> {
    let start = Start {
        journal_id: uuid::Uuid::new_v4().into_bytes(),
        name: SegmentName { number: 0, first_position: 0 },
        salt: new_salt(),
        time_ns: 0,
        previous_bytes: 0,
        data_offset: CHECKPOINT_OFFSET,
        last_message_ns: 0,
    };
    LastSegment::create(disk, start, Buffer::default()).map(|_| start.name)
}

/// Buffering changes.
impl Store {
    /// Buffers a message, and gives its position. A number other than 0 is noted as the last of the writer, or else
    /// of the sender in the group at that priority.
    ///
    /// # Panics
    ///
    /// If the message is past [`MAX_JOURNAL_MESSAGE_BYTES`] or [`MAX_BLOBS`].
    #[inline]
    pub fn append(&mut self, source: &Source, message: &NewMessage) -> u64 {
        let content_bytes =
            message.payload.len() + message.blobs.iter().map(|blob| blob.len()).sum::<usize>();
        assert!(content_bytes <= MAX_JOURNAL_MESSAGE_BYTES && message.blobs.len() <= MAX_BLOBS);
        let entry_bytes = ENTRY_OVERHEAD_BYTES
            + message.action.len()
            + content_bytes
            + message.blobs.len() * size_of::<u32>();
        if !self.buffer.continues_run(source, entry_bytes) {
            self.start_run(source, entry_bytes);
        }
        self.buffer.put_message(message);
        let position = self.next_position;
        self.next_position += 1;
        self.state.note_message(
            source,
            Last { number: message.number, sent_ns: message.sent_ns, position },
        );
        position
    }

    fn start_run(&mut self, source: &Source, entry_bytes: usize) {
        self.state.end_run();
        let type_index = source.declared.map(|declared| self.define(declared));
        self.buffer.start_run(source, type_index, entry_bytes);
    }

    /// Gives the type's index in the last segment, and defines it there if need be.
    fn define(&mut self, declared: &PayloadType) -> u64 {
        if let Some(&index) = self.type_indexes.get(declared) {
            return index;
        }
        let index = self.type_count;
        self.type_count += 1;
        self.type_indexes.insert(declared.clone(), index);
        self.buffer.put_type(index, declared);
        index
    }

    pub fn forget_writer(&mut self, writer: &str) {
        if self.state.writer(writer).is_some() {
            self.state.forget_writer(writer);
            self.buffer.put_forget_writer(writer);
        }
    }

    /// Sets a cursor, or removes it.
    pub fn set_cursor(&mut self, name: &str, position: Option<u64>) {
        if self.cursor(name) != position {
            self.state.set_cursor(name, position);
            self.buffer.put_cursor(name, position);
        }
    }

    /// Buffers a gap, which takes no position.
    pub fn note_gap(&mut self, gap: &Gap) {
        self.buffer.put_gap(gap);
    }
}

/// What the store holds. Unless a method says otherwise, that includes the buffer.
impl Store {
    /// The number and the position of the writer's last message.
    pub fn last_of_writer(&self, writer: &str) -> Option<(u64, u64)> {
        self.state.writer(writer).map(|last| (last.number, last.position))
    }

    /// The sender's last message in that group, at that priority.
    pub fn last_of_publisher(&self, sender: &str, group: &str, priority: u8) -> Option<Last> {
        self.state.publisher(sender, group, priority)
    }

    pub fn has_room_for_writer(&self, writer: &str) -> bool {
        self.state.has_room_for_writer(writer)
    }

    pub fn has_room_for_cursor(&self, name: &str) -> bool {
        self.state.has_room_for_cursor(name)
    }

    pub fn cursor(&self, name: &str) -> Option<u64> {
        self.state.cursors().get(name).copied()
    }

    /// All cursors, in the order of their names.
    pub fn cursors(&self) -> impl Iterator<Item = (&str, u64)> {
        self.state.cursors().iter().map(|(name, position)| (name.as_str(), *position))
    }

    pub fn buffered_bytes(&self) -> usize {
        self.buffer.bytes().len()
    }

    pub fn has_buffered_messages(&self) -> bool {
        self.next_position > self.last.end.position
    }

    /// Whether the buffer fills the last segment. A write never spans segments, so a caller who writes now keeps them
    /// to their size, and the total close to `max_bytes`.
    pub fn is_write_due(&self) -> bool {
        !self.buffer.is_empty()
            && self.last.data_bytes() + self.buffered_bytes() as u64 >= self.segment_limit_bytes()
    }

    /// Whether anything is buffered, or has been written since the last call of [`sync`](Self::sync).
    pub fn has_unsynced(&self) -> bool {
        self.awaits_sync || !self.buffer.is_empty()
    }

    /// How much is written and not synced.
    pub fn unsynced_bytes(&self) -> u64 {
        self.last.end.offset - self.last.synced_bytes
    }

    pub fn id(&self) -> [u8; 16] {
        self.last.start.journal_id
    }

    /// The position of the oldest message.
    pub fn first(&self) -> u64 {
        self.files.first()
    }

    /// The position that the next message gets.
    pub fn next(&self) -> u64 {
        self.next_position
    }

    /// The size of all that is written.
    pub fn bytes(&self) -> u64 {
        self.earlier_bytes + self.last.end.offset
    }

    /// When a message was last written, even if retention has removed it.
    pub fn last_time_ns(&self) -> Option<u64> {
        (self.last.end.position > 0).then_some(self.last_message_ns)
    }

    pub fn files(&self) -> Files {
        self.files.clone()
    }
}

/// Writing and syncing.
impl Store {
    /// Writes the buffer, and then starts a new segment if one is due, which syncs the old one.
    ///
    /// After `Full`, the buffer and all its effects are undone. What was written before is kept.
    pub fn write(&mut self, now_ns: u64) -> Result<(), StoreError> {
        self.guarded(|store| {
            if store.buffer.is_empty() {
                return Ok(());
            }
            store.require_last_segment()?;
            store.write_buffer(now_ns)?;
            store.roll_if_due(now_ns)
        })
    }

    fn write_buffer(&mut self, now_ns: u64) -> Result<(), StoreError> {
        let has_messages = self.has_buffered_messages();
        let limit_bytes = self.segment_limit_bytes();
        let written = self.last.write(&mut self.buffer, now_ns, limit_bytes);
        self.buffer.clear();
        let headers = written.inspect_err(|_| self.undo_buffer())?;
        self.files.index(&headers);
        self.state.mark_written();
        self.written_type_count = self.type_count;
        self.last_write_ns = now_ns;
        self.awaits_sync = true;
        if has_messages {
            self.last_message_ns = self.last.end.time_ns;
        }
        Ok(())
    }

    fn undo_buffer(&mut self) {
        self.state.undo_unwritten();
        self.next_position = self.last.end.position;
        self.type_count = self.written_type_count;
        self.type_indexes.retain(|_, index| *index < self.written_type_count);
    }

    /// Syncs all that is written, and lets readers have it. It never gives `Full`.
    pub fn sync(&mut self) -> Result<(), StoreError> {
        self.guarded(|store| {
            if std::mem::take(&mut store.awaits_sync) {
                store.last.sync()?;
                store.publish_synced()?;
            }
            Ok(())
        })
    }

    /// As [`sync`](Self::sync), but the caller may buffer and write more before it calls
    /// [`finish_sync`](Self::finish_sync).
    pub fn begin_sync(&mut self) -> Result<(), StoreError> {
        self.guarded(|store| store.last.begin_sync())
    }

    /// Waits until all that was written before [`begin_sync`](Self::begin_sync) is synced, and lets readers have it.
    pub fn finish_sync(&mut self) -> Result<(), StoreError> {
        self.guarded(|store| {
            // Starting a segment and meeting a full disk each wait for the sync themselves.
            let Some(end) = store.last.finish_sync()? else { return Ok(()) };
            store.files.show(end);
            store.write_note()
        })
    }

    /// Lets readers have what is written, although it is not synced.
    pub fn show_written(&mut self) {
        if self.failure.is_none() {
            self.files.show(self.last.end);
        }
    }

    /// Follows a sync of all that is written.
    fn publish_synced(&mut self) -> Result<(), StoreError> {
        self.files.show(self.last.end);
        self.write_note()
    }

    fn note(&self) -> Note {
        Note {
            journal_id: self.id(),
            oldest_segment: self.files.oldest().number,
            last_segment: self.last.start.name.number,
            synced_bytes: self.last.synced_bytes,
        }
    }

    fn write_note(&mut self) -> Result<(), StoreError> {
        self.is_note_synced = false;
        // A note that lags is still true.
        unless_passing(self.note_file.write(0, &self.note().encode()).map_err(Into::into))
    }

    fn sync_note(&mut self) -> Result<(), StoreError> {
        self.note_file.sync().map_err(StoreError::Failed)?;
        self.is_note_synced = true;
        Ok(())
    }
}

/// Takes a lack of room or of descriptors for no failure, for a step that can wait.
fn unless_passing(outcome: Result<(), StoreError>) -> Result<(), StoreError> {
    match outcome {
        Err(error) if error.may_pass() => Ok(()),
        outcome => outcome,
    }
}

/// Starting new segments and removing old ones.
impl Store {
    /// Applies the retention, and syncs the note when the journal is idle. It never gives `Full`.
    ///
    /// Call it after commits, and about once a second.
    pub fn tend(&mut self, now_ns: u64) -> Result<(), StoreError> {
        self.guarded(|store| {
            store.require_last_segment()?;
            store.roll_if_due(now_ns)?;
            while store.is_oldest_due(now_ns) {
                store.remove_oldest()?;
            }
            if store.retention.has_limit() {
                unless_passing(store.reserve_spare())?;
            }
            if !store.is_note_synced && now_ns.abs_diff(store.last_write_ns) >= IDLE_NS {
                store.sync_note()?;
            }
            Ok(())
        })
    }

    /// Writes and syncs succeed on a file that someone has removed, so the store would go on confirming what is lost.
    fn require_last_segment(&self) -> Result<(), StoreError> {
        let name = self.last.start.name;
        if !self.disk.has(&name.to_string()).map_err(StoreError::Failed)? {
            return Err(name.damaged(&*self.disk, 0, MISSING));
        }
        Ok(())
    }

    /// How much data completes the last segment. Large checkpoints never take more than half of what is written.
    fn segment_limit_bytes(&self) -> u64 {
        self.segment_bytes.max(self.last.start.data_offset)
    }

    fn roll_if_due(&mut self, now_ns: u64) -> Result<(), StoreError> {
        let is_old = |first_ns| self.retention.ends_segment(now_ns.saturating_sub(first_ns));
        let is_due = self.last.data_bytes() >= self.segment_limit_bytes()
            || self.last.first_frame_ns.is_some_and(is_old);
        // Buffered frames rely on the types of the last segment, and have changed the state.
        if is_due && self.buffer.is_empty() { unless_passing(self.roll()) } else { Ok(()) }
    }

    fn roll(&mut self) -> Result<(), StoreError> {
        self.last.cut_and_sync()?;
        self.publish_synced()?;
        let end = self.last.end;
        let start = Start {
            name: SegmentName {
                number: self.last.start.name.number + 1,
                first_position: end.position,
            },
            salt: new_salt(),
            time_ns: end.time_ns,
            previous_bytes: end.offset,
            last_message_ns: self.last_message_ns,
            ..self.last.start
        };
        self.spare_bytes = 0;
        self.last = LastSegment::create(&*self.disk, start, self.state.checkpoint())?;
        self.earlier_bytes += end.offset;
        self.type_indexes.clear();
        self.type_count = 0;
        self.written_type_count = 0;
        self.files.add_segment(&self.last.start, self.last.file.clone());
        self.write_note()
    }

    /// Holds room for the next checkpoint. Without it, retention could never remove a last segment that fills the disk.
    fn reserve_spare(&mut self) -> Result<(), StoreError> {
        let needed_bytes = CHECKPOINT_OFFSET + self.state.checkpoint_bytes() as u64;
        // The margin is for what the state gains until the next call.
        if self.spare_bytes < needed_bytes + needed_bytes / 2 {
            let spare_bytes = (2 * needed_bytes).max(MIN_SPARE_BYTES);
            self.disk.open_to_write(SPARE_FILE)?.write(0, &vec![0; spare_bytes as usize])?;
            self.spare_bytes = spare_bytes;
        }
        Ok(())
    }

    fn is_oldest_due(&mut self, now_ns: u64) -> bool {
        if self.retention.max_age.is_none() && !self.retention.is_past_size(self.bytes()) {
            return false;
        }
        let Some(second) = self.files.second_oldest() else { return false };
        let has_newest_message = second.first_position == self.last.end.position
            && second.first_position > self.files.first();
        let end_ns = self.oldest_end_ns.unwrap_or_else(|| self.time_before(second));
        self.oldest_end_ns = Some(end_ns);
        self.retention.removes(self.bytes(), now_ns.saturating_sub(end_ns), has_newest_message)
    }

    /// The time of the last frame before that segment. If its start cannot be read, a later one stands in: old damage
    /// must not end the journal, and a time that is too late only keeps messages longer.
    fn time_before(&self, segment: SegmentName) -> u64 {
        let mut numbers = segment.number..self.last.start.name.number;
        let readable = numbers.find_map(|number| self.files.start_of(number).ok().flatten());
        readable.unwrap_or(self.last.start).time_ns
    }

    fn remove_oldest(&mut self) -> Result<(), StoreError> {
        let oldest = self.files.oldest();
        self.earlier_bytes -= self.files.remove_oldest();
        self.oldest_end_ns = None;
        // The note must stop asking for the segment before the segment goes. A file system that copies on write may
        // have no room even for that, and then the journal does without a note until there is.
        match self.note_file.write(0, &self.note().encode()) {
            Err(error) if is_full(&error) => self.note_file.truncate(0),
            outcome => outcome,
        }
        .map_err(StoreError::Failed)?;
        self.sync_note()?;
        match self.disk.remove(&oldest.to_string()) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            // Each removal is synced, so that a power cut leaves no hole among the segments.
            _ => self.disk.sync(),
        }
        .map_err(StoreError::Failed)
    }
}
