//! The user's standing answers, which outlive the daemon.

use std::path::Path;

use boxlink::BoxName;
use boxlink::approvals::Grant;
use boxlink_protocol::os;
use serde::{Deserialize, Serialize};

/// In the daemon's folder.
pub const FILE: &str = "grants.json";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Grants {
    pub paused: bool,
    pub grants: Vec<Grant>,
}

impl Grants {
    pub fn current(&self) -> impl Iterator<Item = &Grant> {
        let now = os::wall_clock().as_secs();
        self.grants.iter().filter(move |grant| grant.until.is_none_or(|until| now < until))
    }

    /// The grants that apply to a box now.
    pub fn held_by(&self, name: &BoxName, project: Option<&Path>) -> impl Iterator<Item = &Grant> {
        let applies = move |grant: &&Grant| {
            grant.box_name.as_ref() == Some(name)
                || (project.is_some() && grant.project.as_deref() == project)
        };
        self.current().filter(|_| !self.paused).filter(applies)
    }
}
