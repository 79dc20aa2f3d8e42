//! Deletes what a stopped box has on the host.

use std::path::{Path, PathBuf};
use std::{fs, io};

use boxlink::{BoxName, Error, Home, Result};
use boxlink_protocol::os;
use tokio::process::Command;

use super::record::{Kind, Record};
use super::{image, layout};
use crate::daemon::blocking;
use crate::daemon::transport::container::Cli;

/// Deletes all that the box could write to.
pub async fn contents(home: &Home, folder: &Path, name: &BoxName, record: &Record) -> Result<()> {
    if let Kind::Image { engine, .. } = record.kind {
        let deleted = image::delete(Cli(engine, &record.surroundings), home, name, record.id).await;
        deleted.map_err(Error::cannot("delete the container"))?;
    }
    delete_files(&folder.join(layout::FILES)).await
}

/// Deletes the rest.
pub async fn folder(folder: PathBuf) -> Result<()> {
    blocking(move || delete_folder(&folder).map_err(Error::cannot(format!("delete {}", folder.display()))))
        .await
}

/// A box's files can be read-only and nested without limit, which `chmod` and `rm` are made for.
async fn delete_files(files: &Path) -> Result<()> {
    let run = async |program, words: &[&str]| {
        let ran = Command::new(program).args(words).arg(files).output().await;
        ran.map_err(Error::cannot(format!("delete {}", files.display())))
    };
    if !files.exists() || run("rm", &["-rf"]).await?.status.success() {
        return Ok(());
    }
    run("chmod", &["-R", "u+rwx"]).await?;
    let second = run("rm", &["-rf"]).await?;
    let complaint = String::from_utf8_lossy(&second.stderr);
    if second.status.success() {
        Ok(())
    } else {
        Err(Error::failed(format_args!("{:.500}", complaint.trim())))
    }
}

/// The record goes last, so that a box that could not be deleted is still listed.
fn delete_folder(folder: &Path) -> io::Result<()> {
    for entry in os::if_present(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            fs::remove_dir_all(entry.path())?;
        } else if entry.file_name() != layout::RECORD {
            fs::remove_file(entry.path())?;
        }
    }
    os::if_present(fs::remove_dir_all(folder)).map(drop)
}
