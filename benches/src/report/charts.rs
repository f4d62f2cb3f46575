//! The charts of the manual's performance page.

use std::path::Path;

use anyhow::{Context, Result};
use plotters::prelude::*;

use crate::payload::PAGE_BYTES;
use crate::statistics::{Series, median};

const OURS: RGBColor = RGBColor(0x00, 0x72, 0xb2);
const THEIRS: RGBColor = RGBColor(0x99, 0x99, 0x99);
const ROW_PIXELS: u32 = 26;

struct Bar {
    name: &'static str,
    length: f64,
    caption: String,
}

impl Bar {
    fn latency(series: &Series) -> Self {
        let p50 = series.latencies.value_at_quantile(0.5);
        let p99 = series.latencies.value_at_quantile(0.99);
        Self { name: series.name, length: p50 as f64, caption: format!("{p50} (p99 {p99})") }
    }

    fn million_messages_a_second(series: &Series) -> Self {
        Self::rate(series, 1e3 / median(&series.costs))
    }

    fn gigabytes_a_second(series: &Series) -> Self {
        Self::rate(series, PAGE_BYTES as f64 / median(&series.costs))
    }

    fn rate(series: &Series, rate: f64) -> Self {
        Self { name: series.name, length: rate, caption: format!("{rate:.1}") }
    }
}

/// Draws a case's chart, if it has one.
pub fn draw_chart(folder: &Path, case: &str, results: &[Series]) -> Result<()> {
    let (file, title, make_bar): (_, _, fn(&Series) -> Bar) = match case {
        "rtt-spin" => ("latency", "Round trip of 32 bytes, in ns: shorter is better", Bar::latency),
        "stream" => (
            "throughput",
            "Stream of 32 bytes, in million messages a second",
            Bar::million_messages_a_second,
        ),
        "stream-4k" => {
            ("throughput-4k", "Stream of 4 KiB, in GB a second", Bar::gigabytes_a_second)
        }
        _ => return Ok(()),
    };
    // Variants of a system, such as `nearwire-default`, are left out.
    let systems = results.iter().filter(|series| !series.name.contains('-'));
    let mut bars: Vec<_> = systems.map(make_bar).collect();
    bars.sort_by(|a, b| b.length.total_cmp(&a.length));
    let path = folder.join(file).with_extension("svg");
    draw_bars(&path, title, &bars).with_context(|| format!("drawing {path:?}"))
}

/// `bars` must have the longest first.
fn draw_bars(path: &Path, title: &str, bars: &[Bar]) -> Result<()> {
    let page =
        SVGBackend::new(path, (640, 50 + ROW_PIXELS * bars.len() as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    let longest = bars.first().map_or(1.0, |bar| bar.length);
    let mut chart = ChartBuilder::on(&page)
        .caption(title, ("sans-serif", 19))
        .margin(10)
        .margin_left(90)
        .build_cartesian_2d(0.0..1.3 * longest, 0.0..bars.len() as f64)?;
    for (Bar { name, length, caption }, row) in bars.iter().zip((0..).map(f64::from)) {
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
