//! Ordinary traffic: many actions, sizes, senders, receivers and subscribers.
//!
//! One thread in the lead plays all senders, and one in the follower all receivers. A [`Traffic`]
//! says how many there are, a [`script`] makes the choices for each message, and [`passes`] has
//! the loops. A system supplies [`Senders`] and [`Receivers`].

#[cfg(feature = "aeron")]
mod aeron;
mod c;
pub mod cases;
mod checker;
mod contents;
mod description;
mod nearwire;
mod passes;
mod script;
mod variation;

use anyhow::{Result, bail};

use self::checker::Checker;
use self::contents::Contents;
pub use self::description::Traffic;
pub use self::variation::Variation;
use crate::side::Side;
use crate::systems::System;

/// Plays a side until the process is killed.
pub fn run(side: &mut Side, traffic: Traffic) -> Result<()> {
    match side.setup.system {
        System::Nearwire => nearwire::run(side, traffic),
        System::NearwireC => c::run(side, traffic),
        #[cfg(feature = "aeron")]
        System::Aeron => aeron::run(side, traffic),
        other => bail!("{} has no such case", other.name()),
    }
}

/// A received message, as the checks see it.
#[derive(Clone, Copy)]
struct Received<'a> {
    payload: &'a [u8],
    /// None for a system whose users put the kind of a message in its payload.
    action: Option<&'a str>,
}

/// The lead's ends.
trait Senders {
    /// Sends as the step in `contents` says, and waits for room if it must.
    fn send<const IS_SMALL: bool>(&mut self, contents: Contents<IS_SMALL>) -> Result<()>;

    /// Sends likewise, waits for the echo, and gives what `check` says of that.
    fn round_trip<const IS_SMALL: bool>(
        &mut self,
        _contents: Contents<IS_SMALL>,
        _check: impl Fn(Received<'_>) -> bool,
    ) -> Result<bool> {
        bail!("these senders get no echoes")
    }

    /// Waits for [`Receivers::signal`].
    fn wait_for_signal(&mut self) -> Result<()>;
}

/// The follower's ends.
trait Receivers {
    /// Gives each receiver a turn, and shows its messages to `read` with the receiver's number.
    /// It may wait for a message, or return with none.
    fn receive(&mut self, read: impl FnMut(usize, Received<'_>)) -> Result<()>;

    /// Receives likewise, and sends back each message that passes the checks.
    fn echo<const IS_SMALL: bool>(&mut self, checker: &mut Checker<'_, IS_SMALL>) -> Result<()>;

    /// Sends an empty message from the first receiver to the first sender.
    fn signal(&mut self) -> Result<()>;
}
