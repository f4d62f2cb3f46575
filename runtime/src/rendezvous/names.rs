//! Claiming, finding and releasing names, with no lock.
//!
//! A rename onto a folder succeeds only if that folder is missing or empty, so of all who race for
//! a name one wins. A dead holder's file is named for its incarnation, so however late someone
//! unlinks it, they cannot hit the successor.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use nearwire_shm::sys::exchange_files;
use uuid::Uuid;

use super::{
    Rendezvous, Subject, failed, list, list_or_skip, open_entry, refused, touch, unless_missing,
};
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
            // Each file is removed by its path, because this must work with no descriptor to spare.
            let _ = fs::remove_file(prepared.join(incarnation.to_string()));
            let _ = fs::remove_dir(prepared);
            let _ = fs::remove_file(self.marker(name_key(address), incarnation));
        }
        claimed
    }

    fn prepare_claim(
        &self,
        prepared: &Path,
        address: &Address,
        holder: &Reference,
    ) -> io::Result<()> {
        self.write_marker(address, holder.incarnation())?;
        self.create_folder(prepared)?;
        let entry = prepared.join(holder.incarnation().to_string());
        self.write_new_file(&entry, holder.to_string().as_bytes())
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
                    return Err(self.name_taken(address));
                }
                unless_missing(fs::remove_file(&entry)).map_err(|error| failed(&entry, error))?;
            }
        }
        Err(refused(&folder, "it holds files that are not nearwire's: remove them"))
    }

    /// Restores what was deleted of a claim. Returns false if another worker has the name now.
    pub(crate) fn reclaim(&self, address: &Address, holder: &Reference) -> Result<bool> {
        let claimed = if self.holds(address, holder.incarnation()) {
            self.write_marker(address, holder.incarnation())
                .map_err(|error| failed(&self.path, error))
        } else {
            self.claim(address, holder)
        };
        match claimed {
            Err(Error::NameTaken { .. }) => Ok(false),
            other => other.map(|()| true),
        }
    }

    /// Marks in the holder's process folder that it may hold the name, for whoever sweeps up after the process.
    fn write_marker(&self, address: &Address, holder: Incarnation) -> io::Result<()> {
        self.note_own(Subject::Name(address));
        fs::write(self.marker(name_key(address), holder), [])
    }

    /// Whether the entry of `holder` is still there.
    pub(crate) fn holds(&self, address: &Address, holder: Incarnation) -> bool {
        self.name_folder(name_key(address)).join(holder.to_string()).exists()
    }

    /// Gives the entry of `holder`, if that is still there, the sharing that the rendezvous has now.
    pub(crate) fn share_name(&self, address: &Address, holder: Incarnation) {
        let folder = self.name_folder(name_key(address));
        if self.share(&folder.join(holder.to_string()), 0o600).is_ok() {
            let _ = self.share(&folder, 0o700);
        }
    }

    /// Removes the entry of `holder`, and no other.
    pub(crate) fn release(&self, address: &Address, holder: Incarnation) {
        self.remove_entry(name_key(address), holder);
    }

    fn remove_entry(&self, key: Uuid, holder: Incarnation) {
        let folder = self.name_folder(key);
        let _ = fs::remove_file(folder.join(holder.to_string()));
        // Fails, as it should, once a successor is in.
        let _ = fs::remove_dir(folder);
        let _ = fs::remove_file(self.marker(key, holder));
    }

    /// Removes the names of a dead process.
    pub(super) fn sweep_names(&self, process: ProcessId) {
        for marker in list_or_skip(&self.process_folder(process)) {
            if let Some((key, worker)) =
                marker.file_name().to_str().and_then(|name| name.split_once('.'))
                && let (Ok(key), Ok(worker)) = (key.parse(), worker.parse())
            {
                self.remove_entry(key, Incarnation { process, worker });
            }
        }
    }

    /// Writes the marker which says that `holder` may be given its entry by a [`switch`](Self::switch).
    pub(crate) fn expect(&self, holder: &Reference) -> Result<()> {
        self.write_marker(&holder.entry_name(), holder.incarnation())
            .map_err(|error| failed(&self.path, error))
    }

    /// Whether the marker from [`expect`](Self::expect) is there. A copy that ends before the switch removes it.
    pub(crate) fn is_expected(&self, holder: &Reference) -> bool {
        self.marker(name_key(&holder.entry_name()), holder.incarnation()).exists()
    }

    /// Gives an entry to another incarnation. The one step that commits this is the rename of the entry's
    /// file, which holds both references by then.
    pub(crate) fn switch(&self, old: &Reference, new: &Reference) -> Result<()> {
        let key = name_key(&old.entry_name());
        let folder = self.name_folder(key);
        let Incarnation { process, worker } = old.incarnation();
        let prepared = self.process_folder(process).join(format!("switch.{worker}"));
        let entry = folder.join(old.incarnation().to_string());
        let switched = self
            .rewrite_entry(&entry, &prepared, &format!("{old}\0{new}"))
            .and_then(|()| fs::rename(&entry, folder.join(new.incarnation().to_string())));
        let _ = fs::remove_file(prepared);
        if switched.is_ok() {
            let _ = fs::remove_file(self.marker(key, old.incarnation()));
            touch(&folder);
        }
        switched.map_err(|error| failed(&entry, error))
    }

    /// Replaces an entry's text in one step. The old text is left in the file `prepared`.
    fn rewrite_entry(&self, entry: &Path, prepared: &Path, text: &str) -> io::Result<()> {
        self.write_new_file(prepared, text.as_bytes())?;
        // An exchange fails if the entry has gone, where a rename would bring it back.
        exchange_files(prepared, entry)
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
        let mut last_tried = None;
        // An entry that goes while it is read may have been switched, so look again until the holder repeats.
        while let Some((holder, entry)) = holder(&self.name_folder(key))?
            && last_tried != Some(holder)
        {
            last_tried = Some(holder);
            if self.is_alive(holder.process)?
                && let Some(text) =
                    unless_missing(read_entry(&entry)).map_err(|error| failed(&entry, error))?
            {
                return parse_entry(&entry, &text, holder, key).map(Some);
            }
        }
        Ok(None)
    }

    pub(crate) fn name_taken(&self, address: &Address) -> Error {
        Error::NameTaken { address: address.clone(), rendezvous: self.path().into() }
    }

    pub(crate) fn not_found(&self, address: Address) -> Error {
        Error::NotFound { address, rendezvous: self.path().into() }
    }

    fn name_folder(&self, key: Uuid) -> PathBuf {
        self.path.join(format!("name.{}", key.simple()))
    }

    pub(super) fn marker(&self, key: Uuid, holder: Incarnation) -> PathBuf {
        self.process_folder(holder.process).join(format!("{}.{}", key.simple(), holder.worker))
    }
}

/// The hash that stands for an address in file names.
pub(crate) fn name_key(address: &Address) -> Uuid {
    Uuid::new_v5(&Uuid::nil(), address.as_str().as_bytes())
}

/// The incarnation in a name's folder, live or dead, with its file.
fn holder(folder: &Path) -> Result<Option<(Incarnation, PathBuf)>> {
    let parse = |entry: fs::DirEntry| {
        Some((Incarnation::parse(entry.file_name().to_str()?)?, entry.path()))
    };
    Ok(list(folder)?.find_map(parse))
}

/// Picks the holder's reference out of an entry's text, which has two references after a switch.
fn parse_entry(entry: &Path, text: &str, holder: Incarnation, key: Uuid) -> Result<Reference> {
    for found in text.split('\0').map(str::parse::<Reference>) {
        match found {
            Ok(found) if found.incarnation() == holder && name_key(&found.entry_name()) == key => {
                return Ok(found);
            }
            Err(error @ Error::Version { .. }) => return Err(error),
            _ => {}
        }
    }
    Err(refused(entry, "the entry for that name is damaged: restart its worker"))
}

fn read_entry(path: &Path) -> io::Result<String> {
    let mut text = String::with_capacity(MAX_ENTRY_BYTES as usize);
    open_entry(path)?.take(MAX_ENTRY_BYTES).read_to_string(&mut text)?;
    Ok(text)
}
