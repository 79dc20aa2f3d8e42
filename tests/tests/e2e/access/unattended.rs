//! Credentials that are left in a box, and GitHub Apps.

use boxlink_tests::forge::{Forge, TOKEN};
use boxlink_tests::{Host, Sshd};

use super::{assert_no_credential_inside, ok, refused};

const LEAVE: &str = "--dangerously-with-credentials";

/// A forge, and a machine that shares its network and is reached over SSH.
fn machine() -> (Forge, Sshd, String) {
    let forge = Forge::start(Host::default());
    forge.ok("ssh-keygen -qt ed25519 -N '' -f user; mkdir -p srv ~/.ssh; cp forge/{hosts,ca.pem} srv; cp user ~/.ssh/id_ed25519");
    // A default route, which leads nowhere, makes it a machine with a network of its own.
    forge.ok("ip link add out type veth; ip link set out up; ip route add default dev out");
    let sshd = Sshd::boxed(&forge).known_to(&forge);
    forge.ok(&format!(
        "ssh -i user -o StrictHostKeyChecking=no -o UserKnownHostsFile=known -p {} root@127.0.0.1 \
         'cat /srv/hosts >/etc/hosts; install -D /srv/ca.pem /etc/ssl/certs/ca-certificates.crt'
        git -C p remote set-url origin git@github.test:team/app.git",
        sshd.port
    ));
    let connect = format!("cd p; boxlink connect b {}", sshd.address());
    (forge, sshd, connect)
}

/// Runs a script in the box while no daemon runs, and returns all that it printed.
fn while_away(forge: &Forge, script: &str) -> String {
    std::fs::write(forge.path("srv/script"), script).unwrap();
    forge.ok("rm -f srv/go; X b rm -f /tmp/done
        X -d b bash -c 'until [ -e /srv/go ]; do sleep 0.05; done; bash -e /srv/script >/tmp/out 2>&1; mv /tmp/out /tmp/done'
        boxlink daemon stop; touch srv/go");
    forge.until("ssh -i user -o UserKnownHostsFile=known -p $(sed -n 's/.*]:\\([0-9]*\\) .*/\\1/p;q' ~/.ssh/known_hosts) root@127.0.0.1 cat /tmp/done >done");
    forge.ok("cat done")
}

const PUSH: &str = "git commit -q --allow-empty -m away; git push -q origin HEAD; echo pushed";

#[test]
fn a_token_is_left_only_on_request_works_with_the_host_away_and_is_taken_back() {
    let (forge, _sshd, connect) = machine();
    forge.fails(&format!("{connect} {LEAVE} token"), 125, "will hold your token");
    forge.ok(&format!("{connect} --github push {LEAVE} token -y; boxlink ls | grep 'HOLDS your token'; boxlink log | grep expose"));
    assert_eq!(
        ok(&forge, &format!("grep -rl {TOKEN} $BOXLINK_GUEST/held | xargs stat -c %a | sort -u")),
        "600"
    );
    let said = while_away(&forge, &format!("{PUSH}; gh api user -q .login; timeout 2 boxlink-ctl land"));
    assert!(said.starts_with("pushed\ntester\n") && said.contains("needs the host"), "{said}");
    assert_eq!(forge.refs(), "boxlink/b main");
    forge.ok(&format!("boxlink access set --box b {LEAVE} off | grep -q tester; ! boxlink ls | grep HOLDS"));
    assert_eq!(ok(&forge, "ls -A $BOXLINK_GUEST/held"), "");
    forge.fails(
        &format!("boxlink up c; boxlink access set --box c {LEAVE} token -y"),
        2,
        "needs no credential",
    );
}

#[test]
fn a_key_pushes_and_signs_with_the_host_away() {
    let (forge, _sshd, connect) = machine();
    let _forge_ssh = forge.over_ssh();
    forge.ok("git -C p remote set-url origin root@github.test:team/app.git; ssh-keygen -qt ed25519 -N secret -f locked");
    forge.fails(&format!("{connect} {LEAVE} ssh --ssh-key ../locked -y"), 2, "no passphrase");
    forge.ok(&format!("{connect} {LEAVE} ssh --ssh-key ../user -y"));
    assert_eq!(while_away(&forge, PUSH), "pushed");
    forge.ok("echo t@example.test $(cat user.pub) >signers; git -C forge/team/app.git -c gpg.ssh.allowedSignersFile=$PWD/signers verify-commit boxlink/b");
}

const APP: &str = "openssl genrsa -traditional -out app.pem 2048; openssl rsa -in app.pem -pubout -out forge/app.pub
    boxlink config set github.app_id 42; boxlink config set github.app_key $PWD/app.pem; rm ~/.config/gh/hosts.yml";

#[test]
fn a_lease_is_for_one_repository_and_is_ended_at_the_forge() {
    let (forge, _sshd, connect) = machine();
    forge.ok(&format!("{APP}; {connect} {LEAVE} lease -y; boxlink ls | grep leased"));
    assert_eq!(while_away(&forge, PUSH), "pushed");
    let asked = forge.json("head -1 forge/minted");
    assert_eq!(
        (&asked["repositories"], &asked["permissions"]["contents"]),
        (&serde_json::json!(["app"]), &"write".into())
    );
    // A new daemon mints a new one.
    forge.until("X b true; test $(wc -l <forge/minted) = 2");
    forge.ok("boxlink rm -f b");
    assert!(forge.requests().contains("DELETE github.test/api/v3/installation/token user"));
}

#[test]
fn an_apps_token_serves_the_proxy_and_stays_out_of_the_box() {
    let forge = Forge::with_box("--github push");
    forge.ok(&format!("{APP}; boxlink access set --box b --credentials app | grep 'App minted'"));
    ok(&forge, PUSH);
    assert_no_credential_inside(&forge);
    forge.ok("openssl genrsa -out app.pem 2048; boxlink access --box b | grep 'App got 401'");
    refused(&forge, "git fetch", "no credential");
}

#[test]
fn a_credential_that_is_taken_back_stays_so_whatever_runs_beside_it() {
    let (forge, _sshd, connect) = machine();
    forge.ok(&format!("{connect} --github push"));
    for _ in 0..5 {
        forge.ok(&format!(
            "boxlink access set --box b {LEAVE} token -y | grep tester; for n in $(seq 8); do boxlink up b -e N=$n & jobs+=($!); done
            boxlink access set --box b {LEAVE} off | grep tester; for job in ${{jobs[@]}}; do wait $job; done; ! boxlink ls | grep HOLDS"
        ));
        assert_eq!(ok(&forge, "ls -A $BOXLINK_GUEST/held"), "");
    }
}
