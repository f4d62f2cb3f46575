//! A segment that its owner cuts into blocks, and that other processes can only read.
//!
//! The book-keeping is private, so a peer cannot damage it. Blocks never overlap, which is what
//! lets each lend its bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nearwire_numa::Placement;
use nix::fcntl::SealFlag;

use crate::{Error, LINE_BYTES, Segment};

/// The greatest alignment of a block, which any mapping of its segment keeps.
pub const MAX_ALIGN_BYTES: usize = 4096;

/// A segment and its free ranges. Those never touch each other.
#[derive(Debug)]
pub struct Arena {
    segment: Segment,
    /// The length at each offset.
    by_offset: BTreeMap<usize, usize>,
    /// The same, as length and offset.
    by_length: BTreeSet<(usize, usize)>,
}

/// Whole lines of an arena. Dropping it leaves them in use for good.
#[derive(Debug)]
pub struct Block {
    segment: Segment,
    offset: usize,
    size_bytes: usize,
}

impl Arena {
    /// Allocates a zeroed segment, and seals it against writes by any other mapping.
    pub fn create(
        size_bytes: usize,
        placement: Placement,
        huge_pages: bool,
    ) -> Result<(Self, Arc<OwnedFd>), Error> {
        let seal = SealFlag::F_SEAL_FUTURE_WRITE;
        let (segment, fd) = Segment::create_with_seal(
            c"nearwire-blobs",
            size_bytes,
            size_bytes,
            placement,
            huge_pages,
            seal,
        )?;
        let mut arena = Self { segment, by_offset: BTreeMap::new(), by_length: BTreeSet::new() };
        arena.insert(0, size_bytes);
        Ok((arena, fd))
    }

    /// As [`Segment::miss`].
    pub fn miss(&self) -> Option<&str> {
        self.segment.miss()
    }

    /// The size of its segment.
    pub fn size_bytes(&self) -> usize {
        self.segment.size_bytes()
    }

    /// Whether no block is out.
    pub fn is_unused(&self) -> bool {
        self.by_offset.get(&0) == Some(&self.segment.size_bytes())
    }

    /// Cuts a block from the shortest range that is found to hold it.
    ///
    /// # Panics
    ///
    /// Unless the size is one or more lines, and the alignment a power of two within the limit.
    pub fn cut(&mut self, size_bytes: usize, align_bytes: usize) -> Option<Block> {
        assert!(size_bytes > 0 && size_bytes.is_multiple_of(LINE_BYTES));
        assert!(align_bytes.is_power_of_two() && align_bytes <= MAX_ALIGN_BYTES);
        // If the best fit is misaligned, skip to the ranges that are long enough at any offset.
        let shortest = |bytes: usize| self.by_length.range((bytes, 0)..).next().copied();
        let (length, start) = shortest(size_bytes)
            .filter(|&(length, start)| {
                start.next_multiple_of(align_bytes) + size_bytes <= start + length
            })
            .or_else(|| shortest(size_bytes.saturating_add(align_bytes)))?;
        let offset = start.next_multiple_of(align_bytes);
        self.remove(start, length);
        self.insert(start, offset - start);
        self.insert(offset + size_bytes, start + length - offset - size_bytes);
        Some(Block { segment: self.segment.share(), offset, size_bytes })
    }

    /// Frees a block.
    ///
    /// # Panics
    ///
    /// If it was cut from another arena.
    pub fn give_back(&mut self, block: Block) {
        assert!(block.segment.is(&self.segment));
        let (mut start, mut end) = (block.offset, block.offset + block.size_bytes);
        if let Some((&before, &length)) = self.by_offset.range(..start).next_back()
            && before + length == start
        {
            self.remove(before, length);
            start = before;
        }
        if let Some(&length) = self.by_offset.get(&end) {
            self.remove(end, length);
            end += length;
        }
        self.insert(start, end - start);
    }

    fn insert(&mut self, offset: usize, length: usize) {
        if length > 0 {
            self.by_offset.insert(offset, length);
            self.by_length.insert((length, offset));
        }
    }

    fn remove(&mut self, offset: usize, length: usize) {
        self.by_offset.remove(&offset);
        self.by_length.remove(&(length, offset));
    }
}

impl Block {
    /// The memory that it is part of.
    pub fn segment(&self) -> &Segment {
        &self.segment
    }

    /// Where it starts in its segment.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Its bytes.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the range was cut from the segment, and the seal leaves this block its only writer.
        unsafe { self.segment.bytes(self.offset, self.size_bytes) }
    }

    /// Its bytes, to write. Until then they are those of earlier blocks.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the range was cut from the segment, and no other block overlaps it.
        unsafe { self.segment.bytes_mut(self.offset, self.size_bytes) }
    }
}
