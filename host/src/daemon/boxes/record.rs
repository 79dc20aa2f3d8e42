//! What the host remembers about a box. The box can never write to it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use boxlink::rpc::{Surroundings, project_of};
use boxlink::{Address, BoxName, BoxOptions, Engine, Error, Forward, Mount, Result, Workspace};
use boxlink_protocol::handshake::Token;
use serde::{Deserialize, Serialize};

use crate::daemon::coding_agents::Launch;
use crate::daemon::workspace;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub id: Token,
    pub kind: Kind,
    pub workspace: Option<workspace::Stored>,
    pub env: BTreeMap<String, String>,
    /// The folder that the box was made for.
    pub project: Option<PathBuf>,
    /// Where that project was published then.
    pub origin: Option<String>,
    #[serde(default)]
    pub remotes: workspace::remotes::Remotes,
    /// The box's own secrets in the system's keychain.
    pub keychain_accounts: BTreeSet<String>,
    /// The agent of the command that granted access to one.
    pub agent_socket: Option<PathBuf>,
    /// Whether the box goes when the command that made it does.
    pub transient: bool,
    /// Whether it is half made or half removed, so that the next daemon removes it.
    #[serde(default)]
    pub unfinished: bool,
    /// Those of the command that said how to reach the box.
    pub surroundings: Surroundings,
    /// The paths in its mounts that it sees read-only, or without their credentials.
    #[serde(default)]
    pub covered: Vec<PathBuf>,
    pub forwards: BTreeSet<Forward>,
    /// The credential that the user left in it.
    pub exposure: Option<boxlink::Exposure>,
    /// The coding agent that it was made ready for.
    pub agent: Option<String>,
    /// How that agent is run in it.
    #[serde(default)]
    pub launch: Option<Launch>,
    /// The variables whose rules in its settings were written for that agent.
    #[serde(default)]
    pub lent_keys: BTreeSet<String>,
    /// Its own branch, if that may be another than `boxlink/NAME`.
    #[serde(default)]
    pub branch: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", tag = "type")]
pub enum Kind {
    /// A bubblewrap sandbox that boxlink starts and stops.
    Local { mounts: Vec<Mount> },
    /// A container that boxlink starts and stops.
    Image { engine: Engine, image: String, mounts: Vec<Mount> },
    /// A sandbox that something else runs. It is dialled unless `down` has disconnected it.
    Adopted { address: Address, down: bool },
}

impl Record {
    pub fn new(kind: Kind, surroundings: Surroundings) -> Self {
        Self {
            id: Token::random(),
            kind,
            workspace: None,
            env: BTreeMap::new(),
            project: surroundings.folder.as_deref().map(project_of).map(Into::into),
            origin: None,
            remotes: workspace::remotes::Remotes::default(),
            keychain_accounts: BTreeSet::new(),
            agent_socket: None,
            transient: false,
            unfinished: true,
            surroundings,
            covered: Vec::new(),
            forwards: BTreeSet::new(),
            exposure: None,
            agent: None,
            launch: None,
            lent_keys: BTreeSet::new(),
            branch: None,
        }
    }

    /// Leaves nothing that is, or leads to, a credential or a grant. A variable may hold either.
    pub fn drop_access(&mut self) {
        (self.agent_socket, self.exposure, self.launch, self.transient) = (None, None, None, false);
        // An adopted box may be dialled with that agent.
        if self.is_owned() {
            self.surroundings.forget_agent();
        }
        self.env.clear();
        self.forwards.clear();
        self.keychain_accounts.clear();
        self.lent_keys.clear();
    }

    /// Fails if `caller` is in a git project, and the box was made for another folder.
    pub fn check_project(&self, name: &BoxName, caller: &Surroundings) -> Result<()> {
        match (&self.project, workspace::project::top_of(caller)) {
            (Some(own), Some(other)) if own.canonicalize().ok().as_deref() != Some(other) => {
                Err(Error::failed(format_args!(
                    "box {name} belongs to the project {}; {}, or choose another name",
                    own.display(),
                    if own.exists() { "run this there" } else { "that is gone, so move it back" }
                )))
            }
            _ => Ok(()),
        }
    }

    pub fn is_owned(&self) -> bool {
        !matches!(self.kind, Kind::Adopted { .. })
    }

    pub fn is_image(&self) -> bool {
        matches!(self.kind, Kind::Image { .. })
    }

    pub fn mode(&self) -> Workspace {
        self.workspace.as_ref().map_or(Workspace::None, |stored| stored.checkout.mode)
    }

    /// The mounts that the user asked for.
    pub fn own_mounts(&self) -> &[Mount] {
        match &self.kind {
            Kind::Local { mounts } | Kind::Image { mounts, .. } => mounts,
            Kind::Adopted { .. } => &[],
        }
    }

    /// Those, and the ones that share the working tree.
    pub fn all_mounts(&self) -> Vec<Mount> {
        self.own_mounts()
            .iter()
            .chain(self.workspace.iter().flat_map(|stored| &stored.mounts))
            .cloned()
            .collect()
    }

    /// Takes in the options that are not settings.
    pub fn apply(&mut self, options: &BoxOptions) -> Result<()> {
        if let Some(name) = options.env.keys().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
            return Err(Error::usage(format_args!("{name:?} cannot name a variable")));
        }
        self.env.extend(options.env.clone());
        if options.workspace.is_some_and(|asked| asked != self.mode()) {
            return Err(Error::usage("a box's workspace cannot be changed; make another box"));
        }
        if self.mode() == Workspace::Mount && !self.is_owned() {
            return Err(Error::usage("--workspace mount works only on a box that boxlink starts itself"));
        }
        let image = if let Kind::Image { image, .. } = &self.kind { Some(image) } else { None };
        if options.image.is_some() && options.image.as_ref() != image {
            return Err(Error::usage("--image works only on a new box that boxlink starts itself"));
        }
        match &mut self.kind {
            _ if options.mounts.is_empty() => {}
            Kind::Local { mounts } => mounts.clone_from(&options.mounts),
            Kind::Image { mounts, .. } if *mounts == options.mounts => {}
            Kind::Image { .. } => {
                return Err(Error::usage("a container's mounts cannot be changed; make another box"));
            }
            Kind::Adopted { .. } => {
                return Err(Error::usage("--mount works only on a box that boxlink starts itself"));
            }
        }
        Ok(())
    }
}
