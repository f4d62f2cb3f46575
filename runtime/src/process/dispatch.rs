//! What each record from a peer does.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use nearwire_shm::Segment;
use nearwire_shm::doorbell::{self, Button};
use nearwire_shm::ring::{Reader, shared};

use super::crossing::{Note, Opening};
use super::peer::Source;
use super::record::{Form, Record};
use super::{End, Event, Inlet, Mailbox, Peer, Process, Trouble, warn};
use crate::inspect::meter;
use crate::lossy::{TOKEN_RING_BYTES, Taker};
use crate::reference::Incarnation;
use crate::{Error, Priority, Reference};

impl Process {
    /// Fails, with the cause, if the connection is of no further use.
    pub(super) fn dispatch(
        &self,
        peer: &Arc<Peer>,
        record: Record,
        fd: Option<Arc<OwnedFd>>,
    ) -> Result<(), Box<str>> {
        let fd = fd.ok_or("it sent a record without its descriptor");
        match record {
            Record::Ring {
                ring,
                worker,
                priority,
                sender,
                wants_doorbell,
                form,
                shared,
                stream,
                receiver: remote,
            } => {
                let segment = fd?;
                let remote = remote.filter(|_| self.is_stand_in());
                if self.is_stand_in() && remote.is_none() {
                    return Err("it did not name the receiver of a ring to another host".into());
                }
                let Some(receiver) = self.inbox_of(worker, true) else {
                    peer.post(Record::Closed { ring, taken: 0, broken: None }, None);
                    return Ok(());
                };
                let ring_bytes = remote.as_ref().unwrap_or(&receiver.reference).ring_bytes();
                let shared = shared.map(|number| peer.shared_rings.lock().view(number)).transpose();
                let opened = shared.and_then(|shared| {
                    open_reader(&segment, form, ring_bytes, shared)
                        .map_err(|error| error.to_string())
                });
                self.adopt(
                    peer,
                    (ring, worker, form, stream),
                    priority,
                    (sender, remote),
                    &receiver,
                    opened,
                )?;
                if wants_doorbell {
                    peer.post(Record::Doorbell { worker }, Some(receiver.doorbell.clone()));
                }
            }
            Record::Shared { shared, part } => {
                peer.shared_rings.lock().add_part(shared, part, &*fd?)?
            }
            Record::SharedOffered { shared } => peer.shared_rings.lock().end_offers(shared),
            Record::Retire { ring, broken } => {
                if let Some(source) = peer.take_source(ring) {
                    source.finish(broken.as_deref().map(quote));
                }
            }
            Record::Wake { worker, bit, wants_descriptor } => {
                if let Some(receiver) = self.inbox_of(worker, false) {
                    receiver.ring(bit);
                    if let Some(descriptor) = receiver.descriptor.get().filter(|_| wants_descriptor)
                    {
                        peer.post(Record::Descriptor { worker }, Some(descriptor.clone()));
                    }
                }
            }
            Record::Closed { ring, taken, broken: None } | Record::Died { ring, taken } => {
                if let Some(outlet) = peer.take_outlet(ring) {
                    outlet.finish(if matches!(record, Record::Died { .. }) {
                        End::Died
                    } else {
                        End::Closed
                    });
                }
                self.loans.close_ring(peer, ring, Some(taken));
            }
            Record::Closed { ring, broken: Some(cause), .. } => {
                // It stays, so that the peer's death frees the ring even in an idle outbox.
                if let Some(outlet) = peer.outlet(ring) {
                    outlet.finish(End::Broken(quote(&cause)));
                }
                self.loans.close_ring(peer, ring, None);
            }
            Record::Moved { ring, to } => match peer
                .outlet(ring)
                .map(|outlet| (outlet.sender.voice.as_ref().map(|it| it.1), outlet))
            {
                // Only the true sender can end it, behind what is on its way.
                Some((Some(feed), _)) => self.note(Note::Moved(feed, to)),
                Some((None, outlet)) => outlet.divert(to),
                None => {}
            },
            Record::Dying => peer.set_remote(false),
            Record::Sync { ticket } => {
                match peer.id.get().filter(|_| self.crossing.bridge.get().is_some()) {
                    Some(process) => {
                        self.note(Note::Sync { process: process.into_bytes(), ticket })
                    }
                    None => peer.post(Record::Noted { ticket }, None),
                }
            }
            Record::Room { ring } => {
                if let Some(outlet) = peer.outlet(ring) {
                    outlet.sender.wake_outbox();
                }
            }
            Record::Doorbell { worker } => {
                let segment = fd?;
                if let Some(bell) = peer.bell(worker) {
                    match open_button(&segment) {
                        Ok(button) => drop(bell.button.set(button)),
                        Err(error) => {
                            warn(format_args!("waking a receiver by its socket: {error}"))
                        }
                    }
                }
            }
            Record::Descriptor { worker } => {
                let descriptor = fd?;
                if let Some(bell) = peer.bell(worker) {
                    bell.descriptor.get_or_init(|| descriptor);
                }
            }
            Record::Region { region, outline } => peer.debts()?.add_region(region, outline)?,
            Record::Part { region } => peer.debts()?.add_part(region, fd?)?,
            Record::Forget { region } => peer.debts()?.forget(region),
            Record::Ledger { number } => peer.debts()?.add_ledger(number, fd?)?,
            Record::Recall { hops } => self.loans.pass_recall(hops),
            Record::Returned => self.loans.reap(),
            Record::Watch { worker }
            | Record::Link { worker, .. }
            | Record::Exit { worker, .. } => {
                if self.is_stand_in() {
                    self.relay_signal(peer, worker, record)
                } else {
                    self.take_signal(peer, worker, record)
                }
            }
            Record::Down { worker, reason } => {
                let process = peer.id.get().copied().unwrap_or(self.id);
                self.tell_watchers(Incarnation { process, worker }, reason);
            }
            Record::Changed { word, ticket } => {
                self.note_change(word.into());
                if ticket != 0 {
                    peer.post(Record::Noted { ticket }, None);
                }
            }
            Record::Noted { ticket } => self.take_noted(ticket),
            Record::Inspect => self.answer_inspection(peer),
            Record::Report { .. } => self.take_report(peer, fd.ok().as_deref()),
            Record::Taken { count } => drop(peer.with_wire(|wire| wire.taken(count))),
            Record::Refuse { cause } => return Err(quote(&cause)),
        }
        Ok(())
    }

    fn inbox_of(&self, worker: u64, gets_ring: bool) -> Option<Arc<Mailbox>> {
        if self.is_stand_in() {
            return self.crossing.bridge.get().cloned();
        }
        self.mailbox(worker).or_else(|| Some(self.find_guest(worker, gets_ring)?.0))
    }

    /// Hands a ring to its inbox. One that could not be opened is broken, and no other.
    fn adopt(
        &self,
        peer: &Arc<Peer>,
        (ring, to, form, stream): (u64, u64, Form, u32),
        priority: Priority,
        (sender, remote): (Reference, Option<Reference>),
        receiver: &Arc<Mailbox>,
        opened: Result<(Reader, Option<Box<Taker>>), String>,
    ) -> Result<(), &'static str> {
        let sequel = if let Form::Sequel(sequel) = form { Some(sequel) } else { None };
        match opened {
            Ok((reader, lossy)) => {
                // Stand-ins share an inbox, so no two rings in this program may have one key.
                static KEYS: AtomicU64 = AtomicU64::new(1);
                // Relaxed: the numbers need only differ, and rise on one connection.
                let (key, taken) =
                    (KEYS.fetch_add(1, Relaxed), sequel.map_or(0, |sequel| sequel.sent));
                let depth = if let Form::Lossy(depth) = form { depth } else { 0 };
                let opening = remote.map(|receiver| {
                    Box::new(Opening {
                        ring: key,
                        sender: sender.clone(),
                        receiver,
                        priority,
                        stream,
                        depth,
                        sent_before: taken,
                    })
                });
                let is_published = stream != 0;
                let source =
                    Source { key, receiver: receiver.clone(), probe: reader.probe(), is_published };
                if !peer.add_source(ring, source) {
                    return Err("it gave two rings one number");
                }
                let end = meter::End::Reading { from: sender.clone(), to };
                let metered = self.survey.meters.add(
                    (reader.gauge(), end, receiver.clone()),
                    stream,
                    taken,
                    depth,
                );
                let inlet = Inlet {
                    metered,
                    peer: peer.clone(),
                    ring,
                    receiver: Arc::downgrade(receiver),
                    key,
                    flow: key,
                    diverted_to: OnceLock::new(),
                    to,
                    stream,
                    sender,
                    priority,
                    debts: peer.debts()?,
                    follows: sequel.and_then(|sequel| peer.key_of(sequel.after_ring)),
                    taken,
                    opening,
                    is_settled: false,
                };
                let gauge = reader.gauge();
                receiver.post(Event::Ring(inlet.into(), reader.into(), lossy));
                // Only now, so that the first message need not wait. Without it, pages come one by one.
                let _ = gauge.populate();
            }
            Err(_) if !peer.count_bad_offer() => return Err("too many of its rings were unusable"),
            Err(cause) => {
                peer.post(Record::Closed { ring, taken: 0, broken: Some(cause.clone()) }, None);
                let notice = Error::Broken { peer: sender, cause: cause.into(), progress: None };
                self.report(&receiver.reference, Trouble::BrokenLink, format_args!("{notice}"));
                receiver.post(Event::Notice(notice));
            }
        }
        Ok(())
    }
}

fn open_reader(
    fd: &OwnedFd,
    form: Form,
    ring_bytes: usize,
    shared: Option<Arc<shared::View>>,
) -> Result<(Reader, Option<Box<Taker>>), nearwire_shm::Error> {
    let mut segment = Segment::open_lazily(fd.as_fd(), form.segment_bytes(ring_bytes))?;
    let taker = match form.lossy_layout(ring_bytes) {
        Some(layout) => Some(Taker::open(segment.split_off(TOKEN_RING_BYTES), layout)?),
        None => None,
    };
    Ok((Reader::open(segment, shared)?, taker))
}

fn open_button(segment: &OwnedFd) -> Result<Button, nearwire_shm::Error> {
    Ok(Button::open(Segment::open(segment.as_fd(), doorbell::SEGMENT_BYTES)?)?)
}

/// Escapes a cause that the peer gave.
fn quote(cause: &str) -> Box<str> {
    format!("the other side says of this one: {cause:?}").into()
}
