//! Timely dataflow, with one worker in each of two processes on TCP loopback. The algorithms are
//! those of our examples: each worker combines in a table, and exchanges the result.

use std::cell::RefCell;
use std::fs;
use std::hash::{BuildHasher, Hash};
use std::net::TcpListener;
use std::path::Path;
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Result, anyhow};
use foldhash::HashMap;
use foldhash::quality::FixedState;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::{Operator, Probe};
use timely::dataflow::{InputHandleVec, ProbeHandle};
use timely::worker::Worker;
use timely::{CommunicationConfig, Config, ExchangeData, WorkerConfig};

use super::input::{parse_edge, read_part};
use super::nearwire::pagerank::DAMPING;
use super::single::{Counts, checksum_of_counts, checksum_of_ranks, count_words};
use super::{ITERATIONS, RankResult};
use crate::scenario::Program;

/// Picks a free port for each process, and leaves both in a file for [`run`].
pub(super) fn choose_addresses(folder: &Path) -> Result<()> {
    let listeners = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
    let text = format!("{} {}", listeners[0].local_addr()?, listeners[1].local_addr()?);
    Ok(fs::write(folder.join("addresses"), text)?)
}

pub(super) fn run(program: Program, path: &Path, rank: usize, folder: &Path) -> Result<RankResult> {
    let addresses = fs::read_to_string(folder.join("addresses"))?;
    let communication = CommunicationConfig::Cluster {
        threads: 1,
        process: rank,
        addresses: addresses.split(' ').map(String::from).collect(),
        report: false,
        zerocopy: true,
    };
    let config = Config { communication, worker: WorkerConfig::default() };
    let path = path.to_owned();
    let workers = timely::execute(config, move |worker| {
        let mut sum = AllReduce::new(worker);
        // This is a barrier, so that both workers start their clocks together.
        sum.sum(worker, 0.0);
        match program {
            Program::Wordcount => wordcount(worker, &path),
            Program::Pagerank => pagerank(worker, &path, sum),
        }
    });
    workers.and_then(|workers| workers.join().remove(0)).map_err(|error| anyhow!(error))?
}

/// A dataflow that takes each record to the worker that `route` names, and gives it to `take`
/// there.
struct Shuffle<D: Clone + 'static> {
    input: InputHandleVec<u64, D>,
    probe: ProbeHandle<u64>,
}

impl<D: ExchangeData + Clone> Shuffle<D> {
    fn new(
        worker: &mut Worker,
        route: impl Fn(&D) -> u64 + 'static,
        mut take: impl FnMut(u64, D) + 'static,
    ) -> Self {
        let (mut input, probe) = (InputHandleVec::new(), ProbeHandle::new());
        worker.dataflow(|scope| {
            let stream = input.to_stream(scope);
            let taken = stream.unary::<CapacityContainerBuilder<Vec<()>>, _, _, _>(
                Exchange::new(route),
                "take",
                |_, _| {
                    move |input, _| {
                        input.for_each(|time, batch: &mut Vec<D>| {
                            let time = *time.least().expect("an input gives a time");
                            batch.drain(..).for_each(|record| take(time, record))
                        })
                    }
                },
            );
            taken.probe_with(&probe);
        });
        Self { input, probe }
    }

    /// Sends the records, ends their timestamp, and waits until both workers have taken all of that
    /// timestamp. It lets the worker run now and then, so that sending and receiving overlap.
    fn send_all(&mut self, worker: &mut Worker, records: impl IntoIterator<Item = D>) {
        for (number, record) in records.into_iter().enumerate() {
            self.input.send(record);
            if number % (1 << 14) == 0 {
                worker.step();
            }
        }
        self.input.advance_to(self.input.time() + 1);
        worker.step_or_park_while(None, || self.probe.less_than(self.input.time()));
    }
}

/// Adds up a value from each worker. The other worker may be one sum ahead, so the sums are kept by
/// timestamp.
struct AllReduce(Shuffle<(u64, f64)>, Rc<RefCell<HashMap<u64, f64>>>);

impl AllReduce {
    fn new(worker: &mut Worker) -> Self {
        let sums = Rc::<RefCell<HashMap<u64, f64>>>::default();
        let shared = sums.clone();
        let add = move |time, (_, value)| *shared.borrow_mut().entry(time).or_default() += value;
        Self(Shuffle::new(worker, |record: &(u64, f64)| record.0, add), sums)
    }

    fn sum(&mut self, worker: &mut Worker, value: f64) -> f64 {
        let time = *self.0.input.time();
        self.0.send_all(worker, [(0, value), (1, value)]);
        self.1.borrow()[&time]
    }
}

fn by_key<K: Hash, V>(record: &(K, V)) -> u64 {
    FixedState::with_seed(0).hash_one(&record.0)
}

fn wordcount(worker: &mut Worker, path: &Path) -> Result<RankResult> {
    let (start, counts) = (Instant::now(), Rc::<RefCell<Counts>>::default());
    let shared = counts.clone();
    let add = move |_, (word, count)| *shared.borrow_mut().entry(word).or_default() += count;
    let mut words = Shuffle::<(Vec<u8>, u64)>::new(worker, by_key, add);
    words.send_all(worker, count_words(path, (worker.index() as u64, 2))?);
    Ok(RankResult { elapsed: start.elapsed(), checksum: checksum_of_counts(&counts.borrow()) })
}

#[derive(Default)]
struct Graph {
    /// Each vertex's index in the vectors, by its id.
    numbers: HashMap<u64, usize>,
    targets: Vec<Vec<u64>>,
    /// The shares that each vertex has received, for even and for odd iterations, since the other
    /// worker may be one ahead.
    sums: [Vec<f64>; 2],
}

impl Graph {
    fn number(&mut self, id: u64) -> usize {
        *self.numbers.entry(id).or_insert_with(|| {
            self.targets.push(Vec::new());
            self.sums.iter_mut().for_each(|sums| sums.push(0.0));
            self.targets.len() - 1
        })
    }
}

fn pagerank(worker: &mut Worker, path: &Path, mut sum: AllReduce) -> Result<RankResult> {
    let (start, graph) = (Instant::now(), Rc::<RefCell<Graph>>::default());
    let shared = graph.clone();
    let mut edges = Shuffle::<(u64, u64)>::new(worker, by_key, move |_, (source, target)| {
        let graph = &mut *shared.borrow_mut();
        let number = graph.number(source);
        graph.targets[number].push(target);
    });
    let shared = graph.clone();
    let mut shares = Shuffle::<(u64, f64)>::new(worker, by_key, move |time, (target, share)| {
        let graph = &mut *shared.borrow_mut();
        let number = graph.number(target);
        graph.sums[time as usize % 2][number] += share;
    });

    let (mut combined, mut lines) = (HashMap::<u64, f64>::default(), 0);
    read_part(path, (worker.index() as u64, 2), |line| {
        let (source, target) = parse_edge(line);
        edges.input.send((source, target));
        // A share of zero makes the target known to its worker, even if no edge starts there.
        *combined.entry(target).or_default() += 0.0;
        lines += 1;
        if lines % (1 << 14) == 0 {
            worker.step();
        }
    })?;
    edges.send_all(worker, []);
    shares.send_all(worker, combined.drain());

    let own_vertices = graph.borrow().numbers.len();
    let count = sum.sum(worker, own_vertices as f64);
    let mut ranks = vec![1.0 / count; own_vertices];
    for time in 1..=ITERATIONS {
        let mut dangling = 0.0;
        for (rank, targets) in ranks.iter().zip(&graph.borrow().targets) {
            let share = rank / targets.len() as f64;
            targets.iter().for_each(|&target| *combined.entry(target).or_default() += share);
            dangling += if targets.is_empty() { *rank } else { 0.0 };
        }
        shares.send_all(worker, combined.drain());
        let base = (1.0 - DAMPING + DAMPING * sum.sum(worker, dangling)) / count;
        for (rank, sum) in ranks.iter_mut().zip(&mut graph.borrow_mut().sums[time as usize % 2]) {
            *rank = base + DAMPING * std::mem::take(sum);
        }
    }
    Ok(RankResult {
        elapsed: start.elapsed(),
        checksum: checksum_of_ranks(&graph.borrow().numbers, &ranks),
    })
}
