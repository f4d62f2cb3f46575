//! How a process knows that the rendezvous has been deleted under others, who have yet to put their entries back.
//!
//! The symbolic link `generation` names the present life of the rendezvous. Whoever finds it missing starts the next.
//!
//! Each process holds read locks on the rendezvous's folder and on folders above it, which no deletion of their
//! contents can take away. The locked bytes stand for the process's generation, and for the process itself and each
//! name and board that it has used. Once a process has restored its entries, it moves its locks to the new generation.
//! So a lock in an older generation says that something which the rendezvous does not show may still be there, even if
//! its process is stopped. The kernel drops the locks of a process that dies.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nearwire_shm::fork::PrivateFd;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use uuid::Uuid;

use super::{Board, Kind, Rendezvous, failed, names, refused, unless_missing};
use crate::types::reference::ProcessId;
use crate::types::wait::{Backoff, Deadline};
use crate::{Address, Result};

pub(crate) const GENERATION_LINK: &str = "generation";

/// How long a process waits in all for others to come back after a deletion. A running one takes a tick.
const PATIENCE: Duration = Duration::from_secs(5);

// The bits of a locked byte's offset, from the lowest: a subject, a generation, and a hash that tells this rendezvous
// from others in the same folder.
const SUBJECT_BITS: u32 = 22;
const GENERATION_BITS: u32 = 6;
const RENDEZVOUS_BITS: u32 = 34;

const GENERATIONS: u32 = 1 << GENERATION_BITS;

/// The subjects that are names and boards. The others are processes.
const ENTRIES: Range<u64> = 0..1 << (SUBJECT_BITS - 1);

/// A process that has used more names and boards locks all of [`ENTRIES`] instead, because the kernel keeps a folder's
/// locks in a list.
const MAX_SUBJECTS: usize = 64;

/// Something that the rendezvous should show.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Subject<'a> {
    Process(ProcessId),
    Name(&'a Address),
    Board(Board, Kind),
    Anything,
}

impl Subject<'_> {
    /// The subject's bytes within a generation. Two subjects may share a byte, which at worst makes someone wait in
    /// vain.
    fn bytes(self) -> Range<u64> {
        let low_bits = |hash: u128| hash as u64 % ENTRIES.end;
        let byte = match self {
            Self::Process(id) => ENTRIES.end + low_bits(id.as_u128()),
            Self::Name(address) => low_bits(names::name_key(address).as_u128()),
            Self::Board(board, kind) => low_bits(u128::from_be_bytes(board.0) ^ kind as u128),
            Self::Anything => return 0..1 << SUBJECT_BITS,
        };
        byte..byte + 1
    }
}

/// What the link `generation` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Generation {
    number: u32,
    /// A bit for each generation that had locks when this one began.
    older: u64,
}

impl Generation {
    fn parse(text: &Path) -> Option<Self> {
        let (number, older) = text.to_str()?.split_once('.')?;
        let number = number.parse().ok().filter(|&number| number < GENERATIONS)?;
        Some(Self { number, older: u64::from_str_radix(older, 16).ok()? })
    }

    fn to_text(self) -> String {
        format!("{}.{:x}", self.number, self.older)
    }
}

/// One process's locks in one generation. Dropping this releases them.
#[derive(Debug)]
pub(crate) struct Locks {
    generation: Generation,
    folders: Folders,
    /// The first byte of each subject that is locked.
    subjects: BTreeSet<u64>,
    /// Until when others are waited for.
    patience: Deadline,
}

impl Locks {
    /// Says that this process may have an entry for `subject`, until its next generation.
    fn add(&mut self, subject: Subject<'_>) {
        let bytes = subject.bytes();
        if self.subjects.len() <= MAX_SUBJECTS && self.subjects.insert(bytes.start) {
            let bytes = if self.subjects.len() > MAX_SUBJECTS { ENTRIES } else { bytes };
            self.folders.lock(self.generation.number, bytes);
        }
    }
}

/// The folders that bear the locks, each with the first byte that belongs to this rendezvous.
///
/// The top of the rendezvous's mount outlasts any deletion. The rendezvous's own folder and the one above it serve
/// containers that mount only those.
#[derive(Debug)]
struct Folders(Vec<(PrivateFd, u64)>);

impl Folders {
    /// Leaves out a folder that this user may not read.
    fn open(rendezvous: &Path) -> io::Result<Self> {
        // Others may name the rendezvous through a link.
        let path = fs::canonicalize(rendezvous)?;
        let mut places = vec![path.as_path()];
        places.extend(path.parent());
        places.extend(top_of_mount(&path)?.filter(|top| !places.contains(top)));
        let mut folders = Vec::new();
        for folder in places {
            let name = path.strip_prefix(folder).expect("it is an ancestor").as_os_str();
            let open = || File::options().read(true).custom_flags(libc::O_DIRECTORY).open(folder);
            let hash = Uuid::new_v5(&Uuid::nil(), name.as_bytes()).as_u64_pair().1;
            let first_byte = (hash % (1 << RENDEZVOUS_BITS)) << (GENERATION_BITS + SUBJECT_BITS);
            match PrivateFd::open(open) {
                Ok(folder) => folders.push((folder, first_byte)),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Self(folders))
    }

    fn lock(&self, generation: u32, bytes: Range<u64>) {
        self.set_lock(|first_byte| describe_lock(libc::F_RDLCK, first_byte, generation, &bytes));
    }

    /// No one can hold a write lock on a folder, so this fails only where the file system has no locks on folders.
    fn set_lock(&self, describe: impl Fn(u64) -> libc::flock) {
        for (folder, first_byte) in &self.0 {
            let lock = describe(*first_byte);
            let _ = folder.get().map(|folder| fcntl(folder, FcntlArg::F_OFD_SETLK(&lock)));
        }
    }

    /// Whether any of these bytes is locked, other than through these descriptors.
    fn is_locked(&self, generation: u32, bytes: Range<u64>) -> bool {
        self.has_lock(|first_byte| describe_lock(libc::F_WRLCK, first_byte, generation, &bytes))
    }

    fn has_lock(&self, describe: impl Fn(u64) -> libc::flock) -> bool {
        self.0.iter().any(|(folder, first_byte)| {
            let mut probe = describe(*first_byte);
            folder
                .get()
                .is_ok_and(|folder| fcntl(folder, FcntlArg::F_OFD_GETLK(&mut probe)).is_ok())
                && i32::from(probe.l_type) != libc::F_UNLCK
        })
    }

    fn has_any_lock(&self) -> bool {
        self.is_locked(0, 0..u64::from(GENERATIONS) << SUBJECT_BITS)
    }

    /// A bit for each generation in which someone has a lock.
    fn generations_in_use(&self) -> u64 {
        if !self.has_any_lock() {
            return 0;
        }
        let in_use =
            (0..GENERATIONS).filter(|&number| self.is_locked(number, Subject::Anything.bytes()));
        in_use.map(|number| 1 << number).sum()
    }
}

/// The highest folder on the same mount as `path`. Above that, one path may lead to different places for two processes.
fn top_of_mount(path: &Path) -> io::Result<Option<&Path>> {
    let own_mount = mount_of(path)?;
    let mut top = None;
    for folder in path.ancestors().skip(1) {
        if mount_of(folder)? != own_mount {
            break;
        }
        top = Some(folder);
    }
    Ok(top)
}

/// The line in which the kernel gives the id of a folder's mount. The device does not tell bind mounts apart.
fn mount_of(folder: &Path) -> io::Result<Option<String>> {
    let folder = File::options().read(true).custom_flags(libc::O_PATH).open(folder)?;
    let facts = fs::read_to_string(format!("/proc/thread-self/fdinfo/{}", folder.as_raw_fd()))?;
    Ok(facts.lines().find(|line| line.starts_with("mnt_id:")).map(str::to_owned))
}

fn describe_lock(kind: i32, first_byte: u64, generation: u32, bytes: &Range<u64>) -> libc::flock {
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: (first_byte + (u64::from(generation) << SUBJECT_BITS) + bytes.start) as _,
        l_len: (bytes.end - bytes.start) as _,
        l_pid: 0,
    }
}

/// The *liveness lock*, which shows that a process lives even halfway through a deletion, when its folder has gone and
/// the link `generation` has not. The lock lies above all generations, where there are bytes enough that no two
/// processes share one.
fn describe_liveness_lock(kind: i32, first_byte: u64, process: ProcessId) -> libc::flock {
    const FIRST: u64 = 1 << (RENDEZVOUS_BITS + GENERATION_BITS + SUBJECT_BITS);
    let byte = FIRST + (process.as_u64_pair().1 ^ first_byte) % (FIRST / 2);
    describe_lock(kind, byte, 0, &(0..1))
}

impl Rendezvous {
    fn generation_link(&self) -> PathBuf {
        self.path.join(GENERATION_LINK)
    }

    fn read_generation(&self) -> Option<Generation> {
        Generation::parse(&fs::read_link(self.generation_link()).ok()?)
    }

    /// Whether this process has its locks in the present generation.
    pub(crate) fn is_in_present_generation(&self) -> bool {
        let own = self.locks.lock().as_ref().map(|locks| locks.generation);
        own.is_some() && own == self.read_generation()
    }

    /// Locks the byte for `process` in the present generation, and starts one if there is none. The old locks stay
    /// until the result is given to [`settle_in`](Self::settle_in).
    pub(crate) fn enter_generation(&self, process: ProcessId) -> Result<Locks> {
        let (folders, generation) = loop {
            self.restore()?;
            // A deletion may still be going on.
            let opened = unless_missing(self.open_generation());
            match opened.map_err(|error| failed(&self.path, error))? {
                Some((folders, Some(generation))) => break (folders, generation),
                Some((_, None)) => {
                    return Err(refused(
                        &self.generation_link(),
                        "it is not nearwire's: remove it",
                    ));
                }
                None => {}
            }
        };
        folders.set_lock(|first_byte| describe_liveness_lock(libc::F_RDLCK, first_byte, process));
        let patience = Deadline::after(PATIENCE);
        let mut locks = Locks { generation, folders, subjects: BTreeSet::new(), patience };
        locks.add(Subject::Process(process));
        Ok(locks)
    }

    fn open_generation(&self) -> io::Result<(Folders, Option<Generation>)> {
        let (folders, link) = (Folders::open(&self.path)?, self.generation_link());
        if unless_missing(fs::symlink_metadata(&link))?.is_none() {
            let in_use = folders.generations_in_use();
            let number = in_use.trailing_ones() % GENERATIONS;
            let next = Generation { number, older: in_use & !(1 << number) };
            match symlink(next.to_text(), &link) {
                // Another process was first.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                made => made?,
            }
        }
        match fs::read_link(link) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok((folders, None)),
            text => Ok((folders, Generation::parse(&text?))),
        }
    }

    /// Releases this process's older locks, once it has restored its entries, which are for `subjects`.
    pub(crate) fn settle_in<'a>(
        &self,
        mut locks: Locks,
        subjects: impl Iterator<Item = Subject<'a>>,
    ) {
        for subject in subjects {
            locks.add(subject);
        }
        *self.locks.lock() = Some(locks);
    }

    /// Says that this process is about to make an entry for `subject`.
    pub(crate) fn note_own(&self, subject: Subject<'_>) {
        if let Some(locks) = &mut *self.locks.lock() {
            locks.add(subject);
        }
    }

    /// Releases this process's locks. The last process to leave removes the link `generation`.
    pub(super) fn leave_generation(&self) {
        drop(self.locks.lock().take());
        // Of several who leave at once, the last to release its locks finds none.
        if Folders::open(&self.path).is_ok_and(|folders| !folders.has_any_lock()) {
            let _ = fs::remove_file(self.generation_link());
        }
    }

    /// Whether another live process may have an entry for `subject` that was deleted, and is not back yet.
    ///
    /// Ask this before looking for the entry. The other way round, the entry could come back in between.
    pub(crate) fn is_awaited(&self, subject: Subject<'_>) -> bool {
        let present = self.read_generation();
        let Some(Locks { generation: own, folders, .. }) = &*self.locks.lock() else {
            return false;
        };
        // While the link `generation` is missing, no process has restored its entries.
        let older = present.map_or(own.older | 1 << own.number, |present| present.older);
        (0..GENERATIONS)
            .any(|number| older & 1 << number != 0 && folders.is_locked(number, subject.bytes()))
    }

    /// Whether another process holds its [liveness lock](describe_liveness_lock).
    pub(super) fn holds_liveness_lock(&self, process: ProcessId) -> bool {
        self.locks.lock().as_ref().is_some_and(|Locks { folders, .. }| {
            folders
                .has_lock(|first_byte| describe_liveness_lock(libc::F_WRLCK, first_byte, process))
        })
    }

    /// Waits until `subject` is not [awaited](Self::is_awaited). Returns false if it still is when this process's
    /// patience has run out: whoever has the entry is stopped then.
    pub(crate) fn wait_for_return(&self, subject: Subject<'_>) -> bool {
        let patience = self.locks.lock().as_ref().map(|locks| locks.patience);
        patience.is_none_or(|deadline| self.wait_for_return_until(subject, deadline))
    }

    pub(crate) fn wait_for_return_until(&self, subject: Subject<'_>, deadline: Deadline) -> bool {
        let mut backoff = Backoff::new();
        while self.is_awaited(subject) {
            let Some(interval) = backoff.next(deadline) else {
                return false;
            };
            std::thread::sleep(interval);
        }
        true
    }

    /// The error for what cannot be done while a stopped process's entries are missing.
    pub(crate) fn not_restored(&self) -> crate::Error {
        refused(
            &self.path,
            "it was deleted, and a process that has to put its entries back is stopped: continue or end that process",
        )
    }
}
