//! The cases of what a stream can be asked for: a described type, a pattern, send times, a queue, or only the latest.

use super::{Case, Entry, Measurement, Target, sleep, spin};
use crate::scenario::Route::{Direct, Group};
use crate::scenario::System::{Nearwire, Zeromq};
use crate::scenario::{Extra, Route, Scenario, Symbols};

const fn baseline(name: &'static str, route: Route, extra: Extra) -> Entry {
    spin(Nearwire).named(name).with_scenario(Scenario::StreamWith(route, extra))
}

const fn without(route: Route) -> Entry {
    baseline("nearwire-without", route, Extra::Nothing)
}

const fn reading_the_clock(route: Route) -> Entry {
    baseline("nearwire-clock", route, Extra::ClockReading)
}

const fn symbols(count: usize, is_latest: bool) -> Scenario {
    Scenario::Symbols(Symbols { count, is_latest })
}

const fn lossless(count: usize) -> Entry {
    spin(Nearwire).named("nearwire-lossless").with_scenario(symbols(count, false))
}

const A_TENTH_MORE: &[Target] = &[Target::Ratio(1.1, &["nearwire-without"])];
const ONE_READING_MORE: &[Target] = &[Target::Ratio(1.0, &["nearwire-clock"])];
const QUARTER_OF_ZEROMQ: &[Target] = &[Target::Ratio(0.25, &["zeromq"])];
const TWICE_LOSSLESS: &[Target] = &[Target::Ratio(2.0, &["nearwire-lossless"])];

const QUEUES: &[Entry] = &[spin(Nearwire), sleep(Zeromq)];

const fn stream(
    name: &'static str,
    about: &'static str,
    scenario: Scenario,
    entries: &'static [Entry],
    targets: &'static [Target],
) -> Case {
    Case { name, about, measurement: Measurement::Stream, scenario, entries, targets }
}

pub const CASES: &[Case] = &[
    stream(
        "stream-typed",
        "a stream with a described type, which the receiver checks",
        Scenario::StreamWith(Direct, Extra::DescribedType),
        &[without(Direct), spin(Nearwire)],
        A_TENTH_MORE,
    ),
    stream(
        "pubsub-typed",
        "the same to a subscriber",
        Scenario::StreamWith(Group, Extra::DescribedType),
        &[without(Group), spin(Nearwire)],
        A_TENTH_MORE,
    ),
    stream(
        "pubsub-pattern",
        "a stream to a subscriber of a pattern",
        Scenario::StreamWith(Group, Extra::Pattern),
        &[without(Group), spin(Nearwire)],
        A_TENTH_MORE,
    ),
    stream(
        "stream-timed",
        "a stream with send times, against one whose sender reads the clock",
        Scenario::StreamWith(Direct, Extra::SendTimes),
        &[without(Direct), reading_the_clock(Direct), spin(Nearwire)],
        ONE_READING_MORE,
    ),
    stream(
        "pubsub-timed",
        "the same to a subscriber",
        Scenario::StreamWith(Group, Extra::SendTimes),
        &[without(Group), reading_the_clock(Group), spin(Nearwire)],
        ONE_READING_MORE,
    ),
    stream("queue-4", "a queue of 4 members", Scenario::Queue(4), QUEUES, QUARTER_OF_ZEROMQ),
    stream("queue-16", "the same with 16", Scenario::Queue(16), QUEUES, QUARTER_OF_ZEROMQ),
    stream(
        "latest-500",
        "500 actions at random, to a subscriber that wants the latest of each",
        symbols(500, true),
        &[lossless(500), spin(Nearwire)],
        TWICE_LOSSLESS,
    ),
    stream(
        "latest-5k",
        "the same with 5,000",
        symbols(5000, true),
        &[lossless(5000), spin(Nearwire)],
        TWICE_LOSSLESS,
    ),
];
