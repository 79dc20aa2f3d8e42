//! The system's keychain, through `secret-tool` or, on macOS, `security`.

use std::io;

use boxlink::rpc::Surroundings;
use boxlink::{Error, Result};
use boxlink_protocol::handshake::Token;

use super::Secret;
use super::program::{self, run};

const SERVICE: &str = "boxlink";

/// What `security` exits with when there is no such item.
const NO_SUCH_ITEM: i32 = 44;

/// The keychain's name for a secret: a box's own, or the user's.
pub fn account(name: &str, owner: Option<Token>) -> String {
    owner.map_or(name.into(), |id| format!("{name}/{id}"))
}

/// The secret of the first of `accounts` that has one.
pub async fn look_up(surroundings: &Surroundings, accounts: &[String]) -> io::Result<Secret> {
    let mut failure = io::Error::from(io::ErrorKind::NotFound);
    for account in accounts {
        let lookup = ["secret-tool", "lookup", "service", SERVICE, "account", account];
        let on_macos = ["security", "find-generic-password", "-w", "-s", SERVICE, "-a", account];
        match run(surroundings, if cfg!(target_os = "macos") { &on_macos } else { &lookup }, "", "").await {
            Ok(found) => return Secret::new(&found),
            Err(error) => failure = error,
        }
    }
    Err(io::Error::other(format!("the keychain has none ({failure}); run `boxlink access set`")))
}

/// Puts a secret in the system's keychain, never by way of a command line.
pub async fn store(surroundings: &Surroundings, account: &str, secret: &Secret) -> Result<()> {
    let stored = if cfg!(target_os = "macos") {
        let hex: String = secret.expose().bytes().map(|byte| format!("{byte:02x}")).collect();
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
            secret.expose(),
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
pub async fn erase(surroundings: &Surroundings, account: &str) -> io::Result<()> {
    let clear = ["secret-tool", "clear", "service", SERVICE, "account", account];
    let on_macos = ["security", "delete-generic-password", "-s", SERVICE, "-a", account];
    let argv: &[_] = if cfg!(target_os = "macos") { &on_macos } else { &clear };
    match program::output(surroundings, argv, "", "").await {
        // With no such program, nothing was stored.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Ok(output) if output.status.code() == Some(NO_SUCH_ITEM) => Ok(()),
        // `secret-tool` fails without a word when nothing matches.
        Ok(output) if output.status.code() == Some(1) && output.stderr.is_empty() => Ok(()),
        other => program::judge(argv[0], &other?).map(drop),
    }
}
