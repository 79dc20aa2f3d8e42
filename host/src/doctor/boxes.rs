//! Checks the daemon, and each box as the daemon last saw it.

use nix::unistd::{AccessFlags, access};

use super::{Check, Fault, Finding, PATIENCE, count_of_keys};
use crate::rpc::{BoxHealth, Health, RELEASE};
use crate::{BoxInfo, BoxName, BoxState, Client, ErrorKind, ToolState};

pub fn check(client: &Client, names: &[BoxName]) -> Vec<Check> {
    let of_box = |name: &BoxName, finding| Check::new(format_args!("box:{name}"), finding);
    let (daemon, mend) = match ask(client) {
        Ok(Some(Health { pid, boxes, unreadable })) => {
            let daemon = Check::new("daemon", Ok(format!("release {RELEASE}, pid {pid}")));
            let known = boxes.iter().map(|health| of_box(&health.info.name, judge(health)));
            let unknown = unreadable.iter().map(|name| {
                let folder = client.home().box_folder(name);
                let mend = format!("use the boxlink that made it, or delete {}", folder.display());
                of_box(name, Err(Fault::failed("its record cannot be read", mend)))
            });
            return [daemon].into_iter().chain(known).chain(unknown).collect();
        }
        Ok(None) => (Ok("not running; it starts on first use".into()), "run `boxlink daemon start`"),
        Err(fault) => (Err(fault), "mend the daemon first"),
    };
    let unchecked = |name| of_box(name, Err(Fault::warning("not checked without a daemon", mend)));
    [Check::new("daemon", daemon)].into_iter().chain(names.iter().map(unchecked)).collect()
}

/// Gives `None` if no daemon runs, and nothing is seen that would keep one from starting.
fn ask(client: &Client) -> Result<Option<Health>, Fault> {
    let state = client.home().state();
    let nearest = state.ancestors().find(|folder| folder.exists()).unwrap_or(state);
    if !nearest.is_dir() || access(nearest, AccessFlags::W_OK | AccessFlags::X_OK).is_err() {
        return Err(Fault::failed(
            format!("it cannot start, since {} is not a folder that you can write to", nearest.display()),
            "make it one, or set BOXLINK_HOME to another",
        ));
    }
    match (client.health(PATIENCE), client.daemon_pid()) {
        (Ok(Some(health)), _) => Ok(Some(health)),
        (Ok(None), None) => Ok(None),
        (Ok(None), Some(_)) => Err(Fault::failed("it runs, but has no socket", "run `boxlink daemon stop`")),
        (Err(error), Some(pid)) if error.kind() == ErrorKind::OutcomeUnknown => Err(Fault::failed(
            "it does not answer",
            format!("run `kill -9 {pid}`, which leaves boxes running"),
        )),
        (Err(error), _) => {
            let (detail, mend) = (error.to_string(), "run `boxlink daemon stop`");
            // A daemon of another release gives the mend itself.
            let (detail, mend) = detail.split_once("; ").unwrap_or((&detail, mend));
            Err(Fault::failed(detail, mend))
        }
    }
}

/// The worst thing about a box.
fn judge(BoxHealth { info, tools, agent_keys }: &BoxHealth) -> Finding {
    let BoxInfo { name, state, address, ssh_agent, .. } = info;
    let detail = info.detail.as_ref().map_or(state.to_string(), |detail| format!("{state}: {detail}"));
    if *state == BoxState::Unreachable {
        let mend =
            format!("see that {address} is up and run `boxlink up {name}`, or run `boxlink rm -f {name}`");
        return Err(Fault::failed(detail, mend));
    }
    if let Some(status) = tools.iter().find(|status| status.state == ToolState::Failed) {
        let detail = format!("{state}, without {}: {}", status.tool.name(), status.detail);
        return Err(Fault::failed(detail, format!("mend that, and run `boxlink tools {name} --apply`")));
    }
    match agent_keys {
        Some(Err(why)) => Err(Fault::failed(
            format!("{state}, without an ssh-agent: {why}"),
            format!("run `boxlink config set --box {name} ssh.agent {ssh_agent}` where ssh-add works"),
        )),
        Some(Ok(0)) => Err(Fault::warning(
            format!("{state}, and sees no key in its ssh-agent"),
            format!("run `ssh-add`, or see `boxlink config get --box {name} ssh.keys`"),
        )),
        _ if *state == BoxState::Reconnecting => Err(Fault::warning(detail, "wait for the link to return")),
        _ if info.detail.is_some() => {
            Err(Fault::warning(detail, format!("mend that; see `boxlink log {name}`")))
        }
        Some(Ok(count)) => Ok(format!("{state}, and sees {}", count_of_keys(*count))),
        None => Ok(detail),
    }
}
