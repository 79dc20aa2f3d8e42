//! `net.allow`, and keys for other services.

use boxlink_tests::forge::{Forge, TOKEN, private_network};
use boxlink_tests::{Host, Sshd};

use super::{assert_no_credential_inside, ok, refused, script};

#[test]
fn only_allowed_servers_are_reached_and_a_refusal_leaves_one_request() {
    let forge = Forge::with_box("");
    for _ in 0..3 {
        refused(
            &forge,
            "curl -sS --fail-with-body http://other.test/echo",
            "boxlink up b --allow other.test",
        );
    }
    assert_eq!(forge.json("boxlink approvals --json").as_array().unwrap().len(), 1);
    forge.ok("boxlink config set net.allow '*.test'");
    refused(&forge, "curl -fsS https://other.test/echo", "403");
    assert_eq!(forge.requests(), "", "a wildcard reached loopback");
    forge.ok("boxlink up b --allow other.test");
    ok(&forge, "curl -fsS http://other.test/echo https://other.test/echo");
    refused(&forge, "curl -fsS https://other.test:8443/echo", "403");
}

#[test]
fn taking_a_server_back_ends_the_connections_to_it() {
    let forge = Forge::with_box("--allow other.test:7000");
    let _server = forge
        .start("exec socat TCP-LISTEN:7000,bind=127.0.0.1,fork SYSTEM:'touch connected; cat >/dev/null'");
    forge.until("ss -ltn | grep -q :7000");
    let ran = forge.run(&format!(
        "{} & retry test -e connected; boxlink config unset --box b net.allow; wait $!",
        script("curl -sS -m 60 https://other.test:7000")
    ));
    assert_eq!(ran.code, Some(35), "{ran:#?}");
}

#[test]
fn an_api_key_is_swapped_in_for_its_own_server_alone() {
    let forge = Forge::with_box("--allow other.test:80");
    forge.ok(&format!(
        "echo {TOKEN} >key; printf '[keys.MODEL_KEY]\\nhosts = [\"api.model.test\"]\\nsource = \"file:%s\"\\n' $PWD/key >>../boxlink/config.toml"
    ));
    forge.until("X b printenv MODEL_KEY");
    let seen = ok(&forge, r#"curl -fsSi -H "Authorization: Bearer $MODEL_KEY" https://api.model.test/echo"#);
    assert!(seen.contains("Bearer") && !seen.contains(TOKEN), "{seen}");
    refused(&forge, r#"curl -fsS -H "Authorization: Bearer $MODEL_KEY" http://other.test/echo"#, "403");
    for headers in
        [r#"-H "Idempotency-Key: $MODEL_KEY""#, r#"-H "x-api-key: $MODEL_KEY" -H "Authorization: theirs""#]
    {
        refused(&forge, &format!("curl -fsS {headers} https://api.model.test/echo"), "403");
    }
    assert_eq!(forge.requests(), "GET api.model.test/echo user\n");
    assert_no_credential_inside(&forge);
}

#[test]
fn a_flood_of_refusals_does_not_flood_the_log() {
    let forge = Forge::with_box("");
    ok(&forge, "curl -s 'http://other.test/[1-300]' >/dev/null");
    assert_eq!(forge.ok("boxlink log | grep -c deny; boxlink log | grep -c flood"), "100\n1");
}

#[test]
fn the_hosts_own_proxy_is_used() {
    let forge = Forge::start(Host::default());
    forge.ok("boxlink daemon stop; cd p; https_proxy=http://127.0.0.1:80 boxlink up b --github read --allow other.test");
    ok(&forge, "git fetch; curl -fsS https://other.test/echo");
    let requests = forge.requests();
    assert!(
        requests.contains("CONNECT github.test:443") && requests.contains("CONNECT other.test:443"),
        "{requests}"
    );
}

#[test]
fn real_ssh_reaches_the_servers_in_ssh_hosts_and_no_others() {
    let host = Host::default();
    private_network(&host);
    let _agent = host.ssh_agent(&["user"]);
    let [listed, other] = [(); 2].map(|()| Sshd::start(&host, "ed25519", "", ""));
    host.ok(&format!(
        "mkdir ~/.ssh; echo '[other.test]:{} {}' >~/.ssh/known_hosts",
        listed.port, listed.host_key
    ));
    host.ok(&format!(
        "export SSH_AUTH_SOCK=$PWD/agent.sock; boxlink config set ssh.hosts other.test:{}; boxlink up b --ssh-agent on",
        listed.port
    ));
    let ssh =
        |sshd: &Sshd| format!("ssh -o StrictHostKeyChecking=no -p {} root@other.test echo there", sshd.port);
    assert_eq!(ok(&host, &ssh(&listed)), "there");
    refused(&host, &ssh(&other), "not allowed");
}

#[test]
fn a_slow_secret_delays_only_its_own_requests() {
    let forge = Forge::with_box("--github read");
    let source = format!("command:cd $PWD; touch asked; until [ -e go ]; do sleep 0.02; done; echo {TOKEN}");
    forge.ok(&format!("boxlink config set keys.MODEL_KEY.source \"{source}\"; boxlink config set keys.MODEL_KEY.hosts api.model.test"));
    let mut slow = forge.start(&script(
        r#"curl -fsS -o /dev/null -H "Authorization: Bearer $MODEL_KEY" https://api.model.test/echo"#,
    ));
    forge.until("test -e asked");
    ok(&forge, "timeout 30 git ls-remote");
    forge.ok("boxlink up b --github push; touch go");
    assert_eq!(slow.wait(), Some(0));
}
