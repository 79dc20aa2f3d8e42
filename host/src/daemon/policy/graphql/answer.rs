//! Makes a GraphQL answer say which repository each of its objects is in, and reads that from it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;

use boxlink::Repository;
use serde_json::{Map, Value};

use super::super::Named;

/// The start of every name that is added to a query.
const PREFIX: &str = "boxlink";

/// Types that say which repository they are in. Each needs a name of its own, since some may say null.
const IN_REPOSITORY: [&str; 3] = ["GitObject", "Ref", "RepositoryNode"];

/// More of them, which can be reached from outside their repository only by their id.
const FOUND_BY_ID: [&str; 6] =
    ["CheckRun", "CheckSuite", "Label", "Milestone", "PullRequestReviewThread", "Release"];

/// Types that may be read by id though they are in no repository.
const OPEN_TYPES: [&str; 8] =
    ["App", "Bot", "IssueType", "License", "Mannequin", "Organization", "Team", "User"];

/// What a query selects of an object that may be in another repository.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    /// No more than a link shows. If the box may not read it, it is left out, as it is for anybody who may not.
    Link,
    Content,
    /// Anything of an object of any type.
    Any,
}

pub fn is_reserved(name: &str) -> bool {
    name.starts_with(PREFIX)
}

impl Mark {
    fn name(self) -> String {
        format!("{PREFIX}{self:?}")
    }

    /// It is on `Node`, since that may be spread in any type that could be one of these.
    fn fragment(self) -> String {
        let (name, by_id) = (self.name(), if self == Self::Any { &FOUND_BY_ID[..] } else { &[] });
        let mut text = format!("\nfragment {name} on Node {{");
        let _ = write!(text, " ... on Repository {{ {name}Name: nameWithOwner {name}Private: isPrivate }}");
        for each in IN_REPOSITORY.iter().chain(by_id) {
            let _ =
                write!(text, " ... on {each} {{ {name}In{each}: repository {{ nameWithOwner isPrivate }} }}");
        }
        text + " }"
    }
}

/// `marks` are by their place in `query`, each just inside a selection set.
pub fn with_marks(query: &str, marks: &BTreeMap<usize, Mark>) -> String {
    let (mut marked, mut copied) = (String::new(), 0);
    for (&place, &mark) in marks {
        let of_type = if mark == Mark::Any { format!("{PREFIX}Type: __typename ") } else { String::new() };
        let _ = write!(marked, "{} {of_type}...{} ", &query[copied..place], mark.name());
        copied = place;
    }
    let used: BTreeSet<_> = marks.values().collect();
    marked + &query[copied..] + &used.into_iter().map(|mark| mark.fragment()).collect::<String>()
}

/// What an answer shows.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Shown {
    /// Each repository, and whether more than links to it is shown.
    pub repositories: BTreeMap<Named, bool>,
    /// The types of objects that do not say which repository they are in.
    pub unplaced: BTreeSet<String>,
}

/// The repositories that the marks on one object name, and whether each mark is more than a link's.
fn places<'a>(host: &'a str, object: &'a Map<String, Value>) -> impl Iterator<Item = (Option<Named>, bool)> {
    object.iter().filter(|(key, _)| is_reserved(key)).filter_map(move |(key, value)| {
        let (name, is_private) = match key.strip_suffix("Name") {
            Some(mark) => (value, object.get(&format!("{mark}Private")).unwrap_or(&Value::Null)),
            None => (value.get("nameWithOwner")?, &value["isPrivate"]),
        };
        Some((Named::new(host, name, is_private), !key.starts_with(&Mark::Link.name())))
    })
}

impl Shown {
    pub fn in_answer(host: &str, answer: &Value) -> Self {
        let (mut shown, mut values) = (Self::default(), vec![answer]);
        while let Some(value) = values.pop() {
            values.extend(value.as_array().into_iter().flatten());
            let Some(object) = value.as_object() else { continue };
            values.extend(object.values());
            let of_type = object.get(&format!("{PREFIX}Type")).and_then(Value::as_str);
            let mut unplaced = of_type.filter(|name| !OPEN_TYPES.contains(name));
            for (named, is_content) in places(host, object) {
                unplaced = named.is_none().then_some("Repository");
                named
                    .into_iter()
                    .for_each(|named| *shown.repositories.entry(named).or_default() |= is_content);
            }
            shown.unplaced.extend(unplaced.map(Into::into));
        }
        shown
    }
}

/// Takes the marks out, and the objects that are in `hidden` repositories. Returns whether `value` itself stays.
pub fn clean(host: &str, value: &mut Value, hidden: &[Repository]) -> bool {
    match value {
        Value::Array(items) => items.retain_mut(|item| clean(host, item, hidden)),
        Value::Object(object) => {
            if places(host, object)
                .any(|(named, _)| named.is_some_and(|named| hidden.contains(&named.repository)))
            {
                return false;
            }
            object.retain(|key, _| !is_reserved(key));
            for value in object.values_mut() {
                if !clean(host, value, hidden) {
                    *value = Value::Null;
                }
            }
        }
        _ => {}
    }
    true
}
