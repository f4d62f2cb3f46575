//! Moving an actor to another system.
//!
//! 1. The actor stops taking messages, and waits until its calls have ended and all that it sent has
//!    been received: what it sends from elsewhere must not overtake that.
//! 2. Its host sends an **offer** with its state. The other host makes a copy that does not run yet,
//!    and **accepts**.
//! 3. The source switches the actor's entry in the rendezvous. This is the commit. It then passes on
//!    the mailbox, and all that comes later.
//! 4. The source says **decide**, as it also does when it gives up. On that, or on the source's death,
//!    the copy looks at the entry, and starts or goes.
//! 5. The source has each sender change over, and tells the new host which are still **behind**. The
//!    new host's [gate](super::gate) holds back what comes from those directly. When none is left, the
//!    source forgets the actor, and the actor may move again.
//!
//! This file is what hosts say to each other. The actor's side is in [`journey`](super::journey), and
//! the source's side of the last step in [`departure`](super::departure).

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::cell::{Postmark, Signal};
use super::host::{Host, Resident};
use super::incoming::Incoming;
use super::payload::to_packet;
use super::post::{Post, link_to};
use super::spawn::Options;
use super::{Actor, Timer};
use crate::label::Role;
use crate::process::{Event, Process};
use crate::reference::Incarnation;
use crate::rendezvous::Board;

use crate::{Alarm, Packet, PayloadType, Priority, Reason, Reference, Via, cbor};

/// An actor whose state can be carried to another process. Its messages must be able to cross too.
///
/// `init` runs only where it was spawned, and `terminate` only where it ends.
pub trait Movable: Actor + Serialize + DeserializeOwned {
    /// What systems that may take it know it by.
    const KIND: &'static str;
}

pub(super) struct Codec<A> {
    pub(super) kind: &'static str,
    pub(super) save: fn(&A) -> Result<Vec<u8>, String>,
    pub(super) load: fn(&[u8]) -> Result<A, String>,
}

impl<A: Movable> Codec<A> {
    pub(super) fn of() -> &'static Self {
        &const {
            let save = |actor: &A| {
                let mut bytes = Vec::new();
                cbor::encode(actor, &mut bytes).map(|()| bytes)
            };
            Self { kind: A::KIND, save, load: cbor::decode }
        }
    }
}

/// What hosts say to each other, or to an actor's runtime.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Control {
    /// The actor has taken some more of your messages.
    Credit {
        actor: Reference,
    },
    /// To an actor, as a call.
    Move {
        destination: Reference,
        timeout: Duration,
    },
    Offer(Box<Offer>),
    /// To an actor: the copy for this attempt is there, or why not.
    Accept {
        attempt: u64,
        copy: Result<Reference, String>,
    },
    /// To a copy. There are no changes if the source has given up.
    Decide(Option<Changes>),
    /// To a system that may send to the actor with this number: change over, and answer with a marker.
    Left {
        actor: u64,
        to: Reference,
    },
    /// To its old host: nothing more of ours follows for the actor with this number.
    Marker {
        actor: u64,
    },
    /// To an actor at its new place: these plain workers and systems may still send to the old.
    Behind(Vec<Reference>),
    /// To an actor, as a call: answer once all before this is in its mailbox.
    Trace,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Offer {
    pub(super) actor: Reference,
    pub(super) attempt: u64,
    pub(super) kind: String,
    #[serde(with = "serde_bytes")]
    pub(super) state: Vec<u8>,
    pub(super) options: Options,
    pub(super) traps_exits: bool,
    pub(super) handled: u64,
    pub(super) last_timer: u64,
    pub(super) timers: Vec<OfferedTimer>,
    pub(super) watches: Vec<(Reference, Via)>,
    pub(super) subscriptions: Vec<(Board, Vec<String>)>,
    /// The groups for which it keeps a history, each with its length.
    pub(super) histories: Vec<(String, usize)>,
    pub(super) alarms: Vec<Alarm>,
}

/// What became of an actor's watches between the offer and the commit.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Changes {
    pub(super) added: Vec<(Reference, Via)>,
    pub(super) removed: Vec<(Reference, Via)>,
    pub(super) ended: Vec<(Reference, Reason)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct OfferedTimer {
    pub(super) timer: Timer,
    pub(super) delay: Duration,
    pub(super) period: Option<Duration>,
    pub(super) message: Option<OfferedPacket>,
}

/// A packet with no blobs.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct OfferedPacket {
    action: String,
    flag: i64,
    payload_type: Vec<u8>,
    payload: Vec<u8>,
}

impl OfferedPacket {
    pub(super) fn new(
        Packet { action, flag, payload, payload_type: declared, .. }: Packet,
    ) -> Self {
        let mut payload_type = Vec::new();
        PayloadType::write(declared.as_ref(), &mut payload_type);
        Self { action, flag, payload_type, payload }
    }

    pub(super) fn packet(&self) -> Packet {
        Packet {
            flag: self.flag,
            payload_type: PayloadType::read(&self.payload_type).and_then(|(declared, _)| declared),
            ..Packet::new(&self.action, &self.payload[..])
        }
    }
}

impl Incoming {
    pub(super) fn take_control(
        &mut self,
        host: &Arc<Host>,
        to: u64,
        control: Control,
        postmark: Postmark,
    ) {
        let system = link_to(postmark.from.as_ref().expect("it came by a ring"));
        match (control, host.resident(to)) {
            (Control::Credit { actor }, _) => host.take_credit(&actor),
            (Control::Left { actor, to }, _) => {
                let Post { lines, routes, .. } = &mut *host.post.lock();
                routes.change_over(
                    host,
                    Incarnation { worker: actor, ..system.incarnation() },
                    &to,
                );
                // If the old host is gone, the new one hears of that.
                let _ = lines.control(host, &system, &Control::Marker { actor });
            }
            (Control::Marker { actor }, _) => self.departures.note_marker(actor, &system),
            (Control::Behind(senders), _) => self.set_behind(host, to, senders),
            (Control::Trace, Some(Resident::Here(task))) => {
                postmark
                    .caller(host)
                    .inspect(|caller| host.reply(&task.core().reference, caller, ()));
            }
            (Control::Offer(offer), _) => {
                let arrival = host.kinds.lock().get(&*offer.kind).copied();
                let arrival = arrival.ok_or_else(|| {
                    format!("the destination has not registered the kind {:?}", offer.kind)
                });
                let copy = arrival.and_then(|arrive| {
                    check_name(host, &offer.actor, &postmark)?;
                    let arrived = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                        arrive(host, &offer)
                    }));
                    arrived
                        .unwrap_or_else(|_| Err("it panicked".into()))
                        .map_err(|error| format!("the destination cannot take it: {error}"))
                });
                if let Ok(task) = &copy {
                    self.open_gate(host, task.core().number(), system);
                }
                let copy = copy.map(|task| task.core().reference.clone());

                let (from, host, needs_bridge) = (
                    copy.as_ref().unwrap_or(host.reference()).clone(),
                    host.clone(),
                    !offer.subscriptions.is_empty(),
                );
                let (process, can_cross) =
                    (host.domain.membership.process.clone(), host.domain.can_cross());
                let accept = move |_: &Process| {
                    let accept = Control::Accept { attempt: offer.attempt, copy };
                    let _ =
                        host.post.lock().lines.control_from(&host, &from, &offer.actor, &accept);
                };
                // Other hosts must have the copy's subscriptions before they lose the original's.
                if needs_bridge && can_cross {
                    process.after_bridge(accept)
                } else {
                    accept(&process)
                }
            }
            (control, resident) => {
                if let Control::Decide(None) = control {
                    self.set_behind(host, to, Vec::new());
                }
                let signal = Signal::Control(Box::new((control, postmark)));
                let unheard = match resident {
                    Some(Resident::Here(task)) => task.signal(signal),
                    _ => Some(signal),
                };
                if let Some(signal) = unheard {
                    drop(host.post.lock());
                    host.pass_signal_on(to, signal);
                }
            }
        }
    }
}

/// A bridge takes the name off a sender that it does not export.
pub(super) fn is_exported(actor: &Reference, postmark: &Postmark) -> bool {
    postmark.from.as_ref().is_none_or(|from| from != actor || from.address() == actor.address())
}

pub(super) const NOT_EXPORTED: &str = "its name must be exported by the bridges of both hosts";

/// Once the move is committed, it would be too late to find that the name cannot follow.
fn check_name(host: &Host, actor: &Reference, postmark: &Postmark) -> Result<(), String> {
    match host.process().rendezvous.find(&actor.label().0) {
        _ if !is_exported(actor, postmark) => Err(NOT_EXPORTED.into()),
        Ok(holder) if holder != *actor => {
            Err("another worker has its name at the destination".into())
        }
        _ => Ok(()),
    }
}

impl Host {
    /// Sees to a signal for an actor that has moved or ended.
    pub(super) fn pass_signal_on(&self, actor: u64, signal: Signal) {
        match (signal, self.moved_to(actor)) {
            (Signal::Next(key), _) => drop(self.mailbox.post(Event::Resume { key })),
            // Our own shutdown does not concern one that has left.
            (Signal::Ending(ending), _)
                if ending.worker == *self.reference() && self.registry.lock().is_closed => {}
            (Signal::Ending(ending), Some(moved)) if ending.via == Via::Request => {
                self.process().request_exit(&ending.worker, &moved, ending.reason);
            }
            (Signal::Control(control), moved) => match (*control, moved) {
                ((Control::Accept { copy: Ok(copy), .. }, _), _) => {
                    _ = self.control(&copy, &Control::Decide(None));
                }
                ((order @ (Control::Move { .. } | Control::Trace), postmark), Some(moved)) => {
                    let _ = to_packet(&order).map(|packet| {
                        self.pass_on(&moved, Role::Control, &postmark, Priority::Normal, &packet)
                    });
                }
                _ => {}
            },
            _ => {}
        }
    }

    pub(super) fn moved_to(&self, actor: u64) -> Option<Reference> {
        match self.resident(actor) {
            Some(Resident::Moved(to)) => Some(to),
            _ => self.process().moved_to(actor),
        }
    }
}
