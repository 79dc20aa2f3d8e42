//! Cloning a project into a box, and downloading from it.

use boxlink::{Direction, EnvFiles, Subject};

use boxlink_tests::{MIB, process_figure};

use crate::Arena;
use crate::copy::generate_tree;
use crate::race::{Race, is_wanted};
use crate::report::figure;

pub fn all(arena: &Arena) {
    let Arena { host, medium, .. } = arena;
    host.ok("git config --global user.name Bench; git config --global user.email bench@example.test; git config --global gc.auto 0");
    let generated = |files| {
        generate_tree(&host.path("p"), files, 25);
        assert!(host.script("cd p; git init -q; git -c core.looseCompression=0 add .; git commit -qm all; git -c pack.window=0 gc -q").status().unwrap().success());
    };
    project(arena, &format!("project of 20,000 files, {medium}"), 5, &|| generated(20_000));
    if *medium == "tmpfs" {
        project(arena, "project of 200,000 files, tmpfs", 3, &|| generated(200_000));
    }
    // `BOXLINK_BENCH_REPOSITORY` names a larger repository with a history than this one.
    let real = std::env::var("BOXLINK_BENCH_REPOSITORY")
        .unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/..").into());
    project(arena, &format!("project with a history, {medium}"), 5, &|| {
        drop(host.ok(&format!("git -c safe.directory='*' clone -q --no-local {real} p")))
    });
}

fn project(arena: &Arena, what: &str, rounds: usize, make: &dyn Fn()) {
    let Arena { host, far, .. } = arena;
    if !is_wanted(what) {
        return;
    }
    make();
    host.ok("boxlink daemon stop");
    Race::new(host, format!("clone a {what}"), rounds.min(3))
        .before("boxlink rm -f w; rm -rf copy; sync -f .")
        .script("boxlink up", "cd p; boxlink up w")
        .process("git clone --no-local", "git clone -q --no-local p copy")
        .check("[ -d copy ] || X w git diff --quiet HEAD")
        .within(1.5, "git clone --no-local")
        .run();

    host.ok(&format!("boxlink rm -f w; rm -rf copy; cd p; boxlink up w; rsync -a --exclude .git ./ {far}/p; cp -a {far}/p ../copy"));
    let (sandbox, file) = (host.client().sandbox("w"), host.ok("git -C p ls-files | head -1"));
    let library = || {
        let plan = sandbox.plan(Subject::Project {
            direction: Direction::Download,
            paths: Vec::new(),
            env: EnvFiles::Without,
        });
        assert_eq!(plan.unwrap().apply().unwrap().failed, 0);
    };
    let edit = format!("X w sh -c 'echo >>{file}'; echo >>{far}/p/{file}");
    for (change, before) in [("nothing", ":"), ("one file", &edit)] {
        Race::new(host, format!("download {change} from a {what}"), rounds)
            .before(before)
            .script("boxlink download", "boxlink download w -y >/dev/null")
            .call("the library", library)
            .script("rsync -a", &format!("rsync -ae 'ssh -F ssh' --delete peer:{far}/p/ copy"))
            .script("rsync -ac", &format!("rsync -ace 'ssh -F ssh' --delete peer:{far}/p/ copy"))
            .ahead(1.0, &["rsync -a"])
            .ahead(2.0, &["rsync -ac"])
            .run();
    }
    let peak = process_figure(&host.daemon(), "status", "VmHWM") / MIB;
    figure(&format!("the daemon's peak memory with a {what}"), peak, "MiB", None);
    host.ok(&format!(
        "boxlink download w -y; X w cat {file} | cmp - p/{file}; boxlink rm -f w; rm -rf p copy {far}/p"
    ));
}
