//! Two processes say hello. In two terminals, in either order:
//!
//! ```text
//! cargo run --example hello
//! cargo run --example hello -- "hello, world"
//! ```

use std::time::Duration;

use nearwire::{Result, Worker};

fn main() -> Result<()> {
    match std::env::args().nth(1) {
        None => receive(),
        Some(text) => send(&text),
    }
}

fn receive() -> Result<()> {
    let mut worker = Worker::open("greeter")?;
    let message = worker.recv()?;
    println!("{:?}: {:?}", message.action(), message.text()?);
    Ok(())
}

fn send(text: &str) -> Result<()> {
    let mut worker = Worker::unnamed()?;
    worker.wait_for("greeter", Duration::from_secs(60))?;
    worker.send("greeter", "greet", text.as_bytes())?;
    Ok(())
}
