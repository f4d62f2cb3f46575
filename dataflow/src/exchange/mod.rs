//! Rounds, in which every rank sends its share to every other, and waits for theirs.
//!
//! A share is any number of [`RECORDS`] and one [`END`], which says what the round was for. No rank can
//! be more than one round ahead of another.

mod fate;
pub(crate) mod meeting;
mod reception;
mod records;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nearwire::{Envelope, Inbox, Outbox, Reason, Reference, Worker};

pub(crate) use self::fate::Fate;
use self::meeting::Meeting;
use self::reception::{Reception, Share};
pub(crate) use self::records::{Chunk, Mail, Outgoing, Post, ring_bytes};
use crate::{Error, Result};

const RECORDS: &str = "dataflow.records";
const END: &str = "dataflow.end";

/// How the purpose of the last round starts.
pub(crate) const FINISH: &str = "the end of the program";

/// How long a send that finds a rank gone waits for the news of why.
const NEWS_WITHIN: Duration = Duration::from_secs(2);

pub(crate) struct Exchange {
    pub(crate) rank: usize,
    pub(crate) fate: Arc<Fate>,
    workers: Vec<Reference>,
    outbox: Outbox,
    shares: Receiver<Share>,
    /// By rank: those that belong to a round to come.
    early: Vec<VecDeque<Share>>,
    /// It gives the inbox back, so that others hear of the end only with its reason.
    reception: Option<JoinHandle<Inbox>>,
}

impl Exchange {
    pub(crate) fn join(mut worker: Worker, mut meeting: Meeting<'_>) -> Result<Self> {
        let (rank, (sender, shares)) = (meeting.rank, mpsc::channel());
        let mut reception = Reception::new(sender);
        let workers = meeting
            .hold(&mut worker, &mut reception)
            .inspect_err(|error| worker.outbox().set_reason(error.to_reason(rank)))?;
        let ((inbox, outbox), fate) = (worker.split(), Arc::<Fate>::default());
        let shared = fate.clone();
        let reception = thread::Builder::new()
            .name("nw-dataflow".into())
            .spawn(move || reception.run(inbox, shared))?;
        let early = workers.iter().map(|_| VecDeque::new()).collect();
        Ok(Self { rank, fate, workers, outbox, shares, early, reception: Some(reception) })
    }

    pub(crate) fn size(&self) -> usize {
        self.workers.len()
    }

    pub(crate) fn round(&mut self, purpose: &str, mut post: Post) -> Result<Mail> {
        self.fate.check()?;
        // Each starts with another, so that not all send to the same at once.
        let (own, size) = (self.rank, self.size());
        let others = (1..size).map(|offset| (own + offset) % size);
        for rank in others.clone() {
            let chunks = std::mem::take(&mut post[rank]);
            self.send(rank, purpose, chunks).map_err(|error| self.explain(rank, error))?;
        }
        for rank in others {
            let share = self.share_of(rank)?;
            if share.purpose != purpose {
                let problem =
                    format!("it is at {:?}, and rank {own} at {purpose:?}", share.purpose);
                return Err(self.fate.fail(Error::Disagreement { rank, problem }));
            }
            post[rank] = share.chunks;
        }
        Ok(Mail::sort(post))
    }

    fn send(&mut self, rank: usize, purpose: &str, chunks: Vec<Chunk>) -> nearwire::Result<()> {
        let mut sender = self.outbox.to(&self.workers[rank])?;
        for Chunk { lane, count, bytes } in chunks {
            let flag = i64::from(lane) << 32 | i64::from(count);
            sender.send(Envelope::new(RECORDS).flag(flag), &bytes)?;
        }
        sender.send(END, purpose.as_bytes()).map(drop)
    }

    fn share_of(&mut self, rank: usize) -> Result<Share> {
        loop {
            if let Some(share) = self.early[rank].pop_front() {
                return Ok(share);
            }
            let Ok(share) = self.shares.recv() else {
                return Err(self.fate.fail(nearwire::Error::Stopped.into()));
            };
            self.early[share.rank].push_back(share);
        }
    }

    /// Why a send failed: the rank may have given up only because of another.
    fn explain(&self, rank: usize, error: nearwire::Error) -> Error {
        if !error.is_gone() {
            return self.fate.fail(error.into());
        }
        let deadline = Instant::now() + NEWS_WITHIN;
        while self.shares.recv_timeout(deadline.saturating_duration_since(Instant::now())).is_ok() {
        }
        let is_cut_off = matches!(error, nearwire::Error::Unreachable { .. });
        let reason = if is_cut_off { Reason::Unreachable } else { Reason::Died };
        self.fate.fail(Error::Rank { rank, reason })
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if let Err(error) = self.fate.check() {
            self.outbox.set_reason(error.to_reason(self.rank));
        }
        self.outbox.stop_handle().stop();
        drop(self.reception.take().map(JoinHandle::join));
    }
}
