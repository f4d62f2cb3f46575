//! Making a ring, and offering it to its receiver.

use std::sync::Arc;

use nearwire_shm::Segment;
use nearwire_shm::biased::{Visit, Visitor};
use nearwire_shm::ring::{Writer, shared};

use super::latest::TableWriter;
use super::link::{Rings, Unsent};
use super::lossy::LossyWriter;
use super::ring::Ring;
use crate::control::{Form, NextRing};
use crate::service::lossy::TOKEN_RING_BYTES;
use crate::service::lossy_types::DESCRIPTION_RING_BYTES;
use crate::service::meter;
use crate::service::{Offer, Process, Trouble};
use crate::types::reference::RingSpec;
use crate::{Error, Outbox, Priority, Reference, Result, Sender};

/// What a new ring is to be.
#[derive(Clone, Copy, Debug)]
pub(super) struct NewRing<'a> {
    pub(super) priority: Priority,
    /// The size that it may grow to.
    pub(super) bytes: usize,
    /// Whether it has that size from the start.
    pub(super) is_whole: bool,
    /// The shared ring that its reader is to join, and that ring's number. The reader's process must have it.
    pub(super) shared: Option<(&'a shared::Writer, u64)>,
}

impl Outbox {
    /// Makes a ring of the current link, which goes on from the one that is there, if one is. Returns false if it
    /// cannot be handed over just now. It leaves the link's rings held.
    pub(super) fn open_ring(&mut self, new: NewRing<'_>) -> Result<bool> {
        let (worker, link) = (&self.worker, self.links.current_mut());
        let process = worker.domain.membership.process()?;
        let Some(peer) = process.route(&link.receiver)? else {
            return Ok(false);
        };
        // A ring that waits for the socket would take up a descriptor meanwhile, for each link to a stopped process.
        if !peer.can_take_descriptor() {
            return Ok(false);
        }
        let on_end = on_end(process, link.rings.visitor(), self.options.on_end.clone());
        let rings = link.rings.hold();
        let form = match (&rings.by_priority[new.priority as usize], link.depth) {
            (Some(before), _) => Form::NextRing(NextRing {
                after_ring: before.outlet.ring,
                sent: before.sent,
                bytes: new.bytes,
            }),
            (None, Some(depth)) => Form::Lossy(depth),
            (None, None) => Form::Usual,
        };
        if !matches!(form, Form::NextRing(_))
            && process.rendezvous.is_full(link.receiver.incarnation())
        {
            return Ok(false);
        }
        let mut unsent = match rings.unsent.take() {
            Some(unsent) if unsent.form == form => unsent,
            _ => create(&link.receiver, form, new.bytes)?,
        };
        if new.is_whole {
            unsent.writer.allocate_all().map_err(|error| Error::segment("making a ring", error))?;
        }
        if let Some(miss) = unsent.writer.segment().miss() {
            process.report(&worker.endpoint.reference, Trouble::Placement, format_args!("{miss}"));
        }

        let stream = self.options.stream;
        let offer = Offer {
            ring: process.next_number(),
            sender: worker.endpoint.clone(),
            receiver: link.receiver.clone(),
            priority: new.priority,
            segment: unsent.fd.clone(),
            form,
            shared: new.shared.map(|(_, number)| number),
            stream,
            tells_of_outage: stream != 0,
            on_end,
            on_room: self.options.on_room.clone(),
        };
        let Some(outlet) = peer.offer(offer)? else {
            rings.unsent = Some(unsent);
            return Ok(false);
        };

        let Unsent { writer, lossy, table, .. } = *unsent;
        let place = &mut rings.by_priority[new.priority as usize];
        let end = meter::Side::Writing {
            ring: outlet.ring,
            to: link.receiver.clone(),
            group: self.options.group.clone(),
        };
        let metered = process.meters.add(
            (writer.gauge(new.shared.map(|(shared, _)| shared)), end, worker.endpoint.clone()),
            stream,
            place.as_ref().map_or(0, |before| before.sent),
            link.depth.unwrap_or(0),
        );
        let mut ring = Ring::new(writer, outlet, metered, link.receiver.can_move());
        (ring.lossy, ring.table) = (lossy, table);
        if let Some(before) = place {
            ring.go_on_from(before);
        }
        *place = Some(ring);
        Ok(true)
    }
}

impl Sender<'_> {
    /// Whether the socket to the receiver's process could take a new ring now, or that process is gone.
    pub(crate) fn has_room_in_socket(&self) -> bool {
        match self.outbox.worker.domain.membership.process.route(self.receiver()) {
            Ok(Some(peer)) => peer.can_take_descriptor(),
            Ok(None) => false,
            Err(error) => error.is_gone(),
        }
    }
}

/// Makes a ring for `receiver` and drops it, to learn whether this process can. It is lossy if it has a `depth`.
pub(crate) fn try_making_ring(receiver: &Reference, depth: Option<u32>) -> Result<()> {
    create(receiver, depth.map_or(Form::Usual, Form::Lossy), receiver.ring_bytes()).map(drop)
}

fn create(receiver: &Reference, form: Form, bytes: usize) -> Result<Box<Unsent>> {
    let RingSpec { placement, huge_pages, .. } = receiver.ring();
    let layout = form.lossy_layout(bytes);
    let (label, size_bytes) = (c"nearwire-ring", form.segment_bytes(bytes));
    // A lossy ring's writer goes round all its slots, however slow the traffic.
    let created = if layout.is_some() {
        Segment::create_with_tail(label, size_bytes, DESCRIPTION_RING_BYTES, placement, huge_pages)
    } else {
        // Huge pages would have a table take its whole size at once.
        Segment::create_growing(label, size_bytes, placement, huge_pages && !form.has_table())
    };
    let (mut segment, fd) = created.map_err(|error| Error::segment("making a ring", error))?;
    let lossy = layout.map(|layout| LossyWriter::new(segment.split_off(TOKEN_RING_BYTES), layout));
    let table = form.has_table().then(|| TableWriter::new(segment.split_off(TOKEN_RING_BYTES)));
    let table = table.transpose().map_err(|error| Error::segment("making a ring", error))?;
    Ok(Box::new(Unsent { writer: Writer::create(segment), lossy, table, fd, form }))
}

/// What happens when a ring ends: the service thread frees the link's rings, as soon as it finds them not in use.
fn on_end(
    process: &Process,
    rings: Visitor<Rings>,
    also: Option<Arc<dyn Fn() + Send + Sync>>,
) -> Box<dyn Fn() + Send + Sync> {
    let (process, rings) = (process.downgrade(), Arc::new(rings));
    Box::new(move || {
        if let Some(also) = &also {
            also();
        }
        if let Some(process) = process.upgrade() {
            let rings = rings.clone();
            let free = |rings: &mut Rings| {
                rings.settle();
                rings.former.review()
            };
            process.repeat_until_done(move || {
                matches!(rings.visit(free), Visit::Made(true) | Visit::Gone)
            });
        }
    })
}
