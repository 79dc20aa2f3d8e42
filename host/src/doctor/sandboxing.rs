//! Checks that this user can make a local box, by having bubblewrap make its namespaces.

use std::path::Path;
use std::process::Command;

use super::programs::{find, run};
use super::{Check, Fault, Finding};
use crate::bubblewrap::ISOLATION;

/// The first that has `--perms`.
const OLDEST_BUBBLEWRAP: [u32; 2] = [0, 5];

/// The kernel's settings that forbid user namespaces when they are 0, each with a value that allows them.
const SWITCHES: [(&str, u32); 2] =
    [("user.max_user_namespaces", 15_000), ("kernel.unprivileged_userns_clone", 1)];

/// Ubuntu sets it, from 23.10.
const APPARMOR_SWITCH: &str = "kernel.apparmor_restrict_unprivileged_userns";

pub fn check() -> [Check; 2] {
    let found = find("bwrap", "bubblewrap", OLDEST_BUBBLEWRAP);
    let namespaces = match &found {
        Ok((program, _)) => try_namespaces(program),
        Err(_) => Err(Fault::warning("not tried", "mend bubblewrap first")),
    };
    [Check::new("bubblewrap", found.map(|(_, version)| version)), Check::new("namespaces", namespaces)]
}

fn try_namespaces(program: &Path) -> Finding {
    let mut command = Command::new(program);
    command.env_clear().args(ISOLATION).args(["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]);
    run(command.args(["--chdir", "/", "/bin/sh", "-c", ":"]))
        .map(|_| "bubblewrap made a sandbox as this user".into())
        .map_err(|complaint| Fault::failed(complaint, mend(program)))
}

fn sysctl(name: &str) -> Option<u64> {
    std::fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).ok()?.trim().parse().ok()
}

fn mend(program: &Path) -> String {
    if let Some((name, value)) = SWITCHES.into_iter().find(|(name, _)| sysctl(name) == Some(0)) {
        format!(
            "run `echo {name}={value} | sudo tee -a /etc/sysctl.d/60-boxlink.conf && sudo sysctl --system`"
        )
    } else if sysctl(APPARMOR_SWITCH) == Some(1) {
        // A profile lifts the restriction for one program, where the switch would lift it for all.
        let program = program.canonicalize().unwrap_or_else(|_| program.into());
        format!(
            "AppArmor restricts them; run `echo 'abi <abi/4.0>, profile bwrap {} flags=(unconfined) {{ userns, }}' \
             | sudo tee /etc/apparmor.d/bwrap && sudo apparmor_parser -r /etc/apparmor.d/bwrap`",
            program.display()
        )
    } else {
        "a container, chroot or security policy forbids them; run boxlink outside it, or use `--image` or `boxlink connect`"
            .into()
    }
}
