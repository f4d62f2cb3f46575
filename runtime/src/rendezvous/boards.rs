//! Boards: folders in which any number of processes post, and any may read what the live ones have.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use uuid::Uuid;

use super::posting::{self, Posting};
use super::posting_cache::{self, PostingCache};
use super::{Rendezvous, Subject, failed, list, list_or_skip, open_entry, touch, unless_missing};
use crate::Result;
use crate::types::error::is_out_of_descriptors;
use crate::types::reference::{Incarnation, ProcessId};
use crate::types::warn;

/// More than a process's alarms take.
const MAX_POSTING_BYTES: u64 = 4 << 20;

/// Each attempt after the first follows the removal of the board's last posting.
const POST_ATTEMPTS: usize = 1000;

/// The name of [`Kind::Listener`], and of the folder within a board that has those postings. With a folder of their own
/// they are listed at the same cost however many items the board has.
const LISTENING: &str = "listening";

/// A board, by the hash in its folder's name.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub(crate) struct Board(pub(crate) [u8; 16]);

impl Board {
    pub(crate) const FIRST: Self = Self([0; 16]);

    /// The board of all subscriptions by pattern, in every domain.
    pub(crate) const PATTERNS: Self = Self([0xff; 16]);

    /// The board of the thing with this name, among those for one purpose.
    pub(crate) fn new(purpose: &str, name: &str) -> Self {
        Self(Uuid::new_v5(&Uuid::nil(), format!("{purpose}\0{name}").as_bytes()).into_bytes())
    }

    fn name(self) -> String {
        format!("board.{}", Uuid::from_bytes(self.0).simple())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// What the board is for.
    Item,
    /// How to tell a process that the items have changed.
    Listener,
}

impl Kind {
    pub(super) fn name(self) -> &'static str {
        if self == Self::Item { "item" } else { LISTENING }
    }
}

impl Rendezvous {
    /// Makes a posting, or replaces the owner's in one step.
    pub(crate) fn post(
        &self,
        board: Board,
        kind: Kind,
        owner: Incarnation,
        body: &[u8],
    ) -> Result<()> {
        self.note_own(Subject::Board(board, kind));
        let path = self.posting_path(board, kind, owner);
        let prepared = self.process_folder(owner.process).join("posting");
        let posted = fs::write(self.posting_marker(board, kind.name(), owner), [])
            .and_then(|()| self.write_new_file(&prepared, &posting::to_file(body)))
            .and_then(|()| posting_cache::set_date(&prepared))
            .and_then(|()| self.rename_onto_board(&prepared, board, &path));
        if posted.is_ok() {
            touch(&self.path.join(board.name()));
        } else {
            let _ = fs::remove_file(prepared);
        }
        posted.map_err(|error| failed(&path, error))
    }

    /// Moves a prepared posting into place, and makes the folders above it that are missing.
    fn rename_onto_board(&self, prepared: &Path, board: Board, path: &Path) -> io::Result<()> {
        let board = self.path.join(board.name());
        let folder = path.parent().expect("a posting is on a board");
        let empty = prepared.with_file_name("empty");
        for _ in 0..POST_ATTEMPTS {
            if unless_missing(fs::rename(prepared, path))?.is_some() {
                return Ok(());
            }
            // The folder appears by a rename, so it is shared from the start. If another process has made
            // one first, that folder serves too.
            self.create_folder(&empty)?;
            let missing = if board.exists() { folder } else { &board };
            if fs::rename(&empty, missing).is_err() {
                let _ = fs::remove_dir(&empty);
            }
        }
        Err(io::ErrorKind::NotFound.into())
    }

    pub(crate) fn has_posting(&self, board: Board, kind: Kind, owner: Incarnation) -> bool {
        self.posting_path(board, kind, owner).exists()
    }

    /// Whether a posting is there as it was made. With no descriptor to spare, it is taken to be.
    pub(crate) fn is_intact(
        &self,
        board: Board,
        kind: Kind,
        owner: Incarnation,
        body: &[u8],
    ) -> bool {
        match read(&self.posting_path(board, kind, owner)) {
            Ok(contents) => posting::from_file(&contents) == Some(body),
            Err(error) => is_out_of_descriptors(error.raw_os_error()),
        }
    }

    pub(crate) fn remove_posting(&self, board: Board, kind: Kind, owner: Incarnation) {
        self.remove_posting_named(board, kind.name(), owner);
    }

    /// Takes the kind by name, so that a sweep also removes the kinds of other layout versions.
    fn remove_posting_named(&self, board: Board, kind: &str, owner: Incarnation) {
        let _ = fs::remove_file(self.folder_of(board, kind).join(format!("{kind}.{owner}")));
        let folder = self.path.join(board.name());
        // These fail, as they should, while the board has other postings.
        let _ = fs::remove_dir(folder.join(LISTENING));
        if fs::remove_dir(&folder).is_err() {
            touch(&folder);
        }
        let _ = fs::remove_file(self.posting_marker(board, kind, owner));
    }

    pub(crate) fn boards(&self) -> Result<Vec<Board>> {
        Ok(self.keys("board.")?.into_iter().map(|key| Board(key.into_bytes())).collect())
    }

    /// Gives a board's folder the sharing that the rendezvous has now, if this user may change the folder.
    pub(crate) fn share_board(&self, board: Board) {
        for kind in [Kind::Item, Kind::Listener] {
            let _ = self.share(&self.folder_of(board, kind.name()), 0o700);
        }
    }

    /// The postings of live processes, by owner. One that is damaged or of another version is left out.
    pub(crate) fn postings(&self, board: Board, kind: Kind) -> Result<Vec<Posting>> {
        self.read_board(board, kind, |_| false, |_, path| read_body(path))
    }

    /// As [`postings`](Self::postings), for items that are read again and again. It reads only the files that `cache`
    /// lacks, and does not look whether a process lives that `is_known_alive`.
    pub(crate) fn items(
        &self,
        board: Board,
        cache: &mut PostingCache,
        is_known_alive: impl Fn(ProcessId) -> bool,
    ) -> Result<Vec<Posting>> {
        let body_of = |owner, path: &Path| cache.body(owner, path, read_body);
        let items = self.read_board(board, Kind::Item, is_known_alive, body_of)?;
        cache.keep_only(&items);
        Ok(items)
    }

    fn read_board(
        &self,
        board: Board,
        kind: Kind,
        is_known_alive: impl Fn(ProcessId) -> bool,
        mut body_of: impl FnMut(Incarnation, &Path) -> Result<Option<Vec<u8>>>,
    ) -> Result<Vec<Posting>> {
        self.check()?;
        let mut owners = self.owners(board, kind)?;
        loop {
            let mut postings = Vec::new();
            for of_one_process in owners.chunk_by(|one, other| one.process == other.process) {
                let process = of_one_process[0].process;
                if !is_known_alive(process) && !self.is_alive(process)? {
                    continue;
                }
                for &owner in of_one_process {
                    let body = body_of(owner, &self.posting_path(board, kind, owner))?;
                    postings.extend(body.map(|body| Posting { owner, body }));
                }
            }
            if postings.len() == owners.len() {
                return Ok(postings);
            }
            // A posting that has just gone may have been made again, by the process that its owner moved to.
            let owners_now = self.owners(board, kind)?;
            if owners_now == owners {
                return Ok(postings);
            }
            owners = owners_now;
        }
    }

    /// The owners of a board's postings of one kind, live or dead, in order.
    fn owners(&self, board: Board, kind: Kind) -> Result<Vec<Incarnation>> {
        let entries = list(&self.folder_of(board, kind.name()))?;
        let owner_of = |entry: fs::DirEntry| {
            Incarnation::parse(
                entry.file_name().to_str()?.strip_prefix(kind.name())?.strip_prefix('.')?,
            )
        };
        let owners: BTreeSet<_> = entries.filter_map(owner_of).collect();
        Ok(owners.into_iter().collect())
    }

    /// The bodies of one process's items, on all boards.
    pub(crate) fn items_of(&self, process: ProcessId) -> Result<Vec<Vec<u8>>> {
        let mut bodies = Vec::new();
        for (board, kind, owner) in self.marked_postings(process) {
            if kind == Kind::Item.name() {
                bodies.extend(read_body(&self.posting_path(board, Kind::Item, owner))?);
            }
        }
        Ok(bodies)
    }

    /// Removes the postings of a dead process.
    pub(super) fn sweep_postings(&self, process: ProcessId) {
        for (board, kind, owner) in self.marked_postings(process) {
            self.remove_posting_named(board, &kind, owner);
        }
    }

    /// The board, the name of the kind and the owner of each posting that a process has a marker for.
    fn marked_postings(&self, process: ProcessId) -> Vec<(Board, String, Incarnation)> {
        let mut marked = Vec::new();
        for marker in list_or_skip(&self.process_folder(process)) {
            if let Some(marker) = marker.file_name().to_str()
                && let ["board", hash, kind, worker] = marker.split('.').collect::<Vec<_>>()[..]
                && let (Ok(hash), Ok(worker)) = (hash.parse::<Uuid>(), worker.parse())
            {
                marked.push((
                    Board(hash.into_bytes()),
                    kind.into(),
                    Incarnation { process, worker },
                ));
            }
        }
        marked
    }

    fn folder_of(&self, board: Board, kind: &str) -> PathBuf {
        let folder = self.path.join(board.name());
        if kind == LISTENING { folder.join(LISTENING) } else { folder }
    }

    fn posting_path(&self, board: Board, kind: Kind, owner: Incarnation) -> PathBuf {
        self.folder_of(board, kind.name()).join(format!("{}.{owner}", kind.name()))
    }

    pub(super) fn posting_marker(&self, board: Board, kind: &str, owner: Incarnation) -> PathBuf {
        self.process_folder(owner.process).join(format!(
            "{}.{}.{}",
            board.name(),
            kind,
            owner.worker
        ))
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut contents = Vec::new();
    open_entry(path)?.take(MAX_POSTING_BYTES).read_to_end(&mut contents)?;
    Ok(contents)
}

/// Gives nothing for a posting that has gone, and with a warning for one that cannot be read.
fn read_body(path: &Path) -> Result<Option<Vec<u8>>> {
    let body = match read(path) {
        Ok(contents) => posting::from_file(&contents).map(Vec::from),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) if is_out_of_descriptors(error.raw_os_error()) => {
            return Err(failed(path, error));
        }
        Err(_) => None,
    };
    if body.is_none() {
        warn(format_args!("ignored {path:?}: it is damaged, or from another release"));
    }
    Ok(body)
}
