//! Keeps the other users of this host from plain TCP, which has no other way to tell who is at its far end.

use std::net::IpAddr;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use nearwire_program::check_same_user;
use nix::ifaddrs::getifaddrs;
use zenoh_link_tcp::Connection;

/// The far end of a connection that we make has no owner until its listener has accepted it. These are the waits for
/// that, in milliseconds. If they do not suffice, the connection is made again.
const ACCEPT_WAITS_MS: [u64; 6] = [1, 3, 10, 30, 200, 750];

/// From now on, a connection within this host is closed unread unless our user owns its other end.
pub(crate) fn admit_only_own() {
    zenoh_link_tcp::guard(|connection| {
        check(connection).map_err(|error| {
            format!("{error:#}: to let other users of this host in, use tls/ or say --any-user")
        })
    });
}

fn check(Connection { local, peer, is_outgoing }: Connection) -> Result<()> {
    // Only `--insecure` allows an endpoint that other hosts can reach.
    if !is_on_this_host(peer.ip())? {
        return Ok(());
    }
    if is_outgoing {
        for wait_ms in ACCEPT_WAITS_MS {
            if check_same_user(local, peer).is_ok() {
                return Ok(());
            }
            sleep(Duration::from_millis(wait_ms));
        }
    }
    check_same_user(local, peer)
}

fn is_on_this_host(address: IpAddr) -> Result<bool> {
    let address = address.to_canonical();
    if address.is_loopback() {
        return Ok(true);
    }
    let interfaces = getifaddrs().context("cannot list this host's addresses")?;
    Ok(interfaces.filter_map(|interface| interface.address).any(|own| match address {
        IpAddr::V4(address) => own.as_sockaddr_in().is_some_and(|own| own.ip() == address),
        IpAddr::V6(address) => own.as_sockaddr_in6().is_some_and(|own| own.ip() == address),
    }))
}
