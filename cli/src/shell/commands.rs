//! The shell's commands.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::error::ErrorKind;
use clap::{Parser, ValueEnum};
use nearwire::actor::Addr;
use nearwire::{Packet, Reason, Subscription};

use super::actor::{Shell, answer};
use crate::output::{Output, one_line};
use crate::{alarms, inspect, state};

/// Words are quoted as in sh, and # starts a comment.
#[derive(Debug, Parser)]
#[command(name = "", multicall = true, subcommand_value_name = "COMMAND")]
pub(super) enum Command {
    /// List the workers
    #[command(alias = "list")]
    Ls(inspect::ls::Arguments),
    /// Send a message
    Send(Letter),
    /// Make a call, and print the reply
    Call {
        #[command(flatten)]
        letter: Letter,
        /// Fail after so long with no reply
        #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
        timeout: Duration,
    },
    /// Publish a message to a group
    #[command(alias = "pub")]
    Publish(Letter),
    /// Print a group's messages as they come. On a terminal it misses some rather than slow a publisher
    #[command(alias = "sub")]
    Subscribe {
        group: String,
        /// Take only the messages in whose action this regular expression finds a match
        #[arg(long, value_name = "REGEX")]
        filter: Option<String>,
    },
    /// Stop that
    Unsubscribe { group: String },
    /// Print a worker's end when it comes
    Monitor { address: String },
    /// Stop that
    Unmonitor { address: String },
    /// Print a worker's end when it comes, and have it end if the shell is killed
    Link { address: String },
    /// Stop that
    Unlink { address: String },
    /// Ask a worker to exit or, with no address, leave the shell
    Exit {
        address: Option<String>,
        #[arg(default_value = "shutdown")]
        reason: Why,
    },
    /// Move an actor to the system that another worker belongs to
    Move {
        actor: String,
        destination: String,
        /// Leave it where it is if that takes longer
        #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
        timeout: Duration,
    },
    /// List, get, set or delete the topics that brokers keep
    State(state::Arguments),
    /// List the alarms that stand
    Alarms,
    /// Wait until so many messages and endings have come that no earlier wait has counted
    Wait {
        #[arg(default_value_t = 1)]
        count: u64,
        /// Fail after so long
        #[arg(long, default_value = "30s", value_parser = humantime::parse_duration)]
        timeout: Duration,
    },
    /// Do nothing for a while, such as 500ms or 5s
    Sleep {
        #[arg(value_parser = humantime::parse_duration)]
        duration: Duration,
    },
    /// Leave the shell
    Quit,
}

#[derive(Debug, clap::Args)]
pub(super) struct Letter {
    /// NAME, NAME@DOMAIN or a worker's reference
    address: String,
    /// The payload. Several words are joined by spaces
    #[arg(allow_negative_numbers = true)]
    text: Vec<String>,
    /// What the message is for
    #[arg(long)]
    action: Option<String>,
}

impl Letter {
    fn open(self) -> (String, Packet) {
        (self.address, Packet::new(self.action.unwrap_or_default(), self.text.join(" ")))
    }
}

#[derive(Clone, Debug, ValueEnum)]
pub(super) enum Why {
    Normal,
    Shutdown,
    Killed,
}

/// How many of each publisher's latest messages wait for a terminal.
const TERMINAL_DEPTH: usize = 256;

/// Carries out one line. It breaks if the shell is to end.
pub(super) fn execute(shell: &Shell, line: &str) -> Result<ControlFlow<()>> {
    let words = shlex::split(line).context("a quote is not closed")?;
    if !words.is_empty() {
        match Command::try_parse_from(words) {
            Ok(Command::Quit | Command::Exit { address: None, .. }) => {
                return Ok(ControlFlow::Break(()));
            }
            Ok(command) => carry_out(shell, command)?,
            Err(help) if help.kind() == ErrorKind::DisplayHelp => {
                Output::new().line(help.to_string().trim_end())?
            }
            Err(error) => bail!("{}: try help", one_line(&summary(&error))),
        }
    }
    Ok(ControlFlow::Continue(()))
}

/// The first paragraph, on one line.
fn summary(error: &clap::Error) -> String {
    let text = error.to_string();
    let paragraph = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    Vec::from_iter(paragraph.split_whitespace()).join(" ")
}

fn carry_out(shell: &Shell, command: Command) -> Result<()> {
    let find = |address: &str| shell.system.domain().find(address);
    match command {
        Command::Ls(arguments) => inspect::ls::run(arguments, shell.domain.clone()),
        Command::Alarms => alarms::run(Default::default(), shell.domain.clone()),
        Command::State(arguments) if arguments.is_endless() => {
            bail!("a watch would never end: use state list, or give --count")
        }
        Command::State(arguments) => state::run(arguments, shell.domain.clone()),
        Command::Send(letter) => {
            let (address, packet) = letter.open();
            let receiver = Addr::from(find(&address)?);
            shell.act(move |cx| Ok(cx.send(&receiver, packet)?))
        }
        Command::Call { letter, timeout } => {
            let (address, packet) = letter.open();
            let (reply, mut output) =
                (call(shell, find(&address)?.into(), packet, timeout)?, Output::new());
            output.payload(&reply.payload).and_then(|()| output.flush())
        }
        Command::Publish(letter) => {
            let (group, packet) = letter.open();
            shell.act(move |cx| cx.publish(&group, &packet).map(drop))
        }
        Command::Subscribe { group, filter } => {
            let is_lossy = shell.is_on_terminal;
            shell.act(move |cx| {
                let all = Subscription::new(&group).filter(filter.as_deref().unwrap_or_default());
                cx.subscribe(if is_lossy { all.lossy(TERMINAL_DEPTH) } else { all })
            })
        }
        Command::Unsubscribe { group } => {
            let unknown = anyhow!("the shell does not subscribe to {group:?}");
            shell.act(move |cx| cx.unsubscribe(&group))?.then_some(()).ok_or(unknown)
        }
        Command::Monitor { address } => shell.act(move |cx| cx.monitor(&address).map(drop)),
        Command::Link { address } => shell.act(move |cx| cx.link(&address).map(drop)),
        Command::Unmonitor { address } => {
            shell.act(move |cx| cx.domain().find(&address).map(|it| cx.unmonitor(&it)))
        }
        Command::Unlink { address } => {
            shell.act(move |cx| cx.domain().find(&address).map(|it| cx.unlink(&it)))
        }
        Command::Exit { address: Some(address), reason } => {
            let reason = match reason {
                Why::Normal => Reason::Normal,
                Why::Shutdown => Reason::Shutdown,
                Why::Killed => Reason::Killed,
            };
            shell.act(move |cx| cx.exit(&address, reason))
        }
        Command::Move { actor, destination, timeout } => {
            Ok(shell.system.move_to(&actor, &destination, timeout)?)
        }
        Command::Wait { count, timeout } => shell.wait(count, timeout),
        Command::Sleep { duration } => {
            std::thread::sleep(duration);
            Ok(())
        }
        Command::Quit | Command::Exit { address: None, .. } => Ok(()),
    }
}

fn call(shell: &Shell, callee: Addr<Packet>, packet: Packet, timeout: Duration) -> Result<Packet> {
    answer(&shell.begin(move |cx, answer| {
        let later = answer.clone();
        let made = cx.call(&callee, packet, timeout, move |_, reply, _| Ok(later.send(reply)?));
        made.unwrap_or_else(|error| _ = answer.send(Err(error)));
    }))
}
