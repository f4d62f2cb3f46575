//! Sending, calling and answering in [steps](crate::binding), none of which waits.

use super::call::when_answer_is_full;
use super::waiting::Waiting;
use crate::message::label::{Role, Routing};
use crate::types::wait::Look;
use crate::{Caller, Envelope, Error, Outbox, Reference, Result, Sender, Sent, Target, WhenFull};

/// What one message keeps between its steps. It shows the worker as waiting, until it is dropped.
#[derive(Debug, Default)]
pub struct SendWait(Option<Box<Waiting>>);

#[doc(hidden)]
impl Sender<'_> {
    /// One step of [`send`](Self::send).
    #[inline(always)]
    pub fn send_step(
        &mut self,
        envelope: Envelope<'_>,
        payload: &[u8],
        wait: &mut SendWait,
    ) -> Result<Look<Sent>> {
        match self.send_at_once(&envelope, payload) {
            Some(sent) => Ok(Look::Found(sent)),
            None => self.prepare_and_send_step(envelope, payload, wait),
        }
    }

    #[inline(never)]
    fn prepare_and_send_step(
        &mut self,
        envelope: Envelope<'_>,
        payload: &[u8],
        SendWait(waiting): &mut SendWait,
    ) -> Result<Look<Sent>> {
        if let Some(sent) = self.send_attachments_at_once(&envelope, payload) {
            return Ok(Look::Found(sent));
        }
        if waiting.is_none()
            && let Some(obstacle) = self.try_prepare(envelope, payload.len())?
        {
            match self.start_waiting(envelope.priority, obstacle)? {
                Some(started) => *waiting = Some(Box::new(started)),
                None => return Ok(Look::Found(Sent::DROPPED)),
            }
        }
        if let Some(waiting) = waiting
            && let Some(interval) = self.next_interval(waiting, envelope, payload.len())?
        {
            return Ok(Look::Later(interval));
        }
        Ok(Look::Found(self.prepared_slot(envelope, payload.len()).fill(payload)))
    }
}

#[doc(hidden)]
impl Outbox {
    /// One step of sending the call with this number, which is not zero. Gives the callee.
    pub fn call_step(
        &mut self,
        (target, call): (Target<'_>, u64),
        envelope: Envelope<'_>,
        payload: &[u8],
        when_full: WhenFull,
        wait: &mut SendWait,
    ) -> Result<Look<Reference>> {
        let routing = Routing { tag: call, ..Routing::default() };
        let mut sender = self.sender_of_call(target)?.when_full(when_full);
        let look = sender.send_step(envelope.routed(&routing), payload, wait)?;
        Ok(look.map(|_| sender.receiver().clone()))
    }

    /// Has the name of a callee whose end has been reported lead to its successor.
    pub fn forget_callee(&mut self, callee: &Reference) {
        if let Some(link) = self.links.find(callee) {
            self.links.unname(link);
        }
    }

    /// One step of [`reply`](Self::reply).
    pub fn reply_step(
        &mut self,
        caller: &Caller,
        envelope: Envelope<'_>,
        payload: &[u8],
        wait: &mut SendWait,
    ) -> Result<Look<Sent>> {
        self.answer_step(caller, Role::Reply, envelope, payload, wait)
    }

    /// One step of [`refuse`](Self::refuse), with the problem as UTF-8.
    pub fn refuse_step(
        &mut self,
        caller: &Caller,
        problem: &[u8],
        wait: &mut SendWait,
    ) -> Result<Look<Sent>> {
        self.answer_step(caller, Role::Refusal, Envelope::new(""), problem, wait)
    }

    fn answer_step(
        &mut self,
        caller: &Caller,
        role: Role,
        envelope: Envelope<'_>,
        payload: &[u8],
        wait: &mut SendWait,
    ) -> Result<Look<Sent>> {
        let routing = caller.routing(role);
        let envelope = envelope.priority(Default::default()).routed(&routing);
        let mut sender = self.sender_of_answer(caller)?.when_full(when_answer_is_full(caller));
        match sender.send_step(envelope, payload, wait) {
            // That may be the news of an outage which ended before this call was made.
            Err(Error::Unreachable { .. }) => sender.send_step(envelope, payload, wait),
            look => look,
        }
    }
}
