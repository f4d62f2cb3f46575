//! The private decoders, for the fuzzers in `fuzz`. Each function panics if one of them is wrong.

use std::hint::black_box;

use crate::alarm::AlarmPosting;
use crate::control::record::{Greeting, Record};
use crate::group::subscription::Terms;
use crate::inspect::report::Report;
use crate::relay;
use crate::rendezvous::posting::{decode, encode, from_file, to_file};
pub use crate::state::frame::fuzz as state;
use crate::types::reference::ProcessId;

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

/// Reads the bytes as a file on a board, as the body of a subscription and of alarms, and as another host's posting.
pub fn posting(bytes: &[u8]) {
    if let Some(body) = from_file(bytes) {
        assert_eq!(from_file(&to_file(body)), Some(body));
    }
    if let Some(terms) = Terms::parse(bytes) {
        assert!(Terms::parse(&encode(&terms)).is_some());
    }
    if let Some(alarms) = AlarmPosting::parse(bytes) {
        assert!(AlarmPosting::parse(&encode(&alarms)).is_some());
    }
    if let Some(posting) = decode::<relay::Posting>(bytes) {
        black_box(posting.into_body());
    }
}
