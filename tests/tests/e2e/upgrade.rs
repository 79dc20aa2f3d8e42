//! What an earlier release stored, and what a replaced or moved program must not break.

use boxlink_tests::{Host, Podman, binaries};

use crate::download::plan;
use crate::workspace::project;

/// `scripts/make-upgrade-fixture` made it, with its files at this path.
const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/0.2.0.tar.gz");
const FIXTURE_ROOT: &str = "/tmp/boxlink-fixture";

#[test]
fn all_that_0_2_0_stored_opens_whole() {
    let host = Host::at(FIXTURE_ROOT.as_ref());
    host.ok(&format!("tar xzf {FIXTURE} -C ..; cp ../boxlink/state/log.jsonl ../boxlink/config.toml ."));
    let listed = &host.json("boxlink ls --json")[0];
    assert_eq!([&listed["name"], &listed["github"], &listed["branch"]], ["b", "read", "boxlink/b"]);
    assert_eq!(host.ok("boxlink config get approvals.timeout; cmp config.toml ../boxlink/config.toml"), "5m");
    assert_eq!(host.json("boxlink approvals grants --json")[0]["covers"], "connect (docs.example.test)");
    assert_eq!(host.json("boxlink forward b --json")[0]["box_port"], 5432);
    assert_eq!(
        host.ok("X b sh -c 'echo $COLOUR; cat ~/report; git log -1 --format=%s'"),
        "blue\nreport\nlanded"
    );
    let logged = host.json("boxlink log --json");
    let stored: Vec<serde_json::Value> =
        host.ok("cat log.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(stored.len() > 4 && logged.as_array().unwrap().starts_with(&stored), "{logged:#}");

    // Its remote names a program that had been replaced.
    assert_eq!(host.ok("cd p; X b git commit -q --allow-empty -m new; git fetch -q boxlink-b; git log -1 --format=%s FETCH_HEAD"), "new");

    assert_eq!((plan(&host, "download"), plan(&host, "upload")), ("add:pending".into(), String::new()));
    host.ok("cd p; mv made ../aside");
    assert_eq!(plan(&host, "download"), "add:made add:pending");
    assert_eq!(host.ok("cd p; mv ../aside made; boxlink download --undo; cat a; test ! -e made; boxlink upload --undo; X b cat c"), "a\nc");
    assert_eq!(plan(&host, "download"), "change:a add:made add:pending");
    host.ok(
        "boxlink rm --trash b; boxlink restore b; X b test -e pending; [ ! -s ../boxlink/state/daemon.log ]",
    );
}

#[test]
fn nothing_breaks_when_the_program_is_replaced_under_its_daemon_and_then_moved() {
    let mut host = project();
    let install = |folder| {
        format!(
            "mkdir -p {folder}; cp --remove-destination {}/boxlink{{,-guest}} {folder}",
            binaries().display()
        )
    };
    let system = "/usr/sbin:/usr/bin:/sbin:/bin";
    host.set("PATH", &format!("{}:{}:{system}", host.path("old").display(), host.path("new").display()));
    let _podman = Podman::with_image(&host, &[], &[]);
    host.ok(&format!("{0}; boxlink daemon start; {0}; boxlink ssh-config --install; boxlink up c --image small; boxlink down c", install("old")));
    host.ok("cd p; boxlink up b; boxlink config set host.access always; X b boxlink-ctl run --reason test true; git fetch -q boxlink-b");
    let works = "X c true; ssh -F ~/.ssh/config b.box git commit -q --allow-empty -m work; git -C p fetch -q boxlink-b; boxlink run -- true; boxlink down c";
    host.ok(&format!("{}; rm -r old; {works}; boxlink daemon stop; {works}", install("new")));
    assert_eq!(
        host.ok(&format!(
            "PATH={system} git -C p fetch -q boxlink-b; git -C p log --format=%s FETCH_HEAD | grep -c work"
        )),
        "2"
    );
}

#[test]
fn a_daemon_keeps_what_the_last_one_said() {
    let host = Host::default();
    host.ok("mkdir -p ../boxlink/state/boxes/bad; echo junk >../boxlink/state/boxes/bad/box.json; boxlink daemon start; boxlink daemon stop");
    host.ok("rm -r ../boxlink/state/boxes/bad; boxlink daemon start; grep bad/box.json ../boxlink/state/daemon.log");
}
