//! What inspection knows of this process's publishers. The counters of rings would not do: a publisher with no
//! subscriber has no ring, and one with many has a copy of a message in each.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::limits::MAX_LISTED_TYPES;
use crate::service::Layer;
use crate::{Address, Blob, Envelope, Reference};

/// A rate is never taken over less time than this, or a new publisher's first message would make a huge one.
const SHORTEST_PERIOD: Duration = Duration::from_millis(100);

/// How much one publisher has published. Only that publisher writes here, so it needs no locked instruction.
///
/// Relaxed everywhere: the counts are only reports.
#[derive(Debug, Default)]
pub(crate) struct Counters {
    messages: AtomicU64,
    bytes: AtomicU64,
}

impl Counters {
    /// Counts one message.
    #[inline(always)]
    pub(crate) fn count(&self, payload_bytes: usize, blobs: &[Blob]) {
        let bytes = blobs.iter().fold(payload_bytes, |sum, blob| sum.wrapping_add(blob.len()));
        self.messages.store(self.messages.load(Relaxed).wrapping_add(1), Relaxed);
        self.bytes.store(self.bytes.load(Relaxed).wrapping_add(bytes as u64), Relaxed);
    }

    fn sample(&self, time: Instant) -> Sample {
        Sample { time, messages: self.messages.load(Relaxed), bytes: self.bytes.load(Relaxed) }
    }
}

impl AsRef<Self> for Counters {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// Leads to a publisher's counters for as long as the publisher lives.
pub(crate) type WeakCounters = Weak<dyn AsRef<Counters> + Send + Sync>;

/// The names of the first few types that one publisher has declared.
#[derive(Debug, Default)]
pub(crate) struct DeclaredTypes([OnceLock<Box<str>>; MAX_LISTED_TYPES]);

impl DeclaredTypes {
    /// Adds a message's type, if it has a new one and there is room.
    #[inline]
    pub(crate) fn note(&self, envelope: &Envelope<'_>) {
        let Some(declared) = envelope.payload_type else { return };
        for place in &self.0 {
            if **place.get_or_init(|| declared.name().into()) == *declared.name() {
                return;
            }
        }
    }

    fn names(&self) -> Vec<String> {
        self.0.iter().filter_map(OnceLock::get).map(|name| name.to_string()).collect()
    }
}

#[derive(Clone, Copy, Debug)]
struct Sample {
    time: Instant,
    messages: u64,
    bytes: u64,
}

struct PublisherMeter {
    group: Arc<Address>,
    worker: Reference,
    counters: WeakCounters,
    types: Arc<DeclaredTypes>,
    /// The counts at the last two sweeps, the older first. A rate is taken since the older.
    samples: [Sample; 2],
}

impl PublisherMeter {
    /// Gives nothing if the publisher has been dropped.
    fn sample(&self, now: Instant) -> Option<Sample> {
        Some((*self.counters.upgrade()?).as_ref().sample(now))
    }
}

/// What one publisher has published.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PublisherStats {
    /// The worker or actor whose messages they are.
    pub worker: Reference,
    /// How many messages it has published, whether or not anyone subscribed. Each counts once.
    pub messages: u64,
    /// Their size, with their blobs.
    pub bytes: u64,
    /// Messages a second, over the last one to two seconds.
    pub rate: f64,
    /// Bytes a second, over the same time.
    pub bytes_rate: f64,
    /// The names of the types that it has declared, up to [`MAX_LISTED_TYPES`].
    pub types: Vec<String>,
}

impl PublisherStats {
    pub(crate) fn new(worker: Reference) -> Self {
        Self { worker, messages: 0, bytes: 0, rate: 0.0, bytes_rate: 0.0, types: Vec::new() }
    }
}

/// The layer that lists this process's publishers, and samples their counters each second.
#[derive(Default)]
pub(crate) struct PublisherMeters(Mutex<Vec<PublisherMeter>>);

impl PublisherMeters {
    /// Lists a publisher until its counters are dropped.
    pub(super) fn add(
        &self,
        group: Arc<Address>,
        worker: Reference,
        counters: WeakCounters,
        types: Arc<DeclaredTypes>,
    ) {
        let samples = [Sample { time: Instant::now(), messages: 0, bytes: 0 }; 2];
        let mut meters = self.0.lock();
        // Publishers that come and go between two sweeps must not make the list grow.
        if meters.len() == meters.capacity() {
            meters.retain(|meter| meter.counters.strong_count() > 0);
            let living = meters.len();
            meters.reserve(living);
        }
        meters.push(PublisherMeter { group, worker, counters, types, samples });
    }

    /// Each live publisher, with its group.
    pub(crate) fn read(&self) -> Vec<(Address, PublisherStats)> {
        let (meters, time) = (self.0.lock(), Instant::now());
        let read = |meter: &PublisherMeter| {
            let (now, before) = (meter.sample(time)?, meter.samples[0]);
            let seconds = (now.time - before.time).max(SHORTEST_PERIOD).as_secs_f64();
            let stats = PublisherStats {
                worker: meter.worker.clone(),
                messages: now.messages,
                bytes: now.bytes,
                rate: now.messages.wrapping_sub(before.messages) as f64 / seconds,
                bytes_rate: now.bytes.wrapping_sub(before.bytes) as f64 / seconds,
                types: meter.types.names(),
            };
            Some((Address::clone(&meter.group), stats))
        };
        meters.iter().filter_map(read).collect()
    }
}

impl Layer for PublisherMeters {
    fn sweep(&self) {
        let (mut meters, now) = (self.0.lock(), Instant::now());
        meters.retain_mut(|meter| {
            let Some(sample) = meter.sample(now) else { return false };
            meter.samples = [meter.samples[1], sample];
            true
        });
    }
}
