//! The user's access, lent to a box: git, gh, other keys and the network.

mod api;
mod approvals;
mod git;
mod host_commands;
mod host_files;
mod interop;
mod network;
mod reads;
mod setups;
mod unattended;
mod writes;

use boxlink_tests::forge::{TOKEN, reversed_token};
use boxlink_tests::{Host, Ran};

/// `B` runs a script in the box `b`, where `commit FILE` commits a change to that file.
const IN_BOX: &str = r#"B() { X b bash -ec 'commit() { mkdir -p $(dirname $1); echo $RANDOM >>$1; git add -A; git commit -qm "change $1"; }; '"$1"; }; "#;

fn script(inside: &str) -> String {
    format!("{IN_BOX}B '{}'", inside.replace('\'', r"'\''"))
}

#[track_caller]
fn ok(host: &Host, inside: &str) -> String {
    host.ok(&script(inside))
}

#[track_caller]
fn refused(host: &Host, inside: &str, message: &str) {
    let ran = host.run(&script(inside));
    assert!(
        ran.code != Some(0) && format!("{}{}", ran.stdout, ran.stderr).contains(message),
        "{inside}\n{ran:#?}"
    );
}

/// Runs a script in the box that must ask, and gives `answer`. Returns the request as it was shown.
#[track_caller]
fn asks(host: &Host, inside: &str, answer: &str) -> (String, Ran) {
    let ran = host.run(&format!(
        "{} & until boxlink approvals --json | grep -q '\"waiting\": *true'; do kill -0 $!; sleep 0.02; done
        boxlink approvals >shown; boxlink approvals {answer} $(head -1 shown | cut -d' ' -f1); wait $!",
        script(inside)
    ));
    let shown = host.run("cat shown; rm shown");
    assert_eq!(shown.code, Some(0), "{inside} did not ask\n{ran:#?}");
    (shown.stdout, ran)
}

/// Searches the box's files, its processes' environments and the host's state for anything that logs in.
fn assert_no_credential_inside(host: &Host) {
    let patterns = format!("-e {TOKEN} -e {}", reversed_token());
    let inside = "/etc /tmp /root /home /workspace /run /var /.boxlink/ca* /proc/[0-9]*/environ";
    host.ok(&format!(
        "X b sh -c 'env; find {inside} -type f -exec cat {{}} + 2>/dev/null; :' >contents; grep -aq boxlink_placeholder contents"
    ));
    assert_eq!(host.run(&format!("grep -rals -D skip {patterns} contents ../boxlink")).stdout, "");
}
