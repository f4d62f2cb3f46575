//! The bodies on their way to one host.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use foldhash::HashMap;
use nearwire::Blob;
use nearwire::relay::ProcessKey;
use nearwire_protocol::{BridgeId, Item, MAX_INLINE_BYTES, Mesh, PIECE_BYTES};
use nix::sys::stat::fstat;

/// What tells one process's bodies apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Fingerprint {
    /// A range of a file. No one writes there while the bridge holds the blob.
    Range { device: u64, inode: u64, offset: usize, size_bytes: usize },
    /// The hash of a payload. Equal hashes need not mean equal bytes.
    Hash(u64),
}

impl Fingerprint {
    fn of_blob(blob: &Blob) -> Option<Self> {
        let file = fstat(blob.descriptor()?).ok()?;
        Some(Self::Range {
            device: file.st_dev,
            inode: file.st_ino,
            offset: blob.offset(),
            size_bytes: blob.len(),
        })
    }
}

enum Content {
    Copy(Vec<u8>),
    Blob(Blob),
}

impl Content {
    fn len(&self) -> usize {
        match self {
            Self::Copy(bytes) => bytes.len(),
            Self::Blob(blob) => blob.len(),
        }
    }

    fn equals(&self, bytes: &[u8]) -> bool {
        match self {
            Self::Copy(own) => own == bytes,
            Self::Blob(blob) => blob.bytes().is_ok_and(|own| own == bytes),
        }
    }
}

struct LentBody {
    content: Content,
    fingerprint: Option<(ProcessKey, Fingerprint)>,
    is_small: bool,
    /// The flow that first named a large body, until the offer is answered.
    offered_for: Option<u64>,
    sent_bytes: usize,
}

impl LentBody {
    /// Returns true if the piece was the last.
    fn send_piece(&mut self, mesh: &mut Mesh, host: BridgeId, body: u64) -> nearwire::Result<bool> {
        let range = self.sent_bytes..self.content.len().min(self.sent_bytes + PIECE_BYTES);
        self.sent_bytes = range.end;
        match &self.content {
            Content::Copy(bytes) => mesh.push(host, &Item::Piece { body, bytes: &bytes[range] }),
            // Of a file, this reads just the piece.
            Content::Blob(blob) => {
                mesh.push(host, &Item::Piece { body, bytes: blob.slice(range)?.bytes()? })
            }
        }
        Ok(self.sent_bytes == self.content.len())
    }
}

/// The wanted bodies of one flow, in order. There is at least one.
struct FlowQueue {
    flow: u64,
    numbers: VecDeque<u64>,
}

/// A body that is wholly in the stream.
struct Sent {
    number: u64,
    /// The position in the stream at which the body ends.
    end: u64,
}

#[derive(Default)]
pub(crate) struct Lent {
    bodies: HashMap<u64, LentBody>,
    by_fingerprint: HashMap<(ProcessKey, Fingerprint), u64>,
    last_number: u64,
    /// The flows take turns at sending a piece.
    queues: VecDeque<FlowQueue>,
    sent: VecDeque<Sent>,
    /// The bodies that the other side has refused, or that could not be read.
    abandoned: Vec<u64>,
}

impl Lent {
    #[inline]
    pub(crate) fn lender<'a>(
        &'a mut self,
        mesh: &'a mut Mesh,
        host: BridgeId,
        flow: u64,
        process: ProcessKey,
    ) -> Lender<'a> {
        Lender { lent: self, mesh, host, flow, process, has_offered: false }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bodies.is_empty()
    }

    pub(crate) fn take_answer(&mut self, number: u64, is_wanted: bool) {
        let Some(body) = self.bodies.get_mut(&number) else { return };
        let Some(flow) = body.offered_for.take() else { return };
        if !is_wanted {
            self.abandoned.push(number);
        } else if let Some(queue) = self.queues.iter_mut().find(|queue| queue.flow == flow) {
            queue.numbers.push_back(number);
        } else {
            self.queues.push_back(FlowQueue { flow, numbers: [number].into() });
        }
    }

    /// Adds the pieces that the stream has room for, and lets go of the bodies that have arrived or never will.
    pub(crate) fn send(&mut self, mesh: &mut Mesh, host: BridgeId) {
        while let Some(mut queue) = self.queues.pop_front_if(|_| mesh.has_room(host, true)) {
            let number = queue.numbers[0];
            let body = self.bodies.get_mut(&number).expect("a body stays until it is sent");
            match body.send_piece(mesh, host, number) {
                Ok(false) => {}
                Ok(true) => {
                    queue.numbers.pop_front();
                    self.sent.push_back(Sent { number, end: mesh.pushed_position(host) });
                }
                Err(error) => {
                    tracing::warn!("a blob cannot cross: {error}");
                    queue.numbers.pop_front();
                    self.abandoned.push(number);
                }
            }
            if !queue.numbers.is_empty() {
                self.queues.push_back(queue);
            }
        }
        while let Some(number) = self.abandoned.pop() {
            self.forget(number, mesh, host);
        }
        while let Some(arrived) =
            self.sent.pop_front_if(|sent| sent.end <= mesh.arrived_position(host))
        {
            self.forget(arrived.number, mesh, host);
        }
    }

    fn forget(&mut self, number: u64, mesh: &mut Mesh, host: BridgeId) {
        if let Some(LentBody { fingerprint: Some(fingerprint), .. }) = self.bodies.remove(&number)
            && self.by_fingerprint.get(&fingerprint) == Some(&number)
        {
            self.by_fingerprint.remove(&fingerprint);
        }
        mesh.push(host, &Item::Forget { body: number });
    }
}

/// The body as which a blob crosses.
pub(crate) struct BlobBody {
    pub(crate) number: u64,
    /// Whether the body has gone whole, rather than been offered.
    pub(crate) is_small: bool,
}

/// Lends for one message of a flow, whose sender is in `process`.
pub(crate) struct Lender<'a> {
    lent: &'a mut Lent,
    mesh: &'a mut Mesh,
    host: BridgeId,
    flow: u64,
    process: ProcessKey,
    has_offered: bool,
}

impl Lender<'_> {
    #[inline]
    pub(crate) fn push(&mut self, item: &Item<'_>) {
        self.mesh.push(self.host, item);
    }

    /// Says that the message has no further body.
    #[inline]
    pub(crate) fn finish(mut self) {
        if self.has_offered {
            self.push(&Item::Offered { process: self.process });
        }
    }

    pub(crate) fn lend_blob(&mut self, blob: &Blob, may_be_small: bool) -> BlobBody {
        let fingerprint = Fingerprint::of_blob(blob);
        if let Some((number, known)) = self.find(fingerprint) {
            return BlobBody { number, is_small: known.is_small };
        }
        let small =
            if may_be_small && blob.len() <= MAX_INLINE_BYTES { blob.bytes().ok() } else { None };
        let number = self.add(Content::Blob(blob.clone()), fingerprint, small);
        BlobBody { number, is_small: small.is_some() }
    }

    /// Gives the body's number. A `spill` holds the same bytes, and saves a copy.
    pub(crate) fn lend_payload(
        &mut self,
        bytes: &[u8],
        spill: Option<Blob>,
        is_shared: bool,
    ) -> u64 {
        let fingerprint =
            is_shared.then(|| Fingerprint::Hash(self.lent.bodies.hasher().hash_one(bytes)));
        if let Some((number, known)) = self.find(fingerprint)
            && known.content.equals(bytes)
        {
            return number;
        }
        let content = spill.map_or_else(|| Content::Copy(bytes.into()), Content::Blob);
        self.add(content, fingerprint, (bytes.len() <= MAX_INLINE_BYTES).then_some(bytes))
    }

    fn find(&self, fingerprint: Option<Fingerprint>) -> Option<(u64, &LentBody)> {
        let number = *self.lent.by_fingerprint.get(&(self.process, fingerprint?))?;
        Some((number, &self.lent.bodies[&number]))
    }

    /// Sends a new body whole if its `small` bytes are given, and otherwise offers it. Gives its number.
    fn add(
        &mut self,
        content: Content,
        fingerprint: Option<Fingerprint>,
        small: Option<&[u8]>,
    ) -> u64 {
        self.lent.last_number += 1;
        let number = self.lent.last_number;
        if let Some(bytes) = small {
            self.push(&Item::Body { body: number, bytes });
            self.lent.sent.push_back(Sent { number, end: self.mesh.pushed_position(self.host) });
        } else {
            let size_bytes = content.len() as u64;
            self.push(&Item::Offer { body: number, size_bytes });
            self.has_offered = true;
        }
        let fingerprint = fingerprint.map(|fingerprint| (self.process, fingerprint));
        if let Some(fingerprint) = fingerprint {
            self.lent.by_fingerprint.insert(fingerprint, number);
        }
        let is_small = small.is_some();
        let offered_for = (!is_small).then_some(self.flow);
        self.lent.bodies.insert(
            number,
            LentBody { content, fingerprint, is_small, offered_for, sent_bytes: 0 },
        );
        number
    }
}
