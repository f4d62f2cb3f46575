//! Groups: each publisher sends directly to its subscribers, with no broker. Those that can [share](sharing) a ring do.
//!
//! A subscription is an item on the group's [board](crate::rendezvous::Board). A publisher listens to
//! that board, so before each message it looks at one word, and after a change it reads the board. It
//! follows the board of [patterns] likewise.

mod fanout;
mod history;
mod latest;
mod member;
mod member_set;
pub(crate) mod meter;
pub(crate) mod overlap;
mod patterns;
mod postmarked;
mod publication;
mod publisher;
mod queues;
mod roster;
mod scope;
mod sharing;
pub(crate) mod steps;
mod subscription;
mod subscriptions;

pub(crate) use patterns::PatternList;
pub use publication::{PlainPublication, Publication};
pub use publisher::{Publisher, PublisherBatch, PublisherBuilder};
#[cfg(feature = "actors")]
pub(crate) use queues::NoRoom;
#[cfg(feature = "relay")]
pub use queues::QueueTerms;
pub(crate) use roster::stream_of;
pub use steps::PublishWait;
pub use subscription::Subscription;
pub(crate) use subscription::Terms;
#[cfg(feature = "actors")]
pub(crate) use subscription::{renew_subscriptions, unsubscribe};
pub use subscriptions::Subscriptions;
#[cfg(feature = "actors")]
pub(crate) use {member::Member, roster::Roster, scope::Scope};

use crate::rendezvous::Board;
use crate::types::address::check_name;
use crate::{Address, Domain, Result};

/// Reads `group@domain`, or a bare `group` in the given domain.
pub(crate) fn address(text: &str, domain: &Domain) -> Result<Address> {
    check_name("group name", text.split_once('@').map_or(text, |(group, _)| group))?;
    Address::relative(text, domain.name())
}

pub(crate) fn board(group: &Address) -> Board {
    Board::new("group", group.as_str())
}
