//! Switching the measuring of delays on from outside.
//!
//! A request holds for a few seconds, and the asker repeats it each second. So processes that start later take part,
//! several askers need not know of each other, and the measuring stops by itself when the last asker has ended, died,
//! been stopped, or been cut off with its host.

use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::collect::stopped_program;
use crate::control::Record;
use crate::service::{Layer, Peer, Process};
use crate::types::threads::join;
use crate::types::warn;
use crate::{Domain, Error, Result, numa};

const REPEAT_INTERVAL: Duration = Duration::from_secs(1);

/// How long a process measures after a request. Two repeats in a row may be late.
const REQUEST_LIFETIME: Duration = Duration::from_secs(3);

/// Keeps delays measured. See [`Domain::measure_delays`].
#[derive(Debug)]
#[must_use = "the measuring stops once this is dropped"]
pub struct DelayMeasurement {
    domain: Domain,
    /// The thread that repeats the request, until the sender is dropped.
    repeater: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Domain {
    /// Has every process in the rendezvous, and with a bridge those of other hosts, measure the
    /// [delays](super::LinkStats::delays) of the messages that it receives. Each of those messages then costs its
    /// sender and its receiver a reading of the clock.
    ///
    /// The measuring starts in a moment, and within a second in a process that joins later. It stops within four
    /// seconds once the result is dropped or this process has ended, unless someone else measures too.
    ///
    /// ```no_run
    /// use std::time::Duration;
    ///
    /// let domain = nearwire::Domain::join()?;
    /// let _measurement = domain.measure_delays()?;
    /// std::thread::sleep(Duration::from_secs(1));
    /// for link in domain.inspect(Duration::from_secs(1))?.links {
    ///     println!("{:?}: {:?}", link.to.address(), link.delays.percentile(99.0));
    /// }
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    pub fn measure_delays(&self) -> Result<DelayMeasurement> {
        request_of_all(self.membership.process()?)?;
        let (process, (stop, stopped)) = (self.membership.process.clone(), mpsc::channel());
        let repeat = move || {
            while stopped.recv_timeout(REPEAT_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                if let Err(error) = request_of_all(&process) {
                    warn(format_args!("some delays may not be measured: {error}"));
                }
            }
        };
        let thread = numa::spawn_background("nearwire-delays", repeat)
            .map_err(|error| Error::numa("measuring delays", error))?;
        Ok(DelayMeasurement { domain: self.clone(), repeater: Some((stop, thread)) })
    }
}

impl Drop for DelayMeasurement {
    fn drop(&mut self) {
        let repeater = self.repeater.take();
        if matches!(self.domain.check_process(), Err(Error::Forked)) {
            // The thread does not exist here.
            return std::mem::forget(repeater);
        }
        if let Some((stop, thread)) = repeater {
            drop(stop);
            join(thread);
        }
    }
}

fn request_of_all(process: &Process) -> Result<()> {
    for id in process.rendezvous.processes()? {
        // A stopped process takes few connections, and those are left for its senders.
        if let (None, Some(pid)) = process.rendezvous.whereabouts(id)
            && stopped_program(pid).is_some()
        {
            continue;
        }
        if let Some(peer) = process.route_to(id)? {
            request_of(&peer);
        }
    }
    Ok(())
}

/// A request for which the socket has no room is given up, so that none pile up for a process that is frozen.
pub(crate) fn request_of(peer: &Arc<Peer>) {
    let _ = peer.hand_over(Record::MeasureDelays, None);
}

/// The layer that has this process measure delays while it is asked to.
#[derive(Default)]
pub(crate) struct DelayRequests {
    /// When the last request came, while one holds. The switch is turned under this lock.
    last: Mutex<Option<Instant>>,
}

impl Layer for DelayRequests {
    fn take_record(
        &self,
        process: &Process,
        _: &Arc<Peer>,
        record: &Record,
        _: Option<&Arc<OwnedFd>>,
    ) -> Result<bool, &'static str> {
        let Record::MeasureDelays = record else {
            return Ok(false);
        };
        let mut last = self.last.lock();
        if last.replace(Instant::now()).is_none() {
            process.meters.forget_delays();
            process.measure_delays(true);
        }
        Ok(true)
    }

    fn tick(&self, process: &Process) {
        let mut last = self.last.lock();
        if last.take_if(|last| last.elapsed() > REQUEST_LIFETIME).is_some() {
            process.measure_delays(false);
        }
    }
}
