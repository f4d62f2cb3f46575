//! A posting, as it crosses between hosts.

use super::Location;
use crate::alarm::{self, AlarmPosting};
use crate::group::{self, Terms};
use crate::hosts::members_board;
use crate::rendezvous::{Board, Posting};
use crate::{Address, Reference};

/// Identifies a board on every host.
pub type BoardKey = [u8; 16];

/// A subscription, a process's alarms in a domain, or a process's word that it has joined a domain which can cross.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Posted {
    pub(super) board: Board,
    pub(super) posting: Posting,
}

impl Posted {
    /// Gives nothing if the text is malformed.
    pub fn parse(board: BoardKey, owner: Location, text: &[u8]) -> Option<Self> {
        let posting = Posting::parse(owner.incarnation(), str::from_utf8(text).ok()?)?;
        Some(Self { board: Board(board), posting })
    }

    /// The text that [`parse`](Self::parse) takes.
    pub fn text(&self) -> String {
        self.posting.text()
    }

    /// Who has posted. The number is zero for a posting of the whole process.
    pub fn owner(&self) -> Location {
        Location::new(self.posting.owner)
    }

    /// Whether the posting only says that its process has joined.
    pub fn is_membership(&self) -> bool {
        self.board == members_board()
    }

    /// The group and the subscriber, if the posting is a subscription.
    pub fn subscription(&self) -> Option<(Address, Reference)> {
        let terms = Terms::parse(&self.posting.fields)?;
        let group = terms.group.parse().ok().filter(|group| group::board(group) == self.board)?;
        Some((group, terms.subscriber))
    }

    /// The same subscription, with the subscriber as others may see it.
    pub fn with_subscriber(mut self, subscriber: &Reference) -> Self {
        self.posting.fields[0] = subscriber.to_string();
        self
    }

    /// The same list of alarms, with only those that have a chosen origin. Gives nothing if there never were any
    /// such, or the posting is no list of alarms. Past changes stay only with `keeps_history`, and if all were chosen.
    pub fn alarms(
        &self,
        is_chosen: impl Fn(&Reference) -> bool,
        keeps_history: bool,
    ) -> Option<Self> {
        let mut posting = AlarmPosting::from_fields(&self.posting.fields)
            .filter(|_| self.posting.owner.worker == 0)?;
        let is_shown =
            |origin: &Reference| is_chosen(origin) && alarm::board(origin.domain()) == self.board;
        let changes = posting.changes.len();
        posting.raised.retain(|alarm| is_shown(&alarm.origin));
        posting.changes.retain(|(_, alarm)| is_shown(&alarm.origin));
        let has_any = !posting.raised.is_empty() || !posting.changes.is_empty();
        if !keeps_history || posting.changes.len() < changes {
            posting.changes.clear();
        }
        has_any.then(|| Self {
            board: self.board,
            posting: Posting { owner: self.posting.owner, fields: posting.to_fields() },
        })
    }
}
