//! The proxy port. It dials what the box can reach by itself, and hands the rest to the host unread.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use boxlink_protocol::frame::Lane;
use boxlink_protocol::handshake::Token;
use boxlink_protocol::http::{Head, refusal};
use boxlink_protocol::message::GuestRequest;
use boxlink_protocol::{os, tcp};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::caller::Caller;
use super::{connect, network};
use crate::exec::Environment;
use crate::server::Guest;

const LOOPBACK: &str = "localhost,127.0.0.1,::1";

/// How long a client waits for a link that has just broken.
const HOST_PATIENCE: Duration = Duration::from_millis(1500);
const HOST_POLL: Duration = Duration::from_millis(50);

pub struct Proxy {
    /// `None` in a box that has not even a loopback.
    listener: Option<TcpListener>,
    /// A guest that is not PID 1, or has a network, may share its loopback with strangers, who cannot read its commands' variables.
    login: Option<String>,
}

impl Proxy {
    pub fn bind() -> Self {
        let login = (std::process::id() != 1 || network::exists())
            .then(|| format!("box:{}{}", Token::random(), Token::random()));
        Self { listener: TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).ok(), login }
    }

    pub fn announce(&self, environment: &mut Environment) {
        let Some(address) = self.listener.as_ref().and_then(|listener| listener.local_addr().ok()) else {
            return;
        };
        let url = format!(
            "http://{}{address}",
            self.login.as_ref().map(|login| format!("{login}@")).unwrap_or_default()
        );
        let exempt = ["no_proxy", "NO_PROXY"].into_iter().find_map(|name| environment.get(name)?.to_str());
        let exempt = exempt.map_or(LOOPBACK.into(), |theirs| format!("{theirs},{LOOPBACK}"));
        // No credential goes over plain HTTP, so a box that has a network needs no help with that.
        let plain = (!network::exists()).then_some(("http_proxy", &url));
        for (name, value) in [("https_proxy", &url), ("no_proxy", &exempt)].into_iter().chain(plain) {
            environment.set(name, value);
            environment.set(name.to_uppercase(), value);
        }
    }

    pub fn open(self, guest: &Arc<Guest>) -> io::Result<()> {
        let Some(listener) = self.listener else { return Ok(()) };
        listener.set_nonblocking(true)?;
        let (listener, guest) = (tokio::net::TcpListener::from_std(listener)?, guest.clone());
        let login = self.login.map(|login| format!("Basic {}", BASE64_STANDARD.encode(login)));
        crate::task::spawn(async move {
            loop {
                let (client, _) = os::until_accepted(|| listener.accept()).await;
                crate::task::spawn(serve(guest.clone(), client, login.clone()));
            }
        });
        Ok(())
    }
}

async fn serve(guest: Arc<Guest>, mut client: TcpStream, login: Option<String>) -> io::Result<()> {
    let head = Head::read(&mut client).await?;
    if login.is_some() && head.header("proxy-authorization") != login.as_deref() {
        return client.write_all(&refusal(407, "use the proxy's address as it stands in https_proxy")).await;
    }
    let crosses =
        |target: &&str| guest.credential_hosts.borrow().iter().any(|host| host.eq_ignore_ascii_case(target));
    match head.connect_target().filter(|target| !crosses(target) && network::exists()) {
        Some(target) => match dial(target).await {
            Ok((mut server, answer)) => {
                client.write_all(answer).await?;
                server.write_all(head.rest()).await?;
                client.set_nodelay(true)?;
                tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, 64 << 10, 64 << 10)
                    .await
                    .map(drop)
            }
            Err(error) => {
                client
                    .write_all(&refusal(502, &format!("cannot reach {target}: {}", os::reason(&error))))
                    .await
            }
        },
        None => through_host(&guest, client, head).await,
    }
}

/// The connection, and what the client is still to be told.
async fn dial(target: &str) -> io::Result<(TcpStream, &'static [u8])> {
    let reach = async |address: &str| {
        let (host, port) = boxlink_protocol::tcp::split_port(address).ok_or(io::ErrorKind::InvalidInput)?;
        network::connect(host, port.unwrap_or(80)).await
    };
    let Some(proxy) = network::own_proxy() else {
        return Ok((reach(target).await?, b"HTTP/1.1 200 OK\r\n\r\n"));
    };
    let (address, request) = connect::request(&proxy, target);
    let mut server = reach(address).await?;
    server.write_all(request.as_bytes()).await?;
    Ok((server, b""))
}

async fn through_host(guest: &Guest, mut client: TcpStream, head: Head) -> io::Result<()> {
    let returned = async {
        loop {
            match guest.connected_host() {
                Some(host) => return host,
                None => tokio::time::sleep(HOST_POLL).await,
            }
        }
    };
    let Ok(host) = tokio::time::timeout(HOST_PATIENCE, returned).await else {
        return client.write_all(&refusal(502, "this needs the host, which is away")).await;
    };
    let (stream, mut control) = match host.open(&GuestRequest::Proxy).await {
        Ok(opened) => opened,
        Err(error) => return client.write_all(&refusal(503, &error.to_string())).await,
    };
    stream.sender(Lane::Data).send(head.into_bytes()).await?;
    let caller = Caller::Port(client.peer_addr()?.port());
    tokio::select! {
        // A notice is shown before the refusal that it explains makes the client exit.
        biased;
        () = caller.attend(&mut control) => {}
        () = tcp::relay(client, &stream) => {}
    }
    Ok(())
}
