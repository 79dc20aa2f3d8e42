//! The forges that the host holds credentials for, and the servers that make up each.

use boxlink::settings::{Endpoint, Settings};

const GITHUB: &str = "github.com";
const GITHUB_API: &str = "api.github.com";
const GITHUB_UPLOADS: &str = "uploads.github.com";
const GITHUB_ARCHIVES: &str = "codeload.github.com";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flavour {
    GitHub,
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
    Archives,
    Rest(&'a str),
    Uploads(&'a str),
    GraphQl,
}

impl Forge {
    pub fn all(settings: &Settings) -> Vec<Self> {
        let listed = |hosts: &[Endpoint], flavour| {
            hosts.iter().map(|web| Self { web: web.clone(), flavour }).collect::<Vec<_>>()
        };
        let github = listed(&[Endpoint::https(GITHUB)], Flavour::GitHub);
        [
            github,
            listed(&settings.github_hosts, Flavour::Enterprise),
            listed(&settings.git_forges, Flavour::Other),
        ]
        .concat()
    }

    /// The forge that `server` is part of.
    pub fn serving(settings: &Settings, server: &Endpoint) -> Option<Self> {
        Self::all(settings).into_iter().find(|forge| forge.servers().contains(server))
    }

    /// The forge whose remotes name `host`.
    pub fn named(settings: &Settings, host: &str) -> Option<Self> {
        let host = if host == "ssh.github.com" { GITHUB } else { host };
        Self::all(settings).into_iter().find(|forge| forge.web.name == host)
    }

    /// The only servers that its token goes to.
    pub fn servers(&self) -> Vec<Endpoint> {
        match self.flavour {
            Flavour::GitHub => {
                [GITHUB, GITHUB_API, GITHUB_UPLOADS, GITHUB_ARCHIVES].map(Endpoint::https).into()
            }
            _ => vec![self.web.clone()],
        }
    }

    pub fn service<'a>(&self, server: &Endpoint, path: &'a str) -> Service<'a> {
        match (self.flavour, server.name.as_str()) {
            (Flavour::GitHub, GITHUB_API) if path == "/graphql" => Service::GraphQl,
            (Flavour::GitHub, GITHUB_API) => Service::Rest(path),
            (Flavour::GitHub, GITHUB_UPLOADS) => Service::Uploads(path),
            (Flavour::GitHub, GITHUB_ARCHIVES) => Service::Archives,
            (Flavour::Enterprise, _) if path == "/api/graphql" => Service::GraphQl,
            (Flavour::Enterprise, _) => {
                let rest = path.strip_prefix("/api/v3").map(Service::Rest);
                rest.or(path.strip_prefix("/api/uploads").map(Service::Uploads)).unwrap_or(Service::Web)
            }
            _ => Service::Web,
        }
    }

    /// The URL of a REST path, such as `/user`.
    pub fn rest_url(&self, path: &str) -> String {
        if self.flavour == Flavour::GitHub {
            format!("https://{GITHUB_API}{path}")
        } else {
            format!("https://{}/api/v3{path}", self.web)
        }
    }

    pub fn graphql_url(&self) -> String {
        if self.flavour == Flavour::GitHub {
            self.rest_url("/graphql")
        } else {
            format!("https://{}/api/graphql", self.web)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn github_is_four_servers_each_with_its_own_service() {
        let github = Forge { web: Endpoint::https(GITHUB), flavour: Flavour::GitHub };
        let services =
            |path| github.servers().iter().map(|server| github.service(server, path)).collect::<Vec<_>>();
        assert_eq!(
            services("/user"),
            [Service::Web, Service::Rest("/user"), Service::Uploads("/user"), Service::Archives]
        );
        assert_eq!(services("/graphql")[..2], [Service::Web, Service::GraphQl]);
        assert_eq!(github.graphql_url(), "https://api.github.com/graphql");
    }
}
