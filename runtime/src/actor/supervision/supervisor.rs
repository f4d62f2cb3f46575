//! An actor that starts others, and starts them again when they end.

use std::collections::VecDeque;
use std::fmt;
use std::process::Command;
use std::time::{Duration, Instant};

use super::child_process::ChildProcess;
use crate::actor::scheduling::timers::after;
use crate::actor::{Actor, ActorBuilder, Addr, Context, Outcome};
use crate::service::Trouble;
use crate::types::warn;
use crate::{Address, Ending, Reason, Reference, Result, Via};

/// Which children start again when one must.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// Only the child that ended.
    #[default]
    OneForOne,
    /// All children.
    OneForAll,
    /// The child that ended, and those that were added after it.
    RestForOne,
}

/// When a child's end calls for a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Restart {
    /// Always.
    #[default]
    Permanent,
    /// Unless the child ended with [`Reason::Normal`] or [`Reason::Shutdown`].
    Transient,
    /// Never, nor is the child started again with its siblings.
    Temporary,
}

/// Spawns a child, given a builder and the child's grace.
type Start = dyn FnMut(ActorBuilder<'_>, Duration) -> Result<Reference> + Send;

/// How to start one of a [`Supervisor`]'s children.
#[must_use]
pub struct Child {
    start: Box<Start>,
    restart: Restart,
    grace: Duration,
    running: Option<Reference>,
    /// The name that the child had when it last ran.
    name: Option<Address>,
    /// Whether the child should be running.
    is_wanted: bool,
    /// Whether the child must end before any child starts.
    must_stop: bool,
}

impl Child {
    /// An actor, which `start` spawns from the builder that it is given: `|actor| actor.name("a").spawn(A)`.
    pub fn actor<M>(
        mut start: impl FnMut(ActorBuilder<'_>) -> Result<Addr<M>> + Send + 'static,
    ) -> Self {
        Self::new(Box::new(move |builder, _| start(builder).map(|addr| spawned(&addr))))
    }

    /// An OS process. Exit status 0 is [`Reason::Normal`], another [`Reason::Failed`], and a signal
    /// [`Reason::Died`]. The process is shut down by SIGTERM, and killed if this process dies.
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
            name: None,
            is_wanted: true,
            must_stop: false,
        }
    }

    /// When the child starts again. The default is always.
    pub fn restart(self, restart: Restart) -> Self {
        Self { restart, ..self }
    }

    /// How long the child has to shut down before it is killed. The default is five seconds.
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
/// Called with `()`, a supervisor replies with a `Vec<Option<Reference>>` of its children that are running.
#[derive(Debug)]
#[must_use]
pub struct Supervisor {
    strategy: Strategy,
    children: Vec<Child>,
    /// The supervisor fails if more restarts than this are needed within `window`.
    most_restarts: usize,
    window: Duration,
    first_backoff: Duration,
    longest_backoff: Duration,
    /// The times of the restarts within the window, oldest first.
    restarts: VecDeque<Instant>,
    /// The index of the child that has been asked to exit.
    stopping: Option<usize>,
    /// When children may start again.
    not_before: Option<Instant>,
    /// Why the supervisor ends, once its children have.
    exit: Option<Reason>,
}

impl Supervisor {
    /// A supervisor with no child yet.
    pub fn new(strategy: Strategy) -> Self {
        Self {
            strategy,
            children: Vec::new(),
            most_restarts: 5,
            window: Duration::from_secs(10),
            first_backoff: Duration::from_millis(10),
            longest_backoff: Duration::from_secs(5),
            restarts: VecDeque::new(),
            stopping: None,
            not_before: None,
            exit: None,
        }
    }

    /// Adds a child.
    pub fn child(mut self, child: Child) -> Self {
        self.children.push(child);
        self
    }

    /// If more restarts than this are needed within the window, the supervisor stops its children
    /// and fails. The default is 5 in 10 seconds.
    pub fn restart_limit(self, restarts: usize, window: Duration) -> Self {
        Self { most_restarts: restarts, window, ..self }
    }

    /// The wait before a restart, which doubles with each further one in the window. The default is
    /// from 10 ms to 5 s.
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { first_backoff: first, longest_backoff: longest, ..self }
    }

    /// Decides what follows when a child has ended without being asked to, or has failed to start.
    fn plan_restart(&mut self, index: usize, reason: &Reason, cx: &Context<Self>) {
        let child = &mut self.children[index];
        child.is_wanted = match child.restart {
            Restart::Permanent => true,
            Restart::Transient => !matches!(reason, Reason::Normal | Reason::Shutdown),
            Restart::Temporary => false,
        };
        if !child.is_wanted {
            return;
        }
        let now = Instant::now();
        self.restarts.retain(|&restart| now - restart < self.window);
        if self.restarts.len() >= self.most_restarts {
            return self.give_up(index, reason, cx);
        }
        let factor = 1 << self.restarts.len().min(31);
        let backoff = self.first_backoff.saturating_mul(factor).min(self.longest_backoff);
        self.restarts.push_back(now);
        self.not_before = Some(after(backoff));
        warn(format_args!(
            "the supervisor {} restarts {} in {backoff:?}: it ended ({reason})",
            cx.reference().display_name(),
            self.describe_child(index)
        ));

        let to_stop = match self.strategy {
            Strategy::OneForOne => &mut [],
            Strategy::OneForAll => &mut self.children[..],
            Strategy::RestForOne => &mut self.children[index..],
        };
        for child in to_stop {
            child.must_stop = true;
            if child.restart == Restart::Temporary {
                child.is_wanted = false;
            }
        }
    }

    fn give_up(&mut self, index: usize, reason: &Reason, cx: &Context<Self>) {
        let problem = format!(
            "more than {} restarts in {:?}; {} ended last ({reason})",
            self.most_restarts,
            self.window,
            self.describe_child(index)
        );
        warn(format_args!("the supervisor {} gives up: {problem}", cx.reference().display_name()));
        // The alarm is raised in the system's name, because the supervisor is about to end.
        let system = &cx.cell.header.system;
        let comment = format_args!("{}: {problem}", cx.reference().display_name());
        system.process().report(system.reference(), Trouble::GaveUp, comment);
        self.plan_exit(Reason::Failed(problem));
    }

    fn describe_child(&self, index: usize) -> String {
        match &self.children[index].name {
            Some(name) => format!("child {index} ({name})"),
            None => format!("child {index}"),
        }
    }

    /// Has all children stop, and then the supervisor.
    fn plan_exit(&mut self, reason: Reason) {
        self.exit.get_or_insert(reason);
        for child in &mut self.children {
            child.must_stop = true;
        }
    }

    /// Takes the first step that applies: stop the last child that must stop, end the supervisor,
    /// wait out the backoff, or start the children that are missing.
    fn advance(&mut self, cx: &mut Context<Self>) {
        while self.stopping.is_none() {
            self.stopping =
                self.children.iter().rposition(|child| child.must_stop && child.running.is_some());
            if let Some(index) = self.stopping {
                cx.set_timeout(Some(self.children[index].grace));
                return self.ask_to_exit(index, Reason::Shutdown, cx);
            }
            if let Some(reason) = self.exit.take() {
                return cx.stop(reason);
            }
            let wait = self.not_before.and_then(|time| time.checked_duration_since(Instant::now()));
            cx.set_timeout(wait);
            if wait.is_some() {
                return;
            }
            match self.start_missing_children(cx) {
                Ok(()) => return,
                Err((index, reason)) => self.plan_restart(index, &reason, cx),
            }
        }
    }

    /// Starts children in order. Stops at the first that fails to start, and gives its index.
    fn start_missing_children(&mut self, cx: &Context<Self>) -> Result<(), (usize, Reason)> {
        for child in &mut self.children {
            child.must_stop = false;
        }
        for (index, child) in self.children.iter_mut().enumerate() {
            if child.is_wanted && child.running.is_none() {
                match (child.start)(cx.actor().linked(), child.grace) {
                    Ok(reference) => {
                        child.name = reference.address().cloned();
                        child.running = Some(reference);
                    }
                    Err(error) => return Err((index, Reason::Failed(error.to_string()))),
                }
            }
        }
        Ok(())
    }

    fn ask_to_exit(&self, index: usize, reason: Reason, cx: &mut Context<Self>) {
        if let Some(child) = &self.children[index].running {
            // If the child has just ended, the exit link brings the news.
            let _ = cx.exit(child, reason);
        }
    }

    fn handle_child_end(&mut self, index: usize, reason: &Reason, cx: &Context<Self>) {
        self.children[index].running = None;
        if self.stopping == Some(index) {
            self.stopping = None;
        }
        if !self.children[index].must_stop {
            self.plan_restart(index, reason, cx);
        }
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

    fn notice(&mut self, ending: Ending, cx: &mut Context<Self>) -> Outcome {
        let Ending { worker, reason, via, .. } = ending;
        let child = self.children.iter().position(|child| child.running.as_ref() == Some(&worker));
        match (via, child) {
            (Via::Link, Some(index)) => self.handle_child_end(index, &reason, cx),
            (Via::Link, None) if reason == Reason::Normal => {}
            // An exit request, or the failure of a linked worker that is no child, such as the parent.
            _ => self.plan_exit(reason),
        }
        self.advance(cx);
        Ok(())
    }

    fn timed_out(&mut self, cx: &mut Context<Self>) -> Outcome {
        match self.stopping {
            Some(index) => self.ask_to_exit(index, Reason::Killed, cx),
            None => self.advance(cx),
        }
        Ok(())
    }

    fn terminate(&mut self, _: &Reason, cx: &mut Context<Self>) {
        // Children are left only if the supervisor was killed or has panicked. A child that traps
        // exits would outlive the supervisor.
        for index in (0..self.children.len()).rev() {
            self.ask_to_exit(index, Reason::Killed, cx);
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
