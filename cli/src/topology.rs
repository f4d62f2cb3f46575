//! `nearwire topology`

use anyhow::Result;
use bytesize::ByteSize;
use nearwire_numa::{List, Node, Topology};
use serde::Serialize;

use crate::output::Output;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Print each node as a line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row<'a> {
    node: u32,
    cpus: &'a [u32],
    allowed_cpus: Vec<u32>,
    memory_allowed: bool,
    total_bytes: u64,
    free_bytes: u64,
    /// To each node, in the order of the rows.
    distances: &'a [u32],
}

pub(crate) fn run(arguments: Arguments) -> Result<()> {
    let topology = Topology::read()?;
    let mut output = Output::new();
    for row in topology.nodes().iter().map(|node| Row::new(node, &topology)) {
        if arguments.json {
            output.json(&row)?;
            continue;
        }
        let (total, free) = (ByteSize(row.total_bytes), ByteSize(row.free_bytes));
        let memory = match (row.total_bytes, row.memory_allowed) {
            (0, _) => "none".to_owned(),
            (_, true) => format!("{total}, {free} free (allowed)"),
            (_, false) => format!("{total}, {free} free (forbidden by the cpuset)"),
        };
        let distances: Vec<_> = (topology.nodes().iter().zip(row.distances))
            .map(|(to, distance)| format!("{distance} to node {}", to.id()))
            .collect();
        output.line(format_args!(
            "node {}\n  CPUs       {} (allowed: {})\n  memory     {memory}\n  distances  {}",
            row.node,
            List(row.cpus),
            List(&row.allowed_cpus),
            distances.join(", "),
        ))?;
    }
    output.flush()
}

impl<'a> Row<'a> {
    fn new(node: &'a Node, topology: &Topology) -> Self {
        let is_allowed = |cpu: &u32| topology.allowed_cpus().contains(cpu);
        Self {
            node: node.id(),
            cpus: node.cpus(),
            allowed_cpus: node.cpus().iter().copied().filter(is_allowed).collect(),
            memory_allowed: topology.allowed_memory_nodes().contains(&node.id()),
            total_bytes: node.total_bytes(),
            free_bytes: node.free_bytes(),
            distances: node.distances(),
        }
    }
}
