//! `nearwire doctor`. It finds things out by trying them.

mod logind;

use std::time::{Duration, UNIX_EPOCH};
use std::{fs, process};

use anyhow::{Context, Result, ensure};
use nearwire::{Domain, DomainBuilder};
use nearwire_numa::{List, Topology, probe};
use nix::sys::resource::{Resource, getrlimit};
use serde::Serialize;

use crate::output::Output;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Print each check as a line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// nearwire works, within a limit or without an option.
    Note,
    Fail,
}

type Finding = Result<(Status, String)>;

#[derive(Serialize)]
struct Row {
    check: &'static str,
    status: Status,
    detail: String,
}

pub(crate) fn run(arguments: Arguments, domain: DomainBuilder) -> Result<()> {
    let mut findings = match domain.join() {
        Ok(domain) => vec![
            ("rendezvous", rendezvous(&domain)),
            ("RemoveIPC", Ok(logind::check(domain.rendezvous()))),
            ("messages", messages(&domain)),
        ],
        Err(error) => vec![("rendezvous", Err(error.into()))],
    };
    findings.extend([
        ("descriptors", descriptors()),
        ("mappings", mappings()),
        ("NUMA nodes", nodes()),
        ("placement", placement()),
        ("verification", verification()),
        ("huge pages", huge_pages()),
    ]);

    let (mut output, mut failed) = (Output::new(), Vec::new());
    for (check, finding) in findings {
        let (status, detail) = finding.unwrap_or_else(|error| (Status::Fail, format!("{error:#}")));
        failed.extend((status == Status::Fail).then_some(check));
        if arguments.json {
            output.json(&Row { check, status, detail })?;
        } else {
            let status = ["ok", "note", "FAIL"][status as usize];
            output.line(format_args!("{status:5} {check:13} {detail}"))?;
        }
    }
    output.flush()?;
    ensure!(failed.is_empty(), "failed checks: {}", failed.join(", "));
    Ok(())
}

/// Joining writes only empty files, which a full file system still takes. A name and a subscription need room.
fn rendezvous(domain: &Domain) -> Finding {
    // The clock tells apart processes that have one PID in different containers.
    let name = format!("doctor-{}-{}", process::id(), UNIX_EPOCH.elapsed()?.as_nanos());
    let worker = domain.worker(&name).open().context("cannot take a name")?;
    domain.find(&name).context("cannot find a name")?;
    worker.subscribe(&*name).context("cannot subscribe")?;
    worker.publisher(&name).open().context("cannot publish")?;
    Ok((Status::Ok, format!("{:?}, domain {:?}", domain.rendezvous(), domain.name())))
}

fn messages(domain: &Domain) -> Finding {
    let mut worker = domain.unnamed().open()?;
    let itself = worker.reference().clone();
    worker.send(&itself, "", b"")?;
    let pages = worker.recv_timeout(Duration::from_secs(10))?.pages()?;
    Ok((Status::Ok, format!("one crossed a sealed ring of {pages}")))
}

/// Enough for a few thousand peers and workers.
const AMPLE_DESCRIPTORS: u64 = 4096;

fn descriptors() -> Finding {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let fact = format!("{soft} allowed; each worker and each peer process takes one");
    Ok(match soft {
        AMPLE_DESCRIPTORS.. => (Status::Ok, fact),
        _ if hard > soft => (Status::Note, format!("{fact}; for more, run ulimit -n {hard}")),
        _ => (Status::Note, format!("{fact}; for more, raise LimitNOFILE or --ulimit nofile")),
    })
}

/// The kernel's default.
const AMPLE_MAPPINGS: u64 = 65530;

fn mappings() -> Finding {
    let limit = sysctl("vm/max_map_count")?;
    let fact = format!("{limit} allowed; each end of a ring takes one");
    Ok(match limit {
        AMPLE_MAPPINGS.. => (Status::Ok, fact),
        _ => (Status::Note, format!("{fact}; for more, raise the sysctl vm.max_map_count")),
    })
}

fn nodes() -> Finding {
    let topology = Topology::read()?;
    let ids: Vec<_> = topology.nodes().iter().map(|node| node.id()).collect();
    let allowed = topology.allowed_memory_nodes();
    let fact = format!(
        "nodes {}; this process may use CPUs {} and memory on nodes {}",
        List(&ids),
        List(topology.allowed_cpus()),
        List(allowed),
    );
    Ok(match ids == allowed {
        true => (Status::Ok, fact),
        false => {
            let advice = "rings for the others go to the nearest of these: see nearwire topology";
            (Status::Note, format!("{fact}; {advice}"))
        }
    })
}

fn placement() -> Finding {
    let Err(error) = probe::mbind() else {
        return Ok((Status::Ok, "mbind works".into()));
    };
    let drift = match sysctl("kernel/numa_balancing") {
        Ok(1..) => ", and may drift from it unless the sysctl kernel.numa_balancing is 0",
        _ => "",
    };
    Ok((Status::Note, format!("{error}; pages are placed by a thread on their node{drift}")))
}

fn verification() -> Finding {
    Ok(match probe::move_pages() {
        Ok(()) => (Status::Ok, "move_pages works".into()),
        Err(error) => (Status::Note, format!("{error}; placement is read from /proc, more slowly")),
    })
}

fn huge_pages() -> Finding {
    Ok(match probe::huge_pages() {
        Ok(()) => (Status::Ok, "available on request".into()),
        Err(error) => (Status::Note, error.to_string()),
    })
}

fn sysctl(name: &str) -> Result<u64> {
    let path = format!("/proc/sys/{name}");
    let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    Ok(text.trim().parse()?)
}
