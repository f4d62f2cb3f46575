//! What a plain worker is waiting for, and how long it has been throttled.
//!
//! A call, and a send to a full ring, are on the path of a message, so nothing here takes a lock.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Instant;

use super::Endpoint;
use super::meter::{Meter, nanoseconds};
use crate::types::Cause;
use crate::types::reference::{Incarnation, ProcessId};

/// How many waits of one worker are shown at a time. Each of its outboxes and pools may have one.
const PLACES: usize = 8;

/// The state of a place that shows nothing, and of one that is being filled. Any other is one of [`CAUSES`].
const FREE: u64 = 0;
const FILLING: u64 = 1;
const FIRST_CAUSE: u64 = 2;
const CAUSES: [Cause; 3] = [Cause::Room, Cause::Budget, Cause::Reply];

#[derive(Debug)]
pub(crate) struct Waits {
    places: [Place; PLACES],
    /// The length of all waits for room or budget that have ended.
    throttled_ns: AtomicU64,
    /// The time from which a wait's start is counted.
    epoch: Instant,
}

/// The words but `state` are relaxed. A look that meets a change may pair a wait with no known worker, once.
#[derive(Debug, Default)]
struct Place {
    state: AtomicU64,
    /// The identity of the worker that is waited for, or zeros.
    worker: [AtomicU64; 3],
    start_ns: AtomicU64,
}

/// A wait that is going on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    pub(crate) cause: Cause,
    pub(crate) worker: Option<Incarnation>,
    /// How long it has lasted, if it is for room or budget.
    pub(crate) throttled_ns: u64,
}

impl Default for Waits {
    fn default() -> Self {
        Self { places: Default::default(), throttled_ns: AtomicU64::new(0), epoch: Instant::now() }
    }
}

impl Waits {
    fn now_ns(&self) -> u64 {
        nanoseconds(self.epoch.elapsed())
    }

    /// The waits that are going on, and how long the worker has been throttled, by those too.
    pub(crate) fn look(&self) -> (Vec<Wait>, u64) {
        // Acquire: a wait that the sum includes has left its place.
        let mut throttled_ns = self.throttled_ns.load(Acquire);
        let mut waits = Vec::new();
        for place in &self.places {
            // Acquire: pairs with the store that ends the filling.
            let state = place.state.load(Acquire);
            let Some(&cause) =
                state.checked_sub(FIRST_CAUSE).and_then(|at| CAUSES.get(at as usize))
            else {
                continue;
            };
            let [high, low, worker] = place.worker.each_ref().map(|word| word.load(Relaxed));
            let process = ProcessId::from_u64_pair(high, low);
            let lasted_ns = match cause {
                Cause::Reply => 0,
                _ => self.now_ns().saturating_sub(place.start_ns.load(Relaxed)),
            };
            throttled_ns += lasted_ns;
            let worker = (!process.is_nil()).then_some(Incarnation { process, worker });
            waits.push(Wait { cause, worker, throttled_ns: lasted_ns });
        }
        (waits, throttled_ns)
    }
}

/// Shows a plain worker as waiting, until it is dropped.
#[derive(Debug)]
pub(crate) struct Blocked<M: Deref<Target = Endpoint> = Arc<Endpoint>> {
    endpoint: M,
    place: Option<usize>,
    /// A wait for a reply has none, and reads no clock.
    start_ns: Option<u64>,
    /// The meter of the ring which is full.
    meter: Option<Arc<Meter>>,
}

impl<M: Deref<Target = Endpoint>> Blocked<M> {
    #[inline]
    pub(crate) fn new(
        endpoint: M,
        cause: Cause,
        worker: Option<Incarnation>,
        meter: Option<Arc<Meter>>,
    ) -> Self {
        let waits = &endpoint.waits;
        let start_ns = (cause != Cause::Reply).then(|| waits.now_ns());
        // Relaxed: the exchange has one winner, and the place's last words are not read.
        let take =
            |place: &Place| place.state.compare_exchange(FREE, FILLING, Relaxed, Relaxed).is_ok();
        let place = waits.places.iter().position(take);
        if let Some(place) = place.map(|at| &waits.places[at]) {
            let (high, low) = worker.map_or((0, 0), |worker| worker.process.as_u64_pair());
            for (word, value) in
                place.worker.iter().zip([high, low, worker.map_or(0, |worker| worker.worker)])
            {
                word.store(value, Relaxed);
            }
            place.start_ns.store(start_ns.unwrap_or(0), Relaxed);
            let number = CAUSES.iter().position(|&other| other == cause).unwrap_or(0);
            // Release: the words come before the state.
            place.state.store(FIRST_CAUSE + number as u64, Release);
        }
        Self { endpoint, place, start_ns, meter }
    }
}

impl<M: Deref<Target = Endpoint>> Drop for Blocked<M> {
    #[inline]
    fn drop(&mut self) {
        let waits = &self.endpoint.waits;
        let waited_ns = self.start_ns.map(|start_ns| waits.now_ns() - start_ns);
        if let Some(at) = self.place {
            // Relaxed: it publishes nothing.
            waits.places[at].state.store(FREE, Relaxed);
        }
        let Some(waited_ns) = waited_ns.filter(|_| !self.endpoint.origin.is_inherited()) else {
            return;
        };
        // Release: the place is free before the sum has the wait, so no look counts it twice.
        waits.throttled_ns.fetch_add(waited_ns, Release);
        if let Some(meter) = &self.meter {
            meter.gauge.add_throttled(waited_ns);
        }
    }
}
