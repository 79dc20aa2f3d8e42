//! Where a secret comes from, and how it is read there.

use std::io;

use boxlink::rpc::Surroundings;
use boxlink::settings::{Credentials, KeySource, Settings};
use boxlink::{Error, Result};
use boxlink_protocol::handshake::Token;
use boxlink_protocol::os;

use super::keychain::account;
use super::{Account, Secret, keychain, program};
use crate::daemon::github_app::App;
use crate::daemon::policy::forges::{Flavour, Forge};
use crate::daemon::proxy::upstream::Upstream;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Source {
    Gh(String, Account),
    GitHelper(String),
    /// The first of these accounts that the keychain has.
    Keychain(Vec<String>),
    /// With the forge or variable that it is run for.
    Command(String, String),
    File(std::path::PathBuf),
    App(App),
    /// With its variable.
    Given(String),
}

impl Source {
    fn in_keychain(name: &str, owner: Option<Token>) -> Self {
        Self::Keychain(owner.map(|_| account(name, owner)).into_iter().chain([name.into()]).collect())
    }

    pub fn for_forge(
        settings: &Settings,
        forge: &Forge,
        owner: Option<Token>,
        project: &[boxlink::Repository],
        usual: Account,
    ) -> Result<Self> {
        let host = forge.web.to_string();
        match (settings.credentials, &settings.credential_command) {
            (Credentials::Off, _) => Err(Error::failed("github.credentials is off")),
            (Credentials::Gh, _) if forge.flavour == Flavour::Other => Ok(Self::GitHelper(host)),
            (Credentials::Gh, _) => {
                Ok(Self::Gh(host, settings.github_user.clone().map_or(usual, Account::Named)))
            }
            (Credentials::App, _) => {
                App::for_project(settings, forge, project).map(Self::App).map_err(Error::failed)
            }
            (Credentials::Key, _) => Ok(Self::in_keychain(&host, owner)),
            // A command that does not look at which forge is meant prints GitHub's token, which must go nowhere else.
            (Credentials::Command, Some(script))
                if forge.flavour == Flavour::GitHub || script.contains("BOXLINK_FOR") =>
            {
                Ok(Self::Command(script.clone(), host))
            }
            (Credentials::Command, Some(_)) => Err(Error::failed(format_args!(
                "github.command does not look at $BOXLINK_FOR, so it is not used for {host}"
            ))),
            (Credentials::Command, None) => {
                Err(Error::failed("github.credentials is command, and github.command is not set"))
            }
        }
    }

    pub fn for_key(variable: &str, source: &KeySource, owner: Option<Token>) -> Self {
        match source {
            KeySource::Keychain => Self::in_keychain(variable, owner),
            KeySource::Command(script) => Self::Command(script.clone(), variable.into()),
            KeySource::Given => Self::Given(variable.into()),
            KeySource::File(path) => Self::File(path.clone()),
        }
    }

    /// The errors are for the host's eyes: a failing command may print anything.
    pub(super) async fn read(&self, surroundings: &Surroundings, upstream: &Upstream) -> io::Result<Secret> {
        let run = async |argv: &[&str], input: &str| program::run(surroundings, argv, input, "").await;
        match self {
            Self::Gh(host, account) => account.token(host, surroundings).await,
            Self::App(app) => app.mint(upstream, None).await,
            Self::Given(_) => {
                Err(io::Error::other("this daemon has not been given it; run `boxlink run --agent` again"))
            }
            Self::File(path) => Secret::new(&os::read_text(path).map_err(os::about(path))?),
            Self::Command(script, wanted) => {
                Secret::new(&program::run(surroundings, &["sh", "-c", script], "", wanted).await?)
            }
            Self::GitHelper(host) => {
                let filled =
                    run(&["git", "credential", "fill"], &format!("protocol=https\nhost={host}\n\n")).await?;
                let field = |name| filled.lines().find_map(|line| line.strip_prefix(name));
                Ok(Secret::new(field("password=").unwrap_or_default())?.of_user(field("username=")))
            }
            Self::Keychain(accounts) => keychain::look_up(surroundings, accounts).await,
        }
    }
}
