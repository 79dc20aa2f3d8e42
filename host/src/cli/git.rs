//! `git`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;

use boxlink::{Client, Error, Merged, Result, Sandbox, Uncommitted};
use clap::Subcommand;

use super::{Status, WhichBox, output};

/// The operations of `gh pr` that are about one pull request.
const OPERATIONS: [&str; 12] = [
    "checks",
    "close",
    "comment",
    "create",
    "diff",
    "edit",
    "merge",
    "ready",
    "reopen",
    "review",
    "update-branch",
    "view",
];

#[derive(Debug, Subcommand)]
pub enum Git {
    /// Merge the box's commits into the branch that you are on
    Merge {
        #[command(flatten)]
        which: WhichBox,
        /// First commit, in the box, what it has not
        #[arg(long, value_name = "MESSAGE", num_args = 0..=1, require_equals = true)]
        commit: Option<Option<String>>,
        /// Options for `git merge`, such as --squash
        #[arg(last = true, value_name = "GIT OPTION")]
        options: Vec<String>,
    },
    /// Make a local branch of the box's, publishing nothing
    Land {
        #[command(flatten)]
        which: WhichBox,
        /// The local branch [default: the same name as in the box]
        #[arg(long = "as", value_name = "BRANCH")]
        branch: Option<String>,
        /// Move it even if that drops commits from it
        #[arg(long)]
        force: bool,
    },
    /// Push the box's branch to the project's origin, with your own git
    Push {
        #[command(flatten)]
        which: WhichBox,
        /// Replace the origin's branch, if it is still as you last fetched it
        #[arg(long)]
        force: bool,
    },
    /// Merge a branch of the origin in the box
    Pull {
        /// The box [default: this project's], then the branch [default: the box's own, else the one it came from]
        #[arg(value_name = "[BOX] [BRANCH]", num_args = 0..=2)]
        words: Vec<String>,
    },
    /// Put the box on a branch of yours or of the origin
    #[command(allow_missing_positional = true)]
    Checkout {
        #[command(flatten)]
        which: WhichBox,
        /// The branch, which `land` and `push` move from then on
        branch: String,
    },
    /// Run `gh pr OP` for the box's branch; the default, create, pushes it first
    Pr {
        /// The box [default: this project's], an operation such as view or merge, then options for gh
        #[arg(value_name = "[BOX] [OP] [GH OPTION]", allow_hyphen_values = true)]
        words: Vec<String>,
    },
    /// What a plain `git fetch` of a box's remote runs.
    #[command(hide = true)]
    UploadPack { name: String, mirror: OsString },
}

fn sandbox(client: &Client, name: Option<&String>) -> Result<Sandbox> {
    WhichBox { name: name.cloned() }.find(client)
}

/// Says so if the commits are only those that had landed when the link was lost.
fn fetched(sandbox: &Sandbox) -> Result<boxlink::Git<'_>> {
    let (git, info) = (sandbox.git()?, sandbox.info()?);
    if info.state != boxlink::BoxState::Running {
        output::remark(format_args!(
            "box {} is {}, so it may have later commits than these",
            info.name, info.state
        ));
    }
    remark_if_elsewhere(&git);
    Ok(git)
}

fn remark_if_elsewhere(git: &boxlink::Git<'_>) {
    let top = &git.checkout().top;
    if !std::env::current_dir().is_ok_and(|here| here.starts_with(top)) {
        output::remark(format_args!("this acts on the box's own project, {}", top.display()));
    }
}

impl Git {
    pub fn run(self, client: &Client) -> Status {
        let exit = match self {
            Self::Land { which, branch, force } => {
                return output::line(fetched(&which.find(client)?)?.land(branch.as_deref(), force)?)
                    .map(|()| 0);
            }
            Self::Merge { which, commit, options } => {
                let sandbox = which.find(client)?;
                let name = sandbox.info()?.name;
                let message = |given: Option<_>| {
                    Uncommitted::Commit(given.unwrap_or_else(|| format!("Work of box {name}")))
                };
                let git = sandbox.git_without_starting()?;
                remark_if_elsewhere(&git);
                let Merged { exit, left, squashed, work } =
                    git.merge(&commit.map_or(Uncommitted::Leave, message), &options)?;
                if squashed && exit.success() {
                    output::remark(
                        "the box's commits also hold work of yours, or some that was squashed before, so only the rest was taken, as one commit",
                    );
                } else if squashed {
                    output::remark("resolve that and commit, or go back with `git reset --merge`");
                }
                super::diff::remark_on(&work, &name);
                if let Some(first) = left.first().filter(|_| exit.success()) {
                    let more =
                        if left.len() > 1 { format!(" and {} more", left.len() - 1) } else { String::new() };
                    output::remark(format_args!(
                        "box {name} has not committed {first}{more}; --commit merges that too"
                    ));
                }
                exit
            }
            Self::Push { which, force } => fetched(&which.find(client)?)?.push(force)?,
            Self::Checkout { which, branch } => fetched(&which.find(client)?)?.switch(&branch)?,
            Self::Pull { words } => {
                let is_box = |word: &&String| words.len() == 2 || client.sandbox(word).info().is_ok();
                let name = words.first().filter(is_box);
                sandbox(client, name)?
                    .git()?
                    .pull(words.get(usize::from(name.is_some())).map(String::as_str))?
            }
            Self::Pr { words } => {
                let mut rest = words.as_slice();
                let mut take = |wanted: fn(&str) -> bool| {
                    rest.first().filter(|word| wanted(word)).inspect(|_| rest = &rest[1..])
                };
                let name = take(|word| !word.starts_with('-') && !OPERATIONS.contains(&word));
                let operation = take(|word| !word.starts_with('-')).map_or("create", String::as_str);
                fetched(&sandbox(client, name)?)?.pull_request(operation, rest)?
            }
            Self::UploadPack { name, mirror } => {
                let sandbox = client.sandbox(&name);
                match sandbox.info() {
                    Ok(_) => drop(sandbox.git_without_starting()?),
                    // As when the daemon is of the release before an upgrade.
                    Err(error) => {
                        output::remark(format_args!("box {name} may have later commits than these: {error}"))
                    }
                }
                let failed = std::process::Command::new("git").arg("upload-pack").arg(mirror).exec();
                return Err(Error::cannot("run git")(failed));
            }
        };
        Ok(exit.code())
    }
}
