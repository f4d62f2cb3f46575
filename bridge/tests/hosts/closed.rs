//! What a bridge refuses, and keeps out of reach.

use std::process::Command;

use nearwire::actor::System;
use nearwire::{Packet, Reference};
use nearwire_tests::Stage;

use crate::host::PROGRAM;
use crate::tls::Authority;
use crate::*;

#[test]
fn with_no_flag_it_has_no_network_socket() {
    let host = Host::start("");
    host.says("no port open");
    let tables = ["tcp", "tcp6", "udp", "udp6"]
        .map(|table| std::fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default())
        .concat();
    let sockets = host.sockets();
    assert!(
        !sockets.is_empty()
            && tables.lines().all(|line| line
                .split_whitespace()
                .nth(9)
                .is_none_or(|inode| !sockets.iter().any(|own| own == inode)))
    );
}

#[test]
fn its_threads_stay_on_the_cpu_that_it_was_given_and_its_log_has_no_colour() {
    let allowed = |status: &str| {
        let line = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
        line.unwrap().trim().to_owned()
    };
    let own = allowed(&std::fs::read_to_string("/proc/self/status").unwrap());
    let (cpu, endpoint) = (own.split([',', '-']).next().unwrap(), endpoint());
    let a =
        Host::start_under(&format!("taskset -c {cpu}"), &format!("--host a --listen {endpoint}"));
    let b = Host::start(&format!("--host a --connect {endpoint}"));
    // The stand-in for its process has a thread.
    let _worker = b.open("worker");
    a.open_for("worker");
    for thread in std::fs::read_dir(format!("/proc/{}/task", a.pid())).unwrap() {
        if let Ok(status) = std::fs::read_to_string(thread.unwrap().path().join("status")) {
            assert_eq!(allowed(&status), cpu, "{status}");
        }
    }
    a.says("warning: ");
    assert!(!a.log().contains('\x1b'));
}

#[test]
fn bad_settings_are_refused_at_once_with_their_cause() {
    let (stage, taken, authority) = (Stage::new(), endpoint(), Authority::new("ours"));
    let (running, ca) = (Host::start(&format!("--listen {taken}")), authority.ca());
    let ([cert, key], [_, other_key]) = (authority.sign("localhost"), authority.sign("localhost"));
    let file = |name, text| format!("--zenoh-config {}", authority.save(name, text));
    for (flags, status, cause) in [
        ("--listen tcp/0.0.0.0:7447", 1, "--insecure"),
        ("--connect tcp/192.0.2.1:7447", 1, "--insecure"),
        ("--listen udp/127.0.0.1:7447", 1, "\"udp/127.0.0.1:7447\": write tcp/HOST:PORT"),
        ("--listen 127.0.0.1:7447", 1, "write tcp/HOST:PORT"),
        ("--connect tcp/127.0.0.1:70000", 1, "port"),
        ("--listen tls/127.0.0.1:7447", 1, "--ca"),
        (
            &format!("--listen tls/127.0.0.1:0#enable_mtls=false:1 {ca} {cert} {key}"),
            1,
            "write tcp/HOST:PORT",
        ),
        (&format!("--listen {taken}"), 1, "in use"),
        (&format!("--listen tls/127.0.0.1:0 {ca} {cert} {other_key}"), 1, "is not the key of"),
        (&format!("--listen tls/127.0.0.1:0 {ca} --cert missing.pem {key}"), 1, "missing.pem"),
        (
            &format!("--listen tls/127.0.0.1:0 {ca} {} {key}", key.replace("--key", "--cert")),
            1,
            "no certificate",
        ),
        (&file("open.json5", "{listen: {endpoints: ['tcp/0.0.0.0:7447']}}"), 1, "--insecure"),
        (&file("scout.json5", "{scouting: {multicast: {enabled: true}}}"), 1, "never scouts"),
        (&file("typo.json5", "{transprot: {}}"), 1, "transprot"),
        (
            &file("password.json5", "{transport: {auth: {usrpwd: {user: 'a', password: 'b'}}}}"),
            1,
            "transport/auth/usrpwd/password cannot take effect",
        ),
        (&format!("--dir {}", running.stage.rendezvous().display()), 1, "a bridge is running"),
        (&ca, 2, "--cert"),
        ("--export *@local", 2, "never crosses"),
        ("--unreachable-after 5ms", 2, "choose"),
        ("--host=", 2, "1 to 64 bytes"),
    ] {
        let output = stage.prepare(Command::new(PROGRAM)).args(flags.split(' ')).output().unwrap();
        assert_says(String::from_utf8_lossy(&output.stderr), &[cause]);
        assert_eq!(output.status.code(), Some(status), "{flags}");
    }
}

#[test]
fn a_zenoh_setting_that_cannot_take_effect_is_refused_by_name() {
    let (stage, files) = (Stage::new(), Authority::new("ours"));
    for (key, value) in [
        ("transport/auth/usrpwd/dictionary_file", "'users.txt'"),
        ("transport/auth/pubkey/known_keys_file", "'keys.pem'"),
        ("transport/unicast/compression/enabled", "true"),
        ("transport/unicast/max_links", "2"),
        // Zenoh's default.
        ("transport/shared_memory/enabled", "true"),
        ("transport/multicast/max_sessions", "5"),
        ("transport/link/protocols", "['quic']"),
        ("transport/link/unixpipe/file_access_mask", "384"),
        ("transport/link/tls/enable_mtls", "false"),
        // Zenoh leaves this out when it prints its settings.
        ("transport/link/tls/root_ca_certificate_base64", "'AAAA'"),
        ("plugins_loading/enabled", "true"),
        ("plugins/rest", "{}"),
        ("access_control/subjects", "[{id: 'guests', usernames: ['guest']}]"),
        ("mode", "'peer'"),
        ("id", "'a1'"),
        ("connect/timeout_ms", "1000"),
        ("scouting/gossip/multihop", "true"),
    ] {
        let text =
            key.rsplit('/').fold(value.into(), |text: String, name| format!("{{{name}: {text}}}"));
        // With these spaces and quotes, the text is also YAML.
        for name in ["zenoh.json5", "zenoh.yaml"] {
            let mut command = stage.prepare(Command::new(PROGRAM));
            command.args(["--listen", &endpoint(), "--zenoh-config", &files.save(name, &text)]);
            let output = command.output().unwrap();
            assert_says(String::from_utf8_lossy(&output.stderr), &[key, "cannot take effect"]);
            assert_eq!(output.status.code(), Some(1), "{text}");
        }
    }
}

#[test]
fn zenoh_settings_that_work_or_that_hold_anyway_are_taken() {
    let (files, endpoint) = (Authority::new("ours"), endpoint());
    let text = format!(
        "{{mode: 'router', listen: {{endpoints: ['{endpoint}']}}, namespace: 'plant', plugins: {{}},
          scouting: {{multicast: {{enabled: false}}}}, connect: {{retry: {{period_max_ms: 500}}}},
          transport: {{shared_memory: {{enabled: false}}, auth: {{usrpwd: {{user: null}}}},
                      link: {{tx: {{lease: 20000}}, tcp: {{so_rcvbuf: 1000000}}}}}}}}"
    );
    let a = Host::start(&format!("--host a --zenoh-config {}", files.save("a.json5", &text)));
    let file = files.save("b.yaml", "namespace: plant");
    let _b = Host::start(&format!("--host b --connect {endpoint} --zenoh-config {file}"));
    a.says("joined the host \"b\"");
}

#[test]
fn exporting_a_domain_puts_no_other_within_reach() {
    // Sixteen bits of a hash do not tell these two names apart.
    let (open, closed) = ("plant-245", "plant-280");
    let (a, b) = pair_with("", &format!("--export *@{open}"));
    // Each process counts its domains by itself, so one number may stand for both.
    let mut hidden_child = b.stage.spawn(|| {
        let domain = Domain::builder().name("plant-280").join().unwrap();
        let worker = domain.unnamed().open().unwrap();
        say(worker.reference());
        park();
    });
    let mut shown = b.domain_named(open).unnamed().open().unwrap();
    let mut hidden = b.domain_named(closed).worker("secret").open().unwrap();
    let _last = b.domain_named(open).worker("last").open().unwrap();
    let mut outsider = a.open_for(&format!("last@{open}"));
    outsider.send(shown.reference(), numbered(1), b"").unwrap();
    assert_eq!(flag(&mut shown), 1);

    for text in [hidden.reference().to_string(), hidden_child.line()] {
        for text in [text.replace(closed, open), text] {
            let reference: Reference = text.parse().unwrap();
            eventually("its process is known", || a.domain().find(&reference).is_ok());
            outsider.outbox().exit(&reference, Reason::Killed).unwrap();
            outsider.monitor(&reference).unwrap();
            assert_eq!(ending(&mut outsider), Reason::NotFound);
            assert!(outsider.call(&reference, "", b"", LONG).unwrap_err().is_gone());
        }
    }
    assert!(hidden.try_recv().unwrap().is_none());
    assert!(a.domain().find(&*format!("secret@{closed}")).is_err());
    let seen = a.domain().inspect(LONG).unwrap().workers;
    assert!(seen.iter().all(|worker| worker.reference.domain() != closed), "{seen:?}");
}

#[test]
fn only_what_is_exported_is_seen_or_reached_even_by_a_forged_reference() {
    let (a, b) = pair_with("", "--export public*@net --export news");
    let system = System::builder().domain(&b.domain()).threads(1).start().unwrap();
    let answer = |packet: Packet, cx: &mut nearwire::actor::Context<_>| {
        cx.reply(packet);
        Ok(())
    };
    let private_actor = system.actor().name("private actor").spawn_fn(answer).unwrap();
    let mut hidden = [
        b.open("private"),
        b.domain_named("local").worker("public").open().unwrap(),
        b.domain().unnamed().open().unwrap(),
    ];
    hidden[0].subscribe("secrets").unwrap();
    let mut secrets = hidden[0].publisher("secrets").open().unwrap();
    system.actor().name("public actor").spawn_fn(answer).unwrap();
    let mut outsider = a.open_for("public actor");
    outsider.call("public actor", "", b"", LONG).unwrap();
    assert_eq!(a.domain().workers().unwrap().len(), 2);

    for worker in &mut hidden {
        let text = worker.reference().to_string();
        let forged: Reference =
            format!("public@net@{}", text.rsplit_once('@').unwrap().1).parse().unwrap();
        outsider.outbox().exit(&forged, Reason::Killed).unwrap();
        assert!(outsider.call(&forged, "", b"", LONG).unwrap_err().is_gone());
        assert!(worker.try_recv().unwrap().is_none());
    }
    // By way of the ring to its system, which is within reach.
    let outside = System::builder().domain(&a.domain()).threads(1).start().unwrap();
    let addr = nearwire::actor::Addr::from(private_actor.reference().unwrap().clone());
    assert!(outside.call::<Packet, Packet>(&addr, Packet::default(), LONG).unwrap_err().is_gone());
    assert_eq!(private_actor.info().unwrap().handled, 0);

    outsider.subscribe("secrets").unwrap();
    outsider.subscribe("news").unwrap();
    assert_eq!(
        (
            secrets.subscribers().unwrap(),
            outsider.publisher("secrets").open().unwrap().subscribers().unwrap()
        ),
        (1, 1)
    );
    hidden[0].publisher("news").open().unwrap().publish(numbered(1), b"").unwrap();
    assert_eq!(outsider.recv_timeout(LONG).unwrap().sender().address(), None);
    // What a hidden worker asks for is answered.
    let _server = a.stage.spawn_ready(echo);
    hidden[1].wait_for("echo@net", LONG).unwrap();
    assert_eq!(hidden[1].call("echo@net", "", b"?", LONG).unwrap().payload, b"?");
}
