//! What a tracker does with each frame from a broker.

use std::time::Instant;

use super::{Deferred, Tracker, is_silent};
use crate::state::client::requests::{Answer, Request};
use crate::state::frame::{Batch, Command, Confirmation, Decision, Frame};
use crate::state::replica::{OUT_OF_TURN, Taken};
use crate::state::seen::SnapshotCheck;
use crate::state::subscription::Stage;
use crate::state::table::Put;
use crate::state::write::{Kind, Uuid};
use crate::state::{Event, Update};

const CONNECTED: &str = "the broker that sent the frame is connected";

impl Tracker {
    pub(in crate::state) fn handle(&mut self, number: usize, frame: Frame, now: Instant) {
        let is_in_visible_snapshot = self.is_sending_visible_snapshot(number);
        let must_defer = self.must_defer(number);
        let Some(broker) = &mut self.brokers[number] else {
            return;
        };
        broker.subscription.last_heard = now;
        match frame {
            Frame::Updates(batch) if is_in_visible_snapshot => {
                broker.subscription.count_for_ack(&batch);
                self.apply_elements(number, &batch, now);
            }
            Frame::Updates(batch) if must_defer => {
                broker.deferred.push_back(Deferred::Updates { batch, is_counted: false });
            }
            Frame::Updates(batch) => {
                broker.subscription.count_for_ack(&batch);
                self.apply_updates(number, &batch, now);
            }
            Frame::Value { request, write } => {
                let value =
                    write.map(|write| Update::new(write.view(), broker.subscription.broker));
                self.add_answer(Request::Get(request), number, Answer::Value(value));
            }
            Frame::Command(command) => self.handle_command(number, *command, now),
            Frame::Writes(_) | Frame::Proposal(_) | Frame::RoundWrite(_) => {}
        }
        self.advance(now);
    }

    /// Offers a batch's writes to the replica, and reports those that it takes.
    pub(super) fn apply_updates(&mut self, number: usize, batch: &Batch, now: Instant) {
        let may_hold = self.is_other_delivering(number);
        let subscription = &mut self.brokers[number].as_mut().expect(CONNECTED).subscription;
        for (purpose, write) in batch.writes() {
            let Some(offer) = subscription.offer(purpose, write, number) else { continue };
            self.replica.offer(offer, may_hold, now, &mut |_, taken| {
                report(&self.broker_uuids, &mut self.events, taken)
            });
        }
    }

    fn handle_command(&mut self, number: usize, command: Command, now: Instant) {
        let is_in_visible_snapshot = self.is_sending_visible_snapshot(number);
        let is_other_delivering = self.is_other_delivering(number);
        let broker = self.brokers[number].as_mut().expect(CONNECTED);
        // Both answer a probe.
        if let Command::Welcome { clock, .. } | Command::Alive { clock } = command {
            broker.is_probing = false;
            broker.has_answered = true;
            broker.is_silent = false;
            let asked = broker.last_probe;
            self.check_clock(clock, asked, now);
        }
        let broker = self.brokers[number].as_mut().expect(CONNECTED);
        match command {
            Command::Welcome { broker: uuid, last_sequences, has_forgotten, .. } => {
                broker.has_forgotten = has_forgotten;
                broker.subscription.open(uuid, &last_sequences);
                self.broker_uuids[number] = uuid;
                // Only another broker could still deliver the writes up to these.
                if !is_other_delivering {
                    for (writer, sequence) in last_sequences {
                        self.replica.skip_to(writer, sequence, now);
                    }
                }
            }
            Command::Clock { clock } => self.follow_clock(clock, now),
            Command::FellBehind => {
                broker.subscription.stage = Stage::Closed;
                if !is_other_delivering {
                    self.events.push(Event::FellBehind);
                }
                if self.is_syncing_from(number) {
                    self.retry_sync(now);
                }
            }
            Command::SyncBegin { number: snapshot, topics, seen } => {
                let table = &self.replica.table;
                broker.subscription.check = Some(SnapshotCheck::new(
                    snapshot,
                    seen,
                    table.refusals,
                    !table.entries.is_empty(),
                ));
                broker.last_begun_snapshot = snapshot;
                self.replica.table.reserve(topics as usize);
                if self.is_sending_visible_snapshot(number) {
                    self.begin_visible_snapshot(now);
                }
            }
            Command::SyncEnd { number: snapshot, forgotten_clock } if is_in_visible_snapshot => {
                self.end_visible_snapshot(number, snapshot, forgotten_clock, now);
            }
            Command::SyncEnd { number: snapshot, forgotten_clock } => {
                broker.deferred.push_back(Deferred::SnapshotEnd { snapshot, forgotten_clock });
            }
            Command::Confirmed(Confirmation { first, last, lost_to }) => {
                for request in self.requests.open_writes(first, last) {
                    self.add_answer(request, number, Answer::Confirmed { lost_to });
                }
            }
            Command::Refused { sequence, problem } => {
                self.handle_refusal(number, sequence, problem)
            }
            Command::Decided { request, decision } => {
                let answer = match decision {
                    Decision::Written { clock } => {
                        // The client's later writes must win against this one.
                        self.replica.clock = self.replica.clock.max(clock);
                        Answer::Decided { is_written: true }
                    }
                    Decision::Differs => Answer::Decided { is_written: false },
                    Decision::Failed(problem) => Answer::Refused { broker: number, problem },
                };
                self.add_answer(Request::Proposal(request), number, answer);
            }
            _ => {}
        }
    }

    /// Fails the confirmed write that was refused. The refusal of any other write becomes an event.
    fn handle_refusal(&mut self, number: usize, sequence: u64, problem: String) {
        self.refusals.add(sequence, &problem);
        let refusal = Answer::Refused { broker: number, problem: problem.clone() };
        let is_awaited = self.add_answer(Request::Write(sequence), number, refusal);
        if !is_awaited && !self.is_congested {
            self.events.push(Event::Refused { sequence, problem });
        }
    }

    /// Returns false if no one waits for an answer to the request.
    fn add_answer(&mut self, request: Request, number: usize, answer: Answer) -> bool {
        self.requests.add_answer(request, number, answer, |number| is_silent(&self.brokers, number))
    }
}

/// Adds the event for a write that the replica has taken, if the user should hear of that write.
#[inline(always)]
pub(super) fn report(broker_uuids: &[Uuid], events: &mut Vec<Event>, taken: Taken<'_>) {
    let Taken { offer, is_in_turn, put, .. } = taken;
    let write = offer.write;
    let is_event = write.kind() == Kind::Event;
    let update = |is_latest| Update { is_latest, ..Update::new(write, broker_uuids[offer.source]) };
    match put {
        Put::Applied { .. } if is_in_turn => events.push(Event::Update(update(true))),
        Put::Applied { had_value, is_repeat: false, .. } => {
            // An event that has no place in its broker's order may yet come in its turn.
            let is_late_event = is_event && offer.follows != OUT_OF_TURN;
            if write.has_value() || had_value || is_late_event {
                events.push(Event::CatchUp(update(true)));
            }
        }
        _ if is_in_turn && is_event => events.push(Event::Update(update(false))),
        _ => {}
    }
}
