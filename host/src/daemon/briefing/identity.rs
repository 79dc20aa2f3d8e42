//! Who the user is to git, and which key they sign with.

use std::collections::HashMap;

use boxlink::rpc::Surroundings;
use boxlink_protocol::git::quoted;
use boxlink_protocol::os;

use crate::daemon::workspace::git::Git;

const KEYS: &str = r"^(user\.(name|email|signingkey)|gpg\.format|(commit|tag)\.gpgsign)$";

/// The user's name and email and, if they sign with an SSH key and the box may too, which key that is.
pub fn git_config(surroundings: &Surroundings, may_sign: bool) -> String {
    let git = Git::new("/", surroundings);
    let listed = git.maybe(&["config", "--null", "--get-regexp", KEYS]).unwrap_or_default();
    // As in git, the last value wins, and a key with none is true.
    let theirs: HashMap<_, _> =
        listed.split('\0').map(|entry| entry.split_once('\n').unwrap_or((entry, "true"))).collect();
    let copied = |key| Some((key, *theirs.get(key)?));
    let key = (theirs.get("user.signingkey"))
        .filter(|_| may_sign && theirs.get("gpg.format") == Some(&"ssh"))
        .and_then(|named| public_key(named, &git, surroundings));
    let signing = key.iter().flat_map(|key| {
        [
            copied("gpg.format"),
            Some(("user.signingkey", key.as_str())),
            copied("commit.gpgsign"),
            copied("tag.gpgsign"),
        ]
    });
    let line = |(key, value): (&str, &str)| {
        key.split_once('.').map(|(section, name)| format!("[{section}]\n\t{name} = {}\n", quoted(value)))
    };
    ["user.name", "user.email"].map(copied).into_iter().chain(signing).flatten().filter_map(line).collect()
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
