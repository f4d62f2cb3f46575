//! How a process makes its report, and how it asks for those of others.

use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use foldhash::HashMap;
use nearwire_shm::note;
use parking_lot::Mutex;

use super::meter::{End, Meter, Meters, Totals, add};
use super::report::{LinkRow, MAX_REPORT_BYTES, Report, WorkerRow};
use super::waits::Wait;
use super::{Cause, LinkStats, ProcessStats};
use crate::process::crossing::Note;
use crate::process::{Peer, Process, Record};
use crate::reference::{ProcessId, owner_of};
use crate::wait::Deadline;
use crate::{Reference, Result};

/// How long one report may spend on asking where rings are, while no socket is tended. Where `move_pages`
/// is refused, each ring takes a pass over all mappings.
const LOCATING: Duration = Duration::from_millis(250);

/// A process and its report. It has none if it has hung up.
pub(super) type Answer = (ProcessId, Option<Report>);

/// The number of one look, and where its answers go.
type Asker = (u64, Sender<Answer>);

#[derive(Debug, Default)]
pub(crate) struct Survey {
    pub(crate) meters: Arc<Meters>,
    /// Who waits for each process that has been asked. One is not asked again before it has answered.
    asked: Mutex<HashMap<ProcessId, Vec<Asker>>>,
    /// Who waits for this process's report, by the number of their connection.
    owed: Mutex<HashMap<u64, Arc<Peer>>>,
}

impl Process {
    /// Returns false if that process cannot take a connection.
    pub(super) fn ask(&self, id: ProcessId, asker: Asker) -> Result<bool> {
        let Some(peer) = self.route_to(id)? else { return Ok(false) };
        let mut asked = self.survey.asked.lock();
        let is_new = !asked.contains_key(&id);
        asked.entry(id).or_default().push(asker);
        drop(asked);
        if is_new {
            peer.post(Record::Inspect, None);
        }
        // Its death may have been dealt with just before.
        if peer.has_died() {
            self.pass_report(id, None);
        }
        Ok(true)
    }

    pub(super) fn stop_asking(&self, asker: u64) {
        self.survey.asked.lock().values_mut().for_each(|all| all.retain(|it| it.0 != asker));
    }

    pub(crate) fn pass_report(&self, from: ProcessId, report: Option<Report>) {
        let askers = self.survey.asked.lock().remove(&from).into_iter().flatten();
        askers.for_each(|(_, asker)| _ = asker.send((from, report.clone())));
    }

    /// Handles a [`Record::Report`]. One that cannot be read leaves its process silent.
    pub(crate) fn take_report(&self, peer: &Peer, fd: Option<&OwnedFd>) {
        let from = peer.process_id().unwrap_or(self.id);
        let is_bridge = self.crossing.bridge.get().is_some();
        if !is_bridge && !self.survey.asked.lock().contains_key(&from) {
            return;
        }
        let bytes = fd.and_then(|fd| note::read(fd.as_fd(), MAX_REPORT_BYTES)).unwrap_or_default();
        if is_bridge {
            return self.note(Note::Report { process: from.into_bytes(), bytes });
        }
        let mut silent = Report::default();
        silent.process.state = super::ProcessState::Silent;
        self.pass_report(from, Some(Report::decode(&bytes, from).unwrap_or(silent)));
    }

    /// Handles a [`Record::Inspect`].
    pub(crate) fn answer_inspection(&self, peer: &Arc<Peer>) {
        match peer.process_id().filter(|_| self.is_stand_in()) {
            Some(asker) => self
                .note(Note::Inspect { asker: asker.into_bytes(), process: self.id.into_bytes() }),
            None => {
                // Rings that are still in a socket must be in the report.
                if self.survey.owed.lock().insert(peer.number, peer.clone()).is_none() {
                    let number = peer.number;
                    self.after_sockets(move |process| process.answer(number));
                }
            }
        }
    }

    fn answer(&self, connection: u64) {
        let peer = self.survey.owed.lock().remove(&connection);
        peer.inspect(|peer| send_report(peer, &self.make_report().encode()));
    }

    fn make_report(&self) -> Report {
        self.survey.meters.sample();
        self.loans.reap();
        let (mailboxes, lent) = (self.living(), self.loans.bytes_by_ring());
        let look = || Vec::from_iter(mailboxes.iter().map(|it| it.vitals.lock().totals()));
        let (meters, vitals) = self.survey.meters.all(look);

        let mut rows = HashMap::default();
        for mailbox in mailboxes.iter().filter(|mailbox| !mailbox.reference.takes_replies()) {
            rows.insert(mailbox.number(), WorkerRow::new(mailbox.reference.clone()));
        }
        let mut waits = HashMap::default();
        for (mailbox, totals) in mailboxes.iter().zip(vitals) {
            if let Some(row) = rows.get_mut(&owner_of(mailbox.number())) {
                totals.add_to(&mut row.stats);
                let (own, throttled_ns) = mailbox.waits.look();
                add(&mut row.stats.throttled_ns, throttled_ns);
                row.waits.extend(own.iter().map(|wait| (wait.cause, wait.worker)));
                waits.insert(mailbox.number(), own);
            }
        }
        let (mut links, locating) = (Vec::new(), Deadline::after(LOCATING));
        for meter in &meters {
            let Some(row) = rows.get_mut(&owner_of(meter.mailbox.number())) else { continue };
            let mut link = link_row(meter, row, waits.get(&meter.mailbox.number()));
            link.stats.nodes = meter.nodes(locating);
            if let End::Writing { ring, .. } = meter.end {
                link.stats.lent_bytes = lent.get(&ring).copied().unwrap_or(0);
            }
            links.push((link, &meter.end));
        }
        let reached = links.iter().filter_map(|(_, end)| end.leads_to()).collect();
        self.hosts().iter().for_each(|host| host.inspect(&mut rows, &reached));
        // A ring to a guest ends in its host's inbox.
        for (link, end) in &mut links {
            if let Some(guest) = end.leads_to().and_then(|to| rows.get(&to)) {
                link.stats.to = guest.stats.reference.clone();
            }
        }

        let [budget_bytes, pooled_bytes, used_bytes] = self.store.usage().map(|bytes| bytes as u64);
        let program = fs::read_to_string("/proc/self/comm").unwrap_or_default();
        let process = ProcessStats {
            program: program.trim_end_matches('\n').into(),
            budget_bytes,
            pooled_bytes,
            used_bytes,
            lent_bytes: lent.values().sum(),
            ..ProcessStats::default()
        };
        let links = links.into_iter().map(|(link, _)| link).collect();
        Report { process, workers: rows.into_values().collect(), links }
    }
}

impl End {
    fn leads_to(&self) -> Option<u64> {
        if let Self::Reading { to, .. } = self { Some(*to) } else { None }
    }
}

/// Adds the ring's counts to its worker too.
fn link_row(meter: &Meter, worker: &mut WorkerRow, waits: Option<&Vec<Wait>>) -> LinkRow {
    let (counts, own, mut totals) =
        (meter.counts(), worker.stats.reference.clone(), Totals::default());
    totals.add(&meter.end, &counts);
    totals.add_to(&mut worker.stats);
    let mut stats = match &meter.end {
        End::Reading { from, .. } => LinkStats::new(from.clone(), own),
        End::Writing { to, group, .. } => LinkStats {
            group: group.as_deref().cloned(),
            throttled_ns: throttled_ns(to, waits.filter(|_| counts.queued > 0)),
            ..LinkStats::new(own, to.clone())
        },
    };
    (stats.messages, stats.bytes) = (counts.messages, counts.bytes);
    (stats.queued, stats.most_queued) = (counts.queued, counts.most_queued);
    stats.dropped = counts.dropped.wrapping_add(counts.missed);
    add(&mut stats.throttled_ns, counts.throttled_ns);
    LinkRow { stats, is_reading: meter.end.leads_to().is_some(), stream: meter.stream }
}

/// Of the waits for one receiver that are going on.
fn throttled_ns(to: &Reference, waits: Option<&Vec<Wait>>) -> u64 {
    let is_its = |wait: &&Wait| (wait.cause, wait.worker) == (Cause::Room, Some(to.identity()));
    waits.into_iter().flatten().filter(is_its).map(|wait| wait.throttled_ns).sum()
}

/// With no descriptor to spare it says only that there is none, since it will not be asked again before.
pub(crate) fn send_report(peer: &Arc<Peer>, bytes: &[u8]) {
    let fd = note::write(bytes).ok().map(Arc::new);
    peer.post(Record::Report { has_note: fd.is_some() }, fd);
}
