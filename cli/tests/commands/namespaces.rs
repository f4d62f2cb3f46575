//! The command in PID and mount namespaces of its own. CI runs these as root.

use std::fs;

use crate::signals::{self, Place};
use crate::*;

#[test]
#[ignore = "it needs root"]
fn the_first_process_of_a_container_ends_in_order_on_a_signal() {
    signals::services_end_in_order(Place::Container);
    signals::waits_end_in_order(Place::Container);
    signals::a_full_pipe_is_given_up(Place::Container);
    signals::the_terminal_is_given_back(Place::Container);
}

/// Runs a script that has its own mounts, with the command as `$0` and the stage's folder as `$1`.
fn with_own_mounts(stage: &Stage, script: &str) -> Outcome {
    let mut command = stage.prepare(Command::new("unshare"));
    command
        .args(["--mount", "sh", "-ec", script, env!("CARGO_BIN_EXE_nearwire")])
        .arg(stage.folder());
    Running::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()))
        .finish(b"")
}

/// The manual's line for tmpfiles.d, and a bind mount as Docker makes it.
#[test]
#[ignore = "it needs root"]
fn the_recipe_for_services_and_containers_works_after_the_rendezvous_is_deleted() {
    let stage = Stage::new();
    let manual =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/operations.md")).unwrap();
    let line = |start| manual.lines().find_map(|line| line.strip_prefix(start)).unwrap();
    let entry = format!("d {}", line("d ").replace("trading", "4242"));
    let (rendezvous, make_folder) = (line("Environment=NEARWIRE_DIR="), line("ExecStartPre=+"));
    let script = format!(
        r#"mount -t tmpfs -o mode=755 none /run; install "$0" /run/command; mkdir /run/tmpfiles.d /run/mounted
        echo '{entry}' >/run/tmpfiles.d/nearwire.conf
        {make_folder}
        mount --bind /run/nearwire /run/mounted
        command='setpriv --reuid 4242 --regid 4242 --clear-groups --pdeathsig KILL /run/command'
        for text in first second; do
            $command recv sink --count 1 --dir {rendezvous} 2>/dev/null &
            $command send sink $text --wait 60s --dir /run/mounted/$(basename {rendezvous})
            wait $!
            rm -r {rendezvous}
        done"#
    );
    assert_eq!(with_own_mounts(&stage, &script).text(), "first\nsecond\n");
}

#[test]
#[ignore = "it needs root"]
fn the_doctor_fails_a_rendezvous_on_a_full_file_system() {
    let stage = Stage::new();
    let script = r#"mount -t tmpfs -o size=64k none "$1"; head -c 65536 /dev/zero >"$1/filler"; "$0" doctor"#;
    let outcome = with_own_mounts(&stage, script);
    outcome.failed(&["rendezvous"]);
    assert_says(String::from_utf8(outcome.stdout).unwrap(), &["FAIL  rendezvous", "No space left"]);
}

#[test]
#[ignore = "it needs root"]
fn the_doctor_says_when_logind_would_delete_the_rendezvous() {
    let stage = Stage::new();
    let drop_ins = stage.folder().join("systemd/logind.conf.d");
    fs::create_dir_all(&drop_ins).unwrap();
    for (value, uid, folder, status) in [
        ("yes", 4242, "/dev/shm", "note"),
        ("no", 4242, "/dev/shm", "ok"),
        ("yes", 999, "/dev/shm", "ok"),
        ("yes", 4242, "/run", "ok"),
    ] {
        fs::write(drop_ins.join("zz-test.conf"), format!("[Login]\nRemoveIPC={value}\n")).unwrap();
        // Another user may not reach the command where it was built.
        let script = format!(
            r#"mount -t tmpfs none /run; mount -t tmpfs none /dev/shm; cp -r "$1/systemd" "$0" /run; chmod -R a+rX /run
            setpriv --reuid {uid} --regid {uid} --clear-groups /run/nearwire doctor --json --dir {folder}/rendezvous"#
        );
        let checks = with_own_mounts(&stage, &script).objects();
        let check = checks.iter().find(|check| check["check"] == "RemoveIPC").unwrap();
        assert_eq!(check["status"], status, "{check}");
        assert_says(&check["detail"], &["zz-test.conf"]);
    }
}

#[test]
#[ignore = "it needs root"]
fn a_broker_whose_disk_is_full_refuses_writes_and_recovers_when_there_is_room() {
    let stage = Stage::new();
    let script = r#"mkdir "$1/disk"; mount -t tmpfs -o size=8m none "$1/disk"; cd "$1/disk"
        start() { setpriv --pdeathsig KILL "$0" broker --store store 2>/dev/null & }
        start
        "$0" state set before 1 --wait 60s
        cat /dev/zero >filler 2>/dev/null || true
        head -c 1000000 /dev/zero | "$0" state set large 2>&1 | grep -o 'No space left'
        "$0" state set refused 1 2>&1 | grep -o 'No space left'
        "$0" alarms | grep -o nearwire.broker_store
        rm filler
        until "$0" state set after 2 2>/dev/null; do kill -0 $!; sleep 0.05; done
        "$0" alarms | grep -c nearwire.broker_store || true
        cat /dev/zero >filler 2>/dev/null || true
        kill -KILL $!
        wait $! 2>/dev/null || true
        start
        "$0" state list --match '*e*e*' --match after --wait 60s"#;
    let expected = "No space left\nNo space left\nnearwire.broker_store\n0\nafter\t2\nbefore\t1\n";
    assert_eq!(with_own_mounts(&stage, script).text(), expected);
}
