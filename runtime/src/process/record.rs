//! What two processes say on their socket. Integers are in the host's byte order.
//!
//! Each side starts with a [`Greeting`]. Then come records: a [`Frame`], and any text. A ring has
//! the number that its writer's process gave it, and a worker its number in its own process.

use bytemuck::{Pod, Zeroable};
use nearwire_shm::socket::MAX_SEND_BYTES;

use crate::reference::ProcessId;
use crate::{LAYOUT_VERSION, Priority, Reference};

/// The most descriptors that a process may have sent to a peer without a [`Record::Taken`].
pub(super) const MAX_UNTAKEN: u64 = 64;

/// The same in every layout version.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Greeting {
    magic: [u8; 8],
    pub(super) version: u32,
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
const MAGIC: [u8; 8] = *b"nearwire";
const MAX_TEXT_BYTES: usize = MAX_SEND_BYTES - size_of::<Frame>();

/// What was read, and how many bytes it took; or nothing until more bytes come; or what is wrong.
type Decoded<T> = Result<Option<(T, usize)>, &'static str>;

impl Greeting {
    pub(super) fn new(process: ProcessId) -> Self {
        Self { magic: MAGIC, version: LAYOUT_VERSION, process: process.into_bytes() }
    }

    pub(super) fn process(&self) -> ProcessId {
        ProcessId::from_bytes(self.process)
    }

    pub(super) fn decode(bytes: &[u8]) -> Decoded<Self> {
        match bytes.get(..size_of::<Self>()).map(bytemuck::pod_read_unaligned::<Self>) {
            Some(greeting) if greeting.magic != MAGIC => Err("it does not speak nearwire"),
            greeting => Ok(greeting.map(|greeting| (greeting, size_of::<Self>()))),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Record {
    /// From a writer, with the segment: here is a ring to `worker`.
    Ring { ring: u64, worker: u64, priority: Priority, sender: Reference, wants_doorbell: bool },
    /// From a writer: nothing more will be written. A `broken` ring is not to be read either.
    Retire { ring: u64, broken: Option<String> },
    /// From a writer that cannot do it itself: ring `worker`'s doorbell.
    Wake { worker: u64, bit: u16, wants_descriptor: bool },
    /// From a reader: nothing more will be read.
    Closed { ring: u64, broken: Option<String> },
    /// From a reader: the room that was asked for is there.
    Room { ring: u64 },
    /// From a reader, with the segment of `worker`'s doorbell.
    Doorbell { worker: u64 },
    /// From a reader, with the socket that makes `worker`'s descriptor readable.
    Descriptor { worker: u64 },
    /// So many more descriptors have left the socket.
    Taken { count: u32 },
    /// Nothing more will be read from this socket, and every ring set up on it is broken.
    Refuse { cause: String },
}

impl Record {
    pub(super) fn has_descriptor(&self) -> bool {
        matches!(self, Self::Ring { .. } | Self::Doorbell { .. } | Self::Descriptor { .. })
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let (kind, option, small, ring, worker, text) = match *self {
            Self::Ring { ring, worker, priority, ref sender, wants_doorbell } => {
                (1, wants_doorbell, priority as u32, ring, worker, Some(sender.to_string()))
            }
            Self::Retire { ring, ref broken } => (2, broken.is_some(), 0, ring, 0, broken.clone()),
            Self::Wake { worker, bit, wants_descriptor } => {
                (3, wants_descriptor, bit.into(), 0, worker, None)
            }
            Self::Closed { ring, ref broken } => (4, broken.is_some(), 0, ring, 0, broken.clone()),
            Self::Room { ring } => (5, false, 0, ring, 0, None),
            Self::Doorbell { worker } => (6, false, 0, 0, worker, None),
            Self::Descriptor { worker } => (7, false, 0, 0, worker, None),
            Self::Taken { count } => (8, false, count, 0, 0, None),
            Self::Refuse { ref cause } => (9, false, 0, 0, 0, Some(cause.clone())),
        };
        let text = text.unwrap_or_default();
        let text = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
        let text_bytes = text.len() as u16;
        let frame = Frame { kind, option: option.into(), text_bytes, small, ring, worker };
        [bytemuck::bytes_of(&frame), text.as_bytes()].concat()
    }

    pub(super) fn decode(bytes: &[u8]) -> Decoded<Self> {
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
        let text = str::from_utf8(text).map_err(|_| MALFORMED)?;
        let option = option != 0;
        let record = match kind {
            1 => Self::Ring {
                ring,
                worker,
                priority: *Priority::ALL.get(small as usize).ok_or(MALFORMED)?,
                sender: text.parse().map_err(|_| MALFORMED)?,
                wants_doorbell: option,
            },
            2 => Self::Retire { ring, broken: option.then(|| text.to_owned()) },
            3 => Self::Wake { worker, bit: small as u16, wants_descriptor: option },
            4 => Self::Closed { ring, broken: option.then(|| text.to_owned()) },
            5 => Self::Room { ring },
            6 => Self::Doorbell { worker },
            7 => Self::Descriptor { worker },
            8 => Self::Taken { count: small },
            9 => Self::Refuse { cause: text.to_owned() },
            _ => return Err(MALFORMED),
        };
        Ok(Some((record, frame.len() + text.len())))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::limits::MAX_NAME_BYTES;

    fn samples() -> Vec<Record> {
        let name = "n".repeat(MAX_NAME_BYTES);
        let sender = format!("{name}@{name}@v1-{:032x}.{}-1073741824-s1023-huge", 1, u64::MAX);
        let sender = sender.parse().unwrap();
        vec![
            Record::Ring {
                ring: 1,
                worker: 2,
                priority: Priority::Low,
                sender,
                wants_doorbell: true,
            },
            Record::Retire { ring: 3, broken: None },
            Record::Retire { ring: 4, broken: Some("why".into()) },
            Record::Wake { worker: 5, bit: 4095, wants_descriptor: true },
            Record::Closed { ring: 6, broken: Some(String::new()) },
            Record::Room { ring: u64::MAX },
            Record::Doorbell { worker: 7 },
            Record::Descriptor { worker: 8 },
            Record::Taken { count: 9 },
            Record::Refuse { cause: "no".into() },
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
