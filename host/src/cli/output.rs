//! Prints results, as tables for people and JSON for programs.

use std::io::{self, Write};

use boxlink::{Error, Result, printable, printable_json};
use clap::Args;
use console::measure_text_width;
use serde::Serialize;

#[derive(Debug, Clone, Copy, Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints `value`, or else whatever `for_people` prints.
    pub fn print(self, value: &impl Serialize, for_people: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.json { json(value) } else { for_people() }
    }
}

/// A reader that has left, as `head` does, is no error.
pub fn line(text: impl std::fmt::Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.map_err(Error::cannot("write the output")),
    }
}

/// Says something beside the output.
pub fn remark(text: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "boxlink: {}", printable(&text.to_string()));
}

pub fn json(value: &impl Serialize) -> Result<()> {
    line(printable_json(&serde_json::to_string(value).map_err(Error::failed)?))
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell).into_owned()));
    let rows: Vec<_> = [header.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [_; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0)
    });
    rows.iter().try_for_each(|row| {
        let padded = |(cell, width): (&String, usize)| {
            format!("{cell}{}", " ".repeat(width + 2 - measure_text_width(cell)))
        };
        line(row.iter().zip(widths).map(padded).collect::<String>().trim_end())
    })
}

/// The last name of a project's folder, for a table.
pub fn project_name(project: Option<&str>) -> String {
    project
        .and_then(|project| std::path::Path::new(project).file_name())
        .map_or("-".into(), |name| name.display().to_string())
}
