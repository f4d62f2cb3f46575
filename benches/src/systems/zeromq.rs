//! ZeroMQ over `ipc://`, with a PUSH and a PULL socket each way, which block and never drop.
//!
//! Receives block: messages come through an I/O thread, which a spinning caller would starve.

use anyhow::{Context, Result};
use zmq::{Message, Socket};

use crate::payload::Stamp;
use crate::protocol::Role;
use crate::side::{Connection, Side};

/// Ten times the default, for longer batches. Ten times more again is slower.
pub const HIGH_WATER_MARK: i32 = 10_000;

pub fn run<const BYTES: usize>(side: &mut Side) -> Result<()> {
    let setup = side.setup.clone();
    let endpoint = |role: Role| format!("ipc://{}", setup.folder.join(role.name()).display());

    // The I/O thread starts with the first socket.
    let context = zmq::Context::new();
    let pull = side.start_threads(|| context.socket(zmq::PULL).context("making a PULL socket"))?;
    let push = context.socket(zmq::PUSH).context("making a PUSH socket")?;
    pull.set_rcvhwm(HIGH_WATER_MARK)?;
    push.set_sndhwm(HIGH_WATER_MARK)?;
    pull.bind(&endpoint(setup.role)).context("binding")?;
    side.wait_for_other_side()?;
    push.connect(&endpoint(setup.role.other())).context("connecting")?;
    side.serve::<BYTES>(Zeromq { push, pull, message: Message::new() })
}

struct Zeromq {
    push: Socket,
    pull: Socket,
    message: Message,
}

impl<const BYTES: usize> Connection<BYTES> for Zeromq {
    #[inline(always)]
    fn send(&mut self, stamp: Stamp) -> Result<()> {
        let mut message = Message::with_size(BYTES);
        stamp.write(&mut message[..BYTES]);
        self.push.send(message, 0).context("sending")
    }

    #[inline(always)]
    fn recv(&mut self, mut read: impl FnMut(&[u8])) -> Result<()> {
        self.pull.recv(&mut self.message, 0).context("receiving")?;
        read(&self.message);
        Ok(())
    }
}
