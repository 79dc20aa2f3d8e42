//! Tells whether anything has been written in the box since it was made.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use boxlink_protocol::message::Failure;
use boxlink_protocol::os::OsBytes;
use walkdir::{DirEntry, WalkDir};

/// In the guest's folder. Its time comes from the same coarse clock as that of any other file.
const MARK: &str = "mark";

pub fn mark(folder: &Path) -> Result<(), Failure> {
    File::create(folder.join(MARK)).map(drop).map_err(Failure::new)
}

/// What cannot be looked into counts as written. A folder holds nothing by itself.
pub fn since_mark(folder: &Path, roots: &[OsBytes], except: &[OsBytes]) -> bool {
    let Ok(mark) = fs::metadata(folder.join(MARK)) else { return true };
    let matters = |entry: &DirEntry| {
        let path = entry.path();
        // Any `git status` rewrites the index. Whatever is staged is in an object too.
        path != folder && !path.ends_with(".git/index") && except.iter().all(|other| other.as_path() != path)
    };
    let is_untouched = |entry: DirEntry| {
        let is_older =
            |meta: fs::Metadata| (meta.ctime(), meta.ctime_nsec()) < (mark.mtime(), mark.mtime_nsec());
        entry.file_type().is_dir() || entry.path().symlink_metadata().is_ok_and(is_older)
    };
    let present = roots.iter().map(OsBytes::as_path).filter(|root| root.exists());
    !present
        .flat_map(|root| WalkDir::new(root).into_iter().filter_entry(matters))
        .all(|entry| entry.is_ok_and(is_untouched))
}
