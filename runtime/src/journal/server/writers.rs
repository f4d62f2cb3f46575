//! The writers that are open, and which of their appends are stored.
//!
//! The store knows each writer's last number. An append is taken only if it has the next, so one that is sent again is
//! dropped. Nothing is answered until the commit that follows it.

use foldhash::{HashMap, HashSet};

use crate::journal::frame::{ActionCopy, Answer, Append, Attempt, Claim, RESERVED};
use crate::journal::store::{NewMessage, Source, Store};
use crate::limits::{MAX_ACTION_BYTES, MAX_JOURNAL_MESSAGE_BYTES, MAX_NAME_BYTES};
use crate::{Blob, Message, PayloadType, Reference};

/// No printed reference is longer.
const MAX_SENDER_BYTES: usize = 1024;

pub(super) struct Writers {
    /// By the worker of each writer's connection.
    open: HashMap<Reference, Open>,
    /// Those that are owed an answer.
    owed: HashSet<Reference>,
    /// Those that are owed one, and are no longer open.
    closed: HashMap<Reference, Closed>,
    action: Box<ActionCopy>,
}

struct Open {
    name: String,
    sender: String,
    attempt: Attempt,
    /// The number of its last append, whether or not that has been committed.
    last: u64,
    awaits: Awaits,
}

/// What an open writer waits for the next commit to bring.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaits {
    Nothing,
    /// The answer to its opening, which also claims a lasting name. That claim is undone if the commit is.
    Claim,
    /// The answer to its opening, for which nothing has to be stored.
    Opening,
    /// The confirmation of its appends.
    Confirmation,
}

enum Closed {
    Denied { attempt: Attempt, problem: String },
    NotAppended { name: String, problem: String },
    OpenAgain,
    NameHeld { attempt: Attempt, token: u64 },
}

/// A [`Request::Write`](crate::journal::frame::Request::Write).
pub(super) struct Opening {
    pub(super) attempt: Attempt,
    pub(super) name: String,
    pub(super) sender: String,
    pub(super) token: u64,
    pub(super) claim: Claim,
}

const DISPLACED: &str = "another writer has taken this one's name";

fn last_of(store: &Store, name: &str) -> u64 {
    store.last_of_writer(name).map_or(0, |(number, _)| number)
}

/// The bytes of a message's blobs, or why it cannot be stored.
pub(super) fn contents(blobs: &[Blob], payload_bytes: usize) -> Result<Vec<&[u8]>, String> {
    let bytes = blobs.iter().map(Blob::len).fold(payload_bytes, usize::saturating_add);
    crate::Error::check_limit("bytes of a message for a journal", bytes, MAX_JOURNAL_MESSAGE_BYTES)
        .and_then(|()| blobs.iter().map(Blob::bytes).collect())
        .map_err(|error| error.to_string())
}

impl Writers {
    pub(super) fn new() -> Self {
        Self {
            open: HashMap::default(),
            owed: HashSet::default(),
            closed: HashMap::default(),
            action: Box::new([0; MAX_ACTION_BYTES]),
        }
    }

    pub(super) fn owes_answers(&self) -> bool {
        !self.owed.is_empty() || !self.closed.is_empty()
    }

    pub(super) fn open(&mut self, store: &mut Store, worker: &Reference, opening: Opening) {
        self.closed.remove(worker);
        self.open.remove(worker);
        match self.claim_name(store, &opening) {
            Ok(awaits) => {
                let Opening { attempt, name, sender, .. } = opening;
                let last = last_of(store, &name);
                self.open.insert(worker.clone(), Open { name, sender, attempt, last, awaits });
                self.owed.insert(worker.clone());
            }
            Err(closed) => drop(self.closed.insert(worker.clone(), closed)),
        }
    }

    /// A lasting name has one writer at a time, or each would take the other's numbers for its own. The token of that one
    /// is stored as a reserved cursor, so that a displaced writer is known even after a restart.
    fn claim_name(&mut self, store: &mut Store, opening: &Opening) -> Result<Awaits, Closed> {
        let Opening { attempt, name, sender, token, claim } = opening;
        let deny =
            |problem: &str| Err(Closed::Denied { attempt: *attempt, problem: problem.into() });
        if name.is_empty() || name.len() > MAX_NAME_BYTES || sender.len() > MAX_SENDER_BYTES {
            return deny("the name of the writer or of its sender is malformed");
        }
        if name.starts_with(RESERVED) {
            return Ok(Awaits::Opening);
        }
        let key = format!("{RESERVED}{name}");
        match store.cursor(&key) {
            // An earlier attempt has made the claim, which may not have been committed yet.
            Some(stored) if stored == *token && *claim != Claim::Keep => return Ok(Awaits::Claim),
            Some(stored) if stored == *token => return Ok(Awaits::Opening),
            Some(_) if *claim == Claim::Keep => return deny(DISPLACED),
            Some(stored) if *claim != Claim::TakeFrom(Some(stored)) => {
                return Err(Closed::NameHeld { attempt: *attempt, token: stored });
            }
            _ if !store.has_room_for_writer(name) || !store.has_room_for_cursor(&key) => {
                return deny("it has as many named writers and cursors as it can keep");
            }
            _ => store.set_cursor(&key, Some(*token)),
        }
        for (worker, displaced) in self.open.extract_if(|_, open| open.name == *name) {
            self.closed.insert(
                worker,
                Closed::Denied { attempt: displaced.attempt, problem: DISPLACED.into() },
            );
        }
        Ok(Awaits::Claim)
    }

    #[inline]
    pub(super) fn append(&mut self, store: &mut Store, message: &Message<'_>) {
        let worker = message.sender();
        let Some(open) = self.open.get_mut(worker) else {
            self.closed.entry(worker.clone()).or_insert(Closed::OpenAgain);
            return;
        };
        if open.awaits == Awaits::Nothing {
            open.awaits = Awaits::Confirmation;
            self.owed.insert(worker.clone());
        }
        let closed = match store_append(store, open, message, &mut self.action) {
            Ok(Order::InTurn | Order::Repeated) => return,
            Ok(Order::Early) => Closed::OpenAgain,
            Err(problem) => Closed::NotAppended { name: open.name.clone(), problem },
        };
        self.open.remove(worker);
        self.closed.insert(worker.clone(), closed);
    }

    /// Takes the news that a message of this worker has not arrived: for good, if there is a `problem` with the message
    /// itself. Returns false if the worker is no writer's.
    pub(super) fn note_loss(&mut self, worker: &Reference, problem: Option<String>) -> bool {
        let Some(Open { name, .. }) = self.open.remove(worker) else {
            return false;
        };
        let closed =
            problem.map_or(Closed::OpenAgain, |problem| Closed::NotAppended { name, problem });
        self.closed.insert(worker.clone(), closed);
        true
    }

    /// Takes the end of a writer's worker, which follows all that it sent.
    pub(super) fn end(&mut self, store: &mut Store, worker: &Reference, may_return: bool) {
        self.closed.remove(worker);
        if let Some(open) = self.open.remove(worker)
            && open.name.starts_with(RESERVED)
            && !may_return
        {
            store.forget_writer(&open.name);
        }
    }

    /// The store has undone all since the last commit, so each writer that has added to that must start again.
    pub(super) fn refuse_uncommitted(&mut self, store: &Store, problem: &str) {
        for worker in &self.owed {
            let Some(open) = self.open.get_mut(worker) else { continue };
            let closed = match open.awaits {
                Awaits::Claim => Closed::Denied { attempt: open.attempt, problem: problem.into() },
                Awaits::Confirmation => {
                    Closed::NotAppended { name: open.name.clone(), problem: problem.into() }
                }
                Awaits::Opening | Awaits::Nothing => {
                    open.last = last_of(store, &open.name);
                    continue;
                }
            };
            self.open.remove(worker);
            self.closed.insert(worker.clone(), closed);
        }
    }

    /// After a commit: gives each answer that is owed.
    pub(super) fn answer(&mut self, store: &Store, mut send: impl FnMut(&Reference, Answer)) {
        for worker in self.owed.drain() {
            let Some(open) = self.open.get_mut(&worker) else { continue };
            let (attempt, last) = (open.attempt, open.last);
            let answer = match std::mem::replace(&mut open.awaits, Awaits::Nothing) {
                Awaits::Claim | Awaits::Opening => Answer::Writing { attempt, last },
                Awaits::Confirmation | Awaits::Nothing => Answer::Confirmed { last },
            };
            send(&worker, answer);
        }
        for (worker, closed) in self.closed.drain() {
            let answer = match closed {
                Closed::Denied { attempt, problem } => Answer::Denied { attempt, problem },
                Closed::NotAppended { name, problem } => {
                    Answer::NotAppended { last: last_of(store, &name), problem }
                }
                Closed::OpenAgain => Answer::OpenAgain,
                Closed::NameHeld { attempt, token } => Answer::NameHeld { attempt, token },
            };
            send(&worker, answer);
        }
    }
}

/// How an append's number stands to its writer's last.
enum Order {
    InTurn,
    Repeated,
    /// An append before this one is missing.
    Early,
}

/// Stores an append if it is in turn. Fails if it can never be stored.
#[inline]
fn store_append(
    store: &mut Store,
    open: &mut Open,
    message: &Message<'_>,
    action: &mut ActionCopy,
) -> Result<Order, String> {
    let Append { number, sent_ns, flag, action, payload } =
        Append::decode(message.payload(), action).ok_or("an append is malformed")?;
    if number != open.last + 1 {
        return Ok(if number <= open.last { Order::Repeated } else { Order::Early });
    }
    let declared = message.payload_type().and_then(PayloadType::carried);
    if declared.as_ref().is_some_and(|declared| !declared.fits(payload.len())) {
        return Err("a payload does not fit its type".into());
    }
    let blobs = &contents(message.blobs(), payload.len())?;
    let source = Source {
        sender: &open.sender,
        group: None,
        priority: 0,
        writer: Some(&open.name),
        declared: declared.as_ref(),
    };
    store.append(&source, &NewMessage { number, sent_ns, flag, action, payload, blobs });
    open.last = number;
    Ok(Order::InTurn)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::LAYOUT_VERSION;
    use crate::journal::store::Retention;

    #[test]
    fn the_late_request_of_a_dead_writer_does_not_displace_its_successor() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = Store::open(folder.path(), Retention::default(), 0).unwrap();
        let mut writers = Writers::new();
        let mut open = |token: u64, holder| {
            let sender = format!("a@b@v{LAYOUT_VERSION}-{token:032x}.7-8192-i");
            let (worker, claim) = (sender.parse().unwrap(), Claim::TakeFrom(holder));
            let opening = Opening { attempt: 1, name: "desk".into(), sender, token, claim };
            writers.open(&mut store, &worker, opening);
            let mut answers = Vec::new();
            writers.answer(&store, |_, answer| answers.push(answer));
            answers
        };
        assert!(matches!(open(1, None)[..], [Answer::Writing { .. }]));
        assert!(matches!(open(3, None)[..], [Answer::NameHeld { token: 1, .. }]));
        assert!(matches!(open(3, Some(1))[..], [Answer::Writing { .. }, Answer::Denied { .. }]));
        for holder in [None, Some(1)] {
            assert!(matches!(open(2, holder)[..], [Answer::NameHeld { token: 3, .. }]));
        }
    }
}
