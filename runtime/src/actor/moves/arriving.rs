//! Carries out the copy's side of a move: being made from an offer, and then starting or being discarded, as its
//! [`Phase`] decides.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::gate::count_broken_move;
use super::protocol::phase::{CopyStep, NOT_EXPORTED, Phase};
use super::{Codec, Movable, is_exported};
use crate::actor::cell::{Header, Task};
use crate::actor::delivery::{ActorEvent, SenderInfo};
use crate::actor::incoming::Incoming;
use crate::actor::mail::payload::{from_packet, to_packet};
use crate::actor::mail::system_message::{Offer, OfferedTimer, SystemMessage, WatchChanges};
use crate::actor::runtime_state::{PendingTimer, Repeat, RuntimeState};
use crate::actor::scheduling::timers::{Reminder, after};
use crate::actor::system_state::SystemState;
use crate::actor::{Actor, ActorBuilder, Context, Outcome, Payload};
use crate::hosts::after_bridge;
use crate::types::{cbor, warn};
use crate::{Alarm, Reason, Reference, alarm, group};

/// What a copy takes up only once it starts.
#[derive(Default)]
pub(super) struct Arriving {
    /// The groups that the actor publishes to, each with the length of its history, and whether that has the latest
    /// of each action.
    histories: Vec<(String, usize, bool)>,
    alarms: Vec<Alarm>,
}

/// [`make_copy`] for one kind of actor.
pub(crate) type MakeCopy = fn(&Arc<SystemState>, &Offer) -> Outcome<Arc<dyn Task>>;

impl Incoming {
    /// Makes a copy, and answers the offer with the copy's reference or with why there is none.
    pub(super) fn handle_offer(
        &mut self,
        system: &Arc<SystemState>,
        old_system: Reference,
        offer: Box<Offer>,
        sender_info: &SenderInfo,
    ) {
        let copy = match check_and_copy(system, &offer, sender_info) {
            Ok(task) => {
                let peer = system.process().route(&old_system).ok().flatten();
                system.monitor(&old_system);
                self.gates.add(task.header().number(), offer.actor.clone(), offer.attempt, peer);
                Ok(task.header().reference.clone())
            }
            Err(problem) => Err(problem),
        };
        // Other hosts must have the copy's subscriptions before they lose the original's.
        let waits_for_bridge = !offer.subscriptions.is_empty() && system.domain.can_cross();
        let from = copy.as_ref().unwrap_or(system.reference()).clone();
        let answer = SystemMessage::Accept { attempt: offer.attempt, copy };
        let send_answer = move |system: &Arc<SystemState>| {
            let links = &mut system.outgoing.lock().links;
            // Without an answer, the original gives up at its deadline.
            let _ = links.send_system_message(system, &from, &offer.actor, &answer);
        };
        if waits_for_bridge {
            after_bridge(system.process(), system.unless_shut_down(send_answer));
        } else {
            send_answer(system);
        }
    }
}

fn check_and_copy(
    system: &Arc<SystemState>,
    offer: &Offer,
    sender_info: &SenderInfo,
) -> Result<Arc<dyn Task>, String> {
    let Some(make_copy) = system.kinds.lock().get(&*offer.kind).copied() else {
        return Err(format!("the destination has not registered the kind {:?}", offer.kind));
    };
    check_name(system, &offer.actor, sender_info)?;
    catch_unwind(AssertUnwindSafe(|| make_copy(system, offer)))
        .unwrap_or_else(|_| Err("it panicked".into()))
        .map_err(|error| format!("the destination cannot take it: {error}"))
}

/// Checks that the actor's name can follow the actor here. After the commit that would be too late.
fn check_name(
    system: &SystemState,
    actor: &Reference,
    sender_info: &SenderInfo,
) -> Result<(), String> {
    if !is_exported(actor, sender_info) {
        return Err(NOT_EXPORTED.into());
    }
    if system.process().rendezvous.find(&actor.entry_name()).is_ok_and(|holder| holder != *actor) {
        return Err("another worker has its name at the destination".into());
    }
    Ok(())
}

/// Spawns the copy of an actor. The copy runs no handler until it is told to decide.
pub(crate) fn make_copy<A: Movable>(
    system: &Arc<SystemState>,
    offer: &Offer,
) -> Outcome<Arc<dyn Task>> {
    let state = runtime_state_from::<A>(offer)?;
    let mut builder = ActorBuilder::new(system, None);
    builder.options = offer.options;
    builder.handled = offer.handled;
    let task = builder.start(cbor::decode::<A>(&offer.state)?, state, Some(&offer.actor))?;

    let number = task.header().number();
    for (target, via) in &offer.watches {
        system.watch(number, target, *via);
    }
    // The subscriptions name the actor's old reference, which publishers follow to the new place.
    // So the publishers need not be told.
    for (board, fields) in &offer.subscriptions {
        if let Err(error) = system.process().post_item(number, *board, fields.clone()) {
            tell_to_decide(&task);
            return Err(error.into());
        }
    }
    Ok(task)
}

/// Has a copy decide with no word from its old system.
pub(super) fn tell_to_decide(copy: &Arc<dyn Task>) {
    copy.notify(ActorEvent::system(SystemMessage::Decide(None), SenderInfo::default()));
}

fn runtime_state_from<A: Movable>(offer: &Offer) -> Outcome<RuntimeState<A>> {
    let mut state = RuntimeState {
        needs_init: false,
        is_new_to_node: false,
        traps_exits: offer.traps_exits,
        ..RuntimeState::new(Some(Codec::of()))
    };
    let arriving = Arriving { histories: offer.histories.clone(), alarms: offer.alarms.clone() };
    let extras = state.extras();
    extras.migration.phase = Phase::Unstarted { is_committed: false };
    extras.migration.arriving = arriving;
    extras.last_timer = offer.last_timer;
    for OfferedTimer { timer, delay, period, message } in &offer.timers {
        let message = message.as_ref().map(|message| from_packet(&message.packet())).transpose()?;
        let repeat = period.map(|period| Repeat { period, copy: copy_by_encoding });
        extras.timers.insert(*timer, PendingTimer { due: after(*delay), message, repeat });
    }
    Ok(state)
}

/// Copies a message whose type is not known here to be `Clone`.
fn copy_by_encoding<M: Payload>(message: &M) -> Option<M> {
    from_packet(&to_packet(message).ok()?).ok()
}

impl<A: Actor> Context<'_, A> {
    /// Handles the word to decide, which has `changes` if the old system has committed the move.
    pub(super) fn start_or_discard_copy(&mut self, changes: Option<WatchChanges>) {
        let Header { system, reference, .. } = &self.cell.header;
        let mut step = self.migration().phase.handle_decide(changes.is_some());
        loop {
            step = match step {
                CopyStep::Ignore => return,
                CopyStep::ReadEntry => {
                    let names_copy =
                        system.process().adopt_if_committed(reference, &system.endpoint);
                    self.migration().phase.handle_entry(names_copy)
                }
                CopyStep::ClaimEntry => {
                    system.process().claim_entry(reference, &system.endpoint);
                    self.migration().phase.handle_entry(true)
                }
                CopyStep::Start { is_broken } => {
                    if is_broken {
                        count_broken_move(system, reference);
                    }
                    return self.start_copy(changes.unwrap_or_default());
                }
                CopyStep::Discard => return self.stop(Reason::NotFound),
            };
        }
    }

    fn start_copy(&mut self, changes: WatchChanges) {
        let header = &self.cell.header;
        let Header { system, reference, .. } = header;
        for (target, via) in &changes.added {
            system.watch(header.number(), target, *via);
        }
        for (target, via) in &changes.removed {
            system.process().control().unwatch(header.number(), target, *via);
        }
        if system.domain.can_cross() {
            group::renew_subscriptions(system.process(), reference);
        }
        let arriving = std::mem::take(&mut self.migration().arriving);
        self.restore_histories_and_alarms(arriving);
        self.restore_postponed();

        self.state.is_new_to_node = true;
        let extras = self.state.extras();
        extras.ended_during_move =
            changes.ended.into_iter().map(|(worker, reason)| (worker.identity(), reason)).collect();
        for (&timer, pending) in &extras.timers {
            system.timers.set(system, pending.due, Reminder::Timer(header.number(), timer));
        }
    }

    fn restore_histories_and_alarms(&mut self, Arriving { histories, alarms }: Arriving) {
        let warn_on_error = |restored: crate::Result<()>| {
            if let Err(error) = restored {
                warn(format_args!("lost in a move: {error}"));
            }
        };
        for (group, length, keeps_latest) in histories {
            if keeps_latest {
                warn_on_error(self.keep_latest(&group));
            }
            if length > 0 {
                warn_on_error(self.keep_history(&group, length));
            }
        }
        for alarm in alarms {
            let alarm = Alarm { origin: self.reference().clone(), ..alarm };
            warn_on_error(alarm::raise(self.cell.header.system.process(), alarm));
        }
    }
}
