//! What waits in private memory for a ring, on behalf of a sender that must not wait itself.

use std::collections::VecDeque;

use crate::Result;

/// How an attempt to send with no waiting went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SendStatus {
    /// The message needs no further attempt.
    Done,
    /// Something is short just now, such as room, descriptors or blob budget.
    RetryLater,
}

/// Messages for one receiver, oldest first. To keep the order, a new message is sent at once only if this is empty.
#[derive(Debug)]
pub(crate) struct Backlog<T>(VecDeque<T>);

impl<T> Backlog<T> {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter()
    }

    pub(crate) fn push(&mut self, message: T) {
        self.0.push_back(message);
    }

    /// Has `send` try each message in turn, and stops at the first that must wait or fails. That one stays.
    pub(crate) fn flush(
        &mut self,
        mut send: impl FnMut(&T) -> Result<SendStatus>,
    ) -> Result<SendStatus> {
        while let Some(oldest) = self.0.front() {
            if send(oldest)? == SendStatus::RetryLater {
                return Ok(SendStatus::RetryLater);
            }
            self.0.pop_front();
        }
        Ok(SendStatus::Done)
    }
}

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> FromIterator<T> for Backlog<T> {
    fn from_iter<I: IntoIterator<Item = T>>(messages: I) -> Self {
        Self(messages.into_iter().collect())
    }
}

impl<T> IntoIterator for Backlog<T> {
    type Item = T;
    type IntoIter = std::collections::vec_deque::IntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    #[test]
    fn a_message_that_must_wait_or_fails_stays_first() {
        let mut backlog: Backlog<u32> = (0..4).collect();
        let waits_at_one =
            |&number: &u32| Ok(if number == 1 { SendStatus::RetryLater } else { SendStatus::Done });
        assert_eq!(backlog.flush(waits_at_one).unwrap(), SendStatus::RetryLater);
        assert!(backlog.iter().eq(&[1, 2, 3]));
        let fails_at_two =
            |&number: &u32| if number == 2 { Err(Error::Stopped) } else { Ok(SendStatus::Done) };
        assert!(backlog.flush(fails_at_two).is_err());
        assert!(backlog.iter().eq(&[2, 3]));
    }
}
