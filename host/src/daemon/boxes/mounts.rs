//! Refuses mounts that would give a box a way round the host's decisions.

use std::path::{Path, PathBuf};

use boxlink::{BoxName, Error, Mount, Result};

use super::record::{Kind, Record};
use crate::daemon::{Context, guest_binary};

/// `path` with the links resolved in as much of it as exists.
fn resolved(path: &Path) -> PathBuf {
    let real = |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    path.ancestors().find_map(real).unwrap_or_else(|| path.into())
}

pub fn check(context: &Context, name: &BoxName, record: &Record, callers_agent: Option<&Path>) -> Result<()> {
    let (Kind::Local { mounts } | Kind::Image { mounts, .. }) = &record.kind else { return Ok(()) };
    if mounts.is_empty() {
        return Ok(());
    }
    let settings = context.config.settings(name)?;
    let own = context.home.folders().map(resolved);
    let settings_file = resolved(&context.home.settings_file());
    let agents = [settings.ssh_agent_socket.as_deref(), record.agent_socket.as_deref(), callers_agent];
    let programs = [std::env::current_exe().ok(), guest_binary::find(&settings, std::env::consts::ARCH).ok()];
    for Mount { path, source, writable } in mounts {
        let holds = |other: &Path| resolved(other).starts_with(source);
        let objection =
            if own.iter().any(|own| holds(own) || source.starts_with(own)) || holds(&settings_file) {
                "it holds boxlink's own settings or state; mount a narrower folder"
            } else if agents.into_iter().flatten().any(holds) {
                "it holds your ssh-agent's socket, which a box may reach only through --ssh-agent"
            } else if *writable && programs.iter().flatten().any(|program| holds(program)) {
                "the box could replace boxlink itself; leave out :rw"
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
