//! One user's set-up of one agent on the host: their variables, and the files that the agent's table names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use boxlink_protocol::os;
use serde_json::Value;

use super::Agent;
use super::document::{self, Format, Lists};
use crate::{Error, OsBytes, Result};

/// A process's environment.
pub type Variables = BTreeMap<String, String>;

/// This process's variables, as far as they are text.
pub fn variables_here() -> Variables {
    std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .collect()
}

/// The files that a pattern with `*` or `**` matches, from `folder`, in order.
pub fn files_matching(folder: &Path, pattern: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let whole = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
    glob::glob(&whole.to_string_lossy()).into_iter().flatten().flatten().filter(|path| path.is_file())
}

#[derive(Debug, Clone)]
pub struct UserSetup {
    pub agent: Agent,
    pub home: PathBuf,
    pub project: PathBuf,
    /// The caller's, with those that the agent's own files set on top.
    pub variables: Variables,
    /// The configuration files that exist, by their names in the table. A later one overrides an earlier.
    pub config: Vec<(String, Value)>,
    logins: Vec<(String, Value)>,
    /// What the agent's arguments put above its configuration.
    overridden: Value,
}

impl UserSetup {
    /// Only says where the agent's files are.
    pub fn unread(agent: &Agent, project: &Path, variables: &Variables) -> Result<Self> {
        let home = variables.get("HOME").map(Into::into).or_else(std::env::home_dir);
        Ok(Self {
            agent: agent.clone(),
            home: home.ok_or_else(|| Error::failed("there is no home folder"))?,
            project: project.into(),
            variables: variables.clone(),
            config: Vec::new(),
            logins: Vec::new(),
            overridden: Value::Null,
        })
    }

    /// Fails if a file cannot be read: an agent must not run without the user's deny rules.
    pub fn read(agent: &Agent, project: &Path, variables: &Variables) -> Result<Self> {
        let mut setup = Self::unread(agent, project, variables)?;
        (setup.config, setup.logins) = (setup.documents(&agent.config)?, setup.documents(&agent.logins)?);
        let (defaults, own) =
            (setup.variables_at(&agent.default_env_from), setup.variables_at(&agent.env_from));
        setup.variables = defaults.into_iter().chain(variables.clone()).chain(own).collect();
        Ok(setup)
    }

    fn variables_at(&self, place: &Option<String>) -> Variables {
        let table = place.as_ref().and_then(|place| self.value(place, "")?.as_object()).into_iter().flatten();
        table.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned()))).collect()
    }

    /// Takes the profile and the settings that the agent's arguments name into account.
    pub fn with_arguments(mut self, arguments: &[OsBytes]) -> Self {
        let overrides = &self.agent.overrides;
        let words: Vec<_> =
            arguments.iter().map(|word| word.as_os_str().to_str().unwrap_or_default()).collect();
        let values = |options: &[String]| {
            let value = |(index, word): (usize, &&str), option: &String| match word.strip_prefix(option)? {
                "" => words.get(index + 1).map(|next| next.to_string()),
                joined => joined.strip_prefix('=').map(str::to_owned),
            };
            let words = words.iter().take_while(|word| **word != "--").enumerate();
            words.filter_map(|word| options.iter().find_map(|option| value(word, option))).collect::<Vec<_>>()
        };
        let profiles = values(&overrides.profile)
            .into_iter()
            .filter_map(|name| self.value(&overrides.profile_file.replace("{name}", &name), "").cloned());
        let settings = values(&overrides.setting).into_iter().filter_map(|setting| {
            let (field, bare) = setting.split_once('=')?;
            let quoted = || Format::Toml.parse(&format!("{field}={}", Value::from(bare)));
            Format::Toml.parse(&setting).or_else(|_| quoted()).ok()
        });
        let mut overridden = Value::Null;
        profiles.chain(settings).for_each(|layer| document::merge(&mut overridden, &layer, Lists::Replace));
        self.overridden = overridden;
        self
    }

    fn documents(&self, patterns: &[String]) -> Result<Vec<(String, Value)>> {
        let mut found = Vec::new();
        for name in patterns.iter().flat_map(|pattern| self.matching(pattern)) {
            let file = self.on_host(&self.agent.path(&name));
            let cannot = |why| Error::failed(format_args!("cannot read {}: {why}", file.display()));
            let format = Format::of(name.as_ref())
                .ok_or_else(|| cannot("it is not JSON, TOML or an env file".into()))?;
            if let Some(text) =
                os::if_present(os::read_text(&file)).map_err(|error| cannot(os::reason(&error)))?
            {
                let top = format.parse_some(&text, &self.wanted_of(&name)).map_err(cannot)?;
                found.push((name, top));
            } else if file.is_symlink() {
                return Err(cannot("it is a link to a file that does not exist".into()));
            }
        }
        Ok(found)
    }

    /// The paths of the fields that matter in this file.
    fn wanted_of(&self, file: &str) -> Vec<Vec<String>> {
        let Some(only) = self.agent.only.get(file) else { return vec![Vec::new()] };
        let servers =
            self.agent.mcp_from.iter().filter_map(|place| place.strip_prefix(file)?.strip_prefix('#'));
        only.iter()
            .map(|field| vec![field.clone()])
            .chain(servers.map(|path| self.fields(path, "")))
            .collect()
    }

    /// A name with a `*` stands for the files in the agent's folder that match it.
    fn matching(&self, pattern: &str) -> Vec<String> {
        if !pattern.contains('*') {
            return vec![pattern.into()];
        }
        let folder = self.on_host(&self.agent.folder);
        let below = |path: PathBuf| Some(path.strip_prefix(&folder).ok()?.to_str()?.to_owned());
        files_matching(&folder, pattern).filter_map(below).collect()
    }

    /// The folders that the user's variables have moved: the usual path from the home, and where each is.
    pub fn moved(&self) -> impl Iterator<Item = (&Path, PathBuf)> {
        let place =
            |template| self.expand(template, |_| None).map(PathBuf::from).filter(|path| path.is_absolute());
        self.agent.moved.iter().filter_map(move |(usual, template)| Some((usual.as_path(), place(template)?)))
    }

    /// Where the host has what a box has at this path from its home.
    pub fn on_host(&self, path: &Path) -> PathBuf {
        let moved =
            self.moved().filter_map(|(usual, place)| Some(place.join(path.strip_prefix(usual).ok()?))).last();
        moved.unwrap_or_else(|| self.home.join(path)).components().collect()
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// The fields of `FILE#A.B`, with `{name}` and `{project}` filled in.
    pub fn fields(&self, path: &str, name: &str) -> Vec<String> {
        let field = |field| match field {
            "{name}" => name.into(),
            "{project}" => self.project.display().to_string(),
            field => field.to_owned(),
        };
        path.split('.').filter(|field| !field.is_empty()).map(field).collect()
    }

    /// What stands at `FILE#A.B`, or with no `FILE` in each configuration file, the overriding one first.
    pub fn values(&self, place: &str, name: &str) -> impl Iterator<Item = &Value> {
        let (file, path) = place.split_once('#').unwrap_or((place, ""));
        let (file, fields) = (file.to_owned(), self.fields(path, name));
        let logins = if file.is_empty() { &[][..] } else { &self.logins };
        let is_named = move |its: &String| file.is_empty() || *its == file;
        let overridden =
            is_named(&self.agent.overrides.file).then_some(&self.overridden).filter(|top| !top.is_null());
        let files = self.config.iter().rev().chain(logins).filter(move |(its, _)| is_named(its));
        let documents = overridden.into_iter().chain(files.map(|(_, top)| top));
        documents.filter_map(move |top| document::field(top, &fields))
    }

    /// The text at `FILE#A.B` of the project. A box may have written that, so nothing is granted on its word.
    pub fn text_in_project(&self, place: &str, name: &str) -> Option<String> {
        const MAX_SIZE: u64 = 1 << 20;
        let (file, path) = place.split_once('#')?;
        let file = self.project.join(file);
        file.metadata().ok().filter(|meta| meta.is_file() && meta.len() <= MAX_SIZE)?;
        let top = Format::of(&file)?.parse(&os::read_text(&file).ok()?).ok()?;
        Some(document::field(&top, &self.fields(path, name))?.as_str()?.trim().into())
    }

    pub fn value(&self, place: &str, name: &str) -> Option<&Value> {
        self.values(place, name).next()
    }

    /// The text at such a place, or in `$VARIABLE`.
    pub fn text(&self, place: &str, name: &str) -> Option<&str> {
        match place.strip_prefix('$') {
            Some(variable) => self.variable(variable),
            None => self.value(place, name)?.as_str().map(str::trim).filter(|text| !text.is_empty()),
        }
    }

    /// Fills in each `{WORD}` that `known` knows, and each `{PLACE}`. `None` if such a place has no text.
    pub fn expand(&self, template: &str, known: impl Fn(&str) -> Option<String>) -> Option<String> {
        let mut pieces = template.split('{');
        let mut text = pieces.next()?.to_owned();
        for piece in pieces {
            let Some((word, rest)) =
                piece.split_once('}').filter(|(word, _)| !word.contains(char::is_whitespace))
            else {
                text.extend(["{", piece]);
                continue;
            };
            text += &match known(word) {
                Some(value) => value,
                None if word.starts_with('$') || word.contains('#') => self.text(word, "")?.into(),
                None => format!("{{{word}}}"),
            };
            text += rest;
        }
        Some(text)
    }

    /// Resolves what agents let a setting refer to: `${VAR}`, `${VAR:-DEFAULT}`, `{env:VAR}`, `{file:PATH}` and `$VAR`.
    pub fn resolve_references(&self, text: &str) -> String {
        static REFERENCE: std::sync::LazyLock<regex::bytes::Regex> = std::sync::LazyLock::new(|| {
            let pattern = r"(?-u)(?:\$\{|\{env:)(\w+)(?::-([^}]*))?\}|\$([A-Z_][A-Z0-9_]*)|\{file:([^}]+)\}";
            regex::bytes::Regex::new(pattern).expect("the pattern is valid")
        });
        if !text.contains(['$', '{']) {
            return text.into();
        }
        let resolved = REFERENCE.replace_all(text.as_bytes(), |found: &regex::bytes::Captures<'_>| {
            let group = |index| found.get(index).and_then(|group| str::from_utf8(group.as_bytes()).ok());
            let value = match group(4) {
                Some(path) => {
                    os::read_text(self.on_host(&self.agent.path(path))).ok().map(|text| text.trim().into())
                }
                None => {
                    group(1).or(group(3)).and_then(|name| self.variable(name)).or(group(2)).map(str::to_owned)
                }
            };
            // A password may have a bare `$` in it.
            value.or(group(3).and(group(0)).map(Into::into)).unwrap_or_default()
        });
        String::from_utf8_lossy(&resolved).into()
    }
}
