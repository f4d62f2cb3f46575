//! The alarms that this process's workers have raised. The process posts all its alarms in one domain as a single item
//! on that domain's alarm board. So the alarms vanish when the process ends, and others can read them even while the
//! process is stopped.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::comment::for_people;
use super::posting::{AlarmPosting, CHANGES_KEPT, board};
use super::{Alarm, Severity};
use crate::limits::{MAX_ALARMS, MAX_COMMENT_BYTES};
use crate::rendezvous::posting::encode;
use crate::service::{Layer, Process, Trouble};
use crate::types::warn;
use crate::{Error, Reference, Result};

/// How long the alarm for a transient trouble stays up after the trouble last happened.
const LINGER: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(crate) struct Alarms {
    /// By the domain's name. A trouble may be reported under any other lock, so no I/O is done under this one.
    domains: Mutex<HashMap<String, DomainAlarms>>,
    /// Held while alarms are posted, so that the latest state is posted last.
    posting: Mutex<()>,
    /// Whether any alarm was ever raised. If not, a worker that ends need not take the lock. Relaxed everywhere: a
    /// worker raises its alarms before it ends, so its end sees the flag.
    has_any: AtomicBool,
}

#[derive(Debug, Default)]
struct DomainAlarms {
    /// The alarms that are up, by the number of the worker that raised each and the alarm's name.
    raised: BTreeMap<(u64, String), Raised>,
    /// The last few changes, as in [`AlarmPosting::changes`]. The flag is true for a raise, and false for a lowering.
    changes: VecDeque<(bool, Alarm)>,
    change_count: u64,
    /// What `change_count` was in the last posting.
    posted_count: u64,
}

#[derive(Debug)]
struct Raised {
    alarm: Alarm,
    /// When the alarm lowers itself, if it is for a transient trouble.
    expiry: Option<Instant>,
}

impl DomainAlarms {
    fn to_posting(&self) -> AlarmPosting {
        AlarmPosting {
            raised: self.raised.values().map(|raised| raised.alarm.clone()).collect(),
            changes: self.changes.iter().cloned().collect(),
            change_count: self.change_count,
        }
    }

    fn log_change(&mut self, is_raised: bool, alarm: Alarm) {
        self.changes.push_back((is_raised, alarm));
        if self.changes.len() > CHANGES_KEPT {
            self.changes.pop_front();
        }
        self.change_count += 1;
    }

    fn raise(&mut self, alarm: Alarm, expiry: Option<Instant>) -> Result<()> {
        let key = (alarm.origin.incarnation().worker, alarm.name.clone());
        if let Some(Raised { alarm: old, .. }) = self.raised.get(&key) {
            if old.severity == alarm.severity && old.comment == alarm.comment {
                return Ok(());
            }
        } else {
            Error::check_limit("alarms in a process", self.raised.len() + 1, MAX_ALARMS)?;
        }
        self.log_change(true, alarm.clone());
        self.raised.insert(key, Raised { alarm, expiry });
        Ok(())
    }

    /// Lowers the alarms that `is_chosen` accepts, among those of the workers with these numbers. Returns
    /// true if there was any.
    fn lower(&mut self, origins: Range<u64>, is_chosen: impl Fn(&Raised) -> bool) -> bool {
        let keys = (origins.start, String::new())..(origins.end, String::new());
        let lowered: Vec<_> = self.raised.extract_if(keys, |_, raised| is_chosen(raised)).collect();
        let has_changed = !lowered.is_empty();
        for (_, Raised { alarm, .. }) in lowered {
            self.log_change(false, Alarm { time: SystemTime::now(), ..alarm });
        }
        has_changed
    }
}

/// Raises or changes an alarm. Others can see it once this returns.
pub(crate) fn raise(process: &Process, alarm: Alarm) -> Result<()> {
    // An alarm that came with a moving actor is unchecked, and would have readers refuse the whole posting.
    if !super::posting::is_sound(&alarm) {
        return Err(crate::Error::InvalidOption { problem: "the alarm is past a limit" });
    }
    let (alarms, alarm) = (process.layer::<Alarms>(), alarm.raised_here());
    alarms.has_any.store(true, Relaxed);
    alarms.domains.lock().entry(alarm.origin.domain().into()).or_default().raise(alarm, None)?;
    alarms.post(process)
}

/// Lowers one of a worker's alarms. Returns false if it was not raised.
pub(crate) fn lower(process: &Process, origin: u64, name: &str) -> Result<bool> {
    process.layer::<Alarms>().lower(process, origin, Some(name))
}

/// A worker's alarms, without the transient ones that lower themselves. A moving actor takes these along.
pub(crate) fn raised_by(process: &Process, origin: &Reference) -> Vec<Alarm> {
    let alarms = process.layer::<Alarms>();
    let domains = alarms.domains.lock();
    let raised = domains.get(origin.domain()).into_iter().flat_map(|alarms| alarms.raised.values());
    raised
        .filter(|raised| raised.alarm.origin == *origin && raised.expiry.is_none())
        .map(|raised| raised.alarm.clone())
        .collect()
}

impl Alarms {
    /// Lowers the alarm with this name, or all of a worker's. Returns false if there was none.
    fn lower(&self, process: &Process, origin: u64, name: Option<&str>) -> Result<bool> {
        if !self.has_any.load(Relaxed) {
            return Ok(false);
        }
        let is_chosen = |raised: &Raised| name.is_none_or(|name| name == raised.alarm.name);
        let mut has_changed = false;
        for alarms in self.domains.lock().values_mut() {
            has_changed |= alarms.lower(origin..origin.saturating_add(1), is_chosen);
        }
        if has_changed {
            self.post(process)?;
        }
        Ok(has_changed)
    }

    /// Posts the alarms of each domain in which they have changed.
    fn post(&self, process: &Process) -> Result<()> {
        let _posting = self.posting.lock();
        let mut due = Vec::new();
        for (domain, alarms) in self.domains.lock().iter() {
            if alarms.posted_count != alarms.change_count {
                due.push((domain.clone(), alarms.to_posting()));
            }
        }
        for (domain, posting) in due {
            let board = board(&domain);
            process.post_item(0, board, encode(&posting))?;
            self.domains.lock().entry(domain).or_default().posted_count = posting.change_count;
            process.tell_listeners_soon(board);
        }
        Ok(())
    }
}

impl Layer for Alarms {
    fn own_worker_ends(&self, process: &Process, worker: u64) {
        // If the posting fails, it is made at the next tick.
        let _ = self.lower(process, worker, None);
    }

    /// Raises the runtime's alarm for a trouble. If that alarm is up already, only its expiry is renewed.
    fn trouble(
        &self,
        process: &Process,
        origin: &Reference,
        trouble: Trouble,
        comment: fmt::Arguments<'_>,
    ) {
        let (name, severity, is_transient) = match trouble {
            Trouble::Throttled => ("nearwire.throttled", Severity::Warning, true),
            Trouble::Dropped => ("nearwire.dropped", Severity::Warning, true),
            Trouble::Missed => ("nearwire.missed", Severity::Info, true),
            Trouble::BrokenLink => ("nearwire.broken_link", Severity::Error, true),
            Trouble::Placement => ("nearwire.placement", Severity::Warning, false),
            Trouble::SetAside => ("nearwire.set_aside", Severity::Error, false),
            Trouble::Unfinished => ("nearwire.unfinished", Severity::Warning, true),
            Trouble::GaveUp => ("nearwire.supervisor_gave_up", Severity::Critical, false),
        };
        let key = (origin.incarnation().worker, name.to_owned());
        let expiry = is_transient.then(|| Instant::now() + LINGER);
        self.has_any.store(true, Relaxed);
        let mut domains = self.domains.lock();
        let alarms = domains.entry(origin.domain().into()).or_default();
        if let Some(raised) = alarms.raised.get_mut(&key) {
            raised.expiry = expiry;
            return;
        }
        // Half of the limit on alarms is left to the user's own, however many workers are in trouble.
        if alarms.raised.len() >= MAX_ALARMS / 2 {
            return;
        }
        // Finding programs' names reads files.
        drop(domains);
        let mut comment = for_people(&comment.to_string(), &process.rendezvous);
        comment.truncate(comment.floor_char_boundary(MAX_COMMENT_BYTES));
        let alarm = Alarm::new(origin, name, severity, &comment).expect("it is within the limits");
        let alarm = alarm.raised_here();
        let raised =
            self.domains.lock().entry(origin.domain().into()).or_default().raise(alarm, expiry);
        // The caller may hold any lock, so the posting is left to the service thread.
        if raised.is_ok() {
            process.after_sockets(|process| process.layer::<Self>().tick(process));
        }
    }

    /// Lowers the alarms whose time is up, and posts what has changed.
    fn tick(&self, process: &Process) {
        let now = Instant::now();
        for alarms in self.domains.lock().values_mut() {
            alarms.lower(0..u64::MAX, |raised| raised.expiry.is_some_and(|expiry| expiry <= now));
        }
        if let Err(error) = self.post(process) {
            warn(format_args!("others cannot see this process's alarms: {error}"));
        }
    }
}
