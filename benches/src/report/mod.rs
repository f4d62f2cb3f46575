//! The output: a line for each case and entry, and the charts.

mod charts;
mod table;

pub use self::charts::draw_chart;
pub use self::table::{Format, print_heading, print_row};
