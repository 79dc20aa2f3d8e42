//! Where boxlink keeps its files.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::{BoxName, Error, Result};

/// The folders of one user's boxlink. Each has its own daemon, boxes and settings.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Home {
    /// Set if everything is under one folder.
    root: Option<PathBuf>,
    config: PathBuf,
    state: PathBuf,
    cache: PathBuf,
}

impl Home {
    /// `$BOXLINK_HOME` if it is set, and otherwise the XDG folders.
    pub fn from_env() -> Result<Self> {
        if let Some(root) = env::var_os("BOXLINK_HOME").filter(|root| !root.is_empty()) {
            return Self::at(root);
        }
        let xdg = |variable, fallback| {
            let chosen = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
            let base = chosen.or_else(|| Some(env::home_dir()?.join(fallback)));
            base.map(|base| base.join("boxlink"))
                .ok_or_else(|| Error::failed("there is no home folder; set BOXLINK_HOME"))
        };
        let (config, cache) = (xdg("XDG_CONFIG_HOME", ".config")?, xdg("XDG_CACHE_HOME", ".cache")?);
        Ok(Self { root: None, config, state: xdg("XDG_STATE_HOME", ".local/state")?, cache })
    }

    /// Everything under one folder.
    pub fn at(root: impl AsRef<Path>) -> Result<Self> {
        let root = std::path::absolute(root).map_err(Error::cannot("find boxlink's folder"))?;
        Ok(Self {
            config: root.clone(),
            state: root.join("state"),
            cache: root.join("cache"),
            root: Some(root),
        })
    }

    /// The value of `BOXLINK_HOME` that leads another process here.
    #[doc(hidden)]
    pub fn variable(&self) -> OsString {
        self.root.clone().unwrap_or_default().into()
    }

    /// The folders for settings, state and the cache.
    pub fn folders(&self) -> [&Path; 3] {
        [&self.config, &self.state, &self.cache]
    }

    /// The settings.
    pub fn settings_file(&self) -> PathBuf {
        self.config.join("config.toml")
    }

    /// The audit log.
    pub fn log_file(&self) -> PathBuf {
        self.state.join("log.jsonl")
    }

    /// The daemon's socket.
    pub fn socket(&self) -> PathBuf {
        self.state.join("daemon.sock")
    }

    /// Locked for as long as a daemon runs.
    pub fn lock_file(&self) -> PathBuf {
        self.state.join("daemon.lock")
    }

    /// The folder for the daemon's other files, which only the user can enter.
    pub fn state(&self) -> &Path {
        &self.state
    }

    /// The folder for downloads.
    pub fn cache(&self) -> &Path {
        &self.cache
    }

    /// The folder that holds one folder for each box.
    pub fn boxes(&self) -> PathBuf {
        self.state.join("boxes")
    }

    /// The folder that holds one folder for each box that was removed and can be restored.
    pub fn trash(&self) -> PathBuf {
        self.state.join("trash")
    }

    /// The names of the boxes, read from the disk with no daemon.
    #[doc(hidden)]
    pub fn box_names(&self) -> Vec<BoxName> {
        names_in(&self.boxes())
    }

    /// The same for the trash.
    #[doc(hidden)]
    pub fn removed_names(&self) -> Vec<BoxName> {
        names_in(&self.trash())
    }

    /// The folder of one box.
    pub fn box_folder(&self, name: &BoxName) -> PathBuf {
        self.boxes().join(name.as_str())
    }
}

/// A folder in the trash has the box's id after its name and a dot.
fn names_in(folder: &Path) -> Vec<BoxName> {
    let folders = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let names = folders.filter_map(|entry| entry.path().file_stem()?.to_str()?.parse().ok());
    names.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}
