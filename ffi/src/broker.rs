//! A broker of shared state, as an actor.

use nearwire::Reference;
use nearwire::actor::System;
use nearwire::state::Broker;

use crate::actor::offer_addr;
use crate::argument::{self, Builder, Text, array, given};
use crate::status::{guard, nw_status};

/// Options of a broker.
#[repr(C)]
pub struct nw_broker_options<'a> {
    pub struct_size: usize,
    /// The default is `broker`, which is where clients look by default.
    pub name: Text<'a>,
    /// The brokers to replicate with.
    pub peers: *const Text<'a>,
    pub peer_count: usize,
    /// The default is 4,194,304.
    pub max_topics: usize,
    /// The default is 1 GiB.
    pub max_bytes: usize,
    /// How far one subscriber may be behind before it must sync again. The default is 32 MiB.
    pub backlog_bytes: usize,
    /// A folder in which state is kept on disk, and which no other broker may be using. A write is then confirmed once it
    /// is there. By default, state is only in memory.
    pub store: Text<'a>,
}

/// Starts a broker, which keeps the latest value of each topic. Unless `broker` is null, the
/// caller frees it.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_broker_spawn(
    system: Option<&System>,
    options: *const nw_broker_options<'_>,
    broker: Option<&mut *mut Reference>,
) -> nw_status {
    guard(|| {
        // SAFETY: the contract on options.
        let options = unsafe { argument::options(options) }?;
        let mut actor = Broker::new()
            .with(options.max_topics, Broker::max_topics)
            .with(options.max_bytes, Broker::max_bytes)
            .with(options.backlog_bytes, Broker::backlog_bytes);
        // SAFETY: the contract on buffers.
        for peer in unsafe { array(options.peers, options.peer_count, "peers") }? {
            actor = actor.peer(peer.get("peers")?);
        }
        let name = options.name.optional("name")?.unwrap_or("broker");
        let system = given(system, "system")?;
        if let Some(folder) = options.store.path() {
            actor = actor.store(folder)?;
        }
        offer_addr(broker, &system.actor().name(name).spawn(actor)?);
        Ok(())
    })
}
