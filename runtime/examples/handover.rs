//! A program that already uses the `shared_memory` crate hands a segment over as a blob. The
//! receiver needs neither that crate nor the segment's name, and may outlive the sender.
//!
//! ```text
//! cargo run --example handover
//! cargo run --example handover -- "some text"
//! ```

use std::error::Error;
use std::time::Duration;

use nearwire::{Backing, Envelope, Worker};
use shared_memory::ShmemConf;

fn main() -> Result<(), Box<dyn Error>> {
    let Some(text) = std::env::args().nth(1) else {
        let mut worker = Worker::open("heir")?;
        // Its sender could truncate this kind of memory, so `bytes` reads a copy.
        for blob in worker.recv()?.blobs() {
            println!("{:?}", String::from_utf8_lossy(blob.bytes()?));
        }
        return Ok(());
    };
    let mut segment = ShmemConf::new().size(text.len()).create()?;
    // SAFETY: no one else has the segment yet.
    unsafe { segment.as_slice_mut() }.copy_from_slice(text.as_bytes());

    let mut worker = Worker::unnamed()?;
    worker.wait_for("heir", Duration::from_secs(60))?;
    let blob = Backing::posix(segment.get_os_id())?.blob();
    worker.send("heir", Envelope::new("segment").blobs(&[blob]), b"")?;
    Ok(())
}
