//! Subscribing.

use std::sync::mpsc;
use std::time::Duration;

use regex::{RegexSet, RegexSetBuilder};
use serde::{Deserialize, Serialize};

use super::patterns::PatternList;
use super::queues::QueueTerms;
use super::scope::Scope;
use crate::control::{LATEST_DEPTH, is_sound_depth};
use crate::hosts::wait_for_bridge;
use crate::limits::{MAX_DEPTH, MAX_FILTER_BYTES};
use crate::rendezvous::{Board, posting};
use crate::service::Process;
use crate::types::wait::Deadline;
use crate::{Domain, Error, Inbox, Reference, Result, Worker};

/// What each publisher may spend on one filter.
const FILTER_MEMORY_BYTES: usize = 1 << 20;

/// What to subscribe to, and how. A group's name alone converts to it.
///
/// ```no_run
/// use nearwire::Subscription;
/// # let mut worker = nearwire::Worker::unnamed()?;
/// worker.subscribe("orders")?;
/// worker.subscribe(Subscription::new("quotes").filter("^(AAPL|MSFT)$").lossy(1))?;
/// worker.subscribe(Subscription::matching("camera/*"))?;
/// let message = worker.recv()?;
/// println!("{:?}: {}, after {} missed", message.group(), message.action(), message.missed());
/// # Ok::<(), nearwire::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Subscription<'a> {
    /// A group's name, or a pattern if `is_pattern`.
    group: &'a str,
    is_pattern: bool,
    filter: &'a str,
    depth: Option<usize>,
    is_latest: bool,
    queue: Option<&'a str>,
    prefetch: Option<usize>,
    timeout: Duration,
}

impl<'a> Subscription<'a> {
    /// To all of `group` or `group@domain`, with nothing lost.
    pub const fn new(group: &'a str) -> Self {
        Self {
            group,
            is_pattern: false,
            filter: "",
            depth: None,
            is_latest: false,
            queue: None,
            prefetch: None,
            timeout: Duration::from_secs(10),
        }
    }

    /// To every group that a [`Pattern`](crate::Pattern) stands for, such as `camera/*`, or `camera/*@*` for all
    /// domains. That covers groups which appear later, from their first message. Each message says its
    /// [group](crate::Message::group), and the other options hold for each group separately.
    ///
    /// A worker whose subscriptions overlap gets each message once, with the options of the closest one: that by name,
    /// or else the pattern with the most characters besides stars. Others that differ from the closest only in their
    /// filter add what they let through.
    pub const fn matching(pattern: &'a str) -> Self {
        Self { is_pattern: true, ..Self::new(pattern) }
    }

    /// Takes only the actions in which this regular expression finds a match. Publishers apply it.
    pub const fn filter(self, filter: &'a str) -> Self {
        Self { filter, ..self }
    }

    /// Never holds a publisher up. Of each one's messages at each priority, only the last `depth` wait
    /// to be received, so 1 means the latest. See [`Message::missed`](crate::Message::missed).
    pub const fn lossy(self, depth: usize) -> Self {
        Self { depth: Some(depth), ..self }
    }

    /// Never holds a publisher up. Of each one's messages at each priority, only the newest of each action waits to be
    /// received, and the last always comes. Actions take turns, so order holds within an action but not among them.
    /// [`Message::missed`](crate::Message::missed) says how many a message has replaced.
    ///
    /// Past [`MAX_LATEST_ACTIONS`](crate::limits::MAX_LATEST_ACTIONS) or a limit on memory, a receive fails with
    /// [`Error::Missed`].
    pub const fn latest(self) -> Self {
        Self { is_latest: true, ..self }
    }

    /// Makes the subscriber a member of the group's queue with this name. Each message goes to one member: the one with
    /// the fewest unfinished messages. What a member has not finished when it ends goes to another, marked as
    /// [redelivered](crate::Message::is_redelivered). Other subscribers and other queues still get everything.
    ///
    /// A member gets no history, and cannot be lossy.
    pub const fn queue(self, name: &'a str) -> Self {
        Self { queue: Some(name), ..self }
    }

    /// How many unfinished messages a member of a [queue](Self::queue) may have from each publisher, with those that it
    /// has received or [holds](crate::Message::hold). With 1, no message waits for a member that is busy. The default is
    /// what the member finishes in 10 ms, from 8 to 1,024.
    pub const fn prefetch(self, messages: usize) -> Self {
        Self { prefetch: Some(messages), ..self }
    }

    /// How long to wait for a publisher of another user or container, whose process must take note.
    /// Others are not waited for, even if they are stopped. The default is ten seconds.
    pub const fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub(crate) fn start(self, domain: &Domain, subscriber: &Reference) -> Result<()> {
        let process = domain.membership.process()?;
        let scope = if self.is_pattern {
            Scope::pattern(self.group, domain)?
        } else {
            Scope::group(self.group, domain)?
        };
        compile(&[self.filter])?;
        if self.depth == Some(0) {
            return Err(Error::InvalidOption {
                problem: "a lossy subscription has a depth of at least 1",
            });
        }
        if self.is_latest && self.depth.is_some() {
            return Err(Error::InvalidOption {
                problem: "a subscription to the latest of each action has no depth",
            });
        }
        Error::check_limit("messages of depth", self.depth.unwrap_or(0), MAX_DEPTH)?;
        let number = subscriber.incarnation().worker;
        let terms = Terms {
            group: scope.as_str(),
            subscriber: subscriber.clone(),
            depth: self.depth.map(|depth| depth as u32).or(self.is_latest.then_some(LATEST_DEPTH)),
            filter: self.filter,
            queue: QueueTerms::asked(
                self.queue,
                self.prefetch,
                self.depth.is_some() || self.is_latest,
            )?,
        };
        let before = scope.post(process, number, posting::encode(&terms))?;
        let told = process.tell_listeners(scope.board(), Some(Deadline::after(self.timeout)));
        match (&told, before) {
            (Ok(true), _) if !scope.can_cross() => {}
            (Ok(true), _) => wait_for_bridge(process, self.timeout.min(BRIDGE_PATIENCE)),
            (_, Some(body)) => {
                scope.post(process, number, body)?;
                process.tell_listeners_soon(scope.board());
            }
            (_, None) => _ = scope.withdraw(process, number)?,
        }
        told?.then_some(()).ok_or_else(|| Error::TimedOut {
            awaited: "a stopped publisher to take note of",
            worker: subscriber.clone(),
        })
    }
}

impl<'a> From<&'a str> for Subscription<'a> {
    fn from(group: &'a str) -> Self {
        Self::new(group)
    }
}

impl<'a> From<&'a String> for Subscription<'a> {
    fn from(group: &'a String) -> Self {
        Self::new(group)
    }
}

/// How long a subscription waits for other hosts. One of them may be stopped.
const BRIDGE_PATIENCE: Duration = Duration::from_secs(1);

/// How long it waits for new rings to be taken from its own sockets. That stalls with no descriptor free.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(5);

/// A subscription, as the body of its posting.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Terms<'a> {
    /// As `group@domain`. In a [`PatternList`] it is the pattern.
    pub(crate) group: &'a str,
    pub(crate) subscriber: Reference,
    /// Set if it is lossy. It may be [`LATEST_DEPTH`].
    pub(crate) depth: Option<u32>,
    pub(crate) filter: &'a str,
    pub(crate) queue: Option<QueueTerms>,
}

impl<'a> Terms<'a> {
    /// Gives nothing if the body is malformed, or past a limit.
    pub(crate) fn parse(body: &'a [u8]) -> Option<Self> {
        let terms: Self = posting::decode(body)?;
        let is_sound = terms.filter.len() <= MAX_FILTER_BYTES
            && terms.queue.as_ref().is_none_or(|queue| queue.check().is_ok())
            && terms.depth.is_none_or(is_sound_depth);
        is_sound.then_some(terms)
    }
}

/// Makes one test of filters, which an action passes if any of them lets it through. Gives nothing if all actions pass.
pub(super) fn compile(filters: &[&str]) -> Result<Option<RegexSet>> {
    for filter in filters {
        Error::check_limit("bytes of filter", filter.len(), MAX_FILTER_BYTES)?;
    }
    let build = || {
        RegexSetBuilder::new(filters)
            .size_limit(FILTER_MEMORY_BYTES * filters.len())
            .dfa_size_limit(FILTER_MEMORY_BYTES)
            .build()
    };
    (!filters.contains(&"")).then(build).transpose().map_err(|error| {
        // A syntax error is a drawing, whose last line has the cause.
        let text = error.to_string();
        let problem = text.lines().last().unwrap_or_default();
        let filter = filters.join("|");
        let filter = &filter[..filter.floor_char_boundary(80)];
        Error::InvalidFilter {
            filter: filter.into(),
            problem: problem.trim_start_matches("error: ").into(),
        }
    })
}

/// Has those of an actor that has moved name it as it is now. Its old host may not be there for ever.
pub(crate) fn renew_subscriptions(process: &Process, actor: &Reference) {
    let number = actor.incarnation().worker;
    for (board, body) in process.items_of(number) {
        let renewed = if board == Board::PATTERNS {
            PatternList::parse(&body).map(|mut list| {
                list.rename_subscriber(|_| actor.clone());
                posting::encode(&list)
            })
        } else {
            Terms::parse(&body)
                .map(|terms| posting::encode(&Terms { subscriber: actor.clone(), ..terms }))
        };
        if let Some(renewed) = renewed {
            // If that fails, the old one stands.
            let _ = process.post_item(number, board, renewed);
        }
    }
}

pub(crate) fn unsubscribe(domain: &Domain, subscriber: &Reference, scope: &Scope) -> Result<bool> {
    scope.withdraw(domain.membership.process()?, subscriber.incarnation().worker)
}

/// Unsubscribes, and waits until this process has taken the rings that were sent to it before.
pub(super) fn end_subscription(
    domain: &Domain,
    subscriber: &Reference,
    scope: &Scope,
) -> Result<bool> {
    let (done, has_caught_up) = mpsc::channel::<()>();
    let had_one = unsubscribe(domain, subscriber, scope)?;
    domain.membership.process()?.after_sockets(|_| drop(done));
    let _ = has_caught_up.recv_timeout(CATCH_UP_PATIENCE);
    Ok(had_one)
}

impl Inbox {
    /// Receives what is published to a group from the moment that this returns, among its other
    /// messages. For a group or a pattern that it subscribes to already, it changes how.
    pub fn subscribe<'s>(&self, subscription: impl Into<Subscription<'s>>) -> Result<()> {
        subscription.into().start(&self.worker().domain, self.reference())
    }

    /// Ends a subscription. What has been published already still comes, and if that was on this host,
    /// [`try_recv`](Self::try_recv) finds it. Returns false if there was none. A pattern that covers the group goes on.
    pub fn unsubscribe(&self, group: &str) -> Result<bool> {
        let domain = &self.worker().domain;
        end_subscription(domain, self.reference(), &Scope::group(group, domain)?)
    }

    /// As [`unsubscribe`](Self::unsubscribe), for the subscription [to this very pattern](Subscription::matching).
    pub fn unsubscribe_matching(&self, pattern: &str) -> Result<bool> {
        let domain = &self.worker().domain;
        end_subscription(domain, self.reference(), &Scope::pattern(pattern, domain)?)
    }
}

impl Worker {
    /// Short for [`Inbox::subscribe`].
    pub fn subscribe<'s>(&self, subscription: impl Into<Subscription<'s>>) -> Result<()> {
        subscription.into().start(self.domain(), self.reference())
    }

    /// Short for [`Inbox::unsubscribe`].
    pub fn unsubscribe(&self, group: &str) -> Result<bool> {
        self.inbox.unsubscribe(group)
    }

    /// Short for [`Inbox::unsubscribe_matching`].
    pub fn unsubscribe_matching(&self, pattern: &str) -> Result<bool> {
        self.inbox.unsubscribe_matching(pattern)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::LAYOUT_VERSION;

    #[test]
    fn terms_past_a_limit_are_refused() {
        let is_taken = |depth: Option<usize>, filter_bytes| {
            let terms = Terms {
                group: "news@b",
                subscriber: format!("a@b@v{LAYOUT_VERSION}-{:032x}.7-8192-i", 1).parse().unwrap(),
                depth: depth.map(|depth| depth as u32),
                filter: &"a".repeat(filter_bytes),
                queue: None,
            };
            Terms::parse(&posting::encode(&terms)).is_some()
        };
        assert!(is_taken(None, 0));
        assert!(is_taken(Some(MAX_DEPTH), MAX_FILTER_BYTES));
        assert!(!is_taken(Some(0), 0));
        assert!(!is_taken(Some(MAX_DEPTH + 1), 0));
        assert!(!is_taken(None, MAX_FILTER_BYTES + 1));
    }
}
