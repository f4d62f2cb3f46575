//! The cases of ordinary traffic, and what nearwire must reach in each.

use super::{Case, Entry, Measurement, NEARWIRE_DEFAULT, Target, spin};
use crate::scenario::System::{Aeron, Nearwire, NearwireC};
use crate::scenario::traffic::{ByteRange, Receiving, RoundTrip, Sending};
use crate::scenario::{Scenario, Traffic};

const ENTRIES: &[Entry] =
    &[NEARWIRE_DEFAULT.named("nearwire-default"), spin(NearwireC), spin(Nearwire), spin(Aeron)];

const C_KEEPS_UP: Target = Target::RatioOf("nearwire-c", 1.2, &["nearwire"]);

const DEFAULT_KEEPS_UP: Target = Target::RatioOf("nearwire-default", 1.3, &["nearwire"]);

const MIXED_SIZES: ByteRange = ByteRange { min: 16, max: 256 };
const MIXED_LENGTHS: ByteRange = ByteRange { min: 3, max: 60 };

pub const TICKER_SYMBOLS: Traffic = Traffic { actions: 64, ..Traffic::SIMPLEST };

pub const MIXED: Traffic = Traffic {
    senders: 3,
    receivers: 4,
    actions: 1000,
    action_bytes: MIXED_LENGTHS,
    payload_bytes: MIXED_SIZES,
    ..Traffic::SIMPLEST
};

const fn group(subscribers: usize) -> Traffic {
    Traffic { receivers: subscribers, is_group: true, ..TICKER_SYMBOLS }
}

const fn mixed_group(subscribers: usize) -> Traffic {
    Traffic { payload_bytes: MIXED_SIZES, ..group(subscribers) }
}

pub const fn with_round_trips(way: RoundTrip, traffic: Traffic) -> Traffic {
    Traffic { round_trip: Some(way), receiving: Receiving::Single, ..traffic }
}

/// The targets of a case in which nearwire may cost so many times what Aeron does.
const fn times_aeron(limit: f64) -> [Target; 3] {
    [Target::Ratio(limit, &["aeron"]), DEFAULT_KEEPS_UP, C_KEEPS_UP]
}

/// Traffic that goes as fast as it can.
const fn unpaced(
    name: &'static str,
    about: &'static str,
    traffic: Traffic,
    targets: &'static [Target],
) -> Case {
    let measurement =
        if traffic.round_trip.is_some() { Measurement::RoundTrip } else { Measurement::Stream };
    Case {
        name,
        about,
        measurement,
        scenario: Scenario::Traffic(traffic),
        entries: ENTRIES,
        targets,
    }
}

/// Traffic at a fixed rate.
const fn delay(name: &'static str, about: &'static str, traffic: Traffic, per_second: u32) -> Case {
    Case {
        name,
        about,
        measurement: Measurement::Delay { per_second },
        scenario: Scenario::Traffic(traffic),
        entries: ENTRIES,
        targets: &[
            Target::Ratio(1.05, &["aeron"]),
            Target::P99RatioByRound(1.2, "aeron"),
            DEFAULT_KEEPS_UP,
            C_KEEPS_UP,
        ],
    }
}

pub const CASES: &[Case] = &[
    unpaced(
        "reserve",
        "a stream of one action, with `to` and `reserve` for each message",
        Traffic { sending: Sending::Reserve, ..Traffic::SIMPLEST },
        &times_aeron(0.7),
    ),
    unpaced(
        "sizes",
        "a stream of mixed sizes: eight from 16 to 256 bytes, at random",
        Traffic { payload_bytes: MIXED_SIZES, ..Traffic::SIMPLEST },
        &times_aeron(0.7),
    ),
    unpaced("actions", "a stream of 64 actions at random", TICKER_SYMBOLS, &times_aeron(0.9)),
    unpaced(
        "actions-4k",
        "the same with 4,096 actions of 3 to 60 bytes",
        Traffic { actions: 4096, action_bytes: MIXED_LENGTHS, ..Traffic::SIMPLEST },
        &times_aeron(1.0),
    ),
    unpaced(
        "receivers-8",
        "a stream from one sender to 8 receivers at random",
        Traffic { receivers: 8, ..Traffic::SIMPLEST },
        &times_aeron(1.0),
    ),
    unpaced(
        "senders-8",
        "a stream from 8 senders at random to one receiver",
        Traffic { senders: 8, ..Traffic::SIMPLEST },
        &times_aeron(0.9),
    ),
    unpaced(
        "mixed",
        "3 senders to 4 receivers, 1,000 actions of 3 to 60 bytes, mixed sizes",
        MIXED,
        &times_aeron(1.0),
    ),
    unpaced("group-1", "a group with one subscriber, 64 actions", group(1), &times_aeron(0.9)),
    unpaced(
        "group-4",
        "4 subscribers, 64 actions, mixed sizes: for each publication",
        mixed_group(4),
        &times_aeron(1.0),
    ),
    unpaced("group-16", "the same with 16", mixed_group(16), &times_aeron(1.0)),
    unpaced("group-64", "the same with 64", mixed_group(64), &times_aeron(1.0)),
    unpaced(
        "rtt-one",
        "round trip of one action, with the target given for each message",
        with_round_trips(RoundTrip::Send, Traffic::SIMPLEST),
        &times_aeron(0.95),
    ),
    unpaced(
        "rtt-actions",
        "the same with 64 actions at random",
        with_round_trips(RoundTrip::Send, TICKER_SYMBOLS),
        &times_aeron(1.0),
    ),
    unpaced(
        "rtt-senders",
        "the same from 8 senders at random",
        with_round_trips(RoundTrip::Send, Traffic { senders: 8, ..TICKER_SYMBOLS }),
        &times_aeron(1.0),
    ),
    unpaced(
        "rtt-mixed",
        "round trips of the traffic of `mixed`",
        with_round_trips(RoundTrip::Send, MIXED),
        &times_aeron(1.0),
    ),
    unpaced(
        "call",
        "call and reply, against Aeron's round trip",
        with_round_trips(RoundTrip::Call, Traffic::SIMPLEST),
        &times_aeron(1.1),
    ),
    delay(
        "delay-100k",
        "64 actions, 100,000 a second: from due until checked",
        TICKER_SYMBOLS,
        100_000,
    ),
    delay("delay-1m", "the same at 1 million a second", TICKER_SYMBOLS, 1_000_000),
    delay("delay-4m", "the same at 4 million", TICKER_SYMBOLS, 4_000_000),
    delay("delay-group-100k", "delay-100k to 4 subscribers, timed at each", group(4), 100_000),
    delay("delay-group-1m", "the same at 1 million a second", group(4), 1_000_000),
    delay("delay-group-4m", "the same at 4 million", group(4), 4_000_000),
];
