//! Labels: the numbers that stand, in a ring's records, for what goes with a message's action.
//!
//! That is its [`Context`]: a declared type, a group, and for a *routed* message a role and perhaps another sender and
//! receiver than the ring's. So none of these cost a record a further line. Most records spell their action out,
//! which takes no table however many actions there are. For the others the label stands for the action too: see
//! [`Caption`].
//!
//! An outbox numbers its labels, and tells each ring's reader of one, by a *definition*, before the first message
//! that has it. When the table is full the outbox forgets all, and begins the next *epoch*. Each definition names its
//! epoch, so the readers forget too, and an endless supply of new labels takes bounded memory on both sides.
//!
//! A definition names a described type by its fingerprint. The [description](crate::service::descriptions) comes before
//! the first such definition of an epoch, however many labels have the type.

mod caption;
mod context;
mod incoming;
mod outgoing;

pub(crate) use caption::{Caption, Way};
pub(crate) use context::Context;
pub(crate) use incoming::DefinedLabels;
pub(crate) use outgoing::{Label, LabelSet, Labels};

use crate::message::postmark::Postmark;
use crate::types::payload_type::{KnownTypes, MAX_TYPE_BYTES};
use crate::{Address, PayloadType, Priority, Reference};

/// How many labels an epoch has at most, and how many bytes of actions and contexts.
pub(crate) const MAX_LABELS: usize = nearwire_shm::ring::LABELS;
const MAX_TABLE_BYTES: usize = 1 << 20;

/// In every epoch, the number of the label that stands for no action, and for no context but its outbox's group.
pub(crate) const DEFAULT_LABEL: u16 = 0;

/// More than the longest definition.
const MAX_DEFINITION_BYTES: usize = 1536 + MAX_TYPE_BYTES;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Role {
    /// A call, if its tag holds a call's number.
    #[default]
    Message,
    /// The answer to the call in its tag.
    Reply,
    /// The text of why the call in its tag gets no answer.
    Refusal,
    /// Between the layers that run guests, and for no user.
    Control,
}

impl Role {
    const ALL: [Self; 4] = [Self::Message, Self::Reply, Self::Refusal, Self::Control];
}

/// The part of a tag that is a call's number. The top two bits are for the layer that runs guests.
pub(crate) const CALL_BITS: u64 = u64::MAX >> 2;

/// The routing of a message that is being sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Routing<'a> {
    pub(crate) role: Role,
    /// The sender, if that is not the ring's.
    pub(crate) from: Option<&'a Reference>,
    /// The number of the guest that it is for, or zero for the ring's receiver.
    pub(crate) to: u64,
    /// An outbox with guests uses one ring for all priorities.
    pub(crate) priority: Priority,
    /// With a group, it counts the messages that were missed before this one, and is no call's number.
    pub(crate) tag: u64,
    pub(crate) group: Option<&'a Address>,
    /// For an actor's message, which has no envelope until it is written.
    pub(crate) postmark: Option<&'a Postmark>,
}

impl Routing<'_> {
    fn route(&self) -> Route {
        Route { role: self.role, from: self.from.cloned(), to: self.to, priority: self.priority }
    }
}

/// As [`Routing`], but for the tag, which each record has.
#[derive(Clone, Debug)]
pub(crate) struct Route {
    pub(crate) role: Role,
    pub(crate) from: Option<Reference>,
    pub(crate) to: u64,
    pub(crate) priority: Priority,
}

impl Route {
    /// With no tag and no group.
    pub(crate) fn routing(&self) -> Routing<'_> {
        let Self { role, ref from, to, priority } = *self;
        Routing { role, from: from.as_ref(), to, priority, ..Routing::default() }
    }
}

/// A definition is the action's length in one byte, the action, and the context.
fn write_action(action: &str, definition: &mut Vec<u8>) {
    definition.push(action.len() as u8);
    definition.extend(action.as_bytes());
}

/// Gives a definition's action, and the bytes of its context.
fn split_action(definition: &[u8]) -> Option<(&str, &[u8])> {
    let (&action_bytes, rest) = definition.split_first()?;
    let (action, context) = rest.split_at_checked(action_bytes.into())?;
    Some((str::from_utf8(action).ok()?, context))
}

/// A label in full, as it passes between hosts.
#[derive(Debug)]
pub(crate) struct Definition {
    pub(crate) action: String,
    pub(crate) context: Context,
}

impl Definition {
    pub(crate) fn encode(
        action: &str,
        payload_type: Option<&PayloadType>,
        routing: Option<Routing<'_>>,
        group: Option<&Address>,
    ) -> Vec<u8> {
        let mut bytes = Vec::new();
        write_action(action, &mut bytes);
        PayloadType::write(payload_type, &mut bytes);
        if let Some(routing) = routing {
            context::write_route(&routing, &mut bytes);
        }
        if let Some(group) = group {
            context::write_group(group, &mut bytes);
        }
        bytes
    }

    /// Gives nothing if the bytes are malformed.
    pub(crate) fn parse(bytes: &[u8], types: &KnownTypes) -> Option<Self> {
        let (action, context) =
            split_action(bytes).filter(|_| bytes.len() <= MAX_DEFINITION_BYTES)?;
        Some(Self {
            action: action.into(),
            context: Context::parse(context, |fingerprint| types.find(fingerprint))?,
        })
    }
}
