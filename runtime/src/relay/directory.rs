//! The rendezvous, as a bridge reads it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use uuid::Uuid;

use super::{BoardKey, Posted};
use crate::rendezvous::{self, Board, Kind, Rendezvous};
use crate::{Domain, Error, Reference, Result};

/// Identifies a name's entry on every host. The default sorts first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NameKey(Uuid);

impl NameKey {
    /// The key of a worker's name, or of the entry that an unnamed actor has once it has moved.
    pub fn of(worker: &Reference) -> Self {
        Self(rendezvous::name_key(&worker.entry_name()))
    }
}

/// Something to read again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// Changes were missed. What is there follows, and what is not has gone.
    All,
    /// A board's postings.
    Board(BoardKey),
    /// A name's holder.
    Name(NameKey),
}

impl Change {
    /// The change that an event on this file of the rendezvous stands for.
    fn of_file(name: &OsStr) -> Option<Self> {
        let (kind, key) = name.to_str()?.split_once('.')?;
        let key: Uuid = key.parse().ok()?;
        match kind {
            "name" => Some(Self::Name(NameKey(key))),
            "board" => Some(Self::Board(key.into_bytes())),
            _ => None,
        }
    }
}

/// Says which names and boards of the rendezvous have changed, and reads them.
#[derive(Debug)]
pub struct Directory {
    domain: Domain,
    inotify: Inotify,
    watch: Option<FolderWatch>,
}

#[derive(Debug)]
struct FolderWatch {
    descriptor: WatchDescriptor,
    /// Shows when the folder has been replaced. A deleted folder gives no event while files in it are open.
    inode: u64,
}

impl Directory {
    pub(super) fn new(domain: Domain) -> Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC);
        let inotify = inotify.map_err(|errno| {
            Error::system("watching the rendezvous (fs.inotify.max_user_instances)", errno)
        })?;
        Ok(Self { domain, inotify, watch: None })
    }

    fn rendezvous(&self) -> &Rendezvous {
        &self.domain.membership.process.rendezvous
    }

    /// A descriptor that is readable while there are [`changes`](Self::changes).
    pub fn descriptor(&self) -> Result<OwnedFd> {
        self.inotify
            .as_fd()
            .try_clone_to_owned()
            .map_err(|error| Error::system("watching the rendezvous", error))
    }

    /// Whether the descriptor tells of every change. It does not at first, nor after the folder has gone.
    pub fn is_watching(&mut self) -> bool {
        let inode = self.inode();
        if let Some(stale) = self.watch.take_if(|watch| Some(watch.inode) != inode) {
            let _ = self.inotify.rm_watch(stale.descriptor);
        }
        self.watch.is_some()
    }

    fn inode(&self) -> Option<u64> {
        self.rendezvous().path().metadata().ok().map(|folder| folder.ino())
    }

    /// What has changed since the last call.
    pub fn changes(&mut self) -> Result<BTreeSet<Change>> {
        let mut changes = BTreeSet::new();
        while let Ok(events) = self.inotify.read_events() {
            for event in events {
                if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
                    self.watch = None;
                }
                changes.extend(event.name.as_deref().and_then(Change::of_file));
            }
        }
        if self.watch.is_none()
            && let Some(inode) = self.inode()
        {
            let wanted =
                AddWatchFlags::IN_MOVE | AddWatchFlags::IN_DELETE | AddWatchFlags::IN_ATTRIB;
            let descriptor = self
                .inotify
                .add_watch(self.rendezvous().path(), wanted)
                .map_err(|errno| Error::system("watching the rendezvous", errno))?;
            changes.insert(Change::All);
            for key in self.rendezvous().name_keys()? {
                changes.insert(Change::Name(NameKey(key)));
            }
            for board in self.rendezvous().boards()? {
                changes.insert(Change::Board(board.0));
            }
            self.watch = Some(FolderWatch { descriptor, inode });
        }
        Ok(changes)
    }

    /// The live holder of a name.
    pub fn holder(&self, key: NameKey) -> Result<Option<Reference>> {
        self.rendezvous().find_by_key(key.0)
    }

    /// Gives a name's entry to an actor that has moved to a process here, in place of any live holder.
    pub fn give_name(&self, holder: Option<&Reference>, moved: &Reference) -> Result<()> {
        match holder {
            _ if !self.rendezvous().is_expected(moved) => Err(Error::Gone { to: moved.clone() }),
            Some(holder) => self.rendezvous().switch(holder, moved),
            None => self.rendezvous().claim(&moved.entry_name(), moved),
        }
    }

    /// What live processes other than the bridge have on a board.
    pub fn postings(&self, board: BoardKey) -> Result<Vec<Posted>> {
        let all = self.rendezvous().postings(Board(board), Kind::Item)?.into_iter();
        let others =
            all.filter(|posting| posting.owner.process != self.domain.membership.process.id);
        Ok(others.map(|posting| Posted { board: Board(board), posting }).collect())
    }
}
