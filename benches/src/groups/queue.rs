//! A stream whose messages each go to one of several members, which one thread of the follower serves in turn.

use anyhow::{Result, bail, ensure};

use super::Publisher;
use crate::payload::{SMALL_BYTES, Stamp};
use crate::protocol::{Request, Sample};
use crate::side::Side;

/// The members of a queue.
pub(super) trait Members {
    /// Shows `read` some of the messages that each member has. It may wait for one.
    fn recv(&mut self, read: impl FnMut(&[u8])) -> Result<()>;
}

/// Serves as the follower, which acknowledges the round trip that opens a pass, and then the pass.
pub(super) fn follow(
    side: &mut Side,
    mut members: impl Members,
    mut acknowledger: impl Publisher,
) -> Result<()> {
    side.serve_requests(|request| {
        let Request::Drain = request else { bail!("{request:?} is not a request for a queue") };
        acknowledger.publish(receive_all(&mut members)?)?;
        acknowledger.publish(receive_all(&mut members)?)?;
        Ok(Sample::default())
    })
}

/// Checks each message up to the last, in any order, and returns the last.
#[inline(never)]
fn receive_all(members: &mut impl Members) -> Result<Stamp> {
    let (mut count, mut sum, mut last, mut checked) = (0, 0, None, Ok(()));
    loop {
        members.recv(|payload| match Stamp::check_any::<SMALL_BYTES>(payload) {
            Ok(stamp) => {
                count += 1;
                sum += stamp.sequence;
                if stamp.is_last {
                    last = Some(stamp);
                }
            }
            Err(error) => checked = Err(error),
        })?;
        std::mem::replace(&mut checked, Ok(()))?;
        if let Some(last) = last
            && count > last.sequence
        {
            ensure!(sum == count * last.sequence / 2, "a message came twice, or not at all");
            return Ok(last);
        }
    }
}
