//! Values as bytes, in chunks that each travel as one message.
//!
//! A *lane* is a number that all ranks give to the same stream of records: those of one channel, say.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Fate;
use crate::{Data, Error, Key, Result};

/// The most for any job, and so the most records in a chunk.
const CHUNK_BYTES: usize = 32 << 10;

/// Each rank has a ring from every other, so they shrink as the job grows.
pub(crate) fn ring_bytes(size: usize) -> usize {
    ((3 << 20) / size).min(CHUNKS_PER_RING * CHUNK_BYTES)
}

/// So that a sender and its receiver can work at once.
const CHUNKS_PER_RING: usize = 6;

/// Whole records.
#[derive(Clone, Debug)]
pub(crate) struct Chunk {
    pub(crate) lane: u32,
    /// A record may have no bytes.
    pub(crate) count: u32,
    pub(crate) bytes: Vec<u8>,
}

impl Chunk {
    fn read<'a, T: Deserialize<'a>>(&'a self, mut take: impl FnMut(T) -> Result<()>) -> Result<()> {
        let mut rest = &self.bytes[..];
        for _ in 0..self.count.min(CHUNK_BYTES as u32) {
            let record;
            (record, rest) = postcard::take_from_bytes(rest).map_err(Error::encoding::<T>)?;
            take(record)?;
        }
        rest.is_empty().then_some(()).ok_or_else(|| Error::encoding::<T>("bytes are left over"))
    }
}

/// The chunks for each rank, or from each.
pub(crate) type Post = Vec<Vec<Chunk>>;

/// What one lane has for each rank.
#[derive(Debug)]
pub(crate) struct Outgoing {
    pub(crate) lane: u32,
    ranks: Post,
    chunk_bytes: usize,
    pub(crate) fate: Arc<Fate>,
}

impl Outgoing {
    pub(crate) fn new(lane: u32, size: usize, fate: Arc<Fate>) -> Self {
        Self {
            lane,
            ranks: vec![Vec::new(); size],
            chunk_bytes: ring_bytes(size) / CHUNKS_PER_RING,
            fate,
        }
    }

    /// An empty one for the same lane.
    pub(crate) fn twin(&self) -> Self {
        Self::new(self.lane, self.size(), self.fate.clone())
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.ranks.len()
    }

    /// A record that cannot be written fails the job.
    #[inline]
    pub(crate) fn write<T: Serialize>(&mut self, rank: usize, record: &T) {
        let chunks = &mut self.ranks[rank];
        let is_full =
            |chunk: &Chunk| chunk.bytes.len().max(chunk.count as usize) >= self.chunk_bytes;
        if chunks.last().is_none_or(is_full) {
            // Most lanes carry little to most ranks. The rest is room for the record that ends it.
            let room = if chunks.is_empty() { 0 } else { self.chunk_bytes + 256 };
            chunks.push(Chunk { lane: self.lane, count: 0, bytes: Vec::with_capacity(room) });
        }
        let chunk = chunks.last_mut().expect("one was just added");
        chunk.count += 1;
        if let Err(error) = postcard::serialize_with_flavor(record, Append(&mut chunk.bytes)) {
            self.fate.fail(Error::encoding::<T>(error));
        }
    }

    #[inline]
    pub(crate) fn write_pair<K: Key + ?Sized>(&mut self, rank: usize, key: &K, value: &impl Data) {
        self.write(rank, &(key.written(), value));
    }

    pub(crate) fn hand_over(&mut self, post: &mut Post) {
        post.iter_mut().zip(&mut self.ranks).for_each(|(all, own)| all.append(own));
    }

    /// Hands what was written for the first rank to every rank.
    pub(crate) fn hand_to_all(&mut self, post: &mut Post) {
        let chunks = std::mem::take(&mut self.ranks[0]);
        post.iter_mut().for_each(|all| all.extend_from_slice(&chunks));
    }
}

struct Append<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Append<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// What a round has brought: for each lane, the chunks with their senders, in the order of ranks.
#[derive(Debug, Default)]
pub(crate) struct Mail(BTreeMap<u32, Vec<(usize, Chunk)>>);

impl Mail {
    pub(crate) fn sort(post: Post) -> Self {
        let mut mail = Self::default();
        for (rank, chunks) in post.into_iter().enumerate() {
            chunks.into_iter().for_each(|it| mail.0.entry(it.lane).or_default().push((rank, it)));
        }
        mail
    }

    fn take(&mut self, lane: u32) -> impl Iterator<Item = (usize, Chunk)> {
        self.0.remove(&lane).into_iter().flatten()
    }

    pub(crate) fn count(&self, lane: u32) -> usize {
        let counts = self.0.get(&lane).into_iter().flatten().map(|it| it.1.count as usize);
        counts.map(|count| count.min(CHUNK_BYTES)).sum()
    }

    pub(crate) fn values<T: Data>(&mut self, lane: u32) -> Result<Vec<T>> {
        let mut values = Vec::with_capacity(self.count(lane));
        for (_, chunk) in self.take(lane) {
            chunk.read(|value| {
                values.push(value);
                Ok(())
            })?;
        }
        Ok(values)
    }

    #[inline]
    pub(crate) fn pairs<K: Key + ?Sized, V: Data>(
        &mut self,
        lane: u32,
        mut take: impl FnMut(&K, V) -> Result<()>,
    ) -> Result<()> {
        self.take(lane).try_for_each(|(_, chunk)| {
            chunk.read(|(key, value): (K::Read<'_>, V)| take(key.borrow(), value))
        })
    }

    /// As [`pairs`](Self::pairs), a chunk at a time. `take` must empty the values.
    #[inline]
    pub(crate) fn batches<K: Key + ?Sized, V: Data>(
        &mut self,
        lane: u32,
        mut take: impl FnMut(&[&K], &mut Vec<V>) -> Result<()>,
    ) -> Result<()> {
        let mut values = Vec::new();
        self.take(lane).try_for_each(|(_, chunk)| {
            let mut keys = Vec::with_capacity(CHUNK_BYTES.min(chunk.count as usize));
            chunk.read(|(key, value): (K::Read<'_>, V)| {
                keys.push(key);
                values.push(value);
                Ok(())
            })?;
            take(&Vec::from_iter(keys.iter().map(Borrow::borrow)), &mut values)
        })
    }

    /// Fails if something was not taken.
    pub(crate) fn check_empty(mut self) -> Result<()> {
        let Some((_, chunks)) = self.0.pop_first() else { return Ok(()) };
        let problem = "it sent to a list or a channel that another rank has dropped".into();
        Err(Error::Disagreement { rank: chunks[0].0, problem })
    }
}
