//! The real coding agents, with stand-ins for github.com and the model APIs.

use std::fs;
use std::net::TcpStream;
use std::ops::Deref;
use std::path::PathBuf;

use serde_json::Value;

use crate::forge::Forge;
use crate::{Background, Host, eventually, rig};

/// The user's key for every model.
pub const KEY: &str = "sk-test-0123456789abcdefghijklmnop";

/// The rig with the pinned agents, or the one that `AGENTS` names.
pub fn installed() -> PathBuf {
    rig(&std::env::var("AGENTS").unwrap_or("agents".into()))
}

/// A host that has the agents on its `PATH`, and whose project `p/` is on github.com.
#[derive(Debug)]
pub struct Agents {
    forge: Forge,
    _model: Background,
}

impl Deref for Agents {
    type Target = Forge;

    fn deref(&self) -> &Forge {
        &self.forge
    }
}

impl Agents {
    /// With [`KEY`] in each of these variables.
    pub fn with_keys(variables: &[&str]) -> Self {
        let mut host = Host::default();
        host.add_to_path(&installed().join("node_modules/.bin"));
        variables.iter().for_each(|variable| host.set(variable, KEY));
        let forge = Forge::as_github(host);
        fs::write(forge.path("forge/model.py"), include_str!("model.py")).unwrap();
        let model = forge.start("exec /usr/bin/python3 forge/model.py $PWD/forge 2>forge/model.log");
        eventually("the model listens", || TcpStream::connect("127.0.0.2:443").is_ok());
        Self { forge, _model: model }
    }

    /// Says what the model does when it is told to `do task NAME`: a shell script, `fetch URL` or `mcp TOOL`.
    pub fn task(&self, name: &str, task: &str) {
        fs::write(self.path("forge/tasks").join(name), task).unwrap();
    }

    /// What the model was told of that task's tool call.
    #[track_caller]
    pub fn result(&self, name: &str) -> String {
        fs::read_to_string(self.path("forge/results").join(name)).unwrap()
    }

    /// The model's requests, each with its `place`, `login` and `body`.
    pub fn model_requests(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.path("forge/model-requests")).unwrap();
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
