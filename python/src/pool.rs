//! Allocating blobs and arrays, and waiting for the budget.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nearwire::binding::{Look, ShownWait, Wakeups};
use nearwire::{ArrayMut, BlobMut, Error, WhenFull};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arguments::{self, Deadline, amount};
use crate::blob::{Blob, Elements};
use crate::errors::{OrRaise, closed, exception, failure};
use crate::memory::Memory;
use crate::steps::Steps;
use crate::waiting::{LongWait, Pauses, run_steps};
use crate::worker_state::WorkerState;

/// The element type of an array, from its spelling in a .npy header.
#[pyclass(frozen, module = "nearwire._native")]
pub(crate) struct ElementType(pub nearwire::ElementType);

#[pymethods]
impl ElementType {
    #[new]
    fn new(py: Python<'_>, descr: &str) -> PyResult<Self> {
        nearwire::ElementType::from_numpy(descr).map(Self).or_raise(py)
    }
}

/// One allocation's wait for the budget, or that of all the copies for one message.
pub(crate) struct BudgetWait {
    when_full: WhenFull,
    waiting: Option<Box<Waiting>>,
    /// What the message has allocated already, and so cannot come back.
    held_bytes: usize,
}

struct Waiting {
    pauses: Pauses,
    long: LongWait,
    _shown: Option<ShownWait>,
}

impl BudgetWait {
    #[inline]
    pub fn new(when_full: WhenFull) -> Self {
        Self { when_full, waiting: None, held_bytes: 0 }
    }

    /// One step of allocating a blob.
    pub fn allocate(
        &mut self,
        py: Python<'_>,
        pool: &Pool,
        size_bytes: usize,
    ) -> PyResult<Look<BlobMut>> {
        self.step(py, pool, size_bytes, |pool| pool.allocate(size_bytes))
    }

    /// One step of allocating an array.
    pub fn allocate_array(
        &mut self,
        py: Python<'_>,
        pool: &Pool,
        element_type: &nearwire::ElementType,
        shape: &[usize],
    ) -> PyResult<Look<ArrayMut>> {
        let size_bytes = shape
            .iter()
            .fold(element_type.size_bytes(), |size, &length| size.saturating_mul(length));
        self.step(py, pool, size_bytes, |pool| pool.allocate_array(element_type, shape))
    }

    fn step<T: Send>(
        &mut self,
        py: Python<'_>,
        pool: &Pool,
        size_bytes: usize,
        allocate: impl FnOnce(&nearwire::Pool) -> nearwire::Result<T> + Send,
    ) -> PyResult<Look<T>> {
        /// A new segment for so much takes milliseconds to fill with pages.
        const SLOW_BYTES: usize = 16 << 20;
        let outcome = if size_bytes < SLOW_BYTES {
            allocate(&pool.pool)
        } else {
            py.detach(|| allocate(&pool.pool))
        };
        let error = match outcome {
            Ok(allocated) => {
                self.held_bytes += size_bytes;
                return Ok(Look::Found(allocated));
            }
            Err(error) => error,
        };
        let may_fit = matches!(error, Error::OverBudget { need_bytes, budget_bytes, .. }
            if need_bytes.saturating_add(self.held_bytes) <= budget_bytes);
        if !may_fit || matches!(self.when_full, WhenFull::Fail | WhenFull::Drop) {
            return Err(exception(py, &error));
        }
        if pool.is_worker_closed.load(Relaxed) {
            return Err(closed(py, "worker"));
        }
        let Waiting { pauses, long, .. } = &mut **self.waiting.get_or_insert_with(|| {
            let pauses = Pauses::until(Deadline::of(self.when_full), &pool.wakeups);
            Box::new(Waiting {
                pauses,
                long: LongWait::start(),
                _shown: pool.wakeups.show_wait_for_budget(),
            })
        });
        long.warn_if_due(&error);
        let timed_out = || failure(py, "timed_out", &format!("timed out, because {error}"));
        pauses.next(py)?.map(Look::Later).ok_or_else(timed_out)
    }
}

/// The part of `nearwire.Pool` that needs no NumPy.
#[pyclass(frozen, subclass, module = "nearwire._native")]
#[derive(Clone)]
pub(crate) struct Pool {
    /// It never waits.
    pool: nearwire::Pool,
    wakeups: Wakeups,
    /// Set by the worker's `close`, which ends the pool's waits. Relaxed: the GIL orders it.
    is_worker_closed: Arc<AtomicBool>,
}

impl Pool {
    pub fn of(pool: nearwire::Pool, wakeups: &Wakeups, is_worker_closed: Arc<AtomicBool>) -> Self {
        Self { pool: pool.when_full(WhenFull::Fail), wakeups: wakeups.clone(), is_worker_closed }
    }
}

fn lengths(py: Python<'_>, shape: &Bound<'_, PyTuple>) -> PyResult<Vec<usize>> {
    shape.iter().map(|length| amount(py, "the length of a dimension", length.extract()?)).collect()
}

#[pymethods]
impl Pool {
    #[new]
    fn new(
        py: Python<'_>,
        worker: &WorkerState,
        node: Option<i64>,
        placement: &str,
        huge_pages: bool,
        align: i64,
    ) -> PyResult<Self> {
        let mut this = worker.pool(py)?;
        this.pool = this.pool.huge_pages(huge_pages).align(amount(py, "align", align)?);
        if let Some(placement) = arguments::placement(py, node, placement)? {
            this.pool = this.pool.placement(placement);
        }
        Ok(this)
    }

    /// The steps of allocating a blob.
    fn _allocate_steps(&self, py: Python<'_>, size: i64, timeout: Option<f64>) -> PyResult<Steps> {
        let (pool, size_bytes) = (self.clone(), amount(py, "size", size)?);
        let mut wait = BudgetWait::new(Deadline::after(py, timeout)?.when_full());
        Ok(Steps::of_worker(&self.wakeups, move |py| {
            Ok(wait.allocate(py, &pool, size_bytes)?.map(|blob| Blob(Memory::writable(blob, 0))))
        }))
    }

    /// Allocates an array.
    fn _allocate_array(
        &self,
        py: Python<'_>,
        element_type: &ElementType,
        shape: &Bound<'_, PyTuple>,
        timeout: Option<f64>,
    ) -> PyResult<Elements> {
        let shape = lengths(py, shape)?;
        let mut wait = BudgetWait::new(Deadline::after(py, timeout)?.when_full());
        let array = run_steps(py, &self.wakeups, |py| {
            wait.allocate_array(py, self, &element_type.0, &shape)
        })?;
        Elements::writable(py, array)
    }

    /// The steps of allocating an array.
    fn _allocate_array_steps(
        &self,
        py: Python<'_>,
        element_type: &ElementType,
        shape: &Bound<'_, PyTuple>,
        timeout: Option<f64>,
    ) -> PyResult<Steps> {
        let (pool, element_type, shape) =
            (self.clone(), element_type.0.clone(), lengths(py, shape)?);
        let mut wait = BudgetWait::new(Deadline::after(py, timeout)?.when_full());
        Ok(Steps::of_worker(&self.wakeups, move |py| {
            match wait.allocate_array(py, &pool, &element_type, &shape)? {
                Look::Found(array) => Elements::writable(py, array).map(Look::Found),
                Look::Later(interval) => Ok(Look::Later(interval)),
            }
        }))
    }
}
