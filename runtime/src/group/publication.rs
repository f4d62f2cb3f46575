//! Publications that are written in place.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};
use nearwire_shm::LINE_BYTES;
use nearwire_shm::biased::{Entered, Nested};
use nearwire_shm::fork::Origin;

use super::fanout::{Fanout, Plan};
use crate::label::Label;
use crate::limits::DEFAULT_RING_BYTES;
use crate::lossy::Line;
use crate::send::{Ring, SharedRing};
use crate::{Envelope, Error, Result, WhenFull};

/// The place of a publication's payload, as bytes. Dropping it publishes nothing.
///
/// The place is in a ring if the message goes into just one, as it does for subscribers that share one. Otherwise it
/// is a buffer that is copied, as it also is with blobs, a history, a lossy ring or half a ring's size. Until written, it holds leftovers of earlier messages.
#[must_use = "nothing is published until `commit`"]
pub struct Publication<'a> {
    place: Place<'a>,
    label: Label,
    flag: i64,
    reserved_bytes: usize,
    payload_bytes: usize,
    is_batch: bool,
    origin: Origin,
}

enum Place<'a> {
    Shared(Entered<'a, SharedRing>),
    Own(Nested<'a, Fanout, Ring>),
    Draft(Entered<'a, Fanout>, &'a WhenFull),
}

impl Fanout {
    /// The plan by which a message can be written in place with no further ado, if there is one. It leaves the ring
    /// of [`Plan::Own`] held.
    #[inline(always)]
    fn plan_in_place(
        &mut self,
        envelope: &Envelope<'_>,
        payload_bytes: usize,
    ) -> Option<(Label, Plan)> {
        let (label, plan) = self.plan(envelope, payload_bytes)?;
        let is_ready = match plan {
            _ if self.roster.history_length() > 0 => false,
            Plan::Shared => self.shared_ring(envelope.priority)?.is_ready(label, payload_bytes),
            Plan::Own(link) => self.roster.outbox.sender_of(link).hold_ready_ring(
                label,
                envelope.priority,
                payload_bytes,
            ),
            Plan::General | Plan::Nowhere => false,
        };
        is_ready.then_some((label, plan))
    }

    /// Waits for room. If the message cannot be written in place then, it starts a draft.
    #[inline(never)]
    fn prepare_to_reserve(
        &mut self,
        when_full: WhenFull,
        envelope: &Envelope<'_>,
        bytes: usize,
    ) -> Result<(Label, Plan)> {
        self.make_ready(when_full.for_one_message(), envelope, bytes)?;
        if let Some(planned) = self.plan_in_place(envelope, bytes) {
            return Ok(planned);
        }
        self.roster.outbox.check_payload_fits(bytes)?;
        let draft = &mut self.draft;
        draft.heading.set(envelope, &[]);
        draft.priority = envelope.priority;
        if draft.lines.len() < bytes.div_ceil(LINE_BYTES) {
            draft.lines.resize(bytes.div_ceil(LINE_BYTES), Line::zeroed());
        }
        Ok((self.roster.outbox.labels.find_or_add(envelope), Plan::General))
    }

    #[inline(never)]
    fn publish_draft(&mut self, when_full: WhenFull, payload_bytes: usize) -> Result<usize> {
        let draft = std::mem::take(&mut self.draft);
        let mut envelope = draft.heading.envelope().priority(draft.priority);
        // A payload that was cut short is no value of its type.
        envelope.payload_type.take_if(|declared| declared.size_bytes() != payload_bytes);
        let payload = &bytemuck::cast_slice(&draft.lines)[..payload_bytes];
        let outcome = match self.publish_at_once(&envelope, payload) {
            Some(count) => Ok(count),
            None => self.publish(when_full, &envelope, payload),
        };
        self.draft = draft;
        outcome
    }

    /// Lets go of a draft's blobs, and of the memory of a large one.
    fn end_draft(&mut self) {
        self.draft.heading.blobs.clear();
        if self.draft.lines.len() * LINE_BYTES > DEFAULT_RING_BYTES {
            self.draft.lines = Vec::new();
        }
    }
}

impl<'a> Publication<'a> {
    #[inline(always)]
    pub(super) fn new(
        mut fanout: Entered<'a, Fanout>,
        when_full: &'a WhenFull,
        origin: Origin,
        envelope: Envelope<'_>,
        bytes: usize,
    ) -> Result<Self> {
        let (label, plan) = match fanout.plan_in_place(&envelope, bytes) {
            Some(planned) => planned,
            // A copy, or the original would be put on the stack before each reservation.
            None => fanout.prepare_to_reserve(*when_full, &Envelope { ..envelope }, bytes)?,
        };
        let (is_batch, priority) = (fanout.is_batch, envelope.priority);
        let place = match plan {
            Plan::Shared => fanout.narrow(|fanout| fanout.shared_ring(priority)).map(Place::Shared),
            Plan::Own(link) => {
                fanout.nest(|fanout| fanout.roster.outbox.held_ring(link, priority)).map(Place::Own)
            }
            Plan::General | Plan::Nowhere => Some(Place::Draft(fanout, when_full)),
        };
        let place = place.expect("the plan's ring is ready");
        Ok(Self {
            place,
            label,
            flag: envelope.flag,
            reserved_bytes: bytes,
            payload_bytes: bytes,
            is_batch,
            origin,
        })
    }

    /// Shortens the payload. A greater length changes nothing.
    #[inline(always)]
    pub fn truncate(&mut self, payload_bytes: usize) {
        self.payload_bytes = self.payload_bytes.min(payload_bytes);
    }

    /// Publishes the message, and gives to how many subscribers. Those are the ones of the moment that it was
    /// reserved, or later ones too if it has to be copied. Only then can it wait, or fail, as
    /// [`publish`](crate::Publisher::publish) does.
    #[inline(always)]
    pub fn commit(mut self) -> Result<usize> {
        if self.origin.is_inherited() {
            return Err(Error::Forked);
        }
        match &mut self.place {
            Place::Shared(ring) => {
                ring.commit(self.label, self.flag, self.reserved_bytes, self.payload_bytes);
                if !self.is_batch {
                    ring.announce();
                }
                Ok(ring.seat_count())
            }
            Place::Own(ring) => {
                ring.commit(self.label, self.flag, self.reserved_bytes, self.payload_bytes);
                if !self.is_batch {
                    ring.announce();
                }
                Ok(1)
            }
            Place::Draft(fanout, when_full) => {
                fanout.publish_draft(**when_full, self.payload_bytes)
            }
        }
    }
}

impl Drop for Publication<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Place::Draft(fanout, _) = &mut self.place {
            fanout.end_draft();
        }
    }
}

impl Deref for Publication<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        let reserved = match &self.place {
            Place::Shared(ring) => ring.reserved(self.reserved_bytes),
            Place::Own(ring) => ring.reserved(self.reserved_bytes),
            Place::Draft(fanout, _) => bytemuck::cast_slice(&fanout.draft.lines),
        };
        &reserved[..self.payload_bytes]
    }
}

impl DerefMut for Publication<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        let reserved = match &mut self.place {
            Place::Shared(ring) => ring.reserved_mut(self.reserved_bytes),
            Place::Own(ring) => ring.reserved_mut(self.reserved_bytes),
            Place::Draft(fanout, _) => bytemuck::cast_slice_mut(&mut fanout.draft.lines),
        };
        &mut reserved[..self.payload_bytes]
    }
}

impl fmt::Debug for Publication<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publication")
            .field("payload_bytes", &self.payload_bytes)
            .finish_non_exhaustive()
    }
}

/// A [`Publication`], as a plain value. Set every field: it starts with leftovers.
#[derive(Debug)]
#[must_use = "nothing is published until `commit`"]
pub struct PlainPublication<'a, T> {
    /// It has the size of `T`, and so its alignment, up to a line.
    publication: Publication<'a>,
    value: PhantomData<T>,
}

impl<'a, T: Pod> PlainPublication<'a, T> {
    #[inline(always)]
    pub(super) fn new(publication: Publication<'a>) -> Self {
        Self { publication, value: PhantomData }
    }

    /// As [`Publication::commit`].
    #[inline(always)]
    pub fn commit(self) -> Result<usize> {
        self.publication.commit()
    }
}

impl<T: Pod> Deref for PlainPublication<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        bytemuck::from_bytes(&self.publication)
    }
}

impl<T: Pod> DerefMut for PlainPublication<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        bytemuck::from_bytes_mut(&mut self.publication)
    }
}
