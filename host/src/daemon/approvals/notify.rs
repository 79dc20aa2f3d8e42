//! Tells the user, in a way of their own, that something wants their attention.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::daemon::boxes::Managed;
use crate::daemon::share::Spent;
use crate::daemon::transport::command;

const NOTIFY_TIMEOUT: Duration = Duration::from_secs(30);

/// Runs `approvals.notify`, with `what` as JSON on its stdin.
pub fn notify(sandbox: &Managed, what: &impl serde::Serialize) {
    let Some(script) = sandbox.context.config.last_valid(&sandbox.name).notify else { return };
    if sandbox.share.notices.spend() != Spent::Within {
        return;
    }
    let (mut command, json) =
        (command(&sandbox.record().surroundings, &["sh", "-c", &script]), serde_json::to_string(what));
    tokio::spawn(timeout(NOTIFY_TIMEOUT, async move {
        let mut child = command.current_dir("/").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().ok()?;
        let _ = child.stdin.take()?.write_all((json.ok()? + "\n").as_bytes()).await;
        child.wait().await.ok()
    }));
}
