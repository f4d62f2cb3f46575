//! Reading a domain's alarms: listing them, and watching them change.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, SystemTime};

use super::Alarm;
use super::posting::{AlarmPosting, board};
use crate::rendezvous::Kind;
use crate::rendezvous::Subject;
use crate::service::Listener;
use crate::types::reference::ProcessId;
use crate::types::wakeup::{Wakeup, block_on};
use crate::{Domain, Result};

impl Domain {
    /// The alarms that stand in this domain, the worst first and then the oldest. It waits for no
    /// other process, unless the rendezvous has just been deleted.
    pub fn alarms(&self) -> Result<Vec<Alarm>> {
        let (process, board) = (self.membership.process()?, board(self.name()));
        process.wait_for_return(Subject::Board(board, Kind::Item))?;
        let items = process.rendezvous.postings(board, Kind::Item)?;
        let mut alarms: Vec<_> = items
            .iter()
            .filter_map(|item| AlarmPosting::parse(&item.body))
            .flat_map(|posting| posting.raised)
            .collect();
        alarms.sort_by_key(|alarm| (std::cmp::Reverse(alarm.severity), alarm.time));
        Ok(alarms)
    }

    /// Starts following this domain's alarms. Those that stand now come first, as raised.
    pub fn watch_alarms(&self) -> Result<AlarmWatch> {
        let listener = Listener::new(&self.membership, board(self.name()))?;
        let wakeup = Arc::<Wakeup>::default();
        let waker = wakeup.clone();
        listener.set_callback(Some(Arc::new(move || {
            waker.wake();
            true
        })));
        let mut watch =
            AlarmWatch { listener, wakeup, known: BTreeMap::new(), changes: VecDeque::new() };
        watch.read_board(History::Skip)?;
        Ok(watch)
    }
}

/// What an [`AlarmWatch`] gives.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum AlarmChange {
    /// It was raised, or its severity or comment has changed.
    Raised(Alarm),
    /// It was lowered, or its origin has ended.
    Lowered(Alarm),
}

/// The changes of a domain's alarms. It comes from [`Domain::watch_alarms`].
///
/// A watch holds no one up. One that is more than 64 changes behind a process gives their net effect.
pub struct AlarmWatch {
    listener: Listener,
    wakeup: Arc<Wakeup>,
    known: BTreeMap<ProcessId, KnownAlarms>,
    /// The changes that the user has yet to receive.
    changes: VecDeque<AlarmChange>,
}

/// Whether to report the past changes that postings list, or only their net effect.
#[derive(Clone, Copy, PartialEq)]
enum History {
    Skip,
    Replay,
}

/// What a watch has reported of one process.
#[derive(Default)]
struct KnownAlarms {
    /// How many of the process's changes have been seen.
    change_count: u64,
    raised: Vec<Alarm>,
}

impl AlarmWatch {
    /// The next change, if there is one.
    pub fn try_recv(&mut self) -> Result<Option<AlarmChange>> {
        self.listener.check_origin()?;
        if self.changes.is_empty() && self.listener.has_news() {
            self.read_board(History::Replay)?;
        }
        Ok(self.changes.pop_front())
    }

    /// Waits for the next change. Gives nothing after `timeout`.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<AlarmChange>> {
        block_on(self.recv_async(), timeout).transpose()
    }

    /// Waits for the next change, on any async runtime or in an actor.
    ///
    /// # Cancelling
    ///
    /// Takes nothing.
    pub async fn recv_async(&mut self) -> Result<AlarmChange> {
        poll_fn(|cx| {
            self.wakeup.register(cx.waker());
            self.try_recv().transpose().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    fn read_board(&mut self, history: History) -> Result<()> {
        let items = self.listener.read()?;
        // A known process that has no posting any more has lowered all its alarms.
        let mut postings: BTreeMap<_, _> =
            self.known.keys().map(|&process| (process, AlarmPosting::default())).collect();
        for item in items.iter() {
            postings
                .insert(item.owner.process, AlarmPosting::parse(&item.body).unwrap_or_default());
        }
        for (process, posting) in postings {
            let mut known = self.known.remove(&process).unwrap_or_default();
            known.catch_up(posting, history, &mut self.changes);
            if known.change_count > 0 {
                self.known.insert(process, known);
            }
        }
        Ok(())
    }
}

impl KnownAlarms {
    /// Adds the changes that lead from what is known to what the posting says.
    fn catch_up(
        &mut self,
        posting: AlarmPosting,
        history: History,
        out: &mut VecDeque<AlarmChange>,
    ) {
        let AlarmPosting { raised, changes, change_count } = posting;
        if history == History::Replay {
            let unseen = change_count.saturating_sub(self.change_count).min(changes.len() as u64);
            let seen = changes.len() - unseen as usize;
            for (is_raised, alarm) in changes.into_iter().skip(seen) {
                if is_raised {
                    self.raise(alarm, out);
                } else {
                    self.lower(alarm, out);
                }
            }
        }
        // The posting may no longer list every change that was missed, so the rest is found by comparing.
        for alarm in self.raised.clone() {
            if !raised.iter().any(|other| is_same(other, &alarm)) {
                self.lower(Alarm { time: SystemTime::now(), ..alarm }, out);
            }
        }
        for alarm in raised {
            self.raise(alarm, out);
        }
        self.change_count = change_count;
    }

    fn raise(&mut self, alarm: Alarm, out: &mut VecDeque<AlarmChange>) {
        if self.remove(&alarm).as_ref() != Some(&alarm) {
            out.push_back(AlarmChange::Raised(alarm.clone()));
        }
        self.raised.push(alarm);
    }

    fn lower(&mut self, alarm: Alarm, out: &mut VecDeque<AlarmChange>) {
        if self.remove(&alarm).is_some() {
            out.push_back(AlarmChange::Lowered(alarm));
        }
    }

    /// Takes out the known alarm with the same origin and name.
    fn remove(&mut self, alarm: &Alarm) -> Option<Alarm> {
        let index = self.raised.iter().position(|other| is_same(other, alarm))?;
        Some(self.raised.remove(index))
    }
}

fn is_same(one: &Alarm, other: &Alarm) -> bool {
    one.origin == other.origin && one.name == other.name
}

impl fmt::Debug for AlarmWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AlarmWatch").finish_non_exhaustive()
    }
}
