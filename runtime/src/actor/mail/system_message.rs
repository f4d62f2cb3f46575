//! What systems say to each other beside their actors' messages: credit, and the steps of a
//! [move](crate::actor::moves).

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::actor::Timer;
use crate::actor::spawn::Options;
use crate::rendezvous::Board;
use crate::{Alarm, Packet, PayloadType, Reason, Reference, Via};

/// A message to a system, or to the runtime of one of its actors. The names of the variants and of
/// all fields in this file are part of the format.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum SystemMessage {
    /// To a sender's system: `actor` has handled some more of that system's messages.
    Credit { actor: Reference },
    /// To an actor, as a call: move to this system.
    Move { destination: Reference, timeout: Duration },
    /// To the new system: make a copy of this actor.
    Offer(Box<Offer>),
    /// To the original actor: the copy that was made for this attempt, or why none was.
    Accept { attempt: u64, copy: Result<Reference, String> },
    /// To a copy: start if the move was committed. `None` if the old system has given up.
    Decide(Option<WatchChanges>),
    /// To a system that may send to the actor with this number: change over, and answer with a marker.
    Left { actor: u64, to: Reference },
    /// To the old system: this system sends nothing more there for the actor with this number.
    Marker { actor: u64 },
    /// To a system that has sent a marker: all that it sent here for `actor` is in the ring to that actor's new place.
    PassedOn { actor: Reference },
    /// To an actor's gate: these plain workers and systems may still send to the old place.
    Behind(Vec<Reference>),
    /// To an actor, as a call: answer once all that was sent before this is in the mailbox.
    Trace,
}

/// All that a copy is made from.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) actor: Reference,
    pub(crate) attempt: u64,
    pub(crate) kind: String,
    #[serde(with = "serde_bytes")]
    pub(crate) state: Vec<u8>,
    pub(crate) options: Options,
    pub(crate) traps_exits: bool,
    pub(crate) handled: u64,
    pub(crate) last_timer: u64,
    pub(crate) timers: Vec<OfferedTimer>,
    pub(crate) watches: Vec<(Reference, Via)>,
    pub(crate) subscriptions: Vec<(Board, Vec<u8>)>,
    /// The groups that the actor publishes to, each with the length of its history, and whether that has the latest
    /// of each action.
    pub(crate) histories: Vec<(String, usize, bool)>,
    pub(crate) alarms: Vec<Alarm>,
}

/// What became of an actor's watches between the offer and the commit.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct WatchChanges {
    pub(crate) added: Vec<(Reference, Via)>,
    pub(crate) removed: Vec<(Reference, Via)>,
    pub(crate) ended: Vec<(Reference, Reason)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct OfferedTimer {
    pub(crate) timer: Timer,
    pub(crate) delay: Duration,
    pub(crate) period: Option<Duration>,
    pub(crate) message: Option<OfferedPacket>,
}

/// A packet with no blobs.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct OfferedPacket {
    action: String,
    flag: i64,
    payload_type: Option<Vec<u8>>,
    payload: Vec<u8>,
}

impl OfferedPacket {
    pub(crate) fn new(packet: Packet) -> Self {
        let Packet { action, flag, payload, payload_type: declared, .. } = packet;
        let payload_type = declared.as_ref().map(PayloadType::encode);
        Self { action, flag, payload_type, payload }
    }

    pub(crate) fn packet(&self) -> Packet {
        Packet {
            flag: self.flag,
            payload_type: self.payload_type.as_deref().and_then(PayloadType::decode),
            ..Packet::new(&self.action, &self.payload[..])
        }
    }
}
