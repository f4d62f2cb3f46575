//! The peers that a broker has been given, and whether those are all the brokers that it replicates with.

use std::collections::BTreeSet;

use super::ClientId;
use crate::Reference;

#[derive(Debug, Default)]
pub(super) struct PeerList {
    pub(super) named: Vec<NamedPeer>,
    /// The names of the brokers that have said that they are peers. One that has gone stays here, since it may only be
    /// cut off, and have other peers.
    met: BTreeSet<String>,
    /// The names under which named peers have been found. A name stands for all lives of a broker, since the greeting of
    /// one life may come after the next has been found.
    found: BTreeSet<String>,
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
        self.found.insert(peer.display_name().to_string());
    }

    pub(super) fn mark_gone(&mut self, id: ClientId) {
        for peer in self.named.iter_mut().filter(|peer| peer.id == Some(id)) {
            peer.id = None;
        }
    }

    /// Takes note of a broker that says that it is a peer.
    pub(super) fn meet(&mut self, id: ClientId, peer: &Reference) {
        if !self.named.iter().any(|named| named.id == Some(id)) {
            self.met.insert(peer.display_name().to_string());
        }
    }

    /// Why a compare-and-set would not be safe.
    pub(super) fn problem(&self) -> Option<String> {
        if let Some(NamedPeer { address, .. }) = self.first_missing() {
            return Some(format!(
                "compare-and-set needs every broker, and the peer {address} is missing"
            ));
        }
        let stranger = self.met.difference(&self.found).next()?.trim_matches('"');
        Some(format!(
            "compare-and-set needs each broker to name all others as peers, \
             and this one was started without {stranger}"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::LAYOUT_VERSION;

    fn broker(name: &str, life: u32) -> Reference {
        format!("{name}@local@v{LAYOUT_VERSION}-{life:032x}.7-8192-i").parse().unwrap()
    }

    #[test]
    fn a_late_greeting_from_a_named_peers_last_life_is_no_strangers() {
        let named = vec![NamedPeer { address: "b".into(), id: None }];
        let mut peers = PeerList { named, ..PeerList::default() };
        peers.mark_found(0, 0, &broker("b", 2));
        peers.meet(1, &broker("b", 1));
        assert_eq!(peers.problem(), None);
        peers.meet(2, &broker("c", 3));
        assert!(peers.problem().unwrap().contains("without c@local"));
    }
}
