//! Tells `doctor` what is known of each box, without starting or dialling one.

use std::time::Duration;

use boxlink::rpc::{BoxHealth, Health};
use boxlink::settings::AgentAccess;
use boxlink::{BoxInfo, BoxName, BoxState};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::agent;
use super::boxes::{Managed, Registry, layout};

const AGENT_PATIENCE: Duration = Duration::from_secs(3);

pub async fn report(registry: &Registry) -> Health {
    // A list waits for boxes that are being dialled for the first time.
    registry.list().await;
    let all = registry.all();
    let folders = std::fs::read_dir(registry.context.home.boxes()).into_iter().flatten().flatten();
    let unreadable = folders
        .filter(|folder| folder.path().join(layout::RECORD).exists())
        .filter_map(|folder| folder.file_name().to_str()?.parse::<BoxName>().ok())
        .filter(|name| all.iter().all(|sandbox| sandbox.name != *name))
        .collect();
    let boxes = join_all(all.iter().map(|sandbox| examine(sandbox, sandbox.info()))).await;
    Health { pid: std::process::id(), boxes, unreadable }
}

async fn examine(sandbox: &Managed, info: BoxInfo) -> BoxHealth {
    let tools = if info.state == BoxState::Running { sandbox.tools.statuses() } else { Vec::new() };
    let mut agent_keys = None;
    if info.ssh_agent != AgentAccess::Off {
        let settings = sandbox.context.config.last_valid(&sandbox.name);
        let granted = sandbox.record().agent_socket.clone();
        let counted = timeout(AGENT_PATIENCE, agent::count_keys(&settings, granted)).await;
        agent_keys = Some(counted.unwrap_or_else(|_| Err("it does not answer".into())));
    }
    BoxHealth { info, tools, agent_keys }
}
