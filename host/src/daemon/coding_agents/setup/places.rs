//! Where the host's paths are in a box.

use std::path::{Path, PathBuf};

use boxlink::agents::UserSetup;
use boxlink::agents::installation::is_system;
use boxlink_protocol::os::tidied;

use crate::daemon::coding_agents::Launch;

/// Below the box's home: the files that the set-up names outside the host's.
const ELSEWHERE: &str = ".boxlink/host";

#[derive(Debug)]
pub struct Places {
    pub host_home: PathBuf,
    pub home: PathBuf,
    pub workspace: PathBuf,
    /// Folders and files of the host's, the deepest first, each with its path in the box.
    map: Vec<(String, String)>,
    /// Those that the box has without a copy.
    present: Vec<PathBuf>,
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || "._-".contains(c)
}

impl Places {
    /// `shared` are the paths that the box has mounted.
    pub fn new(setup: &UserSetup, launch: &Launch, has_checkout: bool, shared: Vec<PathBuf>) -> Self {
        let mut places = Self {
            host_home: setup.home.clone(),
            home: launch.home.clone(),
            workspace: launch.workspace.clone(),
            map: Vec::new(),
            present: shared.iter().cloned().chain(has_checkout.then(|| setup.project.clone())).collect(),
        };
        shared.iter().for_each(|path| places.add(path, path));
        if has_checkout {
            places.add(&setup.project, &launch.workspace);
        }
        setup.moved().for_each(|(usual, place)| places.add(&place, &launch.home.join(usual)));
        places.add(&setup.home, &launch.home);
        places
    }

    fn add(&mut self, host: &Path, inside: &Path) {
        if host.parent().is_some() {
            self.map.push((tidied(host).display().to_string(), inside.display().to_string()));
            self.map.sort_by_key(|(host, _)| std::cmp::Reverse(host.len()));
        }
    }

    pub fn is_present(&self, host: &Path) -> bool {
        self.present.iter().any(|folder| host.starts_with(folder))
            || (!host.starts_with(&self.host_home) && (is_system(host) || host.starts_with("/dev")))
    }

    /// The path from the box's home for a copy of this file, to which [`Self::rewrite`] then leads.
    pub fn place_for(&mut self, host: &Path) -> PathBuf {
        let mapped = PathBuf::from(self.rewrite(&host.display().to_string()));
        if let Ok(below) = mapped.strip_prefix(&self.home) {
            return below.into();
        }
        let below = Path::new(ELSEWHERE).join(host.strip_prefix("/").unwrap_or(host));
        self.add(host, &self.home.join(&below));
        below
    }

    /// `text` with each absolute path of the host's as the box has it.
    pub fn rewrite(&self, text: &str) -> String {
        if !self.map.iter().any(|(host, _)| text.contains(host)) {
            return text.into();
        }
        let (mut out, mut rest) = (String::new(), text);
        while let Some(slash) = rest.find('/') {
            out += &rest[..slash];
            rest = &rest[slash..];
            let continues = out.ends_with(|c| is_in_name(c) || "~})".contains(c)) && !out.ends_with(":-");
            let whole = |(host, _): &&(String, String)| {
                rest.strip_prefix(host).is_some_and(|after| !after.starts_with(is_in_name))
            };
            let (host, inside) = self
                .map
                .iter()
                .find(whole)
                .filter(|_| !continues)
                .map_or(("/", "/"), |(host, inside)| (host, inside));
            out += inside;
            rest = &rest[host.len()..];
        }
        out + rest
    }

    /// A path as the user would write it.
    pub fn shown(&self, host: &Path) -> String {
        host.strip_prefix(&self.host_home)
            .map_or_else(|_| host.display().to_string(), |below| format!("~/{}", below.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_of_the_hosts_are_rewritten() {
        let mut places = Places {
            host_home: "/root".into(),
            home: "/home/box".into(),
            workspace: "/w".into(),
            map: Vec::new(),
            present: Vec::new(),
        };
        [("/root", "/home/box"), ("/root/app", "/w")]
            .iter()
            .for_each(|(host, inside)| places.add(host.as_ref(), inside.as_ref()));
        assert_eq!(places.place_for("/opt/hook".as_ref()), Path::new(".boxlink/host/opt/hook"));
        assert_eq!(
            places.rewrite(
                "sh '/root/x' Read(//root/app/**) /root/apple ${A:-/root} /opt/hook; /rooted /a/root ~/root"
            ),
            "sh '/home/box/x' Read(//w/**) /home/box/apple ${A:-/home/box} /home/box/.boxlink/host/opt/hook; /rooted /a/root ~/root"
        );
    }
}
