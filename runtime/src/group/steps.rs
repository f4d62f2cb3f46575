//! Publishing, and waiting for queues, in [steps](crate::binding), none of which waits.

use std::time::Duration;

use super::publisher::{enter, enter_to_publish};
use super::queues::{AWAITED_FINISH, AWAITED_MEMBER};
use crate::send::LONG_THROTTLING;
use crate::service::waits::Blocked;
use crate::types::wait::{Backoff, Deadline, Look};
use crate::{Envelope, Error, Publisher, Result, WhenFull};

/// What a publisher keeps between the steps of one wait. It shows the worker as waiting, until it is dropped.
#[derive(Debug, Default)]
pub struct PublishWait(Option<Box<Waiting>>);

#[derive(Debug)]
struct Waiting {
    deadline: Deadline,
    /// When the wait will have taken long enough for an alarm.
    is_long: Deadline,
    backoff: Backoff,
    blocked: Option<Blocked>,
}

impl PublishWait {
    /// Only the first call's deadline counts.
    fn start(&mut self, deadline: Deadline) -> &mut Waiting {
        self.0.get_or_insert_with(|| {
            let is_long = Deadline::after(LONG_THROTTLING);
            Box::new(Waiting { deadline, is_long, backoff: Backoff::new(), blocked: None })
        })
    }
}

#[doc(hidden)]
impl Publisher {
    /// One step of [`publish`](Self::publish). `when_full` may differ from the publisher's own only in how long it
    /// waits.
    #[inline]
    pub fn publish_step(
        &mut self,
        envelope: Envelope<'_>,
        payload: &[u8],
        when_full: WhenFull,
        wait: &mut PublishWait,
    ) -> Result<Look<usize>> {
        let (mut fanout, counters) = enter_to_publish(&mut self.fanout)?;
        let published = (fanout.publish_quickly(&envelope, payload))
            .or_else(|| fanout.publish_by_short_way(&envelope, payload))
            .or_else(|| fanout.publish_at_once(&envelope, payload));
        if let Some(count) = published {
            counters.count(payload.len(), envelope.blobs);
            return Ok(Look::Found(count));
        }
        drop(fanout);
        match when_full.deadline() {
            Some(deadline) => {
                self.prepare_and_publish_step(envelope, payload, when_full, deadline, wait)
            }
            None => self.publish(envelope, payload).map(Look::Found),
        }
    }

    #[inline(never)]
    fn prepare_and_publish_step(
        &mut self,
        envelope: Envelope<'_>,
        payload: &[u8],
        when_full: WhenFull,
        deadline: Deadline,
        wait: &mut PublishWait,
    ) -> Result<Look<usize>> {
        let (mut fanout, counters) = enter_to_publish(&mut self.fanout)?;
        let Err(obstacle) = fanout.make_ready(WhenFull::Fail, &envelope, payload.len()) else {
            let count = fanout.send(when_full.for_one_message(), &envelope, payload)?;
            counters.count(payload.len(), envelope.blobs);
            return Ok(Look::Found(count));
        };
        let (waiting, own) = (wait.start(deadline), &self.endpoint.reference);
        waiting.blocked = None;
        let timed_out = match obstacle {
            Error::Full { queue: Some(_), .. } => {
                let queues = fanout.roster.queues.as_mut();
                waiting.blocked = queues.map(|queues| queues.ask_for_room(waiting.is_long));
                Error::TimedOut { awaited: AWAITED_MEMBER, worker: own.clone() }
            }
            Error::Full { to, .. } => {
                waiting.blocked =
                    fanout.ask_for_room(&to, &envelope, payload.len(), waiting.is_long);
                Error::TimedOut { awaited: "room in the ring to", worker: to }
            }
            Error::OverBudget { need_bytes, budget_bytes, .. } if need_bytes <= budget_bytes => {
                obstacle
            }
            error => return Err(error),
        };
        if self.endpoint.is_stopped() {
            return Err(Error::Stopped);
        }
        waiting.backoff.next(waiting.deadline).map(Look::Later).ok_or(timed_out)
    }

    /// One step of [`wait_for_queues`](Self::wait_for_queues).
    pub fn wait_for_queues_step(
        &mut self,
        timeout: Duration,
        wait: &mut PublishWait,
    ) -> Result<Look<()>> {
        if self.unfinished()? == 0 {
            return Ok(Look::Found(()));
        }
        if self.endpoint.is_stopped() {
            return Err(Error::Stopped);
        }
        let waiting = wait.start(Deadline::after(timeout));
        let interval = waiting.backoff.next(waiting.deadline).ok_or_else(|| Error::TimedOut {
            awaited: AWAITED_FINISH,
            worker: self.endpoint.reference.clone(),
        })?;
        if let Some(queues) = &mut enter(&mut self.fanout)?.roster.queues {
            queues.announce();
            queues.ask_for_wake_up();
        }
        Ok(Look::Later(interval))
    }
}
