//! Which keys log in, and what is said when none does.

use boxlink_tests::{Host, Sshd};

use super::{CONNECT, WITH_AGENT, configure, fails_promptly, reaches, server, user, user_and_server};

#[test]
fn the_agent_is_the_callers_and_is_never_forwarded() {
    let host = Host::default();
    let _agent = host.ssh_agent(&["key"]);
    let sshd = Sshd::boxed(&host).known_to(&host);
    configure(&host, &sshd, "ForwardAgent yes");
    let _daemon = host.start(&format!("{WITH_AGENT}; exec boxlink daemon serve"));
    host.fails(&format!("retry boxlink daemon status; {CONNECT}"), 125, "there is no key to offer");
    assert_eq!(host.ok(&format!("{WITH_AGENT}; {CONNECT}; X b find /tmp -name 'ssh-*'; boxlink rm b")), "");

    configure(&host, &sshd, "IdentityAgent none");
    host.fails(&format!("{WITH_AGENT}; {CONNECT}"), 125, "no agent is in use");
    configure(&host, &sshd, "IdentityAgent ${HOME}/../work/agent.sock");
    reaches(&host, &sshd, "");
}

#[test]
fn identities_only_keeps_to_the_named_keys_even_if_the_agent_signs() {
    let host = Host::default();
    let _agent = host.ssh_agent(&["key"]);
    let sshd = server(&host, "ed25519", "");
    host.ok("ssh-keygen -qt ed25519 -N '' -f other; rm key");
    configure(&host, &sshd, "IdentitiesOnly yes\nIdentityFile other");
    host.fails(&format!("{WITH_AGENT}; {CONNECT}"), 125, "did not accept");
    configure(&host, &sshd, "IdentitiesOnly yes\nIdentityFile other\nIdentityFile key.pub");
    reaches(&host, &sshd, WITH_AGENT);
}

#[test]
fn rsa_and_ecdsa_keys_work_on_both_sides() {
    let host = Host::default();
    let _agent = host.ssh_agent(&[]);
    host.ok("ssh-keygen -qt rsa -b 2048 -m PEM -N '' -f rsa; ssh-keygen -qt ecdsa -N '' -f ecdsa");
    for key in ["rsa", "ecdsa"] {
        let sshd = server(&host, key, "");
        reaches(&host, &sshd, &format!("cp {key} ~/.ssh/id_{key}"));
        reaches(&host, &sshd, &format!("rm ~/.ssh/id_{key}; {WITH_AGENT}; ssh-add -D; ssh-add {key}"));
    }
}

#[test]
fn a_refused_login_names_the_cause_and_the_mend() {
    let (host, sshd) = user_and_server();
    host.ok("ssh-keygen -qp -N secret -f ~/.ssh/id_ed25519");
    fails_promptly(&host, CONNECT, "id_ed25519 needs a passphrase, so put it in your agent with `ssh-add");
    fails_promptly(
        &host,
        &format!("ssh-keygen -qt ecdsa -N '' -f ~/.ssh/id_ecdsa; {CONNECT}"),
        "did not accept",
    );
    configure(&host, &sshd, "IdentityFile /missing");
    fails_promptly(&host, CONNECT, "cannot read /missing");

    let _agent = host.ssh_agent(&["a", "b", "c", "d", "e", "f", "g", "h"]);
    fails_promptly(&host, &format!("{WITH_AGENT}; {CONNECT}"), "Too many authentication failures");
    configure(&host, &sshd, "IdentityFile key");
    reaches(&host, &sshd, WITH_AGENT);

    let _passwords = server(&host, "ed25519", "PubkeyAuthentication no\nPasswordAuthentication yes");
    fails_promptly(&host, CONNECT, "the server asks for [password]");
}

#[test]
fn certificates_vouch_for_the_host_and_the_user() {
    let host = user();
    let _agent = host.ssh_agent(&[]);
    host.ok("for key in srv/ca srv/host; do ssh-keygen -qt ed25519 -N '' -f $key; done
             ssh-keygen -qs srv/ca -I host -hn 127.0.0.1 srv/host.pub; ssh-keygen -qs srv/ca -I user -n root key.pub
             echo \"@cert-authority * $(cat srv/ca.pub)\" >~/.ssh/known_hosts");
    let extra = "HostKey /srv/host\nHostCertificate /srv/host-cert.pub\nTrustedUserCAKeys /srv/ca.pub\nAuthorizedKeysFile none";
    let sshd = Sshd::boxed_with(&host, "ecdsa", extra);
    configure(&host, &sshd, "");
    host.fails(CONNECT, 125, "did not accept");
    reaches(&host, &sshd, "mv key-cert.pub ~/.ssh/id_ed25519-cert.pub");
    reaches(&host, &sshd, &format!("{WITH_AGENT}; ssh-add key; rm ~/.ssh/id_ed25519"));
    configure(&host, &sshd, "HostKeyAlias another");
    host.fails(CONNECT, 125, "the key of another is not known");
}
