//! `nearwire alarms`

use anyhow::Result;
use nearwire::{Alarm, AlarmChange, DomainBuilder};
use serde::Serialize;

use crate::output::{Output, name_of};
use crate::stop::Waiter;

#[derive(Debug, Default, clap::Args)]
pub(crate) struct Arguments {
    /// Go on, and print each alarm that is raised or lowered
    #[arg(long)]
    watch: bool,

    /// Print each as a line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Json<'a> {
    name: &'a str,
    /// As the commands take it.
    origin: String,
    /// As people are shown it.
    origin_name: String,
    severity: &'a str,
    time: String,
    comment: &'a str,
    raised: bool,
}

pub(crate) fn run(Arguments { watch, json }: Arguments, domain: DomainBuilder) -> Result<()> {
    let (domain, mut output) = (domain.join()?, Output::new());
    let mut print = |alarm: &Alarm, raised| {
        let Alarm { name, severity, time, comment, .. } = alarm;
        let origin_name = alarm.origin_name();
        let time = humantime::format_rfc3339_millis(*time).to_string();
        match json {
            true => output
                .json(&Json {
                    name,
                    origin: name_of(&alarm.origin),
                    origin_name,
                    severity: severity.name(),
                    time,
                    comment,
                    raised,
                })
                .and_then(|()| output.flush()),
            false => output.line(format_args!(
                "{time} {:8} {name:?} from {origin_name:?}: {comment:?}",
                if raised { severity.name() } else { "lowered" }
            )),
        }
    };
    if !watch {
        return domain.alarms()?.iter().try_for_each(|alarm| print(alarm, true));
    }
    let (mut changes, waiter) = (domain.watch_alarms()?, Waiter::new()?);
    crate::say_ready("watching alarms", &domain);
    while let Ok(change) = waiter.wait(changes.recv_async()) {
        match change? {
            AlarmChange::Raised(alarm) => print(&alarm, true)?,
            AlarmChange::Lowered(alarm) => print(&alarm, false)?,
        }
    }
    Ok(())
}
