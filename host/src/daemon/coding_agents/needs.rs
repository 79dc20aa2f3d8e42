//! Finds on the host all that an agent's start needs: its program, keys and MCP servers.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use boxlink::agents::installation::{self, Installation};
use boxlink::agents::mcp::{self, McpServer};
use boxlink::agents::providers::{self, FoundKey, ModelApi};
use boxlink::agents::{UserSetup, Variables};
use boxlink::settings::KeySource;
use boxlink::{Agent, Error, Mount, OsBytes, Result};

use super::{Start, programs};
use crate::daemon::blocking;
use crate::daemon::boxes::Managed;

pub struct Needs {
    pub setup: UserSetup,
    /// The environment that `setup` was read with.
    pub variables: Variables,
    /// The user's arguments, or those of the agent that is joined.
    pub arguments: Vec<OsBytes>,
    /// It is an error only for an image, which may have the agent itself.
    pub installation: Result<Installation>,
    /// The program's folder in the store, if it cannot run where it is.
    pub stored: Option<String>,
    /// Empty if the agent signs in by itself.
    pub apis: Vec<ModelApi>,
    pub mcp: BTreeMap<String, McpServer>,
    pub notes: Vec<String>,
}

impl Needs {
    pub(super) async fn find(
        start: &Start<'_>,
        existing: Option<&Managed>,
        is_joined: bool,
        mut variables: Variables,
    ) -> Result<Self> {
        let context = start.registry.context.clone();
        let file = context.config.file()?;
        let (settings, record) =
            (file.resolve(Some(&start.name)), existing.map(|sandbox| sandbox.record().clone()));
        let lent = match existing {
            Some(sandbox) => sandbox.lent.read(sandbox, Clone::clone).await,
            None => Default::default(),
        };
        let ours = record.as_ref().map(|record| record.lent_keys.clone()).unwrap_or_default();
        let mut configured = file.keys_with_a_source(Some(&start.name));
        let by_hand = settings
            .keys
            .iter()
            .filter(|(name, key)| key.source == KeySource::Given && !ours.contains(*name));
        configured.extend(by_hand.map(|(name, _)| name.clone()).filter(|name| lent.keys.contains_key(name)));

        let (agent, project, asked) = (start.agent.clone(), start.project.clone(), start.asked.clone());
        let in_box = record.iter().flat_map(|record| &record.env).chain(&asked.options.env);
        variables.extend(
            in_box
                .filter(|(name, _)| agent.reads_variable(name))
                .map(|(name, value)| (name.clone(), value.clone())),
        );
        let has_own_login = record
            .as_ref()
            .is_some_and(|record| record.agent.as_ref() == Some(&agent.name) && ours.is_empty());
        let is_image =
            asked.options.image.is_some() || record.as_ref().is_some_and(|record| record.is_image());
        let in_use = start
            .registry
            .all()
            .iter()
            .filter_map(|sandbox| sandbox.record().launch.clone()?.stored)
            .collect();
        blocking(move || {
            let arguments = if is_joined { lent.arguments } else { asked.arguments };
            let read = |variables: &Variables| UserSetup::read(&agent, &project, variables).map(|setup| setup.with_arguments(&arguments));
            let mut setup = read(&variables)?;
            let installation = Installation::find(&setup);
            if !is_image {
                installation.as_ref().map_err(Error::clone)?;
            }
            let mut apis = if asked.sign_in { Vec::new() } else { providers::find(&setup, &configured)? };
            // From a shell that lacks the key, a box carries on with the one that it was started with.
            if apis.is_empty() && !asked.sign_in && !ours.is_empty() && !lent.variables.is_empty() {
                (setup, variables) = (read(&lent.variables)?, lent.variables);
                apis = providers::find(&setup, &configured)?;
            }
            if apis.is_empty() && !(asked.sign_in || has_own_login || agent.providers.is_empty()) {
                return Err(Error::failed(format_args!(
                    "{} has no API key; {}",
                    agent.name,
                    setup.how_to_add_key()
                )));
            }
            let wanted = settings.mcp_servers.iter().chain(&asked.mcp).collect();
            let mcp = find_servers(&setup, &file.agents()?, &wanted);
            let missing = |name: &&String| !mcp.contains_key(*name);
            if let Some(name) = asked.mcp.iter().find(missing) {
                let known = mcp::entries(&setup).into_keys().collect::<Vec<_>>().join(", ");
                let known = if known.is_empty() {
                    format!("add it to {} here first", agent.name)
                } else {
                    format!("you have {known}")
                };
                return Err(Error::usage(format_args!("there is no MCP server {name:.60?}; {known}")));
            }
            let notes = wanted
                .into_iter()
                .filter(missing)
                .map(|name| format!("mcp.servers names {name}, which none of your agents has; `boxlink config` changes that"))
                .chain(mcp.iter().filter_map(|(name, server)| missing_program(name, server, &setup)));
            let stored = installation
                .as_ref()
                .ok()
                .map(|found| programs::store(&context.home, &agent, found, is_image, &in_use));
            Ok(Self {
                notes: notes.collect(),
                stored: stored.transpose()?.flatten(),
                setup,
                variables,
                arguments,
                installation,
                apis,
                mcp,
            })
        })
        .await
    }

    /// Each key, with the provider that it is for.
    pub fn keys(&self) -> impl Iterator<Item = (&ModelApi, &FoundKey)> {
        self.apis.iter().flat_map(|api| api.keys.iter().map(move |key| (api, key)))
    }

    /// What to add to `net.allow`. A server that has a key or an alias needs no rule.
    pub fn network(&self) -> impl Iterator<Item = String> {
        let agent = &self.setup.agent;
        let for_sign_in = agent.sign_in_network.iter().filter(|_| self.apis.is_empty());
        let keyless = self.apis.iter().filter(|api| api.keys.is_empty() && api.alias_of.is_none());
        agent.network.iter().chain(for_sign_in).cloned().chain(keyless.map(|api| api.server.to_string()))
    }

    pub fn mounts(&self) -> Result<Vec<Mount>> {
        let parts = self.installation.iter().flat_map(Installation::parts);
        let in_place = parts.filter_map(|part| match &part.needs {
            installation::Needs::InPlace(folders) => Some(folders),
            installation::Needs::Portable(_) => None,
        });
        in_place.flatten().collect::<BTreeSet<_>>().into_iter().map(|path| Mount::new(path, false)).collect()
    }
}

/// Agents say nothing of a server that fails to start.
fn missing_program(name: &str, server: &McpServer, setup: &UserSetup) -> Option<String> {
    let McpServer::Stdio { argv, variables, folder } = server else { return None };
    let (program, path) = (argv.first()?, variables.get("PATH").or(setup.variables.get("PATH")));
    let folder = setup.project.join(folder.clone().unwrap_or_default());
    which::which_in(program, path, folder)
        .is_err()
        .then(|| format!("the MCP server {name} cannot start: {program} is not found"))
}

/// The agent's own servers come first, and then those of the user's other agents.
fn find_servers(
    setup: &UserSetup,
    agents: &[Agent],
    wanted: &BTreeSet<&String>,
) -> BTreeMap<String, McpServer> {
    let mut found = BTreeMap::new();
    let others = agents.iter().filter(|other| other.name != setup.agent.name);
    let mut others = others.filter_map(|other| UserSetup::read(other, &setup.project, &setup.variables).ok());
    let mut next = (!wanted.is_empty()).then_some(Cow::Borrowed(setup));
    while let Some(setup) = next {
        let entries = mcp::entries(&setup);
        for &name in wanted {
            if let Some(server) = entries.get(name.as_str()).and_then(|entry| McpServer::of(entry, &setup)) {
                found.entry(name.clone()).or_insert(server);
            }
        }
        next = (found.len() < wanted.len()).then(|| others.next()).flatten().map(Cow::Owned);
    }
    found
}
