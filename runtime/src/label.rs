//! What an action's number stands for on a ring.
//!
//! For a plain message that is the action's text. A *routed* one also has a role, a tag, and perhaps
//! another sender and receiver than the ring's. Either may follow a declared type and a group. So
//! none of these cost a record a further line.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::limits::MAX_ACTION_BYTES;
use crate::payload_type::MAX_TYPE_BYTES;
use crate::reference::Incarnation;
use crate::{Address, PayloadType, Priority, Reference};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Role {
    /// A call, if its tag holds a call's number.
    #[default]
    Message,
    /// The answer to the call in its tag.
    Reply,
    /// The text of why the call in its tag gets no answer.
    Refusal,
    /// From one host to another.
    Control,
}

/// In a tag: its sender wants to hear when the message has been taken from a guest's mailbox.
pub(crate) const WANTS_CREDIT: u64 = 1 << 63;

/// In a tag: it comes by way of the host that its receiver has left.
pub(crate) const PASSED_ON: u64 = 1 << 62;

/// The part of a tag that is a call's number.
pub(crate) const CALL_BITS: u64 = PASSED_ON - 1;

/// The routing of a message that is being sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Routing<'a> {
    pub(crate) role: Role,
    /// The sender, if that is not the ring's.
    pub(crate) from: Option<&'a Reference>,
    /// The number of the guest that it is for, or zero for the ring's receiver.
    pub(crate) to: u64,
    /// Hosts use one ring for all priorities.
    pub(crate) priority: Priority,
    /// With a group, it counts the messages that were missed before this one, and is no call's number.
    pub(crate) tag: u64,
    pub(crate) group: Option<&'a Address>,
}

/// Starts a routed label. No text does.
const ROUTED: u8 = 0xff;

/// Starts what comes before the rest of a published message's label. No text does.
const GROUPED: u8 = 0xfd;

/// More than the longest label.
const MAX_LABEL_BYTES: usize = 1536 + MAX_TYPE_BYTES;

impl Routing<'_> {
    /// Writes bytes that tell this label from every other. They take no formatting.
    #[inline]
    pub(crate) fn write_key(&self, action: &str, key: &mut Vec<u8>) {
        self.write_start(action, key);
        key.extend(self.from.iter().flat_map(|from| sender_bytes(from.incarnation())));
    }

    /// Whether [`write_key`](Self::write_key) would write this.
    #[inline]
    pub(crate) fn has_key(&self, action: &str, key: &[u8]) -> bool {
        let Some((start, rest)) = key.split_first_chunk() else {
            return false;
        };
        let (rest, has_sender) =
            match (self.from.map(Reference::incarnation), rest.split_last_chunk()) {
                (Some(from), Some((rest, end))) => (rest, *end == sender_bytes(from)),
                (from, _) => (rest, from.is_none()),
            };
        self.group.is_none()
            && *start == self.start(action)
            && has_sender
            && rest.iter().eq(action.as_bytes())
    }

    pub(crate) fn definition(&self, action: &str) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write_start(action, &mut bytes);
        bytes.extend(self.from.map(Reference::to_string).unwrap_or_default().as_bytes());
        bytes
    }

    #[inline]
    fn write_start(&self, action: &str, bytes: &mut Vec<u8>) {
        write_group(self.group, bytes);
        bytes.extend(self.start(action));
        bytes.extend(action.as_bytes());
    }

    #[inline]
    fn start(&self, action: &str) -> [u8; 12] {
        let mut bytes = [0; 12];
        bytes[..4].copy_from_slice(&[
            ROUTED,
            self.role as u8,
            self.priority as u8,
            action.len() as u8,
        ]);
        bytes[4..].copy_from_slice(&self.to.to_le_bytes());
        bytes
    }
}

#[inline]
pub(crate) fn write_group(group: Option<&Address>, bytes: &mut Vec<u8>) {
    if let Some(group) = group.map(Address::as_str) {
        bytes.push(GROUPED);
        bytes.extend((group.len() as u16).to_le_bytes());
        bytes.extend(group.as_bytes());
    }
}

#[inline]
fn sender_bytes(Incarnation { process, worker }: Incarnation) -> [u8; 24] {
    let mut bytes = [0; 24];
    bytes[..16].copy_from_slice(process.as_bytes());
    bytes[16..].copy_from_slice(&worker.to_le_bytes());
    bytes
}

/// A label that a writer has defined.
#[derive(Debug, Default)]
pub(crate) struct Label {
    /// No other label in this process has it. It is zero for the empty one, and for those with a route
    /// or a group.
    pub(crate) serial: u64,
    /// Whether a bridge has told the other host of it.
    pub(crate) is_relayed: bool,
    pub(crate) action: String,
    pub(crate) payload_type: Option<PayloadType>,
    pub(crate) group: Option<Arc<Address>>,
    pub(crate) route: Option<Box<Route>>,
}

/// As [`Routing`], but for the tag, which each record has.
#[derive(Debug)]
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

impl Label {
    pub(crate) fn parse(shared: &[u8]) -> Option<Self> {
        // A copy, because the writer could change the bytes once they are checked.
        let bytes = (shared.len() <= MAX_LABEL_BYTES).then(|| shared.to_vec())?;
        let (payload_type, bytes) = PayloadType::read(&bytes)?;
        let (group, bytes) = match bytes {
            [GROUPED, low, high, rest @ ..] => {
                let (group, rest) =
                    rest.split_at_checked(u16::from_le_bytes([*low, *high]).into())?;
                (Some(Arc::new(str::from_utf8(group).ok()?.parse().ok()?)), rest)
            }
            all => (None, all),
        };
        let [ROUTED, role, priority, action_bytes, ref rest @ ..] = *bytes else {
            let action =
                str::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_ACTION_BYTES)?;
            static SERIALS: AtomicU64 = AtomicU64::new(1);
            // Relaxed: the numbers need only differ.
            let serial = if group.is_none() { SERIALS.fetch_add(1, Relaxed) } else { 0 };
            return Some(Self {
                serial,
                is_relayed: false,
                action: action.into(),
                payload_type,
                group,
                route: None,
            });
        };
        let (to, rest) = rest.split_first_chunk()?;
        let (action, from) = str::from_utf8(rest).ok()?.split_at_checked(action_bytes.into())?;
        let route = Route {
            role: *[Role::Message, Role::Reply, Role::Refusal, Role::Control]
                .get(usize::from(role))?,
            from: if from.is_empty() { None } else { Some(from.parse().ok()?) },
            to: u64::from_le_bytes(*to),
            priority: priority.try_into().ok()?,
        };
        Some(Self {
            serial: 0,
            is_relayed: false,
            action: action.into(),
            payload_type,
            group,
            route: Some(Box::new(route)),
        })
    }
}
