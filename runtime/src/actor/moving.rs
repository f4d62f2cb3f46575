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
//!
//! This file is the hosts' side; the actor's is in [`journey`](super::journey). Senders then change
//! over as [`routes`](super::routes) describes.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::cell::{Postmark, Signal};
use super::host::{Host, Resident};
use super::incoming::Incoming;
use super::payload::to_packet;
use super::post::link_to;
use super::spawn::Options;
use super::{Actor, Timer};
use crate::label::Role;
use crate::process::Event;
use crate::{Priority, Reason, Reference, Via, cbor};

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
    /// To a copy.
    Decide(Changes),
    /// To an actor, the old way: nothing more of ours follows.
    Marker {
        actor: Reference,
    },
    /// In place of a marker: answer once all from the old host, which has ended, has been read.
    Await {
        actor: Reference,
        old_host: Reference,
    },
    /// The answer to either.
    Switch {
        actor: Reference,
    },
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
    /// The action, flag and payload.
    pub(super) message: Option<(String, i64, Vec<u8>)>,
}

/// What is to be done once a host has ended.
pub(super) enum Expected {
    /// Tell that system to switch its route to this actor.
    Switch { system: Reference, actor: Reference },
    /// Have the copy with this number decide.
    Decision(u64),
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
            (Control::Switch { actor }, _) => host.finish_switch(&actor),
            (Control::Await { actor, old_host }, _) => {
                self.expect(host, old_host, Expected::Switch { system, actor })
            }
            (Control::Offer(offer), _) => {
                let arrival = host.kinds.lock().get(&*offer.kind).copied();
                let arrival = arrival.ok_or_else(|| {
                    format!("the destination has not registered the kind {:?}", offer.kind)
                });
                let copy = arrival.and_then(|arrive| {
                    let arrived = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                        arrive(host, &offer)
                    }));
                    arrived
                        .unwrap_or_else(|_| Err("it panicked".into()))
                        .map_err(|error| format!("the destination cannot take it: {error}"))
                });
                if let Ok(task) = &copy {
                    self.came_from.retain(|&actor, _| host.task(actor).is_some());
                    self.came_from.insert(task.core().number(), system.clone());
                    self.expect(host, system, Expected::Decision(task.core().number()));
                }
                let copy = copy.map(|task| task.core().reference.clone());
                host.control(&offer.actor, &Control::Accept { attempt: offer.attempt, copy });
            }
            // It has come as far as the place that the sender is switching to.
            (Control::Marker { actor }, _)
                if host.is_own(&actor) && actor.incarnation().worker == to =>
            {
                host.control(&system, &Control::Switch { actor });
            }
            (Control::Marker { actor }, resident) => {
                // If the actor is just leaving, this waits until its mailbox has been passed on.
                drop((resident, host.post.lock()));
                match host.resident(to) {
                    Some(Resident::Moved(moved))
                        if host.pass_on(
                            &moved,
                            Role::Control,
                            &postmark,
                            Priority::Normal,
                            self.packet(),
                        ) => {}
                    _ => host.control(&system, &Control::Switch { actor }),
                }
            }
            (control, resident) => {
                if let Control::Decide(_) = control {
                    self.expected.retain(|(_, expected)| !matches!(expected, Expected::Decision(copy) if *copy == to));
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

    fn expect(&mut self, host: &Host, other: Reference, expected: Expected) {
        host.monitor(&other);
        self.expected.push((other, expected));
    }

    pub(super) fn host_has_ended(&mut self, host: &Host, ended: &Reference) {
        self.came_from.retain(|_, old_host| old_host != ended);
        for (_, expected) in self.expected.extract_if(.., |(other, _)| other == ended) {
            match expected {
                Expected::Switch { system, actor } => {
                    host.control(&system, &Control::Switch { actor })
                }
                Expected::Decision(copy) => {
                    let decide =
                        Box::new((Control::Decide(Changes::default()), Postmark::default()));
                    host.task(copy).map(|task| task.signal(Signal::Control(decide)));
                }
            }
        }
    }
}

impl Host {
    /// Sees to a signal for an actor that has moved or ended.
    pub(super) fn pass_signal_on(&self, actor: u64, signal: Signal) {
        match (signal, self.resident(actor)) {
            (Signal::Ending(ending), Some(Resident::Moved(moved)))
                if ending.via == Via::Request =>
            {
                self.process().request_exit(&ending.worker, &moved, ending.reason);
            }
            (Signal::Control(control), resident) => match (*control, resident) {
                ((Control::Accept { copy: Ok(copy), .. }, _), _) => {
                    self.control(&copy, &Control::Decide(Changes::default()))
                }
                ((order @ Control::Move { .. }, postmark), Some(Resident::Moved(moved))) => {
                    let postmark = Postmark {
                        from: postmark.from.or(Some(self.reference().clone())),
                        ..postmark
                    };
                    let _ = to_packet(&order).map(|packet| {
                        self.pass_on(&moved, Role::Control, &postmark, Priority::Normal, &packet)
                    });
                }
                _ => {}
            },
            _ => {}
        }
    }

    /// Passes nothing more on to an actor that has ended.
    pub(super) fn forget_moved(&self, actor: &Reference) {
        let is_it = |_: &u64, resident: &mut Resident| matches!(resident, Resident::Moved(moved) if moved == actor);
        let numbers: Vec<_> =
            self.registry.lock().residents.extract_if(is_it).map(|(number, _)| number).collect();
        numbers.into_iter().for_each(|guest| _ = self.mailbox.post(Event::Evict { guest }));
    }
}
