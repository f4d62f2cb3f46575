//! Boards: folders in which any number of processes post, and any may read what the live ones have.
//!
//! A posting is a list of texts, each written as its length, a colon and itself. The first is the
//! layout version.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use uuid::Uuid;

use super::{Rendezvous, failed, open_entry, touch, unless_missing};
use crate::types::error::is_out_of_descriptors;
use crate::types::reference::{Incarnation, ProcessId};
use crate::{LAYOUT_VERSION, Result};

/// More than a process's alarms take.
const MAX_POSTING_BYTES: u64 = 4 << 20;

/// Each attempt after the first follows the removal of the board's last posting.
const POST_ATTEMPTS: usize = 1000;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub(crate) struct Board(pub(crate) [u8; 16]);

impl Board {
    pub(crate) const FIRST: Self = Self([0; 16]);

    /// The board of the thing with this name, among those for one purpose.
    pub(crate) fn new(purpose: &str, name: &str) -> Self {
        Self(Uuid::new_v5(&Uuid::nil(), format!("{purpose}\0{name}").as_bytes()).into_bytes())
    }

    /// Its word in each process's [news](nearwire_shm::news).
    pub(crate) fn word(self) -> usize {
        usize::from(u16::from_le_bytes([self.0[0], self.0[1]])) % nearwire_shm::news::WORDS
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
    fn name(self) -> &'static str {
        if self == Self::Item { "item" } else { "listener" }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Posting {
    /// Its number is zero if it is the process's own.
    pub(crate) owner: Incarnation,
    pub(crate) fields: Vec<String>,
}

impl Posting {
    pub(crate) fn text(&self) -> String {
        encode(&self.fields)
    }

    pub(crate) fn parse(owner: Incarnation, text: &str) -> Option<Self> {
        parse(text).map(|fields| Self { owner, fields })
    }
}

impl Rendezvous {
    /// Makes a posting, or replaces the owner's in one step.
    pub(crate) fn post(
        &self,
        board: Board,
        kind: Kind,
        owner: Incarnation,
        fields: &[String],
    ) -> Result<()> {
        let text = encode(fields);
        let (path, prepared) = (
            self.posting_path(board, kind, owner),
            self.process_folder(owner.process).join("posting"),
        );
        let posted = fs::write(self.posting_note(board, kind, owner), [])
            .and_then(|()| self.create_file(&prepared)?.write_all(text.as_bytes()))
            .and_then(|()| self.rename_onto_board(&prepared, &path));
        match posted {
            Ok(()) => touch(&self.path.join(board.name())),
            Err(_) => _ = fs::remove_file(prepared),
        }
        posted.map_err(|error| failed(&path, error))
    }

    fn rename_onto_board(&self, prepared: &Path, path: &Path) -> io::Result<()> {
        let (board, empty) =
            (path.parent().expect("it is on a board"), prepared.with_file_name("empty"));
        for _ in 0..POST_ATTEMPTS {
            if unless_missing(fs::rename(prepared, path))?.is_some() {
                return Ok(());
            }
            // It appears shared already. If another's came first, that serves too.
            self.create_folder(&empty)?;
            let _ = fs::rename(&empty, board).or_else(|_| fs::remove_dir(&empty));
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
        fields: &[String],
    ) -> bool {
        read(&self.posting_path(board, kind, owner)).map_or_else(
            |error| is_out_of_descriptors(error.raw_os_error()),
            |text| text == encode(fields),
        )
    }

    pub(crate) fn remove_posting(&self, board: Board, kind: Kind, owner: Incarnation) {
        let _ = fs::remove_file(self.posting_path(board, kind, owner));
        // Fails, as it should, while there are others.
        let folder = self.path.join(board.name());
        fs::remove_dir(&folder).unwrap_or_else(|_| touch(&folder));
        let _ = fs::remove_file(self.posting_note(board, kind, owner));
    }

    pub(crate) fn boards(&self) -> Result<Vec<Board>> {
        Ok(self.keys("board.")?.into_iter().map(|key| Board(key.into_bytes())).collect())
    }

    /// Shares a board as the rendezvous now is, if it is ours to.
    pub(crate) fn share_board(&self, board: Board) {
        let _ = self.share(&self.path.join(board.name()), 0o700);
    }

    /// The postings of live processes, by owner. One that is damaged or of another version is left out.
    pub(crate) fn postings(&self, board: Board, kind: Kind) -> Result<Vec<Posting>> {
        self.check()?;
        let mut owners = self.owners(board, kind)?;
        loop {
            let postings = self.read_postings(board, kind, &owners)?;
            // One that has just gone may have been made again by its owner's new host.
            if postings.len() == owners.len()
                || std::mem::replace(&mut owners, self.owners(board, kind)?) == owners
            {
                return Ok(postings);
            }
        }
    }

    fn owners(&self, board: Board, kind: Kind) -> Result<Vec<Incarnation>> {
        let folder = self.path.join(board.name());
        let entries =
            unless_missing(fs::read_dir(&folder)).map_err(|error| failed(&folder, error))?;
        let owner_of = |entry: fs::DirEntry| {
            Incarnation::parse(
                entry.file_name().to_str()?.strip_prefix(kind.name())?.strip_prefix('.')?,
            )
        };
        let owners: BTreeSet<_> =
            entries.into_iter().flatten().flatten().filter_map(owner_of).collect();
        Ok(owners.into_iter().collect())
    }

    fn read_postings(
        &self,
        board: Board,
        kind: Kind,
        owners: &[Incarnation],
    ) -> Result<Vec<Posting>> {
        let mut postings = Vec::new();
        for owners in owners.chunk_by(|one, other| one.process == other.process) {
            for &owner in if self.is_alive(owners[0].process)? { owners } else { &[] } {
                let path = self.posting_path(board, kind, owner);
                match unless_missing(read(&path).map(|text| parse(&text))) {
                    Ok(None) => {}
                    Ok(Some(Some(fields))) => postings.push(Posting { owner, fields }),
                    Err(error) if is_out_of_descriptors(error.raw_os_error()) => {
                        return Err(failed(&path, error));
                    }
                    _ => crate::types::warn(format_args!(
                        "ignored {path:?}: it is damaged, or from another release"
                    )),
                }
            }
        }
        Ok(postings)
    }

    /// Removes the postings of a dead process.
    pub(super) fn sweep_postings(&self, process: ProcessId) {
        for note in fs::read_dir(self.process_folder(process)).into_iter().flatten().flatten() {
            if let Some(note) = note.file_name().to_str()
                && let ["board", hash, kind, worker] = note.split('.').collect::<Vec<_>>()[..]
                && let (Ok(hash), Ok(worker)) = (hash.parse::<Uuid>(), worker.parse())
            {
                let kind = if kind == Kind::Item.name() { Kind::Item } else { Kind::Listener };
                self.remove_posting(
                    Board(hash.into_bytes()),
                    kind,
                    Incarnation { process, worker },
                );
            }
        }
    }

    fn posting_path(&self, board: Board, kind: Kind, owner: Incarnation) -> PathBuf {
        self.path.join(board.name()).join(format!("{}.{owner}", kind.name()))
    }

    fn posting_note(&self, board: Board, kind: Kind, owner: Incarnation) -> PathBuf {
        self.process_folder(owner.process).join(format!(
            "{}.{}.{}",
            board.name(),
            kind.name(),
            owner.worker
        ))
    }
}

fn encode(fields: &[String]) -> String {
    let mut text = String::new();
    for field in [&LAYOUT_VERSION.to_string()].into_iter().chain(fields) {
        let _ = write!(text, "{}:{field}", field.len());
    }
    text
}

fn read(path: &Path) -> io::Result<String> {
    let mut text = String::new();
    open_entry(path)?.take(MAX_POSTING_BYTES).read_to_string(&mut text).map(|_| text)
}

fn parse(mut text: &str) -> Option<Vec<String>> {
    let mut fields = Vec::new();
    while !text.is_empty() {
        let (length, rest) = text.split_once(':')?;
        let (field, rest) = rest.split_at_checked(length.parse().ok()?)?;
        fields.push(field.to_owned());
        text = rest;
    }
    (fields.first()?.parse() == Ok(LAYOUT_VERSION)).then(|| fields.split_off(1))
}
