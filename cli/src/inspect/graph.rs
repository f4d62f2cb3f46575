//! `nearwire graph`

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use nearwire::inspect::{LinkStats, ProcessState, WorkerStats};
use nearwire::{DomainBuilder, Reference};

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
    view.snapshot.links.iter().for_each(|link| graph.link(link));
    view.snapshot.workers.iter().for_each(|worker| graph.waits(worker));
    graph.close();
    Output::new().line(graph.lines.join("\n"))
}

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

    fn link(&mut self, link: &'a LinkStats) {
        let (from, to) = (self.id(&link.from), self.id(&link.to));
        let mut lines = Vec::from_iter(link.group.iter().map(|group| one_line(group.as_str())));
        lines.push(format!("{} sent", link.messages));
        lines.extend((link.queued > 0).then(|| format!("{} queued", link.queued)));
        lines.extend((link.dropped > 0).then(|| format!("{} dropped", link.dropped)));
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
