//! The private decoders, for the fuzzers in `fuzz`. Each function panics if one of them is wrong.

use std::hint::black_box;

use nearwire_shm::ring::{Header, Kind};

use crate::alarm::AlarmPosting;
pub use crate::blob::array::fuzz as array;
use crate::control::record::{Greeting, Record};
use crate::group::{PatternList, Terms};
use crate::inspect::report::Report;
pub use crate::journal::fuzz_store as journal;
use crate::limits::{MAX_FIELD_DEPTH, MAX_FIELDS};
use crate::rendezvous::posting::{decode, encode, from_file, to_file};
use crate::service::descriptions::ReceivedTypes;
pub use crate::state::frame::fuzz as state;
pub use crate::state::store::fuzz as state_store;
use crate::types::reference::ProcessId;
use crate::{Address, Field, PayloadType, relay};

const PROCESS: ProcessId = ProcessId::from_u128(0x0123456789abcdef0123456789abcdef);

/// Reads what a peer might send on its socket.
pub fn socket(mut bytes: &[u8]) {
    black_box(Greeting::decode(bytes).is_ok());
    while let Ok(Some((record, taken))) = Record::decode(bytes) {
        assert!(matches!(Record::decode(&record.encode()), Ok(Some(_))), "{record:?}");
        bytes = &bytes[taken..];
    }
}

/// Reads what a process might say of itself.
pub fn report(bytes: &[u8]) {
    if let Some(report) = Report::decode(bytes, PROCESS) {
        assert!(Report::decode(&report.encode(), PROCESS).is_some());
    }
}

/// Reads the bytes as a file on a board, as the body of a subscription, of patterns and of alarms, and as another host's posting.
pub fn posting(bytes: &[u8]) {
    if let Some(body) = from_file(bytes) {
        assert_eq!(from_file(&to_file(body)), Some(body));
    }
    if let Some(terms) = Terms::parse(bytes) {
        assert!(Terms::parse(&encode(&terms)).is_some());
    }
    if let Some(mut list) = PatternList::parse(bytes) {
        black_box(list.covering(&Address::unchecked("camera/left", "plant")).count());
        list.rename_subscriber(Clone::clone);
        assert!(PatternList::parse(&encode(&list)).is_some());
    }
    if let Some(alarms) = AlarmPosting::parse(bytes) {
        assert!(AlarmPosting::parse(&encode(&alarms)).is_some());
    }
    if let Some(posting) = decode::<relay::Posting>(bytes) {
        black_box(posting.into_body());
    }
}

/// Reads two descriptions of types, whole and in parts, and compares the types.
pub fn types(one: &[u8], other: &[u8]) {
    let mut received = ReceivedTypes::default();
    for part in one.split(|&byte| byte == 0xf7) {
        let (&label, part) = part.split_first().unwrap_or((&0, part));
        let header =
            Header { kind: Kind::Description, label: label.into(), flag: (label >> 7).into() };
        black_box(received.take_part(header, part));
    }
    black_box(PayloadType::read(other, |fingerprint| received.find(fingerprint)));

    let types = [one, other].map(PayloadType::decode);
    for declared in types.iter().flatten() {
        let again = PayloadType::decode(&declared.encode()).expect("it was just decoded");
        assert_eq!(
            (&again, again.fields(), again.schema()),
            (declared, declared.fields(), declared.schema())
        );
        assert!(count_fields(declared.fields(), declared.size_bytes(), 1) <= MAX_FIELDS);
    }
    if let [Some(wanted), Some(sent)] = &types {
        let outcome =
            wanted.check(Some(sent), sent.size_bytes()).map_err(|error| error.to_string());
        assert!(outcome.is_err() || wanted.size_bytes() <= sent.size_bytes());
    }
}

/// Panics unless each field lies within its struct, at a depth within the limit.
fn count_fields(fields: &[Field], struct_bytes: usize, depth: usize) -> usize {
    let count = |field: &Field| {
        let size_bytes = field.element_bytes() * field.array_length().unwrap_or(1);
        assert!(size_bytes > 0 && field.offset_bytes() + size_bytes <= struct_bytes);
        assert!(depth <= MAX_FIELD_DEPTH);
        1 + count_fields(field.fields(), field.element_bytes(), depth + 1)
    };
    fields.iter().map(count).sum()
}
