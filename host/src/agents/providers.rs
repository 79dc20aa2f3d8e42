//! Works out which keys the user's set-up gives an agent, and the one server that each is for.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::table::Provider;
use super::{Files, UserSetup};
use crate::settings::Endpoint;
use crate::{Error, Result};

/// The provider whose fields every other has too, and that stands for those that the user defines.
const EVERY: &str = "*";

/// A key as the daemon keeps it for a box.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum LentKey {
    Value(String),
    /// What this shell command prints.
    Command(String),
    Borrowed(BorrowedToken),
}

/// A token in a JSON file of the host's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BorrowedToken {
    pub file: PathBuf,
    pub fields: Vec<String>,
    /// The command that makes its owner refresh it.
    pub refresh: Vec<String>,
    pub refresh_input: String,
}

#[derive(Clone)]
pub struct FoundKey {
    /// The variable that holds its placeholder.
    pub variable: String,
    /// `None` for one that boxlink's own settings provide.
    pub key: Option<LentKey>,
    /// The setting's text in the user's files, if that is where it was found.
    pub written: Option<String>,
    /// The place of the table that names the program which prints it.
    pub program_at: Option<String>,
}

/// One provider that the user can reach.
#[derive(Clone)]
pub struct ModelApi {
    pub name: String,
    /// As the host dials it.
    pub url: String,
    /// The setting's text in the user's files or variables, if they chose the URL.
    pub written_url: Option<String>,
    /// The server that the box connects to.
    pub server: Endpoint,
    /// The scheme and server behind that name, if a box could not be given them: plain HTTP, or an address.
    pub alias_of: Option<String>,
    pub url_in_box: String,
    pub keys: Vec<FoundKey>,
    pub paths: Vec<String>,
    pub files: Files,
}

/// `configured` are the variables that boxlink's own settings have a key for.
pub fn find(setup: &UserSetup, configured: &BTreeSet<String>) -> Result<Vec<ModelApi>> {
    let is_on = |place: &&String| setup.text(place, "").is_some_and(|text| !["0", "false"].contains(&text));
    if let Some(place) = setup.agent.unsupported.iter().find(is_on) {
        return Err(Error::failed(format_args!(
            "{} is set, and boxlink cannot lend that service's login; unset it, or add --sign-in and give the box a login of its own",
            place.trim_start_matches('$')
        )));
    }
    let providers = with_users_own(setup);
    let replacement = |name: &str| {
        providers.iter().find(|other| {
            let applies = |when| setup.value(when, &other.name) == Some(&Value::Bool(true));
            other.replaces.as_ref().is_some_and(|it| it.provider == name && applies(&it.when))
        })
    };
    let mut found = Vec::<ModelApi>::new();
    for provider in &providers {
        let chooser = replacement(&provider.name).unwrap_or(provider);
        let written_url =
            chooser.url_from.iter().find_map(|place| Some((place, setup.text(place, &chooser.name)?)));
        let url = written_url.map(|(_, url)| setup.resolve_references(url)).or(provider.url.clone());
        let (wants_key, mut keys) = keys_of(provider, setup, configured);
        // The user's own providers come first, and a key that one of them takes goes nowhere else.
        keys.retain(|key| found.iter().flat_map(|api| &api.keys).all(|taken| taken.variable != key.variable));
        let is_new = found.iter().all(|api| api.name != provider.name);
        if let Some(url) = url.filter(|_| is_new && wants_key != keys.is_empty()) {
            let api = ModelApi::new(provider, url, written_url, keys)?;
            if written_url.is_none() {
                check_project_agrees(setup, provider, &api)?;
            }
            found.push(api);
        }
    }
    if key_of_chosen(setup).is_some_and(|(chosen, _)| found.iter().all(|api| api.name != chosen)) {
        found.clear();
    }
    // A provider that only names where another's key goes is nothing without that key.
    let idle = |api: &ModelApi| {
        api.keys.is_empty()
            && providers.iter().any(|one| replacement(&one.name).is_some_and(|it| it.name == api.name))
    };
    found.retain(|api| !idle(api));
    Ok(found)
}

/// Fails if the project names a gateway: its key must not go to the maker, and a project may not send it elsewhere.
fn check_project_agrees(setup: &UserSetup, provider: &Provider, api: &ModelApi) -> Result<()> {
    for place in &provider.project_url_from {
        let Some(url) = setup.text_in_project(place, &provider.name) else { continue };
        if url.split('/').nth(2).is_some_and(|server| server != api.server.name) {
            let own = provider.url_from.iter().find_map(|place| place.strip_prefix('$'));
            return Err(Error::failed(format_args!(
                "the project's {} sends {} to {:.200}, but only you can say where your key goes; set {} to that URL if you trust it",
                place.split('#').next().unwrap_or(place),
                setup.agent.name,
                crate::public_url(&url),
                own.unwrap_or("the URL in your own settings"),
            )));
        }
    }
    Ok(())
}

/// The user's own provider that the agent is set to use, and the variable of its key.
fn key_of_chosen(setup: &UserSetup) -> Option<(&str, &str)> {
    let chosen = setup.text(setup.agent.provider_from.as_ref()?, "")?;
    let every = setup.agent.providers.iter().find(|provider| provider.name == EVERY)?;
    Some((chosen, setup.text(every.variable_from.as_ref()?, chosen)?))
}

/// The providers that only the user's files name, and then the table's.
fn with_users_own(setup: &UserSetup) -> Vec<Provider> {
    let listed = &setup.agent.providers;
    let Some(every) = listed.iter().find(|provider| provider.name == EVERY) else { return listed.clone() };
    let tables =
        every.names_from.iter().flat_map(|place| setup.values(place, "")).filter_map(Value::as_object);
    let names: BTreeSet<_> = tables.flat_map(|table| table.keys()).collect();
    let own = names.into_iter().filter(|name| listed.iter().all(|provider| provider.name != **name));
    let own = own.map(|name| Provider { name: name.clone(), ..every.clone() });
    let known = listed.iter().filter(|provider| provider.name != EVERY).map(|provider| Provider {
        url_from: [every.url_from.as_slice(), &provider.url_from].concat(),
        project_url_from: [every.project_url_from.as_slice(), &provider.project_url_from].concat(),
        key_from: [every.key_from.as_slice(), &provider.key_from].concat(),
        files: every.files.clone().into_iter().chain(provider.files.clone()).collect(),
        ..provider.clone()
    });
    own.chain(known).collect()
}

/// Whether it needs a key, and those that it has.
fn keys_of(provider: &Provider, setup: &UserSetup, configured: &BTreeSet<String>) -> (bool, Vec<FoundKey>) {
    let text = |place: &String| setup.text(place, &provider.name);
    let written = provider.key_from.iter().find_map(text);
    let referred = written.and_then(|text| text.strip_prefix("{env:")?.strip_suffix('}'));
    let named = provider.variable_from.as_ref().and_then(text).or(referred);
    let variables: Vec<_> = named.into_iter().chain(provider.keys.iter().map(String::as_str)).collect();
    let derived = format!(
        "{}_API_KEY",
        provider.name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
    );
    let first = provider.variable.as_deref().or(variables.first().copied()).unwrap_or(&derived);

    let mut keys = BTreeMap::new();
    for &variable in &variables {
        let key = setup.variable(variable).map(|key| LentKey::Value(key.into()));
        if key.is_some() || configured.contains(variable) {
            keys.insert(variable, (key.filter(|_| !configured.contains(variable)), None));
        }
    }
    if let Some(written) = written.filter(|_| referred.is_none() && !configured.contains(first)) {
        // A file of saved logins yields to a variable, and a setting does not.
        let is_setting =
            provider.key_from.iter().any(|place| place.starts_with('#') && text(place).is_some());
        if is_setting || !keys.contains_key(first) {
            keys.insert(first, (Some(LentKey::Value(setup.resolve_references(written))), Some(written)));
        }
    }
    let helper = format!("{derived}_HELPER");
    if let Some(command) = provider.key_command_from.as_ref().and_then(text) {
        keys.insert(&helper, (Some(LentKey::Command(command.into())), Some(command)));
    }
    let table = provider.key_command_from.as_ref().and_then(|place| setup.value(place, &provider.name));
    let program = table.and_then(command_line);
    if let Some(command) = &program {
        keys.insert(&helper, (Some(LentKey::Command(command.clone())), None));
    }
    if let Some(borrow) = provider.borrow.as_ref().filter(|borrow| text(&borrow.from).is_some()) {
        let (file, path) = borrow.from.split_once('#').unwrap_or_default();
        let token = BorrowedToken {
            file: setup.on_host(&setup.agent.path(file)),
            fields: setup.fields(path, &provider.name),
            refresh: [std::slice::from_ref(&setup.agent.program), &borrow.refresh_args].concat(),
            refresh_input: borrow.refresh_input.clone(),
        };
        keys.insert(first, (Some(LentKey::Borrowed(token)), None));
    }
    let wants_key = !keys.is_empty() || !variables.is_empty() || provider.borrow.is_some();
    let mut keys: Vec<_> = (keys.into_iter())
        .map(|(variable, (key, written))| FoundKey {
            variable: variable.into(),
            key,
            written: written.map(Into::into),
            program_at: provider.key_command_from.clone().filter(|_| program.is_some() && variable == helper),
        })
        .collect();
    keys.sort_by_key(|key| key.variable != first);
    (wants_key, keys)
}

/// The shell's form of `{ command = PROGRAM, args = [...] }`.
fn command_line(table: &Value) -> Option<String> {
    let arguments = table["args"].as_array().into_iter().flatten().filter_map(Value::as_str);
    shlex::try_join([table["command"].as_str()?].into_iter().chain(arguments)).ok()
}

impl ModelApi {
    /// `written_url` is the place and the text of the setting that chose the URL.
    fn new(
        provider: &Provider,
        url: String,
        written_url: Option<(&String, &str)>,
        keys: Vec<FoundKey>,
    ) -> Result<Self> {
        let invalid = || {
            let place = written_url.map_or("url", |(place, _)| place.trim_start_matches(['$', '#']));
            let (place, url) = (place.replace("{name}", &provider.name), crate::public_url(&url));
            Error::failed(format_args!("{place} is {url:.200}, which is not a plain http:// or https:// URL"))
        };
        let (scheme, rest) = url.split_once("://").ok_or_else(invalid)?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let scheme = scheme.to_ascii_lowercase();
        let port = [("http", 80), ("https", 443)]
            .into_iter()
            .find(|(known, _)| *known == scheme)
            .ok_or_else(invalid)?
            .1;
        let real = Endpoint::parse(authority, port).map_err(|_| invalid())?;
        let is_named =
            scheme == "https" && real.name != "localhost" && real.name.parse::<std::net::IpAddr>().is_err();
        let alias = || {
            let label = real.with_port().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
            Endpoint::https(&format!("{:.63}.boxlink.internal", label.trim_matches('-')))
        };
        let server = if is_named { real.clone() } else { alias() };
        Ok(Self {
            name: provider.name.clone(),
            written_url: written_url.map(|(_, text)| text.into()),
            alias_of: (!is_named).then(|| format!("{scheme}://{}", real.with_port())),
            url_in_box: if is_named { url.clone() } else { format!("https://{server}{path}") },
            server,
            keys,
            paths: provider.paths.clone(),
            files: provider.files.clone(),
            url,
        })
    }
}

impl UserSetup {
    /// How the user can give the agent a key.
    pub fn how_to_add_key(&self) -> String {
        if let Some((provider, variable)) = key_of_chosen(self) {
            return format!("set {variable}, which your provider {provider} takes");
        }
        let mut variables: Vec<_> =
            self.agent.providers.iter().filter_map(|provider| provider.keys.first()).collect();
        variables.truncate(3);
        let variables = variables.into_iter().map(String::as_str).collect::<Vec<_>>().join(" or ");
        let hint = self.agent.key_hint.as_ref().map(|hint| format!(" ({hint})")).unwrap_or_default();
        format!("set {variables}{hint}, or add --sign-in to sign in inside the box")
    }
}
