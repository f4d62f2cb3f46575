//! Raising alarms, listing them, and watching them change.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, SystemTime};

use super::value::{Alarm, AlarmPosting, Severity, board};
use crate::rendezvous::Kind;
use crate::service::Listener;
use crate::types::reference::ProcessId;
use crate::types::wakeup::{Wakeup, block_on};
use crate::{Domain, Outbox, Result, Worker};

impl Outbox {
    /// Raises an alarm in this worker's domain, or changes the one that it has under that name.
    /// Others see it once this returns.
    pub fn raise_alarm(&self, name: &str, severity: Severity, comment: &str) -> Result<()> {
        super::raise(
            self.domain().membership.process()?,
            Alarm::new(self.reference(), name, severity, comment)?,
        )
    }

    /// Lowers one of this worker's alarms. Returns false if it was not raised.
    pub fn lower_alarm(&self, name: &str) -> Result<bool> {
        super::lower(self.domain().membership.process()?, self.endpoint().number(), name)
    }
}

impl Worker {
    /// Short for [`Outbox::raise_alarm`].
    pub fn raise_alarm(&self, name: &str, severity: Severity, comment: &str) -> Result<()> {
        self.outbox.raise_alarm(name, severity, comment)
    }

    /// Short for [`Outbox::lower_alarm`].
    pub fn lower_alarm(&self, name: &str) -> Result<bool> {
        self.outbox.lower_alarm(name)
    }
}

impl Domain {
    /// The alarms that stand in this domain, the worst first and then the oldest. It waits for no
    /// other process.
    pub fn alarms(&self) -> Result<Vec<Alarm>> {
        let items =
            self.membership.process()?.rendezvous.postings(board(self.name()), Kind::Item)?;
        let mut alarms: Vec<_> = items
            .iter()
            .filter_map(|item| AlarmPosting::from_fields(&item.fields))
            .flat_map(|posting| posting.raised)
            .collect();
        alarms.sort_by_key(|alarm| (std::cmp::Reverse(alarm.severity), alarm.time));
        Ok(alarms)
    }

    /// Starts following this domain's alarms. Those that stand now come first, as raised.
    pub fn watch_alarms(&self) -> Result<AlarmWatch> {
        let (listener, wakeup) =
            (Listener::new(&self.membership, board(self.name()))?, Arc::<Wakeup>::default());
        let waker = wakeup.clone();
        listener.set_callback(Some(Arc::new(move || {
            waker.wake();
            true
        })));
        let mut watch =
            AlarmWatch { listener, wakeup, known: BTreeMap::new(), changes: VecDeque::new() };
        watch.read(false)?;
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
/// It holds no one up. If it is more than 64 changes behind a process, it gives their net effect.
pub struct AlarmWatch {
    listener: Listener,
    wakeup: Arc<Wakeup>,
    /// For each process: how many of its changes have been seen, and what stands by them.
    known: BTreeMap<ProcessId, (u64, Vec<Alarm>)>,
    changes: VecDeque<AlarmChange>,
}

impl AlarmWatch {
    /// The next change, if there is one.
    pub fn try_recv(&mut self) -> Result<Option<AlarmChange>> {
        self.listener.check_origin()?;
        if self.changes.is_empty() && self.listener.has_news() {
            self.read(true)?;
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

    fn read(&mut self, wants_history: bool) -> Result<()> {
        let items = self.listener.read()?;
        let mut postings: BTreeMap<_, _> =
            self.known.keys().map(|&process| (process, None)).collect();
        postings.extend(
            items.iter().map(|item| (item.owner.process, AlarmPosting::from_fields(&item.fields))),
        );
        for (process, posting) in postings {
            let (seen, mut standing) = self.known.remove(&process).unwrap_or_default();
            let AlarmPosting { raised, changes, change_count } = posting.unwrap_or_default();
            let fresh = if wants_history {
                change_count.saturating_sub(seen).min(changes.len() as u64) as usize
            } else {
                0
            };
            let mut apply = |standing: &mut Vec<Alarm>, is_raised, alarm: Alarm| {
                let old = standing.extract_if(.., |other| is_same(other, &alarm)).last();
                if is_raised && old.as_ref() != Some(&alarm) {
                    self.changes.push_back(AlarmChange::Raised(alarm.clone()));
                } else if !is_raised && old.is_some() {
                    self.changes.push_back(AlarmChange::Lowered(alarm.clone()));
                }
                standing.extend(is_raised.then_some(alarm));
            };
            for (is_raised, alarm) in changes[changes.len() - fresh..].iter().cloned() {
                apply(&mut standing, is_raised, alarm);
            }
            for alarm in standing
                .clone()
                .into_iter()
                .filter(|alarm| !raised.iter().any(|other| is_same(other, alarm)))
            {
                apply(&mut standing, false, Alarm { time: SystemTime::now(), ..alarm });
            }
            for alarm in raised {
                apply(&mut standing, true, alarm);
            }
            if change_count > 0 {
                self.known.insert(process, (change_count, standing));
            }
        }
        Ok(())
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
