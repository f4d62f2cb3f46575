//! The part of a plain publisher's [`Fanout`] that is about its queues.

use std::time::Duration;

use crate::group::fanout::Fanout;
use crate::types::wait::Deadline;
use crate::{Envelope, Result, WhenFull};

impl Fanout {
    /// Publishes an inline message, if a queue is all that subscribes and that needs no preparing. Returns false if it
    /// has not.
    #[inline(never)]
    pub(in crate::group) fn publish_to_sole_queue(
        &mut self,
        envelope: &Envelope<'_>,
        payload: &[u8],
    ) -> bool {
        match envelope.if_short(payload.len()) {
            Some(short) => self.assign_at_once(&short, payload),
            None => self.assign_at_once(envelope, payload),
        }
    }

    #[inline(always)]
    fn assign_at_once(&mut self, envelope: &Envelope<'_>, payload: &[u8]) -> bool {
        let roster = &mut self.roster;
        if !roster.members.is_empty() || roster.has_history() || roster.listener.has_news() {
            return false;
        }
        let postmark = roster.next_postmark();
        let Some(queues) = &mut roster.queues else {
            return false;
        };
        let is_published =
            queues.publish_at_once(&envelope.postmarked(&postmark), payload, self.is_batch);
        roster.published += u64::from(is_published);
        is_published
    }

    /// Waits until each queue has a member that is ready for a message. Under [`WhenFull::Drop`] it goes on without.
    #[inline(never)]
    pub(in crate::group) fn make_queues_ready(
        &mut self,
        when_full: WhenFull,
        envelope: &Envelope<'_>,
        bytes: usize,
    ) -> Result<()> {
        let mut waiting = None;
        while let Some(queues) = &mut self.roster.queues
            && !queues.make_ready(envelope, bytes)?
        {
            match &mut waiting {
                Some(waiting) => queues.pause_for_room(waiting)?,
                None => {
                    let started = match when_full {
                        WhenFull::Drop => Ok(None),
                        _ => queues.start_waiting_for_room(when_full).map(Some),
                    };
                    // A batch may have filled the members while they sleep.
                    self.announce_batch();
                    waiting = started?;
                    if waiting.is_none() {
                        break;
                    }
                }
            }
            if self.roster.refresh_or_go_on()? {
                self.note_change();
            }
        }
        Ok(())
    }

    /// How many messages the queues have yet to finish, as of now.
    pub(in crate::group) fn unfinished(&mut self) -> Result<usize> {
        self.refresh()?;
        Ok(self.roster.unfinished())
    }

    pub(in crate::group) fn wait_for_queues(&mut self, timeout: Duration) -> Result<()> {
        self.announce_batch();
        let mut waiting = None;
        while self.unfinished()? > 0
            && let Some(queues) = &mut self.roster.queues
        {
            let start = || queues.start_waiting_for_finish(Deadline::after(timeout));
            let waiting = waiting.get_or_insert_with(start);
            queues.pause(waiting)?;
        }
        Ok(())
    }
}
