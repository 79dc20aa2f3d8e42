//! Gitea and a recent gh, which `make interop` installs.

use std::net::TcpStream;

use boxlink_tests::forge::{Forge, TOKEN, private_network};
use boxlink_tests::{Host, eventually, rig};
use serde_json::json;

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

const EVERYDAY: [&str; 36] = [
    "auth status",
    "repo view",
    "repo view --json name,description,defaultBranchRef,parent,languages,licenseInfo,latestRelease",
    "browse -n",
    "pr create -t mine -b first -H boxlink/b -a @me",
    "pr list",
    "pr list --author @me --search 'crash OR hang'",
    "pr status",
    "pr view",
    "pr view 1 --comments",
    "pr view 1 --json files,commits,reviews,latestReviews,reviewRequests,statusCheckRollup,projectItems,closingIssuesReferences",
    "pr checks 2",
    "pr diff 1",
    "pr edit 2 -t better -b more",
    "pr ready 2 --undo",
    "pr comment 2 -b thanks",
    "pr comment 2 --edit-last -b corrected",
    "pr review 1 -c -b fine",
    "pr close 2",
    "issue list",
    "issue list --label bug --milestone 1 --assignee @me",
    "issue status",
    "issue view 3",
    "issue view 3 --comments",
    "issue comment 3 -b seen",
    "label list",
    "run list",
    "run view 7",
    "run rerun 7 --failed",
    "workflow list",
    "release list",
    "cache list",
    "search issues crash --repo team/app",
    "search prs --repo team/app --review-requested @me",
    "search code main --repo team/app",
    "search repos parser",
];

#[test]
#[ignore = "run by `make interop`"]
fn everyday_gh_commands_never_ask() {
    let forge = Forge::with_schema();
    let run = json!({ "id": 7, "workflow_id": 1, "head_branch": "boxlink/b", "event": "push", "status": "completed",
        "head_repository": { "full_name": "team/app" }, "jobs_url": "https://api.github.com/repos/team/app/actions/runs/7/jobs" });
    forge.answers(&json!({ "/repos/team/app/actions/runs/7": run }));
    forge.ok(&format!(
        "mount --bind {}/bin/gh /usr/bin/gh; boxlink config set approvals.timeout 1s; cd p; boxlink up b --github push",
        rig("interop").display()
    ));
    ok(&forge, "commit a; git push -qu origin HEAD");
    let ran = EVERYDAY.map(|command| (command, forge.run(&format!("X b gh {command}"))));
    let failed: Vec<_> =
        ran.iter().filter(|(_, ran)| ran.code != Some(0) || ran.stderr.contains("approval")).collect();
    assert!(failed.is_empty(), "{failed:#?}");
    assert!(!ran.iter().any(|(_, ran)| ran.stdout.contains("team/lib")));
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
