//! The log of what was decided, one JSON object on each line. Its oldest files are dropped as it grows.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use boxlink_protocol::os;
use serde::{Deserialize, Serialize};

use crate::{BoxName, Error, Home, Result, printable};

const FORMAT: u32 = 1;

/// How much of an entry's detail is kept. Part of it may be a box's choice.
const MAX_DETAIL: usize = 500;

/// The size at which a file is set aside, and how many of those are kept.
const FILE_SIZE: u64 = 64 << 20;
const OLD_FILES: u8 = 3;

/// The log's files, the oldest first.
fn files(current: &Path) -> Vec<PathBuf> {
    let old = (1..=OLD_FILES).rev().map(|age| current.with_extension(format!("{age}.jsonl")));
    old.chain([current.into()]).collect()
}

/// What was decided about a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Decision {
    Allow,
    Deny,
}

/// One line of the log. It holds no secret and no content of any request.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    /// The version of this format.
    pub format: u32,
    /// When it happened, in RFC 3339.
    pub time: String,
    /// The box concerned, unless it concerns them all.
    #[serde(rename = "box")]
    pub box_name: Option<BoxName>,
    /// What was asked for or happened, such as `ssh.sign` or `box.start`.
    pub event: String,
    /// The decision, if the event is a request.
    pub decision: Option<Decision>,
    /// The setting or rule that decided.
    pub rule: Option<String>,
    /// The rest, safe to print.
    pub detail: String,
}

impl Entry {
    /// Something that happens now.
    pub fn new(box_name: Option<&BoxName>, event: &str, detail: impl ToString) -> Self {
        Self {
            format: FORMAT,
            time: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            box_name: box_name.cloned(),
            event: event.into(),
            decision: None,
            rule: None,
            detail: printable(&format!("{:.MAX_DETAIL$}", detail.to_string())).into_owned(),
        }
    }

    /// The same, as a decision by `rule`.
    #[must_use]
    pub fn decided(self, decision: Decision, rule: &str) -> Self {
        Self { decision: Some(decision), rule: Some(rule.into()), ..self }
    }

    #[doc(hidden)]
    pub fn append_to(&self, home: &Home) -> io::Result<()> {
        static TURN: Mutex<()> = Mutex::new(());
        let (_turn, path) = (TURN.lock(), home.log_file());
        let open = || File::options().create(true).read(true).append(true).mode(0o600).open(&path);
        let mut log = open()?;
        let (mut length, mut last) = (log.metadata()?.len(), [b'\n']);
        if length >= FILE_SIZE {
            files(&path)
                .windows(2)
                .try_for_each(|pair| os::if_present(fs::rename(&pair[1], &pair[0])).map(drop))?;
            (log, length) = (open()?, 0);
        }
        if let Some(offset) = length.checked_sub(1) {
            log.read_exact_at(&mut last, offset)?;
        }
        // A line that a full disk cut short must not swallow the next.
        let separator = if last == [b'\n'] { "" } else { "\n" };
        log.write_all(format!("{separator}{}\n", serde_json::to_string(self)?).as_bytes())
    }
}

/// Reads the log from its start. After it has returned `None`, it yields what is added later.
#[derive(Debug)]
pub struct Log {
    path: PathBuf,
    /// The files that have been opened and not finished, the oldest first.
    files: VecDeque<BufReader<File>>,
    line: Vec<u8>,
}

impl Log {
    pub(crate) fn new(home: &Home) -> Self {
        Self { path: home.log_file(), files: VecDeque::new(), line: Vec::new() }
    }

    /// Opens the files that are newer than any that is open.
    fn open_newer(&mut self) -> io::Result<()> {
        let known =
            self.files.back().map(|file| file.get_ref().metadata()).transpose()?.map(|meta| meta.ino());
        let (mut newer, mut is_lost) = (Vec::new(), known.is_some());
        for path in files(&self.path).iter().rev() {
            let Some(file) = os::if_present(File::open(path))? else { continue };
            if Some(file.metadata()?.ino()) == known {
                is_lost = false;
                break;
            }
            newer.push((BufReader::new(file), *path == self.path));
        }
        // The user has moved or deleted it, and the older files have been read.
        let newer = newer.into_iter().filter(|(_, is_current)| *is_current || !is_lost).map(|(file, _)| file);
        self.files.extend(newer.rev());
        Ok(())
    }

    fn next_in_file(&mut self) -> io::Result<Option<Entry>> {
        let Some(file) = self.files.front_mut() else { return Ok(None) };
        while file.read_until(b'\n', &mut self.line)? > 0 && self.line.ends_with(b"\n") {
            // A torn line is one that was never acted on.
            if let Ok(entry) = serde_json::from_slice(&std::mem::take(&mut self.line)) {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }

    fn read(&mut self) -> io::Result<Option<Entry>> {
        loop {
            if let Some(entry) = self.next_in_file()? {
                return Ok(Some(entry));
            }
            self.open_newer()?;
            // A file may have grown just before it was set aside.
            match self.next_in_file()? {
                None if self.files.len() > 1 => (_, self.line) = (self.files.pop_front(), Vec::new()),
                last => return Ok(last),
            }
        }
    }
}

impl Iterator for Log {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Result<Entry>> {
        self.read().map_err(Error::cannot("read the log")).transpose()
    }
}
