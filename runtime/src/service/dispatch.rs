//! What each record from a peer does.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use nearwire_shm::Segment;
use nearwire_shm::doorbell::{self, Button};

use super::{Peer, Process};
use crate::Reference;
use crate::control::{End, Record, RingOffer};
use crate::types::warn;

impl Process {
    /// Fails, with the cause, if the connection is of no further use.
    pub(super) fn dispatch(
        &self,
        peer: &Arc<Peer>,
        record: Record,
        fd: Option<Arc<OwnedFd>>,
    ) -> Result<(), Box<str>> {
        if record.has_descriptor() && fd.is_none() {
            return Err("it sent a record without its descriptor".into());
        }
        for layer in self.layers().iter() {
            if layer.take_record(self, peer, &record, fd.as_ref())? {
                return Ok(());
            }
        }
        let fd = || fd.expect("a record that needs a descriptor has one");
        match record {
            // Only a layer that takes the offers itself can forward a ring to another receiver.
            Record::Ring(offer) => {
                self.adopt(peer, RingOffer { receiver: None, ..offer }, &fd())?
            }
            Record::Shared { shared, part } => {
                peer.shared_rings.lock().add_part(shared, part, &fd())?
            }
            Record::SharedOffered { shared } => peer.shared_rings.lock().end_offers(shared),
            Record::Retire { ring, broken } => {
                if let Some(source) = peer.take_source(ring) {
                    source.finish(broken.as_deref().map(quote));
                }
            }
            Record::Wake { worker, bit, wants_descriptor } => {
                self.ring_doorbell(peer, worker, bit, wants_descriptor)
            }

            Record::Moved { ring, to } => divert(peer, ring, to),
            Record::Closed { ring, taken, broken: None } => {
                self.end_ring(peer, ring, End::Closed, Some(taken))
            }
            Record::Closed { ring, broken: Some(cause), .. } => {
                self.end_ring(peer, ring, End::Broken(quote(&cause)), None);
            }
            Record::Died { ring, taken } => self.end_ring(peer, ring, End::Died, Some(taken)),
            Record::Room { ring } => {
                if let Some(outlet) = peer.outlet(ring) {
                    outlet.sender.wake_outbox();
                    if let Some(on_room) = &outlet.on_room {
                        on_room();
                    }
                }
            }
            Record::Measuring { ring, is_on } => {
                if let Some(outlet) = peer.outlet(ring) {
                    outlet.set_measured(is_on);
                }
            }
            Record::Doorbell { worker } => take_doorbell(peer, worker, &fd()),
            Record::Descriptor { worker } => {
                if let Some(bell) = peer.bell(worker) {
                    bell.descriptor.get_or_init(fd);
                }
            }

            Record::Signal { worker, signal } => {
                self.control().take_signal(peer.process_id().unwrap_or(self.id), worker, signal);
            }
            Record::Changed { board, ticket } => {
                self.note_change(board);
                if ticket != 0 {
                    peer.post(Record::Noted { ticket }, None);
                }
            }
            Record::Sync { ticket } => peer.post(Record::Noted { ticket }, None),
            Record::Noted { ticket } => self.take_noted(ticket),

            Record::Taken { count } => {
                peer.with_wire(|wire| wire.taken(count));
                if let Some(other) = peer.process_id() {
                    self.note_room_in_socket(other, count);
                }
            }
            Record::Dying => peer.note_dying(),
            Record::Refuse { cause } => return Err(quote(&cause)),
            // These are for layers that this process does not have.
            Record::Blob(_) | Record::Inspect | Record::Report { .. } | Record::MeasureDelays => {}
        }
        Ok(())
    }

    fn ring_doorbell(&self, peer: &Arc<Peer>, worker: u64, bit: u16, wants_descriptor: bool) {
        let Some(receiver) = self.inbox_of(worker, false) else {
            return;
        };
        receiver.ring(bit);
        if let (Some(descriptor), true) = (receiver.descriptor.get(), wants_descriptor) {
            peer.post(Record::Descriptor { worker }, Some(descriptor.clone()));
        }
    }

    fn end_ring(&self, peer: &Peer, ring: u64, end: End, taken: Option<u64>) {
        // The peer keeps a broken ring's outlet, so that its death frees the ring even in an idle outbox.
        let outlet =
            if let End::Broken(_) = end { peer.outlet(ring) } else { peer.take_outlet(ring) };
        if let Some(outlet) = outlet {
            outlet.finish(end);
        }
        for layer in self.layers().iter() {
            layer.ring_closed(peer, ring, taken);
        }
    }
}

fn divert(peer: &Peer, ring: u64, to: Reference) {
    let Some(outlet) = peer.outlet(ring) else {
        return;
    };
    match &outlet.sender.proxy {
        Some(proxy) => proxy.note_move(to),
        None => outlet.divert(to),
    }
}

fn take_doorbell(peer: &Peer, worker: u64, segment: &OwnedFd) {
    let Some(bell) = peer.bell(worker) else {
        return;
    };
    match open_button(segment) {
        Ok(button) => drop(bell.button.set(button)),
        Err(error) => warn(format_args!("waking a receiver by its socket: {error}")),
    }
}

fn open_button(segment: &OwnedFd) -> Result<Button, nearwire_shm::Error> {
    Ok(Button::open(Segment::open(segment.as_fd(), doorbell::SEGMENT_BYTES)?)?)
}

/// Escapes a cause that the peer gave.
fn quote(cause: &str) -> Box<str> {
    format!("the other side says of this one: {cause:?}").into()
}
