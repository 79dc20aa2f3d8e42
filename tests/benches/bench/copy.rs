//! Copying files and trees, generated and real.

use std::fs;
use std::path::Path;

use boxlink_tests::{binaries, rig};

use crate::Arena;
use crate::qemu_ga::QemuGa;
use crate::race::{Race, is_wanted};

/// Files of random content and of sizes like source code's: most small, a few large.
pub fn generate_tree(root: &Path, files: usize, per_folder: usize) {
    let mut random = fastrand::Rng::with_seed(1);
    for index in 0..files {
        let folder = root.join(format!("{}/{}", index / per_folder / 20, index / per_folder));
        fs::create_dir_all(&folder).unwrap();
        let largest = if random.u8(..50) == 0 { 160_000 } else { 4_000 };
        let mut content = vec![0; random.usize(..largest)];
        random.fill(&mut content);
        fs::write(folder.join(format!("file-{index}.txt")), content).unwrap();
    }
}

/// What is copied, which decides whom it is worth racing.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Input {
    SmallFile,
    LargeFile,
    Tree,
    /// A tree that takes so long that only the nearest peer runs.
    LargeTree,
}

pub fn all(arena: &Arena) {
    let script = |script: String| move || drop(arena.host.ok(&script));
    let random = |size| script(format!("head -c {size} /dev/urandom >near/it"));
    let real = |path: &Path| script(format!("cp -a {} near/it", path.display()));
    let generated = |files, per_folder| move || generate_tree(&arena.host.path("near/it"), files, per_folder);
    both_ways(arena, "a 1 KiB file", Input::SmallFile, random("1K"));
    both_ways(arena, "a 1 GiB file", Input::LargeFile, random("1G"));
    both_ways(arena, "20,000 files", Input::Tree, generated(20_000, 25));
    both_ways(arena, "node_modules", Input::Tree, real(&rig("bench").join("node_modules")));
    both_ways(arena, "a cargo target folder", Input::LargeTree, real(binaries()));
    both_ways(arena, "100,000 files in one folder", Input::LargeTree, generated(100_000, 100_000));
    against_an_agent(arena);
}

fn both_ways(arena: &Arena, what: &str, input: Input, make: impl Fn()) {
    let Arena { host, sandbox, far, medium, .. } = arena;
    if !is_wanted(&format!("copy {what}, {medium}")) {
        return;
    }
    host.ok("mkdir -p near");
    make();
    let near = host.path("near").display().to_string();
    // What the last upload wrote has been checked, and is the source of the downloads.
    for (direction, from, to) in [("in", &near, far), ("out", far, &near)] {
        let inward = direction == "in";
        let ends = |remote: &str| {
            if inward { format!("{from}/it {remote}:{to}") } else { format!("{remote}:{from}/it {to}") }
        };
        let library = || {
            let (copy, source) = (sandbox.copy(), [format!("{from}/it")]);
            assert!(
                if inward { copy.upload(source, to) } else { copy.download(source, to) }
                    .unwrap()
                    .is_complete()
            );
        };
        let (cat, tar) = match inward {
            true => (
                format!("ssh -F ssh peer 'cat >{to}/it' <{from}/it"),
                format!("tar cC {from} it | ssh -F ssh peer tar xC {to}"),
            ),
            false => (
                format!("ssh -F ssh peer cat {from}/it >{to}/it"),
                format!("ssh -F ssh peer tar cC {from} it | tar xC {to}"),
            ),
        };
        let rsync = format!("rsync -aHe 'ssh -F ssh' {}", ends("peer"));
        let rounds = match input {
            Input::SmallFile => 31,
            // A gigabyte's time swings with whether the machine has its pages to hand.
            Input::LargeFile => 9,
            Input::Tree | Input::LargeTree => 3,
        };
        let mut race = Race::new(host, format!("copy {what}, {medium}, {direction}"), rounds)
            .before(format!("rm -rf {to}/it; sync -f {to}"))
            .check(format!("diff -rq --no-dereference {from}/it {to}/it"))
            .process("boxlink", &format!("boxlink cp {}", ends("b")));
        if input != Input::LargeTree {
            race = race
                .call("the library", library)
                .process("cp", &format!("cp -a --reflink=never {from}/it {to}"));
        }
        let scp = format!("scp -qF ssh {}", ends("peer"));
        match input {
            Input::SmallFile => {
                race.process("scp", &scp).script("rsync", &rsync).ahead(2.0, &["scp", "rsync"])
            }
            Input::LargeFile => race
                .process("scp", &scp)
                .script("ssh cat", &cat)
                .ahead(2.5, &["scp", "ssh cat"])
                .within(1.3, "cp"),
            Input::Tree => race.script("rsync", &rsync).script("tar over ssh", &tar).ahead(2.0, &["rsync"]),
            Input::LargeTree => race.script("rsync", &rsync).ahead(2.0, &["rsync"]),
        }
        .run();
    }
    host.ok("rm -rf near/it far/it");
}

fn against_an_agent(Arena { host, sandbox, far, medium, .. }: &Arena) {
    let title = format!("copy a 16 MiB file, {medium}, in, from the library");
    if !is_wanted(&title) {
        return;
    }
    host.ok("head -c 16M /dev/urandom >it");
    let (mut agent, source) = (QemuGa::start(host), host.path("it"));
    Race::new(host, title, 3)
        .before("rm -f far/it")
        .check("cmp it far/it")
        .call("boxlink", || assert!(sandbox.copy().upload([&source], far).unwrap().is_complete()))
        .call("qemu-ga", || agent.upload(&source, &format!("{far}/it")))
        .ahead(1.0, &["qemu-ga"])
        .run();
    host.ok("rm it far/it");
}
