//! An agent's configuration files as one kind of value, and the merging of them.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// The kinds of file that are read field by field.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// With comments and trailing commas.
    Json,
    Toml,
    /// `NAME=VALUE` on each line.
    Env,
}

impl Format {
    pub fn of(path: &Path) -> Option<Self> {
        match path.file_name()?.to_str()?.rsplit_once('.')?.1 {
            "json" | "jsonc" => Some(Self::Json),
            "toml" => Some(Self::Toml),
            "env" => Some(Self::Env),
            _ => None,
        }
    }

    /// An empty file is an empty table. An error names the place, and quotes nothing.
    pub fn parse(self, text: &str) -> Result<Value, String> {
        let value = match self {
            // The strict parser is several times as fast.
            Self::Json => serde_json::from_str(text)
                .or_else(|_| jsonc_parser::parse_to_serde_value(text, &Default::default()))
                .map_err(|error| error.to_string())?,
            Self::Toml => toml_edit::de::from_str(text).map_err(|error| {
                let before = text.bytes().take(error.span().map_or(0, |span| span.start));
                format!(
                    "line {}: {}",
                    1 + before.filter(|&byte| byte == b'\n').count(),
                    error.message().trim()
                )
            })?,
            Self::Env => {
                let assignment = |line: &str| {
                    let words = shlex::split(line)?;
                    let (name, value) = words.iter().find(|word| *word != "export")?.split_once('=')?;
                    Some((name.to_owned(), Value::from(value)))
                };
                text.lines().filter_map(assignment).collect()
            }
        };
        Ok(if value == Value::Null { Map::new().into() } else { value })
    }

    /// As [`Self::parse`], but it may leave out what none of `paths` leads to. Claude Code's state runs to megabytes.
    pub fn parse_some(self, text: &str, paths: &[Vec<String>]) -> Result<Value, String> {
        let paths: Vec<_> = paths.iter().map(Vec::as_slice).collect();
        pick(text, &paths).ok().filter(|_| self == Self::Json).map_or_else(|| self.parse(text), Ok)
    }

    pub fn print(self, value: &Value) -> Result<String, String> {
        match self {
            Self::Json => {
                serde_json::to_string_pretty(value).map(|text| text + "\n").map_err(|error| error.to_string())
            }
            Self::Toml => toml_edit::ser::to_string_pretty(value).map_err(|error| error.to_string()),
            Self::Env => {
                let line = |(name, value): (&String, &Value)| {
                    Some(format!("{name}={}\n", shlex::try_quote(value.as_str()?).ok()?))
                };
                Ok(value.as_object().into_iter().flatten().filter_map(line).collect())
            }
        }
    }
}

fn pick(json: &str, paths: &[&[String]]) -> serde_json::Result<Value> {
    if paths.iter().any(|path| path.is_empty()) {
        return serde_json::from_str(json);
    }
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(json)?;
    let wanted = fields.into_iter().filter_map(|(name, raw)| {
        let below: Vec<_> =
            paths.iter().filter_map(|path| path.strip_prefix(std::slice::from_ref(&name))).collect();
        (!below.is_empty()).then(|| Ok((name, pick(raw.get(), &below)?)))
    });
    wanted.collect()
}

/// What these names lead to.
pub fn field<'a>(top: &'a Value, names: &[String]) -> Option<&'a Value> {
    names.iter().try_fold(top, |value, name| value.get(name))
}

/// A document that has only `value`, where these names lead.
pub fn nested(names: Vec<String>, value: Value) -> Value {
    names.into_iter().rfold(value, |inner, name| Map::from_iter([(name, inner)]).into())
}

/// What a merge does where both sides have a list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lists {
    Replace,
    Extend,
}

/// Puts the fields of `from` into `into`, at any depth.
pub fn merge(into: &mut Value, from: &Value, lists: Lists) {
    match (into, from) {
        (Value::Object(into), Value::Object(from)) => {
            from.iter()
                .for_each(|(name, value)| merge(into.entry(name).or_insert(Value::Null), value, lists));
        }
        (Value::Array(into), Value::Array(from)) if lists == Lists::Extend => {
            into.extend(from.iter().filter(|item| !into.contains(item)).cloned().collect::<Vec<_>>());
        }
        (into, from) => *into = from.clone(),
    }
}

/// Both sides' changes to `base`. Where both changed one value, the host's stands. `None` is an absent field.
pub fn merge_changes(base: Option<&Value>, host: Option<&Value>, inside: Option<&Value>) -> Option<Value> {
    let (no_fields, no_items) = (Value::from(Map::new()), Value::Array(Vec::new()));
    // A table or a list that the host removed may hold what the box added.
    let emptied = inside.map(|inside| if inside.is_array() { &no_items } else { &no_fields });
    let merged = match (host.or(emptied), inside) {
        _ if host == base => return inside.cloned(),
        (Some(Value::Object(ours)), Some(Value::Object(theirs))) => {
            // The host's order, since the order of rules can matter.
            let names = ours.keys().chain(theirs.keys().filter(|name| !ours.contains_key(*name)));
            let field = |name: &String| {
                Some((
                    name.clone(),
                    merge_changes(base.and_then(|base| base.get(name)), ours.get(name), theirs.get(name))?,
                ))
            };
            Value::Object(names.filter_map(field).collect())
        }
        (Some(Value::Array(ours)), Some(Value::Array(theirs))) => {
            let is_old =
                |item: &Value| base.and_then(Value::as_array).is_some_and(|base| base.contains(item));
            let added = theirs.iter().filter(|item| !is_old(item) && !ours.contains(item));
            ours.iter().chain(added).cloned().collect()
        }
        _ => return host.cloned(),
    };
    (host.is_some() || Some(&merged) != emptied).then_some(merged)
}

/// Calls `visit` with each string in `value`, and the names of the fields that lead to it. False removes the string.
pub fn retain_strings(value: &mut Value, visit: &mut impl FnMut(&[&str], &mut String) -> bool) {
    fn walk(value: &mut Value, names: &[&str], visit: &mut impl FnMut(&[&str], &mut String) -> bool) -> bool {
        match value {
            Value::String(text) => return visit(names, text),
            Value::Array(items) => items.retain_mut(|item| walk(item, names, visit)),
            Value::Object(fields) => {
                fields.retain(|name, field| walk(field, &[names, &[name]].concat(), visit))
            }
            _ => {}
        }
        true
    }
    walk(value, &[], visit);
}

/// `value` with `change` applied to each string, and to each field's name.
pub fn map_text(value: &Value, change: &impl Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => change(text).into(),
        Value::Array(items) => items.iter().map(|item| map_text(item, change)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| (change(name), map_text(field, change))).collect()
        }
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn both_sides_keep_their_changes_and_the_host_wins_a_conflict() {
        let base = json!({"model": "a", "theme": "dark", "deny": ["x", "y"], "gone": {"old": 1}, "both": {"old": 1}});
        let host = json!({"model": "b", "theme": "dark", "deny": ["x", "z"]});
        let inside = json!({"model": "c", "theme": "light", "deny": ["y", "w"], "gone": {"old": 1}, "both": {"old": 1, "new": 2}});
        assert_eq!(
            merge_changes(Some(&base), Some(&host), Some(&inside)),
            Some(json!({"model": "b", "theme": "light", "deny": ["x", "z", "w"], "both": {"new": 2}}))
        );
    }

    #[test]
    fn a_part_of_a_file_is_read_without_the_rest() {
        let paths = [vec!["a".into()], vec!["b".into(), "c".into()]];
        let parse = |text| Format::Json.parse_some(text, &paths);
        assert_eq!(
            parse(r#"{"a": [1], "b": {"c": 2, "d": 3}, "e": 4}"#),
            Ok(json!({"a": [1], "b": {"c": 2}}))
        );
        assert_eq!(parse(r#"{"a": 1, "b": 2, /* mine */}"#), Ok(json!({"a": 1, "b": 2})));
        assert!(parse(r#"{"a": 1, "e": }"#).is_err());
    }

    #[test]
    fn comments_and_the_order_of_rules_survive() {
        let parsed = Format::Json.parse("// mine\n{\"z*\": \"allow\", /* no */ \"a\": \"deny\",}").unwrap();
        assert_eq!(parsed.to_string(), r#"{"z*":"allow","a":"deny"}"#);
        assert_eq!(Format::Json.parse("// nothing\n").unwrap(), json!({}));
        assert_eq!(Format::Env.parse("# c\nexport A='b c' # d\n").unwrap(), json!({"A": "b c"}));
    }
}
