//! Starting commands, and their streams.

use std::process::{Command, Stdio};

use crate::Arena;
use crate::race::{Race, is_wanted};

const GIB: usize = 1 << 30;

pub fn all(arena: &Arena) {
    let Arena { host, sandbox, .. } = arena;
    let whole_process = |title, rounds| {
        Race::new(host, title, rounds)
            .process("boxlink exec", "boxlink exec b /bin/true")
            .process("ssh", "ssh -F ssh peer /bin/true")
    };
    let library = |title, rounds| {
        let spawn = || {
            assert!(
                Command::new("/bin/true").env_clear().stdin(Stdio::null()).output().unwrap().status.success()
            )
        };
        Race::new(host, title, rounds)
            .call("boxlink library", || {
                assert!(sandbox.command("/bin/true").output().unwrap().exit.success())
            })
            .call("local spawn", spawn)
    };
    whole_process("exec /bin/true, whole process", 300).process("two bare spawns", "env /bin/true").run();
    library("exec /bin/true, library", 1000).run();

    Race::new(host, "a new box, to its first output", 20)
        .before("boxlink rm -f new")
        .script("boxlink up, then exec", "boxlink up new --workspace none; X new true")
        .process("new ssh login", "ssh -F ssh -S none peer true")
        .process("bare bubblewrap", "bwrap --unshare-all --ro-bind / / true")
        .run();

    let during_bulk = "exec /bin/true, 95th percentile during bulk on each one's own link";
    if is_wanted(during_bulk) {
        let _bulk = ["boxlink exec b", "ssh -F ssh peer"]
            .map(|way| host.start(&format!("exec {way} cat /dev/zero >/dev/null")));
        whole_process(during_bulk, 300)
            .call("boxlink library", || drop(sandbox.command("/bin/true").output().unwrap()))
            .tail()
            .run();
    }

    let ways = [("boxlink exec", "X -i b"), ("ssh", "ssh -F ssh peer"), ("local pipe", "env")];
    let stream = |title, script: &dyn Fn(&str) -> String| {
        ways.iter()
            .fold(Race::new(host, title, 5), |race, (name, way)| race.script(name, &script(way)))
            .run();
    };
    let zeroes = format!("dd if=/dev/zero bs=128K count={} status=none", GIB >> 17);
    let count = "dd of=/dev/null bs=128K";
    stream("1 GiB of stdout", &|way| format!("{way} {zeroes} | {count} 2>&1 | grep ^{GIB} >/dev/null"));
    stream("1 GiB of stdin", &|way| format!("{zeroes} | {way} {count} 2>&1 | grep ^{GIB} >/dev/null"));
    stream("a million one-byte writes", &|way| {
        format!("[ $({way} dd if=/dev/zero bs=1 count=1000000 status=none | wc -c) = 1000000 ]")
    });
}
