//! What boxes cost in memory when idle, in numbers, and at ten times the work.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use boxlink_tests::{Attack, Host, MIB, binaries, process_figure};

use crate::copy::generate_tree;
use crate::exec::run_true;
use crate::race::{Race, is_wanted};
use crate::report::figure;

/// The default of `link.keepalive`.
const KEEPALIVE: Duration = Duration::from_secs(5);

const MANY: u32 = 200;

pub fn all() {
    if is_wanted("an idle guest") {
        idle();
    }
    if is_wanted("200 boxes") {
        many();
    }
    if is_wanted("beside a hostile box") {
        [Attack::Requests, Attack::Streams, Attack::TinyPacked].into_iter().for_each(under_attack);
    }
    if is_wanted("ten times the size") {
        let file = |host: &Host, name: &str, scale| {
            drop(host.ok(&format!("head -c {scale}00M /dev/urandom >{name}")))
        };
        tenfold("a file of 100 and 1,000 MiB", 9, file);
        tenfold("10,000 and 100,000 files", 3, |host, name, scale| {
            generate_tree(&host.path(name), scale * 10_000, 25)
        });
    }
}

/// The guest is a copy, so that it shares its pages with no other.
fn idle() {
    let host = Host::default();
    let guest = binaries().join("boxlink-guest");
    host.ok(&format!("mkdir own; cp {} own; boxlink config set guest.dir $PWD/own", guest.display()));
    host.ok("boxlink up b --workspace none; X b head -c 100M /dev/zero >/dev/null");
    // The threads that did that work take this long to end.
    sleep(3 * KEEPALIVE);
    let processes = [host.local_init("b"), host.local_server("b")];
    let sum = |file, field| processes.iter().map(|pid| process_figure(pid, file, field)).sum::<f64>();
    let before = sum("status", "voluntary_ctxt_switches");
    sleep(3 * KEEPALIVE);
    let wakes = (sum("status", "voluntary_ctxt_switches") - before) / 3.0;
    figure(
        "an idle guest: proportional memory, after work",
        sum("smaps_rollup", "Pss") / MIB,
        "MiB",
        Some(3.0),
    );
    figure("the same, without the pages of its program", sum("smaps_rollup", "Pss_Anon") / MIB, "MiB", None);
    figure("an idle guest: wakes in each keepalive interval", wakes, "wakes", None);
    figure("an idle guest: its program", guest.metadata().unwrap().len() as f64 / 1e6, "MB", Some(4.0));
}

fn many() {
    let (crowded, lone) = (Host::with_box(), Host::with_box());
    let memory = || process_figure(&crowded.daemon(), "status", "VmRSS") / MIB;
    let before = memory();
    crowded.ok(&format!("for n in $(seq 2 {MANY}); do boxlink up b$n --workspace none; X b$n true; done"));
    figure(
        "200 boxes: the daemon's memory for each",
        (memory() - before) / f64::from(MANY - 1),
        "MiB",
        Some(0.5),
    );
    let (client, only) = (crowded.client(), lone.client().sandbox("b"));
    Race::new(&crowded, "200 boxes: exec in one at random, from the library", 1000)
        .call("boxlink", || run_true(&client.sandbox(&format!("b{}", fastrand::u32(2..=MANY)))))
        .call("one box", || run_true(&only))
        .within(1.5, "one box")
        .run();
}

/// The other daemon bears the same load on the machine, and none of its own.
fn under_attack(attack: Attack) {
    let hosts = [Host::with_box(), Host::with_box()];
    let [attacked, calm] = hosts.each_ref().map(|host| host.client().sandbox("b"));
    let _guest = attack.mount(&hosts[0], "evil");
    sleep(Duration::from_secs(1));
    Race::new(&hosts[0], format!("beside a hostile box ({attack:?}): exec, from the library"), 300)
        .call("boxlink", || run_true(&attacked))
        .call("on another daemon", || run_true(&calm))
        .run();
}

/// Each size has a daemon and a box of its own, whose peaks are then its alone.
fn tenfold(what: &str, rounds: usize, make: impl Fn(&Host, &str, usize)) {
    let hosts = [10, 1].map(|scale| {
        let host = Host::in_folder(Path::new("/dev/shm"));
        host.ok("boxlink up b --workspace none");
        make(&host, "it", scale);
        host
    });
    let (large, small) = (&hosts[0], &hosts[1]);
    let in_each = |script: &str| {
        format!(
            "for home in {} {}; do export BOXLINK_HOME=$home/boxlink; cd $home/work; {script}; done",
            large.root().display(),
            small.root().display()
        )
    };
    let round_trip = |host: &Host| drop(host.ok("boxlink cp it b:; boxlink cp b:it back"));
    let twice = |host: &Host| drop(host.ok("cp -a it between; cp -a between back"));
    Race::new(large, format!("ten times the size, in and out: {what}"), rounds)
        .before(in_each("X b rm -rf it; rm -rf between back"))
        .check(in_each("[ ! -e back ] || diff -rq it back"))
        .call("boxlink", || round_trip(large))
        .call("a tenth of it", || round_trip(small))
        .call("cp, twice", || twice(large))
        .call("cp of the tenth", || twice(small))
        .within(12.0, "a tenth of it")
        .run();
    let peak = |host: &Host| {
        [host.daemon().to_string(), host.local_server("b")]
            .iter()
            .map(|pid| process_figure(pid, "status", "VmHWM") / MIB)
            .sum()
    };
    figure("the same: peak memory of daemon and guest, at the smaller size", peak(small), "MiB", None);
    figure("the same: at the larger size", peak(large), "MiB", None);
}
