//! A small root file system, for virtual machines and container images.

use std::path::PathBuf;

use crate::{Host, rig};

/// Makes a root with busybox, users, and these programs of the machine's with their libraries.
pub fn small_root(host: &Host, programs: &[&str]) -> PathBuf {
    let root = host.root().join(format!("root-{}", fastrand::u32(..)));
    host.ok(&format!(
        "mkdir -p {root}/{{bin,etc,tmp,root,home/dev,usr/local/bin}}; cd {root}; chmod 1777 tmp; chown 1000 home/dev
         cp {busybox} bin; for name in $(bin/busybox --list); do [ -e bin/$name ] || ln -s busybox bin/$name; done
         printf 'root:x:0:0::/root:/bin/sh\\ndev:x:1000:1000::/home/dev:/bin/sh\\n' >etc/passwd
         for program in $(which {programs}); do
             strip -o usr/local/bin/$(basename $program) $program
             ldd $program | grep -o '/[^ ]*' | xargs -r cp -L --parents -t .
         done",
        root = root.display(),
        busybox = rig("vm").join("root/bin/busybox").display(),
        programs = programs.join(" "),
    ));
    root
}
