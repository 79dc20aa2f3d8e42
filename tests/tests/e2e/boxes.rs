//! Making, stopping and deleting boxes, and what a local one can see.

use boxlink_tests::{Guest, Host};

#[test]
fn run_gives_the_commands_status_and_leaves_nothing() {
    let host = Host::default();
    assert_eq!(
        host.fails("echo in | boxlink run -e A=1 -- sh -c 'cat; echo $A; exit 3'", 3, "").stdout,
        "in\n1"
    );
    host.fails("boxlink run --ssh-agent off -- no-such-program", 127, "no-such-program");
    assert_eq!(
        host.ok("boxlink ls --json; ls ../boxlink/state/boxes; ls ../boxlink/state/trash 2>/dev/null || :; grep -c box ../boxlink/config.toml || :"),
        "[]\n0"
    );
}

#[test]
fn the_box_of_a_run_goes_even_if_the_client_or_the_daemon_is_killed() {
    let host = Host::default();
    for victim in ["$!", "$(cat ../boxlink/state/daemon.lock)"] {
        host.ok(&format!(
            "boxlink run -- sleep 97531 2>/dev/null & retry pgrep -fx 'sleep 97531'; kill -9 {victim}; wait"
        ));
        host.until("[ $(boxlink ls --json) = '[]' ] && ! pgrep -fx 'sleep 97531'");
    }
}

#[test]
fn down_keeps_files_a_stopped_box_starts_on_demand_and_rm_deletes() {
    let host = Host::unprivileged_with_box();
    host.ok("X b sh -c 'touch a ~/b /tmp/c; mkdir -p locked/in; chmod 0 locked/in locked'; boxlink up b; X b test -e /tmp/c");
    host.ok("boxlink down b; boxlink down b");
    assert_eq!(host.json("boxlink ls --json")[0]["state"], "stopped");
    host.ok("X b sh -c 'test -e a -a -e ~/b -a ! -e /tmp/c'");
    assert_eq!(host.ok("boxlink rm b; ls ../boxlink/state/boxes; boxlink up b; X b ls"), "");
}

#[test]
fn a_local_box_has_no_privilege_no_network_and_nothing_of_the_host() {
    let host = Host::with_box();
    host.ok("touch ~/secret");
    let inside = |script: &str| host.ok(&format!("X b sh -c '{script}'"));
    assert_eq!(
        inside("id -u; grep -cE \"^Cap.*0{16}\" /proc/self/status; grep NoNewPrivs /proc/self/status"),
        "1000\n5\nNoNewPrivs:\t1"
    );
    assert_eq!(inside("tail -n +3 /proc/net/dev | cut -d: -f1").trim(), "lo");
    inside(&format!(
        "for path in /run /var /root /etc/shadow {}; do [ ! -e $path ] || exit; done",
        host.root().display()
    ));
    inside(
        "! touch /usr/bin/planted && ! cat /proc/1/environ && ! readlink /proc/2/fd/3 && [ $(ps -e | wc -l) -lt 9 ]",
    );
    for namespace in ["user", "pid", "mnt", "ipc", "uts", "net"] {
        let link = format!("readlink /proc/self/ns/{namespace}");
        assert_ne!(inside(&link), host.ok(&link));
    }
}

#[test]
fn mounts_are_read_only_unless_asked_and_changing_them_restarts_the_box() {
    let host = Host::default();
    host.ok("mkdir ro 'r w'; echo seen >ro/file; boxlink up b --mount ro --mount 'r w:rw'");
    assert_eq!(host.ok("X b cat $PWD/ro/file; X b touch \"$PWD/r w/made\"; ls 'r w'"), "seen\nmade");
    host.fails("X b touch $PWD/ro/made", 1, "Read-only");
    host.ok(
        "boxlink down b; X b test -e $PWD/ro/file; boxlink up b --mount 'r w'; X b test ! -e $PWD/ro/file",
    );
    host.fails("boxlink up b --mount missing", 2, "No such file");
}

#[test]
fn a_mount_that_would_hand_over_the_hosts_decisions_is_refused() {
    let host = Host::with_box();
    host.ok("ln -s ../boxlink/state alias; mkdir -p keys outer/inner");
    for path in ["/", "..", "../boxlink", "../boxlink/state/boxes", "alias"] {
        host.fails(&format!("boxlink up c --mount {path}"), 125, "boxlink's own");
    }
    host.fails("SSH_AUTH_SOCK=$PWD/keys/agent boxlink up c --mount keys", 125, "ssh-agent");
    host.fails("boxlink up c --mount $(dirname $(which boxlink)):rw", 125, "replace boxlink");
    host.ok("boxlink up b --mount outer/inner:rw; boxlink down b; rmdir outer/inner; ln -s ~ outer/inner");
    host.fails("X b true", 125, "replaced by a link");
    assert_eq!(host.json("boxlink ls --json").as_array().unwrap().len(), 1);
}

#[test]
fn a_box_that_cannot_start_says_why() {
    let host = Host::default();
    host.fails(
        "mkdir empty; boxlink config set guest.dir $PWD/empty; boxlink up b",
        125,
        "no boxlink-guest in",
    );
    host.fails("echo junk >empty/boxlink-guest; boxlink up b", 125, "Permission denied");
    assert_eq!(host.ok("boxlink ls --json"), "[]");
}

#[test]
fn an_adopted_box_is_only_ever_disconnected_and_has_one_name_at_a_time() {
    let host = Host::default();
    let guest = Guest::adopted(&host, "b");
    let address = format!("unix:{}", guest.socket.display());
    host.fails(&format!("boxlink connect twin {address}"), 125, "belongs to the box \"b\"");
    host.fails("boxlink connect b unix:missing.sock", 125, "No such file");
    host.fails("boxlink up b --mount .", 2, "--mount");
    host.fails("X b touch kept; boxlink down b; boxlink daemon stop; X b true", 125, "boxlink up b");
    host.ok(&format!(
        "boxlink up b; boxlink rm b; boxlink connect renamed {address}; X renamed test -e kept"
    ));
}

#[test]
fn the_tour_runs_to_its_end() {
    let tour = format!(
        "{}/../scripts/tour {} 2>&1",
        env!("CARGO_MANIFEST_DIR"),
        boxlink_tests::binaries().display()
    );
    assert!(Host::default().ok(&tour).contains("Good \"git\" signature for tour@example.test"));
}
