//! Applies the user's ssh configuration to an address.

mod entries;
mod hop;
mod syntax;

use std::path::PathBuf;

use boxlink::SshTarget;
use boxlink::rpc::Surroundings;
use nix::unistd::{User, getuid};

use self::entries::{Entries, Key};
pub use self::hop::Hop;

/// More jump hosts than this are taken for a loop.
const MAX_JUMPS: usize = 8;

#[derive(Debug, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct Error {
    place: String,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("cannot read it: {0}")]
    Unreadable(String),
    #[error("other users can change it; make it yours and run `chmod go-w` on it")]
    Exposed,
    #[error("a quote is not closed")]
    OpenQuote,
    #[error("a value is missing")]
    NoValue,
    #[error("expected {0}")]
    Expected(&'static str),
    #[error("boxlink does not know the token %{0}")]
    Token(char),
    #[error("the variable {0} is not set, or is not one that boxlink keeps; write its value instead")]
    Variable(String),
    #[error("{0:?} cannot go into a command, because it would not be read as plain text")]
    NotInert(String),
    #[error("Include is nested too deeply; does a file include itself?")]
    IncludeLoop,
    #[error("ProxyJump leads through more than {MAX_JUMPS} hosts; give the jump host `ProxyJump none`")]
    JumpLoop,
    #[error(
        "boxlink cannot judge `Match {0}`, so it cannot tell whether this line applies; \
         keep this host out of the block with `!originalhost NAME`, or connect to `cmd:ssh NAME`"
    )]
    Undecided(String),
    #[error("this user has no home folder; set HOME")]
    NoHome,
}

/// The user who is connecting.
struct Local {
    user: String,
    home: PathBuf,
    surroundings: Surroundings,
}

impl Local {
    /// A relative path is taken from the folder of the command that made the box.
    fn path(&self, text: &str) -> PathBuf {
        match text.strip_prefix("~/") {
            Some(rest) => self.home.join(rest.trim_start_matches('/')),
            None => self.surroundings.folder.as_ref().unwrap_or(&self.home).join(text),
        }
    }
}

/// The servers to log in to, each by way of the one before.
#[derive(Debug)]
pub struct Route {
    pub jumps: Vec<Hop>,
    pub destination: Hop,
}

impl Route {
    pub fn find(target: &SshTarget, surroundings: &Surroundings) -> Result<Self, Error> {
        let fail = |problem| Error { place: target.to_string(), problem };
        let local = Local {
            user: User::from_uid(getuid())
                .ok()
                .flatten()
                .map_or_else(|| getuid().to_string(), |user| user.name),
            home: surroundings.home().ok_or_else(|| fail(Problem::NoHome))?,
            surroundings: surroundings.clone(),
        };
        let (destination, mut ahead) = resolve(target, &local)?;
        let mut jumps = Vec::new();
        while let Some(target) = ahead.pop() {
            if jumps.len() == MAX_JUMPS {
                return Err(fail(Problem::JumpLoop));
            }
            let (jump, its_own) = resolve(&target, &local)?;
            // As in ssh, only the first host of a list is reached by its own proxy.
            if ahead.is_empty() {
                ahead = its_own;
            }
            jumps.insert(0, jump);
        }
        Ok(Self { jumps, destination })
    }
}

/// A server, and the hosts in its `ProxyJump`.
fn resolve(target: &SshTarget, local: &Local) -> Result<(Hop, Vec<SshTarget>), Error> {
    let entries = Entries::collect(target, local)?;
    let hop = Hop::new(target, &entries, local)?;
    let token = |letter| match letter {
        'h' => Ok(hop.host.clone()),
        'n' => Ok(hop.alias.clone()),
        'p' => Ok(hop.port.to_string()),
        'r' => Ok(hop.user.clone()),
        _ => Err(Problem::Token(letter)),
    };
    let jump = |text: &str| {
        let text = text.strip_prefix("ssh://").unwrap_or(text);
        text.parse().map_err(|()| Problem::Expected("[USER@]HOST[:PORT], or several with commas between"))
    };
    let jumps = match entries.first(Key::ProxyJump).filter(|value| !hop::is_none(&value.text)) {
        Some(value) => {
            value.read(|text| syntax::expand(text, None, token)?.split(',').map(jump).collect())?
        }
        None => Vec::new(),
    };
    Ok((hop, jumps))
}
