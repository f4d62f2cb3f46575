//! A disk in memory that can lose power, fail a sync and fill up.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::disk::{Disk, File, SyncUnderWay};
use super::error::StoreError;

/// A sector reaches the disk whole or not at all.
const SECTOR_BYTES: usize = 512;

#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<Mutex<Machine>>);

#[derive(Default)]
pub struct Machine {
    inodes: Vec<Inode>,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    unsynced_names: Vec<NameChange>,
    /// How many more changes and syncs succeed before the process stops. All fail from then on.
    pub steps_left: Option<u64>,
    /// How many more syncs succeed before one fails.
    pub syncs_left: Option<u64>,
    /// How many more reads there are before the cache drops the sectors that a failed sync has left in it.
    pub reads_left: Option<u64>,
    /// How much has been read so far.
    pub read_bytes: usize,
    pub capacity_bytes: Option<usize>,
    /// Whether a full disk refuses to overwrite as well.
    pub copies_on_write: bool,
    /// Stands for a store that does not sync the files whose names end so. The folder's name is `/`.
    pub skips_syncs_of: Option<&'static str>,
}

#[derive(Default)]
struct Inode {
    cached: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<FileChange>,
    /// The offsets of the sectors that are only in the cache, and that no sync will write.
    abandoned: BTreeSet<usize>,
}

enum FileChange {
    Sector { offset: usize, bytes: Vec<u8> },
    Size(usize),
}

/// A creation, a removal, or both at once.
struct NameChange {
    removed: Option<String>,
    added: Option<(String, usize)>,
}

impl NameChange {
    fn apply(&self, names: &mut BTreeMap<String, usize>) {
        names.retain(|name, _| Some(name) != self.removed.as_ref());
        names.extend(self.added.clone());
    }
}

fn overwrite(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    file.resize(file.len().max(offset), 0);
    let (over, beyond) = bytes.split_at(bytes.len().min(file.len() - offset));
    file[offset..offset + over.len()].copy_from_slice(over);
    file.extend_from_slice(beyond);
}

impl Inode {
    /// Takes the chosen changes to the disk, and forgets the others.
    fn flush(&mut self, mut is_kept: impl FnMut() -> bool) {
        for change in self.unsynced.drain(..).filter(|_| is_kept()) {
            match change {
                FileChange::Sector { offset, bytes } => overwrite(&mut self.synced, offset, &bytes),
                FileChange::Size(size_bytes) => self.synced.resize(size_bytes, 0),
            }
        }
    }

    /// Has each abandoned sector show what the disk holds.
    fn drop_abandoned(&mut self) {
        for sector in std::mem::take(&mut self.abandoned) {
            for index in sector..self.cached.len().min(sector + SECTOR_BYTES) {
                self.cached[index] = self.synced.get(index).copied().unwrap_or(0);
            }
        }
    }
}

impl Machine {
    pub fn drop_abandoned(&mut self) {
        for inode in &mut self.inodes {
            inode.drop_abandoned();
        }
    }

    fn step(&mut self) -> io::Result<()> {
        match &mut self.steps_left {
            Some(0) => return Err(io::Error::other("the process has stopped")),
            Some(left) => *left -= 1,
            None => {}
        }
        Ok(())
    }

    fn sync_fails(&mut self) -> bool {
        let fails = self.syncs_left == Some(0);
        self.syncs_left = self.syncs_left.and_then(|left| left.checked_sub(1));
        fails
    }

    fn change_names(&mut self, change: NameChange) -> io::Result<()> {
        self.step()?;
        change.apply(&mut self.names);
        self.unsynced_names.push(change);
        Ok(())
    }

    fn find(&self, name: &str) -> io::Result<usize> {
        self.names.get(name).copied().ok_or(ErrorKind::NotFound.into())
    }

    pub fn used_bytes(&self) -> usize {
        self.names.values().map(|&inode| self.inodes[inode].cached.len()).sum()
    }

    /// Keeps the chosen ones of all that is not synced, so that a later change may last where an earlier one is lost.
    pub fn cut_power(&mut self, mut is_kept: impl FnMut() -> bool) {
        for change in self.unsynced_names.drain(..).filter(|_| is_kept()) {
            change.apply(&mut self.synced_names);
        }
        self.names = self.synced_names.clone();
        for inode in &mut self.inodes {
            inode.flush(&mut is_kept);
            inode.cached = inode.synced.clone();
            inode.abandoned.clear();
        }
    }
}

impl SimulatedDisk {
    pub fn holding<'a>(files: impl IntoIterator<Item = (&'a String, &'a Vec<u8>)>) -> Self {
        let disk = Self::default();
        for (name, bytes) in files {
            disk.open_to_write(name)
                .and_then(|file| file.write(0, bytes))
                .expect("nothing fails yet");
        }
        disk
    }

    pub fn contents(&self) -> BTreeMap<String, Vec<u8>> {
        let machine = self.machine();
        machine
            .names
            .iter()
            .map(|(name, &inode)| (name.clone(), machine.inodes[inode].cached.clone()))
            .collect()
    }

    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.0.lock()
    }
}

impl Disk for SimulatedDisk {
    fn path(&self) -> &Path {
        Path::new("simulated")
    }

    fn lock(&self) -> Result<Box<dyn Send>, StoreError> {
        Ok(Box::new(()))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.machine().names.keys().cloned().collect())
    }

    fn has(&self, name: &str) -> io::Result<bool> {
        Ok(self.machine().find(name).is_ok())
    }

    fn size(&self, name: &str) -> io::Result<u64> {
        self.open_to_read(name)?.size()
    }

    fn open_to_read(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(SimulatedFile { disk: self.clone(), inode: self.machine().find(name)? }))
    }

    fn open_to_write(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let mut machine = self.machine();
        if machine.find(name).is_err() {
            let added = Some((name.to_owned(), machine.inodes.len()));
            machine.inodes.push(Inode::default());
            machine.change_names(NameChange { removed: None, added })?;
        }
        drop(machine);
        self.open_to_read(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut machine = self.machine();
        let added = Some((to.to_owned(), machine.find(from)?));
        machine.change_names(NameChange { removed: Some(from.to_owned()), added })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.machine().change_names(NameChange { removed: Some(name.to_owned()), added: None })
    }

    fn sync(&self) -> io::Result<()> {
        let mut machine = self.machine();
        machine.step()?;
        if machine.sync_fails() {
            return Err(io::Error::other("the folder's sync failed"));
        }
        if machine.skips_syncs_of != Some("/") {
            machine.synced_names = machine.names.clone();
            machine.unsynced_names.clear();
        }
        Ok(())
    }
}

struct SimulatedFile {
    disk: SimulatedDisk,
    inode: usize,
}

impl File for SimulatedFile {
    fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<usize> {
        let mut machine = self.disk.machine();
        if machine.reads_left == Some(0) {
            machine.drop_abandoned();
        }
        machine.reads_left = machine.reads_left.and_then(|left| left.checked_sub(1));
        let rest = machine.inodes[self.inode].cached.get(offset as usize..).unwrap_or_default();
        let count = rest.len().min(bytes.len());
        bytes[..count].copy_from_slice(&rest[..count]);
        machine.read_bytes += count;
        Ok(count)
    }

    fn write(&self, offset: u64, mut bytes: &[u8]) -> io::Result<()> {
        let mut machine = self.disk.machine();
        let mut offset = offset as usize;
        while !bytes.is_empty() {
            // Each sector is a step, so that a process can stop in the middle of a write.
            machine.step()?;
            let (part, rest) =
                bytes.split_at(bytes.len().min(SECTOR_BYTES - offset % SECTOR_BYTES));
            let end = offset + part.len();
            let growth_bytes = end.saturating_sub(machine.inodes[self.inode].cached.len());
            let needed_bytes = if machine.copies_on_write { part.len() } else { growth_bytes };
            let is_past = |capacity_bytes| machine.used_bytes() + needed_bytes > capacity_bytes;
            if needed_bytes > 0 && machine.capacity_bytes.is_some_and(is_past) {
                return Err(ErrorKind::StorageFull.into());
            }
            let inode = &mut machine.inodes[self.inode];
            overwrite(&mut inode.cached, offset, part);
            let sector = offset - offset % SECTOR_BYTES;
            let whole =
                inode.cached[sector..inode.cached.len().min(sector + SECTOR_BYTES)].to_vec();
            inode.unsynced.push(FileChange::Sector { offset: sector, bytes: whole });
            inode.abandoned.remove(&sector);
            (offset, bytes) = (end, rest);
        }
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.machine().inodes[self.inode].cached.len() as u64)
    }

    fn truncate(&self, size_bytes: u64) -> io::Result<()> {
        let mut machine = self.disk.machine();
        machine.step()?;
        let inode = &mut machine.inodes[self.inode];
        inode.cached.resize(size_bytes as usize, 0);
        inode.unsynced.push(FileChange::Size(size_bytes as usize));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut machine = self.disk.machine();
        machine.step()?;
        if machine.sync_fails() {
            // As in Linux, the cache goes on showing the sectors, and no later sync writes them.
            let inode = &mut machine.inodes[self.inode];
            for change in std::mem::take(&mut inode.unsynced) {
                match change {
                    FileChange::Sector { offset, .. } => _ = inode.abandoned.insert(offset),
                    FileChange::Size(_) => inode.unsynced.push(change),
                }
            }
            return Err(io::Error::other("the file's sync failed"));
        }
        let name = machine.names.iter().find(|(_, inode)| **inode == self.inode);
        if !name.zip(machine.skips_syncs_of).is_some_and(|((name, _), end)| name.ends_with(end)) {
            machine.inodes[self.inode].flush(|| true);
        }
        Ok(())
    }

    /// It syncs at once, so that it covers none of the later writes.
    fn begin_sync(self: Arc<Self>) -> SyncUnderWay {
        let outcome = self.sync();
        Box::new(|| outcome)
    }
}
