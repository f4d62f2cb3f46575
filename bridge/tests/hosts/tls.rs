//! Connections under mutual TLS.

use std::net::TcpStream;
use std::time::SystemTime;

use nearwire::WhenFull;
use nearwire_tests::Stage;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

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

    pub fn save(&self, name: &str, text: &str) -> String {
        let path = self.stage.folder().join(name);
        std::fs::write(&path, text).unwrap();
        path.to_str().unwrap().into()
    }

    pub fn ca(&self) -> String {
        format!("--ca {}", self.save("ca.pem", &self.issuer.pem()))
    }

    /// The flags for a new certificate and its key.
    pub fn sign(&self, address: &str) -> [String; 2] {
        self.sign_for(address, 60 * LONG)
    }

    fn sign_for(&self, address: &str, life: Duration) -> [String; 2] {
        let (key, name) = (KeyPair::generate().unwrap(), fastrand::u64(..));
        let mut parameters = CertificateParams::new([address.into()]).unwrap();
        parameters.not_after = (SystemTime::now() + life).into();
        let certificate = parameters.signed_by(&key, &self.issuer).unwrap();
        [("cert", certificate.pem()), ("key", key.serialize_pem())]
            .map(|(flag, text)| format!("--{flag} {}", self.save(&format!("{name}.{flag}"), &text)))
    }

    /// The flag `cert`, with another certificate behind its own.
    fn chain(&self, cert: &str, other: &str) -> String {
        let chain = std::fs::read_to_string(cert.split_once(' ').unwrap().1).unwrap() + other;
        format!("--cert {}", self.save("chain.pem", &chain))
    }

    pub fn flags(&self, address: &str) -> String {
        format!("{} {}", self.ca(), self.sign(address).join(" "))
    }
}

/// A free endpoint, and the address that its certificate must name.
fn place() -> (String, String) {
    let endpoint = endpoint().replace("tcp", "tls");
    let address = endpoint[4..].split(':').next().unwrap().to_owned();
    (endpoint, address)
}

/// The host `a` with a right certificate, its authority, and where it listens.
fn listener(runner: &str, flags: &str) -> (Host, Authority, String) {
    let (ours, (endpoint, address)) = (Authority::new("ours"), place());
    let flags = format!("--host a --listen {endpoint} {flags} {}", ours.flags(&address));
    (Host::start_under(runner, &flags), ours, endpoint)
}

#[test]
fn mutual_tls_lets_in_a_right_certificate_and_names_a_wrong_one() {
    let (a, ours, endpoint) = listener("", "");
    let theirs = Authority::new("theirs");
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
fn a_listener_must_have_the_name_that_was_asked_for() {
    let (ours, (endpoint, _)) = (Authority::new("ours"), place());
    let a = Host::start(&format!("--host a --listen {endpoint} {}", ours.flags("another")));
    let b = Host::start(&format!("--host b --connect {endpoint} {}", ours.flags("b")));
    b.says("not valid for name");
    assert!(!(a.log() + &b.log()).contains("joined"));
}

/// Opens `count` connections that say nothing to a bridge with so many `descriptors`, and then a right one.
fn join_behind_mute_connections(count: usize, descriptors: usize, warning: &str) {
    let (a, ours, endpoint) = listener(&format!("prlimit --nofile={descriptors}"), "");
    let mute: Vec<_> = (0..count).map(|_| TcpStream::connect(&endpoint[4..]).unwrap()).collect();
    a.says(warning);
    mute[0].set_read_timeout(Some(LONG)).unwrap();
    assert_eq!(mute[0].peek(&mut [0]).unwrap(), 0);
    let b = Host::start(&format!("--host b --connect {endpoint} {}", ours.flags("b")));
    streaming(&a, &b, || {});
}

#[test]
fn connections_that_never_shake_hands_keep_no_one_out() {
    join_behind_mute_connections(400, 400, "closing the oldest");
}

#[test]
fn handshakes_time_out_while_descriptors_are_short() {
    join_behind_mute_connections(200, 200, "cannot accept a connection: Too many open files");
}

#[test]
fn an_expired_certificate_that_the_chain_does_not_need_is_ignored() {
    let (a, ours, endpoint) = listener("", "");
    let mut old = CertificateParams::default();
    old.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let old = old.self_signed(&KeyPair::generate().unwrap()).unwrap().pem();
    let [cert, key] = ours.sign("b");
    let flags = format!("{} {} {key}", ours.ca(), ours.chain(&cert, &old));
    let b = Host::start(&format!("--host b --connect {endpoint} {flags}"));
    streaming(&a, &b, || {});
}

#[test]
fn a_certificate_that_expires_ends_its_connection_until_it_is_renewed() {
    let (a, ours, endpoint) = listener("", "--unreachable-after 1s");
    let brief = ours.sign_for("b", Duration::from_secs(6));
    let b =
        Host::start(&format!("--host b --connect {endpoint} {} {}", ours.ca(), brief.join(" ")));
    a.says("joined the host \"b\"");
    a.says("the host \"b\" is unreachable");
    a.says("invalid peer certificate: certificate expired\n");
    for flags in ours.sign("b").iter().zip(&brief) {
        let [new, old] = [flags.0, flags.1].map(|flag| flag.split_once(' ').unwrap().1);
        std::fs::rename(new, old).unwrap();
    }
    streaming(&a, &b, || {});
}

#[test]
fn an_intermediate_that_expires_ends_a_busy_connection_for_good() {
    let (a, ours, endpoint) = listener("", "--unreachable-after 1s");
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.not_after = (SystemTime::now() + Duration::from_secs(8)).into();
    let issuer = CertifiedIssuer::signed_by(parameters, KeyPair::generate().unwrap(), &ours.issuer);
    let brief = Authority { issuer: issuer.unwrap(), stage: Stage::new() };
    let [cert, key] = brief.sign("b");
    let b = Host::start(&format!(
        "--host b --connect {endpoint} {} {} {key}",
        ours.ca(),
        ours.chain(&cert, &brief.issuer.pem())
    ));
    let _sink = b.open("sink");
    let mut source = a.open_for("sink");
    eventually("it is cut off", || {
        let sent = source.to("sink").and_then(|to| to.when_full(WhenFull::Drop).send("", b""));
        sent.is_err()
    });
    a.says("invalid peer certificate: certificate expired\n");
}

#[test]
fn any_text_is_a_certificates_path() {
    let (ours, (endpoint, address)) = (Authority::new("ours"), place());
    let ca = ours.save("a;b=c|d#e?.pem", &ours.issuer.pem());
    let flags = |name| format!("{endpoint} --ca {ca} {}", ours.sign(name).join(" "));
    let a = Host::start(&format!("--host a --listen {}", flags(&address)));
    let b = Host::start(&format!("--host b --connect {}", flags("b")));
    streaming(&a, &b, || {});
}

/// Zenoh reads on one thread while it writes on another.
#[test]
fn one_connection_carries_full_streams_both_ways_at_once() {
    const COUNT: i64 = 20_000;
    let (a, ours, endpoint) = listener("", "");
    let b = Host::start(&format!("--host b --connect {endpoint} {}", ours.flags("b")));
    let ways = [(&a, &b, "there"), (&b, &a, "back")].map(|(from, to, name)| {
        let sink = to.open(name);
        (from.open_for(name), sink, name)
    });
    let port = endpoint.rsplit_once(':').unwrap().1.parse::<u16>().unwrap();
    let connections = || {
        let (table, own) = (std::fs::read_to_string("/proc/net/tcp").unwrap(), b.sockets());
        let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        rows.filter(|row| row[2].ends_with(&format!(":{port:04X}")))
            .map(|row| row[9].to_owned())
            .filter(|inode| own.contains(inode))
            .collect::<std::collections::BTreeSet<_>>()
    };
    let before = connections();
    std::thread::scope(|scope| {
        for (mut source, mut sink, name) in ways {
            scope.spawn(move || {
                (0..COUNT).for_each(|n| _ = source.send(name, numbered(n), &[7; 2000]).unwrap())
            });
            scope.spawn(move || (0..COUNT).for_each(|n| assert_eq!(flag(&mut sink), n)));
        }
    });
    assert_eq!((before.len(), connections()), (1, before));
}
