//! A peer that speaks the protocol by hand, so that it can get it wrong.

use std::os::fd::{AsFd, OwnedFd};

use nearwire::{LAYOUT_VERSION, Placement, Reference};
use nearwire_shm::Segment;
use nearwire_shm::ring::Writer;
use nearwire_shm::socket::Socket;
use nearwire_tests::Stage;

pub struct Impostor {
    pub socket: Socket,
    receiver: Reference,
    rings: u64,
}

#[derive(serde::Serialize)]
enum Form {
    Usual,
    NextRing { after_ring: u64, sent: u64, bytes: usize },
}

impl Impostor {
    /// Connects to the process of `receiver`, and says nothing.
    pub fn connect(stage: &Stage, receiver: &Reference) -> Self {
        let path = stage.rendezvous().join(format!("process.{}/socket", ids(receiver).0));
        Self { socket: Socket::connect(&path).unwrap(), receiver: receiver.clone(), rings: 0 }
    }

    pub fn greet(self, version: u32) -> Self {
        let greeting = [&b"nearwire"[..], &version.to_ne_bytes(), &[0x11; 16]].concat();
        self.socket.send(&greeting, None).unwrap();
        self
    }

    /// Offers any descriptor as a ring from the worker "impostor".
    pub fn offer(&mut self, fd: impl AsFd) {
        self.offer_as(fd, Form::Usual);
    }

    /// Offers a ring that goes on from the last, in which `sent` messages were.
    pub fn offer_next(&mut self, fd: impl AsFd, sent: u64) {
        let (after_ring, bytes) = (self.rings, self.receiver.ring_bytes());
        self.offer_as(fd, Form::NextRing { after_ring, sent, bytes });
    }

    fn offer_as(&mut self, fd: impl AsFd, form: Form) {
        self.rings += 1;
        let sender = format!("impostor@local@v{LAYOUT_VERSION}-{}.1-4096-i", "1".repeat(32));
        let (kind, normal_priority, stream) = (0_u8, 2_u8, 0_u64);
        let (wants_doorbell, shared, receiver) = (false, None::<u64>, None::<&str>);
        let tells_of_outage = false;
        let (ring, worker) = (self.rings, ids(&self.receiver).1);
        let offer = (
            kind,
            ring,
            worker,
            normal_priority,
            sender,
            wants_doorbell,
            form,
            shared,
            stream,
            tells_of_outage,
            receiver,
        );
        let body = postcard::to_allocvec(&offer).unwrap();
        let record = [&(body.len() as u16).to_le_bytes(), &body[..]];
        self.socket.send(&record.concat(), Some(fd.as_fd())).unwrap();
    }

    /// A sound ring for the receiver, not yet offered.
    pub fn ring(&self) -> (Writer, OwnedFd) {
        let (segment, fd) = segment(self.receiver.ring_bytes());
        (Writer::create(segment), fd)
    }
}

pub fn segment(bytes: usize) -> (Segment, OwnedFd) {
    let (segment, fd) = Segment::create(c"impostor", bytes, Placement::Interleaved, false).unwrap();
    (segment, fd.try_clone().unwrap())
}

/// The process id and the worker's number in a reference.
fn ids(reference: &Reference) -> (String, u64) {
    let text = reference.to_string();
    let incarnation = text.rsplit('@').next().unwrap().split('-').nth(1).unwrap();
    let (process, worker) = incarnation.split_once('.').unwrap();
    (process.to_owned(), worker.parse().unwrap())
}
