//! Port forwards.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};

use boxlink_tests::{Host, eventually, free_port};

/// Starts a server in the box that answers only after its client has half-closed.
fn upper_case_server(host: &Host, address: &str) {
    let server = "import socket, sys
listener = socket.create_server((sys.argv[1], 8000), family=socket.AF_INET6 if \":\" in sys.argv[1] else socket.AF_INET)
print(\"up\", flush=True)
while True:
    with listener.accept()[0] as client: client.sendall(client.makefile(\"rb\").read().upper())";
    host.until(&format!(
        "boxlink logs b {} | grep up",
        host.ok(&format!("X -d b python3 -c '{server}' {address}"))
    ));
}

fn add(host: &Host) -> u16 {
    host.json("boxlink forward b 0:8000 --json")["host_port"].as_u64().unwrap().try_into().unwrap()
}

fn ask(port: u16) -> std::io::Result<String> {
    let (mut socket, mut answer) = (TcpStream::connect(("127.0.0.1", port))?, String::new());
    socket.write_all(b"hello")?;
    socket.shutdown(Shutdown::Write)?;
    socket.read_to_string(&mut answer).map(|_| answer)
}

#[test]
fn a_client_that_half_closes_gets_its_reply_and_5000_connections_leak_no_descriptor() {
    let host = Host::with_box();
    upper_case_server(&host, "127.0.0.1");
    let port = add(&host);
    let count =
        format!("ls /proc/{}/fd | wc -l; ls /proc/{}/fd | wc -l", host.daemon(), host.local_server("b"));
    let descriptors = || host.ok(&count).lines().map(|count| count.parse().unwrap()).collect::<Vec<usize>>();
    let before = descriptors();
    for _ in 0..5000 {
        assert_eq!(ask(port).unwrap(), "HELLO");
    }
    eventually("the descriptors are closed", || {
        descriptors().iter().zip(&before).all(|(now, before)| now <= before)
    });
}

#[test]
fn a_server_on_only_ipv6_loopback_is_reached_and_the_host_listens_on_only_loopback() {
    let host = Host::with_box();
    let port = add(&host);
    let unserved = TcpStream::connect(("127.0.0.1", port)).and_then(|mut socket| socket.read(&mut [0]));
    assert_eq!(unserved.unwrap_err().kind(), ErrorKind::ConnectionReset);
    upper_case_server(&host, "::1");
    assert_eq!(ask(port).unwrap(), "HELLO");
    assert_eq!(TcpStream::connect(("127.0.0.2", port)).unwrap_err().kind(), ErrorKind::ConnectionRefused);
}

#[test]
fn forwards_are_listed_come_back_after_restarts_and_can_be_removed() {
    let host = Host::with_box();
    let (port, served) = (add(&host), free_port());
    let _server = host.start(&format!(
        "exec socat tcp-listen:{served},bind=127.0.0.1,fork,reuseaddr exec:'echo from the host'"
    ));
    host.ok(&format!("boxlink forward --reverse b {served}:5432; boxlink forward --reverse b {served}:5432"));
    assert_eq!(
        host.ok("boxlink forward b"),
        format!("FORWARD\nhost:{port} -> box:8000\nbox:5432 -> host:{served}")
    );
    host.fails(&format!("boxlink forward b {port}:1"), 125, "already in use");
    host.fails("boxlink forward --reverse b 1:5432", 125, "already in use");
    host.fails("boxlink forward b 99999", 2, "65535");

    let from_the_host = "X b socat -u tcp:localhost:5432 - | grep 'from the host'";
    for restart in ["boxlink down b", "boxlink daemon stop"] {
        host.ok(&format!("X b pkill python3 || :; {restart}"));
        upper_case_server(&host, "127.0.0.1");
        assert_eq!(ask(port).unwrap(), "HELLO");
        host.until(from_the_host);
    }
    host.ok(&format!(
        "boxlink forward --remove b {port}:8000; boxlink forward --remove --reverse b {served}:5432"
    ));
    eventually("the port is closed", || ask(port).is_err());
    host.until(&format!("! {from_the_host}"));
    assert_eq!(host.ok("boxlink forward b --json"), "[]");
}
