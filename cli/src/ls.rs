//! `nearwire ls`

use anyhow::Result;
use nearwire::{DomainBuilder, Listing, Placement};
use serde::Serialize;

use crate::output::{Output, name_of};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Print each as a line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Json {
    address: String,
    host: String,
    pid: Option<u32>,
    node: Option<u32>,
}

pub(crate) fn run(Arguments { json }: Arguments, domain: DomainBuilder) -> Result<()> {
    let (domain, mut output) = (domain.join()?, Output::new());
    let own_host = domain.host()?;
    for Listing { reference, host, pid, .. } in domain.workers()? {
        let node = match reference.placement() {
            Placement::Preferred(node) | Placement::Strict(node) => Some(node),
            _ => None,
        };
        let row = Json {
            address: name_of(&reference),
            host: host.unwrap_or_else(|| own_host.clone()),
            pid,
            node,
        };
        let [pid, node] =
            [pid, node].map(|number| number.map_or("-".into(), |number| number.to_string()));
        match json {
            true => output.json(&row)?,
            false => output.line(format_args!(
                "{:?} on {:?}, pid {pid}, node {node}",
                row.address, row.host
            ))?,
        }
    }
    output.flush()
}
