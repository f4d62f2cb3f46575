//! The original actor's side of a [move](super): waiting until it may go, the offer, and the commit.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::forwarding::passed_on_routing;
use super::migration::{Migration, Side};
use super::{NOT_EXPORTED, is_exported};
use crate::actor::addr::Destination;
use crate::actor::cell::Header;
use crate::actor::delivery::{Input, SenderInfo, gone};
use crate::actor::mail::calls::Waiter;
use crate::actor::mail::links::{Links, inbox_owner};
use crate::actor::mail::outgoing::Outgoing;
use crate::actor::mail::payload::to_packet;
use crate::actor::mail::system_message::{
    Offer, OfferedPacket, OfferedTimer, SystemMessage, WatchChanges,
};
use crate::actor::registry::Presence;
use crate::actor::runtime_state::Continuation;
use crate::actor::scheduling::timers::{Reminder, after};
use crate::actor::system_state::SystemState;
use crate::actor::{Actor, Context, Outcome};
use crate::message::label::Role;
use crate::service::Peer;
use crate::{Caller, Error, Priority, Reason, Reference, Via, alarm};

/// How often an actor that is leaving checks whether it can go on.
const RECHECK_INTERVAL: Duration = Duration::from_millis(1);

const NO_DESTINATION: &str = "the destination has ended, or is unreachable";

pub(super) struct Leaving {
    /// The system to move to.
    destination: Reference,
    /// Who asked for the move, and waits for the outcome.
    caller: Option<Caller>,
    deadline: Instant,
    /// Whether the actor runs on for now, because its last move is not over or it waits for a future.
    pub(super) is_deferred: bool,
    /// Set once the offer is made.
    attempt: Option<Attempt>,
    /// The watches that the offer listed.
    offered_watches: HashSet<(Reference, Via)>,
}

struct Attempt {
    /// Tells the answer to this offer from a late answer to an earlier one.
    number: u64,
    /// The connection that carried the offer.
    peer: Arc<Peer>,
}

impl Leaving {
    pub(super) fn has_offered(&self) -> bool {
        self.attempt.is_some()
    }

    /// Why the move must be given up, if it must.
    fn obstacle(&self, system: &SystemState, awaits_future: bool) -> Option<&'static str> {
        if Instant::now() >= self.deadline {
            return Some(self.reason_for_timeout(awaits_future));
        }
        // The offer, or its answer, may have been lost in an outage that is over by now.
        let is_offer_void = self.attempt.as_ref().is_some_and(|attempt| attempt.peer.has_hung_up());
        if is_offer_void || system.domain.find(&self.destination).is_err() {
            return Some(NO_DESTINATION);
        }
        if !system.domain.can_cross()
            && system.process().rendezvous.is_remote(self.destination.incarnation().process)
        {
            return Some("an actor in the domain local stays on its host");
        }
        None
    }

    fn reason_for_timeout(&self, awaits_future: bool) -> &'static str {
        if self.has_offered() {
            "the destination did not answer in time"
        } else if awaits_future {
            "a future that it waits for did not end in time"
        } else if self.is_deferred {
            "a sender has not followed its last move in time: is it stopped?"
        } else {
            "its calls did not end, or its messages were not received, in time"
        }
    }
}

impl<A: Actor> Context<'_, A> {
    fn leaving(&mut self) -> Option<&mut Leaving> {
        match self.side_mut()? {
            Side::Leaving(leaving) => Some(leaving),
            Side::Arriving(_) => None,
        }
    }

    /// Handles a request to move.
    pub(super) fn start_leaving(
        &mut self,
        actor: &A,
        destination: Reference,
        timeout: Duration,
        caller: Option<Caller>,
    ) {
        if self.side().is_some() || self.state.codec.is_none() {
            if let Some(caller) = caller {
                self.refuse(&caller, "it is moving already, or cannot move");
            }
        } else if destination == *self.cell.header.system.reference() {
            if let Some(caller) = caller {
                self.reply_to(&caller, ());
            }
        } else {
            let leaving = Leaving {
                destination,
                caller,
                deadline: after(timeout),
                is_deferred: true,
                attempt: None,
                offered_watches: HashSet::new(),
            };
            self.state.extras().migration = Some(Migration::new(Side::Leaving(leaving)));
            self.continue_leaving(actor);
        }
    }

    /// If the actor is leaving, makes the offer once nothing is in the way, or gives the move up.
    pub(crate) fn continue_leaving(&mut self, actor: &A) {
        let header = &self.cell.header;
        let system = &header.system;
        let awaits_future = !self.state.extras().futures.is_empty();
        let Some(leaving) = self.leaving() else {
            return;
        };
        leaving.is_deferred = header.has_gate() || awaits_future;
        if let Some(problem) = leaving.obstacle(system, awaits_future) {
            return self.give_up_move(problem);
        }
        system.timers.set(system, after(RECHECK_INTERVAL), Reminder::Recheck(header.number()));
        if leaving.has_offered() || leaving.is_deferred {
            return;
        }
        let deadline = leaving.deadline;
        let has_sent_all_traces = self.trace_movable_receivers(deadline);
        let may_go = has_sent_all_traces
            && self.state.extras().calls.is_empty()
            && system.outgoing.lock().links.has_delivered(&header.reference);
        if may_go && let Err(problem) = self.send_offer(actor) {
            self.give_up_move(&problem.to_string());
        }
    }

    /// Sends a trace to each movable actor that this one has sent to. A trace is a call that is
    /// answered once all before it is in the receiver's mailbox, and the move waits for it as for
    /// any call. Returns whether each trace could be sent.
    fn trace_movable_receivers(&mut self, deadline: Instant) -> bool {
        let header = &self.cell.header;
        let system = &header.system;
        let receivers =
            system.outgoing.lock().links.in_flight.take_movable_receivers(&header.reference);
        let mut has_sent_all = true;
        for receiver in receivers {
            let call = system.call(
                &Destination::Reference(receiver.clone()),
                deadline.saturating_duration_since(Instant::now()),
                Waiter::Actor(self.cell.weak_task()),
                |callee, tag| system.send_system_call(callee, &SystemMessage::Trace, tag),
            );
            match call {
                Ok(number) => {
                    let on_answer: Continuation<A> = Box::new(move |_, answer, cx| {
                        if let Err(error) = answer {
                            note_failed_trace(&cx.cell.header, &receiver, &error);
                        }
                        Ok(())
                    });
                    self.state.extras().calls.insert(number, on_answer);
                }
                Err(error) => {
                    has_sent_all = false;
                    note_failed_trace(header, &receiver, &error);
                }
            }
        }
        has_sent_all
    }

    /// Sends the offer, unless there is no connection to the destination just now.
    fn send_offer(&mut self, actor: &A) -> Outcome {
        let Header { system, reference, .. } = &self.cell.header;
        let leaving = self.leaving().expect("the actor is leaving");
        let destination = leaving.destination.clone();
        let Some(peer) = system.process().route(&destination)? else {
            return Ok(());
        };
        let number = system.process().next_number();
        leaving.attempt = Some(Attempt { number, peer });

        let offer = self.make_offer(actor, number)?;
        let leaving = self.leaving().expect("the actor is leaving");
        leaving.offered_watches = offer.watches.iter().cloned().collect();
        let offer = SystemMessage::Offer(Box::new(offer));
        system.outgoing.lock().links.send_system_message(
            system,
            reference,
            &destination,
            &offer,
        )?;
        Ok(())
    }

    fn make_offer(&mut self, actor: &A, attempt: u64) -> Outcome<Offer> {
        let header = &self.cell.header;
        let process = header.system.process();
        let codec = self.state.codec.expect("only a movable actor leaves");
        let timers = self.offered_timers()?;
        let watches = process.control().watches_of(header.number());
        let traps_exits = self.state.traps_exits;
        let extras = self.state.extras();
        let histories =
            extras.rosters.iter().map(|(group, roster)| (group.clone(), roster.history_length()));
        Ok(Offer {
            actor: header.reference.clone(),
            attempt,
            kind: codec.kind.into(),
            state: (codec.save)(actor)?,
            options: header.options(),
            traps_exits,
            handled: self.cell.handled.load(Relaxed),
            last_timer: extras.last_timer,
            timers,
            watches: watches.into_iter().map(|watch| (watch.target, watch.via)).collect(),
            subscriptions: process.items_of(header.number()),
            histories: histories.collect(),
            alarms: alarm::raised_by(process, &header.reference),
        })
    }

    fn offered_timers(&mut self) -> Outcome<Vec<OfferedTimer>> {
        let now = Instant::now();
        let mut timers = Vec::new();
        for (&timer, pending) in &self.state.extras().timers {
            let packet = pending.message.as_ref().map(|message| to_packet(message)).transpose()?;
            if packet.as_ref().is_some_and(|packet| !packet.blobs.is_empty()) {
                return Err("a timer's message holds a blob".into());
            }
            timers.push(OfferedTimer {
                timer,
                delay: pending.due.saturating_duration_since(now),
                period: pending.repeat.as_ref().map(|repeat| repeat.period),
                message: packet.map(OfferedPacket::new),
            });
        }
        Ok(timers)
    }

    /// Handles the destination's answer to an offer: the copy that it has made, or why there is none.
    pub(super) fn handle_acceptance(
        &mut self,
        attempt_number: u64,
        copy: Result<Reference, String>,
        sender_info: &SenderInfo,
    ) {
        let system = &self.cell.header.system;
        let attempt = self.leaving().and_then(|leaving| leaving.attempt.as_ref());
        let Some(attempt) = attempt.filter(|attempt| attempt.number == attempt_number) else {
            // The attempt that this answers has been given up.
            if let Ok(copy) = copy {
                system.dismiss_copy(&copy);
            }
            return;
        };
        match copy {
            // The destination drops its copy when it loses the connection to this process.
            Ok(copy) if attempt.peer.has_hung_up() => self.call_off(&copy, NO_DESTINATION),
            Ok(copy) if !is_exported(&copy, sender_info) => self.call_off(&copy, NOT_EXPORTED),
            Ok(copy) => self.commit(copy),
            Err(problem) => self.give_up_move(&problem),
        }
    }

    /// Has the actor stay. If a copy is still being made, that copy is dismissed when its
    /// acceptance comes.
    fn give_up_move(&mut self, problem: &str) {
        if let Some(Side::Leaving(Leaving { caller: Some(caller), .. })) = self.end_migration() {
            self.refuse(&caller, problem);
        }
    }

    fn call_off(&mut self, copy: &Reference, problem: &str) {
        self.cell.header.system.dismiss_copy(copy);
        self.give_up_move(problem);
    }

    /// Switches the actor's entry in the rendezvous to the copy, and then hands all over.
    fn commit(&mut self, copy: Reference) {
        let Header { system, reference, .. } = &self.cell.header;
        // References are equal if they name the same actor, wherever it is.
        let switched = if copy == *reference {
            system.process().commit_move(reference, &system.endpoint, &copy)
        } else {
            Err(gone(&copy))
        };
        match switched {
            Ok(_) => self.hand_over(copy),
            Err(error) => self.call_off(&copy, &error.to_string()),
        }
    }

    /// Passes the mailbox on to the copy, tells the copy to start, and has the original end.
    fn hand_over(&mut self, copy: Reference) {
        let header = &self.cell.header;
        let Header { system, reference, .. } = header;
        let Some(Side::Leaving(leaving)) = self.end_migration() else {
            unreachable!("only an actor that is leaving commits");
        };
        self.revoke_lossy();

        // Whoever finds the mailbox closed takes this lock next, and so sends after the mailbox's messages.
        let mut outgoing = system.outgoing.lock();
        let Outgoing { links, routes, .. } = &mut *outgoing;
        let leftovers = self.cell.mailbox.close();
        let moved = Presence::Moved(copy.clone());
        let _replaced = system.registry.lock().actors.insert(header.number(), moved);
        let lost = pass_on_messages(system, links, &copy, &leftovers.inputs);
        let decide = SystemMessage::Decide(Some(watch_changes(header, leaving.offered_watches)));
        let _ = links.send_system_message(system, system.reference(), &copy, &decide);
        // The route monitors the copy, so the copy's end fails the calls to it that were made here.
        routes.follow_own_actor(system, &copy);
        drop(outgoing);

        for (sender_info, problem) in lost {
            system.reject(reference, sender_info, &problem);
        }
        for event in leftovers.events {
            system.pass_event_on(header.number(), event);
        }
        for sender in leftovers.paused {
            sender.release(system, reference.identity());
        }
        if let Some(caller) = leaving.caller {
            self.reply_to(&caller, ());
        }
        self.state.extras().exit = Some(Reason::Moved(copy));
        let _ = catch_unwind(AssertUnwindSafe(|| drop(leftovers.inputs)));
    }
}

/// Has a receiver traced again, unless the receiver has ended. A trace can be lost with a system
/// that the receiver has left.
fn note_failed_trace(header: &Header, receiver: &Reference, error: &Error) {
    if !error.is_gone() {
        let Outgoing { links, routes, .. } = &mut *header.system.outgoing.lock();
        links.in_flight.note_movable_receiver(&header.reference, receiver, routes);
    }
}

/// Sends the messages of a closed mailbox to the copy. Gives the sender of each that could not be
/// sent, with the cause.
fn pass_on_messages<'a, A: Actor>(
    system: &SystemState,
    links: &mut Links,
    copy: &Reference,
    inputs: &'a [(usize, Input<A>)],
) -> Vec<(&'a SenderInfo, String)> {
    let link = inbox_owner(copy);
    let mut lost = Vec::new();
    for (priority, input) in inputs {
        let Input::Message(message, sender_info) = input else {
            continue;
        };
        // The move is committed, so a panic must not end the actor here.
        let Ok(encoded) = catch_unwind(AssertUnwindSafe(|| to_packet(message))) else {
            lost.push((sender_info, "encoding it panicked".into()));
            continue;
        };
        let routing = passed_on_routing(copy, Role::Message, sender_info, Priority::ALL[*priority]);
        if let Err(error) = encoded.and_then(|packet| links.send(system, &link, &routing, &packet))
        {
            lost.push((sender_info, error.to_string()));
        }
    }
    lost
}

/// How an actor's watches differ from those that its offer listed.
fn watch_changes(header: &Header, mut offered: HashSet<(Reference, Via)>) -> WatchChanges {
    let mut changes = WatchChanges::default();
    for watch in header.system.process().control().watches_of(header.number()) {
        if let Some(reason) = watch.ended {
            changes.ended.push((watch.target.clone(), reason));
        }
        let watch = (watch.target, watch.via);
        if !offered.remove(&watch) {
            changes.added.push(watch);
        }
    }
    changes.removed.extend(offered);
    changes
}
