//! Blobs, across real processes.

mod arrays;
mod backings;
mod budget;
mod callbacks;
mod crashes;
mod faults;
mod fork;
mod keeping;
mod model;
mod passing;
mod process_limits;
mod puppet;

use nearwire::{Backing, Blob, Domain, Envelope, Error, Pool, WhenFull, Worker};
use nearwire_tests::{
    Child, LONG, Resources, Stage, assert_says, eventually, hear, open, park, say,
};

use crate::puppet::Puppet;

const MIB: usize = 1 << 20;

fn with(blobs: &[Blob]) -> Envelope<'_> {
    Envelope::new("").blobs(blobs)
}

fn filled(pool: &Pool, size_bytes: usize, byte: u8) -> Blob {
    let mut blob = pool.allocate(size_bytes).unwrap();
    blob.fill(byte);
    blob.freeze()
}

/// The blobs of the next message.
#[track_caller]
fn receive(worker: &mut Worker) -> Vec<Blob> {
    worker.recv_timeout(LONG).unwrap().blobs().to_vec()
}

fn start_echo(stage: &Stage) -> Child {
    stage.spawn_ready(|| {
        let (mut inbox, mut outbox) = open("echo").split();
        say("ready");
        loop {
            let message = inbox.recv().unwrap();
            outbox.send(message.sender(), message.envelope(), message.payload()).unwrap();
        }
    })
}

/// The blob as it comes back from "echo", which has no opener for any kind.
fn echoed(worker: &mut Worker, blob: Blob) -> Blob {
    worker.send("echo", with(&[blob]), b"").unwrap();
    receive(worker).remove(0)
}

#[track_caller]
fn await_all_back(domain: &Domain) {
    eventually("all is back", || {
        let usage = domain.blob_usage().unwrap();
        (usage.used_bytes, usage.loans) == (0, 0)
    });
}

/// How many blob segments a process has mapped. A large one takes up to three mappings.
fn segments(child: &Child) -> usize {
    Resources::mappings(child.pid(), "nearwire-blobs").len()
}
