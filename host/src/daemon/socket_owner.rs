//! Finds out who is at the other end of a TCP connection on loopback, by asking the kernel.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

use nix::libc;
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket};
use nix::unistd::Uid;
use tokio::net::TcpStream;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const LOOPBACK_INDEX: u32 = 1;
const TCP_LISTEN: u8 = 10;

/// The size of `nlmsghdr`, and of it and `inet_diag_req_v2` together.
const HEADER: usize = 16;
const REQUEST: u32 = 72;

/// Where `inet_diag_msg` has these.
const STATE_AT: usize = HEADER + 1;
const UID_AT: usize = HEADER + 64;
const INODE_AT: usize = HEADER + 68;

fn address(of: SocketAddr) -> Vec<u8> {
    match of.ip() {
        IpAddr::V4(v4) => [&v4.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(v6) => v6.octets().into(),
    }
}

/// `None` if the peer has closed its socket, which then belongs to nobody.
pub fn of_peer(connection: &TcpStream) -> io::Result<Option<Uid>> {
    let (ours, theirs) = (connection.local_addr()?, connection.peer_addr()?);
    // A small kernel may lack the diagnostics. Its list of all sockets takes far longer to read.
    Ok(by_diagnostics(ours, theirs).unwrap_or_else(|| by_list(ours, theirs)))
}

/// An address as /proc/net has it: in words of the machine's byte order.
fn listed(ip: &[u8], port: u16) -> String {
    let words =
        ip.chunks(4).map(|word| format!("{:08X}", u32::from_ne_bytes([word[0], word[1], word[2], word[3]])));
    format!("{}:{port:04X}", words.collect::<String>())
}

fn by_list(ours: SocketAddr, theirs: SocketAddr) -> Option<Uid> {
    let spellings = |of: SocketAddr| match of.ip() {
        IpAddr::V4(v4) => {
            vec![listed(&v4.octets(), of.port()), listed(&v4.to_ipv6_mapped().octets(), of.port())]
        }
        IpAddr::V6(v6) => vec![listed(&v6.octets(), of.port())],
    };
    let (local, remote) = (spellings(theirs), spellings(ours));
    let all = ["/proc/net/tcp", "/proc/net/tcp6"]
        .map(|list| std::fs::read_to_string(list).unwrap_or_default())
        .concat();
    all.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, from, to, _, _, _, _, uid, _, inode, ..]
            if local.contains(&from.into()) && remote.contains(&to.into()) && inode != "0" =>
        {
            uid.parse().ok().map(Uid::from_raw)
        }
        _ => None,
    })
}

/// `None` if the kernel does not find the socket.
fn by_diagnostics(ours: SocketAddr, theirs: SocketAddr) -> Option<Option<Uid>> {
    let family = if theirs.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let [family, protocol] = [family, libc::IPPROTO_TCP].map(|number| number.to_le_bytes()[0]);
    let request = [
        &REQUEST.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &1_u16.to_ne_bytes(), // NLM_F_REQUEST
        &[0; 8],
        &[family, protocol, 0, 0],
        &[0xff; 4], // In any state.
        &theirs.port().to_be_bytes(),
        &ours.port().to_be_bytes(),
        &address(theirs),
        &address(ours),
        &LOOPBACK_INDEX.to_ne_bytes(),
        &[0xff; 8], // With any cookie.
    ];
    let kernel =
        socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkSockDiag)
            .ok()?;
    send(kernel.as_raw_fd(), &request.concat(), MsgFlags::empty()).ok()?;
    let mut answer = [0; 512];
    recv(kernel.as_raw_fd(), &mut answer, MsgFlags::MSG_DONTWAIT).ok()?;
    let number = |at: usize| u32::from_ne_bytes([answer[at], answer[at + 1], answer[at + 2], answer[at + 3]]);
    let is_found = answer[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes() && answer[STATE_AT] != TCP_LISTEN;
    is_found.then(|| (number(INODE_AT) != 0).then(|| Uid::from_raw(number(UID_AT))))
}
