//! Jobs on threads and on real processes.

mod channels;
mod examples;
mod failures;
mod inputs;

use std::path::PathBuf;

use nearwire_dataflow::{Error, Job, Launcher, Result, Sum};
use nearwire_tests::{Stage, assert_says};

const SIZES: [usize; 4] = [1, 2, 3, 7];

fn on_threads<T: Send>(
    size: usize,
    program: impl Fn(&mut Job) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let stage = Stage::new();
    Launcher::new(size).domain(&stage.domain()).threads(program)
}

/// Runs a program, which asserts for itself, at each size.
fn at_each_size(program: impl Fn(&mut Job) -> Result<()> + Sync) {
    for size in SIZES {
        on_threads(size, &program).unwrap_or_else(|error| panic!("{size} ranks: {error}"));
    }
}

fn file(stage: &Stage, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = stage.folder().join(name);
    std::fs::write(&path, bytes).unwrap();
    path
}
