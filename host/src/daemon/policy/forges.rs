//! The forges that the host holds credentials for, and the servers that make up each.

use boxlink::Repository;
use boxlink::settings::{Endpoint, Settings};

use super::rest::plain_parts;

const GITHUB: &str = "github.com";

/// The servers of github.com and of a tenant that are named by a word before its own name.
const PARTS: [&str; 4] = ["api", "uploads", "codeload", "gist"];

const MORE_OF_GITHUB: [&str; 4] = [
    "www.github.com",
    "raw.githubusercontent.com",
    "media.githubusercontent.com",
    "gist.githubusercontent.com",
];

const MORE_OF_TENANT: [&str; 2] = ["raw", "media"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flavour {
    GitHub,
    /// GitHub Enterprise Cloud with data residency, at NAME.ghe.com.
    Tenant,
    /// GitHub Enterprise Server.
    Enterprise,
    /// Only git and LFS are understood.
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Forge {
    /// Where its repositories are.
    pub web: Endpoint,
    pub flavour: Flavour,
}

/// What a request is for, with the part of its path that the rules read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service<'a> {
    /// git, LFS and pages.
    Web,
    /// Archives and raw files. The path starts with their repository.
    Files(&'a str),
    /// Anybody who knows a gist's name can read it, so this needs no token.
    Gists,
    Rest(&'a str),
    Uploads(&'a str),
    GraphQl,
}

pub fn is_tenant(host: &str) -> bool {
    host.strip_suffix(".ghe.com").is_some_and(|name| !name.contains('.'))
}

/// github.com, for its other names.
pub fn usual_name(host: &str) -> &str {
    if ["ssh.github.com", "www.github.com"].contains(&host) { GITHUB } else { host }
}

impl Forge {
    pub fn all(settings: &Settings) -> Vec<Self> {
        let enterprise = settings.github_hosts.iter().map(|web| {
            (web.clone(), if is_tenant(&web.name) { Flavour::Tenant } else { Flavour::Enterprise })
        });
        let others = settings.git_forges.iter().map(|web| (web.clone(), Flavour::Other));
        let all = [(Endpoint::https(GITHUB), Flavour::GitHub)].into_iter().chain(enterprise).chain(others);
        all.map(|(web, flavour)| Self { web, flavour }).collect()
    }

    /// The forge that `server` is part of.
    pub fn serving(settings: &Settings, server: &Endpoint) -> Option<Self> {
        Self::all(settings).into_iter().find(|forge| forge.servers().contains(server))
    }

    /// The forge whose remotes name `host`.
    pub fn named(settings: &Settings, host: &str) -> Option<Self> {
        Self::all(settings).into_iter().find(|forge| forge.web.name == usual_name(host))
    }

    fn has_parts(&self) -> bool {
        matches!(self.flavour, Flavour::GitHub | Flavour::Tenant)
    }

    /// Whether a repository that it calls public is open to anybody. A company's server may still want a login.
    pub fn public_is_open(&self) -> bool {
        self.flavour == Flavour::GitHub
    }

    /// The only servers that its token goes to.
    pub fn servers(&self) -> Vec<Endpoint> {
        let part = |word: &&str| Endpoint::https(&format!("{word}.{}", self.web.name));
        let more: Vec<_> = match self.flavour {
            Flavour::GitHub => PARTS.iter().map(part).chain(MORE_OF_GITHUB.map(Endpoint::https)).collect(),
            Flavour::Tenant => PARTS.iter().chain(&MORE_OF_TENANT).map(part).collect(),
            Flavour::Enterprise | Flavour::Other => Vec::new(),
        };
        [self.web.clone()].into_iter().chain(more).collect()
    }

    pub fn service<'a>(&self, server: &Endpoint, path: &'a str) -> Service<'a> {
        let below =
            |start: &str| path.strip_prefix(start).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        if self.flavour == Flavour::Enterprise {
            let files = ["/raw", "/codeload", "/media"].into_iter().find_map(below).map(Service::Files);
            let api = below("/api/v3").map(Service::Rest).or(below("/api/uploads").map(Service::Uploads));
            return api.or(files).unwrap_or(if path == "/api/graphql" {
                Service::GraphQl
            } else {
                Service::Web
            });
        }
        match server.name.split('.').next().filter(|_| self.has_parts() && *server != self.web) {
            Some("api") if path == "/graphql" => Service::GraphQl,
            Some("api") => Service::Rest(path),
            Some("uploads") => Service::Uploads(path),
            Some("codeload" | "raw") => Service::Files(path),
            Some("media") => Service::Files(below("/media").unwrap_or_default()),
            Some("gist") => Service::Gists,
            _ => Service::Web,
        }
    }

    /// The repository whose page or file is at `path`.
    pub fn repository_at(&self, path: &str) -> Option<Repository> {
        match &plain_parts(path)?[..] {
            [owner, name, ..] if !format!("{owner}{name}").contains('/') => {
                Repository::new(&self.web.name, &format!("{owner}/{name}"))
            }
            _ => None,
        }
    }

    /// The URL of a REST path, such as `/user`.
    pub fn rest_url(&self, path: &str) -> String {
        if self.has_parts() {
            format!("https://api.{}{path}", self.web)
        } else {
            format!("https://{}/api/v3{path}", self.web)
        }
    }

    pub fn graphql_url(&self) -> String {
        if self.has_parts() { self.rest_url("/graphql") } else { format!("https://{}/api/graphql", self.web) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_server_of_a_forge_has_its_own_service() {
        let settings = Settings {
            github_hosts: ["api.ghe.com", "git.test"].map(Endpoint::https).into(),
            ..Settings::default()
        };
        for (host, path, expected) in [
            ("www.github.com", "/graphql", Service::Web),
            ("api.github.com", "/graphql", Service::GraphQl),
            ("uploads.github.com", "/user", Service::Uploads("/user")),
            ("raw.githubusercontent.com", "/o/r/main/f", Service::Files("/o/r/main/f")),
            ("media.githubusercontent.com", "/media/o/r/main/f", Service::Files("/o/r/main/f")),
            ("gist.githubusercontent.com", "/u/1/raw", Service::Gists),
            ("api.ghe.com", "/user", Service::Web),
            ("api.api.ghe.com", "/user", Service::Rest("/user")),
            ("git.test", "/api/v3/user", Service::Rest("/user")),
            ("git.test", "/raw/o/r/main/f", Service::Files("/o/r/main/f")),
            ("git.test", "/rawhide/r", Service::Web),
        ] {
            let server = Endpoint::https(host);
            assert_eq!(
                Forge::serving(&settings, &server).unwrap().service(&server, path),
                expected,
                "{host}"
            );
        }
    }
}
