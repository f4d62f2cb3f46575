//! Reads `--zenoh-config`, and refuses each setting there that could not take effect.
//!
//! Zenoh accepts the settings of features that it was built without, and ignores them. So a setting must be listed here
//! as one that works. Check the list against the source of each new release of Zenoh.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use zenoh::Config;

use crate::log::tidy_error;

/// The settings that work, each with all that is under it.
const EFFECTIVE: [&str; 28] = [
    "access_control",
    "adminspace/enabled",
    "adminspace/permissions/read",
    "aggregation",
    "connect/retry",
    "downsampling",
    "gateway",
    "low_pass_filter",
    "metadata",
    "namespace",
    "qos",
    "region_name",
    "routing/interests",
    "routing/router/linkstate",
    "timestamping",
    "transport/link/rx",
    "transport/link/tcp",
    "transport/link/tx/batch_size",
    "transport/link/tx/keep_alive",
    "transport/link/tx/lease",
    "transport/link/tx/queue",
    "transport/link/tx/sequence_number_resolution",
    "transport/unicast/accept_pending",
    "transport/unicast/accept_timeout",
    "transport/unicast/lowlatency",
    "transport/unicast/max_sessions",
    "transport/unicast/open_timeout",
    "transport/unicast/qos",
];

/// The settings that are taken whole, even if they have parts.
const WHOLE: [&str; 5] = ["connect/retry", "gateway", "metadata", CONNECT, LISTEN];

pub(crate) const CONNECT: &str = "connect/endpoints";
pub(crate) const LISTEN: &str = "listen/endpoints";

/// What a file asks for. A key is the path to a setting, with slashes.
#[derive(Default)]
pub(crate) struct ZenohFile {
    pub(crate) listen: Vec<String>,
    pub(crate) connect: Vec<String>,
    /// The settings to pass on to each session.
    pub(crate) effective: Vec<(String, Value)>,
    /// The settings that are allowed only if they say what holds anyway.
    others: Vec<(String, Value)>,
}

impl ZenohFile {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        // This finds unknown keys and wrong types. The resulting `Config` cannot show which keys the file has.
        Config::from_file(path).map_err(tidy_error)?;
        let text = fs::read_to_string(path)?;
        let is_yaml = path.extension().is_some_and(|end| end == "yaml" || end == "yml");
        let root = if is_yaml { serde_yaml::from_str(&text)? } else { json5::from_str(&text)? };
        let mut file = Self::default();
        file.add("", root)?;
        Ok(file)
    }

    fn add(&mut self, key: &str, value: Value) -> Result<()> {
        let endpoints = |value| {
            serde_json::from_value(value).with_context(|| format!("write {key} as a plain list"))
        };
        match value {
            Value::Null => {}
            // A plugin is asked for even by an empty list of settings.
            Value::Object(fields) if !WHOLE.contains(&key) && !key.starts_with("plugins/") => {
                for (name, value) in fields {
                    self.add(format!("{key}/{name}").trim_start_matches('/'), value)?;
                }
            }
            _ if key == LISTEN => self.listen = endpoints(value)?,
            _ if key == CONNECT => self.connect = endpoints(value)?,
            _ if key == "access_control/subjects" && names_users(&value) => {
                bail!("usernames in {key} cannot take effect: {}", cause("transport/auth"))
            }
            _ if EFFECTIVE.iter().any(|part| is_under(key, part)) => {
                self.effective.push((key.into(), value));
            }
            _ => self.others.push((key.into(), value)),
        }
        Ok(())
    }

    /// Fails for a setting that would be ignored, given the settings that the bridge fixes for each of its sessions.
    pub(crate) fn check(&self, sessions: &[Vec<(&str, Value)>], has_tcp: bool) -> Result<()> {
        for (key, _) in &self.effective {
            if !has_tcp && is_under(key, "transport/link/tcp") {
                bail!("{key} cannot take effect: no endpoint is tcp/");
            }
        }
        for (key, value) in &self.others {
            let has_it = |fixed: &Vec<(&str, Value)>| {
                fixed.iter().any(|(own_key, own_value)| own_key == key && own_value == value)
            };
            let is_fixed_so = !sessions.is_empty() && sessions.iter().all(has_it);
            if !is_fixed_so && !asks_for_nothing(key, value) {
                // The value is left out, since it may be a secret.
                bail!("{key} cannot take effect: {}", cause(key));
            }
        }
        Ok(())
    }
}

fn is_under(key: &str, part: &str) -> bool {
    key.strip_prefix(part).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn names_users(subjects: &Value) -> bool {
    subjects.as_array().into_iter().flatten().any(|subject| !subject["usernames"].is_null())
}

/// Whether a setting only turns off what a bridge does not have.
fn asks_for_nothing(key: &str, value: &Value) -> bool {
    match key {
        "transport/unicast/max_links" => value == 1,
        "adminspace/permissions/write" => value == false,
        _ => key.ends_with("/enabled") && value == false,
    }
}

fn cause(key: &str) -> &'static str {
    let is = |part| is_under(key, part);
    if is("transport/auth") {
        "a bridge has no passwords or keys of Zenoh's, so use tls/ with --ca, --cert and --key"
    } else if is("transport/link/tls") {
        "a bridge takes its TLS settings from --ca, --cert and --key alone"
    } else if is("scouting") {
        "a bridge never scouts, so name its endpoints"
    } else if is("transport/unicast/max_links") {
        "give --connect once for each path"
    } else if ["id", "mode", "connect", "listen", "transport/link/protocols"].into_iter().any(is) {
        "a bridge chooses that for each endpoint, so remove it"
    } else {
        "a bridge is built without that part of Zenoh, or never uses it, so remove it"
    }
}
