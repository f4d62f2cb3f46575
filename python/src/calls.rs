//! A worker's calls. Any number may be under way, from threads and from tasks.
//!
//! All replies come to one inbox. Whoever takes a reply from there files it under its call, and wakes the caller.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nearwire::binding::{Look, SendWait, ShownWait, answered_call, reply_timed_out, unanswered};
use nearwire::{Error, Inbox, Reference};
use pyo3::prelude::*;

use crate::actions::Actions;
use crate::arguments::Deadline;
use crate::errors::{closed, exception};
use crate::message::Message;
use crate::outgoing::Draft;
use crate::python_code;
use crate::reference::Target;
use crate::shared_inbox::{Kept, Received, SharedInbox};
use crate::waiting::{Slices, check_not_stopped};
use crate::worker_state::WorkerState;

pub(crate) struct Calls {
    pub replies: SharedInbox<Actions>,
    /// Its lock is taken only under the GIL, which is not let go meanwhile.
    table: Mutex<Table>,
}

impl Kept for Actions {}

#[derive(Default)]
struct Table {
    by_number: HashMap<u64, Entry>,
    last_number: u64,
}

struct Entry {
    /// Known once the message has been sent.
    callee: Option<Reference>,
    answer: Option<Answer>,
    /// What wakes a task.
    on_answer: Option<Py<PyAny>>,
}

enum Answer {
    Reply(PyResult<Py<Message>>),
    Failure(Box<Error>),
}

fn copy_answer(
    py: Python<'_>,
    message: &nearwire::Message<'_>,
    actions: &mut Actions,
) -> (u64, Answer) {
    match answered_call(message) {
        (number, Some(refusal)) => (number, Answer::Failure(refusal.into())),
        (number, None) => (number, Answer::Reply(Message::copy(py, message, actions, None))),
    }
}

impl Calls {
    pub fn new(replies: Inbox) -> Self {
        Self { replies: SharedInbox::new(replies, Actions::default()), table: Mutex::default() }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Files what a look at the inbox has brought. It fails if no call can go on.
    fn file(&self, py: Python<'_>, received: Received<(u64, Answer)>) -> PyResult<()> {
        let error = match received {
            Received::Nothing => return Ok(()),
            Received::Message((number, answer)) => return self.answer(py, number, answer),
            Received::Failure(error) => *error,
        };
        let Error::Ending(ending) = error else {
            return if error.is_notice() { Ok(()) } else { Err(exception(py, &error)) };
        };
        let is_to_ended = |entry: &Entry| entry.callee.as_ref() == Some(&ending.worker);
        self.fail_each(py, is_to_ended, || unanswered(&ending))
    }

    /// Drops the answer if its call has one, or is over.
    fn answer(&self, py: Python<'_>, number: u64, answer: Answer) -> PyResult<()> {
        let on_answer = match self.table().by_number.get_mut(&number) {
            Some(entry) if entry.answer.is_none() => {
                entry.answer = Some(answer);
                entry.on_answer.take()
            }
            _ => None,
        };
        self.wake_callers(py, on_answer)
    }

    /// Files all the failures before any Python code runs. That lets other threads run, and one that began to wait in
    /// the inbox then would not hear of its call's failure.
    fn fail_each(
        &self,
        py: Python<'_>,
        is_wanted: impl Fn(&Entry) -> bool,
        error: impl Fn() -> Error,
    ) -> PyResult<()> {
        let mut on_answers = Vec::new();
        for entry in self.table().by_number.values_mut() {
            if entry.answer.is_none() && is_wanted(entry) {
                entry.answer = Some(Answer::Failure(error().into()));
                on_answers.extend(entry.on_answer.take());
            }
        }
        self.wake_callers(py, on_answers)
    }

    /// Wakes the threads that sleep, and each of these tasks even if waking another raises.
    fn wake_callers(
        &self,
        py: Python<'_>,
        on_answers: impl IntoIterator<Item = Py<PyAny>>,
    ) -> PyResult<()> {
        self.replies.wake_sleepers();
        let mut outcome = Ok(());
        for on_answer in on_answers {
            outcome = outcome.and(python_code::call(on_answer.bind(py), ()).map(drop));
        }
        outcome
    }

    /// For an event loop: files all the replies that are there.
    pub fn file_all(&self, py: Python<'_>) -> PyResult<()> {
        loop {
            let received = self.replies.visit(py, |open| {
                open.poll(|message, actions| copy_answer(py, &message, actions))
            })?;
            if matches!(received, Received::Nothing) {
                return Ok(());
            }
            self.file(py, received)?;
        }
    }

    /// Ends each call that is under way, because the worker has been stopped or closed.
    pub fn stop_all(&self, py: Python<'_>) -> PyResult<()> {
        self.fail_each(py, |_| true, || Error::Stopped)
    }
}

/// One call, from before its message is sent until it is dropped. A reply that comes after that is dropped too.
#[pyclass(frozen, module = "nearwire._native")]
pub(crate) struct Call {
    worker: Py<WorkerState>,
    number: u64,
    deadline: Deadline,
    /// Set once the message has been sent.
    sent: Option<(Reference, Option<ShownWait>)>,
}

impl Call {
    /// Gives the steps that send a call's message. The last of them gives the call.
    pub fn steps(
        worker: &Bound<'_, WorkerState>,
        (target, mut draft): (Target, Draft),
        deadline: Deadline,
        on_answer: Option<Py<PyAny>>,
    ) -> PyResult<impl FnMut(Python<'_>) -> PyResult<Look<Self>> + use<>> {
        // The entry comes first, because another thread may take the reply before the send returns.
        let mut table = worker.get().open_calls(worker.py())?.table();
        table.last_number += 1;
        let number = table.last_number;
        table.by_number.insert(number, Entry { callee: None, answer: None, on_answer });
        drop(table);

        let mut call = Some(Self { worker: worker.clone().unbind(), number, deadline, sent: None });
        let when_full = deadline.when_full();
        let mut wait = SendWait::default();
        Ok(move |py: Python<'_>| {
            let worker = call.as_ref().expect("no step follows the last").worker.get();
            let look = worker.step(py, &mut draft, when_full, |outbox, envelope, payload| {
                outbox.call_step((target.get(), number), envelope, payload, when_full, &mut wait)
            })?;
            Ok(look.map(|callee| call.take().expect("no step follows the last").sent_to(callee)))
        })
    }

    fn calls(&self) -> &Calls {
        self.worker.get().calls().expect("a call has opened them")
    }

    fn sent_to(mut self, callee: Reference) -> Self {
        if let Some(entry) = self.calls().table().by_number.get_mut(&self.number) {
            entry.callee = Some(callee.clone());
        }
        // This comes second, so that the news of an end finds the entry.
        self.calls().replies.wakeups.monitor_callee(&callee);
        let shown = self.worker.get().wakeups().show_wait_for_reply(&callee);
        self.sent = Some((callee, shown));
        self
    }

    /// The outcome, if the call has been answered.
    fn outcome(&self, py: Python<'_>) -> Option<PyResult<Py<Message>>> {
        let answer = self.calls().table().by_number.get_mut(&self.number)?.answer.take()?;
        let worker = self.worker.get();
        Some(match answer {
            Answer::Reply(message) => message,
            Answer::Failure(error) => Err(match &*error {
                Error::Stopped if worker.is_closed() => closed(py, "worker"),
                Error::Unanswered { callee, .. } => {
                    // A closed worker has no names to forget.
                    let _ = worker.outbox.with(py, |outbox| {
                        outbox.forget_callee(callee);
                        Ok(())
                    });
                    exception(py, &error)
                }
                _ => exception(py, &error),
            }),
        })
    }

    fn timed_out(&self, py: Python<'_>) -> PyErr {
        let (callee, _) = self.sent.as_ref().expect("only a call that was sent is handed out");
        exception(py, &reply_timed_out(callee))
    }

    /// Blocks until the call is answered.
    pub fn wait(&self, py: Python<'_>) -> PyResult<Py<Message>> {
        let (calls, mut slices, mut is_last_look) = (self.calls(), Slices::default(), false);
        loop {
            let most = slices.next(py, self.deadline)?;
            // No Python code may run between this look and the wait, or another thread could file the answer unseen.
            if let Some(outcome) = self.outcome(py) {
                return outcome;
            }
            if is_last_look {
                return Err(self.timed_out(py));
            }
            is_last_look = most.is_zero();
            calls.file(
                py,
                calls
                    .replies
                    .wait(py, most, |message, actions| copy_answer(py, &message, actions))?,
            )?;
            if let Some(outcome) = self.outcome(py) {
                return outcome;
            }
        }
    }
}

#[pymethods]
impl Call {
    /// How many seconds to wait for the reply. It raises Stopped if the worker must not wait.
    fn seconds_to_wait(&self, py: Python<'_>) -> PyResult<f64> {
        check_not_stopped(py, self.worker.get().wakeups())?;
        Ok(self.deadline.remaining().as_secs_f64())
    }

    /// Gives the reply. If none has come, the call has timed out.
    fn reply(&self, py: Python<'_>) -> PyResult<Py<Message>> {
        self.outcome(py).unwrap_or_else(|| Err(self.timed_out(py)))
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        // The entry may hold Python objects, which are dropped after the lock.
        let entry = self.calls().table().by_number.remove(&self.number);
        drop(entry);
    }
}
