//! Tells a box how to use the host's access, and whoever works in it what it may do.

mod identity;
mod status;

use std::time::Duration;

use boxlink::settings::{AgentAccess, GithubAccess};
use boxlink::{Error, Exposure, Result};
use boxlink_protocol::message::HostRequest;
use boxlink_protocol::message::access::{Briefing, Held};
use boxlink_protocol::session::Session;

pub use self::identity::Identity;
pub use self::status::status;
use super::boxes::Managed;
use super::policy::forges::Forge;
use super::workspace::git::setting;
use super::{blocking, exposure, proxy};

/// How long a command that changes a box's access waits for the box to have heard.
const PATIENCE: Duration = Duration::from_secs(2);

/// Briefs the box if its link is up. If not, its next session starts with this.
pub async fn update(sandbox: &Managed) {
    // A guest that does not take it has only itself to go without.
    let _ = deliver(sandbox).await;
}

pub async fn deliver(sandbox: &Managed) -> Result<()> {
    let unreached = || Error::failed(format_args!("box {} cannot be reached", sandbox.name));
    loop {
        sandbox.link.current().ok_or_else(unreached)?;
        let exposure = sandbox.record().exposure.clone();
        // A secret can be slow to come, and must not hold up its own withdrawal.
        let held = exposure::held(sandbox, exposure.as_ref()).await;
        // In turn, so that an older briefing cannot arrive after a newer one.
        let _turn = sandbox.briefing.lock().await;
        if sandbox.record().exposure == exposure {
            let (session, _) = sandbox.link.current().ok_or_else(unreached)?;
            return tokio::time::timeout(PATIENCE, send(sandbox, &session, held))
                .await
                .map_err(|_| unreached())?;
        }
    }
}

async fn send(sandbox: &Managed, session: &Session, held: Held) -> Result<()> {
    let exposure = sandbox.record().exposure.clone();
    let holds_token = exposure.as_ref().is_some_and(Exposure::is_token);
    let settings = sandbox.context.config.settings(&sandbox.name)?;
    let (granted, certified) = (
        settings.github_access != GithubAccess::Off && !holds_token,
        proxy::credential_hosts(&settings, true),
    );
    let (signs, commits) = (
        settings.ssh_agent != AgentAccess::Off,
        settings.github_access == GithubAccess::Push || exposure.is_some(),
    );
    let mut git_config = String::new();
    if signs || commits {
        let identity = Identity::read(sandbox).await?;
        git_config = blocking(move || Ok(identity.git_config(signs))).await?;
    }
    sandbox.record().remotes.rewrites.iter().for_each(|(key, value)| setting(&mut git_config, key, value));
    let briefing = Briefing {
        authority: sandbox.proxy.authority.certificate(&sandbox.folder(), &certified)?,
        credential_hosts: proxy::credential_hosts(&settings, granted)
            .iter()
            .map(|server| server.with_port())
            .collect(),
        certified_hosts: certified.iter().map(ToString::to_string).collect(),
        forges: Forge::all(&settings)
            .into_iter()
            .map(|forge| forge.web.name)
            .chain(["ssh.github.com".into()])
            .collect(),
        forges_granted: exposure.is_none() && (granted || settings.ssh_agent == AgentAccess::On),
        held,
        git_config,
        status: status(sandbox),
    };
    sandbox.ask_on(session, &HostRequest::Brief(briefing)).await
}
