//! What a bridge refuses, and keeps out of reach.

use std::process::Command;

use nearwire::actor::System;
use nearwire::{Packet, Reference};
use nearwire_tests::Stage;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use crate::host::PROGRAM;
use crate::*;

/// An authority, whose files are in a folder.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    stage: Stage,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.distinguished_name.push(rcgen::DnType::CommonName, name);
        Self {
            issuer: CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap(),
            stage: Stage::new(),
        }
    }

    fn save(&self, name: &str, text: &str) -> String {
        let path = self.stage.folder().join(name);
        std::fs::write(&path, text).unwrap();
        path.to_str().unwrap().into()
    }

    pub fn ca(&self) -> String {
        format!("--ca {}", self.save("ca.pem", &self.issuer.pem()))
    }

    /// The flags for a new certificate and its key.
    pub fn sign(&self, address: &str) -> [String; 2] {
        let (key, name) = (KeyPair::generate().unwrap(), fastrand::u64(..));
        let certificate = CertificateParams::new([address.into()])
            .unwrap()
            .signed_by(&key, &self.issuer)
            .unwrap();
        [("cert", certificate.pem()), ("key", key.serialize_pem())]
            .map(|(flag, text)| format!("--{flag} {}", self.save(&format!("{name}.{flag}"), &text)))
    }

    pub fn flags(&self, address: &str) -> String {
        format!("{} {}", self.ca(), self.sign(address).join(" "))
    }
}

#[test]
fn with_no_flag_it_has_no_network_socket() {
    let host = Host::start("");
    host.says("no port open");
    let tables = ["tcp", "tcp6", "udp", "udp6"]
        .map(|table| std::fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default())
        .concat();
    let links = std::fs::read_dir(format!("/proc/{}/fd", host.pid()))
        .unwrap()
        .flat_map(|fd| fd.unwrap().path().read_link());
    let sockets: Vec<_> = links
        .filter_map(|link| Some(link.to_str()?.strip_prefix("socket:[")?.replace(']', "")))
        .collect();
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
fn mutual_tls_lets_in_a_right_certificate_and_names_a_wrong_one() {
    let (ours, theirs, endpoint) =
        (Authority::new("ours"), Authority::new("theirs"), endpoint().replace("tcp", "tls"));
    let address = endpoint[4..].split(':').next().unwrap();
    let a = Host::start(&format!("--host a --listen {endpoint} {}", ours.flags(address)));
    let connect =
        |name, flags: &str| Host::start(&format!("--host {name} --connect {endpoint} {flags}"));
    let stranger =
        connect("stranger", &format!("{} {}", ours.ca(), theirs.sign("stranger").join(" ")));
    let doubter = connect("doubter", &theirs.flags("doubter"));
    let b = connect("b", &ours.flags("b"));
    stranger.says("will refuse the certificate");
    doubter.says("invalid peer certificate");
    a.says("invalid peer certificate");
    streaming(&a, &b, || {});
    assert_eq!(a.log().matches("joined").count(), 1);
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
