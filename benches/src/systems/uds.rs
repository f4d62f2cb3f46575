//! A Unix stream socket: one write per message, and reads that take all that has arrived.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use anyhow::{Context, Result};

use crate::payload::Stamp;
use crate::protocol::{Role, Wait};
use crate::side::{Connection, MAX_BATCH, Side};

pub fn run<const BYTES: usize>(side: &mut Side) -> Result<()> {
    let path = side.setup.folder.join("socket");
    let socket = if side.setup.role == Role::Follower {
        let listener = UnixListener::bind(&path).context("binding the socket")?;
        side.wait_for_other_side()?;
        listener.accept().context("accepting the lead")?.0
    } else {
        side.wait_for_other_side()?;
        UnixStream::connect(&path).context("connecting to the follower")?
    };
    socket.set_nonblocking(side.setup.wait == Wait::Spin)?;
    side.serve::<BYTES>(Uds(BufReader::with_capacity(MAX_BATCH * BYTES, SpinningSocket(socket))))
}

struct Uds(BufReader<SpinningSocket>);

impl<const BYTES: usize> Connection<BYTES> for Uds {
    fn send(&mut self, stamp: Stamp) -> Result<()> {
        self.0.get_mut().write_all(&stamp.to_bytes::<BYTES>()).context("writing to the socket")
    }

    fn recv(&mut self, mut read: impl FnMut(&[u8])) -> Result<()> {
        if let Some(payload) = self.0.fill_buf().context("reading the socket")?.get(..BYTES) {
            read(payload);
            self.0.consume(BYTES);
        } else {
            let mut payload = [0; BYTES];
            self.0.read_exact(&mut payload).context("reading the rest of a message")?;
            read(&payload);
        }
        Ok(())
    }
}

/// A socket that tries again at once if it is non-blocking and a call would block.
struct SpinningSocket(UnixStream);

impl SpinningSocket {
    fn retry_until_ready(mut call: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
        loop {
            match call() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result,
            }
        }
    }
}

impl Read for SpinningSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Self::retry_until_ready(|| self.0.read(buffer))
    }
}

impl Write for SpinningSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Self::retry_until_ready(|| self.0.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
