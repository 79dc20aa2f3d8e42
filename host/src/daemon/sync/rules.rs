//! Which paths from a box may be written on the host, and which deserve a second look.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;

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
const REPOSITORY_PARTS: [&str; 6] = ["head", "objects", "refs", "commondir", "config", "hooks"];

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

/// Knows the folders that would be taken for a repository, with what the host has and what the box offers.
pub struct Shapes<'a> {
    offered: HashSet<(&'a [u8], String)>,
    judged: HashMap<Vec<u8>, bool>,
}

impl<'a> Shapes<'a> {
    pub fn new(offered: &'a [Listed]) -> Self {
        let parts = offered
            .iter()
            .flat_map(|listed| steps(&listed.path.0))
            .map(|(folder, name)| (folder, folded(name)));
        Self {
            offered: parts.filter(|(_, name)| REPOSITORY_PARTS.contains(&name.as_str())).collect(),
            judged: HashMap::new(),
        }
    }

    /// The top of the project holds everything, so there only a repository's own parts count.
    pub fn is_in_repository(&mut self, path: &[u8], host: &mut Root) -> bool {
        steps(path)
            .filter(|(folder, name)| !folder.is_empty() || REPOSITORY_PARTS.contains(&folded(name).as_str()))
            .any(|(folder, _)| {
                *self.judged.entry(folder.into()).or_insert_with(|| {
                    let mut has = |name: &str| {
                        self.offered.contains(&(folder, name.to_lowercase()))
                            || host.stat(&[folder, name.as_bytes()].concat()).is_ok()
                    };
                    has("HEAD") && (has("commondir") || (has("objects") && has("refs")))
                })
            })
    }
}

/// Why `path` may never be written on the host, whatever it is part of.
pub fn objection(path: &[u8]) -> Option<&'static str> {
    (!is_plain_path(path))
        .then_some("it is not a path inside the project")
        .or(touches_git(path).then_some("it is part of a .git"))
}

/// Those of `paths` that the host will not write, each with why.
pub fn screen(
    git: &Git,
    paths: &[OsBytes],
    offered: &[Listed],
    with_env: bool,
) -> io::Result<HashMap<OsBytes, Action>> {
    let (mut root, mut shapes, mut verdicts) =
        (Root::open(git.folder())?, Shapes::new(offered), HashMap::new());
    // Each path is judged by the repository that holds it, which may be a submodule.
    let (mut by_repository, mut tops) = (BTreeMap::<&[u8], Vec<u8>>::new(), HashMap::new());
    for path in paths {
        let refusal = objection(&path.0)
            .or_else(|| {
                shapes
                    .is_in_repository(&path.0, &mut root)
                    .then_some("its folder would be taken for a git repository")
            })
            .or_else(|| {
                (root.stat(&path.0) == Err(Errno::ELOOP))
                    .then_some("a link stands where one of its folders would")
            });
        if let Some(refusal) = refusal {
            verdicts.insert(path.clone(), Action::Refuse(refusal.into()));
        } else {
            let mut is_top = |folder| {
                *tops
                    .entry(folder)
                    .or_insert_with(|| root.stat(&[folder, b".git".as_slice()].concat()).is_ok())
            };
            let top = steps(&path.0)
                .map(|(folder, _)| folder)
                .filter(|&folder| is_top(folder))
                .last()
                .unwrap_or_default();
            by_repository.entry(top).or_default().extend([b"./", &path.0[top.len()..], b"\0"].concat());
        }
    }
    for (top, input) in by_repository {
        let git = git.at(git.folder().join(OsBytes(top.into()).as_path()));
        let ignored = |input: &[u8]| feed(git.command(&["check-ignore", "-z", "--stdin"]), input, &[0, 1]);
        let ignored_paths = ignored(&input)?;
        // An env file may be ignored itself, but is still not written into a folder that is.
        let folders = ignored_paths.split(|&byte| byte == 0).filter(|path| with_env && is_env_file(path));
        let folders: Vec<u8> = folders
            .filter_map(|path| steps(path).last())
            .flat_map(|(folder, _)| [folder, b"\0"].concat())
            .collect();
        let closed = if folders.is_empty() { Vec::new() } else { ignored(&folders)? };
        let closed: HashSet<_> = closed.split(|&byte| byte == 0).filter(|folder| *folder != b"./").collect();
        for path in ignored_paths.split(|&byte| byte == 0).filter(|path| !path.is_empty()) {
            if !(with_env
                && is_env_file(path)
                && steps(path).last().is_some_and(|(folder, _)| !closed.contains(folder)))
            {
                verdicts.insert(
                    OsBytes([top, &path[2..]].concat()),
                    Action::Skip("the host's rules ignore it".into()),
                );
            }
        }
    }
    Ok(verdicts)
}
