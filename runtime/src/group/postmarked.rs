//! Following a [`Plan`] for a message that needs its postmark written out: into a ring, or into a table of the latest.
//!
//! Short messages have functions of their own, in which the compiler drops the branches for all others.

use super::fanout::{Fanout, Plan};
use crate::Envelope;
use crate::message::label::Caption;
use crate::message::postmark::Postmark;

impl Fanout {
    /// Writes a message by a plan, if its ring is ready, and adds it to any history.
    #[inline(never)]
    pub(super) fn follow_any_with_postmark(
        &mut self,
        plan: Plan,
        caption: Caption<'_>,
        envelope: &Envelope<'_>,
        payload: &[u8],
    ) -> Option<usize> {
        let postmark = self.roster.next_postmark();
        let envelope = &envelope.postmarked(&postmark);
        let count = self.follow_with_postmark(plan, caption, envelope, payload)?;
        if self.roster.has_history() {
            self.roster.remember(envelope, payload);
        }
        Some(count)
    }

    /// As [`publish_at_once`](Self::publish_at_once), for a [short](crate::message::label::Way::Short) message whose quick plan has not worked.
    #[inline(never)]
    pub(super) fn follow_short_with_postmark(
        &mut self,
        plan: Plan,
        envelope: &Envelope<'_>,
        payload: &[u8],
    ) -> Option<usize> {
        let (short, postmark) = (envelope.if_short(payload.len())?, self.roster.next_postmark());
        let caption = Caption::with_default_label(&short);
        self.follow_with_postmark(plan, caption, &short.postmarked(&postmark), payload)
    }

    /// Writes a message into one member's table, if that needs no preparing, and gives for how many subscribers.
    #[inline(never)]
    pub(super) fn replace_latest(
        &mut self,
        at: usize,
        envelope: &Envelope<'_>,
        payload: &[u8],
    ) -> Option<usize> {
        let postmark = self.roster.next_postmark();
        if let Some(short) = envelope.if_short(payload.len())
            && !self.roster.has_history()
        {
            return self.write_to_table(at, &short.postmarked(&postmark), payload);
        }
        self.replace_any_latest(at, envelope, postmark, payload)
    }

    /// The same for a message that is not short, or that the history must have too.
    #[inline(never)]
    fn replace_any_latest(
        &mut self,
        at: usize,
        envelope: &Envelope<'_>,
        postmark: Postmark,
        payload: &[u8],
    ) -> Option<usize> {
        let envelope = &envelope.postmarked(&postmark);
        let count = self.write_to_table(at, envelope, payload)?;
        if self.roster.has_history() {
            self.roster.remember(envelope, payload);
        }
        Some(count)
    }

    #[inline(always)]
    fn write_to_table(
        &mut self,
        at: usize,
        envelope: &Envelope<'_>,
        payload: &[u8],
    ) -> Option<usize> {
        let member = &self.roster.members[at];
        let link = member.link.filter(|_| !member.is_behind)?;
        self.roster.outbox.replace_on(link, envelope, payload)?;
        self.roster.published += 1;
        Some(1)
    }

    /// Writes a message that has its postmark into the one ring that a plan has, and gives for how many subscribers.
    #[inline(always)]
    fn follow_with_postmark(
        &mut self,
        plan: Plan,
        caption: Caption<'_>,
        envelope: &Envelope<'_>,
        payload: &[u8],
    ) -> Option<usize> {
        let is_batch = self.is_batch;
        let count = if let Plan::Own(link) = plan {
            self.roster.outbox.send_postmarked_on(link, caption, envelope, payload, is_batch)?;
            1
        } else {
            let ring = self.shared_ring(envelope.priority);
            let ring = ring.filter(|ring| ring.is_ready(caption, payload.len()))?;
            ring.write_postmarked(caption, envelope, payload);
            if !is_batch {
                ring.announce();
            }
            ring.seat_count()
        };
        self.roster.published += 1;
        Some(count)
    }
}
