//! Which user owns the other end of a TCP connection within this host.
//!
//! TCP carries no credentials, but the kernel knows who made each socket. The other end of a local
//! connection is the socket whose addresses are ours, swapped.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, ensure};
use nix::libc::{AF_INET, AF_INET6, IPPROTO_TCP, NLM_F_REQUEST};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};
use nix::unistd::geteuid;

/// The type of a request in `linux/sock_diag.h`, and of its answer unless that is an error.
const SOCK_DIAG_BY_FAMILY: u16 = 20;

/// The sizes of `nlmsghdr`, `inet_diag_req_v2` and `inet_diag_msg`.
const HEADER_BYTES: usize = 16;
const REQUEST_BYTES: usize = 56;
const ANSWER_BYTES: usize = 72;

/// What the kernel says of one socket.
struct Socket {
    user: u32,
    /// Zero once its process has closed it. `user` then means nothing, and is often root.
    inode: u64,
}

/// Fails, with the cause, unless this process's user owns the other end of the TCP connection
/// between our address `local` and `peer`. Root counts as any other user.
///
/// It also fails if the owner is not known: the peer has closed its socket, or is on another host or
/// in another network namespace. Ask while the connection is open, since a later one may have the
/// same addresses. It may read `/proc`, and so take some milliseconds.
pub fn check_same_user(local: SocketAddr, peer: SocketAddr) -> Result<()> {
    let (local, peer) = (canonical(local), canonical(peer));
    let socket = match ask_sock_diag(peer, local) {
        Ok(socket) => Some(socket),
        // sock_diag is a module that a kernel may lack, and it then answers as if there were no
        // such socket. The tables are always there, but reading them visits every socket of the host.
        Err(_) => search_tables(peer, local).context("cannot tell its user from /proc/net/tcp")?,
    };
    let Socket { user, .. } = socket
        .filter(|socket| socket.inode != 0)
        .context("its user is not known, since it has closed its socket or is not on this host")?;
    let own = geteuid().as_raw();
    ensure!(user == own, "it belongs to user {user}, and this process to user {own}");
    let is_ambiguous = stands_for_unmapped_users(user).context("cannot read the map of users")?;
    ensure!(!is_ambiguous, "this user namespace shows every user that it does not map as {user}");
    Ok(())
}

/// An IPv6 socket shows the addresses of an IPv4 connection as `::ffff:a.b.c.d`.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// Looks up the socket at `source` that is connected to `destination`. See sock_diag(7).
fn ask_sock_diag(source: SocketAddr, destination: SocketAddr) -> io::Result<Socket> {
    let family = if source.is_ipv4() { AF_INET } else { AF_INET6 };
    let ports = [source.port().to_be_bytes(), destination.port().to_be_bytes()].concat();
    let request: [&[u8]; _] = [
        &((HEADER_BYTES + REQUEST_BYTES) as u32).to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8], // No sequence number and no port.
        &[family as u8, IPPROTO_TCP as u8, 0, 0],
        &[0xff; 4], // In any state.
        &ports,
        &padded(source.ip()),
        &padded(destination.ip()),
        &[0; 4],    // On any interface.
        &[0xff; 8], // With any cookie.
    ];
    let kernel = socket::socket(
        AddressFamily::Netlink,
        SockType::Datagram,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkSockDiag,
    )?;
    // The kernel answers within the call that sends.
    socket::send(kernel.as_raw_fd(), &request.concat(), MsgFlags::empty())?;
    let mut message = [0; HEADER_BYTES + ANSWER_BYTES];
    let length = socket::recv(kernel.as_raw_fd(), &mut message, MsgFlags::MSG_DONTWAIT)?;
    let (header, answer) = message.split_at(HEADER_BYTES);
    let is_answer = length == message.len() && header[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes();
    // With no such connection, the kernel gives whoever listens at `source`, which has no second port.
    if !is_answer || answer[4..8] != ports {
        return Err(io::ErrorKind::NotFound.into());
    }
    let word = |at: usize| u32::from_ne_bytes(std::array::from_fn(|index| answer[at + index]));
    Ok(Socket { user: word(64), inode: word(68).into() })
}

fn padded(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(address) => address.octets(),
    }
}

/// As [`ask_sock_diag`], from the kernel's tables of all sockets.
fn search_tables(source: SocketAddr, destination: SocketAddr) -> io::Result<Option<Socket>> {
    for path in ["/proc/self/net/tcp", "/proc/self/net/tcp6"] {
        let table = match File::open(path) {
            // The kernel has no IPv6.
            Err(error) if error.kind() == io::ErrorKind::NotFound && path.ends_with('6') => break,
            opened => BufReader::new(opened?),
        };
        for row in table.lines() {
            if let Some((addresses, socket)) = parse_row(&row?)
                && addresses == [source, destination]
            {
                return Ok(Some(socket));
            }
        }
    }
    Ok(None)
}

/// Gives `None` for the row of headings.
fn parse_row(row: &str) -> Option<([SocketAddr; 2], Socket)> {
    let fields: Vec<&str> = row.split_whitespace().collect();
    let [_, source, destination, _, _, _, _, user, _, inode, ..] = fields[..] else {
        return None;
    };
    let socket = Socket { user: user.parse().ok()?, inode: inode.parse().ok()? };
    Some(([parse_address(source)?, parse_address(destination)?], socket))
}

/// The tables print an address as 32-bit words in hexadecimal, each in this machine's byte order.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..words.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(words.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let address = match bytes.len() {
        4 => IpAddr::from(<[u8; 4]>::try_from(bytes).ok()?),
        _ => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(canonical(SocketAddr::new(address, u16::from_str_radix(port, 16).ok()?)))
}

/// Whether the kernel also reports this id for users that have none in our user namespace.
fn stands_for_unmapped_users(user: u32) -> io::Result<bool> {
    let overflow = match fs::read_to_string("/proc/sys/kernel/overflowuid") {
        // A sandbox may hide `/proc/sys`. This is the kernel's default.
        Err(_) => "65534".into(),
        Ok(overflow) => overflow,
    };
    if overflow.trim().parse() != Ok(user) {
        return Ok(false);
    }
    let map = fs::read_to_string("/proc/self/uid_map")?;
    let counts = map.lines().filter_map(|range| range.split_whitespace().nth(2));
    let mapped: u64 = counts.filter_map(|count| count.parse::<u64>().ok()).sum();
    Ok(mapped < u32::MAX.into())
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    /// Gives a client, and its connection as the server has it.
    fn connect(listen: &str, target: &str) -> io::Result<(TcpStream, TcpStream)> {
        let listener = TcpListener::bind((listen, 0))?;
        let client = TcpStream::connect((target, listener.local_addr()?.port()))?;
        Ok((client, listener.accept()?.0))
    }

    #[test]
    fn our_own_socket_is_admitted_in_each_family_until_it_is_closed() {
        let mapped = "::ffff:127.0.0.1";
        let mut ends = vec![("127.0.0.1", "127.0.0.1"), ("127.0.0.2", "127.0.0.2")];
        match TcpListener::bind("[::1]:0") {
            Ok(_) => ends.extend([("::1", "::1"), (mapped, "127.0.0.1"), ("127.0.0.1", mapped)]),
            Err(error) => eprintln!("skipped the connections over IPv6: {error}"),
        }
        for (listen, target) in ends {
            let (client, server) = connect(listen, target).unwrap();
            let (local, peer) = (server.local_addr().unwrap(), server.peer_addr().unwrap());
            check_same_user(local, peer).unwrap();

            let listed = search_tables(canonical(peer), canonical(local)).unwrap().unwrap();
            assert_eq!(listed.user, geteuid().as_raw());
            if let Ok(asked) = ask_sock_diag(canonical(peer), canonical(local)) {
                assert_eq!((asked.user, asked.inode), (listed.user, listed.inode));
            }

            drop(client);
            let refusal = check_same_user(local, peer).unwrap_err().to_string();
            assert!(refusal.contains("has closed its socket"), "{refusal}");
        }
    }

    #[test]
    fn a_listener_at_the_peers_address_is_not_taken_for_the_peer() {
        let listeners = ["127.0.0.1:0"; 2].map(|address| TcpListener::bind(address).unwrap());
        let [local, peer] = listeners.each_ref().map(|listener| listener.local_addr().unwrap());
        assert!(check_same_user(local, peer).is_err());
    }
}
