//! Where a system's messages go when their ring is full.
//!
//! The link goes on in a ring of twice the size, so a message that was sent is in shared memory and
//! outlives this process. Once that has been empty for a while, a ring of the usual size follows.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::types::reference::Incarnation;
use crate::{Outbox, Priority, Reference, Sender};

/// How long a large ring is kept for the next burst.
const KEPT: Duration = Duration::from_millis(100);

/// The links that have a ring larger than their receiver chose, by the receiver.
#[derive(Default)]
pub(crate) struct Overflows(HashMap<Incarnation, Overflow>);

struct Overflow {
    link: Reference,
    /// How many messages were waiting when a ring first was full.
    threshold: u64,
    /// How many had been finished at the last look, and when any was last seen waiting.
    finished: u64,
    last_used: Instant,
}

impl Overflows {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns false if there is no larger ring to be had just now.
    #[cold]
    pub(crate) fn grow(&mut self, sender: &mut Sender<'_>, priority: Priority) -> bool {
        let (link, threshold) = (sender.receiver().clone(), sender.progress().unfinished().max(1));
        let has_grown = sender.grow(priority);
        if has_grown {
            let (identity, last_used) = (link.identity(), Instant::now());
            self.0.entry(identity).or_insert(Overflow { link, threshold, finished: 0, last_used });
        }
        has_grown
    }

    /// For a link that has overflowed: how many messages wait, and how many its usual ring took.
    #[inline]
    pub(crate) fn load(&self, outbox: &mut Outbox, link: &Reference) -> Option<(u64, u64)> {
        let threshold = self.0.get(&link.identity())?.threshold;
        Some((outbox.to(link).ok()?.progress().unfinished(), threshold))
    }

    /// Adds the links that are down to half of that to `relieved`, and shrinks those that are idle.
    /// Returns true if one that is not relieved yet is on its way.
    pub(crate) fn review(&mut self, outbox: &mut Outbox, relieved: &mut Vec<Reference>) -> bool {
        let mut is_draining = false;
        self.0.retain(|_, Overflow { link, threshold, finished, last_used }| {
            let Ok(mut sender) = outbox.to(&*link) else {
                return false;
            };
            let progress = sender.progress();
            let total = Priority::ALL.into_iter().map(|each| progress.finished(each)).sum();
            let has_got_on = std::mem::replace(finished, total) != total;
            match progress.unfinished() <= *threshold / 2 {
                true => relieved.push(link.clone()),
                false => is_draining |= has_got_on,
            }
            if has_got_on || progress.unfinished() > 0 {
                *last_used = Instant::now();
            }
            let (usual, is_idle) = (link.ring_bytes(), last_used.elapsed() >= KEPT);
            let mut is_needed = false;
            for priority in Priority::ALL {
                is_needed |= sender.ring_bytes(priority).is_some_and(|bytes| {
                    !is_idle || bytes > usual && !sender.go_on_in(priority, usual).unwrap_or(false)
                });
            }
            is_needed
        });
        is_draining
    }
}
