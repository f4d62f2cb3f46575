//! The examples' algorithms, against plain ones on one thread. `.ci/examples` runs their commands.

#[path = "../../examples/components/algorithm.rs"]
mod components;
#[path = "../../examples/pagerank/algorithm.rs"]
mod pagerank;
#[path = "../../examples/wordcount/algorithm.rs"]
mod wordcount;

use std::collections::BTreeMap;

use nearwire_dataflow::{Edges, Lines};

use crate::*;

/// The rows of all ranks, in which no key may come twice.
fn merged<K: Ord, V>(by_rank: Result<Vec<Vec<(K, V)>>>) -> BTreeMap<K, V> {
    let mut all = BTreeMap::new();
    let mut rows = by_rank.unwrap().into_iter().flatten();
    assert!(rows.all(|(key, value)| all.insert(key, value).is_none()));
    all
}

#[test]
fn wordcount_equals_a_plain_count() {
    let mut random = fastrand::Rng::with_seed(1);
    let varied =
        (0..200_000).map(|_| random.choice(b"aaabbc\xff\0\x0b\x0c \t\r\n").copied().unwrap());
    let long: String =
        (0..400).map(|it| "w".repeat(it % 200) + [" ", "\t\t", "\n"][it / 150]).collect();
    let hot = "the ".repeat(100_000) + "end\n";
    let stage = Stage::new();
    for text in [Vec::new(), b"one line".into(), hot.into(), long.into(), varied.collect()] {
        let mut expected = BTreeMap::new();
        for word in text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()) {
            *expected.entry(word.to_vec()).or_insert(0) += 2;
        }
        let path = file(&stage, "text", text);
        for size in SIZES {
            let counted = merged(on_threads(size, |job| {
                let (mut words, mut rows) =
                    (wordcount::count(job, Lines::new([&path; 2]))?, vec![]);
                words.execute(|word| rows.push((word.key().to_vec(), *word))).map(|()| rows)
            }));
            assert!(counted == expected, "{size} ranks");
        }
    }
}

/// None, one, a loop, one very hot vertex, a long path in a bad order, and a sparse tangle.
fn graphs() -> Vec<Vec<(u64, u64)>> {
    let mut random = fastrand::Rng::with_seed(2);
    let mut order: Vec<_> = (0..3000).collect();
    random.shuffle(&mut order);
    let mut id = || u64::MAX - random.u64(..4000) * 0x1_0000_0001;
    vec![
        vec![],
        vec![(5, 3)],
        vec![(1, 1), (2, 3), (2, 3), (2, 4)],
        (0..5000).map(|source| (source, 77)).collect(),
        order.windows(2).map(|pair| (pair[0], pair[1])).collect(),
        (0..3000).map(|_| (id(), id())).collect(),
    ]
}

fn saved(stage: &Stage, edges: &[(u64, u64)]) -> PathBuf {
    file(stage, "edges", edges.iter().map(|(a, b)| format!("{a} {b}\n")).collect::<String>())
}

fn plain_pagerank(edges: &[(u64, u64)], iterations: u64) -> BTreeMap<u64, f64> {
    let mut degrees: BTreeMap<_, _> =
        edges.iter().flat_map(|it| [(it.0, 0.0), (it.1, 0.0)]).collect();
    edges.iter().for_each(|edge| *degrees.get_mut(&edge.0).unwrap() += 1.0);
    let count = degrees.len() as f64;
    let mut ranks: BTreeMap<_, _> = degrees.keys().map(|&id| (id, 1.0 / count)).collect();
    for _ in 0..iterations {
        let dangling: f64 = ranks.iter().filter(|it| degrees[it.0] == 0.0).map(|it| it.1).sum();
        let base = 0.15 / count + 0.85 * dangling / count;
        let mut next: BTreeMap<_, _> = degrees.keys().map(|&id| (id, base)).collect();
        edges.iter().for_each(|(a, b)| *next.get_mut(b).unwrap() += 0.85 * ranks[a] / degrees[a]);
        ranks = next;
    }
    ranks
}

#[test]
fn pagerank_equals_a_plain_one() {
    let stage = Stage::new();
    for (edges, iterations) in graphs().iter().flat_map(|edges| [(edges, 0), (edges, 6)]) {
        let (path, expected) = (saved(&stage, edges), plain_pagerank(edges, iterations));
        for size in SIZES {
            let ranks = merged(on_threads(size, |job| {
                let (edges, mut rows) = (Edges::new(Lines::new([&path])), vec![]);
                let mut vertices = pagerank::rank(job, edges, iterations, drop)?;
                vertices.execute(|vertex| rows.push((*vertex.key(), vertex.rank))).map(|()| rows)
            }));
            assert!(ranks.keys().eq(expected.keys()));
            assert!(ranks.iter().all(|(id, rank)| (rank / expected[id] - 1.0).abs() < 1e-11));
        }
    }
}

fn plain_components(edges: &[(u64, u64)]) -> BTreeMap<u64, u64> {
    let (mut neighbours, mut labels) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
    for (a, b) in edges.iter().flat_map(|&(a, b)| [(a, b), (b, a)]) {
        neighbours.entry(a).or_default().push(b);
    }
    for &smallest in neighbours.keys() {
        let mut waiting = vec![smallest];
        while let Some(id) = waiting.pop() {
            labels.entry(id).or_insert_with(|| {
                waiting.extend(&neighbours[&id]);
                smallest
            });
        }
    }
    labels
}

#[test]
fn components_equal_a_plain_search_and_take_few_rounds() {
    let stage = Stage::new();
    for edges in graphs() {
        let (path, expected) = (saved(&stage, &edges), plain_components(&edges));
        for size in SIZES {
            let labels = merged(on_threads(size, |job| {
                let (rounds, mut rows) = (std::cell::Cell::new(0), vec![]);
                let count = |_, _| rounds.set(rounds.get() + 1);
                let mut vertices = components::label(job, Edges::new(Lines::new([&path])), count)?;
                assert!(rounds.get() < 25, "{} rounds", rounds.get());
                vertices.execute(|vertex| rows.push((*vertex.key(), *vertex))).map(|()| rows)
            }));
            assert!(labels == expected, "{size} ranks");
        }
    }
}

#[test]
fn the_job_in_the_manual_counts_words() {
    fn count() -> Result<()> {
        use nearwire_dataflow::{Launcher, Lines, Sum};

        let rows = Launcher::new(4).processes(|job| {
            let mut words = job.list::<[u8], ()>().creating(|_| ());
            let counts = job.combined(&words, Sum);
            Lines::new(["book.txt"]).execute(job, |line| {
                line.split(|&byte| byte == b' ').for_each(|word| counts.send(word, 1u64))
            })?;
            job.step()?;

            let mut rows = Vec::new();
            words.execute(|word| rows.push((word.key().to_vec(), counts.get(&word))))?;
            job.gather(rows)
        })?;

        let mut rows = rows;
        rows.sort();
        nearwire_tests::say(format!("{rows:?}"));
        Ok(())
    }
    let stage = Stage::new();
    file(&stage, "book.txt", "a b\nb\n");
    let mut job = stage.spawn_with(stage.folder().display(), || {
        std::env::set_current_dir(nearwire_tests::argument()).unwrap();
        count().unwrap()
    });
    job.expect("[([97], Some(1)), ([98], Some(2))]");
}
