//! How the user's threads send a get, a confirmed write or a proposal, and wait for the answer.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use serde_bytes::ByteBuf;
use smallvec::smallvec;

use super::{AwaitedAnswer, BrokerStatus, Session, State};
use crate::state::client::outboxes::WriteOutcome;
use crate::state::client::requests::{Answer, BrokerNumbers, Request};
use crate::state::client::shared::Sending;
use crate::state::frame::{Command, Frame, Proposal, Purpose, Terms};
use crate::state::write::{Draft, Version, Write};
use crate::{Error, Reason, Result};

/// So many topics whose writes are no longer awaited may be remembered in any case, which makes pruning them rare.
const SPARE_TOPICS: usize = 4096;

impl Session {
    /// Asks every connected broker for a topic's latest write.
    pub(in crate::state::client) fn get(
        self: &Arc<Self>,
        topic: ByteBuf,
        disputed: Option<Version>,
        deadline: Instant,
    ) -> Result<AnswerFuture> {
        let state = &mut *self.lock();
        self.find_brokers_locked(state)?;
        state.last_request += 1;
        let awaited: BrokerNumbers = (0..state.brokers.len())
            .filter(|&number| state.brokers[number].is_connected())
            .collect();
        let get = Frame::from(Command::Get { request: state.last_request, topic, disputed });
        state.tracker.outgoing.extend(awaited.iter().map(|&number| (number, get.clone())));
        Ok(self.add_request(state, Request::Get(state.last_request), awaited, deadline))
    }

    /// Sends a write that brokers must confirm, with a clock past `clock_to_beat`. It does not wait for room.
    pub(in crate::state::client) fn write_confirmed(
        self: &Arc<Self>,
        draft: Draft<'_>,
        clock_to_beat: u64,
        deadline: Instant,
    ) -> Result<WriteOutcome<(u64, AnswerFuture)>> {
        let state = &mut *self.lock();
        self.find_brokers_locked(state)?;
        let mut sending = self.shared.sending.lock();
        let Sending { last, outboxes } = &mut *sending;
        let outboxes = outboxes.as_mut().ok_or(Error::Stopped)?;
        if outboxes.awaits_clock(Some(deadline)) {
            return Ok(WriteOutcome::AwaitsClock);
        }
        outboxes.observe_clock(state.tracker.seen_clock().max(clock_to_beat));
        // A client that always has writes under way would otherwise remember each topic that it has written.
        if outboxes.unconfirmed.len() > 2 * state.answers.len() + SPARE_TOPICS {
            outboxes
                .unconfirmed
                .retain(|_, last| state.answers.contains_key(&Request::Write(*last)));
        }
        let mut awaited = BrokerNumbers::new();
        let on_sent = |number| awaited.push(number);
        let outcome = outboxes.write(last, draft, Purpose::ToConfirm, Duration::ZERO, on_sent)?;
        drop(sending);
        Ok(match outcome {
            WriteOutcome::Sent(sequence) => {
                let answer = self.add_request(state, Request::Write(sequence), awaited, deadline);
                WriteOutcome::Sent((sequence, answer))
            }
            WriteOutcome::RingFull(broker) => WriteOutcome::RingFull(broker),
            WriteOutcome::AwaitsClock => WriteOutcome::AwaitsClock,
            WriteOutcome::NoBroker => WriteOutcome::NoBroker,
        })
    }

    /// Asks the first broker for a compare-and-set. Sends nothing until each broker has answered the client, since the
    /// first must check that the others are its peers.
    pub(in crate::state::client) fn propose(
        self: &Arc<Self>,
        write: &Write,
        expected: &Option<ByteBuf>,
        deadline: Instant,
    ) -> Result<Poll<AnswerFuture>> {
        let state = &mut *self.lock();
        self.find_brokers_locked(state)?;
        let mut brokers = Vec::new();
        let mut first = None;
        for (number, status) in state.brokers.iter().enumerate() {
            let BrokerStatus::Connected(broker) = status else {
                self.check_named_twice(state, number)?;
                continue;
            };
            match state.tracker.answering_uuid(number) {
                Some(uuid) => brokers.push(uuid),
                None if Instant::now() < deadline => return Ok(Poll::Pending),
                None => {
                    let worker = broker.clone();
                    return Err(Error::TimedOut { awaited: "an answer from", worker });
                }
            }
            first.get_or_insert(number);
        }
        let first = first.expect("a broker is connected");
        state.last_request += 1;
        let terms = Terms { request: state.last_request, expected: expected.clone(), brokers };
        let proposal = Box::new(Proposal { terms, write: write.clone() });
        state.tracker.outgoing.push((first, Frame::Proposal(proposal)));
        let request = Request::Proposal(state.last_request);
        Ok(Poll::Ready(self.add_request(state, request, smallvec![first], deadline)))
    }

    /// Fails unless the broker at an address is connected under another number.
    fn check_named_twice(&self, state: &State, number: usize) -> Result<()> {
        let found = self.domain.find(&self.addresses[number])?;
        match state.number_of(&found) {
            Some(_) => Ok(()),
            None => Err(Error::Gone { to: found }),
        }
    }

    fn add_request(
        self: &Arc<Self>,
        state: &mut State,
        request: Request,
        awaited: BrokerNumbers,
        deadline: Instant,
    ) -> AnswerFuture {
        // The thread checks the deadline, but ticks often only while it knows of a request.
        if state.tracker.requests.is_empty() {
            self.endpoint.interrupt();
        }
        state.tracker.requests.add(request, awaited, deadline);
        state.answers.insert(request, AwaitedAnswer::default());
        self.deliver_output(state);
        AnswerFuture { session: self.clone(), request }
    }

    /// Whether the confirmed write with this number is still the client's last write to its topic.
    pub(in crate::state::client) fn is_last_write(&self, topic: &[u8], sequence: u64) -> bool {
        let sending = self.shared.sending.lock();
        sending
            .outboxes
            .as_ref()
            .is_some_and(|outboxes| outboxes.unconfirmed.get(topic) == Some(&sequence))
    }

    /// Why a broker refused the write with this number, if one did.
    pub(in crate::state::client) fn refusal(&self, sequence: u64) -> Option<String> {
        self.lock().tracker.refusals.find(sequence).map(String::from)
    }

    /// The error for a write that keeps losing to another writer's.
    pub(in crate::state::client) fn keeps_losing_error(&self) -> Error {
        let broker = self.lock().brokers.iter().position(|status| status.reference().is_some());
        let problem = "each time, a value with a later clock was there first".into();
        self.error_for(Answer::Refused { broker: broker.unwrap_or_default(), problem })
    }

    /// The error for an answer that says that its request has failed.
    pub(in crate::state::client) fn error_for(&self, failure: Answer) -> Error {
        let reference = |number: usize| {
            self.lock().brokers[number].reference().expect("the broker was asked").clone()
        };
        match failure {
            Answer::Refused { broker, problem } => {
                Error::refused(&reference(broker), problem.as_bytes())
            }
            Answer::Ended { broker } => {
                let reason = match &self.lock().brokers[broker] {
                    BrokerStatus::CutOff(_, reason) => reason.clone(),
                    _ => Reason::Died,
                };
                Error::Unanswered { callee: reference(broker), reason }
            }
            Answer::TimedOut { broker } => {
                Error::TimedOut { awaited: "an answer from", worker: reference(broker) }
            }
            Answer::Confirmed { .. }
            | Answer::Value(_)
            | Answer::Disputed(_)
            | Answer::Decided { .. } => {
                unreachable!("each request gets its own kind of answer")
            }
        }
    }
}

/// Waits for the answer to a request.
pub(in crate::state::client) struct AnswerFuture {
    session: Arc<Session>,
    request: Request,
}

impl Future for AnswerFuture {
    type Output = Result<Answer>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Result<Answer>> {
        let mut state = self.session.lock();
        let is_stopped = state.is_stopped;
        let awaited = state.answers.get_mut(&self.request).expect("it is there until the drop");
        if let Some(answer) = awaited.answer.take() {
            return Poll::Ready(Ok(answer));
        }
        if is_stopped {
            return Poll::Ready(Err(Error::Stopped));
        }
        // Dropping a waker may do anything, so the lock goes first.
        let _replaced = awaited.waker.replace(cx.waker().clone());
        drop(state);
        Poll::Pending
    }
}

impl Drop for AnswerFuture {
    fn drop(&mut self) {
        // In the child of a fork, the locks may be held by threads that do not exist.
        if self.session.endpoint.origin.is_inherited() {
            return;
        }
        let mut state = self.session.lock();
        // Dropping its waker may do anything, so the lock goes first.
        let _awaited = state.answers.remove(&self.request);
        if state.answers.is_empty()
            && !state.is_stopped
            && let Some(outboxes) = &mut self.session.shared.sending.lock().outboxes
        {
            outboxes.unconfirmed.clear();
        }
        drop(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Domain;
    use crate::actor::System;
    use crate::state::{Broker, Client};
    use crate::types::wakeup::block_on;

    #[test]
    fn a_client_that_always_awaits_an_answer_forgets_the_topics_of_confirmed_writes() {
        let (folder, timeout) = (tempfile::tempdir().unwrap(), Duration::from_secs(60));
        let domain = Domain::builder().rendezvous(folder.path().join("rendezvous")).join().unwrap();
        let system = System::builder().domain(&domain).threads(1).start().unwrap();
        system.actor().name("broker").spawn(Broker::new()).unwrap();
        let client = Client::builder().domain(&domain).start().unwrap();
        let session = client.session().unwrap();
        let _awaited = session.get(b"a".to_vec().into(), None, Instant::now() + timeout).unwrap();
        for batch in 0..SPARE_TOPICS / 100 + 10 {
            let set = |number| client.set_async(format!("{batch}/{number}"), "1", timeout);
            let mut sets: Vec<_> = (0..100).map(set).collect();
            // The first poll sends a write.
            sets.retain_mut(|set| block_on(set, Duration::ZERO).map(Result::unwrap).is_none());
            for set in sets {
                block_on(set, timeout).unwrap().unwrap();
            }
        }
        let topics = session.shared.sending.lock().outboxes.as_ref().unwrap().unconfirmed.len();
        assert!(topics < SPARE_TOPICS, "{topics}");
        system.shutdown();
    }
}
