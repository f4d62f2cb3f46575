//! The actors of each trial, the same for every runtime.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use nix::unistd::Pid;

use super::Trial;
use crate::control::footprint_bytes;
use crate::protocol::{PATIENCE, Sample};

const SENDERS: u64 = 100;

/// How many messages a sender sends for each that it sends itself.
const BURST: u64 = 100;

/// What a system must offer.
pub trait Runtime {
    type Addr: Clone + Send + Sync + 'static;

    fn spawn(&self, player: Player<Self::Addr>) -> Result<Self::Addr>;

    fn send(&self, to: &Self::Addr, ball: Ball<Self::Addr>) -> Result<()>;
}

pub enum Ball<A> {
    /// Here are your own address and your partner's.
    Meet(Box<(A, A)>),
    /// Return it with one less, or end at zero.
    Return(u64),
    /// Send so many bursts, and end.
    Burst(u64),
    /// Count it, and end with the last.
    Count,
}

pub struct Player<A> {
    addresses: Option<Box<(A, A)>>,
    left_to_count: u64,
    /// The trial is over when all have dropped it.
    _alive: Arc<mpsc::Sender<()>>,
}

impl<A> Player<A> {
    /// Returns false if the actor is to end.
    #[inline(always)]
    pub fn handle(&mut self, ball: Ball<A>, mut send: impl FnMut(&A, Ball<A>)) -> bool {
        match (ball, self.addresses.as_deref()) {
            (Ball::Meet(addresses), _) => self.addresses = Some(addresses),
            (Ball::Return(left @ 1..), Some((_, partner))) => {
                send(partner, Ball::Return(left - 1));
                return left > 1;
            }
            (Ball::Burst(left @ 1..), Some((own, partner))) => {
                (0..BURST).for_each(|_| send(partner, Ball::Count));
                send(own, Ball::Burst(left - 1));
            }
            (Ball::Count, _) => {
                self.left_to_count -= 1;
                return self.left_to_count > 0;
            }
            _ => return false,
        }
        true
    }
}

pub fn play<R: Runtime>(runtime: &R, trial: Trial, length: Duration) -> Result<Sample> {
    let (alive, ended) = mpsc::channel();
    let alive = Arc::new(alive);
    let spawn = |left_to_count| {
        runtime.spawn(Player { addresses: None, left_to_count, _alive: alive.clone() })
    };
    let meet = |own: &R::Addr, partner: &R::Addr| {
        runtime.send(own, Ball::Meet(Box::new((own.clone(), partner.clone()))))
    };
    let scale = (length.as_micros() as u64).max(1000);
    let mut start = Instant::now();
    let count = match trial {
        Trial::Ping => {
            let (first, second) = (spawn(0)?, spawn(0)?);
            meet(&first, &second).and(meet(&second, &first))?;
            start = Instant::now();
            runtime.send(&first, Ball::Return(4 * scale))?;
            2 * scale
        }
        Trial::FanIn => {
            let bursts = scale / 1000;
            let sink = spawn(SENDERS * bursts * BURST)?;
            let senders = (0..SENDERS).map(|_| spawn(0)).collect::<Result<Vec<_>>>()?;
            senders.iter().try_for_each(|sender| meet(sender, &sink))?;
            start = Instant::now();
            senders.iter().try_for_each(|sender| runtime.send(sender, Ball::Burst(bursts)))?;
            SENDERS * bursts * BURST
        }
        Trial::Spawn => {
            (0..scale / 2).try_for_each(|_| runtime.send(&spawn(1)?, Ball::Count))?;
            scale / 2
        }
        Trial::Memory => {
            let before_bytes = footprint_bytes(&[Pid::this()])?;
            let actors = (0..scale).map(|_| spawn(1)).collect::<Result<Vec<_>>>()?;
            // Until all have started.
            std::thread::sleep(2 * length);
            let bytes = footprint_bytes(&[Pid::this()])? - before_bytes;
            std::mem::forget(actors);
            return Ok(Sample::of(bytes as f64 / scale as f64));
        }
        Trial::Death => bail!("that is no trial for actors"),
    };
    drop(alive);
    wait(&ended)?;
    Ok(Sample::of(start.elapsed().as_nanos() as f64 / count as f64))
}

fn wait(ended: &Receiver<()>) -> Result<()> {
    match ended.recv_timeout(PATIENCE) {
        Err(mpsc::RecvTimeoutError::Disconnected) => Ok(()),
        _ => bail!("the actors did not end"),
    }
}
