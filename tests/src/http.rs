//! Serves a folder over HTTP on loopback.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{Background, Host, eventually};

/// It stops when it is dropped.
#[derive(Debug)]
pub struct FileServer {
    /// Its address, with no trailing slash.
    pub url: String,
    log: PathBuf,
    _process: Background,
}

impl FileServer {
    /// Serves `folder` on a free port.
    pub fn start(host: &Host, folder: &Path) -> Self {
        let log = host.root().join(format!("home/http-{}.log", fastrand::u64(..)));
        let serve = "exec python3 -um http.server 0 --bind 127.0.0.1 --directory";
        let process = host.start(&format!("{serve} {} >{} 2>&1", folder.display(), log.display()));
        let port = || {
            fs::read_to_string(&log)
                .ok()?
                .split(" port ")
                .nth(1)?
                .split_once(' ')
                .map(|(port, _)| port.to_owned())
        };
        eventually("the server listens", || port().is_some());
        Self { url: format!("http://127.0.0.1:{}", port().unwrap()), log, _process: process }
    }

    /// How many requests it has had.
    pub fn requests(&self) -> usize {
        fs::read_to_string(&self.log).unwrap().matches("\"GET ").count()
    }
}
