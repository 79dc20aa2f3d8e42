//! Judges a call to GitHub's REST API by its method, path and body.

mod read;
mod write;

use boxlink::Repository;
use percent_encoding::percent_decode_str;

pub use self::read::named_in;
pub use self::write::{Facts, Question};

/// A path, decoded and in lower case, since the server ignores both differences.
#[derive(Debug)]
pub struct Route {
    host: String,
    pub repository: Option<Repository>,
    /// What follows the repository, or the whole path if there is none.
    names: Vec<String>,
}

/// The parts of a path, decoded and in lower case. `None` if a server might resolve it to another.
pub fn plain_parts(path: &str) -> Option<Vec<String>> {
    let decode = |name| percent_decode_str(name).decode_utf8().ok().map(|name| name.to_lowercase());
    let path = path.strip_prefix('/').unwrap_or(path);
    let parts = path.strip_suffix('/').unwrap_or(path).split('/').filter(|_| !path.is_empty());
    let parts = parts.map(decode).collect::<Option<Vec<_>>>()?;
    let dotted = |name: &String| {
        name.split(['/', '\\']).any(|part| matches!(part.split(';').next(), Some("." | "..")))
    };
    let is_plain = |name: &String| !name.is_empty() && !dotted(name) && !name.contains(char::is_control);
    parts.iter().all(is_plain).then_some(parts)
}

impl Route {
    /// Refuses a path that the server might resolve to another.
    pub fn parse(host: &str, path: &str) -> Option<Self> {
        let mut names = plain_parts(path)?;
        let repository = match names.as_slice() {
            [repos, owner, name, ..] if repos == "repos" && !format!("{owner}{name}").contains('/') => {
                Some(Repository::new(host, &format!("{owner}/{name}"))?)
            }
            _ => None,
        };
        names.drain(..if repository.is_some() { 3 } else { 0 });
        Some(Self { host: host.into(), repository, names })
    }

    /// The number that the path has in place of a repository's name, as after a redirect from an old name.
    pub fn repository_id(&self) -> Option<u64> {
        match self.names()[..] {
            ["repositories", id, ..] if self.repository.is_none() => id.parse().ok(),
            _ => None,
        }
    }

    /// The same route, now that the forge has said which repository has that number.
    pub fn identified(mut self, repository: Repository) -> Self {
        self.names.drain(..2);
        Self { repository: Some(repository), ..self }
    }

    /// Whether its body is text rather than JSON.
    pub fn takes_text(&self) -> bool {
        self.repository.is_none() && self.names().first() == Some(&"markdown")
    }

    fn names(&self) -> Vec<&str> {
        self.names.iter().map(String::as_str).collect()
    }

    /// The path without its numbers, as a grant names it.
    fn pattern(&self) -> String {
        let names = self.names.iter().map(|name| if name.parse::<u64>().is_ok() { "N" } else { name });
        names.collect::<Vec<_>>().join("/")
    }
}
