//! The flags by which a program describes itself.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::{fs, process};

use anyhow::{Context, Result};
use clap::{Args, Command, FromArgMatches, Parser};
use clap_complete::Shell;

#[derive(Debug, Args)]
#[command(about = None, long_about = None)]
struct Describe {
    /// Print the completions for a shell, and exit
    #[arg(long, value_name = "SHELL", exclusive = true)]
    completions: Option<Shell>,

    /// Write the man pages into a folder, and exit
    #[arg(long, value_name = "FOLDER", exclusive = true)]
    man_pages: Option<PathBuf>,
}

/// Reads a command line. It exits on bad usage, and once it has served `--help`, `--version`,
/// `--completions` or `--man-pages`.
pub fn parse<T: Parser>(arguments: impl IntoIterator<Item = OsString>) -> T {
    let own = T::command();
    let about = own.get_about().cloned().unwrap_or_default();
    let mut command = Describe::augment_args(own).about(about);
    let matches = match command.clone().subcommand_required(false).try_get_matches_from(arguments) {
        Ok(matches) => matches,
        Err(error) if error.use_stderr() => error.exit(),
        // It is the help or the version, and clap would exit 0 though it could not print them.
        Err(text) => exit(check_printed(text.print())),
    };
    let described = match Describe::from_arg_matches(&matches) {
        Ok(Describe { completions: Some(shell), .. }) => print_completions(command, shell),
        Ok(Describe { man_pages: Some(folder), .. }) => fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(command, &folder))
            .with_context(|| format!("cannot write man pages into {folder:?}")),
        _ => {
            return T::from_arg_matches(&matches)
                .unwrap_or_else(|error| error.format(&mut command).exit());
        }
    };
    exit(described)
}

fn exit(outcome: Result<()>) -> ! {
    process::exit(outcome.map_err(|error| crate::note(format_args!("{error:#}"))).is_err().into())
}

fn print_completions(mut command: Command, shell: Shell) -> Result<()> {
    // The generator panics if it cannot write.
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut command, name, &mut script);
    check_printed(io::stdout().write_all(&script))
}

fn check_printed(outcome: io::Result<()>) -> Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}
