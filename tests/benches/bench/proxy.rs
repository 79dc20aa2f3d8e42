//! git and API calls through the proxy, against the same from the host with the token in hand.

use std::path::Path;

use boxlink_tests::forge::{Forge, TOKEN};
use boxlink_tests::{Host, process_figure};

use crate::race::{Race, is_wanted};
use crate::report::figure;

const CALLS: &str = "proxy: 1,000 API calls on one connection";
const CONNECTIONS: &str = "proxy: 100 API calls, each on a new connection";
const PUSH: &str = "proxy: push 500 MB";
const CLONE: &str = "proxy: clone 500 MB";

/// This leaves the thread in the forge's network, so it comes last.
pub fn all() {
    if ![CALLS, CONNECTIONS, PUSH, CLONE].into_iter().any(is_wanted) {
        return;
    }
    let forge = Forge::start(Host::in_folder(Path::new("/dev/shm")));
    forge.ok("mkdir far; cd p; boxlink up b --github push --mount ../far:rw; boxlink config set approvals.ask never");
    let far = forge.path("far").display().to_string();
    let race = |title, command: &str| {
        Race::new(&forge, title, 3)
            .script(
                "in a box",
                &format!(
                    "X -w {far} b sh -ec '{}'",
                    command.replace("LOGIN@", "").replace("TOKEN", "$GH_TOKEN")
                ),
            )
            .script(
                "direct",
                &format!("cd far; {}", command.replace("LOGIN", "x:TOKEN").replace("TOKEN", TOKEN)),
            )
    };
    let curl = r#"curl -fsS -H "Authorization: token TOKEN" https://github.test/api/v3/user"#;
    race(CALLS, &format!("{curl}?[1-1000] >/dev/null")).run();
    race(CONNECTIONS, &format!("for _ in $(seq 100); do {curl}; done >/dev/null")).run();

    forge.ok("git init -q far/big; cd far/big; git config core.compression 0; git config pack.window 0
        head -c 500M /dev/urandom | split -b 256K; git add .; git commit -qm big; git gc -q; rm x*");
    let url = "https://LOGIN@github.test/team/big.git";
    let empty = "rm -rf forge/team/big.git; git init -q --bare forge/team/big.git";
    race(PUSH, &format!("git -C big push -q {url} main"))
        .before(empty)
        .check("[ $(git -C forge/team/big.git rev-parse main) = $(git -C far/big rev-parse main) ]")
        .within(1.15, "direct")
        .run();
    forge.ok(&format!("{empty}; git -C far/big push -q ../../forge/team/big.git main"));
    race(CLONE, &format!("git clone -qn {url} clone"))
        .before("rm -rf far/clone")
        .check("git -C far/clone cat-file -e origin/main:xaa")
        .within(1.15, "direct")
        .run();
    let peak = process_figure(&forge.daemon(), "status", "VmHWM") / 1e6;
    figure("proxy: the daemon's peak memory", peak, "MB", Some(50.0));
}
