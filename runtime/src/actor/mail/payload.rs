//! The types that actors can send, and how each becomes a [`Packet`].

use std::any::{Any, type_name};

use bytemuck::Pod;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::actor::Outcome;
use crate::types::cbor;
use crate::{Error, Packet, PayloadType, Result, Typed};

/// A message or a reply. Within one [`System`](crate::actor::System) the value is moved, with no encoding. To any other
/// receiver the value goes as a [`Packet`].
///
/// Every serde type is a payload, encoded as CBOR. [`Packet`] itself, [`Plain`], [`Checked`] and [`Local`] are payloads
/// too. Implement this trait by hand for a type that holds blobs.
pub trait Payload: Send + Sized + 'static {
    /// Fills an empty packet.
    fn encode(&self, packet: &mut Packet) -> Outcome;

    /// Reads a packet, which is a private copy of what a peer sent.
    fn decode(packet: &Packet) -> Outcome<Self>;
}

impl<T: Serialize + DeserializeOwned + Send + 'static> Payload for T {
    fn encode(&self, packet: &mut Packet) -> Outcome {
        Ok(cbor::encode(self, &mut packet.payload)?)
    }

    fn decode(packet: &Packet) -> Outcome<Self> {
        Ok(cbor::decode(&packet.payload)?)
    }
}

impl Payload for Packet {
    fn encode(&self, packet: &mut Packet) -> Outcome {
        packet.action.push_str(&self.action);
        packet.flag = self.flag;
        packet.payload_type.clone_from(&self.payload_type);
        packet.payload.extend(&self.payload);
        packet.blobs.extend_from_slice(&self.blobs);
        Ok(())
    }

    fn decode(packet: &Packet) -> Outcome<Self> {
        Ok(packet.clone())
    }
}

/// Plain data, which crosses as its bytes: the fastest payload, and what
/// [`Message::plain`](crate::Message::plain) reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Plain<T>(pub T);

impl<T: Pod + Send> Payload for Plain<T> {
    #[inline]
    fn encode(&self, packet: &mut Packet) -> Outcome {
        packet.payload.extend_from_slice(bytemuck::bytes_of(&self.0));
        Ok(())
    }

    #[inline]
    fn decode(packet: &Packet) -> Outcome<Self> {
        let problem =
            |_| format!("it has {} bytes instead of {}", packet.payload.len(), size_of::<T>());
        Ok(Self(bytemuck::try_pod_read_unaligned(&packet.payload).map_err(problem)?))
    }
}

/// As [`Plain`], with its [declared type](trait@Typed), which is checked: what
/// [`Message::typed`](crate::Message::typed) reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checked<T>(pub T);

impl<T: Typed + Send> Payload for Checked<T> {
    #[inline]
    fn encode(&self, packet: &mut Packet) -> Outcome {
        packet.payload_type = Some(PayloadType::of::<T>().clone());
        packet.payload.extend_from_slice(bytemuck::bytes_of(&self.0));
        Ok(())
    }

    #[inline]
    fn decode(packet: &Packet) -> Outcome<Self> {
        PayloadType::of::<T>().check(packet.payload_type.as_ref(), packet.payload.len())?;
        Ok(Self(bytemuck::pod_read_unaligned(&packet.payload[..size_of::<T>()])))
    }
}

/// Any value, such as a channel or a closure, for actors of one [`System`](crate::actor::System).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Local<T>(pub T);

impl<T: Send + 'static> Payload for Local<T> {
    fn encode(&self, _: &mut Packet) -> Outcome {
        Err("it cannot leave its system, or become another type".into())
    }

    fn decode(_: &Packet) -> Outcome<Self> {
        Err("it comes only from its own system".into())
    }
}

/// A payload whose type has been erased, for code that is not generic over the type but may have to encode it.
pub(crate) trait AnyPayload: Any + Send {
    fn write(&self, packet: &mut Packet) -> Result<()>;
}

impl<T: Payload> AnyPayload for T {
    #[inline]
    fn write(&self, packet: &mut Packet) -> Result<()> {
        self.encode(packet).map_err(|problem| Error::Encode {
            type_name: type_name::<T>(),
            problem: problem.to_string().into(),
        })
    }
}

pub(crate) fn to_packet(payload: &dyn AnyPayload) -> Result<Packet> {
    let mut packet = Packet::default();
    payload.write(&mut packet)?;
    Ok(packet)
}

/// Decodes a packet, and catches a panic of the decoder. The error is a sentence about the packet.
#[inline]
pub(crate) fn from_packet<T: Payload>(packet: &Packet) -> Result<T, String> {
    let decoded = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| T::decode(packet)));
    let decoded = decoded.unwrap_or_else(|_| Err("decoding it panicked".into()));
    decoded.map_err(|problem| format!("the payload is not {}: {problem}", type_name::<T>()))
}

impl Packet {
    /// Empties the packet, and keeps its buffers for the next message.
    #[inline]
    pub(crate) fn clear(&mut self) {
        /// The buffer shrinks to this, so that one large message leaves no large buffer behind.
        const BYTES_KEPT: usize = 64 << 10;
        self.action.clear();
        self.flag = 0;
        self.payload_type = None;
        self.payload.clear();
        self.payload.shrink_to(BYTES_KEPT);
        self.blobs.clear();
    }
}
