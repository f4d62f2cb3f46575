//! Publications that are written in place.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};
use nearwire_shm::LINE_BYTES;
use nearwire_shm::biased::{Entered, Nested};
use nearwire_shm::fork::Origin;
use nearwire_shm::ring::Place;

use super::fanout::{Fanout, Plan};
use super::meter::Counters;
use crate::limits::DEFAULT_RING_BYTES;
use crate::message::label::Caption;
use crate::message::postmark::Postmark;
use crate::send::{LinkId, Ring, SharedRing};
use crate::service::lossy::Line;
use crate::{Envelope, Error, Priority, Result, WhenFull};

/// The place of a publication's payload, as bytes. Dropping it publishes nothing.
///
/// The place is in a ring if the message goes into just one, as it does for subscribers that share one. Otherwise it
/// is a buffer that is copied, as it also is with blobs, a history, a lossy ring or half a ring's size. Until written, it holds leftovers of earlier messages.
#[must_use = "nothing is published until `commit`"]
pub struct Publication<'a> {
    home: Home<'a>,
    counters: &'a Counters,
    payload_bytes: usize,
    is_batch: bool,
    /// Whether its record must be completed with a postmark.
    is_postmarked: bool,
    origin: Origin,
}

/// Where a publication's payload is written.
enum Home<'a> {
    Shared(Entered<'a, Fanout>, Priority, Place),
    /// With the publisher's count of its messages.
    Own(Nested<'a, u64, Ring>, Place),
    Draft(Entered<'a, Fanout>, &'a WhenFull),
}

/// A record that has been begun.
#[derive(Clone, Copy)]
struct Begun {
    /// The link in whose own ring the record is, unless it is in the shared ring. The link's rings are left held.
    link: Option<LinkId>,
    place: Place,
    is_postmarked: bool,
}

impl Fanout {
    /// Begins a record in the one ring that a plan has, if that is ready and needs no postmark.
    #[inline(always)]
    fn begin(
        &mut self,
        plan: Plan,
        caption: Caption<'_>,
        envelope: &Envelope<'_>,
        bytes: usize,
    ) -> Option<Begun> {
        let published = self.roster.published + 1;
        if let Plan::Own(link) = plan {
            let place = self.roster.outbox.begin_on(link, caption, envelope, bytes, published)?;
            return Some(Begun { link: Some(link), place, is_postmarked: false });
        }
        let ring = self.shared_ring(envelope.priority)?;
        if plan != Plan::Shared || !ring.is_ready_to_publish(caption, bytes, published) {
            return None;
        }
        let place = ring.reserve(caption, envelope.flag, bytes).place();
        Some(Begun { link: None, place, is_postmarked: false })
    }

    /// The same for a record that may need a postmark. The ring adds any send time at the commit.
    fn begin_with_postmark(
        &mut self,
        plan: Plan,
        caption: Caption<'_>,
        envelope: &Envelope<'_>,
        bytes: usize,
    ) -> Option<Begun> {
        let postmark = Postmark::counted(self.roster.published + 1);
        let envelope = &envelope.postmarked(&postmark);
        if let Plan::Own(link) = plan {
            let place = self.roster.outbox.begin_postmarked_on(link, caption, envelope, bytes)?;
            return Some(Begun { link: Some(link), place, is_postmarked: true });
        }
        let ring = self.shared_ring(envelope.priority)?;
        if plan != Plan::Shared || !ring.is_ready(caption, bytes) {
            return None;
        }
        let place = ring.reserve_postmarked(caption, envelope, bytes);
        Some(Begun { link: None, place, is_postmarked: true })
    }

    /// The shared ring in which a record has been begun.
    #[inline(always)]
    fn begun_ring(&self, priority: Priority) -> &SharedRing {
        &self.levels[priority as usize].sharing.rings[0]
    }

    #[inline(always)]
    fn begun_ring_mut(&mut self, priority: Priority) -> &mut SharedRing {
        &mut self.levels[priority as usize].sharing.rings[0]
    }

    /// Begins any inline record, if the message has just one and that takes no further ado.
    #[inline]
    fn begin_at_once(&mut self, envelope: &Envelope<'_>, bytes: usize) -> Option<Begun> {
        if self.roster.has_history() {
            return None;
        }
        let caption = self.roster.outbox.labels.caption_if_inline(envelope, bytes)?;
        let plan = self.plan(envelope);
        self.begin(plan, caption, envelope, bytes)
            .or_else(|| self.begin_with_postmark(plan, caption, envelope, bytes))
    }

    /// Waits for room if need be. If the message cannot be written in place then, it starts a draft.
    #[inline(never)]
    fn begin_otherwise(
        &mut self,
        when_full: WhenFull,
        envelope: &Envelope<'_>,
        bytes: usize,
    ) -> Result<Option<Begun>> {
        if let Some(begun) = self.begin_at_once(envelope, bytes) {
            return Ok(Some(begun));
        }
        if let Plan::Latest(_) = self.plan(envelope) {
            // A table always has room.
            envelope.check(bytes)?;
        } else {
            self.make_ready(when_full.for_one_message(), envelope, bytes)?;
        }
        if let Some(begun) = self.begin_at_once(envelope, bytes) {
            return Ok(Some(begun));
        }
        self.roster.outbox.check_payload_fits(bytes)?;
        let draft = &mut self.draft;
        draft.heading.set(envelope, &[]);
        draft.priority = envelope.priority;
        if draft.lines.len() < bytes.div_ceil(LINE_BYTES) {
            draft.lines.resize(bytes.div_ceil(LINE_BYTES), Line::zeroed());
        }
        Ok(None)
    }

    #[inline(never)]
    fn publish_draft(&mut self, when_full: WhenFull, payload_bytes: usize) -> Result<usize> {
        let draft = std::mem::take(&mut self.draft);
        let mut envelope = draft.heading.envelope().priority(draft.priority);
        // A payload that was cut short is no value of its type.
        envelope.payload_type.take_if(|declared| !declared.fits(payload_bytes));
        let payload = &bytemuck::cast_slice(&draft.lines)[..payload_bytes];
        let outcome = self.publish(when_full, &envelope, payload);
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
        counters: &'a Counters,
        when_full: &'a WhenFull,
        origin: Origin,
        envelope: Envelope<'_>,
        bytes: usize,
    ) -> Result<Self> {
        let caption = fanout.roster.outbox.labels.short_caption(&envelope, bytes);
        let quickly_begun = if let Some(caption) = caption {
            let plan = fanout.quick_plan(envelope.priority);
            fanout.begin(plan, caption, &envelope, bytes)
        } else {
            None
        };
        let begun = match quickly_begun {
            Some(begun) => Some(begun),
            // A copy, or the original would be put on the stack before each reservation.
            None => fanout.begin_otherwise(*when_full, &Envelope { ..envelope }, bytes)?,
        };
        let (is_batch, priority) = (fanout.is_batch, envelope.priority);
        let is_postmarked = begun.is_some_and(|begun| begun.is_postmarked);
        let home = match begun {
            Some(Begun { link: None, place, .. }) => Home::Shared(fanout, priority, place),
            Some(Begun { link: Some(link), place, .. }) => {
                let ring = fanout.nest(|Fanout { roster, .. }| {
                    Some((&mut roster.published, roster.outbox.held_ring(link, priority)?))
                });
                Home::Own(ring.expect("a record was begun in it"), place)
            }
            None => Home::Draft(fanout, when_full),
        };
        Ok(Self { home, counters, payload_bytes: bytes, is_batch, is_postmarked, origin })
    }

    /// The payload's length.
    #[inline(always)]
    #[expect(clippy::len_without_is_empty, reason = "its bytes have that")]
    pub fn len(&self) -> usize {
        self.payload_bytes
    }

    /// Shortens the payload, which then has no declared type unless that has a foreign schema. A greater length changes
    /// nothing.
    #[inline(always)]
    pub fn truncate(&mut self, payload_bytes: usize) {
        self.payload_bytes = self.payload_bytes.min(payload_bytes);
    }

    /// Publishes the message, and gives how many subscribers it has reached. A message that was written in a ring goes to
    /// those who subscribed when it was reserved, and never waits. One in a buffer is
    /// [published](crate::Publisher::publish) like any other.
    #[inline(always)]
    pub fn commit(mut self) -> Result<usize> {
        if self.origin.is_inherited() {
            return Err(Error::Forked);
        }
        match &mut self.home {
            Home::Shared(fanout, priority, place) => {
                fanout.roster.published += 1;
                let ring = fanout.begun_ring_mut(*priority);
                if self.is_postmarked {
                    ring.complete(*place);
                }
                ring.commit(*place, self.payload_bytes);
                if !self.is_batch {
                    ring.announce();
                }
                self.counters.count(self.payload_bytes, &[]);
                Ok(ring.seat_count())
            }
            Home::Own(ring, place) => {
                *ring.outer() += 1;
                if self.is_postmarked {
                    ring.complete(*place);
                }
                ring.commit(*place, self.payload_bytes);
                if !self.is_batch {
                    ring.announce();
                }
                self.counters.count(self.payload_bytes, &[]);
                Ok(1)
            }
            Home::Draft(fanout, when_full) => {
                let count = fanout.publish_draft(**when_full, self.payload_bytes)?;
                self.counters.count(self.payload_bytes, &fanout.draft.heading.blobs);
                Ok(count)
            }
        }
    }
}

impl Drop for Publication<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Home::Draft(fanout, _) = &mut self.home {
            fanout.end_draft();
        }
    }
}

impl Deref for Publication<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        match &self.home {
            Home::Shared(fanout, priority, place) => {
                fanout.begun_ring(*priority).reserved(*place, self.payload_bytes)
            }
            Home::Own(ring, place) => ring.reserved(*place, self.payload_bytes),
            Home::Draft(fanout, _) => {
                &bytemuck::cast_slice(&fanout.draft.lines)[..self.payload_bytes]
            }
        }
    }
}

impl DerefMut for Publication<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.home {
            Home::Shared(fanout, priority, place) => {
                fanout.begun_ring_mut(*priority).reserved_mut(*place, self.payload_bytes)
            }
            Home::Own(ring, place) => ring.reserved_mut(*place, self.payload_bytes),
            Home::Draft(fanout, _) => {
                &mut bytemuck::cast_slice_mut(&mut fanout.draft.lines)[..self.payload_bytes]
            }
        }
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
    /// The payload has the size of `T`, and so `T`'s alignment, up to a line.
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
