//! An async server answers serde requests, until it has had none for a second.
//!
//! ```text
//! cargo run --features serde,tokio --example sum
//! cargo run --features serde,tokio --example sum -- 1 2 3
//! ```

use std::error::Error;
use std::time::Duration;

use nearwire::Worker;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(60);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let terms: Vec<f64> =
        std::env::args().skip(1).map(|term| term.parse()).collect::<Result<_, _>>()?;
    if terms.is_empty() { serve().await } else { ask(&terms).await }
}

async fn serve() -> Result<(), Box<dyn Error>> {
    let (mut inbox, mut outbox) = Worker::open("sum")?.split();
    let mut patience = PATIENCE;
    while let Ok(request) = timeout(patience, inbox.recv_async()).await {
        let request = request?;
        let sum: f64 = request.decode::<Vec<f64>>()?.iter().sum();
        outbox.to(request.sender())?.send_serde_async("sum", &sum).await?;
        patience = Duration::from_secs(1);
    }
    Ok(())
}

async fn ask(terms: &[f64]) -> Result<(), Box<dyn Error>> {
    let (mut inbox, mut outbox) = Worker::unnamed()?.split();
    let server = outbox.wait_for_async("sum", PATIENCE).await?;
    outbox.to(&server)?.send_serde_async("add", terms).await?;
    println!("{}", timeout(PATIENCE, inbox.recv_async()).await??.decode::<f64>()?);
    Ok(())
}
