//! What the policy and the grants say of a request, before anybody is asked.

use boxlink::printable;
use boxlink::settings::{GithubAccess, Settings};

use super::{Ask, Denial};
use crate::daemon::boxes::Managed;
use crate::daemon::policy::{self, Door, Need, Verdict};

pub enum Ruling {
    Allowed(String),
    /// With the rule that asks, and what is not granted.
    Open(&'static str, Vec<String>),
}

pub fn rule(sandbox: &Managed, ask: &Ask, door: Door) -> Result<Ruling, Denial> {
    let mut settings = sandbox.settings_or_refusal().map_err(|error| Denial::new("settings", error))?;
    settings.host_access = sandbox.host_access();
    let (standing, grants) = (sandbox.standing(&settings), sandbox.grants());
    let (mut allowed_by, mut asked_by, mut open) = (String::new(), "", Vec::new());
    let mut listed = std::collections::HashSet::new();
    for need in &ask.needs {
        let words = printable(&need.words()).into_owned();
        let grant = grants.iter().find(|grant| grant.covers == words);
        match (policy::decide(need, door, &settings, &standing), grant) {
            (Verdict::Deny(rule, enough), _) => return Err(explain(sandbox, &settings, need, rule, enough)),
            (Verdict::Allow(rule), _) if allowed_by.is_empty() => allowed_by = rule.into(),
            (Verdict::Allow(_), _) => {}
            (Verdict::Ask(_), Some(grant)) => allowed_by = format!("grant {}", grant.id),
            (Verdict::Ask(rule), None) => {
                asked_by = rule;
                open.extend(listed.insert(words.clone()).then_some(words));
            }
        }
    }
    Ok(if open.is_empty() { Ruling::Allowed(allowed_by) } else { Ruling::Open(asked_by, open) })
}

/// `enough` is the access that would allow it, if any would.
fn explain(
    sandbox: &Managed,
    settings: &Settings,
    need: &Need,
    rule: &str,
    enough: Option<GithubAccess>,
) -> Denial {
    let mend = format!("to allow this, run on the host: boxlink config set --box {}", sandbox.name);
    let message = match enough {
        _ if rule == policy::HOST_ACCESS => format!("this box's host access is off; {mend} host.access ask"),
        Some(access) => {
            format!("this box's GitHub access is {}; {mend} github.access {access}", settings.github_access)
        }
        None => format!("a box may never {}", need.kind.words()),
    };
    Denial::new(rule, message)
}
