//! The options that leave a credential in a box.

use std::path::PathBuf;

use boxlink::{Error, Exposure, Result, Sandbox};
use clap::{Args, ValueEnum};

use super::prompt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Kind {
    /// Your token for the project's forge
    Token,
    /// The private key that --ssh-key names
    Ssh,
    /// A GitHub App's token for the project's repository, good for an hour and renewed while linked
    Lease,
    /// Take it back
    Off,
}

#[derive(Debug, Args)]
#[group(skip)]
pub struct Expose {
    /// Leave a credential in an adopted box, so that it can push while this machine is off
    #[arg(long = "dangerously-with-credentials", ignore_case = true, value_name = "KIND")]
    kind: Option<Kind>,

    /// The key to leave, which has no passphrase
    #[arg(long, value_name = "FILE", requires = "kind", required_if_eq("kind", "ssh"))]
    ssh_key: Option<PathBuf>,

    /// Leave it without asking
    #[arg(short, long, requires = "kind")]
    yes: bool,
}

/// A change that the user has agreed to.
pub struct Confirmed(Option<Exposure>);

impl Expose {
    pub fn confirm(&self) -> Result<Option<Confirmed>> {
        let (exposure, reach) = match self.kind {
            None => return Ok(None),
            Some(Kind::Off) => return Ok(Some(Confirmed(None))),
            Some(Kind::Token) => (
                Exposure::Token,
                "do all that the token can, in every repository, until you revoke it at the forge",
            ),
            Some(Kind::Lease) => (
                Exposure::Lease,
                "write to any branch and pull request of the project's repository, for up to an hour",
            ),
            Some(Kind::Ssh) => {
                let key = std::path::absolute(self.ssh_key.clone().unwrap_or_default())
                    .map_err(Error::cannot("find the key"))?;
                (Exposure::Key(key), "log in and sign wherever the key is trusted, until you remove it there")
            }
        };
        let warning = format!(
            "The box will hold {exposure}. Anything in it can copy that, and {reach}. boxlink's rules and approvals will not apply."
        );
        match self.yes.then_some(true).or_else(|| prompt::confirm(&format!("{warning}\nLeave it there?"))) {
            Some(true) => Ok(Some(Confirmed(Some(exposure)))),
            Some(false) => Err(Error::failed("nothing was changed")),
            None => Err(Error::failed(format_args!("{warning} To go ahead with no terminal, add -y"))),
        }
    }
}

impl Confirmed {
    pub fn apply(self, sandbox: &Sandbox) -> Result<()> {
        sandbox.expose(self.0)
    }
}
