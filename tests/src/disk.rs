//! A small disk that a test can fill.

use std::path::Path;
use std::process::Command;

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use tempfile::TempDir;

/// Only this thread, and what it starts, can see it.
#[derive(Debug)]
pub struct SmallDisk(TempDir);

impl SmallDisk {
    /// Mounts one of this size.
    pub fn new(mebibytes: u32) -> Self {
        let (folder, none) = (tempfile::tempdir().unwrap(), None::<&str>);
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none).unwrap();
        mount(none, folder.path(), Some("tmpfs"), MsFlags::empty(), Some(&*format!("size={mebibytes}m")))
            .unwrap();
        Self(folder)
    }

    /// Where it is mounted.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Leaves this many blocks of 4 KiB free.
    pub fn fill(&self, free_blocks: u64) {
        let script = format!("cat /dev/zero >filler; truncate -s -{} filler", free_blocks * 4096);
        assert!(
            Command::new("sh")
                .args(["-c", &script])
                .current_dir(self.path())
                .output()
                .unwrap()
                .status
                .success()
        );
    }

    /// Takes back what `fill` did.
    pub fn make_room(&self) {
        std::fs::remove_file(self.path().join("filler")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = umount2(self.path(), MntFlags::MNT_DETACH);
    }
}
