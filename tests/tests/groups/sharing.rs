//! Subscribers that share a ring.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use nearwire::limits::{DEFAULT_RING_BYTES, MIN_RING_BYTES};
use nearwire::{Message, Priority, Wait};
use nearwire_tests::scribble;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;

use crate::*;

const SHARED: &str = "nearwire-ring-shared";

/// The inodes of the shared rings that a process maps.
fn shared_rings(process: &Child) -> Vec<String> {
    let maps = fs::read_to_string(format!("/proc/{}/maps", process.pid())).unwrap();
    let lines = maps.lines().filter(|line| line.contains(SHARED));
    lines.map(|line| line.split_whitespace().nth(4).unwrap().to_owned()).collect()
}

/// The paths of a process's descriptors of shared rings.
fn shared_descriptors(pid: Pid) -> Vec<std::path::PathBuf> {
    let paths = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.read_link().is_ok_and(|to| to.to_string_lossy().contains(SHARED)))
        .collect()
}

/// In a role: a subscriber to "news" that has said "ready".
fn subscribed(wait: Wait) -> Worker {
    let worker = Domain::join().unwrap().unnamed().wait(wait).open().unwrap();
    worker.subscribe("news").unwrap();
    say("ready");
    worker
}

/// A role: answers each number that it hears by checking so many more numbered messages.
fn counting_subscriber() {
    let (mut worker, mut numbers) = (subscribed(Wait::default()), 0..);
    loop {
        match hear().as_str() {
            "unsubscribe" => assert!(worker.unsubscribe("news").unwrap()),
            "no more" => assert!(worker.try_recv().unwrap().is_none()),
            count => {
                for number in numbers.by_ref().take(count.parse().unwrap()) {
                    assert_eq!(flag(&mut worker), number);
                }
            }
        }
        say("done");
    }
}

#[track_caller]
fn order(child: &mut Child, command: impl ToString) {
    child.tell(command);
    child.expect("done");
}

/// Publishes so many, while the counting subscribers take them.
#[track_caller]
fn pass(publisher: &mut Child, subscribers: &mut [Child], count: usize) {
    subscribers.iter_mut().for_each(|subscriber| subscriber.tell(count));
    publish(publisher, count);
    subscribers.iter_mut().for_each(|subscriber| subscriber.expect("done"));
}

#[test]
fn subscribers_in_several_processes_read_one_ring() {
    let stage = Stage::new();
    let mut publisher = start_publisher(&stage);
    let mut subscribers = [(); 3].map(|()| stage.spawn_ready(counting_subscriber));
    pass(&mut publisher, &mut subscribers, 10_000);
    let rings = shared_rings(&publisher);
    assert_eq!(rings.len(), 1);
    assert!(subscribers.iter().all(|subscriber| shared_rings(subscriber) == rings));
}

/// In a role: tries each way to change the one shared ring that it maps, which the publisher has open.
fn assert_cannot_write_shared_ring(publisher: Pid) {
    let [ref range] = Resources::mappings(Pid::this(), SHARED)[..] else { panic!("no one ring") };
    let (start, bytes) = (range.start as *mut libc::c_void, (range.end - range.start) as usize);
    let writable = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the range is mapped, and no Rust value lives in it.
    unsafe {
        assert_eq!(libc::mprotect(start, bytes, writable), -1);
        assert_eq!(libc::madvise(start, bytes, libc::MADV_REMOVE), -1);
    }
    let memory = File::options().write(true).open("/proc/self/mem").unwrap();
    memory.write_at(b"x", range.start).unwrap_err();

    let path = shared_descriptors(publisher).pop().unwrap();
    let file = File::options().read(true).write(true).open(path).unwrap();
    file.write_at(b"x", 0).unwrap_err();
    file.set_len(0).unwrap_err();
    let punch = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
    // SAFETY: no mapping is read or written.
    unsafe {
        assert_eq!(libc::fallocate(file.as_raw_fd(), punch, 0, 4096), -1);
        memmap2::MmapMut::map_mut(&file).unwrap_err();
        memmap2::Mmap::map(&file).unwrap().make_mut().unwrap_err();
    }
}

#[test]
fn a_subscriber_cannot_write_the_shared_ring() {
    let stage = Stage::new();
    let mut publisher = start_publisher(&stage);
    let mut other = [stage.spawn_ready(counting_subscriber)];
    let mut subscriber = stage.spawn_with(publisher.pid(), || {
        let mut worker = subscribed(Wait::default());
        assert_eq!(flag(&mut worker), 0);
        assert_cannot_write_shared_ring(Pid::from_raw(argument().parse().unwrap()));
    });
    subscriber.expect("ready");
    publish(&mut publisher, 10);
    subscriber.succeeds();
    order(&mut other[0], 10);
    pass(&mut publisher, &mut other, 10);
}

#[test]
fn a_subscriber_that_scribbles_on_what_it_can_write_spoils_nothing_for_the_others() {
    let stage = Stage::new();
    let mut publisher = start_publisher(&stage);
    let mut sound = [(); 2].map(|()| stage.spawn_ready(counting_subscriber));
    // The space keeps the shared ring out.
    for label in ["nearwire-signals", "nearwire-ring "] {
        let mut scribbler = stage.spawn_with(label, || {
            let (mut worker, mut random) = (subscribed(Wait::Sleep), fastrand::Rng::with_seed(1));
            flag(&mut worker);
            assert_eq!(Resources::mappings(Pid::this(), &argument()).len(), 1);
            scribble(&argument(), 0..4096, || random.u8(..));
            say("scribbled");
            loop {
                // It needs no wake-up, which it may have spoilt for itself.
                let _ = worker.recv_timeout(Duration::from_millis(1));
            }
        });
        scribbler.expect("ready");
        pass(&mut publisher, &mut sound, 1);
        scribbler.expect("scribbled");
        pass(&mut publisher, &mut sound, 10_000);
    }
    sound.iter_mut().for_each(|subscriber| order(subscriber, "no more"));
}

#[test]
fn a_stopped_subscriber_that_has_left_holds_no_one_up_and_still_gets_what_was_published() {
    let stage = Stage::new();
    let mut publisher = start_publisher(&stage);
    let mut leaver = stage.spawn_ready(counting_subscriber);
    let mut others = [(); 2].map(|()| stage.spawn_ready(counting_subscriber));
    pass(&mut publisher, &mut others, 1000);
    order(&mut leaver, "unsubscribe");
    leaver.stop();
    pass(&mut publisher, &mut others, 20_000);
    assert!(!shared_rings(&others[0]).is_empty());
    leaver.resume();
    order(&mut leaver, 1000);
    order(&mut leaver, "no more");
}

#[test]
fn subscribers_that_sleep_or_poll_a_descriptor_are_woken_for_each_burst() {
    let stage = Stage::new();
    let mut publisher = start_publisher(&stage);
    let mut subscribers = ["sleep", "spin first", "descriptor"].map(|way| {
        let mut subscriber = stage.spawn_with(way, || {
            let way = argument();
            let mut worker = subscribed(if way == "sleep" { Wait::Sleep } else { Wait::default() });
            loop {
                if way != "descriptor" {
                    say(flag(&mut worker));
                    continue;
                }
                let descriptor =
                    PollFd::new(worker.inbox().descriptor().unwrap(), PollFlags::POLLIN);
                poll(&mut [descriptor], PollTimeout::NONE).unwrap();
                while let Some(message) = worker.try_recv().unwrap() {
                    say(message.flag());
                }
            }
        });
        subscriber.expect("ready");
        subscriber
    });
    let (start, mut next) = (Instant::now(), 0);
    // A long burst earns a promise to poll, which the next sleep must take back.
    for count in [1, 200, 1].repeat(60) {
        subscribers.iter().for_each(Child::wait_until_asleep);
        publish(&mut publisher, count);
        for subscriber in &mut subscribers {
            (next..next + count).for_each(|number| subscriber.expect(&number.to_string()));
        }
        next += count;
        assert!(start.elapsed() < LONG, "they are woken only by the sweep of each second");
    }
    assert_eq!(shared_rings(&publisher).len(), 1);
}

#[test]
fn a_payload_too_large_for_the_rings_takes_one_blob_for_all() {
    const BYTES: usize = 4 << 20;
    let stage = Stage::new();
    let (domain, mut publisher) = (stage.domain(), publisher(&stage, "news"));
    let subscribers = [(); 4].map(|()| {
        stage.spawn_ready(|| {
            let mut worker = subscribed(Wait::default());
            hear();
            assert!(worker.recv().unwrap().payload() == vec![7; BYTES]);
        })
    });
    assert_eq!(publisher.publish("", &vec![7; BYTES]).unwrap(), 4);
    let used_bytes = domain.blob_usage().unwrap().used_bytes;
    assert!((BYTES..2 * BYTES).contains(&used_bytes), "{used_bytes}");
    for mut subscriber in subscribers {
        subscriber.tell("");
        subscriber.succeeds();
    }
    eventually("the blob is free", || domain.blob_usage().unwrap().used_bytes == 0);
}

#[test]
fn inspect_counts_shared_messages_for_each_link() {
    let stage = Stage::new();
    let mut publisher = start_publisher(&stage);
    let [mut early, mut filtered] = [(); 2].map(|()| subscriber(&stage, "news"));
    publish(&mut publisher, 100);
    let late = subscriber(&stage, "news");
    publish(&mut publisher, 20);
    filtered.subscribe(Subscription::new("news").filter("^other$")).unwrap();
    publish(&mut publisher, 3);
    assert!((0..30).all(|number| flag(&mut early) == number));
    assert!((0..120).all(|number| flag(&mut filtered) == number));

    let links = stage.domain().inspect(LONG).unwrap().links;
    let counts = [&early, &filtered, &late].map(|worker| {
        let link = links.iter().find(|link| link.to == *worker.reference()).unwrap();
        (link.messages, link.queued)
    });
    assert_eq!(counts, [(123, 93), (120, 0), (23, 23)]);
    assert_eq!(shared_rings(&publisher).len(), 1);
}

#[test]
fn a_process_with_many_shared_groups_keeps_few_descriptors_and_takes_late_subscribers() {
    const GROUPS: usize = 48;
    let stage = Stage::new();
    let mut publisher = stage.spawn_ready(|| {
        let worker = open("publisher");
        let open = |group: usize| worker.publisher(&group.to_string()).open().unwrap();
        let mut publishers: Vec<_> = (0..GROUPS).map(open).collect();
        say("ready");
        loop {
            let flag = hear().parse().unwrap();
            for publisher in &mut publishers {
                // This seats at once whoever was too slow to take the ring last time.
                publisher.prepare(Priority::Normal).unwrap();
                publisher.publish(numbered(flag), b"").unwrap();
            }
        }
    });
    let (mut subscribers, mut rounds) = (Vec::new(), 0..);
    for newcomers in [2, 1] {
        subscribers.extend((0..newcomers).map(|_| {
            stage.spawn_ready(|| {
                let mut worker = Worker::unnamed().unwrap();
                (0..GROUPS).for_each(|group| worker.subscribe(group.to_string().as_str()).unwrap());
                say("ready");
                loop {
                    let first = flag(&mut worker);
                    assert!((1..GROUPS).all(|_| flag(&mut worker) == first));
                    say(first);
                }
            })
        }));
        eventually("each group has one shared ring for all", || {
            let round = rounds.next().unwrap().to_string();
            publisher.tell(&round);
            subscribers.iter_mut().for_each(|subscriber| subscriber.expect(&round));
            let rings = shared_rings(&publisher);
            let has_all = |subscriber| {
                let its = shared_rings(subscriber);
                rings.iter().all(|ring| its.contains(ring))
            };
            rings.len() == GROUPS && subscribers.iter().all(has_all)
        });
        eventually("few stay open", || shared_descriptors(publisher.pid()).len() <= 32);
    }
}

const ACTIONS: [&str; 3] = ["a", "b", "c"];
const HISTORY: usize = 5;

/// One publication of the mixture. Each byte of its payload and its blob is its flag's lowest.
#[derive(Clone, Copy, Debug)]
struct Item {
    flag: i64,
    priority: u8,
    bytes: usize,
    has_blob: bool,
}

impl Item {
    fn action(&self) -> &'static str {
        ACTIONS[self.flag as usize % ACTIONS.len()]
    }

    /// As [`describe`] gives it.
    fn description(&self, sequence: u64) -> String {
        let Self { flag, priority, bytes, has_blob } = *self;
        format!("{priority} {sequence} {flag} {} {bytes} {}", self.action(), u8::from(has_blob))
    }
}

fn describe(message: &Message<'_>) -> String {
    let (flag, payload, blobs) = (message.flag(), message.payload(), message.blobs());
    assert!(payload == vec![flag as u8; payload.len()]);
    assert!(blobs.iter().all(|blob| blob.bytes().unwrap() == [flag as u8]));
    let (priority, sequence) = (message.priority() as u8, message.sequence());
    format!("{priority} {sequence} {flag} {} {} {}", message.action(), payload.len(), blobs.len())
}

/// The items of one step, which the test and its publisher both make from these two numbers.
fn items(seed: u64, first_flag: i64) -> Vec<Item> {
    let mut random = fastrand::Rng::with_seed(seed);
    let flags = first_flag..first_flag + random.i64(3..80);
    let item = |flag| Item {
        flag,
        priority: if random.u8(..5) == 0 { 0 } else { 2 },
        bytes: match random.u8(..40) {
            0 => DEFAULT_RING_BYTES,
            1..5 => random.usize(..DEFAULT_RING_BYTES / 4),
            _ => random.usize(..300),
        },
        has_blob: random.u8(..20) == 0,
    };
    flags.map(item).collect()
}

/// A role: publishes the items that it hears of, in every way. An empty line only has it look at its subscribers.
fn mixing_publisher() {
    let worker = open("publisher");
    let history = argument().parse().unwrap();
    let mut publisher = worker.publisher("news").history(history).open().unwrap();
    let publish = |publisher: &mut Publisher, item: &Item| {
        let byte = item.flag as u8;
        let blob = item.has_blob.then(|| worker.pool().copy(&[byte]).unwrap());
        let envelope = Envelope::new(item.action()).flag(item.flag).blobs(blob.as_slice());
        let envelope = envelope.priority(item.priority.try_into().unwrap());
        if item.flag % 7 == 0 {
            drop(publisher.reserve(envelope, 2 * item.bytes).unwrap());
        }
        if item.flag % 2 == 0 {
            publisher.publish(envelope, &vec![byte; item.bytes]).unwrap();
        } else {
            let mut publication = publisher.reserve(envelope, item.bytes + 10).unwrap();
            publication.fill(byte);
            publication.truncate(item.bytes);
            publication.commit().unwrap();
        }
    };
    say("ready");
    loop {
        if let Some((seed, first_flag)) = hear().split_once(' ') {
            let seed = seed.parse().unwrap();
            let items = items(seed, first_flag.parse().unwrap());
            if seed % 2 == 0 {
                let mut batch = publisher.batch();
                items.iter().for_each(|item| publish(&mut batch, item));
            } else {
                items.iter().for_each(|item| publish(&mut publisher, item));
            }
        }
        publisher.subscribers().unwrap();
        say("done");
    }
}

/// A role: receives all the time, changes its subscription as it is told, and says what came when it is asked.
fn recording_subscriber() {
    let ring_bytes = argument().parse().unwrap();
    let mut worker = Domain::join().unwrap().unnamed().ring_bytes(ring_bytes).open().unwrap();
    worker.monitor("publisher").unwrap();
    let ((record, records), (change, changes)) = (mpsc::channel::<String>(), mpsc::channel());
    std::thread::spawn(move || {
        loop {
            let command = hear();
            let Some(count) = command.strip_prefix("say ") else {
                change.send(command).unwrap();
                continue;
            };
            (0..count.parse().unwrap()).for_each(|_: usize| say(next(&records)));
            say("done");
        }
    });
    loop {
        if let Ok(command) = changes.try_recv() {
            match command.strip_prefix("filter ") {
                Some(filter) => worker.subscribe(Subscription::new("news").filter(filter)).unwrap(),
                None => assert!(worker.unsubscribe("news").unwrap()),
            }
            say("done");
        }
        let description = match worker.recv_timeout(Duration::from_millis(2)) {
            Ok(message) => describe(&message),
            Err(Error::TimedOut { .. }) => continue,
            Err(Error::Ending(_)) => "ending".into(),
            Err(error) => error.to_string(),
        };
        record.send(description).unwrap();
    }
}

/// A recording subscriber, and what it must get.
struct Follower {
    child: Child,
    /// The action that it wants, or the empty text for all. None unless it subscribes.
    filter: Option<&'static str>,
    /// For each priority.
    sequences: [u64; 4],
    expected: [VecDeque<String>; 4],
    /// Whether the publisher may not have sent all the history yet.
    may_be_owed: bool,
}

impl Follower {
    fn expect(&mut self, item: &Item) {
        if self.filter.is_some_and(|filter| item.action().contains(filter)) {
            let priority = usize::from(item.priority);
            self.sequences[priority] += 1;
            self.expected[priority].push_back(item.description(self.sequences[priority]));
        }
    }

    fn subscribe(&mut self, filter: &'static str, history: &[Item]) {
        order(&mut self.child, format!("filter {filter}"));
        if self.filter.replace(filter).is_none() {
            (self.sequences, self.may_be_owed) = ([0; 4], true);
            history.iter().for_each(|item| self.expect(item));
        }
    }

    fn unsubscribe(&mut self) {
        if self.may_be_owed {
            self.check();
        }
        if self.filter.take().is_some() {
            order(&mut self.child, "unsubscribe");
        }
    }

    /// Waits for all that it must have got so far.
    fn check(&mut self) {
        let count: usize = self.expected.iter().map(VecDeque::len).sum();
        self.child.tell(format!("say {count}"));
        for _ in 0..count {
            let line = self.child.line();
            let priority: usize = line[..1].parse().expect(&line);
            assert_eq!(Some(line), self.expected[priority].pop_front());
        }
        self.child.expect("done");
    }
}

struct Mixture {
    random: fastrand::Rng,
    publisher: Child,
    followers: Vec<Follower>,
    published: Vec<Item>,
    history: usize,
}

impl Mixture {
    fn add_follower(&mut self, stage: &Stage) {
        let ring_bytes = self.random.choice([MIN_RING_BYTES, DEFAULT_RING_BYTES]).unwrap();
        self.followers.push(Follower {
            child: stage.spawn_with(ring_bytes, recording_subscriber),
            filter: None,
            sequences: [0; 4],
            expected: Default::default(),
            may_be_owed: false,
        });
        self.subscribe(self.followers.len() - 1, "");
    }

    fn subscribe(&mut self, follower: usize, filter: &'static str) {
        let history = &self.published[self.published.len().saturating_sub(self.history)..];
        self.followers[follower].subscribe(filter, history);
    }

    /// The publisher says "done" when it has finished.
    fn start_publishing(&mut self) {
        let (seed, first_flag) = (self.random.u64(..), self.published.len() as i64);
        self.publisher.tell(format!("{seed} {first_flag}"));
        for item in items(seed, first_flag) {
            self.followers.iter_mut().for_each(|follower| follower.expect(&item));
            self.published.push(item);
        }
        self.followers.iter_mut().for_each(|follower| follower.may_be_owed = false);
    }

    fn step(&mut self, stage: &Stage) {
        let (count, kind) = (self.followers.len(), self.random.u8(..16));
        let chosen = self.random.usize(..count);
        match kind {
            0 | 1 if count < 5 => self.add_follower(stage),
            2..5 => self.subscribe(chosen, ""),
            5 => self.subscribe(chosen, "b"),
            6 => self.followers[chosen].unsubscribe(),
            7 if count > 2 => {
                self.followers[chosen].check();
                self.start_publishing();
                self.followers.swap_remove(chosen).child.kill();
                return self.publisher.expect("done");
            }
            8..11 => {
                self.followers[chosen].child.stop();
                self.start_publishing();
                self.publisher.wait_until_asleep();
                self.followers[chosen].child.resume();
                return self.publisher.expect("done");
            }
            11 => {
                self.publisher.stop();
                self.subscribe(chosen, "");
                self.publisher.resume();
            }
            12 => {
                self.start_publishing();
                self.publisher.stop();
                self.publisher.resume();
                return self.publisher.expect("done");
            }
            _ => {
                self.start_publishing();
                return self.publisher.expect("done");
            }
        }
        // So that it sees each change, and not only their sum.
        order(&mut self.publisher, "");
    }
}

#[test]
fn order_and_sequence_hold_through_a_mixture_of_messages_changes_stops_and_kills() {
    for seed in 0..4 {
        let (stage, history) = (Stage::new(), if seed % 2 == 0 { 0 } else { HISTORY });
        let mut publisher = stage.spawn_with(history, mixing_publisher);
        publisher.expect("ready");
        let random = fastrand::Rng::with_seed(seed);
        let mut mixture =
            Mixture { random, publisher, followers: Vec::new(), published: Vec::new(), history };
        (0..3).for_each(|_| mixture.add_follower(&stage));
        (0..80).for_each(|_| mixture.step(&stage));

        mixture.start_publishing();
        mixture.publisher.expect("done");
        mixture.publisher.kill();
        for follower in &mut mixture.followers {
            follower.check();
            follower.child.tell("say 1");
            follower.child.expect("ending");
        }
    }
}

#[test]
fn a_publishers_death_notice_follows_all_that_waits_in_shared_and_own_rings() {
    let stage = Stage::new();
    let mut publisher = stage.spawn_ready(|| {
        let worker = open("publisher");
        let mut publisher = worker.publisher("news").open().unwrap();
        let blob = [worker.pool().copy(b"").unwrap()];
        say("ready");
        hear();
        // Nothing is announced, and each blob ends a run.
        let mut batch = publisher.batch();
        for number in 0..300 {
            let blobs = &blob[..usize::from(number % 7 == 3)];
            batch.publish(numbered(number).blobs(blobs), b"").unwrap();
        }
        park();
    });
    let mut subscribers = [(); 2].map(|()| subscriber(&stage, "news"));
    subscribers.iter().for_each(|worker| _ = worker.monitor("publisher").unwrap());
    publisher.tell("");
    publisher.expect("ready");
    publisher.kill();
    for worker in &mut subscribers {
        assert!((0..300).all(|number| flag(worker) == number));
        assert!(matches!(worker.recv_timeout(LONG), Err(Error::Ending(_))));
    }
}
