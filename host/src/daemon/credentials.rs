//! Gets the user's secrets from where they keep them, and holds them in memory for a few minutes.

use std::collections::HashMap;
use std::process::Stdio;
use std::time::Duration;
use std::{fmt, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use boxlink::rpc::Surroundings;
use boxlink::settings::{Credentials, KeySource, Settings};
use boxlink::{Error, Result};
use boxlink_protocol::handshake::Token;
use boxlink_protocol::os;
use tokio::io::AsyncWriteExt;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::policy::forges::{Flavour, Forge};
use super::transport::command;

const KEPT_FOR: Duration = Duration::from_secs(300);

/// A failure is remembered for this long, so that a box cannot make the host prompt its user without end.
const FAILURE_KEPT_FOR: Duration = Duration::from_secs(3);

/// A password manager may wait for the user.
const SOURCE_TIMEOUT: Duration = Duration::from_secs(120);

const SERVICE: &str = "boxlink";

/// Shorter text would be found, and blanked, in ordinary replies.
const SHORTEST_SECRET: usize = 8;

/// A token or key. It is never printed.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret {
    user: Option<String>,
    value: String,
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

impl Secret {
    /// Takes off what editors and `echo` add.
    pub fn new(text: &str) -> io::Result<Self> {
        let value = text.trim_start_matches('\u{feff}').trim();
        let valid = value.len() >= SHORTEST_SECRET
            && value.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ');
        valid
            .then(|| Self { user: None, value: value.into() })
            .ok_or_else(|| io::Error::other("it is not one line of at least 8 plain characters"))
    }

    pub fn expose(&self) -> &str {
        &self.value
    }

    /// The part of an `Authorization` header that follows `Basic`.
    pub fn basic(&self) -> String {
        BASE64_STANDARD.encode(format!("{}:{}", self.user(), self.value))
    }

    pub fn user(&self) -> &str {
        self.user.as_deref().unwrap_or("x-access-token")
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Source {
    Gh(String),
    GitHelper(String),
    /// The first of these accounts that the keychain has.
    Keychain(Vec<String>),
    /// With the forge or variable that it is run for.
    Command(String, String),
    File(std::path::PathBuf),
    App(super::github_app::App),
    /// With its variable.
    Given(String),
}

/// The keychain's name for a secret: a box's own, or the user's.
pub fn account(name: &str, owner: Option<Token>) -> String {
    owner.map_or(name.into(), |id| format!("{name}/{id}"))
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
    ) -> Result<Self> {
        let host = forge.web.to_string();
        match (settings.credentials, &settings.credential_command) {
            (Credentials::Off, _) => Err(Error::failed("github.credentials is off")),
            (Credentials::Gh, _) if forge.flavour == Flavour::Other => Ok(Self::GitHelper(host)),
            (Credentials::Gh, _) => Ok(Self::Gh(host)),
            (Credentials::App, _) => super::github_app::App::for_project(settings, forge, project)
                .map(Self::App)
                .map_err(Error::failed),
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
    async fn read(&self, surroundings: &Surroundings) -> io::Result<Secret> {
        let run = async |argv: &[&str], input: &str| run(surroundings, argv, input, "").await;
        match self {
            Self::Gh(host) => Secret::new(&run(&["gh", "auth", "token", "--hostname", host], "").await?),
            Self::App(app) => app.mint(&Default::default(), None).await,
            Self::Given(_) => {
                Err(io::Error::other("this daemon has not been given it; run `boxlink run --agent` again"))
            }
            Self::File(path) => Secret::new(&std::fs::read_to_string(path)?),
            Self::Command(script, wanted) => {
                Secret::new(&self::run(surroundings, &["sh", "-c", script], "", wanted).await?)
            }
            Self::GitHelper(host) => {
                let filled =
                    run(&["git", "credential", "fill"], &format!("protocol=https\nhost={host}\n\n")).await?;
                let field = |name| filled.lines().find_map(|line| line.strip_prefix(name));
                Ok(Secret {
                    user: field("username=").map(Into::into),
                    ..Secret::new(field("password=").unwrap_or_default())?
                })
            }
            Self::Keychain(accounts) => {
                let mut found = Err(io::ErrorKind::NotFound.into());
                for account in accounts {
                    let lookup = ["secret-tool", "lookup", "service", SERVICE, "account", account];
                    let on_macos = ["security", "find-generic-password", "-w", "-s", SERVICE, "-a", account];
                    if found.is_err() {
                        found = run(if cfg!(target_os = "macos") { &on_macos } else { &lookup }, "").await;
                    }
                }
                Secret::new(&found.map_err(|error| {
                    io::Error::other(format!("the keychain has none ({error}); run `boxlink access set`"))
                })?)
            }
        }
    }
}

/// Runs a program away from any project, with no way to prompt on a terminal.
async fn run(surroundings: &Surroundings, argv: &[&str], input: &str, wanted: &str) -> io::Result<String> {
    let mut command = command(surroundings, argv);
    // What the daemon happened to inherit grants nothing.
    for inherited in [
        "GH_TOKEN",
        "GITHUB_TOKEN",
        "GH_ENTERPRISE_TOKEN",
        "GITHUB_ENTERPRISE_TOKEN",
        "GIT_ASKPASS",
        "SSH_ASKPASS",
    ] {
        command.env_remove(inherited);
    }
    command.env("BOXLINK_FOR", wanted).env("GIT_TERMINAL_PROMPT", "0").current_dir("/");
    let cannot = |error| io::Error::other(format!("cannot run {}: {}", argv[0], os::reason(&error)));
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(cannot)?;
    if let Some(mut stdin) = child.stdin.take() {
        // A program that needs no input may have closed it.
        let _ = stdin.write_all(input.as_bytes()).await;
    }
    let output = timeout(SOURCE_TIMEOUT, child.wait_with_output()).await??;
    let said = String::from_utf8_lossy(&output.stderr);
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into()),
        false => Err(io::Error::other(format!(
            "{} failed: {:.200}",
            argv[0],
            said.trim().lines().next().unwrap_or("it gave no reason")
        ))),
    }
}

/// Puts a secret in the system's keychain, never by way of a command line.
pub async fn store(surroundings: &Surroundings, account: &str, secret: &Secret) -> Result<()> {
    let stored = if cfg!(target_os = "macos") {
        let hex: String = secret.value.bytes().map(|byte| format!("{byte:02x}")).collect();
        run(
            surroundings,
            &["security", "-i"],
            &format!("add-generic-password -U -s {SERVICE} -a {account} -X {hex}\n"),
            "",
        )
        .await
    } else {
        let label = format!("--label={SERVICE}: {account}");
        run(
            surroundings,
            &["secret-tool", "store", &label, "service", SERVICE, "account", account],
            &secret.value,
            "",
        )
        .await
    };
    stored.map(drop).map_err(|error| {
        Error::failed(format_args!(
            "there is no keychain to keep it in ({error}); have a command print it instead: boxlink access set --credentials command --command 'pass show github'"
        ))
    })
}

/// Removes a secret from the keychain, if it is there.
pub async fn erase(surroundings: &Surroundings, account: &str) {
    let clear = ["secret-tool", "clear", "service", SERVICE, "account", account];
    let on_macos = ["security", "delete-generic-password", "-s", SERVICE, "-a", account];
    let _ = run(surroundings, if cfg!(target_os = "macos") { &on_macos } else { &clear }, "", "").await;
}

/// One box's secrets. Its lock also keeps a source from being run twice at once.
#[derive(Default)]
pub struct Cache(Mutex<HashMap<Source, Kept>>);

/// When it is forgotten, if ever, and what the source gave.
type Kept = (Option<Instant>, Result<Secret>);

impl Cache {
    pub async fn get(&self, source: &Source, surroundings: &Surroundings) -> Result<Secret> {
        let mut known = self.0.lock().await;
        known.retain(|_, (expires, _)| expires.is_none_or(|expires| Instant::now() < expires));
        if let Some((_, secret)) = known.get(source) {
            return secret.clone();
        }
        let secret = source.read(surroundings).await.map_err(|error| Error::failed(os::reason(&error)));
        known.insert(
            source.clone(),
            (Some(Instant::now() + if secret.is_ok() { KEPT_FOR } else { FAILURE_KEPT_FOR }), secret.clone()),
        );
        secret
    }

    /// Keeps a secret that cannot be read again, for as long as the daemon runs.
    pub async fn give(&self, variable: &str, secret: Secret) {
        self.0.lock().await.insert(Source::Given(variable.into()), (None, Ok(secret)));
    }

    /// Forgets all that can be read again.
    pub async fn clear(&self) {
        self.0.lock().await.retain(|_, (expires, _)| expires.is_none());
    }
}
