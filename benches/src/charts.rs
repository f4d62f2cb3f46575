//! The charts of the manual's performance page.

use std::path::Path;

use anyhow::{Context, Result};
use plotters::prelude::*;

use crate::control::{Series, median};

const OURS: RGBColor = RGBColor(0x00, 0x72, 0xb2);
const THEIRS: RGBColor = RGBColor(0x99, 0x99, 0x99);
const ROW_PIXELS: u32 = 26;

/// A bar's name, its length and its caption.
type Bar = (&'static str, f64, String);

/// Draws a case's chart, if it has one. Variants of a system are left out.
pub fn draw(folder: &Path, case: &str, all: &[Series]) -> Result<()> {
    let rate = |series: &Series, bytes: f64| {
        let rate = bytes / median(&series.costs);
        (series.name, rate, format!("{rate:.1}"))
    };
    let latency = |series: &Series| {
        let [p50, p99] = [0.5, 0.99].map(|it| series.latencies.value_at_quantile(it));
        (series.name, p50 as f64, format!("{p50} (p99 {p99})"))
    };
    let (file, title, bar): (_, _, &dyn Fn(&Series) -> Bar) = match case {
        "rtt-spin" => ("latency", "Round trip of 32 bytes, in ns: shorter is better", &latency),
        "stream" => {
            ("throughput", "Stream of 32 bytes, in million messages a second", &|it| rate(it, 1e3))
        }
        "stream-4k" => ("throughput-4k", "Stream of 4 KiB, in GB a second", &|it| rate(it, 4096.0)),
        _ => return Ok(()),
    };
    let mut bars = Vec::from_iter(all.iter().filter(|series| !series.name.contains('-')).map(bar));
    bars.sort_by(|a, b| b.1.total_cmp(&a.1));
    let path = folder.join(file).with_extension("svg");
    draw_bars(&path, title, &bars).with_context(|| format!("drawing {path:?}"))
}

fn draw_bars(path: &Path, title: &str, bars: &[Bar]) -> Result<()> {
    let page =
        SVGBackend::new(path, (640, 50 + ROW_PIXELS * bars.len() as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    let longest = bars.first().map_or(1.0, |bar| bar.1);
    let mut chart = ChartBuilder::on(&page)
        .caption(title, ("sans-serif", 19))
        .margin(10)
        .margin_left(90)
        .build_cartesian_2d(0.0..1.3 * longest, 0.0..bars.len() as f64)?;
    for ((name, length, caption), row) in bars.iter().zip((0..).map(f64::from)) {
        let colour = if *name == "nearwire" { OURS } else { THEIRS };
        chart.draw_series([Rectangle::new(
            [(0.0, row + 0.1), (*length, row + 0.9)],
            colour.filled(),
        )])?;
        let text = |at, text: &str, shift| {
            EmptyElement::at((at, row + 0.5))
                + Text::new(text.to_owned(), (shift, -6), ("sans-serif", 16))
        };
        chart.draw_series([text(0.0, name, -75), text(*length, caption, 6)])?;
    }
    Ok(page.present()?)
}
