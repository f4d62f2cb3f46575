//! The bodies on their way from other hosts.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use nearwire::BlobMut;
use nearwire::limits::{MAX_ALIGN_BYTES, MAX_BLOBS};
use nearwire::relay::{ProcessKey, StandIn};
use nearwire_protocol::{BridgeId, Item};

use super::Body;
use crate::common::Common;
use crate::memory::{Purpose, over_budget};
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

/// The offers of one message. They get their memory at once, so that two messages cannot each hold half of what they
/// need.
#[derive(Default)]
struct Batch {
    /// Each as its size and its body's number.
    offers: Vec<(usize, u64)>,
    need_bytes: usize,
}

impl Batch {
    /// Gives memory for each offer, or nothing if the batch must wait. An error is why there will never be any.
    fn allocate(
        &self,
        host: BridgeId,
        process: ProcessKey,
        processes: &mut Processes,
    ) -> Result<Option<Vec<BlobMut>>, String> {
        let budget_bytes = processes.memory().blob_budget_bytes;
        let Some(most_used_bytes) = budget_bytes.checked_sub(self.need_bytes) else {
            return Err(over_budget(self.need_bytes, budget_bytes));
        };
        let allocate_all = |stand_in: &StandIn| {
            if stand_in.pool_usage().used_bytes > most_used_bytes {
                return Ok(None);
            }
            self.offers
                .iter()
                .map(|&(size_bytes, _)| stand_in.allocate(size_bytes))
                .collect::<Result<_, _>>()
        };
        match processes.with_pool(host, process, Purpose::Fetching, allocate_all) {
            None => Err("its process has gone".into()),
            Some(Err(error)) if processes.is_for_want_of_room(&error) => Ok(None),
            Some(outcome) => outcome.map_err(|error| error.to_string()),
        }
    }
}

/// The bodies from one host.
#[derive(Default)]
struct Source {
    entries: HashMap<u64, Entry>,
    small_bytes: usize,
    /// The offers of the message that is still coming.
    coming: Batch,
    /// The batches that wait for memory, by their process and in order.
    batches: HashMap<ProcessKey, VecDeque<Batch>>,
    /// How many offers have not been answered.
    offer_count: usize,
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

    /// Answers a process's batches as far as there is memory for them, or never will be.
    fn answer(
        &mut self,
        host: BridgeId,
        process: ProcessKey,
        processes: &mut Processes,
        common: &mut Common,
    ) {
        let Some(batches) = self.batches.get_mut(&process) else { return };
        while let Some(batch) = batches.front() {
            let mut outcome = match batch.allocate(host, process, processes) {
                Ok(Some(memories)) => Ok(memories.into_iter()),
                Ok(None) => return,
                Err(cause) => Err(cause),
            };
            for &(_, number) in &batch.offers {
                let memory = outcome
                    .as_mut()
                    .map(|memories| memories.next().expect("each offer has memory"));
                let Some(entry) = self.entries.get_mut(&number) else { continue };
                match memory {
                    Ok(memory) => entry.draft = Some(Draft { memory, filled_bytes: 0 }),
                    Err(cause) => entry.body.resolve(Err(cause.clone())),
                }
                common
                    .hosts
                    .push(host, &Item::Want { body: number, is_wanted: entry.draft.is_some() });
            }
            self.offer_count -= batch.offers.len();
            batches.pop_front();
            common.schedule.poll_soon();
        }
        self.batches.remove(&process);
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
        size_bytes: u64,
    ) -> Result<(), Violation> {
        let (source, size_bytes) = (self.source(host), size_bytes.try_into().unwrap_or(usize::MAX));
        source.add(number, Body::offered(size_bytes))?;
        source.coming.offers.push((size_bytes, number));
        let block_bytes = size_bytes.max(1).checked_next_multiple_of(MAX_ALIGN_BYTES);
        source.coming.need_bytes =
            source.coming.need_bytes.saturating_add(block_bytes.unwrap_or(usize::MAX));
        source.offer_count += 1;
        if source.offer_count > MAX_BODIES {
            return Err("it offered too many bodies");
        }
        Ok(())
    }

    /// Takes a host's word that its latest offers are all that one message from `process` has.
    pub(crate) fn take_batch(
        &mut self,
        host: BridgeId,
        process: ProcessKey,
        processes: &mut Processes,
        common: &mut Common,
    ) -> Result<(), Violation> {
        let source = self.source(host);
        let mut batch = std::mem::take(&mut source.coming);
        if batch.offers.is_empty() {
            return Err("it ended offers that it had not made");
        }
        // With the largest first, the others fill the gaps.
        batch.offers.sort_by_key(|&(size_bytes, _)| Reverse(size_bytes));
        let batches = source.batches.entry(process).or_default();
        batches.push_back(batch);
        if batches.len() == 1 {
            source.answer(host, process, processes, common);
            common.schedule.poll_soon();
        }
        Ok(())
    }

    pub(crate) fn awaits_memory(&self) -> bool {
        self.sources.values().any(|source| !source.batches.is_empty())
    }

    /// Answers the offers that there is memory for, and those that there never will be memory for.
    pub(crate) fn answer_offers(&mut self, processes: &mut Processes, common: &mut Common) {
        for (&host, source) in &mut self.sources {
            let waiting: Vec<_> = source.batches.keys().copied().collect();
            for process in waiting {
                source.answer(host, process, processes, common);
            }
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
