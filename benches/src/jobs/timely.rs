//! Timely dataflow, with one worker in each of two processes on TCP loopback. The algorithms are those of
//! our examples: each worker combines in a table, and exchanges the result.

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

use super::input::{edge, read_part};
use super::nearwire::pagerank::DAMPING;
use super::single::{Counts, count_words, digest_of_counts, digest_of_ranks};
use super::{ITERATIONS, Outcome, Program};

pub(super) fn choose_addresses(folder: &Path) -> Result<()> {
    let listeners = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
    let text = format!("{} {}", listeners[0].local_addr()?, listeners[1].local_addr()?);
    Ok(fs::write(folder.join("addresses"), text)?)
}

pub(super) fn run(program: Program, path: &Path, rank: usize, folder: &Path) -> Result<Outcome> {
    let addresses = fs::read_to_string(folder.join("addresses"))?;
    let communication = CommunicationConfig::Cluster {
        threads: 1,
        process: rank,
        addresses: addresses.split(' ').map(String::from).collect(),
        report: false,
        zerocopy: true,
    };
    let (config, path) =
        (Config { communication, worker: WorkerConfig::default() }, path.to_owned());
    let workers = timely::execute(config, move |worker| {
        let mut sum = Sum::new(worker);
        sum.of(worker, 0.0);
        match program {
            Program::Wordcount => wordcount(worker, &path),
            Program::Pagerank => pagerank(worker, &path, sum),
        }
    });
    workers.and_then(|workers| workers.join().remove(0)).map_err(|error| anyhow!(error))?
}

/// A dataflow that takes each pair to the worker that `route` names, and hands it over there.
struct Channel<D: Clone + 'static> {
    input: InputHandleVec<u64, D>,
    probe: ProbeHandle<u64>,
}

impl<D: ExchangeData + Clone> Channel<D> {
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

    /// Lets the worker run now and then, so that sending and receiving overlap.
    fn step(&mut self, worker: &mut Worker, records: impl IntoIterator<Item = D>) {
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

/// An all-reduce. The other worker may be one ahead, so each has its own place.
struct Sum(Channel<(u64, f64)>, Rc<RefCell<HashMap<u64, f64>>>);

impl Sum {
    fn new(worker: &mut Worker) -> Self {
        let sums = Rc::<RefCell<HashMap<u64, f64>>>::default();
        let shared = sums.clone();
        let add = move |time, (_, value)| *shared.borrow_mut().entry(time).or_default() += value;
        Self(Channel::new(worker, |record: &(u64, f64)| record.0, add), sums)
    }

    fn of(&mut self, worker: &mut Worker, value: f64) -> f64 {
        let time = *self.0.input.time();
        self.0.step(worker, [(0, value), (1, value)]);
        self.1.borrow()[&time]
    }
}

fn by_key<K: Hash, V>(record: &(K, V)) -> u64 {
    FixedState::with_seed(0).hash_one(&record.0)
}

fn wordcount(worker: &mut Worker, path: &Path) -> Result<Outcome> {
    let (start, counts) = (Instant::now(), Rc::<RefCell<Counts>>::default());
    let shared = counts.clone();
    let add = move |_, (word, count)| *shared.borrow_mut().entry(word).or_default() += count;
    let mut words = Channel::<(Vec<u8>, u64)>::new(worker, by_key, add);
    words.step(worker, count_words(path, (worker.index() as u64, 2))?);
    Ok(Outcome { took: start.elapsed(), digest: digest_of_counts(&counts.borrow()) })
}

#[derive(Default)]
struct Graph {
    numbers: HashMap<u64, usize>,
    targets: Vec<Vec<u64>>,
    /// For even and odd steps, since the other worker may be one ahead.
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

fn pagerank(worker: &mut Worker, path: &Path, mut sum: Sum) -> Result<Outcome> {
    let (start, graph) = (Instant::now(), Rc::<RefCell<Graph>>::default());
    let shared = graph.clone();
    let mut links = Channel::<(u64, u64)>::new(worker, by_key, move |_, (source, target)| {
        let graph = &mut *shared.borrow_mut();
        let number = graph.number(source);
        graph.targets[number].push(target);
    });
    let shared = graph.clone();
    let mut shares = Channel::<(u64, f64)>::new(worker, by_key, move |time, (target, share)| {
        let graph = &mut *shared.borrow_mut();
        let number = graph.number(target);
        graph.sums[time as usize % 2][number] += share;
    });

    let (mut combined, mut lines) = (HashMap::<u64, f64>::default(), 0);
    read_part(path, (worker.index() as u64, 2), |line| {
        let (source, target) = edge(line);
        links.input.send((source, target));
        *combined.entry(target).or_default() += 0.0;
        lines += 1;
        if lines % (1 << 14) == 0 {
            worker.step();
        }
    })?;
    links.step(worker, []);
    shares.step(worker, combined.drain());

    let own = graph.borrow().numbers.len();
    let count = sum.of(worker, own as f64);
    let mut ranks = vec![1.0 / count; own];
    for time in 1..=ITERATIONS {
        let mut dangling = 0.0;
        for (rank, targets) in ranks.iter().zip(&graph.borrow().targets) {
            let share = rank / targets.len() as f64;
            targets.iter().for_each(|&target| *combined.entry(target).or_default() += share);
            dangling += if targets.is_empty() { *rank } else { 0.0 };
        }
        shares.step(worker, combined.drain());
        let base = (1.0 - DAMPING + DAMPING * sum.of(worker, dangling)) / count;
        for (rank, sum) in ranks.iter_mut().zip(&mut graph.borrow_mut().sums[time as usize % 2]) {
            *rank = base + DAMPING * std::mem::take(sum);
        }
    }
    Ok(Outcome { took: start.elapsed(), digest: digest_of_ranks(&graph.borrow().numbers, &ranks) })
}
