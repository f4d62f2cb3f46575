//! The passes in which senders are opened, for the cases `first-message` and `link-memory`.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::os::clock;
use crate::payload::{SMALL_BYTES, Stamp};
use crate::protocol::{Request, Sample};

/// Long enough for the follower to start waiting, and to deal with the closing of earlier senders.
const SETTLING_TIME: Duration = Duration::from_millis(5);

/// What a system must offer for these passes. The lead opens one sender after another, all to one
/// receiver in the follower.
pub trait SenderFactory {
    type Sender;

    /// Does the untimed work that comes before a sender is opened.
    fn prepare(&mut self) -> Result<()> {
        Ok(())
    }

    /// Opens a sender, and sends `payload` as its first message.
    fn open(&mut self, payload: &[u8; SMALL_BYTES]) -> Result<Self::Sender>;

    /// Waits for a message from any sender, and shows it to `read`.
    fn recv(&mut self, read: impl FnMut(&[u8])) -> Result<()>;
}

/// Responds with a reading of the clock: the lead's from before it opened the first sender, and the
/// follower's from after it checked the last message. The senders stay in `senders` until the next
/// request, so that their memory can be measured.
pub fn handle_request<F: SenderFactory>(
    request: Request,
    factory: &mut F,
    senders: &mut Vec<F::Sender>,
) -> Result<Sample> {
    let time = match request {
        Request::OpenSenders(count) => {
            senders.clear();
            factory.prepare()?;
            sleep(SETTLING_TIME);
            let start = clock::now();
            for _ in 0..count {
                senders.push(factory.open(&Stamp::ONLY.to_bytes())?);
            }
            // Responding now would wake the controller, on a CPU that the follower may need.
            sleep(SETTLING_TIME);
            start
        }
        Request::ReceiveFromSenders(count) => {
            for _ in 0..count {
                let mut checked = None;
                factory.recv(|payload| checked = Some(Stamp::check::<SMALL_BYTES>(payload, 0)))?;
                checked.expect("a receive shows one message")?;
            }
            clock::now()
        }
        _ => bail!("{request:?} is not a request for new senders"),
    };
    Ok(Sample::of(time.as_nanos() as f64))
}
