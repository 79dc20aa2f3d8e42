//! Finds the guest program for a box.

use std::env;
use std::path::PathBuf;

use crate::settings::Settings;
use crate::{Error, Result};

/// The guest for a processor that `uname -m` calls `arch`.
pub fn find(settings: &Settings, arch: &str) -> Result<PathBuf> {
    locate(settings, arch).map_err(|missing| {
        Error::failed(format_args!(
            "{missing}; install it there, or name its folder with `boxlink config set guest.dir PATH`"
        ))
    })
}

/// The same, with an error that says only what is missing.
pub(crate) fn locate(settings: &Settings, arch: &str) -> std::result::Result<PathBuf, String> {
    // An upgrade may have deleted the folder that a running daemon came from.
    let programs = [env::current_exe().ok()]
        .into_iter()
        .chain(std::iter::once_with(|| which::which("boxlink").ok()?.canonicalize().ok()));
    let beside_us = || {
        programs
            .flatten()
            .filter_map(|program| Some(program.parent()?.to_owned()))
            .find(|folder| folder.exists())
    };
    let folder: PathBuf = settings.guest_dir.clone().or_else(beside_us).unwrap_or_default();
    // The plain name is built with boxlink itself, so on another system it is no Linux program.
    let native = cfg!(target_os = "linux") && arch == env::consts::ARCH;
    let names: Vec<_> =
        native.then(|| "boxlink-guest".into()).into_iter().chain([format!("boxlink-guest-{arch}")]).collect();
    let found = names.iter().map(|name| folder.join(name)).find(|path| path.is_file());
    found.ok_or_else(|| format!("there is no {} in {}", names[0], folder.display()))
}
