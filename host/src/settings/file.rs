//! Reads and edits `config.toml`, keeping the user's comments and layout.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use boxlink_protocol::os;
use toml_edit::{Array, DocumentMut, Item, Table, TableLike};

use super::{Key, Setting, Settings, Source, layout};
use crate::{Agent, BoxName, Error, Home, Result};

const FORMAT: i64 = 1;
const FORMAT_KEY: &str = "format";

/// The table that holds one table of overrides for each box.
const BOXES: &str = "box";

/// The table that holds one table for each coding agent that the user adds or changes.
const AGENTS: &str = "agents";

/// Which box, if any, and which key.
type Slot = (Option<BoxName>, String);

/// The settings file, and the values in it.
#[derive(Debug, Clone, Default)]
pub struct SettingsFile {
    path: PathBuf,
    document: DocumentMut,
    /// Whether its lines end in CRLF on disk. The document's never do.
    crlf: bool,
    values: BTreeMap<Slot, Vec<String>>,
}

/// A value in the file, by the path of names that leads to it.
struct Leaf<'a> {
    names: Vec<String>,
    item: &'a Item,
}

fn leaves<'a>(table: &'a dyn TableLike, above: &[String], into: &mut Vec<Leaf<'a>>) {
    for (name, item) in table.iter() {
        let names = [above, &[name.to_owned()]].concat();
        match item.as_table_like() {
            Some(table) => leaves(table, &names, into),
            None => into.push(Leaf { names, item }),
        }
    }
}

impl Leaf<'_> {
    /// The box that it is for, and the rest of its dotted name.
    fn scoped(&self) -> (Option<String>, String) {
        let dotted = self.names.join(".");
        match dotted.splitn(3, '.').collect::<Vec<_>>()[..] {
            [first, name, key] if first.eq_ignore_ascii_case(BOXES) => (Some(name.into()), key.into()),
            _ => (None, dotted),
        }
    }
}

impl SettingsFile {
    /// Reads the file and checks every value in it. A missing file is an empty one.
    pub fn load(home: &Home) -> Result<Self> {
        let mut file = Self::load_unchecked(home)?;
        file.check()?;
        Ok(file)
    }

    /// Reads the file for editing, so that a bad value in it can be put right.
    pub fn load_unchecked(home: &Home) -> Result<Self> {
        let path = home.settings_file();
        let cannot = || Error::cannot(format!("read {}", path.display()));
        let bytes = os::if_present(fs::read(&path)).map_err(cannot())?.unwrap_or_default();
        let text = os::text_of(&bytes).map_err(cannot())?;
        if let Err(error) = str::from_utf8(&bytes) {
            let line = line_at(&bytes, error.valid_up_to());
            return Err(mistake(&path, format_args!("line {line} is not UTF-8; save the file as UTF-8")));
        }
        let crlf = text.split_once('\n').is_some_and(|(first, _)| first.ends_with('\r'));
        let text = text.replace("\r\n", "\n");
        let parse = |text: &str| {
            text.parse::<DocumentMut>().map_err(|error| {
                let line = line_at(text.as_bytes(), error.span().map_or(0, |span| span.start));
                mistake(&path, format_args!("line {line}: {}", error.message().trim()))
            })
        };
        let document = parse(&text)?;
        let formats: Vec<_> = (document.iter().filter(|(name, _)| name.eq_ignore_ascii_case(FORMAT_KEY)))
            .map(|(_, format)| format.as_integer().or_else(|| format.as_str()?.trim().parse().ok()))
            .collect();
        let document = match formats[..] {
            [] => parse(&layout::below_header(&text, &format!("{FORMAT_KEY} = {FORMAT}")))?,
            [Some(FORMAT)] => document,
            _ => return Err(mistake(&path, format_args!("this boxlink reads only format {FORMAT}"))),
        };
        Ok(Self { path, document, crlf, values: BTreeMap::new() })
    }

    fn leaves(&self) -> Vec<Leaf<'_>> {
        let mut all = Vec::new();
        leaves(self.document.as_table(), &[], &mut all);
        all
    }

    fn check(&mut self) -> Result<()> {
        let mut values = BTreeMap::new();
        let mut take = |leaf: Leaf<'_>| {
            let (scope, name) = leaf.scoped();
            if [FORMAT_KEY, AGENTS].iter().any(|key| leaf.names[0].eq_ignore_ascii_case(key)) {
                return Ok(());
            }
            let key = Key::find(&name)?;
            let texts = leaf.item.as_value().and_then(|value| key.items_of(value));
            let texts = texts.ok_or_else(|| Error::failed(format_args!("{name} cannot be a table")))?;
            key.store(&mut Settings::default(), &texts)?;
            match values.insert((scope.map(BoxName::try_from).transpose()?, key.name), texts) {
                Some(_) => Err(Error::failed(format_args!("{name} is set twice"))),
                None => Ok(()),
            }
        };
        self.leaves().into_iter().try_for_each(&mut take).map_err(|error| mistake(&self.path, error))?;
        self.values = values;
        // Most files add no agent, and need not pay for reading the built-in ones.
        self.agent_tables().next().map_or(Ok(()), |_| self.agents().map(drop))
    }

    fn agent_tables(&self) -> impl Iterator<Item = &Item> {
        self.document.iter().filter(|(name, _)| name.eq_ignore_ascii_case(AGENTS)).map(|(_, tables)| tables)
    }

    /// The coding agents: the built-in ones as the user has changed them, and the user's own.
    pub fn agents(&self) -> Result<Vec<Agent>> {
        Agent::all_with(self.agent_tables()).map_err(|error| mistake(&self.path, error))
    }

    /// The agent of this name, in any letter case.
    pub fn agent(&self, name: &str) -> Result<Agent> {
        let mut all = self.agents()?;
        let index = all.iter().position(|agent| agent.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let known = all.iter().map(|agent| agent.name.as_str()).collect::<Vec<_>>().join(", ");
            Error::usage(format_args!(
                "there is no agent {name:.60?}; choose one of {known}, or add [agents.NAME] to the settings"
            ))
        })?;
        Ok(all.swap_remove(index))
    }

    /// The variables whose API keys the daemon can read by itself.
    pub fn keys_with_a_source(&self, scope: Option<&BoxName>) -> BTreeSet<String> {
        let variables = self
            .keys(scope)
            .filter_map(|key| Some(key.name.strip_prefix("keys.")?.split_once('.')?.0.to_owned()));
        let is_given = |variable: &String| {
            Key::find(&format!("keys.{variable}.source"))
                .is_ok_and(|key| self.lookup(scope, &key).0.concat().eq_ignore_ascii_case("given"))
        };
        variables.filter(|variable| !is_given(variable)).collect()
    }

    /// The value of `key` for a box, and where it comes from.
    pub fn lookup(&self, scope: Option<&BoxName>, key: &Key) -> (Vec<String>, Source) {
        let own = scope
            .and_then(|name| self.values.get(&(Some(name.clone()), key.name.clone())))
            .map(|value| (value, Source::Box));
        let set =
            own.or_else(|| self.values.get(&(None, key.name.clone())).map(|value| (value, Source::User)));
        set.map_or_else(|| (key.default(), Source::Default), |(value, source)| (value.clone(), source))
    }

    /// The boxes that have settings of their own.
    pub fn boxes(&self) -> BTreeSet<&BoxName> {
        self.values.keys().filter_map(|(owner, _)| owner.as_ref()).collect()
    }

    /// The fixed keys, and those of the API keys that are set for a box.
    fn keys(&self, scope: Option<&BoxName>) -> impl Iterator<Item = Key> {
        let applies = self.values.keys().filter(|(owner, name)| {
            name.starts_with("keys.") && (owner.is_none() || owner.as_ref() == scope)
        });
        let names: BTreeSet<_> = applies.map(|(_, name)| name).collect();
        Key::fixed().chain(names.into_iter().filter_map(|name| Key::find(name).ok()))
    }

    /// The settings that apply to a box.
    pub fn resolve(&self, scope: Option<&BoxName>) -> Settings {
        let mut settings = Settings::default();
        for key in self.keys(scope) {
            // Values were checked on loading. A key with no value and no default stays unset.
            let _ = key.store(&mut settings, &self.lookup(scope, &key).0);
        }
        settings.keys.retain(|_, key| !key.hosts.is_empty());
        settings
    }

    /// The same, for showing.
    pub fn describe(&self, scope: Option<&BoxName>) -> Vec<Setting> {
        let describe = |key: Key| {
            let (items, source) = self.lookup(scope, &key);
            Setting { value: key.value(items), source, help: key.help(), name: key.name }
        };
        self.keys(scope).map(describe).collect()
    }

    /// Where `key`, or with none every key, is written for `scope`, however the user spelled it.
    fn places(&self, scope: Option<&BoxName>, key: Option<&str>) -> Vec<Vec<String>> {
        let matches = |leaf: &Leaf<'_>| {
            let (its_scope, name) = leaf.scoped();
            its_scope.as_deref() == scope.map(BoxName::as_str)
                && key.is_none_or(|key| key.eq_ignore_ascii_case(&name))
        };
        self.leaves().into_iter().filter(matches).map(|leaf| leaf.names).collect()
    }

    /// Sets a key where it already stands, or else in its own table, and says whether that changed anything.
    pub fn set(&mut self, scope: Option<&BoxName>, key: &Key, items: &[String]) -> Result<bool> {
        key.store(&mut Settings::default(), items)?;
        let (old, _) = self.lookup(scope, key);
        let added = items.iter().filter(|item| key.name == "net.allow" && !old.contains(item));
        if let Some(why) = added.into_iter().find_map(|rule| super::network::meant_preset(rule)) {
            return Err(Error::usage(why));
        }
        let fresh = scope.into_iter().flat_map(|name| [BOXES, name.as_str()]).chain(key.name.split('.'));
        let names =
            self.places(scope, Some(&key.name)).pop().unwrap_or_else(|| fresh.map(Into::into).collect());
        let mut item = self.document.as_item_mut();
        for name in &names {
            if item.is_none() {
                let mut table = Table::new();
                table.set_implicit(true);
                *item = table.into();
            }
            let inline = item.is_inline_table();
            let table = item
                .as_table_like_mut()
                .ok_or_else(|| mistake(&self.path, "a value stands where a table should"))?;
            let vacant = if inline { toml_edit::InlineTable::new().into() } else { Item::None };
            item = table.entry(name).or_insert(vacant);
        }
        let mut value: toml_edit::Value = match item.as_array() {
            _ if !key.is_list() => items.concat().into(),
            Some(old) => layout::relist(old, items).into(),
            None => Array::from_iter(items).into(),
        };
        if let Some(old) = item.as_value() {
            *value.decor_mut() = old.decor().clone();
        }
        let is_same = item.as_value().is_some_and(|old| old.to_string() == value.to_string());
        *item = value.into();
        Ok(!is_same)
    }

    /// Removes `key`, or with none every override of a box, and says whether anything was there.
    pub fn unset(&mut self, scope: Option<&BoxName>, key: Option<&str>) -> bool {
        let places = self.places(scope, key);
        places.iter().for_each(|names| layout::remove(&mut self.document, names));
        !places.is_empty()
    }

    /// Replaces the file in one step.
    pub fn save(&self) -> Result<()> {
        let text = self.document.to_string();
        let text = if self.crlf { text.replace('\n', "\r\n") } else { text };
        os::rewrite_file(&self.path, text.as_bytes(), 0o600)
            .map_err(Error::cannot(format_args!("write {}", self.path.display())))
    }
}

/// The number of the line that holds the byte at `offset`.
fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count()
}

fn mistake(path: &Path, what: impl std::fmt::Display) -> Error {
    Error::failed(format_args!("{}: {what}", path.display()))
}
