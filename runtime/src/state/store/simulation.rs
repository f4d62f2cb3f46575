//! A store on a disk that loses power at every step, while syncs fail, the disk fills up and the broker is killed. A seed
//! replays a run.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use redb::{BackendError, Builder, Database, StorageBackend};

use super::Store;
use super::disk::Disk;
use super::tests::{describe, restore, setting, write};
use crate::actor::Outcome;
use crate::state::replica::Replica;
use crate::state::simulation::seeds;
use crate::state::write::{Kind, Value};
use crate::{PayloadType, Pool};

/// A sector reaches the disk whole or not at all.
const SECTOR_BYTES: usize = 512;

const COMMITS: usize = 10;

/// A step that the simulation can leave out, to show that it would notice.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Omission {
    FileSync,
    NameSync,
    Reload,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// The next sync fails.
    FailedSync,
    /// Each write fails, after a part.
    FullDisk,
    /// Each step fails, so the process does nothing more.
    Kill,
}

/// What the disk holds of the store's one file.
#[derive(Clone, Default)]
struct Image {
    bytes: Vec<u8>,
    has_final_name: bool,
}

struct Machine {
    rng: Rng,
    synced: Image,
    /// What reads give.
    cached: Image,
    /// The sectors that the next sync writes.
    dirty: BTreeSet<usize>,
    omission: Option<Omission>,
    /// A fault, and how many steps come before it.
    fault: Option<(Fault, usize)>,
    /// What a power cut would have left at each step.
    cuts: Vec<Image>,
}

impl Machine {
    /// Notes what a power cut would leave now, and gives the fault that stands.
    fn step(&mut self) -> io::Result<Option<Fault>> {
        self.cut_power();
        match &mut self.fault {
            Some((Fault::Kill, 0)) => Err(io::Error::other("the process has been killed")),
            Some((fault, 0)) => Ok(Some(*fault)),
            Some((_, steps)) => {
                *steps -= 1;
                Ok(None)
            }
            None => Ok(None),
        }
    }

    /// Any of what is not synced may last, so a write may be lost or torn, and outlast an earlier one.
    fn cut_power(&mut self) {
        let mut image = self.synced.clone();
        if self.rng.bool() {
            resize(&mut image.bytes, self.cached.bytes.len());
        }
        if self.rng.bool() {
            image.has_final_name = self.cached.has_final_name;
        }
        let kept_of_8 = [0, 4, 7, 8][self.rng.usize(..4)];
        for &sector in self.dirty.iter().filter(|_| self.rng.u8(..8) < kept_of_8) {
            copy_sector(sector, &self.cached.bytes, &mut image.bytes);
        }
        self.cuts.push(image);
    }

    fn sync_file(&mut self) -> io::Result<()> {
        let fault = self.step()?;
        if self.omission == Some(Omission::FileSync) && self.synced.has_final_name {
            return Ok(());
        }
        let fails = fault == Some(Fault::FailedSync);
        resize(&mut self.synced.bytes, self.cached.bytes.len());
        // As in Linux, the cache goes on showing the sectors that a failed sync has lost.
        for sector in std::mem::take(&mut self.dirty) {
            if !fails || self.rng.bool() {
                copy_sector(sector, &self.cached.bytes, &mut self.synced.bytes);
            }
        }
        if fails {
            self.fault = None;
            return Err(io::Error::other("the sync has failed"));
        }
        Ok(())
    }
}

/// As `Vec::resize`, which is slow without optimisation.
fn resize(bytes: &mut Vec<u8>, length: usize) {
    bytes.extend_from_slice(&vec![0; length.saturating_sub(bytes.len())]);
    bytes.truncate(length);
}

fn copy_sector(sector: usize, from: &[u8], to: &mut [u8]) {
    let range = sector * SECTOR_BYTES..(sector + 1) * SECTOR_BYTES;
    if let (Some(from), Some(to)) = (from.get(range.clone()), to.get_mut(range)) {
        to.copy_from_slice(from);
    }
}

#[derive(Clone)]
struct SimulatedDisk(Arc<Mutex<Machine>>);

impl SimulatedDisk {
    fn new(image: Image, seed: u64, omission: Option<Omission>) -> Self {
        Self(Arc::new(Mutex::new(Machine {
            rng: Rng::with_seed(seed),
            synced: image.clone(),
            cached: image,
            dirty: BTreeSet::new(),
            omission,
            fault: None,
            cuts: Vec::new(),
        })))
    }
}

impl std::fmt::Debug for SimulatedDisk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SimulatedDisk")
    }
}

impl Disk for SimulatedDisk {
    fn has_file(&self) -> io::Result<bool> {
        Ok(self.0.lock().cached.has_final_name)
    }

    fn create(&self) -> Outcome<Database> {
        self.set_len(0)?;
        Ok(Database::builder().create_with_backend(self.clone())?)
    }

    fn rename(&self) -> io::Result<()> {
        let mut machine = self.0.lock();
        machine.step()?;
        machine.cached.has_final_name = true;
        Ok(())
    }

    fn sync_names(&self) -> io::Result<()> {
        let mut machine = self.0.lock();
        machine.step()?;
        if machine.omission != Some(Omission::NameSync) {
            machine.synced.has_final_name = machine.cached.has_final_name;
        }
        Ok(())
    }

    fn reload(&self) -> io::Result<()> {
        let machine = &mut *self.0.lock();
        machine.sync_file()?;
        if machine.dirty.is_empty() && machine.omission != Some(Omission::Reload) {
            machine.cached.bytes.clone_from(&machine.synced.bytes);
        }
        Ok(())
    }

    fn open(&self, builder: &Builder) -> Outcome<Database> {
        Ok(builder.create_with_backend(self.clone())?)
    }
}

impl StorageBackend for SimulatedDisk {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.lock().cached.bytes.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let machine = self.0.lock();
        let bytes = machine.cached.bytes.get(offset as usize..offset as usize + out.len());
        out.copy_from_slice(bytes.ok_or(io::Error::from(ErrorKind::UnexpectedEof))?);
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        let mut machine = self.0.lock();
        machine.step()?;
        resize(&mut machine.cached.bytes, length as usize);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.0.lock().sync_file()?)
    }

    fn write(&self, offset: u64, mut data: &[u8]) -> Result<(), BackendError> {
        let machine = &mut *self.0.lock();
        let is_full = machine.step()? == Some(Fault::FullDisk);
        if is_full {
            data = &data[..machine.rng.usize(..=data.len() / SECTOR_BYTES) * SECTOR_BYTES];
        }
        let (start, end) = (offset as usize, offset as usize + data.len());
        machine.cached.bytes[start..end].copy_from_slice(data);
        machine.dirty.extend(start / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES));
        if is_full { Err(io::Error::from(ErrorKind::StorageFull).into()) } else { Ok(()) }
    }
}

struct Run<'a> {
    rng: Rng,
    disk: SimulatedDisk,
    pool: &'a Pool,
    last_sequence: u64,
    /// What the store may hold: that of the last commit that succeeded, and of any since that may have.
    allowed: Vec<String>,
}

impl Run<'_> {
    /// Opens the store that each power cut since the last check has left.
    fn check_cuts(&mut self) -> Result<(), String> {
        let cuts = std::mem::take(&mut self.disk.0.lock().cuts);
        for image in cuts {
            let opened = Store::open_on(Box::new(SimulatedDisk::new(image, 0, None)));
            let (_, contents) = opened.map_err(|error| format!("after a power cut: {error}"))?;
            self.check(&restore(contents, self.pool))?;
        }
        Ok(())
    }

    fn check(&self, replica: &Replica) -> Result<(), String> {
        let found = describe(replica);
        if self.allowed.contains(&found) {
            Ok(())
        } else {
            Err(format!("found\n{found}\nand not one of\n{}", self.allowed.join("\n\n")))
        }
    }

    fn start_broker(&mut self) -> Result<(Store, Replica), String> {
        loop {
            let had_fault = self.disk.0.lock().fault.is_some();
            let opened = Store::open_on(Box::new(self.disk.clone()));
            self.disk.0.lock().fault = None;
            self.check_cuts()?;
            match opened {
                Ok((store, contents)) => {
                    let mut replica = restore(contents, self.pool);
                    self.check(&replica)?;
                    self.allowed = vec![describe(&replica)];
                    replica.table.tombstones_kept = 1;
                    return Ok((store, replica));
                }
                Err(error) if !had_fault => return Err(format!("at a start: {error}")),
                Err(_) => {}
            }
        }
    }

    /// Perhaps plans a fault within so many steps.
    fn plan_fault(&mut self, steps: usize) -> Option<Fault> {
        let faults = [Fault::FailedSync, Fault::FailedSync, Fault::FullDisk, Fault::Kill];
        let fault = faults.get(self.rng.usize(..8)).copied();
        self.disk.0.lock().fault = fault.map(|fault| (fault, self.rng.usize(..steps)));
        fault
    }

    /// A large value makes the commit merge the log.
    fn write_some(&mut self, replica: &mut Replica) {
        let declared = PayloadType::with_schema("Note", "raw", &[self.rng.u8(..3)]).unwrap();
        for _ in 0..self.rng.usize(1..5) {
            self.last_sequence += 1;
            let size_bytes = [0, 10, 700, 700, 20_000][self.rng.usize(..5)];
            let bytes = vec![self.last_sequence as u8; size_bytes];
            let (kind, value) = match self.rng.u8(..5) {
                0 | 1 => (Kind::Delete, Value::default()),
                2 => (Kind::State, Value::from(&bytes).payload_type(&declared)),
                _ => (Kind::State, Value::from(&bytes)),
            };
            write(replica, self.last_sequence, kind, &[self.rng.u8(b'a'..b'f')], value);
        }
    }

    fn play(&mut self) -> Result<(), String> {
        self.plan_fault(30);
        let (mut store, mut replica) = self.start_broker()?;
        for _ in 0..COMMITS {
            self.write_some(&mut replica);
            let changes = replica.take_changes().unwrap();
            self.allowed.push(describe(&replica));
            let mut fault = self.plan_fault(6);
            let is_committed = loop {
                match store.commit(&changes) {
                    Ok(()) => break true,
                    Err(_) if fault == Some(Fault::Kill) => break false,
                    Err(error) if fault.is_none() => return Err(format!("at a commit: {error}")),
                    // The recovery may fail too.
                    Err(_) => fault = self.plan_fault(12),
                }
            };
            self.check_cuts()?;
            if is_committed {
                self.allowed = vec![describe(&replica)];
                self.disk.0.lock().cut_power();
                if self.rng.u8(..4) == 0 {
                    let _ = store.seal();
                }
                self.check_cuts()?;
            } else {
                drop(store);
                self.plan_fault(12);
                (store, replica) = self.start_broker()?;
            }
        }
        drop(store);
        self.check_cuts()
    }
}

fn simulate(seed: u64, omission: Option<Omission>, pool: &Pool) -> Result<(), String> {
    let empty = Replica::new(super::tests::LIMITS);
    let disk = SimulatedDisk::new(Image::default(), seed, omission);
    let allowed = vec![describe(&empty)];
    Run { rng: Rng::with_seed(!seed), disk, pool, last_sequence: 0, allowed }.play()
}

#[test]
fn through_any_fault_a_store_has_each_commit_that_succeeded_and_no_half_of_one() {
    let (_folder, pool) = setting();
    for seed in seeds(3) {
        if let Err(problem) = simulate(seed, None, &pool) {
            panic!("{problem}");
        }
    }
}

#[test]
fn the_simulation_notices_a_missing_sync_and_a_cache_that_is_trusted_after_a_failed_one() {
    let (_folder, pool) = setting();
    for omission in [Omission::FileSync, Omission::NameSync, Omission::Reload] {
        let seed = (0..20).find(|&seed| simulate(seed, Some(omission), &pool).is_err());
        println!("{omission:?} is noticed with the seed {seed:?}");
        assert!(seed.is_some());
    }
}
