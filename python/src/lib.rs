//! `nearwire._native`, the extension module under the Python package.
//!
//! All that lies on the path of a message is here, so that a send or a receive is one call from Python. What needs NumPy
//! or asyncio is in the package, which this module calls by [`package`].
//!
//! Three rules keep Python's threads, finalizers and signal handlers from a deadlock:
//!
//! - No Python code runs under a lock of this crate. So errors become exceptions only after the lock is let go.
//! - No thread blocks on a lock while it holds the GIL.
//! - A forked child takes no lock that it has inherited, since a thread that it lacks may hold it.
//!
//! A call that may wait, and that a task can await, gives the package `Steps`. Each step does all of the work or none.
//! Between steps the caller sleeps on a worker's wake-ups. A state client, an alarm watch and a journal's clients give
//! Python no worker to sleep on, so there a `Waker` unparks the thread or writes an eventfd.
//!
//! Python code is called only through `python_code`, so that a daemon thread in it cannot crash the exit.

mod actions;
mod alarms;
mod arguments;
mod attachment;
mod blob;
mod calls;
mod cbor;
mod dataclasses;
mod domain;
mod errors;
mod finishing;
mod forks;
mod guarded;
mod inspection;
mod journal;
mod log;
mod memory;
mod message;
mod numa;
mod outgoing;
mod package;
mod payload;
mod payload_type;
mod pool;
mod publisher;
mod python_code;
mod receiving;
mod reference;
mod shared_inbox;
mod state;
mod steps;
mod waiting;
mod wakers;
mod worker;
mod worker_state;

use pyo3::prelude::*;

/// The private part of nearwire. Use the package instead.
#[pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        alarms::{AlarmChanges, lower_alarm, raise_alarm},
        blob::{Blob, Elements, count_base_references},
        calls::Call,
        cbor::cbor,
        domain::Domain,
        finishing::Owner,
        forks::{after_fork, before_fork},
        inspection::{DelayMeasurement, Delays},
        journal::{
            Appended, Entry, JournalReader, JournalWriter, RunningJournal, check_journal,
            journal_info, remove_cursor,
        },
        message::Message,
        numa::{current_node, pin_to_cpu, pin_to_node, topology, usable_memory_bytes},
        outgoing::Outgoing,
        payload::Encoded,
        payload_type::Type,
        pool::{ElementType, Pool},
        publisher::Publisher,
        reference::Reference,
        state::{RunningBroker, StateClient, StateValue, Update},
        steps::Steps,
        wakers::DescriptorWaker,
        worker::Worker,
        worker_state::{WorkerState, note_exit},
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::log::start();
        crate::forks::install_handlers();
        // PyO3 would make this at the first exception, with the GIL let go halfway, which a forked child may not survive.
        module.py().get_type::<pyo3::panic::PanicException>();
        module.add("DEFAULT_RING_BYTES", nearwire::limits::DEFAULT_RING_BYTES)?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
