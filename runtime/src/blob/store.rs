//! A process's pooled memory: its segments, and the budget that bounds them.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use nearwire_shm::arena::{Arena, Block};
use nearwire_shm::{LINE_BYTES, cpu};
use parking_lot::Mutex;

use super::hold::Source;
use super::region::Region;
use crate::limits::MAX_BACKING_BYTES;
use crate::service::Endpoint;
use crate::{Blob, BlobMut, Error, Placement, Release, Result, numa};

/// A pool's first segment, unless its first blob is larger. Each further one doubles the pool.
const FIRST_SEGMENT_BYTES: usize = 256 << 10;

/// The most that a pool grows by beyond what one blob needs. That takes about a tenth of a second.
const LARGEST_STEP_BYTES: usize = 256 << 20;

const PAGE_BYTES: usize = 4096;

/// How many freed blocks are kept whole, for the next blobs of their size.
const RECENT_BLOCKS: usize = 16;

/// After so many sweeps with no blob in it, a segment goes back to the kernel.
const IDLE_SWEEPS: u8 = 3;

const HAS_BLOCK_OUT: &str = "a segment is kept while it has a block out";

/// What a blob's memory must be like.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Requirements {
    pub(crate) placement: Placement,
    pub(crate) huge_pages: bool,
    pub(crate) align_bytes: usize,
}

impl Requirements {
    #[inline(always)]
    fn kind(self) -> MemoryKind {
        MemoryKind { placement: self.placement, huge_pages: self.huge_pages }
    }

    /// A segment's size is a multiple of this.
    fn page_bytes(self) -> usize {
        if self.huge_pages { numa::huge_page_bytes() } else { PAGE_BYTES }
    }
}

/// What all blobs in one segment have in common. The segments of one kind are a pool.
#[derive(Clone, Copy, Debug, PartialEq)]
struct MemoryKind {
    placement: Placement,
    huge_pages: bool,
}

#[derive(Debug)]
pub(crate) struct Store {
    state: Mutex<State>,
    /// Held while a segment is made, which is too slow for the other lock.
    growing: Mutex<()>,
    /// Whether `State::recent` has a block. Relaxed everywhere: the flag only saves taking the lock.
    has_recent: AtomicBool,
    /// The address of the block that the last two blobs both had, or zero. Relaxed everywhere: the
    /// address is only prefetched.
    hot_address: AtomicUsize,
}

#[derive(Debug, Default)]
struct State {
    /// By their region's number, so oldest first.
    segments: BTreeMap<u64, Segment>,
    /// The blocks that were freed lately, newest last. None is from a retired segment.
    recent: Vec<FreedBlock>,
    /// The address of the block that was last taken from `recent`.
    last_address: usize,
    budget_bytes: usize,
    /// The size of all segments, and of those being made.
    pooled_bytes: usize,
    /// The size of the blocks that blobs have.
    used_bytes: usize,
    /// Woken by the next blob that comes back.
    waiters: Vec<Arc<Endpoint>>,
    /// Whether no more blobs will be made.
    is_closed: bool,
}

#[derive(Debug)]
struct Segment {
    arena: Arena,
    region: Arc<Region>,
    kind: MemoryKind,
    /// Whether no more blocks are cut from the segment, because someone may still read a freed one.
    is_retired: bool,
    /// How many sweeps have found the segment empty since a block last came back.
    idle_sweeps: u8,
}

/// A free block that is kept whole, and so still counts as taken in its arena.
#[derive(Debug)]
struct FreedBlock {
    block: Block,
    region: Arc<Region>,
    kind: MemoryKind,
}

/// The bytes that a blob takes: whole lines, so that two never share one.
#[inline]
fn block_bytes(size_bytes: usize) -> usize {
    size_bytes.clamp(1, MAX_BACKING_BYTES + 1).next_multiple_of(LINE_BYTES)
}

impl Store {
    pub(crate) fn new() -> Arc<Self> {
        let budget_bytes = numa::usable_memory_bytes() / 2;
        let state = Mutex::new(State { budget_bytes, ..State::default() });
        Arc::new(Self {
            state,
            growing: Mutex::new(()),
            has_recent: AtomicBool::new(false),
            hot_address: AtomicUsize::new(0),
        })
    }

    /// Says whether a block was freed lately. If none was, and one block is used over and over, this
    /// prefetches that block's first line while the caller checks whether borrowers have returned it.
    #[inline]
    pub(super) fn look_ahead(&self) -> bool {
        let has_recent = self.has_recent.load(Relaxed);
        let hot_address = self.hot_address.load(Relaxed);
        if !has_recent && hot_address != 0 {
            cpu::prefetch_to_write(hot_address);
        }
        has_recent
    }

    #[inline(always)]
    pub(super) fn has_recent(&self) -> bool {
        self.has_recent.load(Relaxed)
    }

    /// Prefetches the first line of the block that the next blob will get, which its last reader's cache
    /// may hold. If no block is ready, this first cuts one of the size of `blob`, if its segment has room.
    pub(super) fn stock_up(&self, blob: &Blob) {
        let Source::Pool(model, _) = &blob.hold.source else {
            return;
        };
        let state = &mut *self.state.lock();
        if state.recent.is_empty()
            && let Some(segment) = state.segments.get_mut(&blob.hold.region().number)
            && !segment.is_retired
            && let Some(block) = segment.arena.cut(model.bytes().len(), LINE_BYTES)
        {
            state.recent.push(FreedBlock {
                block,
                region: segment.region.clone(),
                kind: segment.kind,
            });
            self.has_recent.store(true, Relaxed);
        }
        if let Some(FreedBlock { block, .. }) = state.recent.last() {
            cpu::prefetch_to_write(block.bytes().as_ptr().addr());
        }
    }

    /// A blob in a block that was freed lately, and so is likely still in the caches.
    #[inline]
    pub(super) fn take_recent(
        self: &Arc<Self>,
        requirements: Requirements,
        size_bytes: usize,
    ) -> Option<BlobMut> {
        let mut state = self.state.lock();
        let bytes = block_bytes(size_bytes);
        let index = state.recent.iter().rposition(|FreedBlock { block, kind, .. }| {
            block.bytes().len() == bytes
                && block.offset() & (requirements.align_bytes - 1) == 0
                && *kind == requirements.kind()
        })?;
        let FreedBlock { block, region, .. } = state.recent.remove(index);
        let address = block.bytes().as_ptr().addr();
        cpu::prefetch_to_write(address);
        let is_repeat = state.last_address == address;
        state.last_address = address;
        self.hot_address.store(if is_repeat { address } else { 0 }, Relaxed);
        self.has_recent.store(!state.recent.is_empty(), Relaxed);
        state.used_bytes += bytes;
        drop(state);
        Some(BlobMut::new(block, region, self.clone(), size_bytes))
    }

    /// Cuts a blob, from a new segment if need be. Gives nothing if the budget is used up for now,
    /// and then wakes `waiter` when a blob comes back. `on_miss` hears if a new segment is not placed as asked.
    pub(super) fn cut(
        self: &Arc<Self>,
        requirements: Requirements,
        size_bytes: usize,
        waiter: Option<&Arc<Endpoint>>,
        on_miss: impl FnOnce(&str),
    ) -> Result<Option<BlobMut>> {
        let bytes = block_bytes(size_bytes);
        let page_bytes = requirements.page_bytes();
        let least_bytes = bytes.next_multiple_of(page_bytes);
        let blob = |(block, region)| Some(BlobMut::new(block, region, self.clone(), size_bytes));

        self.hot_address.store(0, Relaxed);
        if let Some(cut) = self.state.lock().cut(requirements, bytes) {
            return Ok(blob(cut));
        }
        // Another thread's new segment may have room, and has taken its share of the budget.
        let _growing = self.growing.lock();
        // Declared first, so that these segments are dropped after the state is unlocked.
        let mut idle = Vec::new();
        let mut state = self.state.lock();
        if let Some(cut) = state.merge_recent().cut(requirements, bytes) {
            return Ok(blob(cut));
        }
        if least_bytes > state.budget_bytes {
            return Err(state.over_budget(size_bytes.max(least_bytes)));
        }
        if state.spare_bytes() < least_bytes {
            idle = state.remove_unused(|_| true);
        }
        if state.spare_bytes() < least_bytes {
            if let Some(waiter) = waiter {
                state.add_waiter(waiter);
            }
            return Ok(None);
        }
        let segment_bytes =
            state.next_segment_bytes(requirements, bytes, page_bytes).max(least_bytes);
        state.pooled_bytes += segment_bytes;
        let budget_bytes = state.budget_bytes;
        drop(state);
        drop(idle);
        let made = Self::make_segment(requirements, segment_bytes, least_bytes);
        let made_bytes = made.as_ref().map_or(0, |(arena, _)| arena.size_bytes());
        self.state.lock().pooled_bytes -= segment_bytes - made_bytes;
        let (arena, fd) = made?;
        if let Some(miss) = arena.miss() {
            on_miss(miss);
        }
        Ok(blob(self.cut_from_new_segment(arena, fd, requirements, bytes, budget_bytes)))
    }

    /// Cuts a blob that the process can do without. Such blobs leave half of the budget to the others.
    pub(super) fn cut_from_spare(
        self: &Arc<Self>,
        requirements: Requirements,
        size_bytes: usize,
    ) -> Option<BlobMut> {
        let [budget_bytes, _, used_bytes] = self.usage();
        if used_bytes + block_bytes(size_bytes).max(requirements.align_bytes) > budget_bytes / 2 {
            return None;
        }
        self.cut(requirements, size_bytes, None, |_| ()).ok()?
    }

    /// Makes a segment of `segment_bytes`. If a limit on mappings leaves no room for that, makes a smaller one, down to
    /// `least_bytes`.
    fn make_segment(
        requirements: Requirements,
        mut segment_bytes: usize,
        least_bytes: usize,
    ) -> Result<(Arena, Arc<OwnedFd>)> {
        loop {
            match Arena::create(segment_bytes, requirements.placement, requirements.huge_pages) {
                Err(nearwire_shm::Error::Placement(numa::Error::MappingLimit { .. }))
                    if segment_bytes > least_bytes =>
                {
                    let half_bytes =
                        (segment_bytes / 2).next_multiple_of(requirements.page_bytes());
                    segment_bytes = half_bytes.max(least_bytes);
                }
                made => return made.map_err(|error| Error::segment("allocating a blob", error)),
            }
        }
    }

    /// Adds a segment, whose size the caller has added to `pooled_bytes`, and cuts a block of `bytes` from it.
    fn cut_from_new_segment(
        &self,
        mut arena: Arena,
        fd: Arc<OwnedFd>,
        requirements: Requirements,
        bytes: usize,
        budget_bytes: usize,
    ) -> (Block, Arc<Region>) {
        let block =
            arena.cut(bytes, requirements.align_bytes).expect("the segment was made to fit");
        let region = Region::of_pool(fd, arena.size_bytes(), budget_bytes);
        let kind = requirements.kind();
        let segment =
            Segment { arena, region: region.clone(), kind, is_retired: false, idle_sweeps: 0 };
        let mut state = self.state.lock();
        state.segments.insert(region.number, segment);
        state.used_bytes += bytes;
        (block, region)
    }

    /// Takes back the block of a blob that no one holds any more. A tainted block retires its segment.
    #[inline]
    pub(super) fn give_back(&self, block: Block, region: Arc<Region>, release: Release) {
        // Declared first, so that it is dropped after the state is unlocked.
        let _gone;
        let mut state = self.state.lock();
        state.used_bytes -= block.bytes().len();
        let is_closed = state.is_closed;
        let segment = state.segments.get_mut(&region.number).expect(HAS_BLOCK_OUT);
        segment.is_retired |= release == Release::Tainted || is_closed;
        segment.idle_sweeps = 0;
        if segment.is_retired {
            std::hint::cold_path();
            segment.arena.give_back(block);
            _gone = (state.merge_recent().remove_unused(|segment| segment.is_retired), region);
        } else {
            let kind = segment.kind;
            if state.recent.len() == RECENT_BLOCKS {
                let oldest = state.recent.remove(0);
                state.merge(oldest);
            }
            state.recent.push(FreedBlock { block, region, kind });
            self.has_recent.store(true, Relaxed);
        }
        state.wake_waiters();
    }

    /// Gives segments that have been idle for a while back to the kernel.
    pub(crate) fn sweep(&self) {
        let _idle = self.state.lock().merge_recent().remove_unused(|segment| {
            segment.idle_sweeps += 1;
            segment.idle_sweeps > IDLE_SWEEPS
        });
    }

    /// From now on, each segment goes with its last blob.
    pub(crate) fn close(&self) {
        let _idle;
        let mut state = self.state.lock();
        state.is_closed = true;
        state.waiters.clear();
        _idle = state.merge_recent().remove_unused(|_| true);
    }

    pub(crate) fn set_budget(&self, budget_bytes: usize) {
        let _idle;
        let mut state = self.state.lock();
        state.budget_bytes = budget_bytes.min(MAX_BACKING_BYTES);
        state.wake_waiters();
        if state.pooled_bytes > budget_bytes {
            _idle = state.merge_recent().remove_unused(|_| true);
        }
    }

    pub(crate) fn budget_bytes(&self) -> usize {
        self.state.lock().budget_bytes
    }

    /// The budget, the bytes in segments, and the bytes in blobs.
    pub(crate) fn usage(&self) -> [usize; 3] {
        let state = self.state.lock();
        [state.budget_bytes, state.pooled_bytes, state.used_bytes]
    }

    /// Fails for a blob that no amount of waiting would make room for, while `kept` are held.
    pub(crate) fn check_fits(&self, size_bytes: usize, kept: &[Blob]) -> Result<()> {
        let state = self.state.lock();
        let kept: BTreeSet<_> = kept.iter().map(|blob| blob.hold.region().number).collect();
        let segments = kept.iter().filter_map(|number| state.segments.get(number));
        let kept_bytes: usize = segments.map(|segment| segment.region.outline.size_bytes).sum();
        if kept_bytes + size_bytes.next_multiple_of(PAGE_BYTES) > state.budget_bytes {
            Err(state.over_budget(size_bytes))
        } else {
            Ok(())
        }
    }

    pub(crate) fn over_budget(&self, need_bytes: usize) -> Error {
        self.state.lock().over_budget(need_bytes)
    }
}

impl State {
    /// Tries the oldest segments first, so that the newest can fall idle.
    fn cut(&mut self, requirements: Requirements, bytes: usize) -> Option<(Block, Arc<Region>)> {
        let mut segments =
            self.segments.values_mut().filter(|segment| segment.serves(requirements));
        let cut = segments.find_map(|segment| {
            Some((segment.arena.cut(bytes, requirements.align_bytes)?, segment.region.clone()))
        })?;
        self.used_bytes += bytes;
        Some(cut)
    }

    /// How large a pool's next segment should be, within the budget and the limit on files, for blocks of `bytes`.
    fn next_segment_bytes(
        &self,
        requirements: Requirements,
        bytes: usize,
        page_bytes: usize,
    ) -> usize {
        let segments = self.segments.values().filter(|segment| segment.serves(requirements));
        let pool_bytes: usize = segments.map(|segment| segment.region.outline.size_bytes).sum();
        let affordable_bytes =
            self.spare_bytes().min(numa::max_file_bytes()) / page_bytes * page_bytes;
        let step_bytes =
            pool_bytes.clamp(FIRST_SEGMENT_BYTES, LARGEST_STEP_BYTES).min(affordable_bytes);
        // Room for a whole number of such blocks, since more of one size are likely to follow.
        let stride_bytes = bytes.next_multiple_of(requirements.align_bytes);
        (step_bytes / stride_bytes * stride_bytes).next_multiple_of(page_bytes)
    }

    fn spare_bytes(&self) -> usize {
        self.budget_bytes.saturating_sub(self.pooled_bytes)
    }

    /// Gives a freed block back to its arena, which joins it with its free neighbours.
    fn merge(&mut self, FreedBlock { block, region, .. }: FreedBlock) {
        self.segments.get_mut(&region.number).expect(HAS_BLOCK_OUT).arena.give_back(block);
    }

    fn merge_recent(&mut self) -> &mut Self {
        while let Some(recent) = self.recent.pop() {
            self.merge(recent);
        }
        self
    }

    /// Removes the empty segments that `is_chosen` accepts. The caller must drop them after it has unlocked.
    fn remove_unused(
        &mut self,
        mut is_chosen: impl FnMut(&mut Segment) -> bool,
    ) -> Vec<(u64, Segment)> {
        let removed: Vec<_> = (self.segments)
            .extract_if(.., |_, segment| segment.arena.is_unused() && is_chosen(segment))
            .collect();
        self.pooled_bytes -=
            removed.iter().map(|(_, segment)| segment.region.outline.size_bytes).sum::<usize>();
        removed
    }

    fn add_waiter(&mut self, waiter: &Arc<Endpoint>) {
        if !self.waiters.iter().any(|other| Arc::ptr_eq(other, waiter)) {
            self.waiters.push(waiter.clone());
        }
    }

    #[inline]
    fn wake_waiters(&mut self) {
        while let Some(waiter) = self.waiters.pop() {
            waiter.wake_outbox();
        }
    }

    fn over_budget(&self, need_bytes: usize) -> Error {
        Error::OverBudget {
            need_bytes,
            budget_bytes: self.budget_bytes,
            pooled_bytes: self.pooled_bytes,
        }
    }
}

impl Segment {
    fn serves(&self, requirements: Requirements) -> bool {
        !self.is_retired && self.kind == requirements.kind()
    }
}
