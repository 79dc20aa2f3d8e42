//! What a source path means: to the sender that finds it, and to the receiver that checks it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::Sources;
use crate::os::OsBytes;

/// The name that `path` gets in a destination folder, or `None` if it stands for its contents.
pub fn root_name(path: &[u8]) -> Option<&[u8]> {
    path.rsplit(|&byte| byte == b'/')
        .find(|name| !name.is_empty())
        .filter(|&name| name != b"." && name != b"..")
}

/// Unlike [`Path::join`] on its own, this never turns an empty path into `base`.
pub fn resolve(base: &OsBytes, path: &[u8]) -> PathBuf {
    if path.is_empty() { PathBuf::new() } else { base.as_path().join(OsStr::from_bytes(path)) }
}

fn pattern(component: &[u8]) -> Option<Pattern> {
    let text = String::from_utf8_lossy(component);
    // A shell reads `**` within a name as `*`, and `[^` as `[!`.
    let plain = || Pattern::new(&text.replace("**", "*").replace("[^", "[!")).ok();
    (text.contains(['*', '?']) || has_range(&text)).then(plain).flatten()
}

/// Whether `name` has brackets with only ranges in them, as `[0-9]` has. A name such as `[id]` is common, and is no pattern.
fn has_range(name: &str) -> bool {
    let are_ranges = |inside: &str| {
        let inside = inside.trim_start_matches(['!', '^']).as_bytes();
        !inside.is_empty() && inside.chunks(3).all(|range| matches!(range, [low, b'-', high] if low < high))
    };
    name.split('[').skip(1).filter_map(|rest| rest.split_once(']')).any(|(inside, _)| are_ranges(inside))
}

fn matches(pattern: &Pattern, name: &[u8]) -> bool {
    let like_a_shell = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    pattern.matches_with(&String::from_utf8_lossy(name), like_a_shell)
}

/// The paths that `sources` stands for. As in a shell, a pattern that matches nothing stays as it is.
pub fn expand(sources: &Sources) -> Vec<Vec<u8>> {
    let exists = |path: &[u8]| fs::symlink_metadata(resolve(&sources.base, path)).is_ok();
    let mut all = Vec::new();
    for OsBytes(path) in &sources.paths {
        let mut found =
            if sources.glob && !exists(path) { candidates(&sources.base, path) } else { Vec::new() };
        found.retain(|path| exists(path));
        found.sort_unstable();
        all.extend(if found.is_empty() { vec![path.clone()] } else { found });
    }
    all
}

fn candidates(base: &OsBytes, path: &[u8]) -> Vec<Vec<u8>> {
    let mut found = vec![Vec::new()];
    for part in path.split_inclusive(|&byte| byte == b'/') {
        let (component, slash) = part.split_at(part.strip_suffix(b"/").unwrap_or(part).len());
        let pattern = pattern(component);
        let extend = |prefix: &Vec<u8>| {
            let literal = [prefix, part].concat();
            match &pattern {
                Some(pattern) if fs::symlink_metadata(resolve(base, &literal)).is_err() => {
                    let names = names_in(&resolve(base, &[prefix, b".".as_slice()].concat()));
                    names
                        .filter(|name| matches(pattern, name))
                        .map(|name| [prefix, &name, slash].concat())
                        .collect()
                }
                _ => vec![literal],
            }
        };
        found = found.iter().flat_map(extend).collect();
    }
    found
}

fn names_in(folder: &Path) -> impl Iterator<Item = Vec<u8>> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name().as_bytes().to_vec())
}

/// One source path, as a promise about the roots that may arrive for it.
#[derive(Debug)]
struct Request {
    name: Option<Vec<u8>>,
    pattern: Option<Pattern>,
    /// Whether a pattern anywhere in the path lets it stand for several roots.
    repeats: bool,
    answered: bool,
}

impl Request {
    fn covers(&self, name: Option<&[u8]>) -> bool {
        let by_pattern =
            self.pattern.as_ref().zip(name).is_some_and(|(pattern, name)| matches(pattern, name));
        (self.repeats || !self.answered) && (by_pattern || self.name.as_deref() == name)
    }
}

/// The roots that a receiver will accept.
#[derive(Debug)]
pub struct Wanted(Option<Vec<Request>>);

impl Wanted {
    /// Accepts any root, from a sender that is trusted.
    pub fn anything() -> Self {
        Self(None)
    }

    /// Accepts only what an honest sender could find for `sources`.
    pub fn only(sources: &Sources) -> Self {
        let request = |OsBytes(path): &OsBytes| Request {
            name: root_name(path).map(<[u8]>::to_vec),
            pattern: root_name(path).and_then(pattern).filter(|_| sources.glob),
            repeats: sources.glob && path.split(|&byte| byte == b'/').any(|part| pattern(part).is_some()),
            answered: false,
        };
        Self(Some(sources.paths.iter().map(request).collect()))
    }

    pub(super) fn has_pattern(&self) -> bool {
        self.0.iter().flatten().any(|request| request.repeats)
    }

    /// Whether the sender may say that it has several roots, or that it has one.
    pub(super) fn admits_count(&self, several: bool) -> bool {
        match self.0.as_deref() {
            None => true,
            Some([only]) => only.repeats || !several,
            Some(_) => several,
        }
    }

    /// Whether a root of this name (`None` for contents) may arrive now.
    pub(super) fn admit(&mut self, name: Option<&[u8]>) -> bool {
        let Some(requests) = &mut self.0 else { return true };
        let mut covering: Vec<_> = requests.iter_mut().filter(|request| request.covers(name)).collect();
        // Two plain paths can both stand for contents, and one root answers only one of them.
        let mut plain_answered = false;
        for request in &mut covering {
            request.answered = request.repeats || !plain_answered;
            plain_answered |= !request.repeats;
        }
        !covering.is_empty()
    }

    /// Whether a root has arrived for every path.
    pub(super) fn is_satisfied(&self) -> bool {
        self.0.iter().flatten().all(|request| request.answered)
    }
}
