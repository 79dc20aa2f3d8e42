//! Judges a GraphQL request: its mutations by their root fields, and all that it selects by the table of fields.

pub mod answer;
mod mutation;
mod selection;
mod values;

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use apollo_parser::cst;
use serde_json::Value;

pub use self::mutation::{LOOKUP, Mutation, Nodes};
use self::selection::Walk;
use self::values::{Variables, text, unique};
use super::Need;

const MAX_DEPTH: usize = 64;
const MAX_TOKENS: usize = 50_000;
const MAX_OPERATIONS: usize = 20;
const MAX_MUTATIONS: usize = 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("this GraphQL request cannot be judged: {0}")]
pub struct Unreadable(&'static str);

#[derive(Debug, Default, PartialEq)]
pub struct Document {
    /// Those of every operation, since which one runs is the server's decision.
    pub mutations: Vec<Mutation>,
    /// The repositories that it names outright.
    pub repositories: Vec<boxlink::Repository>,
    /// What else its selections need, as far as that can be told before the answer.
    pub reads: Vec<Need>,
    /// The query, changed so that the answer says where its objects are. `None` if it need not say.
    pub marked: Option<String>,
    /// The memory that filling the variables in has taken.
    pub weight: usize,
}

/// Each fragment's type and selections, by its name.
type Fragments = HashMap<String, (String, cst::SelectionSet)>;

fn type_of(condition: Option<cst::TypeCondition>) -> Result<String, Unreadable> {
    text(condition.and_then(|condition| condition.named_type()?.name()))
}

fn present(set: Option<cst::SelectionSet>) -> Result<cst::SelectionSet, Unreadable> {
    set.ok_or(Unreadable("it selects nothing"))
}

/// The fields that `set` selects of one object, however they are nested in fragments.
fn fields_of(set: cst::SelectionSet, fragments: &Fragments) -> Result<Vec<cst::Field>, Unreadable> {
    let (mut sets, mut spread, mut fields) = (vec![set], HashSet::new(), Vec::new());
    while let Some(set) = sets.pop() {
        for selection in set.selections() {
            match selection {
                cst::Selection::Field(field) => fields.push(field),
                cst::Selection::InlineFragment(fragment) => sets.push(present(fragment.selection_set())?),
                cst::Selection::FragmentSpread(fragment) => {
                    let name = text(fragment.fragment_name().and_then(|name| name.name()))?;
                    let (_, set) = fragments.get(&name).ok_or(Unreadable("a fragment is not defined"))?;
                    sets.extend(spread.insert(name).then(|| set.clone()));
                }
            }
        }
    }
    Ok(fields)
}

fn definitions(query: &str) -> Result<(Vec<cst::OperationDefinition>, Fragments), Unreadable> {
    let tree = apollo_parser::Parser::new(query).recursion_limit(MAX_DEPTH).token_limit(MAX_TOKENS).parse();
    if tree.errors().next().is_some() {
        return Err(Unreadable("its syntax is wrong, or it is too large"));
    }
    let (mut operations, mut fragments) = (Vec::new(), Vec::new());
    for definition in tree.document().definitions() {
        match definition {
            cst::Definition::OperationDefinition(operation) => operations.push(operation),
            cst::Definition::FragmentDefinition(fragment) => fragments.push((
                text(fragment.fragment_name().and_then(|name| name.name()))?,
                (type_of(fragment.type_condition())?, present(fragment.selection_set())?),
            )),
            _ => return Err(Unreadable("it defines types")),
        }
    }
    if operations.len() > MAX_OPERATIONS {
        return Err(Unreadable("it has too many operations"));
    }
    Ok((operations, unique(fragments.into_iter().map(Ok))?))
}

impl Document {
    /// `request` is the JSON body of a request to the forge `host`.
    pub fn parse(host: &str, request: &Value) -> Result<Self, Unreadable> {
        let parts = request.as_object().ok_or(Unreadable("it is a batch, or not an object"))?;
        if parts.keys().any(|name| !["query", "variables", "operationName"].contains(&name.as_str())) {
            return Err(Unreadable("it has unknown parts"));
        }
        let given = match &request["variables"] {
            Value::Null => None,
            other => Some(other.as_object().ok_or(Unreadable("its variables are not an object"))?),
        };
        let query = request["query"].as_str().ok_or(Unreadable("it has no query"))?;
        let (operations, fragments) = definitions(query)?;
        let (expanded, mut walk, mut mutations) = (Cell::new(0), Walk::new(host, &fragments), Vec::new());
        for operation in operations {
            let variables = Variables::of(&operation, given, &expanded)?;
            let set = present(operation.selection_set())?;
            let is_query = operation.operation_type().is_none_or(|kind| kind.query_token().is_some());
            walk.operation(if is_query { "Query" } else { "Mutation" }, set.clone(), &variables)?;
            for field in if is_query { Vec::new() } else { fields_of(set, &fragments)? } {
                let (input, field) = (variables.argument(&field, "input")?, text(field.name())?);
                mutations.extend((field != "__typename").then_some(Mutation { field, input }));
                if mutations.len() > MAX_MUTATIONS {
                    return Err(Unreadable("it has too many mutations"));
                }
            }
        }
        Ok(Self { mutations, weight: expanded.get(), ..walk.finish(query) })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn needs(query: &str) -> String {
        let document = Document::parse("h", &json!({ "query": query, "variables": { "n": "lib" } })).unwrap();
        document
            .repositories
            .iter()
            .map(Need::read)
            .chain(document.reads)
            .map(|need| need.words())
            .collect::<Vec<_>>()
            .join("; ")
    }

    #[test]
    fn selections_are_judged_by_their_types_whatever_they_are_called() {
        for (query, expected) in [
            ("{ viewer { login } __type(name: \"X\") { fields { name } } }", ""),
            ("query($n: String!) { a: repository(owner: \"t\", name: $n) { id } }", "read h/t/lib"),
            (
                "query($m: String = \"x\") { relay { ...F } } fragment F on Query { repository(owner: \"t\", name: $m) { id } }",
                "read h/t/x",
            ),
            (
                "{ viewer { login: repositories { totalCount } } }",
                "read across all your repositories (User.repositories)",
            ),
            (
                "{ node(id: 1) { ... on Issue { author { ... on User { issues { totalCount } } } } } }",
                "read across all your repositories (User.issues)",
            ),
            ("{ search(query: \"x repo:t/app\", type: ISSUE) { issueCount } }", "read h/t/app"),
            (
                "{ search(query: \"x\", type: ISSUE) { issueCount } }",
                "read across all your repositories (a search with no repo:, or with OR outside brackets)",
            ),
            ("{ search(query: \"x\", type: USER) { userCount } }", ""),
            ("{ viewer { novelty { name } } }", "make a read that boxlink does not know (User.novelty)"),
            (
                "{ viewer { novelty { tarballUrl } } }",
                "make a read that boxlink does not know (User.novelty); get or add a credential",
            ),
            ("{ node(id: 1) { ... on Commit { url: zipballUrl } } }", "get or add a credential"),
            (
                "mutation { addStar { starrable { ... on Repository { tempCloneToken } } } }",
                "get or add a credential",
            ),
        ] {
            assert_eq!(needs(query), expected, "{query}");
        }
    }

    #[test]
    fn a_query_cannot_supply_the_marks_itself() {
        let query = "{ node(id: 1) { boxlinkType: id } }";
        assert!(Document::parse("h", &json!({ "query": query })).is_err());
    }
}
