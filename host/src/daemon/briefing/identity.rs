//! Who the user is to git, and which key they sign with.

use std::collections::HashMap;

use boxlink::Result;
use boxlink::rpc::Surroundings;
use boxlink_protocol::os;

use crate::daemon::boxes::Managed;
use crate::daemon::workspace::git::{Git, setting};

const KEYS: &str =
    r"^(user\.(name|email|signingkey)|gpg\.(format|program|openpgp\.program)|(commit|tag)\.gpgsign)$";

/// The guest's name for the program that has the host sign.
const GPG_IN_BOX: &str = "boxlink-gpg";

/// The user's settings as they are in the box's project, which may have an account of its own.
pub struct Identity {
    git: Git,
    surroundings: Surroundings,
    /// As in git, the last value wins.
    settings: HashMap<String, String>,
}

impl Identity {
    pub async fn read(sandbox: &Managed) -> Result<Self> {
        let (top, surroundings) = {
            let record = sandbox.record();
            (record.workspace.as_ref().map(|stored| stored.checkout.top.clone()), record.surroundings.clone())
        };
        let read = move || {
            let git = Git::new(top.filter(|top| top.exists()).unwrap_or("/".into()), &surroundings);
            Ok(Self {
                settings: git.config(&["--get-regexp", KEYS]).into_iter().collect(),
                git,
                surroundings,
            })
        };
        crate::daemon::blocking(read).await
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str)
    }

    /// The program and the key, if the user signs with OpenPGP.
    pub fn openpgp(&self) -> Option<(String, String)> {
        let signs =
            ["user.signingkey", "commit.gpgsign", "tag.gpgsign"].iter().any(|key| self.get(key).is_some());
        let by_name = || Some(format!("{} <{}>", self.get("user.name")?, self.get("user.email")?));
        let key = self.get("user.signingkey").map(Into::into).or_else(by_name)?;
        let program = self.get("gpg.openpgp.program").or(self.get("gpg.program")).unwrap_or("gpg");
        (signs && self.get("gpg.format").is_none_or(|format| format == "openpgp"))
            .then(|| (program.into(), key))
    }

    /// The user's name and email and, if the box may sign, how to.
    pub fn git_config(&self, may_sign: bool) -> String {
        let ssh_key = || public_key(self.get("user.signingkey")?, &self.git, &self.surroundings);
        let signing = match self.get("gpg.format") {
            _ if !may_sign => None,
            Some("ssh") => ssh_key().map(|key| [("gpg.format", "ssh".into()), ("user.signingkey", key)]),
            _ => {
                self.openpgp().map(|(_, key)| [("gpg.program", GPG_IN_BOX.into()), ("user.signingkey", key)])
            }
        };
        let when = ["commit.gpgsign", "tag.gpgsign"].into_iter().filter(|_| signing.is_some());
        let copied =
            ["user.name", "user.email"].into_iter().chain(when).filter_map(|key| Some((key, self.get(key)?)));
        let mut config = String::new();
        let all = copied.chain(signing.iter().flatten().map(|(key, value)| (*key, value.as_str())));
        all.for_each(|(key, value)| setting(&mut config, key, value));
        config
    }
}

/// `named` is a public key, or the file of either half. Only the public half is ever read.
fn public_key(named: &str, git: &Git, surroundings: &Surroundings) -> Option<String> {
    let in_file = || {
        let file = match named.strip_prefix("~/") {
            Some(rest) => format!("{}/{rest}", surroundings.home()?.display()),
            // git knows `~user/` and `%(prefix)/` as well.
            None if named.starts_with(['~', '%']) => {
                git.maybe(&["config", "--type=path", "user.signingkey"])?
            }
            None => named.into(),
        };
        os::read_text(format!("{}.pub", file.trim_end_matches(".pub"))).ok()
    };
    let key = Some(named.trim_start_matches("key::").to_owned())
        .filter(|key| key.contains(" AAAA"))
        .or_else(in_file)?;
    Some(format!("key::{}", key.split_whitespace().take(2).collect::<Vec<_>>().join(" ")))
}
