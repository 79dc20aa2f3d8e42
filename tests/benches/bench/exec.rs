//! Starting commands, and their streams.

use std::io;
use std::process::{Command, Stdio};

use boxlink::Sandbox;

use crate::Arena;
use crate::qemu_ga::QemuGa;
use crate::race::Race;

const GIB: u64 = 1 << 30;

pub fn run_true(sandbox: &Sandbox) {
    assert!(sandbox.command("/bin/true").output().unwrap().exit.success());
}

fn spawn_true() {
    assert!(Command::new("/bin/true").env_clear().stdin(Stdio::null()).output().unwrap().status.success());
}

pub fn all(arena: &Arena) {
    starting(arena);
    streams(arena);
}

fn starting(Arena { host, sandbox, .. }: &Arena) {
    let (ours, theirs) = ("boxlink exec b /bin/true", "ssh -F ssh peer /bin/true");
    Race::new(host, "exec /bin/true", 300)
        .process("boxlink", ours)
        .process("ssh", theirs)
        .process("two bare spawns", "env /bin/true")
        .ahead(3.0, &["ssh"])
        .run();
    let mut agent = QemuGa::start(host);
    Race::new(host, "exec /bin/true, from the library", 1000)
        .call("boxlink", || run_true(sandbox))
        .call("qemu-ga", || agent.run("/bin/true"))
        .call("a local spawn", spawn_true)
        .ahead(1.0, &["qemu-ga"])
        .within(1.5, "a local spawn")
        .run();

    let bulk = |way| format!("{way} cat /dev/zero >/dev/null");
    Race::new(host, "exec during bulk, 95th percentile", 8)
        .process("boxlink", ours)
        .during(&bulk("boxlink exec b"))
        .process("ssh", theirs)
        .during(&bulk("ssh -F ssh peer"))
        .ahead(2.0, &["ssh"])
        .run();
    Race::new(host, "exec during bulk, 95th percentile, from the library", 8)
        .call("boxlink", || run_true(sandbox))
        .during(&bulk("boxlink exec b"))
        .call("a local spawn with no bulk", spawn_true)
        .within(6.0, "a local spawn with no bulk")
        .run();

    Race::new(host, "a new box, to its first output", 21)
        .before("boxlink rm -f new")
        .script("boxlink", "boxlink up new --workspace none; [ $(X new echo hi) = hi ]")
        .script("a new ssh login", "[ $(ssh -F ssh -S none peer echo hi) = hi ]")
        .script("bare bubblewrap", "[ $(bwrap --unshare-all --ro-bind / / echo hi) = hi ]")
        .ahead(10.0, &["a new ssh login"])
        .run();
    host.ok("boxlink rm -f new");
}

fn streams(Arena { host, sandbox, .. }: &Arena) {
    let ways = [("boxlink", "X -i b"), ("ssh", "ssh -F ssh peer"), ("a local pipe", "env")];
    let race = |title, script: &dyn Fn(&str) -> String| {
        ways.iter().fold(Race::new(host, title, 5), |race, (name, way)| race.script(name, &script(way)))
    };
    let zeroes = format!("dd if=/dev/zero bs=128K count={} status=none", GIB >> 17);
    let (count, whole) = ("dd of=/dev/null bs=128K", format!("2>&1 | grep ^{GIB} >/dev/null"));
    let read_all = || {
        let command = sandbox.shell().args(zeroes.split(' ')).stdout(boxlink::Stdio::Piped);
        let mut child = command.spawn().unwrap();
        let mut output = io::BufReader::with_capacity(128 << 10, child.stdout.take().unwrap());
        assert_eq!(io::copy(&mut output, &mut io::sink()).unwrap(), GIB);
        assert!(child.wait().unwrap().success());
    };
    race("1 GiB of stdout", &|way| format!("{way} {zeroes} | {count} {whole}"))
        .call("the library", read_all)
        .ahead(2.5, &["ssh"])
        .run();
    race("1 GiB of stdin", &|way| format!("{zeroes} | {way} {count} {whole}")).ahead(2.5, &["ssh"]).run();
    let tiny = "dd if=/dev/zero bs=1 count=500000 status=none";
    race("500,000 one-byte writes", &|way| format!("[ $({way} {tiny} | wc -c) = 500000 ]"))
        .script("the writer alone", &format!("{tiny} of=/dev/null"))
        .ahead(2.0, &["ssh"])
        .run();
}
