//! Finds what the host's git would run, or take settings from, in a working tree.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use boxlink_protocol::os::{self, tidied};

use super::git::Git;

/// The settings whose values are commands.
const COMMANDS: &str = r"^(alias\..*|pager\..*|core\.(askpass|editor|fsmonitor|pager|sshcommand)|sequence\.editor|diff\.external|.*\.(clean|cmd|command|difffilter|driver|helper|process|program|smudge|textconv))$";

/// What hook managers read, though their hooks do not name it.
const MANAGERS: [&str; 12] = [
    ".huskyrc",
    ".lefthook",
    ".lefthook-local",
    ".lefthook-local.yml",
    ".lefthook.yaml",
    ".lefthook.yml",
    ".overcommit.yml",
    ".pre-commit-config.yaml",
    "lefthook-local.yml",
    "lefthook.toml",
    "lefthook.yaml",
    "lefthook.yml",
];

const SCRIPT_ENDINGS: [&str; 10] = ["bash", "cjs", "js", "mjs", "pl", "py", "rb", "sh", "yaml", "yml"];

/// The scripts below `folder` that the words of a command name.
fn scripts_in<'a>(text: &'a str, folder: &'a Path) -> impl Iterator<Item = PathBuf> {
    let words = text.split(|letter: char| letter.is_whitespace() || "!\"'`$(){};|&<>=".contains(letter));
    // What follows a variable starts with a slash, and is as a rule below the top.
    let paths =
        words.flat_map(|word| [word, word.trim_start_matches('/')]).map(|word| tidied(&folder.join(word)));
    paths.filter(|path| {
        let has_ending = path.extension().is_some_and(|end| SCRIPT_ENDINGS.iter().any(|known| end == *known));
        path.metadata()
            .is_ok_and(|meta| meta.is_file() && (has_ending || meta.permissions().mode() & 0o111 != 0))
    })
}

/// The files and folders below `top` that git in one of its repositories would run. Those that are missing are made.
pub fn run_from_tree(git: &Git, top: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let (folder, mut found) = (git.folder(), BTreeSet::new());
    let place = |name: &str| {
        Ok::<_, io::Error>(tidied(&folder.join(git.text(&["rev-parse", "--git-path", name])?)))
    };
    let (settings, is_shared) = (place("config")?, |path: &Path| {
        path.strip_prefix(top).is_ok_and(|below| below.iter().all(|name| name != ".git"))
    });
    let mut hook_folders = vec![settings.with_file_name("hooks")];
    // The daemon's own setting, which turns hooks off, comes last.
    for (_, named) in git.config(&["--type=path", "--get-regexp", r"^core\.hookspath$"]) {
        let hooks = tidied(&folder.join(named));
        // husky's hooks run those of the same name in the folder above.
        let above =
            hooks.parent().filter(|above| hooks.ends_with("_") && *above != folder).map(PathBuf::from);
        hook_folders.extend(above.into_iter().chain([hooks]));
    }
    for hooks in hook_folders {
        if is_shared(&hooks) {
            fs::create_dir_all(&hooks)?;
        }
        for hook in fs::read_dir(&hooks).into_iter().flatten().flatten().map(|entry| entry.path()) {
            if hook.is_file() && hook.extension().is_none_or(|end| end != "sample") {
                found.extend(scripts_in(&String::from_utf8_lossy(&fs::read(&hook)?), folder));
                found.extend(MANAGERS.map(|name| folder.join(name)).into_iter().filter(|path| path.exists()));
                found.extend(hook.is_symlink().then(|| hook.canonicalize()).transpose()?);
            }
        }
        found.extend(hooks.canonicalize().ok().into_iter().chain([hooks]));
    }
    for (_, command) in git.config(&["--get-regexp", COMMANDS]) {
        found.extend(scripts_in(&command, folder));
    }
    for (_, named) in git.config(&["--local", "--type=path", "--get-regexp", r"^include(if\..*)?\.path$"]) {
        let included = tidied(&settings.with_file_name(named));
        if is_shared(&included) && !included.exists() {
            included.parent().map(fs::create_dir_all).transpose()?;
            fs::write(&included, "").map_err(os::about(&included))?;
        }
        found.insert(included);
    }
    found.retain(|path| is_shared(path));
    let unsafe_to_share =
        |path: &PathBuf, why| Err(io::Error::other(format!("the host's git runs {}, {why}", path.display())));
    let mut real = BTreeSet::new();
    for path in &found {
        match path.canonicalize()? {
            _ if path == top => return unsafe_to_share(path, "which is the whole tree"),
            same if same == *path => real.insert(same),
            // A link among installed packages is the project's own code, as are the tests that a hook runs.
            _ if !path.is_dir() => continue,
            _ => return unsafe_to_share(path, "and a box could change the link that leads there"),
        };
    }
    Ok(real)
}
