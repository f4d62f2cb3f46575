//! Raising, listing and watching alarms.

use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Context, Poll, Waker};
use std::time::UNIX_EPOCH;

use nearwire::{Alarm, AlarmChange, Severity};
use pyo3::prelude::*;

use crate::arguments::{Deadline, no_such_choice};
use crate::dataclasses::dataclass;
use crate::domain::Domain;
use crate::errors::OrRaise;
use crate::guarded::Guarded;
use crate::reference::Reference;
use crate::steps::Steps;
use crate::waiting::run_aside;
use crate::worker_state::WorkerState;

/// Raises one of a worker's alarms, or changes it.
#[pyfunction]
pub(crate) fn raise_alarm(
    py: Python<'_>,
    worker: &WorkerState,
    name: &str,
    severity: &str,
    comment: &str,
) -> PyResult<()> {
    let all = [Severity::Info, Severity::Warning, Severity::Error, Severity::Critical];
    let Some(severity) = all.into_iter().find(|known| known.name() == severity) else {
        let choices = "'info', 'warning', 'error' or 'critical'";
        return Err(no_such_choice(py, "severity", severity, choices));
    };
    worker.outbox.with_no_gil(py, |outbox| outbox.raise_alarm(name, severity, comment))
}

/// Lowers one of a worker's alarms, and says whether it was raised.
#[pyfunction]
pub(crate) fn lower_alarm(py: Python<'_>, worker: &WorkerState, name: &str) -> PyResult<bool> {
    worker.outbox.with_no_gil(py, |outbox| outbox.lower_alarm(name))
}

/// A `nearwire.Alarm`.
pub(crate) fn alarm_to_python<'py>(py: Python<'py>, alarm: &Alarm) -> PyResult<Bound<'py, PyAny>> {
    dataclass!(py, "nearwire._alarms", "Alarm", alarm { name, comment };
        severity = alarm.severity.name(),
        origin = Reference(alarm.origin.clone()),
        origin_name = alarm.origin_name(),
        time = alarm.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64(),
    )
}

/// A `nearwire.AlarmChange`.
fn change_to_python(py: Python<'_>, change: &AlarmChange) -> PyResult<Py<PyAny>> {
    let (AlarmChange::Raised(alarm) | AlarmChange::Lowered(alarm)) = change;
    dataclass!(py, "nearwire._alarms", "AlarmChange";
        is_raised = matches!(change, AlarmChange::Raised(_)),
        alarm = alarm_to_python(py, alarm)?,
    )
    .map(Bound::unbind)
}

/// The inside of `nearwire.AlarmWatch`.
#[pyclass(frozen, module = "nearwire._native")]
pub(crate) struct AlarmChanges {
    watch: Guarded<nearwire::AlarmWatch>,
    /// The waker of each receive that is under way, for the close. These locks are taken only under the GIL.
    receivers: Mutex<Vec<Weak<Mutex<Waker>>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics under it")
}

#[pymethods]
impl AlarmChanges {
    #[new]
    fn new(py: Python<'_>, domain: &Domain) -> PyResult<Self> {
        let domain = domain.0.clone();
        let watch = run_aside(py, move || domain.watch_alarms(), || Ok(()))?.or_raise(py)?;
        Ok(Self { watch: Guarded::new("alarm watch", watch), receivers: Mutex::default() })
    }

    /// The next change, or None.
    fn try_recv(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        let change = self.watch.with_no_gil(py, |watch| watch.try_recv())?;
        change.map(|change| change_to_python(py, &change)).transpose()
    }

    /// The steps that wait for the next change.
    fn receive(this: Py<Self>, py: Python<'_>, timeout: Option<f64>) -> PyResult<Steps> {
        let deadline = Deadline::after(py, timeout)?;
        let last_waker = Arc::new(Mutex::new(Waker::noop().clone()));
        let mut receivers = lock(&this.get().receivers);
        receivers.retain(|receiver| receiver.strong_count() > 0);
        receivers.push(Arc::downgrade(&last_waker));
        drop(receivers);
        Ok(Steps::of_future("a change of an alarm", deadline, move |py, cx| {
            let waker = cx.waker();
            lock(&last_waker).clone_from(waker);
            let polled = this.get().watch.with_no_gil(py, |watch| {
                Ok(pin!(watch.recv_async()).poll(&mut Context::from_waker(waker)))
            })?;
            match polled {
                Poll::Ready(change) => change_to_python(py, &change.or_raise(py)?).map(Poll::Ready),
                Poll::Pending => Ok(Poll::Pending),
            }
        }))
    }

    /// Whether it has been closed, or belongs to the parent of a fork.
    #[getter]
    fn closed(&self, py: Python<'_>) -> bool {
        self.watch.is_closed(py)
    }

    /// Ends the watch, and its receives.
    fn close(&self, py: Python<'_>) {
        let was_open = py.detach(|| self.watch.close().is_some());
        if was_open {
            for waker in lock(&self.receivers).iter().filter_map(Weak::upgrade) {
                lock(&waker).wake_by_ref();
            }
        }
    }
}

impl Drop for AlarmChanges {
    fn drop(&mut self) {
        Python::try_attach(|py| py.detach(|| drop(self.watch.close())));
    }
}
