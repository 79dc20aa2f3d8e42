//! The store of agents' programs, which every box that boxlink runs sees read-only.
//!
//! A box's mounts cannot change while it runs, and an update replaces an agent's files. So each version is
//! linked, or else copied, to a folder of its own here, under the paths that it has on the host.

use std::collections::BTreeSet;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use boxlink::agents::installation::{Installation, Needs, Part, is_system, start_of};
use boxlink::{Agent, Error, Home, Mount, Result};
use boxlink_protocol::message::tools::Digest;
use boxlink_protocol::os::about;

use super::setup::redact;

pub const IN_BOX: &str = "/.boxlink/programs";

/// A version that no box uses stays this long, since a box that is starting may be about to.
const KEPT_UNUSED: Duration = Duration::from_secs(3600);

fn folder(home: &Home) -> io::Result<PathBuf> {
    let folder = home.state().join("programs");
    if !folder.exists() {
        fs::create_dir_all(&folder)?;
        // An image's user need not be the one who owns it.
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755))?;
    }
    Ok(folder)
}

pub fn mount(home: &Home) -> Result<Mount> {
    let source = folder(home).map_err(Error::cannot("make the folder for agents' programs"))?;
    Ok(Mount { path: IN_BOX.into(), source, writable: false })
}

fn below(top: &Path, path: &Path) -> PathBuf {
    top.join(path.strip_prefix("/").unwrap_or(path))
}

/// What of `part` has to be stored. A local box has the host's /usr.
fn portable(part: &Part, is_image: bool) -> Option<&BTreeSet<PathBuf>> {
    match &part.needs {
        Needs::Portable(paths) if is_image || !paths.iter().all(|path| is_system(path)) => Some(paths),
        _ => None,
    }
}

/// Where a box finds `part`.
pub fn path_in_box(part: &Part, stored: Option<&str>, is_image: bool) -> PathBuf {
    let stored = stored.filter(|_| portable(part, is_image).is_some());
    stored.map_or(part.path.clone(), |name| below(&Path::new(IN_BOX).join(name), &part.path))
}

/// The folder in a box that has the interpreter under the name that the program asks for.
pub fn interpreter_folder(stored: &str) -> PathBuf {
    Path::new(IN_BOX).join(stored).join(".bin")
}

/// Returns the name of this version's folder, unless nothing has to be stored. Versions not `in_use` are removed.
pub fn store(
    home: &Home,
    agent: &Agent,
    found: &Installation,
    is_image: bool,
    in_use: &BTreeSet<String>,
) -> Result<Option<String>> {
    let paths: BTreeSet<_> = found.parts().filter_map(|part| portable(part, is_image)).flatten().collect();
    if paths.is_empty() {
        return Ok(None);
    }
    let store = || {
        let telling = paths.iter().flat_map(|path| [path.to_path_buf(), path.join("package.json")]);
        let identity = |path: PathBuf| {
            path.metadata().ok().map(|meta| (path, meta.ino(), meta.len(), meta.modified().ok()))
        };
        let identity: Vec<_> = telling.chain([found.program.path.clone()]).map(identity).collect();
        let (folder, name) = (
            folder(home)?,
            format!("{}.{:.16}", agent.name, Digest::of(format!("{identity:?}")).to_string()),
        );
        if folder.join(&name).exists() {
            return Ok(name);
        }
        let start = start_of(&found.program.path);
        if start.starts_with("#!") && redact::tokens(start.as_bytes(), &[]).is_some() {
            return Err(io::Error::other(
                "it is a script with a key written in it; keep the key in a variable",
            ));
        }
        // Starts of one agent take turns, so that a large one is copied once.
        let turn = fs::File::open(&folder)?;
        turn.lock()?;
        let staged = folder.join(format!("{}.new", agent.name));
        for old in fs::read_dir(&folder)?.flatten() {
            let other = old.file_name().display().to_string();
            let is_old = old.metadata()?.modified()?.elapsed().is_ok_and(|age| age > KEPT_UNUSED);
            if old.path() == staged
                || (is_old && other.starts_with(&format!("{}.", agent.name)) && !in_use.contains(&other))
            {
                fs::remove_dir_all(old.path())?;
            }
        }
        if !folder.join(&name).exists() {
            paths.iter().try_for_each(|path| link_tree(path, &staged, &Path::new(IN_BOX).join(&name)))?;
            if let Some((called, part)) =
                found.interpreter.as_ref().filter(|(called, _)| !called.contains('/'))
            {
                make_folder(&staged.join(".bin"))?;
                symlink(path_in_box(part, Some(&name), is_image), staged.join(".bin").join(called))?;
            }
            fs::rename(staged, folder.join(&name))?;
        }
        io::Result::Ok(name)
    };
    store().map(Some).map_err(Error::cannot(format_args!("give boxes {}", found.program.path.display())))
}

fn make_folder(path: &Path) -> io::Result<()> {
    for missing in path.ancestors().take_while(|above| !above.exists()).collect::<Vec<_>>().into_iter().rev()
    {
        fs::create_dir(missing)?;
        fs::set_permissions(missing, fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
}

/// Puts `path` below `staged`, which a box will see at `in_box`.
fn link_tree(path: &Path, staged: &Path, in_box: &Path) -> io::Result<()> {
    for entry in walkdir::WalkDir::new(path).follow_root_links(false) {
        let entry = entry.map_err(io::Error::other)?;
        let (from, to, kind) = (entry.path(), below(staged, entry.path()), entry.file_type());
        to.parent().map_or(Ok(()), make_folder)?;
        if kind.is_symlink() {
            let target = from.read_link()?;
            symlink(if target.is_absolute() { below(in_box, &target) } else { target }, to)?;
        } else if kind.is_file() {
            fs::hard_link(from, &to).or_else(|_| fs::copy(from, &to).map(drop)).map_err(about(from))?;
        }
    }
    Ok(())
}
