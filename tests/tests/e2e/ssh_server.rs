//! The guest's own SSH server, and `ssh-config`, with stock clients.

use std::fs;

use boxlink_tests::{Background, Guest, Host, Terminal, binaries};

/// ssh takes its home from passwd, so each client is wrapped to read the scratch one.
pub fn configured(host: Host) -> Host {
    host.ok(r#"boxlink ssh-config --install; mkdir bin
        for tool in ssh scp sftp; do
            printf '#!/bin/sh\nexec /usr/bin/%s -F %s "$@"\n' $tool ~/.ssh/config >bin/$tool; chmod +x bin/$tool
        done"#);
    host
}

fn with_clients(script: &str) -> String {
    format!("PATH=$PWD/bin:$PATH; set -o pipefail; {script}")
}

#[track_caller]
pub fn ok(host: &Host, script: &str) -> String {
    host.ok(&with_clients(script))
}

/// A connection that `ssh -S master` shares.
fn master(host: &Host) -> Background {
    let master = host.start(&with_clients("exec ssh -MNS master b.box"));
    host.until("test -S master");
    master
}

#[test]
fn a_command_gets_its_input_and_returns_both_outputs_and_its_status() {
    let host = configured(Host::unprivileged_with_box());
    let ran = host.fails(&with_clients("echo in | ssh b.box 'cat; pwd; echo after >&2; exit 7'"), 7, "");
    assert_eq!((&*ran.stdout, &*ran.stderr), ("in\n/workspace", "after"));
    assert_eq!(ok(&host, "echo 'echo $((6 * 7))' | ssh -T b.box"), "42");
    host.fails(&with_clients("ssh -v b.box 'kill -TERM $$'"), 255, "rtype exit-signal");
    host.fails(&with_clients("ssh -s b.box boxlink"), 255, "subsystem request failed");
    host.fails(&with_clients("ssh other.box true"), 255, "there is no box named \"other\"");
}

#[test]
fn bulk_passes_both_ways_at_once_across_key_changes() {
    let host = configured(Host::with_box());
    ok(&host, "head -c 30M /dev/urandom >big; ssh -o RekeyLimit=4M b.box cat <big | cmp - big");
}

#[test]
fn variables_are_the_boxs_and_the_clients_except_the_agent_and_path() {
    let host = configured(Host::default());
    host.ok("boxlink up b --workspace none -e OWN=box");
    let show = "'echo $OWN $SENT $PATH $SSH_AUTH_SOCK'";
    assert_eq!(
        ok(&host, &format!("ssh -o 'SetEnv SENT=client PATH=/no SSH_AUTH_SOCK=/no' b.box {show}")),
        host.ok(&format!("X -e SENT=client b sh -c {show}"))
    );
}

#[test]
fn a_terminal_has_its_size_follows_changes_and_interrupts() {
    let host = configured(Host::with_box());
    let mut terminal = Terminal::start(&host, &with_clients("exec ssh b.box"));
    terminal.send("stty size\n");
    terminal.expect("33 101");
    terminal.resize(40, 120);
    terminal.send("until stty size | grep ^40; do sleep 0.02; done; sleep 999\n");
    terminal.expect(" 120");
    host.until("X b pgrep -f 'sleep 999'");
    terminal.send("\x03");
    host.until("! X b pgrep -f 'sleep 999'");
    terminal.send("exit 3\n");
    assert_eq!(terminal.process.wait(), Some(3));
}

#[test]
fn a_commands_tree_ends_with_its_channel_or_its_connection() {
    let host = configured(Host::with_box());
    let _master = master(&host);
    for options in ["-S master -tt", ""] {
        let client =
            host.start(&with_clients(&format!("exec ssh {options} b.box 'setsid sleep 999 & wait'")));
        host.until("X b pgrep -x sleep");
        drop(client);
        host.until("! X b pgrep -x sleep");
    }
    ok(&host, "ssh -S master -O check b.box");
}

#[test]
fn stalled_channels_hold_up_no_other_and_take_bounded_input() {
    let host = configured(Host::with_box());
    let _master = master(&host);
    host.ok("truncate -s 1G zeros; mkfifo unread");
    let deaf =
        host.start(&with_clients("exec ssh -S master b.box 'head -c 40M /dev/zero; sleep 999' <zeros >out"));
    let _unread = host.start(&with_clients("exec ssh -S master b.box yes 1<>unread"));
    host.until("X b pgrep -x sleep && X b pgrep -x yes");
    assert_eq!(ok(&host, "head -c 20M zeros | ssh -S master b.box cat | wc -c"), (20 << 20).to_string());
    let taken = host.ok(&format!("awk '/^pos/ {{ print $2 }}' /proc/{}/fdinfo/0", deaf.0.id()));
    assert!(taken.parse::<u64>().unwrap() < 10 << 20, "{taken}");
    let written = host.ok("X b sh -c 'grep ^wchar /proc/$(pgrep -x yes)/io' | cut -d' ' -f2");
    assert!(written.parse::<u64>().unwrap() < 10 << 20, "{written}");
}

#[test]
fn a_root_guest_honours_a_user_that_it_has() {
    let host = configured(Host::default());
    let _guest = Guest::adopted(&host, "b");
    let who = "for at in '' dev@ stranger@; do ssh ${at}b.box 'echo $(id -un) $0'; done";
    assert_eq!(ok(&host, who), "root /bin/bash\ndev /bin/sh\nroot /bin/bash");
    assert_eq!(ok(&host, "touch f; scp f dev@b.box:; X b stat -c %U f"), "dev");
    host.fails(&with_clients("scp f dev@b.box:/etc/f"), 1, "Permission denied");
}

#[test]
fn scp_keeps_a_trees_content_names_modes_and_times() {
    let host = configured(Host::with_box());
    ok(
        &host,
        r"mkdir -p tree/{empty,many}; head -c 3000001 /dev/urandom >tree/big; touch tree/many/{1..600} tree/$'caf\xe9 x'
        chmod 751 tree/big; find tree -exec touch -d 2001-02-03 {} +
        scp -rp tree b.box:copy; scp -rp b.box:copy back; diff -r tree back
        list() { (cd $1; find . -printf '%p %m %T@\n' | sort); }; cmp <(list tree) <(list back)
        scp tree/big 'b.box:~box/big'; X b sh -c 'cat ~/big' | cmp - tree/big",
    );
}

#[test]
fn sftp_manages_files_in_a_root_with_nothing_else_in_it() {
    let host = configured(Host::default());
    let _guest = Guest::start(&host, "b", "--as-pid-1 GUEST").connect(&host, "b");
    let batch = "mkdir d\ncd d\nput -f old a\nput old b\nreput new a\nrename a b\nln -s b soft\nln b hard\n\
                 chmod 640 b\nget soft got\ndf\nls -l\nrm soft\nrm hard\nrm b\nrmdir /d\n";
    fs::write(host.path("batch"), batch).unwrap();
    let shown = ok(&host, "printf 12 >old; printf 1234 >new; sftp -vvvb batch b.box 2>&1; cmp got new");
    for expected in ["-rw-r-----   2 0 ", "lrwxrwxrwx", "%Capacity", "261120"] {
        assert!(shown.contains(expected), "{expected}: {shown}");
    }
    host.fails(&with_clients("echo 'get /d/b' | sftp -b - b.box"), 1, "not found");
    host.fails(&with_clients("ssh b.box true"), 127, "/bin/sh: no such program");
}

#[test]
fn sftp_refuses_malformed_packets() {
    let host = configured(Host::with_box());
    let send =
        |bytes: &str| with_clients(&format!("printf '{bytes}' | ssh -s b.box sftp | od -An -tu1 -N13"));
    let reply = host.ok(&send(r"\0\0\0\x09\x11\0\0\0\x07\xff\xff\xff\xff"));
    assert_eq!(reply.split_whitespace().skip(4).collect::<Vec<_>>().join(" "), "101 0 0 0 7 0 0 0 5");
    host.fails(&send(r"\xff\xff\xff\xff"), 125, "longer than");
}

#[test]
fn rsync_and_git_work() {
    let host = configured(Host::with_box());
    let fetched = ok(
        &host,
        "mkdir tree; seq 99999 >tree/f; rsync -a tree/ b.box:repo; rsync -a b.box:repo/ back; diff -r tree back
         ssh b.box 'cd repo; git init -q; git add f; git -c user.name=a -c user.email=a@b commit -qm made'
         git init -q; git fetch -q b.box:repo; git log --format=%s FETCH_HEAD",
    );
    assert_eq!(fetched, "made");
}

#[test]
fn tunnels_reach_the_boxs_ports_and_sockets_and_half_close() {
    let host = configured(Host::with_box());
    host.ok("X -d b socat -t 30 TCP-LISTEN:8000,fork,reuseaddr 'EXEC:wc -c'
             X -d b socat -t 30 UNIX-LISTEN:/tmp/s,fork 'EXEC:wc -c'
             retry X b socat -u /dev/null TCP:127.0.0.1:8000; retry X b test -S /tmp/s");
    let _client =
        host.start(&with_clients("exec ssh -NL $PWD/port:localhost:8000 -L $PWD/socket:/tmp/s b.box"));
    host.until("test -S port -a -S socket");
    for client in ["socat -t 30 - UNIX:port", "socat -t 30 - UNIX:socket", "ssh -W b:8000 b.box"] {
        assert_eq!(ok(&host, &format!("head -c 9000000 /dev/zero | {client}")), "9000000");
    }
    host.fails(&with_clients("ssh -vW 127.0.0.1:1 b.box"), 255, "Connection refused");
}

#[test]
fn looking_up_a_name_loads_no_module_of_the_image() {
    let host = configured(Host::default());
    let guest = Guest::start(&host, "b", "SYSTEM --unshare-net --as-pid-1 GUEST").connect(&host, "b");
    fs::write(guest.folder.join("etc/nsswitch.conf"), "hosts: compat myhostname systemd hesiod\n").unwrap();
    fs::write(guest.folder.join("etc/hosts"), "127.0.0.1 listed\n").unwrap();
    host.fails(&with_clients("ssh -vW listed:1 b.box"), 255, "Connection refused");
    host.fails(&with_clients("ssh -vW unlisted.invalid:1 b.box"), 255, "failed to lookup");
    assert_eq!(ok(&host, "ssh b.box echo alive"), "alive");
}

#[test]
fn the_server_refuses_agent_x11_and_remote_forwarding() {
    let host = configured(Host::with_box());
    let _agent = host.ssh_agent(&["secret"]);
    let ask = "DISPLAY=:99 ssh -vAY -o XAuthLocation=/none -o IdentityAgent=$PWD/agent.sock b.box 'ssh-add -l; echo \"[$DISPLAY]\"'";
    let ran = host.fails(&with_clients(ask), 0, "X11 forwarding request failed");
    assert!(!ran.stdout.contains("secret") && ran.stdout.ends_with("[]"), "{ran:?}");
    host.fails(
        &with_clients("ssh -o ExitOnForwardFailure=yes -R 9000:/none b.box true"),
        255,
        "forwarding failed",
    );
}

#[test]
fn the_users_later_settings_hand_a_box_nothing_and_still_apply_elsewhere() {
    let host = Host::with_box();
    host.ok("mkdir ~/.ssh; printf '%s\n' 'ForwardAgent yes' 'Host *' 'ForwardX11 yes' 'ControlMaster auto' \
        'ControlPath /tmp/shared' 'GSSAPIDelegateCredentials yes' 'SetEnv TOKEN=secret' 'User me' \
        'IdentityAgent /agent' 'PubkeyAuthentication yes' \"UserKnownHostsFile $PWD/known\" >~/.ssh/config");
    let host = configured(host);
    let (ours, theirs) = (ok(&host, "ssh -G b.box"), ok(&host, "ssh -G elsewhere"));
    let settings = "forwardagent yes,forwardx11 yes,controlmaster auto,controlpath /tmp/shared,user me,\
        gssapidelegatecredentials yes,setenv TOKEN=secret,identityagent /agent,pubkeyauthentication true";
    for setting in settings.split(',') {
        assert!(theirs.contains(setting) && !ours.contains(setting), "{setting}");
    }
    ok(&host, "ssh b.box true; test ! -e known");
    host.ok("echo 'RemoteForward 1 /socket' >>~/.ssh/config");
    host.fails("boxlink ssh-config --install", 0, "`remoteforward 1 /socket` applies to boxes too");
}

#[test]
fn installing_twice_adds_one_line_and_keeps_the_rest() {
    let host = Host::default();
    host.ok(r"mkdir ~/.ssh; printf '\xef\xbb\xbfHost a\r\n# \xff' >real; chmod 640 real; ln -s $PWD/real ~/.ssh/config
        boxlink ssh-config --install; boxlink ssh-config --install
        test -L ~/.ssh/config; test $(stat -c %a real) = 640; boxlink ssh-config | cmp - ../boxlink/ssh_config");
    let include = format!("Include \"{}/boxlink/ssh_config\"\r\n", host.root().display());
    assert_eq!(fs::read(host.path("real")).unwrap(), [include.as_bytes(), b"Host a\r\n# \xff"].concat());
}

#[test]
fn installing_into_a_config_that_ssh_rejects_fails_with_its_reason() {
    let install = "mkdir ~/.ssh; echo 'Hots a' >~/.ssh/config; boxlink ssh-config --install";
    Host::default().fails(install, 125, "line 2: Bad configuration option: hots");
}

#[test]
fn the_config_works_from_odd_paths_with_no_environment() {
    let host = Host::with_box();
    let odd = host.path(r#"a b'c"%d=${e}[f]*\ #\"#);
    fs::create_dir(&odd).unwrap();
    fs::copy(binaries().join("boxlink"), odd.join("boxlink")).unwrap();
    std::os::unix::fs::symlink(host.root().join("boxlink"), odd.join("home")).unwrap();
    host.ok(r#"odd=$(printf %s "$PWD"/a*); BOXLINK_HOME=$odd/home "$odd/boxlink" ssh-config --install"#);
    assert_eq!(host.ok("env -i HOME=$HOME /usr/bin/ssh -F ~/.ssh/config b.box echo in"), "in");
}

#[test]
fn a_name_with_capitals_is_found_in_any_case_unless_that_is_ambiguous() {
    let host = configured(Host::default());
    host.ok("boxlink up Big --workspace none -e WHICH=first");
    assert_eq!(ok(&host, "ssh big.box 'echo $WHICH'"), "first");
    host.ok("boxlink up big --workspace none -e WHICH=second");
    assert_eq!(ok(&host, "for name in Big big; do ssh $name.box 'echo $WHICH'; done"), "first\nsecond");
}

#[test]
fn a_command_whose_reader_has_left_gets_sigpipe() {
    let host = configured(Host::with_box());
    assert_eq!(ok(&host, "{ ssh b.box 'yes; echo $? >status' || :; } | head -1; X b cat status"), "y\n141");
}
