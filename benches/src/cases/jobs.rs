//! The cases of dataflow jobs.
//!
//! Time and peak memory are both divided by the number of words or edges. So a ratio of 1.0 between two sizes of one
//! job means that its cost grows in proportion to its input.

use super::{Case, Entry, Measurement, NEARWIRE_DEFAULT, Target, sleep};
use crate::scenario::Program::{Pagerank, Wordcount};
use crate::scenario::System::{Single, Timely};
use crate::scenario::{Job, Program, Scenario};

/// A job at its usual size, against timely and a single thread.
const fn job(
    name: &'static str,
    about: &'static str,
    program: Program,
    targets: &'static [Target],
) -> Case {
    let entries = &const { [NEARWIRE_DEFAULT, sleep(Timely), sleep(Single)] };
    Case {
        name,
        about,
        measurement: Measurement::JobTime,
        scenario: Scenario::Job(Job { program, scale: 1 }),
        entries,
        targets,
    }
}

/// A job with ten times its usual input, against the same job at its usual size.
const fn tenfold(
    name: &'static str,
    about: &'static str,
    program: Program,
    measurement: Measurement,
) -> Case {
    const fn beside_usual(program: Program) -> [Entry; 2] {
        [
            NEARWIRE_DEFAULT
                .named("nearwire-1x")
                .with_scenario(Scenario::Job(Job { program, scale: 1 })),
            NEARWIRE_DEFAULT,
        ]
    }
    let entries = match program {
        Wordcount => &const { beside_usual(Wordcount) },
        Pagerank => &const { beside_usual(Pagerank) },
    };
    let targets = &[Target::Ratio(1.0, &["nearwire-1x"])];
    Case {
        name,
        about,
        measurement,
        scenario: Scenario::Job(Job { program, scale: 10 }),
        entries,
        targets,
    }
}

pub const CASES: &[Case] = &[
    job(
        "wordcount",
        "20 million words: time for each word",
        Wordcount,
        &[Target::Ratio(0.667, &["timely"])],
    ),
    job(
        "pagerank",
        "10 iterations on 5 million edges: time for each edge",
        Pagerank,
        &[Target::Ratio(1.0, &["timely"])],
    ),
    tenfold("wordcount-10x", "ten times the words", Wordcount, Measurement::JobTime),
    tenfold("pagerank-10x", "ten times the edges", Pagerank, Measurement::JobTime),
    tenfold(
        "wordcount-peak",
        "peak memory for each word, with ten times the words",
        Wordcount,
        Measurement::JobMemory,
    ),
    tenfold(
        "pagerank-peak",
        "peak memory for each edge, with ten times the edges",
        Pagerank,
        Measurement::JobMemory,
    ),
];
