//! An agent's table, as `builtin.toml` and the user's settings write it.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::UserSetup;
use super::document::{self, Format};
use crate::settings::NetRule;
use crate::{BoxName, Error, OsBytes, Result};

const BUILT_IN: &str = include_str!("builtin.toml");

/// What boxlink puts in the agent's files, by their names: text, or fields to merge in.
pub type Files = Map<String, Value>;

/// A coding agent. The manual's page on the agent table describes each field.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Agent {
    #[serde(skip)]
    pub name: String,
    pub program: String,
    pub install: Option<String>,
    pub package_marker: Option<String>,
    pub args: Vec<String>,
    pub args_if: Vec<Conditional>,
    pub env: BTreeMap<String, String>,
    pub pass_env: Vec<String>,
    pub env_from: Option<String>,
    pub default_env_from: Option<String>,
    pub variable_fields: Vec<String>,
    pub overrides: Overrides,
    pub unsupported: Vec<String>,
    pub headless: Vec<String>,
    pub resume: Vec<String>,
    pub network: Vec<String>,
    pub sign_in_network: Vec<String>,
    pub calls_at_start: Vec<String>,
    pub key_hint: Option<String>,
    pub providers: Vec<Provider>,
    pub provider_from: Option<String>,
    pub folder: PathBuf,
    pub moved: BTreeMap<PathBuf, String>,
    pub instructions: Option<String>,
    pub instructions_order: Vec<String>,
    pub config: Vec<String>,
    pub logins: Vec<String>,
    pub sign_in_files: Vec<String>,
    pub only: BTreeMap<String, Vec<String>>,
    pub setup: Vec<String>,
    pub omit: Vec<String>,
    pub rules: Vec<String>,
    pub project_files: Vec<String>,
    pub above_project: Vec<String>,
    pub runs: Vec<String>,
    pub path_fields: Vec<String>,
    pub files: Files,
    pub mcp_from: Vec<String>,
    pub mcp_entry: Value,
    pub isolated: Mode,
    pub shared: Mode,
}

/// What an agent gets only in a box that can write nothing of the host's, or only in one that can.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Mode {
    pub args: Vec<String>,
    pub args_if: Vec<Conditional>,
    /// With one of these as the user's first argument, or as an option, `args` are left out.
    pub unless: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub files: Files,
}

/// Arguments that depend on whether the user's files have a setting.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Conditional {
    set: Option<String>,
    unset: Option<String>,
    args: Vec<String>,
}

/// The options with which the user overrides a configuration file for one run.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Overrides {
    pub file: String,
    /// Their value is a `{name}` for `profile_file`.
    pub profile: Vec<String>,
    pub profile_file: String,
    /// Their value is `FIELD=VALUE`.
    pub setting: Vec<String>,
}

/// One way for an agent to reach a model.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Provider {
    pub name: String,
    pub names_from: Option<String>,
    pub url: Option<String>,
    pub url_from: Vec<String>,
    pub project_url_from: Vec<String>,
    pub paths: Vec<String>,
    pub keys: Vec<String>,
    pub key_from: Vec<String>,
    pub key_command_from: Option<String>,
    pub variable: Option<String>,
    pub variable_from: Option<String>,
    pub replaces: Option<Replaces>,
    pub borrow: Option<Borrow>,
    pub files: Files,
}

/// Makes a provider's URL the one that another's key goes to.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Replaces {
    pub provider: String,
    pub when: String,
}

/// A token that the host's own copy of the agent keeps fresh.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Borrow {
    pub from: String,
    pub refresh_args: Vec<String>,
    #[serde(default)]
    pub refresh_input: String,
}

/// Whether one of `words` is among `arguments`, alone or before `=`.
fn mentions(arguments: &[OsBytes], words: &[String]) -> bool {
    let names = arguments.iter().filter_map(|argument| argument.as_os_str().to_str()?.split('=').next());
    names.take_while(|name| *name != "--").any(|name| words.iter().any(|word| word == name))
}

impl UserSetup {
    /// The arguments that go before the user's own.
    pub fn arguments_before(&self, mode: &Mode, arguments: &[OsBytes]) -> Vec<String> {
        let is_telling = |(index, word): &(usize, &OsBytes)| *index == 0 || word.0.starts_with(b"-");
        let telling: Vec<_> =
            arguments.iter().enumerate().filter(is_telling).map(|(_, word)| word.clone()).collect();
        let of_mode = mode.args.iter().filter(|_| !mentions(&telling, &mode.unless));
        let has = |place: &String| self.value(place, "").is_some();
        let applies = |it: &&Conditional| {
            it.set.iter().all(has)
                && !it.unset.iter().any(has)
                && !it
                    .args
                    .first()
                    .is_some_and(|flag| flag.starts_with("--") && mentions(arguments, &it.args))
        };
        let conditional =
            self.agent.args_if.iter().chain(&mode.args_if).filter(applies).flat_map(|it| &it.args);
        self.agent.args.iter().chain(of_mode).chain(conditional).cloned().collect()
    }
}

impl Agent {
    /// The built-in agents with the user's tables merged in.
    pub(crate) fn all_with<'a>(theirs: impl Iterator<Item = &'a toml_edit::Item>) -> Result<Vec<Self>> {
        let mut all = Format::Toml.parse(BUILT_IN).map_err(Error::failed)?;
        for tables in theirs {
            let tables = tables.clone().into_table().map_err(|_| Error::failed("agents must be a table"))?;
            let tables = Format::Toml
                .parse(&toml_edit::DocumentMut::from(tables).to_string())
                .map_err(Error::failed)?;
            for (name, table) in tables.as_object().into_iter().flatten() {
                document::merge(&mut all[name.to_lowercase()], table, document::Lists::Replace);
            }
        }
        let agent = |(name, table): (&String, &Value)| {
            let agent = Self::deserialize(table).map_err(Error::failed).and_then(|agent| agent.named(name));
            agent.map_err(|error| Error::failed(format_args!("agents.{name:.60}: {error}")))
        };
        all.as_object().into_iter().flatten().map(agent).collect()
    }

    fn named(mut self, name: &str) -> Result<Self> {
        self.name = name
            .parse::<BoxName>()
            .map_err(|_| Error::failed("its name must be one that a box could have"))?
            .to_string();
        if self.program.is_empty() {
            self.program = name.into();
        }
        self.folder = self.folder.iter().skip_while(|name| *name == "~" || *name == ".").collect();
        let files = [&self.files, &self.isolated.files, &self.shared.files].into_iter();
        let files = files.chain(self.providers.iter().map(|provider| &provider.files)).flat_map(Map::keys);
        let is_plain =
            |name: &&String| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        if let Some(name) = self.project_files.iter().find(|name| !is_plain(name)) {
            return Err(Error::failed(format_args!("{name:?} is not a path below the project")));
        }
        for name in self
            .carried()
            .chain(&self.instructions_order)
            .chain(&self.logins)
            .chain(&self.sign_in_files)
            .chain(files)
        {
            let path = self.path(name);
            if path.as_os_str().is_empty()
                || !path.components().all(|part| matches!(part, Component::Normal(_)))
            {
                return Err(Error::failed(format_args!("{name:?} is not a path below the home folder")));
            }
        }
        for rule in self.network.iter().chain(&self.sign_in_network).chain(&self.calls_at_start) {
            rule.parse::<NetRule>().map_err(|why| Error::failed(format_args!("{rule:?}: {why}")))?;
        }
        Ok(self)
    }

    /// The path from the home folder of a file that the table names.
    pub fn path(&self, name: &str) -> PathBuf {
        name.strip_prefix("~/").map_or_else(|| self.folder.join(name), |path| Path::new(path).into())
    }

    /// The files and folders that go into a box, as the table names them.
    fn carried(&self) -> impl Iterator<Item = &String> {
        self.config.iter().chain(&self.instructions).chain(&self.setup)
    }

    /// Whether the user's variable of this name is meant for the agent.
    pub fn reads_variable(&self, name: &str) -> bool {
        self.pass_env.iter().any(|pattern| wildmatch::WildMatch::new(pattern).matches(name))
            || self.providers.iter().flat_map(|provider| &provider.keys).any(|key| key == name)
    }

    /// The files and folders that `download` brings back: those that go into a box and lie in the agent's folder.
    pub fn downloaded(&self) -> impl Iterator<Item = &String> {
        self.carried().filter(|name| !name.starts_with("~/") && !name.contains('*'))
    }

    /// Whether these arguments make it do one task and exit, even on a terminal.
    pub fn is_headless_with(&self, arguments: &[OsBytes]) -> bool {
        mentions(arguments, &self.headless)
    }
}
