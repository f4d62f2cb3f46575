//! Serves nearwire over gRPC: `v1` is our own service, and `worker_service` that of fuurin's clients.
//!
//! Each connection passes `listener`, and each RPC `admission`. Whatever is streamed to a client waits in a
//! `backlog`, so that no task which others depend on ever waits for that client. `memory` bounds it all.

#![forbid(unsafe_code)]

mod admission;
mod backlog;
mod context;
mod limits;
mod listener;
mod log;
mod memory;
mod proto;
mod requests;
mod server;
mod settings;
mod status;
mod streaming;
mod types;
mod v1;
mod worker_service;

use std::env;
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::settings::Settings;

fn main() -> ExitCode {
    let Err(error) = run(&nearwire_program::parse(env::args_os())) else {
        return ExitCode::SUCCESS;
    };
    nearwire_program::note(format_args!("nearwire-gateway: {error:#}"));
    ExitCode::FAILURE
}

fn run(settings: &Settings) -> Result<()> {
    log::start();
    nearwire_program::raise_descriptor_limit()?;
    // Each stream and each worker may hold a thread, so that none waits for another's.
    let threads = settings.max_streams as usize + settings.max_workers as usize;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .max_blocking_threads(threads)
        .enable_all()
        .build();
    let runtime = runtime.context("cannot start threads")?;
    let served = runtime.block_on(server::serve(settings));
    runtime.shutdown_background();
    served
}
