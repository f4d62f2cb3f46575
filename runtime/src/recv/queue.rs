//! Looking for the next message, without sleeping.
//!
//! There are three ways, each slower and more thorough than the last: to [go on with the run](Queue::continue_run) of
//! the current ring, to [give the next ring its turn](Queue::next_turn), and to [see to everything](Queue::poll).
//! Each leaves the message that it finds next in the current ring.

use std::sync::Arc;

use nearwire_shm::doorbell::Doorbell;
use nearwire_shm::fork::Origin;

use super::rings::Rings;
use crate::service::{Attention, Endpoint, Process};
use crate::types::ending::Effect;
use crate::types::wait::pause;
use crate::{Error, Message, Result};

/// The rings, with all that brings news of them.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Queue {
    pub(super) origin: Origin,
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) doorbell: Doorbell,
    pub(super) rings: Rings,
    pub(super) process: Arc<Process>,
    /// How many ends of other workers it has given as notices, or found to be of no interest any more.
    pub(super) ends_heard: u64,
}

/// What came of giving the next ring its turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    Message,
    /// No active ring has a record.
    Empty,
    /// Something else needs seeing to.
    Unusual,
}

impl Queue {
    /// Fails with what a receive must return instead of a message.
    #[inline]
    pub(super) fn check(&mut self, may_wait: bool) -> Result<()> {
        if self.origin.is_inherited() {
            return Err(Error::Forked);
        }
        if self.rings.release_endings() || !self.rings.notices.is_empty() {
            self.take_notice()?;
        }
        if may_wait && self.endpoint.is_stopped() { Err(Error::Stopped) } else { Ok(()) }
    }

    #[cold]
    fn take_notice(&mut self) -> Result<()> {
        while let Some(notice) = self.rings.notices.pop_front() {
            // A system sees to its guests' endings itself.
            let (Error::Ending(ending), None) = (&notice, self.endpoint.reference.guest()) else {
                return Err(notice);
            };
            self.ends_heard += 1;
            if !self.process.control().claim(ending) {
                continue;
            }
            let mut exit = self.endpoint.exit.lock();
            match ending.effect(exit.traps_exits) {
                Effect::None => {}
                Effect::Notice => return Err(notice),
                Effect::Exit => {
                    exit.reason = Some(ending.reason.clone());
                    self.endpoint.stop();
                    return Err(Error::Exited(ending.clone()));
                }
            }
        }
        Ok(())
    }

    /// Whether only the active rings can have anything to give.
    #[inline(always)]
    fn is_calm(&self) -> bool {
        self.endpoint.is_calm() && !self.doorbell.is_rung()
    }

    /// Says whether the current ring has an inline message, and its turn is not over.
    #[inline(always)]
    pub(super) fn continue_run(&mut self) -> bool {
        self.is_undisturbed() && self.rings.continue_run()
    }

    /// Whether there is nothing to see to within a run. Whoever wants the endpoint's attention disturbs the doorbell too.
    #[inline(always)]
    pub(super) fn is_undisturbed(&self) -> bool {
        !self.doorbell.is_rung() && !self.origin.is_inherited()
    }

    /// Lends the message that was found and the rest of its run to `handle`, up to `limit` in all, which is not zero.
    /// Gives how many that were. `handle` is also told whether a message is the first.
    #[inline(always)]
    pub(super) fn hand_over_run(
        &mut self,
        limit: usize,
        handle: &mut impl FnMut(&mut Message<'_>, bool),
    ) -> usize {
        let (doorbell, (ring, run_left)) = (&self.doorbell, self.rings.run());
        let most = limit.min(*run_left as usize + 1);
        let mut left = most;
        loop {
            // A handler that panics drops the message.
            let mut message = Message::new(ring);
            handle(&mut message, left == most);
            std::mem::forget(message);
            left -= 1;
            if left == 0 || doorbell.is_rung() || !ring.is_usual() {
                ring.release();
                break;
            }
            if !ring.go_on_to_message() {
                break;
            }
        }
        *run_left -= (most - left - 1) as u32;
        most - left
    }

    /// Ends the current run, and polls the active rings between up to so many pauses.
    #[inline(never)]
    pub(super) fn next_turn(&mut self, mut pauses: u32) -> Turn {
        if self.origin.is_inherited() || !self.is_calm() {
            return Turn::Unusual;
        }
        // A caller that does not wait may have other inboxes, which must not starve while we fall back and read on.
        if self.rings.end_run() && pauses == 0 && self.rings.has_only_messages() {
            return Turn::Empty;
        }
        if !self.rings.has_only_messages() {
            return Turn::Unusual;
        }
        let ring = loop {
            if let Some(sole) = self.rings.sole() {
                // The loop is tight, because each instruction in it adds to the latency.
                while !sole.poll() {
                    if pauses == 0 {
                        self.rings.start_idle_run();
                        return Turn::Empty;
                    }
                    pauses -= 1;
                    pause(1);
                    if !self.is_calm() {
                        return Turn::Unusual;
                    }
                }
                break self.rings.start_sole_run();
            }
            if let Some(ring) = self.rings.start_next_run() {
                break ring;
            }
            if !self.rings.count_idle_polls() {
                return Turn::Unusual;
            }
            if pauses == 0 {
                return Turn::Empty;
            }
            pauses -= 1;
            pause(1);
            if !self.is_calm() {
                return Turn::Unusual;
            }
        };
        if ring.find_message_at_once() == Some(true) || ring.load_at_once() {
            Turn::Message
        } else {
            Turn::Unusual
        }
    }

    /// Says whether a message is next.
    #[inline]
    pub(super) fn poll(&mut self) -> bool {
        if self.endpoint.needs_attention() && self.take_events() {
            return false;
        }
        if self.doorbell.is_rung() {
            self.take_doorbell();
        }
        self.rings.find_message()
    }

    #[inline(never)]
    fn take_doorbell(&mut self) {
        self.doorbell.take(|bit| self.rings.activate_by_bit(bit));
    }

    /// Returns true if there is a new notice, such as an exit request, which overtakes messages.
    #[cold]
    pub(super) fn take_events(&mut self) -> bool {
        self.rings.interrupt();
        let taken = self.endpoint.take_attention();
        if Attention::Events.is_in(taken) {
            for event in self.endpoint.take_events() {
                self.rings.apply(event);
            }
        }
        if Attention::Audit.is_in(taken) {
            self.rings.audit();
        }
        if Attention::OutOfDescriptors.is_in(taken) {
            self.rings.notices.push_back(Error::OutOfDescriptors { doing: "accepting a link" });
        }
        !self.rings.notices.is_empty()
    }
}
