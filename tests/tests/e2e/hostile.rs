//! A box that tries to use up the daemon, to outlast its commands, or to get out.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use boxlink_protocol::frame::Lane;
use boxlink_protocol::message::{Failure, HostRequest};
use boxlink_protocol::os::OsBytes;
use boxlink_protocol::sync::{Listed, Operation, Request, Seen};
use boxlink_protocol::tree::Report;
use boxlink_protocol::tree::record::{Meta, Record, Writer};
use boxlink_tests::forge::Forge;
use boxlink_tests::{Attack, FakeGuest, Host, MIB, SmallDisk, eventually, free_port, process_figure};
use tokio::runtime::Handle;

use crate::workspace::project;

fn peak(host: &Host) -> f64 {
    process_figure(&host.daemon(), "status", "VmHWM") / MIB
}

#[test]
fn no_attack_ends_the_daemon_swells_it_floods_the_log_or_keeps_another_box_from_working() {
    for attack in Attack::ALL {
        let host = Host::with_box();
        let (daemon, before) = (host.daemon(), peak(&host));
        let (_guest, blows) = attack.mount(&host, "evil");
        let enough = match attack {
            Attack::Requests | Attack::Deaf | Attack::Streams => 2000,
            Attack::Hoarding | Attack::Restarts => 256,
            _ => 3,
        };
        eventually(&format!("{attack:?} has landed"), || {
            assert_eq!(host.ok("X b echo fine"), "fine");
            blows.load(Relaxed) >= enough
        });
        host.ok("head -c 8M /dev/urandom >file; boxlink cp file b:; X b cat file | cmp - file");
        assert_eq!(host.daemon(), daemon, "{attack:?}");
        assert!(peak(&host) - before < 256.0, "{attack:?}: {} MiB", peak(&host));
        assert!(host.ok("wc -l <../boxlink/state/log.jsonl").parse::<u32>().unwrap() < 220, "{attack:?}");
        host.ok("boxlink rm -f evil; [ ! -s ../boxlink/state/daemon.log ]");
    }
}

#[test]
fn a_box_that_never_answers_holds_nothing_once_its_caller_has_left_and_can_still_be_removed() {
    let host = project();
    let _guest =
        FakeGuest::listen_to_requests(&host, "b", |_, stream, _| Handle::current().block_on(stream.closed()));
    host.ok("boxlink connect b unix:b.sock --workspace none");
    let descriptors = format!("$(ls /proc/{}/fd | wc -l)", host.daemon());
    let before = host.ok(&format!("echo {descriptors}"));
    host.ok("for call in 'ps b' 'kill b 1' 'exec b true' 'exec -d b true' 'forward --reverse b 1:1' 'cp b:x .'; do
        { timeout -sKILL 0.5 boxlink $call || [ $? = 137 ]; } & done; for job in $(jobs -p); do wait $job; done");
    host.until(&format!("[ {descriptors} -le {before} ]"));

    host.ok("boxlink rm b");
    let mut stuck = host.start("cd p; exec boxlink connect b unix:../b.sock");
    host.until("boxlink ls | grep running");
    host.ok("boxlink rm -f b; [ ! -e ../boxlink/state/boxes/b ]");
    assert_eq!(stuck.wait(), Some(125));
}

/// A box whose every tree is a folder `it`, with `more` written into it for as long as the host reads.
fn endless(host: &Host, more: fn(&mut Writer, u32) -> Option<()>) -> FakeGuest {
    FakeGuest::adopted(host, "b", move |_, stream, _| {
        let mut writer = Writer::new(stream.sender(Lane::Data), Arc::default());
        let _ = writer.record(&Record::Start { several: false, total: None });
        let _ = writer.record(&Record::Enter { name: "it".into(), meta: None });
        (0..).try_for_each(|round| more(&mut writer, round));
    })
}

fn file(name: &str, linked: bool) -> Record {
    Record::File { name: name.into(), meta: Meta::default(), linked }
}

#[test]
fn a_tree_that_never_ends_stops_short_of_the_end_of_the_disk() {
    let disk = SmallDisk::new(400);
    let host = Host::in_folder(disk.path());
    let _guest = endless(&host, |writer, round| {
        writer.record(&file(&round.to_string(), false)).ok()?;
        writer.bytes(&[1; 1 << 20]).and_then(|()| writer.record(&Record::Done)).ok()
    });
    let has_room = "[ $(df -m --output=avail . | tail -1) -ge 10 ]";
    host.fails("boxlink cp b:it .", 1, "the disk is nearly full");
    host.ok(&format!("{has_room}; rm -r it"));
    host.fails("boxlink cp b:it - >it.tar", 125, "the disk is nearly full");
    host.ok(&format!("{has_room}; ! tar tf it.tar >/dev/null"));
}

#[test]
fn neither_holes_nor_a_download_get_round_the_room_that_is_left() {
    let disk = SmallDisk::new(400);
    let host = Host::in_folder(disk.path());
    let has_room = "[ $(df -m --output=avail . | tail -1) -ge 10 ]";
    let _guest = endless(&host, |writer, round| {
        (round > 0).then_some(()).or_else(|| writer.record(&file("sieve", false)).ok())?;
        writer.bytes(&[1]).and_then(|()| writer.record(&Record::Hole(4095))).ok()
    });
    host.fails("boxlink cp b:it .", 1, "the disk is nearly full");

    host.ok(
        "git init -q p; cd p; git -c user.name=T -c user.email=t@example.test commit -qm one --allow-empty
        boxlink up real; X real truncate -s 1G /tmp/sparse",
    );
    host.fails("boxlink cp real:/tmp/sparse - >it.tar", 1, "the disk is nearly full");
    host.ok(&format!(
        "{has_room}; rm it.tar; X real sh -c 'for n in $(seq 500); do truncate -s 1M f$n; done'"
    ));
    host.fails("cd p; boxlink download real -y", 1, "the disk is nearly full");
    host.ok(has_room);
}

#[test]
fn a_tree_cannot_make_the_host_remember_without_end() {
    let links: fn(&mut Writer, u32) -> _ = |writer, _| {
        writer.record(&file(&"x".repeat(1000), true)).and_then(|()| writer.record(&Record::Abandon)).ok()
    };
    let depth = |writer: &mut Writer, _| {
        writer.record(&Record::Enter { name: (&"x".repeat(1000)).into(), meta: None }).ok()
    };
    for (more, to, refusal) in [
        (links, ".", "hard links"),
        (links, "- >/dev/null", "too many links"),
        (depth, "- >/dev/null", "a path of more"),
    ] {
        let host = Host::default();
        let _guest = endless(&host, more);
        host.fails(&format!("boxlink cp b:it {to}"), 125, refusal);
        assert!(peak(&host) < 256.0, "{} MiB", peak(&host));
    }
}

#[test]
fn a_list_of_the_deepest_paths_is_refused_in_little_memory() {
    let host = project();
    let _guest = FakeGuest::listen_to_requests(&host, "b", |request, stream, mut control| {
        Handle::current()
            .block_on(async {
                match request {
                    HostRequest::Workspace(_) => control.reply(OsBytes::from("/workspace")).await,
                    HostRequest::ReceiveTree(_) => {
                        tokio::io::copy(&mut stream.receiver(Lane::Data), &mut tokio::io::sink())
                            .await
                            .unwrap();
                        control.reply(Report::default()).await
                    }
                    HostRequest::Sync(Request { operation: Operation::Inspect, .. }) => {
                        let paths: Vec<OsBytes> = control.receive_list().await?.unwrap();
                        control.send_list(vec![Seen::Absent; paths.len()]).await
                    }
                    HostRequest::Sync(_) => {
                        let path = |number| (&format!("{number}{}", "/a".repeat(2040))).into();
                        let listed = |number| Listed { path: path(number), signature: None, tracked: true };
                        control.send_list((0..500).map(listed).collect()).await
                    }
                    _ => control.send(&Err::<(), _>(Failure::NotFound("git".into()))).await,
                }
            })
            .unwrap_or_default();
    });
    host.ok("cd p; boxlink connect b unix:../b.sock");
    assert_eq!(host.run("boxlink download b --dry-run | grep -c 'nest too deep'").stdout, "500");
    assert!(peak(&host) < 128.0, "{} MiB", peak(&host));
}

#[test]
fn requests_that_must_be_read_whole_share_one_allowance() {
    let forge = Forge::with_box("--github read");
    let post = |body| {
        format!(
            "curl -sS --http1.1 --data-binary @{body} https://github.test/team/app.git/info/lfs/objects/batch"
        )
    };
    let inside = format!(
        r#"{{ echo [; yes '{{"":0}},' | head -500000; echo 0]; }} >nodes; head -c 4000000 /dev/zero >bytes
        {}; for _ in $(seq 40); do {} --limit-rate 4M & done; wait"#,
        post("nodes"),
        post("bytes")
    );
    std::fs::write(forge.path("inside"), inside).unwrap();
    let answers = forge.run("X -i -w /tmp b sh <inside").stdout;
    assert!(answers.matches("too much waiting to be judged").count() > 1, "{answers}");
    assert!(peak(&forge) < 160.0, "{} MiB", peak(&forge));
    forge.ok("X b git ls-remote origin; X b gh api user");
}

#[test]
fn commits_take_no_more_of_the_hosts_disk_than_their_limit_however_they_come() {
    let host = project();
    host.ok("boxlink config set git.land_limit 2; cd p; boxlink up b");
    let commit = "X b sh -c 'head -c 700K /dev/urandom >big; git add big; git commit -qm big'; git -C p fetch -q boxlink-b";
    host.ok(&format!("{commit}; {commit}"));
    (0..3).for_each(|_| _ = host.fails(commit, 128, "git.land_limit"));
    host.until("[ $(du -ks ../boxlink/state/boxes/b/mirror.git/objects | cut -f1) -lt 2048 ]");
    host.ok("[ $(du -ks p/.git/objects | cut -f1) -lt 2200 ]; boxlink config set git.land_limit 9; git -C p fetch -q boxlink-b");
}

#[test]
fn the_host_never_runs_git_in_a_repository_that_a_box_could_have_written() {
    let host = project();
    host.ok("cd p; mkdir mine; boxlink up b; X b sh -c 'mkdir -p theirs mine /tmp/theirs /tmp/mine; touch theirs/new
        echo gitdir: /nowhere | tee /tmp/theirs/.git >/tmp/mine/.git'; boxlink cp b:/tmp/theirs .; mv theirs/.git{.from-box,}");
    assert!(host.ok("boxlink download b -y").contains("in another repository"));
    host.fails("cd p; boxlink cp b:/tmp/mine .", 1, "nor make one of a folder of yours");
    host.fails("cd p; boxlink cp b:/tmp/mine/. mine", 1, "nor make one of a folder of yours");
    host.ok("[ ! -e p/mine/.git ] && [ ! -e p/theirs/new ]");
}

#[test]
fn from_a_local_box_the_hosts_home_daemon_agent_environment_and_loopback_are_out_of_reach() {
    let (host, port) = (Host::default(), free_port());
    let _agent = host.ssh_agent(&["key"]);
    let _servers = [format!("tcp-listen:{port},bind=127.0.0.1"), format!("abstract-listen:boxlink-{port}")]
        .map(|at| host.start(&format!("exec socat {at},fork system:'echo reached'")));
    host.ok(
        "echo reached >~/secret; MARK=reached SSH_AUTH_SOCK=$PWD/agent.sock boxlink up b --workspace none",
    );
    let (root, daemon) = (host.root().display(), host.daemon());
    let attempts = [
        format!("grep reached {root}/home/secret"),
        format!("socat -u /dev/null unix:{root}/boxlink/state/daemon.sock"),
        format!("SSH_AUTH_SOCK={root}/work/agent.sock ssh-add -l"),
        format!("grep -a MARK=reached /proc/{daemon}/environ /proc/self/environ"),
        format!("socat -u tcp:127.0.0.1:{port} - | grep reached"),
        format!("socat -u abstract:boxlink-{port} - | grep reached"),
    ];
    for attempt in attempts {
        host.until(&attempt);
        host.ok(&format!("! MARK=reached boxlink exec b sh -c '{attempt}'"));
    }
    host.fails("X b ssh-add -l >&2", 1, "no identities");
    host.fails(&format!("X b curl -fsS --noproxy '' http://127.0.0.1:{port}"), 22, "403");
}

#[test]
fn a_box_that_root_made_cannot_leave_a_setuid_program_on_a_writable_mount() {
    let host = Host::default();
    host.ok("mkdir shared; boxlink up b --workspace none --mount shared:rw; X -w $PWD/shared b sh -c 'cp -aL /bin/sh .; chmod 750 sh'");
    let create = r#"python3 -c "import os; os.open(\"new\", os.O_CREAT, 0o4755)""#;
    for attempt in ["chmod u+s sh", "chmod g+s sh", create] {
        host.fails(&format!("X -w $PWD/shared b sh -c '{attempt}'"), 1, "not implemented");
    }
    assert_eq!(host.ok("find shared -type f -printf '%f %m'"), "sh 750");
}

#[test]
fn a_wildcard_does_not_lead_to_the_hosts_own_public_address() {
    let forge = Forge::with_box("--allow '*:7000'");
    forge.ok("ip address add 203.0.113.1 dev lo");
    let fetch = "X b curl -sS http://203.0.113.1:7000";
    assert!(forge.ok(fetch).contains("is on the host"));
    forge.ok("ip address del 203.0.113.1/32 dev lo");
    assert!(forge.ok(fetch).contains("cannot reach"));
}

#[test]
fn what_the_log_cannot_record_is_refused() {
    let disk = SmallDisk::new(64);
    let host = Host::in_folder(disk.path());
    let _agent = host.ssh_agent(&["key"]);
    host.ok("SSH_AUTH_SOCK=$PWD/agent.sock boxlink up b --ssh-agent sign; boxlink cp key.pub b:");
    let (sign, log) = ("X b ssh-keygen -qY sign -n git -f key.pub", "../boxlink/state/log.jsonl");
    host.ok(&format!("{sign}; truncate -s 1M {log}"));
    disk.fill(0);
    assert!(host.run(sign).stderr.contains("agent refused"));
    disk.make_room();
    host.ok(&format!("{sign}; tail -n 1 {log} | grep -a ssh.sign"));
}
