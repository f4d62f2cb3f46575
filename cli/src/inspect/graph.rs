//! `nearwire graph`

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use nearwire::inspect::{GroupStats, LinkStats, ProcessState, SubscriberStats, WorkerStats};
use nearwire::{Address, DomainBuilder, Reference};

use super::view::{self, Patience, View, asked_node, node_list, process_label};
use crate::output::{Output, one_line};

/// The workers of each process, on each node, of each host.
type Clusters<'a> = BTreeMap<&'a str, BTreeMap<String, BTreeMap<usize, Vec<&'a WorkerStats>>>>;

pub(crate) fn run(patience: Patience, domain: DomainBuilder) -> Result<()> {
    let view = View::take(&view::join(domain)?, patience.timeout)?;
    let mut graph = Graph { view: &view, ids: HashMap::new(), lines: Vec::new(), depth: 0 };
    graph.open("digraph nearwire");
    graph.line("rankdir=LR; labeljust=l; fontname=\"sans-serif\";");
    graph.line("node [shape=box, style=rounded, fontname=\"sans-serif\"];");
    graph.line("edge [fontname=\"sans-serif\", fontsize=10];");
    graph.workers();
    graph.groups_and_links();
    view.snapshot.workers.iter().for_each(|worker| graph.waits(worker));
    graph.close();
    Output::new().line(graph.lines.join("\n"))
}

/// The links over which each worker is published to, by that worker and the group.
type GroupLinks<'a> = HashMap<(&'a Reference, &'a Address), Vec<&'a LinkStats>>;

struct Graph<'a> {
    view: &'a View,
    /// Names appear only in labels.
    ids: HashMap<&'a Reference, usize>,
    lines: Vec<String>,
    depth: usize,
}

/// A label of these lines, each without controls. Graphviz also reads backslashes and entities there.
fn quote(lines: &[String]) -> String {
    let escape =
        |line: &String| line.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
    format!("\"{}\"", Vec::from_iter(lines.iter().map(escape)).join("\\n"))
}

/// The lines that say what has gone over some links together.
fn traffic(links: &[&LinkStats]) -> Vec<String> {
    let sum = |read: fn(&LinkStats) -> u64| {
        links.iter().fold(0, |sum: u64, link| sum.saturating_add(read(link)))
    };
    let (queued, dropped) = (sum(|link| link.queued), sum(|link| link.dropped));
    let mut lines = vec![format!("{} sent", sum(|link| link.messages))];
    lines.extend((queued > 0).then(|| format!("{queued} queued")));
    lines.extend((dropped > 0).then(|| format!("{dropped} dropped")));
    lines
}

/// The lines that say how a worker subscribes, unless that is to all of the group by its name.
fn terms(subscriber: &SubscriberStats) -> Vec<String> {
    let SubscriberStats { pattern, filter, queue, depth, is_latest, .. } = subscriber;
    let lines = [
        pattern.as_ref().map(|pattern| format!("by {pattern}")),
        filter.as_ref().map(|filter| format!("filter {filter}")),
        queue.as_ref().map(|queue| format!("queue {queue}")),
        depth.map(|depth| format!("lossy {depth}")),
        is_latest.then(|| "latest".into()),
    ];
    lines.iter().flatten().map(|line| one_line(line)).collect()
}

impl<'a> Graph<'a> {
    fn line(&mut self, line: impl AsRef<str>) {
        self.lines.push("  ".repeat(self.depth) + line.as_ref());
    }

    fn open(&mut self, head: &str) {
        self.line(format!("{head} {{"));
        self.depth += 1;
    }

    fn close(&mut self) {
        self.depth -= 1;
        self.line("}");
    }

    fn cluster(&mut self, label: String, colour: &str) {
        self.open(&format!("subgraph cluster_{}", self.lines.len()));
        self.line(format!("label={}; color={colour};", quote(&[label])));
    }

    fn workers(&mut self) {
        let (view, mut clusters) = (self.view, Clusters::new());
        for worker in &view.snapshot.workers {
            let node = match (asked_node(&worker.reference), &worker.nodes[..]) {
                (None, _) => "interleaved".into(),
                (Some(asked), []) => format!("node {asked}"),
                (_, found) => format!("node {}", node_list(found)),
            };
            let host = clusters.entry(view.host(view.process_of(worker))).or_default();
            host.entry(node).or_default().entry(worker.process).or_default().push(worker);
        }
        for (host, nodes) in clusters {
            self.cluster(format!("host {}", one_line(host)), "black");
            for (node, processes) in nodes {
                self.cluster(node, "steelblue");
                processes.values().for_each(|workers| self.process(workers));
                self.close();
            }
            self.close();
        }
    }

    fn process(&mut self, workers: &[&'a WorkerStats]) {
        let process = self.view.process_of(workers[0]);
        match process.state {
            ProcessState::Running => self.cluster(process_label(process), "gray"),
            state => self.cluster(format!("{} {}", process_label(process), state.name()), "red"),
        }
        workers.iter().for_each(|worker| _ = self.id(&worker.reference));
        self.close();
    }

    /// Draws the worker where it is first met.
    fn id(&mut self, worker: &'a Reference) -> usize {
        let new = self.ids.len();
        let id = *self.ids.entry(worker).or_insert(new);
        if id == new {
            let (stats, mut lines) = (self.view.worker(worker), vec![self.view.label(worker)]);
            lines
                .extend(stats.filter(|it| it.queued > 0).map(|it| format!("{} queued", it.queued)));
            let style = if stats.is_some() { "" } else { ", style=dotted" };
            self.line(format!("w{id} [label={}{style}];", quote(&lines)));
        }
        id
    }

    /// A group stands between its publishers and its subscribers, in place of a link from each to each.
    fn groups_and_links(&mut self) {
        let snapshot = &self.view.snapshot;
        let mut undrawn = GroupLinks::new();
        for link in &snapshot.links {
            if let Some(group) = &link.group {
                undrawn.entry((&link.to, group)).or_default().push(link);
            }
        }
        for (id, group) in snapshot.groups.iter().enumerate() {
            self.group(id, group, &mut undrawn);
        }
        for link in &snapshot.links {
            if link.group.as_ref().is_none_or(|group| undrawn.contains_key(&(&link.to, group))) {
                self.link(link);
            }
        }
    }

    fn group(&mut self, id: usize, group: &'a GroupStats, undrawn: &mut GroupLinks<'a>) {
        let mut lines = vec![one_line(group.group.as_str())];
        lines.extend(group.types.iter().map(|name| one_line(name)));
        lines.extend((group.rate > 0.0).then(|| format!("{:.1} a second", group.rate)));
        self.line(format!("g{id} [label={}, shape=ellipse, style=solid];", quote(&lines)));
        for publisher in &group.publishers {
            let from = self.id(&publisher.worker);
            self.line(format!("w{from} -> g{id} [label=\"{} published\"];", publisher.messages));
        }
        for subscriber in &group.subscribers {
            let to = self.id(&subscriber.worker);
            let links = undrawn.remove(&(&subscriber.worker, &group.group)).unwrap_or_default();
            let lines = [terms(subscriber), traffic(&links)].concat();
            self.line(format!("g{id} -> w{to} [label={}];", quote(&lines)));
        }
    }

    fn link(&mut self, link: &'a LinkStats) {
        let (from, to) = (self.id(&link.from), self.id(&link.to));
        let mut lines = Vec::from_iter(link.group.iter().map(|group| one_line(group.as_str())));
        lines.extend(traffic(&[link]));
        self.line(format!("w{from} -> w{to} [label={}];", quote(&lines)));
    }

    fn waits(&mut self, worker: &'a WorkerStats) {
        for wait in &worker.waits {
            let Some(other) = &wait.worker else { continue };
            let (from, to, cause) = (self.id(&worker.reference), self.id(other), wait.cause.name());
            let style = "color=red, fontcolor=red, style=dashed";
            self.line(format!("w{from} -> w{to} [label=\"waits for {cause}\", {style}];"));
        }
    }
}
