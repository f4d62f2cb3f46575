//! What two processes say on their socket.
//!
//! Each side starts with a [`Greeting`]. Then come records, each as its length in two little-endian bytes and itself
//! in the format of `postcard`. A ring has the number that its writer's process gave it, and a worker its number in
//! its own process.

use bytemuck::{Pod, Zeroable};
use nearwire_shm::socket::MAX_SEND_BYTES;
use serde::{Deserialize, Serialize};

use crate::limits::{
    MAX_BACKING_BYTES, MAX_CUSTOM_DATA_BYTES, MAX_CUSTOM_DESCRIPTORS, MAX_DEPTH, MAX_NAME_BYTES,
};
use crate::rendezvous::Board;
use crate::types::reference::{ProcessId, RingSpec};
use crate::{LAYOUT_VERSION, Priority, Reason, Reference};

/// The most descriptors that a process may have sent to a peer without a [`Record::Taken`].
pub(crate) const MAX_UNTAKEN: u64 = 64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Greeting {
    pub(crate) version: u32,
    pub(crate) process: ProcessId,
    /// From a process whose hang-up may be an outage: when it started, on the monotonic clock.
    pub(crate) started_ns: Option<u64>,
}

/// How a greeting starts in every layout version. Any start time follows. Both are in the machine's byte order.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct GreetingHead {
    magic: [u8; 8],
    /// With [`HAS_START_TIME`] set if one follows.
    version: u32,
    process: [u8; 16],
}

const HEAD_BYTES: usize = size_of::<GreetingHead>();
const _: () = assert!(HEAD_BYTES == 28);
const HAS_START_TIME: u32 = 1 << 31;
const MAGIC: [u8; 8] = *b"nearwire";

const LENGTH_BYTES: usize = 2;

/// The text of why a ring or a connection is broken is cut to this. So each record fits one send.
const MAX_CAUSE_BYTES: usize = 1024;

/// What was read, and how many bytes it took; or nothing until more bytes come; or what is wrong.
type Decoded<T> = Result<Option<(T, usize)>, &'static str>;

impl Greeting {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let version = self.version | if self.started_ns.is_some() { HAS_START_TIME } else { 0 };
        let head = GreetingHead { magic: MAGIC, version, process: self.process.into_bytes() };
        let mut bytes = bytemuck::bytes_of(&head).to_vec();
        bytes.extend(self.started_ns.map(u64::to_ne_bytes).iter().flatten());
        bytes
    }

    /// How many more bytes belong at least to the incomplete greeting that starts with these.
    pub(crate) fn missing_bytes(bytes: &[u8]) -> usize {
        let whole_bytes =
            if bytes.len() < HEAD_BYTES { HEAD_BYTES } else { HEAD_BYTES + size_of::<u64>() };
        whole_bytes - bytes.len()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Decoded<Self> {
        let Some((head, rest)) = bytes.split_at_checked(HEAD_BYTES) else {
            return Ok(None);
        };
        let GreetingHead { magic, version, process } = bytemuck::pod_read_unaligned(head);
        if magic != MAGIC {
            return Err("it does not speak nearwire");
        }
        let greeting = Self {
            version: version & !HAS_START_TIME,
            process: ProcessId::from_bytes(process),
            started_ns: None,
        };
        if version != LAYOUT_VERSION | HAS_START_TIME {
            return Ok(Some((greeting, HEAD_BYTES)));
        }
        let Some(&time) = rest.first_chunk() else {
            return Ok(None);
        };
        Ok(Some((
            Self { started_ns: Some(u64::from_ne_bytes(time)), ..greeting },
            HEAD_BYTES + time.len(),
        )))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Record {
    /// From a writer, with the segment.
    Ring(RingOffer),
    /// From a writer, with a segment: the rings that it is about to offer may name this shared ring.
    Shared {
        shared: u64,
        part: SharedPart,
    },
    /// From a writer: no further ring names this shared ring, unless its parts come again.
    SharedOffered {
        shared: u64,
    },
    /// From a writer: nothing more will be written. A `broken` ring is not to be read either.
    Retire {
        ring: u64,
        broken: Option<String>,
    },
    /// From a writer that cannot do so itself: ring `worker`'s doorbell.
    Wake {
        worker: u64,
        bit: u16,
        wants_descriptor: bool,
    },

    /// From a reader: its worker is there now. Retire the ring, once no message is half written.
    Moved {
        ring: u64,
        to: Reference,
    },
    /// From a reader: nothing more will be read, and no loan was taken after the message `taken`.
    Closed {
        ring: u64,
        taken: u64,
        broken: Option<String>,
    },
    /// From a reader that forwards: as `Closed`, because the receiver's process has died.
    Died {
        ring: u64,
        taken: u64,
    },
    /// From a reader: the room that was asked for is there.
    Room {
        ring: u64,
    },
    /// From a reader: whether its process measures the ring's delay, and so wants send times.
    Measuring {
        ring: u64,
        is_on: bool,
    },
    /// From a reader, with the segment of `worker`'s doorbell.
    Doorbell {
        worker: u64,
    },
    /// From a reader, with the socket that makes `worker`'s descriptor readable.
    Descriptor {
        worker: u64,
    },

    Signal {
        worker: u64,
        signal: Signal,
    },
    Blob(BlobRecord),

    /// A board has changed. Answer with `Noted`, unless the ticket is zero.
    Changed {
        board: Board,
        ticket: u64,
    },
    /// Answer with `Noted` once you have passed on our changes to the rendezvous, if you pass such changes on.
    Sync {
        ticket: u64,
    },
    Noted {
        ticket: u64,
    },
    /// Answer with `Report`.
    Inspect,
    /// With a sealed file that holds the report, unless none could be made.
    Report {
        has_file: bool,
    },
    /// Measure the delays of what you receive, for the next few seconds.
    MeasureDelays,

    /// So many more descriptors have left the socket.
    Taken {
        count: u32,
    },
    /// The hang-up that follows is a death, and no outage.
    Dying,
    /// Nothing more will be read from this socket, and every ring set up on it is broken.
    Refuse {
        cause: String,
    },
}

/// A new ring to `worker`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RingOffer {
    pub(crate) ring: u64,
    pub(crate) worker: u64,
    pub(crate) priority: Priority,
    pub(crate) sender: Reference,
    pub(crate) wants_doorbell: bool,
    pub(crate) form: Form,
    /// The shared ring that its reader is to join.
    pub(crate) shared: Option<u64>,
    /// Tells apart the rings that one sender has to one receiver beside its usual ones, for which it is zero.
    pub(crate) stream: u64,
    /// Whether the reader is to be told if an outage ends the ring. The writer may live on, so nothing else would say
    /// that messages may be missing.
    pub(crate) tells_of_outage: bool,
    /// Only for a peer that forwards the ring, which has no other way to know the receiver.
    pub(crate) receiver: Option<Reference>,
}

/// What kind of ring is offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Form {
    Usual,
    NextRing(NextRing),
    /// A small ring for tokens, and behind it a lossy one of this depth, or with [`LATEST_DEPTH`] a table.
    Lossy(u32),
}

/// The depth that stands for the latest message of each action.
pub(crate) const LATEST_DEPTH: u32 = u32::MAX;

/// Whether a lossy subscription or ring may have this depth.
pub fn is_sound_depth(depth: u32) -> bool {
    depth == LATEST_DEPTH || (1..=MAX_DEPTH).contains(&(depth as usize))
}

/// What marks a ring that goes on where another ends, and is read only after that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NextRing {
    pub(crate) after_ring: u64,
    /// How many messages came before its first.
    pub(crate) sent: u64,
    /// Its size, in place of the one that the receiver chose.
    pub(crate) bytes: usize,
}

/// One of the two segments of a shared ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum SharedPart {
    Records { bytes: usize },
    Signals,
}

/// What one process says to another about the life of a worker. It also crosses between hosts, so the order of its
/// variants, and of those of [`Reason`], is part of the format between hosts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Signal {
    /// Answer with `Down` when your worker has ended.
    Watch,
    /// Our worker has ended.
    Down(Reason),
    /// Have your worker watch another in turn, or no longer.
    Link {
        /// The other worker.
        from: Reference,
        /// False to end the exit link.
        is_on: bool,
    },
    /// Your worker is asked to exit.
    Exit {
        /// Who asks.
        from: Reference,
        /// Why.
        reason: Reason,
    },
    /// Your worker has missed messages of a group, which no ring counts.
    Missed {
        /// Their publisher.
        from: Reference,
        /// How many.
        count: u64,
        /// Why the publisher could not send them, unless the subscriber was merely slow.
        cause: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum BlobRecord {
    /// From a lender: blobs may be ranges of this, once a `Part` has brought each descriptor.
    Region { region: u64, outline: Outline },
    /// From a lender, with the next descriptor of `region`.
    Part { region: u64 },
    /// From a lender: no loan from `region` is out, and none will follow.
    Forget { region: u64 },
    /// From a lender, with the segment of its next ledger.
    Ledger { number: u8 },
    /// From a lender that waits: hand back what your own borrowers have, and ask so far onward.
    Recall { hops: u8 },
    /// From a borrower: a ledger has news that was asked for.
    Returned,
}

/// A region that blobs are ranges of, but for its descriptors.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Outline {
    pub(crate) size_bytes: usize,
    pub(crate) descriptors: usize,
    /// Empty, unless the region is of a user's own kind.
    pub(crate) kind: String,
    /// For a pool's segment: the budget of its owner when that made it.
    pub(crate) data: Vec<u8>,
}

impl Outline {
    fn is_sound(&self) -> bool {
        let counts = if self.kind.is_empty() { 1..=1 } else { 0..=MAX_CUSTOM_DESCRIPTORS };
        self.size_bytes <= MAX_BACKING_BYTES
            && self.kind.len() <= MAX_NAME_BYTES
            && self.data.len() <= MAX_CUSTOM_DATA_BYTES
            && counts.contains(&self.descriptors)
    }
}

impl From<BlobRecord> for Record {
    fn from(record: BlobRecord) -> Self {
        Self::Blob(record)
    }
}

impl Record {
    pub(crate) fn has_descriptor(&self) -> bool {
        matches!(
            self,
            Self::Ring(_)
                | Self::Shared { .. }
                | Self::Doorbell { .. }
                | Self::Descriptor { .. }
                | Self::Blob(BlobRecord::Part { .. } | BlobRecord::Ledger { .. })
                | Self::Report { has_file: true }
        )
    }

    /// Whether it says nothing more than an equal record that has yet to be sent.
    pub(crate) fn is_hint(&self) -> bool {
        matches!(
            self,
            Self::Wake { .. }
                | Self::Room { .. }
                | Self::Blob(BlobRecord::Recall { .. } | BlobRecord::Returned)
                | Self::Report { .. }
                | Self::Changed { .. }
        )
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let body = postcard::to_allocvec(&self.shortened()).expect("every record can be encoded");
        [&(body.len() as u16).to_le_bytes(), &body[..]].concat()
    }

    /// The same record, with its free text cut to what fits.
    fn shortened(&self) -> Self {
        let mut record = self.clone();
        match &mut record {
            Self::Retire { broken: Some(cause), .. }
            | Self::Closed { broken: Some(cause), .. }
            | Self::Signal { signal: Signal::Missed { cause: Some(cause), .. }, .. }
            | Self::Refuse { cause } => cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES)),
            Self::Signal { signal: Signal::Down(reason) | Signal::Exit { reason, .. }, .. } => {
                *reason = reason.shortened();
            }
            _ => {}
        }
        record
    }

    pub(crate) fn decode(bytes: &[u8]) -> Decoded<Self> {
        const MALFORMED: &str = "it sent a malformed record on its socket";
        let Some(&length) = bytes.first_chunk() else {
            return Ok(None);
        };
        let taken_bytes = LENGTH_BYTES + usize::from(u16::from_le_bytes(length));
        if taken_bytes > MAX_SEND_BYTES {
            return Err(MALFORMED);
        }
        let Some(body) = bytes.get(LENGTH_BYTES..taken_bytes) else {
            return Ok(None);
        };
        match postcard::take_from_bytes::<Self>(body) {
            Ok((record, [])) if record.is_sound() => Ok(Some((record, taken_bytes))),
            _ => Err(MALFORMED),
        }
    }

    /// Whether its values are such as a sound peer sends.
    fn is_sound(&self) -> bool {
        match self {
            Self::Ring(offer) => match offer.form {
                Form::Usual => true,
                Form::NextRing(next) => next.sent < 1 << 62 && RingSpec::allows(next.bytes),
                Form::Lossy(depth) => is_sound_depth(depth),
            },
            Self::Shared { part: SharedPart::Records { bytes }, .. } => RingSpec::allows(*bytes),
            Self::Blob(BlobRecord::Region { outline, .. }) => outline.is_sound(),
            Self::Signal { signal: Signal::Exit { reason: Reason::Moved(_), .. }, .. } => false,
            _ => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn samples() -> Vec<Record> {
        let name = "n".repeat(MAX_NAME_BYTES);
        let sender = format!(
            "{name}@{name}@v{LAYOUT_VERSION}-{0:032x}.{1}-1073741824-s1023-huge-g{1}.{2}.{2}.{0:032x}.{1}.{1}",
            1,
            u64::MAX,
            u32::MAX
        );
        let sender: Reference = sender.parse().unwrap();
        let signal = |signal| Record::Signal { worker: u64::MAX, signal };
        let outline = Outline {
            size_bytes: MAX_BACKING_BYTES,
            descriptors: 2,
            kind: name,
            data: vec![0xff; MAX_CUSTOM_DATA_BYTES],
        };
        vec![
            signal(Signal::Watch),
            signal(Signal::Down(Reason::Moved(sender.clone()))),
            signal(Signal::Link { from: sender.clone(), is_on: true }),
            signal(Signal::Exit {
                from: sender.clone(),
                reason: Reason::Failed("\0 é".repeat(256)),
            }),
            Record::Moved { ring: 5, to: sender.clone() },
            Record::Ring(RingOffer {
                ring: u64::MAX,
                worker: u64::MAX,
                priority: Priority::Low,
                receiver: Some(sender.clone()),
                sender,
                wants_doorbell: true,
                form: Form::NextRing(NextRing { after_ring: 3, sent: 4, bytes: 8192 }),
                shared: Some(u64::MAX),
                stream: u64::MAX,
                tells_of_outage: true,
            }),
            Record::Shared { shared: 1, part: SharedPart::Records { bytes: 4096 } },
            Record::Retire { ring: 4, broken: Some("why".into()) },
            Record::Dying,
            BlobRecord::Region { region: u64::MAX, outline }.into(),
            BlobRecord::Returned.into(),
        ]
    }

    #[test]
    fn long_texts_are_cut_between_characters_so_that_their_records_fit() {
        let (text, cut) = ("€".repeat(5000), "€".repeat(341));
        let records = |text: &str| {
            let signal = Signal::Down(Reason::Panicked(text.into()));
            [Record::Refuse { cause: text.into() }, Record::Signal { worker: 1, signal }]
        };
        let read =
            records(&text).map(|record| Record::decode(&record.encode()).unwrap().unwrap().0);
        assert_eq!(read, records(&cut));
    }

    #[test]
    fn each_record_is_read_back_once_its_last_byte_is_there() {
        for record in samples() {
            let bytes = record.encode();
            for cut in 0..bytes.len() {
                assert_eq!(Record::decode(&bytes[..cut]), Ok(None));
            }
            assert_eq!(Record::decode(&bytes), Ok(Some((record, bytes.len()))));
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 4096, ..Config::default() })]

        #[test]
        fn a_damaged_record_is_refused_or_lies_within_its_bytes(
            record in prop::sample::select(samples()), at: prop::sample::Index, byte: u8,
        ) {
            let mut bytes = record.encode();
            *at.get_mut(&mut bytes) = byte;
            if let Ok(Some((_, taken))) = Record::decode(&bytes) {
                prop_assert!((LENGTH_BYTES..=bytes.len()).contains(&taken));
            }
        }
    }
}
