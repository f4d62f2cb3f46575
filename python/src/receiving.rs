//! The ways in which a worker receives: blocking, without waiting, and for an event loop.

use nearwire::binding::timed_out;
use nearwire::{Error, Inbox};
use pyo3::prelude::*;

use crate::actions::Actions;
use crate::arguments::Deadline;
use crate::errors::{exception, exception_of_receive};
use crate::finishing::{Owner, Unfinished};
use crate::log;
use crate::message::Message;
use crate::shared_inbox::{Kept, Received};
use crate::waiting::Slices;
use crate::worker_state::WorkerState;

type Outcome = Received<PyResult<Py<Message>>>;

/// What a worker keeps with its inbox.
#[derive(Default)]
pub(crate) struct Receiving {
    pub unfinished: Unfinished,
    actions: Actions,
}

impl Kept for Receiving {
    #[inline]
    fn before_receive(&mut self, inbox: &mut Inbox) {
        self.unfinished.before_receive(inbox);
    }
}

/// Copies a message, and leaves it unfinished.
#[inline]
fn take(
    worker: &Bound<'_, WorkerState>,
    message: nearwire::Message<'_>,
    Receiving { unfinished, actions }: &mut Receiving,
    task: Option<&Owner>,
) -> PyResult<Py<Message>> {
    let receiver = (worker.clone().unbind(), unfinished.next_number());
    let copy = Message::copy(worker.py(), &message, actions, Some(receiver));
    unfinished.add(message, task);
    copy
}

/// Raises a failure, or logs it if it is only a notice. An ending is always raised, since the program has asked for it.
#[cold]
fn raise_or_log(worker: &Bound<'_, WorkerState>, error: &Error) -> PyResult<()> {
    if !error.is_notice() || matches!(error, Error::Ending(_)) || worker.get().raises_notices {
        return Err(exception_of_receive(worker.py(), error));
    }
    log::warn(worker.py(), &error.to_string())
}

/// The exception for a receive whose deadline has come.
#[cold]
pub(crate) fn no_message(worker: &Bound<'_, WorkerState>) -> PyErr {
    exception(worker.py(), &timed_out("a message to", &worker.get().reference))
}

/// Finishes this thread's last message, and waits for the next.
#[inline]
pub(crate) fn recv(worker: &Bound<'_, WorkerState>, timeout: Option<f64>) -> PyResult<Py<Message>> {
    let (py, inbox) = (worker.py(), &worker.get().inbox);
    let deadline = Deadline::after(py, timeout)?;
    let mut outcome: Outcome = inbox.visit(py, |open| {
        open.kept.unfinished.finish_earlier(&mut open.inbox, None);
        if open.stop.is_stopped() {
            return Received::Failure(Error::Stopped.into());
        }
        open.poll(|message, kept| take(worker, message, kept, None))
    })?;
    let (mut slices, mut is_last_look) = (Slices::default(), false);
    loop {
        match outcome {
            Received::Message(message) => return message,
            Received::Failure(error) => raise_or_log(worker, &error)?,
            Received::Nothing if is_last_look => return Err(no_message(worker)),
            Received::Nothing => {}
        }
        let most = slices.next(py, deadline)?;
        is_last_look = most.is_zero();
        outcome = inbox.wait(py, most, |message, kept| take(worker, message, kept, None))?;
    }
}

/// Finishes this thread's last message, and gives the next if one is there.
#[inline]
pub(crate) fn try_recv(worker: &Bound<'_, WorkerState>) -> PyResult<Option<Py<Message>>> {
    loop {
        let outcome: Outcome = worker.get().inbox.visit(worker.py(), |open| {
            open.kept.unfinished.finish_earlier(&mut open.inbox, None);
            open.poll(|message, kept| take(worker, message, kept, None))
        })?;
        match outcome {
            Received::Message(message) => return message.map(Some),
            Received::Failure(error) => raise_or_log(worker, &error)?,
            Received::Nothing => return Ok(None),
        }
    }
}

/// Gives a task the next message if one is there, and finishes nothing. It fails where a wait would.
pub(crate) fn poll(
    worker: &Bound<'_, WorkerState>,
    task: Option<&Owner>,
) -> PyResult<Option<Py<Message>>> {
    let inbox = &worker.get().inbox;
    loop {
        let outcome: Outcome = inbox.visit(worker.py(), |open| {
            if !open.stop.is_stopped() {
                let outcome = open.poll(|message, kept| take(worker, message, kept, task));
                // Finding nothing clears the descriptor, and so may have taken the signal of a stop.
                if !matches!(outcome, Received::Nothing) || !open.stop.is_stopped() {
                    return outcome;
                }
                inbox.wakeups.interrupt_receive();
            }
            Received::Failure(Error::Stopped.into())
        })?;
        match outcome {
            Received::Message(message) => return message.map(Some),
            Received::Failure(error) => raise_or_log(worker, &error)?,
            Received::Nothing => return Ok(None),
        }
    }
}
