//! A received message, as its receiver sees it.

use std::any::type_name;
use std::fmt;

use bytemuck::Pod;

use super::ring::Ring;
use crate::message::label::{Context, Role, Route};
use crate::service::Inlet;
use crate::types::plain;
use crate::{
    Address, Blob, Caller, Envelope, Error, Packet, PayloadType, Priority, Receipt, Reference,
    Result, Typed, numa,
};

/// A message, lent where it lies in its ring. Dropping it frees that room, and counts it as
/// finished unless it is [held](Self::hold). During a panic it is not counted, until a later message from
/// the same ring is.
///
/// Nothing can be borrowed from it past that:
///
/// ```compile_fail,E0505
/// # let mut worker = nearwire::Worker::unnamed()?;
/// let message = worker.recv()?;
/// let payload = message.payload();
/// drop(message);
/// println!("{payload:?}");
/// # Ok::<(), nearwire::Error>(())
/// ```
pub struct Message<'a> {
    pub(super) ring: &'a mut Ring,
}

impl<'a> Message<'a> {
    #[inline(always)]
    pub(super) fn new(ring: &'a mut Ring) -> Self {
        if ring.shows_received {
            ring.reader.show_received(ring.released + 1);
        }
        Self { ring }
    }

    /// Who sent it. Send there to answer.
    #[inline]
    pub fn sender(&self) -> &Reference {
        self.route().and_then(|route| route.from.as_ref()).unwrap_or(&self.ring.inlet.sender)
    }

    /// Whom to [reply](crate::Outbox::reply) to, if it is a call.
    #[inline(always)]
    pub fn caller(&self) -> Option<Caller> {
        let Context { route, group, .. } = self.context();
        let route = route.as_ref().filter(|route| route.role == Role::Message)?;
        let sender = route.from.as_ref().unwrap_or(&self.ring.inlet.sender);
        Caller::of(sender, self.ring.reader.tag(), group.is_some())
    }

    /// The group that it was published to, if it was.
    #[inline]
    pub fn group(&self) -> Option<&Address> {
        self.context().group.as_deref()
    }

    /// For a lossy subscription: how many of this publisher's messages at this priority were missed
    /// since the last that was received. For the [latest](crate::Subscription::latest) of each action: how many this one
    /// has replaced.
    #[inline]
    pub fn missed(&self) -> u64 {
        self.ring.lossy.as_ref().map_or(0, |lossy| lossy.missed)
    }

    #[inline(always)]
    pub(crate) fn context(&self) -> &Context {
        self.ring.labels.context(self.ring.reader.label())
    }

    /// Whether it came to this receiver as a member of a [queue](crate::Subscription::queue).
    #[inline]
    pub fn is_from_queue(&self) -> bool {
        self.ring.inlet.is_from_queue()
    }

    #[inline]
    pub(crate) fn is_lossy(&self) -> bool {
        self.ring.lossy.is_some()
    }

    #[inline(always)]
    pub(crate) fn route(&self) -> Option<&Route> {
        self.context().route.as_ref()
    }

    #[inline]
    pub(crate) fn role(&self) -> Role {
        self.route().map_or(Role::Message, |route| route.role)
    }

    #[inline]
    pub(crate) fn tag(&self) -> u64 {
        self.route().map_or(0, |_| self.ring.reader.tag())
    }

    /// Its tag, for a caller who knows that it is routed.
    #[cfg(feature = "actors")]
    #[inline(always)]
    pub(crate) fn raw_tag(&self) -> u64 {
        self.ring.reader.tag()
    }

    /// Its role and its tag, if it is routed.
    #[inline(always)]
    pub(crate) fn routed_tag(&self) -> Option<(Role, u64)> {
        Some((self.route()?.role, self.ring.reader.tag()))
    }

    #[inline]
    pub(crate) fn inlet(&self) -> &Inlet {
        &self.ring.inlet
    }

    /// What it is for, in the sender's words.
    #[inline(always)]
    pub fn action(&self) -> &str {
        match self.ring.reader.action() {
            "" => self.action_of_label(),
            spelt => spelt,
        }
    }

    /// The action of a record that spells none out.
    #[inline(always)]
    pub(super) fn action_of_label(&self) -> &str {
        match &self.ring.lossy {
            None => self.ring.labels.action(self.ring.reader.label()),
            Some(lossy) => lossy.action(),
        }
    }

    /// The action followed by a NUL, to pass to C with no copy. The action itself may have a NUL in it too.
    #[inline(always)]
    pub fn action_with_nul(&mut self) -> &[u8] {
        let Ring { reader, lossy, labels, .. } = &mut *self.ring;
        if !reader.action().is_empty() {
            return reader.action_with_nul();
        }
        match lossy {
            None => labels.action_with_nul(reader.label()),
            Some(lossy) => lossy.action_with_nul.as_bytes(),
        }
    }

    /// The same as dropping the message, but always inlined.
    #[inline(always)]
    pub fn release(self) {
        std::mem::ManuallyDrop::new(self).ring.release();
    }

    /// Keeps the message unfinished until the receipt is given to [`Inbox::finish`](crate::Inbox::finish). Dropping the
    /// message still frees its room, so copy what must outlive it.
    ///
    /// This is for work that goes on after the next receive, such as saving many messages at once. If the receiver ends
    /// first, its sender is told that this message and all later ones at its priority may not have been handled.
    ///
    /// ```no_run
    /// # fn save(_: &[nearwire::Packet]) {}
    /// let mut worker = nearwire::Worker::open("archive")?;
    /// let (mut packets, mut receipts) = (Vec::new(), Vec::new());
    /// while packets.len() < 100 {
    ///     let mut message = worker.recv()?;
    ///     packets.push(nearwire::Packet::from(&message));
    ///     receipts.push(message.hold());
    /// }
    /// save(&packets);
    /// for receipt in &receipts {
    ///     worker.inbox().finish(receipt)?;
    /// }
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    ///
    /// Only the thread that receives can finish. If others do the work, have them return the receipts by a channel, and
    /// look at that between receives that time out.
    ///
    /// Holding may allocate. It changes nothing for a reply or a lossy subscription. A publisher heeds what is finished
    /// only in a [queue](crate::Subscription::queue), where a held message counts against the prefetch.
    pub fn hold(&mut self) -> Receipt {
        let (sequence, flow) = (self.sequence(), self.ring.inlet.flow);
        if self.is_lossy() || self.role() != Role::Message {
            return Receipt { inbox: None, flow, sequence };
        }
        self.ring.held.insert(sequence);
        self.ring.has_held = true;
        Receipt { inbox: Some(self.ring.inlet.receiver.clone()), flow, sequence }
    }

    /// The sender's integer.
    #[inline]
    pub fn flag(&self) -> i64 {
        self.ring.lossy.as_ref().map_or(self.ring.reader.flag(), |lossy| lossy.flag)
    }

    /// The priority that it was sent with.
    #[inline]
    pub fn priority(&self) -> Priority {
        self.ring.inlet.priority
    }

    /// The action, flag, priority, blobs and type, to send on.
    #[inline]
    pub fn envelope(&self) -> Envelope<'_> {
        let envelope = Envelope::new(self.action()).flag(self.flag()).priority(self.priority());
        Envelope { payload_type: self.payload_type(), ..envelope.blobs(self.blobs()) }
    }

    /// The type that the sender declared, if it did. A struct that was truncated has none.
    #[inline]
    pub fn payload_type(&self) -> Option<&PayloadType> {
        self.declared_type().filter(|declared| declared.fits(self.payload().len()))
    }

    #[inline]
    pub(super) fn declared_type(&self) -> Option<&PayloadType> {
        match &self.ring.lossy {
            None => self.context().payload_type.as_ref(),
            Some(lossy) => lossy.payload_type.as_ref(),
        }
    }

    /// Its number among those of this sender and priority, from 1: the sender's
    /// [`Sent::sequence`](crate::Sent::sequence).
    #[inline]
    pub fn sequence(&self) -> u64 {
        self.ring.released + 1
    }

    /// The payload, with no copy. In the child of a `fork` it is empty, and the other ways to read it fail with
    /// [`Error::Forked`]: make a [`Packet`] first.
    #[inline(always)]
    pub fn payload(&self) -> &[u8] {
        if self.ring.origin.is_inherited() {
            std::hint::cold_path();
            &[]
        } else if self.ring.attachments.is_loaded {
            self.ring.loaded_payload()
        } else {
            self.ring.reader.payload()
        }
    }

    /// The payload, unless this is the child of a fork, which does not have the ring's memory.
    #[inline(always)]
    fn own_payload(&self) -> Result<&[u8]> {
        if self.ring.origin.is_inherited() { Err(Error::Forked) } else { Ok(self.payload()) }
    }

    /// The blobs attached to it, in the sender's order. Clone those that must outlive it.
    #[inline]
    pub fn blobs(&self) -> &[Blob] {
        self.ring.attachments.blobs()
    }

    /// The payload as text. It is a copy, so that a sender cannot spoil it once it is checked.
    pub fn text(&self) -> Result<String> {
        String::from_utf8(self.own_payload()?.to_vec()).map_err(|error| self.is_not("text", error))
    }

    /// The payload as plain data, with no copy.
    #[inline]
    pub fn plain<T: Pod>(&self) -> Result<&T> {
        plain::one(self.own_payload()?).map_err(|problem| self.is_not(type_name::<T>(), problem))
    }

    /// As [`plain`](Self::plain), but fails with [`Error::WrongType`] unless `T` [accepts](PayloadType::accepts) the type
    /// that the sender declared.
    #[inline(always)]
    pub fn typed<T: Typed>(&self) -> Result<&T> {
        let (wanted, payload) = (PayloadType::of::<T>(), self.own_payload()?);
        if self.ring.labels.was_accepted(self.ring.reader.label(), wanted, payload.len())
            && let Some(Ok(value)) = payload.get(..size_of::<T>()).map(bytemuck::try_from_bytes)
        {
            return Ok(value);
        }
        plain::one(self.checked_start(wanted)?)
            .map_err(|problem| self.is_not(type_name::<T>(), problem))
    }

    /// The start of the payload that is a value of the `wanted` struct.
    #[inline(never)]
    fn checked_start(&self, wanted: &PayloadType) -> Result<&[u8]> {
        let payload = self.own_payload()?;
        wanted.check(self.payload_type(), payload.len())?;
        // A lossy message has a type of its own, and its token's label.
        if !self.is_lossy() {
            self.ring.labels.note_accepted(self.ring.reader.label(), wanted, payload.len());
        }
        Ok(&payload[..wanted.size_bytes()])
    }

    /// The payload as any number of plain values, with no copy.
    #[inline]
    pub fn plain_slice<T: Pod>(&self) -> Result<&[T]> {
        plain::many(self.own_payload()?).map_err(|problem| self.is_not(type_name::<[T]>(), problem))
    }

    /// Decodes, from a private copy, what [`Sender::send_serde`](crate::Sender::send_serde) sent.
    #[cfg(feature = "serde")]
    pub fn decode<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        crate::types::cbor::decode(self.own_payload()?)
            .map_err(|problem| self.is_not(type_name::<T>(), problem))
    }

    /// Asks the kernel where the pages of the message's ring are.
    pub fn pages(&self) -> Result<numa::Pages> {
        self.own_payload()?;
        let pages = self.ring.reader.pages();
        pages.map_err(|error| Error::segment("reading a ring's placement", error))
    }

    fn is_not(&self, type_name: &'static str, problem: impl ToString) -> Error {
        Error::Decode {
            from: self.sender().clone(),
            type_name,
            problem: problem.to_string().into(),
        }
    }
}

impl Packet {
    /// Copies a message into an empty packet, whose buffers are used again.
    #[inline]
    pub(crate) fn fill(&mut self, message: &Message<'_>) {
        // Even an empty copy costs a call.
        if !message.action().is_empty() {
            self.action.push_str(message.action());
        }
        self.flag = message.flag();
        if let Some(declared) = message.payload_type() {
            self.payload_type = Some(declared.clone());
        }
        self.payload.extend_from_slice(message.payload());
        if !message.blobs().is_empty() {
            self.blobs.extend_from_slice(message.blobs());
        }
    }
}

impl From<&Message<'_>> for Packet {
    fn from(message: &Message<'_>) -> Self {
        let mut packet = Self::default();
        packet.fill(message);
        packet
    }
}

impl Drop for Message<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.ring.release();
    }
}

impl fmt::Debug for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("sender", self.sender())
            .field("envelope", &self.envelope())
            .field("payload_bytes", &self.payload().len())
            .finish()
    }
}
