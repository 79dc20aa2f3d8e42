//! Each operation, under a kill at a random moment, on a full disk, and short of descriptors.
//!
//! Whatever happens, success means that the work was done, and trying again works. `FAULT_ROUNDS` asks for more.

use std::time::Instant;

use boxlink_tests::{Background, Host, SmallDisk};

/// A project of some files, and the functions that the operations' scripts use.
const PROJECT: &str = "git config --global user.name T; git config --global user.email t@example.test
    git init -qb main p; cd p; seq 3000 | split -l 20 -a3; seq 200000 >large; git add .; git commit -qm one";

const SUM: &str = "sum() { \"$@\" sh -ec 'cksum $(ls -A | grep -vx .git)'; }; ";

/// Scripts, which run in the project.
struct Operation {
    prepare: &'static str,
    /// The arguments of `boxlink`.
    action: &'static str,
    done: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Process {
    Client,
    Daemon,
    Guest,
}

struct Trial<'a> {
    host: Host,
    operation: &'a Operation,
}

impl Trial<'_> {
    fn in_project(script: &str) -> String {
        format!("{SUM}set -o pipefail; cd p; {script}")
    }

    fn action(&self) -> String {
        Self::in_project(&format!("exec boxlink {}", self.operation.action))
    }

    fn prepare(&self) {
        self.host.ok(&Self::in_project(&format!("boxlink daemon start; {}", self.operation.prepare)));
    }

    /// The guest's two processes, if the box runs.
    fn guests(&self) -> String {
        let init = r#"init=$(grep -oP '"child-pid": \K\d+' ../boxlink/state/boxes/b/sandbox.json)"#;
        self.host
            .run(&format!("{init}; grep -q boxlink-guest /proc/$init/cmdline; echo $init $(pgrep -P $init)"))
            .stdout
    }

    fn judge(&self, succeeded: bool, fault: impl std::fmt::Debug) {
        let (host, done) = (&self.host, Self::in_project(self.operation.done));
        println!("{fault:?}: succeeded is {succeeded}");
        // What the daemon had begun for a client that is gone may still be under way.
        if !succeeded {
            host.until(&format!("({done}) || ({})", self.action()));
        }
        host.ok(&done);
        assert_eq!(host.ok("boxlink ls >/dev/null; boxlink config list >/dev/null; boxlink log >/dev/null; boxlink approvals grants >/dev/null
            grep -v 'No space left\\|Too many open' ../boxlink/state/daemon.log || :"), "");
        host.until("! find .. -name '.boxlink-*' -o -name '.tmp*' -o -name 'tmp_*' -o -name '*.lock' ! -name daemon.lock | grep .");
    }

    fn kill(&self, victim: Process, random: &mut fastrand::Rng, takes: std::time::Duration) {
        self.prepare();
        let (daemon, guests) = (self.host.daemon(), self.guests());
        let mut client = self.host.start(&format!("{} >/dev/null 2>&1", self.action()));
        let delay = takes.mul_f64(random.f64());
        std::thread::sleep(delay);
        let victims = match victim {
            Process::Client => client.0.id().to_string(),
            Process::Daemon => daemon.to_string(),
            Process::Guest if guests.is_empty() => self.guests(),
            Process::Guest => guests,
        };
        for pid in victims.split_whitespace() {
            let _ = nix::sys::signal::kill(
                nix::unistd::Pid::from_raw(pid.parse().unwrap()),
                nix::sys::signal::SIGKILL,
            );
        }
        let succeeded = client.wait() == Some(0);
        // A call that overlaps the death fails, and that is not the call on trial.
        self.host.until("boxlink ls; ! boxlink ls | grep -q '^b ' || X b true");
        self.judge(succeeded, (victim, delay));
    }

    fn fill(&self, disk: &SmallDisk, free_blocks: u64) {
        self.prepare();
        disk.fill(free_blocks);
        let ran = self.host.run(&self.action());
        disk.make_room();
        self.judge(ran.code == Some(0), (free_blocks, ran.stderr));
    }

    fn starve(&self, process: Process, spare: u32) {
        self.prepare();
        let pid = if process == Process::Daemon { self.host.daemon().to_string() } else { self.guests() };
        let Some(pid) = pid.split(' ').next_back().filter(|pid| !pid.is_empty()) else { return };
        let limit = |limit: &str| self.host.run(&format!("prlimit --pid {pid} --nofile={limit}:")).code;
        assert_eq!(limit(&format!("$(($(ls /proc/{pid}/fd | wc -l) + {spare}))")), Some(0));
        let ran = self.host.run(&self.action());
        limit("1024");
        self.judge(ran.code == Some(0), (process, spare, ran.stderr));
    }
}

fn withstands(operation: &Operation) {
    let rounds = std::env::var("FAULT_ROUNDS").map_or(2, |rounds| rounds.parse().unwrap());
    // What each round commits stays.
    let disk = SmallDisk::new(64 + 2 * rounds);
    let trial = Trial { host: Host::in_folder(disk.path()), operation };
    trial.host.ok(PROJECT);
    trial.prepare();
    let start = Instant::now();
    trial.host.ok(&trial.action());
    let (takes, mut random) = (start.elapsed(), fastrand::Rng::with_seed(1));
    trial.judge(true, "no fault");
    for _ in 0..rounds {
        for victim in [Process::Client, Process::Daemon, Process::Guest] {
            trial.kill(victim, &mut random, takes);
        }
        trial.fill(&disk, (1 << random.u8(..11)) - 1);
        trial.starve(Process::Daemon, random.u32(1..16));
        trial.starve(Process::Guest, random.u32(..8));
    }
    let root = trial.host.root().display();
    trial.host.ok("boxlink rm -f b; boxlink daemon stop; [ -z \"$(git -C p remote)\" ]");
    trial
        .host
        .until(&format!("! grep -sl '{root}/[b]oxlink/state' /proc/[0-9]*/cmdline /proc/[0-9]*/mountinfo"));
    assert_eq!(trial.host.ok("find .. -type s; ls -A ../boxlink/state/boxes"), "");
}

const SAME: &str = "diff <(sum X b || echo failed) <(sum env)";

#[test]
fn making_a_box() {
    withstands(&Operation {
        prepare: "boxlink rm -f b",
        action: "up b --ssh-agent sign",
        done: "boxlink ls | grep -q sign && X b git diff --quiet HEAD && git fetch -q boxlink-b && diff <(sum X b) <(sum env)",
    });
}

#[test]
fn removing_a_box() {
    withstands(&Operation {
        prepare: "boxlink up b --ssh-agent sign",
        action: "rm -f b",
        done: "[ -z \"$(git remote; ls ../../boxlink/state/boxes; grep sign ../../boxlink/config.toml)\" ]",
    });
}

#[test]
fn running_a_command() {
    withstands(&Operation {
        prepare: "boxlink up b; X b rm -f copy",
        action: "exec -i b sh -c 'cat >copy' <large",
        done: "X b cmp copy large",
    });
}

#[test]
fn copying_in() {
    withstands(&Operation {
        prepare: "boxlink up b; X b sh -c 'rm x* large'",
        action: "cp x* large b:",
        done: SAME,
    });
}

#[test]
fn copying_out() {
    withstands(&Operation {
        prepare: "boxlink up b; rm x* large",
        action: "cp 'b:x*' b:large .",
        done: SAME,
    });
}

#[test]
fn downloading() {
    withstands(&Operation {
        prepare: "boxlink up b; X b sh -c 'sed -i \"1s/$/./\" x* large; rm $(ls x* | head -2); echo new >xz$(date +%s%N)'",
        action: "download b -y",
        done: SAME,
    });
}

#[test]
fn uploading() {
    withstands(&Operation {
        prepare: "boxlink up b; sed -i '1s/$/./' x* large; rm $(ls x* | head -2); echo new >xz$(date +%s%N)",
        action: "upload b -y",
        done: SAME,
    });
}

#[test]
fn undoing_a_download() {
    withstands(&Operation {
        prepare: "boxlink up b; X b sh -c 'sed -i \"1s/$/./\" x* large'; boxlink download b -y",
        action: "download b --undo",
        done: "git diff --quiet",
    });
}

#[test]
fn landing_commits() {
    withstands(&Operation {
        prepare: "boxlink up b; X b sh -c 'head -c 64K /dev/urandom >new; git add new; git commit -qm new'",
        action: "git land b",
        done: "git fsck --no-dangling && [ $(git rev-parse boxlink/b) = $(X b git rev-parse HEAD) ]",
    });
}

#[test]
fn a_tar_stream_that_stops_between_two_files_is_not_taken_for_whole() {
    let host = Host::with_box();
    host.ok("echo one >one; echo two >two; tar cf both.tar one two");
    host.fails("head -c 1024 both.tar | boxlink cp - b:", 1, "before its end marker");
}

/// Kills the daemon when it next renames a file, of those that strace's options in `filter` select.
fn kill_at_rename(host: &Host, filter: &str) -> Background {
    let tracer = host.start(&format!(
        "exec strace -fp {} -o /dev/null {filter} -e inject=rename,renameat,renameat2:signal=KILL 2>traced",
        host.daemon()
    ));
    host.until("grep attached traced");
    tracer
}

#[test]
fn a_name_that_a_killed_copy_left_behind_goes_when_the_file_is_next_replaced() {
    let host = Host::with_box();
    host.ok("mkdir d; echo old >d/file; X b sh -c 'echo new >file'");
    let _tracer = kill_at_rename(&host, "-e trace=renameat,renameat2");
    host.fails("boxlink cp b:file d", 125, "outcome unknown");
    host.ok("grep old d/file; ls d/.boxlink-*");
    host.until("boxlink cp b:file d; [ $(ls -A d) = file ]");
}

#[test]
fn what_a_download_wrote_before_it_was_cut_short_is_no_conflict_later() {
    let host = Host::default();
    host.ok(&format!("{PROJECT}; boxlink up b; X b sh -c 'echo one | tee large xaaa'"));
    // The daemon dies between the two files.
    let _tracer = kill_at_rename(&host, "-P xaaa");
    host.fails("cd p; boxlink download b -y", 125, "outcome unknown");
    host.until("grep -x one p/large && X b sh -c 'echo two >large'");
    assert_eq!(host.ok("cd p; boxlink download b -y >/dev/null; cat large*"), "two");
}

#[test]
fn an_undo_that_was_cut_short_leaves_no_conflict_and_nothing_taken_for_downloaded() {
    let host = Host::default();
    host.ok(&format!("{PROJECT}; boxlink up b; X b sh -c 'echo one | tee large xaaa xaab'"));
    host.ok("cd p; boxlink download b -y");
    // Whichever way round the undo goes, one file is restored by then, and one is not.
    let _tracer = kill_at_rename(&host, "-P xaaa");
    host.fails("cd p; boxlink download b --undo", 125, "outcome unknown");
    assert_eq!(host.ok("cd p; git diff --name-only -- large xaab | wc -l"), "1");
    host.until("X b true");
    host.fails("boxlink rm b", 125, "the host lacks its changes");
    host.ok("X b sh -c 'echo two | tee large xaab'");
    assert_eq!(host.ok("cd p; boxlink download b -y >/dev/null; cat large* xaaa* xaab*"), "two\none\ntwo");
}

#[test]
fn commits_that_had_not_landed_when_the_box_died_are_not_passed_over() {
    let host = Host::default();
    host.ok(&format!("{PROJECT}; boxlink up b"));
    let project = host.ok("find ../boxlink/state/boxes/b/files -name large -printf %h");
    host.ok("boxlink down b");
    let commit = host.ok(&format!("cd {project}; git commit -q --allow-empty -m last; git rev-parse HEAD"));
    host.ok("cd p; git fetch -q boxlink-b; boxlink ls | grep stopped");
    assert_eq!(host.ok("cd p; boxlink git land b >/dev/null; git rev-parse boxlink/b"), commit);
}

#[test]
fn a_box_removed_on_a_full_disk_leaves_no_remote() {
    let disk = SmallDisk::new(64);
    let host = Host::in_folder(disk.path());
    host.ok(&format!("{PROJECT}; boxlink up b; boxlink down b"));
    disk.fill(0);
    assert_eq!(host.ok("boxlink rm -f b; git -C p remote"), "");
}

#[test]
fn a_command_does_not_run_without_the_input_that_the_daemon_had_no_descriptor_for() {
    let host = Host::with_box();
    let pid = host.daemon();
    // The first three numbers that are free go to the connection, stdout and stderr.
    host.until(&format!("! ss -xp | grep \"daemon.sock.*pid={pid},\""));
    host.ok(&format!(
        "prlimit --pid {pid} --nofile=$(seq 0 99 | grep -vxFf <(ls /proc/{pid}/fd) | sed -n 4p):"
    ));
    host.fails("echo text | X -i b touch ran", 125, "too many open files");
    host.ok(&format!("prlimit --pid {pid} --nofile=1024:; X b test ! -e ran"));
}

#[test]
fn a_deletion_is_not_forgotten_while_the_other_side_cannot_read_the_file() {
    let host = Host::default();
    host.ok(&format!("{PROJECT}; boxlink up b; rm large; X b chmod 0 large"));
    assert_eq!(host.run("cd p; boxlink upload b -y").code, Some(1));
    host.ok("cd p; X b chmod 644 large; boxlink upload b -y; X b test ! -e large");
}

#[test]
fn a_box_whose_removal_failed_keeps_its_files_through_later_daemons() {
    let host = Host::default();
    host.ok(&format!("{PROJECT}; boxlink up b; X b touch /home/box/mine; touch .git/config.lock"));
    host.fails("boxlink rm b", 125, "cannot remove the box's git remote");
    host.ok("rm p/.git/config.lock; boxlink daemon stop; X b test -e /home/box/mine; boxlink rm b");
}
