//! A camera fills 8 MiB frames. A filter looks at each, and forwards it to two viewers. No frame is
//! ever copied, and any process may be killed and started again while the camera's memory stays level.
//!
//! ```text
//! cargo run --release --example camera -- left
//! cargo run --release --example camera -- right
//! cargo run --release --example camera -- filter
//! cargo run --release --example camera -- camera 300
//! ```
//!
//! The camera stops after so many frames, and the others after five seconds with none.

use std::thread::sleep;
use std::time::Duration;

use nearwire::{Envelope, Error, Message, Outbox, Result, WhenFull, Worker};

const FRAME_BYTES: usize = 8 << 20;
const FRAME_INTERVAL: Duration = Duration::from_millis(33);
const SILENCE: Duration = Duration::from_secs(5);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["camera", frames] => film(frames.parse()?)?,
        ["filter"] => watch("filter", |frame, outbox| {
            ["left", "right"]
                .into_iter()
                .try_for_each(|viewer| offer(outbox, viewer, frame.envelope()))
        })?,
        [viewer] => watch(viewer, |_, _| Ok(()))?,
        _ => return Err("say left, right, filter, or camera FRAMES".into()),
    }
    Ok(())
}

fn film(frames: i64) -> Result<()> {
    let mut camera = Worker::open("camera")?;
    // If a viewer hangs on to sixteen frames, the camera skips some rather than grow.
    camera.domain().set_blob_budget(16 * FRAME_BYTES)?;
    let pool = camera.pool().when_full(WhenFull::Timeout(FRAME_INTERVAL));
    for number in 0..frames {
        let mut frame = match pool.allocate(FRAME_BYTES) {
            Err(Error::OverBudget { .. }) => continue,
            frame => frame?,
        };
        frame.fill(number as u8);
        offer(
            camera.outbox(),
            "filter",
            Envelope::new("frame").flag(number).blobs(&[frame.freeze()]),
        )?;
        sleep(FRAME_INTERVAL);
    }
    println!("camera: {} MiB pooled", camera.domain().blob_usage()?.pooled_bytes >> 20);
    Ok(())
}

/// Sends, unless the receiver is away just now.
fn offer(outbox: &mut Outbox, to: &str, frame: Envelope<'_>) -> Result<()> {
    match outbox.send(to, frame, b"") {
        Err(error) if !error.is_gone() => Err(error),
        _ => Ok(()),
    }
}

fn watch(
    name: &str,
    mut pass_on: impl FnMut(&Message<'_>, &mut Outbox) -> Result<()>,
) -> Result<()> {
    let (mut inbox, mut outbox) = Worker::open(name)?.split();
    let (mut count, mut last) = (0, 0);
    loop {
        match inbox.recv_timeout(SILENCE) {
            Ok(frame) => {
                for blob in frame.blobs() {
                    assert!(
                        blob.bytes()?
                            .iter()
                            .step_by(4096)
                            .all(|&pixel| pixel == frame.flag() as u8)
                    );
                }
                pass_on(&frame, &mut outbox)?;
                (count, last) = (count + 1, frame.flag());
            }
            Err(Error::TimedOut { .. }) => break,
            Err(notice) if notice.is_notice() => eprintln!("{notice}"),
            Err(error) => return Err(error),
        }
    }
    println!("{name}: up to frame {last}, {count} in all");
    Ok(())
}
