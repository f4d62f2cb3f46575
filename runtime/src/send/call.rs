//! Calls: a message, a monitor, and a wait for the reply.
//!
//! Replies come to a second inbox, so a call leaves the worker's other messages as they are.

use std::time::Duration;

use crate::inspect::Cause;
use crate::inspect::meter::Blocked;
use crate::label::{Role, Routing};
use crate::wait::Deadline;
use crate::worker::open_inbox;
use crate::{Envelope, Error, Inbox, Message, Outbox, Packet, Reference, Result, Target, Via};

#[derive(Debug)]
pub(super) struct Replies {
    inbox: Inbox,
    calls: u64,
}

/// Who waits for the answer to a call. It may be kept, or sent to whoever is to answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Caller {
    pub(crate) worker: Reference,
    pub(crate) call: u64,
}

/// A call that has been sent.
struct Pending {
    callee: Reference,
    call: u64,
    deadline: Deadline,
    _blocked: Blocked,
}

impl Outbox {
    /// Sends a message and waits for its [reply](Self::reply), for `timeout` in all.
    ///
    /// It fails at once with [`Error::Unanswered`] if the callee ends first. A reply that comes after
    /// its call has failed is dropped.
    pub fn call<'t, 'e>(
        &mut self,
        target: impl Into<Target<'t>>,
        envelope: impl Into<Envelope<'e>>,
        payload: &[u8],
        timeout: Duration,
    ) -> Result<Packet> {
        let (routing, deadline) = (self.next_call()?, Deadline::after(timeout));
        let mut sender = self.sender_of_call(target.into(), deadline)?;
        sender.send(envelope.into().routed(&routing), payload)?;
        let pending = self.start_call(routing.tag, deadline)?;
        loop {
            let inbox = &mut self.replies.as_mut().expect("a call opens them").inbox;
            let received = inbox.recv_timeout(deadline.remaining().unwrap_or(Duration::MAX));
            if let Some(outcome) = pending.outcome(received) {
                return self.end_call(outcome);
            }
        }
    }

    /// As [`call`](Self::call), without holding the thread.
    ///
    /// # Cancelling
    ///
    /// The message may have been sent. Its reply is then dropped.
    #[cfg(feature = "tokio")]
    pub async fn call_async<'t, 'e>(
        &mut self,
        target: impl Into<Target<'t>>,
        envelope: impl Into<Envelope<'e>>,
        payload: &[u8],
        timeout: Duration,
    ) -> Result<Packet> {
        let (routing, deadline) = (self.next_call()?, Deadline::after(timeout));
        let mut sender = self.sender_of_call(target.into(), deadline)?;
        sender.send_async(envelope.into().routed(&routing), payload).await?;
        let pending = self.start_call(routing.tag, deadline)?;
        loop {
            let inbox = &mut self.replies.as_mut().expect("a call opens them").inbox;
            let timeout = deadline.remaining().unwrap_or(Duration::MAX);
            let received = tokio::time::timeout(timeout, inbox.recv_async()).await;
            if let Some(outcome) =
                pending.outcome(received.unwrap_or_else(|_| Err(pending.timed_out())))
            {
                return self.end_call(outcome);
            }
        }
    }

    /// Answers a call. It fails if the caller has ended.
    pub fn reply<'e>(
        &mut self,
        caller: &Caller,
        envelope: impl Into<Envelope<'e>>,
        payload: &[u8],
    ) -> Result<()> {
        self.answer(caller, Role::Reply, envelope.into(), payload)
    }

    /// Has a call fail with [`Error::Refused`] and this text.
    pub fn refuse(&mut self, caller: &Caller, problem: &str) -> Result<()> {
        self.answer(caller, Role::Refusal, Envelope::new(""), problem.as_bytes())
    }

    fn answer(
        &mut self,
        caller: &Caller,
        role: Role,
        envelope: Envelope<'_>,
        payload: &[u8],
    ) -> Result<()> {
        let routing = Routing { role, tag: caller.call, ..Routing::default() };
        let envelope = envelope.priority(Default::default()).routed(&routing);
        // A plain caller reads its replies at each call, so its ring is full only of late ones.
        let when_full = match caller.worker.guest() {
            Some(_) => crate::WhenFull::Wait,
            None => crate::WhenFull::Timeout(REPLY_PATIENCE),
        };
        let mut sender = self.to(&caller.worker.reply_address())?.when_full(when_full);
        match sender.send(envelope, payload) {
            // That may be the news of an outage which ended before this call was made.
            Err(Error::Unreachable { .. }) => sender.send(envelope, payload),
            sent => sent,
        }
        .map(drop)
    }

    fn next_call(&mut self) -> Result<Routing<'static>> {
        let replies = match &mut self.replies {
            Some(replies) => replies,
            None => {
                let reference = self.stay.mailbox.reference.reply_address();
                let inbox = open_inbox(self.stay.domain.clone(), reference, self.spinner.wait())?;
                self.stay.mailbox.stop_too(inbox.stop_handle().0);
                self.replies.insert(Box::new(Replies { inbox, calls: 0 }))
            }
        };
        replies.calls += 1;
        Ok(Routing { tag: replies.calls, ..Routing::default() })
    }

    fn sender_of_call(
        &mut self,
        target: Target<'_>,
        deadline: Deadline,
    ) -> Result<crate::Sender<'_>> {
        let own = self.reference().clone();
        let sender = self.to(target)?;
        if *sender.receiver() == own {
            return Err(Error::OwnCall { worker: own });
        }
        Ok(sender
            .when_full(crate::WhenFull::Timeout(deadline.remaining().unwrap_or(Duration::MAX))))
    }

    /// The monitor stays for later calls.
    fn start_call(&mut self, call: u64, deadline: Deadline) -> Result<Pending> {
        let callee = self.current.as_ref().expect("it was just sent to").receiver.clone();
        let replies = self.replies.as_ref().expect("a call opens them").inbox.mailbox();
        self.stay.domain.membership.process()?.watch(
            replies,
            replies.number(),
            &callee,
            Via::Monitor,
        );
        let _blocked =
            Blocked::new(&self.stay.mailbox, Cause::Reply, Some(callee.identity()), None);
        Ok(Pending { callee, call, deadline, _blocked })
    }

    fn end_call(&mut self, outcome: Result<Packet>) -> Result<Packet> {
        // The death has been reported, so the name leads to the successor.
        if let (Err(Error::Unanswered { .. }), Some(link)) = (&outcome, &mut self.current) {
            self.links.lock().unname(link);
        }
        outcome
    }
}

/// How long a reply waits for room, which a caller that is waiting makes at once.
pub(crate) const REPLY_PATIENCE: Duration = Duration::from_secs(1);

impl Pending {
    /// Gives nothing for what belongs to another call.
    fn outcome(&self, received: Result<Message<'_>>) -> Option<Result<Packet>> {
        match received {
            Ok(message) if message.tag() == self.call => match message.role() {
                Role::Reply => Some(Ok(Packet::from(&message))),
                _ => Some(Err(Error::refused(&self.callee, message.payload()))),
            },
            Err(Error::Ending(ending)) if ending.worker == self.callee => {
                Some(Err(Error::Unanswered { callee: ending.worker, reason: ending.reason }))
            }
            Err(Error::TimedOut { .. }) => Some(Err(self.timed_out())),
            Err(error) if !error.is_notice() => Some(Err(error)),
            _ => self.deadline.has_passed().then(|| Err(self.timed_out())),
        }
    }

    fn timed_out(&self) -> Error {
        Error::TimedOut { awaited: "a reply from", worker: self.callee.clone() }
    }
}
