//! The bodies on their way from other hosts.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use nearwire::BlobMut;
use nearwire::limits::MAX_BLOBS;
use nearwire::relay::{ProcessKey, StandIn};
use nearwire_protocol::{BridgeId, Item};

use super::Body;
use crate::common::Common;
use crate::processes::Processes;
use crate::violation::Violation;

/// Far more than a bridge has on its way, but for the blobs of a few of the largest messages.
const MAX_BODIES: usize = 4 * MAX_BLOBS;
const MAX_SMALL_BYTES: usize = 64 << 20;

/// The memory of a large body, from when the body is wanted until it is whole.
struct Draft {
    memory: BlobMut,
    filled_bytes: usize,
}

struct Entry {
    body: Arc<Body>,
    draft: Option<Draft>,
}

impl Entry {
    /// Gives the body a draft, or fails it. Returns false if the body must wait for memory instead.
    fn reserve(&mut self, stand_in: Option<&StandIn>, budget_bytes: usize) -> bool {
        let Some(stand_in) = stand_in else {
            self.body.resolve(Err("its process has gone".into()));
            return true;
        };
        match stand_in.allocate(self.body.size_bytes(), Some(budget_bytes)) {
            Ok(None) => return false,
            Ok(Some(memory)) => self.draft = Some(Draft { memory, filled_bytes: 0 }),
            Err(error) => {
                self.body.resolve(Err(format!("{error}: see the other bridge's --blob-budget")))
            }
        }
        true
    }
}

/// The bodies from one host.
#[derive(Default)]
struct Source {
    entries: HashMap<u64, Entry>,
    small_bytes: usize,
    /// The bodies that wait for memory, by their process. They get memory in order, so that two messages cannot
    /// each hold half of what they need.
    offers: HashMap<ProcessKey, VecDeque<u64>>,
}

impl Source {
    fn add(&mut self, number: u64, body: Arc<Body>) -> Result<(), Violation> {
        self.small_bytes += body.small_bytes();
        let old = self.entries.insert(number, Entry { body, draft: None });
        if old.is_some() || self.entries.len() > MAX_BODIES || self.small_bytes > MAX_SMALL_BYTES {
            return Err("it sent too many bodies, or two with one number");
        }
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct Borrowed {
    /// One for each joined host.
    sources: BTreeMap<BridgeId, Source>,
}

impl Borrowed {
    pub(crate) fn add_host(&mut self, host: BridgeId) {
        self.sources.insert(host, Source::default());
    }

    pub(crate) fn remove_host(&mut self, host: BridgeId) {
        self.sources.remove(&host);
    }

    fn source(&mut self, host: BridgeId) -> &mut Source {
        self.sources.get_mut(&host).expect("items come only from joined hosts")
    }

    pub(crate) fn get(&self, host: BridgeId, number: u64) -> Result<Arc<Body>, Violation> {
        let entry = self.sources[&host].entries.get(&number);
        Ok(entry.ok_or("it named a body that it had not sent")?.body.clone())
    }

    pub(crate) fn take_small(
        &mut self,
        host: BridgeId,
        number: u64,
        bytes: &[u8],
    ) -> Result<(), Violation> {
        self.source(host).add(number, Body::small(bytes))
    }

    pub(crate) fn take_offer(
        &mut self,
        host: BridgeId,
        number: u64,
        process: ProcessKey,
        size_bytes: u64,
        processes: &Processes,
        common: &mut Common,
    ) -> Result<(), Violation> {
        let source = self.source(host);
        source.add(number, Body::offered(size_bytes.try_into().unwrap_or(usize::MAX)))?;
        let offers = source.offers.entry(process).or_default();
        offers.push_back(number);
        if offers.len() > MAX_BODIES {
            return Err("it offered too many bodies");
        }
        if offers.len() == 1 {
            self.answer_offers(processes, common);
        }
        Ok(())
    }

    /// Answers the offers that there is memory for, and those that there never will be memory for.
    pub(crate) fn answer_offers(&mut self, processes: &Processes, common: &mut Common) {
        let mut has_progressed = false;
        for (&host, Source { entries, offers, .. }) in &mut self.sources {
            for (&process, numbers) in offers.iter_mut() {
                while let Some(&number) = numbers.front() {
                    if let Some(entry) = entries.get_mut(&number) {
                        let stand_in = processes.stand_in(host, process);
                        if !entry.reserve(stand_in, processes.blob_budget_bytes()) {
                            break;
                        }
                        let is_wanted = entry.draft.is_some();
                        common.hosts.push(host, &Item::Want { body: number, is_wanted });
                    }
                    numbers.pop_front();
                    has_progressed = true;
                }
            }
            offers.retain(|_, numbers| !numbers.is_empty());
        }
        if has_progressed {
            common.schedule.poll_soon();
        }
    }

    /// Returns true if the piece completes its body.
    pub(crate) fn take_piece(
        &mut self,
        host: BridgeId,
        number: u64,
        bytes: &[u8],
    ) -> Result<bool, Violation> {
        const UNWANTED: Violation = "it sent a piece that was not wanted";
        let entry = self.source(host).entries.get_mut(&number).ok_or(UNWANTED)?;
        let draft = entry.draft.as_mut().ok_or(UNWANTED)?;
        let unfilled = &mut draft.memory[draft.filled_bytes..];
        unfilled.get_mut(..bytes.len()).ok_or(UNWANTED)?.copy_from_slice(bytes);
        draft.filled_bytes += bytes.len();
        let Some(whole) = entry.draft.take_if(|draft| draft.filled_bytes == draft.memory.len())
        else {
            return Ok(false);
        };
        entry.body.resolve(Ok(whole.memory.freeze()));
        Ok(true)
    }

    /// Forgets a body's number. Returns true if the body had yet to come, and so has now failed.
    pub(crate) fn forget(&mut self, host: BridgeId, number: u64) -> bool {
        let source = self.source(host);
        let Some(Entry { body, .. }) = source.entries.remove(&number) else {
            return false;
        };
        source.small_bytes -= body.small_bytes();
        let was_awaited = body.is_awaited();
        if was_awaited {
            body.resolve(Err("this host's bridge could not read a blob: see its log".into()));
        }
        was_awaited
    }
}
