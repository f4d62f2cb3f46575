//! What needs root: hosts in network namespaces of their own, with cables that nftables cuts, and other users.

use std::io::Read;
use std::net::{TcpListener, TcpStream};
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

/// Runs a command as the user 12345, who may still use the test's files.
const AS_STRANGER: &str = "setpriv --reuid 12345 --regid 12345 --clear-groups --pdeathsig keep \
                           --inh-caps +dac_override --ambient-caps +dac_override";

#[test]
#[ignore = "needs root"]
fn another_user_gets_no_byte_from_a_bridge_whichever_end_listens() {
    let (listener, endpoint) = (TcpListener::bind("127.0.0.1:0").unwrap(), endpoint());
    let flags = format!("--listen {endpoint} --connect tcp/{}", listener.local_addr().unwrap());
    let host = Host::start_under(AS_STRANGER, &flags);
    for mut socket in [listener.accept().unwrap().0, TcpStream::connect(&endpoint[4..]).unwrap()] {
        socket.set_read_timeout(Some(LONG)).unwrap();
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    }
    for text in ["Unable to connect", "refused a connection from 127.0.0.1"] {
        host.says(text);
        let log = host.log();
        assert_says(
            log.lines().find(|line| line.contains(text)).unwrap(),
            &["user 0", "--any-user"],
        );
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn bridges_of_two_users_of_one_host_join_only_if_both_allow_any_user() {
    let network = Network::new(&[[1, 2]]);
    let inside = network.inside(1);
    run(&format!("{inside} ip link set lo up"));
    let as_stranger = format!("{inside} {AS_STRANGER}");
    let mut ends =
        vec![("127.0.0.1", "127.0.0.1"), ("10.0.0.1", "10.0.0.1"), ("0.0.0.0", "10.0.0.1")];
    if run(&format!("{inside} ip -6 address")).contains("::1/128") {
        ends.extend([("[::1]", "[::1]"), ("[::]", "10.0.0.1")]);
    } else {
        eprintln!("skipped the connections over IPv6, which this kernel lacks");
    }
    for (listen, connect) in ends {
        let listen = format!("--insecure --listen tcp/{listen}:7447");
        let connect = format!("--insecure --connect tcp/{connect}:7447");
        for [own, other] in [[&listen, &connect], [&connect, &listen]] {
            let stranger = Host::start_under(&as_stranger, &format!("--host s --any-user {other}"));
            let strict = network.start(1, own);
            strict.says("it belongs to user 12345");
            assert!(!(strict.log() + &stranger.log()).contains("joined"));
            drop(strict);
            network.start(1, &format!("{own} --any-user")).says("joined the host \"s\"");
        }
    }

    // The users of another host are not known here.
    let host = network.start(1, "--insecure --listen tcp/0.0.0.0:7447");
    let runner = format!("{} {AS_STRANGER}", network.inside(2));
    let _other = Host::start_under(&runner, "--insecure --connect tcp/10.0.0.1:7447");
    host.says("joined");
}

#[test]
#[ignore = "needs root"]
fn as_the_first_process_of_a_container_it_ends_in_order_on_sigterm() {
    let mut host =
        Host::start_under("unshare --pid --fork --kill-child", &format!("--listen {}", endpoint()));
    let children = format!("/proc/{0}/task/{0}/children", host.pid());
    run(&format!("kill -TERM {}", std::fs::read_to_string(children).unwrap()));
    assert!(host.wait().success());
    assert_eq!(host.stage.entries(), [""; 0]);
}

#[test]
#[ignore = "needs root"]
fn its_memory_follows_the_limit_of_a_cgroup_above_it() {
    // In a mount namespace of its own, plain files take the place of the topmost cgroup's.
    let script = "for mount in $(findmnt -lnt cgroup,cgroup2 -o TARGET); do
                      mount -t tmpfs limits $mount
                      echo 16777216 | tee $mount/memory.max > $mount/memory.limit_in_bytes
                  done
                  exec \"$@\"";
    let (files, endpoint) = (Authority::new("ours"), endpoint());
    let runner = format!("unshare --mount sh -e {}", files.save("limited", script));
    let b = Host::start_under(&runner, &format!("--host b --listen {endpoint}"));
    let a = Host::start(&format!("--host a --connect {endpoint}"));
    let _sink = b.open("sink");
    let mut source = a.open_for("sink");
    source.send("sink", "", &vec![0; 5 << 20]).unwrap();
    let mut prepare = || source.to("sink").unwrap().prepare(Priority::Normal);
    eventually("the link breaks", || {
        prepare().inspect_err(|error| assert_says(error, &["is 4194304", "--memory"])).is_err()
    });
}
