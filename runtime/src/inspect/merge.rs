//! Asks every process, and makes one snapshot of their reports.

use std::collections::BTreeMap;
use std::fs;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::Inspection;
use super::report::{LinkRow, Report, WorkerRow};
use super::{
    Kind, LinkStats, ProcessState, ProcessStats, Snapshot, Waiting, WorkerStats, add_nodes,
};
use crate::service::meter::add;
use crate::types::reference::{Incarnation, ProcessId, owner_of};
use crate::types::wait::Deadline;
use crate::{Domain, Reference, Result};

impl Domain {
    /// Looks at every process in the rendezvous, whatever its domain. With a bridge, what other hosts export
    /// is among them. It waits at most `timeout` for their answers, and not at all for one that is stopped.
    ///
    /// From then on this process keeps a descriptor for each of the others.
    pub fn inspect(&self, timeout: Duration) -> Result<Snapshot> {
        let (time, mut reports) = (Instant::now(), self.collect_reports(timeout)?);
        // Of a process that has not answered, the rendezvous still has the names.
        let is_running = |report: &Report| report.process.state == ProcessState::Running;
        if !reports.values().all(is_running) {
            for worker in self.named_workers()? {
                if let Some(report) = reports.get_mut(&worker.incarnation().process) {
                    report.workers.extend((!is_running(report)).then(|| WorkerRow::new(worker)));
                }
            }
        }
        let mut reports = Vec::from_iter(reports);
        reports.sort_by_cached_key(|(id, it)| (it.process.host.clone(), it.process.pid, *id));
        Ok(merge(time, reports))
    }

    fn collect_reports(&self, timeout: Duration) -> Result<HashMap<ProcessId, Report>> {
        let (process, (sender, answers)) = (self.membership.process()?, mpsc::channel());
        let inspection = process.layer::<Inspection>();
        let (asker, deadline) = (process.next_number(), Deadline::after(timeout));
        let (mut reports, mut awaited) = (HashMap::default(), 0);
        let asked = process.rendezvous.processes().and_then(|all| {
            for id in all {
                let mut report = Report::default();
                let stats = &mut report.process;
                (stats.host, stats.pid) = process.rendezvous.whereabouts(id);
                stats.state = ProcessState::Silent;
                // A stopped process takes few connections, and those are for its senders.
                match stats.pid.filter(|_| stats.host.is_none()).and_then(stopped_program) {
                    Some(program) => {
                        (stats.program, stats.state) = (program, ProcessState::Stopped)
                    }
                    None => {
                        awaited +=
                            usize::from(inspection.ask(process, id, (asker, sender.clone()))?)
                    }
                }
                reports.insert(id, report);
            }
            Ok(())
        });
        let next = || answers.recv_timeout(deadline.remaining().unwrap_or(Duration::MAX)).ok();
        for (id, answer) in std::iter::from_fn(next).take(if asked.is_ok() { awaited } else { 0 }) {
            if let (Some(Report { process: known, .. }), Some(mut report)) =
                (reports.remove(&id), answer)
            {
                (report.process.host, report.process.pid) = (known.host, known.pid);
                reports.insert(id, report);
            }
        }
        inspection.stop_asking(asker);
        asked.map(|()| reports)
    }
}

/// The program's name, if the kernel says that it is stopped.
fn stopped_program(pid: u32) -> Option<String> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (program, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    rest.starts_with(['T', 't']).then(|| program.into())
}

/// What a reply address stands for.
fn owner(worker: &Reference) -> Incarnation {
    Incarnation { worker: owner_of(worker.identity().worker), ..worker.identity() }
}

fn merge(time: Instant, reports: Vec<(ProcessId, Report)>) -> Snapshot {
    let (mut processes, mut rows, mut ends) = (Vec::new(), BTreeMap::new(), Vec::new());
    let mut unanswered = HashMap::default();
    for (index, (id, report)) in reports.into_iter().enumerate() {
        for mut row in report.workers {
            row.stats.process = index;
            rows.insert(row.stats.reference.identity(), row);
        }
        unanswered.extend((report.process.state != ProcessState::Running).then_some((id, index)));
        ends.extend(report.links);
        processes.push(ProcessStats { id: id.simple().to_string(), ..report.process });
    }
    let mut links = join_ends(ends);
    for link in &mut links {
        for end in [&mut link.from, &mut link.to] {
            // Only its peers know an unnamed worker of a process that has not answered.
            if let Some(&process) =
                unanswered.get(&end.incarnation().process).filter(|_| !end.takes_replies())
            {
                let new = || WorkerRow {
                    stats: WorkerStats { process, ..WorkerStats::new(end.clone()) },
                    waits: Vec::new(),
                };
                rows.entry(end.identity()).or_insert_with(new);
            }
            *end = rows.get(&owner(end)).map_or(&*end, |row| &row.stats.reference).clone();
        }
        if let Some(WorkerRow { stats: sender, .. }) = rows.get_mut(&link.from.identity()) {
            add(&mut sender.lent_bytes, link.lent_bytes);
        }
        if let Some(WorkerRow { stats: receiver, .. }) = rows.get_mut(&link.to.identity()) {
            add(&mut receiver.queued, link.queued);
            add(&mut receiver.held_bytes, link.lent_bytes);
            add_nodes(&mut receiver.nodes, &link.nodes);
            receiver.most_queued = receiver.most_queued.max(link.most_queued).max(receiver.queued);
        }
    }
    Snapshot { time, processes, workers: finish_workers(rows, &links), links }
}

/// Sums the rings of a link as each end has told of them, and takes the greater of the two.
fn join_ends(ends: Vec<LinkRow>) -> Vec<LinkStats> {
    let mut links = BTreeMap::<_, [LinkStats; 2]>::new();
    for LinkRow { mut stats, is_reading, stream } in ends {
        let new = || [(); 2].map(|()| LinkStats::new(stats.from.clone(), stats.to.clone()));
        let both =
            links.entry((stats.from.identity(), owner(&stats.to), stream)).or_insert_with(new);
        let end = &mut both[usize::from(is_reading)];
        let most_queued = end.most_queued.max(stats.most_queued);
        for (sum, term) in end.counters().into_iter().zip(stats.counters()) {
            add(sum, *term);
        }
        (end.most_queued, end.group) = (most_queued.max(end.queued), stats.group);
        add_nodes(&mut end.nodes, &stats.nodes);
    }
    let join = |[mut written, mut read]: [LinkStats; 2]| {
        for (a, b) in written.counters().into_iter().zip(read.counters()) {
            *a = (*a).max(*b);
        }
        // Across hosts each end has a ring of its own.
        let nodes = if read.nodes.is_empty() { written.nodes } else { read.nodes };
        LinkStats { nodes, ..written }
    };
    links.into_values().map(join).collect()
}

fn finish_workers(rows: BTreeMap<Incarnation, WorkerRow>, links: &[LinkStats]) -> Vec<WorkerStats> {
    let ends = links.iter().flat_map(|link| [&link.from, &link.to]);
    let known = ends.chain(rows.values().map(|row| &row.stats.reference));
    let known: HashMap<_, _> = known.map(|worker| (worker.identity(), worker.clone())).collect();
    let finish = |WorkerRow { mut stats, waits }| {
        let mut seen = HashSet::default();
        for (cause, identity) in waits.into_iter().filter(|it| seen.insert((it.0 as u8, it.1))) {
            let identity = identity.map(|it| Incarnation { worker: owner_of(it.worker), ..it });
            let worker = identity.and_then(|identity| known.get(&identity)).cloned();
            stats.waits.push(Waiting { cause, worker });
        }
        stats
    };
    let mut workers: Vec<_> = rows.into_values().map(finish).collect();
    workers.sort_by_cached_key(|worker| {
        let address = worker.reference.address().map(|address| address.as_str().to_owned());
        (address.is_none(), address, worker.process, worker.kind != Kind::System)
    });
    workers
}
