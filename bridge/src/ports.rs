//! Zenoh: a session for each endpoint, because its own several links give no redundancy.
//!
//! A port takes what is put under its own key, and under the key of all. No name is ever part of a key.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::thread;

use anyhow::{Context, Result};
use foldhash::HashMap;
use nearwire_protocol::{MAX_HOSTS, PortId, Transmit};
use zenoh::bytes::ZBytes;
use zenoh::key_expr::KeyExpr;
use zenoh::qos::{CongestionControl, Priority};
use zenoh::sample::{Locality, Sample};
use zenoh::{Session, Wait};

use crate::endpoints::Endpoint;
use crate::log::tidy_error;

struct Port {
    /// Empty until its first connection is made.
    session: Arc<OnceLock<Session>>,
    description: String,
    /// By the port that they lead to. `None` stands for all ports.
    keys: HashMap<Option<PortId>, KeyExpr<'static>>,
}

#[derive(Default)]
pub(crate) struct Ports(Vec<Port>);

fn key_of(port: Option<PortId>) -> String {
    port.map_or("nearwire/all".into(), |port| format!("nearwire/to/{port:016x}"))
}

impl Ports {
    /// `take` gets each frame, with the index of its port.
    pub(crate) fn open(
        endpoints: Vec<Endpoint>,
        ids: &[PortId],
        take: impl Fn(usize, &[u8]) + Clone + Send + Sync + 'static,
    ) -> Result<Self> {
        let mut ports = Vec::new();
        for (index, Endpoint { text, listens, config }) in endpoints.into_iter().enumerate() {
            let session = Arc::new(OnceLock::new());
            let id = ids[index];
            let take = take.clone();
            let place = session.clone();
            let open = move || {
                let session = zenoh::open(config).wait()?;
                for key in [None, Some(id)].map(key_of) {
                    let take = take.clone();
                    let take = move |sample: Sample| take(index, &sample.payload().to_bytes());
                    session
                        .declare_subscriber(key)
                        .allowed_origin(Locality::Remote)
                        .callback(take)
                        .background()
                        .wait()?;
                }
                place.get_or_init(|| session);
                Ok(())
            };
            if listens {
                open().map_err(tidy_error).with_context(|| format!("cannot listen at {text:?}"))?;
            } else {
                let text = text.clone();
                thread::spawn(move || {
                    if let Err(error) = open() {
                        tracing::warn!("cannot connect to {text:?}: {}", tidy_error(error));
                    }
                });
            }
            let description =
                format!("{} {text}", if listens { "listening at" } else { "connecting to" });
            ports.push(Port { session, description, keys: HashMap::default() });
        }
        Ok(Self(ports))
    }

    /// What is not sent is as good as lost on the way.
    pub(crate) fn send(&mut self, Transmit { port, next, head, body, is_urgent }: Transmit) {
        let Some(Port { session, keys, .. }) = self.0.get_mut(port) else {
            return;
        };
        let Some(session) = session.get() else {
            return;
        };
        if keys.len() > 8 * MAX_HOSTS {
            keys.clear();
        }
        let key = keys
            .entry(next)
            .or_insert_with(|| KeyExpr::new(key_of(next)).expect("it is well formed"));
        let mut payload = ZBytes::writer();
        payload.append(head.into());
        payload.append(body.into());
        let put = session
            .put(&*key, payload.finish())
            .allowed_destination(Locality::Remote)
            .express(is_urgent);
        let _ = put.priority(Priority::Data).congestion_control(CongestionControl::Drop).wait();
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0[..] {
            [] => f.write_str("with no port open"),
            all => f.write_str(
                &all.iter().map(|port| &*port.description).collect::<Vec<_>>().join(", "),
            ),
        }
    }
}
