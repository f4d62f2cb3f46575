//! One side of a talk that `peer.c` and `peer.cpp` also hold. Each serves, or drives, any other.
//!
//! The server answers a call of a `Quote` and a blob with the quote turned round, and a blob of its own
//! whose bytes are one higher. It refuses another type, and kills itself when it is told to die.

use std::time::Duration;

use bytemuck::{Pod, Zeroable, bytes_of};
use nearwire::{Blob, Envelope, Error, PayloadType, Reason, Result, Typed, Worker};
use nix::sys::signal::{Signal, raise};

const LONG: Duration = Duration::from_secs(60);
const BLOB_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Default, Pod, Zeroable, Typed)]
#[repr(C)]
struct Level {
    price: f32,
    size: i16,
    _padding: [u8; 2],
}

/// It has each kind of field, on which the three languages must agree.
#[derive(Clone, Copy, Default, Pod, Zeroable, Typed)]
#[nearwire(name = "market.Quote")]
#[repr(C)]
struct Quote {
    bid: f64,
    ask: f64,
    best: Level,
    levels: [Level; 2],
    cells: [[u16; 3]; 2],
    symbol: [u8; 3],
    is_open: u8,
}

impl Quote {
    fn new(bid: f64, ask: f64) -> Self {
        Self { bid, ask, ..Self::default() }
    }
}

fn quote(blobs: &[Blob]) -> Envelope<'_> {
    Envelope::new("quote").blobs(blobs).payload_type(PayloadType::of::<Quote>())
}

fn serve() -> Result<()> {
    let (mut inbox, mut outbox) = Worker::open("server")?.split();
    loop {
        let message = inbox.recv_timeout(LONG)?;
        let Some(caller) = message.caller() else {
            raise(Signal::SIGKILL).unwrap();
            continue;
        };
        match message.typed::<Quote>() {
            Ok(&Quote { bid, ask, .. }) => {
                let bytes: Vec<_> =
                    message.blobs()[0].bytes()?.iter().map(|byte| byte + 1).collect();
                let blobs = [outbox.pool().copy(&bytes)?];
                outbox.reply(&caller, quote(&blobs), bytes_of(&Quote::new(ask, bid)))?;
            }
            Err(error) => outbox.refuse(&caller, &error.to_string())?,
        }
    }
}

fn drive() -> Result<()> {
    let mut worker = Worker::unnamed()?;
    let server = worker.wait_for("server", LONG)?;
    worker.monitor(&server)?;
    let blobs = [worker.pool().copy(&vec![7; BLOB_BYTES])?];
    let reply = worker.call(&server, quote(&blobs), bytes_of(&Quote::new(1.0, 2.0)), LONG)?;
    PayloadType::of::<Quote>().check(reply.payload_type.as_ref(), reply.payload.len())?;
    assert_eq!(reply.payload_type.as_ref(), Some(PayloadType::of::<Quote>()));
    assert_eq!(bytemuck::pod_read_unaligned::<Quote>(&reply.payload).bid, 2.0);

    let trade = PayloadType::new("market.Trade", size_of::<Quote>(), align_of::<Quote>())?;
    let refusal =
        worker.call(&server, Envelope::new("").payload_type(&trade), &reply.payload, LONG);
    let refusal = refusal.unwrap_err().to_string();
    assert!(refusal.contains("market.Trade") && refusal.contains("market.Quote"), "{refusal}");

    worker.send(&server, "die", b"")?;
    assert!(
        matches!(worker.recv_timeout(LONG), Err(Error::Ending(end)) if end.reason == Reason::Died)
    );
    assert!(worker.send(&server, "", b"").unwrap_err().is_gone());
    assert!(reply.blobs[0].bytes()? == vec![8; BLOB_BYTES]);
    Ok(())
}

fn main() -> Result<()> {
    if std::env::args().any(|argument| argument == "serve") { serve() } else { drive() }
}
