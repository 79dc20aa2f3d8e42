//! A forge named github.test or github.com, in a network that has nothing else.

use std::fs;
use std::net::TcpStream;
use std::ops::Deref;

use nix::sched::{CloneFlags, unshare};

use crate::{Background, Host, Sshd, eventually};

/// The user's token.
pub const TOKEN: &str = "ghp_0123456789testtoken";

const NAMES: &str = "github.test media.github.test github.com api.github.com raw.githubusercontent.com gist.githubusercontent.com \
    www.github.com acme.ghe.com api.acme.ghe.com gitea.test objects.test api.model.test other.test";

/// The names of the stand-in for the model APIs, which is on 127.0.0.2.
const MODEL_NAMES: &str = "api.anthropic.com api.openai.com auth.openai.com chatgpt.com generativelanguage.googleapis.com gateway.test";

/// Moves this thread, and all that it starts, to a network where the test names lead to loopback.
///
/// `work/forge` gets `cert.pem` and `key.pem` for those names, which the host then trusts.
pub fn private_network(host: &Host) {
    unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS).unwrap();
    host.ok(&format!(
        "mount --make-rprivate /; ip link set lo up; mkdir forge; cd forge
        printf '127.0.0.1 localhost {NAMES}\\n127.0.0.2 {MODEL_NAMES}\\n' >hosts; mount --bind hosts /etc/hosts
        new() {{ openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \"$@\" 2>/dev/null; }}
        new -subj /CN=authority -keyout ca.key -out ca.pem
        new -subj /CN=forge -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
            -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{}
        mkdir certs; cp ca.pem certs/ca-certificates.crt; mount --bind certs /etc/ssl/certs
        git config --global user.name Tester; git config --global user.email t@example.test
        git config --global init.defaultBranch main",
        [NAMES, MODEL_NAMES].join(" ").replace(' ', ",DNS:"),
    ));
}

/// A host whose project `p/` is team/app on the forge, which also has team/lib. Both are private.
#[derive(Debug)]
pub struct Forge {
    host: Host,
    _server: Background,
}

impl Deref for Forge {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

impl Forge {
    /// Starts it, and logs the host's gh in.
    pub fn start(host: Host) -> Self {
        Self::serve(host, "/usr/bin/python3", "")
    }

    fn serve(host: Host, python: &str, schema: &str) -> Self {
        private_network(&host);
        fs::write(host.path("forge/answers.json"), "{}").unwrap();
        fs::write(host.path("forge/github_graphql.py"), include_str!("github_graphql.py")).unwrap();
        fs::write(host.path("forge/forge.py"), include_str!("forge.py")).unwrap();
        let server = host.start(&format!("exec {python} -B forge/forge.py $PWD/forge {TOKEN} {schema}"));
        host.ok(&format!(
            "for name in app lib; do
                git init -q --bare forge/team/$name.git; git clone -q forge/team/$name.git $name 2>/dev/null
                (cd $name; echo $name >$name; git add .; git commit -qm first; git push -qu origin main; git remote set-head origin main)
            done
            mv app p; git -C p remote set-url origin https://github.test/team/app.git; touch forge/requests
            git config --global credential.helper '!gh auth git-credential'
            mkdir -p ~/.config/gh; printf 'github.test:\\n  oauth_token: {TOKEN}\\n  user: tester\\n' >~/.config/gh/hosts.yml
            boxlink config set github.hosts github.test; boxlink config set approvals.timeout 30s
            boxlink config set tools.gh.url 'http://127.0.0.1:9/{{arch}}'"
        ));
        eventually("the forge listens", || TcpStream::connect("127.0.0.1:443").is_ok());
        Self { host, _server: server }
    }

    /// The same, with the project on github.com.
    pub fn as_github(host: Host) -> Self {
        Self::start(host).moved_to("github.com")
    }

    /// The same, answering any GraphQL that GitHub's schema allows.
    pub fn with_schema() -> Self {
        let rig = crate::rig("github").display().to_string();
        let schema = format!("{rig}/node_modules/@octokit/graphql-schema/schema.json");
        Self::serve(Host::default(), &format!("{rig}/bin/python"), &schema).moved_to("github.com")
    }

    /// Puts the project and gh's login on a host that needs no setting.
    pub fn moved_to(self, host: &str) -> Self {
        self.ok(&format!("boxlink config unset github.hosts; sed -i s/github.test/{host}/ ~/.config/gh/hosts.yml p/.git/config"));
        self
    }

    /// Sets what REST paths answer. A text is a place to redirect to.
    pub fn answers(&self, by_path: &serde_json::Value) {
        fs::write(self.path("forge/answers.json"), by_path.to_string()).unwrap();
    }

    /// The same, with a box `b` of the project that was made with these options.
    pub fn with_box(options: &str) -> Self {
        let forge = Self::start(Host::default());
        forge.ok(&format!("cd p; boxlink up b {options}"));
        forge
    }

    /// Serves the repositories on port 22 too, to the key `work/user`.
    pub fn over_ssh(&self) -> Sshd {
        let login = format!(r#"{{"header": {{"Authorization": "RemoteAuth lfs-{}"}}}}"#, reversed_token());
        let shell = format!(
            "cd {}; case $SSH_ORIGINAL_COMMAND in git-lfs-authenticate*) echo '{login}' ;; \
             '') echo \"Hi $(cat account)! No shell here.\" >&2; exit 1 ;; *) exec git-shell -c \"${{SSH_ORIGINAL_COMMAND/\\'\\//\\'}}\" ;; esac",
            self.path("forge").display()
        );
        fs::write(self.path("forge/shell"), shell).unwrap();
        let config =
            format!("ListenAddress 127.0.0.1:22\nForceCommand bash {}", self.path("forge/shell").display());
        let sshd = Sshd::start(self, "ed25519", "", &config);
        self.ok(&format!("mkdir -p ~/.ssh; echo 'github.test {}' >>~/.ssh/known_hosts", sshd.host_key));
        self.ok("printf 'Host github.test\\n UserKnownHostsFile %s\\n' ~/.ssh/known_hosts >~/.ssh/config");
        sshd
    }

    /// The requests that it has had: the method, the place, and `user` if the login was right.
    pub fn requests(&self) -> String {
        fs::read_to_string(self.path("forge/requests")).unwrap()
    }

    /// The names of team/app's refs.
    pub fn refs(&self) -> String {
        self.ok("git -C forge/team/app.git for-each-ref --format='%(refname:short)' | xargs")
    }
}

/// What is in each credential that the forge hands out.
pub fn reversed_token() -> String {
    TOKEN.chars().rev().collect()
}
