//! `doctor`.

use boxlink::{Check, Client, Verdict};
use clap::Args;

use super::output::{self, Format};
use super::{INCOMPLETE, Status};

#[derive(Debug, Args)]
pub struct Doctor {
    #[command(flatten)]
    format: Format,
}

impl Doctor {
    pub fn run(self, client: &Client) -> Status {
        let checks = client.doctor();
        let rows = checks.iter().cloned().map(|Check { name, state, detail, mend }| {
            [name, state.to_string(), mend.map(|mend| format!("{detail}; {mend}")).unwrap_or(detail)]
        });
        self.format.print(&checks, || output::table(["CHECK", "STATE", "DETAIL"], rows))?;
        Ok(if checks.iter().any(|check| check.state == Verdict::Failed) { INCOMPLETE } else { 0 })
    }
}
