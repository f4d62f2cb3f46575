//! Rows that can be sorted, and laid out as text.

use std::cmp::Ordering;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use unicode_width::UnicodeWidthStr;

use crate::output::Output;

#[derive(Clone, Debug, PartialEq, PartialOrd)]
pub(super) enum Cell {
    Unknown,
    /// It is escaped already.
    Text(String),
    Count(u64),
    /// So many a second.
    Rate(f64),
    Bytes(u64),
    Percent(u64),
    Time(Duration),
}

impl Cell {
    pub(super) fn number(number: Option<u32>) -> Self {
        number.map_or(Self::Unknown, |number| Self::Count(number.into()))
    }

    pub(super) fn text(text: impl Into<String>) -> Self {
        Some(text.into()).filter(|text| !text.is_empty()).map_or(Self::Unknown, Self::Text)
    }

    fn show(&self) -> String {
        match self {
            Self::Unknown => "-".into(),
            Self::Text(text) => text.clone(),
            Self::Count(count) => count.to_string(),
            Self::Rate(rate) if *rate > 0.0 && *rate < 10.0 => format!("{rate:.1}"),
            Self::Rate(rate) => format!("{rate:.0}"),
            Self::Bytes(0) => "0".into(),
            Self::Bytes(bytes) => ByteSize(*bytes).display().iec_short().to_string(),
            Self::Percent(percent) => format!("{percent}%"),
            Self::Time(time) if time.as_micros() == 0 => format!("{time:?}"),
            Self::Time(time) => format!("{time:.1?}"),
        }
    }
}

pub(super) struct Row {
    pub(super) cells: Vec<Cell>,
    /// Whether it deserves a look.
    pub(super) is_troubled: bool,
}

pub(super) struct Table {
    pub(super) headings: Vec<&'static str>,
    pub(super) rows: Vec<Row>,
}

/// A column that is wider than this is not padded out for the sake of its widest cell.
const MOST_PADDING: usize = 48;

impl Table {
    pub(super) fn is_text(&self, column: usize) -> bool {
        self.rows.iter().any(|row| matches!(row.cells[column], Cell::Text(_)))
    }

    /// Puts the greatest number or the first text on top, and keeps the order of equals.
    pub(super) fn sort(&mut self, column: usize, is_reversed: bool) {
        let is_rising = self.is_text(column) != is_reversed;
        self.rows.sort_by(|a, b| {
            let order = a.cells[column].partial_cmp(&b.cells[column]).unwrap_or(Ordering::Equal);
            if is_rising { order } else { order.reverse() }
        });
    }

    pub(super) fn widths(&self) -> Vec<usize> {
        let width = |(column, heading): (usize, &&str)| {
            let cells = self.rows.iter().map(|row| row.cells[column].show().width());
            cells.fold(heading.len(), usize::max).min(MOST_PADDING)
        };
        self.headings.iter().enumerate().map(width).collect()
    }

    /// Prints nothing, not even the headings, if there is no row.
    pub(super) fn print(&self, output: &mut Output) -> Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        for cells in self.padded(&self.widths()) {
            output.payload(cells.join("  ").trim_end().as_bytes())?;
        }
        Ok(())
    }

    /// The headings and then each row, as cells that are padded to these widths.
    pub(super) fn padded(&self, widths: &[usize]) -> impl Iterator<Item = Vec<String>> {
        let is_text = Vec::from_iter((0..widths.len()).map(|column| self.is_text(column)));
        let headings = Vec::from_iter(self.headings.iter().map(|&heading| heading.to_owned()));
        let rows = self.rows.iter().map(|row| row.cells.iter().map(Cell::show).collect());
        std::iter::once(headings).chain(rows).map(move |texts| {
            let pad = |(column, text): (usize, String)| {
                let padding = " ".repeat(widths[column].saturating_sub(text.width()));
                if is_text[column] { text + &padding } else { padding + &text }
            };
            texts.into_iter().enumerate().map(pad).collect()
        })
    }
}
