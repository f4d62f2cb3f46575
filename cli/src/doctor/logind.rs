//! Whether logind deletes the rendezvous. With its setting `RemoveIPC` it deletes all that a user has in `/dev/shm`
//! when that user's last session ends.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use nix::unistd::{Uid, User};

use super::Status;

/// Where systemd looks for its settings. A file in one hides that of the same name in later ones.
const FOLDERS: [&str; 4] =
    ["/etc/systemd", "/run/systemd", "/usr/local/lib/systemd", "/usr/lib/systemd"];

/// logind spares the users up to this one.
const LAST_SYSTEM_UID: u32 = 999;

pub(super) fn check(rendezvous: &Path) -> (Status, String) {
    let Some(Setting { is_on, source }) = read_setting(&FOLDERS.map(PathBuf::from)) else {
        return (Status::Ok, "logind has no settings here".into());
    };
    if !is_on {
        return (Status::Ok, format!("off, by {source}"));
    }
    let user = Uid::effective();
    let rendezvous = rendezvous.canonicalize().unwrap_or_else(|_| rendezvous.into());
    let reason = if !rendezvous.starts_with("/dev/shm") {
        "the rendezvous is not in /dev/shm"
    } else if user.as_raw() <= LAST_SYSTEM_UID {
        "it spares system users"
    } else if lingers(user) {
        "this user lingers"
    } else {
        let detail = format!(
            "on, by {source}: logind deletes {rendezvous:?} at this user's last logout, and running processes \
             must register again; to avoid that, run loginctl enable-linger, set RemoveIPC=no, \
             or set NEARWIRE_DIR to a folder outside /dev/shm"
        );
        return (Status::Note, detail);
    };
    (Status::Ok, format!("on, by {source}, but {reason}"))
}

/// Such a user never counts as logged out.
fn lingers(user: Uid) -> bool {
    let user = User::from_uid(user).ok().flatten();
    user.is_some_and(|user| Path::new("/var/lib/systemd/linger").join(user.name).exists())
}

struct Setting {
    is_on: bool,
    source: String,
}

/// Gives nothing if there is no file of settings at all.
fn read_setting(folders: &[PathBuf]) -> Option<Setting> {
    let files = files(folders);
    let mut setting = Setting { is_on: true, source: "default".into() };
    for file in &files {
        let text = fs::read_to_string(file).unwrap_or_default();
        let mut section = "";
        for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
            if line.starts_with('[') {
                section = line;
            }
            let (Some((key, value)), "[Login]") = (line.split_once('='), section) else { continue };
            match (key.trim(), parse_boolean(value.trim())) {
                ("RemoveIPC", Some(is_on)) => {
                    setting = Setting { is_on, source: format!("{file:?}") }
                }
                // The main file shows in comments which defaults the distribution has compiled in.
                ("#RemoveIPC", Some(is_on))
                    if setting.source == "default" && file.ends_with("logind.conf") =>
                {
                    setting.is_on = is_on
                }
                _ => {}
            }
        }
    }
    (!files.is_empty()).then_some(setting)
}

/// The main file, and then the drop-ins by name. A later one overrides an earlier one.
fn files(folders: &[PathBuf]) -> Vec<PathBuf> {
    let main = folders.iter().map(|folder| folder.join("logind.conf")).find(|file| file.exists());
    let mut drop_ins = BTreeMap::new();
    for folder in folders {
        for entry in fs::read_dir(folder.join("logind.conf.d")).into_iter().flatten().flatten() {
            if entry.path().extension().is_some_and(|extension| extension == "conf") {
                drop_ins.entry(entry.file_name()).or_insert(entry.path());
            }
        }
    }
    main.into_iter().chain(drop_ins.into_values()).collect()
}

fn parse_boolean(text: &str) -> Option<bool> {
    match &*text.to_ascii_lowercase() {
        "1" | "yes" | "y" | "true" | "t" | "on" => Some(true),
        "0" | "no" | "n" | "false" | "f" | "off" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_setting_is_read_as_systemd_reads_it() {
        let root = tempfile::tempdir().unwrap();
        let folders = ["etc", "usr"].map(|name| root.path().join(name));
        assert!(read_setting(&folders).is_none());
        for (file, text, is_on) in [
            ("usr/logind.conf", "[Login]\n#RemoveIPC=no\n", false),
            ("etc/logind.conf", "[Login]\n", true),
            ("usr/logind.conf.d/20.conf", "[Login]\r\n RemoveIPC = Off\r\n", false),
            ("etc/logind.conf.d/10.conf", "[Login]\nRemoveIPC=yes", false),
            ("etc/logind.conf.d/30.conf", "[Login]\n#RemoveIPC=yes\n[Other]\nRemoveIPC=yes", false),
            ("etc/logind.conf.d/40.conf.old", "[Login]\nRemoveIPC=yes", false),
            ("etc/logind.conf.d/20.conf", "", true),
        ] {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap())
                .and_then(|()| fs::write(&file, text))
                .unwrap();
            assert_eq!(read_setting(&folders).unwrap().is_on, is_on, "{file:?}");
        }
    }
}
