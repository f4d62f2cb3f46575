//! Keeping a plain worker's messages unfinished while they could be lost in a move.
//!
//! A message for an actor usually counts as finished once it is in the mailbox. The mailbox of an actor that is leaving
//! has yet to be passed on, and so has all that comes after the move's commit. Those messages are finished only once
//! they are in the ring to the new system, so a sender learns how far it got if this process is killed first.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use foldhash::HashSet;
use parking_lot::Mutex;

use super::protocol::departures::Departures;
use crate::actor::incoming::Incoming;
use crate::actor::scheduling::timers::Reminder;
use crate::actor::system_state::SystemState;
use crate::{Message, Receipt};

/// The numbers of the actors that are moving out of a system.
#[derive(Default)]
pub(crate) struct Leavers {
    actors: Mutex<HashSet<u64>>,
    /// Whether `actors` has any. Relaxed everywhere: a message that misses a change has raced with the request to move.
    has_any: AtomicBool,
}

/// Lists an actor among the [`Leavers`] until it is dropped.
pub(super) struct Listing {
    system: Arc<SystemState>,
    actor: u64,
}

impl Listing {
    pub(super) fn new(system: &Arc<SystemState>, actor: u64) -> Self {
        let mut actors = system.leavers.actors.lock();
        actors.insert(actor);
        system.leavers.has_any.store(true, Relaxed);
        Self { system: system.clone(), actor }
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        let Self { system, actor } = self;
        let mut actors = system.leavers.actors.lock();
        actors.remove(actor);
        system.leavers.has_any.store(!actors.is_empty(), Relaxed);
        drop(actors);
        system.timers.set(system, Instant::now(), Reminder::FinishHeld(*actor));
    }
}

/// Holds a message from a plain worker, if any actor is leaving the system or has just left. A queue's message
/// stays unfinished until it is handled anyway.
#[inline]
pub(crate) fn hold_if_moving(
    system: &SystemState,
    departures: &Departures,
    message: &mut Message<'_>,
) -> Option<Receipt> {
    let is_any_moving = system.leavers.has_any.load(Relaxed) || !departures.is_empty();
    let must_hold =
        is_any_moving && message.inlet().to != system.endpoint.number() && !message.is_from_queue();
    must_hold.then(|| message.hold())
}

impl Incoming {
    /// Finishes a message that has been delivered or passed on, unless its actor is leaving.
    #[cold]
    pub(crate) fn finish_or_keep(&mut self, system: &SystemState, actor: u64, receipt: Receipt) {
        if system.leavers.actors.lock().contains(&actor) {
            self.receipts.entry(actor).or_default().push(receipt);
        } else {
            self.finish(&receipt);
        }
    }

    /// Finishes the messages of an actor that has passed them on, has stayed, or has ended.
    pub(crate) fn finish_held(&mut self, actor: u64) {
        for receipt in self.receipts.remove(&actor).unwrap_or_default() {
            self.finish(&receipt);
        }
    }

    fn finish(&mut self, receipt: &Receipt) {
        // This fails only in the child of a fork.
        let _ = self.inbox.finish(receipt);
    }
}
