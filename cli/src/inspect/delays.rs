//! Each link's delays as a Prometheus summary.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nearwire::inspect::Delays;
use prometheus::proto::{Metric, MetricFamily, MetricType, Quantile, Summary};

use super::families::{LINK_KEYS, label_pairs, link_labels};
use super::view::View;

const QUANTILES: [f64; 5] = [0.5, 0.9, 0.99, 0.999, 1.0];

/// A scrape's quantiles reach back at least so far, and to the scrape before it.
const SHORTEST_WINDOW: Duration = Duration::from_secs(30);

/// By the labels of their links.
type Series = BTreeMap<[String; 4], Delays>;

/// Remembers two earlier scrapes, so that the quantiles are of the recent past rather than of all time.
#[derive(Default)]
pub(super) struct DelayWindow {
    /// What the quantiles leave out.
    start: Series,
    /// What will be the start once it is old enough, and when it was seen.
    next_start: Option<(Instant, Series)>,
}

impl DelayWindow {
    /// Gives nothing if no delay has been measured.
    pub(super) fn summarise(&mut self, view: &View) -> Option<MetricFamily> {
        let mut series = Series::new();
        for link in view.snapshot.links.iter().filter(|link| link.delays.count() > 0) {
            series.entry(link_labels(view, link)).or_default().add(&link.delays);
        }
        self.advance(view.snapshot.time, &series);
        if series.is_empty() {
            return None;
        }
        let metrics = series.iter().map(|(labels, all)| {
            let mut metric = Metric::from_label(label_pairs(LINK_KEYS.into_iter().zip(labels)));
            metric.set_summary(summary(all, &self.recent(labels, all)));
            metric
        });
        let mut family = MetricFamily::default();
        family.set_name("nearwire_link_delay_seconds".into());
        family.set_help("The time from a message's send until its receiver found it.".into());
        family.set_field_type(MetricType::SUMMARY);
        family.set_metric(metrics.collect());
        Some(family)
    }

    fn advance(&mut self, now: Instant, series: &Series) {
        if let Some((_, old)) = self.next_start.take_if(|(time, _)| now - *time >= SHORTEST_WINDOW)
        {
            self.start = old;
        }
        self.next_start.get_or_insert_with(|| (now, series.clone()));
    }

    fn recent(&self, labels: &[String; 4], all: &Delays) -> Delays {
        self.start.get(labels).map_or_else(|| all.clone(), |start| all.since(start))
    }
}

/// With no recent message the quantiles are NaN, as Prometheus expects.
fn summary(all: &Delays, recent: &Delays) -> Summary {
    let quantiles = QUANTILES.map(|fraction| {
        let delay = recent.percentile(fraction * 100.0);
        let mut quantile = Quantile::default();
        quantile.set_quantile(fraction);
        quantile.set_value(delay.map_or(f64::NAN, |delay| delay.as_secs_f64()));
        quantile
    });
    let mut summary = Summary::default();
    summary.set_sample_count(all.count());
    summary.set_sample_sum(all.sum().as_secs_f64());
    summary.set_quantile(quantiles.into());
    summary
}
