//! What one process says of itself, and its bytes: an [`Encoded`] in the format of `postcard`.

use serde::{Deserialize, Serialize};

use super::delays::EncodedDelays;
use super::group_encoding::EncodedGroups;
use super::groups::GroupRows;
use super::{Cause, Delays, LinkStats, ProcessStats, WorkerStats};
use crate::types::journal_info;
use crate::types::reference::{Incarnation, ProcessId};
use crate::types::unnamed::MAX_PROGRAM_BYTES;
use crate::{Address, Reference};

/// Enough for some 200,000 workers and links.
pub(crate) const MAX_REPORT_BYTES: usize = 64 << 20;

/// More than the kernel allows.
const MAX_NODES: u32 = 4096;

#[derive(Clone, Debug, Default)]
pub(crate) struct Report {
    pub(crate) process: ProcessStats,
    pub(crate) workers: Vec<WorkerRow>,
    pub(crate) links: Vec<LinkRow>,
    pub(crate) groups: GroupRows,
}

#[derive(Clone, Debug)]
pub(crate) struct WorkerRow {
    pub(crate) stats: WorkerStats,
    /// Why the worker waits, and the identity of the worker that it waits for.
    pub(crate) waits: Vec<(Cause, Option<Incarnation>)>,
}

/// One end of one ring.
#[derive(Clone, Debug)]
pub(crate) struct LinkRow {
    pub(crate) stats: LinkStats,
    pub(crate) is_reading: bool,
    pub(crate) stream: u64,
}

impl WorkerRow {
    pub(crate) fn new(reference: Reference) -> Self {
        Self { stats: WorkerStats::new(reference), waits: Vec::new() }
    }
}

// Each `counters` lists a type's counters in the order in which they are encoded.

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

/// A report with only what its process knows, and with no public type that would have to keep a format.
#[derive(Serialize, Deserialize)]
struct Encoded {
    program: String,
    counters: [u64; 4],
    workers: Vec<EncodedWorker>,
    links: Vec<EncodedLink>,
    groups: EncodedGroups,
}

const NO_ONE: Incarnation = Incarnation { process: ProcessId::nil(), worker: 0 };

#[derive(Serialize, Deserialize)]
struct EncodedWorker {
    reference: Reference,
    counters: [u64; 9],
    /// Each cause as its index in [`CAUSES`], with the worker that is waited for, or a nil process. A process takes 17
    /// bytes even then, so a report cannot ask for many times its own size in memory.
    waits: Vec<(usize, Incarnation)>,
    journal: Option<Box<journal_info::Info>>,
}

#[derive(Serialize, Deserialize)]
struct EncodedLink {
    from: Reference,
    to: Reference,
    group: Option<String>,
    counters: [u64; 7],
    nodes: Vec<u32>,
    delays: EncodedDelays,
    is_reading: bool,
    stream: u64,
}

fn set_all<const N: usize>(counters: [&mut u64; N], values: [u64; N]) {
    for (counter, value) in counters.into_iter().zip(values) {
        *counter = value;
    }
}

impl WorkerRow {
    fn encode(mut self) -> EncodedWorker {
        let waits = self
            .waits
            .into_iter()
            .map(|(cause, worker)| (cause as usize, worker.unwrap_or(NO_ONE)))
            .collect();
        EncodedWorker {
            counters: self.stats.counters().map(|counter| *counter),
            reference: self.stats.reference,
            waits,
            journal: self.stats.journal,
        }
    }

    fn decode(encoded: EncodedWorker) -> Option<Self> {
        let mut row = Self::new(encoded.reference);
        set_all(row.stats.counters(), encoded.counters);
        row.stats.journal = encoded.journal;
        for (cause, worker) in encoded.waits {
            row.waits.push((*CAUSES.get(cause)?, (worker != NO_ONE).then_some(worker)));
        }
        Some(row)
    }
}

impl LinkRow {
    fn encode(self) -> EncodedLink {
        let Self { mut stats, is_reading, stream } = self;
        let counters = stats.counters().map(|counter| *counter);
        let LinkStats { from, to, group, nodes, delays, .. } = stats;
        EncodedLink {
            from,
            to,
            group: group.map(|group| group.to_string()),
            counters,
            nodes,
            delays: delays.encode(),
            is_reading,
            stream,
        }
    }

    fn decode(encoded: EncodedLink) -> Option<Self> {
        let EncodedLink { from, to, group, counters, nodes, delays, is_reading, stream } = encoded;
        if !nodes.is_sorted_by(|a, b| a < b) || nodes.last().is_some_and(|&last| last >= MAX_NODES)
        {
            return None;
        }
        let group = group.map(|group| group.parse::<Address>()).transpose().ok()?;
        let delays = Delays::decode(delays)?;
        let mut stats = LinkStats { group, nodes, delays, ..LinkStats::new(from, to) };
        set_all(stats.counters(), counters);
        Some(Self { stats, is_reading, stream })
    }

    /// The worker at the end that is reported.
    fn own_end(&self) -> &Reference {
        if self.is_reading { &self.stats.to } else { &self.stats.from }
    }
}

impl Report {
    pub(crate) fn encode(mut self) -> Vec<u8> {
        let encoded = Encoded {
            counters: self.process.counters().map(|counter| *counter),
            program: self.process.program,
            workers: self.workers.into_iter().map(WorkerRow::encode).collect(),
            links: self.links.into_iter().map(LinkRow::encode).collect(),
            groups: self.groups.encode(),
        };
        postcard::to_allocvec(&encoded).expect("every report can be encoded")
    }

    /// Gives nothing if the report is malformed, or tells of workers that are another process's.
    pub(crate) fn decode(bytes: &[u8], process: ProcessId) -> Option<Self> {
        let Ok((Encoded { program, counters, workers, links, groups }, [])) =
            postcard::take_from_bytes(bytes)
        else {
            return None;
        };
        let mut report = Self {
            process: ProcessStats { program, ..ProcessStats::default() },
            workers: workers.into_iter().map(WorkerRow::decode).collect::<Option<_>>()?,
            links: links.into_iter().map(LinkRow::decode).collect::<Option<_>>()?,
            groups: GroupRows::decode(groups)?,
        };
        set_all(report.process.counters(), counters);
        let workers = report.workers.iter().map(|row| &row.stats.reference);
        let workers =
            workers.chain(report.groups.publishers.iter().map(|(_, stats)| &stats.worker));
        let is_own = |worker: &Reference| worker.incarnation().process == process;
        let are_own = workers.chain(report.links.iter().map(LinkRow::own_end)).all(is_own);
        (are_own && report.process.program.len() <= MAX_PROGRAM_BYTES).then_some(report)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::inspect::{PublisherStats, SubscriberStats};

    const OWN: ProcessId = ProcessId::from_u128(0x0123456789abcdef0123456789abcdef);

    fn sample() -> Vec<u8> {
        let worker: Reference = format!("a\n@local@v2-{}.7-8192-n0", OWN.simple()).parse().unwrap();
        let mut row = WorkerRow::new(worker.clone());
        row.waits = vec![(Cause::Reply, Some(worker.identity())), (Cause::Budget, None)];
        let group = Address::new("g", "d").unwrap();
        let mut publisher = PublisherStats::new(worker.clone());
        (publisher.messages, publisher.rate, publisher.types) = (3, 0.5, vec!["Quote".into()]);
        let subscriber = SubscriberStats {
            worker: worker.clone(),
            filter: Some("^a".into()),
            depth: Some(2),
            is_latest: false,
            queue: Some("q".into()),
            pattern: None,
        };
        let groups = GroupRows {
            publishers: vec![(group.clone(), publisher)],
            subscribers: vec![(group, subscriber)],
        };
        let mut stats = LinkStats::new(worker.clone(), worker);
        (stats.group, stats.nodes) = (Address::new("g", "d").ok(), vec![0, 3]);
        stats.delays = Delays::decode((vec![(7, 1), (300, 2)], 9000)).unwrap();
        for (value, counter) in (1..).zip(stats.counters()) {
            *counter = value;
        }
        let links = vec![LinkRow { stats, is_reading: true, stream: 9 }];
        Report { workers: vec![row], links, groups, ..Report::default() }.encode()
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
