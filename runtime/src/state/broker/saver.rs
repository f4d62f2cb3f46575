//! A thread that commits a broker's changes to its store, and the answers that wait for that.
//!
//! One commit is under way at a time. All that changes meanwhile goes into the next, so one sync serves many writes, and
//! a topic that is written often is stored once. A commit that fails stays under way: the thread tries it again until it
//! succeeds, and the broker refuses writes meanwhile.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::background::{Background, Reports};
use crate::state::frame::{Command, Decision};
use crate::state::replica::{Changes, Replica};
use crate::state::store::Store;
use crate::{Reference, Result};

/// The least pause before a failed commit is tried again.
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// Each try reads the whole store, so the pause is also at least so many times as long as the last try took.
const PAUSE_PER_TRY: u32 = 4;

/// How long after the last commit the store is [sealed](Store::seal).
const SEAL_DELAY: Duration = Duration::from_secs(1);

/// How a try at a commit has ended. The error is for writers to read.
pub(super) type Committed = Result<(), String>;

/// The answers for each receiver, in order.
pub(super) type Answers = HashMap<Reference, Vec<Command>>;

pub(super) struct Saver {
    thread: Background<Changes, Committed>,
    /// The answers that wait for the commit that is under way, if one is.
    committing: Option<Answers>,
    /// The answers that wait for the next commit.
    waiting: Answers,
}

impl Saver {
    pub(super) fn start(store: Store) -> Result<Self> {
        let thread =
            Background::start("nearwire-store", |jobs, reports| run(store, &jobs, reports))?;
        Ok(Self { thread, committing: None, waiting: Answers::default() })
    }

    /// Whether this answer says that a write has been made.
    pub(super) fn must_hold(answer: &Command) -> bool {
        matches!(
            answer,
            Command::Confirmed(_) | Command::Decided { decision: Decision::Written { .. }, .. }
        )
    }

    /// Keeps an answer until all that has changed so far is on disk.
    pub(super) fn hold(&mut self, receiver: &Reference, answer: Command) {
        let answers = self.waiting.entry(receiver.clone()).or_default();
        if let (Some(Command::Confirmed(last)), Command::Confirmed(next)) =
            (answers.last_mut(), &answer)
            && last.is_followed_by(next)
        {
            last.last = next.last;
        } else {
            answers.push(answer);
        }
    }

    pub(super) fn is_committing(&self) -> bool {
        self.committing.is_some()
    }

    /// Begins a commit, if there is need and none is under way. If all is on disk already, it gives the answers to send.
    pub(super) fn advance(&mut self, replica: &mut Replica) -> Answers {
        if self.is_committing() {
            replica.trim_unsaved();
            return Answers::default();
        }
        let answers = std::mem::take(&mut self.waiting);
        let Some(changes) = replica.take_changes() else {
            return answers;
        };
        self.thread.send(changes);
        self.committing = Some(answers);
        Answers::default()
    }

    /// Waits for the end of a try, which is for [`finish`](Self::finish).
    pub(super) fn committed(&self) -> impl Future<Output = Committed> + Send + use<> {
        self.thread.next_report()
    }

    /// Takes in the end of a try, and gives the answers to send. After a failure those are refusals.
    pub(super) fn finish(&mut self, committed: &Committed) -> Answers {
        let held = self.committing.take().expect("a commit is under way");
        let Err(problem) = committed else {
            return held;
        };
        self.committing = Some(Answers::default());
        let mut refusals = Answers::default();
        for (receiver, answers) in held.into_iter().chain(self.waiting.drain()) {
            let refused = answers.into_iter().flat_map(|answer| refuse(answer, problem));
            refusals.entry(receiver).or_default().extend(refused);
        }
        refusals
    }
}

/// Turns an answer that was held into refusals.
fn refuse(answer: Command, problem: &str) -> Vec<Command> {
    match answer {
        Command::Decided { request, .. } => {
            vec![Command::Decided { request, decision: Decision::perhaps_written(problem) }]
        }
        Command::Confirmed(confirmation) => {
            let problem = format!("{problem}; the write may have been made");
            let refusal = |sequence| Command::Refused { sequence, problem: problem.clone() };
            confirmation.sequences().map(refusal).collect()
        }
        _ => unreachable!("no other answer is held"),
    }
}

/// The saver's thread.
fn run(mut store: Store, jobs: &Receiver<Changes>, reports: &Reports<Committed>) {
    while let Some(changes) = next_job(&mut store, jobs) {
        let mut began = Instant::now();
        while let Err(error) = store.commit(&changes) {
            reports.add(Err(format!("the broker's store has failed: {error}")));
            // No job comes while a commit is under way, so only the broker's end cuts this pause short.
            let pause = RETRY_PAUSE.max(PAUSE_PER_TRY * began.elapsed());
            if let Err(RecvTimeoutError::Disconnected) = jobs.recv_timeout(pause) {
                return;
            }
            began = Instant::now();
        }
        reports.add(Ok(()));
    }
}

/// Gives nothing once the broker has ended.
fn next_job(store: &mut Store, jobs: &Receiver<Changes>) -> Option<Changes> {
    match jobs.recv_timeout(SEAL_DELAY) {
        Err(RecvTimeoutError::Timeout) => {
            // No write depends on this. If the disk has failed, the next commit recovers or says so.
            let _ = store.seal();
            jobs.recv().ok()
        }
        other => other.ok(),
    }
}
