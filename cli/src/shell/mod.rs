//! `nearwire shell`: `commands` come from a `terminal` or a script, and an `actor` carries them out.

mod actor;
mod commands;
mod terminal;

use std::io::{self, IsTerminal};
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::{Context, Result, ensure};
use nearwire::DomainBuilder;

use self::actor::{Leaving, Shell};
use crate::lines::Lines;
use crate::output::Output;
use crate::stop::{self, Stoppable, Stopped};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// The shell's own name, so that others can send to it [default: none]
    name: Option<String>,
}

pub(crate) fn run(Arguments { name }: Arguments, domain: DomainBuilder) -> Result<()> {
    if io::stdin().is_terminal() {
        return terminal::run(name.as_deref(), domain);
    }
    // The script's end, a signal and a line that cannot be printed each end the shell.
    let (for_script, outcomes) = mpsc::channel();
    let (for_signal, for_print) = (for_script.clone(), for_script.clone());
    let print = move |line: String| {
        if let Err(error) = Output::new().line(line) {
            let _ = for_print.send(Err(error));
        }
    };
    stop::on_signal(move || _ = for_signal.send(Err(Stopped.into())));
    let shell = Arc::new(Shell::start(name.as_deref(), domain, false, Box::new(print))?);
    let (leaving, shared) = (Leaving(&shell), shell.clone());
    thread::spawn(move || for_script.send(run_script(shared)));
    outcomes.recv()??;
    drop(leaving);
    outcomes.try_iter().collect()
}

fn run_script(shell: Arc<Shell>) -> Result<()> {
    let mut lines = Lines::new(Stoppable(io::stdin())).context("cannot read standard input")?;
    for number in 1_u64.. {
        let Some(line) = lines.next(usize::MAX).context("cannot read standard input")? else {
            break;
        };
        stop::check()?;
        let done = text_of(line).and_then(|line| commands::execute(&shell, line));
        if done.with_context(|| format!("line {number}"))?.is_break() {
            break;
        }
    }
    Ok(())
}

fn text_of(line: &[u8]) -> Result<&str> {
    let text = str::from_utf8(line).ok().filter(|text| !text.contains('\0'));
    let text = text.context("the script is not UTF-8")?;
    // Scripts that were joined have a byte-order mark in the middle.
    let text = text.trim_start_matches('\u{feff}');
    ensure!(!text.contains('\r'), "the script's lines end in a bare carriage return");
    Ok(text)
}
