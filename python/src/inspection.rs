//! What inspection finds, as the dataclasses of `nearwire.inspection`.

use std::time::Duration;

use nearwire::inspect::{self, GroupStats, LinkStats, ProcessStats, Snapshot, WorkerStats};
use nearwire::{BlobUsage, Listing};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::dataclasses::{dataclass, tuple_of};
use crate::errors::invalid;
use crate::guarded::Guarded;
use crate::package::Imported;
use crate::reference::Reference;
use crate::waiting::run_aside;

static MONOTONIC: Imported = Imported::new("time", "monotonic");

type Converted<'py> = PyResult<Bound<'py, PyAny>>;

fn seconds(nanoseconds: u64) -> f64 {
    Duration::from_nanos(nanoseconds).as_secs_f64()
}

pub(crate) fn listing_to_python<'py>(py: Python<'py>, listing: &Listing) -> Converted<'py> {
    dataclass!(py, "nearwire.inspection", "Listing", listing { host, pid };
        name = listing.reference.address().map(|address| address.worker()),
        domain = listing.reference.domain(),
        reference = Reference(listing.reference.clone()),
    )
}

pub(crate) fn usage_to_python<'py>(py: Python<'py>, usage: &BlobUsage) -> Converted<'py> {
    dataclass!(py, "nearwire.inspection", "BlobUsage",
        usage { budget_bytes, pooled_bytes, used_bytes, loans };
    )
}

pub(crate) fn snapshot_to_python<'py>(py: Python<'py>, snapshot: &Snapshot) -> Converted<'py> {
    let now: f64 = MONOTONIC.call(py, ())?.extract()?;
    let time = now - snapshot.time.elapsed().as_secs_f64();
    let processes = tuple_of(py, &snapshot.processes, |process| process_to_python(py, process))?;
    let workers = tuple_of(py, &snapshot.workers, |worker| {
        let name = snapshot.display_name(&worker.reference);
        worker_to_python(py, worker, &name, &processes.get_item(worker.process)?)
    })?;
    dataclass!(py, "nearwire.inspection", "Snapshot";
        time = time,
        processes = processes,
        workers = workers,
        links = tuple_of(py, &snapshot.links, |link| link_to_python(py, link))?,
        groups = tuple_of(py, &snapshot.groups, |group| group_to_python(py, group))?,
    )
}

fn process_to_python<'py>(py: Python<'py>, process: &ProcessStats) -> Converted<'py> {
    dataclass!(py, "nearwire.inspection", "ProcessStats",
        process { id, host, pid, program, budget_bytes, pooled_bytes, used_bytes, lent_bytes };
        state = process.state.name(),
    )
}

fn worker_to_python<'py>(
    py: Python<'py>,
    worker: &WorkerStats,
    display_name: &str,
    process: &Bound<'py, PyAny>,
) -> Converted<'py> {
    let waits = tuple_of(py, &worker.waits, |wait| {
        dataclass!(py, "nearwire.inspection", "Waiting";
            cause = wait.cause.name(),
            worker = wait.worker.clone().map(Reference),
        )
    })?;
    dataclass!(py, "nearwire.inspection", "WorkerStats",
        worker {
            received, received_bytes, sent, sent_bytes, queued, most_queued, dropped, held_bytes, lent_bytes,
        };
        display_name = display_name,
        reference = Reference(worker.reference.clone()),
        process = process,
        kind = worker.kind.name(),
        nodes = PyTuple::new(py, &worker.nodes)?,
        throttled_seconds = seconds(worker.throttled_ns),
        busy_seconds = seconds(worker.busy_ns),
        waits = waits,
    )
}

fn link_to_python<'py>(py: Python<'py>, link: &LinkStats) -> Converted<'py> {
    dataclass!(py, "nearwire.inspection", "LinkStats",
        link { messages, bytes, queued, most_queued, dropped, lent_bytes };
        sender = Reference(link.from.clone()),
        receiver = Reference(link.to.clone()),
        group = link.group.as_ref().map(|group| group.as_str()),
        nodes = PyTuple::new(py, &link.nodes)?,
        throttled_seconds = seconds(link.throttled_ns),
        delays = Delays(link.delays.clone()),
    )
}

pub(crate) fn group_to_python<'py>(py: Python<'py>, group: &GroupStats) -> Converted<'py> {
    let publishers = tuple_of(py, &group.publishers, |publisher| {
        dataclass!(py, "nearwire.inspection", "PublisherStats",
            publisher { messages, bytes, rate, bytes_rate };
            worker = Reference(publisher.worker.clone()),
            types = PyTuple::new(py, &publisher.types)?,
        )
    })?;
    let subscribers = tuple_of(py, &group.subscribers, |subscriber| {
        dataclass!(py, "nearwire.inspection", "SubscriberStats", subscriber { filter, queue };
            worker = Reference(subscriber.worker.clone()),
            lossy = subscriber.depth,
            latest = subscriber.is_latest,
            matching = subscriber.pattern.as_ref().map(|pattern| pattern.as_str()),
        )
    })?;
    dataclass!(py, "nearwire.inspection", "GroupStats", group { messages, bytes, rate, bytes_rate };
        name = group.group.worker(),
        domain = group.group.domain(),
        publishers = publishers,
        subscribers = subscribers,
        types = PyTuple::new(py, &group.types)?,
    )
}

/// How long a link's messages have taken from their send until their receiver found them.
///
/// It is empty unless someone runs `Domain.measure_delays`.
#[pyclass(frozen, eq, module = "nearwire.inspection")]
#[derive(PartialEq)]
pub(crate) struct Delays(inspect::Delays);

#[pymethods]
impl Delays {
    /// How many messages were measured.
    #[getter]
    fn count(&self) -> u64 {
        self.0.count()
    }

    /// The sum of their delays.
    #[getter]
    fn total_seconds(&self) -> f64 {
        self.0.sum().as_secs_f64()
    }

    /// The seconds that so many percent of the messages did not exceed, to within about 3%. None if none was measured.
    fn percentile(&self, py: Python<'_>, percent: f64) -> PyResult<Option<f64>> {
        if !(0.0..=100.0).contains(&percent) {
            return Err(invalid(py, &format!("percent cannot be {percent}: choose 0 to 100")));
        }
        Ok(self.0.percentile(percent).map(|delay| delay.as_secs_f64()))
    }

    /// The delays that were measured after an earlier look at the same link.
    fn since(&self, earlier: &Self) -> Self {
        Self(self.0.since(&earlier.0))
    }

    fn __repr__(&self) -> String {
        let median = self.0.percentile(50.0).map(|median| format!(", median {median:?}"));
        let (count, median) = (self.0.count(), median.unwrap_or_default());
        format!("<nearwire.inspection.Delays of {count} messages{median}>")
    }
}

/// Keeps delays measured, until it is closed or its `with` block ends. It comes from `Domain.measure_delays`.
#[pyclass(frozen, module = "nearwire.inspection")]
pub(crate) struct DelayMeasurement(pub Guarded<inspect::DelayMeasurement>);

#[pymethods]
impl DelayMeasurement {
    /// Has the measuring stop within four seconds, unless someone else measures too.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let measurement = py.detach(|| self.0.close());
        measurement
            .map_or(Ok(()), |measurement| run_aside(py, move || drop(measurement), || Ok(())))
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_error))]
    fn __exit__(&self, py: Python<'_>, _error: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close(py)
    }
}

impl Drop for DelayMeasurement {
    fn drop(&mut self) {
        Python::try_attach(|py| py.detach(|| drop(self.0.close())));
    }
}
