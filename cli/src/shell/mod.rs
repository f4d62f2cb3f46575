//! `nearwire shell`: `commands` come from a `terminal` or a script, and an `actor` carries them out.

mod actor;
mod commands;
mod terminal;

use std::io::{self, BufRead, IsTerminal};

use anyhow::{Context, Result, ensure};
use nearwire::DomainBuilder;

use self::actor::{Leaving, Shell};
use crate::output::Output;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// The shell's own name, so that others can send to it [default: none]
    name: Option<String>,
}

pub(crate) fn run(Arguments { name }: Arguments, domain: DomainBuilder) -> Result<()> {
    if io::stdin().is_terminal() {
        return terminal::run(name.as_deref(), domain);
    }
    let print = |line: String| _ = Output::new().line(line);
    let shell = Shell::start(name.as_deref(), domain, false, Box::new(print))?;
    let _leaving = Leaving(&shell);
    for (line, number) in io::stdin().lock().split(b'\n').zip(1_u64..) {
        let line = line.context("cannot read standard input")?;
        let done = text_of(&line).and_then(|line| commands::execute(&shell, line));
        if done.with_context(|| format!("line {number}"))?.is_break() {
            break;
        }
    }
    Ok(())
}

fn text_of(line: &[u8]) -> Result<&str> {
    let text = str::from_utf8(line).ok().filter(|text| !text.contains('\0'));
    let text = text.context("the script is not UTF-8")?;
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\r');
    ensure!(!text.contains('\r'), "the script's lines end in a bare carriage return");
    Ok(text)
}
