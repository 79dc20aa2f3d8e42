//! OpenSSH's files, as users keep them.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use boxlink::rpc::Surroundings;

use crate::daemon::known_hosts::KnownHosts;
use crate::daemon::transport::ssh_config::Route;
use crate::owned;

pub fn known_hosts_seeds() -> Vec<Vec<u8>> {
    let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f";
    owned(&[&format!(
        "# mine\n*.test,!b.test {key} a comment\n@revoked [a.test]:2222\t{key}\n|1|AAAA|AAAA {key}\n"
    )])
}

/// What is passed on to a box of one server says the same of it as the whole file.
pub fn known_hosts(input: &[u8]) -> bool {
    let (all, host) = (KnownHosts::parse(&String::from_utf8_lossy(input)), "a.test".parse().unwrap());
    let passed_on = KnownHosts::parse(&all.lines_for(&host));
    assert_eq!(passed_on.algorithms(&host), all.algorithms(&host));
    assert_eq!(passed_on.has_authority_for(&host), all.has_authority_for(&host));
    !all.algorithms(&host).is_empty()
}

pub fn config_seeds() -> Vec<Vec<u8>> {
    owned(&[
        "Host box !other\n  HostName=%h.test # here\n  Port 2222\n  IdentityFile \"~/a key\"\n  ProxyJump me@jump:22\n",
        "Match originalhost b* user *\n\tProxyCommand nc %h %p\nHost *\nConnectTimeout 5\nUserKnownHostsFile ${HOME}/k %d/l\n",
    ])
}

/// A file leads to the same servers when it is saved as Windows would.
pub fn config(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input).replace(['\r', '\u{feff}'], "");
    // It would lead to this machine's files.
    if text.to_lowercase().contains("include") {
        return false;
    }
    let home = tempfile::tempdir().unwrap();
    let variables = [("HOME".into(), home.path().display().to_string())].into();
    let (surroundings, file) =
        (Surroundings { variables, folder: None, misnamed_project: None }, home.path().join(".ssh/config"));
    std::fs::create_dir(home.path().join(".ssh")).unwrap();
    let route = |text: &str| {
        std::fs::write(&file, text).unwrap();
        std::fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
        Route::find(&"box".parse().unwrap(), &surroundings).ok().map(|route| format!("{route:?}"))
    };
    let plain = route(&text);
    assert_eq!(route(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), plain);
    plain.is_some()
}
