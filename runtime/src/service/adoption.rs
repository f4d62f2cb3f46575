//! Mapping a ring that a peer has offered, and handing it to its inbox.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use nearwire_shm::Segment;
use nearwire_shm::ring::{Reader, shared};

use super::lossy::{LossyReader, TOKEN_RING_BYTES};
use super::peer::Source;
use super::unread_rings::RingCount;
use super::{Endpoint, Event, Inlet, Opening, Peer, Process, Trouble, meter};
use crate::Error;
use crate::control::{Form, Record, RingOffer};

/// The reading end of a ring, and of the lossy ring behind it if it has one.
type Readers = (Reader, Option<Box<LossyReader>>);

impl Process {
    /// Hands a ring to its inbox, which is to forward it if the offer names a receiver.
    ///
    /// A ring that cannot be opened is broken, and no other. An error is why the connection is of no further use.
    pub(crate) fn adopt(
        &self,
        peer: &Arc<Peer>,
        offer: RingOffer,
        segment: &OwnedFd,
    ) -> Result<(), &'static str> {
        let RingOffer { ring, worker, wants_doorbell, .. } = offer;
        let Some(inbox) = self.inbox_of(worker, true) else {
            peer.post(Record::Closed { ring, taken: 0, broken: None }, None);
            return Ok(());
        };
        let ring_bytes = offer.receiver.as_ref().unwrap_or(&inbox.reference).ring_bytes();
        let shared = offer.shared.map(|number| peer.shared_rings.lock().view(number)).transpose();
        let opened = shared.and_then(|shared| {
            open_readers(segment, offer.form, ring_bytes, shared).map_err(|error| error.to_string())
        });
        match opened {
            Ok(readers) => self.hand_to_inbox(peer, offer, &inbox, readers)?,
            Err(cause) => self.turn_down(peer, offer, &inbox, cause)?,
        }
        if wants_doorbell {
            peer.post(Record::Doorbell { worker }, Some(inbox.doorbell.clone()));
        }
        Ok(())
    }

    fn hand_to_inbox(
        &self,
        peer: &Arc<Peer>,
        offer: RingOffer,
        inbox: &Arc<Endpoint>,
        (reader, lossy): Readers,
    ) -> Result<(), &'static str> {
        let RingOffer { ring, worker: to, priority, sender, form, stream, receiver, .. } = offer;
        // Several `Process`es may share an inbox, so no two rings in this program may have one key.
        static KEYS: AtomicU64 = AtomicU64::new(1);
        // Relaxed: the numbers need only differ, and rise on one connection.
        let key = KEYS.fetch_add(1, Relaxed);
        let (follows, sent_before, depth) = match form {
            Form::Usual => (None, 0, 0),
            Form::NextRing(next) => (peer.key_of(next.after_ring), next.sent, 0),
            Form::Lossy(depth) => (None, 0, depth),
        };
        let count = RingCount::new(self, to);
        let source = Source {
            count: Arc::downgrade(&count),
            key,
            receiver: inbox.clone(),
            probe: reader.probe(),
            tells_of_outage: offer.tells_of_outage,
        };
        if !peer.add_source(ring, source) {
            return Err("it gave two rings one number");
        }
        self.ask_for_times(peer, Some(ring));
        let end = meter::Side::Reading { from: sender.clone(), to };
        let metered =
            self.meters.add((reader.gauge(), end, inbox.clone()), stream, sent_before, depth);
        let opening = receiver.map(|receiver| {
            Box::new(Opening {
                flow: key,
                sender: sender.clone(),
                receiver,
                priority,
                stream,
                depth,
                sent_before,
            })
        });
        let inlet = Inlet {
            metered,
            _count: count,
            peer: peer.clone(),
            ring,
            receiver: Arc::downgrade(inbox),
            key,
            flow: key,
            diverted_to: OnceLock::new(),
            to,
            stream,
            sender,
            priority,
            peer_data: peer.data()?,
            follows,
            taken: sent_before,
            opening,
            is_settled: false,
            is_measured: false,
            wants_send_times: inbox.reference.ring().send_times,
        };
        let gauge = reader.gauge();
        inbox.post(Event::Ring(inlet.into(), reader.into(), lossy));
        // Only now, so that the first message need not wait. Without this, pages come one by one.
        let _ = gauge.populate();
        Ok(())
    }

    fn turn_down(
        &self,
        peer: &Arc<Peer>,
        offer: RingOffer,
        inbox: &Endpoint,
        cause: String,
    ) -> Result<(), &'static str> {
        if !peer.count_bad_offer() {
            return Err("too many of its rings were unusable");
        }
        peer.post(Record::Closed { ring: offer.ring, taken: 0, broken: Some(cause.clone()) }, None);
        let notice = Error::Broken { peer: offer.sender, cause: cause.into(), progress: None };
        self.report(&inbox.reference, Trouble::BrokenLink, format_args!("{notice}"));
        inbox.post(Event::Notice(notice));
        Ok(())
    }
}

fn open_readers(
    fd: &OwnedFd,
    form: Form,
    ring_bytes: usize,
    shared: Option<Arc<shared::View>>,
) -> Result<Readers, nearwire_shm::Error> {
    let mut segment = Segment::open_lazily(fd.as_fd(), form.segment_bytes(ring_bytes))?;
    let lossy = match form.lossy_layout(ring_bytes) {
        Some(layout) => Some(LossyReader::open(segment.split_off(TOKEN_RING_BYTES), layout)?),
        None if form.has_table() => {
            Some(LossyReader::open_table(segment.split_off(TOKEN_RING_BYTES))?)
        }
        None => None,
    };
    Ok((Reader::open(segment, shared)?, lossy))
}
