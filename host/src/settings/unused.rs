//! Finds settings that are valid, and can apply to nothing.

use super::network::meant_preset;
use super::{Credentials, Key, SettingsFile, Source};
use crate::BoxName;

impl SettingsFile {
    /// Each such key of a box, or of all boxes, and why it has no effect.
    pub fn unused(&self, scope: Option<&BoxName>) -> Vec<(String, String)> {
        let settings = self.resolve(scope);
        let own = if scope.is_some() { Source::Box } else { Source::User };
        let is_forge = |host: &str| {
            let listed = settings.github_hosts.iter().chain(&settings.git_forges);
            host == "github.com"
                || host.ends_with(".ghe.com")
                || listed.into_iter().any(|forge| forge.name == host)
        };
        let needs =
            |source| (settings.credentials != source).then(|| format!("github.credentials is not {source}"));
        let why = |name: &str| match name {
            "github.command" => needs(Credentials::Command),
            "github.user" => needs(Credentials::Gh),
            "github.app_id" => settings.app_key.is_none().then(|| "github.app_key is not set".into()),
            "github.app_key" => settings.app_id.is_none().then(|| "github.app_id is not set".into()),
            "tools.gh.sha256" => settings.gh_url.is_none().then(|| "tools.gh.url is not set".into()),
            "github.repos" => (settings.repositories.iter().find(|repository| !is_forge(&repository.host)))
                .map(|repository| format!("{} is in neither github.hosts nor git.forges", repository.host)),
            "host.projects" => (settings.host_projects.iter().find(|(folder, _)| !folder.is_dir()))
                .map(|(folder, _)| format!("there is no folder {}", folder.display())),
            "net.allow" => {
                self.lookup(scope, &Key::find(name).ok()?).0.iter().find_map(|rule| meant_preset(rule))
            }
            _ => {
                let (variable, _) = name.strip_prefix("keys.")?.rsplit_once('.')?;
                (!settings.keys.contains_key(variable)).then(|| format!("keys.{variable}.hosts is not set"))
            }
        };
        let set = self.describe(scope).into_iter().filter(|setting| setting.source == own);
        set.filter_map(|setting| why(&setting.name).map(|why| (setting.name, why))).collect()
    }
}
