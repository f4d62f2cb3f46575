//! The records without a descriptor that wait for room in a socket.
//!
//! Nothing is lost from here, so the queue is bounded in other ways. A record that says no more than a waiting one is
//! left out. Most others are at most a few for each ring or region. What users ask for is refused while the queue
//! [is stuck](RecordQueue::is_stuck).

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::control::{Record, Signal};
use crate::limits::MAX_WAITING_REQUESTS;

/// A running peer may fall far behind in a burst, but takes some record within this time.
const STUCK_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct RecordQueue {
    /// By their place in the queue.
    records: BTreeMap<u64, Waiting>,
    next_place: u64,
    /// The place of the record with each [`merge_key`].
    places: HashMap<Box<[u8]>, u64>,
    /// When the record at the front came there.
    front_since: Option<Instant>,
}

#[derive(Debug)]
struct Waiting {
    bytes: Vec<u8>,
    merge_key: Option<Box<[u8]>>,
}

/// What a record is about, if the peer needs only one record about that.
fn merge_key(record: &Record) -> Option<Box<[u8]>> {
    let alike = match record {
        Record::Signal { worker, signal: Signal::Link { from, .. } } => {
            let signal = Signal::Link { from: from.clone(), is_on: true };
            &Record::Signal { worker: *worker, signal }
        }
        Record::Signal { worker, signal: Signal::Missed { from, .. } } => {
            let signal = Signal::Missed { from: from.clone(), count: 0, cause: None };
            &Record::Signal { worker: *worker, signal }
        }
        Record::Signal { signal: Signal::Watch, .. } => record,
        _ if record.is_hint() => record,
        _ => return None,
    };
    Some(alike.encode().into())
}

/// The one record that says what two with the same key do: the later, but with the misses of both.
fn merged(earlier: Record, later: &Record) -> Record {
    let mut record = later.clone();
    if let Record::Signal { signal: Signal::Missed { count, cause, .. }, .. } = &mut record
        && let Record::Signal { signal: Signal::Missed { count: more, cause: old, .. }, .. } =
            earlier
    {
        *count = count.saturating_add(more);
        *cause = cause.take().or(old);
    }
    record
}

impl RecordQueue {
    pub(super) fn push(&mut self, record: &Record) {
        let (mut bytes, merge_key) = (record.encode(), merge_key(record));
        if let Some(merge_key) = &merge_key {
            if let Some(earlier) = self.places.get(merge_key) {
                let earlier_bytes = &self.records[earlier].bytes;
                if let Ok(Some((earlier, _))) = Record::decode(earlier_bytes) {
                    bytes = merged(earlier, record).encode();
                }
                if *earlier_bytes == bytes {
                    return;
                }
                self.records.remove(earlier);
            }
            self.places.insert(merge_key.clone(), self.next_place);
        }
        self.records.insert(self.next_place, Waiting { bytes, merge_key });
        self.next_place += 1;
    }

    /// Gives each record to `send` in order, until that fails. The rest stays.
    pub(super) fn flush(&mut self, send: impl Fn(&[u8]) -> io::Result<()>) -> io::Result<()> {
        while let Some(front) = self.records.first_entry() {
            if let Err(error) = send(&front.get().bytes) {
                self.front_since.get_or_insert_with(Instant::now);
                return Err(error);
            }
            self.front_since = None;
            if let Some(merge_key) = front.remove().merge_key {
                self.places.remove(&merge_key);
            }
        }
        Ok(())
    }

    /// Whether the queue is past its limit, and the peer has stopped reading.
    pub(super) fn is_stuck(&self) -> bool {
        self.records.len() >= MAX_WAITING_REQUESTS
            && self.front_since.is_some_and(|since| since.elapsed() >= STUCK_AFTER)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;
    use crate::{LAYOUT_VERSION, Reason, Reference};

    #[test]
    fn only_the_last_word_on_a_matter_waits_and_all_else_keeps_its_order() {
        let from: Reference = format!("a@b@v{LAYOUT_VERSION}-{:032x}.7-8192-i", 1).parse().unwrap();
        let signal = |signal| Record::Signal { worker: 1, signal };
        let link = |is_on| signal(Signal::Link { from: from.clone(), is_on });
        let exit = || signal(Signal::Exit { from: from.clone(), reason: Reason::Normal });
        let missed = |count| signal(Signal::Missed { from: from.clone(), count, cause: None });
        let mut queue = RecordQueue::default();
        queue.push(&exit());
        for _ in 0..100 {
            for record in [signal(Signal::Watch), link(true), Record::Room { ring: 1 }, link(false)]
            {
                queue.push(&record);
            }
            queue.push(&missed(2));
        }
        queue.push(&exit());

        let sent = RefCell::new(Vec::new());
        let send = |bytes: &[u8]| {
            sent.borrow_mut().push(Record::decode(bytes).unwrap().unwrap().0);
            Ok(())
        };
        queue.flush(send).unwrap();
        let expected = [
            exit(),
            signal(Signal::Watch),
            Record::Room { ring: 1 },
            link(false),
            missed(200),
            exit(),
        ];
        assert_eq!(*sent.borrow(), expected);
        assert!(queue.places.is_empty());
    }
}
