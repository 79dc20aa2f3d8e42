//! Asks git about many objects at once. A box may have made them, so the time and the output are bounded.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use boxlink_protocol::os::OsBytes;
use nix::sys::resource::{Resource, setrlimit};

use super::git::{Git, judge};

/// A few small trees can stand for billions of paths.
const MAX_OUTPUT: u64 = 256 << 20;
const MAX_CPU_SECONDS: u64 = 120;

/// How many objects are read in one go.
const BATCH: usize = 10_000;

/// Makes `git log` print, oldest first, what each commit puts at each path. See [`changes`].
pub const LOG_CHANGES: [&str; 17] = [
    "-c",
    "log.follow=false",
    "-c",
    "log.showSignature=false",
    "log",
    "--reverse",
    "--topo-order",
    "--format=",
    "--raw",
    "-c",
    "--root",
    "-z",
    "--no-abbrev",
    "--no-renames",
    "--no-relative",
    "--ignore-submodules=none",
    "--full-history",
];

/// What a tree has at a path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub mode: u32,
    pub id: String,
}

impl Entry {
    pub const SUBMODULE: u32 = 0o160_000;

    /// `None` for the mode that stands for a deletion.
    pub fn parse(mode: &str, id: &str) -> Option<Self> {
        u32::from_str_radix(mode, 8).ok().filter(|mode| *mode != 0).map(|mode| Self { mode, id: id.into() })
    }
}

/// Reads the output of [`LOG_CHANGES`].
pub fn changes(log: &[u8]) -> impl Iterator<Item = (OsBytes, Option<Entry>)> {
    let mut fields = log.split(|&byte| byte == 0);
    std::iter::from_fn(move || {
        let header =
            String::from_utf8_lossy(fields.find(|field| field.trim_ascii_start().starts_with(b":"))?);
        // There is a mode and an id for each parent, then those of the commit itself.
        let words: Vec<_> = header.split_whitespace().collect();
        let count = words.len() / 2;
        let entry = count.checked_sub(1).and_then(|last| Entry::parse(words[last], words[count + last]));
        Some((OsBytes(fields.next()?.into()), entry))
    })
}

/// The lines for `--stdin` that ask for what `tips` have and `known` lack.
pub fn range<'a>(
    tips: impl IntoIterator<Item = &'a String>,
    known: impl IntoIterator<Item = &'a String>,
) -> String {
    tips.into_iter()
        .map(|id| format!("{id}\n"))
        .chain(known.into_iter().map(|id| format!("^{id}\n")))
        .collect()
}

impl Git {
    pub fn bounded(&self, words: &[&str], input: &str) -> io::Result<Vec<u8>> {
        let mut command = self.command(words);
        command.env("GIT_NO_LAZY_FETCH", "1").stdin(Stdio::piped());
        // SAFETY: the closure makes one system call. It fails only if the limit is lower already.
        unsafe {
            command.pre_exec(|| setrlimit(Resource::RLIMIT_CPU, MAX_CPU_SECONDS, MAX_CPU_SECONDS).or(Ok(())))
        };
        let mut child = command.spawn()?;
        let (stdin, stdout, mut said) = (child.stdin.take(), child.stdout.take(), Vec::new());
        let output = std::thread::scope(|scope| {
            // If git stops reading, its status says why. If this stops reading, git gets SIGPIPE.
            scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input.as_bytes())));
            scope.spawn(|| stdout.map(|stdout| stdout.take(MAX_OUTPUT).read_to_end(&mut said)));
            child.wait_with_output()
        });
        if said.len() as u64 == MAX_OUTPUT {
            return Err(io::Error::other("the commits change too many files"));
        }
        judge(output, &[0]).map(|_| said)
    }

    /// The commits of a [`range`] that no other of it rests on.
    pub fn heads_of(&self, range: &str, more: &[&str]) -> io::Result<Vec<String>> {
        let listed =
            self.bounded(&[&["rev-list", "--parents", "--ignore-missing", "--stdin"], more].concat(), range)?;
        let listed = String::from_utf8_lossy(&listed);
        let parents: HashSet<_> = listed.lines().flat_map(|line| line.split(' ').skip(1)).collect();
        let commits = listed.lines().filter_map(|line| line.split(' ').next());
        Ok(commits.filter(|commit| !parents.contains(commit)).map(Into::into).collect())
    }

    /// Calls `take` with the id and content of each of `ids` that is a blob of at most `limit` bytes.
    pub fn small_blobs(&self, ids: &[&str], limit: u64, mut take: impl FnMut(&str, &[u8])) -> io::Result<()> {
        let lines = |ids: &[&str]| ids.iter().map(|id| format!("{id}\n")).collect::<String>();
        let listed = self.bounded(
            &["cat-file", "--buffer", "--batch-check=%(objectname) %(objecttype) %(objectsize)"],
            &lines(ids),
        )?;
        let listed = String::from_utf8_lossy(&listed);
        let blobs = listed.lines().filter_map(|line| line.split_once(" blob "));
        let small: Vec<(_, u64)> = blobs
            .filter_map(|(id, size)| Some((id, size.parse().ok().filter(|size| *size <= limit)?)))
            .collect();
        for batch in small.chunks(BATCH.min((MAX_OUTPUT / 2 / (limit + 1)) as usize)) {
            let ids: Vec<_> = batch.iter().map(|(id, _)| *id).collect();
            let contents = self.bounded(&["cat-file", "--buffer", "--batch="], &lines(&ids))?;
            // Each has an empty line before it, and a line's end after it.
            let mut rest = contents.as_slice();
            for (id, size) in batch {
                let (framed, later) = usize::try_from(*size + 2)
                    .ok()
                    .and_then(|end| rest.split_at_checked(end))
                    .ok_or(io::ErrorKind::UnexpectedEof)?;
                take(id, &framed[1..framed.len() - 1]);
                rest = later;
            }
        }
        Ok(())
    }
}
