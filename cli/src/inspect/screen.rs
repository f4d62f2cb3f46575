//! How `top` looks, and what its keys do.

use std::cmp::Reverse;
use std::ops::ControlFlow;

use bytesize::ByteSize;
use nearwire::Alarm;
use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{self, Block, Borders, Paragraph};

use super::table::Table;
use super::view::View;
use crate::output::one_line;

const PAGES: [&str; 7] = ["workers", "links", "processes", "groups", "waits", "alarms", "journals"];

/// So many of the pages are tables, and the rest are lists.
const TABLES: usize = 4;

/// The most lines that each list takes below a table.
const PANEL_LINES: usize = 6;

/// All that is shown of one look.
pub(super) struct Look {
    tables: [Table; TABLES],
    /// Waits, alarms and journals.
    lists: [Vec<String>; 3],
    /// The list of journals is longer than this, since it has their cursors too.
    journal_count: usize,
}

impl Look {
    pub(super) fn new(
        (tables, waits): ([Table; TABLES], Vec<String>),
        view: &View,
        mut alarms: Vec<Alarm>,
    ) -> Self {
        alarms.sort_by_key(|alarm| Reverse((alarm.severity, alarm.time)));
        let line = |Alarm { severity, name, origin, comment, time, .. }: &Alarm| {
            let (time, origin) = (humantime::format_rfc3339_seconds(*time), view.label(origin));
            let (name, comment) = (one_line(name), one_line(comment));
            format!("{time} {} {name} from {origin}: {comment}", severity.name())
        };
        let lists = [waits, alarms.iter().map(line).collect(), journal_lines(view)];
        let journals = view.snapshot.workers.iter().filter(|worker| worker.journal.is_some());
        Self { tables, lists, journal_count: journals.count() }
    }

    /// The number in a page's tab.
    fn count(&self, page: usize) -> usize {
        if PAGES[page] == "journals" { self.journal_count } else { self.length(page) }
    }

    fn length(&self, page: usize) -> usize {
        self.tables
            .get(page)
            .map_or_else(|| self.lists[page - TABLES].len(), |table| table.rows.len())
    }
}

/// A line for each journal, and below it one for each of its cursors, with the greatest lag first.
fn journal_lines(view: &View) -> Vec<String> {
    let mut lines = Vec::new();
    for worker in &view.snapshot.workers {
        let Some(info) = &worker.journal else { continue };
        let (name, count) = (view.label(&worker.reference), info.next.saturating_sub(info.first));
        let size = ByteSize(info.bytes).display().iec_short();
        lines.push(format!("{name} has {count} messages in {size}, from position {}", info.first));
        let mut lags = Vec::from_iter(info.lags());
        lags.sort_by_key(|&(_, lag)| Reverse(lag));
        for (cursor, lag) in lags {
            lines.push(format!("  cursor {} is {lag} behind", one_line(cursor)));
        }
    }
    lines
}

pub(super) struct Screen {
    look: Option<Look>,
    page: usize,
    /// For each table, the column that it is sorted by, and whether in reverse.
    orders: [(usize, bool); TABLES],
    first_row: usize,
    /// How many rows were last seen to fit.
    height: usize,
    is_paused: bool,
}

impl Screen {
    pub(super) fn new(column: usize) -> Self {
        let orders = [column, 3, 2, 3].map(|column| (column, false));
        Self { look: None, page: 0, orders, first_row: 0, height: 0, is_paused: false }
    }

    /// Turns to the page of links.
    pub(super) fn show_links(&mut self) {
        self.page = 1;
    }

    pub(super) fn update(&mut self, look: Look) {
        if !self.is_paused {
            self.look = Some(look);
        }
    }

    pub(super) fn press(&mut self, key: KeyEvent) -> ControlFlow<()> {
        let table = self.look.as_ref().and_then(|look| look.tables.get(self.page));
        let columns = table.map_or(1, |table| table.headings.len());
        let mut no_order = (0, false);
        let (column, is_reversed) = self.orders.get_mut(self.page).unwrap_or(&mut no_order);
        match key.code {
            KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => {
                return ControlFlow::Break(());
            }
            KeyCode::Char('q') | KeyCode::Esc => return ControlFlow::Break(()),
            KeyCode::Right | KeyCode::Char('>') => *column = (*column + 1) % columns,
            KeyCode::Left | KeyCode::Char('<') => *column = (*column + columns - 1) % columns,
            KeyCode::Char('r') => *is_reversed ^= true,
            KeyCode::Char(' ') => self.is_paused ^= true,
            KeyCode::Tab => (self.page, self.first_row) = ((self.page + 1) % PAGES.len(), 0),
            KeyCode::BackTab => {
                (self.page, self.first_row) = ((self.page + PAGES.len() - 1) % PAGES.len(), 0)
            }
            KeyCode::Down => self.first_row += 1,
            KeyCode::Up => self.first_row = self.first_row.saturating_sub(1),
            KeyCode::PageDown => self.first_row += self.height,
            KeyCode::PageUp => self.first_row = self.first_row.saturating_sub(self.height),
            KeyCode::Home => self.first_row = 0,
            KeyCode::End => self.first_row = usize::MAX / 2,
            _ => {}
        }
        ControlFlow::Continue(())
    }

    pub(super) fn draw(&mut self, frame: &mut Frame) {
        let Some(look) = &mut self.look else {
            return frame.render_widget("looking...", frame.area());
        };
        let is_table = self.page < look.tables.len();
        let panel = |list: &Vec<String>| match list.len() {
            1.. if is_table => Constraint::Length(list.len().min(PANEL_LINES) as u16 + 1),
            _ => Constraint::Length(0),
        };
        let [waits, alarms, journals] = look.lists.each_ref().map(panel);
        let line = Constraint::Length(1);
        let [tabs, main, panels @ .., keys] =
            Layout::vertical([line, Constraint::Min(4), waits, alarms, journals, line])
                .areas::<6>(frame.area());

        let tab = |(page, name)| {
            let tab = Span::from(format!(" {name} {} ", look.count(page)));
            if page == self.page { tab.reversed() } else { tab }
        };
        let paused = self.is_paused.then(|| " paused".bold());
        let all = PAGES.iter().enumerate().map(tab).chain(paused);
        frame.render_widget(Line::from_iter(all), tabs);
        let help = "Tab page  ←→ sort  r reverse  ↑↓ scroll  Space pause  q quit";
        frame.render_widget(help.dim(), keys);

        self.height = usize::from(main.height).saturating_sub(1);
        self.first_row = self.first_row.min(look.length(self.page).saturating_sub(self.height));
        match look.tables.get_mut(self.page) {
            Some(table) => {
                draw_table(frame, main, table, self.orders[self.page], self.first_row);
                for (list, area) in panels.into_iter().enumerate() {
                    draw_list(frame, area, PAGES[TABLES + list], &look.lists[list]);
                }
            }
            None => {
                let list = &look.lists[self.page - look.tables.len()];
                draw_list(frame, main, PAGES[self.page], &list[self.first_row..]);
            }
        }
    }
}

fn draw_list(frame: &mut Frame, area: Rect, title: &str, lines: &[String]) {
    let lines = Vec::from_iter(lines.iter().take(area.height.into()).map(Line::raw));
    let block = Block::new().borders(Borders::TOP).title(format!("{title} ").bold());
    frame.render_widget(Paragraph::new(lines).block(block), area);
}

fn draw_table(
    frame: &mut Frame,
    area: Rect,
    table: &mut Table,
    (sorted, is_reversed): (usize, bool),
    first_row: usize,
) {
    table.sort(sorted, is_reversed);
    let (widths, room) = (table.widths(), usize::from(area.width));
    let cut = Vec::from_iter(widths.iter().map(|&width| width.min(room / 3)));
    // On a narrow screen the first column stays, and the others scroll to show the sorted one.
    let fits = |columns: &[usize]| columns.iter().map(|&it| cut[it] + 1).sum::<usize>() <= room + 1;
    let mut columns = Vec::from_iter(0..cut.len());
    while !fits(&columns) && columns.len() > 2 {
        columns.remove(if columns.last() == Some(&sorted) { 1 } else { columns.len() - 1 });
    }

    let mut padded = table.padded(&widths);
    let headings = padded.next().unwrap_or_default();
    let heading = |&column: &usize| {
        let heading = Span::from(headings[column].clone()).bold();
        if column == sorted { heading.reversed() } else { heading }
    };
    let rows = padded.zip(&table.rows).skip(first_row).take(area.height.into());
    let rows = rows.map(|(cells, row)| {
        let style = if row.is_troubled { Style::new().red().bold() } else { Style::new() };
        widgets::Row::new(columns.iter().map(|&column| cells[column].clone())).style(style)
    });
    let widget = widgets::Table::new(rows, columns.iter().map(|&column| cut[column] as u16));
    frame.render_widget(widget.header(widgets::Row::new(columns.iter().map(heading))), area);
}
