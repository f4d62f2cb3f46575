//! A process's folder: how it is made, how it says "alive", and how it is swept.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use nearwire_shm::fork::PrivateFd;
use nearwire_shm::socket::Socket;
use nearwire_shm::sys::random_bytes_of_exec;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::sys::stat::{FileStat, Mode, SFlag, fstat, mknod, stat};
use nix::unistd::unlink;
use uuid::Uuid;

use super::{Rendezvous, failed, list_or_skip, open_entry, unless_missing};
use crate::Result;
use crate::types::reference::{Incarnation, ProcessId};

/// A text that all copies of this library in one running program make alike, and that no other program makes.
///
/// A program cannot see its own POSIX locks, and frees them by closing any descriptor of their file. So it knows its
/// own process folders by this text, and leaves their lock files shut.
pub(super) fn this_program() -> io::Result<PathBuf> {
    // The random bytes change with an `exec`, and the rest with a `fork`.
    let status = fs::read("/proc/self/stat")?;
    let after_name = status.rsplit(|&byte| byte == b')').next().unwrap_or_default();
    let start_time = after_name.split(|&byte| byte == b' ').nth(20).unwrap_or_default();
    let namespace = unless_missing(fs::read_link("/proc/self/ns/pid"))?.unwrap_or_default();
    let facts = [&std::process::id().to_ne_bytes(), namespace.as_os_str().as_bytes(), start_time];
    let hash = Uuid::new_v5(&Uuid::from_bytes(random_bytes_of_exec()), &facts.concat());
    Ok(hash.simple().to_string().into())
}

/// How often a join starts over because a sweeper took its folder before it was locked.
const JOIN_ATTEMPTS: usize = 1000;

/// More than a PID and a host's name take.
const MAX_HOST_FILE_BYTES: u64 = 1024;

/// This process's folder in the rendezvous, with the lock that says that the process lives.
#[derive(Debug)]
pub(crate) struct Registration {
    folder: PathBuf,
    lock: PrivateFd,
}

impl Registration {
    /// Whether others still find this process, and see that it lives.
    pub(crate) fn is_intact(&self) -> bool {
        let Ok(file) = self.lock.get() else {
            return false;
        };
        let file_id = |status: FileStat| (status.st_dev, status.st_ino);
        stat(&self.folder.join("lock")).map(file_id) == fstat(file).map(file_id)
            && self.folder.join("socket").exists()
            && self.folder.join("program").is_symlink()
            // The program may have freed the lock by opening and closing its file, as in copying the folder.
            && lock(file).is_ok()
    }
}

impl Rendezvous {
    /// Makes the folder for `id`, in place of what is left of an earlier one, and its listening socket.
    /// `whereabouts` are the PID and the host to show, if the process is on another host.
    pub(crate) fn register(
        &self,
        id: ProcessId,
        whereabouts: Option<&(u32, String)>,
    ) -> Result<(Registration, Socket)> {
        self.restore()?;
        let folder = self.process_folder(id);
        self.discard(&folder);
        let mut attempts = 0;
        loop {
            let joining = self.path.join(format!("joining.{}.{attempts}", id.simple()));
            attempts += 1;
            match self.prepare_and_rename(&joining, &folder, whereabouts) {
                Ok((lock, listener)) => return Ok((Registration { folder, lock }, listener)),
                Err(error)
                    if error.kind() == io::ErrorKind::NotFound && attempts < JOIN_ATTEMPTS =>
                {
                    self.discard(&joining);
                    self.restore()?;
                }
                Err(error) => {
                    self.discard(&joining);
                    return Err(failed(&self.path, error));
                }
            }
        }
    }

    /// Fills the folder `joining`, and renames it to `folder`. Gives the locked file and the listening socket.
    fn prepare_and_rename(
        &self,
        joining: &Path,
        folder: &Path,
        whereabouts: Option<&(u32, String)>,
    ) -> io::Result<(PrivateFd, Socket)> {
        self.create_folder(joining)?;
        symlink(&self.program, joining.join("program"))?;
        let file = PrivateFd::open(|| self.create_file(&joining.join("lock")))?;
        lock(file.get()?)?;
        if let Some((pid, host)) = whereabouts {
            self.write_new_file(&joining.join("host"), format!("{pid} {host}").as_bytes())?;
        }
        let listener = with_socket_path(joining, Socket::listen)?;
        self.share(&joining.join("socket"), 0o600)?;
        fs::rename(joining, folder)?;
        Ok((file, listener))
    }

    /// Gives this process's folder the sharing that the rendezvous has now. What is missing is made anew later.
    pub(crate) fn share_process(&self, id: ProcessId) {
        for (file, mode) in [("lock", 0o600), ("socket", 0o600), ("host", 0o600), ("", 0o700)] {
            let _ = self.share(&self.process_folder(id).join(file), mode);
        }
    }

    /// Removes this process's folder.
    pub(crate) fn deregister(&self, id: ProcessId) {
        if self.check().is_ok() {
            // Names are left only if their workers could not release them.
            self.sweep_names(id);
            self.discard(&self.process_folder(id));
        }
        self.leave_generation();
    }

    /// Connects to a process. Gives nothing if it cannot take a connection just now, or is gone.
    pub(crate) fn connect(&self, id: ProcessId) -> Result<Option<Socket>> {
        use io::ErrorKind::{ConnectionRefused, NotFound, WouldBlock};
        self.check()?;
        let folder = self.process_folder(id);
        match with_socket_path(&folder, Socket::connect) {
            Err(error) if matches!(error.kind(), ConnectionRefused | NotFound | WouldBlock) => {
                Ok(None)
            }
            other => other.map(Some).map_err(|error| failed(&folder, error)),
        }
    }

    /// Whether the kernel says that the process lives, even if its folder has been deleted.
    pub(crate) fn is_alive(&self, id: ProcessId) -> Result<bool> {
        if self.is_registered(id)? {
            return Ok(true);
        }
        // The liveness lock can outlast a killed process's sockets for a moment, so it counts only while the file that
        // tells sooner is missing. The last look finds a process that has just come back.
        let has_file = || self.process_folder(id).join("lock").exists();
        Ok(self.holds_liveness_lock(id) && (!has_file() || self.is_registered(id)?))
    }

    /// Whether the process has its folder, and holds the lock there.
    pub(crate) fn is_registered(&self, id: ProcessId) -> Result<bool> {
        let folder = self.process_folder(id);
        self.is_held(&folder).map_err(|error| failed(&folder, error))
    }

    fn is_held(&self, folder: &Path) -> io::Result<bool> {
        self.locker(folder).map(|pid| pid.is_some())
    }

    /// The PID that holds the lock in a process's folder, if any does. The PID is zero if it is in a namespace out of
    /// sight.
    fn locker(&self, folder: &Path) -> io::Result<Option<u32>> {
        if fs::read_link(folder.join("program")).is_ok_and(|program| program == self.program) {
            return Ok(Some(std::process::id()));
        }
        let Some(file) = unless_missing(open_entry(&folder.join("lock")))? else {
            return Ok(None);
        };
        let mut probe = WHOLE_FILE;
        fcntl(&file, FcntlArg::F_GETLK(&mut probe))?;
        Ok((i32::from(probe.l_type) != libc::F_UNLCK).then_some(probe.l_pid.max(0).cast_unsigned()))
    }

    /// The processes that live.
    pub(crate) fn processes(&self) -> Result<Vec<ProcessId>> {
        let mut alive = Vec::new();
        for id in self.keys("process.")? {
            if self.is_alive(id)? {
                alive.push(id);
            }
        }
        Ok(alive)
    }

    /// Whether the process's folder says that it is on another host.
    pub(crate) fn is_remote(&self, id: ProcessId) -> bool {
        self.process_folder(id).join("host").exists()
    }

    /// Puts up or takes down the sign that a worker, or else the whole process, takes no new link.
    pub(crate) fn set_full(&self, id: ProcessId, worker: Option<u64>, is_full: bool) {
        let sign = self.sign(id, worker);
        // This needs no descriptor. A sign that cannot be made now is tried again at the next tick.
        let _ =
            if is_full { mknod(&sign, SFlag::S_IFREG, Mode::S_IRUSR, 0) } else { unlink(&sign) };
    }

    /// Whether a sign says that this worker takes no new link.
    pub(crate) fn is_full(&self, Incarnation { process, worker }: Incarnation) -> bool {
        self.sign(process, Some(worker)).exists() || self.sign(process, None).exists()
    }

    fn sign(&self, id: ProcessId, worker: Option<u64>) -> PathBuf {
        let name = worker.map_or("full".into(), |worker| format!("full.{worker}"));
        self.process_folder(id).join(name)
    }

    /// The process's host, unless that is this one, and its PID there.
    pub(crate) fn whereabouts(&self, id: ProcessId) -> (Option<String>, Option<u32>) {
        let folder = self.process_folder(id);
        let mut text = String::new();
        if let Ok(file) = open_entry(&folder.join("host")) {
            let _ = file.take(MAX_HOST_FILE_BYTES).read_to_string(&mut text);
        }
        let (host, pid) = match text.split_once(' ') {
            Some((pid, host)) => (Some(host.into()), pid.parse().ok()),
            None => (None, self.locker(&folder).ok().flatten()),
        };
        (host, pid.filter(|&pid| pid != 0))
    }

    /// Removes what dead processes left. What cannot be removed now is left to the next sweep.
    pub(crate) fn sweep(&self) {
        for entry in list_or_skip(&self.path) {
            let name = entry.file_name();
            let mut parts = name.to_str().unwrap_or_default().split('.');
            let (Some(kind), Some(Ok(id))) = (parts.next(), parts.next().map(str::parse)) else {
                continue;
            };
            let is_dead = || self.is_held(&entry.path()).is_ok_and(|held| !held);
            match kind {
                "process" if is_dead() => {
                    self.sweep_names(id);
                    self.sweep_postings(id);
                    self.discard(&entry.path());
                }
                "joining" if is_dead() => self.discard(&entry.path()),
                "dead" => {
                    let _ = fs::remove_dir_all(entry.path());
                }
                _ => {}
            }
        }
    }

    /// Removes a folder. It is renamed first, so that a process that is joining either completes its folder
    /// or finds it wholly gone.
    fn discard(&self, folder: &Path) {
        let dead = self.path.join(format!("dead.{}", Uuid::new_v4().simple()));
        if fs::rename(folder, &dead).is_ok() {
            let _ = fs::remove_dir_all(dead);
        }
    }

    pub(super) fn process_folder(&self, id: ProcessId) -> PathBuf {
        self.path.join(format!("process.{}", id.simple()))
    }
}

/// Reaches the socket through a descriptor of its folder, whose path may not fit `sun_path`.
fn with_socket_path(folder: &Path, open: fn(&Path) -> io::Result<Socket>) -> io::Result<Socket> {
    let folder =
        File::options().read(true).custom_flags(libc::O_PATH | libc::O_DIRECTORY).open(folder)?;
    open(Path::new(&format!("/proc/thread-self/fd/{}/socket", folder.as_raw_fd())))
}

const WHOLE_FILE: libc::flock = libc::flock {
    l_type: libc::F_WRLCK as _,
    l_whence: libc::SEEK_SET as _,
    l_start: 0,
    l_len: 0,
    l_pid: 0,
};

fn lock(file: impl AsFd) -> io::Result<()> {
    fcntl(file, FcntlArg::F_SETLK(&WHOLE_FILE))?;
    Ok(())
}
