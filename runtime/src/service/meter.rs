//! The counters that inspection reports for one process. A ring's counters lie in the ring's shared memory, so either
//! end can report on the other. When a ring closes, its counts are added to its worker's totals.
//!
//! A peer may have written anything into a ring's counters, so all sums wrap.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use nearwire_shm::ring::Gauge;
use parking_lot::Mutex;
use slab::Slab;

use super::histogram::Histogram;
use super::{Endpoint, Process, Trouble};
use crate::control::LATEST_DEPTH;
use crate::types::journal_info;
use crate::types::wait::Deadline;
use crate::{Address, Reference};

/// How long the list of a ring's NUMA nodes is cached. Finding them takes a system call, which looks at each page.
const NODE_CACHE_TIME: Duration = Duration::from_secs(10);

/// The meters of all open ring ends in this process, both writing and reading.
#[derive(Debug, Default)]
pub(crate) struct Meters {
    open: Mutex<Slab<Arc<Meter>>>,
    /// The [switch](super::delays) for measuring delays.
    pub(super) measures_delays: AtomicBool,
}

/// Which end of a ring a meter belongs to.
#[derive(Debug)]
pub(crate) enum Side {
    Writing {
        ring: u64,
        to: Reference,
        group: Option<Arc<Address>>,
    },
    /// `to` is the number of the worker that the ring leads to.
    Reading {
        from: Reference,
        to: u64,
    },
}

#[derive(Debug)]
pub(crate) struct Meter {
    /// Reads the counters in the ring's shared memory.
    pub(crate) gauge: Gauge,
    pub(crate) end: Side,
    /// The endpoint of the worker at this end.
    pub(crate) endpoint: Arc<Endpoint>,
    pub(crate) stream: u64,
    /// How many messages went through the earlier rings that this ring continues.
    before: u64,
    /// How many messages a lossy ring holds. Zero for any other ring.
    depth: u64,
    /// The NUMA nodes that hold the ring's pages, and when they were found.
    nodes: Mutex<Option<(Instant, Vec<u32>)>>,
    /// How many messages this end had dropped or missed at the last sample.
    lost: AtomicU64,
    /// Made for the first message whose delay is measured.
    pub(crate) delays: OnceLock<Box<Histogram>>,
}

/// One ring's counts, as worked out from a reading of its gauge.
pub(crate) struct Counts {
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
    pub(crate) queued: u64,
    pub(crate) most_queued: u64,
    pub(crate) dropped: u64,
    pub(crate) missed: u64,
    pub(crate) throttled_ns: u64,
}

/// Keeps a meter listed while its end of a ring is open. Dropping this adds the ring's counts to its worker's totals.
#[derive(Debug)]
pub(crate) struct MeterGuard {
    pub(crate) meter: Arc<Meter>,
    meters: Arc<Meters>,
    key: usize,
}

impl Meters {
    pub(crate) fn add(
        self: &Arc<Self>,
        (gauge, end, endpoint): (Gauge, Side, Arc<Endpoint>),
        stream: u64,
        before: u64,
        depth: u32,
    ) -> MeterGuard {
        let (depth, nodes, lost) = (depth.into(), Mutex::default(), AtomicU64::new(0));
        let meter = Arc::new(Meter {
            gauge,
            end,
            endpoint,
            stream,
            before,
            depth,
            nodes,
            lost,
            delays: OnceLock::new(),
        });
        MeterGuard { key: self.open.lock().insert(meter.clone()), meter, meters: self.clone() }
    }

    /// Gives the meters of the open rings, and the result of `look`, in which the caller reads the totals of the closed
    /// rings. No ring can close meanwhile, so none is counted twice or left out.
    pub(crate) fn all<T>(&self, look: impl FnOnce() -> T) -> (Vec<Arc<Meter>>, T) {
        let meters = self.open.lock();
        (meters.iter().map(|(_, meter)| meter.clone()).collect(), look())
    }

    #[inline]
    pub(crate) fn measures_delays(&self) -> bool {
        // Relaxed: the flag guards no data.
        self.measures_delays.load(Relaxed)
    }

    /// Forgets the delays of an earlier measurement, before the next one starts.
    pub(crate) fn forget_delays(&self) {
        let (meters, ()) = self.all(|| ());
        for histogram in meters.iter().filter_map(|meter| meter.delays.get()) {
            histogram.clear();
        }
    }

    /// Samples how many messages are queued for each worker, to estimate its busy time and its longest queue. Also
    /// raises the alarms for lost messages, so that losing one costs a worker nothing.
    pub(crate) fn sample(&self, process: &Process) {
        let (now, mut queued) = (Instant::now(), HashMap::default());
        let (meters, ()) = self.all(|| ());
        for meter in &meters {
            meter.report_losses(process);
        }
        for meter in meters.iter().filter(|meter| matches!(meter.end, Side::Reading { .. })) {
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
    fn has_table(&self) -> bool {
        self.depth == u64::from(LATEST_DEPTH)
    }

    fn report_losses(&self, process: &Process) {
        let reading = self.gauge.read();
        let (lost, trouble, what, other) = match &self.end {
            Side::Writing { to, .. } => (
                reading.dropped,
                Trouble::Dropped,
                "it drops messages, because its ring is full to",
                to,
            ),
            // Replacing messages is what a table is for. Its writer raises the alarm for a true loss.
            Side::Reading { .. } if self.has_table() => return,
            Side::Reading { from, .. } => {
                (reading.missed, Trouble::Missed, "a lossy subscription misses messages from", from)
            }
        };
        // Relaxed: the swap has one winner for each change, and guards no data.
        if self.lost.swap(lost, Relaxed) != lost {
            let comment = format_args!("{what} {}", other.display_name());
            process.report(&self.endpoint.reference, trouble, comment);
        }
    }

    pub(crate) fn counts(&self) -> Counts {
        let reading = self.gauge.read();
        let sent = self.before.saturating_add(reading.sent);
        let unfinished = sent - reading.finished.clamp(self.before, sent);
        let depth = if self.has_table() { reading.actions } else { self.depth };
        let room = depth.saturating_add(u64::from(reading.copied > reading.finished));
        let queued = if self.depth == 0 { unfinished } else { unfinished.min(room) };
        self.gauge.note_queued(queued);
        Counts {
            messages: sent - self.before,
            bytes: reading.bytes,
            queued,
            most_queued: reading.most_queued.max(queued),
            dropped: reading.dropped,
            // Overwritten messages count as missed, even before the reader has noticed.
            missed: reading.missed.wrapping_add(unfinished - queued),
            throttled_ns: reading.throttled_ns,
        }
    }

    /// Records how long a message took from its send until the receiving thread found it.
    pub(crate) fn note_delay(&self, delay_ns: u64) {
        self.delays.get_or_init(Box::default).add(delay_ns);
    }

    /// Raises the ring's `most_queued` to the number of messages that are queued now.
    pub(crate) fn note_queued(&self) {
        self.counts();
    }

    /// The NUMA nodes that hold the ring's pages. Past the deadline, gives the cached list however old, or an empty
    /// one.
    pub(crate) fn nodes(&self, deadline: Deadline) -> Vec<u32> {
        let mut nodes = self.nodes.lock();
        if nodes.as_ref().is_none_or(|(asked, _)| asked.elapsed() > NODE_CACHE_TIME)
            && !deadline.has_passed()
        {
            *nodes = Some((Instant::now(), self.gauge.nodes().unwrap_or_default()));
        }
        nodes.as_ref().map(|(_, nodes)| nodes.clone()).unwrap_or_default()
    }
}

impl MeterGuard {
    #[inline]
    pub(crate) fn measures_delays(&self) -> bool {
        self.meters.measures_delays()
    }
}

impl Drop for MeterGuard {
    fn drop(&mut self) {
        let Meter { endpoint, end, .. } = &*self.meter;
        if !endpoint.origin.is_inherited() {
            let mut meters = self.meters.open.lock();
            meters.remove(self.key);
            endpoint.counters.lock().totals.add(end, &self.meter.counts());
        }
    }
}

/// A worker's counts, summed over its rings.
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
    /// Adds one ring's counts. A sender's waits are left out: those are counted as they happen, because the sender may
    /// have no ring then.
    pub(crate) fn add(&mut self, end: &Side, counts: &Counts) {
        if let Side::Writing { .. } = end {
            add(&mut self.sent, counts.messages);
            add(&mut self.dropped, counts.dropped);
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
    /// Set if the worker is a journal, which keeps this up to date.
    pub(crate) journal: Option<Box<journal_info::Info>>,
}

pub(crate) fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}

impl WorkerCounters {
    /// Counts the time since the last sample as busy, if any message is queued now.
    fn sample(&mut self, now: Instant, queued: u64) {
        /// The most time that one sample counts for. A worker with any ring is sampled each second.
        const LONGEST: Duration = Duration::from_millis(1100);
        let since = self.sampled.replace(now).filter(|_| queued > 0);
        add(
            &mut self.totals.busy_ns,
            since.map_or(0, |since| nanoseconds(LONGEST.min(now - since))),
        );
        self.totals.most_queued = self.totals.most_queued.max(queued);
    }

    /// Counts a message that was dropped when there was no ring to count it in.
    pub(crate) fn count_dropped(&mut self) {
        add(&mut self.totals.dropped, 1);
    }

    pub(crate) fn totals(&self) -> Totals {
        self.totals
    }
}
