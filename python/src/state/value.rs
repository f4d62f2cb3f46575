//! A value on its way to a topic.

use nearwire::binding::Look;
use nearwire::state::Value;
use pyo3::prelude::*;

use super::StateClient;
use crate::arguments::Deadline;
use crate::outgoing::{Draft, Outgoing};
use crate::steps::Steps;
use crate::worker_state::WorkerState;

/// A message's payload or its one blob, as the value of one write. The write's timeout runs from here.
#[pyclass(module = "nearwire._native")]
pub(crate) struct StateValue {
    /// Empty during a copy. The copy's steps own the draft, so that abandoning them also ends its wait for the budget.
    draft: Option<Draft>,
    pub deadline: Deadline,
}

const NO_REUSE_AFTER_FAILURE: &str = "a value whose copy has failed is not used again";

impl StateValue {
    pub fn get(&self) -> Value<'_> {
        let draft = self.draft.as_ref().expect(NO_REUSE_AFTER_FAILURE);
        let (blobs, declared) = draft.blobs_and_type();
        let value = blobs.first().map_or_else(|| draft.payload().into(), Value::from);
        declared.map_or(value, |declared| value.payload_type(declared))
    }
}

#[pymethods]
impl StateValue {
    #[new]
    fn new(py: Python<'_>, message: &mut Outgoing, timeout: Option<f64>) -> PyResult<Self> {
        Ok(Self { draft: Some(message.take()?), deadline: Deadline::after(py, timeout)? })
    }

    /// Whether it has yet to be copied into a blob.
    #[getter]
    fn needs_copy(&self) -> bool {
        self.draft.as_ref().expect(NO_REUSE_AFTER_FAILURE).needs_copies()
    }

    /// The steps of copying it into a blob of the worker's pool. The client's close ends them.
    fn copy_steps(
        this: Py<Self>,
        py: Python<'_>,
        worker: &WorkerState,
        client: Py<StateClient>,
    ) -> PyResult<Steps> {
        let (pool, when_full) = (worker.pool(py)?, this.borrow(py).deadline.when_full());
        let mut draft = this.borrow_mut(py).draft.take();
        Ok(Steps::of_worker(worker.wakeups(), move |py| {
            client.get().check_open(py)?;
            let look =
                draft
                    .as_mut()
                    .expect(NO_REUSE_AFTER_FAILURE)
                    .attach(py, when_full, || Ok(pool.clone()))?;
            if let Look::Found(()) = look {
                this.borrow_mut(py).draft = draft.take();
            }
            Ok(look)
        }))
    }
}
