//! Checks the endpoints on the command line, and makes the settings of a Zenoh session for each.

use std::net::ToSocketAddrs;

use anyhow::{Context, Result, bail, ensure};
use nearwire_protocol::{MAX_FRAME_BYTES, MAX_HOSTS};
use serde_json::{Value, json};
use zenoh::Config;

use crate::log::tidy_error;
use crate::settings::Settings;
use crate::zenoh_file::{CONNECT, LISTEN, ZenohFile};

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
    let path = settings.zenoh_config.as_ref();
    let in_file = || format!("cannot use {:?}", path.expect("only a file has such faults"));
    let file = match path {
        Some(path) => ZenohFile::read(path).with_context(in_file)?,
        None => ZenohFile::default(),
    };
    for (key, value) in &file.effective {
        set(&mut base, key, value).context(key.clone()).with_context(in_file)?;
    }

    let listen = settings.listen.iter().chain(&file.listen).map(|text| (text, true));
    let connect = settings.connect.iter().chain(&file.connect).map(|text| (text, false));
    let (mut endpoints, mut all_fixed) = (Vec::new(), Vec::new());
    for (text, listens) in listen.chain(connect) {
        let in_endpoint = || format!("cannot use the endpoint {text:?}");
        let fixed = fixed_settings(settings, text, listens).with_context(in_endpoint)?;
        let mut config = base.clone();
        for (key, value) in &fixed {
            set(&mut config, key, value).with_context(in_endpoint)?;
        }
        endpoints.push(Endpoint { text: text.clone(), listens, config });
        all_fixed.push(fixed);
    }
    let has_tcp = endpoints.iter().any(|endpoint| endpoint.text.starts_with("tcp/"));
    file.check(&all_fixed, has_tcp).with_context(in_file)?;
    Ok(endpoints)
}

fn set(config: &mut Config, key: &str, value: &Value) -> Result<()> {
    config.insert_json5(key, &value.to_string()).map_err(tidy_error)
}

/// Checks an endpoint, and gives the settings by which a session uses that and nothing else.
fn fixed_settings(
    settings: &Settings,
    endpoint: &str,
    listens: bool,
) -> Result<Vec<(&'static str, Value)>> {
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
    let [used, unused] = if listens { [LISTEN, CONNECT] } else { [CONNECT, LISTEN] };
    Ok(vec![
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
        (used, json!([format!("{protocol}/{address}")])),
        (unused, json!([])),
    ])
}
