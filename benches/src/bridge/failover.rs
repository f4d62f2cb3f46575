//! The longest pause in a slow stream, when the busier of two network paths goes silent.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::proxies::Proxies;
use crate::payload::{SMALL_BYTES, Stamp};
use crate::protocol::Sample;
use crate::side::{Connection, Side};

/// How long the stream runs before a path goes silent.
const BEFORE_SILENCE: Duration = Duration::from_millis(500);

/// Serves requests. The lead, which has the proxies, goes on sending for `after_silence`.
pub fn serve(
    side: &mut Side,
    mut connection: impl Connection<SMALL_BYTES>,
    proxies: Option<Proxies>,
    after_silence: Duration,
) -> Result<()> {
    side.serve_requests(|_| match &proxies {
        Some(proxies) => {
            send_each_millisecond(&mut connection, BEFORE_SILENCE)?;
            proxies.silence_the_busier();
            send_each_millisecond(&mut connection, after_silence)?;
            connection.send(Stamp::ONLY)?;
            Ok(Sample::default())
        }
        None => Ok(Sample::of(longest_pause(&mut connection)?.as_nanos() as f64)),
    })
}

fn send_each_millisecond(
    connection: &mut impl Connection<SMALL_BYTES>,
    length: Duration,
) -> Result<()> {
    let start = Instant::now();
    while start.elapsed() < length {
        connection.send(Stamp { sequence: 0, is_last: false })?;
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// Receives until the last message. Messages may be lost, so only their flag `is_last` is read.
fn longest_pause(connection: &mut impl Connection<SMALL_BYTES>) -> Result<Duration> {
    let (mut longest, mut previous, mut is_last) = (Duration::ZERO, None, false);
    while !is_last {
        connection.recv(|payload| is_last = payload[0] & 1 == 1)?;
        longest = longest.max(
            previous
                .replace(Instant::now())
                .map(|previous: Instant| previous.elapsed())
                .unwrap_or_default(),
        );
    }
    Ok(longest)
}
