//! The counters of one process. Those of a ring are in the ring, so either end can tell of the other.
//!
//! A peer may have written anything there, so all sums wrap.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use nearwire_shm::ring::Gauge;
use parking_lot::Mutex;
use slab::Slab;

use super::Endpoint;
use crate::types::wait::Deadline;
use crate::{Address, Reference};

/// Asking takes a system call for each ring, and a look at each page.
const NODES_KEPT: Duration = Duration::from_secs(10);

/// Both kinds of ring ends in this process.
#[derive(Debug, Default)]
pub(crate) struct Meters(Mutex<Slab<Arc<Meter>>>);

/// Which end of a ring it is.
#[derive(Debug)]
pub(crate) enum End {
    Writing {
        ring: u64,
        to: Reference,
        group: Option<Arc<Address>>,
    },
    /// `to` is the number of the worker that it leads to.
    Reading {
        from: Reference,
        to: u64,
    },
}

#[derive(Debug)]
pub(crate) struct Meter {
    pub(crate) gauge: Gauge,
    pub(crate) end: End,
    /// The endpoint of the worker at this end.
    pub(crate) endpoint: Arc<Endpoint>,
    pub(crate) stream: u32,
    /// How many messages came before its first.
    before: u64,
    /// Zero unless it is lossy.
    depth: u64,
    nodes: Mutex<Option<(Instant, Vec<u32>)>>,
}

/// What a ring's gauge means.
pub(crate) struct Counts {
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
    pub(crate) queued: u64,
    pub(crate) most_queued: u64,
    pub(crate) dropped: u64,
    pub(crate) missed: u64,
    pub(crate) throttled_ns: u64,
}

/// Goes with an end of a ring. Dropping it leaves the ring's counts to its worker.
#[derive(Debug)]
pub(crate) struct Metered {
    pub(crate) meter: Arc<Meter>,
    meters: Arc<Meters>,
    key: usize,
}

impl Meters {
    pub(crate) fn add(
        self: &Arc<Self>,
        (gauge, end, endpoint): (Gauge, End, Arc<Endpoint>),
        stream: u32,
        before: u64,
        depth: u32,
    ) -> Metered {
        let (depth, nodes) = (depth.into(), Mutex::default());
        let meter = Arc::new(Meter { gauge, end, endpoint, stream, before, depth, nodes });
        Metered { key: self.0.lock().insert(meter.clone()), meter, meters: self.clone() }
    }

    /// Gives the rings that are open, with what `look` makes of the closed ones at the same moment. So no
    /// ring is counted twice, or not at all.
    pub(crate) fn all<T>(&self, look: impl FnOnce() -> T) -> (Vec<Arc<Meter>>, T) {
        let meters = self.0.lock();
        (meters.iter().map(|(_, meter)| meter.clone()).collect(), look())
    }

    /// Notes who has work just now, and how much.
    pub(crate) fn sample(&self) {
        let (now, mut queued) = (Instant::now(), HashMap::default());
        let (meters, ()) = self.all(|| ());
        for meter in meters.iter().filter(|meter| matches!(meter.end, End::Reading { .. })) {
            let sum =
                &mut queued.entry(meter.endpoint.number()).or_insert((&meter.endpoint, 0u64)).1;
            *sum = sum.wrapping_add(meter.counts().queued);
        }
        for (endpoint, count) in queued.into_values() {
            endpoint.counters.lock().sample(now, count);
        }
    }
}

impl Meter {
    pub(crate) fn counts(&self) -> Counts {
        let reading = self.gauge.read();
        let sent = self.before.saturating_add(reading.sent);
        let unfinished = sent - reading.finished.clamp(self.before, sent);
        let room = self.depth + u64::from(reading.copied > reading.finished);
        let queued = if self.depth == 0 { unfinished } else { unfinished.min(room) };
        self.gauge.note_queued(queued);
        Counts {
            messages: sent - self.before,
            bytes: reading.bytes,
            queued,
            most_queued: reading.most_queued.max(queued),
            dropped: reading.dropped,
            // Those that are overwritten are missed, though the reader has yet to find that.
            missed: reading.missed.wrapping_add(unfinished - queued),
            throttled_ns: reading.throttled_ns,
        }
    }

    /// Raises the high mark to what is queued now.
    pub(crate) fn note_queued(&self) {
        self.counts();
    }

    /// Past the deadline it gives what it knew.
    pub(crate) fn nodes(&self, deadline: Deadline) -> Vec<u32> {
        let mut nodes = self.nodes.lock();
        if nodes.as_ref().is_none_or(|(asked, _)| asked.elapsed() > NODES_KEPT)
            && !deadline.has_passed()
        {
            *nodes = Some((Instant::now(), self.gauge.nodes().unwrap_or_default()));
        }
        nodes.as_ref().map(|(_, nodes)| nodes.clone()).unwrap_or_default()
    }
}

impl Drop for Metered {
    fn drop(&mut self) {
        let Meter { endpoint, end, .. } = &*self.meter;
        if !endpoint.origin.is_inherited() {
            let mut meters = self.meters.0.lock();
            meters.remove(self.key);
            endpoint.counters.lock().totals.add(end, &self.meter.counts());
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    pub(crate) received: u64,
    pub(crate) received_bytes: u64,
    pub(crate) sent: u64,
    pub(crate) sent_bytes: u64,
    pub(crate) most_queued: u64,
    pub(crate) dropped: u64,
    pub(crate) busy_ns: u64,
}

pub(crate) fn add(sum: &mut u64, term: u64) {
    *sum = sum.wrapping_add(term);
}

impl Totals {
    /// A sender's drops and waits are counted as they happen, since it may have no ring then.
    pub(crate) fn add(&mut self, end: &End, counts: &Counts) {
        if let End::Writing { .. } = end {
            add(&mut self.sent, counts.messages);
            return add(&mut self.sent_bytes, counts.bytes);
        }
        add(&mut self.received, (counts.messages - counts.queued).saturating_sub(counts.missed));
        add(&mut self.received_bytes, counts.bytes);
        add(&mut self.dropped, counts.missed);
        self.most_queued = self.most_queued.max(counts.most_queued);
    }
}

/// What a plain worker has counted beside its open rings.
#[derive(Debug, Default)]
pub(crate) struct WorkerCounters {
    totals: Totals,
    sampled: Option<Instant>,
}

pub(crate) fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}

impl WorkerCounters {
    fn sample(&mut self, now: Instant, queued: u64) {
        /// More than the time between two samples while it has any ring.
        const LONGEST: Duration = Duration::from_millis(1100);
        let since = self.sampled.replace(now).filter(|_| queued > 0);
        add(
            &mut self.totals.busy_ns,
            since.map_or(0, |since| nanoseconds(LONGEST.min(now - since))),
        );
        self.totals.most_queued = self.totals.most_queued.max(queued);
    }

    pub(crate) fn count_dropped(&mut self) {
        add(&mut self.totals.dropped, 1);
    }

    pub(crate) fn totals(&self) -> Totals {
        self.totals
    }
}
