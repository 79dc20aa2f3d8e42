//! The daemon's view of the settings file, which is never staler than the question asked of it.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};

use boxlink::settings::{Settings, SettingsFile};
use boxlink::{BoxName, Home, Result};
use tokio::sync::watch;

use super::lock;

/// Changes whenever the file does.
type Version = Option<(u64, u64, i64, i64)>;

struct Loaded {
    version: Version,
    current: Result<Arc<SettingsFile>>,
    last_valid: Arc<SettingsFile>,
    /// What `last_valid` comes to for each box that has asked.
    resolved: HashMap<BoxName, Settings>,
}

pub struct Config {
    home: Home,
    loaded: Mutex<Loaded>,
    changes: watch::Sender<()>,
}

impl Config {
    pub fn new(home: Home) -> Self {
        let loaded = Loaded {
            version: None,
            current: Ok(Arc::default()),
            last_valid: Arc::default(),
            resolved: HashMap::new(),
        };
        Self { home, loaded: Mutex::new(loaded), changes: watch::Sender::default() }
    }

    /// Fails while the file has a mistake in it, so that nothing is granted on a guess.
    pub fn file(&self) -> Result<Arc<SettingsFile>> {
        let version = self.home.settings_file().metadata().ok();
        let version = version.map(|meta| (meta.ino(), meta.len(), meta.ctime(), meta.ctime_nsec()));
        let mut loaded = lock(&self.loaded);
        // A failure may have been the system's and not the file's, so it is not remembered.
        if loaded.version != version || loaded.current.is_err() {
            let current = SettingsFile::load(&self.home).map(Arc::new);
            if loaded.version == version && current.is_err() {
                return current;
            }
            let last_valid = current.clone().unwrap_or_else(|_| loaded.last_valid.clone());
            *loaded = Loaded { version, current, last_valid, resolved: HashMap::new() };
            self.changes.send_replace(());
        }
        loaded.current.clone()
    }

    pub fn settings(&self, name: &BoxName) -> Result<Settings> {
        self.file().map(|_| self.resolved(name))
    }

    /// For settings that grant nothing, so that a slip in the file does not cut running boxes off.
    pub fn last_valid(&self, name: &BoxName) -> Settings {
        drop(self.file());
        self.resolved(name)
    }

    /// The same, for the file as a whole.
    pub fn last_valid_file(&self) -> Arc<SettingsFile> {
        drop(self.file());
        lock(&self.loaded).last_valid.clone()
    }

    fn resolved(&self, name: &BoxName) -> Settings {
        let Loaded { last_valid, resolved, .. } = &mut *lock(&self.loaded);
        resolved.entry(name.clone()).or_insert_with(|| last_valid.resolve(Some(name))).clone()
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Removes a box's overrides.
    pub fn forget(&self, name: &BoxName) -> Result<()> {
        lock(&self.loaded).resolved.remove(name);
        self.edit(|file| Ok(file.unset(Some(name), None)))
    }

    /// Saves the file if `change` says that it changed it.
    pub fn edit(&self, change: impl FnOnce(&mut SettingsFile) -> Result<bool>) -> Result<()> {
        let mut file = SettingsFile::load_unchecked(&self.home)?;
        if change(&mut file)? {
            file.save()?;
            // Two saves within one tick of the clock can look alike.
            lock(&self.loaded).version = None;
            drop(self.file());
        }
        Ok(())
    }
}
