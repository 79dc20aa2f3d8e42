//! podman with storage and settings of its own.

use std::fs;

use crate::{Host, small_root};

/// What lets containers run on machines, such as CI's, that are themselves confined.
const SETTINGS: &str = r#"
[containers]
cgroups = "no-conmon"
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
netns = "none"

[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
runtime = "runc"
"#;

/// Removes its containers when it is dropped.
#[derive(Debug)]
pub struct Podman<'a>(&'a Host);

impl<'a> Podman<'a> {
    /// Sets podman up, with an image `small` that has busybox and `programs`, and these Dockerfile `changes`.
    pub fn with_image(host: &'a Host, programs: &[&str], changes: &[&str]) -> Self {
        let root = host.root().display();
        fs::write(
            host.root().join("containers.conf"),
            format!("{SETTINGS}tmp_dir = \"{root}/podman/tmp\"\n"),
        )
        .unwrap();
        let storage = format!(
            "[storage]\ndriver = \"vfs\"\ngraphroot = \"{root}/podman/storage\"\nrunroot = \"{root}/podman/run\"\n"
        );
        fs::write(host.root().join("storage.conf"), storage).unwrap();
        let changes: String = changes.iter().map(|change| format!("--change '{change}' ")).collect();
        host.ok(&format!(
            "tar cC {} . | podman import -q {changes} - small",
            small_root(host, programs).display()
        ));
        Self(host)
    }
}

impl Drop for Podman<'_> {
    fn drop(&mut self) {
        self.0.run("podman rm --all --force --time 0");
    }
}
