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
fn shells_complete_commands_flags_and_box_names_but_nothing_hidden() {
    let host = Host::default();
    host.ok("for name in job-1 job-10 gone; do boxlink up $name; done; boxlink rm --trash gone; boxlink daemon stop; touch jot");
    let complete = |line: &str| {
        host.ok(&format!(
            "source <(boxlink completions bash); COMP_WORDS=(boxlink {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); COMP_TYPE=9
             $(complete -p boxlink | grep -o '_[a-z_]*') boxlink \"${{COMP_WORDS[-1]}}\"; echo ${{COMPREPLY[@]}}"
        ))
    };
    for (line, offered) in [
        ("s", "shell ssh-config"),
        ("exec --tim", "--timeout"),
        ("exec j", "job-1 job-10"),
        ("rm job-10 j", "job-1 job-10"),
        ("git merge j", "job-1 job-10"),
        ("config get --box j", "job-1 job-10"),
        ("cp j", "job-1: job-10: jot"),
        ("restore g", "gone"),
    ] {
        assert_eq!(complete(line), offered, "{line}");
    }
    assert_eq!(
        host.ok("fish -c 'boxlink completions fish | source; complete -C \"boxlink down j\"' | xargs"),
        "job-1 job-10"
    );
    host.fails("boxlink daemon status", 1, "");
    host.fails("boxlink completions teco", 2, "zsh");
}
