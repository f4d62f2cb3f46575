//! Hosts in network namespaces of their own, with cables that nftables cuts.

use std::process::Command;

use crate::tls::Authority;
use crate::*;

fn run(command: &str) -> String {
    let output = Command::new("sh").args(["-c", command]).output().unwrap();
    assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Cable `c` joins two namespaces, in which host `h` has the address `10.0.c.h`. Hosts count from 1.
struct Network {
    name: String,
    hosts: usize,
    cables: Vec<[usize; 2]>,
}

impl Network {
    fn new(cables: &[[usize; 2]]) -> Self {
        let hosts = *cables.iter().flatten().max().unwrap();
        let network = Self {
            name: format!("nearwire-{:x}", fastrand::u32(..)),
            hosts,
            cables: cables.into(),
        };
        let name = &network.name;
        (1..=hosts).for_each(|host| _ = run(&format!("ip netns add {name}-{host}")));
        for (cable, [one, other]) in cables.iter().enumerate() {
            run(&format!(
                "ip link add c{cable} netns {name}-{one} type veth peer c{cable} netns {name}-{other}"
            ));
            for host in [one, other] {
                run(&format!(
                    "ip -n {name}-{host} addr add 10.0.{cable}.{host}/24 dev c{cable} && ip -n {name}-{host} link set c{cable} up"
                ));
            }
        }
        network
    }

    fn inside(&self, host: usize) -> String {
        format!("ip netns exec {}-{host}", self.name)
    }

    fn start(&self, host: usize, flags: &str) -> Host {
        Host::start_under(&self.inside(host), &format!("--host {host} {flags}"))
    }

    /// In silence: nothing tells either end.
    fn cut(&self, cable: usize) {
        for host in self.cables[cable] {
            let chain = format!(
                "chain input {{ type filter hook input priority 0; iifname c{cable} drop; }}"
            );
            run(&format!("{} nft 'table ip cut{cable} {{ {chain}; }}'", self.inside(host)));
        }
    }

    fn mend(&self, cable: usize) {
        self.cables[cable].iter().for_each(|&host| {
            _ = run(&format!("{} nft delete table ip cut{cable}", self.inside(host)))
        });
    }

    fn bytes(&self, cable: usize) -> u64 {
        let path = format!("/sys/class/net/c{cable}/statistics/tx_bytes");
        run(&format!("{} cat {path}", self.inside(self.cables[cable][0]))).trim().parse().unwrap()
    }

    /// Waits until the paced stream is on a cable.
    fn carries(&self, cable: usize) {
        let before = self.bytes(cable);
        eventually("the cable carries the stream", || self.bytes(cable) > before + 40_000);
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        (1..=self.hosts).for_each(|host| {
            _ = Command::new("ip")
                .args(["netns", "delete", &format!("{}-{host}", self.name)])
                .status()
        });
    }
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn either_of_two_paths_goes_silent_and_no_one_notices() {
    let network = Network::new(&[[1, 2], [1, 2]]);
    let b = network.start(2, "--insecure --listen tcp/0.0.0.0:7447 --unreachable-after 3s");
    let a = network.start(
        1,
        "--insecure --connect tcp/10.0.0.2:7447 --connect tcp/10.0.1.2:7447 --unreachable-after 3s",
    );
    streaming(&a, &b, || {
        for cable in [0, 1, 0] {
            network.cut(cable);
            network.carries(1 - cable);
            std::thread::sleep(Duration::from_secs(4));
            network.mend(cable);
            // For TCP to try again.
            std::thread::sleep(Duration::from_secs(4));
        }
    });
    assert!(!(a.log() + &b.log()).contains("unreachable"));
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn hosts_meet_through_a_third_over_tls_and_a_cut_there_ends_only_what_it_must() {
    let (network, authority) = (Network::new(&[[1, 2], [3, 2]]), Authority::new("ours"));
    let listen = |host, address| {
        network.start(
            host,
            &format!(
                "--listen tls/{address}:7447 --unreachable-after 4s {}",
                authority.flags(address)
            ),
        )
    };
    let (a, mut c) = (listen(1, "10.0.0.1"), listen(3, "10.0.1.3"));
    let b = network.start(
        2,
        &format!(
            "--connect tls/10.0.0.1:7447 --connect tls/10.0.1.3:7447 {}",
            authority.flags("b")
        ),
    );
    streaming(&a, &c, || {
        network.cut(1);
        std::thread::sleep(5 * SHORT);
        network.mend(1);
    });
    let _server = c.stage.spawn_ready(echo);
    let mut watcher = a.open_for("echo");
    eventually("the names are free", || {
        a.domain().workers().unwrap().len() == 2 && b.domain().workers().unwrap().len() == 2
    });
    streaming(&a, &b, || {
        watcher.monitor("echo").unwrap();
        network.cut(1);
        assert_eq!(ending(&mut watcher), Reason::Unreachable);
        network.mend(1);
        eventually("it answers again", || watcher.call("echo", "", b"", LONG).is_ok());
        watcher.monitor("echo").unwrap();
        c.kill();
        assert_eq!(ending(&mut watcher), Reason::Unreachable);
        c.restart();
        eventually("it answers again", || watcher.call("echo", "", b"", LONG).is_ok());
    });
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_blob_of_1_gib_crosses_a_cut_and_holds_no_other_link_up() {
    let network = Network::new(&[[1, 2]]);
    let (b, a) = (
        network.start(2, "--insecure --listen tcp/10.0.0.2:7447"),
        network.start(1, "--insecure --connect tcp/10.0.0.2:7447"),
    );
    let (_server, mut sink) = (b.stage.spawn_ready(echo), b.open("sink"));
    let (mut source, mut caller) = (a.open_for("sink"), a.open_for("echo"));
    let mut blob = source.pool().allocate(1 << 30).unwrap();
    (0..).zip(blob.chunks_mut(4096)).for_each(|(page, bytes)| pattern(&mut bytes[..16], page));
    let blobs = [blob.freeze()];
    source.send("sink", Envelope::new("").blobs(&blobs), b"").unwrap();
    network.carries(0);
    let small = [caller.pool().copy(&[1; 1 << 20]).unwrap()];
    assert_eq!(
        caller.call("echo", Envelope::new("").blobs(&small), b"", LONG).unwrap().blobs.len(),
        1
    );
    network.cut(0);
    std::thread::sleep(SHORT);
    assert!(sink.try_recv().unwrap().is_none());
    network.mend(0);
    assert!(
        sink.recv_timeout(2 * LONG).unwrap().blobs()[0].bytes().unwrap()
            == blobs[0].bytes().unwrap()
    );
    assert!(a.status("RssAnon").max(b.status("RssAnon")) < 64 << 10);
}
