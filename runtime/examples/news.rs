//! One publisher and any number of subscribers. A reader gets each story whose action matches its
//! filter, and a ticker only the latest, at its own pace.
//!
//! ```text
//! cargo run --example news -- read '^sport' &
//! cargo run --example news -- ticker &
//! cargo run --example news -- publish 2
//! ```

use std::error::Error;
use std::time::Duration;

use nearwire::{Envelope, Subscription, Worker};

const STORIES: i64 = 1000;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["publish", subscribers] => publish(subscribers.parse()?),
        ["read", filter] => follow(Subscription::new("news").filter(filter), Duration::ZERO),
        ["ticker"] => follow(Subscription::new("news").lossy(1), Duration::from_millis(20)),
        _ => Err("usage: news publish SUBSCRIBERS | read FILTER | ticker".into()),
    }
}

fn publish(subscribers: usize) -> Result<(), Box<dyn Error>> {
    let mut news = Worker::unnamed()?.publisher("news").open()?;
    news.wait_for_subscribers(subscribers, Duration::from_secs(60))?;
    for left in (0..STORIES).rev() {
        for section in ["sport/sailing", "weather"] {
            news.publish(Envelope::new(section).flag(left), b"all is calm")?;
        }
    }
    Ok(())
}

fn follow(subscription: Subscription<'_>, pause: Duration) -> Result<(), Box<dyn Error>> {
    let mut worker = Worker::unnamed()?;
    worker.subscribe(subscription)?;
    let (mut read, mut missed) = (0, 0);
    loop {
        let story = worker.recv()?;
        (read, missed) = (read + 1, missed + story.missed());
        if story.flag() == 0 {
            println!("read {read} stories, and missed {missed}");
            return Ok(());
        }
        drop(story);
        std::thread::sleep(pause);
    }
}
