//! Connects the host to a server, through the host's own proxy if it has one.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use boxlink::settings::Endpoint;
use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::Matcher;
use nix::ifaddrs::getifaddrs;
use nix::sys::socket::SockaddrStorage;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// How long each of a name's addresses is tried alone, before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);

const MAX_PROXY_ANSWER: usize = 16 << 10;

/// Where a server's name may lead.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Anywhere,
    /// Not to the host itself, nor to its local networks.
    Public,
}

pub enum Way {
    Direct,
    /// The socket is to the host's proxy, which takes this login.
    Proxy(Option<HeaderValue>),
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            let special = matches!(
                v4.octets(),
                [0, ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18..=19, ..] | [224..=255, ..]
            );
            !(special || v4.is_private() || v4.is_loopback() || v4.is_link_local())
        }
        IpAddr::V6(v6) => match v6.octets() {
            // NAT64 and 6to4 carry an IPv4 address.
            [0, 0x64, 0xff, 0x9b, .., a, b, c, d] | [0x20, 0x02, a, b, c, d, ..] => {
                is_public(Ipv4Addr::new(a, b, c, d).into())
            }
            [first, ..] => first & 0xe0 == 0x20,
        },
    }
}

/// Whether the host itself has this address, however public it is.
fn is_ours(address: IpAddr) -> bool {
    let of = |own: SockaddrStorage| {
        own.as_sockaddr_in().map(|v4| v4.ip().into()).or(own.as_sockaddr_in6().map(|v6| v6.ip().into()))
    };
    getifaddrs()
        .map_or(true, |mut all| all.any(|own| own.address.and_then(of) == Some(address.to_canonical())))
}

/// Connects to whichever address answers first.
pub async fn race(addresses: impl IntoIterator<Item = SocketAddr>) -> io::Result<TcpStream> {
    let mut attempts = JoinSet::new();
    for (turn, address) in (0..).zip(addresses) {
        attempts.spawn(async move {
            if turn > 0 {
                sleep(HEAD_START * turn).await;
            }
            TcpStream::connect(address).await
        });
    }
    let mut failure = io::Error::other("the name has no address");
    while let Some(attempt) = attempts.join_next().await {
        match attempt? {
            Ok(socket) => return socket.set_nodelay(true).map(|()| socket),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

/// The addresses that are judged are the ones that are dialled, so a name cannot change in between.
pub async fn connect(server: &Endpoint, scheme: &str, reach: Reach) -> io::Result<(TcpStream, Way)> {
    let connect = async {
        let url = format!("{scheme}://{}/", server.with_port()).parse().map_err(io::Error::other)?;
        let proxy = Matcher::from_env().intercept(&url);
        let addresses: Vec<_> = match (&proxy, reach) {
            (Some(_), Reach::Anywhere) => Vec::new(),
            // Behind a proxy, public names often resolve only there.
            (Some(_), Reach::Public) => {
                lookup_host((server.name.as_str(), server.port)).await.into_iter().flatten().collect()
            }
            (None, _) => lookup_host((server.name.as_str(), server.port)).await?.collect(),
        };
        if reach == Reach::Public
            && addresses.iter().any(|address| !is_public(address.ip()) || is_ours(address.ip()))
        {
            return Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                "is on the host or one of its local networks, which only its exact name allows",
            ));
        }
        let Some(proxy) = proxy else { return Ok((race(addresses).await?, Way::Direct)) };
        let host = proxy.uri().host().filter(|_| proxy.uri().scheme_str() == Some("http"));
        let host = host
            .ok_or_else(|| io::Error::other("its own proxy is not an http:// one"))?
            .trim_matches(['[', ']']);
        Ok((
            race(lookup_host((host, proxy.uri().port_u16().unwrap_or(80))).await?).await?,
            Way::Proxy(proxy.basic_auth().cloned()),
        ))
    };
    timeout(CONNECT_TIMEOUT, connect).await?
}

/// A socket whose other end is `server`.
pub async fn tunnel(server: &Endpoint, reach: Reach) -> io::Result<TcpStream> {
    let (mut socket, way) = connect(server, "https", reach).await?;
    let Way::Proxy(login) = way else { return Ok(socket) };
    let login = login
        .and_then(|login| Some(format!("Proxy-Authorization: {}\r\n", login.to_str().ok()?)))
        .unwrap_or_default();
    socket
        .write_all(format!("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n{login}\r\n", server.with_port()).as_bytes())
        .await?;
    // What follows the answer is the server's.
    let mut answer = Vec::new();
    while !answer.ends_with(b"\r\n\r\n") && answer.len() < MAX_PROXY_ANSWER {
        answer.push(timeout(CONNECT_TIMEOUT, socket.read_u8()).await??);
    }
    match answer.get(9..12) {
        Some(b"200") => Ok(socket),
        status => Err(io::Error::other(format!(
            "its own proxy answered {}",
            String::from_utf8_lossy(status.unwrap_or_default())
        ))),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_hosts_own_networks_are_not_public_in_any_spelling() {
        let private = "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 255.255.255.255 \
            ::1 :: fe80::1 fd00::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::7f00:1 2002:a00:1::";
        assert_eq!(
            private.split_whitespace().find(|address| super::is_public(address.parse().unwrap())),
            None
        );
        assert!(
            ["203.0.113.1", "2001:db8::1", "::ffff:203.0.113.1"]
                .iter()
                .all(|address| super::is_public(address.parse().unwrap()))
        );
    }
}
