//! The rendezvous, as a bridge reads it.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use uuid::Uuid;

use super::ProcessKey;
use crate::alarm::{self, AlarmPosting};
use crate::group::{self, Terms};
use crate::hosts::members_board;
use crate::rendezvous::{self, Board, Kind, Posting, Rendezvous};
use crate::types::reference::{Incarnation, ProcessId};
use crate::{Address, Domain, Error, Reference, Result};

/// What stands for an address.
pub type NameKey = [u8; 16];

/// That of a worker's name, or of the entry that an unnamed actor has once it has moved.
pub fn name_key(worker: &Reference) -> NameKey {
    rendezvous::name_key(&worker.entry_name()).into_bytes()
}

/// Something to read again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// Changes were missed. What is there follows, and what is not has gone.
    All,
    /// A board's postings.
    Board([u8; 16]),
    /// A name's holder.
    Name(NameKey),
}

/// Says what has changed, and reads it.
#[derive(Debug)]
pub struct Directory {
    domain: Domain,
    inotify: Inotify,
    /// With the inode that it is on. A folder that is deleted gives no sign while files in it are open.
    watch: Option<(WatchDescriptor, u64)>,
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

    /// It is readable while there are [`changes`](Self::changes).
    pub fn descriptor(&self) -> Result<OwnedFd> {
        self.inotify
            .as_fd()
            .try_clone_to_owned()
            .map_err(|error| Error::system("watching the rendezvous", error))
    }

    /// Whether the descriptor tells of every change. At first it does not, nor after the folder has gone.
    pub fn is_watching(&mut self) -> bool {
        let inode = self.inode();
        self.watch
            .take_if(|watch| Some(watch.1) != inode)
            .map(|(old, _)| self.inotify.rm_watch(old));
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
                self.watch.take_if(|_| event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW));
                let parts = event.name.as_ref().and_then(|name| name.to_str()?.split_once('.'));
                changes.extend(parts.and_then(|(kind, key)| {
                    match (kind, key.parse().map(Uuid::into_bytes).ok()?) {
                        ("name", key) => Some(Change::Name(key)),
                        ("board", key) => Some(Change::Board(key)),
                        _ => None,
                    }
                }));
            }
        }
        if self.watch.is_none()
            && let Some(inode) = self.inode()
        {
            let wanted =
                AddWatchFlags::IN_MOVE | AddWatchFlags::IN_DELETE | AddWatchFlags::IN_ATTRIB;
            let watch = self.inotify.add_watch(self.rendezvous().path(), wanted);
            let watch = watch.map_err(|errno| Error::system("watching the rendezvous", errno))?;
            changes.insert(Change::All);
            changes.extend(
                self.rendezvous()
                    .name_keys()?
                    .into_iter()
                    .map(|key| Change::Name(key.into_bytes())),
            );
            changes.extend(
                self.rendezvous().boards()?.into_iter().map(|board| Change::Board(board.0)),
            );
            self.watch = Some((watch, inode));
        }
        Ok(changes)
    }

    /// The live holder of a name.
    pub fn holder(&self, key: NameKey) -> Result<Option<Reference>> {
        self.rendezvous().find_by_key(Uuid::from_bytes(key))
    }

    /// Gives a name's entry to an actor that has moved to a process here, in place of any live holder.
    pub fn give_name(&self, holder: Option<&Reference>, moved: &Reference) -> Result<()> {
        match holder {
            _ if !self.rendezvous().is_expected(moved) => Err(Error::Gone { to: moved.clone() }),
            Some(holder) => self.rendezvous().switch(holder, moved),
            None => self.rendezvous().claim(&moved.entry_name(), moved),
        }
    }

    /// Whether the kernel says that a process lives.
    pub fn is_alive(&self, process: ProcessKey) -> bool {
        self.rendezvous().is_alive(ProcessId::from_bytes(process)).unwrap_or(true)
    }

    /// A process's PID, or zero.
    pub fn pid(&self, process: ProcessKey) -> u32 {
        self.rendezvous().whereabouts(ProcessId::from_bytes(process)).1.unwrap_or(0)
    }

    /// What live processes other than this have on a board.
    pub fn postings(&self, board: [u8; 16]) -> Result<Vec<Posted>> {
        let all = self.rendezvous().postings(Board(board), Kind::Item)?.into_iter();
        let others =
            all.filter(|posting| posting.owner.process != self.domain.membership.process.id);
        Ok(others.map(|posting| Posted { board: Board(board), posting }).collect())
    }
}

/// A subscription, a process's alarms in a domain, or its word that it has joined a domain which can cross.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Posted {
    pub(super) board: Board,
    pub(super) posting: Posting,
}

impl Posted {
    /// Gives nothing if it is malformed.
    pub fn parse(board: [u8; 16], process: ProcessKey, worker: u64, text: &[u8]) -> Option<Self> {
        let owner = Incarnation { process: ProcessId::from_bytes(process), worker };
        Some(Self {
            board: Board(board),
            posting: Posting::parse(owner, str::from_utf8(text).ok()?)?,
        })
    }

    /// For [`parse`](Self::parse).
    pub fn text(&self) -> String {
        self.posting.text()
    }

    /// Its process, and its worker's number or zero.
    pub fn owner(&self) -> (ProcessKey, u64) {
        (self.posting.owner.process.into_bytes(), self.posting.owner.worker)
    }

    /// Whether it only says that its process has joined.
    pub fn is_membership(&self) -> bool {
        self.board == members_board()
    }

    /// The group and the subscriber, if it is a subscription.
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

    /// If it lists alarms: those with a chosen origin, if there ever were any. Their past changes stay if
    /// all were chosen and it `keeps_history`.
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
