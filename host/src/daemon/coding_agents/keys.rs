//! Lends a box the agent's keys and MCP servers: the rules go in its settings, and the secrets stay with the daemon.

use std::collections::BTreeSet;

use boxlink::Result;
use boxlink::settings::{Key, SettingsFile, Source};

use super::needs::Needs;
use crate::daemon::boxes::Managed;

/// The end of each alias that boxlink makes by itself.
const OUR_ALIASES: &str = ".boxlink.internal=";

pub async fn lend(sandbox: &Managed, needs: &Needs, more_servers: &[String]) -> Result<()> {
    let (scope, earlier) = (Some(&sandbox.name), sandbox.record().lent_keys.clone());
    let file = sandbox.context.config.file()?;
    let current = |key: &str| Key::find(key).map(|key| file.lookup(scope, &key));

    // The box's own value of each setting. An empty one is removed.
    let (mut wanted, mut lent) = (Vec::new(), BTreeSet::new());
    for (api, key) in needs.keys() {
        let setting = |last| format!("keys.{}.{last}", key.variable);
        if key.key.is_some() {
            wanted.push((setting("source"), vec!["given".into()]));
        } else if current(&setting("hosts"))?.1 != Source::Default && !earlier.contains(&key.variable) {
            continue;
        }
        wanted.extend([
            (setting("hosts"), vec![api.server.to_string()]),
            (setting("paths"), api.paths.clone()),
        ]);
        lent.insert(key.variable.clone());
    }
    for stale in earlier.difference(&lent) {
        let is_ours = current(&format!("keys.{stale}.source"))?.0 == ["given"];
        let parts = ["hosts", "paths"].into_iter().chain(is_ours.then_some("source"));
        wanted.extend(parts.map(|last| (format!("keys.{stale}.{last}"), Vec::new())));
    }
    let aliases =
        needs.apis.iter().filter_map(|api| Some(format!("{}={}", api.server, api.alias_of.as_ref()?)));
    let theirs = current("net.aliases")?.0.into_iter().filter(|alias| !alias.contains(OUR_ALIASES));
    wanted.push(("net.aliases".into(), theirs.chain(aliases).collect()));
    let mut servers = current("mcp.servers")?.0;
    more_servers.iter().for_each(|name| servers.extend((!servers.contains(name)).then(|| name.clone())));
    wanted.push(("mcp.servers".into(), servers));

    // No key is held while its rule names another server: the old goes first, and the new comes last.
    let keys = needs.keys().filter_map(|(_, key)| Some((key.variable.clone(), key.key.clone()?)));
    let keys: std::collections::BTreeMap<_, _> = keys.collect();
    wanted.retain(|(key, value)| current(key).is_ok_and(|(now, _)| now != *value));
    let moves = |name: &String| wanted.iter().any(|(key, _)| key.starts_with(&format!("keys.{name}.")));
    sandbox.lent.change(sandbox, |lent| lent.keys.retain(|name, _| !moves(name))).await?;
    sandbox
        .amend(|record| (record.lent_keys, record.agent) = (lent, Some(needs.setup.agent.name.clone())))?;
    if !wanted.is_empty() {
        sandbox.context.config.edit(|file| write(file, sandbox, &wanted))?;
    }
    let store = |lent: &mut crate::daemon::credentials::Lent| {
        lent.keys.extend(keys);
        lent.arguments.clone_from(&needs.arguments);
        (lent.variables, lent.mcp) = (needs.variables.clone(), needs.mcp.clone());
    };
    sandbox.lent.change(sandbox, store).await
}

fn write(file: &mut SettingsFile, sandbox: &Managed, wanted: &[(String, Vec<String>)]) -> Result<bool> {
    for (key, value) in wanted {
        if value.is_empty() {
            file.unset(Some(&sandbox.name), Some(key));
        } else {
            file.set(Some(&sandbox.name), &Key::find(key)?, value)?;
            sandbox.note("config", format_args!("{key} = {}", value.join(", ")));
        }
    }
    Ok(true)
}
