//! How processes ask each other for their reports.

use std::mem;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;

use foldhash::HashMap;
use nearwire_shm::note;
use parking_lot::Mutex;

use super::ProcessState;
use super::own_report::{GuestRows, make_report};
use super::report::{MAX_REPORT_BYTES, Report};
use crate::control::Record;
use crate::service::{Layer, Peer, Process};
use crate::types::queueing_warnings;
use crate::types::reference::ProcessId;
use crate::types::threads::join;
use crate::{Result, numa};

/// A process and its report. It has none if it has hung up.
pub(super) type Answer = (ProcessId, Option<Report>);

/// One call of `inspect` that waits for a report.
pub(super) struct Asker {
    /// The number that tells this call from others.
    pub(super) look: u64,
    pub(super) answers: Sender<Answer>,
}

/// The layer that asks other processes for their reports, and answers them.
#[derive(Default)]
pub(crate) struct Inspection {
    /// Who waits for each process that has been asked. A process is not asked again before it has answered.
    asked: Mutex<HashMap<ProcessId, Vec<Asker>>>,
    /// Who waits for this process's report, by the number of their connection.
    owed: Mutex<HashMap<u64, Arc<Peer>>>,
    /// The actor systems of this process, which add rows to its report.
    guests: Mutex<Vec<Weak<dyn GuestRows>>>,
    reporter: Mutex<Reporter>,
}

/// The thread that makes this process's reports. A report of many rings or actors takes long, and the service thread
/// must go on meanwhile. The thread runs only while a report is due.
#[derive(Default)]
struct Reporter {
    /// Those who wait for a report that has not been started.
    due: Vec<Arc<Peer>>,
    /// Whether the thread will look at `due` again.
    is_running: bool,
    thread: Option<JoinHandle<()>>,
}

impl Inspection {
    pub(crate) fn add_guests(&self, guests: Weak<dyn GuestRows>) {
        let mut all = self.guests.lock();
        all.retain(|guests| guests.strong_count() > 0);
        all.push(guests);
    }

    /// Once this returns, the reporter does not hold `guests`.
    pub(crate) fn remove_guests(&self, guests: &dyn GuestRows) {
        self.guests.lock().retain(|other| !std::ptr::addr_eq(other.as_ptr(), guests));
    }

    /// Asks a process for its report. Returns false if that process cannot take a connection.
    pub(super) fn ask(&self, process: &Process, other: ProcessId, asker: Asker) -> Result<bool> {
        let Some(peer) = process.route_to(other)? else {
            return Ok(false);
        };
        let mut asked = self.asked.lock();
        let is_new = !asked.contains_key(&other);
        asked.entry(other).or_default().push(asker);
        drop(asked);
        if is_new {
            peer.post(Record::Inspect, None);
        }
        // The peer's death may have been dealt with just before.
        if peer.is_dead_or_unreachable() {
            self.pass_on(other, None);
        }
        Ok(true)
    }

    pub(super) fn stop_asking(&self, look: u64) {
        for askers in self.asked.lock().values_mut() {
            askers.retain(|asker| asker.look != look);
        }
    }

    /// Gives a process's answer to all who wait for it.
    fn pass_on(&self, from: ProcessId, report: Option<Report>) {
        let askers = self.asked.lock().remove(&from).unwrap_or_default();
        for asker in askers {
            let _ = asker.answers.send((from, report.clone()));
        }
    }

    /// A report that cannot be read leaves its process silent.
    fn take_report(&self, from: ProcessId, file: Option<&Arc<OwnedFd>>) {
        if self.asked.lock().contains_key(&from) {
            let mut silent = Report::default();
            silent.process.state = ProcessState::Silent;
            self.pass_on(from, Some(Report::decode(&read_report(file), from).unwrap_or(silent)));
        }
    }

    fn take_question(&self, process: &Process, from: &Arc<Peer>) {
        let connection = from.number;
        if self.owed.lock().insert(connection, from.clone()).is_none() {
            // Rings that are still in a socket must be in the report.
            process
                .after_sockets(move |process| process.layer::<Self>().answer(process, connection));
        }
    }

    fn answer(&self, process: &Process, connection: u64) {
        let Some(peer) = self.owed.lock().remove(&connection) else {
            return;
        };
        let mut reporter = self.reporter.lock();
        reporter.due.push(peer);
        if reporter.is_running {
            return;
        }
        reporter.join();
        let own = process.downgrade().upgrade().expect("the caller holds it");
        // The service thread joins this one, so no logger of the user's may run there either.
        let work = move || queueing_warnings(|| own.layer::<Self>().report(&own));
        match numa::spawn_background("nearwire-report", work) {
            Ok(thread) => (reporter.thread, reporter.is_running) = (Some(thread), true),
            // The askers take this process for silent, and may ask again.
            Err(_) => {
                let due = mem::take(&mut reporter.due);
                drop(reporter);
                for peer in due {
                    peer.post(Record::Report { has_file: false }, None);
                }
            }
        }
    }

    /// The work of the reporter's thread.
    fn report(&self, process: &Process) {
        loop {
            let mut reporter = self.reporter.lock();
            let due = mem::take(&mut reporter.due);
            reporter.is_running = !due.is_empty();
            if !reporter.is_running {
                return;
            }
            drop(reporter);
            let bytes = make_report(process, &self.guests).encode();
            for peer in due {
                send_report(&peer, &bytes);
            }
        }
    }
}

impl Reporter {
    fn join(&mut self) {
        if let Some(thread) = self.thread.take() {
            join(thread);
        }
    }
}

impl Layer for Inspection {
    fn take_record(
        &self,
        process: &Process,
        from: &Arc<Peer>,
        record: &Record,
        fd: Option<&Arc<OwnedFd>>,
    ) -> Result<bool, &'static str> {
        match record {
            Record::Inspect => self.take_question(process, from),
            Record::Report { .. } => self.take_report(from.process_id().unwrap_or(process.id), fd),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn process_ended(&self, _: &Process, other: ProcessId) {
        self.pass_on(other, None);
    }

    fn sweep(&self) {
        let mut reporter = self.reporter.lock();
        if !reporter.is_running {
            reporter.join();
        }
    }

    fn leave(&self) {
        // The lock is released first, because the thread takes it before it ends.
        let mut reporter = mem::take(&mut *self.reporter.lock());
        reporter.join();
    }
}

/// Sends a report in a file. With no descriptor to spare, it sends a record without one, because the peer
/// does not ask again until it has had an answer.
pub(crate) fn send_report(peer: &Arc<Peer>, bytes: &[u8]) {
    let file = note::write(bytes).ok().map(Arc::new);
    peer.post(Record::Report { has_file: file.is_some() }, file);
}

/// Gives no bytes if the file is missing or unsound.
pub(crate) fn read_report(file: Option<&Arc<OwnedFd>>) -> Vec<u8> {
    file.and_then(|file| note::read(file.as_fd(), MAX_REPORT_BYTES)).unwrap_or_default()
}
