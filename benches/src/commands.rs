//! The cost of the `nearwire` command. The lead makes the workers or the messages, and the follower
//! runs the command on them, by starting this program with `--command`.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, bail, ensure};
use nearwire::limits::MIN_RING_BYTES;
use nearwire::{Domain, Worker};
use nix::pty::{Winsize, openpty};
use nix::sys::resource::{UsageWho, getrusage};
use nix::unistd::{dup2_stdin, dup2_stdout};

use crate::payload::{PAGE_BYTES, Stamp};
use crate::protocol::{JobCost, Request, Role, Sample, TIMEOUT};
use crate::scenario::CliCommand;
use crate::side::Side;
use crate::systems::nearwire::join_domain;

/// Runs `top` with its default settings, on a terminal whose output is read and thrown away.
pub fn run_top(side: &mut Side) -> Result<()> {
    let pty = openpty(&Winsize { ws_row: 50, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 }, None)?;
    dup2_stdin(&pty.slave)?;
    dup2_stdout(&pty.slave)?;
    thread::spawn(move || io::copy(&mut File::from(pty.master), &mut io::sink()));
    side.report_ready()?;
    let rendezvous = side.setup.rendezvous();
    nearwire_cli::main(["nearwire".into(), "top".into(), "--dir".into(), rendezvous.into()]);
    bail!("top has ended")
}

/// Runs one side until the controller kills this process.
pub fn run(side: &mut Side, command: CliCommand) -> Result<()> {
    side.wait_for_other_side()?;
    let domain = join_domain(&side.setup)?;
    match side.setup.role {
        Role::Lead => lead(side, &domain, command),
        _ => follow(side, &domain, command),
    }
}

fn lead(side: &mut Side, domain: &Domain, command: CliCommand) -> Result<()> {
    // These stay open between requests, for `ls` to find.
    let mut workers = Vec::new();
    side.serve_requests(|request| {
        match (command, request) {
            (CliCommand::List(_), Request::GenerateInput(pass)) => {
                workers = open_linked_workers(domain, item_count(command, pass))?;
            }
            (CliCommand::Record(_), Request::Job { pass, .. }) => {
                publish(domain, item_count(command, pass))?;
            }
            _ => {}
        }
        Ok(Sample::default())
    })
}

fn follow(side: &mut Side, domain: &Domain, command: CliCommand) -> Result<()> {
    let recording = side.setup.inputs.join("recording");
    side.serve_requests(|request| {
        let Request::Job { pass, cost } = request else { return Ok(Sample::default()) };
        let items = item_count(command, pass);
        let elapsed = match command {
            CliCommand::List(_) => time_list(domain, items)?,
            CliCommand::Record(_) => time_record(domain, items, &recording)?,
        };
        Ok(Sample::of(match cost {
            JobCost::Time => elapsed.as_nanos() as f64 / items as f64,
            JobCost::PeakMemory => 1024.0 * getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() as f64,
        }))
    })
}

/// How many workers are listed, or how many messages recorded, in a pass of this length.
fn item_count(command: CliCommand, pass: Duration) -> usize {
    let per_second = match command {
        CliCommand::List(workers) => workers,
        CliCommand::Record(gigabytes) => gigabytes * 1_000_000_000 / PAGE_BYTES,
    };
    (per_second as f64 * pass.as_secs_f64()).ceil() as usize
}

fn nearwire_command(domain: &Domain, words: &[&OsStr]) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.arg("--command").args(words).arg("--dir").arg(domain.rendezvous());
    Ok(command)
}

/// Opens workers that each send one message to the next, so that each has a link and a queue.
fn open_linked_workers(domain: &Domain, count: usize) -> Result<Vec<Worker>> {
    let mut workers = Vec::new();
    for number in 0..count {
        workers.push(domain.worker(&format!("worker-{number}")).ring_bytes(MIN_RING_BYTES).open()?);
    }
    for (number, worker) in workers.iter_mut().enumerate() {
        worker.send(&format!("worker-{}", (number + 1) % count), "", b"")?;
    }
    Ok(workers)
}

fn time_list(domain: &Domain, count: usize) -> Result<Duration> {
    let start = Instant::now();
    let output = nearwire_command(domain, &["ls", "--json"].map(OsStr::new))?
        .stderr(io::stderr())
        .output()?;
    let elapsed = start.elapsed();
    let text = String::from_utf8(output.stdout)?;
    let listed = text.lines().filter(|line| line.contains("\"queued\":1,")).count();
    ensure!(listed == count, "ls shows {listed} of {count} workers with their message");
    Ok(elapsed)
}

fn publish(domain: &Domain, count: usize) -> Result<()> {
    let mut publisher = domain.unnamed().open()?.publisher("pages").open()?;
    publisher.wait_for_subscribers(1, TIMEOUT)?;
    let mut page = [0; PAGE_BYTES];
    (0..count as u64).try_for_each(|sequence| {
        Stamp { sequence, is_last: false }.write(&mut page);
        publisher.publish("page", &page).map(drop).map_err(Into::into)
    })
}

/// Times a recording from the recorder's first line, which says that it is ready, until it exits
/// with everything on the disk.
fn time_record(domain: &Domain, count: usize, file: &Path) -> Result<Duration> {
    let mut recorder =
        nearwire_command(domain, &["record".as_ref(), file.as_ref(), "pages".as_ref()])?;
    let mut recorder = recorder.arg(format!("--count={count}")).stderr(Stdio::piped()).spawn()?;
    let mut log = BufReader::new(recorder.stderr.take().expect("it is piped")).lines();
    let first_line = log.next();
    let start = Instant::now();
    let last_line = log.last();
    let status = recorder.wait()?;
    let elapsed = start.elapsed();
    ensure!(status.success(), "record has failed: {:?}", last_line.or(first_line));
    let size_bytes = fs::metadata(file)?.len();
    fs::remove_file(file)?;
    ensure!(size_bytes as usize > count * PAGE_BYTES, "the recording has only {size_bytes} bytes");
    Ok(elapsed)
}
