//! What two processes say on their socket. Integers are in the host's byte order.
//!
//! Each side starts with a [`Greeting`]. Then come records: a [`Frame`], and any text. A ring has
//! the number that its writer's process gave it, and a worker its number in its own process.

use bytemuck::{Pod, Zeroable};
use nearwire_shm::socket::MAX_SEND_BYTES;

use crate::blob::Outline;
use crate::limits::{
    MAX_BACKING_BYTES, MAX_CUSTOM_DATA_BYTES, MAX_CUSTOM_DESCRIPTORS, MAX_DEPTH, MAX_NAME_BYTES,
};
use crate::reference::{ProcessId, RingSpec};
use crate::{LAYOUT_VERSION, Priority, Reason, Reference};

/// The most descriptors that a process may have sent to a peer without a [`Record::Taken`].
pub(super) const MAX_UNTAKEN: u64 = 64;

/// The same in every layout version.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Greeting {
    magic: [u8; 8],
    /// With [`STAND_IN`] set by one.
    version: u32,
    process: [u8; 16],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Frame {
    kind: u8,
    option: u8,
    text_bytes: u16,
    small: u32,
    ring: u64,
    worker: u64,
}

const _: () = assert!(size_of::<Greeting>() == 28 && size_of::<Frame>() == 24);
const STAND_IN: u32 = 1 << 31;
const MAGIC: [u8; 8] = *b"nearwire";
const MAX_TEXT_BYTES: usize = MAX_SEND_BYTES - size_of::<Frame>();
const _: () = assert!(MAX_NAME_BYTES + MAX_CUSTOM_DATA_BYTES <= MAX_TEXT_BYTES);

/// What was read, and how many bytes it took; or nothing until more bytes come; or what is wrong.
type Decoded<T> = Result<Option<(T, usize)>, &'static str>;

impl Greeting {
    pub(super) fn new(process: ProcessId, is_stand_in: bool) -> Self {
        let version = LAYOUT_VERSION | if is_stand_in { STAND_IN } else { 0 };
        Self { magic: MAGIC, version, process: process.into_bytes() }
    }

    pub(super) fn version(&self) -> u32 {
        self.version & !STAND_IN
    }

    pub(super) fn is_stand_in(&self) -> bool {
        self.version & STAND_IN != 0
    }

    pub(super) fn process(&self) -> ProcessId {
        ProcessId::from_bytes(self.process)
    }

    pub(crate) fn decode(bytes: &[u8]) -> Decoded<Self> {
        match bytes.get(..size_of::<Self>()).map(bytemuck::pod_read_unaligned::<Self>) {
            Some(greeting) if greeting.magic != MAGIC => Err("it does not speak nearwire"),
            greeting => Ok(greeting.map(|greeting| (greeting, size_of::<Self>()))),
        }
    }
}

/// What marks a ring that goes on where another ends, and is read only after that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sequel {
    pub(crate) after_ring: u64,
    /// How many messages came before its first.
    pub(crate) sent: u64,
    /// Its size, in place of the one that the receiver chose.
    pub(crate) bytes: usize,
}

/// What kind of ring is offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Usual,
    Sequel(Sequel),
    /// A small ring for tokens, and behind it a lossy one of this depth.
    Lossy(u32),
}

/// One of the two segments of a shared ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SharedPart {
    Records { bytes: usize },
    Signals,
}

impl Form {
    /// The text that follows the sender's, with the number of a shared ring if one goes with it. No name holds a NUL.
    fn encode(self, shared: Option<u64>) -> String {
        let form = match self {
            Self::Usual => String::new(),
            Self::Sequel(Sequel { after_ring, sent, bytes }) => {
                format!("{after_ring} {sent} {bytes}")
            }
            Self::Lossy(depth) => depth.to_string(),
        };
        match shared {
            Some(shared) => format!("\0{form}+{shared}"),
            None if form.is_empty() => form,
            None => format!("\0{form}"),
        }
    }

    fn decode(text: &str) -> Option<(Self, Option<u64>)> {
        match text.split_once('+') {
            Some(("", shared)) => Some((Self::Usual, Some(shared.parse().ok()?))),
            Some((form, shared)) => Some((Self::parse(form)?, Some(shared.parse().ok()?))),
            None => Some((Self::parse(text)?, None)),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let numbers: Vec<u64> =
            text.split(' ').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        match numbers[..] {
            [after_ring, sent, bytes] if sent < 1 << 62 && RingSpec::allows(bytes as usize) => {
                Some(Self::Sequel(Sequel { after_ring, sent, bytes: bytes as usize }))
            }
            [depth] if (1..=MAX_DEPTH as u64).contains(&depth) => Some(Self::Lossy(depth as u32)),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Record {
    /// From a writer, with the segment: here is a ring to `worker`.
    Ring {
        ring: u64,
        worker: u64,
        priority: Priority,
        sender: Reference,
        wants_doorbell: bool,
        form: Form,
        /// The shared ring that its reader is to join.
        shared: Option<u64>,
        /// Tells the rings of its sender's publishers apart, by their group. It has 24 bits.
        stream: u32,
        /// Only for a stand-in, which has no other way to know it.
        receiver: Option<Reference>,
    },
    /// From a writer, with a segment: the rings that it is about to offer may name this shared ring.
    Shared {
        shared: u64,
        part: SharedPart,
    },
    /// From a writer: no further ring names this shared ring, unless its parts come again.
    SharedOffered {
        shared: u64,
    },
    /// From a reader: its worker is there now. Retire the ring, once no message is half written.
    Moved {
        ring: u64,
        to: Reference,
    },
    /// From a writer: nothing more will be written. A `broken` ring is not to be read either.
    Retire {
        ring: u64,
        broken: Option<String>,
    },
    /// From a writer that cannot do it itself: ring `worker`'s doorbell.
    Wake {
        worker: u64,
        bit: u16,
        wants_descriptor: bool,
    },
    /// From a reader: nothing more will be read, and no loan was taken after the message `taken`.
    Closed {
        ring: u64,
        taken: u64,
        broken: Option<String>,
    },
    /// From a stand-in: as `Closed`, because the receiver's process has died.
    Died {
        ring: u64,
        taken: u64,
    },
    /// From a stand-in: the hang-up that follows is a death.
    Dying,
    /// To a bridge: answer with `Noted` once other hosts have our changes.
    Sync {
        ticket: u64,
    },
    /// From a reader: the room that was asked for is there.
    Room {
        ring: u64,
    },
    /// From a reader, with the segment of `worker`'s doorbell.
    Doorbell {
        worker: u64,
    },
    /// From a reader, with the socket that makes `worker`'s descriptor readable.
    Descriptor {
        worker: u64,
    },
    /// From a lender: blobs may be ranges of this, once a `Part` has brought each descriptor.
    Region {
        region: u64,
        outline: Outline,
    },
    /// From a lender, with the next descriptor of `region`.
    Part {
        region: u64,
    },
    /// From a lender: no loan from `region` is out, and none will follow.
    Forget {
        region: u64,
    },
    /// From a lender, with the segment of its next ledger.
    Ledger {
        number: u8,
    },
    /// From a lender that waits: hand back what your own borrowers have, and ask so far onward.
    Recall {
        hops: u8,
    },
    /// From a borrower: a ledger has news that was asked for.
    Returned,
    /// Answer with `Down` when `worker` has ended.
    Watch {
        worker: u64,
    },
    Down {
        worker: u64,
        reason: Reason,
    },
    /// Have `worker` watch `from` in turn, or no longer.
    Link {
        worker: u64,
        from: Reference,
        is_on: bool,
    },
    Exit {
        worker: u64,
        from: Reference,
        reason: Reason,
    },
    /// A board with this word has changed. Answer with `Noted`, unless the ticket is zero.
    Changed {
        word: u16,
        ticket: u64,
    },
    Noted {
        ticket: u64,
    },
    /// Answer with `Report`.
    Inspect,
    /// With a [note](nearwire_shm::note) that holds it, unless none could be made.
    Report {
        has_note: bool,
    },
    /// So many more descriptors have left the socket.
    Taken {
        count: u32,
    },
    /// Nothing more will be read from this socket, and every ring set up on it is broken.
    Refuse {
        cause: String,
    },
}

impl Record {
    pub(super) fn has_descriptor(&self) -> bool {
        matches!(
            self,
            Self::Ring { .. }
                | Self::Shared { .. }
                | Self::Doorbell { .. }
                | Self::Descriptor { .. }
                | Self::Part { .. }
                | Self::Ledger { .. }
                | Self::Report { has_note: true }
        )
    }

    /// The same signal, for a worker that has moved.
    pub(super) fn addressed_to(mut self, moved: &Reference) -> Self {
        if let Self::Link { worker, .. } | Self::Exit { worker, .. } = &mut self {
            *worker = moved.incarnation().worker;
        }
        self
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let (kind, option, small, ring, worker, text) = match *self {
            Self::Ring {
                ring,
                worker,
                priority,
                ref sender,
                wants_doorbell,
                form,
                shared,
                stream,
                ref receiver,
            } => (
                1,
                wants_doorbell,
                stream << 8 | priority as u32,
                ring,
                worker,
                Some(format!(
                    "{sender}{}{}",
                    form.encode(shared),
                    receiver.as_ref().map(|it| format!("\0\0{it}")).unwrap_or_default()
                )),
            ),
            Self::Retire { ring, ref broken } => (2, broken.is_some(), 0, ring, 0, broken.clone()),
            Self::Wake { worker, bit, wants_descriptor } => {
                (3, wants_descriptor, bit.into(), 0, worker, None)
            }
            Self::Closed { ring, taken, ref broken } => {
                (4, broken.is_some(), 0, ring, taken, broken.clone())
            }
            Self::Room { ring } => (5, false, 0, ring, 0, None),
            Self::Doorbell { worker } => (6, false, 0, 0, worker, None),
            Self::Descriptor { worker } => (7, false, 0, 0, worker, None),
            Self::Taken { count } => (8, false, count, 0, 0, None),
            Self::Refuse { ref cause } => (9, false, 0, 0, 0, Some(cause.clone())),
            Self::Region { region, ref outline } => {
                let small = (outline.kind.len() << 8 | outline.descriptors) as u32;
                (10, false, small, region, outline.size_bytes as u64, Some(outline.kind.clone()))
            }
            Self::Part { region } => (11, false, 0, region, 0, None),
            Self::Forget { region } => (12, false, 0, region, 0, None),
            Self::Ledger { number } => (13, false, number.into(), 0, 0, None),
            Self::Recall { hops } => (14, false, hops.into(), 0, 0, None),
            Self::Returned => (15, false, 0, 0, 0, None),
            Self::Watch { worker } => (16, false, 0, 0, worker, None),
            Self::Down { worker, ref reason } => (17, false, 0, 0, worker, Some(reason.encode())),
            Self::Link { worker, ref from, is_on } => {
                (18, is_on, 0, 0, worker, Some(from.to_string()))
            }
            Self::Exit { worker, ref from, ref reason } => {
                (19, false, 0, 0, worker, Some(format!("{from}\0{}", reason.encode())))
            }
            Self::Moved { ring, ref to } => (20, false, 0, ring, 0, Some(to.to_string())),
            Self::Changed { word, ticket } => (21, false, word.into(), ticket, 0, None),
            Self::Noted { ticket } => (22, false, 0, ticket, 0, None),
            Self::Died { ring, taken } => (23, false, 0, ring, taken, None),
            Self::Dying => (24, false, 0, 0, 0, None),
            Self::Sync { ticket } => (25, false, 0, ticket, 0, None),
            Self::Inspect => (26, false, 0, 0, 0, None),
            Self::Report { has_note } => (27, has_note, 0, 0, 0, None),
            Self::Shared { shared, part: SharedPart::Records { bytes } } => {
                (28, false, 0, shared, bytes as u64, None)
            }
            Self::Shared { shared, part: SharedPart::Signals } => (29, false, 0, shared, 0, None),
            Self::SharedOffered { shared } => (30, false, 0, shared, 0, None),
        };
        let data = if let Self::Region { outline, .. } = self { &outline.data[..] } else { &[] };
        let text = text.unwrap_or_default();
        let text = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
        let text_bytes = (text.len() + data.len()) as u16;
        let frame = Frame { kind, option: option.into(), text_bytes, small, ring, worker };
        [bytemuck::bytes_of(&frame), text.as_bytes(), data].concat()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Decoded<Self> {
        const MALFORMED: &str = "it sent a malformed record on its socket";
        let Some((frame, rest)) = bytes.split_at_checked(size_of::<Frame>()) else {
            return Ok(None);
        };
        let Frame { kind, option, text_bytes, small, ring, worker } =
            bytemuck::pod_read_unaligned(frame);
        if usize::from(text_bytes) > MAX_TEXT_BYTES {
            return Err(MALFORMED);
        }
        let Some(text) = rest.get(..text_bytes.into()) else {
            return Ok(None);
        };
        let taken_bytes = frame.len() + text.len();
        // Only a region has bytes after its text.
        let text_end = if kind == 10 { small as usize >> 8 } else { text.len() };
        let (text, data) = text.split_at_checked(text_end).ok_or(MALFORMED)?;
        let text = str::from_utf8(text).map_err(|_| MALFORMED)?;
        let option = option != 0;
        let record = match kind {
            1 => {
                let (text, receiver) = match text.split_once("\0\0") {
                    Some((text, receiver)) => {
                        (text, Some(receiver.parse().map_err(|_| MALFORMED)?))
                    }
                    None => (text, None),
                };
                let (sender, (form, shared)) = match text.split_once('\0') {
                    Some((sender, form)) => (sender, Form::decode(form).ok_or(MALFORMED)?),
                    None => (text, (Form::Usual, None)),
                };
                Self::Ring {
                    ring,
                    worker,
                    priority: *Priority::ALL.get(small as u8 as usize).ok_or(MALFORMED)?,
                    sender: sender.parse().map_err(|_| MALFORMED)?,
                    wants_doorbell: option,
                    form,
                    shared,
                    stream: small >> 8,
                    receiver,
                }
            }
            2 => Self::Retire { ring, broken: option.then(|| text.to_owned()) },
            3 => Self::Wake { worker, bit: small as u16, wants_descriptor: option },
            4 => Self::Closed { ring, taken: worker, broken: option.then(|| text.to_owned()) },
            5 => Self::Room { ring },
            6 => Self::Doorbell { worker },
            7 => Self::Descriptor { worker },
            8 => Self::Taken { count: small },
            9 => Self::Refuse { cause: text.to_owned() },
            10 => {
                let (size_bytes, descriptors) = (worker as usize, small as u8 as usize);
                let counts = if text.is_empty() { 1..=1 } else { 0..=MAX_CUSTOM_DESCRIPTORS };
                if size_bytes > MAX_BACKING_BYTES
                    || data.len() > MAX_CUSTOM_DATA_BYTES
                    || !counts.contains(&descriptors)
                {
                    return Err(MALFORMED);
                }
                let outline =
                    Outline { size_bytes, descriptors, kind: text.into(), data: data.into() };
                Self::Region { region: ring, outline }
            }
            11 => Self::Part { region: ring },
            12 => Self::Forget { region: ring },
            13 => Self::Ledger { number: small as u8 },
            14 => Self::Recall { hops: small as u8 },
            15 => Self::Returned,
            16 => Self::Watch { worker },
            17 => Self::Down { worker, reason: Reason::decode(text).ok_or(MALFORMED)? },
            18 => Self::Link { worker, from: text.parse().map_err(|_| MALFORMED)?, is_on: option },
            19 => {
                let (from, reason) = text.split_once('\0').ok_or(MALFORMED)?;
                let reason = Reason::decode(reason)
                    .filter(|reason| !matches!(reason, Reason::Moved(_)))
                    .ok_or(MALFORMED)?;
                Self::Exit { worker, from: from.parse().map_err(|_| MALFORMED)?, reason }
            }
            20 => Self::Moved { ring, to: text.parse().map_err(|_| MALFORMED)? },
            21 => Self::Changed { word: small as u16, ticket: ring },
            22 => Self::Noted { ticket: ring },
            23 => Self::Died { ring, taken: worker },
            24 => Self::Dying,
            25 => Self::Sync { ticket: ring },
            26 => Self::Inspect,
            27 => Self::Report { has_note: option },
            28 if RingSpec::allows(worker as usize) => {
                Self::Shared { shared: ring, part: SharedPart::Records { bytes: worker as usize } }
            }
            29 => Self::Shared { shared: ring, part: SharedPart::Signals },
            30 => Self::SharedOffered { shared: ring },
            _ => return Err(MALFORMED),
        };
        Ok(Some((record, taken_bytes)))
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
            "{name}@{name}@v{LAYOUT_VERSION}-{:032x}.{}-1073741824-s1023-huge",
            1,
            u64::MAX
        );
        let sender: Reference = sender.parse().unwrap();
        vec![
            Record::Watch { worker: 1 },
            Record::Down { worker: 2, reason: Reason::Moved(sender.clone()) },
            Record::Moved { ring: 5, to: sender.clone() },
            Record::Link { worker: 3, from: sender.clone(), is_on: true },
            Record::Exit {
                worker: 4,
                from: sender.clone(),
                reason: Reason::Failed("\0 é".repeat(256)),
            },
            Record::Ring {
                ring: 1,
                worker: 2,
                priority: Priority::Low,
                receiver: Some(sender.clone()),
                sender,
                wants_doorbell: true,
                form: Form::Sequel(Sequel { after_ring: 3, sent: 4, bytes: 8192 }),
                shared: Some(u64::MAX),
                stream: 77,
            },
            Record::Shared { shared: 1, part: SharedPart::Records { bytes: 4096 } },
            Record::Shared { shared: 2, part: SharedPart::Signals },
            Record::SharedOffered { shared: 3 },
            Record::Retire { ring: 3, broken: None },
            Record::Retire { ring: 4, broken: Some("why".into()) },
            Record::Wake { worker: 5, bit: 4095, wants_descriptor: true },
            Record::Closed { ring: 6, taken: 2, broken: Some(String::new()) },
            Record::Died { ring: 6, taken: 2 },
            Record::Dying,
            Record::Sync { ticket: 3 },
            Record::Room { ring: u64::MAX },
            Record::Doorbell { worker: 7 },
            Record::Descriptor { worker: 8 },
            Record::Taken { count: 9 },
            Record::Refuse { cause: "no".into() },
            Record::Region {
                region: 10,
                outline: Outline {
                    size_bytes: MAX_BACKING_BYTES,
                    descriptors: 2,
                    kind: name,
                    data: vec![0xff; MAX_CUSTOM_DATA_BYTES],
                },
            },
            Record::Part { region: 11 },
            Record::Forget { region: 12 },
            Record::Ledger { number: 13 },
            Record::Recall { hops: 14 },
            Record::Returned,
            Record::Changed { word: 15, ticket: 16 },
            Record::Noted { ticket: 17 },
            Record::Inspect,
            Record::Report { has_note: true },
        ]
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
                prop_assert!((size_of::<Frame>()..=bytes.len()).contains(&taken));
            }
        }
    }
}
