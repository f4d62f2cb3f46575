//! Claiming, finding and releasing names, with no lock.
//!
//! A rename onto a folder succeeds only if that folder is missing or empty, so of all who race for
//! a name one wins. A dead holder's file is named for its incarnation, so however late someone
//! unlinks it, they cannot hit the successor.

use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use uuid::Uuid;

use super::{Rendezvous, failed, open_entry, refused, touch, unless_missing};
use crate::types::reference::{Incarnation, ProcessId};
use crate::{Address, Error, Reference, Result};

/// More than the longest reference.
const MAX_ENTRY_BYTES: u64 = 4096;

/// Each attempt after the first follows the end of a holder, so only a fault uses them up.
const CLAIM_ATTEMPTS: usize = 1000;

impl Rendezvous {
    /// Makes `holder` the holder of `address`, unless a live worker is.
    pub(crate) fn claim(&self, address: &Address, holder: &Reference) -> Result<()> {
        let incarnation = holder.incarnation();
        let prepared =
            self.process_folder(incarnation.process).join(format!("claim.{}", incarnation.worker));
        let claimed = self
            .prepare_claim(&prepared, address, holder)
            .map_err(|error| failed(&prepared, error))
            .and_then(|()| self.rename_onto_name(&prepared, address));
        if claimed.is_err() {
            // By name, because this must work with no descriptor to spare.
            let _ = fs::remove_file(prepared.join(incarnation.to_string()));
            let _ = fs::remove_dir(prepared);
            let _ = fs::remove_file(self.note(name_key(address), incarnation));
        }
        claimed
    }

    fn prepare_claim(
        &self,
        prepared: &Path,
        address: &Address,
        holder: &Reference,
    ) -> io::Result<()> {
        self.write_note(address, holder.incarnation())?;
        self.create_folder(prepared)?;
        let mut entry = self.create_file(&prepared.join(holder.incarnation().to_string()))?;
        entry.write_all(holder.to_string().as_bytes())
    }

    fn rename_onto_name(&self, prepared: &Path, address: &Address) -> Result<()> {
        use io::ErrorKind::{AlreadyExists, DirectoryNotEmpty};
        let folder = self.name_folder(name_key(address));
        for _ in 0..CLAIM_ATTEMPTS {
            match fs::rename(prepared, &folder) {
                Err(error) if matches!(error.kind(), DirectoryNotEmpty | AlreadyExists) => {}
                other => return other.map_err(|error| failed(&folder, error)),
            }
            if let Some((holder, entry)) = holder(&folder)? {
                if self.is_alive(holder.process)? {
                    return Err(Error::NameTaken {
                        address: address.clone(),
                        rendezvous: self.path().into(),
                    });
                }
                unless_missing(fs::remove_file(&entry)).map_err(|error| failed(&entry, error))?;
            }
        }
        Err(refused(&folder, "it holds files that are not nearwire's: remove them"))
    }

    /// Restores what was deleted of a claim. Returns false if another worker has the name now.
    pub(crate) fn reclaim(&self, address: &Address, holder: &Reference) -> Result<bool> {
        let claimed = match self.holds(address, holder.incarnation()) {
            true => self
                .write_note(address, holder.incarnation())
                .map_err(|error| failed(&self.path, error)),
            false => self.claim(address, holder),
        };
        match claimed {
            Err(Error::NameTaken { .. }) => Ok(false),
            other => other.map(|()| true),
        }
    }

    /// Notes in the process's folder that it may hold the name, for whoever sweeps up after it.
    fn write_note(&self, address: &Address, holder: Incarnation) -> io::Result<()> {
        fs::write(self.note(name_key(address), holder), [])
    }

    /// Whether the entry of `holder` is still there.
    pub(crate) fn holds(&self, address: &Address, holder: Incarnation) -> bool {
        self.name_folder(name_key(address)).join(holder.to_string()).exists()
    }

    /// Shares the entry of `holder` as the rendezvous now is, if it is still there.
    pub(crate) fn share_name(&self, address: &Address, holder: Incarnation) {
        let folder = self.name_folder(name_key(address));
        let _ = (self.share(&folder.join(holder.to_string()), 0o600))
            .and_then(|()| self.share(&folder, 0o700));
    }

    /// Removes the entry of `holder`, and no other.
    pub(crate) fn release(&self, address: &Address, holder: Incarnation) {
        self.remove_entry(name_key(address), holder);
    }

    fn remove_entry(&self, hash: Uuid, holder: Incarnation) {
        let folder = self.name_folder(hash);
        let _ = fs::remove_file(folder.join(holder.to_string()));
        // Fails, as it should, once a successor is in.
        let _ = fs::remove_dir(folder);
        let _ = fs::remove_file(self.note(hash, holder));
    }

    /// Removes the names of a dead process.
    pub(super) fn sweep_names(&self, process: ProcessId) {
        for note in fs::read_dir(self.process_folder(process)).into_iter().flatten().flatten() {
            if let Some((hash, worker)) =
                note.file_name().to_str().and_then(|name| name.split_once('.'))
                && let (Ok(hash), Ok(worker)) = (hash.parse(), worker.parse())
            {
                self.remove_entry(hash, Incarnation { process, worker });
            }
        }
    }

    /// Notes that `holder` may be given its entry by a [`switch`](Self::switch).
    pub(crate) fn expect(&self, holder: &Reference) -> Result<()> {
        self.write_note(&holder.entry_name(), holder.incarnation())
            .map_err(|error| failed(&self.path, error))
    }

    /// Whether that note is there. A copy takes it back when it goes.
    pub(crate) fn is_expected(&self, holder: &Reference) -> bool {
        self.note(name_key(&holder.entry_name()), holder.incarnation()).exists()
    }

    /// Gives an entry to another incarnation, in one step: the rename of its file. That holds both
    /// references by then.
    pub(crate) fn switch(&self, old: &Reference, new: &Reference) -> Result<()> {
        let (hash, Incarnation { process, worker }) =
            (name_key(&old.entry_name()), old.incarnation());
        let prepared = self.process_folder(process).join(format!("switch.{worker}"));
        let [from, to] =
            [old, new].map(|each| self.name_folder(hash).join(each.incarnation().to_string()));
        let switched = (self
            .create_file(&prepared)
            .and_then(|mut file| write!(file, "{old}\0{new}")))
        // An exchange fails if the holder has gone, where a rename would bring it back.
        .and_then(|()| {
            Ok(renameat2(AT_FDCWD, &prepared, AT_FDCWD, &from, RenameFlags::RENAME_EXCHANGE)?)
        })
        .and_then(|()| fs::rename(&from, to));
        let _ = fs::remove_file(prepared);
        if switched.is_ok() {
            let _ = fs::remove_file(self.note(hash, old.incarnation()));
            touch(&self.name_folder(hash));
        }
        switched.map_err(|error| failed(&from, error))
    }

    /// The live holder of `address`.
    pub(crate) fn find(&self, address: &Address) -> Result<Reference> {
        self.find_by_key(name_key(address))?.ok_or_else(|| self.not_found(address.clone()))
    }

    pub(crate) fn name_keys(&self) -> Result<Vec<Uuid>> {
        self.keys("name.")
    }

    /// The live holder of the address with this [`name_key`].
    pub(crate) fn find_by_key(&self, key: Uuid) -> Result<Option<Reference>> {
        self.check()?;
        let mut missed = None;
        // An entry that goes while it is read may have been switched.
        while let Some((holder, entry)) = holder(&self.name_folder(key))?
            && missed.replace(holder) != Some(holder)
        {
            let text = match self.is_alive(holder.process)? {
                true => {
                    unless_missing(read_entry(&entry)).map_err(|error| failed(&entry, error))?
                }
                false => None,
            };
            let Some(text) = text else {
                continue;
            };
            for found in text.split('\0').map(str::parse::<Reference>) {
                match found {
                    Ok(found)
                        if found.incarnation() == holder
                            && name_key(&found.entry_name()) == key =>
                    {
                        return Ok(Some(found));
                    }
                    Err(error @ Error::Version { .. }) => return Err(error),
                    _ => {}
                }
            }
            return Err(refused(&entry, "the entry for that name is damaged: restart its worker"));
        }
        Ok(None)
    }

    pub(crate) fn not_found(&self, address: Address) -> Error {
        Error::NotFound { address, rendezvous: self.path().into() }
    }

    fn name_folder(&self, hash: Uuid) -> PathBuf {
        self.path.join(format!("name.{}", hash.simple()))
    }

    fn note(&self, hash: Uuid, holder: Incarnation) -> PathBuf {
        self.process_folder(holder.process).join(format!("{}.{}", hash.simple(), holder.worker))
    }
}

pub(crate) fn name_key(address: &Address) -> Uuid {
    Uuid::new_v5(&Uuid::nil(), address.as_str().as_bytes())
}

/// The incarnation in a name's folder, live or dead, with its file.
fn holder(folder: &Path) -> Result<Option<(Incarnation, PathBuf)>> {
    let entries = unless_missing(fs::read_dir(folder)).map_err(|error| failed(folder, error))?;
    Ok(entries
        .into_iter()
        .flatten()
        .flatten()
        .find_map(|entry| Some((Incarnation::parse(entry.file_name().to_str()?)?, entry.path()))))
}

fn read_entry(path: &Path) -> io::Result<String> {
    let mut text = String::with_capacity(MAX_ENTRY_BYTES as usize);
    open_entry(path)?.take(MAX_ENTRY_BYTES).read_to_string(&mut text)?;
    Ok(text)
}
