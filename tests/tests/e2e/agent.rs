//! The ssh-agent filter, between real clients and a real agent.

use boxlink_tests::{Background, Guest, Host, Sshd};

const GRANT: &str = "SSH_AUTH_SOCK=$PWD/agent.sock boxlink config set --box b ssh.agent";

/// Makes a signed commit in the box with its first key, or with `$key`.
const COMMIT: &str = r#"X b sh -c 'git init -q r; cd r; git -c user.name=T -c user.email=t@example.test -c gpg.format=ssh \
    -c "user.signingkey=key::${1:-$(ssh-add -L | head -1)}" commit -qS --allow-empty -m signed' - "$key""#;

fn box_with_agent(access: &str) -> (Host, Background) {
    let host = Host::with_box();
    let agent = host.ssh_agent(&["first", "second"]);
    host.ok(&format!("{GRANT} {access}"));
    (host, agent)
}

fn keys_in_box(host: &Host) -> String {
    host.ok("X b ssh-add -l | grep -oE 'first|second' | xargs")
}

#[test]
fn without_a_grant_there_are_no_keys_whatever_the_daemon_was_started_with() {
    let host = Host::default();
    let _agent = host.ssh_agent(&["first"]);
    let _daemon = host.start("SSH_AUTH_SOCK=$PWD/agent.sock exec boxlink daemon serve");
    host.ok("retry boxlink daemon status; SSH_AUTH_SOCK=$PWD/agent.sock boxlink up b");
    assert_eq!(host.fails("X b ssh-add -l", 1, "").stdout, "The agent has no identities.");
    host.fails(&format!("key=$(cat first.pub); {COMMIT}"), 128, "");
    host.fails("boxlink up c --ssh-agent on; X c ssh-add -l", 1, "SSH_AUTH_SOCK is not set");
    host.ok("boxlink log b | grep 'ssh.list  deny (ssh.agent)'; boxlink log c | grep 'had no agent'; boxlink rm b c");
}

#[test]
fn a_commit_is_signed_in_the_box_verifies_on_the_host_and_is_logged() {
    let (host, _agent) = box_with_agent("sign");
    host.ok(&format!("{COMMIT}; boxlink cp b:r .; echo \"t@example.test $(cat first.pub)\" >signers"));
    host.ok("git -C r -c gpg.ssh.allowedSignersFile=$PWD/signers verify-commit HEAD");
    let entry = host.json("boxlink log --json").as_array().unwrap().last().unwrap().clone();
    assert_eq!(
        (&entry["event"], &entry["decision"], &entry["box"]),
        (&"ssh.sign".into(), &"allow".into(), &"b".into())
    );
    assert!(entry["detail"].as_str().unwrap().contains(&host.ok("ssh-keygen -lf first | cut -d' ' -f2")));

    host.fails(
        "boxlink cp first.pub b:; echo data | X -i b ssh-keygen -Y sign -n file -f first.pub",
        255,
        "refused",
    );
    host.ok("boxlink log | grep 'deny.*not for git'");
}

#[test]
fn nothing_but_listing_and_signing_reaches_the_agent() {
    let (host, _agent) = box_with_agent("on");
    host.ok("boxlink cp first.pub b:; X b sh -c 'ssh-keygen -qt ed25519 -N \"\" -f own; printf \"#!/bin/sh\\necho pw\" >ask; chmod +x ask'");
    for words in [
        "-d first.pub",
        "-D",
        "-x",
        "-X",
        "-s /usr/lib/x86_64-linux-gnu/libc.so.6",
        "-e /usr/lib/none.so",
        "own",
        "-t 5 own",
    ] {
        host.fails(&format!("X -e SSH_ASKPASS=./ask -e SSH_ASKPASS_REQUIRE=force b ssh-add {words}"), 1, "");
    }
    assert_eq!(host.ok("SSH_AUTH_SOCK=agent.sock ssh-add -l | wc -l"), "2");
    assert_eq!(keys_in_box(&host), "first second");
    for what in ["remove keys", "lock or unlock", "key provider", "add a key"] {
        host.ok(&format!("boxlink log | grep 'deny.*{what}'"));
    }
    host.ok("printf '\\377\\377\\377\\377' | X -i b sh -c 'socat -t 60 - unix-connect:$SSH_AUTH_SOCK'; X b ssh-add -l");
}

#[test]
fn only_the_keys_in_ssh_keys_are_shown_and_used() {
    let (host, _agent) = box_with_agent("sign");
    host.ok("boxlink config set ssh.keys second.pub");
    assert_eq!(keys_in_box(&host), "second");
    host.ok(COMMIT);
    let ask_for_first = r#"boxlink cp first.pub b:; X b python3 -c '
import base64, os, socket, struct
string = lambda data: struct.pack(">I", len(data)) + data
data = b"SSHSIG" + b"".join(map(string, [b"git", b"", b"sha512", bytes(64)]))
agent = socket.socket(socket.AF_UNIX); agent.connect(os.environ["SSH_AUTH_SOCK"])
agent.sendall(string(b"\x0d" + string(base64.b64decode(open("first.pub").read().split()[1])) + string(data) + bytes(4)))
print(agent.recv(5)[4])'"#;
    assert_eq!(host.ok(ask_for_first), "5");
    assert_eq!(host.ok(&format!("boxlink config unset ssh.keys; {ask_for_first}")), "14");
}

#[test]
fn logins_go_only_to_known_hosts_in_ssh_hosts_and_only_while_the_agent_is_on() {
    let host = Host::default();
    let _agent = host.ssh_agent(&["first"]);
    let _guest = Guest::start(&host, "b", "SYSTEM --as-pid-1 GUEST").connect(&host, "b");
    let [other, allowed @ ..] =
        ["ed25519", "ed25519", "ecdsa", "rsa"].map(|key_type| Sshd::start(&host, key_type, "", ""));
    let login = |sshd: &Sshd| {
        format!(
            "X b ssh -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -p {} root@127.0.0.1 echo in",
            sshd.port
        )
    };
    let known: Vec<_> = allowed.iter().chain([&other]).map(Sshd::known_host).collect();
    let hosts: Vec<_> = allowed.iter().map(|sshd| format!("127.0.0.1:{}", sshd.port)).collect();
    host.ok(&format!("{GRANT} on; boxlink config set ssh.hosts {}", hosts.join(" ")));
    host.fails(&login(&allowed[0]), 255, "Permission denied");

    host.ok(&format!(
        "mkdir ~/.ssh; echo '{}' >~/.ssh/known_hosts; ssh-keygen -Hf ~/.ssh/known_hosts",
        known.join("\n")
    ));
    for sshd in &allowed {
        assert_eq!(host.ok(&login(sshd)), "in");
    }
    host.fails(&login(&other), 255, "Permission denied");
    host.ok(&format!(
        "boxlink log | grep 'allow (ssh.hosts)  login to .127.0.0.1.:{} as \"root\"'",
        allowed[0].port
    ));
    host.ok("boxlink log | tail -1 | grep 'deny (ssh.hosts)'");
    host.fails(&format!("{GRANT} sign; {}", login(&allowed[0])), 255, "Permission denied");
}

#[test]
fn a_change_of_settings_applies_at_once_and_a_broken_file_grants_nothing() {
    let (host, _agent) = box_with_agent("on");
    for (edit, keys) in [("s/\"on\"/\"off\"/", ""), ("s/\"off\"/\"sign\"/", "first second"), ("$a oops", "")]
    {
        host.ok(&format!("sed -i '{edit}' ../boxlink/config.toml"));
        assert_eq!(keys_in_box(&host), keys);
    }
}

#[test]
fn the_agent_is_the_named_one_or_else_that_of_the_granting_command() {
    let (host, _agent) = box_with_agent("on");
    host.ok("SSH_AUTH_SOCK=/nowhere boxlink up b");
    assert_eq!(keys_in_box(&host), "first second");
    host.ok("boxlink config set ssh.agent_socket /nowhere");
    assert_eq!(keys_in_box(&host), "");
    host.ok("boxlink config unset ssh.agent_socket; SSH_AUTH_SOCK=$PWD/agent.sock boxlink config set ssh.agent sign; boxlink up later; X later ssh-add -l");
}

#[test]
fn an_old_shell_fails_at_once_while_the_host_is_away_and_works_when_it_is_back() {
    let (host, _agent) = box_with_agent("on");
    host.ok("mkdir shared; mkfifo shared/{ask,answer}; boxlink up b --mount shared:rw");
    host.ok("X -dw $PWD/shared b sh -c 'while read <ask line; do ssh-add -l 2>&1 | grep -c ED25519 >answer; done'");
    let ask = "echo >shared/ask; cat shared/answer";
    assert_eq!(host.ok(ask), "2");
    host.kill_daemon();
    assert_eq!(host.ok(ask), "0");
    assert_eq!(host.ok(&format!("boxlink daemon start; {ask}")), "2");
}

#[test]
fn a_slow_agent_holds_up_nothing_else_and_a_grant_taken_back_meanwhile_stays_so() {
    let host = Host::with_box();
    host.ok("printf '#!/bin/sh\\ntouch asked; read line <answer' >ask; chmod +x ask; mkfifo answer; ssh-keygen -qt ed25519 -N '' -f first");
    let _agent = host.start(
        "SSH_ASKPASS=$PWD/ask SSH_ASKPASS_REQUIRE=force exec ssh-agent -D -a $PWD/agent.sock >/dev/null",
    );
    host.ok(&format!("retry test -S agent.sock; SSH_AUTH_SOCK=agent.sock ssh-add -qc first; {GRANT} sign"));
    host.ok("boxlink config set link.keepalive 300ms; boxlink down b");
    let sign_slowly = |meanwhile: &str| {
        format!("rm -f asked; {COMMIT} & retry test -e asked; {meanwhile}; echo >answer; wait $!")
    };
    host.ok(&sign_slowly("X b sleep 2"));
    host.fails(&sign_slowly(&format!("{GRANT} off")), 128, "");
}
