//! Finds a key by its name, and turns its text into settings.

use boxlink_protocol::os;

use super::credentials::{named_server, url_path};
use super::table::{ROWS, Row, Store, each};
use super::values::path;
use super::{KeyFingerprint, Settings, Value};
use crate::{Error, Result};

/// A key that can be set.
#[derive(Debug, Clone)]
pub struct Key {
    /// Its dotted name.
    pub name: String,
    row: &'static Row,
}

impl Key {
    /// Every key whose name is fixed.
    pub(super) fn fixed() -> impl Iterator<Item = Self> {
        ROWS.iter().filter(|row| !row.name.contains('*')).map(|row| Self { name: row.name.into(), row })
    }

    /// The key of this name, in any letter case but a variable's. The error names the nearest.
    pub fn find(name: &str) -> Result<Self> {
        if name.to_ascii_lowercase().starts_with("agents.") {
            return Err(Error::usage(
                "an agent is a table; write it into the settings file as [agents.NAME]",
            ));
        }
        let is_variable = |word: &str| {
            !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let (general, variable) = match name.split('.').collect::<Vec<_>>()[..] {
            [first, variable, last] if first.eq_ignore_ascii_case("keys") && is_variable(variable) => {
                (format!("keys.*.{last}"), Some(variable))
            }
            _ => (name.into(), None),
        };
        let row = ROWS.iter().find(|row| {
            row.name.eq_ignore_ascii_case(&general) && row.name.contains('*') == variable.is_some()
        });
        row.map(|row| Self { name: row.name.replace('*', variable.unwrap_or_default()), row }).ok_or_else(
            || {
                let shown = format!("{name:.80}");
                let likeness = |row: &&Row| {
                    strsim::normalized_damerau_levenshtein(row.name, &format!("{general:.80}").to_lowercase())
                };
                let nearest =
                    ROWS.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).map_or("", |row| row.name);
                Error::usage(format_args!(
                    "there is no setting {shown}; did you mean {}?",
                    nearest.replace('*', variable.unwrap_or("VARIABLE"))
                ))
            },
        )
    }

    /// What it does.
    pub fn help(&self) -> &'static str {
        self.row.help
    }

    pub(super) fn is_list(&self) -> bool {
        matches!(self.row.store, Store::List(_) | Store::KeyHosts | Store::KeyPaths)
    }

    pub(super) fn default(&self) -> Vec<String> {
        self.row.default.iter().map(|&item| item.into()).collect()
    }

    pub(super) fn value(&self, items: Vec<String>) -> Value {
        if self.is_list() { Value::List(items) } else { Value::One(items.into_iter().next()) }
    }

    /// Trims `text`, and for a list splits it at commas.
    fn pieces(&self, text: &str) -> Vec<String> {
        let pieces = text.split(|c| c == ',' && self.is_list()).map(str::trim);
        pieces.filter(|piece| !piece.is_empty() || !self.is_list()).map(Into::into).collect()
    }

    /// A TOML value as the items that a user would have typed for it, unless it is nested.
    pub(super) fn items_of(&self, value: &toml_edit::Value) -> Option<Vec<String>> {
        let text = |value: &toml_edit::Value| match value {
            toml_edit::Value::String(text) => Some(text.value().clone()),
            toml_edit::Value::Array(_) | toml_edit::Value::InlineTable(_) => None,
            other => Some(other.clone().decorated("", "").to_string()),
        };
        let Some(array) = value.as_array() else { return Some(self.pieces(&text(value)?)) };
        // A path may hold a comma, so an array's item is split only into pieces that can each stand alone.
        let items = |text: String| match self.pieces(&text) {
            pieces if self.store(&mut Settings::default(), &pieces).is_ok() => pieces,
            _ => vec![text.trim().into()],
        };
        array.iter().map(|item| text(item).map(items)).collect::<Option<Vec<_>>>().map(|all| all.concat())
    }

    pub(super) fn store(&self, settings: &mut Settings, items: &[String]) -> Result<()> {
        let variable = self.name.split('.').nth(1).unwrap_or_default().to_owned();
        let stored = match (&self.row.store, items) {
            (Store::KeyHosts, _) => each(items, named_server)
                .map(|hosts| settings.keys.entry(variable).or_default().hosts = hosts),
            (Store::KeyPaths, _) => {
                each(items, url_path).map(|paths| settings.keys.entry(variable).or_default().paths = paths)
            }
            (Store::KeySource, [text]) => {
                text.parse().map(|source| settings.keys.entry(variable).or_default().source = source)
            }
            (Store::List(store), _) => store(settings, items),
            (Store::One(store), [text]) => store(settings, text),
            _ => Err("expected exactly one value".into()),
        };
        stored.map_err(|why| {
            Error::usage(format_args!("{} cannot be {:.80?}: {why}", self.name, items.join(", ")))
        })
    }

    /// Turns what was typed after `config set` into what is stored, and checks it.
    pub(crate) fn prepare(&self, typed: &[String]) -> Result<Vec<String>> {
        let as_array = |text: &String| text.parse::<toml_edit::Value>().ok().filter(|value| value.is_array());
        let mut items = match typed {
            [text] if self.is_list() => as_array(text).and_then(|value| self.items_of(&value)),
            _ => None,
        }
        .unwrap_or_else(|| typed.iter().flat_map(|text| self.pieces(text)).collect());
        if self.name == "ssh.keys" {
            items.iter_mut().for_each(|item| *item = key_in_file(item).unwrap_or_else(|| item.clone()));
        }
        self.store(&mut Settings::default(), &items).map(|()| items)
    }
}

/// The fingerprint of the key whose file is `name`. Only ever the `.pub` half is read.
fn key_in_file(name: &str) -> Option<String> {
    let public = format!("{}.pub", name.strip_suffix(".pub").unwrap_or(name));
    let line = os::read_text(path(&public).unwrap_or(public.into())).ok()?;
    line.parse::<KeyFingerprint>().ok().map(|key| key.to_string())
}
