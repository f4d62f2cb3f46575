//! How a bridge tells an entry that its owner has withdrawn from one that is being deleted with the rendezvous.
//!
//! The files alone cannot show that, since a deletion takes them in any order. But a deletion never makes anything. So
//! after a withdrawal the owner makes an empty folder that names the entry, and removes it again. The bridge's inotify
//! watch sees that. If the owner is killed in between, a sweep removes the folder as it does all of `dead.*`.

use std::fs;

use uuid::Uuid;

use super::{Board, Rendezvous, names};
use crate::Reference;
use crate::types::reference::Incarnation;

/// A name or an item on a board, with its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum NameOrItem {
    Name(Uuid, Incarnation),
    Item(Board, Incarnation),
}

impl NameOrItem {
    pub(crate) fn name_of(holder: &Reference) -> Self {
        Self::Name(names::name_key(&holder.entry_name()), holder.incarnation())
    }

    fn file_name(self) -> String {
        let (kind, key, owner) = match self {
            Self::Name(key, owner) => ("name", key, owner),
            Self::Item(board, owner) => ("board", Uuid::from_bytes(board.0), owner),
        };
        format!("dead.{owner}.{kind}.{}", key.simple())
    }

    /// The entry whose withdrawal a file of this name tells of.
    #[cfg(feature = "relay")]
    pub(crate) fn withdrawn_by(file_name: &str) -> Option<Self> {
        let (rest, key) = file_name.strip_prefix("dead.")?.rsplit_once('.')?;
        let (owner, kind) = rest.rsplit_once('.')?;
        let (key, owner): (Uuid, _) = (key.parse().ok()?, Incarnation::parse(owner)?);
        match kind {
            "name" => Some(Self::Name(key, owner)),
            "board" => Some(Self::Item(Board(key.into_bytes()), owner)),
            _ => None,
        }
    }
}

impl Rendezvous {
    /// Says that an entry, which has just been removed, was withdrawn. If this fails, a bridge takes some seconds to
    /// conclude that the entry was withdrawn.
    pub(crate) fn note_withdrawal(&self, entry: NameOrItem) {
        let path = self.path.join(entry.file_name());
        if fs::create_dir(&path).is_ok() {
            let _ = fs::remove_dir(path);
        }
    }

    /// Whether the owner's folder says that it may have the entry.
    #[cfg(feature = "relay")]
    pub(crate) fn has_marker(&self, entry: NameOrItem) -> bool {
        match entry {
            NameOrItem::Name(key, owner) => self.marker(key, owner).exists(),
            NameOrItem::Item(board, owner) => {
                self.posting_marker(board, super::Kind::Item.name(), owner).exists()
            }
        }
    }
}
