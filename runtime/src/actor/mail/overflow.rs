//! Where a system's messages go when their ring is full.
//!
//! The link goes on in a ring of twice the size, so a message that was sent is in shared memory and
//! outlives this process. Once the large ring has been empty for a while, a ring of the usual size follows.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::types::reference::Incarnation;
use crate::{Outbox, Priority, Reference, Sender};

/// How long a large ring is kept for the next burst.
const IDLE_TIME_KEPT: Duration = Duration::from_millis(100);

/// The links that have a ring larger than their receiver chose, by the receiver.
#[derive(Default)]
pub(crate) struct Overflows(HashMap<Incarnation, Overflow>);

struct Overflow {
    link: Reference,
    /// How many messages were waiting when a ring first was full.
    threshold: u64,
    /// How many messages had left the rings at the last review.
    released: u64,
    /// When a review last found a message waiting, or newly received.
    last_used: Instant,
}

impl Overflows {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Has a link go on in a larger ring. Returns false if there is no larger ring to be had just now.
    #[cold]
    pub(crate) fn grow(&mut self, sender: &mut Sender<'_>, priority: Priority) -> bool {
        let link = sender.receiver().clone();
        let threshold = sender.occupancy().queued.max(1);
        let has_grown = sender.grow(priority);
        if has_grown {
            let overflow = Overflow { link, threshold, released: 0, last_used: Instant::now() };
            self.0.entry(overflow.link.identity()).or_insert(overflow);
        }
        has_grown
    }

    /// For a link that has overflowed: how many messages wait, and how many its usual ring took.
    #[inline]
    pub(crate) fn load(&self, outbox: &mut Outbox, link: &Reference) -> Option<(u64, u64)> {
        let threshold = self.0.get(&link.identity())?.threshold;
        Some((outbox.to(link).ok()?.occupancy().queued, threshold))
    }

    /// Adds the links that are down to half their threshold to `relieved`, and shrinks the rings of
    /// idle links. Returns true if a link that is not relieved yet has made progress.
    pub(crate) fn review(&mut self, outbox: &mut Outbox, relieved: &mut Vec<Reference>) -> bool {
        let mut is_draining = false;
        self.0.retain(|_, overflow| {
            let Ok(mut sender) = outbox.to(&overflow.link) else {
                return false;
            };
            let occupancy = sender.occupancy();
            let has_progressed = occupancy.released != overflow.released;
            overflow.released = occupancy.released;
            if occupancy.queued <= overflow.threshold / 2 {
                relieved.push(overflow.link.clone());
            } else if has_progressed {
                is_draining = true;
            }
            if has_progressed || occupancy.queued > 0 {
                overflow.last_used = Instant::now();
            }
            if overflow.last_used.elapsed() < IDLE_TIME_KEPT {
                return Priority::ALL.into_iter().any(|each| sender.ring_bytes(each).is_some());
            }
            let has_shrunk = shrink_rings(&mut sender, overflow.link.ring_bytes());
            !has_shrunk
        });
        is_draining
    }
}

/// Has each large ring of a link go on in one of the usual size. Returns whether no large one is left.
fn shrink_rings(sender: &mut Sender<'_>, usual_bytes: usize) -> bool {
    let mut has_shrunk_all = true;
    for priority in Priority::ALL {
        if sender.ring_bytes(priority).is_some_and(|bytes| bytes > usual_bytes) {
            has_shrunk_all &= sender.go_on_in(priority, usual_bytes).unwrap_or(false);
        }
    }
    has_shrunk_all
}
