//! Carries out the original actor's side of a move, which its [`Phase`] decides: the traces, the offer, and the commit.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::forwarding::passed_on_routing;
use super::holding::Listing;
use super::is_exported;
use super::protocol::phase::{Acceptance, Facts, Phase, Request, Response, Step};
use crate::actor::addr::Destination;
use crate::actor::cell::Header;
use crate::actor::delivery::{ActorEvent, Input, SenderInfo, gone};
use crate::actor::mail::calls::Waiter;
use crate::actor::mail::links::{Links, inbox_owner};
use crate::actor::mail::outgoing::Outgoing;
use crate::actor::mail::payload::to_packet;
use crate::actor::mail::system_message::{
    Offer, OfferedPacket, OfferedTimer, SystemMessage, WatchChanges,
};
use crate::actor::registry::Presence;
use crate::actor::runtime_state::{Continuation, Extras};
use crate::actor::scheduling::timers::{Reminder, after};
use crate::actor::system_state::SystemState;
use crate::actor::{Actor, Context, Outcome};
use crate::message::label::Role;
use crate::service::Peer;
use crate::{Caller, Error, Priority, Reason, Reference, Via, alarm};

/// How often an actor that is leaving checks whether it can go on.
const RECHECK_INTERVAL: Duration = Duration::from_millis(1);

/// What the original needs to carry its steps out.
#[derive(Default)]
pub(super) struct Leaving {
    /// Who asked for the move, and waits for the outcome.
    caller: Option<Caller>,
    /// The connection that carried the offer.
    peer: Option<Arc<Peer>>,
    /// The watches that the offer listed.
    offered_watches: Vec<(Reference, Via)>,
    listing: Option<Listing>,
}

impl Leaving {
    fn has_hung_up(&self) -> bool {
        self.peer.as_ref().is_some_and(|peer| peer.has_hung_up())
    }
}

impl<A: Actor> Context<'_, A> {
    fn phase(&mut self) -> &mut Phase {
        &mut self.migration().phase
    }

    pub(super) fn handle_request(
        &mut self,
        actor: &A,
        destination: Reference,
        timeout: Duration,
        sender_info: SenderInfo,
    ) {
        let system = &self.cell.header.system;
        let request = Request {
            destination: destination.clone(),
            deadline: after(timeout),
            is_movable: self.state.codec.is_some(),
            is_there_already: destination == *system.reference(),
        };
        match (self.phase().handle_request(request), sender_info.caller(system)) {
            (Response::Begin, caller) => {
                let listing = Listing::new(system, self.cell.header.number());
                let leaving = &mut self.migration().leaving;
                leaving.caller = caller;
                leaving.listing = Some(listing);
                self.continue_leaving(actor);
            }
            (Response::Postpone, _) => {
                let request = SystemMessage::Move { destination, timeout };
                self.postpone(ActorEvent::system(request, sender_info));
            }
            (Response::Confirm, Some(caller)) => self.reply_to(&caller, ()),
            (Response::Refuse(problem), Some(caller)) => self.refuse(&caller, problem),
            (Response::Confirm | Response::Refuse(_), None) => {}
        }
    }

    /// If the actor is leaving, checks whether the move can go on.
    pub(crate) fn continue_leaving(&mut self, actor: &A) {
        let header = &self.cell.header;
        let system = &header.system;
        let Extras { migration, futures, .. } = self.state.extras();
        let Some(plan) = migration.phase.plan() else {
            return;
        };
        let process = plan.destination.incarnation().process;
        let facts = Facts {
            has_gate: header.has_gate(),
            awaits_future: !futures.is_empty(),
            is_destination_found: system.domain.find(&plan.destination).is_ok(),
            is_destination_barred: !system.domain.can_cross()
                && system.process().rendezvous.is_remote(process),
            has_hung_up: migration.leaving.has_hung_up(),
        };
        let step = migration.phase.handle_check(&facts, Instant::now());
        self.take_steps(actor, step);
        if self.phase().plan().is_some() {
            system.timers.set(system, after(RECHECK_INTERVAL), Reminder::Recheck(header.number()));
        }
    }

    /// Handles the destination's answer to an offer: the copy that it has made, or why there is none.
    pub(super) fn handle_acceptance(
        &mut self,
        actor: &A,
        attempt: u64,
        copy: Result<Reference, String>,
        sender_info: &SenderInfo,
    ) {
        let acceptance = Acceptance {
            attempt,
            is_exported: copy.as_ref().is_ok_and(|copy| is_exported(copy, sender_info)),
            has_hung_up: self.migration().leaving.has_hung_up(),
            copy,
        };
        let step = self.phase().handle_acceptance(acceptance);
        self.take_steps(actor, step);
    }

    /// Takes a step, and those that follow from its outcome.
    fn take_steps(&mut self, actor: &A, mut step: Step) {
        let Header { system, reference, .. } = &self.cell.header;
        loop {
            step = match step {
                Step::Wait => return,
                Step::Trace => {
                    let has_sent_all = self.trace_movable_receivers();
                    let has_calls = !has_sent_all || !self.state.extras().calls.is_empty();
                    let has_delivered =
                        system.outgoing.lock().links.has_delivered(system, reference);
                    self.phase().handle_traces(has_calls, has_delivered)
                }
                Step::Offer => match self.send_offer(actor).transpose() {
                    Some(sent) => {
                        self.phase().handle_offer(sent.map_err(|error| error.to_string()))
                    }
                    None => return,
                },
                Step::Commit(copy) => {
                    let switched = self.switch_entry(&copy).map_err(|error| error.to_string());
                    self.phase().handle_commit(copy, switched)
                }
                Step::HandOver(copy) => return self.hand_over(copy),
                Step::Dismiss(copy) => return system.dismiss_copy(&copy),
                Step::GiveUp { problem, copy } => return self.stay(&problem, copy),
            };
        }
    }

    /// Sends a trace to each movable actor that this one has sent to. A trace is a call that is
    /// answered once all before it is in the receiver's mailbox, and the move waits for it as for
    /// any call. Returns whether each trace could be sent.
    fn trace_movable_receivers(&mut self) -> bool {
        let deadline = self.phase().plan().expect("the actor is leaving").deadline;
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

    /// Sends the offer, and gives the number of the attempt. Gives nothing if there is no connection to the
    /// destination just now.
    fn send_offer(&mut self, actor: &A) -> Outcome<Option<u64>> {
        let Header { system, reference, .. } = &self.cell.header;
        let destination = self.phase().plan().expect("the actor is leaving").destination.clone();
        let Some(peer) = system.process().route(&destination)? else {
            return Ok(None);
        };
        let attempt = system.process().next_number();
        let offer = self.make_offer(actor, attempt)?;
        let leaving = &mut self.migration().leaving;
        leaving.peer = Some(peer);
        leaving.offered_watches = offer.watches.clone();

        let offer = SystemMessage::Offer(Box::new(offer));
        let links = &mut system.outgoing.lock().links;
        links.send_system_message(system, reference, &destination, &offer)?;
        Ok(Some(attempt))
    }

    fn make_offer(&mut self, actor: &A, attempt: u64) -> Outcome<Offer> {
        let header = &self.cell.header;
        let process = header.system.process();
        let codec = self.state.codec.expect("only a movable actor leaves");
        let timers = self.offered_timers()?;
        let watches = process.control().watches_of(header.number());
        let traps_exits = self.state.traps_exits;
        let extras = self.state.extras();
        let histories = extras
            .rosters
            .iter()
            .map(|(group, roster)| (group.clone(), roster.history_length(), roster.keeps_latest()));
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

    fn stay(&mut self, problem: &str, copy: Option<Reference>) {
        if let Some(copy) = copy {
            self.cell.header.system.dismiss_copy(&copy);
        }
        self.restore_postponed();
        if let Some(caller) = std::mem::take(&mut self.migration().leaving).caller {
            self.refuse(&caller, problem);
        }
    }

    /// Switches the actor's entry in the rendezvous to the copy.
    fn switch_entry(&self, copy: &Reference) -> crate::Result<()> {
        let Header { system, reference, .. } = &self.cell.header;
        // References are equal if they name the same actor, wherever it is.
        if copy != reference {
            return Err(gone(copy));
        }
        system.process().commit_move(reference, &system.endpoint, copy)
    }

    /// Passes the mailbox on to the copy, tells the copy to start, and has the original end.
    fn hand_over(&mut self, copy: Reference) {
        let header = &self.cell.header;
        let Header { system, reference, .. } = header;
        let leaving = std::mem::take(&mut self.migration().leaving);
        self.restore_postponed();
        self.revoke_lossy();

        // Whoever finds the mailbox closed takes this lock next, and so sends after the mailbox's messages.
        let mut outgoing = system.outgoing.lock();
        let Outgoing { links, routes, .. } = &mut *outgoing;
        let leftovers = self.cell.mailbox.close();
        let moved = Presence::Moved(copy.clone());
        let mut registry = system.registry.lock();
        let _replaced = registry.actors.insert(header.number(), moved);
        registry.moves.insert(header.number(), copy.clone());
        drop(registry);
        let lost = pass_on_messages(system, links, &copy, &leftovers.inputs);
        let decide = SystemMessage::Decide(Some(watch_changes(header, leaving.offered_watches)));
        let _ = links.send_system_message(system, system.reference(), &copy, &decide);
        // The route monitors the copy, so the copy's end fails the calls to it that were made here.
        routes.follow_own_actor(&**system, &copy);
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

fn note_failed_trace(header: &Header, receiver: &Reference, error: &Error) {
    let links = &mut header.system.outgoing.lock().links;
    links.in_flight.note_failed_trace(&header.reference, receiver, error, Instant::now());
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
fn watch_changes(header: &Header, offered: Vec<(Reference, Via)>) -> WatchChanges {
    let mut offered: HashSet<_> = offered.into_iter().collect();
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
