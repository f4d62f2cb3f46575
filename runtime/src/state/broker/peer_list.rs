//! The peers that a broker has been given, and whether those are all the brokers that it replicates with.

use std::collections::BTreeSet;

use super::ClientId;
use crate::Reference;

#[derive(Debug, Default)]
pub(super) struct PeerList {
    pub(super) named: Vec<NamedPeer>,
    /// The brokers that have become peers without being named. One that has gone stays here, since it may only be cut
    /// off, and have other peers.
    strangers: BTreeSet<String>,
}

#[derive(Debug)]
pub(super) struct NamedPeer {
    pub(super) address: String,
    /// Nothing while the peer is missing, and [`NO_CLIENT`](super::NO_CLIENT) if the address is this broker's own.
    pub(super) id: Option<ClientId>,
}

impl PeerList {
    pub(super) fn first_missing(&self) -> Option<&NamedPeer> {
        self.named.iter().find(|peer| peer.id.is_none())
    }

    pub(super) fn mark_found(&mut self, number: usize, id: ClientId, peer: &Reference) {
        self.named[number].id = Some(id);
        self.strangers.remove(&peer.display_name().to_string());
    }

    pub(super) fn mark_gone(&mut self, id: ClientId) {
        for peer in self.named.iter_mut().filter(|peer| peer.id == Some(id)) {
            peer.id = None;
        }
    }

    /// Takes note of a broker that says that it is a peer.
    pub(super) fn meet(&mut self, id: ClientId, peer: &Reference) {
        if !self.named.iter().any(|named| named.id == Some(id)) {
            self.strangers.insert(peer.display_name().to_string());
        }
    }

    /// Why a compare-and-set would not be safe.
    pub(super) fn problem(&self) -> Option<String> {
        if let Some(NamedPeer { address, .. }) = self.first_missing() {
            return Some(format!(
                "compare-and-set needs every broker, and the peer {address} is missing"
            ));
        }
        let stranger = self.strangers.first()?.trim_matches('"');
        Some(format!(
            "compare-and-set needs each broker to name all others as peers, \
             and this one was started without {stranger}"
        ))
    }
}
