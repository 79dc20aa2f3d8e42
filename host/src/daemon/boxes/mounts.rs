//! Refuses mounts that would give a box a way round the host's decisions.

use std::path::{Path, PathBuf};

use boxlink::{BoxName, Error, Mount, Result, Workspace};

use super::record::Record;
use crate::daemon::{Context, guest_binary};

/// `path` with the links resolved in as much of it as exists.
pub fn resolved(path: &Path) -> PathBuf {
    let real = |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    path.ancestors().find_map(real).unwrap_or_else(|| path.into())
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
    for Mount { path, source, writable } in &mounts {
        let holds = |other: &Path| resolved(other).starts_with(source);
        let objection =
            if own.iter().any(|own| holds(own) || source.starts_with(own)) || holds(&settings_file) {
                "it holds boxlink's own settings or state; mount a narrower folder"
            } else if agents.into_iter().flatten().any(holds) {
                "it holds your ssh-agent's socket, which a box may reach only through --ssh-agent"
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
