//! What readers may have, and how they find a place in it.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::buffer::Place;
use super::disk::{Disk, File};
use super::error::StoreError;
use super::frame::{Header, Kind, OUT_OF_ORDER};
use super::scan::Scan;
use super::segment::{CHECKPOINT_OFFSET, Index, MISSING, SegmentName, SegmentReader, Start};

/// A walk over headers reads this much at a time: little of a large frame, and dozens of small ones.
const WALK_WINDOW_BYTES: usize = 8 << 10;

/// The readable part of a journal, for any thread. No lock is held during I/O, so a reader never holds up the writer.
#[derive(Clone)]
pub struct Files(Arc<Shared>);

struct Shared {
    disk: Arc<dyn Disk>,
    journal_id: [u8; 16],
    readable: Mutex<Readable>,
}

struct Readable {
    /// Oldest first, with consecutive numbers. There is always one.
    segments: VecDeque<Segment>,
    /// The last segment's file. Others are opened for each read, so that no idle reader keeps a removed file's room.
    last_file: Arc<dyn File>,
    end_position: u64,
}

pub struct Segment {
    pub name: SegmentName,
    pub readable_bytes: u64,
    /// Only the last two segments keep one. It may cover frames that are not readable yet.
    pub index: Index,
}

impl Readable {
    fn get(&self, number: u64) -> Option<&Segment> {
        self.segments.get(number.checked_sub(self.segments[0].name.number)? as usize)
    }

    fn last(&mut self) -> &mut Segment {
        self.segments.back_mut().expect("there is always a segment")
    }
}

/// A segment as it was at one moment.
pub struct Opened {
    pub name: SegmentName,
    pub file: Arc<dyn File>,
    pub readable_bytes: u64,
    /// Whether another segment follows, so that this one will not grow.
    pub is_complete: bool,
}

/// Where a walk over a segment stopped.
pub struct Found {
    pub start: Start,
    pub place: Place,
    /// The definitions of types that lie before that place.
    pub types: Vec<Header>,
}

/// For readers.
impl Files {
    /// The position of the oldest message.
    pub fn first(&self) -> u64 {
        self.oldest().first_position
    }

    /// The position after the newest readable message.
    pub fn end(&self) -> u64 {
        self.0.readable.lock().end_position
    }

    /// The position of the first message that was appended at or after that time, or else the end.
    pub fn position_at(&self, time_ns: u64) -> Result<u64, StoreError> {
        loop {
            // Looks for the last segment that starts before that time, or else the oldest.
            let (mut low, mut high) = {
                let mut readable = self.0.readable.lock();
                (readable.segments[0].name.number, readable.last().name.number)
            };
            while low < high {
                let middle = high - (high - low) / 2;
                if self.start_of(middle)?.is_none_or(|start| start.time_ns < time_ns) {
                    low = middle;
                } else {
                    high = middle - 1;
                }
            }
            let is_before = |place: &Place| place.time_ns < time_ns;
            if let Some(found) = self.walk(low, is_before, |header| header.time_ns >= time_ns)? {
                return Ok(found.place.position);
            }
        }
    }

    /// Starts a scan at that position, or at the oldest message if retention has removed the position.
    ///
    /// The scan gives the gaps that lie just before the message, and no earlier ones.
    pub fn open_at(&self, position: u64) -> Result<Scan, StoreError> {
        let end = self.end();
        if position > end {
            let problem = format!("position {position} is past the journal's end, which is {end}");
            return Err(StoreError::Refused(problem));
        }
        let is_wanted = |header: &Header| {
            header.end_position() > position
                || (header.kind == Kind::Gap && header.position == position)
        };
        loop {
            // A gap before a segment's first message may lie at the end of an earlier segment.
            let number = {
                let segments = &self.0.readable.lock().segments;
                let earlier =
                    segments.partition_point(|segment| segment.name.first_position < position);
                segments[earlier.saturating_sub(1)].name.number
            };
            if let Some(found) = self.walk(number, |place| place.position < position, is_wanted)? {
                return Ok(Scan::new(self.clone(), found));
            }
        }
    }

    /// Finds a segment's first wanted frame, or else its readable end. Gives nothing if the segment has been removed.
    ///
    /// `is_before` says of a place that no wanted frame lies before it.
    fn walk(
        &self,
        number: u64,
        is_before: impl Fn(&Place) -> bool,
        is_wanted: impl Fn(&Header) -> bool,
    ) -> Result<Option<Found>, StoreError> {
        let Some(opened) = self.open(number)? else { return Ok(None) };
        let mut reader =
            SegmentReader::new(self.disk(), opened.name, opened.file, WALK_WINDOW_BYTES);
        let start = reader.start_in(self.0.journal_id)?;
        let mut place = start.place(start.data_offset);
        let mut types = Vec::new();
        if let Some(Segment { index, .. }) = self.0.readable.lock().get(number) {
            let is_usable =
                |place: &Place| place.offset <= opened.readable_bytes && is_before(place);
            if let Some(nearest) = index.places[..index.places.partition_point(is_usable)].last() {
                place = *nearest;
                types.extend(index.types.iter().take_while(|header| header.offset < place.offset));
            }
        }
        while place.offset < opened.readable_bytes {
            let header = reader.header(place.offset, start.salt)?;
            if header.position != place.position {
                return Err(reader.damaged(place.offset, OUT_OF_ORDER));
            }
            if is_wanted(&header) {
                break;
            }
            if header.kind == Kind::Type {
                types.push(header);
            }
            place.offset = header.end_offset();
            place.position = header.end_position();
        }
        Ok(Some(Found { start, place, types }))
    }

    pub(super) fn disk(&self) -> &dyn Disk {
        &*self.0.disk
    }

    pub(super) fn oldest(&self) -> SegmentName {
        self.0.readable.lock().segments[0].name
    }

    /// The name of the segment after the oldest, if there is one.
    pub(super) fn second_oldest(&self) -> Option<SegmentName> {
        self.0.readable.lock().segments.get(1).map(|segment| segment.name)
    }

    /// Gives nothing if there is no such segment, as when retention has removed it.
    pub(super) fn open(&self, number: u64) -> Result<Option<Opened>, StoreError> {
        let mut readable = self.0.readable.lock();
        let Some(&Segment { name, readable_bytes, .. }) = readable.get(number) else {
            return Ok(None);
        };
        if name == readable.last().name {
            let file = readable.last_file.clone();
            return Ok(Some(Opened { name, file, readable_bytes, is_complete: false }));
        }
        drop(readable);
        match self.disk().open_to_read(&name.to_string()) {
            Ok(file) => Ok(Some(Opened { name, file, readable_bytes, is_complete: true })),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            Err(_) if self.oldest().number > number => Ok(None),
            Err(_) => Err(name.damaged(self.disk(), 0, MISSING)),
        }
    }

    /// Gives nothing if there is no such segment.
    pub(super) fn start_of(&self, number: u64) -> Result<Option<Start>, StoreError> {
        let Some(Opened { name, file, .. }) = self.open(number)? else { return Ok(None) };
        SegmentReader::new(self.disk(), name, file, CHECKPOINT_OFFSET as usize)
            .start_in(self.0.journal_id)
            .map(Some)
    }
}

/// For the store.
impl Files {
    pub(super) fn new(
        disk: Arc<dyn Disk>,
        journal_id: [u8; 16],
        segments: VecDeque<Segment>,
        last_file: Arc<dyn File>,
        end_position: u64,
    ) -> Self {
        let readable = Mutex::new(Readable { segments, last_file, end_position });
        Self(Arc::new(Shared { disk, journal_id, readable }))
    }

    /// Takes the headers of frames that have been written to the last segment.
    pub(super) fn index(&self, headers: &[Header]) {
        let mut readable = self.0.readable.lock();
        for header in headers {
            readable.last().index.add(header);
        }
    }

    /// Makes the last segment readable up to that place.
    pub(super) fn show(&self, end: Place) {
        let mut readable = self.0.readable.lock();
        if readable.last().readable_bytes != end.offset {
            readable.last().readable_bytes = end.offset;
            readable.end_position = end.position;
        }
    }

    /// Adds a segment. All of the one before must be readable.
    pub(super) fn add_segment(&self, start: &Start, file: Arc<dyn File>) {
        let mut readable = self.0.readable.lock();
        if let Some(third_last) = readable.segments.iter_mut().nth_back(1) {
            third_last.index = Index::default();
        }
        let index = Index::default();
        readable.segments.push_back(Segment {
            name: start.name,
            readable_bytes: start.data_offset,
            index,
        });
        readable.last_file = file;
    }

    /// Takes the oldest segment away from readers, and gives its size. It must not be the last.
    pub(super) fn remove_oldest(&self) -> u64 {
        self.0.readable.lock().segments.pop_front().map_or(0, |oldest| oldest.readable_bytes)
    }
}
