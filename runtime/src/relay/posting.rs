//! A posting, as it crosses between hosts.

use serde::{Deserialize, Serialize};

use super::Patterns;
use crate::alarm::{self, AlarmPosting};
use crate::group::{self, QueueTerms, Terms};
use crate::hosts::members_board;
use crate::rendezvous::Board;
use crate::rendezvous::posting::{decode, encode};
use crate::{Alarm, Reference};

/// Identifies a board on every host.
pub type BoardKey = [u8; 16];

/// What a process or one of its workers has on a board. Its serde form is part of the format between hosts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Posting {
    /// A worker subscribes to a group.
    Subscription {
        /// As `group@domain`.
        group: String,
        /// Whom publishers send to.
        subscriber: Reference,
        /// Set if the subscription is lossy.
        depth: Option<u32>,
        /// A regular expression for the actions, or nothing.
        filter: String,
        /// Set if the subscriber is a member of a queue.
        queue: Option<QueueTerms>,
    },
    /// A worker subscribes to the groups that match some patterns.
    Patterns(Patterns),
    /// A process's alarms in one domain.
    Alarms {
        /// Those that stand.
        raised: Vec<Alarm>,
        /// The last few changes, oldest first. The flag is true if the alarm was raised, and false if lowered.
        changes: Vec<(bool, Alarm)>,
        /// How many changes there have ever been.
        change_count: u64,
    },
    /// A process has joined a domain that can cross.
    Member {
        /// Those domains, each at its workers' [index](super::Location::domain_index).
        domains: Vec<String>,
    },
}

impl Posting {
    /// Gives nothing if the body is malformed, or does not belong on this board under this worker's number.
    pub(super) fn parse(board: Board, worker: u64, body: &[u8]) -> Option<Self> {
        if board == members_board() {
            return Some(Self::Member { domains: decode(body)? });
        }
        if board == Board::PATTERNS {
            return Patterns::parse(body).map(Self::Patterns);
        }
        if let Some(Terms { group, subscriber, depth, filter, queue }) = Terms::parse(body)
            && group.parse().is_ok_and(|group| group::board(&group) == board)
        {
            let (group, filter) = (group.into(), filter.into());
            return Some(Self::Subscription { group, subscriber, depth, filter, queue });
        }
        let posting = AlarmPosting::parse(body)?;
        // A list with no alarm would belong on every board.
        let belongs = worker == 0
            && posting.alarms().next().is_some()
            && posting.alarms().all(|alarm| alarm::board(alarm.origin.domain()) == board);
        let AlarmPosting { raised, changes, change_count } = posting;
        belongs.then_some(Self::Alarms { raised, changes, change_count })
    }

    pub(crate) fn into_body(self) -> Vec<u8> {
        match self {
            Self::Subscription { group, subscriber, depth, filter, queue } => {
                encode(&Terms { group: &group, subscriber, depth, filter: &filter, queue })
            }
            Self::Patterns(patterns) => patterns.body,
            Self::Alarms { raised, changes, change_count } => {
                encode(&AlarmPosting { raised, changes, change_count })
            }
            Self::Member { domains } => encode(&domains),
        }
    }

    /// The body for a posting from another host. Gives nothing if the posting is unsound, or not for this board.
    pub(super) fn into_checked_body(self, board: Board, worker: u64) -> Option<Vec<u8>> {
        let body = self.clone().into_body();
        let is_sound =
            !matches!(self, Self::Member { .. }) && Self::parse(board, worker, &body) == Some(self);
        is_sound.then_some(body)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hosts::host_board;
    use crate::{LAYOUT_VERSION, Severity};

    #[test]
    fn a_posting_from_another_host_is_taken_only_for_its_own_board() {
        let worker: Reference =
            format!("a@plant@v{LAYOUT_VERSION}-{:032x}.7-8192-i", 1).parse().unwrap();
        let raised = vec![Alarm::new(&worker, "hot", Severity::Info, "").unwrap()];
        let alarms = Posting::Alarms { raised, changes: Vec::new(), change_count: 1 };
        let subscription = Posting::Subscription {
            group: "news@plant".into(),
            subscriber: worker,
            depth: None,
            filter: String::new(),
            queue: None,
        };
        let boards = [
            group::board(&"news@plant".parse().unwrap()),
            alarm::board("plant"),
            group::board(&"secrets@plant".parse().unwrap()),
            alarm::board("local"),
            members_board(),
            host_board(),
            Board::PATTERNS,
        ];
        let taken_on = |posting: &Posting, worker| -> Vec<_> {
            let is_taken =
                |&board: &Board| posting.clone().into_checked_body(board, worker).is_some();
            boards.into_iter().filter(is_taken).collect()
        };
        assert_eq!(taken_on(&subscription, 7), [boards[0]]);
        assert_eq!(taken_on(&alarms, 0), [boards[1]]);
        assert_eq!(taken_on(&alarms, 7), []);
        assert_eq!(taken_on(&Posting::Member { domains: vec!["plant".into()] }, 0), []);
    }
}
