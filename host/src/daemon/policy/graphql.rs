//! Judges a GraphQL request by the root fields of its mutations, however they are named, aliased or nested in fragments.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use apollo_parser::cst::{self, CstNode};
use boxlink::Repository;
use serde_json::{Map, Value};

use super::rest::PullRequest;
use super::{Kind, Need, Standing, description_risk, remark_kinds, weight_of_json};

const MAX_DEPTH: usize = 64;
const MAX_TOKENS: usize = 50_000;
const MAX_MUTATIONS: usize = 20;

/// How much memory the variables may come to, counted once for each use.
const MAX_EXPANDED: usize = 16 << 20;

/// Reading this field gives a token for cloning.
const TOKEN_FIELD: &str = "tempCloneToken";

/// The inputs that name what a mutation acts on.
const TARGETS: [&str; 12] = [
    "assignableId",
    "headRepositoryId",
    "id",
    "inReplyTo",
    "issueId",
    "labelableId",
    "pullRequestId",
    "pullRequestReviewId",
    "pullRequestReviewThreadId",
    "repositoryId",
    "subjectId",
    "threadId",
];

/// Asks about the targets. It takes the variable `ids`.
pub const LOOKUP: &str = "query($ids: [ID!]!) { nodes(ids: $ids) { id __typename \
    ... on Repository { nameWithOwner } ... on RepositoryNode { repository { nameWithOwner } } \
    ... on PullRequestReviewThread { repository { nameWithOwner } } ... on Comment { viewerDidAuthor } \
    ... on PullRequest { number title headRefName baseRefName headRepository { nameWithOwner } } } }";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("this GraphQL request cannot be judged: {0}")]
pub struct Unreadable(&'static str);

/// A root field of a mutation, with its variables filled in.
#[derive(Debug, Clone, PartialEq)]
pub struct Mutation {
    pub field: String,
    pub input: Value,
}

#[derive(Debug, Default, PartialEq)]
pub struct Document {
    /// Those of every operation, since which one runs is the server's decision.
    pub mutations: Vec<Mutation>,
    pub reads_token: bool,
    /// The memory that filling the variables in has taken.
    pub weight: usize,
}

fn text(name: Option<cst::Name>) -> Result<String, Unreadable> {
    name.map(|name| name.text().to_string()).ok_or(Unreadable("a name is missing"))
}

fn unique<T>(
    pairs: impl Iterator<Item = Result<(String, T), Unreadable>>,
) -> Result<HashMap<String, T>, Unreadable> {
    let mut all = HashMap::new();
    for pair in pairs {
        let (name, value) = pair?;
        if all.insert(name, value).is_some() {
            return Err(Unreadable("something is given twice"));
        }
    }
    Ok(all)
}

struct Variables<'a> {
    given: Option<&'a Map<String, Value>>,
    defaults: Map<String, Value>,
    expanded: &'a Cell<usize>,
}

impl Variables<'_> {
    fn get(&self, name: &str) -> Result<Value, Unreadable> {
        let value =
            self.given.and_then(|given| given.get(name)).or(self.defaults.get(name)).unwrap_or(&Value::Null);
        self.expanded.set(self.expanded.get() + weight_of_json(value.to_string().as_bytes()));
        if self.expanded.get() > MAX_EXPANDED {
            Err(Unreadable("its variables are too large"))
        } else {
            Ok(value.clone())
        }
    }
}

fn value(node: Option<cst::Value>, variables: &Variables<'_>) -> Result<Value, Unreadable> {
    Ok(match node.ok_or(Unreadable("a value is missing"))? {
        cst::Value::Variable(variable) => variables.get(&text(variable.name())?)?,
        cst::Value::StringValue(string) => String::from(string).into(),
        cst::Value::NullValue(_) => Value::Null,
        cst::Value::ListValue(list) => {
            list.values().map(|item| value(Some(item), variables)).collect::<Result<_, _>>()?
        }
        cst::Value::ObjectValue(object) => unique(
            object.object_fields().map(|field| Ok((text(field.name())?, value(field.value(), variables)?))),
        )?
        .into_iter()
        .collect(),
        // Numbers, booleans and enums are judged, where at all, by how they are spelled.
        other => other.syntax().first_token().map(|token| token.text().to_owned()).into(),
    })
}

impl Document {
    /// `request` is the JSON body.
    pub fn parse(request: &Value) -> Result<Self, Unreadable> {
        let fields = request.as_object().ok_or(Unreadable("it is a batch, or not an object"))?;
        let given = match &request["variables"] {
            _ if fields
                .keys()
                .any(|name| !["query", "variables", "operationName"].contains(&name.as_str())) =>
            {
                return Err(Unreadable("it has unknown parts"));
            }
            Value::Null => None,
            other => Some(other.as_object().ok_or(Unreadable("its variables are not an object"))?),
        };
        let query = request["query"].as_str().ok_or(Unreadable("it has no query"))?;
        let tree =
            apollo_parser::Parser::new(query).recursion_limit(MAX_DEPTH).token_limit(MAX_TOKENS).parse();
        if tree.errors().next().is_some() {
            return Err(Unreadable("its syntax is wrong, or it is too large"));
        }
        let (root, mut operations, mut fragments) = (tree.document(), Vec::new(), Vec::new());
        for definition in root.definitions() {
            match definition {
                cst::Definition::OperationDefinition(operation) => operations.push(operation),
                cst::Definition::FragmentDefinition(fragment) => {
                    fragments.push(
                        text(fragment.fragment_name().and_then(|name| name.name()))
                            .map(|name| (name, fragment.selection_set())),
                    );
                }
                _ => return Err(Unreadable("it defines types")),
            }
        }
        let fragments = unique(fragments.into_iter())?;
        let mut fields = root.syntax().descendants().filter_map(cst::Field::cast);
        let mut document = Self {
            reads_token: fields.any(|field| text(field.name()).is_ok_and(|name| name == TOKEN_FIELD)),
            ..Self::default()
        };
        operations
            .retain(|operation| operation.operation_type().is_some_and(|kind| kind.query_token().is_none()));
        if operations.len() > MAX_MUTATIONS {
            return Err(Unreadable("it has too many mutations"));
        }
        let expanded = Cell::new(0);
        for operation in operations {
            let mut variables = Variables { given, defaults: Map::new(), expanded: &expanded };
            for definition in operation
                .variable_definitions()
                .iter()
                .flat_map(cst::VariableDefinitions::variable_definitions)
            {
                if let Some(default) = definition.default_value() {
                    let name = text(definition.variable().and_then(|variable| variable.name()))?;
                    let default = value(
                        default.value(),
                        &Variables { given: None, defaults: Map::new(), expanded: &expanded },
                    )?;
                    variables.defaults.entry(name).or_insert(default);
                }
            }
            document.collect(operation.selection_set(), &fragments, &variables)?;
        }
        Ok(Self { weight: expanded.get(), ..document })
    }

    fn collect(
        &mut self,
        root: Option<cst::SelectionSet>,
        fragments: &HashMap<String, Option<cst::SelectionSet>>,
        variables: &Variables<'_>,
    ) -> Result<(), Unreadable> {
        let (mut sets, mut spread) = (vec![root], HashSet::new());
        while let Some(set) = sets.pop() {
            for selection in set.ok_or(Unreadable("it selects nothing"))?.selections() {
                match selection {
                    cst::Selection::InlineFragment(fragment) => sets.push(fragment.selection_set()),
                    cst::Selection::FragmentSpread(fragment) => {
                        let name = text(fragment.fragment_name().and_then(|name| name.name()))?;
                        let set = fragments.get(&name).ok_or(Unreadable("a fragment is not defined"))?;
                        sets.extend(spread.insert(name).then(|| set.clone()));
                    }
                    cst::Selection::Field(_) if self.mutations.len() == MAX_MUTATIONS => {
                        return Err(Unreadable("it has too many mutations"));
                    }
                    cst::Selection::Field(field) => {
                        let arguments =
                            field.arguments().into_iter().flat_map(|arguments| arguments.arguments());
                        let mut arguments = unique(arguments.map(|argument| {
                            Ok((text(argument.name())?, value(argument.value(), variables)?))
                        }))?;
                        let mutation = Mutation {
                            field: text(field.name())?,
                            input: arguments.remove("input").unwrap_or_default(),
                        };
                        self.mutations.extend((mutation.field != "__typename").then_some(mutation));
                    }
                }
            }
        }
        Ok(())
    }
}

/// What the forge says of each node, by its id.
pub type Nodes = HashMap<String, Value>;

impl Mutation {
    /// The ids of what it acts on.
    pub fn targets(&self) -> impl Iterator<Item = &Value> {
        TARGETS.iter().map(|name| &self.input[name]).filter(|id| !id.is_null())
    }

    pub fn needs(&self, host: &str, nodes: &Nodes, standing: &Standing) -> Vec<Need> {
        let node = |id: &Value| id.as_str().and_then(|id| nodes.get(id)).unwrap_or(&Value::Null);
        let named = |repository: &Value| Repository::new(host, repository["nameWithOwner"].as_str()?);
        let pull_request = self.targets().map(node).find_map(|node| {
            let (head, base) = (node["headRefName"].as_str()?.into(), node["baseRefName"].as_str()?.into());
            Some(PullRequest { head, head_repository: named(&node["headRepository"]), base })
        });
        let field = self.field.as_str();
        let mut kinds = match field {
            _ if ["Token", "DeployKey", "SshKey", "PublicKey", "Credential"]
                .iter()
                .any(|word| field.contains(word)) =>
            {
                vec![Kind::Credential]
            }
            "createPullRequest" => vec![PullRequest::open_kind(&self.input["headRefName"], standing)],
            "updatePullRequest"
            | "closePullRequest"
            | "reopenPullRequest"
            | "markPullRequestReadyForReview"
            | "convertPullRequestToDraft"
            | "requestReviews"
            | "requestReviewsByLogin" => {
                PullRequest::edit_kinds(pull_request.as_ref(), &self.input["baseRefName"], standing)
            }
            "addLabelsToLabelable"
            | "removeLabelsFromLabelable"
            | "replaceActorsForAssignable"
            | "addAssigneesToAssignable"
            | "removeAssigneesFromAssignable"
                if pull_request.is_some() =>
            {
                PullRequest::edit_kinds(pull_request.as_ref(), &Value::Null, standing)
            }
            "addComment"
            | "addPullRequestReview"
            | "submitPullRequestReview"
            | "addPullRequestReviewComment"
            | "addPullRequestReviewThread"
            | "addPullRequestReviewThreadReply" => remark_kinds(&self.input),
            "updateIssueComment" if node(&self.input["id"])["viewerDidAuthor"] == true => {
                remark_kinds(&self.input)
            }
            "mergePullRequest" | "enablePullRequestAutoMerge" | "enqueuePullRequest" | "mergeBranch" => {
                vec![Kind::Merge]
            }
            "createCommitOnBranch"
            | "createRef"
            | "updateRef"
            | "updateRefs"
            | "deleteRef"
            | "updatePullRequestBranch"
            | "revertPullRequest"
            | "createLinkedBranch" => vec![Kind::MoveRef],
            _ => vec![Kind::OtherWrite],
        };
        kinds.extend(description_risk(&kinds, &self.input));
        // Each target counts, so one in the project cannot vouch for another that is not.
        let mut places: Vec<_> =
            self.targets().map(node).map(|node| named(node).or_else(|| named(&node["repository"]))).collect();
        places.extend(places.is_empty().then_some(None));
        let need = |kind, place: &Option<Repository>| {
            Need::new(kind, place.as_ref()).about(if matches!(kind, Kind::OtherWrite | Kind::MoveRef) {
                field
            } else {
                ""
            })
        };
        kinds.iter().flat_map(|&kind| places.iter().map(move |place| need(kind, place))).collect()
    }
}
