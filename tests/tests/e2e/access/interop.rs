//! Gitea and a recent gh, which `make interop` installs.

use std::net::TcpStream;

use boxlink_tests::forge::{Forge, TOKEN, private_network};
use boxlink_tests::{Host, eventually, rig};

use super::{asks, assert_no_credential_inside, ok};

const GITEA: &str = "[server]\nPROTOCOL=https\nDOMAIN=gitea.test\nHTTP_ADDR=127.0.0.1\nHTTP_PORT=443\nROOT_URL=https://gitea.test/\n\
    CERT_FILE=$PWD/cert.pem\nKEY_FILE=$PWD/key.pem\nSTART_SSH_SERVER=true\nSSH_LISTEN_HOST=127.0.0.1\nBUILTIN_SSH_SERVER_USER=git\n\
    LFS_START_SERVER=true\nOFFLINE_MODE=true\n[database]\nDB_TYPE=sqlite3\n[security]\nINSTALL_LOCK=true\n[cron.update_checker]\nENABLED=false\n";

#[test]
#[ignore = "run by `make interop`"]
fn a_recent_gh_does_a_days_work() {
    let forge = Forge::start(Host::default());
    forge.ok(&format!(
        "mount --bind {}/bin/gh /usr/bin/gh; cd p; boxlink up b --github push",
        rig("interop").display()
    ));
    assert!(ok(&forge, "gh --version").contains("2.102.0"));
    super::api::gh_works(&forge);
}

#[test]
#[ignore = "run by `make interop`"]
fn gitea_is_used_over_https_and_ssh_with_lfs() {
    let host = Host::default();
    private_network(&host);
    let _agent = host.ssh_agent(&["user"]);
    // Gitea refuses to run as root.
    let gitea = "cd forge; exec setpriv --reuid 65534 --regid 65534 --clear-groups env HOME=$PWD USER=nobody ./gitea -w $PWD -c $PWD/app.ini";
    host.ok(&format!(
        "sysctl -q net.ipv4.ip_unprivileged_port_start=0; cd forge; cp {}/bin/gitea .; printf \"{GITEA}\" >app.ini; chown -R 65534 .",
        rig("interop").display()
    ));
    host.ok(&format!("({gitea} migrate); {gitea} admin user create --username team --password {TOKEN} --email t@example.test --must-change-password=false"));
    let _server = host.start(&format!("{gitea} web >log 2>&1"));
    eventually("Gitea listens", || {
        [22, 443].iter().all(|port| TcpStream::connect(("127.0.0.1", *port)).is_ok())
    });
    host.ok(&format!(
        r#"post() {{ curl -fsS -u team:{TOKEN} --json "$2" https://gitea.test/api/v1/user/$1; }}
        post repos '{{"name": "app", "private": true, "auto_init": true}}'; post keys "{{\"title\": \"k\", \"key\": \"$(cat user.pub)\"}}"
        echo https://team:{TOKEN}@gitea.test >~/.git-credentials; git config --global credential.helper store
        mkdir -p ~/.ssh; ssh-keyscan gitea.test >~/.ssh/known_hosts; echo UserKnownHostsFile ~/.ssh/known_hosts >~/.ssh/config
        git clone -q https://gitea.test/team/app.git p
        boxlink config set git.forges gitea.test; boxlink config set tools.gh.url 'http://127.0.0.1:9/{{arch}}'"#
    ));
    for (origin, credentials) in
        [("https://gitea.test/team/app.git", "gh"), ("git@gitea.test:team/app.git", "off")]
    {
        host.ok(&format!(
            "export SSH_AUTH_SOCK=$PWD/agent.sock; boxlink config set github.credentials {credentials}
            cd p; git remote set-url origin {origin}; boxlink up b --github push --ssh-agent on"
        ));
        ok(&host, &super::git::LFS.replace("push -qu", "push -qfu"));
        let (_, ran) = asks(&host, "git push origin HEAD:main", "deny");
        assert!(ran.stderr.contains("remote rejected"), "{ran:#?}");
        assert_eq!(
            asks(&host, &format!("git push origin HEAD:refs/tags/{credentials}"), "allow").1.code,
            Some(0)
        );
        assert_no_credential_inside(&host);
        host.ok("boxlink rm -f b");
    }
}
