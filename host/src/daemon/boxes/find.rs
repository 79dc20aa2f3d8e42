//! Finds the box that a call is about. A near miss is only ever suggested.

use std::sync::Arc;

use boxlink::rpc::{BoxId, Selector, project_of};
use boxlink::{BoxName, Error, ErrorKind, Result};

use super::{Managed, Registry};

const MAX_SUGGESTIONS: usize = 3;

/// How alike two names must be, from 0 to 1.
const ALIKE: f64 = 0.65;

impl Registry {
    pub fn find(&self, selector: &Selector) -> Result<Arc<Managed>> {
        match selector {
            Selector::Name(name) => {
                name.parse().ok().and_then(|name| self.named(&name)).ok_or_else(|| self.none_named(name))
            }
            Selector::Bound(BoxId { name, id }) => {
                self.named(name).filter(|sandbox| sandbox.id() == *id).ok_or_else(|| was_removed(name))
            }
            Selector::Project(folder) => {
                let (project, mut ours) = (project_of(folder.as_path()), self.all());
                ours.retain(|sandbox| sandbox.record().project.as_deref() == Some(project));
                let names: Vec<_> = ours.iter().map(|sandbox| sandbox.name.as_str()).collect();
                match &ours[..] {
                    [only] => Ok(only.clone()),
                    [] => Err(no_box(format_args!("for {}; {HOW_TO_MAKE}", project.display()))),
                    _ => Err(Error::failed(format_args!(
                        "more than one box could be meant; name one of {}",
                        names.join(", ")
                    ))),
                }
            }
        }
    }

    fn none_named(&self, name: &str) -> Error {
        let (wanted, all) = (format!("{name:.60}").to_lowercase(), self.all());
        let is_near = |other: &&str| {
            let other = other.to_lowercase();
            !wanted.is_empty()
                && (other.starts_with(&wanted)
                    || strsim::normalized_damerau_levenshtein(&other, &wanted) >= ALIKE)
        };
        let near: Vec<_> =
            all.iter().map(|sandbox| sandbox.name.as_str()).filter(is_near).take(MAX_SUGGESTIONS).collect();
        let advice = if self.context.home.removed_names().iter().any(|removed| removed.as_str() == name) {
            format!("it was removed, and `boxlink restore {name}` brings it back")
        } else if near.is_empty() {
            HOW_TO_MAKE.into()
        } else {
            format!("a box takes its whole name: did you mean {}?", near.join(" or "))
        };
        no_box(format_args!("named {name:.60?}; {advice}"))
    }
}

const HOW_TO_MAKE: &str = "`boxlink ls` lists boxes and `boxlink up NAME` makes one";

fn no_box(which: std::fmt::Arguments<'_>) -> Error {
    Error::new(ErrorKind::NoSuchBox, format_args!("there is no box {which}"))
}

pub(super) fn was_removed(name: &BoxName) -> Error {
    Error::new(ErrorKind::NoSuchBox, format_args!("box {name} was removed"))
}
