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
enum Likeness {
    /// A file, and a range of it. While we hold the blob, no one writes there.
    Range {
        device: u64,
        inode: u64,
        offset: usize,
        size_bytes: usize,
    },
    Hash(u64),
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

    fn is(&self, bytes: &[u8]) -> bool {
        match self {
            Self::Copy(own) => own == bytes,
            Self::Blob(blob) => blob.bytes().is_ok_and(|own| own == bytes),
        }
    }
}

struct Body {
    content: Content,
    likeness: Option<(ProcessKey, Likeness)>,
    is_small: bool,
    /// The flow that first named it, until it is wanted.
    offered_for: Option<u64>,
    sent_bytes: usize,
}

#[derive(Default)]
pub(crate) struct Lent {
    bodies: HashMap<u64, Body>,
    by_likeness: HashMap<(ProcessKey, Likeness), u64>,
    last: u64,
    /// The flows with bodies that are wanted, each with those in order.
    turns: VecDeque<(u64, VecDeque<u64>)>,
    /// Those that are wholly in the stream, each after the position there that it ends at.
    sent: VecDeque<(u64, u64)>,
    /// Those that the other side will not have.
    unwanted: Vec<u64>,
}

/// Lends for one flow.
pub(crate) struct Lender<'a> {
    lent: &'a mut Lent,
    mesh: &'a mut Mesh,
    host: BridgeId,
    flow: u64,
    process: ProcessKey,
}

impl Lender<'_> {
    #[inline]
    pub(crate) fn push(&mut self, item: &Item<'_>) {
        self.mesh.push(self.host, item);
    }

    /// Gives the body's number, and whether it is small.
    pub(crate) fn lend_blob(&mut self, blob: &Blob, may_be_small: bool) -> (u64, bool) {
        let (file, offset, size_bytes) =
            (blob.descriptor().and_then(|fd| fstat(fd).ok()), blob.offset(), blob.len());
        let likeness = file.map(|file| Likeness::Range {
            device: file.st_dev,
            inode: file.st_ino,
            offset,
            size_bytes,
        });
        if let Some((number, known)) = self.find(likeness) {
            return (number, known.is_small);
        }
        let bytes =
            (may_be_small && size_bytes <= MAX_INLINE_BYTES).then(|| blob.bytes().ok()).flatten();
        (self.add(Content::Blob(blob.clone()), likeness, bytes), bytes.is_some())
    }

    /// `spill` holds the same bytes, if it is there.
    pub(crate) fn lend_payload(
        &mut self,
        bytes: &[u8],
        spill: Option<Blob>,
        is_shared: bool,
    ) -> u64 {
        let likeness = is_shared.then(|| Likeness::Hash(self.lent.bodies.hasher().hash_one(bytes)));
        if let Some((number, _)) = self.find(likeness).filter(|(_, known)| known.content.is(bytes))
        {
            return number;
        }
        let content = spill.map_or_else(|| Content::Copy(bytes.into()), Content::Blob);
        self.add(content, likeness, Some(bytes).filter(|bytes| bytes.len() <= MAX_INLINE_BYTES))
    }

    fn find(&self, likeness: Option<Likeness>) -> Option<(u64, &Body)> {
        let number = *self.lent.by_likeness.get(&(self.process, likeness?))?;
        Some((number, &self.lent.bodies[&number]))
    }

    fn add(&mut self, content: Content, likeness: Option<Likeness>, whole: Option<&[u8]>) -> u64 {
        self.lent.last += 1;
        let (body, process, size_bytes) = (self.lent.last, self.process, content.len() as u64);
        self.push(
            &whole.map_or(Item::Offer { body, process, size_bytes }, |bytes| Item::Body {
                body,
                bytes,
            }),
        );
        self.lent.sent.extend(whole.map(|_| (self.mesh.positions(self.host).0, body)));
        let (likeness, is_small) = (likeness.map(|likeness| (process, likeness)), whole.is_some());
        self.lent.by_likeness.extend(likeness.map(|likeness| (likeness, body)));
        self.lent.bodies.insert(
            body,
            Body {
                content,
                likeness,
                is_small,
                offered_for: (!is_small).then_some(self.flow),
                sent_bytes: 0,
            },
        );
        body
    }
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
        Lender { lent: self, mesh, host, flow, process }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bodies.is_empty()
    }

    pub(crate) fn take_answer(&mut self, number: u64, is_wanted: bool) {
        let Some(flow) = self.bodies.get_mut(&number).and_then(|body| body.offered_for.take())
        else {
            return;
        };
        match self.turns.iter_mut().find(|(other, _)| *other == flow) {
            _ if !is_wanted => self.unwanted.push(number),
            Some((_, bodies)) => bodies.push_back(number),
            None => self.turns.push_back((flow, [number].into())),
        }
    }

    /// Adds the pieces that the stream has room for, and lets go of what has arrived.
    pub(crate) fn send(&mut self, mesh: &mut Mesh, host: BridgeId) {
        while !self.turns.is_empty() && mesh.has_room(host, true) {
            let (flow, mut numbers) = self.turns.pop_front().expect("there is one");
            let number = numbers[0];
            match self
                .bodies
                .get_mut(&number)
                .expect("it stays until it is sent")
                .send_piece(mesh, host, number)
            {
                Ok(false) => {}
                Ok(true) => self
                    .sent
                    .extend(numbers.pop_front().map(|number| (mesh.positions(host).0, number))),
                Err(error) => {
                    tracing::warn!("a blob cannot cross: {error}");
                    self.unwanted.extend(numbers.pop_front());
                }
            }
            self.turns.extend((!numbers.is_empty()).then_some((flow, numbers)));
        }
        while let Some(body) = self
            .unwanted
            .pop()
            .or_else(|| Some(self.sent.pop_front_if(|(end, _)| *end <= mesh.positions(host).1)?.1))
        {
            let likeness = self.bodies.remove(&body).and_then(|body| body.likeness);
            likeness
                .filter(|it| self.by_likeness.get(it) == Some(&body))
                .map(|it| self.by_likeness.remove(&it));
            mesh.push(host, &Item::Forget { body });
        }
    }
}

impl Body {
    /// Returns true if that was the last.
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
