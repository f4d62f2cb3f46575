//! The bodies on their way from one host.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use nearwire::limits::MAX_BLOBS;
use nearwire::relay::{ProcessKey, StandIn};
use nearwire::{Blob, BlobMut, Error};
use nearwire_protocol::{BridgeId, Item};

use crate::bridge::{Bridge, Violation};

/// Far more than a bridge has on its way, but for the blobs of a few of the largest messages.
const MOST_BODIES: usize = 4 * MAX_BLOBS;
const MOST_SMALL_BYTES: usize = 64 << 20;

/// Why a message is not delivered.
pub(crate) enum Unready {
    NotYet,
    Never(String),
    Failed(Error),
}

impl From<Error> for Unready {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

#[derive(Default)]
pub(crate) struct Body {
    pub(crate) size_bytes: usize,
    small: Option<Vec<u8>>,
    /// A small one gets its blob when it is first needed as one.
    blob: OnceLock<Result<Blob, String>>,
}

impl Body {
    pub(crate) fn small(bytes: &[u8]) -> Arc<Self> {
        Arc::new(Self { size_bytes: bytes.len(), small: Some(bytes.into()), blob: OnceLock::new() })
    }

    pub(crate) fn failed(cause: String) -> Arc<Self> {
        Arc::new(Self { blob: Err(cause).into(), ..Self::default() })
    }

    pub(crate) fn small_bytes(&self) -> usize {
        self.small.as_ref().map_or(0, Vec::len)
    }

    fn arrived(&self) -> Result<&Blob, Unready> {
        self.blob
            .get()
            .ok_or(Unready::NotYet)?
            .as_ref()
            .map_err(|cause| Unready::Never(cause.clone()))
    }

    pub(crate) fn bytes(&self) -> Result<&[u8], Unready> {
        self.small.as_deref().map_or_else(|| Ok(self.arrived()?.bytes()?), Ok)
    }

    pub(crate) fn blob(&self, stand_in: &StandIn) -> Result<Blob, Unready> {
        if let (Some(bytes), None) = (&self.small, self.blob.get()) {
            let mut blob = stand_in.allocate(bytes.len())?.ok_or(Unready::NotYet)?;
            blob.copy_from_slice(bytes);
            self.blob.get_or_init(|| Ok(blob.freeze()));
        }
        self.arrived().cloned()
    }
}

struct Entry {
    body: Arc<Body>,
    /// Its memory, from when it is wanted until it is whole, and how much has come.
    draft: Option<(BlobMut, usize)>,
}

#[derive(Default)]
pub(crate) struct Borrowed {
    entries: HashMap<u64, Entry>,
    small_bytes: usize,
    /// Those that wait for memory, by their process. They get it in order, so that two messages cannot
    /// each hold half of what they need.
    offers: HashMap<ProcessKey, VecDeque<u64>>,
}

impl Borrowed {
    fn add(&mut self, number: u64, body: Arc<Body>) -> Result<(), Violation> {
        self.small_bytes += body.small_bytes();
        let is_new = self.entries.insert(number, Entry { body, draft: None }).is_none();
        let fits = self.entries.len() <= MOST_BODIES && self.small_bytes <= MOST_SMALL_BYTES;
        (is_new && fits).then_some(()).ok_or("it sent too many bodies, or two with one number")
    }

    pub(crate) fn add_small(&mut self, number: u64, bytes: &[u8]) -> Result<(), Violation> {
        self.add(number, Body::small(bytes))
    }

    pub(crate) fn get(&self, number: u64) -> Result<Arc<Body>, Violation> {
        self.entries
            .get(&number)
            .map(|entry| entry.body.clone())
            .ok_or("it named a body that it had not sent")
    }
}

impl Bridge {
    pub(crate) fn take_offer(
        &mut self,
        host: BridgeId,
        number: u64,
        process: ProcessKey,
        size_bytes: u64,
    ) -> Result<(), Violation> {
        let (borrowed, size_bytes) =
            (&mut self.host(host).borrowed, size_bytes.try_into().unwrap_or(usize::MAX));
        borrowed.add(number, Arc::new(Body { size_bytes, ..Body::default() }))?;
        let offers = borrowed.offers.entry(process).or_default();
        offers.push_back(number);
        match offers.len() {
            1 => self.grant_offers(),
            ..=MOST_BODIES => {}
            _ => return Err("it offered too many bodies"),
        }
        Ok(())
    }

    /// Finds memory for what it can.
    pub(crate) fn grant_offers(&mut self) {
        let mut has_granted = false;
        for (&host, Borrowed { entries, offers, .. }) in
            self.hosts.iter_mut().map(|(id, host)| (id, &mut host.borrowed))
        {
            offers.retain(|&process, offers| {
                while let Some(&number) = offers.front() {
                    if let Some(Entry { body, draft }) = entries.get_mut(&number) {
                        match self
                            .processes
                            .stand_in(host, process)
                            .map(|stand_in| stand_in.reserve(body.size_bytes))
                        {
                            Some(Ok(None)) => break,
                            Some(Ok(Some(memory))) => *draft = Some((memory, 0)),
                            Some(Err(error)) => drop(body.blob.set(Err(format!(
                                "{error}: see the other bridge's --blob-budget"
                            )))),
                            None => drop(body.blob.set(Err("its process has gone".into()))),
                        }
                        self.mesh
                            .push(host, &Item::Want { body: number, is_wanted: draft.is_some() });
                    }
                    has_granted |= offers.pop_front().is_some();
                }
                !offers.is_empty()
            });
        }
        if has_granted {
            self.look_soon();
        }
    }

    pub(crate) fn take_piece(
        &mut self,
        host: BridgeId,
        number: u64,
        bytes: &[u8],
    ) -> Result<(), Violation> {
        const UNWANTED: Violation = "it sent a piece that was not wanted";
        let Entry { body, draft } =
            self.host(host).borrowed.entries.get_mut(&number).ok_or(UNWANTED)?;
        let (memory, filled) = draft.as_mut().ok_or(UNWANTED)?;
        memory[*filled..].get_mut(..bytes.len()).ok_or(UNWANTED)?.copy_from_slice(bytes);
        *filled += bytes.len();
        if let Some((memory, _)) = draft.take_if(|(memory, filled)| *filled == memory.len()) {
            body.blob.get_or_init(|| Ok(memory.freeze()));
            self.tend_awaiting();
        }
        Ok(())
    }

    pub(crate) fn forget_body(&mut self, host: BridgeId, number: u64) {
        let borrowed = &mut self.host(host).borrowed;
        if let Some(Entry { body, .. }) = borrowed.entries.remove(&number) {
            borrowed.small_bytes -= body.small_bytes();
            if body.small.is_none()
                && body
                    .blob
                    .set(Err("this host's bridge could not read a blob: see its log".into()))
                    .is_ok()
            {
                self.tend_awaiting();
            }
        }
    }
}
