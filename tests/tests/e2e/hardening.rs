//! A local box is hardened, whoever makes it.

use boxlink_tests::{Host, SmallDisk, Vm, free_port};

#[test]
fn the_kernels_riskier_calls_are_refused_and_debuggers_and_nested_sandboxes_work() {
    let host = Host::unprivileged_with_box();
    // io_uring_setup has this number on every processor.
    let call = "import ctypes; libc = ctypes.CDLL(None, use_errno=True); libc.syscall(425, 1, 0); print(ctypes.get_errno())";
    assert_eq!(host.ok(&format!("X b python3 -c '{call}'")), "38");
    assert!(host.ok("X b gdb -batch -ex starti -ex continue /bin/true").contains("exited normally"));
    host.ok("X b strace -o /dev/null true; X b unshare -Urn true");
    assert_eq!(
        host.ok(
            "X b python3 -c 'import os; os.posix_fallocate(os.open(\"f\", 66), 0, 9999)'; X b stat -c %s f"
        ),
        "9999"
    );
}

#[test]
fn a_local_box_cannot_open_a_vsock_socket() {
    let host = Host::default();
    let _vm = Vm::boot(&host, &["boxlink", "bwrap", "socat"]).connect(&host, "vm");
    // bubblewrap cannot leave the kernel's first root, so the box's host is a copy of it.
    let script = "mkdir /new; mount -t tmpfs none /new; cp -a /bin /etc /lib* /usr /tmp /root /new; mkdir /new/proc /new/dev
        mount --rbind /proc /new/proc; mount --rbind /dev /new/dev; cd /new; mount --move . /
        HOME=/root chroot . sh -c \"socat -u VSOCK-CONNECT:1:9 - ; boxlink run -- socat -u VSOCK-CONNECT:1:9 -\"";
    let said = host.run(&format!("X vm sh -ec '{script}'")).stderr;
    let lines: Vec<_> = said.lines().filter(|line| line.contains("socat")).collect();
    assert!(
        lines.len() == 2
            && lines[0].contains(" connect(")
            && lines[1].contains("Address family not supported"),
        "{said}"
    );
}

#[test]
fn memory_folders_and_processes_are_bounded() {
    let host = Host::unprivileged_with_box();
    let memory: u64 = host.ok("awk '/MemTotal/ { print $2 }' /proc/meminfo").parse().unwrap();
    let sizes = host.ok("X b df -k --output=size / /tmp /dev/shm | tail -n +2");
    assert!(
        sizes.lines().map(|size| size.trim().parse::<u64>().unwrap()).sum::<u64>() < memory / 2,
        "{sizes}"
    );
    host.fails("X b touch /dev/file", 1, "Read-only");
    let threads = "import threading\nthreading.stack_size(1 << 16); done = threading.Event()\ntry:\n    \
        for n in range(20000): threading.Thread(target=done.wait).start()\nexcept RuntimeError: pass\nprint(n); done.set()";
    let started: u32 = host.ok(&format!("X b python3 -c '{threads}'")).parse().unwrap();
    assert!((1000..8192).contains(&started), "{started}");
}

#[test]
fn a_box_that_root_made_cannot_take_every_process() {
    let host = Host::with_box();
    let ran = host
        .run("X b sh -c 'n=0; while [ $n -lt 9000 ]; do sleep 100 & n=$((n + 1)); done; echo all started'");
    assert_eq!((ran.code, &*ran.stdout), (Some(137), ""));
    host.ok("X b true");
}

#[test]
fn a_box_cannot_fill_the_state_disk_even_while_the_daemon_is_away() {
    let disk = SmallDisk::new(600);
    let host = Host::in_folder(disk.path());
    host.ok("boxlink up b; X -d b sleep 1000; X b mkfifo go");
    host.fails("X b fallocate -l 10G big", 1, "not supported");
    let writer = "import time\nopen(\"go\").read()\nwith open(\"big\", \"wb\", 0) as f:\n    while f.write(bytes(1 << 20)): time.sleep(0.004)";
    let id = host.ok(&format!("X -d b python3 -c '{writer}'; boxlink daemon stop >/dev/null"));
    host.ok("cd ../boxlink/state/boxes/b/files/workspace; echo >go");
    host.until("[ $(df -m --output=avail . | tail -1) -lt 30 ]");
    assert!(host.run(&format!("boxlink logs -f b {id} 2>&1")).stdout.contains("disk is nearly full"));
    host.ok("[ $(df -m --output=avail . | tail -1) -gt 5 ]; X b pgrep -x sleep; X b rm big");
}

#[test]
fn another_user_of_the_host_cannot_use_a_forwarded_port() {
    let (host, port) = (Host::with_box(), free_port());
    host.ok(&format!(
        "X -d b socat TCP-LISTEN:8000,fork,reuseaddr SYSTEM:'echo hello'; boxlink forward b {port}:8000"
    ));
    for address in ["127.0.0.1", "[::ffff:127.0.0.1]"] {
        let connect = format!("socat -u TCP:{address}:{port} -");
        host.until(&format!("{connect} | grep hello"));
        assert_eq!(host.run(&format!("setpriv --reuid 65534 {connect}")).stdout, "");
    }
    assert!(host.ok("boxlink log").contains("user 65534"));
}
