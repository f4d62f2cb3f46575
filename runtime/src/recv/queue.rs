//! Looking for the next message, without sleeping.
//!
//! There are three ways, each slower and more thorough than the last: to [go on with the run](Queue::continue_run) of
//! the current ring, to [give the next ring its turn](Queue::next_turn), and to [see to everything](Queue::poll). None
//! of them takes the message that it finds: that message's ring becomes the current ring, for the caller to read.

use std::sync::Arc;

use nearwire_shm::doorbell::Doorbell;
use nearwire_shm::fork::Origin;

use super::ring::Ring;
use super::rings::Rings;
use crate::message::label::DEFAULT_LABEL;
use crate::service::{Attention, Endpoint, Process};
use crate::types::ending::Effect;
use crate::types::wait::pause;
use crate::{Error, Message, Result};

/// An inbox's rings, with the doorbell and the endpoint by which the inbox learns of changes to them.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Queue {
    /// Tells whether this is a forked child, which must not receive.
    pub(super) origin: Origin,
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) doorbell: Doorbell,
    pub(super) rings: Rings,
    pub(super) process: Arc<Process>,
    /// How many endings this inbox has taken, whether or not they were still wanted. While this count is unchanged, a
    /// call knows that its monitor of the receiver still stands.
    pub(super) ends_heard: u64,
}

/// What came of giving the next ring its turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    Message,
    /// No active ring has a record.
    Empty,
    /// The fast path cannot go on, and the caller must use `poll`.
    NeedsSlowPath,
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
            if matches!(notice, Error::DescriptorClosed)
                && self.endpoint.reference.guest().is_none()
            {
                self.endpoint.stop();
            }
            // Other notices are returned as they are. So are the endings that come to an inbox with guests, because
            // whoever runs the guests handles those.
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

    /// Whether polling the active rings is enough: the doorbell has not rung, no event waits, and the worker is not
    /// stopped.
    #[inline(always)]
    fn has_no_events(&self) -> bool {
        self.endpoint.has_no_events() && !self.doorbell.is_rung()
    }

    /// Says whether the current ring has an inline message, and its turn is not over.
    #[inline(always)]
    pub(super) fn continue_run(&mut self) -> bool {
        self.may_continue_run() && self.rings.continue_run()
    }

    /// Whether a run may go on. The endpoint need not be checked, because whoever wants its attention also rings the
    /// doorbell.
    #[inline(always)]
    pub(super) fn may_continue_run(&self) -> bool {
        !self.doorbell.is_rung() && !self.origin.is_inherited()
    }

    /// Lends `handle` the message that was found and then the rest of its run, up to `limit` messages in all. `limit`
    /// must not be zero. `handle` is as for [`Inbox::drain`](crate::Inbox::drain). Returns the number of messages.
    #[inline(always)]
    pub(super) fn hand_over_run(
        &mut self,
        limit: usize,
        handle: &mut impl FnMut(&mut Message<'_>, bool),
    ) -> usize {
        let (doorbell, (ring, run_left)) = (&self.doorbell, self.rings.run());
        // The ring counts its messages anyway, which spares the loop a counter.
        let released_before = ring.released;
        let released_at_last = released_before + (limit - 1).min(*run_left as usize) as u64;
        // Messages with the default label are alike, unless they are routed. One with blobs or misses ends the run.
        let has_default_label = |ring: &Ring| ring.reader.label() == DEFAULT_LABEL;
        let is_routed = ring.labels.context(DEFAULT_LABEL).route.is_some();
        let mut are_all_alike = has_default_label(ring) && !is_routed;
        let mut is_like_last = false;
        let count = loop {
            let address = std::ptr::from_ref::<Ring>(ring);
            // If the handler panics, dropping the message releases it. Otherwise this loop releases the message.
            let mut message = Message::new(ring);
            handle(&mut message, is_like_last);
            // A handler that has put another message in this one's place has thereby released this one.
            if !std::ptr::eq(message.ring, address) {
                drop(message);
                break (ring.released - released_before).max(1);
            }
            std::mem::forget(message);
            if ring.released == released_at_last || doorbell.is_rung() || !ring.is_usual() {
                let count = ring.released - released_before + 1;
                ring.release();
                break count;
            }
            if !ring.go_on_to_message() {
                break ring.released - released_before;
            }
            are_all_alike &= has_default_label(ring);
            is_like_last = are_all_alike;
        };
        *run_left -= count as u32 - 1;
        count as usize
    }

    /// Ends the current run, and polls the active rings until one has a record, with at most `pauses` spin pauses
    /// between the polls.
    #[inline(never)]
    pub(super) fn next_turn(&mut self, mut pauses: u32) -> Turn {
        if self.origin.is_inherited() || !self.has_no_events() {
            return Turn::NeedsSlowPath;
        }
        // A caller that does not wait may have other inboxes, which must not starve while we fall back and read on.
        if self.rings.end_run() && pauses == 0 && self.rings.has_only_messages() {
            return Turn::Empty;
        }
        if !self.rings.has_only_messages() {
            return Turn::NeedsSlowPath;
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
                    if !self.has_no_events() {
                        return Turn::NeedsSlowPath;
                    }
                }
                break self.rings.start_sole_run();
            }
            if let Some(ring) = self.rings.start_next_run() {
                break ring;
            }
            if !self.rings.count_idle_polls() {
                return Turn::NeedsSlowPath;
            }
            if pauses == 0 {
                return Turn::Empty;
            }
            pauses -= 1;
            pause(1);
            if !self.has_no_events() {
                return Turn::NeedsSlowPath;
            }
        };
        if ring.find_message_at_once() == Some(true) || ring.load_at_once() {
            Turn::Message
        } else {
            Turn::NeedsSlowPath
        }
    }

    /// The slow path: handles events and the doorbell, and returns true if the current ring then has a message.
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

    /// Handles what other threads have posted to the endpoint. Returns true if a notice waits, such as an exit request.
    /// Notices overtake messages.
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
