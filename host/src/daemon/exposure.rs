//! The one way that a credential gets into a box: because the user left it there, to push while the host is off.

use std::time::{Duration, SystemTime};

use boxlink::settings::{Settings, SshHost};
use boxlink::{Error, Exposure, Result};
use boxlink_protocol::message::access::Held;
use boxlink_protocol::os;
use boxlink_tools_layer::pins;
use hyper::{Method, header};
use russh::keys::PrivateKey;
use serde_json::json;

use super::boxes::Managed;
use super::briefing;
use super::credentials::Secret;
use super::github_app::App;
use super::known_hosts::KnownHosts;
use super::policy::forges::Forge;
use super::proxy::{self, upstream};

/// A lease lasts an hour, so a box that loses the host has at least 49 minutes of it left.
const RENEW_AFTER: Duration = Duration::from_secs(600);
pub const CHECK_EVERY: Duration = Duration::from_secs(60);
const LEASE_LIFE: Duration = Duration::from_secs(3600);

/// The tokens that the box has been lent and that still work, oldest first. Only the wall clock counts sleep.
#[derive(Default)]
pub struct Leases(tokio::sync::Mutex<Vec<(SystemTime, Secret)>>);

fn forge_of(sandbox: &Managed, settings: &Settings) -> Result<Forge> {
    let first = sandbox.home_repositories(settings).into_iter().next();
    first.and_then(|repository| Forge::named(settings, &repository.host)).ok_or_else(|| {
        Error::failed(format_args!(
            "the project of {} is on no forge that boxlink knows; set github.repos",
            sandbox.name
        ))
    })
}

/// What the box is to hold now. If that cannot be had, it keeps what it has.
pub async fn held(sandbox: &Managed, exposure: Option<&Exposure>) -> Held {
    let Some(exposure) = exposure else { return Held::Nothing };
    obtain(sandbox, exposure).await.unwrap_or(Held::Unchanged)
}

async fn obtain(sandbox: &Managed, exposure: &Exposure) -> Result<Held> {
    let settings = sandbox.context.config.settings(&sandbox.name)?;
    let forge = forge_of(sandbox, &settings)?;
    let secret = match exposure {
        Exposure::Token => sandbox.forge_token(&settings, &forge).await?,
        Exposure::Lease => lease(sandbox, &settings, &forge).await?,
        Exposure::Key(path) => {
            let key = os::read_key(path).map_err(Error::cannot(format_args!("read {}", path.display())))?;
            if !PrivateKey::from_openssh(&key).is_ok_and(|key| !key.is_encrypted()) {
                return Err(Error::usage(format_args!(
                    "{} is not an OpenSSH private key with no passphrase",
                    path.display()
                )));
            }
            return Ok(Held::Key { key, known_hosts: host_keys(&settings, &forge)? });
        }
    };
    Ok(Held::Token {
        server: forge.web.to_string(),
        user: secret.user().into(),
        token: secret.expose().into(),
    })
}

fn host_keys(settings: &Settings, forge: &Forge) -> Result<String> {
    let known = KnownHosts::load(&settings.ssh_known_hosts).map_err(Error::cannot("read the known hosts"))?;
    let host = SshHost { name: forge.web.name.clone(), port: SshHost::DEFAULT_PORT };
    Ok(pins::github_host_keys() + &known.lines_for(&host))
}

async fn lease(sandbox: &Managed, settings: &Settings, forge: &Forge) -> Result<Secret> {
    let mut lent = sandbox.leases.0.lock().await;
    lent.retain(|(minted, _)| minted.elapsed().unwrap_or_default() < LEASE_LIFE);
    if let Some((_, fresh)) =
        lent.last().filter(|(minted, _)| minted.elapsed().unwrap_or_default() < RENEW_AFTER)
    {
        return Ok(fresh.clone());
    }
    let app =
        App::for_project(settings, forge, &sandbox.home_repositories(settings)).map_err(Error::failed)?;
    let minted = app
        .mint(&sandbox.context.upstream, Some(json!({ "contents": "write", "pull_requests": "write" })))
        .await;
    sandbox.note(
        "lease",
        minted.as_ref().map_or_else(|why| format!("not renewed: {why}"), |_| "minted, for an hour".into()),
    );
    let token = minted.map_err(Error::cannot("mint a token"))?;
    lent.push((SystemTime::now(), token.clone()));
    Ok(token)
}

/// Ends the leases at the forge, which works whether or not the box can be reached.
pub async fn revoke_leases(sandbox: &Managed) -> Result<()> {
    let mut lent = sandbox.leases.0.lock().await;
    while let Some((_, token)) = lent.last() {
        let url = forge_of(sandbox, &sandbox.context.config.last_valid(&sandbox.name))?
            .rest_url("/installation/token");
        let mut request = upstream::request(Method::DELETE, &url, &[], proxy::empty())?;
        request
            .headers_mut()
            .insert(header::AUTHORIZATION, upstream::authorization(token, upstream::Scheme::Token)?);
        let status = sandbox.context.upstream.send(request).await?.status();
        if !status.is_success() && status != hyper::StatusCode::UNAUTHORIZED {
            return Err(Error::failed(format_args!("the forge answered {status} to ending the lease")));
        }
        lent.pop();
    }
    Ok(())
}

pub async fn set(sandbox: &Managed, exposure: Option<Exposure>) -> Result<()> {
    if let Some(exposure) = &exposure {
        if sandbox.record().is_owned() {
            return Err(Error::usage(
                "a box that boxlink runs stops with this machine, so it needs no credential of its own",
            ));
        }
        sandbox.session().await?;
        obtain(sandbox, exposure).await?;
    }
    sandbox.amend(|record| record.exposure.clone_from(&exposure))?;
    sandbox.note(
        "expose",
        exposure.as_ref().map_or("taken back".into(), |exposure| format!("the box holds {exposure}")),
    );
    sandbox.tools.request();
    let revoked = if exposure == Some(Exposure::Lease) { Ok(()) } else { revoke_leases(sandbox).await };
    sandbox.link.first_attempt().await;
    let told = briefing::deliver(sandbox).await;
    revoked.and(
        told.map_err(|why| Error::failed(format_args!("{why}; the box is changed when it is next reached"))),
    )
}
