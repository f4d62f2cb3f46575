//! Ordinary traffic: many actions, sizes, senders, receivers and subscribers.
//!
//! One thread in the lead drives all senders, and one in the follower all receivers. A [`Traffic`]
//! says how many there are, a [`script`] makes the choices for each message, and [`loops`] has the
//! timed loops. A system supplies [`Senders`] and [`Receivers`].

#[cfg(feature = "aeron")]
mod aeron;
mod c;
mod checker;
mod contents;
mod loops;
mod nearwire;
pub mod script;

use anyhow::{Result, bail};

use self::checker::Checker;
use self::contents::Contents;
use crate::scenario::{System, Traffic};
use crate::side::Side;

/// Runs one side until the controller kills this process.
pub fn run(side: &mut Side, traffic: Traffic) -> Result<()> {
    match side.setup.system {
        System::Nearwire => nearwire::run(side, traffic),
        System::NearwireC => c::run(side, traffic),
        #[cfg(feature = "aeron")]
        System::Aeron => aeron::run(side, traffic),
        other => bail!("{} does not support this scenario", other.name()),
    }
}

/// A received message, as the checks see it.
#[derive(Clone, Copy)]
struct Received<'a> {
    payload: &'a [u8],
    /// None for a system whose users put the kind of a message in its payload.
    action: Option<&'a str>,
}

/// All of the lead's senders.
trait Senders {
    /// Sends as the step in `contents` says, and waits for room if it must.
    fn send<const IS_SMALL: bool>(&mut self, contents: Contents<IS_SMALL>) -> Result<()>;

    /// Sends as `send` does, waits for the echo, and returns whether `check` accepts it.
    fn round_trip<const IS_SMALL: bool>(
        &mut self,
        _contents: Contents<IS_SMALL>,
        _check: impl Fn(Received<'_>) -> bool,
    ) -> Result<bool> {
        bail!("these senders get no echoes")
    }

    /// Waits for [`Receivers::notify_lead`].
    fn wait_for_follower(&mut self) -> Result<()>;
}

/// All of the follower's receivers.
trait Receivers {
    /// Gives each receiver a turn, and shows its messages to `read` with the receiver's number.
    /// It may wait for a message, or return with none.
    fn receive(&mut self, read: impl FnMut(usize, Received<'_>)) -> Result<()>;

    /// Receives as `receive` does, and sends back each message that passes the checks.
    fn echo<const IS_SMALL: bool>(&mut self, checker: &mut Checker<'_, IS_SMALL>) -> Result<()>;

    /// Sends an empty message from the first receiver to the first sender.
    fn notify_lead(&mut self) -> Result<()>;
}
