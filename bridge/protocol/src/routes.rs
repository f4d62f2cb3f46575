//! The ways to one bridge.
//!
//! A route counts only while its bridge's beacon number rises along it. So one to a bridge that has
//! gone dies out, however its neighbours repeat it to each other.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use crate::PortId;

/// How often a bridge shows itself on each port.
pub const BEACON_INTERVAL: Duration = Duration::from_millis(500);

/// A route stays through three beacons that are lost.
const LIFETIME: Duration = BEACON_INTERVAL.saturating_mul(4);

/// More than anyone's cables. The worst make way.
const MAX_ROUTES: usize = 8;

/// The next step towards a bridge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hop {
    /// Which of our ports.
    pub port: usize,
    /// The port there to send to.
    pub next: PortId,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Route {
    pub(crate) hop: Hop,
    /// How many bridges lie between.
    pub(crate) hops: u8,
    pub(crate) count: u64,
    pub(crate) heard: Instant,
}

#[derive(Debug, Default)]
pub(crate) struct Routes(Vec<Route>);

impl Routes {
    /// Returns true if it is the latest news of the bridge.
    pub(crate) fn note(&mut self, route: Route) -> bool {
        let newest = self.0.iter().map(|known| known.count).max();
        match self.0.iter_mut().find(|known| known.hop == route.hop) {
            Some(known) if known.count < route.count => *known = route,
            Some(_) => {}
            None => self.0.push(route),
        }
        if self.0.len() > MAX_ROUTES {
            self.0.sort_by_key(|known| (route.heard - known.heard >= LIFETIME, known.hops));
            self.0.pop();
        }
        Some(route.count) > newest
    }

    pub(crate) fn fresh(&self, now: Instant) -> impl Iterator<Item = &Route> {
        self.0.iter().filter(move |route| now - route.heard < LIFETIME)
    }

    /// The one with the latest news. That cannot have come by way of this bridge, so it has no loop.
    pub(crate) fn best(&self, now: Instant) -> Option<&Route> {
        self.fresh(now).min_by_key(|route| (Reverse(route.count), route.hops, route.heard))
    }

    /// One that is shorter than `hop`'s, and has shown since then that it works.
    pub(crate) fn shorter(&self, hop: Hop, since: Instant, now: Instant) -> Option<Hop> {
        let hops = self.0.iter().find(|route| route.hop == hop).map_or(u8::MAX, |route| route.hops);
        self.best(now).filter(|best| best.hops < hops && best.heard > since).map(|best| best.hop)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}
