//! Which servers are trusted.

use boxlink_tests::{Sshd, Terminal};

use super::{CONNECT, configure, fingerprint, log, reaches, user, user_and_server};

#[test]
fn an_unknown_key_is_trusted_only_by_its_fingerprint_or_on_a_terminal() {
    let host = user();
    let (sshd, jump) = (Sshd::boxed(&host), Sshd::boxed(&host));
    let [key, jump_key] = [&sshd, &jump].map(|sshd| fingerprint(&host, sshd));
    configure(&host, &sshd, "StrictHostKeyChecking no");
    host.fails(&format!("{CONNECT} --host-key {jump_key}"), 125, &format!("add --host-key {key}"));
    assert!(!log(&sshd).contains("Accepted") && !host.root().join("home/.ssh/known_hosts").exists());
    host.ok(&format!("printf '# no newline' >~/.ssh/known_hosts; {CONNECT} --host-key {key}; boxlink rm b"));
    assert_eq!(
        host.ok("cat ~/.ssh/known_hosts; rm ~/.ssh/known_hosts"),
        format!("# no newline\n{}", sshd.known_host())
    );

    configure(&host, &sshd, &format!("Host box\nProxyJump 127.0.0.1:{}", jump.port));
    for (answer, code) in [("n\n", 125), ("y\n", 0)] {
        let mut terminal = Terminal::start(&host, CONNECT);
        for (shown, answer) in [(&jump_key, "y\n"), (&key, answer)].into_iter().skip(usize::from(code == 0)) {
            terminal.expect(shown);
            terminal.expect("[y/N]");
            terminal.send(answer);
        }
        assert_eq!(terminal.process.wait(), Some(code));
    }
    assert_eq!(host.ok("cat ~/.ssh/known_hosts"), [jump.known_host(), sshd.known_host()].join("\n"));
}

#[test]
fn a_hashed_entry_is_honoured_and_a_changed_or_revoked_key_is_refused() {
    let (host, sshd) = user_and_server();
    let hash = "ssh-keygen -Hf ~/.ssh/known_hosts; grep -q '^|1|' ~/.ssh/known_hosts";
    let connect = format!("{CONNECT} --host-key {}", fingerprint(&host, &sshd));
    reaches(&host, &sshd, hash);
    host.fails(
        &format!("echo '@revoked * {}' >>~/.ssh/known_hosts; {connect}", sshd.host_key),
        125,
        "is revoked",
    );
    host.ok("ssh-keygen -qt ecdsa -N '' -f other");
    for other in ["key", "other"] {
        host.ok(&format!(
            "echo \"[127.0.0.1]:{} $(cat {other}.pub)\" >~/.ssh/known_hosts; {hash}",
            sshd.port
        ));
        let error = host.fails(&connect, 125, "has changed").stderr;
        assert!(error.contains("ssh-keygen -R"), "{error}");
    }
    assert_eq!(log(&sshd).matches("Accepted").count(), 1);
}

#[test]
fn the_known_type_of_host_key_is_asked_for_under_its_alias_and_file() {
    let host = user();
    host.ok("ssh-keygen -qt ed25519 -N '' -f srv/favourite");
    let sshd = Sshd::boxed_with(&host, "ecdsa", "HostKey /srv/favourite");
    configure(&host, &sshd, "HostKeyAlias Pet\nUserKnownHostsFile ~/absent \"%d/hosts of %n\"");
    reaches(&host, &sshd, &format!("echo 'pet {}' >~/'hosts of box'", sshd.host_key));
    configure(&host, &sshd, "UserKnownHostsFile /dev/null");
    host.fails(CONNECT, 125, "cannot be kept");
}
