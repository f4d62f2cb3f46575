//! `nearwire top`: one thread looks, one reads keys, and the first draws.

use std::io::{self, BufWriter, IsTerminal};
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use nearwire::{Domain, DomainBuilder};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event};
use ratatui::crossterm::execute;
use ratatui::crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};

use super::screen::{Look, Screen};
use super::tables::{WORKER_HEADINGS, tabulate};
use super::view::{self, Patience, View};
use crate::stop::{self, Stoppable};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// The time between looks
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = check_interval)]
    interval: Duration,

    /// The column to sort workers by at first
    #[arg(
        long,
        value_name = "COLUMN",
        default_value = "BLOCKS",
        ignore_case = true,
        value_parser = PossibleValuesParser::new(WORKER_HEADINGS)
    )]
    sort: String,

    /// Have all processes measure each link's delay while this runs, and show its percentiles
    #[arg(long)]
    delays: bool,

    #[command(flatten)]
    patience: Patience,
}

fn check_interval(text: &str) -> Result<Duration> {
    let interval = humantime::parse_duration(text)?;
    ensure!(interval >= Duration::from_millis(100), "the shortest is 100ms");
    Ok(interval)
}

enum News {
    Look(Result<Box<Look>>),
    Input(io::Result<Event>),
    Stop,
}

pub(crate) fn run(arguments: Arguments, domain: DomainBuilder) -> Result<()> {
    ensure!(io::stdout().is_terminal(), "top needs a terminal: for a script, use ls --json");
    let (sender, news) = mpsc::sync_channel(1);
    let domain = view::join(domain)?;
    let column = WORKER_HEADINGS.iter().position(|it| it.eq_ignore_ascii_case(&arguments.sort));
    let mut screen = Screen::new(column.unwrap_or_default());
    let _measurement = arguments.delays.then(|| domain.measure_delays()).transpose()?;
    if arguments.delays {
        screen.show_links();
    }

    let (for_stop, for_looks) = (sender.clone(), sender.clone());
    // If other news waits, that wakes the drawing thread too.
    stop::on_signal(move || _ = for_stop.try_send(News::Stop));
    let _full_screen = FullScreen::enter().context("cannot use the terminal")?;
    thread::spawn(move || keep_looking(&domain, &arguments, &for_looks));
    thread::spawn(move || while sender.send(News::Input(event::read())).is_ok() {});
    show(screen, news.iter().take_while(|_| !stop::is_signalled()))
}

/// Gives the terminal back as it was, when it is dropped.
struct FullScreen;

impl FullScreen {
    fn enter() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let entered = Self;
        execute!(Stoppable(io::stdout()), EnterAlternateScreen)?;
        Ok(entered)
    }
}

impl Drop for FullScreen {
    fn drop(&mut self) {
        let _ = terminal::disable_raw_mode();
        let _ = execute!(Stoppable(io::stdout()), LeaveAlternateScreen);
    }
}

fn keep_looking(domain: &Domain, arguments: &Arguments, sender: &SyncSender<News>) {
    let mut before = None;
    loop {
        let start = Instant::now();
        let look = View::take(domain, arguments.patience.timeout).and_then(|view| {
            let tables = tabulate(&view, before.as_ref(), arguments.delays);
            let look = Look::new(tables, &view, domain.alarms()?);
            before = Some(view);
            Ok(Box::new(look))
        });
        if sender.send(News::Look(look)).is_err() {
            return;
        }
        thread::sleep(arguments.interval.saturating_sub(start.elapsed()));
    }
}

fn show(mut screen: Screen, mut news: impl Iterator<Item = News>) -> Result<()> {
    let output = BufWriter::new(Stoppable(io::stdout()));
    let mut terminal = Terminal::new(CrosstermBackend::new(output))?;
    loop {
        terminal.draw(|frame| screen.draw(frame))?;
        match news.next() {
            Some(News::Look(look)) => screen.update(*look?),
            Some(News::Input(input)) => {
                if input?.as_key_press_event().is_some_and(|key| screen.press(key).is_break()) {
                    return Ok(());
                }
            }
            Some(News::Stop) | None => return Ok(()),
        }
    }
}
