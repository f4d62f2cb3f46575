//! The switch by which a running process has its senders add send times, so that it can measure each link's delay.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Peer, Process};
use crate::control::Record;

impl Process {
    /// Starts or stops measuring the delays of all rings that this process reads, now and later. Each delay goes to
    /// its ring's [meter](super::meter::Meter::note_delay).
    pub(crate) fn measure_delays(&self, is_on: bool) {
        // Relaxed: the flag guards no data, and each sweep brings the peers in line with it.
        self.meters.measures_delays.store(is_on, Relaxed);
        let peers: Vec<_> = self.routes.lock().values().cloned().collect();
        for peer in peers {
            self.ask_for_times(&peer, None);
        }
    }

    /// Tells the writers of a peer's rings of the switch, if that has changed. `new_ring` has been told nothing yet.
    pub(super) fn ask_for_times(&self, peer: &Arc<Peer>, new_ring: Option<u64>) {
        // The lock is held while posting, so that two changes reach the peer in their order.
        let mut was_on = peer.is_asked_for_times.lock();
        // Relaxed: as above.
        let is_on = self.meters.measures_delays.load(Relaxed);
        let rings = if std::mem::replace(&mut *was_on, is_on) == is_on {
            new_ring.filter(|_| is_on).into_iter().collect()
        } else {
            peer.source_numbers()
        };
        for ring in rings {
            peer.post(Record::Measuring { ring, is_on }, None);
        }
    }
}
