//! Makes room for a checkout, and tells the host when its branches move.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use boxlink_protocol::message::Failure;
use boxlink_protocol::os::{self, OsBytes, reason};
use boxlink_protocol::session::{Control, Stream};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::io::Interest;
use walkdir::WalkDir;

use crate::server::Guest;

const WORKSPACE: &str = "/workspace";

/// One git command moves several files, which are reported together.
const SETTLE: Duration = Duration::from_millis(20);

/// A guest that cannot write to /workspace, as on a shared machine, uses a folder in its home.
pub async fn make(guest: &Guest, name: &str, control: &mut Control) -> Result<(), Failure> {
    let usable = |path: &PathBuf| fs::create_dir_all(path).is_ok() && tempfile::tempfile_in(path).is_ok();
    let in_home =
        guest.processes.environment().get("HOME").map(|home| Path::new(home).join("boxlink").join(name));
    let places = [WORKSPACE.into()].into_iter().chain(in_home).chain([guest.folder.path().join("workspace")]);
    let path = places
        .into_iter()
        .find(usable)
        .ok_or_else(|| Failure::new("the box has no folder that can hold a workspace"))?;
    if fs::read_dir(&path).into_iter().flatten().flatten().any(|entry| entry.file_name() != "lost+found") {
        return Err(Failure::new(format!(
            "{} in the box is not empty; empty it, or use --workspace none",
            path.display()
        )));
    }
    Ok(control.reply(OsBytes::from(path)).await?)
}

pub async fn watch(checkout: &Path, stream: &Stream, control: &mut Control) -> Result<(), Failure> {
    let watch = async {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?;
        let readiness = os::register(inotify.as_fd().try_clone_to_owned()?, Interest::READABLE)?;
        loop {
            add_watches(&inotify, &git_folder(checkout))?;
            control.reply(()).await?;
            let mut moved = false;
            while !moved {
                readiness.readable().await?.clear_ready();
                tokio::time::sleep(SETTLE).await;
                while let Ok(events) = inotify.read_events() {
                    let is_noise =
                        |name: &Path| name.extension().is_some_and(|end| end == "lock") || name == "index";
                    moved |= events
                        .iter()
                        .any(|event| !event.name.as_ref().is_some_and(|name| is_noise(name.as_ref())));
                }
            }
        }
    };
    tokio::select! {
        failed = watch => io::Result::map_err(failed, |error| Failure::new(format!("cannot watch for commits: {}", reason(&error)))),
        () = stream.closed() => Ok(()),
    }
}

fn git_folder(checkout: &Path) -> PathBuf {
    let pointer = fs::read_to_string(checkout.join(".git")).unwrap_or_default();
    checkout.join(pointer.strip_prefix("gitdir: ").map_or(".git", str::trim_end))
}

/// git moves a ref by renaming a file onto it. Watching a folder again changes nothing.
fn add_watches(inotify: &Inotify, git: &Path) -> io::Result<()> {
    let events = AddWatchFlags::IN_MOVED_TO | AddWatchFlags::IN_CREATE | AddWatchFlags::IN_DELETE;
    inotify.add_watch(git, events)?;
    let refs = ["refs/heads", "refs/tags"].into_iter().flat_map(|kind| WalkDir::new(git.join(kind)));
    for folder in refs.flatten().filter(|entry| entry.file_type().is_dir()) {
        // It may have gone since it was listed, which its parent's watch reports.
        let _ = inotify.add_watch(folder.path(), events);
    }
    Ok(())
}
