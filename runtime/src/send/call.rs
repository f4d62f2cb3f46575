//! A plain worker's [calls](crate::message::call), each of which waits for its reply.
//!
//! Replies come to a second inbox, so a call leaves the worker's other messages as they are.

use std::mem::ManuallyDrop;
use std::time::Duration;

use super::links::{LinkId, Links};
use crate::message::call::REPLY_PATIENCE;
use crate::message::label::{Role, Routing};
use crate::service::waits::Blocked;
use crate::types::Cause;
use crate::types::wait::Deadline;
use crate::{
    Caller, Envelope, Error, Inbox, Message, Outbox, Packet, Reference, Result, Sender, Target,
    Via, WhenFull,
};

/// Room for a reply of up to this size is allocated while the call waits.
const MOST_EXPECTED_BYTES: usize = 1024;

#[derive(Debug)]
pub(super) struct Replies {
    inbox: Inbox,
    calls: u64,
    /// The lengths of the last reply's action and payload.
    last_lengths: (usize, usize),
}

/// What a receive in the inbox for replies means to a call.
enum Answer {
    /// The reply is next.
    Reply,
    Failure(Error),
    /// It belongs to another call.
    Other,
}

impl Outbox {
    /// Sends a message and waits for its [reply](Self::reply), for `timeout` in all.
    ///
    /// It fails at once with [`Error::Unanswered`] if the callee ends first. A reply that comes after
    /// its call has failed is dropped.
    #[inline(always)]
    pub fn call<'t, 'e>(
        &mut self,
        target: impl Into<Target<'t>>,
        envelope: impl Into<Envelope<'e>>,
        payload: &[u8],
        timeout: Duration,
    ) -> Result<Packet> {
        let remaining = self.send_call(target.into(), envelope.into(), payload, timeout)?;
        // The next reply is usually like the last, and the allocations cost nothing while we wait anyway.
        let (action_bytes, payload_bytes) = self.replies().last_lengths;
        let mut packet =
            Packet::new(String::with_capacity(action_bytes), Vec::with_capacity(payload_bytes));
        packet.fill(&self.wait_for_reply(remaining)?);
        self.replies().last_lengths =
            (packet.action.len(), packet.payload.len().min(MOST_EXPECTED_BYTES));
        Ok(packet)
    }

    /// As [`call`](Self::call), but lends the reply where it lies, and so allocates nothing.
    #[inline(always)]
    pub fn call_in_place<'t, 'e>(
        &mut self,
        target: impl Into<Target<'t>>,
        envelope: impl Into<Envelope<'e>>,
        payload: &[u8],
        timeout: Duration,
    ) -> Result<Message<'_>> {
        let remaining = self.send_call(target.into(), envelope.into(), payload, timeout)?;
        self.wait_for_reply(remaining)
    }

    /// Gives how much of the timeout is left.
    #[inline(always)]
    fn send_call(
        &mut self,
        target: Target<'_>,
        envelope: Envelope<'_>,
        payload: &[u8],
        timeout: Duration,
    ) -> Result<Duration> {
        let routing = self.next_call()?;
        let (envelope, mut sender) = (envelope.routed(&routing), self.sender_of_call(target)?);
        if sender.send_at_once(&envelope, payload).is_some() {
            return Ok(timeout);
        }
        // Copies, or the originals would be put on the stack before each call.
        call_patiently(
            sender,
            &Envelope { ..envelope }.routed(&Routing { ..routing }),
            payload,
            timeout,
        )
    }

    /// A reply that comes within the first round of spinning needs no look at the clock.
    #[inline(always)]
    fn wait_for_reply(&mut self, timeout: Duration) -> Result<Message<'_>> {
        self.monitor_callee()?;
        let Replies { inbox, calls, .. } = self.replies();
        if !inbox.find_soon() || !is_reply(&ManuallyDrop::new(inbox.found()), *calls) {
            self.wait_longer_for_reply(Deadline::after(timeout))?;
        }
        Ok(self.replies().inbox.found())
    }

    /// Waits until the reply is next in its inbox.
    #[inline(never)]
    fn wait_longer_for_reply(&mut self, deadline: Deadline) -> Result<()> {
        let Self { links, replies, worker, .. } = self;
        let Replies { inbox, calls, .. } = &mut **replies.as_mut().expect("a call opens them");
        let callee = &links.current().receiver;
        let _blocked = Blocked::new(&*worker.endpoint, Cause::Reply, Some(callee.identity()), None);
        loop {
            match answer(inbox.recv_by(None, deadline), *calls, callee) {
                Answer::Reply => return Ok(()),
                Answer::Failure(error) => return Err(end_call(links, error)),
                Answer::Other if deadline.has_passed() => return Err(timed_out(callee)),
                Answer::Other => {}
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
        let mut sender = self.sender_of_call(target.into())?.when_full(WhenFull::Timeout(timeout));
        sender.send_async(envelope.into().routed(&routing), payload).await?;
        self.monitor_callee()?;
        let Self { links, replies, worker, .. } = self;
        let inbox = &mut replies.as_mut().expect("a call opens them").inbox;
        let callee = &links.current().receiver;
        let _blocked = Blocked::new(&*worker.endpoint, Cause::Reply, Some(callee.identity()), None);
        loop {
            let remaining = deadline.remaining().unwrap_or(Duration::MAX);
            let received = tokio::time::timeout(remaining, inbox.recv_async()).await;
            match answer(received.unwrap_or_else(|_| Err(timed_out(callee))), routing.tag, callee) {
                Answer::Reply => return Ok(Packet::from(&inbox.found())),
                Answer::Failure(error) => return Err(end_call(links, error)),
                Answer::Other if deadline.has_passed() => return Err(timed_out(callee)),
                Answer::Other => {}
            }
        }
    }

    /// Answers a call. It fails if the caller has ended.
    ///
    /// To answer while holding the call's message, [split](crate::Worker::split) the worker first.
    #[inline(always)]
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

    #[inline(always)]
    fn answer(
        &mut self,
        caller: &Caller,
        role: Role,
        envelope: Envelope<'_>,
        payload: &[u8],
    ) -> Result<()> {
        let routing = caller.routing(role);
        let envelope = envelope.priority(Default::default()).routed(&routing);
        let mut sender = self.sender_of_answer(caller)?;
        if sender.send_at_once(&envelope, payload).is_some() {
            return Ok(());
        }
        // Copies, or the originals would be put on the stack before each reply.
        answer_patiently(sender, caller, envelope.routed(&Routing { ..routing }), payload)
    }

    #[inline(always)]
    pub(super) fn sender_of_answer(&mut self, caller: &Caller) -> Result<Sender<'_>> {
        let link = match self.links.find_for_replies(&caller.worker) {
            Some(link) => link,
            None => self.link_for_replies(&caller.worker)?,
        };
        Ok(self.sender_of(link))
    }

    #[cold]
    fn link_for_replies(&mut self, caller: &Reference) -> Result<LinkId> {
        self.worker.domain.membership.process()?;
        Ok(self.links.add_for_replies(caller))
    }

    #[inline(always)]
    fn next_call(&mut self) -> Result<Routing<'static>> {
        if self.replies.is_none() {
            self.open_replies()?;
        }
        let replies = self.replies();
        replies.calls += 1;
        Ok(Routing { tag: replies.calls, ..Routing::default() })
    }

    #[cold]
    fn open_replies(&mut self) -> Result<()> {
        let inbox = self.open_inbox_for_replies()?;
        self.replies = Some(Box::new(Replies { inbox, calls: 0, last_lengths: (0, 0) }));
        Ok(())
    }

    /// Opens the inbox to which replies come. A worker can have only one, so a binding that opens it makes all its calls
    /// by [`call_step`](Self::call_step).
    #[doc(hidden)]
    pub fn open_inbox_for_replies(&self) -> Result<Inbox> {
        let reference = self.reference().reply_address();
        let inbox = Inbox::open(self.worker.domain.clone(), reference, self.spinner.wait())?;
        self.worker.endpoint.stop_too(inbox.stop_handle().0);
        Ok(inbox)
    }

    #[inline(always)]
    fn replies(&mut self) -> &mut Replies {
        self.replies.as_mut().expect("a call opens them")
    }

    #[inline(always)]
    pub(super) fn sender_of_call(&mut self, target: Target<'_>) -> Result<Sender<'_>> {
        let sender = self.to(target)?;
        if sender.receiver() == sender.outbox.reference() {
            return Err(Error::OwnCall { worker: sender.receiver().clone() });
        }
        Ok(sender)
    }

    /// Has the inbox for replies told of the callee's end. Setting that up takes a lock, so the monitor stays for
    /// later calls, and is set up again only when news of some end may have used it up.
    #[inline]
    fn monitor_callee(&mut self) -> Result<()> {
        let inbox = &self.replies.as_ref().expect("a call opens them").inbox;
        let (link, ends_heard) = (self.links.current_mut(), inbox.ends_heard());
        if ends_heard.is_none() || link.monitored_at != ends_heard {
            let (process, endpoint) = (self.worker.domain.membership.process()?, inbox.endpoint());
            process.control().watch(endpoint, endpoint.number(), &link.receiver, Via::Monitor);
            link.monitored_at = ends_heard;
        }
        Ok(())
    }
}

/// Gives how much of the timeout is left.
#[cold]
fn call_patiently(
    sender: Sender<'_>,
    envelope: &Envelope<'_>,
    payload: &[u8],
    timeout: Duration,
) -> Result<Duration> {
    let deadline = Deadline::after(timeout);
    sender.when_full(WhenFull::Timeout(timeout)).send(*envelope, payload)?;
    Ok(deadline.remaining().unwrap_or(timeout))
}

#[cold]
fn answer_patiently(
    sender: Sender<'_>,
    caller: &Caller,
    envelope: Envelope<'_>,
    payload: &[u8],
) -> Result<()> {
    let mut sender = sender.when_full(when_answer_is_full(caller));
    match sender.send(envelope, payload) {
        // That may be the news of an outage which ended before this call was made.
        Err(Error::Unreachable { .. }) => sender.send(envelope, payload).map(drop),
        sent => sent.map(drop),
    }
}

pub(super) fn when_answer_is_full(caller: &Caller) -> WhenFull {
    match caller.worker.guest() {
        Some(_) => WhenFull::Wait,
        // A plain caller reads its replies while it waits for any, so its ring stays full only of late ones.
        None => WhenFull::Timeout(REPLY_PATIENCE),
    }
}

#[inline(always)]
fn is_reply(message: &Message<'_>, call: u64) -> bool {
    message.routed_tag().is_some_and(|(role, tag)| role == Role::Reply && tag == call)
}

/// A reply stays where it is, for the caller to take with [`Inbox::found`].
#[inline(always)]
fn answer(received: Result<Message<'_>>, call: u64, callee: &Reference) -> Answer {
    match received {
        Ok(message) if is_reply(&message, call) => {
            std::mem::forget(message);
            Answer::Reply
        }
        Ok(message) if message.tag() != call => Answer::Other,
        Ok(message) => Answer::Failure(Error::refused(callee, message.payload())),
        Err(Error::Ending(ending)) if ending.worker == *callee => {
            Answer::Failure(Error::Unanswered { callee: ending.worker, reason: ending.reason })
        }
        Err(Error::TimedOut { .. }) => Answer::Failure(timed_out(callee)),
        Err(error) if error.is_notice() => Answer::Other,
        Err(error) => Answer::Failure(error),
    }
}

fn end_call(links: &mut Links, error: Error) -> Error {
    // The death has been reported, so the name leads to the successor.
    if matches!(error, Error::Unanswered { .. }) {
        links.unname(links.current);
    }
    error
}

/// The error of a call whose reply has not come in time.
pub(crate) fn timed_out(callee: &Reference) -> Error {
    Error::TimedOut { awaited: "a reply from", worker: callee.clone() }
}
