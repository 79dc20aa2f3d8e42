//! Refuses mounts that would give a box a way round the host's decisions.

use std::path::{Path, PathBuf};
use std::{fs, io};

use boxlink::{BoxName, Error, Mount, Result, Workspace};
use boxlink_protocol::os;

use super::record::{Kind, Record};
use super::{layout, masks};
use crate::daemon::workspace::{self, git::Git};
use crate::daemon::{Context, guest_binary};

/// `path` with the links resolved in as much of it as exists.
pub fn resolved(path: &Path) -> PathBuf {
    let real = |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    path.ancestors().find_map(real).unwrap_or_else(|| path.into())
}

/// Sockets come and go there, so hiding those of the moment would not do.
fn is_runtime_folder(source: &Path) -> bool {
    source.starts_with("/proc")
        || source.parent() == Some(Path::new("/run/user"))
        || ["/run/user", "/var/run"].iter().any(|folder| resolved(Path::new(folder)).starts_with(source))
}

/// All that a box starts with: what the user gave, and over that what it must not read or change.
pub fn with_covers(record: &Record, box_folder: &Path) -> io::Result<Vec<Mount>> {
    let (mut all, stand_ins) = (record.all_mounts(), box_folder.join(layout::STAND_INS));
    // A container keeps the mounts that it was made with.
    if matches!(record.kind, Kind::Local { .. }) {
        os::if_present(fs::remove_dir_all(&stand_ins))?;
    }
    let mut covers =
        masks::over(record.own_mounts(), record.surroundings.home().as_deref(), &stand_ins.join("masks"))?;
    let shared = record
        .workspace
        .iter()
        .map(|stored| &stored.checkout)
        .filter(|checkout| checkout.mode == Workspace::Mount);
    for checkout in shared {
        covers.extend(workspace::covers(
            &Git::new(&checkout.top, &record.surroundings),
            &stand_ins.join("tree"),
        )?);
    }
    for cover in covers {
        match all.iter_mut().find(|mount| mount.path == cover.path) {
            Some(same) if !cover.writable || cover.source != cover.path => *same = cover,
            Some(_) => {}
            None => all.push(cover),
        }
    }
    Ok(all)
}

pub fn check(context: &Context, name: &BoxName, record: &Record, callers_agent: Option<&Path>) -> Result<()> {
    let mut mounts = record.own_mounts().to_vec();
    if let Some(stored) = record.workspace.as_ref().filter(|stored| stored.checkout.mode == Workspace::Mount)
    {
        let top = &stored.checkout.top;
        mounts.push(Mount { path: top.clone(), source: top.clone(), writable: true });
        mounts.extend(stored.mounts.iter().filter(|mount| mount.source == mount.path).cloned());
    }
    if mounts.is_empty() {
        return Ok(());
    }
    let settings = context.config.settings(name)?;
    let own = context.home.folders().map(resolved);
    let settings_file = resolved(&context.home.settings_file());
    let agents = [settings.ssh_agent_socket.as_deref(), record.agent_socket.as_deref(), callers_agent];
    let programs = [std::env::current_exe().ok(), guest_binary::find(&settings, std::env::consts::ARCH).ok()];
    let home = record.surroundings.home();
    for Mount { path, source, writable } in &mounts {
        let holds = |other: &Path| resolved(other).starts_with(source);
        let objection =
            if own.iter().any(|own| holds(own) || source.starts_with(own)) || holds(&settings_file) {
                "it holds boxlink's own settings or state; mount a narrower folder"
            } else if agents.into_iter().flatten().any(holds) {
                "it holds your ssh-agent's socket, which a box may reach only through --ssh-agent"
            } else if is_runtime_folder(source) {
                "it holds the sockets of the host's services; mount the one that you mean, by its own path"
            } else if masks::is_credential(source, home.as_deref()) {
                "it holds credentials, which stay on the host; see --ssh-agent, --github and `boxlink access`"
            } else if *writable && programs.iter().flatten().any(|program| holds(program)) {
                "the box could replace boxlink itself, which is in it"
            } else if source.canonicalize().ok().as_ref() != Some(source) {
                // A box with a writable mount above it could have put a link in its place.
                "it is gone, or has been replaced by a link; give the mounts again with `boxlink up`"
            } else {
                continue;
            };
        return Err(Error::failed(format_args!("cannot mount {}: {objection}", path.display())));
    }
    Ok(())
}

/// The host runs git in a box's project, which must therefore not be in any box's power to change.
pub fn check_pair(writer: &Record, other: &Record) -> Result<()> {
    let Some(checkout) = other.workspace.as_ref().map(|stored| &stored.checkout) else { return Ok(()) };
    let shared = writer
        .workspace
        .as_ref()
        .filter(|stored| stored.checkout.mode == Workspace::Mount)
        .map(|stored| &stored.checkout.top);
    // A shared tree has its own git folders covered, but not those of other projects inside it.
    let shared = shared.filter(|top| checkout.git_dir != top.join(".git"));
    let writable = writer.own_mounts().iter().filter(|mount| mount.writable).map(|mount| &mount.source);
    match writable
        .chain(shared)
        .find(|source| checkout.git_dir.starts_with(source) || source.starts_with(&checkout.git_dir))
    {
        Some(source) => Err(Error::failed(format_args!(
            "a box could write to {} through its mount of {}, and the host runs git there; use --workspace mount, or leave out :rw",
            checkout.git_dir.display(),
            source.display()
        ))),
        None => Ok(()),
    }
}
