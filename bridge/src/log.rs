//! Standard error. Text from other hosts is always written with `{:?}`, and so escaped.

use std::fmt::{self, Write};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use nearwire_program::note;
use parking_lot::Mutex;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// How long a warning is not said again.
const QUIET: Duration = Duration::from_secs(60);

/// How many different ones are said in that time.
const MAX_WARNINGS: usize = 256;

/// Says each warning of ours and of Zenoh's, but none in a flood.
pub(crate) fn start() {
    // Zenoh tells why a connection fails only at the debug level.
    let chosen = Targets::new()
        .with_default(Level::WARN)
        .with_target("zenoh::net::runtime::orchestrator", Level::DEBUG);
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(Warnings::default().with_filter(chosen)),
    );
}

#[derive(Default)]
struct Warnings(Mutex<HashMap<String, Instant>>);

impl<S: Subscriber> Layer<S> for Warnings {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut text = String::new();
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| _ = write!(text, "{value:?}"));
        if *event.metadata().level() > Level::WARN && !text.starts_with("Unable to connect") {
            return;
        }
        // The rest of this error of rustls's holds the time, which would make each retry a new warning.
        text.truncate(text.find(": verification time").unwrap_or(text.len()));
        let text = if event.metadata().target().starts_with("zenoh") { tidy(&text) } else { text };
        let (mut said, now) = (self.0.lock(), Instant::now());
        said.retain(|_, when| now - *when < QUIET);
        if said.len() < MAX_WARNINGS && !said.contains_key(&text) {
            note(format_args!("warning: {text}"));
            said.insert(text, now);
        }
    }
}

pub(crate) fn tidy_error(error: zenoh::Error) -> anyhow::Error {
    anyhow::anyhow!(tidy(&error.to_string()))
}

/// Makes one line of an error of Zenoh's, without the places in its source or a connection's own port.
fn tidy(text: &str) -> String {
    let mut words = Vec::new();
    for word in text.split(" Retry in ").next().unwrap_or_default().split_whitespace() {
        match word {
            "=>" => drop(words.pop()),
            _ if word.contains(".rs:") => drop(words.pop_if(|last| *last == "at")),
            _ => words.push(word),
        }
    }
    words.join(" ").replace(char::is_control, " ")
}
