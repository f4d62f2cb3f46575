//! Random histories on a disk that loses power, fails syncs and fills up, compared with a list of what was done.
//!
//! `NEARWIRE_SEED` replays one history, and `NEARWIRE_SEEDS` says how many to try.

use std::collections::BTreeMap;
use std::panic::catch_unwind;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::super::check::check_disk;
use super::super::folder::{NOTE_FILE, SPARE_FILE};
use super::*;

const WRITERS: [&str; 3] = ["orders", "fills", "#1"];
const CURSORS: [&str; 2] = ["audit", "risk"];
const GROUP: &str = "quotes";
const SENDERS: [&str; 2] = ["left", "right"];

enum Change {
    /// With its writer.
    Message(Box<Message>, Option<&'static str>),
    Gap(Gap),
    Cursor(&'static str, Option<u64>),
    ForgetWriter(&'static str),
}

/// The lasting state.
#[derive(Debug, Default, PartialEq)]
struct Summary {
    next: u64,
    last_time_ns: Option<u64>,
    writers: BTreeMap<String, (u64, u64)>,
    publishers: BTreeMap<String, u64>,
    cursors: BTreeMap<String, u64>,
}

impl Summary {
    fn after(changes: &[Change]) -> Self {
        let mut summary = Self::default();
        for change in changes {
            match change {
                Change::Message(message, writer) => summary.add(message, *writer),
                Change::Gap(_) => {}
                Change::Cursor(name, Some(position)) => {
                    _ = summary.cursors.insert((*name).into(), *position)
                }
                Change::Cursor(name, None) => _ = summary.cursors.remove(*name),
                Change::ForgetWriter(name) => _ = summary.writers.remove(*name),
            }
        }
        summary
    }

    fn add(&mut self, message: &Message, writer: Option<&str>) {
        self.next += 1;
        self.last_time_ns = Some(message.appended_ns);
        if message.number == 0 {
            return;
        }
        if let Some(writer) = writer {
            self.writers.insert(writer.into(), (message.number, message.position));
        } else if message.group.is_some() {
            self.publishers.insert(message.sender.clone(), message.number);
        }
    }

    fn of(store: &Store) -> Self {
        let writer = |name: &&str| Some((name.to_string(), store.last_of_writer(name)?));
        let publisher = |name: &&str| {
            Some((name.to_string(), store.last_of_publisher(name, GROUP, PRIORITY)?.number))
        };
        Self {
            next: store.next(),
            last_time_ns: store.last_time_ns(),
            writers: WRITERS.iter().filter_map(writer).collect(),
            publishers: SENDERS.iter().filter_map(publisher).collect(),
            cursors: store.cursors().map(|(name, position)| (name.into(), position)).collect(),
        }
    }
}

fn items(changes: &[Change]) -> Vec<Item> {
    let item = |change: &Change| match change {
        Change::Message(message, _) => Some(Item::Message(message.clone())),
        Change::Gap(gap) => Some(Item::Gap(gap.clone())),
        Change::Cursor(..) | Change::ForgetWriter(_) => None,
    };
    changes.iter().filter_map(item).collect()
}

struct History {
    random: Rng,
    disk: SimulatedDisk,
    retention: Retention,
    segment_bytes: u64,
    /// Whether readers get what is not synced.
    shows_written: bool,
    now_ns: u64,
    /// The latest time at which anything was written.
    latest_ns: u64,
    changes: Vec<Change>,
    written_count: usize,
    confirmed_count: usize,
    /// How far readers have been served with what is synced.
    served_position: u64,
    id: Option<[u8; 16]>,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let disk = SimulatedDisk::default();
        disk.machine().copies_on_write = random.u8(..4) == 0;
        Self {
            disk,
            retention: Retention {
                max_bytes: (random.u8(..3) == 0).then(|| random.u64(1000..12_000)),
                max_age: (random.u8(..4) == 0).then(|| Duration::from_secs(random.u64(1..10))),
            },
            segment_bytes: random.choice([500, 3000, 20_000]).unwrap(),
            shows_written: random.u8(..4) == 0,
            random,
            now_ns: 1000 * SECOND_NS,
            latest_ns: 0,
            changes: Vec::new(),
            written_count: 0,
            confirmed_count: 0,
            served_position: 0,
            id: None,
        }
    }

    /// Several lives of a journal, each of which ends badly or by chance well.
    fn play(mut self) {
        for _ in 0..6 {
            {
                let mut machine = self.disk.machine();
                let most_steps = self.random.choice([12, 150]).unwrap();
                machine.steps_left =
                    (self.random.u8(..4) > 0).then(|| self.random.u64(..most_steps));
                machine.syncs_left = (self.random.u8(..3) == 0).then(|| self.random.u64(..20));
                // Perhaps in the middle of the recovery.
                machine.reads_left = self.random.bool().then(|| self.random.u64(..8));
            }
            _ = self.live(40);
            if self.random.bool() {
                self.cut_power();
            }
        }
        self.finish();
    }

    fn cut_power(&mut self) {
        let kept_tenths = self.random.choice([0, 5, 9]).unwrap();
        self.disk.machine().cut_power(|| self.random.u8(..10) < kept_tenths);
    }

    /// On a healthy disk the journal must recover and work.
    fn finish(mut self) {
        let mut machine = self.disk.machine();
        (machine.steps_left, machine.syncs_left, machine.capacity_bytes) = (None, None, None);
        machine.reads_left = None;
        drop(machine);
        let mut store = self.recover().unwrap();
        self.append(&mut store);
        self.write(&mut store).unwrap();
        assert!(store.has_unsynced());
        self.sync(&mut store).unwrap();
        self.cut_power();
        let store = self.recover().unwrap();
        assert_eq!(check_disk(&self.disk).unwrap().next, store.next());
    }

    fn live(&mut self, step_count: usize) -> Result<(), StoreError> {
        let mut store = self.recover()?;
        let mut follower = Reader::open(&store.files(), store.next()).unwrap();
        for _ in 0..step_count {
            if let Err(error) = self.step(&mut store, &mut follower) {
                assert!(matches!(error, StoreError::Failed(_)), "{error}");
                assert!(store.sync().is_err(), "a failed store must stay so");
                return Err(error);
            }
            if !self.shows_written {
                self.served_position = store.files().end();
            }
        }
        self.write(&mut store)?;
        store.close()?;
        self.confirmed_count = self.written_count;
        Ok(())
    }

    /// Opens the store, which must hold exactly the changes up to some point after the last confirmed one.
    fn recover(&mut self) -> Result<Store, StoreError> {
        let may_need_room =
            self.disk.machine().copies_on_write || !self.disk.contents().contains_key(NOTE_FILE);
        let store = match Store::open_on(
            Arc::new(self.disk.clone()),
            self.retention,
            self.segment_bytes,
            self.now_ns,
        ) {
            Ok(store) => store,
            Err(error @ StoreError::Failed(_)) => return Err(error),
            Err(error @ StoreError::Full(_)) if may_need_room => return Err(error),
            Err(error) => panic!("recovery must not fail so: {error}"),
        };
        assert_eq!(*self.id.get_or_insert(store.id()), store.id());
        assert!(store.next() >= self.served_position, "a message that was served is missing");
        let found = read_from(&store, 0, self.random.usize(..3000));
        let message_count = found.iter().filter_map(Item::message).count() as u64;
        assert_eq!(message_count, store.next() - store.first());
        let summary = Summary::of(&store);
        let is_kept = |changes: &[Change]| {
            Summary::after(changes) == summary
                && if self.retention.has_limit() {
                    items(changes).ends_with(&found)
                } else {
                    items(changes) == found
                }
        };
        let kept_count = (self.confirmed_count..=self.changes.len())
            .rfind(|&count| is_kept(&self.changes[..count]))
            .expect("recovery must keep all that was confirmed, and nothing that was not written");
        self.changes.truncate(kept_count);
        (self.written_count, self.confirmed_count) = (kept_count, kept_count);
        // A write that was lost may have been the latest, so the clock is put past any that was kept.
        self.now_ns = self.now_ns.max(self.latest_ns);
        self.latest_ns = 0;
        Ok(store)
    }

    fn step(&mut self, store: &mut Store, follower: &mut Reader) -> Result<(), StoreError> {
        self.now_ns += self.random.u64(..SECOND_NS / 4);
        match self.random.u8(..20) {
            0..5 => self.append(store),
            5..10 => {
                self.append(store);
                self.write(store)?;
                self.sync(store)?;
            }
            10 | 11 => self.write(store)?,
            12 if self.shows_written || self.random.bool() => self.sync(store)?,
            12 => self.write_during_sync(store)?,
            13 | 14 => store.tend(self.now_ns)?,
            15 | 16 => self.change_state(store),
            17 => {
                let mut machine = self.disk.machine();
                let capacity_bytes = machine.used_bytes() + self.random.usize(..1500);
                machine.capacity_bytes = (self.random.u8(..3) == 0).then_some(capacity_bytes);
            }
            18 => self.follow(store, follower),
            _ => self.seek(store),
        }
        Ok(())
    }

    fn write_during_sync(&mut self, store: &mut Store) -> Result<(), StoreError> {
        self.append(store);
        self.write(store)?;
        let covered_count = self.written_count;
        store.begin_sync()?;
        self.append(store);
        self.write(store)?;
        if self.random.bool() {
            store.tend(self.now_ns)?;
        }
        store.finish_sync()?;
        self.confirmed_count = covered_count;
        Ok(())
    }

    fn append(&mut self, store: &mut Store) {
        let random = &mut self.random;
        let types = [
            PayloadType::new("Tick", 8, 8).ok(),
            PayloadType::with_schema("Note", "json", b"{}").ok(),
        ];
        let writer = WRITERS.get(random.usize(..5)).copied();
        let mut message = Message {
            sender: random.choice(SENDERS).unwrap().into(),
            group: random.bool().then(|| GROUP.into()),
            declared: types.get(random.usize(..4)).cloned().flatten(),
            ..Message::default()
        };
        for _ in 0..random.usize(1..4) {
            message.number =
                random.choice([0, message.number + 1, message.number + 1, 90]).unwrap();
            message.sent_ns = random.u64(..3);
            message.flag = random.i64(-1..2);
            message.action = random.choice(["", "buy", "sell"]).unwrap().into();
            let most_bytes = random.choice([20, 20, 900]).unwrap();
            message.payload = vec![random.u8(..); random.usize(..most_bytes)];
            let blob_count = random.usize(..6).saturating_sub(3);
            message.blobs =
                (0..blob_count).map(|_| vec![random.u8(..); random.usize(..40)]).collect();
            message.position = message.append_to(store, writer);
            self.changes.push(Change::Message(message.clone().into(), writer));
        }
    }

    fn change_state(&mut self, store: &mut Store) {
        let change = match self.random.u8(..4) {
            0 => {
                let name = self.random.choice(WRITERS).unwrap();
                store.forget_writer(name);
                Change::ForgetWriter(name)
            }
            1 => {
                let count = self.random.bool().then_some(3);
                let gap = Gap {
                    group: GROUP.into(),
                    sender: None,
                    count,
                    from_ns: 1,
                    to_ns: self.now_ns,
                };
                store.note_gap(&gap);
                Change::Gap(gap)
            }
            _ => {
                let name = self.random.choice(CURSORS).unwrap();
                let position = (self.random.u8(..4) > 0).then_some(store.next());
                store.set_cursor(name, position);
                Change::Cursor(name, position)
            }
        };
        self.changes.push(change);
    }

    fn write(&mut self, store: &mut Store) -> Result<(), StoreError> {
        // Now and then the clock is set back, which the times in the journal must not follow.
        let is_set_back = self.latest_ns > 0 && self.random.u8(..8) == 0;
        let clock_ns = if is_set_back { SECOND_NS } else { self.now_ns };
        let time_ns = clock_ns.max(self.latest_ns);
        for change in &mut self.changes[self.written_count..] {
            if let Change::Message(message, _) = change {
                message.appended_ns = time_ns;
            }
        }
        let has_buffered = store.buffered_bytes() > 0;
        match store.write(clock_ns) {
            Ok(()) if has_buffered => self.latest_ns = time_ns,
            Ok(()) => {}
            Err(StoreError::Full(_)) => self.changes.truncate(self.written_count),
            Err(error) => return Err(error),
        }
        self.written_count = self.changes.len();
        assert_eq!(Summary::of(store), Summary::after(&self.changes));
        if self.shows_written {
            store.show_written();
        }
        Ok(())
    }

    fn sync(&mut self, store: &mut Store) -> Result<(), StoreError> {
        store.sync()?;
        self.confirmed_count = self.written_count;
        let confirmed = Summary::after(&self.changes[..self.confirmed_count]);
        assert_eq!(store.files().end(), confirmed.next);
        Ok(())
    }

    fn written_messages(&self) -> Vec<Message> {
        items(&self.changes[..self.written_count])
            .iter()
            .filter_map(Item::message)
            .cloned()
            .collect()
    }

    /// A reader that lags gets each message once, but for those that retention has removed.
    fn follow(&mut self, store: &Store, follower: &mut Reader) {
        let from = follower.position();
        for _ in 0..3 {
            follower.read(self.random.usize(..2000)).unwrap();
        }
        let to = follower.position();
        assert!(from >= store.first() && to <= store.files().end());
        let found: Vec<_> =
            follower.items.drain(..).filter_map(|item| item.message().cloned()).collect();
        assert_eq!(found, self.written_messages()[from as usize..to as usize]);
    }

    fn seek(&mut self, store: &Store) {
        let (first, end) = (store.first() as usize, store.files().end() as usize);
        let messages = self.written_messages();
        let position = self.random.usize(first.saturating_sub(2)..=end);
        let found = read_from(store, position as u64, self.random.usize(..2000));
        assert!(found.iter().filter_map(Item::message).eq(&messages[position.max(first)..end]));

        let near_ns = messages.get(position).map_or(self.now_ns, |message| message.appended_ns);
        let time_ns = near_ns + self.random.u64(..2);
        let earlier_count = messages.partition_point(|message| message.appended_ns < time_ns);
        assert_eq!(
            store.files().position_at(time_ns).unwrap(),
            earlier_count.clamp(first, end) as u64
        );
    }
}

/// Runs the test for one in `share` of the seeds, and names the one that fails.
fn for_seeds(share: u64, test: fn(u64)) {
    let number = |name| std::env::var(name).ok().map(|number| number.parse::<u64>().unwrap());
    let count = number("NEARWIRE_SEEDS").unwrap_or(250) / share;
    for seed in number("NEARWIRE_SEED").map_or(0..count, |seed| seed..seed + 1) {
        assert!(catch_unwind(|| test(seed)).is_ok(), "NEARWIRE_SEED={seed}");
    }
}

#[test]
fn through_power_cuts_kills_failed_syncs_and_full_disks_nothing_confirmed_is_lost() {
    for_seeds(1, |seed| History::new(seed).play());
}

#[test]
fn the_power_may_go_at_every_step() {
    for_seeds(50, |seed| {
        for step_count in 0.. {
            let mut history = History::new(seed);
            history.disk.machine().steps_left = Some(step_count);
            let has_ended = history.live(30).is_ok();
            history.random = Rng::with_seed(step_count);
            history.cut_power();
            history.finish();
            if has_ended {
                break;
            }
        }
    });
}

#[test]
fn the_simulation_notices_a_missing_sync_of_a_file_or_of_the_folder() {
    for skipped in [".segment", SPARE_FILE, NOTE_FILE, "/"] {
        let play = |seed| {
            let history = History::new(seed);
            history.disk.machine().skips_syncs_of = Some(skipped);
            history.play();
        };
        assert!((0..200).any(|seed| catch_unwind(|| play(seed)).is_err()), "{skipped}");
    }
}
