//! Builds the git folder that a box starts with, from only what the box is meant to have.
//!
//! It is written from scratch, so hooks, stashes, other branches and the host's settings cannot come along.

use std::path::Path;
use std::{fs, io};

use boxlink::public_url;
use boxlink_protocol::git::quoted;
use boxlink_protocol::os;
use boxlink_protocol::sync::IndexEntry;

use super::filters::Filters;
use super::git::{Git, feed, setting};
use super::project;

/// Marks the commits that the host gave, which therefore are not the box's work.
pub const SENT: &str = "refs/boxlink/sent";

/// The settings that say who commits, and how files are to be compared with what is committed.
const KEPT_SETTINGS: &str = r"^(user\.(name|email)|core\.(autocrlf|eol|excludesfile)|filter\.lfs\.(clean|smudge|process)|submodule\..*\.(url|active)|remote\..*\.(promisor|partialclonefilter|gh-resolved)|remote\.pushdefault)$";

/// How many remote branches are looked at for the tags that belong to them.
const MAX_TAG_TIPS: usize = 200;

/// What is read of a repository once, and used for more than one new one.
pub struct Source {
    git: Git,
    pub head: Option<String>,
    objects: String,
    shallow: Option<Vec<u8>>,
    exclude: Vec<u8>,
    hash: String,
}

impl Source {
    pub fn read(git: Git) -> io::Result<Self> {
        let facts = git.text(&[
            "rev-parse",
            "--git-path",
            "objects",
            "--git-path",
            "shallow",
            "--git-path",
            "info/exclude",
            "--show-object-format",
        ])?;
        let [objects, shallow, exclude, hash] = facts.lines().collect::<Vec<_>>()[..] else {
            return Err(io::Error::other("git is too old"));
        };
        let read = |path| os::if_present(fs::read(git.folder().join(path)));
        Ok(Self {
            head: git.commit("HEAD")?,
            objects: quoted(&git.folder().join(objects).canonicalize()?.to_string_lossy()),
            shallow: read(shallow)?,
            exclude: os::without_bom(&read(exclude)?.unwrap_or_default()).into(),
            hash: hash.into(),
            git,
        })
    }

    /// An empty repository whose `HEAD` is `branch`, or with none is detached.
    fn skeleton(&self, at: &Path, branch: Option<&str>, settings: &str, refs: &str) -> io::Result<()> {
        ["objects/pack", "objects/info", "refs/heads", "refs/tags", "info"]
            .iter()
            .try_for_each(|folder| fs::create_dir_all(at.join(folder)))?;
        let format = if self.hash == "sha1" {
            "0".into()
        } else {
            format!("1\n[extensions]\n\tobjectformat = {}", self.hash)
        };
        fs::write(at.join("config"), format!("[core]\n\trepositoryformatversion = {format}\n{settings}"))?;
        let head = branch.map(|branch| format!("ref: refs/heads/{branch}")).or(self.head.clone());
        fs::write(at.join("HEAD"), head.unwrap_or("ref: refs/heads/main".into()) + "\n")?;
        let own =
            self.head.as_ref().zip(branch).map(|(head, branch)| format!("{head} refs/heads/{branch}\n"));
        fs::write(at.join("packed-refs"), own.unwrap_or_default() + refs)?;
        self.shallow.as_ref().map_or(Ok(()), |shallow| fs::write(at.join("shallow"), shallow))
    }

    /// A bare repository that borrows the project's objects, to check a box's commits in.
    pub fn make_mirror(&self, at: &Path, branch: &str) -> io::Result<()> {
        // Otherwise a fetch would tell the box the ids of all the host's branches.
        self.skeleton(at, Some(branch), "[core]\n\tbare = true\n\talternateRefsCommand = true\n", "")?;
        fs::write(at.join("objects/info/alternates"), format!("{}\n", self.objects))
    }

    /// A repository with the history of `HEAD` and of the remotes, and with what is staged.
    pub fn make_private(
        &self,
        at: &Path,
        branch: Option<&str>,
        index: &[IndexEntry],
        filters: &Filters,
    ) -> io::Result<()> {
        let (mut settings, mut exclude) =
            (String::from("[core]\n\tbare = false\n\tlogallrefupdates = true\n"), self.exclude.clone());
        let remotes = project::remotes(&self.git)?;
        for (name, urls) in &remotes {
            setting(&mut settings, &format!("remote.{name}.url"), &urls.fetch);
            if urls.push != urls.fetch {
                setting(&mut settings, &format!("remote.{name}.pushurl"), &urls.push);
            }
            setting(
                &mut settings,
                &format!("remote.{name}.fetch"),
                &format!("+refs/heads/*:refs/remotes/{name}/*"),
            );
        }
        let kept = self.git.ask(&["config", "--null", "--get-regexp", KEPT_SETTINGS])?.unwrap_or_default();
        for (key, value) in kept
            .split('\0')
            .filter_map(|entry| entry.split_once('\n'))
            .filter(|(key, _)| *key != "core.excludesfile")
        {
            setting(
                &mut settings,
                key,
                &if key.ends_with(".url") { public_url(value) } else { value.into() },
            );
        }
        filters.block_in(at, &mut settings)?;
        // The user's own rules come first, since the project's override them.
        exclude.splice(..0, self.personal_ignores().into_iter().chain(*b"\n"));

        let refs = self.refs(remotes.keys())?;
        self.skeleton(at, branch, &settings, &refs)?;
        fs::write(at.join("info/exclude"), exclude)?;
        self.pack(at, &refs, index, kept.contains(".promisor\n"))?;
        self.write_index(at, index)
    }

    fn personal_ignores(&self) -> Vec<u8> {
        let chosen = self.git.maybe(&["config", "--type=path", "core.excludesfile"]).map(Into::into);
        chosen
            .or_else(|| Some(self.git.config_folder()?.join("git/ignore")))
            .and_then(|file| fs::read(file).ok())
            .unwrap_or_default()
    }

    /// The remotes' branches and the tags that are part of what is sent, as lines of `packed-refs`.
    fn refs<'a>(&self, remotes: impl Iterator<Item = &'a String>) -> io::Result<String> {
        let list = |words: Vec<String>| {
            let words = ["for-each-ref", "--format=%(objectname) %(refname)"]
                .into_iter()
                .chain(words.iter().map(String::as_str));
            Ok::<_, io::Error>(
                String::from_utf8_lossy(&self.git.bytes(&words.collect::<Vec<_>>())?).into_owned(),
            )
        };
        let mut refs = self.head.iter().map(|head| format!("{head} {SENT}\n")).collect::<String>();
        refs += &list(remotes.map(|name| format!("refs/remotes/{name}/")).chain([SENT.into()]).collect())?
            .split_inclusive('\n')
            .filter(|line| !line.trim_end().ends_with(SENT))
            .collect::<String>();
        let tips = refs
            .lines()
            .take(MAX_TAG_TIPS)
            .filter_map(|line| Some(format!("--merged={}", line.split_once(' ')?.0)));
        let tags =
            if refs.is_empty() { String::new() } else { list(tips.chain(["refs/tags/".into()]).collect())? };
        Ok(refs + &tags)
    }

    /// Runs in the new repository, because git can write a pack only on its own file system.
    fn pack(&self, at: &Path, refs: &str, index: &[IndexEntry], is_partial: bool) -> io::Result<()> {
        let tips = refs.lines().filter_map(|line| line.split(' ').next()).map(str::as_bytes);
        let staged = index
            .iter()
            .filter(|entry| !entry.is_submodule())
            .filter_map(|entry| entry.info.split(|&byte| byte == b' ').nth(1));
        let wanted: Vec<u8> = tips.chain(staged).flat_map(|id| [id, b"\n"]).flatten().copied().collect();
        let mut pack = self.git.at(at).command(&[
            "pack-objects",
            "--quiet",
            "--revs",
            "--delta-base-offset",
            "objects/pack/pack",
        ]);
        pack.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", &self.objects)
            .args(is_partial.then_some("--missing=allow-any"));
        let names = feed(pack, &wanted, &[0])?;
        let partial = String::from_utf8_lossy(&names);
        partial
            .lines()
            .filter(|_| is_partial)
            .try_for_each(|name| fs::write(at.join(format!("objects/pack/pack-{name}.promisor")), ""))
    }

    fn write_index(&self, at: &Path, index: &[IndexEntry]) -> io::Result<()> {
        let update = |words: &[&str], input: Vec<u8>| {
            feed(self.git.at(at).command(&[&["update-index", "-z"], words].concat()), &input, &[0])
        };
        update(
            &["--index-info"],
            index
                .iter()
                .flat_map(|entry| [entry.info.as_slice(), b"\t", &entry.path, b"\0"].concat())
                .collect(),
        )?;
        let skipped: Vec<_> = index
            .iter()
            .filter(|entry| entry.skip_worktree)
            .flat_map(|entry| [&entry.path, b"\0".as_slice()].concat())
            .collect();
        if skipped.is_empty() { Ok(()) } else { update(&["--skip-worktree", "--stdin"], skipped).map(drop) }
    }
}
