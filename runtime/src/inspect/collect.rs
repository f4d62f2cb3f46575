//! [`Domain::inspect`]: asking every process for its report, and waiting for the answers.

use std::fs;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::exchange::{Answer, Asker};
use super::merge::merge;
use super::report::{Report, WorkerRow};
use super::{GroupStats, Inspection, ProcessState, Snapshot};
use crate::group::PatternList;
use crate::rendezvous::{Board, Kind, Subject};
use crate::service::Process;
use crate::types::reference::ProcessId;
use crate::types::wait::Deadline;
use crate::{Domain, Result};

type Reports = HashMap<ProcessId, Report>;

impl Domain {
    /// Looks at every process in the rendezvous, whatever its domain. With a bridge, what other hosts export
    /// is among them. It waits at most `timeout` for their answers, and not at all for one that is stopped.
    ///
    /// From then on this process keeps a descriptor for each of the others.
    pub fn inspect(&self, timeout: Duration) -> Result<Snapshot> {
        let time = Instant::now();
        let mut reports = collect_reports(self.membership.process()?, timeout)?;
        self.add_workers_of_unanswered(&mut reports)?;
        self.add_subscriptions_of_unanswered(&mut reports)?;
        let mut reports = Vec::from_iter(reports);
        reports.sort_by_cached_key(|(id, report)| {
            (report.process.host.clone(), report.process.pid, *id)
        });
        let mut snapshot = merge(time, reports);
        self.add_subscribers_by_pattern(&mut snapshot.groups)?;
        Ok(snapshot)
    }

    /// The groups of every domain that have a publisher or a subscriber, by address. With a bridge, those that other
    /// hosts export are among them. This is a part of what [`inspect`](Self::inspect) gives, and waits as that does.
    ///
    /// ```no_run
    /// for group in nearwire::Domain::join()?.groups(std::time::Duration::from_secs(1))? {
    ///     println!("{}: {} a second, of {:?}", group.group, group.rate, group.types);
    /// }
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    pub fn groups(&self, timeout: Duration) -> Result<Vec<GroupStats>> {
        Ok(self.inspect(timeout)?.groups)
    }

    /// Adds the subscriptions of the processes that have not answered, which the rendezvous still knows.
    fn add_subscriptions_of_unanswered(&self, reports: &mut Reports) -> Result<()> {
        let rendezvous = &self.membership.process()?.rendezvous;
        for (&id, report) in reports {
            if report.process.state != ProcessState::Running {
                for body in rendezvous.items_of(id)? {
                    report.groups.add_posting(&body);
                }
            }
        }
        Ok(())
    }

    /// Adds those whose patterns cover each group. The rendezvous has the patterns of stopped processes and of other
    /// hosts too, so no report carries any.
    fn add_subscribers_by_pattern(&self, groups: &mut [GroupStats]) -> Result<()> {
        let rendezvous = &self.membership.process()?.rendezvous;
        let postings = rendezvous.postings(Board::PATTERNS, Kind::Item)?;
        let lists = PatternList::parse_all(&postings);
        for group in groups {
            group.add_subscribers_by_pattern(&lists);
        }
        Ok(())
    }

    /// Adds the named workers of the processes that have not answered, which the rendezvous still knows.
    fn add_workers_of_unanswered(&self, reports: &mut Reports) -> Result<()> {
        let has_answered = |report: &Report| report.process.state == ProcessState::Running;
        if reports.values().all(has_answered) {
            return Ok(());
        }
        for worker in self.named_workers()? {
            if let Some(report) = reports.get_mut(&worker.incarnation().process)
                && !has_answered(report)
            {
                report.workers.push(WorkerRow::new(worker));
            }
        }
        Ok(())
    }
}

/// Gives a report for each live process. One that does not answer in time has an empty report that says so.
fn collect_reports(process: &Process, timeout: Duration) -> Result<Reports> {
    let (sender, answers) = mpsc::channel();
    let look = process.next_number();
    let deadline = Deadline::after(timeout);
    let mut reports = Reports::default();
    let asked = ask_all(process, look, &sender, &mut reports);
    if let Ok(awaited) = asked {
        for _ in 0..awaited {
            let Ok(answer) = answers.recv_timeout(deadline.remaining().unwrap_or(Duration::MAX))
            else {
                break;
            };
            take_answer(&mut reports, answer);
        }
    }
    process.layer::<Inspection>().stop_asking(look);
    asked?;
    Ok(reports)
}

/// Adds an empty report for each live process, and asks those that are not stopped. Returns how many were asked.
fn ask_all(
    process: &Process,
    look: u64,
    answers: &Sender<Answer>,
    reports: &mut Reports,
) -> Result<usize> {
    let inspection = process.layer::<Inspection>();
    let mut asked = 0;
    process.wait_for_return(Subject::Anything)?;
    for id in process.rendezvous.processes()? {
        let mut report = Report::default();
        let stats = &mut report.process;
        (stats.host, stats.pid) = process.rendezvous.whereabouts(id);
        // A stopped process takes few connections, and those are left for its senders.
        if stats.host.is_none()
            && let Some(program) = stats.pid.and_then(stopped_program)
        {
            stats.program = program;
            stats.state = ProcessState::Stopped;
        } else {
            stats.state = ProcessState::Silent;
            if inspection.ask(process, id, Asker { look, answers: answers.clone() })? {
                asked += 1;
            }
        }
        reports.insert(id, report);
    }
    Ok(asked)
}

/// Replaces a process's empty report with its own. A process that has hung up is left out.
fn take_answer(reports: &mut Reports, (id, report): Answer) {
    let Some(empty) = reports.remove(&id) else {
        return;
    };
    if let Some(mut report) = report {
        report.process.host = empty.process.host;
        report.process.pid = empty.process.pid;
        reports.insert(id, report);
    }
}

/// The program's name, if the kernel says that it is stopped.
pub(super) fn stopped_program(pid: u32) -> Option<String> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (program, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    rest.starts_with(['T', 't']).then(|| program.into())
}
