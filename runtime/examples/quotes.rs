//! A feed writes plain structs in place, and a book reads them in batches with no copy.
//!
//! ```text
//! cargo run --release --example quotes -- book
//! cargo run --release --example quotes -- feed
//! ```

use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use nearwire::{Domain, Result, Wait};

const QUOTES: u64 = 1_000_000;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Quote {
    instrument: u64,
    price_cents: u64,
}

fn main() -> Result<()> {
    let domain = Domain::join()?;
    match std::env::args().nth(1).as_deref() {
        Some("feed") => feed(&domain),
        _ => book(&domain),
    }
}

fn feed(domain: &Domain) -> Result<()> {
    let mut worker = domain.worker("feed").open()?;
    let book = worker.wait_for("book", Duration::from_secs(60))?;
    let mut sender = worker.to(&book)?;
    for number in 0..QUOTES {
        let mut quote = sender.reserve_plain::<Quote>("quote")?;
        quote.instrument = number % 4;
        quote.price_cents = number;
        quote.commit();
    }
    Ok(())
}

fn book(domain: &Domain) -> Result<()> {
    // With a core to spare, call `nearwire::numa::pin_to_cpu` first: rings then go to its node.
    let mut worker = domain.worker("book").wait(Wait::Spin).open()?;
    let (mut prices, mut count) = ([0; 4], 0);
    while count < QUOTES {
        count += worker.inbox().recv_batch(256, |message| match message.plain::<Quote>() {
            Ok(quote) => prices[quote.instrument as usize % prices.len()] = quote.price_cents,
            Err(error) => eprintln!("{error}"),
        })? as u64;
    }
    println!("{count} quotes; the last prices are {prices:?}");
    Ok(())
}
