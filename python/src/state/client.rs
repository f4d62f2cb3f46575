//! A state client, whose calls that wait are [`Steps`].

use std::os::fd::{AsRawFd, RawFd};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use nearwire::Error;
use nearwire::state::{Client, Kind, Pending};
use pyo3::prelude::*;

use super::update::{Update, event_to_python};
use super::value::StateValue;
use crate::arguments::{Deadline, amount, duration, no_such_choice};
use crate::domain::Domain;
use crate::errors::{OrRaise, closed, exception};
use crate::guarded::Guarded;
use crate::steps::Steps;

/// What errors call it.
const WHAT: &str = "state client";

/// Python's None, as the result of a write.
fn none((): ()) -> Option<()> {
    None
}

/// The inside of `nearwire.State`.
#[pyclass(frozen, module = "nearwire._native")]
pub(crate) struct StateClient {
    client: Guarded<Client>,
    /// The UUID that marks the client's writes.
    #[pyo3(get)]
    uuid: String,
}

impl StateClient {
    /// The steps for one of the client's futures. A future that keeps its own deadline needs none here.
    fn steps<T: Send + 'static, U: for<'py> IntoPyObject<'py> + 'static>(
        &self,
        py: Python<'_>,
        deadline: Deadline,
        begin: impl FnOnce(&Client) -> Pending<T> + Send,
        convert: fn(T) -> U,
    ) -> PyResult<Steps> {
        let future = Guarded::new(WHAT, self.client.with(py, |client| Ok(begin(client)))?);
        Ok(Steps::of_future("room in the ring to a broker", deadline, move |py, cx| {
            let waker = cx.waker();
            let poll = |future: &mut Pending<T>| {
                Ok(Pin::new(future).poll(&mut Context::from_waker(waker)))
            };
            match future.with_no_gil(py, poll)? {
                Poll::Pending => Ok(Poll::Pending),
                Poll::Ready(Ok(output)) => Ok(Poll::Ready(convert(output))),
                // Only its close stops the client.
                Poll::Ready(Err(Error::Stopped)) => Err(closed(py, WHAT)),
                Poll::Ready(Err(error)) => Err(exception(py, &error)),
            }
        }))
    }
}

#[pymethods]
impl StateClient {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn new(
        py: Python<'_>,
        domain: &Domain,
        brokers: Vec<String>,
        topics: Option<Vec<Vec<u8>>>,
        patterns: Vec<String>,
        probe_interval: f64,
        broker_timeout: f64,
        sync_retries: i64,
        auto_sync: bool,
    ) -> PyResult<Self> {
        let retries = u32::try_from(amount(py, "sync_retries", sync_retries)?).unwrap_or(u32::MAX);
        let mut builder = Client::builder()
            .domain(&domain.0)
            .probe_interval(duration(py, probe_interval)?)
            .timeout(duration(py, broker_timeout)?)
            .sync_retries(retries)
            .auto_sync(auto_sync);
        for broker in brokers {
            builder = builder.broker(broker);
        }
        for pattern in &patterns {
            builder = builder.matching(pattern.as_str());
        }
        builder = match topics {
            Some(topics) => topics.iter().fold(builder, |builder, topic| builder.topic(topic)),
            None => builder.all_topics(),
        };
        let client = py.detach(|| builder.start()).or_raise(py)?;
        Ok(Self { uuid: client.uuid().to_string(), client: Guarded::new(WHAT, client) })
    }

    /// The steps of `State.set`.
    fn set(&self, py: Python<'_>, topic: &[u8], value: &StateValue) -> PyResult<Steps> {
        let (value, timeout) = (value.get(), value.deadline.remaining());
        let begin = |client: &Client| client.set_async(topic, value, timeout);
        self.steps(py, Deadline::NEVER, begin, none)
    }

    /// The steps of `State.compare_and_set`.
    fn compare_and_set(
        &self,
        py: Python<'_>,
        topic: &[u8],
        expected: Option<&[u8]>,
        value: &StateValue,
    ) -> PyResult<Steps> {
        let (value, timeout) = (value.get(), value.deadline.remaining());
        let begin = |client: &Client| client.compare_and_set_async(topic, expected, value, timeout);
        self.steps(py, Deadline::NEVER, begin, |is_written| is_written)
    }

    /// The steps of `State.delete`.
    fn delete(&self, py: Python<'_>, topic: &[u8], timeout: Option<f64>) -> PyResult<Steps> {
        let timeout = Deadline::after(py, timeout)?.remaining();
        let begin = |client: &Client| client.delete_async(topic, timeout);
        self.steps(py, Deadline::NEVER, begin, none)
    }

    /// The steps of `State.get`.
    fn get(&self, py: Python<'_>, topic: &[u8], timeout: Option<f64>) -> PyResult<Steps> {
        let timeout = Deadline::after(py, timeout)?.remaining();
        let begin = |client: &Client| client.get_async(topic, timeout);
        self.steps(py, Deadline::NEVER, begin, |found| found.map(Update))
    }

    /// The steps of `State.dispatch`.
    fn dispatch(
        &self,
        py: Python<'_>,
        kind: &str,
        topic: &[u8],
        value: &StateValue,
    ) -> PyResult<Steps> {
        let kind = match kind {
            "state" => Kind::State,
            "event" => Kind::Event,
            "delete" => Kind::Delete,
            _ => return Err(no_such_choice(py, "kind", kind, "'state', 'event' or 'delete'")),
        };
        let (value, deadline) = (value.get(), value.deadline);
        let begin = |client: &Client| client.dispatch_async(kind, topic, value);
        self.steps(py, deadline, begin, |sequence| sequence)
    }

    /// Asks for a whole snapshot.
    fn sync(&self, py: Python<'_>) -> PyResult<()> {
        self.client.with_no_gil(py, |client| client.sync())
    }

    /// Why a broker refused the write with this number, or None.
    fn refusal(&self, py: Python<'_>, sequence: u64) -> PyResult<Option<String>> {
        self.client.with_no_gil(py, |client| client.refusal(sequence))
    }

    /// The next event, or None.
    fn try_recv(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        let event = self.client.with(py, |client| Ok(client.try_recv()))?;
        event.map(|event| event_to_python(py, event)).transpose()
    }

    /// The steps that wait for the next event.
    fn receive(this: Py<Self>, py: Python<'_>, timeout: Option<f64>) -> PyResult<Steps> {
        Ok(Steps::of_future("an event", Deadline::after(py, timeout)?, move |py, cx| {
            let waker = cx.waker();
            // The waker is registered under the client's lock, so the last event of a close wakes it.
            let polled = this.get().client.with(py, |client| {
                Ok(pin!(client.recv_async()).poll(&mut Context::from_waker(waker)))
            })?;
            match polled {
                Poll::Ready(event) => event_to_python(py, event).map(Poll::Ready),
                Poll::Pending => Ok(Poll::Pending),
            }
        }))
    }

    /// A descriptor that is readable while there may be an event.
    fn fileno(&self, py: Python<'_>) -> PyResult<RawFd> {
        self.client.with(py, |client| Ok(client.descriptor()?.as_raw_fd()))
    }

    /// Raises Closed, or in the child of a fork Forked, unless the client can be used.
    pub fn check_open(&self, py: Python<'_>) -> PyResult<()> {
        self.client.with(py, |_| Ok(()))
    }

    /// Whether it has been closed, or belongs to the parent of a fork.
    #[getter]
    fn closed(&self, py: Python<'_>) -> bool {
        self.client.is_closed(py)
    }

    /// Stops the client, and so ends its waits.
    fn close(&self, py: Python<'_>) {
        py.detach(|| {
            if let Some(client) = self.client.close() {
                client.stop();
            }
        });
    }
}

impl Drop for StateClient {
    fn drop(&mut self) {
        Python::try_attach(|py| self.close(py));
    }
}
