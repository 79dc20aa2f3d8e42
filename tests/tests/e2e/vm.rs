//! The guest as the init of a real virtual machine.

use boxlink_tests::{Host, Vm};
use nix::sys::signal::Signal;

#[test]
fn it_sets_the_machine_up_keeps_its_clock_survives_a_pause_and_powers_off() {
    let host = Host::default();
    host.ok("boxlink config set link.keepalive 500ms");
    let mut vm = Vm::boot(&host, &[]).connect(&host, "b");
    let mounted = host.ok("X b cut -d' ' -f2 /proc/mounts | sort | xargs");
    assert_eq!(mounted, "/ /dev /dev/pts /dev/shm /proc /run /sys");
    host.ok("X b sh -c 'ip link show lo | grep -q UP && [ $HOME = /root ] && echo >/dev/stdout'");
    let clock_is_right = "off=$(($(date +%s) - $(X b date +%s))); [ ${off#-} -lt 30 ]";
    host.ok(clock_is_right);

    let mut running = host.start("X b sh -c 'date -s 2021-01-01 >/dev/null; echo one; until [ -e /go ]; do sleep 0.1; done; echo two' >said");
    host.until("grep one said");
    // The vsock device does not survive the monitor's own `stop`.
    vm.qemu.signal(Signal::SIGSTOP);
    host.until("boxlink ls | grep reconnecting");
    vm.qemu.signal(Signal::SIGCONT);
    host.until("X b touch /go");
    assert_eq!((running.wait(), host.ok("xargs <said")), (Some(0), "one two".into()));
    host.ok(clock_is_right);

    host.fails(
        &format!("boxlink connect c {}9", vm.address()),
        125,
        "nothing in the VM listens on vsock port 10249",
    );
    host.run("X b kill 1");
    assert_eq!(vm.qemu.wait(), Some(0));
    host.ok("grep 'Power down' ../vm/console");
}

#[test]
fn the_hosts_own_vsock_dialer_works_and_only_the_allowed_context_is_let_in() {
    let host = Host::default();
    let _vm =
        Vm::boot(&host, &[crate::conformance::PROGRAMS, &["boxlink", "ssh-agent", "ssh-keygen"]].concat())
            .connect(&host, "vm");
    let script = r#"
        X() { boxlink exec "$@"; }; cd /tmp; head -c 1000000 /dev/urandom >random
        boxlink connect stranger vsock:1:1024 2>&1 | grep -q handshake
        boxlink-guest serve --listen vsock:2000 --peer-cid 1 --dir /tmp/inner >/dev/null 2>&1 &
        until boxlink connect b vsock:1:2000; do :; done
        X -i b cat <random | cmp - random
        X -t b tty
        boxlink cp random b:/tmp/there; boxlink cp b:/tmp/there back; cmp random back
        eval $(ssh-agent) >/dev/null; ssh-keygen -qt ed25519 -N '' -C inner -f key; ssh-add -q key
        boxlink config set ssh.agent sign; X b ssh-add -l | grep -o inner
        boxlink tools b --apply | grep -o 'host-keys  installed'
        X -d b socat tcp-listen:81,fork exec:md5sum,nofork >/dev/null; boxlink forward b 80:81 >/dev/null
        until [ "$(socat -t 60 - tcp:127.0.0.1:80 <random)" = "$(md5sum <random)" ]; do :; done"#;
    std::fs::write(host.path("script"), script).unwrap();
    assert_eq!(
        host.ok("boxlink cp script vm:/; X vm sh -e /script"),
        "/dev/pts/0\r\ninner\nhost-keys  installed"
    );
}
