//! Looking for the next message, without sleeping.

use std::sync::Arc;

use nearwire_shm::doorbell::Doorbell;

use super::rings::Rings;
use crate::ending::Effect;
use crate::process::{Attention, Mailbox, Process};
use crate::wait::pause;
use crate::{Error, Result};

/// The rings, with all that brings news of them.
#[derive(Debug)]
pub(super) struct Queue {
    pub(super) rings: Rings,
    pub(super) doorbell: Doorbell,
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) process: Arc<Process>,
    /// Whether its inbox spins, and has no descriptor.
    pub(super) never_sleeps: bool,
}

/// What came of polling the sole active ring.
pub(super) enum Sole {
    /// A message is next in the ring at the front.
    Message,
    Empty,
    /// There is no such ring, or something else needs seeing to.
    Unusual,
}

impl Queue {
    /// Fails with what a receive must return instead of a message.
    #[inline]
    pub(super) fn check(&mut self, may_wait: bool) -> Result<()> {
        if self.mailbox.origin.is_inherited() {
            return Err(Error::Forked);
        }
        if self.rings.release_endings() || !self.rings.notices.is_empty() {
            self.take_notice()?;
        }
        if may_wait && self.mailbox.is_stopped() { Err(Error::Stopped) } else { Ok(()) }
    }

    #[cold]
    fn take_notice(&mut self) -> Result<()> {
        while let Some(notice) = self.rings.notices.pop_front() {
            // A host sees to its guests' endings itself.
            let (Error::Ending(ending), None) = (&notice, self.mailbox.reference.guest()) else {
                return Err(notice);
            };
            if !self.process.claim(ending) {
                continue;
            }
            let mut fate = self.mailbox.fate.lock();
            match ending.effect(fate.traps_exits) {
                Effect::None => {}
                Effect::Notice => return Err(notice),
                Effect::Exit => {
                    fate.reason = Some(ending.reason.clone());
                    self.mailbox.stop();
                    return Err(Error::Exited(ending.clone()));
                }
            }
        }
        Ok(())
    }

    /// Polls the sole active ring, between up to so many pauses.
    #[inline(always)]
    pub(super) fn poll_sole(&mut self, mut pauses: u32) -> Sole {
        let is_usual = self.rings.has_sole && !self.mailbox.origin.is_inherited();
        let Some(ring) = self.rings.front().filter(|_| is_usual) else {
            return Sole::Unusual;
        };
        let (mailbox, is_rung) = (&*self.mailbox, self.doorbell.watch());
        if pauses > 0 {
            match ring.reader.is_ready() {
                true => ring.keep_distance(),
                false => pause(ring.pauses_when_empty(self.never_sleeps)),
            }
        }
        while mailbox.is_calm() && !is_rung() {
            match ring.find_message_at_once() {
                Some(true) => return Sole::Message,
                Some(false) if ring.load_at_once() => return Sole::Message,
                Some(false) => break,
                None if pauses == 0 => return Sole::Empty,
                None => pauses -= 1,
            }
            pause(1);
        }
        Sole::Unusual
    }

    /// The slot of the ring whose message is next.
    #[inline]
    pub(super) fn poll(&mut self) -> Option<usize> {
        if self.mailbox.needs_attention() && self.attend() {
            return None;
        }
        if self.doorbell.is_rung() {
            self.answer();
        }
        self.rings.find_message()
    }

    #[inline(never)]
    fn answer(&mut self) {
        self.doorbell.take(|bit| self.rings.answer(bit));
    }

    /// Returns true if there is a new notice, such as an exit request, which overtakes messages.
    #[cold]
    pub(super) fn attend(&mut self) -> bool {
        self.rings.has_sole = false;
        let taken = self.mailbox.take_attention();
        if Attention::Events.is_in(taken) {
            self.mailbox.take_events().into_iter().for_each(|event| self.rings.apply(event));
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
