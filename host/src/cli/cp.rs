//! `cp`.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use boxlink::{Client, Error, Progress, Report, Result};
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;

use super::output::{self, Format};
use super::{INCOMPLETE, Status};

#[derive(Debug, Args)]
#[command(
    override_usage = "boxlink cp [OPTIONS] <SRC>... BOX:<DEST>\n       boxlink cp [OPTIONS] BOX:<SRC>... [DEST]",
    after_help = "A folder goes into a DEST that exists, and becomes one that does not. DIR/. stands for the \
                  contents of DIR.\nA - in place of the host's side is a tar stream. Quote a pattern to have the box \
                  expand it."
)]
pub struct Cp {
    /// Copy what a source links to, instead of the link
    #[arg(short = 'L', long)]
    follow_link: bool,

    /// Keep the source's user and group ids
    #[arg(short, long)]
    archive: bool,

    /// Show no progress bar
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    format: Format,

    /// The sources, then the destination
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<OsString>,
}

/// One side of a copy.
#[derive(Debug, Clone, Copy)]
enum Place<'a> {
    Host(&'a Path),
    Box(&'a OsStr, &'a Path),
    Tar,
}

impl<'a> Place<'a> {
    fn parse(word: &'a OsStr) -> Self {
        let bytes = word.as_bytes();
        match bytes.iter().position(|byte| b":/".contains(byte)).map(|at| bytes.split_at(at)) {
            Some((name @ [_, ..], [b':', path @ ..])) => Self::Box(
                OsStr::from_bytes(name),
                OsStr::from_bytes(if path.is_empty() { b"." } else { path }).as_ref(),
            ),
            _ if word == "-" => Self::Tar,
            _ => Self::Host(word.as_ref()),
        }
    }
}

impl Cp {
    pub fn run(self, client: &Client) -> Status {
        let report = self.copy(client)?;
        for problem in &report.problems {
            output::remark(format_args!("{}: {}", problem.path, problem.reason));
        }
        if report.more_problems > 0 {
            output::remark(format_args!("and {} more", report.more_problems));
        }
        let Report { files, bytes, problems, more_problems } = &report;
        let problems: Vec<_> = problems
            .iter()
            .map(|problem| json!({ "path": problem.path.to_string(), "reason": problem.reason }))
            .collect();
        let summary = json!({
            "complete": report.is_complete(), "files": files, "bytes": bytes, "problems": problems, "more_problems": more_problems,
        });
        self.format.print(&summary, || Ok(()))?;
        Ok(if report.is_complete() { 0 } else { INCOMPLETE })
    }

    fn copy(&self, client: &Client) -> Result<Report> {
        let mut sources: Vec<_> = self.paths.iter().map(|word| Place::parse(word)).collect();
        let destination =
            if sources.len() > 1 { sources.pop() } else { None }.unwrap_or(Place::Host(".".as_ref()));
        let one_side = || {
            Error::usage(
                "exactly one side of a copy is BOX:PATH; write a host path that has a colon as ./PATH",
            )
        };
        let ((Place::Box(name, _), _) | (_, Place::Box(name, _))) = (destination, sources[0]) else {
            return Err(one_side());
        };
        let path = |place: &Place<'_>| match (*place, destination) {
            (Place::Host(path), Place::Box(..)) => Ok(path.to_owned()),
            (Place::Box(other, path), Place::Host(_) | Place::Tar) if other == name => Ok(path.to_owned()),
            (Place::Tar, _) => Err(Error::usage("a tar stream cannot be copied with other sources")),
            _ => Err(one_side()),
        };
        let paths = || sources.iter().map(path).collect::<Result<Vec<_>>>();

        let sandbox = client.sandbox(&name.to_string_lossy());
        let mut copy = sandbox.copy().follow_links(self.follow_link).keep_owners(self.archive);
        if !self.quiet && io::stderr().is_terminal() {
            copy = copy.on_progress(progress_bar());
        }
        let on_terminal = || Error::usage("a tar stream does not belong on a terminal; use a pipe or a file");
        match (sources.as_slice(), destination) {
            ([Place::Tar], Place::Box(..)) if io::stdin().is_terminal() => Err(on_terminal()),
            ([Place::Tar], Place::Box(_, to)) => copy.upload_tar(io::stdin(), to),
            (_, Place::Box(_, to)) => copy.upload(paths()?, to),
            (_, Place::Host(to)) => copy.download(paths()?, to),
            (_, Place::Tar) if io::stdout().is_terminal() => Err(on_terminal()),
            (_, Place::Tar) if self.format.json => {
                Err(Error::usage("--json and a tar stream cannot share stdout"))
            }
            (_, Place::Tar) => copy.download_tar(paths()?, io::stdout()),
        }
    }
}

/// Draws nothing for a copy that ends before the first report, and leaves nothing behind.
fn progress_bar() -> impl FnMut(Progress) {
    let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    move |Progress { done, total }| {
        let template = match total {
            Some(_) => "{wide_bar} {bytes} of {total_bytes}  {bytes_per_sec}  {eta} left",
            None => "{bytes}  {bytes_per_sec}",
        };
        bar.set_style(ProgressStyle::with_template(template).expect("the templates are valid"));
        bar.set_length(total.unwrap_or(done));
        bar.set_position(done);
    }
}
