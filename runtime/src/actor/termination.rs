//! The end of an actor in this system, which may be because the actor has moved to another.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

use super::cell::{Header, Status};
use super::delivery::Input;
use super::runtime_state::Extras;
use super::scheduling::timers::Reminder;
use super::{Actor, Context};
use crate::Reason;

impl<A: Actor> Context<'_, A> {
    #[cold]
    pub(crate) fn end(&mut self, mut actor: Box<A>, reason: Reason) {
        let header = &self.cell.header;
        let Header { system, reference, .. } = header;
        let has_moved = matches!(reason, Reason::Moved(_));
        // A copy that never ran leaves the actor itself alive in its old system.
        let lives_elsewhere = has_moved || self.is_unstarted_copy();
        self.abandon_migration();
        header.set_phase(Status::Exiting);
        let leftovers = self.cell.mailbox.close();
        if !lives_elsewhere {
            // A panic has been reported by the panic hook, and does not change the reason.
            let _ = catch_unwind(AssertUnwindSafe(|| actor.terminate(&reason, self)));
        }

        for (_, input) in &leftovers.inputs {
            if let Input::Message(_, sender_info) = input {
                system.count_unhandled(reference, sender_info);
            }
        }
        // Among these may be the acceptance of a move, whose copy must be told to go.
        for event in leftovers.events {
            system.pass_event_on(header.number(), event);
        }
        let mut extras = self.state.extras.take();
        if let Some(extras) = &mut extras {
            cancel_timers_and_calls(header, extras);
            system.close_rosters(std::mem::take(&mut extras.rosters).into_values());
        }
        // Whoever hears of the actor's end can rely on the actor's state having been dropped.
        let _ = catch_unwind(AssertUnwindSafe(|| drop((actor, extras, leftovers.inputs))));

        if !has_moved && (reference.address().is_some() || reference.can_move()) {
            system.process().release_name(reference);
        }
        if !lives_elsewhere {
            system.end_calls_to(reference, &reason);
        }
        self.announce_end(&reason);
        // The registry changes only now, so that a new watch finds either the actor or why it ended.
        if has_moved {
            system.begin_departure(header.number());
        } else {
            let _task = system.unregister(header.number());
            if header.has_rings.load(Relaxed) {
                system.evict_rings(header.number());
            }
        }
        for sender in leftovers.paused {
            sender.release(system, reference.identity());
        }
        system.count_end();
    }

    /// Tells the actor's watchers. An actor that never used the outbox need not take the outbox's lock.
    fn announce_end(&self, reason: &Reason) {
        let Header { system, reference, .. } = &self.cell.header;
        if self.state.has_used_outbox || reference.can_move() {
            system.outgoing.lock().links.announce_end(system, reference, reason);
        } else {
            system.process().announce_end(self.cell.header.number(), reason, &[]);
        }
    }
}

fn cancel_timers_and_calls<A: Actor>(header: &Header, extras: &Extras<A>) {
    for (&timer, pending) in &extras.timers {
        header.system.timers.cancel(pending.due, Reminder::Timer(header.number(), timer));
    }
    for &number in extras.calls.keys() {
        header.system.abandon_call(number);
    }
}
