//! `nearwire demo`: this process against a copy of itself, with no option set.

mod traffic;

use std::env;
use std::process::{self, Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hdrhistogram::Histogram;
use nearwire::numa::{self, Topology};
use nearwire::{
    Domain, DomainBuilder, Envelope, Error, Inbox, Message, Pool, Publisher, Sender, Worker,
};

use self::traffic::{ACTIONS, MOST_BYTES, SIZES, Traffic};
use crate::output::Output;
use crate::stop;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Be the other process, under this name.
    #[arg(long, hide = true)]
    serve: Option<String>,

    /// Run on this CPU.
    #[arg(long, hide = true)]
    cpu: Option<u32>,
}

/// How long each measurement runs.
const SPELL: Duration = Duration::from_millis(500);

/// How long either process waits for the other.
const PATIENCE: Duration = Duration::from_secs(20);

const SUBSCRIBERS: usize = 4;
const BLOB_BYTES: usize = 64 << 20;

/// How much of a blob is written and read, at its end.
const END_BYTES: usize = 32;

/// What a message's flag asks of the other process. Zero asks for an echo.
const CHECK: i64 = 1;
const READ_GROUP: i64 = 2;
const END_OF_GROUP: i64 = 3;

pub(crate) fn run(arguments: Arguments, domain: DomainBuilder) -> Result<()> {
    let domain = domain.join()?;
    let (own_cpu, other_cpu) = choose_cpus(&Topology::read()?);
    match &arguments.serve {
        Some(name) => serve(&domain, name, arguments.cpu.unwrap_or(other_cpu)),
        None => {
            let outcome = lead(&domain, arguments.cpu.unwrap_or(own_cpu), other_cpu);
            // Ctrl-C also reaches the other process, whose end is then no fault.
            stop::check()?;
            outcome
        }
    }
}

/// Two CPUs, on two nodes if there are that many.
fn choose_cpus(topology: &Topology) -> (u32, u32) {
    let cpus = topology.allowed_cpus();
    let is_remote = |&&cpu: &&u32| topology.node_of_cpu(cpu) != topology.node_of_cpu(cpus[0]);
    (cpus[0], *cpus.iter().find(is_remote).or(cpus.get(1)).unwrap_or(&cpus[0]))
}

/// Does what each message's flag asks.
fn serve(domain: &Domain, name: &str, cpu: u32) -> Result<()> {
    numa::pin_to_cpu(cpu)?;
    let mut subscribers = Vec::new();
    for _ in 0..SUBSCRIBERS {
        let subscriber = domain.unnamed().open()?;
        subscriber.subscribe(name)?;
        subscribers.push(subscriber);
    }
    let (mut inbox, mut outbox) = domain.worker(name).open()?.split();
    let (traffic, mut streamed) = (Traffic::new(), 0);
    loop {
        let message = inbox.recv_timeout(PATIENCE)?;
        if message.flag() == CHECK {
            ensure!(traffic.is_right(streamed, &message), "message {streamed} is wrong");
            streamed += 1;
        } else if message.flag() == READ_GROUP {
            read_group(&traffic, &mut subscribers)?;
            outbox.send(message.sender(), "done", b"")?;
        } else if let [blob] = message.blobs() {
            let end = *blob.bytes()?.last_chunk::<END_BYTES>().context("a blob is short")?;
            let sender = message.sender().clone();
            drop(message);
            outbox.send(&sender, "", &end)?;
        } else {
            outbox.send(message.sender(), message.envelope(), message.payload())?;
        }
    }
}

/// Has the subscribers take turns, until each has checked all that is published.
fn read_group(traffic: &Traffic, subscribers: &mut [Worker]) -> Result<()> {
    const BATCH: usize = 256;
    let (mut counts, mut left, mut is_right) = ([0; SUBSCRIBERS], 0, true);
    let start = Instant::now();
    while left < SUBSCRIBERS {
        ensure!(start.elapsed() < PATIENCE, "the publisher has fallen silent");
        for (subscriber, count) in subscribers.iter_mut().zip(&mut counts) {
            subscriber.inbox().try_recv_batch(BATCH, |message: &Message<'_>| {
                if message.flag() == END_OF_GROUP {
                    left += 1;
                } else {
                    is_right &= traffic.is_right(*count, message);
                    *count += 1;
                }
            })?;
        }
        ensure!(is_right, "a publication is wrong");
    }
    Ok(())
}

fn lead(domain: &Domain, own_cpu: u32, other_cpu: u32) -> Result<()> {
    let mut output = Output::new();
    // The clock tells apart processes that have one PID in different containers.
    let name = format!("demo-{}-{}", process::id(), std::time::UNIX_EPOCH.elapsed()?.as_nanos());
    stop::defer();
    let mut other = Other::start(domain, &name, other_cpu)?;
    numa::pin_to_cpu(own_cpu)?;
    let (mut inbox, mut outbox) = domain.unnamed().open()?.split();
    stop::stop_on_signal(inbox.stop_handle());
    let receiver = outbox.wait_for(&name, PATIENCE)?;
    let (pool, mut publisher) = (outbox.pool(), outbox.publisher(&name).open()?);
    let mut sender = outbox.to(&receiver)?;
    output.line(format_args!(
        "processes   {} on CPU {own_cpu} and {} on CPU {other_cpu}, which met at {:?}",
        process::id(),
        other.0.id(),
        domain.rendezvous(),
    ))?;

    sender.send("ping", b"")?;
    let pages_here = inbox.recv_timeout(PATIENCE)?.pages()?;
    let pages_there = sender.pages(Default::default())?;
    let topology = Topology::read()?;
    for (cpu, pages) in [(other_cpu, pages_there), (own_cpu, pages_here)] {
        let node = topology.node_of_cpu(cpu).context("a CPU has gone offline")?;
        output.line(format_args!(
            "placement   the ring to CPU {cpu} (node {node}): {pages}, verified with the kernel"
        ))?;
    }

    let traffic = Traffic::new();
    output.line(format_args!(
        "traffic     {ACTIONS} actions and {} sizes from {} to {MOST_BYTES} bytes, at random; each message is checked",
        SIZES.len(),
        SIZES[0],
    ))?;

    let trips = round_trips(&traffic, &mut inbox, &mut sender)?;
    output.line(format_args!(
        "latency     round trip: median {} ns, p99 {} ns, over {} trips",
        trips.value_at_quantile(0.5),
        trips.value_at_quantile(0.99),
        trips.len(),
    ))?;

    let (count, time) = stream(&traffic, &mut inbox, &mut sender)?;
    output.line(format_args!(
        "rate        {:.1} million messages a second one way; all {count} arrived, in order",
        count as f64 / time.as_secs_f64() / 1e6,
    ))?;

    let (count, time) = publish(&traffic, &mut inbox, &mut sender, &mut publisher)?;
    output.line(format_args!(
        "group       {:.1} million publications a second; each of {SUBSCRIBERS} subscribers got all {count}, in order",
        count as f64 / time.as_secs_f64() / 1e6,
    ))?;

    let (count, time) = blob_trips(&mut inbox, &mut sender, &pool)?;
    output.line(format_args!(
        "blob        {} MiB by handle: allocated, sent, its end read, and released in {:.1?}, over {count} trips",
        BLOB_BYTES >> 20,
        time / count,
    ))?;

    let killed = Instant::now();
    other.0.kill()?;
    let Error::Ended { progress, .. } = first_failure(&mut sender) else {
        bail!("the receiver's death was not reported");
    };
    output.line(format_args!(
        "kill -9     the sender learned of it in {:.1?}, and that {progress}",
        killed.elapsed()
    ))
}

/// Each time includes one reading of the clock.
fn round_trips(
    traffic: &Traffic,
    inbox: &mut Inbox,
    sender: &mut Sender<'_>,
) -> Result<Histogram<u64>> {
    let (mut times, mut buffer) = (Histogram::new(3)?, [0; MOST_BYTES]);
    let start = Instant::now();
    while start.elapsed() < SPELL {
        let number = times.len();
        let (action, bytes) = traffic.outline(number);
        Traffic::write(number, &mut buffer[..bytes]);
        let sent = Instant::now();
        sender.send(action, &buffer[..bytes])?;
        let echo = inbox.recv_deadline(start + PATIENCE)?;
        times.record(sent.elapsed().as_nanos().try_into()?)?;
        ensure!(traffic.is_right(number, &echo), "an echo is wrong");
    }
    Ok(times)
}

/// Calls `send` with each number in turn, for a spell. Gives how many that were.
#[inline(always)]
fn send_for_a_spell(mut send: impl FnMut(u64) -> Result<()>) -> Result<u64> {
    let (start, mut count) = (Instant::now(), 0_u64);
    while !count.is_multiple_of(1024) || start.elapsed() < SPELL {
        send(count)?;
        count += 1;
    }
    Ok(count)
}

fn stream(
    traffic: &Traffic,
    inbox: &mut Inbox,
    sender: &mut Sender<'_>,
) -> Result<(u64, Duration)> {
    let start = Instant::now();
    let count = send_for_a_spell(|number| {
        let (action, bytes) = traffic.outline(number);
        let mut slot = sender.reserve(Envelope::new(action).flag(CHECK), bytes)?;
        Traffic::write(number, &mut slot);
        slot.commit();
        Ok(())
    })?;
    // The echo comes after the other process has checked them all.
    sender.send("ping", b"")?;
    inbox.recv_timeout(PATIENCE)?;
    Ok((count, start.elapsed()))
}

fn publish(
    traffic: &Traffic,
    inbox: &mut Inbox,
    sender: &mut Sender<'_>,
    publisher: &mut Publisher,
) -> Result<(u64, Duration)> {
    publisher.wait_for_subscribers(SUBSCRIBERS, PATIENCE)?;
    sender.send(Envelope::new("group").flag(READ_GROUP), b"")?;
    let start = Instant::now();
    let count = send_for_a_spell(|number| {
        let (action, bytes) = traffic.outline(number);
        let mut publication = publisher.reserve(action, bytes)?;
        Traffic::write(number, &mut publication);
        publication.commit()?;
        Ok(())
    })?;
    publisher.publish(Envelope::new("end").flag(END_OF_GROUP), b"")?;
    inbox.recv_timeout(PATIENCE)?;
    Ok((count, start.elapsed()))
}

/// Each trip allocates a blob, writes its end, and has the other process send that back.
fn blob_trips(inbox: &mut Inbox, sender: &mut Sender<'_>, pool: &Pool) -> Result<(u32, Duration)> {
    // The first allocation takes the memory from the kernel.
    drop(pool.allocate(BLOB_BYTES)?);
    let (start, mut count) = (Instant::now(), 0);
    while start.elapsed() < SPELL {
        let (mut blob, mut end) = (pool.allocate(BLOB_BYTES)?, [0; END_BYTES]);
        Traffic::write(count.into(), &mut end);
        blob[BLOB_BYTES - END_BYTES..].copy_from_slice(&end);
        sender.send(Envelope::new("blob").blobs(&[blob.freeze()]), b"")?;
        ensure!(inbox.recv_deadline(start + PATIENCE)?.payload() == end, "a blob is wrong");
        count += 1;
    }
    Ok((count, start.elapsed()))
}

fn first_failure(sender: &mut Sender<'_>) -> Error {
    loop {
        if let Err(error) = sender.send("ping", b"") {
            return error;
        }
    }
}

/// The other process, which ends with the demo.
struct Other(Child);

impl Other {
    fn start(domain: &Domain, name: &str, cpu: u32) -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.args(["demo", "--serve", name, "--cpu", &cpu.to_string()]);
        command.env("NEARWIRE_DIR", domain.rendezvous()).env("NEARWIRE_DOMAIN", domain.name());
        Ok(Self(command.stdin(Stdio::null()).spawn().context("cannot start a second process")?))
    }
}

impl Drop for Other {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
