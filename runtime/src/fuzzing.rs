//! The private decoders, for the fuzzers in `fuzz`. Each function panics if one of them is wrong.

use std::hint::black_box;

use crate::alarm::AlarmPosting;
use crate::control::record::{Greeting, Record};
use crate::group::subscription::Terms;
use crate::inspect::report::Report;
use crate::rendezvous::Posting;
pub use crate::state::frame::fuzz as state;
use crate::types::reference::{Incarnation, ProcessId};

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

/// Reads a file on a board, as a subscription and as alarms.
pub fn posting(text: &str) {
    let owner = Incarnation { process: PROCESS, worker: 1 };
    let Some(posting) = Posting::parse(owner, text) else { return };
    assert_eq!(Posting::parse(owner, &posting.text()).as_ref(), Some(&posting));
    black_box(Terms::parse(&posting.fields));
    if let Some(posting) = AlarmPosting::from_fields(&posting.fields) {
        assert!(AlarmPosting::from_fields(&posting.to_fields()).is_some());
    }
}
