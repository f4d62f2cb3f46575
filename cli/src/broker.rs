//! `nearwire broker`

use std::path::PathBuf;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use nearwire::actor::System;
use nearwire::state::Broker;
use nearwire::{DomainBuilder, Error, Reason};

use crate::stop;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// The broker's name, which may end in @DOMAIN
    #[arg(default_value = "broker")]
    name: String,

    /// A broker to catch up from before serving, and to replicate with both ways; repeatable
    #[arg(long, value_name = "ADDRESS")]
    peer: Vec<String>,

    /// Keep state on disk in this folder, and confirm a write once it is there [default: in memory]
    #[arg(long, value_name = "FOLDER")]
    store: Option<PathBuf>,

    /// How many topics may have a value [default: 4194304]
    #[arg(long, value_name = "N")]
    max_topics: Option<usize>,

    /// How much they may take [default: 1GiB]
    #[arg(long, value_name = "SIZE")]
    max_bytes: Option<ByteSize>,

    /// How far a subscriber may be behind before it must sync again [default: 32MiB]
    #[arg(long, value_name = "SIZE")]
    backlog: Option<ByteSize>,
}

pub(crate) fn run(arguments: Arguments, domain: DomainBuilder) -> Result<()> {
    let (name, domain) = crate::join_for(&arguments.name, domain)?;
    let mut broker = arguments.peer.iter().fold(Broker::new(), Broker::peer);
    if let Some(topics) = arguments.max_topics {
        broker = broker.max_topics(topics);
    }
    if let Some(bytes) = arguments.max_bytes {
        broker = broker.max_bytes(bytes.as_u64().try_into()?);
    }
    if let Some(bytes) = arguments.backlog {
        broker = broker.backlog_bytes(bytes.as_u64().try_into()?);
    }
    let mut kept = "in memory".into();
    if let Some(folder) = &arguments.store {
        broker = broker.store(folder)?;
        kept = format!("stored in {folder:?}");
    }
    let (what, place) = (format!("the broker {name:?}, with state {kept}"), domain.clone());
    let (system, mut watcher) =
        (System::builder().domain(&domain).threads(1).start()?, domain.unnamed().open()?);
    stop::stop_on_signal(watcher.stop_handle());
    watcher.monitor(
        &system
            .actor()
            .name(name)
            .spawn(broker.on_ready(move || crate::say_ready(what, &place)))?,
    )?;
    loop {
        match watcher.recv() {
            Err(Error::Ending(ending)) => match ending.reason {
                Reason::Normal | Reason::Shutdown => return Ok(()),
                reason => bail!("the broker has ended ({reason})"),
            },
            Err(Error::Stopped) => {
                system.shutdown();
                return Ok(());
            }
            Err(error) if !error.is_notice() => return Err(error.into()),
            _ => {}
        }
    }
}
