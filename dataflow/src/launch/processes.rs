//! Ranks as processes: this program, started again.
//!
//! A child learns its part from the first of its arguments, which reads `wordcount (rank 1 of JOB)`. Unlike
//! a variable of the environment, that shows in `ps`, and is not passed on to the child's own children.

use std::io::{self, Write};
use std::os::unix::process::{CommandExt, parent_id};
use std::process::{self, Child, Command, Stdio};
use std::sync::Once;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use nearwire::{Domain, Reason};

use super::{rank_thread, run, spread, unique_name};
use crate::{Error, Job, Launcher, Result};

/// How long the children of a failed job have to end by themselves.
const GRACE: Duration = Duration::from_secs(2);

/// By rank, from 1. Those that are left when it is dropped are killed.
struct Children(Vec<Child>);

impl Launcher {
    /// Runs each rank in a process, spread over the NUMA nodes. This one is rank 0, and gets its result.
    ///
    /// The others are this program again, with the same arguments and no standard input. So they repeat
    /// whatever comes before this call, which a program can make only once. They exit inside it, except
    /// with an error that rank 0 cannot report: that it has died, or why they could not join.
    pub fn processes<T: Send>(
        &self,
        program: impl FnOnce(&mut Job) -> Result<T> + Send,
    ) -> Result<T> {
        static CALLED: Once = Once::new();
        let (domain, mut is_first) = (self.prepare()?, false);
        CALLED.call_once(|| is_first = true);
        if !is_first {
            return Err(Error::invalid("a program can launch processes only once"));
        }
        let Some((job, rank)) = own_part() else { return self.lead(&domain, program) };
        let prefix = |parent| format!("job-{parent}-");
        let is_orphan = || !job.starts_with(&prefix(parent_id()));
        // Rank 0 was there before this process.
        let mut vigil = |other| match (other, is_orphan()) {
            (0, true) => Err(Error::Rank { rank: 0, reason: Reason::Died }),
            (0, false) => Err(Error::Rank { rank: 0, reason: Reason::Normal }),
            _ => Ok(()),
        };
        let outcome = thread::scope(|scope| {
            let (_running, ended) = mpsc::channel::<()>();
            // No one else would end a program that is stuck once the launcher has died.
            thread::Builder::new().spawn_scoped(scope, move || {
                let runs_for = |time| ended.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
                while runs_for(GRACE) {
                    if is_orphan() && runs_for(GRACE) {
                        process::exit(1);
                    }
                }
            })?;
            on_own_node(rank, || {
                let worker = self.open(&domain, &job, rank)?;
                let met = self.meet(worker, (&job, rank), &mut vigil);
                Ok(met.and_then(|mut job| run(&mut job, program)))
            })
        })?;
        match outcome {
            Err(error @ Error::Rank { rank: 0, reason: Reason::Died }) => Err(error),
            _ => {
                drop(domain);
                process::exit(i32::from(io::stdout().flush().is_err() || outcome.is_err()))
            }
        }
    }

    fn lead<T: Send>(
        &self,
        domain: &Domain,
        program: impl FnOnce(&mut Job) -> Result<T> + Send,
    ) -> Result<T> {
        let (job, mut children) = (unique_name(), Children(Vec::new()));
        // Children are started from the caller's thread, so that they do not inherit rank 0's node.
        let worker = on_own_node(0, || self.open(domain, &job, 0))?;
        for rank in 1..self.size {
            let child = start(domain, &job, rank)
                .map_err(|error| Error::other(format!("cannot start rank {rank}: {error}")))?;
            children.0.push(child);
        }
        let mut vigil = |rank: usize| match children.0[rank - 1].try_wait()? {
            Some(status) => {
                let reason = Reason::Failed(format!("it ended before it joined ({status})"));
                Err(Error::Rank { rank, reason })
            }
            None => Ok(()),
        };
        let outcome =
            on_own_node(0, || run(&mut self.meet(worker, (&job, 0), &mut vigil)?, program));
        let deadline = Instant::now() + GRACE;
        for (rank, child) in (1..).zip(&mut children.0) {
            // It may still be printing.
            if outcome.is_ok()
                && let status = child.wait()?
                && !status.success()
            {
                let reason = Reason::Failed(format!("it ended badly after its program ({status})"));
                return Err(Error::Rank { rank, reason });
            }
            while child.try_wait()?.is_none() && Instant::now() < deadline {
                thread::sleep(Duration::from_millis(5));
            }
        }
        outcome
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|child| _ = child.kill().and_then(|()| child.wait()));
    }
}

fn start(domain: &Domain, job: &str, rank: usize) -> io::Result<Child> {
    let mut arguments = env::args_os();
    let mut title = arguments.next().unwrap_or_default();
    title.push(format!(" (rank {rank} of {job})"));
    Command::new(env::current_exe()?)
        .arg0(title)
        .args(arguments)
        .env("NEARWIRE_DIR", domain.rendezvous())
        .env("NEARWIRE_DOMAIN", domain.name())
        .stdin(Stdio::null())
        .spawn()
}

fn own_part() -> Option<(String, usize)> {
    let title = env::args_os().next()?.to_string_lossy().into_owned();
    let (rank, job) = title.strip_suffix(')')?.rsplit_once(" (rank ")?.1.split_once(" of ")?;
    Some((job.into(), rank.parse().ok()?)).filter(|_| job.starts_with("job-"))
}

/// On a thread, so that the caller's is not left pinned.
fn on_own_node<T: Send>(rank: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let thread = rank_thread(rank).spawn_scoped(scope, || spread(rank).and_then(|()| work()));
        thread?.join().expect("`run` catches panics")
    })
}
