//! A setting that a late joiner catches up on, and an alarm while it is out of range. The broker runs
//! in this process here; `nearwire broker` would do as well.
//!
//! ```text
//! cargo run --example settings
//! ```

use std::time::Duration;

use nearwire::actor::{Outcome, System};
use nearwire::state::{Broker, Client};
use nearwire::{Severity, Worker};

const PATIENCE: Duration = Duration::from_secs(30);

fn main() -> Outcome {
    let system = System::start()?;
    system.actor().name("broker").spawn(Broker::new())?;
    let operator = Client::builder().start()?;
    operator.set("oven/celsius", "180", PATIENCE)?;

    // The oven starts later. It gets the snapshot, and then each update.
    let (oven, settings) =
        (Worker::open("oven")?, Client::builder().topic("oven/celsius").start()?);
    for next in ["450", "200", "0"] {
        let celsius = next_value(&settings)?;
        if celsius > 300 {
            oven.raise_alarm("too_hot", Severity::Error, &format!("asked for {celsius} °C"))?;
        } else {
            oven.lower_alarm("too_hot")?;
        }
        let alarms: Vec<_> =
            system.domain().alarms()?.into_iter().map(|alarm| alarm.name).collect();
        println!("{celsius} °C, with alarms {alarms:?}");
        operator.set("oven/celsius", next, PATIENCE)?;
    }
    Ok(())
}

fn next_value(client: &Client) -> Outcome<u32> {
    loop {
        if let Some(update) = client.recv_timeout(PATIENCE).ok_or("no setting came")?.update() {
            return Ok(str::from_utf8(update.payload())?.parse()?);
        }
    }
}
