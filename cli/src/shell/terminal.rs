//! The shell on a terminal: line editing, history and completion.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::{fs, thread};

use anyhow::Result;
use clap::CommandFactory;
use nearwire::{Domain, DomainBuilder};
use nix::sys::termios::{SetArg, tcgetattr, tcsetattr};
use rustyline::completion::{self, Completer, Quote};
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{Behavior, CompletionType, Config, Editor, ExternalPrinter};

use super::actor::{Leaving, Shell};
use super::commands::{self, Command};
use crate::output::{Output, note, one_line};
use crate::stop::{self, Stoppable};

/// So many lines wait for the terminal. Further ones are counted.
const WAITING_LINES: usize = 4096;

/// Ends the mode in which a terminal marks pasted text, which the editor has on while it reads.
const END_PASTE_MODE: &[u8] = b"\x1b[?2004l\n";

type LineEditor = Editor<Completion, FileHistory>;

pub(super) fn run(name: Option<&str>, domain: DomainBuilder) -> Result<()> {
    // If the output goes to a file, the prompt and the editor's control codes must not.
    let prints_to_terminal = io::stdout().is_terminal();
    let behavior = if prints_to_terminal { Behavior::Stdio } else { Behavior::PreferTerm };
    let config = Config::builder().completion_type(CompletionType::List).auto_add_history(true);
    let mut editor =
        LineEditor::with_config(config.behavior(behavior).max_history_size(1000)?.build())?;
    let printer = if prints_to_terminal { editor.create_external_printer().ok() } else { None };

    let (for_editor, outcomes) = mpsc::channel();
    let (for_signal, for_print) = (for_editor.clone(), for_editor.clone());
    stop::on_signal(move || _ = for_signal.send(Ok(())));
    let print = print_behind(printer, move |error| _ = for_print.send(Err(error)));
    let shell = Arc::new(Shell::start(name, domain, true, Box::new(print))?);
    let (_leaving, shared) = (Leaving(&shell), shell.clone());
    editor.set_helper(Some(Completion(shell.system.domain().clone())));

    // Nothing can end the editor's wait for a key, so it has a thread that can be left behind.
    let settings = tcgetattr(io::stdin())?;
    thread::spawn(move || for_editor.send(take_commands(editor, shared)));
    let outcome = outcomes.recv()?;
    if tcgetattr(io::stdin()).is_ok_and(|now| now != settings) {
        let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &settings);
        // A terminal is open for writing as well, and standard output may be a file.
        let _ = Stoppable(io::stdin()).write_all(END_PASTE_MODE);
    }
    outcome
}

fn take_commands(mut editor: LineEditor, shell: Arc<Shell>) -> Result<()> {
    let (news, heard) = mpsc::channel();
    let interrupted = news.clone();
    stop::on_ctrl_c(move || _ = interrupted.send(None));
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
            // On a thread of its own, so that Ctrl-C can leave it behind.
            let (shell, line, news) = (shell.clone(), line.to_owned(), news.clone());
            heard.try_iter().for_each(drop);
            let command = thread::spawn(move || {
                news.send(Some((thread::current().id(), commands::execute(&shell, &line))))
            });
            let is_for_it = |id| id == command.thread().id();
            match heard.iter().map_while(|news| news).find(|(id, _)| is_for_it(*id)) {
                Some((_, Ok(flow))) if flow.is_break() => return Ok(()),
                Some((_, Ok(_))) => {}
                Some((_, Err(error))) => note(format_args!("{error:#}")),
                None => {
                    note(" no longer waiting for that command");
                    break;
                }
            }
        }
    }
}

/// The editor's printer keeps the line that is being typed below what it prints, and a dumb terminal has
/// none. It can block until the next prompt, which the actor must not.
fn print_behind(
    mut printer: Option<impl ExternalPrinter + Send + 'static>,
    fail: impl Fn(anyhow::Error) + Send + 'static,
) -> impl FnMut(String) {
    // Relaxed: it is only a count.
    let left_out = Arc::new(AtomicU64::new(0));
    let ((queue, lines), count) = (mpsc::sync_channel(WAITING_LINES), left_out.clone());
    thread::spawn(move || {
        for line in lines {
            let text = match count.swap(0, Relaxed) {
                0 => line,
                count => format!("{line}\n({count} later lines came too fast to be shown)"),
            };
            match &mut printer {
                Some(printer) => _ = printer.print(text + "\n"),
                None => Output::new().line(text).unwrap_or_else(&fail),
            }
        }
    });
    move |line| _ = left_out.fetch_add(queue.try_send(line).is_err().into(), Relaxed)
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
