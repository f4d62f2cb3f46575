//! Starts the ranks of a job, and sees each through its program.

mod processes;

use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use nearwire::{Address, Domain, Reason, Wait, Worker, numa};
use uuid::Uuid;

use crate::exchange::meeting::{Meeting, worker_name};
use crate::exchange::{Exchange, ring_bytes};
use crate::{Error, Job, Result};

/// The most ranks in a job. Every pair of them has a ring each way.
pub const MAX_RANKS: usize = 256;

/// One process maps both ends of every ring, and Linux allows 65,530 mappings by default.
const MAX_THREADS: usize = 128;

/// As a main thread usually has.
const STACK_BYTES: usize = 8 << 20;

/// Runs a program as a job: on threads, on processes, or as one rank of several started by hand.
///
/// Each way succeeds only if the program has on every rank. If it fails or panics on one, or a rank dies
/// or becomes unreachable, the others end with [`Error::Rank`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Launcher {
    size: usize,
    domain: Option<Domain>,
    start_timeout: Duration,
}

impl Launcher {
    /// For a job of so many ranks.
    pub fn new(size: usize) -> Self {
        Self { size, domain: None, start_timeout: Duration::from_secs(120) }
    }

    /// Where the ranks meet. The default is the environment's domain.
    pub fn domain(self, domain: &Domain) -> Self {
        Self { domain: Some(domain.clone()), ..self }
    }

    /// How long a rank waits for the others to come. The default is two minutes.
    pub fn start_timeout(self, start_timeout: Duration) -> Self {
        Self { start_timeout, ..self }
    }

    /// Runs each rank on a thread, spread over the NUMA nodes, and gives their results by rank. The error
    /// is that of the rank that failed first.
    pub fn threads<T: Send>(
        &self,
        program: impl Fn(&mut Job) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        if self.size > MAX_THREADS {
            let problem =
                format!("a job cannot have {} threads: choose 1 to {MAX_THREADS}", self.size);
            return Err(Error::invalid(problem));
        }
        let (domain, job, first) = (self.prepare()?, unique_name(), OnceLock::<Error>::new());
        let fail = |error: Error| first.get_or_init(|| error).clone();
        let play = |rank| {
            let mut vigil = |_| first.get().cloned().map_or(Ok(()), Err);
            let worker =
                spread(rank).and_then(|()| self.open(&domain, &job, rank)).map_err(fail)?;
            // It is kept until the error is, or another's news of it could come first.
            let mut job = self.meet(worker, (&job, rank), &mut vigil).map_err(fail)?;
            run(&mut job, &program).map_err(fail)
        };
        thread::scope(|scope| {
            let start = |rank| rank_thread(rank).spawn_scoped(scope, move || play(rank));
            let threads = (0..self.size).map(|rank| start(rank).map_err(|it| fail(it.into())));
            let threads: Vec<_> = threads.collect();
            let ends = threads.into_iter().map(|it| it?.join().expect("`run` catches panics"));
            ends.collect()
        })
    }

    /// Runs one rank, on this thread, and meets the others by the job's name. They may be on any host that
    /// shares the domain through a bridge. Rank 3 of the job `sales` takes the worker name `sales.3`.
    pub fn join<T>(
        &self,
        job: &str,
        rank: usize,
        program: impl FnOnce(&mut Job) -> Result<T>,
    ) -> Result<T> {
        let domain = self.prepare()?;
        if rank >= self.size {
            let last = self.size - 1;
            return Err(Error::invalid(format!("there is no rank {rank}: choose 0 to {last}")));
        }
        Address::new(&worker_name(job, self.size - 1), domain.name())?;
        run(&mut self.meet(self.open(&domain, job, rank)?, (job, rank), &mut |_| Ok(()))?, program)
    }

    fn prepare(&self) -> Result<Domain> {
        if !(1..=MAX_RANKS).contains(&self.size) {
            let problem = format!("a job cannot have {} ranks: choose 1 to {MAX_RANKS}", self.size);
            return Err(Error::invalid(problem));
        }
        Ok(self.domain.clone().map_or_else(Domain::join, Ok)?)
    }

    /// Neither of a rank's threads spins: each would take the core from the other.
    fn open(&self, domain: &Domain, job: &str, rank: usize) -> Result<Worker> {
        let worker = domain.worker(&worker_name(job, rank)).ring_bytes(ring_bytes(self.size));
        Ok(worker.wait(Wait::Sleep).open()?)
    }

    fn meet(
        &self,
        worker: Worker,
        (job, rank): (&str, usize),
        vigil: &mut dyn FnMut(usize) -> Result<()>,
    ) -> Result<Job> {
        let meeting = Meeting { job, rank, size: self.size, timeout: self.start_timeout, vigil };
        Exchange::join(worker, meeting).map(Job::new)
    }
}

/// It starts with the launcher's process id.
fn unique_name() -> String {
    format!("job-{}-{}", std::process::id(), Uuid::new_v4().simple())
}

fn rank_thread(rank: usize) -> thread::Builder {
    thread::Builder::new().name(format!("rank {rank}")).stack_size(STACK_BYTES)
}

/// Pins this thread to the rank's turn of the nodes that the process may run on, if there are several.
fn spread(rank: usize) -> Result<()> {
    let pin = || {
        let topology = numa::Topology::read()?;
        let may_run = |node: &&numa::Node| {
            node.cpus().iter().any(|cpu| topology.allowed_cpus().contains(cpu))
        };
        match topology.nodes().iter().filter(may_run).collect::<Vec<_>>()[..] {
            [] | [_] => Ok(()),
            ref nodes => numa::pin_to_node(nodes[rank % nodes.len()].id()),
        }
    };
    Ok(pin().map_err(nearwire::Error::from)?)
}

fn run<T>(job: &mut Job, program: impl FnOnce(&mut Job) -> Result<T>) -> Result<T> {
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| program(job))).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<&str>().map(|text| text.to_string());
        let text = text.or_else(|| panic.downcast_ref::<String>().cloned()).unwrap_or_default();
        Err(Error::Rank { rank: job.rank(), reason: Reason::Panicked(text) })
    });
    outcome.and_then(|result| job.finish().map(|()| result)).map_err(|error| job.fail(error))
}
