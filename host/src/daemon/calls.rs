//! Hands each client's call to the part of the daemon that serves it.

use std::sync::Arc;

use boxlink::rpc::{BoxCall, Call, Creation, RELEASE, Selector};
use boxlink::{DaemonStatus, Process, Removal, Result, printable};
use boxlink_protocol::message::HostRequest;
use tokio::net::UnixStream;
use tokio::task::JoinSet;

use super::boxes::Registry;
use super::peer::Peer;
use super::workspace::{self, Ready, branches, landing};
use super::{access, approvals, briefing, coding_agents, copy, exec, forward, sync, transport};

pub async fn serve(registry: Arc<Registry>, socket: UnixStream) {
    let Ok(mut peer) = Peer::new(socket).await else { return };
    if let Err(error) = dispatch(&registry, &mut peer).await {
        peer.to.send::<()>(Err(error)).await;
    }
}

async fn dispatch(registry: &Registry, peer: &mut Peer) -> Result<()> {
    let call = peer.call().await?;
    // Any call is a chance to notice that the settings were edited by hand.
    drop(registry.context.config.file());
    match call {
        Call::Status => {
            let (socket, boxes) = (registry.context.home.socket(), registry.list().await.len());
            peer.to
                .send(Ok(DaemonStatus { pid: std::process::id(), release: RELEASE.into(), socket, boxes }))
                .await;
        }
        Call::List => peer.to.send(Ok(registry.list().await)).await,
        Call::Overview => peer.to.send(Ok(registry.overview().await)).await,
        Call::ListRemoved => peer.to.send(registry.trash.list().await).await,
        Call::Restore(which, name) => {
            let (sandbox, was) = registry.restore(&which, name).await?;
            peer.to.send(Ok((sandbox.identity(), was))).await;
        }
        Call::Purge(which) => peer.to.send(registry.trash.purge(&which).await).await,
        Call::StartAgent { agent, options, caller, variables } => {
            let (ready, _claim) = coding_agents::start(registry, &agent, options, caller, variables).await?;
            peer.to.send(Ok(ready)).await;
            peer.from.left().await;
        }
        Call::Create(creation, options, caller) => {
            let (sandbox, left_out) = registry.create(&creation, options, caller).await?;
            super::tools::settle(&sandbox).await;
            peer.to.send(Ok((sandbox.identity(), left_out))).await;
            if matches!(creation, Creation::Transient) {
                peer.from.left().await;
                // A daemon that is stopping has made it an ordinary box, and says nothing.
                if sandbox.record().transient {
                    peer.to.send(registry.retire(&sandbox).await).await;
                }
            }
        }
        Call::Configure { scope, key, value, caller } => {
            let scope = scope.map(|selector| registry.find(&selector)).transpose()?;
            registry.configure(scope.as_deref(), &key, value.as_deref(), &caller)?;
            let affected = scope.map_or_else(|| registry.all(), |sandbox| vec![sandbox]).into_iter();
            affected
                .map(|sandbox| async move { briefing::update(&sandbox).await })
                .collect::<JoinSet<_>>()
                .join_all()
                .await;
            peer.to.send(Ok(())).await;
        }
        Call::Approvals(call) => approvals::serve(&registry.context, call, peer).await?,
        Call::Access(scope, caller) => {
            let scope = scope.map(|selector| registry.find(&selector)).transpose()?;
            peer.to.send(access::check(registry, scope.as_deref(), &caller).await).await;
        }
        Call::StoreKey { scope, name, secret, caller } => {
            let scope = scope.map(|selector| registry.find(&selector)).transpose()?;
            peer.to.send(access::store_key(registry, scope.as_deref(), &name, &secret, &caller).await).await;
        }
        Call::Health => peer.to.send(Ok(super::health::report(registry).await)).await,
        Call::Trust(host) => peer.to.send(transport::trust(&host)).await,
        Call::Box(selector, call) => dispatch_to_box(registry, &selector, call, peer).await?,
    }
    Ok(())
}

async fn dispatch_to_box(
    registry: &Registry,
    selector: &Selector,
    call: BoxCall,
    peer: &mut Peer,
) -> Result<()> {
    let sandbox = registry.find(selector)?;
    if !matches!(selector, Selector::Bound(_)) {
        peer.to.send(Ok(sandbox.identity())).await;
    }
    let _in_use = match as_work(&call) {
        Some(description) => Some(sandbox.activity.begin(&description).await),
        None => None,
    };
    match call {
        BoxCall::Info => peer.to.send(Ok(sandbox.info())).await,
        BoxCall::Down => peer.to.send(sandbox.down().await).await,
        BoxCall::Remove(removal) => {
            let _idle = match removal {
                Removal::Checked => peer.from.unless_left(registry.check_removable(&sandbox)).await?,
                Removal::ToTrash | Removal::ForGood => None,
            };
            peer.to.send(registry.remove(&sandbox, removal).await).await;
        }
        BoxCall::Exec(command) => exec::run(&sandbox, command, peer).await?,
        BoxCall::Attach(id, how) => exec::attach(&sandbox, id, how, peer).await?,
        BoxCall::Ssh => exec::ssh_server(&sandbox, peer).await?,
        BoxCall::Forwards => peer.to.send(Ok(forward::list(&sandbox))).await,
        BoxCall::AddForward(ports) => {
            if ports.reverse {
                sandbox.session().await?;
            }
            peer.to.send(peer.from.unless_left(forward::add(&sandbox, ports)).await).await;
        }
        BoxCall::RemoveForward(ports) => peer.to.send(forward::remove(&sandbox, ports)).await,
        BoxCall::Processes => {
            let mut processes: Vec<Process> = peer.ask(&sandbox, &HostRequest::Processes).await?;
            processes
                .iter_mut()
                .for_each(|process| process.command = printable(&process.command).into_owned());
            peer.to.send(Ok(processes)).await;
        }
        BoxCall::Signal(id, signal) => {
            peer.ask::<()>(&sandbox, &HostRequest::Signal(id, signal)).await?;
            peer.to.send(Ok(())).await;
        }
        BoxCall::Copy { transfer, progress } => copy::run(&sandbox, transfer, progress, peer).await?,
        BoxCall::Sync { subject, caller, umask } => {
            sync::serve(registry, &sandbox, subject, &caller, umask, peer).await?
        }
        BoxCall::Work => peer.to.send(peer.from.unless_left(workspace::work::fetch(&sandbox)).await).await,
        BoxCall::Expose(exposure) => peer.to.send(super::exposure::set(&sandbox, exposure).await).await,
        BoxCall::Undo(direction) => {
            peer.to.send(peer.from.unless_long_gone(sync::undo(&sandbox, direction)).await).await;
        }
        BoxCall::Fetch { start } => {
            let Ready { checkout, mirror, .. } = workspace::ready(&sandbox)?;
            sandbox.link.first_attempt().await;
            if start && sandbox.record().is_owned() {
                // What has landed from a box that no longer starts is still worth having.
                let _ = sandbox.session().await;
            }
            if let Some((session, _)) = sandbox.link.current() {
                peer.from.unless_left(landing::fetch(&sandbox, &session)).await?;
            }
            peer.to.send(Ok((sandbox.name.clone(), checkout, mirror.folder().to_owned()))).await;
        }
        BoxCall::Land { branch, force } => {
            let own = workspace::ready(&sandbox)?.checkout.branch;
            peer.to.send(branches::land(&sandbox, &own, branch.as_ref().unwrap_or(&own), force).await).await;
        }
        BoxCall::Offer { commit, reference } => {
            peer.to.send(branches::offer(&sandbox, &commit, &reference).await).await
        }
        BoxCall::SetBranch { branch, may_advance } => {
            sandbox.amend_workspace(|stored| {
                (stored.checkout.branch, stored.checkout.may_advance) = (branch, may_advance)
            })?;
            briefing::update(&sandbox).await;
            peer.to.send(Ok(())).await;
        }
        BoxCall::Tools { apply } => {
            sandbox.session().await?;
            peer.to.send(peer.from.unless_left(super::tools::report(&sandbox, apply)).await).await;
        }
    }
    Ok(())
}

/// What to call a call that stopping the box would cut short.
fn as_work(call: &BoxCall) -> Option<String> {
    Some(match call {
        BoxCall::Exec(command) if command.argv.is_empty() => "a shell".into(),
        BoxCall::Exec(command) => {
            let words: Vec<_> =
                command.argv.iter().take(8).map(|word| format!("{:.60}", word.to_string())).collect();
            format!("`{:.60}`", words.join(" "))
        }
        BoxCall::Ssh => "an ssh session".into(),
        BoxCall::Copy { .. } => "a copy".into(),
        BoxCall::Sync { .. } | BoxCall::Undo(_) => "a sync".into(),
        _ => return None,
    })
}
