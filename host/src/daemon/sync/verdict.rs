//! Decides what a sync does about one file. It reads nothing itself.
//!
//! The version last exchanged is only the usual base. Either side may since have merged the other's commits, or thrown
//! away what it was given, and git's history on both sides tells which.

use std::collections::HashMap;

use boxlink::Direction;
use boxlink_protocol::sync::Version;

use super::state::{Agreed, Origin};
use crate::daemon::workspace::objects::Entry;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// The destination has it already.
    Same,
    /// Whatever the destination has, the source has nothing new.
    Unchanged,
    Take,
    /// Take it, though it holds work of the destination's too, which stays the destination's to give up.
    Extend {
        /// Whether some of that work is replaced, and must be saved first.
        replaces_some: bool,
    },
    Conflict,
}

const EXTEND: Verdict = Verdict::Extend { replaces_some: false };

/// One file of one sync.
#[derive(Debug, Clone, Copy)]
pub struct Case {
    pub direction: Direction,
    pub base: Option<Agreed>,
    pub source: Option<Version>,
    pub destination: Option<Version>,
}

/// A file on one side, in git's terms. `None` is its absence.
#[derive(Debug, Clone, Default)]
pub struct Line {
    /// Oldest first, from a commit that both sides have.
    pub committed: Vec<Option<Entry>>,
    pub now: Option<Entry>,
    /// Whether the index has a copy of it as it is now.
    pub is_staged: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Lineage {
    pub source: Line,
    pub destination: Line,
}

impl Lineage {
    /// The latest version that both sides have had. One that a side returns to counts from when it first appeared.
    pub fn common(&self) -> Option<&Entry> {
        let (ours, theirs) = (&self.source, &self.destination);
        let is_theirs = |entry: &Option<Entry>| theirs.now == *entry || theirs.committed.contains(entry);
        let shared = ours.committed.iter().chain([&ours.now]).filter(|entry| is_theirs(entry));
        let mut seen = Vec::new();
        shared.for_each(|entry| seen.extend((!seen.contains(&entry)).then_some(entry)));
        seen.last().and_then(|entry| entry.as_ref())
    }
}

/// A verdict that may depend on whether the side that has changed built on the version last exchanged.
#[derive(Debug, PartialEq, Eq)]
pub enum Finding {
    Sure(Verdict),
    /// See [`Case::judge_by_text`].
    ByText,
}

impl Case {
    fn origin(&self) -> Origin {
        self.base.map_or(Origin::Start, |base| base.origin)
    }

    fn base_version(&self) -> Option<Version> {
        self.base.and_then(|base| base.version)
    }

    pub fn source_holds_base(&self) -> bool {
        self.source == self.base_version()
    }

    /// The verdict, where history cannot change it.
    pub fn plain(&self) -> Option<Verdict> {
        let is_from = |side| [Origin::From(side), Origin::Shown(side)].contains(&self.origin());
        match () {
            () if self.source == self.destination => Some(Verdict::Same),
            () if self.source_holds_base() => {
                is_from(self.direction.reversed()).then_some(Verdict::Unchanged)
            }
            () if self.destination == self.base_version() => is_from(self.direction).then_some(Verdict::Take),
            () => None,
        }
    }

    /// For a case that is not [`Self::plain`].
    pub fn judge(&self, lineage: &Lineage) -> Finding {
        let (Lineage { source, destination }, common) = (lineage, lineage.common());
        let is_common = |line: &Line| line.now.as_ref() == common;
        let three_way = match () {
            () if is_common(destination) => Verdict::Take,
            () if is_common(source) => Verdict::Unchanged,
            () => Verdict::Conflict,
        };
        // One side still holds the version last exchanged, and the other has moved.
        let (holder, mover, side, usual) = match () {
            () if self.source_holds_base() => (source, destination, self.direction, Verdict::Unchanged),
            () if self.destination == self.base_version() => {
                (destination, source, self.direction.reversed(), Verdict::Take)
            }
            () => return Finding::Sure(three_way),
        };
        if mover.committed.contains(&holder.now) {
            // Both may since have had a later version, which the holder has then gone back on.
            let went_back = self.origin() == Origin::Start && !is_common(holder);
            return Finding::Sure(if went_back { three_way } else { usual });
        }
        let is_at_risk =
            holder.now.is_some() && (usual == Verdict::Unchanged || !holder.committed.contains(&holder.now));
        let is_holders_work = match self.origin() {
            Origin::From(author) | Origin::Shown(author) => author == side,
            Origin::Start => side == Direction::Upload && is_at_risk,
            Origin::Both => is_at_risk,
            Origin::Carried => is_at_risk && (side == Direction::Upload || is_common(mover)),
        };
        let is_resolved = matches!(self.origin(), Origin::Shown(_));
        match usual {
            _ if !is_holders_work => Finding::Sure(usual),
            // The mover has thrown that work away. It is offered again, and is never undone where it came from.
            Verdict::Unchanged if is_common(mover) => Finding::Sure(Verdict::Take),
            _ if is_common(mover) => Finding::Sure(Verdict::Conflict),
            Verdict::Unchanged if is_resolved || holder.now.is_none() || mover.now.is_none() => {
                Finding::Sure(usual)
            }
            Verdict::Unchanged => Finding::ByText,
            _ if holder.now.is_none() => Finding::Sure(usual),
            _ if is_resolved => Finding::Sure(EXTEND),
            _ if mover.now.is_none() => Finding::Sure(Verdict::Conflict),
            _ if holder.is_staged => Finding::Sure(EXTEND),
            _ => Finding::ByText,
        }
    }

    /// Settles [`Finding::ByText`]: one side has edited the other's uncommitted work, or thrown it away and edited.
    ///
    /// With no `texts`, as for a very large file, nothing is overwritten.
    pub fn judge_by_text(&self, lineage: &Lineage, texts: Option<Texts<'_>>) -> Verdict {
        let Some(Texts { common, source, destination }) = texts else {
            return if self.source_holds_base() { Verdict::Unchanged } else { Verdict::Conflict };
        };
        if self.source_holds_base() {
            return if Kept::of(common, source, destination).is_most() {
                Verdict::Unchanged
            } else {
                Verdict::Conflict
            };
        }
        let kept = Kept::of(common, destination, source);
        let is_earlier_commit = !kept.has_more && lineage.source.committed.contains(&lineage.source.now);
        match () {
            () if kept.part == kept.whole => EXTEND,
            () if kept.is_most() && !is_earlier_commit => Verdict::Extend { replaces_some: true },
            () => Verdict::Conflict,
        }
    }
}

/// A file whose content arrives under another name is not lost by its deletion.
pub fn follow_renames<P>(cases: &[(P, Case)], verdicts: &mut [Verdict]) {
    let digest = |version: Option<Version>| version.map(|version| version.digest.0);
    let added = cases
        .iter()
        .enumerate()
        .filter(|(index, (_, case))| verdicts[*index] == Verdict::Take && case.destination.is_none());
    let added: HashMap<_, _> = added.map(|(index, (_, case))| (digest(case.source), index)).collect();
    for (index, (_, case)) in cases.iter().enumerate() {
        let is_deletion = verdicts[index] == Verdict::Conflict
            && case.source.is_none()
            && case.destination == case.base_version();
        if let Some(&new) = added.get(&digest(case.destination)).filter(|_| is_deletion) {
            (verdicts[index], verdicts[new]) = (Verdict::Take, EXTEND);
        }
    }
}

/// What a file holds in the latest version that both sides have had, and on each side now.
pub struct Texts<'a> {
    pub common: &'a [u8],
    pub source: &'a [u8],
    pub destination: &'a [u8],
}

/// How much of some work a later version keeps, in bytes of whole lines.
struct Kept {
    /// What the work added, or if it added nothing, what it removed.
    whole: i64,
    part: i64,
    /// Whether the later version has a line of its own.
    has_more: bool,
}

impl Kept {
    fn of(common: &[u8], work: &[u8], later: &[u8]) -> Self {
        let mut counts = HashMap::<_, [i64; 3]>::new();
        for (index, content) in [common, work, later].into_iter().enumerate() {
            for line in content.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
                counts.entry(line).or_default()[index] += line.len().cast_signed() as i64;
            }
        }
        let sum = |sign: i64| {
            let changes = counts
                .values()
                .map(|[common, work, later]| ((work - common) * sign, (later - common) * sign));
            changes
                .filter(|(made, _)| *made > 0)
                .fold((0, 0), |(part, whole), (made, now)| (part + now.clamp(0, made), whole + made))
        };
        let (part, whole) = Some(sum(1)).filter(|(_, added)| *added > 0).unwrap_or_else(|| sum(-1));
        Self { whole, part, has_more: counts.values().any(|[common, work, later]| later > common.max(work)) }
    }

    fn is_most(&self) -> bool {
        2 * self.part >= self.whole
    }
}

#[cfg(test)]
mod tests {
    use boxlink::Direction::{Download, Upload};
    use boxlink_protocol::message::tools::Digest;
    use boxlink_protocol::sync::Kind;

    use super::Finding::{ByText, Sure};
    use super::Verdict::{Conflict, Take, Unchanged};
    use super::*;

    /// A side is its committed versions and then the one that it holds, each a letter, or `-` for none.
    fn download(base: char, origin: Origin, in_box: &str, on_host: &str) -> Finding {
        let version = |name: char| {
            (name != '-').then(|| Version { kind: Kind::File, size: 1, digest: Digest::of([name as u8]) })
        };
        let line = |names: &str| {
            let mut committed: Vec<_> = names
                .chars()
                .map(|name| (name != '-').then(|| Entry { mode: 0o100_644, id: name.into() }))
                .collect();
            Line { now: committed.pop().flatten(), committed, is_staged: false }
        };
        let [source, destination] = [in_box, on_host].map(|names| names.chars().last().and_then(version));
        let case =
            Case { direction: Download, base: Some(Agreed::new(version(base), origin)), source, destination };
        case.plain()
            .map_or_else(|| case.judge(&Lineage { source: line(in_box), destination: line(on_host) }), Sure)
    }

    #[test]
    fn history_corrects_the_version_last_exchanged() {
        let (start, boxs, hosts, shown) =
            (Origin::Start, Origin::From(Download), Origin::From(Upload), Origin::Shown(Upload));
        for (what, base, origin, in_box, on_host, expected) in [
            ("the box edits", 'a', start, "ab", "aa", Sure(Take)),
            ("the box deletes", 'a', start, "a-", "aa", Sure(Take)),
            ("both edit", 'a', start, "ab", "ac", Sure(Conflict)),
            ("the box reverts the user's edit", 'u', start, "aa", "au", Sure(Conflict)),
            ("the box cleans the user's file", 'u', start, "--", "-u", Sure(Conflict)),
            ("the box deletes a file that the user edited", 'u', start, "a-", "au", Sure(Conflict)),
            ("the box edits the user's edit", 'u', start, "ab", "au", ByText),
            ("the box commits the user's edit, then reverts it", 'u', start, "auaa", "au", Sure(Take)),
            ("the user tidies away what the box was given", 'u', Origin::Carried, "au", "aa", Sure(Take)),
            ("the user works on what the box was given", 'u', Origin::Carried, "au", "av", Sure(Unchanged)),
            ("the box reverts an upload", 'u', hosts, "aa", "auu", Sure(Conflict)),
            ("the box resolves a conflict its own way", 'u', shown, "ab", "au", Sure(EXTEND)),
            ("the box goes back to an older commit", 'b', start, "aa", "abb", Sure(Take)),
            ("the box drops its own work", 'b', boxs, "aa", "ab", Sure(Take)),
            ("the user discards a download", 'b', boxs, "ab", "aa", Sure(Take)),
            ("the user discards a new file", 'b', boxs, "-b", "--", Sure(Take)),
            ("the user discards a deletion", '-', boxs, "a-", "aa", Sure(Take)),
            ("the user edits a download", 'b', boxs, "ab", "ac", ByText),
            ("the user commits a download, then reverts it", 'b', boxs, "ab", "abaa", Sure(Unchanged)),
            ("the user merges, and the box edits again", 'a', start, "abc", "abb", Sure(Take)),
            ("the user merges and edits", 'a', start, "abb", "abc", Sure(Unchanged)),
            ("the user merges, and both edit", 'a', start, "abc", "abd", Sure(Conflict)),
            ("the user merges and reverts", 'a', start, "abb", "abaa", Sure(Unchanged)),
            ("the user merges, and the box reverts", 'a', start, "abaa", "abb", Sure(Take)),
            ("the user merges and resets", 'b', Origin::Both, "abb", "aa", Sure(Take)),
        ] {
            assert_eq!(download(base, origin, in_box, on_host), expected, "{what}");
        }
    }

    #[test]
    fn an_edit_builds_on_work_that_it_mostly_keeps() {
        for (work, later, expected) in [
            ("old\nmine\n", "old\nmine\nmore\n", true),
            ("old\nmine\n", "more\r\n  mine\r\n", true),
            ("old\nmine\n", "old\nmore\n", false),
            ("mine\n", "other\n", false),
            ("one\ntwo\nsix\n", "one\nten\nsix\n", true),
            ("", "more\n", true),
            ("", "old\nmore\n", false),
        ] {
            assert_eq!(
                Kept::of(b"old\n", work.as_bytes(), later.as_bytes()).is_most(),
                expected,
                "{work:?} to {later:?}"
            );
        }
    }
}
