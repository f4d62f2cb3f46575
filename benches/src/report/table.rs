//! A line for each case and entry, in a table or as JSON.

use std::io::{self, Write};

use serde::Serialize;

use crate::cases::Case;
use crate::statistics::{Series, median};

#[derive(Clone, Copy)]
pub enum Format {
    Table,
    /// An object on each line.
    Json,
}

/// The names of the fields are the keys of the JSON.
#[derive(Serialize)]
struct Row {
    case: &'static str,
    system: &'static str,
    unit: &'static str,
    median: f64,
    min: f64,
    max: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    p50: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    p99: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    p999: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    receiver_cpu_percent: Option<f64>,
    rounds: usize,
}

impl Row {
    fn new(case: &Case, series: &Series) -> Self {
        let rounded = |value: f64| (value * 1000.0).round() / 1000.0;
        let latencies = &series.latencies;
        let percentile =
            |quantile| (!latencies.is_empty()).then(|| latencies.value_at_quantile(quantile));
        Self {
            case: case.name,
            system: series.name,
            unit: series.unit,
            median: rounded(median(&series.costs)),
            min: rounded(series.costs.iter().copied().fold(f64::INFINITY, f64::min)),
            max: rounded(series.costs.iter().copied().fold(f64::NEG_INFINITY, f64::max)),
            p50: percentile(0.5),
            p99: percentile(0.99),
            p999: percentile(0.999),
            receiver_cpu_percent: series.cpu_percent().map(rounded),
            rounds: series.costs.len(),
        }
    }
}

/// Prints the first line of the table. JSON has none.
pub fn print_heading(format: Format) -> io::Result<()> {
    let figures = ["median", "min", "max", "p50", "p99", "p999", "cpu %"];
    match format {
        Format::Table => print_cells(["case", "system", "unit"], figures),
        Format::Json => Ok(()),
    }
}

pub fn print_row(case: &Case, series: &Series, format: Format) -> io::Result<()> {
    let row = Row::new(case, series);
    match format {
        Format::Table => print_table_row(&row),
        Format::Json => writeln!(io::stdout(), "{}", serde_json::to_string(&row)?),
    }
}

fn print_table_row(row: &Row) -> io::Result<()> {
    let [median, min, max] = [row.median, row.min, row.max].map(|cost| format!("{cost:.1}"));
    let [p50, p99, p999] =
        [row.p50, row.p99, row.p999].map(|ns| ns.map_or(String::new(), |ns| ns.to_string()));
    let cpu = row.receiver_cpu_percent.map_or(String::new(), |percent| format!("{percent:.3}"));
    print_cells([row.case, row.system, row.unit], [&median, &min, &max, &p50, &p99, &p999, &cpu])
}

fn print_cells([case, system, unit]: [&str; 3], figures: [&str; 7]) -> io::Result<()> {
    let figures: String = figures.iter().map(|figure| format!(" {figure:>9}")).collect();
    writeln!(io::stdout(), "{case:<17} {system:<17} {unit:<5}{}", figures.trim_end())
}
