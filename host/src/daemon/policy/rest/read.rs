//! Judges a GET by the table of endpoints.

use std::collections::BTreeSet;

use boxlink::Repository;
use serde_json::Value;

use super::super::search::{self, Scope};
use super::super::tables::{self, RestClass};
use super::super::{Kind, Named, Need};
use super::Route;

/// What has to hold for a read to go ahead.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Read {
    pub needs: Vec<Need>,
    /// Whether its answer can have items of repositories that the request does not name.
    pub is_filtered: bool,
    /// What its search is to be replaced by.
    pub narrowed_search: Option<String>,
}

impl Route {
    /// `searches` are the values of the parameter `q`.
    pub fn read(&self, searches: &[String]) -> Read {
        let start = self.repository.iter().flat_map(|_| ["repos", "owner", "name"]);
        let parts: Vec<_> = start.chain(self.names.iter().flat_map(|name| name.split('/'))).collect();
        let about = |kind| Need::new(kind, None).about(self.pattern());
        let mut read =
            Read { needs: vec![Need::new(Kind::Read, self.repository.as_ref())], ..Read::default() };
        match tables::rest_class(&parts) {
            Some(RestClass::Secret) => read.needs.push(Need::new(Kind::Credential, None)),
            None if self.is_about_credentials()
                && parts.last().is_some_and(|last| last.ends_with("token")) =>
            {
                read.needs.push(Need::new(Kind::Credential, None));
            }
            None => read.needs.push(about(Kind::ReadUnknown)),
            Some(RestClass::Open) => {}
            // A path that only becomes a repository's once its slashes are decoded.
            Some(_) if self.repository.is_none() && parts.first() == Some(&"repos") => {
                read.needs.push(about(Kind::ReadAll));
            }
            Some(RestClass::Repository) => read.needs.extend(self.compared_forks().iter().map(Need::read)),
            Some(RestClass::Filtered) => read.is_filtered = true,
            Some(RestClass::Account) => read.needs.push(about(Kind::ReadAll)),
            Some(RestClass::Search) => self.search(searches, &mut read),
        }
        read
    }

    fn search(&self, searches: &[String], read: &mut Read) {
        // A search of code cannot be limited to what is public.
        let may_be_public = !self.pattern().starts_with("search/code");
        let scope = match searches {
            [only] => search::scope(&self.host, only),
            _ => Scope::Account,
        };
        match scope {
            Scope::Only(repositories) => read.needs.extend(repositories.iter().map(Need::read)),
            Scope::Public if may_be_public => {}
            Scope::Anywhere if may_be_public => {
                read.narrowed_search = Some(format!("{} {}", searches.concat(), search::ONLY_PUBLIC));
            }
            _ => return read.needs.push(Need::new(Kind::ReadAll, None).about(search::UNCONFINED)),
        }
        read.is_filtered = true;
    }

    /// Each side of a comparison may be `OWNER:BRANCH` or `OWNER:NAME:BRANCH`, in a fork.
    fn compared_forks(&self) -> Vec<Repository> {
        let (Some(home), ["compare", sides @ ..]) = (&self.repository, &self.names()[..]) else {
            return Vec::new();
        };
        let fork = |side: &str| match side.trim_start_matches('.').split(':').collect::<Vec<_>>()[..] {
            [owner, name, _] => Repository::new(&self.host, &format!("{owner}/{name}")),
            [owner, _] if owner.contains('/') => Repository::new(&self.host, owner),
            [owner, _] => Repository::new(&self.host, &format!("{owner}/{}", home.path.rsplit('/').next()?)),
            _ => None,
        };
        sides.join("/").split("..").filter_map(fork).collect()
    }
}

/// The repositories that an item of an answer says it comes from, or shows parts of.
pub fn named_in(host: &str, item: &Value) -> BTreeSet<Named> {
    let (mut named, mut values) = (BTreeSet::new(), vec![item]);
    while let Some(value) = values.pop() {
        values.extend(value.as_array().into_iter().flatten());
        values.extend(value.as_object().into_iter().flat_map(|object| object.values()));
        let in_url = value["repository_url"].as_str().and_then(|url| url.split_once("/repos/"));
        named.extend(
            in_url.and_then(|(_, name)| Named::new(host, &name.into(), &value["repository"]["private"])),
        );
        named.extend(Named::new(host, &value["full_name"], &value["private"]));
    }
    named
}
