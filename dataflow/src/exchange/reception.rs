//! Takes all that comes to a rank, whatever its program is doing. That is why a full ring always
//! empties, and why the end of another rank is known at once.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use nearwire::{Error as RuntimeError, Inbox, Message, Reason, Reference};

use super::{Chunk, END, FINISH, Fate, RECORDS};
use crate::{Error, Result};

/// All that one rank sent in one round.
pub(super) struct Share {
    pub(super) rank: usize,
    pub(super) purpose: String,
    pub(super) chunks: Vec<Chunk>,
}

struct Peer {
    rank: usize,
    chunks: Vec<Chunk>,
    /// Its normal end is then no failure.
    has_finished: bool,
}

pub(super) struct Reception {
    peers: HashMap<Reference, Peer>,
    shares: Sender<Share>,
}

impl Reception {
    pub(super) fn new(shares: Sender<Share>) -> Self {
        Self { peers: HashMap::new(), shares }
    }

    pub(super) fn admit(&mut self, worker: Reference, rank: usize) {
        self.peers.insert(worker, Peer { rank, chunks: Vec::new(), has_finished: false });
    }

    /// Leaves out what is not from a rank: the greeting of the job's next run, for one.
    pub(super) fn take(&mut self, message: &Message<'_>) {
        let Some(peer) = self.peers.get_mut(message.sender()) else { return };
        match message.action() {
            RECORDS => {
                let (lane, count) = ((message.flag() >> 32) as u32, message.flag() as u32);
                peer.chunks.push(Chunk { lane, count, bytes: message.payload().to_vec() });
            }
            END => {
                let purpose = String::from_utf8_lossy(message.payload()).into_owned();
                peer.has_finished = purpose.starts_with(FINISH);
                let chunks = std::mem::take(&mut peer.chunks);
                let _ = self.shares.send(Share { rank: peer.rank, purpose, chunks });
            }
            _ => {}
        }
    }

    /// Fails if what a receive has failed with ends the job.
    pub(super) fn judge(&self, error: RuntimeError) -> Result<()> {
        match &error {
            RuntimeError::Ending(ending) => match self.peers.get(&ending.worker) {
                Some(peer) if !peer.has_finished || ending.reason != Reason::Normal => {
                    Err(Error::from_reason(peer.rank, ending.reason.clone()))
                }
                _ => Ok(()),
            },
            RuntimeError::Broken { peer, .. } | RuntimeError::Skipped { from: peer, .. }
                if !self.peers.contains_key(peer) =>
            {
                Ok(())
            }
            RuntimeError::Delayed { .. } | RuntimeError::TimedOut { .. } => Ok(()),
            _ => Err(error.into()),
        }
    }

    /// Returns when the job has failed or the worker is stopped. Either ends the waits of the rank.
    pub(super) fn run(mut self, mut inbox: Inbox, fate: Arc<Fate>) -> Inbox {
        loop {
            match inbox.recv().map(|message| self.take(&message)) {
                Ok(()) => {}
                Err(RuntimeError::Stopped) => return inbox,
                Err(error) => {
                    if let Err(error) = self.judge(error) {
                        fate.fail(error);
                        inbox.stop_handle().stop();
                        return inbox;
                    }
                }
            }
        }
    }
}
