//! The settings that name servers.

use std::fmt;
use std::str::FromStr;

use super::SshHost;

/// The servers behind each preset of `net.allow`.
const PRESETS: &[(&str, &[&str])] = &[
    ("alpine", &["dl-cdn.alpinelinux.org"]),
    ("anthropic", &["api.anthropic.com", "claude.ai", "console.anthropic.com", "platform.claude.com"]),
    ("conda", &["conda.anaconda.org", "repo.anaconda.com"]),
    ("crates", &["crates.io", "index.crates.io", "static.crates.io", "static.rust-lang.org"]),
    ("debian", &["deb.debian.org", "security.debian.org"]),
    ("gemini", &["generativelanguage.googleapis.com"]),
    ("go", &["proxy.golang.org", "sum.golang.org"]),
    ("huggingface", &["huggingface.co", "*.huggingface.co", "*.hf.co"]),
    ("maven", &["repo.maven.apache.org", "repo1.maven.org", "plugins.gradle.org", "services.gradle.org"]),
    ("npm", &["registry.npmjs.org", "registry.yarnpkg.com"]),
    ("nuget", &["api.nuget.org"]),
    ("openai", &["api.openai.com", "auth.openai.com", "chatgpt.com"]),
    ("openrouter", &["openrouter.ai"]),
    ("pypi", &["pypi.org", "files.pythonhosted.org"]),
    ("rubygems", &["rubygems.org", "index.rubygems.org"]),
    ("ubuntu", &["archive.ubuntu.com", "*.archive.ubuntu.com", "ports.ubuntu.com", "security.ubuntu.com"]),
];

/// What to say of a rule that is more likely a misspelt preset than a host with no domain.
pub(super) fn meant_preset(rule: &str) -> Option<String> {
    let word = rule.trim().to_lowercase();
    let is_bare = word.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && PRESETS.iter().all(|(name, _)| *name != word);
    let is_near = |name: &&str| {
        strsim::damerau_levenshtein(name, &word) <= (name.len() / 2).min(2) - usize::from(name.len() == 2)
    };
    let by_tool =
        [("pip", "pypi"), ("cargo", "crates"), ("yarn", "npm")].into_iter().find(|(tool, _)| *tool == word);
    let meant = by_tool.map(|(_, name)| name).or_else(|| PRESETS.iter().map(|(name, _)| *name).find(is_near));
    meant
        .filter(|_| is_bare)
        .map(|name| format!("{word} is no preset; did you mean {name}? For a host, write {word}:443"))
}

const HTTP: u16 = 80;
const HTTPS: u16 = 443;

/// A server: `HOST`, which is on port 443, or `HOST:PORT`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Endpoint {
    /// Its name or address, in lower case.
    pub name: String,
    /// Its port.
    pub port: u16,
}

impl Endpoint {
    /// The HTTPS server of this name.
    pub fn https(name: &str) -> Self {
        Self { name: name.into(), port: HTTPS }
    }

    /// Parses `HOST[:PORT]`.
    pub fn parse(text: &str, default_port: u16) -> Result<Self, String> {
        let (name, port) = SshHost::split(text)?;
        Ok(Self { name, port: port.unwrap_or(default_port) })
    }

    /// `HOST:PORT`, even for port 443.
    pub fn with_port(&self) -> String {
        if self.name.contains(':') {
            format!("[{}]:{}", self.name, self.port)
        } else {
            format!("{}:{}", self.name, self.port)
        }
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, HTTPS)
    }
}

/// As an `https://` URL spells it.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let full = self.with_port();
        f.write_str(full.strip_suffix(":443").unwrap_or(&full))
    }
}

/// One item of `net.allow`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NetRule {
    /// `HOST` or `HOST:PORT`.
    Exact(String, Option<u16>),
    /// `*.SUFFIX` or `*`, likewise with a port or without. The suffix keeps its dot.
    Wildcard(String, Option<u16>),
    /// The name of a group of public servers.
    Preset(&'static [&'static str]),
}

impl FromStr for NetRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some((_, hosts)) =
            PRESETS.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim_start_matches('@')))
        {
            return Ok(Self::Preset(hosts));
        }
        let rule = match text.strip_prefix('*') {
            Some(rest) if rest.is_empty() || rest.starts_with(['.', ':']) => {
                SshHost::split(&format!("x{rest}")).and_then(|(name, port)| match &name[1..] {
                    // With no domain after it, the dot is trimmed, and the rule would admit every host.
                    "" | "." if rest.starts_with('.') => Err("the domain is missing".into()),
                    suffix => Ok(Self::Wildcard(suffix.into(), port)),
                })
            }
            _ => SshHost::split(text).map(|(name, port)| Self::Exact(name, port)),
        };
        let presets = || PRESETS.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        rule.map_err(|_| {
            format!("expected HOST, *.DOMAIN or *, each with an optional :PORT, or one of {}", presets())
        })
    }
}

impl NetRule {
    /// Whether it admits `server`. A rule with no port is for 80 and 443.
    pub fn matches(&self, server: &Endpoint) -> bool {
        let port_fits = |port: &Option<u16>| {
            port.map_or([HTTP, HTTPS].contains(&server.port), |port| port == server.port)
        };
        match self {
            Self::Exact(name, port) => *name == server.name && port_fits(port),
            Self::Wildcard(suffix, port) => server.name.ends_with(suffix) && port_fits(port),
            Self::Preset(hosts) => {
                hosts.iter().filter_map(|host| host.parse::<Self>().ok()).any(|rule| rule.matches(server))
            }
        }
    }
}
