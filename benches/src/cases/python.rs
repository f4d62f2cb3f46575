//! The cases of the Python package, beside the packages that a Python program could use instead.
//!
//! Only iceoryx2 can spin. It does so wherever a case does not say how to wait, since that is its
//! fastest. Only pyzmq works with asyncio.

use super::traffic::{MIXED, TICKER_SYMBOLS, with_round_trips};
use super::{Case, Entry, Measurement, Target};
use crate::protocol::Wait;
use crate::scenario::PythonPackage::{
    self, Iceoryx2, Nearwire, Numpy, Pipe, Pyzmq, Queue, SharedMemory, Zenoh,
};
use crate::scenario::traffic::{Receiving, RoundTrip};
use crate::scenario::{Arrays, Scenario, System, Traffic};

const fn entry(package: PythonPackage, wait: Wait) -> Entry {
    Entry::new(System::Python(package), wait)
}

/// nearwire may cost so many times what the named entry does.
const fn times(limit: f64, rival: &'static [&'static str]) -> Target {
    Target::RatioOf(Nearwire.name(), limit, rival)
}

const NEARWIRE: Entry = entry(Nearwire, Wait::Default);
const PYZMQ: Entry = entry(Pyzmq, Wait::Sleep);
const ICEORYX2: Entry = entry(Iceoryx2, Wait::Spin);
const ZENOH: Entry = entry(Zenoh, Wait::Sleep);
const PIPE: Entry = entry(Pipe, Wait::Sleep);
const SHARED_MEMORY: Entry = entry(SharedMemory, Wait::Sleep);
const QUEUE: Entry = entry(Queue, Wait::Sleep);

const ALL: &[Entry] = &[ICEORYX2, NEARWIRE, PYZMQ, ZENOH, PIPE, QUEUE];
const ALL_FOR_FRAMES: &[Entry] = &[ICEORYX2, NEARWIRE, SHARED_MEMORY, PYZMQ, ZENOH, PIPE, QUEUE];

const ROUND_TRIPS: Scenario =
    Scenario::Traffic(with_round_trips(RoundTrip::Send, Traffic::SIMPLEST));

const FULL_HD: Arrays = Arrays { shape: [1080, 1920, 3], is_copied: false, is_filled: false };
const POOLED_FRAMES: Scenario = Scenario::Arrays(FULL_HD);

pub const CASES: &[Case] = &[
    Case {
        name: "python-spin",
        about: "from Python: round trip, both spinning",
        measurement: Measurement::RoundTrip,
        scenario: ROUND_TRIPS,
        entries: &[entry(Nearwire, Wait::Spin), ICEORYX2],
        targets: &[times(0.25, &["iceoryx2-python"])],
    },
    Case {
        name: "python-rtt",
        about: "round trip with no option set",
        measurement: Measurement::RoundTrip,
        scenario: ROUND_TRIPS,
        entries: &[entry(Iceoryx2, Wait::Sleep), NEARWIRE, PYZMQ, ZENOH, PIPE, QUEUE],
        targets: &[times(0.25, &["pyzmq"])],
    },
    Case {
        name: "python-asyncio",
        about: "round trip with asyncio at both ends",
        measurement: Measurement::RoundTrip,
        scenario: ROUND_TRIPS,
        entries: &[entry(Nearwire, Wait::Asyncio), entry(Pyzmq, Wait::Asyncio)],
        targets: &[times(0.5, &["pyzmq"])],
    },
    Case {
        name: "python-stream",
        about: "a stream of 64 actions at random",
        measurement: Measurement::Stream,
        scenario: Scenario::Traffic(Traffic { receiving: Receiving::Single, ..TICKER_SYMBOLS }),
        entries: ALL,
        targets: &[times(0.3, &["pyzmq"])],
    },
    Case {
        name: "python-mixed",
        about: "a stream to 4 receivers, 1,000 actions of 3 to 60 bytes, mixed sizes",
        measurement: Measurement::Stream,
        scenario: Scenario::Traffic(Traffic { senders: 1, receiving: Receiving::Single, ..MIXED }),
        entries: ALL,
        targets: &[times(0.3, &["pyzmq"])],
    },
    Case {
        name: "python-frame",
        about: "take a 1080p array from the pool, stamp it, send, read the stamp, reply",
        measurement: Measurement::RoundTrip,
        scenario: POOLED_FRAMES,
        entries: ALL_FOR_FRAMES,
        targets: &[times(0.01, &["pyzmq"])],
    },
    Case {
        name: "python-frame-1g",
        about: "the same with 1 GiB, against the 1080p frame",
        measurement: Measurement::RoundTrip,
        scenario: Scenario::Arrays(Arrays { shape: [1 << 14, 1 << 14, 4], ..FULL_HD }),
        entries: &[
            NEARWIRE.named("nearwire-1080p").with_scenario(POOLED_FRAMES),
            NEARWIRE,
            PYZMQ.named("pyzmq-1080p").with_scenario(POOLED_FRAMES),
        ],
        targets: &[times(0.01, &["pyzmq-1080p"]), times(1.2, &["nearwire-1080p"])],
    },
    Case {
        name: "python-frame-read",
        about: "take a 1080p array from the pool, fill it, send, read all of it, reply",
        measurement: Measurement::RoundTrip,
        scenario: Scenario::Arrays(Arrays { is_filled: true, ..FULL_HD }),
        entries: ALL_FOR_FRAMES,
        targets: &[times(1.0, &["pyzmq"])],
    },
    Case {
        name: "python-copy",
        about: "a 1080p array from ordinary memory and a reply, against one `numpy.copyto`",
        measurement: Measurement::RoundTrip,
        scenario: Scenario::Arrays(Arrays { is_copied: true, ..FULL_HD }),
        // The others have no pool, so `python-frame` has measured them from ordinary memory.
        entries: &[entry(Numpy, Wait::Default), NEARWIRE, ICEORYX2, SHARED_MEMORY, ZENOH],
        targets: &[times(1.2, &["numpy"])],
    },
];
