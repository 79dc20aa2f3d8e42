//! The user's MCP servers, read from any agent's way of writing them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{UserSetup, Variables};

/// The fields that say how to reach a server. An entry's others, such as tools that are denied, go into the box.
pub const TRANSPORT_FIELDS: [&str; 18] = [
    "args",
    "bearer_token",
    "bearer_token_env_var",
    "command",
    "cwd",
    "env",
    "env_http_headers",
    "env_vars",
    "environment",
    "headers",
    "headersHelper",
    "httpUrl",
    "http_headers",
    "oauth",
    "scopes",
    "transport",
    "type",
    "url",
];

/// How the host reaches one. It may hold secrets.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum McpServer {
    Stdio { argv: Vec<String>, variables: Variables, folder: Option<PathBuf> },
    Http { url: String, headers: BTreeMap<String, String>, legacy_events: bool },
}

/// The entries in the user's files, by name.
pub fn entries(setup: &UserSetup) -> BTreeMap<&str, &Value> {
    let tables = setup.agent.mcp_from.iter().filter_map(|place| setup.value(place, "")?.as_object());
    tables
        .flatten()
        .filter(|(_, entry)| entry.is_object())
        .map(|(name, entry)| (name.as_str(), entry))
        .collect()
}

impl McpServer {
    /// `None` if the entry names neither a command nor a URL.
    pub fn of(entry: &Value, setup: &UserSetup) -> Option<Self> {
        let text = |value: &Value| Some(setup.resolve_references(value.as_str()?));
        let table = |fields: &[&str]| {
            let pairs = fields.iter().filter_map(|field| entry[field].as_object()).flatten();
            pairs.filter_map(|(name, value)| Some((name.clone(), text(value)?))).collect::<BTreeMap<_, _>>()
        };
        if let Some(url) = text(&entry["httpUrl"]).or_else(|| text(&entry["url"])) {
            let mut headers = table(&["headers", "http_headers"]);
            let from_variable =
                |(name, variable): (String, String)| Some((name, setup.variable(&variable)?.into()));
            headers.extend(table(&["env_http_headers"]).into_iter().filter_map(from_variable));
            let token = entry["bearer_token_env_var"].as_str().and_then(|variable| setup.variable(variable));
            headers.extend(token.map(|token| ("Authorization".into(), format!("Bearer {token}"))));
            let legacy_events = entry["type"] == "sse" || (entry["type"] != "http" && url.ends_with("/sse"));
            return Some(Self::Http { url, headers, legacy_events });
        }
        let words =
            |field: &str| entry[field].as_array().map_or(std::slice::from_ref(&entry[field]), Vec::as_slice);
        let argv: Vec<_> = words("command").iter().chain(words("args")).filter_map(text).collect();
        let (variables, folder) = (table(&["env", "environment"]), text(&entry["cwd"]).map(Into::into));
        (!entry["command"].is_null() && !argv.is_empty()).then_some(Self::Stdio { argv, variables, folder })
    }
}
