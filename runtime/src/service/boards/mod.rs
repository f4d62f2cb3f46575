//! This process's postings in the rendezvous, and how those who read a board learn of a change.
//!
//! A listener posts itself and then reads the items. Whoever changes an item then reads the
//! listeners, and changes a word of each one's [news](nearwire_shm::news). So one finds the other. Each board that a process listens to
//! has a word to itself there, so a change costs the same however many other boards the process listens to.
//!
//! | Module | Job |
//! |---|---|
//! | [`postings`] | making this process's postings, withdrawing them, and putting them back |
//! | [`telling`] | telling other processes of a change |
//! | [`listener`] | following a board's items |
//! | [`listening`] | reading a board, once for all its listeners here |
//! | [`pages`] | which word is for which board |
//! | [`callbacks`] | calling the listeners here that do not poll |

mod callbacks;
mod listener;
mod listening;
mod pages;
mod postings;
mod telling;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use parking_lot::{Condvar, Mutex};

pub(crate) use self::callbacks::Callback;
use self::callbacks::Called;
pub(crate) use self::listener::Listener;
use self::listening::Listening;
use self::pages::Pages;
use crate::rendezvous::{Board, Kind};
use crate::types::reference::ProcessId;

#[derive(Default)]
pub(super) struct Boards {
    state: Mutex<State>,
    /// Spares the end of each worker the lock. Relaxed everywhere: a worker's own posts come before
    /// its end.
    has_posted: AtomicBool,
    /// For each process, the listeners to call once its socket has room, by their board and number. No I/O is done
    /// under this lock.
    awaiting_socket: Mutex<HashMap<ProcessId, BTreeSet<(Board, u64)>>>,
    /// The tickets of changes that a process has yet to note. No I/O is done under this lock.
    unnoted: Mutex<HashSet<u64>>,
    noted: Condvar,
}

#[derive(Default)]
struct State {
    /// The body of each, by its owner's number.
    postings: BTreeMap<(u64, Board, Kind), Vec<u8>>,
    listenings: HashMap<Board, Listening>,
    pages: Pages,
    /// The boards whose listeners the service thread is about to call.
    changed: BTreeSet<Board>,
    /// How many looks there have been at the postings, which take turns.
    looks: usize,
    restored: Option<Instant>,
}
