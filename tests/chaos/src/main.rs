//! Kills, stops, continues and restarts real processes at random, and checks nearwire's promises.
//!
//! Two hosts on loopback each have a bridge, a broker, a keeper of files and some [players](player). Those tell all that they
//! do as [facts](fact), through a pipe that owes nothing to nearwire, and the [checker] judges. The seed
//! decides the blows and each player's choices; the scheduler decides the rest.

mod cast;
mod checker;
mod counters;
mod fact;
mod journals;
mod level;
mod pattern;
mod player;

use std::io::{self, BufRead, BufReader};
use std::process::ExitCode;
use std::sync::Arc;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::Parser;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use parking_lot::Mutex;

use crate::cast::{Cast, Part};
use crate::checker::Checker;
use crate::level::Levels;
use crate::player::Fault;

/// Kills, stops, continues and restarts real processes at random, and checks nearwire's promises.
#[derive(Debug, Parser)]
struct Arguments {
    /// How many processes to kill
    #[arg(long, default_value_t = 10_000)]
    kills: u32,
    /// [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// The mean time between two blows
    #[arg(long, default_value = "20ms", value_parser = humantime::parse_duration)]
    pace: Duration,
    /// How many of a hundred blows hit a bridge
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(..=50))]
    bridge_blows: u32,
    /// How long all may take to catch up once the blows pause
    #[arg(long, default_value = "60s", value_parser = humantime::parse_duration)]
    patience: Duration,
    /// Have a player that wakes late rest for so many times as long, so that busy cores build no long queues
    #[arg(long, default_value_t = 0)]
    rest: u32,
    /// Have one player break a promise, to show that the checker can fail
    #[arg(long)]
    plant: Option<Fault>,
}

/// The blows pause after so many kills, or a hang could end unseen with its process.
const KILLS_PER_ROUND: u32 = 250;

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    let program: fn(_) -> _ = match words.first().and_then(|word| word.to_str()) {
        Some("bridge") => nearwire_bridge::main,
        Some("player") => player::main,
        _ => return direct(&Arguments::parse()),
    };
    set_pdeathsig(Signal::SIGKILL).expect("it is a signal");
    level::show_heap();
    program(words)
}

fn direct(arguments: &Arguments) -> ExitCode {
    let seed = arguments.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let folder =
        tempfile::TempDir::with_prefix_in("nearwire-chaos-", "/dev/shm").expect("a folder");
    println!("seed {seed}");
    let Err(error) = run(arguments, seed, folder.path()) else { return ExitCode::SUCCESS };
    eprintln!("nearwire-chaos: {error:#}");
    if arguments.plant.is_none() {
        eprintln!("the logs are in {:?}", folder.keep());
    }
    ExitCode::FAILURE
}

fn run(arguments: &Arguments, seed: u64, folder: &std::path::Path) -> Result<()> {
    let (facts, pipe) = io::pipe()?;
    let checker = Arc::new(Mutex::new(Checker::default()));
    let listener = checker.clone();
    thread::spawn(move || {
        for line in BufReader::new(facts).lines().map_while(Result::ok) {
            listener.lock().take(serde_json::from_str(&line).expect("a fact is written whole"));
        }
    });
    let (mut cast, start) =
        (Cast::start(folder, pipe, seed, arguments.rest, arguments.plant)?, Instant::now());
    let mut random = fastrand::Rng::with_seed(seed);
    catch_up(&mut cast, &checker, arguments.patience)?;
    let levels = cast.without_players(Levels::settle)?;
    while cast.kills < arguments.kills {
        let end = arguments.kills.min(cast.kills + KILLS_PER_ROUND);
        while cast.kills < end {
            // In the last third, bridges, brokers and keepers live long enough to show a leak.
            let are_all_mortal = cast.kills < arguments.kills / 3 * 2;
            strike(&mut cast, &mut random, arguments.bridge_blows, are_all_mortal)?;
            sleep(arguments.pace.mul_f64(2.0 * random.f64()));
            cast.resume_due(Instant::now())?;
            checker.lock().verdict()?;
        }
        catch_up(&mut cast, &checker, arguments.patience)?;
        println!("{:.0?}: {cast}; {}", start.elapsed(), checker.lock().totals);
    }
    cast.without_players(|cast| levels.check(cast))?;
    checker.lock().verdict()
}

fn strike(
    cast: &mut Cast,
    random: &mut fastrand::Rng,
    bridge_blows: u32,
    are_all_mortal: bool,
) -> Result<()> {
    let part = match random.u32(..100).checked_sub(bridge_blows) {
        None => Part::Bridge,
        Some(0..4) => Part::Broker,
        Some(4..8) => Part::Survivor,
        Some(8..22) => Part::Keeper,
        Some(_) => Part::Player,
    };
    let place = cast.choose(part, random);
    let is_mortal = part == Part::Player || are_all_mortal && part != Part::Survivor;
    match random.u32(..5) {
        1.. if is_mortal => cast.kill_and_restart(place),
        0 if part == Part::Bridge => cast.stop(place, cast::UNREACHABLE_AFTER.mul_f64(1.3)),
        _ => cast.stop(place, Duration::from_millis(random.u64(1..300))),
    }
}

/// Waits until all that was sent so far is accounted for, and each player has done each thing afresh.
fn catch_up(cast: &mut Cast, checker: &Mutex<Checker>, patience: Duration) -> Result<()> {
    cast.begin_calm()?;
    let start = Instant::now();
    loop {
        sleep(Duration::from_millis(50));
        cast.check_all_live()?;
        let mut checker = checker.lock();
        checker.verdict()?;
        match checker.outstanding(cast.calms) {
            None => {
                checker.end_calm();
                return Ok(());
            }
            Some(what) if start.elapsed() > patience => bail!("hang or loss: {what}"),
            Some(_) => {}
        }
    }
}
