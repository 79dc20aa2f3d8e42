//! Keeps packs from piling up. Each landing adds one to the mirror and one to the project, and git opens them all.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use boxlink_protocol::os;

use crate::daemon::workspace::git::{Git, feed};

const MAX_PACKS: usize = 24;

/// Pruning gives a box room to land again, and what it has landed stays in the project. So it is not done often.
const PRUNE_EVERY: Duration = Duration::from_secs(24 * 3600);

/// In a mirror: as old as its last pruning.
const PRUNED: &str = "pruned";

/// The indexes of the packs that git may rewrite.
fn indexes(git: &Git) -> Vec<PathBuf> {
    let files = fs::read_dir(git.folder().join("objects/pack"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|file| file.path());
    let is_free =
        |index: &PathBuf| ["keep", "promisor"].iter().all(|mark| !index.with_extension(mark).exists());
    files.filter(|path| path.extension().is_some_and(|end| end == "idx")).filter(is_free).collect()
}

/// Joins the small packs of the user's repository. git keeps every object, and leaves the large packs alone.
pub fn tidy_project(project: &Git) -> io::Result<()> {
    if indexes(project).len() <= MAX_PACKS {
        return Ok(());
    }
    project.bytes(&["repack", "-q", "-d", "-l", "-n", "--geometric=2", "--no-write-bitmap-index"]).map(drop)
}

/// Joins the mirror's small packs, and now and then drops what none of its refs leads to. Says whether it did that.
///
/// `git repack` would also drop what the project has, and the mirror would break when the user's git dropped it too.
pub fn tidy_mirror(mirror: &Git, given: Option<&str>) -> io::Result<bool> {
    let (marker, mut packs) = (mirror.folder().join(PRUNED), indexes(mirror));
    let age = os::if_present(fs::metadata(&marker))?
        .map(|meta| meta.modified())
        .transpose()?
        .map(|time| time.elapsed());
    let is_due = age.as_ref().is_some_and(|age| age.as_ref().is_ok_and(|age| *age > PRUNE_EVERY));
    if is_due || age.is_none() {
        fs::write(marker, "")?;
    }
    if !is_due && packs.len() <= MAX_PACKS {
        return Ok(false);
    }
    let size = |index: &PathBuf| fs::metadata(index.with_extension("pack")).map_or(0, |meta| meta.len());
    packs.sort_by_cached_key(size);
    if !is_due {
        packs.truncate(MAX_PACKS * 3 / 4);
    }
    let mut objects = Vec::new();
    for index in &packs {
        let listed = feed(mirror.command(&["show-index"]), &fs::read(index)?, &[0])?;
        objects.extend(
            String::from_utf8_lossy(&listed)
                .lines()
                .filter_map(|line| line.split(' ').nth(1))
                .map(String::from),
        );
    }
    if is_due {
        let since = given.map(|given| format!("^{given}"));
        let words =
            ["rev-list", "--objects", "--no-object-names", "--all"].into_iter().chain(since.as_deref());
        let reachable = mirror.text(&words.collect::<Vec<_>>())?;
        let reachable: HashSet<_> = reachable.lines().collect();
        objects.retain(|id| reachable.contains(id.as_str()));
    }
    let list: String = objects.iter().flat_map(|id| [id, "\n"]).collect();
    let join = mirror.command(&[
        "pack-objects",
        "--quiet",
        "--non-empty",
        "--delta-base-offset",
        "objects/pack/pack",
    ]);
    let joined = String::from_utf8_lossy(&feed(join, list.as_bytes(), &[0])?).into_owned();
    let is_new = |index: &&PathBuf| joined.lines().any(|name| index.ends_with(format!("pack-{name}.idx")));
    for index in packs.iter().filter(|index| !is_new(index)) {
        for part in ["idx", "rev", "pack"] {
            os::if_present(fs::remove_file(index.with_extension(part)))?;
        }
    }
    Ok(is_due)
}
