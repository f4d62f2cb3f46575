//! Links that are opened during a pass.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::clock;
use crate::payload::{SMALL_BYTES, Stamp};
use crate::protocol::{Order, Sample};

/// Enough for the follower to reach its wait, and for the last sender's end to be dealt with.
const SETTLING: Duration = Duration::from_millis(5);

/// A receiver in the follower, to which the lead opens one sender after another.
pub trait Door {
    type Sender;

    /// Does what comes before an opening, and is not timed.
    fn prepare(&mut self) -> Result<()> {
        Ok(())
    }

    /// Opens a sender, and sends this as its first message.
    fn open(&mut self, payload: &[u8; SMALL_BYTES]) -> Result<Self::Sender>;

    /// Waits for a message from any sender, and shows it to `read`.
    fn recv(&mut self, read: impl FnMut(&[u8])) -> Result<()>;
}

/// Carries out one order. The lead answers with the time at which it began, and the follower with that at
/// which it was done.
pub fn carry_out<D: Door>(order: Order, door: &mut D, open: &mut Vec<D::Sender>) -> Result<Sample> {
    let time = match order {
        Order::Open(count) => {
            open.clear();
            door.prepare()?;
            sleep(SETTLING);
            let start = clock::now();
            for _ in 0..count {
                open.push(door.open(&Stamp::ONLY.to_bytes())?);
            }
            // The answer would wake the controller, on a CPU that is needed.
            sleep(SETTLING);
            start
        }
        Order::HearSenders(count) => {
            for _ in 0..count {
                let mut checked = None;
                door.recv(|payload| checked = Some(Stamp::check::<SMALL_BYTES>(payload, 0)))?;
                checked.expect("a receive shows one message")?;
            }
            clock::now()
        }
        _ => bail!("{order:?} needs a link"),
    };
    Ok(Sample::of(time.as_nanos() as f64))
}
