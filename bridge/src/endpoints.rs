//! Checks the endpoints on the command line, and makes the settings of a Zenoh session for each.

use std::net::ToSocketAddrs;

use anyhow::{Context, Result, bail, ensure};
use nearwire_protocol::{MAX_FRAME_BYTES, MAX_HOSTS};
use serde_json::{Value, json};
use zenoh::Config;

use crate::log::tidy_error;
use crate::settings::Settings;

pub(crate) struct Endpoint {
    pub(crate) text: String,
    pub(crate) listens: bool,
    pub(crate) config: Config,
}

/// Checks each endpoint, and gives the settings of its session.
pub(crate) fn configure(settings: &Settings) -> Result<Vec<Endpoint>> {
    let mut base = Config::default();
    for (key, value) in [
        // A queue as large as the stream's window is full only if the other side has stopped. Then one put
        // waits, and the rest are dropped at once and sent again.
        ("transport/link/tx/queue/size/data", json!(16)),
        ("transport/link/tx/queue/congestion_control/drop/wait_before_drop", json!(10_000)),
        (
            "connect/retry",
            json!({"period_init_ms": 100, "period_max_ms": 1000, "period_increase_factor": 2}),
        ),
        ("timestamping/enabled", json!(false)),
        ("transport/link/rx/max_message_size", json!(16 * MAX_FRAME_BYTES)),
        ("transport/unicast/max_sessions", json!(2 * MAX_HOSTS)),
    ] {
        set(&mut base, key, &value)?;
    }
    let (mut listen, mut connect) = (settings.listen.clone(), settings.connect.clone());
    if let Some(path) = &settings.zenoh_config {
        let file = Config::from_file(path)
            .map_err(tidy_error)
            .with_context(|| format!("cannot read {path:?}"))?;
        let [default, file] = [Config::default(), file].map(|config| serde_json::to_value(&config));
        let mut changes = Vec::new();
        differences(String::new(), &default?, file?, &mut changes);
        for (key, value) in changes {
            let endpoints = || serde_json::from_value::<Vec<String>>(value.clone());
            match &*key {
                "listen/endpoints" => {
                    listen.extend(endpoints().with_context(|| format!("{key} in {path:?}"))?)
                }
                "connect/endpoints" => {
                    connect.extend(endpoints().with_context(|| format!("{key} in {path:?}"))?)
                }
                _ if key.starts_with("scouting/") && key.ends_with("/enabled") && value == true => {
                    bail!("{path:?} sets {key}, and a bridge never scouts: name its endpoints")
                }
                _ => set(&mut base, &key, &value).with_context(|| format!("{key} in {path:?}"))?,
            }
        }
    }
    let all = listen
        .into_iter()
        .map(|text| (text, true))
        .chain(connect.into_iter().map(|text| (text, false)));
    all.map(|(text, listens)| {
        let config = restrict_to_endpoint(base.clone(), settings, &text, listens)
            .with_context(|| format!("cannot use the endpoint {text:?}"))?;
        Ok(Endpoint { text, listens, config })
    })
    .collect()
}

fn set(config: &mut Config, key: &str, value: &Value) -> Result<()> {
    config.insert_json5(key, &value.to_string()).map_err(tidy_error)
}

/// The settings that a file has changed.
fn differences(key: String, default: &Value, value: Value, changes: &mut Vec<(String, Value)>) {
    match value {
        _ if value == *default => {}
        Value::Object(fields) if default.is_object() && !key.ends_with("/endpoints") => {
            for (name, value) in fields {
                differences(
                    format!("{key}/{name}").trim_start_matches('/').into(),
                    &default[&name],
                    value,
                    changes,
                );
            }
        }
        value => changes.push((key, value)),
    }
}

/// Has a session use this endpoint and nothing else, whatever a file says.
fn restrict_to_endpoint(
    mut config: Config,
    settings: &Settings,
    endpoint: &str,
    listens: bool,
) -> Result<Config> {
    const FORM: &str = "write tcp/HOST:PORT or tls/HOST:PORT";
    let (protocol, address) = endpoint.split_once('/').context(FORM)?;
    let (host, port) = address.rsplit_once(':').context(FORM)?;
    // After a `?` or a `#`, an endpoint would carry settings of its own.
    ensure!(
        ["tcp", "tls"].contains(&protocol) && !host.is_empty() && !address.contains(['?', '#']),
        FORM
    );
    ensure!(
        port.parse::<u16>().is_ok_and(|port| port > 0 || listens),
        "its port is not a number from 1 to 65535"
    );
    let mut address = address.to_owned();
    if protocol == "tcp" && !settings.insecure {
        // Zenoh gets the address that was checked, since a name could lead elsewhere later.
        let found = address
            .to_socket_addrs()
            .ok()
            .and_then(|all| all.min_by_key(|address| address.is_ipv6()));
        let found = found.filter(|found| found.ip().is_loopback());
        address = found
            .context(
                "it is beyond loopback: use tls/ with --ca, --cert and --key, or say --insecure",
            )?
            .to_string();
    }
    if protocol == "tls" {
        let (Some(ca), Some(cert), Some(key)) = (&settings.ca, &settings.cert, &settings.key)
        else {
            bail!("tls/ needs --ca, --cert and --key");
        };
        nearwire_program::check_certificates(ca, cert, key)?;
        let [ca, cert, key] = [ca, cert, key].map(Clone::clone);
        // This holds for all sessions of the process, and only the first call counts.
        zenoh_link_tls::identify(move || {
            Ok(nearwire_program::read_certificates(&ca, &cert, &key)
                .map_err(|error| format!("{error:#}"))?)
        });
    }
    let [used, unused] = if listens { ["listen", "connect"] } else { ["connect", "listen"] };
    for (key, value) in [
        // Between two routers, a connection that is made again within 100 ms may never carry anything.
        ("mode", json!(if listens { "router" } else { "client" })),
        ("connect/timeout_ms", json!(-1)),
        ("connect/exit_on_failure", json!(false)),
        ("listen/timeout_ms", json!(0)),
        ("listen/exit_on_failure", json!(true)),
        ("id", json!(format!("{:x}", fastrand::u128(1..)))),
        ("scouting/multicast/enabled", json!(false)),
        ("scouting/gossip/enabled", json!(false)),
        ("scouting/delay", json!(0)),
        ("transport/link/protocols", json!([protocol])),
        (&format!("{used}/endpoints"), json!([format!("{protocol}/{address}")])),
        (&format!("{unused}/endpoints"), json!([])),
    ] {
        set(&mut config, key, &value)?;
    }
    Ok(config)
}
