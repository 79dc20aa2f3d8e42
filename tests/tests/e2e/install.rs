//! What `make dist` packs can be installed, and works for an unprivileged user away from the checkout.

use boxlink_tests::{Host, binaries};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts");

#[test]
fn the_tarball_and_the_deb_each_take_an_unprivileged_user_through_the_main_job() {
    let host = Host::default();
    host.ok(&format!("DPKG_DEB_COMPRESSOR_TYPE=none {SCRIPTS}/dist {} .", binaries().display()));
    host.ok("sha256sum -c SHA256SUMS; dpkg-deb -f *.deb Depends | grep 'libc6 (>= .*bubblewrap'");
    assert_eq!(
        host.ok("dpkg-deb --ctrl-tarfile *.deb | tar t"),
        "./\n./control\n./md5sums",
        "it runs no script"
    );
    for package in ["*.tar.gz", "*.deb"] {
        let said = host.ok(&format!("{SCRIPTS}/try-install {package} 2>&1"));
        assert!(said.contains("Good \"git\" signature for tour@example.test"), "{said}");
    }
}

#[test]
fn a_guest_that_is_not_static_is_not_packed() {
    let script = format!("mkdir bin; cp /bin/true bin/boxlink-guest; {SCRIPTS}/dist bin out");
    Host::default().fails(&script, 1, "is not static");
}

#[test]
fn bash_completes_commands_and_flags_but_nothing_hidden() {
    let host = Host::default();
    let complete = |line: &str| {
        host.ok(&format!(
            "source <(boxlink completions bash); COMP_WORDS=(boxlink {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _boxlink boxlink ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        ))
    };
    assert_eq!(complete("s"), "shell ssh-config");
    assert_eq!(complete("exec --tim"), "--timeout");
    host.fails("boxlink completions teco", 2, "zsh");
}
