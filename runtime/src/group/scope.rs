//! What a subscription is to, and so where it is posted.

use super::patterns;
use crate::rendezvous::Board;
use crate::service::Process;
use crate::types::domain_name::LOCAL;
use crate::{Address, Domain, Result};

pub(crate) enum Scope {
    Group(Address),
    /// As `group@domain`.
    Pattern(String),
}

impl Scope {
    pub(crate) fn group(text: &str, domain: &Domain) -> Result<Self> {
        super::address(text, domain).map(Self::Group)
    }

    pub(crate) fn pattern(text: &str, domain: &Domain) -> Result<Self> {
        patterns::whole_pattern(text, domain).map(Self::Pattern)
    }

    pub(super) fn as_str(&self) -> &str {
        match self {
            Self::Group(group) => group.as_str(),
            Self::Pattern(pattern) => pattern,
        }
    }

    pub(super) fn board(&self) -> Board {
        match self {
            Self::Group(group) => super::board(group),
            Self::Pattern(_) => Board::PATTERNS,
        }
    }

    /// Whether a publisher on another host may be concerned.
    pub(super) fn can_cross(&self) -> bool {
        self.as_str().split_once('@').is_some_and(|(_, domain)| domain != LOCAL)
    }

    /// Posts a worker's encoded terms, and gives those that they replace. Publishers are yet to be told.
    pub(super) fn post(
        &self,
        process: &Process,
        worker: u64,
        terms: Vec<u8>,
    ) -> Result<Option<Vec<u8>>> {
        if let Self::Pattern(pattern) = self {
            return patterns::replace_terms(process, worker, pattern, Some(terms));
        }
        let former = process.item(worker, self.board());
        process.post_item(worker, self.board(), terms)?;
        Ok(former)
    }

    /// Ends a worker's subscription, and tells the publishers. Returns false if there was none.
    pub(crate) fn withdraw(&self, process: &Process, worker: u64) -> Result<bool> {
        let Self::Pattern(pattern) = self else {
            return Ok(process.withdraw_item(worker, self.board()));
        };
        let had_one = patterns::replace_terms(process, worker, pattern, None)?.is_some();
        if had_one {
            process.tell_listeners_soon(Board::PATTERNS);
        }
        Ok(had_one)
    }
}
