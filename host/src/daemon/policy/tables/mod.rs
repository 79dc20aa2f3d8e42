//! What each read of GitHub's APIs shows. The two tables beside this file say so, and explain their classes.

use std::collections::HashMap;
use std::sync::LazyLock;

fn rows(table: &'static str) -> impl Iterator<Item = std::str::SplitWhitespace<'static>> {
    table.lines().filter(|line| !line.starts_with('#')).map(str::split_whitespace)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RestClass {
    Open,
    Repository,
    Filtered,
    Search,
    Account,
    Secret,
}

/// The endpoints, as a tree of the parts of their paths.
#[derive(Default)]
struct Paths {
    class: Option<RestClass>,
    below: HashMap<&'static str, Paths>,
}

static PATHS: LazyLock<Paths> = LazyLock::new(|| {
    let mut root = Paths::default();
    for mut row in rows(include_str!("rest.txt")) {
        let class = row.next();
        let parts = row.flat_map(|path| path.split('/')).filter(|part| !part.is_empty());
        parts.fold(&mut root, |paths, part| paths.below.entry(part).or_default()).class = match class {
            Some("open") => Some(RestClass::Open),
            Some("repository") => Some(RestClass::Repository),
            Some("filtered") => Some(RestClass::Filtered),
            Some("search") => Some(RestClass::Search),
            Some("account") => Some(RestClass::Account),
            Some("secret") => Some(RestClass::Secret),
            _ => None,
        };
    }
    root
});

impl Paths {
    fn find(&self, parts: &[&str]) -> Option<RestClass> {
        let Some((first, rest)) = parts.split_first() else { return self.class };
        // A server may take `downloads.json` for `downloads`, so the stricter of the two readings counts.
        let bare = first.split(['.', ';']).next().unwrap_or(first);
        let through = |part: &str| self.below.get(part)?.find(rest);
        let literal = |part: &str| through(part).filter(|_| !part.starts_with('*'));
        (literal(bare).filter(|class| *class == RestClass::Secret))
            .or_else(|| literal(first))
            .or_else(|| literal(bare).filter(|class| *class != RestClass::Open))
            .or_else(|| through("*"))
            .or_else(|| self.below.get("**")?.class)
    }
}

/// `parts` are in lower case. `None` is an endpoint that the table lacks.
pub fn rest_class(parts: &[&str]) -> Option<RestClass> {
    PATHS.find(parts)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FieldClass {
    Plain,
    Repository,
    Checked,
    Result,
    Any,
    Search,
    Account,
    Secret,
}

#[derive(Debug, Clone, Copy)]
pub struct Field {
    pub class: FieldClass,
    /// The type of its value, if that has fields.
    pub leads_to: Option<&'static str>,
}

static TYPES: LazyLock<HashMap<&str, HashMap<&str, Field>>> = LazyLock::new(|| {
    let mut types = HashMap::<_, HashMap<_, _>>::new();
    for mut row in rows(include_str!("graphql.txt")) {
        let fields = types.entry(row.next().unwrap_or_default()).or_default();
        let class = match row.next() {
            Some("plain") => FieldClass::Plain,
            Some("repository") => FieldClass::Repository,
            Some("checked") => FieldClass::Checked,
            Some("result") => FieldClass::Result,
            Some("any") => FieldClass::Any,
            Some("search") => FieldClass::Search,
            Some("account") => FieldClass::Account,
            Some("secret") => FieldClass::Secret,
            _ => continue,
        };
        for entry in row {
            let (name, leads_to) = entry.split_once(':').map_or((entry, None), |(name, to)| (name, Some(to)));
            fields.insert(name, Field { class, leads_to });
        }
    }
    types
});

/// `None` is a field that the table lacks.
pub fn field(of_type: &str, name: &str) -> Option<Field> {
    TYPES.get(of_type)?.get(name).copied()
}

/// Whether a field of this name is a secret in every type that has one, and so in a type that is not known.
pub fn is_always_secret(name: &str) -> bool {
    let mut classes = TYPES.values().filter_map(|fields| fields.get(name)).peekable();
    classes.peek().is_some() && classes.all(|field| field.class == FieldClass::Secret)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_of_both_tables_is_found_again() {
        for row in rows(include_str!("rest.txt")) {
            let [class, path] = row.collect::<Vec<_>>()[..] else { panic!("a row has two words") };
            let path = path.replace("**", "x/y").replace('*', "x");
            let found = rest_class(&path.split('/').filter(|part| !part.is_empty()).collect::<Vec<_>>());
            assert_eq!(format!("{found:?}").to_lowercase(), format!("some({class})"), "{path}");
        }
        for mut row in rows(include_str!("graphql.txt")) {
            let (of_type, class) = (row.next().unwrap(), row.next().unwrap());
            for name in row.map(|entry| entry.split(':').next().unwrap()) {
                assert_eq!(format!("{:?}", field(of_type, name).unwrap().class).to_lowercase(), class);
            }
        }
    }

    #[test]
    fn a_suffix_does_not_hide_a_secret_and_a_chosen_name_is_no_secret() {
        let class = |path: &str| rest_class(&path.split('/').collect::<Vec<_>>());
        assert_eq!(class("repos/o/r/actions/runners/downloads.json"), Some(RestClass::Secret));
        assert_eq!(class("repos/o/r/hooks;x"), Some(RestClass::Secret));
        assert_eq!(class("repos/o/r/actions/workflows/token.yml"), Some(RestClass::Repository));
        assert_eq!(class("repos/o/hooks/contents/hooks/token"), Some(RestClass::Repository));
        assert_eq!(class("repos/o/r/brand-new"), None);
    }
}
