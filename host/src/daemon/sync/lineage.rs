//! Asks git on both sides what has become of the files that differ, and settles their verdicts.

use std::collections::HashMap;
use std::fs;

use boxlink::{Direction, Error, Result};
use boxlink_protocol::message::tools::Digest;
use boxlink_protocol::os::OsBytes;
use boxlink_protocol::sync::{Kind, Root, Version};
use tempfile::TempDir;

use super::end::{self, End};
use super::plan::Survey;
use super::rules;
use super::verdict::{Case, Finding, Line, Lineage, Texts, Verdict};
use crate::daemon::blocking;
use crate::daemon::workspace::git::{Git, is_id};
use crate::daemon::workspace::objects::{self, Entry, LOG_CHANGES};
use crate::daemon::workspace::seed::SENT;
use crate::daemon::workspace::{dropped, secrets};

/// git is slow with many paths to match, so with more it is asked about all.
const MAX_PATHSPECS: usize = 100;

/// How many files one git hashes. Even at the longest paths, that fits on a command line.
const HASH_BATCH: usize = 256;

/// Larger files are not compared line by line.
const MAX_COMPARED: u64 = 4 << 20;

const LINK: u32 = 0o120_000;

/// One repository, on one side.
#[derive(Clone, Copy)]
struct Side<'a> {
    end: End<'a>,
    top: &'a OsBytes,
}

impl Side<'_> {
    /// A box may have no git, and a repository no commit. A file then merely looks uncommitted.
    async fn git(self, words: &[&str], paths: &[OsBytes]) -> Result<Vec<u8>> {
        let words = ["--git-dir=.git", "--literal-pathspecs"].iter().chain(words).map(Into::into);
        self.end
            .git(self.top, words.chain(paths.iter().cloned()).collect())
            .await
            .map(Option::unwrap_or_default)
    }

    async fn fork_point(self, commit: &str) -> Result<Option<String>> {
        let said = self.git(&["merge-base", commit, "HEAD"], &[]).await?;
        Ok(Some(String::from_utf8_lossy(&said).trim().to_owned()).filter(|id| is_id(id)))
    }

    /// Each file's id, as `git add` would make it. One that was never committed needs none that git knows.
    async fn identify(self, files: &[(&OsBytes, Option<Version>, bool)]) -> Result<Vec<Option<Entry>>> {
        let is_wanted = |(_, version, has_history): &&(_, Option<Version>, bool)| {
            *has_history && version.is_some_and(|version| version.kind != Kind::Link)
        };
        let paths: Vec<_> = files.iter().filter(is_wanted).map(|(path, ..)| (*path).clone()).collect();
        let mut ids = HashMap::new();
        for batch in paths.chunks(HASH_BATCH) {
            let said = self.git(&["hash-object", "--"], batch).await?;
            ids.extend(batch.iter().zip(String::from_utf8_lossy(&said).lines().map(String::from)));
        }
        let entry = |(path, version, _): &(_, Option<Version>, _)| {
            let Version { kind, digest, .. } = (*version)?;
            let mode = match kind {
                Kind::File => 0o100_644,
                Kind::Executable => 0o100_755,
                Kind::Link => LINK,
            };
            Some(Entry { mode, id: ids.remove(path).unwrap_or_else(|| by_content(digest)) })
        };
        Ok(files.iter().map(entry).collect())
    }
}

/// Stands in for git's id. git would hash what a link leads to, so a link always goes by this.
fn by_content(digest: Digest) -> String {
    format!("content {digest}")
}

/// Reads the output of `ls-tree -z`, or of `ls-files --stage -z`.
fn parse_tree(listed: &[u8]) -> impl Iterator<Item = (OsBytes, Option<Entry>)> {
    listed.split(|&byte| byte == 0).filter_map(|line| {
        let (info, path) = line.split_at(line.iter().position(|&byte| byte == b'\t')?);
        let mut words = str::from_utf8(info).ok()?.split(' ');
        Some((OsBytes(path[1..].into()), Entry::parse(words.next()?, words.find(|word| is_id(word))?)))
    })
}

/// A file whose verdict depends on its text.
struct Doubtful {
    index: usize,
    path: OsBytes,
    case: Case,
    lineage: Lineage,
}

impl Survey<'_> {
    /// One verdict for each of `cases`, which are in order of path.
    pub(super) async fn decide(&self, cases: &[(OsBytes, Case)]) -> Result<Vec<Verdict>> {
        let mut verdicts: Vec<_> = cases.iter().map(|(_, case)| case.plain()).collect();
        let open: Vec<_> = cases
            .iter()
            .enumerate()
            .filter(|(index, _)| verdicts[*index].is_none())
            .map(|(index, (path, _))| (index, path.clone()))
            .collect();
        let git = self.host.git.clone();
        let sorted =
            blocking(move || rules::by_repository(&git, open).map_err(Error::cannot("read the project")))
                .await?;
        for (top, indices) in sorted {
            let within: Vec<_> = indices
                .iter()
                .map(|&index| (OsBytes(cases[index].0.0[top.0.len()..].into()), cases[index].1))
                .collect();
            let git = self.host.git.at(self.host.git.folder().join(top.as_path()));
            let mut doubtful = Vec::new();
            for (index, lineage) in indices.into_iter().zip(self.trace(&top, &git, &within).await?) {
                let (path, case) = cases[index].clone();
                let is_small = |version: &Version| version.kind != Kind::Link && version.size <= MAX_COMPARED;
                match case.judge(&lineage) {
                    Finding::Sure(verdict) => verdicts[index] = Some(verdict),
                    Finding::ByText if case.source.iter().chain(&case.destination).all(is_small) => {
                        doubtful.push(Doubtful { index, path, case, lineage });
                    }
                    Finding::ByText => verdicts[index] = Some(case.judge_by_text(&lineage, None)),
                }
            }
            for (index, verdict) in self.compare(git, doubtful).await? {
                verdicts[index] = Some(verdict);
            }
        }
        Ok(verdicts.into_iter().flatten().collect())
    }

    /// The lineage of each file of the repository at `top`, since the last commit that both sides began from.
    async fn trace(&self, top: &OsBytes, git: &Git, cases: &[(OsBytes, Case)]) -> Result<Vec<Lineage>> {
        let (inside, host) =
            (Side { end: End::Box(self.inside), top }, Side { end: End::Host(self.host), top });
        let fork = match inside.fork_point(SENT).await? {
            Some(commit) => host.fork_point(&commit).await?,
            None => None,
        };
        let only: Vec<_> =
            cases.iter().map(|(path, _)| path.clone()).filter(|_| cases.len() <= MAX_PATHSPECS).collect();
        let not_fork = fork.as_ref().map(|fork| format!("^{fork}"));
        let log = |branches: Option<&'static str>| -> Vec<_> {
            LOG_CHANGES
                .into_iter()
                .chain(branches)
                .chain(["HEAD"])
                .chain(not_fork.as_deref())
                .chain(["--"])
                .collect()
        };
        let (box_log, host_log) = (log(None), log(self.counts_every_branch.then_some("--branches")));
        let tree = async {
            let Some(fork) = &fork else { return Ok(Vec::new()) };
            host.git(&["ls-tree", "-r", "-z", fork, "--"], &only).await
        };
        let index = host.git(&["ls-files", "--stage", "-z", "--"], &only);
        let (tree, index, box_log, host_log) =
            tokio::try_join!(tree, index, inside.git(&box_log, &only), host.git(&host_log, &only))?;

        let places: HashMap<_, _> =
            cases.iter().enumerate().map(|(index, (path, _))| (path, index)).collect();
        let mut start = vec![vec![None]; cases.len()];
        parse_tree(&tree)
            .for_each(|(path, entry)| _ = places.get(&path).map(|&index| start[index][0] = entry));
        let mut committed = [box_log, host_log].map(|log| {
            let mut versions = start.clone();
            objects::changes(&log)
                .for_each(|(path, entry)| _ = places.get(&path).map(|&index| versions[index].push(entry)));
            versions
        });
        name_links_by_content(git, committed.iter_mut().flatten().flatten().flatten().collect()).await?;

        let mut staged = vec![None; cases.len()];
        parse_tree(&index)
            .for_each(|(path, entry)| _ = places.get(&path).map(|&index| staged[index] = entry));
        let has_history = |index: usize| {
            staged[index].is_some() || committed.iter().any(|side| side[index].iter().any(Option::is_some))
        };
        let files = |is_source: bool| -> Vec<_> {
            let version = |case: &Case| if is_source { case.source } else { case.destination };
            cases
                .iter()
                .enumerate()
                .map(|(index, (path, case))| (path, version(case), has_history(index)))
                .collect()
        };
        let is_download = self.direction == Direction::Download;
        let (in_box, on_host) = (files(is_download), files(!is_download));
        let (in_box, on_host) = tokio::try_join!(inside.identify(&in_box), host.identify(&on_host))?;
        let [box_committed, host_committed] = committed;
        let lines = |committed: Vec<_>, now: Vec<_>| {
            committed.into_iter().zip(now).map(|(committed, now)| Line { committed, now, is_staged: false })
        };
        let lineage = |((inside, mut host), staged): ((Line, Line), _)| {
            host.is_staged = host.now == staged;
            if is_download {
                Lineage { source: inside, destination: host }
            } else {
                Lineage { source: host, destination: inside }
            }
        };
        Ok(lines(box_committed, in_box)
            .zip(lines(host_committed, on_host))
            .zip(staged)
            .map(lineage)
            .collect())
    }

    async fn compare(&self, git: Git, files: Vec<Doubtful>) -> Result<Vec<(usize, Verdict)>> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let is_download = self.direction == Direction::Download;
        let in_box = |file: &Doubtful| {
            Some((file.path.clone(), if is_download { file.case.source } else { file.case.destination }?))
        };
        let (copies, top) = (
            self.copy_from_box(files.iter().filter_map(in_box).collect()).await?,
            self.host.git.folder().to_owned(),
        );
        let compare = move || {
            let (mut verdicts, mut on_host) = (Vec::new(), Root::open(&top)?);
            for batch in files.chunks(HASH_BATCH) {
                let ids = batch.iter().filter_map(|file| Some(file.lineage.common()?.id.as_str()));
                let mut commons = HashMap::new();
                let keep = |id: &str, blob: &[u8]| _ = commons.insert(id.to_owned(), blob.to_vec());
                git.small_blobs(&ids.filter(|id| is_id(id)).collect::<Vec<_>>(), MAX_COMPARED, keep)?;
                for Doubtful { index, path, case, lineage } in batch {
                    let (mut host, inside) = (Vec::new(), fs::read(copies.path().join(path.as_path())));
                    let inside = on_host.read(&path.0, &mut host).and(inside).ok();
                    let common = lineage
                        .common()
                        .and_then(|common| commons.get(&common.id))
                        .map_or(&[][..], Vec::as_slice);
                    let texts = inside.as_ref().map(|inside| {
                        let (source, destination) =
                            if is_download { (inside, &host) } else { (&host, inside) };
                        Texts { common, source, destination }
                    });
                    let verdict = match case.judge_by_text(lineage, texts) {
                        // It would be saved in git, where a secret does not belong.
                        Verdict::Extend { replaces_some: true } if secrets::is_secret(&top, &path.0)? => {
                            Verdict::Conflict
                        }
                        verdict => verdict,
                    };
                    verdicts.push((*index, verdict));
                }
            }
            std::io::Result::Ok(verdicts)
        };
        blocking(move || compare().map_err(Error::cannot("compare the files"))).await
    }

    /// A folder with those of these files that the box still has in these versions.
    async fn copy_from_box(&self, files: Vec<(OsBytes, Version)>) -> Result<TempDir> {
        let folder = self.sandbox.scratch_folder().map_err(Error::cannot("make a scratch folder"))?;
        end::fetch(self.sandbox, self.inside, folder.path().into(), files).await.map(|_| folder)
    }

    /// Commits these files of the destination's to the project's log of dropped work.
    pub(super) async fn save(&self, files: Vec<(OsBytes, Version)>) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        let (git, is_download) = (self.host.git.clone(), self.direction == Direction::Download);
        let paths: Vec<_> = files.iter().map(|(path, _)| path.clone()).collect();
        let scratch = self.copy_from_box(if is_download { Vec::new() } else { files }).await?;
        let reason = format!(
            "uncommitted work before {} of box {}",
            if is_download { "a download" } else { "an upload" },
            self.sandbox.name
        );
        blocking(move || {
            let tree = if is_download { git.folder() } else { scratch.path() };
            dropped::keep_files(&git, tree, &paths, &reason)
                .map_err(Error::cannot("save the work that would be replaced"))
        })
        .await
    }
}

async fn name_links_by_content(git: &Git, mut entries: Vec<&mut Entry>) -> Result<()> {
    entries.retain(|entry| entry.mode == LINK && is_id(&entry.id));
    if entries.is_empty() {
        return Ok(());
    }
    let (git, ids) = (git.clone(), entries.iter().map(|entry| entry.id.clone()).collect::<Vec<_>>());
    let read = move || {
        let (ids, mut names) = (ids.iter().map(String::as_str).collect::<Vec<_>>(), HashMap::new());
        let name = |id: &str, target: &[u8]| _ = names.insert(id.to_owned(), by_content(Digest::of(target)));
        git.small_blobs(&ids, nix::libc::PATH_MAX as u64, name)
            .map(|()| names)
            .map_err(Error::cannot("read the project"))
    };
    let names = blocking(read).await?;
    entries.into_iter().for_each(|entry| _ = names.get(&entry.id).map(|name| entry.id.clone_from(name)));
    Ok(())
}
