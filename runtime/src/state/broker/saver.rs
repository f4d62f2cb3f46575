//! A thread that commits a broker's changes to its store, and the answers that wait for that.
//!
//! One commit is under way at a time. All that changes meanwhile goes into the next, so one sync serves many writes, and
//! a topic that is written often is stored once.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::task::{Poll, Waker};
use std::thread::JoinHandle;

use parking_lot::Mutex;

use crate::state::frame::{Command, Decision};
use crate::state::replica::{Changes, Replica};
use crate::state::store::Store;
use crate::{Error, Reference, Result, numa};

/// How a commit has ended. The error is for writers to read.
pub(super) type Committed = Result<(), String>;

/// Answers, each with its receiver.
pub(super) type Answers = Vec<(Reference, Command)>;

pub(super) struct Saver {
    /// There until the drop.
    thread: Option<(mpsc::Sender<Changes>, JoinHandle<()>)>,
    report: Arc<Mutex<Report>>,
    /// The answers that wait for the commit that is under way, if one is.
    committing: Option<Answers>,
    /// The answers that wait for the next commit.
    waiting: Answers,
}

/// Where the thread leaves the end of a commit. One lock covers both fields, so that no wake follows the poll that found
/// the end: the broker would take such a wake for a further message, and leave its flush to that.
#[derive(Default)]
struct Report {
    committed: Option<Committed>,
    waker: Option<Waker>,
}

/// What a saver has done on being asked to go on.
pub(super) enum Step {
    /// A commit was under way already.
    Busy,
    /// A commit has begun, and [`Saver::committed`] must be awaited.
    Begun,
    /// All is on disk, so these answers may be sent.
    Saved(Answers),
}

impl Saver {
    pub(super) fn start(mut store: Store) -> Result<Self> {
        let (sender, receiver) = mpsc::channel::<Changes>();
        let report = Arc::new(Mutex::new(Report::default()));
        let for_thread = report.clone();
        let thread = numa::spawn_background("nearwire-store", move || {
            for changes in receiver {
                let committed = catch_unwind(AssertUnwindSafe(|| store.commit(&changes)))
                    .unwrap_or_else(|_| Err("it is damaged".into()))
                    .map_err(|error| {
                        format!("the broker's store has failed, until it is restarted: {error}")
                    });
                let ended = Report { committed: Some(committed), waker: None };
                let before = std::mem::replace(&mut *for_thread.lock(), ended);
                if let Some(waker) = before.waker {
                    waker.wake();
                }
            }
        });
        let thread = thread.map_err(|error| Error::numa("starting a broker's store", error))?;
        Ok(Self { thread: Some((sender, thread)), report, committing: None, waiting: Vec::new() })
    }

    /// Whether this answer says that a write has been made.
    pub(super) fn must_hold(answer: &Command) -> bool {
        matches!(
            answer,
            Command::Confirmed { .. } | Command::Decided { decision: Decision::Written { .. }, .. }
        )
    }

    /// Keeps an answer until all that has changed so far is on disk.
    pub(super) fn hold(&mut self, receiver: Reference, answer: Command) {
        self.waiting.push((receiver, answer));
    }

    /// Begins a commit, if there is need and none is under way.
    pub(super) fn advance(&mut self, replica: &mut Replica) -> Step {
        if self.committing.is_some() {
            return Step::Busy;
        }
        let answers = std::mem::take(&mut self.waiting);
        let Some(changes) = replica.take_changes() else {
            return Step::Saved(answers);
        };
        let (sender, _) = self.thread.as_ref().expect("it is there until the drop");
        sender.send(changes).expect("the thread lives as long as the sender");
        self.committing = Some(answers);
        Step::Begun
    }

    /// Waits for the end of the commit that is under way, which is for [`finish`](Self::finish).
    pub(super) fn committed(&self) -> impl Future<Output = ()> + Send + use<> {
        let report = self.report.clone();
        poll_fn(move |cx| {
            let mut report = report.lock();
            if report.committed.is_some() {
                return Poll::Ready(());
            }
            report.waker = Some(cx.waker().clone());
            Poll::Pending
        })
    }

    /// Takes in the end of a commit, and gives the answers to send. After a failure those are refusals, and the saver
    /// must be dropped.
    pub(super) fn finish(&mut self) -> (Committed, Answers) {
        let committed = self.report.lock().committed.take().expect("the commit has ended");
        let mut answers = self.committing.take().unwrap_or_default();
        if let Err(problem) = &committed {
            answers.append(&mut self.waiting);
            for (_, answer) in &mut answers {
                refuse(answer, problem);
            }
        }
        (committed, answers)
    }
}

/// Turns an answer that was held into a refusal.
fn refuse(answer: &mut Command, problem: &str) {
    match answer {
        Command::Decided { decision, .. } => *decision = Decision::perhaps_written(problem),
        &mut Command::Confirmed { sequence, .. } => {
            let problem = format!("{problem}; the write may have been made");
            *answer = Command::Refused { sequence, problem };
        }
        _ => unreachable!("no other answer is held"),
    }
}

impl Drop for Saver {
    /// Waits until the store is closed, so that the next broker can open it.
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.thread.take() {
            drop(sender);
            // A panic of the thread has been reported by the panic hook.
            let _ = thread.join();
        }
    }
}
