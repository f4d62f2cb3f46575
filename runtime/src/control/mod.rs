//! The decisions of the control plane: what becomes of a link, who is told of an end, where a reference leads now,
//! and in which order connections are read.
//!
//! Nothing here has a socket, a file, a thread or a clock. The code reaches those through the traits [`Io`] and
//! [`Sockets`]. The `service` layer implements them with system calls, and `simulation` in memory.

mod connections;
mod known_items;
mod link;
pub(crate) mod record;
mod resolving;
mod signals;
#[cfg(test)]
mod simulation;
mod watches;

use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use connections::{Connections, Phase, Sockets, Status, Turn};
pub(crate) use known_items::{KnownItems, RESTORING};
pub(crate) use link::{End, LinkEvent, LinkFacts, LinkState, LinkStep, Naming};
pub use record::Signal;
pub use record::is_sound_depth;
pub(crate) use record::{
    BlobRecord, Form, LATEST_DEPTH, NextRing, Outline, Record, RingOffer, SharedPart,
};

use self::resolving::Outages;
use self::watches::Watches;
use crate::types::reference::ProcessId;
use crate::{Address, Ending, Error, Reference};

/// What the control plane of one process knows. `B` is that process's type of [`Inbox`].
#[derive(Debug)]
pub(crate) struct State<B> {
    watches: Mutex<Watches<B>>,
    outages: Mutex<Outages>,
}

impl<B> Default for State<B> {
    fn default() -> Self {
        Self { watches: Mutex::new(Watches::new()), outages: Mutex::default() }
    }
}

/// The control plane of one process, for any of its threads.
///
/// It calls [`Io`] with no lock held, unless a method there says otherwise: a signal to this same process is handled
/// at once, on the sending thread.
pub(crate) struct Control<'a, I>(pub(crate) &'a I);

/// Where a worker is told of other workers' ends.
pub(crate) trait Inbox {
    /// The worker that reads this inbox.
    fn reference(&self) -> &Reference;

    /// Gives the news after all that its worker has sent to this inbox so far.
    fn tell_in_turn(&self, ending: Ending);

    /// Gives the news ahead of any message.
    fn tell_at_once(&self, ending: Ending);

    /// Gives an [`Error::Missed`] ahead of any message. An inbox that takes part in no group need not.
    fn tell_of_misses(&self, _notice: Error) {}
}

/// A worker of this process, or one that has moved away lately.
pub(crate) struct Resident<B> {
    pub(crate) inbox: Arc<B>,
    pub(crate) moved_to: Option<Reference>,
}

/// What came of [`Io::send`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Delivery {
    /// The signal will arrive, or else the hang-up of its connection will be seen to.
    Sent,
    /// The process cannot take a connection just now.
    Busy,
    /// The process is dead or out of reach.
    Missing,
}

/// All that [`Control`] needs of its process and of the world.
pub(crate) trait Io {
    type Inbox: Inbox;

    fn state(&self) -> &State<Self::Inbox>;

    /// The live worker that the rendezvous has under a name.
    fn holder(&self, name: &Address) -> Option<Reference>;

    /// Whether a worker's process has a connection to this one, or is in the rendezvous.
    fn is_in_reach(&self, worker: &Reference) -> bool;

    /// Sends a signal about a worker to that worker's process, and connects if need be.
    fn send(&self, worker: &Reference, signal: Signal) -> Delivery;

    /// Sends a signal about one of our workers, behind the rings that were offered to that process.
    fn send_if_connected(&self, process: ProcessId, worker: u64, signal: Signal);

    /// Has [`Control::tell_of_absence`] called once all that is in our sockets now has been read.
    fn tell_of_absence_after_sockets(&self, worker: Reference);

    /// Gives a function that finds a guest by its number. The function is called under a lock.
    fn guests(&self) -> impl Fn(u64) -> Option<Resident<Self::Inbox>>;
}
