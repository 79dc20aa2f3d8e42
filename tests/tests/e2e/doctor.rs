//! `doctor` finds each thing that is broken, and gives its mend.

use boxlink_tests::{Guest, Host, binaries};
use serde_json::Value;

const DOCTOR: &str = "boxlink doctor --json";

/// Runs a script that ends in [`DOCTOR`], and expects one check to have `state` and to say `text`.
#[track_caller]
fn expect(host: &Host, script: &str, name: &str, state: &str, text: &str) {
    let ran = host.run(&script.replace("DOCTOR", DOCTOR));
    let checks: Vec<Value> = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:#?}"));
    let check = checks.iter().find(|check| check["name"] == name).unwrap_or_else(|| panic!("{ran:#?}"));
    let said = format!("{}; {}", check["detail"].as_str().unwrap(), check["mend"].as_str().unwrap_or(""));
    assert!(check["state"] == state && said.contains(text), "expected {state} and {text:?} in {check:#}");
    assert_eq!(check["mend"].is_null(), state == "ok");
    assert_eq!(ran.code, Some(checks.iter().any(|check| check["state"] == "failed").into()));
}

/// A script that runs `doctor` with `program` replaced by a shell script.
fn with_stand_in(program: &str, body: &str) -> String {
    format!(
        "mkdir -p fake; printf '#!/bin/sh\\n{body}' >fake/{program}; chmod +x fake/*; PATH=$PWD/fake:$PATH; DOCTOR"
    )
}

fn with_empty_path() -> String {
    format!("PATH={}; DOCTOR", binaries().display())
}

#[test]
fn a_sound_machine_passes_for_an_unprivileged_user() {
    let host = Host::unprivileged_with_box();
    let expected = "CHECK STATE\nsettings ok\nbubblewrap ok\nnamespaces ok\nguest ok\ngit ok\ngh warning\n\
        ssh-agent warning\nagents warning\ndaemon ok\nbox:b ok";
    assert_eq!(host.ok("boxlink doctor >said; awk '{ print $1, $2 }' said"), expected);
    host.ok("grep '^gh .*; run `gh auth login' said");
}

#[test]
fn it_starts_neither_the_daemon_nor_a_box() {
    let host = Host::default();
    expect(&host, "DOCTOR", "daemon", "ok", "not running");
    assert_eq!(host.ok("ls -A ../boxlink"), "");
    expect(&host, "boxlink up b --workspace none; boxlink down b; DOCTOR", "box:b", "ok", "stopped");
    assert_eq!(host.ok("boxlink log | grep -c box.start"), "1");
    expect(&host, "boxlink daemon stop; DOCTOR", "box:b", "warning", "`boxlink daemon start`");
    host.fails("boxlink daemon status", 1, "");
}

#[test]
fn missing_old_and_broken_programs_are_named_with_their_packages() {
    let host = Host::default();
    expect(&host, &with_empty_path(), "bubblewrap", "failed", "`sudo apt install bubblewrap`");
    expect(&host, &with_empty_path(), "namespaces", "warning", "not tried");
    expect(&host, &with_empty_path(), "git", "failed", "`sudo apt install git`");
    let on_arch =
        format!("mkdir arch; ln -s /bin/true arch/pacman; PATH=$PWD/arch:{}; DOCTOR", binaries().display());
    expect(&host, &on_arch, "gh", "warning", "`sudo pacman -S github-cli`");
    expect(&host, &with_stand_in("bwrap", "echo bubblewrap 0.4.1"), "bubblewrap", "failed", "older than 0.5");
    expect(&host, &with_stand_in("git", "echo git version 2.9.5"), "git", "failed", "older than 2.29");
    expect(
        &host,
        &with_stand_in("git", "echo no libz >&2; exit 1"),
        "git",
        "failed",
        "does not run: no libz",
    );
}

#[test]
fn forbidden_user_namespaces_get_the_mend_for_what_forbids_them() {
    let host = Host::default();
    let none_left = "unshare -Ur sh -c 'echo 0 >/proc/sys/user/max_user_namespaces; DOCTOR'";
    expect(&host, none_left, "namespaces", "failed", "echo user.max_user_namespaces=15000 | sudo tee");
    // The kernel refuses a new /proc while part of the old one is covered, so bubblewrap really fails.
    let showing = |switch: &str| {
        format!(
            "unshare -m sh -ec 'mount -t tmpfs none /proc/sys/kernel; cd /proc/sys/kernel
             echo 65534 | tee overflowuid >overflowgid; {switch}; DOCTOR'"
        )
    };
    for (switch, mend) in [
        ("echo 1 >apparmor_restrict_unprivileged_userns", "profile bwrap /usr/bin/bwrap flags=(unconfined)"),
        ("echo 0 >unprivileged_userns_clone", "echo kernel.unprivileged_userns_clone=1"),
        ("true", "a container, chroot or security policy"),
    ] {
        expect(&host, &showing(switch), "namespaces", "failed", mend);
    }
}

#[test]
fn the_guest_must_be_there_run_and_be_of_this_release() {
    let host = Host::default();
    expect(
        &host,
        "boxlink config set guest.dir $PWD; DOCTOR",
        "guest",
        "failed",
        "there is no boxlink-guest in",
    );
    let old = "printf '#!/bin/sh\\necho boxlink-guest 0.0.1' >boxlink-guest; DOCTOR";
    expect(&host, old, "guest", "failed", "`chmod +x ");
    expect(
        &host,
        "chmod +x boxlink-guest; DOCTOR",
        "guest",
        "failed",
        "another release: boxlink-guest 0.0.1",
    );
    let real = binaries().join("boxlink-guest").display().to_string();
    expect(&host, &format!("head -c 9999 {real} >boxlink-guest; DOCTOR"), "guest", "failed", "does not run");
    expect(&host, &format!("ln -sf {real} .; DOCTOR"), "guest", "ok", "release");
}

#[test]
fn gh_fails_only_where_a_box_relies_on_it() {
    let host = Host::default();
    let set = |line: &str| {
        host.ok(&format!("mkdir -p ../boxlink/state/boxes/b; echo '{line}' >>../boxlink/config.toml"))
    };
    expect(&host, &with_empty_path(), "gh", "warning", "`sudo apt install gh`");
    set("box.b.github.access = \"read\"");
    expect(&host, &with_empty_path(), "gh", "failed", "`sudo apt install gh`");
    expect(&host, "GH_TOKEN=inherited unshare -n DOCTOR", "gh", "failed", "`gh auth login");
    host.ok("mkdir -p ~/.config/gh; printf 'github.com:\\n  user: me\\n  oauth_token: throwaway\\n' >~/.config/gh/hosts.yml");
    expect(&host, "unshare -n DOCTOR", "gh", "ok", "a login for github.com");
    host.ok("unshare -n boxlink doctor >said; ! grep throwaway said");
    set("github.credentials = \"key\"");
    expect(&host, &with_empty_path(), "gh", "ok", "not needed");
}

#[test]
fn the_agent_is_checked_here_and_for_each_box_that_has_it() {
    let host = Host::default();
    let here = "SSH_AUTH_SOCK=agent.sock DOCTOR";
    expect(&host, "DOCTOR", "ssh-agent", "warning", "SSH_AUTH_SOCK is not set");
    let agent = host.ssh_agent(&["one", "two"]);
    host.ok("SSH_AUTH_SOCK=agent.sock boxlink up b --workspace none --ssh-agent sign");
    expect(&host, here, "ssh-agent", "ok", "2 keys");
    expect(&host, "DOCTOR", "box:b", "ok", "2 keys");
    host.ok("SSH_AUTH_SOCK=agent.sock ssh-add -D");
    expect(&host, here, "ssh-agent", "warning", "`ssh-add`");
    expect(&host, "DOCTOR", "box:b", "warning", "`ssh-add`");
    drop(agent);
    expect(&host, here, "ssh-agent", "warning", "$(ssh-agent)");
    expect(&host, "DOCTOR", "box:b", "failed", "`boxlink config set --box b ssh.agent sign`");
    let chosen = "boxlink config set ssh.agent_socket $PWD/agent.sock; DOCTOR";
    expect(&host, chosen, "ssh-agent", "failed", "unset ssh.agent_socket");
}

#[test]
fn a_mistake_in_the_settings_is_named_and_the_rest_is_still_checked() {
    let host = Host::default();
    host.ok("echo 'ssh.agnet = \"on\"' >../boxlink/config.toml");
    expect(&host, "DOCTOR", "settings", "failed", "ssh.agnet");
    expect(&host, "DOCTOR", "guest", "ok", "release");
    expect(&host, "boxlink config unset ssh.agnet; DOCTOR", "settings", "ok", "config.toml");
}

#[test]
fn a_daemon_that_cannot_start_is_lost_or_hangs_is_named() {
    let host = Host::default();
    expect(&host, "touch file; BOXLINK_HOME=file/home DOCTOR", "daemon", "failed", "set BOXLINK_HOME");
    let lost = "boxlink daemon start; rm ../boxlink/state/daemon.sock; DOCTOR";
    expect(&host, lost, "daemon", "failed", "`boxlink daemon stop`");
    host.ok("boxlink daemon stop; boxlink daemon start");
    let pid = host.daemon();
    let hung = format!("kill -STOP {pid}; trap 'kill -CONT {pid}' EXIT; DOCTOR");
    expect(&host, &hung, "daemon", "failed", &format!("`kill -9 {pid}`"));
}

#[test]
fn a_daemon_of_another_release_is_named() {
    let host = Host::default();
    host.ok(&format!(
        "cp {}/boxlink old; perl -0777 -pi -e 's/\\Q{}\\E/{}/g' old; ./old daemon start",
        binaries().display(),
        boxlink::rpc::RELEASE,
        boxlink::rpc::RELEASE.replace(|c: char| c.is_ascii_digit(), "9"),
    ));
    expect(&host, "DOCTOR", "daemon", "failed", "another release (9");
    expect(&host, "boxlink daemon stop; boxlink daemon start; DOCTOR", "daemon", "ok", "release");
}

#[test]
fn a_box_that_is_unreachable_lacks_a_tool_or_has_a_bad_record_fails() {
    let host = Host::with_box();
    host.run("boxlink config set tools.gh.url file:///missing; boxlink up b --github read; boxlink tools b --apply");
    expect(&host, "DOCTOR", "box:b", "failed", "`boxlink tools b --apply`");
    drop(Guest::adopted(&host, "gone"));
    host.until("boxlink ls | grep -E '^gone +(reconnecting|unreachable)'");
    expect(
        &host,
        "boxlink daemon stop; boxlink daemon start; DOCTOR",
        "box:gone",
        "failed",
        "`boxlink up gone`",
    );
    host.ok("boxlink down b; boxlink daemon stop; echo junk >../boxlink/state/boxes/b/box.json; boxlink daemon start");
    expect(&host, "DOCTOR", "box:b", "failed", "record cannot be read");
}
