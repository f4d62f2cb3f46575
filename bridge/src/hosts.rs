//! The other hosts that are joined, and the streams to them. A host is known by the id of its bridge.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nearwire_protocol::{BridgeId, Item, MAX_INLINE_BYTES, Mesh, PortId};

use crate::violation::Violation;

/// The longest posting or report, as in the rendezvous.
pub(crate) const MAX_TEXT_BYTES: usize = 4 << 20;

struct Host {
    name: String,
    /// What has come so far of the host's next posting or report.
    text: Vec<u8>,
}

pub(crate) struct Hosts {
    pub(crate) mesh: Mesh,
    own_id: BridgeId,
    own_name: String,
    joined: BTreeMap<BridgeId, Host>,
}

impl Hosts {
    pub(crate) fn new(
        own_name: &str,
        ports: Vec<PortId>,
        unreachable_after: Duration,
        now: Instant,
    ) -> Self {
        let own_id = fastrand::u64(..);
        Self {
            mesh: Mesh::new(own_id, own_name, ports, unreachable_after, now),
            own_id,
            own_name: own_name.into(),
            joined: BTreeMap::new(),
        }
    }

    pub(crate) fn add(&mut self, host: BridgeId, name: String) {
        self.joined.insert(host, Host { name, text: Vec::new() });
    }

    pub(crate) fn remove(&mut self, host: BridgeId) {
        self.joined.remove(&host);
    }

    pub(crate) fn is_joined(&self, host: BridgeId) -> bool {
        self.joined.contains_key(&host)
    }

    pub(crate) fn ids(&self) -> Vec<BridgeId> {
        self.joined.keys().copied().collect()
    }

    pub(crate) fn own_name(&self) -> &str {
        &self.own_name
    }

    /// The name of a host that is joined.
    pub(crate) fn name(&self, host: BridgeId) -> &str {
        &self.joined[&host].name
    }

    pub(crate) fn has_one_named(&self, name: &str) -> bool {
        self.joined.values().any(|host| host.name == name)
    }

    /// Orders the joined hosts in the same way on every host.
    pub(crate) fn rank(&self, host: BridgeId) -> (&str, BridgeId) {
        (self.name(host), host)
    }

    /// Whether another host comes before this one in that order.
    pub(crate) fn ranks_before_us(&self, host: BridgeId) -> bool {
        self.rank(host) < (self.own_name(), self.own_id)
    }

    #[inline]
    pub(crate) fn push(&mut self, host: BridgeId, item: &Item<'_>) {
        self.mesh.push(host, item);
    }

    pub(crate) fn broadcast(&mut self, item: &Item<'_>) {
        for &host in self.joined.keys() {
            self.mesh.push(host, item);
        }
    }

    /// As the function [`push_start_of`].
    pub(crate) fn push_start_of<'a>(&mut self, host: BridgeId, text: &'a [u8]) -> &'a [u8] {
        push_start_of(&mut self.mesh, host, text)
    }

    fn text_from(&mut self, host: BridgeId) -> &mut Vec<u8> {
        &mut self.joined.get_mut(&host).expect("items come only from joined hosts").text
    }

    /// Keeps a part of a long text from a host.
    pub(crate) fn append_text(&mut self, host: BridgeId, bytes: &[u8]) -> Result<(), Violation> {
        let text = self.text_from(host);
        text.extend_from_slice(bytes);
        if text.len() > MAX_TEXT_BYTES {
            return Err("it sent too long a posting");
        }
        Ok(())
    }

    /// Gives the whole of a text whose end has come.
    pub(crate) fn finish_text(&mut self, host: BridgeId, end: &[u8]) -> Result<Vec<u8>, Violation> {
        self.append_text(host, end)?;
        Ok(std::mem::take(self.text_from(host)))
    }
}

/// Sends all but the end of a long text. Gives the end, for the item that says what the text is.
pub(crate) fn push_start_of<'a>(mesh: &mut Mesh, host: BridgeId, text: &'a [u8]) -> &'a [u8] {
    let mut parts = text.chunks(MAX_INLINE_BYTES);
    let end = parts.next_back().unwrap_or_default();
    for bytes in parts {
        mesh.push(host, &Item::More { bytes });
    }
    end
}
