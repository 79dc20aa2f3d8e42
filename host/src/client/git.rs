//! Moves commits between a box, the host and the project's origin, with the host's own git and gh.
//!
//! Where they go comes from the host's record of the box, never from the box.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::Sandbox;
use crate::checkout::public_url;
use crate::rpc::BoxCall;
use crate::{BoxName, Checkout, Error, Exit, Origin, Repository, Result, Workspace};

/// A box's checkout, with all its commits on the host. git and gh print to this process's output.
#[derive(Debug)]
pub struct Git<'a> {
    pub(super) sandbox: &'a Sandbox,
    pub(super) name: BoxName,
    pub(super) checkout: Checkout,
    pub(super) mirror: PathBuf,
}

impl Sandbox {
    /// Fetches any commits that have not landed yet, and starts a stopped box that boxlink runs to do so.
    ///
    /// A box that cannot be reached has only the commits that landed earlier.
    pub fn git(&self) -> Result<Git<'_>> {
        self.fetch(true)
    }

    /// As [`Self::git`], but leaves a stopped box stopped.
    pub fn git_without_starting(&self) -> Result<Git<'_>> {
        self.fetch(false)
    }

    fn fetch(&self, start: bool) -> Result<Git<'_>> {
        let (name, checkout, mirror) = self.call(BoxCall::Fetch { start }, &[])?.receive()?;
        Ok(Git { sandbox: self, name, checkout, mirror })
    }
}

pub(super) fn exit_of(status: std::process::ExitStatus) -> Exit {
    Exit::Code(status.code().and_then(|code| code.try_into().ok()).unwrap_or(1))
}

impl Git<'_> {
    /// The host's record of the checkout.
    pub fn checkout(&self) -> &Checkout {
        &self.checkout
    }

    /// A bare repository with the box's branches as the host has checked them.
    pub fn mirror(&self) -> &std::path::Path {
        &self.mirror
    }

    /// Points a local branch, by default of the same name, at the box's, and says what was done.
    pub fn land(&self, branch: Option<&str>, force: bool) -> Result<String> {
        self.check_branch()?;
        self.sandbox.call(BoxCall::Land { branch: branch.map(Into::into), force }, &[])?.receive()
    }

    /// Fails if the box has gone on from its branch on another, whose commits would be left behind.
    fn check_branch(&self) -> Result<()> {
        let (name, own) = (&self.name, &self.checkout.branch);
        if self.sandbox.info()?.state != crate::BoxState::Running {
            return Ok(());
        }
        let said = self
            .sandbox
            .command("git")
            .args(["branch", "--show-current"])
            .timeout(Duration::from_secs(5))
            .output();
        let current =
            said.map(|said| String::from_utf8_lossy(&said.stdout).trim().to_owned()).unwrap_or_default();
        let tips = [own, &current]
            .map(|branch| self.valid(branch).ok().and_then(|()| self.commit(&name.tracking_ref(branch))));
        match tips {
            [Some(ours), Some(theirs)]
                if ours != theirs && self.ask(&["merge-base", "--is-ancestor", &ours, &theirs]).is_some() =>
            {
                Err(Error::failed(format_args!(
                    "box {name} has gone on from {own} on its branch {current}; `boxlink git checkout {name} {current}` makes that the one to land and push"
                )))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        if self.checkout.mode == Workspace::Mount {
            // The box can write to the working tree, where the project may keep its hooks.
            command
                .current_dir(&self.checkout.git_dir)
                .env("GIT_CONFIG_PARAMETERS", "'core.hooksPath=/dev/null'");
        } else {
            command.current_dir(&self.checkout.top);
        }
        command.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE");
        command
    }

    pub(super) fn ask(&self, words: &[&str]) -> Option<String> {
        let output = self.program("git").args(words).stderr(Stdio::null()).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
    }

    pub(super) fn run(
        &self,
        program: &str,
        words: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<Exit> {
        let status = self
            .program(program)
            .args(words)
            .status()
            .map_err(Error::cannot(format_args!("run {program}")))?;
        Ok(exit_of(status))
    }

    pub(super) fn commit(&self, reference: &str) -> Option<String> {
        self.ask(&["rev-parse", "--quiet", "--verify", &format!("{reference}^{{commit}}")])
    }

    fn origin(&self) -> Result<&Origin> {
        self.checkout
            .origin
            .as_ref()
            .ok_or_else(|| Error::failed("the project had no remote when the box was made"))
    }

    /// The remote's name brings its settings and secrets along, as long as it still leads to the pinned place.
    fn destination(&self) -> Result<&str> {
        let origin = self.origin()?;
        let now = self.ask(&["remote", "get-url", "--push", "--all", "--", &origin.name]);
        Ok(if now.is_some_and(|url| public_url(&url) == origin.url) { &origin.name } else { &origin.url })
    }

    fn valid(&self, branch: &str) -> Result<()> {
        let valid = !branch.starts_with('-')
            && self.ask(&["check-ref-format", &format!("refs/heads/{branch}")]).is_some();
        if valid { Ok(()) } else { Err(Error::usage(format_args!("{branch:?} cannot name a branch"))) }
    }

    /// Pushes the box's branch to the origin, under the same name. `force` is git's `--force-with-lease`.
    pub fn push(&self, force: bool) -> Result<Exit> {
        self.check_branch()?;
        let branch = &self.checkout.branch;
        let commit = self.commit(&self.name.tracking_ref(branch));
        let commit =
            commit.ok_or_else(|| Error::failed(format_args!("the box has no commit on {branch}")))?;
        // LFS's hook may not be installed, and with a shared tree no hook runs.
        if self.mirror.join("lfs").exists() {
            let sent = self.run("git", ["lfs", "push", "--", self.destination()?, &commit])?;
            if !sent.success() {
                return Ok(sent);
            }
        }
        let refspec = format!("{commit}:refs/heads/{branch}");
        let lease = force.then_some("--force-with-lease");
        let words = ["push", "--no-follow-tags", "--recurse-submodules=no"].into_iter().chain(lease);
        self.run("git", words.chain(["--", self.destination()?, &refspec]))
    }

    /// Fetches a branch of the origin, and gives the box its ref for it.
    fn bring(&self, branch: &str) -> Result<String> {
        let tracking = format!("refs/remotes/{}/{branch}", self.origin()?.name);
        let refspec = format!("+refs/heads/{branch}:{tracking}");
        let fetched = self.run(
            "git",
            ["fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--", self.destination()?, &refspec],
        )?;
        let commit = self.commit(&tracking).filter(|_| fetched.success());
        self.offer(
            commit.ok_or_else(|| Error::failed(format_args!("cannot fetch {branch} from the origin")))?,
            tracking,
        )
    }

    fn is_published(&self, branch: &str) -> bool {
        let listed =
            |origin| self.ask(&["ls-remote", "--exit-code", "--", origin, &format!("refs/heads/{branch}")]);
        self.destination().ok().and_then(listed).is_some()
    }

    fn offer(&self, commit: String, reference: String) -> Result<String> {
        self.sandbox
            .call(BoxCall::Offer { commit, reference: reference.clone() }, &[])?
            .receive::<()>()
            .map(|()| reference)
    }

    /// Merges a branch of the origin in the box: by default the box's own if it is there, else the one it came from.
    pub fn pull(&self, branch: Option<&str>) -> Result<Exit> {
        let own = self.checkout.branch.as_str();
        let published = || self.is_published(own).then_some(own);
        let branch = branch.or_else(published).or(self.origin()?.base.as_deref());
        let branch = branch.ok_or_else(|| Error::usage("name the branch to pull"))?;
        self.valid(branch)?;
        self.sandbox.command("git").args(["merge", "--no-edit", &self.bring(branch)?]).status()
    }

    /// Puts the box on a branch of the host, or else of the origin, or else of its own. Commits that the box has on it are kept.
    pub fn switch(&self, branch: &str) -> Result<Exit> {
        self.valid(branch)?;
        let local = format!("refs/heads/{branch}");
        let start = match self.commit(&local) {
            Some(commit) => self.offer(commit, format!("refs/boxlink/heads/{branch}"))?,
            None if self.commit(&self.name.tracking_ref(branch)).is_some() && !self.is_published(branch) => {
                local.clone()
            }
            None if self.checkout.origin.is_none() => {
                return Err(Error::failed(format_args!("the project has no branch {branch}")));
            }
            None => self.bring(branch)?,
        };
        let git = |words: &[&str]| self.sandbox.command("git").args(words);
        let exists = git(&["show-ref", "--verify", "--quiet", &local]).status()?.success();
        let exit =
            if exists { git(&["switch", branch]) } else { git(&["switch", "--create", branch, &start]) }
                .status()?;
        if !exit.success() {
            return Ok(exit);
        }
        let listed = self
            .destination()
            .ok()
            .and_then(|origin| self.ask(&["ls-remote", "--symref", "--", origin, "HEAD"]));
        let default = listed.as_ref().and_then(|listed| listed.strip_prefix("ref: ")?.split('\t').next());
        let may_advance = default.is_some_and(|default| default != local);
        self.sandbox.call(BoxCall::SetBranch { branch: branch.into(), may_advance }, &[])?.receive::<()>()?;
        git(&["merge", "--quiet", "--ff-only", &start]).status()
    }

    /// Runs `gh pr OPERATION` on the pull request of the box's branch. `create` pushes first.
    pub fn pull_request(&self, operation: &str, arguments: &[String]) -> Result<Exit> {
        let (origin, branch) = (self.origin()?, self.checkout.branch.as_str());
        let repository = (origin.repository.clone())
            .or_else(|| Repository::of_url(&origin.url))
            .ok_or_else(|| Error::failed(format_args!("{} is not on a forge", origin.url)))?;
        let mut words = vec!["pr".into(), operation.into(), format!("--repo={repository}")];
        match operation {
            "create" => {
                let pushed = self.push(false)?;
                if !pushed.success() {
                    return Ok(pushed);
                }
                words.push(format!("--head={branch}"));
                // gh would read these from a local branch, which the box's is not. The user's own come later, and win.
                let log = |format| {
                    self.ask(&["log", "-1", format, &self.name.tracking_ref(branch), "--"])
                        .unwrap_or_default()
                };
                words.extend([
                    format!("--title={}", log("--format=%s")),
                    format!("--body={}", log("--format=%b")),
                ]);
            }
            "list" | "status" | "checkout" => {
                return Err(Error::usage(format_args!("`gh pr {operation}` is not about the box's branch")));
            }
            _ => words.push(branch.into()),
        }
        self.run("gh", words.iter().chain(arguments))
    }
}
