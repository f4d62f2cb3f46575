//! A broker on threads of this process, which never need the GIL.

use std::path::PathBuf;
use std::sync::mpsc;

use nearwire::actor::System;
use nearwire::state::Broker;
use nearwire::{Error, Reason};
use pyo3::prelude::*;

use crate::arguments::amount;
use crate::domain::Domain;
use crate::errors::{OrRaise, failure};
use crate::guarded::Guarded;
use crate::reference::Reference;
use crate::waiting::run_aside;

/// The inside of `nearwire.Broker`.
#[pyclass(frozen, module = "nearwire._native")]
pub(crate) struct RunningBroker {
    system: Guarded<System>,
    reference: nearwire::Reference,
}

/// How the start of a broker went.
enum Start {
    Serving(System, nearwire::Reference),
    Ended(Reason),
}

/// Starts a broker, and waits until it serves or has ended.
fn serve(
    domain: &nearwire::Domain,
    name: &str,
    mut broker: Broker,
    peers: Vec<String>,
    store: Option<PathBuf>,
) -> nearwire::Result<Start> {
    for peer in peers {
        // A bad name or a peer of another version would end the broker later, on its own thread. Looking the peer up
        // here gives that error to the caller.
        if let Err(error @ (Error::InvalidName { .. } | Error::Version { .. })) = domain.find(&peer)
        {
            return Err(error);
        }
        broker = broker.peer(peer);
    }
    if let Some(folder) = store {
        broker = broker.store(folder)?;
    }
    let system = System::builder().domain(domain).threads(1).start()?;
    let (say_ready, ready) = mpsc::channel();
    let address =
        system.actor().name(name).spawn(broker.on_ready(move || _ = say_ready.send(())))?;
    let reference = address.reference().expect("spawning gives no mere name").clone();
    drop(address);
    if ready.recv().is_ok() {
        return Ok(Start::Serving(system, reference));
    }
    let mut watcher = domain.unnamed().open()?;
    watcher.monitor(&reference)?;
    loop {
        match watcher.recv() {
            Err(Error::Ending(ending)) => return Ok(Start::Ended(ending.reason)),
            Err(error) if !error.is_notice() => return Err(error),
            _ => {}
        }
    }
}

#[pymethods]
impl RunningBroker {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn new(
        py: Python<'_>,
        domain: &Domain,
        name: String,
        peers: Vec<String>,
        store: Option<PathBuf>,
        max_topics: Option<i64>,
        max_bytes: Option<i64>,
        backlog_bytes: Option<i64>,
    ) -> PyResult<Self> {
        let mut broker = Broker::new();
        if let Some(topics) = max_topics {
            broker = broker.max_topics(amount(py, "max_topics", topics)?);
        }
        if let Some(bytes) = max_bytes {
            broker = broker.max_bytes(amount(py, "max_bytes", bytes)?);
        }
        if let Some(bytes) = backlog_bytes {
            broker = broker.backlog_bytes(amount(py, "backlog_bytes", bytes)?);
        }
        let domain = domain.0.clone();
        let served = run_aside(py, move || serve(&domain, &name, broker, peers, store), || Ok(()))?
            .or_raise(py)?;
        match served {
            Start::Serving(system, reference) => {
                Ok(Self { system: Guarded::new("broker", system), reference })
            }
            Start::Ended(reason) => Err(failure(
                py,
                "gone",
                &format!("the broker has ended before it served ({reason})"),
            )),
        }
    }

    /// The broker's worker.
    #[getter]
    fn reference(&self) -> Reference {
        Reference(self.reference.clone())
    }

    /// Whether it has been closed, or belongs to the parent of a fork.
    #[getter]
    fn closed(&self, py: Python<'_>) -> bool {
        self.system.is_closed(py)
    }

    /// Ends the broker, once what it has sent is in the rings.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        match py.detach(|| self.system.close()) {
            Some(system) => run_aside(py, move || system.shutdown(), || Ok(())),
            None => Ok(()),
        }
    }
}

impl Drop for RunningBroker {
    fn drop(&mut self) {
        Python::try_attach(|py| py.detach(|| drop(self.system.close())));
    }
}
