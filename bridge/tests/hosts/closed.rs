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
