//! The append-only log of what was decided, one JSON object on each line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::{BoxName, Error, Home, Result, printable};

const FORMAT: u32 = 1;

/// How much of an entry's detail is kept. Part of it may be a box's choice.
const MAX_DETAIL: usize = 500;

/// A box can add to the log without end, so past this size it gets none of the disk's reserve.
const LARGE: u64 = 256 << 20;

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
        let mut log =
            File::options().create(true).read(true).append(true).mode(0o600).open(home.log_file())?;
        let (length, mut last) = (log.metadata()?.len(), [b'\n']);
        if length >= LARGE && boxlink_protocol::tree::is_nearly_full(&log) {
            let why = "it is large and its disk is nearly full; move log.jsonl away, or make room";
            return Err(io::Error::new(io::ErrorKind::StorageFull, why));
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
    file: Option<BufReader<File>>,
    line: Vec<u8>,
}

impl Log {
    pub(crate) fn new(home: &Home) -> Self {
        Self { path: home.log_file(), file: None, line: Vec::new() }
    }

    fn read(&mut self) -> io::Result<Option<Entry>> {
        let file = match &mut self.file {
            Some(file) => file,
            None if !self.path.try_exists()? => return Ok(None),
            None => self.file.insert(BufReader::new(File::open(&self.path)?)),
        };
        while file.read_until(b'\n', &mut self.line)? > 0 && self.line.ends_with(b"\n") {
            // A torn line is one that was never acted on.
            if let Ok(entry) = serde_json::from_slice(&std::mem::take(&mut self.line)) {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }
}

impl Iterator for Log {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Result<Entry>> {
        self.read().map_err(Error::cannot("read the log")).transpose()
    }
}
