//! This process's postings in the rendezvous, and how those who read a board learn of a change.
//!
//! A listener posts itself and then reads the items. Whoever changes an item then reads the
//! listeners, and changes a word of each one's [news]. So one finds the other. Each board that a process listens to
//! has a word to itself there, so a change costs the same however many other boards the process listens to.
//!
//! | Module | Job |
//! |---|---|
//! | [`postings`] | making this process's postings, withdrawing them, and putting them back |
//! | [`telling`] | telling other processes of a change |
//! | [`listener`] | following a board's items |
//! | [`callbacks`] | calling the listeners here that do not poll |

mod callbacks;
mod listener;
mod postings;
mod telling;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use nearwire_shm::news::{self, News};
use parking_lot::{Condvar, Mutex};
use slab::Slab;

pub(crate) use self::callbacks::Callback;
use self::callbacks::Called;
pub(crate) use self::listener::Listener;
use crate::control::KnownItems;
use crate::rendezvous::{Board, Kind};
use crate::types::reference::ProcessId;

#[derive(Default)]
pub(super) struct Boards {
    state: Mutex<State>,
    /// Spares the end of each worker the lock. Relaxed everywhere: a worker's own posts come before
    /// its end.
    has_posted: AtomicBool,
    /// For each process, the listeners to call once its socket has room, by their word and number. No I/O is done
    /// under this lock.
    awaiting_socket: Mutex<HashMap<ProcessId, BTreeSet<(usize, u64)>>>,
    /// The tickets of changes that a process has yet to note. No I/O is done under this lock.
    unnoted: Mutex<HashSet<u64>>,
    noted: Condvar,
}

#[derive(Default)]
struct State {
    /// The body of each, by its owner's number.
    postings: BTreeMap<(u64, Board, Kind), Vec<u8>>,
    /// Indexed by the board's word, counted through all of `pages`.
    listenings: Slab<Listening>,
    words: HashMap<Board, usize>,
    pages: Vec<Arc<News>>,
    /// The words whose listeners the service thread is about to call.
    changed: BTreeSet<usize>,
    /// How many looks there have been at the postings, which take turns.
    looks: usize,
    restored: Option<Instant>,
}

/// All that listens to one board here.
#[derive(Default)]
struct Listening {
    /// By the listener's number. One that polls has nothing here.
    listeners: HashMap<u64, Option<Called>>,
    known: KnownItems,
    /// The word's value before the items were last read.
    seen: Option<u64>,
    /// Whether an item may have been deleted with the rendezvous before it was ever read here, and is not back yet.
    may_lack_items: bool,
    /// The word's value when the listeners were last called.
    value_at_call: u64,
}

impl State {
    /// Whether this process follows a board, and so knows its items even if they have been deleted.
    fn has_read(&self, board: Board) -> bool {
        self.words.get(&board).is_some_and(|&word| self.listenings[word].seen.is_some())
    }

    /// After a deletion: news that is still unread may be of an item that has gone.
    fn note_deletion(&mut self) {
        for (word, listening) in &mut self.listenings {
            let value = self.pages[word / news::WORDS].word(word % news::WORDS);
            listening.may_lack_items |= listening.seen != Some(value);
        }
    }
}
