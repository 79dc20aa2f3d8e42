//! The user's own files in and above the project, which a clone does not bring.

use std::path::Path;

use boxlink::agents::document::Format;

use super::gather::{Content, Gatherer};
use crate::daemon::workspace::git::Git;

impl Gatherer<'_> {
    /// Some other box may have written these files, so nothing that they name or link to is taken.
    pub fn carry_project(&mut self, git: &Git, is_shared: bool) {
        let (agent, project) = (&self.needs.setup.agent, &self.needs.setup.project);
        for folder in project.ancestors().skip(1) {
            for host in agent.above_project.iter().map(|name| folder.join(name)).filter(|host| host.is_file())
            {
                self.leave_out(&host, "it is above the project");
            }
        }
        for name in agent.project_files.iter().filter(|name| !is_shared && project.join(name).is_file()) {
            let host = project.join(name);
            if git.maybe(&["check-ignore", "--", name]).is_none() {
                continue;
            } else if host.canonicalize().ok() != project.canonicalize().ok().map(|real| real.join(name)) {
                self.leave_out(&host, "it is behind a link");
                continue;
            }
            let (bytes, note) = self.read(&host, true);
            self.notes.extend(note);
            if let Some(bytes) = bytes {
                self.add_to_checkout(name, String::from_utf8_lossy(&bytes).into());
            }
        }
    }

    fn add_to_checkout(&mut self, name: &str, text: String) {
        let path = Path::new(name);
        let Some((format, Ok(mut value))) =
            Format::of(path).map(|format| (format, format.parse(text.trim_start_matches('\u{feff}'))))
        else {
            self.in_checkout.insert(path.into(), Content::Made(text));
            return;
        };
        // For a gateway's URL and a key's placeholder.
        self.remove_secrets(path, &mut value);
        self.find_rules(name, path, &value);
        self.in_checkout.insert(path.into(), Content::Made(format.print(&value).unwrap_or(text)));
    }
}
