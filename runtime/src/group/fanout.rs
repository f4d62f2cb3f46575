//! Taking one message to each of a plain publisher's subscribers.

use super::roster::{Member, Roster};
use crate::limits::MIN_RING_BYTES;
use crate::{Envelope, Outbox, Result, Sender, WhenFull};

pub(super) struct Fanout {
    pub(super) roster: Roster,
    /// As [`Roster::is_simple`].
    pub(super) is_simple: bool,
    /// That from which each subscriber's is made. It has no link itself.
    pub(super) outbox: Outbox,
    pub(super) dropped: u64,
}

impl Member {
    #[inline(always)]
    pub(super) fn sender(&mut self, when_full: WhenFull) -> Sender<'_> {
        self.outbox
            .as_mut()
            .expect("a plain publisher has one for each")
            .sender()
            .when_full(when_full)
    }

    /// Returns false if it was dropped.
    #[inline]
    fn send(
        &mut self,
        when_full: WhenFull,
        envelope: Envelope<'_>,
        payload: &[u8],
    ) -> Result<bool> {
        match self.depth {
            Some(_) => self.sender(when_full).overwrite(envelope, payload).map(|()| true),
            None => {
                // The next subscriber's copy of a large one may have to wait for this one's budget.
                let is_small = payload.len() <= MIN_RING_BYTES / 4 && envelope.blobs.is_empty();
                let mut sender = if is_small {
                    self.sender(when_full).unannounced()
                } else {
                    self.sender(when_full)
                };
                sender.send(envelope, payload).map(|sent| !sent.is_dropped())
            }
        }
    }

    /// Sends what it is owed of the history. A ring that is too small for that gets a larger sequel.
    #[cold]
    fn pay(&mut self, when_full: WhenFull) -> Result<()> {
        while let Some(kept) = self.owed.front().cloned() {
            let (envelope, payload, is_lossy) =
                (kept.envelope(), &kept.packet.payload, self.depth.is_some());
            let mut sender = self.sender(when_full);
            if !is_lossy && sender.lacks_room(envelope, payload.len()) {
                sender.grow(kept.priority);
            }
            let sent = self.send(when_full, envelope, payload);
            self.sender(when_full).announce();
            sent?;
            self.owed.pop_front();
        }
        Ok(())
    }

    /// Sees to it that a message can be sent without a wait.
    #[inline]
    fn make_ready(
        &mut self,
        when_full: WhenFull,
        envelope: Envelope<'_>,
        bytes: usize,
    ) -> Result<()> {
        if !self.owed.is_empty() {
            self.pay(when_full)?;
        }
        if self.depth.is_some()
            || when_full == WhenFull::Drop
            || self.sender(when_full).is_ready(envelope, bytes)
        {
            return Ok(());
        }
        self.sender(when_full).reserve(envelope, bytes).map(drop)
    }
}

impl Fanout {
    #[inline]
    pub(super) fn refresh(&mut self) -> Result<()> {
        self.roster.refresh(|publishing, subscriber| {
            Some(self.outbox.twin(publishing, Some(subscriber)))
        })?;
        self.is_simple = self.roster.is_simple();
        Ok(())
    }

    /// Never waits. Returns false if some is still owed.
    pub(super) fn serve_history(&mut self) -> bool {
        let pay = |is_done, member: &mut Member| {
            member.reach(|member| member.pay(WhenFull::Fail)).is_ok() && is_done
        };
        self.refresh().is_ok() && self.roster.members.iter_mut().fold(true, pay)
    }

    /// The first half of a publication, after which nothing has been queued of it.
    #[inline]
    pub(super) fn make_ready(
        &mut self,
        when_full: WhenFull,
        envelope: Envelope<'_>,
        bytes: usize,
    ) -> Result<()> {
        envelope.check(bytes)?;
        self.refresh()?;
        self.roster.choose(envelope.action);
        self.roster.chosen().try_for_each(|member| {
            member.reach(|member| member.make_ready(when_full, envelope, bytes)).map(drop)
        })
    }

    #[inline]
    pub(super) fn send(
        &mut self,
        when_full: WhenFull,
        envelope: Envelope<'_>,
        payload: &[u8],
    ) -> Result<usize> {
        let mut outcome = Ok(0);
        for member in self.roster.chosen() {
            let mut is_queued = false;
            let reached = member.reach(|member| {
                member.send(when_full, envelope, payload).map(|queued| is_queued = queued)
            });
            self.dropped += u64::from(matches!(reached, Ok(true)) && !is_queued);
            outcome = outcome.and_then(|count| reached.map(|_| count + usize::from(is_queued)));
        }
        // After all commits, so that their lines cross together.
        self.roster.chosen().for_each(|member| member.sender(when_full).announce());
        self.roster.remember(envelope, payload);
        outcome
    }
}
