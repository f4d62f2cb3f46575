//! An actor that starts others, and starts them again when they end.

use std::collections::VecDeque;
use std::fmt;
use std::process::Command;
use std::time::{Duration, Instant};

use super::child_process::ChildProcess;
use crate::actor::{Actor, ActorBuilder, Addr, Context, Outcome};
use crate::service::Trouble;
use crate::{Ending, Reason, Reference, Result, Via};

/// Which children start again when one must.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// That one.
    #[default]
    OneForOne,
    /// All of them.
    OneForAll,
    /// That one, and those that were added after it.
    RestForOne,
}

/// When a child's end calls for a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Restart {
    /// Always.
    #[default]
    Permanent,
    /// Unless it ended with [`Reason::Normal`] or [`Reason::Shutdown`].
    Transient,
    /// Never, nor is it started again with its siblings.
    Temporary,
}

type Start = dyn FnMut(ActorBuilder<'_>, Duration) -> Result<Reference> + Send;

/// How to start one of a [`Supervisor`]'s children.
#[must_use]
pub struct Child {
    start: Box<Start>,
    restart: Restart,
    grace: Duration,
    running: Option<Reference>,
    /// Whether it should be running.
    is_wanted: bool,
    /// Whether it must end before any child starts.
    is_doomed: bool,
}

impl Child {
    /// An actor, which `start` spawns from the builder that it is given: `|actor| actor.name("a").spawn(A)`.
    pub fn actor<M>(
        mut start: impl FnMut(ActorBuilder<'_>) -> Result<Addr<M>> + Send + 'static,
    ) -> Self {
        Self::new(Box::new(move |builder, _| start(builder).map(|addr| spawned(&addr))))
    }

    /// An OS process. Exit status 0 is [`Reason::Normal`], another [`Reason::Failed`], and a signal
    /// [`Reason::Died`]. It is shut down by SIGTERM, and killed if this process dies.
    pub fn process(mut command: impl FnMut() -> Command + Send + 'static) -> Self {
        Self::new(Box::new(move |builder, grace| {
            builder.thread().spawn(ChildProcess::new(command(), grace)).map(|addr| spawned(&addr))
        }))
    }

    fn new(start: Box<Start>) -> Self {
        Self {
            start,
            restart: Restart::default(),
            grace: Duration::from_secs(5),
            running: None,
            is_wanted: true,
            is_doomed: false,
        }
    }

    /// When it starts again. The default is always.
    pub fn restart(self, restart: Restart) -> Self {
        Self { restart, ..self }
    }

    /// How long it has to shut down before it is killed. The default is five seconds.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }
}

fn spawned<M>(addr: &Addr<M>) -> Reference {
    addr.reference().expect("a child is spawned, not looked up").clone()
}

/// Starts its children in order, restarts them by its [`Strategy`], and stops them in reverse order,
/// each after the other. A child may be a supervisor.
///
/// A child that starts again has a new incarnation and an empty mailbox. What was queued for the old
/// one is dropped and [counted](crate::actor::Counts::undelivered), and its pending calls fail.
///
/// Called with `()`, it replies with a `Vec<Option<Reference>>` of its children that are running.
#[derive(Debug)]
#[must_use]
pub struct Supervisor {
    strategy: Strategy,
    children: Vec<Child>,
    limit: (usize, Duration),
    backoff: (Duration, Duration),
    /// Those within the limit's window, oldest first.
    restarts: VecDeque<Instant>,
    /// The child that has been asked to exit.
    stopping: Option<usize>,
    /// When children may start again.
    not_before: Option<Instant>,
    /// Why it ends, once its children have.
    ending: Option<Reason>,
}

impl Supervisor {
    /// A supervisor with no child yet.
    pub fn new(strategy: Strategy) -> Self {
        Self {
            strategy,
            children: Vec::new(),
            limit: (5, Duration::from_secs(10)),
            backoff: (Duration::from_millis(10), Duration::from_secs(5)),
            restarts: VecDeque::new(),
            stopping: None,
            not_before: None,
            ending: None,
        }
    }

    /// Adds a child.
    pub fn child(mut self, child: Child) -> Self {
        self.children.push(child);
        self
    }

    /// If more restarts than this are needed within the window, it stops its children and fails.
    /// The default is 5 in 10 seconds.
    pub fn restart_limit(self, restarts: usize, window: Duration) -> Self {
        Self { limit: (restarts, window), ..self }
    }

    /// The wait before a restart, which doubles with each further one in the window. The default is
    /// from 10 ms to 5 s.
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { backoff: (first, longest), ..self }
    }

    /// Decides what the unbidden end of a child means.
    fn plan(&mut self, at: usize, reason: &Reason, cx: &Context<Self>) {
        let child = &mut self.children[at];
        child.is_wanted = match child.restart {
            Restart::Permanent => true,
            Restart::Transient => !matches!(reason, Reason::Normal | Reason::Shutdown),
            Restart::Temporary => false,
        };
        if !child.is_wanted {
            return;
        }
        let ((limit, window), (first, longest), now) = (self.limit, self.backoff, Instant::now());
        self.restarts.retain(|&restart| now - restart < window);
        if self.restarts.len() >= limit {
            let problem = format!(
                "more than {limit} restarts in {window:?}; child {at} ended last ({reason})"
            );
            let (system, comment) = (
                &cx.cell.core.system,
                format_args!("{}: {problem}", cx.reference().display_name()),
            );
            // The system's, because the supervisor is about to end.
            system.process().report(system.reference(), Trouble::GaveUp, comment);
            return self.end(Reason::Failed(problem));
        }
        let wait = first.saturating_mul(1 << self.restarts.len().min(31)).min(longest);
        self.restarts.push_back(now);
        self.not_before = Some(crate::actor::scheduling::timers::after(wait));
        let doomed = match self.strategy {
            Strategy::OneForOne => at..at,
            Strategy::OneForAll => 0..self.children.len(),
            Strategy::RestForOne => at..self.children.len(),
        };
        for child in &mut self.children[doomed] {
            child.is_doomed = true;
            child.is_wanted &= child.restart != Restart::Temporary;
        }
    }

    fn end(&mut self, reason: Reason) {
        self.ending.get_or_insert(reason);
        for child in self.children.iter_mut() {
            child.is_doomed = true;
        }
    }

    /// Stops the last child that must stop; or else ends, waits, or starts those that are missing.
    fn advance(&mut self, cx: &mut Context<Self>) {
        while self.stopping.is_none() {
            self.stopping =
                self.children.iter().rposition(|child| child.is_doomed && child.running.is_some());
            if let Some(at) = self.stopping {
                cx.set_timeout(Some(self.children[at].grace));
                return self.ask(at, Reason::Shutdown, cx);
            }
            if let Some(reason) = self.ending.take() {
                return cx.stop(reason);
            }
            let wait = self.not_before.and_then(|time| time.checked_duration_since(Instant::now()));
            cx.set_timeout(wait);
            if wait.is_some() {
                return;
            }
            for child in self.children.iter_mut() {
                child.is_doomed = false;
            }
            let missing = self
                .children
                .iter_mut()
                .enumerate()
                .filter(|(_, child)| child.is_wanted && child.running.is_none());
            let failed = missing.into_iter().find_map(|(at, child)| {
                let started = (child.start)(cx.actor().linked(), child.grace);
                started.map(|running| child.running = Some(running)).err().map(|error| (at, error))
            });
            let Some((at, error)) = failed else {
                return;
            };
            self.plan(at, &Reason::Failed(error.to_string()), cx);
        }
    }

    fn ask(&self, at: usize, reason: Reason, cx: &mut Context<Self>) {
        // If it has just ended, the link brings the news.
        let _ = self.children[at].running.as_ref().map(|child| cx.exit(child, reason));
    }
}

impl Actor for Supervisor {
    type Message = ();

    fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
        cx.trap_exits(true);
        self.advance(cx);
        Ok(())
    }

    fn receive(&mut self, (): (), cx: &mut Context<Self>) -> Outcome {
        cx.reply(self.children.iter().map(|child| child.running.clone()).collect::<Vec<_>>());
        Ok(())
    }

    fn notice(
        &mut self,
        Ending { worker, reason, via, .. }: Ending,
        cx: &mut Context<Self>,
    ) -> Outcome {
        let child = self
            .children
            .iter()
            .position(|child| via == Via::Link && child.running.as_ref() == Some(&worker));
        match child {
            Some(at) => {
                self.children[at].running = None;
                self.stopping.take_if(|stopping| *stopping == at);
                if !self.children[at].is_doomed {
                    self.plan(at, &reason, cx);
                }
            }
            None if via == Via::Link && reason == Reason::Normal => {}
            None => self.end(reason),
        }
        self.advance(cx);
        Ok(())
    }

    fn timed_out(&mut self, cx: &mut Context<Self>) -> Outcome {
        match self.stopping {
            Some(at) => self.ask(at, Reason::Killed, cx),
            None => self.advance(cx),
        }
        Ok(())
    }

    fn terminate(&mut self, _: &Reason, cx: &mut Context<Self>) {
        // It was killed or has panicked. A child that traps exits would outlive it.
        for at in (0..self.children.len()).rev() {
            self.ask(at, Reason::Killed, cx);
        }
    }
}

impl fmt::Debug for Child {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Child")
            .field("restart", &self.restart)
            .field("running", &self.running)
            .finish_non_exhaustive()
    }
}
