//! Subscribing apart from the inbox, for a [binding](crate::binding) whose threads share a worker.

use super::scope::Scope;
use super::subscription::end_subscription;
use crate::{Domain, Outbox, Reference, Result, Subscription};

/// Changes a worker's subscriptions while its inbox is in use elsewhere. Make only one change at a time.
#[derive(Debug)]
pub struct Subscriptions {
    domain: Domain,
    subscriber: Reference,
}

impl Subscriptions {
    /// Those of an outbox's worker.
    pub fn of(outbox: &Outbox) -> Self {
        Self { domain: outbox.domain().clone(), subscriber: outbox.reference().clone() }
    }

    /// As [`Inbox::subscribe`](crate::Inbox::subscribe).
    pub fn subscribe(&self, subscription: Subscription<'_>) -> Result<()> {
        subscription.start(&self.domain, &self.subscriber)
    }

    /// As [`Inbox::unsubscribe`](crate::Inbox::unsubscribe).
    pub fn unsubscribe(&self, group: &str) -> Result<bool> {
        end_subscription(&self.domain, &self.subscriber, &Scope::group(group, &self.domain)?)
    }

    /// As [`Inbox::unsubscribe_matching`](crate::Inbox::unsubscribe_matching).
    pub fn unsubscribe_matching(&self, pattern: &str) -> Result<bool> {
        end_subscription(&self.domain, &self.subscriber, &Scope::pattern(pattern, &self.domain)?)
    }

    /// Ends them all, as dropping the inbox does. Call it if that may have been dropped during a change.
    pub fn withdraw_all(&self) {
        if let Ok(process) = self.domain.membership.process() {
            process.withdraw_items_of(self.subscriber.incarnation().worker);
        }
    }
}
