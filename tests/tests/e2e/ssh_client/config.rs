//! The user's ssh configuration, and the proxies that it names.

use std::fs;

use boxlink_tests::{Sshd, eventually};

use super::{CONNECT, LOGIN, configure, log, reaches, server, user, user_and_server};

#[test]
fn bulk_flows_both_ways_at_once_through_two_jump_hosts() {
    let (host, sshd) = user_and_server();
    let [first, second] =
        [(); 2].map(|()| Sshd::boxed_with(&host, "ed25519", "LogLevel DEBUG").known_to(&host));
    let jumps = format!(
        "ProxyJump one,root@127.0.0.1:{}\nHost one\nHostName 127.0.0.1\nPort {}",
        second.port, first.port
    );
    configure(&host, &sshd, &format!("Host box\n{jumps}"));
    host.ok(&format!(
        "{CONNECT}; head -c 40M /dev/urandom >data; X -i b cat <data | cmp - data; boxlink rm b"
    ));
    for (jump, next) in [(&first, &second), (&second, &sshd)] {
        assert!(log(jump).contains(&format!("target 127.0.0.1 port {}", next.port)));
        eventually("the jump's login ends", || jump.processes(&host, LOGIN).is_empty());
    }
    assert!(log(&first).contains("client->server cipher: aes128-gcm"));
}

#[test]
fn a_jump_host_that_loops_or_does_not_forward_is_named() {
    let host = user();
    let sshd = server(&host, "ed25519", "AllowTcpForwarding no");
    configure(&host, &sshd, "ProxyJump box");
    host.fails(CONNECT, 125, "ProxyJump leads through more than");
    configure(&host, &sshd, &format!("Host box\nProxyJump 127.0.0.1:{}", sshd.port));
    host.fails(CONNECT, 125, "the jump host cannot reach 127.0.0.1 port");
}

#[test]
fn a_proxy_command_carries_the_connection_and_ends_with_it() {
    let (host, sshd) = user_and_server();
    let relay = "echo $$ >pid; echo \"$*\" >words; exec 3<>/dev/tcp/$1/$2; cat <&3 & cat >&3; sleep 600";
    fs::write(host.path("relay"), relay).unwrap();
    configure(&host, &sshd, "ProxyCommand bash relay %h '%p' \"%r\" %n 100%%\nProxyJump 127.0.0.1:1");
    reaches(&host, &sshd, "");
    assert_eq!(host.ok("cat words"), format!("127.0.0.1 {} root box 100%", sshd.port));
    host.until("! pgrep -r R,S,D -g $(cat pid)");

    configure(&host, &sshd, "ProxyCommand sh -c 'echo token expired >&2'");
    host.fails(CONNECT, 125, "token expired");
    configure(&host, &sshd, "User \"$(touch ran)\"\nProxyCommand echo %r");
    host.fails(CONNECT, 125, "config line 2: \"$(touch ran)\" cannot go into a command");
    assert!(!host.path("ran").exists());
}

#[test]
fn the_configuration_is_read_as_ssh_reads_it() {
    let (host, sshd) = user_and_server();
    host.ok("mkdir ~/.ssh/parts; mv ~/.ssh/id_ed25519 ~/'dev key'");
    let config = "\u{feff}Host * !box\r\n Port 1\r\n Include never\r\nhOsT other b?x # mine\r\n\tinclude parts/*\r\n\
                  USER = dev\r\nMatch final host 127.0.0.* user dev\r\nIdentityFile \"~/%r key\"\r\nHost *\r\nUser root\r\nPort 2\r\n";
    let part = format!("HostName=127.0.0.1\nPort '{}'\nUnheardOf \"\nHost other\nUser nobody\n", sshd.port);
    for (file, text) in
        [("config", config), ("parts/a", &part), ("parts/b", "Port 3"), ("never", "User nobody")]
    {
        fs::write(host.root().join("home/.ssh").join(file), text).unwrap();
    }
    assert_eq!(host.ok(&format!("{CONNECT}; X b id -un; boxlink rm b")), "dev");
    host.fails("boxlink connect b ssh://root@box", 125, "the login as root");
}

#[test]
fn a_configuration_that_cannot_be_judged_is_refused_with_its_line() {
    let (host, sshd) = user_and_server();
    for (config, message) in [
        ("Match exec \"test -e x\"\nUser dev", "config line 2: boxlink cannot judge `Match exec`"),
        ("Port ssh!", "config line 1: expected a port"),
        ("User \"dev", "config line 1: a quote is not closed"),
        ("Include config", "does a file include itself?"),
    ] {
        configure(&host, &sshd, config);
        host.fails(CONNECT, 125, message);
    }
    configure(&host, &sshd, "Match exec true !originalhost box\nPort 1\nMatch exec true\nLogLevel QUIET");
    reaches(&host, &sshd, "");
    host.fails(&format!("chmod 666 ~/.ssh/config; {CONNECT}"), 125, "other users can change it");
}
