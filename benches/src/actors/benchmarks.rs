//! The actors of each benchmark, the same for every runtime.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use nix::unistd::Pid;

use crate::os::memory::footprint_bytes;
use crate::protocol::{Sample, TIMEOUT};
use crate::scenario::ActorBenchmark;

/// How many actors send to one in the fan-in.
const SENDERS: u64 = 100;

/// How many messages a sender in the fan-in sends from one call of its handler.
const BURST: u64 = 100;

/// What an actor runtime must offer to be measured.
pub trait Runtime {
    type Addr: Clone + Send + Sync + 'static;

    fn spawn(&self, actor: BenchActor<Self::Addr>) -> Result<Self::Addr>;

    fn send(&self, to: &Self::Addr, message: BenchMessage<Self::Addr>) -> Result<()>;
}

/// `A` is the runtime's type of address.
pub enum BenchMessage<A> {
    /// The actor's own address, and its partner's.
    Addresses(Box<(A, A)>),
    /// Send this to the partner with one less, or end at zero.
    Ping(u64),
    /// Send so many bursts of `Count` to the partner, and end.
    Burst(u64),
    /// Count this message, and end if it is the last that is expected.
    Count,
}

/// The one type of actor in all benchmarks. Its messages say what it does.
pub struct BenchActor<A> {
    addresses: Option<Box<(A, A)>>,
    left_to_count: u64,
    /// A benchmark is over when every actor has dropped this, which disconnects the channel.
    _alive: Arc<mpsc::Sender<()>>,
}

impl<A> BenchActor<A> {
    /// Handles a message, and returns whether the actor goes on. The runtime stops it otherwise.
    #[inline(always)]
    pub fn handle(
        &mut self,
        message: BenchMessage<A>,
        mut send: impl FnMut(&A, BenchMessage<A>),
    ) -> bool {
        match (message, self.addresses.as_deref()) {
            (BenchMessage::Addresses(addresses), _) => self.addresses = Some(addresses),
            (BenchMessage::Ping(left @ 1..), Some((_, partner))) => {
                send(partner, BenchMessage::Ping(left - 1));
                return left > 1;
            }
            (BenchMessage::Burst(left @ 1..), Some((own, partner))) => {
                (0..BURST).for_each(|_| send(partner, BenchMessage::Count));
                send(own, BenchMessage::Burst(left - 1));
            }
            (BenchMessage::Count, _) => {
                self.left_to_count -= 1;
                return self.left_to_count > 0;
            }
            _ => return false,
        }
        true
    }
}

/// Runs a benchmark whose amount of work is scaled to take about `length`.
pub fn run<R: Runtime>(runtime: &R, benchmark: ActorBenchmark, length: Duration) -> Result<Sample> {
    let (alive, ended) = mpsc::channel();
    let alive = Arc::new(alive);
    let spawn = |left_to_count| {
        runtime.spawn(BenchActor { addresses: None, left_to_count, _alive: alive.clone() })
    };
    let give_addresses = |own: &R::Addr, partner: &R::Addr| {
        runtime.send(own, BenchMessage::Addresses(Box::new((own.clone(), partner.clone()))))
    };
    let scale = (length.as_micros() as u64).max(1000);
    let mut start = Instant::now();
    // Each arm starts its work, and gives the number of operations that the time is divided by.
    let count = match benchmark {
        ActorBenchmark::Ping => {
            let (first, second) = (spawn(0)?, spawn(0)?);
            give_addresses(&first, &second).and(give_addresses(&second, &first))?;
            start = Instant::now();
            runtime.send(&first, BenchMessage::Ping(4 * scale))?;
            2 * scale
        }
        ActorBenchmark::FanIn => {
            let bursts = scale / 1000;
            let sink = spawn(SENDERS * bursts * BURST)?;
            let senders = (0..SENDERS).map(|_| spawn(0)).collect::<Result<Vec<_>>>()?;
            senders.iter().try_for_each(|sender| give_addresses(sender, &sink))?;
            start = Instant::now();
            senders
                .iter()
                .try_for_each(|sender| runtime.send(sender, BenchMessage::Burst(bursts)))?;
            SENDERS * bursts * BURST
        }
        ActorBenchmark::Spawn => {
            (0..scale / 2).try_for_each(|_| runtime.send(&spawn(1)?, BenchMessage::Count))?;
            scale / 2
        }
        ActorBenchmark::Memory => {
            let before_bytes = footprint_bytes(&[Pid::this()])?;
            let actors = (0..scale).map(|_| spawn(1)).collect::<Result<Vec<_>>>()?;
            // Some runtimes allocate when an actor first runs, so wait until all have.
            std::thread::sleep(2 * length);
            let bytes = footprint_bytes(&[Pid::this()])? - before_bytes;
            // Dropping the addresses could end the actors, and that would disturb the next pass.
            std::mem::forget(actors);
            return Ok(Sample::of(bytes as f64 / scale as f64));
        }
        ActorBenchmark::Death => bail!("a death notice is measured with processes, not actors"),
    };
    drop(alive);
    wait_until_ended(&ended)?;
    Ok(Sample::of(start.elapsed().as_nanos() as f64 / count as f64))
}

fn wait_until_ended(ended: &Receiver<()>) -> Result<()> {
    match ended.recv_timeout(TIMEOUT) {
        Err(mpsc::RecvTimeoutError::Disconnected) => Ok(()),
        _ => bail!("the actors did not end"),
    }
}
