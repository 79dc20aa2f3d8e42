//! The agent's configuration and variables as a box gets them: the user's, cleaned, with what makes it start ready.

use std::collections::BTreeMap;
use std::path::Path;

use boxlink::agents::document::{self, Format, Lists};
use boxlink::agents::providers::{LentKey, ModelApi};
use boxlink::agents::{Files, Mode, Variables, mcp};
use boxlink::{Error, OsBytes, Result};
use serde_json::{Value, json};

use super::gather::{Content, Gatherer};
use super::redact;
use crate::daemon::proxy::placeholder;

/// How much of a key Claude Code keeps to remember that it was approved.
const KEY_TAIL: usize = 20;

impl Gatherer<'_> {
    /// The variables of the agent's process. `own` are the box's, which the user set.
    pub fn variables(&mut self, mode: &Mode, own: &Variables) -> Variables {
        let (needs, setup) = (self.needs, &self.needs.setup);
        let ours = setup.agent.env.iter().chain(&mode.env).filter(|(name, _)| !own.contains_key(*name));
        let mut variables: Variables = ours.map(|(name, value)| (name.clone(), value.clone())).collect();
        variables.extend((!own.contains_key("BROWSER")).then(|| ("BROWSER".into(), "xdg-open".into())));
        let is_key = |name: &String| {
            needs.keys().any(|(_, key)| key.variable == *name)
                || setup.agent.providers.iter().any(|provider| provider.keys.contains(name))
        };
        let mut named = Vec::new();
        for (_, mut value) in setup.config.iter().filter(|_| !setup.agent.variable_fields.is_empty()).cloned()
        {
            document::retain_strings(&mut value, &mut |names, text| {
                let names_one =
                    setup.agent.variable_fields.iter().any(|field| names.contains(&field.as_str()));
                named.extend(names_one.then(|| text.clone()));
                true
            });
        }
        let is_read = |name: &String| setup.agent.reads_variable(name) || named.contains(name);
        for (name, value) in setup.variables.iter().filter(|(name, _)| is_read(name) && !is_key(name)) {
            let value = self.for_box(&[name], value);
            if redact::is_secret(&["env", name], &value)
                || redact::tokens(value.as_bytes(), &self.keys).is_some()
            {
                self.notes.push(format!("left out the variable {name}: it holds a secret"));
            } else {
                variables.insert(name.clone(), self.places.rewrite(&value));
            }
        }
        variables
    }

    /// The user's arguments for the box. A file that one names by its whole path is taken along.
    pub fn arguments(&mut self) -> Vec<OsBytes> {
        let needs = self.needs;
        let for_box = |word: &OsBytes| {
            let Some(text) = word.as_os_str().to_str() else { return word.clone() };
            let (option, value) = text.split_at(text.find('=').map_or(0, |at| at + 1));
            let value = self.follow_argument(value).unwrap_or_else(|| {
                let bare = value.trim_matches('"');
                let api = needs.apis.iter().find(|api| api.written_url.as_deref() == Some(bare));
                api.map_or(value.into(), |api| value.replace(bare, &api.url_in_box))
            });
            format!("{option}{value}").as_str().into()
        };
        needs.arguments.iter().map(for_box).collect()
    }

    /// A setting with a placeholder for a key that is lent, and a gateway's URL as the box reaches it.
    fn for_box(&self, names: &[&str], value: &str) -> String {
        for api in &self.needs.apis {
            if api.written_url.as_deref() == Some(value.trim()) {
                return api.url_in_box.clone();
            }
            for found in &api.keys {
                let stand_in = placeholder::of(self.box_id, &found.variable);
                let is_written = found.written.as_deref() == Some(value.trim());
                match &found.key {
                    Some(LentKey::Command(_)) if is_written => return format!("echo {stand_in}"),
                    Some(LentKey::Value(key)) if self.keys.contains(key) && value.contains(key) => {
                        return value.replace(key, &stand_in);
                    }
                    // A local server's key may be a plain word, which other settings have too.
                    Some(LentKey::Value(key))
                        if is_written && (value != key || redact::is_secret(names, value)) =>
                    {
                        return stand_in;
                    }
                    _ => {}
                }
            }
        }
        value.into()
    }

    /// Returns a note for each that it removed.
    pub fn remove_secrets(&self, file: &Path, value: &mut Value) -> Vec<String> {
        let mut notes = Vec::new();
        document::retain_strings(value, &mut |names, text| {
            *text = self.for_box(names, text);
            let is_secret = !text.contains("boxlink_placeholder") && redact::is_secret(names, text);
            let clean = redact::tokens(text.as_bytes(), &self.keys);
            if is_secret || clean.is_some() {
                notes.push(format!(
                    "left out the secret in {} of {}",
                    names.join("."),
                    self.places.shown(file)
                ));
            }
            clean.into_iter().for_each(|clean| *text = String::from_utf8_lossy(&clean).into());
            !is_secret
        });
        notes
    }

    pub fn make_config(&mut self, mode: &Mode) -> Result<()> {
        let (setup, agent) = (&self.needs.setup, &self.needs.setup.agent);
        let mut documents = BTreeMap::new();
        for (name, whole) in &setup.config {
            let file = setup.on_host(&agent.path(name));
            let mut value = match agent.only.get(name) {
                Some(fields) => {
                    fields.iter().filter_map(|field| Some((field, whole.get(field)?.clone()))).collect()
                }
                None => whole.clone(),
            };
            for path in fields_in(name, &agent.mcp_from).chain(fields_in(name, &agent.omit)) {
                remove_field(&mut value, &setup.fields(path, ""));
            }
            self.replace_key_programs(name, &mut value);
            self.notes.extend(self.remove_secrets(&file, &mut value));
            document::retain_strings(&mut value, &mut |names, text| {
                *text = self.with_moved_folders(text);
                self.follow_setting(&file, &agent.path(name), names, text);
                true
            });
            documents.insert(name.clone(), value);
        }
        documents
            .values_mut()
            .for_each(|value| *value = document::map_text(value, &|text| self.places.rewrite(text)));

        let with_keys =
            self.needs.apis.iter().filter(|api| !api.keys.is_empty()).map(|api| (&api.files, Some(api)));
        let servers = self.mcp_servers();
        for (files, api) in
            [(&agent.files, None), (&mode.files, None), (&servers, None)].into_iter().chain(with_keys)
        {
            for (name, fields) in files {
                let fields = document::map_text(fields, &|text| self.expand(text, api));
                document::merge(documents.entry(name.clone()).or_default(), &fields, Lists::Extend);
            }
        }
        for (name, value) in documents {
            let path = agent.path(&name);
            self.find_rules(&name, &path, &value);
            let text = match (value, Format::of(&path)) {
                (Value::String(text), _) => Ok(text),
                (value, Some(format)) => format.print(&value),
                _ => Err("only a JSON or TOML file takes fields".into()),
            };
            let text = text.map_err(|why| {
                Error::failed(format_args!("cannot write {name} for {}: {why}", agent.name))
            })?;
            self.files.insert(path, Content::Made(text));
        }
        Ok(())
    }

    /// Remembers which fields of the file `name`, which the box has at `path`, are rules.
    pub fn find_rules(&mut self, name: &str, path: &Path, value: &Value) {
        let setup = &self.needs.setup;
        for names in fields_in(name, &setup.agent.rules).map(|fields| setup.fields(fields, "")) {
            if let Some(rules) = document::field(value, &names).cloned() {
                let all = self.rules.entry(path.into()).or_default();
                document::merge(all, &document::nested(names, rules), Lists::Replace);
            }
        }
    }

    /// The host runs each program that prints a key, so the box gets one that prints the placeholder.
    fn replace_key_programs(&self, file: &str, value: &mut Value) {
        for (api, key) in self.needs.keys() {
            for path in fields_in(file, key.program_at.as_slice()) {
                let names = self.needs.setup.fields(path, &api.name);
                if remove_field(value, &names).is_some() {
                    let echo =
                        json!({"command": "echo", "args": [placeholder::of(self.box_id, &key.variable)]});
                    document::merge(value, &document::nested(names, echo), Lists::Replace);
                }
            }
        }
    }

    /// `text` with the value of each variable that moves the agent's folder, since a box has none of them.
    fn with_moved_folders(&self, text: &str) -> String {
        let setup = &self.needs.setup;
        let variables =
            setup.agent.moved.values().filter_map(|place| place.strip_prefix("{$")?.strip_suffix('}'));
        let set =
            variables.filter(|_| text.contains('$')).filter_map(|name| Some((name, setup.variable(name)?)));
        set.fold(text.into(), |text, (name, folder)| {
            text.replace(&format!("${{{name}}}"), folder).replace(&format!("${name}/"), &format!("{folder}/"))
        })
    }

    fn expand(&self, template: &str, api: Option<&ModelApi>) -> String {
        let setup = &self.needs.setup;
        let stand_in = || Some(placeholder::of(self.box_id, &api?.keys.first()?.variable));
        let known = |word: &str| match word {
            "workspace" => Some(self.places.workspace.display().to_string()),
            "name" => Some(api?.name.clone()),
            "url" => Some(api?.url_in_box.clone()),
            "placeholder" => stand_in(),
            "placeholder_tail" => stand_in().map(|whole| whole[whole.len() - KEY_TAIL..].into()),
            // What a token says of its owner, with nothing that proves it.
            _ => Some(format!(
                "{}.unsigned",
                setup.text(word.strip_prefix("unsigned:")?, "")?.rsplit_once('.')?.0
            )),
        };
        setup.expand(template, known).unwrap_or_default()
    }

    /// The entries of the servers that the box may use, each of which leads to the host.
    fn mcp_servers(&mut self) -> Files {
        let (setup, granted) = (&self.needs.setup, &self.needs.mcp);
        let entries = mcp::entries(setup);
        for name in entries.keys().filter(|name| !granted.contains_key(**name)) {
            self.notes.push(format!("left out the MCP server {name}; --mcp {name} adds it"));
        }
        let Some((file, path)) = setup.agent.mcp_from.first().and_then(|place| place.split_once('#')) else {
            return Files::new();
        };
        let entry = |name: &String| {
            let mut entry =
                entries.get(name.as_str()).and_then(|entry| entry.as_object().cloned()).unwrap_or_default();
            entry.retain(|field, _| !mcp::TRANSPORT_FIELDS.contains(&field.as_str()));
            let mut entry = Value::Object(entry);
            self.remove_secrets(Path::new(""), &mut entry);
            document::merge(
                &mut entry,
                &document::map_text(&setup.agent.mcp_entry, &|text| text.replace("{name}", name)),
                Lists::Replace,
            );
            (name.clone(), entry)
        };
        let nested = document::nested(setup.fields(path, ""), granted.keys().map(entry).collect());
        Files::from_iter((!granted.is_empty()).then(|| (file.into(), nested)))
    }
}

/// The `A.B` of each of these places that may be in `file`.
fn fields_in<'a>(file: &'a str, places: &'a [String]) -> impl Iterator<Item = &'a str> {
    let places = places.iter().filter_map(|place| place.split_once('#'));
    places.filter(move |(its, _)| its.is_empty() || *its == file).map(|(_, path)| path)
}

fn remove_field(value: &mut Value, fields: &[String]) -> Option<Value> {
    let (last, above) = fields.split_last()?;
    above.iter().try_fold(value, |value, field| value.get_mut(field))?.as_object_mut()?.shift_remove(last)
}
