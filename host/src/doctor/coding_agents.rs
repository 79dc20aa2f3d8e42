//! Checks each coding agent that is installed, and the keys that a box would be lent.

use super::{Check, Fault, Finding};
use crate::Agent;
use crate::agents::installation::Installation;
use crate::agents::providers::{self, LentKey, ModelApi};
use crate::agents::{UserSetup, variables_here};
use crate::rpc::project_of;
use crate::settings::SettingsFile;

pub fn check(file: &SettingsFile) -> Vec<Check> {
    let agents = file.agents().unwrap_or_default();
    let check = |agent: &Agent| Some(Check::new(format_args!("agent:{}", agent.name), examine(agent, file)?));
    let checks: Vec<_> = agents.iter().filter_map(check).collect();
    if !checks.is_empty() {
        return checks;
    }
    let commands =
        agents.iter().filter_map(|agent| agent.install.as_deref()).collect::<Vec<_>>().join("`, `");
    vec![Check::new(
        "agents",
        Err(Fault::warning("no coding agent is on PATH", format_args!("run one of `{commands}`"))),
    )]
}

/// `None` for an agent that the user does not have.
fn examine(agent: &Agent, file: &SettingsFile) -> Option<Finding> {
    let (here, variables) = (std::env::current_dir().unwrap_or_default(), variables_here());
    let unread = UserSetup::unread(agent, project_of(&here), &variables).ok()?;
    crate::agents::installation::locate(&agent.program, &unread)?;
    let examine = || {
        let found = Installation::find(&unread).map_err(|error| Fault::failed(error, "install it again"))?;
        let setup = UserSetup::read(agent, &unread.project, &variables)
            .map_err(|error| Fault::failed(error, "edit that file"))?;
        let apis = providers::find(&setup, &file.keys_with_a_source(None))
            .map_err(|error| Fault::failed(error, "correct that setting"))?;
        let program = found.program.path.display();
        if apis.is_empty() && !agent.providers.is_empty() {
            return Err(Fault::warning(format_args!("{program}, with no API key"), setup.how_to_add_key()));
        }
        Ok([program.to_string()].into_iter().chain(apis.iter().map(describe)).collect::<Vec<_>>().join("; "))
    };
    Some(examine())
}

fn describe(api: &ModelApi) -> String {
    let keys = api.keys.iter().map(|found| match found.key {
        Some(LentKey::Borrowed(_)) => "its login here",
        _ => &found.variable,
    });
    let keys = Some(keys.collect::<Vec<_>>().join(" and ")).filter(|keys| !keys.is_empty());
    format!(
        "{} for {}",
        keys.as_deref().unwrap_or("no key"),
        api.alias_of.clone().unwrap_or_else(|| api.server.to_string())
    )
}
