//! The cost of the `nearwire` command, which this program becomes when it is given `--command`.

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
use serde::{Deserialize, Serialize};

use crate::payload::{PAGE_BYTES, Stamp};
use crate::protocol::{Order, PATIENCE, Role, Sample};
use crate::side::Side;

/// What the follower runs. The usual amounts go with a pass of one second.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Chore {
    /// `ls` of so many workers, each with a link.
    List(usize),
    /// `record` of so many gigabytes, in messages of a page.
    Record(usize),
}

impl Chore {
    /// Workers or messages.
    fn items(self, pass: Duration) -> usize {
        let usual = match self {
            Self::List(workers) => workers,
            Self::Record(gigabytes) => gigabytes * 1_000_000_000 / PAGE_BYTES,
        };
        (usual as f64 * pass.as_secs_f64()).ceil() as usize
    }
}

/// Is `top` with its default settings, on a terminal that is read.
pub fn be_top(side: &mut Side) -> Result<()> {
    let pty = openpty(&Winsize { ws_row: 50, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 }, None)?;
    dup2_stdin(&pty.slave).and_then(|()| dup2_stdout(&pty.slave))?;
    thread::spawn(move || io::copy(&mut File::from(pty.master), &mut io::sink()));
    side.report_ready()?;
    let rendezvous = side.setup.folder.join("rendezvous");
    nearwire_cli::main(["nearwire".into(), "top".into(), "--dir".into(), rendezvous.into()]);
    bail!("top has ended")
}

/// Plays a side until the process is killed.
pub fn run(side: &mut Side, chore: Chore) -> Result<()> {
    side.meet()?;
    let (setup, mut workers) = (side.setup.clone(), Vec::new());
    let domain = Domain::builder().rendezvous(setup.folder.join("rendezvous")).join()?;
    side.obey(|order| match (order, setup.role, chore) {
        (Order::Generate(pass), Role::Lead, Chore::List(_)) => {
            workers = open_chain(&domain, chore.items(pass))?;
            Ok(Sample::default())
        }
        (Order::Job { pass, .. }, Role::Lead, Chore::Record(_)) => {
            publish(&domain, chore.items(pass)).map(|()| Sample::default())
        }
        (Order::Job { pass, wants_memory }, Role::Follower, _) => {
            let items = chore.items(pass);
            let took = match chore {
                Chore::List(_) => list(&domain, items),
                Chore::Record(_) => record(&domain, items, &setup.inputs.join("recording")),
            }?;
            let peak_bytes = 1024.0 * getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() as f64;
            Ok(Sample::of(if wants_memory {
                peak_bytes
            } else {
                took.as_nanos() as f64 / items as f64
            }))
        }
        _ => Ok(Sample::default()),
    })
}

fn command(domain: &Domain, words: &[&OsStr]) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.arg("--command").args(words).arg("--dir").arg(domain.rendezvous());
    Ok(command)
}

fn open_chain(domain: &Domain, count: usize) -> Result<Vec<Worker>> {
    let open =
        |number| domain.worker(&format!("worker-{number}")).ring_bytes(MIN_RING_BYTES).open();
    let mut workers = (0..count).map(open).collect::<Result<Vec<_>, _>>()?;
    for (number, worker) in workers.iter_mut().enumerate() {
        worker.send(&format!("worker-{}", (number + 1) % count), "", b"")?;
    }
    Ok(workers)
}

fn list(domain: &Domain, count: usize) -> Result<Duration> {
    let start = Instant::now();
    let output =
        command(domain, &["ls", "--json"].map(OsStr::new))?.stderr(io::stderr()).output()?;
    let took = start.elapsed();
    let text = String::from_utf8(output.stdout)?;
    let listed = text.lines().filter(|line| line.contains("\"queued\":1,")).count();
    ensure!(listed == count, "ls shows {listed} of {count} workers with their message");
    Ok(took)
}

fn publish(domain: &Domain, count: usize) -> Result<()> {
    let mut publisher = domain.unnamed().open()?.publisher("pages").open()?;
    publisher.wait_for_subscribers(1, PATIENCE)?;
    let mut page = [0; PAGE_BYTES];
    (0..count as u64).try_for_each(|sequence| {
        Stamp { sequence, is_last: false }.write(&mut page);
        publisher.publish("page", &page).map(drop).map_err(Into::into)
    })
}

/// From when it is ready until the disk has all.
fn record(domain: &Domain, count: usize, file: &Path) -> Result<Duration> {
    let mut recorder = command(domain, &["record".as_ref(), file.as_ref(), "pages".as_ref()])?;
    let mut recorder = recorder.arg(format!("--count={count}")).stderr(Stdio::piped()).spawn()?;
    let mut said = BufReader::new(recorder.stderr.take().expect("it is piped")).lines();
    let (first, start) = (said.next(), Instant::now());
    let (last, status) = (said.last(), recorder.wait()?);
    let took = start.elapsed();
    ensure!(status.success(), "record has failed: {:?}", last.or(first));
    let size_bytes = fs::metadata(file)?.len();
    fs::remove_file(file)?;
    ensure!(size_bytes as usize > count * PAGE_BYTES, "the recording has only {size_bytes} bytes");
    Ok(took)
}
