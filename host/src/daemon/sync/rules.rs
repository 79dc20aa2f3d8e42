//! Which paths from a box may be written on the host, and which deserve a second look.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use boxlink::Action;
use boxlink_protocol::git::{folded, touches_git};
use boxlink_protocol::os::OsBytes;
use boxlink_protocol::sync::{Listed, Root, is_env_file, is_plain_path};
use nix::errno::Errno;

use crate::daemon::workspace::git::{Git, feed};

/// Ends the name of the other side's version of a file in conflict. Such files are never synced.
pub const CONFLICT_SUFFIX: &str = ".boxlink-conflict";

/// Files and folders, at any depth, that tools on the host run or obey without being asked.
const MAY_RUN: &[&str] = &[
    ".buildkite",
    ".cargo",
    ".circleci",
    ".claude",
    ".codex",
    ".cursor",
    ".devcontainer",
    ".devcontainer.json",
    ".dir-locals.el",
    ".envrc",
    ".exrc",
    ".forgejo",
    ".gitattributes",
    ".gitea",
    ".githooks",
    ".github",
    ".gitignore",
    ".gitlab-ci.yml",
    ".gitmodules",
    ".hooks",
    ".husky",
    ".idea",
    ".lefthook.yml",
    ".mcp.json",
    ".mise.toml",
    ".npmrc",
    ".nvim.lua",
    ".opencode",
    ".pre-commit-config.yaml",
    ".travis.yml",
    ".vscode",
    ".yarnrc.yml",
    ".zed",
    "azure-pipelines.yml",
    "jenkinsfile",
    "lefthook.yml",
    "mise.toml",
    "opencode.json",
];

/// The names that make a folder a git repository, and its settings.
const REPOSITORY_PARTS: [&str; 6] = ["HEAD", "objects", "refs", "commondir", "config", "hooks"];

/// How many of those names a box may offer.
const MAX_REPOSITORY_PARTS: usize = 200_000;

/// How many names a path may have. Judging one takes time in proportion to the square of that.
const MAX_DEPTH: usize = 256;

pub fn is_conflict_copy(path: &[u8]) -> bool {
    path.windows(CONFLICT_SUFFIX.len()).any(|window| window == CONFLICT_SUFFIX.as_bytes())
}

/// `hooks` is the project's `core.hooksPath`.
pub fn may_run(path: &OsBytes, hooks: Option<&str>) -> bool {
    let hooks = hooks.map(|hooks| hooks.trim_start_matches("./")).filter(|hooks| !hooks.is_empty());
    path.0.split(|&byte| byte == b'/').map(folded).any(|name| MAY_RUN.contains(&name.as_str()))
        || hooks.is_some_and(|hooks| path.as_path().starts_with(hooks))
}

/// Each folder on the way to `path`, with a `/` at its end, and the name that follows it.
fn steps(path: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let starts = [0]
        .into_iter()
        .chain(path.iter().enumerate().filter(|(_, byte)| **byte == b'/').map(|(index, _)| index + 1));
    starts.map(|start| (&path[..start], path[start..].split(|&byte| byte == b'/').next().unwrap_or_default()))
}

/// Answers about folders. Paths come in order, so only the latest are worth their memory.
#[derive(Default)]
struct Recent<'a, T>(HashMap<&'a [u8], T>);

impl<'a, T: Copy> Recent<'a, T> {
    fn answer(&mut self, folder: &'a [u8], find: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        if let Some(known) = self.0.get(folder) {
            return Ok(*known);
        } else if self.0.len() > 4 * MAX_DEPTH {
            self.0.clear();
        }
        find().inspect(|found| _ = self.0.insert(folder, *found))
    }
}

fn exists(root: &mut Root, folder: &[u8], name: &str) -> io::Result<bool> {
    // Nothing can be written in a folder that cannot be looked into, which is reported then.
    let closed = |error: io::Error| {
        if error.kind() == io::ErrorKind::PermissionDenied { Ok(false) } else { Err(error) }
    };
    root.has(&[folder, name.as_bytes()].concat()).or_else(closed)
}

/// Knows the folders that would be taken for a repository, with what the host has and what the box offers.
struct Shapes<'a> {
    offered: HashSet<(&'a [u8], &'static str)>,
    judged: Recent<'a, bool>,
}

impl<'a> Shapes<'a> {
    fn new(listed: &'a [Listed]) -> io::Result<Self> {
        let mut offered = HashSet::new();
        let paths = listed.iter().map(|listed| &listed.path.0).filter(|path| is_within_limits(path));
        for (folder, name) in paths.flat_map(|path| steps(path)) {
            offered.extend(repository_part(name).map(|part| (folder, part)));
            if offered.len() > MAX_REPOSITORY_PARTS {
                return Err(io::Error::other(
                    "too many of the box's files are named like parts of a repository",
                ));
            }
        }
        Ok(Self { offered, judged: Recent::default() })
    }

    /// The top of the project holds everything, so there only a repository's own parts count.
    fn is_in_repository(&mut self, path: &'a [u8], host: &mut Root) -> io::Result<bool> {
        for (folder, _) in
            steps(path).filter(|(folder, name)| !folder.is_empty() || repository_part(name).is_some())
        {
            let mut has =
                |part| io::Result::Ok(self.offered.contains(&(folder, part)) || exists(host, folder, part)?);
            let judge = || Ok(has("HEAD")? && (has("commondir")? || (has("objects")? && has("refs")?)));
            if self.judged.answer(folder, judge)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn repository_part(name: &[u8]) -> Option<&'static str> {
    let name = folded(name);
    REPOSITORY_PARTS.into_iter().find(|part| part.eq_ignore_ascii_case(&name))
}

fn is_within_limits(path: &[u8]) -> bool {
    is_plain_path(path) && memchr::memchr_iter(b'/', path).count() < MAX_DEPTH
}

/// Why `path` may never be written on the host, whatever it is part of.
pub fn objection(path: &[u8]) -> Option<&'static str> {
    if !is_plain_path(path) {
        Some("it is not a path inside the project")
    } else if !is_within_limits(path) {
        Some("its folders nest too deep")
    } else {
        touches_git(path).then_some("it is part of a .git")
    }
}

/// What a folder is the top of.
#[derive(Clone, Copy, Default)]
enum Top {
    #[default]
    Nothing,
    Submodule,
    /// A repository that the project knows nothing of. A box may have written it, so git is never run there.
    Stranger,
}

/// Finds the repository that holds each path.
struct Tops<'a> {
    git: &'a Git,
    known: Recent<'a, Top>,
}

impl<'a> Tops<'a> {
    /// The project's top or a submodule's, or `None` in a stranger.
    fn of(&mut self, path: &'a [u8], root: &mut Root) -> io::Result<Option<&'a [u8]>> {
        let mut top = &path[..0];
        for (folder, _) in steps(path).skip(1) {
            let find = || {
                if !exists(root, folder, ".git")? {
                    return Ok(Top::Nothing);
                }
                let name = &folder[top.len()..folder.len() - 1];
                Ok(if below(self.git, top).has_submodule(name)? { Top::Submodule } else { Top::Stranger })
            };
            match self.known.answer(folder, find)? {
                Top::Nothing => {}
                Top::Submodule => top = folder,
                Top::Stranger => return Ok(None),
            }
        }
        Ok(Some(top))
    }
}

fn below(git: &Git, top: &[u8]) -> Git {
    git.at(git.folder().join(OsStr::from_bytes(top)))
}

/// Sorts the keys of `paths` by the top of the repository that holds each path, which is empty or ends in `/`.
pub fn by_repository<K: Copy>(git: &Git, paths: Vec<(K, OsBytes)>) -> io::Result<BTreeMap<OsBytes, Vec<K>>> {
    let (mut root, mut tops) = (Root::open(git.folder())?, Tops { git, known: Recent::default() });
    let mut sorted = BTreeMap::<_, Vec<_>>::new();
    for (key, path) in &paths {
        sorted
            .entry(OsBytes(tops.of(&path.0, &mut root)?.unwrap_or_default().into()))
            .or_default()
            .push(*key);
    }
    Ok(sorted)
}

/// Those of `paths` that the host will not write, each with why.
pub fn screen(
    git: &Git,
    paths: &[OsBytes],
    offered: &[Listed],
    with_env: bool,
) -> io::Result<HashMap<OsBytes, Action>> {
    let (mut root, mut shapes) = (Root::open(git.folder())?, Shapes::new(offered)?);
    let mut tops = Tops { git, known: Recent::default() };
    let (mut verdicts, mut by_repository) = (HashMap::new(), BTreeMap::<&[u8], Vec<u8>>::new());
    for path in paths {
        let verdict = if let Some(objection) = objection(&path.0) {
            Action::Refuse(objection.into())
        } else if shapes.is_in_repository(&path.0, &mut root)? {
            Action::Refuse("its folder would be taken for a git repository".into())
        } else if root.stat(&path.0) == Err(Errno::ELOOP) {
            Action::Refuse("a link stands where one of its folders would".into())
        } else if let Some(top) = tops.of(&path.0, &mut root)? {
            by_repository.entry(top).or_default().extend([b"./", &path.0[top.len()..], b"\0"].concat());
            continue;
        } else {
            Action::Skip("in another repository".into())
        };
        verdicts.insert(path.clone(), verdict);
    }
    for (top, input) in by_repository {
        for path in ignored(&below(git, top), &input, with_env)? {
            verdicts
                .insert(OsBytes([top, &path].concat()), Action::Skip("the host's rules ignore it".into()));
        }
    }
    Ok(verdicts)
}

/// Those paths in `input` that one repository ignores. Each starts with `./` there, so that it is no pattern.
fn ignored(git: &Git, input: &[u8], with_env: bool) -> io::Result<Vec<Vec<u8>>> {
    let check = |input: &[u8]| {
        let mut check = git.command(&["check-ignore", "-z", "--stdin"]);
        // An ignore file that is missing from a partial clone would be fetched, by a command of the repository's choice.
        check.env("GIT_NO_LAZY_FETCH", "1").env("GIT_ALLOW_PROTOCOL", "");
        feed(check, input, &[0, 1])
    };
    let listed = check(input)?;
    let paths = listed.split(|&byte| byte == 0).filter(|path| !path.is_empty());
    // An env file may be ignored itself, but is still not written into a folder that is.
    let env_folder =
        |path| steps(path).last().filter(|_| with_env && is_env_file(path)).map(|(folder, _)| folder);
    let folders: Vec<u8> =
        paths.clone().filter_map(env_folder).flat_map(|folder| [folder, b"\0"].concat()).collect();
    let closed = if folders.is_empty() { Vec::new() } else { check(&folders)? };
    let closed: HashSet<_> = closed.split(|&byte| byte == 0).filter(|folder| *folder != b"./").collect();
    let stays_out = |path: &_| env_folder(*path).is_none_or(|folder| closed.contains(folder));
    Ok(paths.filter(stays_out).map(|path| path[2..].into()).collect())
}
