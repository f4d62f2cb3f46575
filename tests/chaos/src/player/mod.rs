//! A process that uses everything at once, a thread for each job. Whatever it does not expect, it tells
//! the checker by a panic.

mod calls;
mod counter;
mod fault;
mod groups;
mod journal;
mod receiver;
mod sender;
mod state;
mod tally;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use nearwire::{Domain, Error};

pub use self::fault::Fault;
use crate::fact::{Fact, Life};

pub const HOSTS: usize = 2;

/// How many players there are, on all hosts.
pub const SLOTS: usize = 8;

/// Small, so that rings wrap and fill, and large payloads spill.
const RING_BYTES: usize = 32 << 10;

const BLOB_BUDGET_BYTES: usize = 32 << 20;

/// The most that `--rest` adds to a nap.
const LONGEST_REST: Duration = Duration::from_millis(300);

/// How late a thread wakes even on an idle core.
const USUAL_LATENESS: Duration = Duration::from_micros(200);

/// On busy cores the players' many threads would otherwise starve a bridge, into an outage that no blow has caused.
const NICENESS: i32 = 10;

/// Longer than any process is stopped.
const LONG: Duration = Duration::from_secs(45);

#[derive(Debug, Parser)]
struct Arguments {
    slot: usize,
    life: Life,
    seed: u64,
    rest: u32,
    #[arg(long)]
    broker: bool,
    /// Be a keeper, whose files are in this folder.
    #[arg(long)]
    keep: Option<PathBuf>,
    #[arg(long)]
    plant: Option<Fault>,
}

/// What each thread of a player has.
struct Player {
    domain: Domain,
    slot: usize,
    life: Life,
    /// A thread that wakes late rests for so many times as long.
    rest: u32,
    random: fastrand::Rng,
}

impl Player {
    /// Takes a nap of up to so long, rests if that ends late, and gives any slot.
    fn next_turn(&mut self, most_ms: u64) -> usize {
        let (start, nap) =
            (Instant::now(), Duration::from_micros(self.random.u64(..1000 * most_ms)));
        thread::sleep(nap);
        let lateness = start.elapsed().saturating_sub(nap + USUAL_LATENESS);
        thread::sleep(LONGEST_REST.min(self.rest * lateness));
        self.random.usize(..SLOTS)
    }

    fn start(&mut self, job: impl FnOnce(Self) + Send + 'static) {
        let twin = Self { domain: self.domain.clone(), random: self.random.fork(), ..*self };
        thread::spawn(move || job(twin));
    }
}

/// Gives nothing if the other party is dead or out of reach.
#[track_caller]
fn unless_gone<T>(outcome: Result<T, Error>) -> Option<T> {
    match outcome {
        Err(error) if error.is_gone() => None,
        outcome => Some(outcome.unwrap()),
    }
}

pub fn main(words: Vec<OsString>) -> ExitCode {
    let Arguments { slot, life, seed, rest, broker, keep, plant } = Arguments::parse_from(words);
    std::panic::set_hook(Box::new(move |panic| {
        let text = format!("life {life} in slot {slot} {panic}");
        eprintln!("{text}\n{}", std::backtrace::Backtrace::capture());
        Fact::Broken(text.chars().take(800).collect()).tell();
    }));
    if !broker && keep.is_none() {
        // SAFETY: it takes no pointer. This is the thread from which all that play are started.
        unsafe { nix::libc::nice(NICENESS) };
    }
    nearwire_program::raise_descriptor_limit().unwrap();
    let domain = Domain::join().unwrap();
    domain.set_blob_budget(BLOB_BUDGET_BYTES).unwrap();
    let random = fastrand::Rng::with_seed(seed ^ u64::from(life) << 32);
    let mut player = Player { domain, slot, life, rest, random };
    if broker {
        state::be_broker(&player);
    }
    if let Some(folder) = keep {
        let _brokers = counter::serve(&player, &folder);
        panic!("the journal has ended: {:?}", journal::serve(&player, &folder).wait());
    }
    let (to_forward, forwarded) = mpsc::sync_channel(4);
    player.start(|player| receiver::run(player, to_forward));
    player.start(move |player| sender::run(player, forwarded, plant));
    player.start(calls::run);
    player.start(groups::publish);
    player.start(|player| groups::subscribe(&player, None));
    player.start(|player| groups::subscribe(&player, Some(4)));
    player.start(state::run);
    player.start(journal::write);
    player.start(journal::read);
    player.start(counter::run);
    tally::run(player)
}
