//! The shell on a terminal: line editing, history and completion.

use std::fs;

use anyhow::Result;
use clap::CommandFactory;
use nearwire::{Domain, DomainBuilder};
use rustyline::completion::{self, Completer, Quote};
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor, ExternalPrinter};

use super::actor::Shell;
use super::commands::{self, Command};
use crate::output::{note, one_line};

pub(super) fn run(name: Option<&str>, domain: DomainBuilder) -> Result<()> {
    let config = Config::builder().completion_type(CompletionType::List).auto_add_history(true);
    let config = config.max_history_size(1000)?.build();
    let mut editor = Editor::<Completion, FileHistory>::with_config(config)?;
    // It keeps the line that is being typed below what it prints. A dumb terminal has none.
    let mut printer = editor.create_external_printer().ok();
    let print = move |line: String| match &mut printer {
        Some(printer) => _ = printer.print(line + "\n"),
        None => _ = crate::output::Output::new().line(line),
    };
    let mut shell = Shell::start(name, domain, true, Box::new(print))?;
    editor.set_helper(Some(Completion(shell.system.domain().clone())));
    // A shell that cannot keep its history still works.
    let folder = dirs::state_dir().map(|folder| folder.join("nearwire"));
    let history = folder.filter(|it| fs::create_dir_all(it).is_ok()).map(|it| it.join("history"));
    history.iter().for_each(|history| _ = editor.load_history(history));
    crate::say_ready("type help", shell.system.domain());
    loop {
        let line = match editor.readline("nearwire> ") {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            line => line?,
        };
        history.iter().for_each(|history| _ = editor.append_history(history));
        // Pasted text may have several.
        for line in line.lines() {
            match commands::execute(&mut shell, line) {
                Ok(flow) if flow.is_break() => return Ok(()),
                Ok(_) => {}
                Err(error) => note(format_args!("{error:#}")),
            }
        }
    }
}

#[derive(rustyline::Helper, rustyline::Hinter, rustyline::Highlighter, rustyline::Validator)]
struct Completion(Domain);

impl Completion {
    /// What may follow these words.
    fn choices(&self, words: &[String], is_flag: bool) -> Vec<String> {
        let mut all = Command::command();
        all.build();
        let command = words.iter().fold(&all, |it, word| it.find_subcommand(word).unwrap_or(it));
        if is_flag {
            let flags = command.get_arguments().filter_map(clap::Arg::get_long);
            return flags.map(|flag| format!("--{flag}")).collect();
        }
        if command.has_subcommands() {
            return command.get_subcommands().map(|it| it.get_name().into()).collect();
        }
        let workers = self.0.workers().unwrap_or_default();
        let addresses = workers.iter().filter_map(|listing| listing.reference.address());
        let names = addresses
            .map(|it| if it.domain() == self.0.name() { it.worker() } else { it.as_str() });
        // The editor would write a control to the terminal as it is.
        names.filter(|name| one_line(name) == *name).map(Into::into).collect()
    }
}

impl Completer for Completion {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        at: usize,
        _: &rustyline::Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let (start, word) = completion::extract_word(line, at, Some('\\'), char::is_whitespace);
        let word = completion::unescape(word, Some('\\'));
        let before = shlex::split(&line[..start]).unwrap_or_default();
        let choices = self.choices(&before, word.starts_with('-')).into_iter();
        let is_special = |character| " '\"\\#".contains(character);
        let escape = |choice| completion::escape(choice, Some('\\'), is_special, Quote::None) + " ";
        Ok((start, choices.filter(|choice| choice.starts_with(&*word)).map(escape).collect()))
    }
}
