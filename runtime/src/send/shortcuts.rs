//! The ways of a [`Sender`] that an outbox offers in one call, with the receiver as their first argument.

use bytemuck::Pod;

use super::check_alignment;
#[cfg(doc)]
use crate::Sender;
use crate::{Envelope, Outbox, PayloadType, PlainSlot, Result, Sent, Slot, Target, Typed};

impl Outbox {
    /// Short for [`to`](Self::to) and [`Sender::send_plain`].
    #[inline(always)]
    pub fn send_plain<'t, 'e, T: Pod>(
        &mut self,
        target: impl Into<Target<'t>>,
        envelope: impl Into<Envelope<'e>>,
        value: &T,
    ) -> Result<Sent> {
        self.to(target)?.send_plain(envelope, value)
    }

    /// Short for [`to`](Self::to) and [`Sender::send_typed`].
    #[inline(always)]
    pub fn send_typed<'t, 'e, T: Typed>(
        &mut self,
        target: impl Into<Target<'t>>,
        envelope: impl Into<Envelope<'e>>,
        value: &T,
    ) -> Result<Sent> {
        self.to(target)?.send_typed(envelope, value)
    }

    /// Short for [`to`](Self::to) and [`Sender::send_serde`].
    #[cfg(feature = "serde")]
    pub fn send_serde<'t, 'e, T: serde::Serialize + ?Sized>(
        &mut self,
        target: impl Into<Target<'t>>,
        envelope: impl Into<Envelope<'e>>,
        value: &T,
    ) -> Result<Sent> {
        self.to(target)?.send_serde(envelope, value)
    }

    /// Short for [`to`](Self::to) and [`Sender::reserve`].
    #[inline(always)]
    pub fn reserve<'t, 'e>(
        &mut self,
        target: impl Into<Target<'t>>,
        envelope: impl Into<Envelope<'e>>,
        payload_bytes: usize,
    ) -> Result<Slot<'_>> {
        self.to(target)?.into_slot(envelope.into(), payload_bytes)
    }

    /// Short for [`to`](Self::to) and [`Sender::reserve_plain`].
    #[inline]
    pub fn reserve_plain<'t, 'e, T: Pod>(
        &mut self,
        target: impl Into<Target<'t>>,
        envelope: impl Into<Envelope<'e>>,
    ) -> Result<PlainSlot<'_, T>> {
        check_alignment::<T>()?;
        self.reserve(target, envelope, size_of::<T>()).map(PlainSlot::new)
    }

    /// Short for [`to`](Self::to) and [`Sender::reserve_typed`].
    #[inline]
    pub fn reserve_typed<'t, 'e, T: Typed>(
        &mut self,
        target: impl Into<Target<'t>>,
        envelope: impl Into<Envelope<'e>>,
    ) -> Result<PlainSlot<'_, T>> {
        self.reserve_plain(target, envelope.into().payload_type(PayloadType::of::<T>()))
    }
}
