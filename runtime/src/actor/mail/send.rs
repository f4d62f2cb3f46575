//! The first step of a send: straight into a mailbox of this system, or out by the system's outbox.

use std::sync::Arc;

use super::mailbox::Refusal;
use super::payload::{AnyPayload, to_packet};
use crate::actor::Payload;
use crate::actor::addr::{Destination, SendError};
use crate::actor::cell::{Task, wake_if};
use crate::actor::delivery::{AnyMessage, Sending, Undelivered, gone};
use crate::actor::system_state::SystemState;
use crate::{Error, Reference, Result};

impl SystemState {
    /// Sends a message from one of the actors, or from the system itself.
    #[inline]
    pub(crate) fn send<M: Payload>(
        &self,
        to: &Destination,
        message: M,
        sending: &mut Sending<'_>,
    ) -> Result<(), SendError<M>> {
        // Only a delivery to a mailbox takes the message out, so a failure can give it back.
        let mut message = Some(message);
        let sent = match to {
            _ if self.endpoint.origin.is_inherited() => Err(Error::Forked),
            Destination::Cell(task) if task.header().stays_in(self) => {
                self.send_local(task, &mut message, sending)
            }
            Destination::Reference(reference) => self.send_to(reference, &mut message, sending),
            _ => to.resolve(&self.domain).and_then(|reference| {
                let sent = self.send_to(&reference, &mut message, sending);
                if sent.as_ref().is_err_and(Error::is_gone) {
                    to.forget(&reference);
                }
                sent
            }),
        };
        sent.map_err(|error| SendError {
            message: message.expect("a failed send takes nothing"),
            error,
        })
    }

    #[inline]
    fn send_to<M: Payload>(
        &self,
        to: &Reference,
        message: &mut Option<M>,
        sending: &mut Sending<'_>,
    ) -> Result<()> {
        if self.is_own(to) {
            let task = self.task(to.incarnation().worker);
            if !(to.can_move() && self.needs_route(to, task.as_deref())) {
                let task = task.ok_or_else(|| gone(to))?;
                return self.send_local(&task, message, sending);
            }
        }
        self.send_routed(to, message.as_ref().expect("the message is not sent yet"), sending)
    }

    /// Whether a message to a movable actor that is or was in this system must still take a route.
    #[inline]
    fn needs_route(&self, actor: &Reference, task: Option<&dyn Task>) -> bool {
        // Earlier messages may be on their way from the actor's old system, or on the route. A
        // direct delivery would overtake those.
        if task.is_some_and(|task| task.header().has_gate()) || self.has_route(actor) {
            return true;
        }
        // An actor that has left has a route, unless an outage has removed the route.
        task.is_none() && self.process().control().relocate(actor).is_some()
    }

    #[inline]
    fn send_local<M: Payload>(
        &self,
        task: &Arc<dyn Task>,
        message: &mut Option<M>,
        sending: &mut Sending<'_>,
    ) -> Result<()> {
        sending.sender_info.add_time_for(&task.header().reference);
        match task.deliver(AnyMessage::Value(message), sending) {
            Ok(must_wake) => {
                wake_if(must_wake, task);
                Ok(())
            }
            Err(undelivered) => {
                let message = message.as_ref().expect("a failed delivery takes nothing");
                self.retry_or_fail(task, undelivered, message, sending)
            }
        }
    }

    /// Tries the other ways to a local actor that has not taken a message.
    #[cold]
    fn retry_or_fail(
        &self,
        task: &Arc<dyn Task>,
        undelivered: Undelivered,
        message: &dyn AnyPayload,
        sending: &mut Sending<'_>,
    ) -> Result<()> {
        let to = &task.header().reference;
        let outcome = match undelivered {
            // The message may still decode as the actor's type, as it would in another process.
            Undelivered::WrongType(_) => {
                task.deliver(AnyMessage::Encoded(&to_packet(message)?), sending)
            }
            refused => Err(refused),
        };
        match outcome {
            Ok(must_wake) => {
                wake_if(must_wake, task);
                Ok(())
            }
            Err(Undelivered::WrongType(problem)) => {
                Err(Error::Refused { callee: to.clone(), problem: problem.into() })
            }
            Err(Undelivered::Refused(Refusal::Full)) => {
                Err(Error::MailboxFull { to: to.clone(), limit: task.header().limits().limit })
            }
            Err(Undelivered::Refused(Refusal::Closed)) => {
                // An actor that moves holds the `outgoing` lock from closing its mailbox until the
                // mailbox is passed on and the route is made. `has_route` waits for that lock.
                if to.can_move() && self.has_route(to) {
                    self.send_routed(to, message, sending)
                } else {
                    Err(gone(to))
                }
            }
        }
    }
}
