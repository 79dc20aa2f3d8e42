//! Follows a query's selections from type to type, to find what it reads.
//!
//! Where a field may lead into another repository, only the answer can tell. Such fields are marked.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use apollo_parser::cst::{self, CstNode};
use boxlink::Repository;

use super::super::search::{self, Scope};
use super::super::tables::{self, FieldClass};
use super::super::{Kind, Need};
use super::answer::{self, Mark};
use super::values::{Variables, text};
use super::{Document, Fragments, Unreadable, fields_of, present, type_of};

/// How many fields are looked at in one request, counting those of a fragment wherever they are.
const MAX_STEPS: usize = 200_000;

const MAX_REPOSITORIES: usize = 100;

/// The fields that a link to an object shows of it.
const LINK_FIELDS: [&str; 14] = [
    "__typename",
    "abbreviatedOid",
    "id",
    "isDraft",
    "name",
    "nameWithOwner",
    "number",
    "oid",
    "owner",
    "repository",
    "state",
    "stateReason",
    "title",
    "url",
];

pub struct Walk<'a> {
    host: &'a str,
    fragments: &'a Fragments,
    repositories: BTreeSet<Repository>,
    needs: Vec<Need>,
    /// By their place in the query's text.
    marks: BTreeMap<usize, Mark>,
    steps: usize,
}

impl<'a> Walk<'a> {
    pub fn new(host: &'a str, fragments: &'a Fragments) -> Self {
        Self {
            host,
            fragments,
            repositories: BTreeSet::new(),
            needs: Vec::new(),
            marks: BTreeMap::new(),
            steps: 0,
        }
    }

    pub fn operation(
        &mut self,
        root: &str,
        set: cst::SelectionSet,
        variables: &Variables<'_>,
    ) -> Result<(), Unreadable> {
        // A type of `None` is that of a field which the table lacks.
        let (mut sets, mut spread) = (vec![(Some(root.to_owned()), set)], HashSet::new());
        while let Some((of_type, set)) = sets.pop() {
            for selection in set.selections() {
                match selection {
                    cst::Selection::Field(field) => {
                        sets.extend(self.field(of_type.as_deref(), &field, variables)?)
                    }
                    cst::Selection::InlineFragment(fragment) => {
                        let narrowed = fragment.type_condition().map(|condition| type_of(Some(condition)));
                        sets.push((
                            narrowed.transpose()?.or(of_type.clone()),
                            present(fragment.selection_set())?,
                        ));
                    }
                    cst::Selection::FragmentSpread(fragment) => {
                        let name = text(fragment.fragment_name().and_then(|name| name.name()))?;
                        let (of_type, set) =
                            self.fragments.get(&name).ok_or(Unreadable("a fragment is not defined"))?;
                        sets.extend(spread.insert(name).then(|| (Some(of_type.clone()), set.clone())));
                    }
                }
            }
        }
        Ok(())
    }

    fn step(&mut self, count: usize) -> Result<(), Unreadable> {
        self.steps += count;
        if self.steps > MAX_STEPS { Err(Unreadable("it is too large")) } else { Ok(()) }
    }

    /// Returns what is selected below it.
    fn field(
        &mut self,
        of_type: Option<&str>,
        field: &cst::Field,
        variables: &Variables<'_>,
    ) -> Result<Option<(Option<String>, cst::SelectionSet)>, Unreadable> {
        self.step(1)?;
        let name = text(field.name())?;
        if field.alias().is_some_and(|alias| text(alias.name()).is_ok_and(|name| answer::is_reserved(&name)))
        {
            return Err(Unreadable("it uses a name that boxlink keeps for itself"));
        } else if ["__typename", "__type", "__schema"].contains(&name.as_str()) {
            return Ok(None);
        }
        let known = of_type.and_then(|of_type| tables::field(of_type, &name));
        let about =
            |kind| Need::new(kind, None).about(format_args!("{}.{name}", of_type.unwrap_or_default()));
        let argument = |name| Ok(variables.argument(field, name)?.as_str().unwrap_or_default().to_owned());
        match known.map(|known| known.class) {
            None if tables::is_always_secret(&name) => self.needs.push(Need::new(Kind::Credential, None)),
            None => self.needs.extend(of_type.map(|_| about(Kind::ReadUnknown))),
            Some(FieldClass::Plain) => {}
            Some(FieldClass::Secret) => self.needs.push(Need::new(Kind::Credential, None)),
            Some(FieldClass::Account) => self.needs.push(about(Kind::ReadAll)),
            Some(FieldClass::Repository) => {
                let named =
                    Repository::new(self.host, &format!("{}/{}", argument("owner")?, argument("name")?));
                self.needs.extend(named.is_none().then(|| about(Kind::ReadAll)));
                self.repositories.extend(named);
                if self.repositories.len() > MAX_REPOSITORIES {
                    return Err(Unreadable("it names too many repositories"));
                }
                self.mark(field, FieldClass::Checked)?;
            }
            Some(FieldClass::Search) => match search::scope(self.host, &argument("query")?) {
                _ if argument("type")? == "USER" => {}
                Scope::Only(repositories) => self.needs.extend(repositories.iter().map(Need::read)),
                Scope::Public => {}
                Scope::Anywhere | Scope::Account => {
                    self.needs.push(Need::new(Kind::ReadAll, None).about(search::UNCONFINED))
                }
            },
            Some(class @ (FieldClass::Checked | FieldClass::Result | FieldClass::Any)) => {
                self.mark(field, class)?
            }
        }
        Ok(field.selection_set().map(|set| (known.and_then(|known| known.leads_to).map(Into::into), set)))
    }

    fn mark(&mut self, field: &cst::Field, class: FieldClass) -> Result<(), Unreadable> {
        let Some(set) = field.selection_set() else { return Ok(()) };
        let start = usize::from(set.syntax().text_range().start());
        let place = set.l_curly_token().map_or(start, |brace| brace.text_range().end().into());
        let selected = fields_of(set, self.fragments)?;
        self.step(selected.len())?;
        let is_link = selected
            .iter()
            .all(|field| text(field.name()).is_ok_and(|name| LINK_FIELDS.contains(&name.as_str())));
        let mark = match class {
            FieldClass::Any => Mark::Any,
            FieldClass::Result if is_link => return Ok(()),
            _ if is_link => Mark::Link,
            _ => Mark::Content,
        };
        self.marks.insert(place, mark);
        Ok(())
    }

    pub fn finish(self, query: &str) -> Document {
        let mut listed = HashSet::new();
        Document {
            repositories: self.repositories.into_iter().collect(),
            reads: self.needs.into_iter().filter(|need| listed.insert(need.words())).collect(),
            marked: (!self.marks.is_empty()).then(|| answer::with_marks(query, &self.marks)),
            ..Document::default()
        }
    }
}
