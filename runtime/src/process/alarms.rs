//! The alarms that this process's workers have raised. Those of each domain are one item on a board,
//! so they go with the process, and can be read while it is stopped.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Process, warn};
use crate::alarm::{self, Alarm, Bulletin, Severity};
use crate::limits::{MAX_ALARMS, MAX_COMMENT_BYTES};
use crate::{Error, Reference, Result};

/// How many changes a watcher may be behind and still see each.
const CHANGES_KEPT: usize = 64;

/// How long an alarm for something that passes stays up after it last happened.
const LINGER: Duration = Duration::from_secs(10);

/// What the runtime raises alarms for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Trouble {
    Throttled,
    Dropped,
    /// As a lossy subscription allows.
    Missed,
    BrokenLink,
    Placement,
    GaveUp,
}

#[derive(Debug, Default)]
pub(super) struct Alarms {
    /// By domain. No I/O is done under this lock, which is taken under any other.
    sheets: Mutex<HashMap<String, Sheet>>,
    /// Held while they are posted, so that the latest state is posted last.
    posting: Mutex<()>,
    /// Spares the end of each worker the lock. Relaxed everywhere: a worker's own alarms come before
    /// its end.
    has_any: AtomicBool,
}

#[derive(Debug, Default)]
struct Sheet {
    /// By their origin's number and their name, each with when it lowers itself.
    raised: BTreeMap<(u64, String), (Alarm, Option<Instant>)>,
    /// Oldest first.
    changes: VecDeque<(bool, Alarm)>,
    change_count: u64,
    posted_count: u64,
}

impl Sheet {
    fn note(&mut self, is_raised: bool, alarm: Alarm) {
        self.changes.push_back((is_raised, alarm));
        self.changes.drain(..self.changes.len().saturating_sub(CHANGES_KEPT));
        self.change_count += 1;
    }

    fn raise(&mut self, alarm: Alarm, lapse: Option<Instant>) -> Result<()> {
        let key = (alarm.origin.incarnation().worker, alarm.name.clone());
        match self.raised.get(&key) {
            Some((old, _)) if (old.severity, &old.comment) == (alarm.severity, &alarm.comment) => {
                return Ok(());
            }
            Some(_) => {}
            None => Error::check_limit("alarms in a process", self.raised.len() + 1, MAX_ALARMS)?,
        }
        self.note(true, alarm.clone());
        self.raised.insert(key, (alarm, lapse));
        Ok(())
    }

    /// Returns true if there was any.
    fn lower(
        &mut self,
        origin: Option<u64>,
        is_chosen: impl Fn(&str, Option<Instant>) -> bool,
    ) -> bool {
        let (first, last) =
            origin.map_or((0, u64::MAX), |origin| (origin, origin.saturating_add(1)));
        let lowered = self
            .raised
            .extract_if((first, String::new())..(last, String::new()), |(_, name), (_, lapse)| {
                is_chosen(name, *lapse)
            });
        let lowered: Vec<_> =
            lowered.map(|(_, (alarm, _))| Alarm { time: SystemTime::now(), ..alarm }).collect();
        let has_changed = !lowered.is_empty();
        lowered.into_iter().for_each(|alarm| self.note(false, alarm));
        has_changed
    }
}

impl Process {
    /// Others can see it once this returns.
    pub(crate) fn raise_alarm(&self, alarm: Alarm) -> Result<()> {
        self.alarms.has_any.store(true, Relaxed);
        self.alarms
            .sheets
            .lock()
            .entry(alarm.origin.domain().into())
            .or_default()
            .raise(alarm, None)?;
        self.post_alarms()
    }

    /// Lowers the alarm with this name, or all of a worker's. Returns false if there was none.
    pub(crate) fn lower_alarms(&self, origin: u64, name: Option<&str>) -> Result<bool> {
        let lower = |has_changed, sheet: &mut Sheet| {
            sheet.lower(Some(origin), |other, _| name.is_none_or(|name| name == other))
                | has_changed
        };
        let has_changed = self.alarms.has_any.load(Relaxed)
            && self.alarms.sheets.lock().values_mut().fold(false, lower);
        if has_changed { self.post_alarms().map(|()| true) } else { Ok(false) }
    }

    /// Those that the worker raised itself.
    pub(crate) fn alarms_of(&self, origin: &Reference) -> Vec<Alarm> {
        let sheets = self.alarms.sheets.lock();
        let raised =
            sheets.get(origin.domain()).into_iter().flat_map(|sheet| sheet.raised.values());
        raised
            .filter(|(alarm, lapse)| alarm.origin == *origin && lapse.is_none())
            .map(|(alarm, _)| alarm.clone())
            .collect()
    }

    /// Raises an alarm of the runtime's, or keeps it up. It may be called under any lock, and often.
    #[cold]
    pub(crate) fn report(&self, origin: &Reference, trouble: Trouble, comment: fmt::Arguments<'_>) {
        // Its alarms are those of its process.
        if self.is_stand_in() {
            return;
        }
        let (name, severity, passes) = match trouble {
            Trouble::Throttled => ("nearwire.throttled", Severity::Warning, true),
            Trouble::Dropped => ("nearwire.dropped", Severity::Warning, true),
            Trouble::Missed => ("nearwire.missed", Severity::Info, true),
            Trouble::BrokenLink => ("nearwire.broken_link", Severity::Error, true),
            Trouble::Placement => ("nearwire.placement", Severity::Warning, false),
            Trouble::GaveUp => ("nearwire.supervisor_gave_up", Severity::Critical, false),
        };
        let (key, lapse) = (
            (origin.incarnation().worker, name.to_owned()),
            passes.then(|| Instant::now() + LINGER),
        );
        self.alarms.has_any.store(true, Relaxed);
        let mut sheets = self.alarms.sheets.lock();
        let sheet = sheets.entry(origin.domain().into()).or_default();
        if let Some((_, old)) = sheet.raised.get_mut(&key) {
            *old = lapse;
            return;
        }
        let mut comment = comment.to_string();
        comment.truncate(comment.floor_char_boundary(MAX_COMMENT_BYTES));
        let alarm = Alarm {
            origin: origin.clone(),
            name: key.1,
            severity,
            time: SystemTime::now(),
            comment,
        };
        // Half of the room is left to the user's own, however many workers are in trouble.
        if sheet.raised.len() < MAX_ALARMS / 2 && sheet.raise(alarm, lapse).is_ok() {
            drop(sheets);
            self.after_sockets(Self::tend_alarms);
        }
    }

    /// Lowers those whose time is up, and posts what has changed.
    pub(super) fn tend_alarms(&self) {
        let now = Instant::now();
        for sheet in self.alarms.sheets.lock().values_mut() {
            sheet.lower(None, |_, lapse| lapse.is_some_and(|lapse| lapse <= now));
        }
        if let Err(error) = self.post_alarms() {
            warn(format_args!("others cannot see this process's alarms: {error}"));
        }
    }

    fn post_alarms(&self) -> Result<()> {
        let _posting = self.alarms.posting.lock();
        let mut due = Vec::new();
        for (domain, sheet) in self
            .alarms
            .sheets
            .lock()
            .iter()
            .filter(|(_, sheet)| sheet.posted_count != sheet.change_count)
        {
            let raised = sheet.raised.values().map(|(alarm, _)| alarm.clone()).collect();
            due.push((
                domain.clone(),
                Bulletin {
                    raised,
                    changes: sheet.changes.iter().cloned().collect(),
                    change_count: sheet.change_count,
                },
            ));
        }
        for (domain, bulletin) in due {
            let board = alarm::board(&domain);
            self.post_item(0, board, bulletin.to_fields())?;
            self.alarms.sheets.lock().entry(domain).or_default().posted_count =
                bulletin.change_count;
            self.tell_listeners_soon(board);
        }
        Ok(())
    }
}
