//! Files that a git filter protects, as git-crypt's does: plain in the working tree, and encrypted when committed.
//!
//! A box has no such filter, so it would commit what it was given. It is given the committed form.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{fs, io};

use boxlink_protocol::os::{self, OsBytes};

use super::git::{Git, feed, setting};

/// Filters that only make files smaller or tidier. Any other may be there to keep something out of commits.
const HARMLESS: [&str; 9] =
    ["annex", "dropoutput", "fat", "jupyter", "jupytext", "lfs", "media", "nb", "strip-notebook"];

/// The clean filter of a box, in its git folder. It lets through only what git has already.
///
/// A filter that fails stops `git status` too, so a tracked file counts as unchanged instead.
const SCRIPT_NAME: &str = "boxlink-filter";
const SCRIPT: &str = r#"given=$(mktemp) || exit
trap 'rm -f "$given"' EXIT
cat >"$given"
git cat-file blob "$(git hash-object --no-filters "$given")" 2>/dev/null && exit
echo "boxlink: $1 is protected by a git filter that only the host has, so no change to it is committed here" >&2
git cat-file blob ":0:$1" 2>/dev/null
"#;

/// Words in the names of filters that encrypt.
const ENCRYPTING: [&str; 7] = ["agebox", "cipher", "crypt", "gpg", "secret", "sops", "vault"];

/// The names of a repository's protecting filters.
pub struct Filters {
    names: BTreeSet<String>,
    /// One that leaves secrets in the working tree.
    pub decrypting: Option<String>,
}

impl Filters {
    pub fn of(git: &Git) -> Self {
        let configured = git.config(&["--get-regexp", r"^filter\..*\.(clean|process)$"]);
        let names =
            configured.iter().filter_map(|(key, _)| Some(key.strip_prefix("filter.")?.rsplit_once('.')?.0));
        // A project that has not been unlocked has no such setting, and its new files need the same care.
        let attributes = os::read_text(git.folder().join(".gitattributes")).unwrap_or_default();
        let named = attributes.split_whitespace().filter_map(|word| word.strip_prefix("filter="));
        // A box may have written those, and the name goes on git's command line.
        let is_plain =
            |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let decrypting =
            names.clone().find(|name| ENCRYPTING.iter().any(|word| name.contains(word))).map(Into::into);
        let all = names.chain(named.filter(is_plain).filter(|name| name.contains("crypt")));
        let protecting = all.filter(|name| !HARMLESS.iter().any(|start| name.starts_with(start)));
        Self { names: protecting.map(Into::into).collect(), decrypting }
    }

    /// Keeps a box's git, whose folder is `at`, from committing new content in their files.
    pub fn block_in(&self, at: &Path, settings: &mut String) -> io::Result<()> {
        // git quotes `%f`.
        let clean = format!("sh \"$(git rev-parse --git-common-dir)/{SCRIPT_NAME}\" %f");
        for name in &self.names {
            for (key, value) in [("clean", clean.as_str()), ("smudge", "cat"), ("required", "true")] {
                setting(settings, &format!("filter.{name}.{key}"), value);
            }
            fs::create_dir_all(at).and_then(|()| fs::write(at.join(SCRIPT_NAME), SCRIPT))?;
        }
        Ok(())
    }

    /// Those of `paths` that they protect.
    pub fn protected<'a>(
        &self,
        git: &Git,
        paths: impl Iterator<Item = &'a [u8]>,
    ) -> io::Result<Vec<Vec<u8>>> {
        if self.names.is_empty() {
            return Ok(Vec::new());
        }
        let asked: Vec<u8> = paths.flat_map(|path| [path, b"\0"]).flatten().copied().collect();
        let mut protected = BTreeSet::new();
        // The box may have changed the working tree's attributes, and the user may not have staged theirs.
        for source in [&["--cached"][..], &[]] {
            let check = git.command(&[&["check-attr", "-z", "--stdin"], source, &["filter"]].concat());
            let answer = feed(check, &asked, &[0])?;
            let words: Vec<_> = answer.split(|&byte| byte == 0).collect();
            let found = words
                .chunks_exact(3)
                .filter(|entry| self.names.contains(&*String::from_utf8_lossy(entry[2])));
            protected.extend(found.map(|entry| entry[0].to_vec()));
        }
        Ok(protected.into_iter().collect())
    }

    /// Writes tracked files below `folder` as they are staged, without these filters.
    pub fn write_committed(&self, git: &Git, paths: &[Vec<u8>], folder: &Path) -> io::Result<()> {
        let off = |name| {
            ["smudge=", "clean=", "process=", "required=false"].map(|key| format!("filter.{name}.{key}"))
        };
        let (settings, prefix): (Vec<_>, _) =
            (self.names.iter().flat_map(off).collect(), format!("--prefix={}/", folder.display()));
        let words = settings.iter().flat_map(|setting| ["-c", setting]).chain([
            "checkout-index",
            "-f",
            "-z",
            "--stdin",
            &prefix,
        ]);
        match paths {
            [] => Ok(()),
            _ => feed(git.command(&words.collect::<Vec<_>>()), &paths.join(&0), &[0]).map(drop),
        }
    }
}

/// Those of `paths` that a filter of the project's, or of the submodule that they are in, protects.
pub fn protected_in_project(top: &Git, paths: &[OsBytes]) -> io::Result<Vec<OsBytes>> {
    let folders: BTreeSet<_> = paths.iter().flat_map(|path| path.as_path().ancestors().skip(1)).collect();
    let is_repository = |folder: &&Path| {
        let name = folder.as_os_str().as_encoded_bytes();
        name.is_empty() || (top.folder().join(folder).join(".git").is_file() && !name.starts_with(b"/"))
    };
    let mut by_repository: BTreeMap<_, Vec<&[u8]>> =
        folders.into_iter().filter(is_repository).map(|folder| (folder, Vec::new())).collect();
    for path in paths.iter().map(OsBytes::as_path) {
        let Some(folder) = path.ancestors().skip(1).find(|folder| by_repository.contains_key(folder)) else {
            continue;
        };
        let below = path.strip_prefix(folder).unwrap_or(path).as_os_str().as_encoded_bytes();
        by_repository.entry(folder).or_default().push(below);
    }
    let mut protected = Vec::new();
    for (folder, paths) in by_repository {
        let git = top.at(top.folder().join(folder));
        let found = Filters::of(&git).protected(&git, paths.into_iter())?;
        protected.extend(found.into_iter().map(|path| OsBytes::from(folder.join(OsBytes(path).as_path()))));
    }
    Ok(protected)
}
