//! `tools`.

use boxlink::{Client, ToolState};
use clap::Args;
use serde_json::json;

use super::output::{self, Format};
use super::{INCOMPLETE, Status, WhichBox};

#[derive(Debug, Args)]
pub struct Tools {
    #[command(flatten)]
    which: WhichBox,

    /// Check and retry now, wait for the outcome, and exit with 1 if anything failed
    #[arg(long)]
    apply: bool,

    #[command(flatten)]
    format: Format,
}

impl Tools {
    pub fn run(self, client: &Client) -> Status {
        let sandbox = self.which.find(client)?;
        let tools = if self.apply { sandbox.apply_tools() } else { sandbox.tools() }?;
        let rows = boxlink::Tool::ALL.map(|tool| {
            let status = tools.statuses.iter().find(|status| status.tool == tool).filter(|_| !tools.working);
            let working = || ("working".into(), "being checked; --apply waits for it".into());
            let (state, detail) =
                status.map_or_else(working, |status| (status.state.to_string(), status.detail.clone()));
            [tool.name().into(), state, detail]
        });
        let all = rows
            .each_ref()
            .map(|[name, state, detail]| json!({ "name": name, "state": state, "detail": detail }));
        self.format.print(&all, || output::table(["TOOL", "STATE", "WHY"], rows))?;
        let failed = tools.statuses.iter().any(|status| status.state == ToolState::Failed);
        Ok(if self.apply && failed { INCOMPLETE } else { 0 })
    }
}
