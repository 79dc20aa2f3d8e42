//! Gets gh's token for the account that the project belongs to, for a user who has several.

use std::io;

use boxlink::rpc::Surroundings;

use super::{Secret, program};
use crate::daemon::workspace::remotes::is_login;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub enum Account {
    /// The one that gh is switched to.
    #[default]
    Active,
    Named(String),
    /// The one that this ssh command logs in as.
    OfSsh(Vec<String>),
}

impl Account {
    pub(super) async fn token(&self, host: &str, surroundings: &Surroundings) -> io::Result<Secret> {
        let gh = async |words: &[&str]| program::run(surroundings, &[&["gh"], words].concat(), "", "").await;
        let mut words = vec!["auth", "token", "--hostname", host];
        let Some(name) = self.name(surroundings).await else { return Secret::new(&gh(&words).await?) };
        // A gh that knows only one account has no such option.
        let active = gh(&["config", "get", "--host", host, "user"]).await.unwrap_or_default();
        words.extend(["--user", &name].into_iter().filter(|_| !active.trim().eq_ignore_ascii_case(&name)));
        Secret::new(&gh(&words).await.map_err(|error| {
            io::Error::other(format!(
                "the project uses the account {name}; run `gh auth login` for it, or set github.user ({error})"
            ))
        })?)
    }

    async fn name(&self, surroundings: &Surroundings) -> Option<String> {
        match self {
            Self::Active => None,
            Self::Named(name) => Some(name.clone()),
            // GitHub greets a login with no command by its account, and a deploy key by its repository.
            Self::OfSsh(argv) => {
                let argv: Vec<_> = argv.iter().map(String::as_str).collect();
                let said = program::output(surroundings, &argv, "", "").await.ok()?.stderr;
                let said = String::from_utf8_lossy(&said);
                let name = said.lines().find_map(|line| Some(line.strip_prefix("Hi ")?.split_once('!')?.0));
                name.filter(|name| is_login(name)).map(Into::into)
            }
        }
    }
}
