//! What one process says of itself, and its bytes.
//!
//! They are numbers of eight little-endian bytes, and texts and lists that each start with such a number
//! for their length. The layout version covers them.

use super::{Cause, LinkStats, ProcessStats, WorkerStats};
use crate::reference::{Incarnation, ProcessId};
use crate::{Address, Reference};

/// Enough for some 200,000 workers and links.
pub(crate) const MAX_REPORT_BYTES: usize = 64 << 20;

/// More than the kernel has of each.
const MAX_PROGRAM_BYTES: usize = 64;
const MAX_NODES: u64 = 4096;

#[derive(Clone, Debug, Default)]
pub(crate) struct Report {
    pub(crate) process: ProcessStats,
    pub(crate) workers: Vec<WorkerRow>,
    pub(crate) links: Vec<LinkRow>,
}

#[derive(Clone, Debug)]
pub(crate) struct WorkerRow {
    pub(crate) stats: WorkerStats,
    /// Each with the identity of who is waited for.
    pub(crate) waits: Vec<(Cause, Option<Incarnation>)>,
}

/// One end of one ring.
#[derive(Clone, Debug)]
pub(crate) struct LinkRow {
    pub(crate) stats: LinkStats,
    pub(crate) is_reading: bool,
    pub(crate) stream: u32,
}

impl WorkerRow {
    pub(crate) fn new(reference: Reference) -> Self {
        Self { stats: WorkerStats::new(reference), waits: Vec::new() }
    }
}

impl ProcessStats {
    fn counters(&mut self) -> [&mut u64; 4] {
        [&mut self.budget_bytes, &mut self.pooled_bytes, &mut self.used_bytes, &mut self.lent_bytes]
    }
}

impl WorkerStats {
    fn counters(&mut self) -> [&mut u64; 9] {
        [
            &mut self.received,
            &mut self.received_bytes,
            &mut self.sent,
            &mut self.sent_bytes,
            &mut self.queued,
            &mut self.most_queued,
            &mut self.dropped,
            &mut self.throttled_ns,
            &mut self.busy_ns,
        ]
    }
}

impl LinkStats {
    pub(super) fn counters(&mut self) -> [&mut u64; 7] {
        [
            &mut self.messages,
            &mut self.bytes,
            &mut self.queued,
            &mut self.most_queued,
            &mut self.dropped,
            &mut self.throttled_ns,
            &mut self.lent_bytes,
        ]
    }
}

const CAUSES: [Cause; 3] = [Cause::Room, Cause::Reply, Cause::Budget];

struct Writer(Vec<u8>);

impl Writer {
    fn number(&mut self, number: u64) {
        self.0.extend(number.to_le_bytes());
    }

    fn counters<const N: usize>(&mut self, counters: [&mut u64; N]) {
        counters.into_iter().for_each(|counter| self.number(*counter));
    }

    fn text(&mut self, text: Option<impl ToString>) {
        let text = text.map(|text| text.to_string()).unwrap_or_default();
        self.number(text.len() as u64);
        self.0.extend(text.as_bytes());
    }

    fn list<T>(&mut self, items: Vec<T>, mut write: impl FnMut(&mut Self, T)) {
        self.number(items.len() as u64);
        items.into_iter().for_each(|item| write(self, item));
    }

    fn nodes(&mut self, nodes: Vec<u32>) {
        self.list(nodes, |writer, node| writer.number(node.into()));
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn number(&mut self) -> Option<u64> {
        let number;
        (number, self.0) = self.0.split_first_chunk()?;
        Some(u64::from_le_bytes(*number))
    }

    fn counters<const N: usize>(&mut self, counters: [&mut u64; N]) -> Option<()> {
        counters.into_iter().try_for_each(|counter| self.number().map(|number| *counter = number))
    }

    fn text(&mut self) -> Option<&'a str> {
        let length = self.number()?.try_into().ok()?;
        str::from_utf8(self.0.split_off(..length)?).ok()
    }

    fn optional<T>(&mut self, parse: impl FnOnce(&str) -> Option<T>) -> Option<Option<T>> {
        let text = self.text()?;
        if text.is_empty() { Some(None) } else { parse(text).map(Some) }
    }

    /// Each item takes some bytes, so a false length ends with them.
    fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number()?).map(|_| read(self)).collect()
    }

    fn nodes(&mut self) -> Option<Vec<u32>> {
        self.list(|reader| reader.number().filter(|&it| it < MAX_NODES).map(|it| it as u32))
            .filter(|nodes| nodes.is_sorted_by(|a, b| a < b))
    }
}

impl Report {
    pub(crate) fn encode(mut self) -> Vec<u8> {
        let mut writer = Writer(Vec::new());
        writer.text(Some(&self.process.program));
        writer.counters(self.process.counters());
        writer.list(self.workers, |writer, WorkerRow { mut stats, waits }| {
            writer.text(Some(&stats.reference));
            writer.counters(stats.counters());
            writer.list(waits, |writer, (cause, worker)| {
                writer.number(cause as u64);
                writer.text(worker);
            });
        });
        writer.list(self.links, |writer, LinkRow { mut stats, is_reading, stream }| {
            writer.text(Some(&stats.from));
            writer.text(Some(&stats.to));
            writer.text(stats.group.as_ref());
            writer.counters(stats.counters());
            writer.nodes(stats.nodes);
            writer.number(u64::from(stream) << 1 | u64::from(is_reading));
        });
        writer.0
    }

    /// Gives nothing if it is malformed, or tells of workers that are another process's.
    pub(crate) fn decode(bytes: &[u8], process: ProcessId) -> Option<Self> {
        let (mut reader, mut report) = (Reader(bytes), Self::default());
        let is_own = |worker: &Reference| worker.incarnation().process == process;
        report.process.program = reader.text().filter(|it| it.len() <= MAX_PROGRAM_BYTES)?.into();
        reader.counters(report.process.counters())?;
        report.workers = reader.list(|reader| {
            let mut row = WorkerRow::new(reader.text()?.parse().ok().filter(is_own)?);
            reader.counters(row.stats.counters())?;
            row.waits = reader.list(|reader| {
                let cause = *CAUSES.get(usize::try_from(reader.number()?).ok()?)?;
                Some((cause, reader.optional(Incarnation::parse)?))
            })?;
            Some(row)
        })?;
        report.links = reader.list(|reader| {
            let mut stats =
                LinkStats::new(reader.text()?.parse().ok()?, reader.text()?.parse().ok()?);
            stats.group = reader.optional(|text| {
                text.split_once('@').and_then(|(name, domain)| Address::new(name, domain).ok())
            })?;
            reader.counters(stats.counters())?;
            stats.nodes = reader.nodes()?;
            let (is_reading, stream) = reader.number().map(|it| (it & 1 == 1, (it >> 1) as u32))?;
            let is_own = is_own(if is_reading { &stats.to } else { &stats.from });
            is_own.then_some(LinkRow { stats, is_reading, stream })
        })?;
        reader.0.is_empty().then_some(report)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const OWN: ProcessId = ProcessId::from_u128(0x0123456789abcdef0123456789abcdef);

    fn sample() -> Vec<u8> {
        let worker: Reference = format!("a\n@local@v2-{}.7-8192-n0", OWN.simple()).parse().unwrap();
        let mut row = WorkerRow::new(worker.clone());
        row.waits = vec![(Cause::Reply, Some(worker.identity())), (Cause::Budget, None)];
        let mut stats = LinkStats::new(worker.clone(), worker);
        (stats.group, stats.nodes) = (Address::new("g", "d").ok(), vec![0, 3]);
        (1..).zip(stats.counters()).for_each(|(value, counter)| *counter = value);
        let links = vec![LinkRow { stats, is_reading: true, stream: 9 }];
        Report { workers: vec![row], links, ..Report::default() }.encode()
    }

    #[test]
    fn a_report_is_read_as_it_was_written_but_only_from_its_own_process() {
        assert_eq!(Report::decode(&sample(), OWN).unwrap().encode(), sample());
        assert!(Report::decode(&sample(), ProcessId::nil()).is_none());
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 4096, ..Config::default() })]

        #[test]
        fn a_damaged_report_is_refused_or_can_be_passed_on(at in 0..sample().len(), byte: u8, is_cut: bool) {
            let mut bytes = sample();
            if is_cut { bytes.truncate(at) } else { bytes[at] = byte }
            if let Some(report) = Report::decode(&bytes, OWN) {
                prop_assert!(!is_cut && Report::decode(&report.encode(), OWN).is_some());
            }
        }
    }
}
