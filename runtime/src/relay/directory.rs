//! The rendezvous, as a bridge reads it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use nearwire_shm::descriptor::open_inotify;
use nix::sys::inotify::{AddWatchFlags, Inotify, InotifyEvent, WatchDescriptor};
use uuid::Uuid;

use super::missing::MissingEntries;
use super::{BoardKey, Location, Posting};
use crate::rendezvous::{self, Board, Kind, NameOrItem, Rendezvous};
use crate::{Domain, Error, Reference, Result};

/// How often at most to look whether the folder has been replaced. Changes are asked for far more often.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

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
    /// Changes were missed, or the rendezvous has been deleted. What is there follows, and what is not has gone.
    All,
    /// A board's postings.
    Board(BoardKey),
    /// A name's holder.
    Name(NameKey),
}

impl Change {
    /// The change that an event on this file of the rendezvous stands for.
    fn of_file(name: &str) -> Option<Self> {
        let (kind, key) = name.split_once('.')?;
        let key: Uuid = key.parse().ok()?;
        match kind {
            "name" => Some(Self::Name(NameKey(key))),
            "board" => Some(Self::Board(key.into_bytes())),
            _ => None,
        }
    }

    fn of_entry(entry: NameOrItem) -> Self {
        match entry {
            NameOrItem::Name(key, _) => Self::Name(NameKey(key)),
            NameOrItem::Item(board, _) => Self::Board(board.0),
        }
    }
}

/// Says which names and boards of the rendezvous have changed, and reads them.
///
/// Its descriptor is readable while there are [`changes`](Self::changes). Ask for those every so often too, because a
/// rendezvous that is deleted and made again gives no sign.
#[derive(Debug)]
pub struct Directory {
    domain: Domain,
    inotify: Inotify,
    watch: Option<FolderWatch>,
    next_look: Instant,
    missing: MissingEntries,
}

#[derive(Debug)]
struct FolderWatch {
    descriptor: WatchDescriptor,
    /// Shows when the folder has been replaced. A deleted folder gives no event while files in it are open.
    inode: u64,
}

impl Directory {
    pub(super) fn new(domain: Domain) -> Result<Self> {
        let inotify = open_inotify().map_err(|error| {
            Error::system("watching the rendezvous (fs.inotify.max_user_instances)", error)
        })?;
        Ok(Self {
            domain,
            inotify,
            watch: None,
            next_look: Instant::now(),
            missing: MissingEntries::default(),
        })
    }

    fn rendezvous(&self) -> &Rendezvous {
        &self.domain.membership.process.rendezvous
    }

    /// Has the next call of [`changes`](Self::changes) find even those in a rendezvous that has just been made again.
    pub fn look_closely(&mut self) {
        self.next_look = Instant::now();
    }

    fn drop_stale_watch(&mut self) {
        let now = Instant::now();
        if now < self.next_look {
            return;
        }
        self.next_look = now + LOOK_INTERVAL;
        let inode = self.inode();
        if let Some(stale) = self.watch.take_if(|watch| Some(watch.inode) != inode) {
            let _ = self.inotify.rm_watch(stale.descriptor);
        }
    }

    fn inode(&self) -> Option<u64> {
        self.rendezvous().path().metadata().ok().map(|folder| folder.ino())
    }

    /// What has changed since the last call.
    pub fn changes(&mut self) -> Result<BTreeSet<Change>> {
        self.drop_stale_watch();
        self.missing.begin_round();
        let mut changes = BTreeSet::new();
        while let Ok(events) = self.inotify.read_events() {
            for event in events {
                changes.extend(self.take_event(&event));
            }
        }
        if self.watch.is_none()
            && let Some(inode) = self.inode()
        {
            let wanted = AddWatchFlags::IN_CREATE
                | AddWatchFlags::IN_MOVE
                | AddWatchFlags::IN_DELETE
                | AddWatchFlags::IN_ATTRIB;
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

    fn take_event(&mut self, event: &InotifyEvent) -> Option<Change> {
        let has = |flag| event.mask.contains(flag);
        let name = event.name.as_deref().and_then(OsStr::to_str).unwrap_or_default();
        let is_current = self.watch.as_ref().is_some_and(|watch| watch.descriptor == event.wd);
        if has(AddWatchFlags::IN_Q_OVERFLOW)
            || is_current && has(AddWatchFlags::IN_IGNORED)
            || name == rendezvous::GENERATION_LINK && has(AddWatchFlags::IN_CREATE)
        {
            self.watch = None;
        }
        if has(AddWatchFlags::IN_CREATE)
            && let Some(entry) = NameOrItem::withdrawn_by(name)
        {
            self.missing.note_withdrawn(entry);
            return Some(Change::of_entry(entry));
        }
        Change::of_file(name)
    }

    /// Whether a name that no longer shows was given up by this holder. If not, it may have been deleted with the
    /// rendezvous: look again after each call of [`changes`](Self::changes).
    pub fn is_name_withdrawn(&mut self, holder: &Reference) -> bool {
        let rendezvous = &self.domain.membership.process.rendezvous;
        self.missing.is_withdrawn(NameOrItem::name_of(holder), rendezvous)
    }

    /// As [`is_name_withdrawn`](Self::is_name_withdrawn), for a posting.
    pub fn is_posting_withdrawn(&mut self, board: BoardKey, owner: Location) -> bool {
        let rendezvous = &self.domain.membership.process.rendezvous;
        self.missing.is_withdrawn(NameOrItem::Item(Board(board), owner.incarnation()), rendezvous)
    }

    /// The live holder of a name.
    pub fn holder(&self, key: NameKey) -> Result<Option<Reference>> {
        self.rendezvous().find_by_key(key.0)
    }

    /// Gives a name's entry to an actor that has moved to a process here, in place of any live holder.
    ///
    /// A deletion of the rendezvous can make this fail for an actor that lives. So try again after each call of
    /// [`changes`](Self::changes), until the name [is withdrawn](Self::is_name_withdrawn).
    pub fn give_name(&self, holder: Option<&Reference>, moved: &Reference) -> Result<()> {
        match holder {
            // The actor has made its entry itself.
            Some(holder) if holder.incarnation() == moved.incarnation() => Ok(()),
            _ if !self.rendezvous().is_expected(moved) => Err(Error::Gone { to: moved.clone() }),
            Some(holder) => self.rendezvous().switch(holder, moved),
            None => self.rendezvous().claim(&moved.entry_name(), moved),
        }
    }

    /// What live processes other than the bridge have on a board, each with who has posted it. A whole process
    /// posts as its worker zero.
    pub fn postings(&self, board: BoardKey) -> Result<Vec<(Location, Posting)>> {
        let own = self.domain.membership.process.id;
        let mut postings = Vec::new();
        for rendezvous::Posting { owner, body } in
            self.rendezvous().postings(Board(board), Kind::Item)?
        {
            if owner.process != own
                && let Some(posting) = Posting::parse(Board(board), owner.worker, &body)
            {
                postings.push((Location::new(owner), posting));
            }
        }
        Ok(postings)
    }
}

impl AsFd for Directory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}
