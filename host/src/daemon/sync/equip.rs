//! Gives a box the user's settings for a coding agent, without the logins that people keep in them.

use std::path::Path;
use std::{fs, io};

use boxlink::rpc::Surroundings;
use boxlink::{Agent, Error, Result};
use boxlink_protocol::os::OsBytes;
use serde_json::Value;
use toml_edit::{DocumentMut, Item, TableLike};

use super::end::End;
use super::{agents, on_host};
use crate::daemon::blocking;
use crate::daemon::boxes::Managed;
use crate::daemon::workspace::secrets;

/// Adds the settings that the box lacks. Returns those that were left out.
pub async fn equip(sandbox: &Managed, agent: &'static Agent, caller: &Surroundings) -> Result<Vec<OsBytes>> {
    sandbox.session().await?;
    sandbox.amend(|record| record.agent = Some(agent.name.into()))?;
    let cannot = || Error::cannot(format!("copy your settings for {}", agent.name));
    let folder = caller.home().ok_or_else(|| Error::failed("there is no home folder"))?.join(agent.folder);
    let stage = sandbox.scratch_folder().map_err(cannot())?;
    let (host, at, failed) = (on_host(sandbox, stage.path()), stage.path().to_owned(), cannot());
    let (paths, left_out) = blocking(move || gather(agent, &folder, &at).map_err(failed)).await?;
    let seen = End::Host(&host).inspect(paths.clone()).await?;
    let settings: Vec<_> =
        paths.into_iter().zip(seen).filter_map(|(path, seen)| Some((path, seen.version()?))).collect();
    agents::propagate(agent, &host, &settings, sandbox).await.map(|_| left_out)
}

/// People link their settings in from elsewhere. A link deeper down is a stranger's, and could lead to anything.
fn is_wanted(entry: &walkdir::DirEntry) -> bool {
    entry.file_name() != ".git" && (entry.depth() <= 1 || !entry.path_is_symlink())
}

fn gather(agent: &Agent, folder: &Path, stage: &Path) -> io::Result<(Vec<OsBytes>, Vec<OsBytes>)> {
    let (mut taken, mut left_out) = (Vec::new(), Vec::new());
    let walks = agent.settings.iter().map(|name| walkdir::WalkDir::new(folder.join(name)).follow_links(true));
    let entries = walks.flat_map(|walk| walk.into_iter().filter_entry(is_wanted)).flatten();
    for entry in entries.filter(|entry| entry.file_type().is_file()) {
        let (file, path) = (entry.path(), entry.path().strip_prefix(folder).map_err(io::Error::other)?);
        let (real, bytes) = (file.canonicalize()?, fs::read(file)?);
        let is_secret = secrets::holds_key(&bytes)
            || [path, &real].iter().any(|path| secrets::by_name(path.as_os_str().as_encoded_bytes()));
        let name = entry.file_name().to_string_lossy();
        let configures = entry.depth() <= 1
            || ["mcp.json", "plugin.json", "marketplace.json"].iter().any(|end| name.ends_with(end));
        let clean = if configures { without_logins(path, bytes) } else { Some(bytes) };
        let Some(clean) = clean.filter(|_| !is_secret) else {
            left_out.push(file.into());
            continue;
        };
        let staged = stage.join(path);
        staged.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(&staged, clean)?;
        fs::set_permissions(staged, file.metadata()?.permissions())?;
        taken.push(path.into());
    }
    Ok((taken, left_out))
}

fn names_a_login(name: &str) -> bool {
    let name = name.to_lowercase().replace(['_', '-'], "");
    ["env", "environment", "headers", "httpheaders", "mcp", "mcpservers", "shellenvironmentpolicy"]
        .contains(&name.as_str())
        || ["accesskey", "apikey", "authorization", "password", "secret"]
            .iter()
            .any(|word| name.contains(word))
        || name.ends_with("token")
}

/// `None` for settings that cannot be read, and so cannot be cleaned.
fn without_logins(path: &Path, bytes: Vec<u8>) -> Option<Vec<u8>> {
    fn clean_json(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|name, _| !names_a_login(name));
                fields.values_mut().for_each(clean_json);
            }
            Value::Array(items) => items.iter_mut().for_each(clean_json),
            _ => {}
        }
    }
    /// Only the values are carried over, since a comment may hold an old key.
    fn clean_toml(table: &dyn TableLike) -> toml_edit::Table {
        let kept = table.iter().filter(|(name, _)| !names_a_login(name));
        let clean = |item: &Item| match item.clone().into_array_of_tables() {
            _ if item.is_table_like() => item.as_table_like().map(clean_toml).map_or(Item::None, Item::Table),
            Ok(tables) => Item::ArrayOfTables(tables.iter().map(|table| clean_toml(table)).collect()),
            Err(other) => {
                other.as_value().map_or(Item::None, |value| value.clone().decorated(" ", "").into())
            }
        };
        kept.map(|(name, item)| (name, clean(item))).collect()
    }
    let text = || str::from_utf8(&bytes).ok().map(|text| text.trim_start_matches('\u{feff}'));
    match path.extension().and_then(|ending| ending.to_str()) {
        Some("json" | "jsonc") => {
            let mut value = serde_json::from_str(text()?).ok()?;
            clean_json(&mut value);
            serde_json::to_vec_pretty(&value).ok()
        }
        Some("toml") => Some(
            DocumentMut::from(clean_toml(text()?.parse::<DocumentMut>().ok()?.as_table())).to_string().into(),
        ),
        _ => Some(bytes),
    }
}
