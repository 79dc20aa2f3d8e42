//! Copying one large file, and trees of small ones.

use std::fs;
use std::path::Path;

use crate::Arena;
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

pub fn all(arena: &Arena, medium: &str) {
    let host = &arena.host;
    race(arena, &format!("1 GiB file, {medium}"), &|path| {
        drop(host.ok(&format!("head -c 1G /dev/urandom >{}", path.display())))
    });
    race(arena, &format!("20,000 files, {medium}"), &|path| generate_tree(path, 20_000, 25));
    race(arena, &format!("100,000 files in one folder, {medium}"), &|path| {
        generate_tree(path, 100_000, 100_000)
    });
    race(arena, &format!("/usr/share, {medium}"), &|path| {
        drop(host.ok(&format!("cp -r /usr/share {}", path.display())))
    });
}

fn race(arena: &Arena, what: &str, make: &dyn Fn(&Path)) {
    let Arena { host, sandbox, far, .. } = arena;
    let near = host.path("near").display().to_string();
    for (direction, from, to) in [("upload", &near, far), ("download", far, &near)] {
        let title = format!("{direction} {what}");
        if !is_wanted(&title) {
            continue;
        }
        host.ok("mkdir -p near");
        make(&Path::new(from).join("it"));
        let upload = direction == "upload";
        let ends = |remote: &str| {
            if upload { format!("{from}/it {remote}:{to}") } else { format!("{remote}:{from}/it {to}") }
        };
        let over_ssh = |send: &str, receive: &str| match upload {
            true => format!("{send} | ssh -F ssh peer '{receive}'"),
            false => format!("ssh -F ssh peer '{send}' | {receive}"),
        };
        let library = || {
            let source = [format!("{from}/it")];
            let report =
                if upload { sandbox.copy().upload(source, to) } else { sandbox.copy().download(source, to) };
            assert!(report.unwrap().is_complete());
        };
        let race = Race::new(host, title, 3)
            .before(format!("rm -rf {to}/it; sync -f {to}"))
            .check(format!("diff -rq --no-dereference {from}/it {to}/it"))
            .process("boxlink cp", &format!("boxlink cp {}", ends("b")))
            .call("boxlink library", library)
            .script("rsync over ssh", &format!("rsync -ae 'ssh -F ssh' {}", ends("peer")))
            .process("local cp", &format!("cp -a --reflink=never {from}/it {to}"));
        if Path::new(from).join("it").is_file() {
            let cat = match upload {
                true => format!("ssh -F ssh peer 'cat >{to}/it' <{from}/it"),
                false => format!("ssh -F ssh peer cat {from}/it >{to}/it"),
            };
            race.process("scp", &format!("scp -qF ssh {}", ends("peer"))).script("ssh cat", &cat).run();
        } else {
            race.script("tar over ssh", &over_ssh(&format!("tar cC {from} it"), &format!("tar xC {to}")))
                .run();
        }
        host.ok("rm -rf near/it far/it");
    }
}
