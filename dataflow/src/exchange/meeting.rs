//! How the ranks of a job find each other.
//!
//! Rank 3 of the job `sales` is the worker `sales.3`. It monitors and greets each rank that it finds
//! or hears from, and goes on once all have greeted it.

use std::time::{Duration, Instant};

use nearwire::{Error as RuntimeError, Reference, Worker};

use super::reception::Reception;
use crate::{Error, Result, key};

const GREETING: &str = "dataflow.greeting";

/// Of all that ranks exchange.
const VERSION: u32 = 1;

const LOOK_AGAIN: Duration = Duration::from_millis(20);

pub(crate) struct Meeting<'a> {
    pub(crate) job: &'a str,
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) timeout: Duration,
    /// Fails if a rank that is not there yet is known never to come.
    pub(crate) vigil: &'a mut dyn FnMut(usize) -> Result<()>,
}

#[derive(Clone)]
enum Seat {
    Empty,
    Greeted(Reference),
    Met(Reference),
}

pub(crate) fn worker_name(job: &str, rank: usize) -> String {
    format!("{job}.{rank}")
}

impl Meeting<'_> {
    /// Gives the worker of each rank.
    pub(super) fn hold(
        &mut self,
        worker: &mut Worker,
        reception: &mut Reception,
    ) -> Result<Vec<Reference>> {
        let (start, mut looked) = (Instant::now(), None::<Instant>);
        let mut seats = vec![Seat::Empty; self.size];
        seats[self.rank] = Seat::Met(worker.reference().clone());
        loop {
            let met = |seat: &Seat| if let Seat::Met(it) = seat { Some(it.clone()) } else { None };
            if let Some(all) = seats.iter().map(met).collect() {
                return Ok(all);
            }
            if looked.is_none_or(|looked| looked.elapsed() >= LOOK_AGAIN) {
                if looked.is_some() && start.elapsed() > self.timeout {
                    let ranks = (0..self.size).filter(|&it| met(&seats[it]).is_none()).collect();
                    let (job, domain) = (self.job.into(), worker.domain().name().into());
                    return Err(Error::Absent { job, domain, ranks, waited: self.timeout });
                }
                self.look(worker, &mut seats)?;
                looked = Some(Instant::now());
            }
            let heard = worker.recv_timeout(LOOK_AGAIN).map(|message| {
                reception.take(&message);
                let text = || String::from_utf8_lossy(message.payload()).into_owned();
                (message.action() == GREETING).then(|| (message.sender().clone(), text()))
            });
            match heard {
                Ok(None) => {}
                Ok(Some((sender, greeting))) => {
                    let Some(rank) = self.rank_of(&sender) else { continue };
                    let is_greeted = match seats.get(rank) {
                        Some(Seat::Met(_)) => continue,
                        Some(Seat::Greeted(greeted)) => *greeted == sender,
                        _ => false,
                    };
                    if !is_greeted {
                        self.greet(worker, &sender)?;
                    }
                    self.check(rank, &greeting)?;
                    reception.admit(sender.clone(), rank);
                    seats[rank] = Seat::Met(sender);
                }
                Err(error) => {
                    // One that ends without a greeting may be left from the job's last run.
                    if let RuntimeError::Ending(ending) = &error {
                        let is_it = |seat: &&mut Seat| matches!(seat, Seat::Greeted(it) if *it == ending.worker);
                        seats.iter_mut().filter(is_it).for_each(|seat| *seat = Seat::Empty);
                    }
                    reception.judge(error)?;
                }
            }
        }
    }

    fn look(&mut self, worker: &mut Worker, seats: &mut [Seat]) -> Result<()> {
        for (rank, seat) in seats.iter_mut().enumerate().filter(|it| matches!(it.1, Seat::Empty)) {
            match worker.domain().find(&nearwire::Address::new(
                &worker_name(self.job, rank),
                worker.domain().name(),
            )?) {
                Ok(found) => {
                    self.greet(worker, &found)?;
                    *seat = Seat::Greeted(found);
                }
                Err(error) if error.is_gone() => (self.vigil)(rank)?,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn greeting(&self) -> String {
        format!("{} ranks, version {VERSION}, hash {:x}", self.size, key::fingerprint())
    }

    /// If it is gone, the monitor says so.
    fn greet(&self, worker: &mut Worker, other: &Reference) -> Result<()> {
        worker.monitor(other)?;
        match worker.send(other, GREETING, self.greeting().as_bytes()) {
            Err(error) if !error.is_gone() => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn rank_of(&self, worker: &Reference) -> Option<usize> {
        worker.address()?.worker().strip_prefix(self.job)?.strip_prefix('.')?.parse().ok()
    }

    fn check(&self, rank: usize, greeting: &str) -> Result<()> {
        let own = self.greeting();
        if greeting == own && rank < self.size {
            return Ok(());
        }
        let problem = format!("it expects {greeting:?}, and rank {} {own:?}", self.rank);
        Err(Error::Disagreement { rank, problem })
    }
}
