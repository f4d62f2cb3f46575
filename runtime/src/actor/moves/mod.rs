//! Moving an actor to another system.
//!
//! 1. The actor stops taking messages, and waits until its calls have ended and all that it sent has
//!    been received: what it sends from elsewhere must not overtake that.
//! 2. Its system sends an **offer** with its state. The other system makes a copy that does not run yet,
//!    and **accepts**.
//! 3. The source switches the actor's entry in the rendezvous. This is the commit. It then passes on
//!    the mailbox, and all that comes later.
//! 4. The source says **decide**, as it also does when it gives up. On that, or on the source's death,
//!    the copy looks at the entry, and starts or goes.
//! 5. The source has each sender change over, and tells the new system which are still **behind**. The
//!    new system's [gate](self::gate) holds back what comes from those directly. When none is left, the
//!    source forgets the actor, and the actor may move again.
//!
//! This file handles what systems [say to each other](crate::actor::mail::control). The actor's side is in [`migration`](self::migration), and
//! the source's side of the last step in [`departure`](self::departure).

pub(super) mod departure;
pub(super) mod gate;
pub(super) mod migration;

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::actor::Actor;
use crate::actor::cell::{SenderInfo, Signal};
use crate::actor::incoming::Incoming;
use crate::actor::mail::control::Control;
use crate::actor::mail::payload::to_packet;
use crate::actor::mail::post::{Post, link_to};
use crate::actor::system_state::{Resident, SystemState};
use crate::hosts::after_bridge;
use crate::message::label::Role;
use crate::service::{Event, Process};
use crate::types::cbor;
use crate::types::reference::Incarnation;
use crate::{Priority, Reference, Via};

/// An actor whose state can be carried to another process. Its messages must be able to cross too.
///
/// `init` runs only where it was spawned, and `terminate` only where it ends.
pub trait Movable: Actor + Serialize + DeserializeOwned {
    /// What systems that may take it know it by.
    const KIND: &'static str;
}

pub(crate) struct Codec<A> {
    pub(crate) kind: &'static str,
    pub(crate) save: fn(&A) -> Result<Vec<u8>, String>,
    pub(crate) load: fn(&[u8]) -> Result<A, String>,
}

impl<A: Movable> Codec<A> {
    pub(crate) fn of() -> &'static Self {
        &const {
            let save = |actor: &A| {
                let mut bytes = Vec::new();
                cbor::encode(actor, &mut bytes).map(|()| bytes)
            };
            Self { kind: A::KIND, save, load: cbor::decode }
        }
    }
}

impl Incoming {
    pub(crate) fn take_control(
        &mut self,
        system: &Arc<SystemState>,
        to: u64,
        control: Control,
        sender_info: SenderInfo,
    ) {
        let other = link_to(sender_info.from.as_ref().expect("it came by a ring"));
        match (control, system.resident(to)) {
            (Control::Credit { actor }, _) => system.take_credit(&actor),
            (Control::Left { actor, to }, _) => {
                let Post { lines, routes, .. } = &mut *system.post.lock();
                routes.change_over(
                    system,
                    Incarnation { worker: actor, ..other.incarnation() },
                    &to,
                );
                // If the old system is gone, the new one hears of that.
                let _ = lines.control(system, &other, &Control::Marker { actor });
            }
            (Control::Marker { actor }, _) => self.departures.note_marker(actor, &other),
            (Control::Behind(senders), _) => self.set_behind(system, to, senders),
            (Control::Trace, Some(Resident::Here(task))) => {
                if let Some(caller) = sender_info.caller(system) {
                    system.reply(&task.core().reference, &caller, ());
                }
            }
            (Control::Offer(offer), _) => {
                let arrival = system.kinds.lock().get(&*offer.kind).copied();
                let arrival = arrival.ok_or_else(|| {
                    format!("the destination has not registered the kind {:?}", offer.kind)
                });
                let copy = arrival.and_then(|arrive| {
                    check_name(system, &offer.actor, &sender_info)?;
                    let arrived = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                        arrive(system, &offer)
                    }));
                    arrived
                        .unwrap_or_else(|_| Err("it panicked".into()))
                        .map_err(|error| format!("the destination cannot take it: {error}"))
                });
                if let Ok(task) = &copy {
                    self.open_gate(system, task.core().number(), other);
                }
                let copy = copy.map(|task| task.core().reference.clone());

                let (from, system, needs_bridge) = (
                    copy.as_ref().unwrap_or(system.reference()).clone(),
                    system.clone(),
                    !offer.subscriptions.is_empty(),
                );
                let (process, can_cross) =
                    (system.domain.membership.process.clone(), system.domain.can_cross());
                let accept = move |_: &Process| {
                    let accept = Control::Accept { attempt: offer.attempt, copy };
                    let _ = system.post.lock().lines.control_from(
                        &system,
                        &from,
                        &offer.actor,
                        &accept,
                    );
                };
                // Other hosts must have the copy's subscriptions before they lose the original's.
                if needs_bridge && can_cross {
                    after_bridge(&process, accept)
                } else {
                    accept(&process)
                }
            }
            (control, resident) => {
                if let Control::Decide(None) = control {
                    self.set_behind(system, to, Vec::new());
                }
                let signal = Signal::Control(Box::new((control, sender_info)));
                let unheard = match resident {
                    Some(Resident::Here(task)) => task.signal(signal),
                    _ => Some(signal),
                };
                if let Some(signal) = unheard {
                    drop(system.post.lock());
                    system.pass_signal_on(to, signal);
                }
            }
        }
    }
}

/// A bridge takes the name off a sender that it does not export.
pub(crate) fn is_exported(actor: &Reference, sender_info: &SenderInfo) -> bool {
    sender_info.from.as_ref().is_none_or(|from| from != actor || from.address() == actor.address())
}

pub(crate) const NOT_EXPORTED: &str = "its name must be exported by the bridges of both hosts";

/// Once the move is committed, it would be too late to find that the name cannot follow.
fn check_name(
    system: &SystemState,
    actor: &Reference,
    sender_info: &SenderInfo,
) -> Result<(), String> {
    match system.process().rendezvous.find(&actor.entry_name()) {
        _ if !is_exported(actor, sender_info) => Err(NOT_EXPORTED.into()),
        Ok(holder) if holder != *actor => {
            Err("another worker has its name at the destination".into())
        }
        _ => Ok(()),
    }
}

impl SystemState {
    /// Sees to a signal for an actor that has moved or ended.
    pub(crate) fn pass_signal_on(&self, actor: u64, signal: Signal) {
        match (signal, self.moved_to(actor)) {
            (Signal::Next(key), _) => drop(self.endpoint.post(Event::Resume { key })),
            // Our own shutdown does not concern one that has left.
            (Signal::Ending(ending), _)
                if ending.worker == *self.reference() && self.registry.lock().is_closed => {}
            (Signal::Ending(ending), Some(moved)) if ending.via == Via::Request => {
                self.process().control().request_exit(&ending.worker, &moved, ending.reason);
            }
            (Signal::Control(control), moved) => match (*control, moved) {
                ((Control::Accept { copy: Ok(copy), .. }, _), _) => {
                    _ = self.control(&copy, &Control::Decide(None));
                }
                ((order @ (Control::Move { .. } | Control::Trace), sender_info), Some(moved)) => {
                    let _ = to_packet(&order).map(|packet| {
                        self.pass_on(&moved, Role::Control, &sender_info, Priority::Normal, &packet)
                    });
                }
                _ => {}
            },
            _ => {}
        }
    }

    pub(crate) fn moved_to(&self, actor: u64) -> Option<Reference> {
        match self.resident(actor) {
            Some(Resident::Moved(to)) => Some(to),
            _ => self.process().control().moved_to(actor),
        }
    }
}
