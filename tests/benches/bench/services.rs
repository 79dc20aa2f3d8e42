//! What else runs over a link: a forward, the guest's SSH server, signatures and calls to the host.

use boxlink_tests::free_port;

use crate::Arena;
use crate::race::{Race, is_wanted};

pub fn all(arena: &Arena) {
    forward(arena);
    sftp(arena);
    signature(arena);
    host_access(arena);
}

fn forward(Arena { host, .. }: &Arena) {
    const TITLE: &str = "1 GiB through a forward";
    if !is_wanted(TITLE) {
        return;
    }
    let [served, ours, theirs] = [(); 3].map(|()| free_port());
    let server = format!(
        "socat -U -b 262144 tcp-listen:{served},bind=127.0.0.1,fork,reuseaddr open:/dev/zero,readbytes={}",
        1 << 30
    );
    let _server = host.start(&format!("exec {server}"));
    host.ok(&format!("X -d b {server}; boxlink forward b {ours}:{served}; ssh -F ssh -O forward -L {theirs}:127.0.0.1:{served} peer; sleep 1"));
    let read = |port| {
        format!("dd bs=256K of=/dev/null </dev/tcp/127.0.0.1/{port} 2>&1 | grep ^{} >/dev/null", 1 << 30)
    };
    Race::new(host, TITLE, 5)
        .script("boxlink", &read(ours))
        .script("ssh -L", &read(theirs))
        .script("no forward", &read(served))
        .ahead(2.0, &["ssh -L"])
        .run();
}

fn sftp(Arena { host, far, .. }: &Arena) {
    const TITLE: &str = "1 GiB by sftp, to the guest's SSH server";
    if !is_wanted(TITLE) {
        return;
    }
    host.ok("head -c 1G /dev/urandom >file; boxlink ssh-config >boxes.conf");
    Race::new(host, TITLE, 3)
        .before("rm -f far/file")
        .check("cmp file far/file")
        .process("boxlink", &format!("scp -qF boxes.conf file b.box:{far}"))
        .process("sshd", &format!("scp -qF ssh file peer:{far}"))
        .ahead(2.0, &["sshd"])
        .run();
    host.ok("rm file far/file");
}

/// Each contender starts once and signs many times, so that the signatures are what is timed.
fn signature(Arena { host, far, .. }: &Arena) {
    const TITLE: &str = "200 signatures by the ssh-agent";
    if !is_wanted(TITLE) {
        return;
    }
    let _agent = host.ssh_agent(&["signer"]);
    let agent = "export SSH_AUTH_SOCK=$PWD/agent.sock";
    host.ok(&format!(
        "{agent}; boxlink up b --ssh-agent sign; mkdir far/sign; cp signer.pub far; seq 200 | split -l1 - far/sign/
         echo \"me $(cat signer.pub)\" >signers; ssh -F ssh -A -S forwarding peer true >/dev/null 2>&1"
    ));
    let sign = format!("sh -c 'ssh-keygen -qY sign -n git -f {far}/signer.pub {far}/sign/*'");
    Race::new(host, TITLE, 5)
        .before("rm -f far/sign/*.sig")
        .check("ssh-keygen -qY verify -n git -f signers -I me -s far/sign/hr.sig <far/sign/hr")
        .script("boxlink", &format!("X b {sign}"))
        .script("ssh -A", &format!("{agent}; ssh -F ssh -A -S forwarding peer \"{sign}\""))
        .script("the agent itself", &format!("{agent}; {sign}"))
        .ahead(1.0, &["ssh -A"])
        .run();
    host.ok("boxlink up b --ssh-agent off; ssh -F ssh -S forwarding -O exit peer; rm -r far/sign*");
}

fn host_access(Arena { host, .. }: &Arena) {
    if !is_wanted("from a box to the host") {
        return;
    }
    // The arena is below /dev, from which a box is given nothing.
    let file = tempfile::NamedTempFile::new().unwrap();
    let file = file.path().display();
    host.ok(&format!(
        "head -c 64M /dev/urandom >{file}; boxlink up calls --workspace none; boxlink config set --box calls host.access always"
    ));
    Race::new(host, "from a box to the host: a command", 51)
        .process("boxlink", "boxlink exec calls boxlink-ctl run --reason timing -- /bin/true")
        .process("ssh", "ssh -F ssh peer /bin/true")
        .run();
    Race::new(host, "from a box to the host: fetching 64 MiB", 5)
        .before("X calls rm -f file")
        .check(format!("X calls cat file | cmp - {file}"))
        .process("boxlink", &format!("boxlink exec calls boxlink-ctl cp host:{file} file"))
        .process("boxlink cp", &format!("boxlink cp {file} calls:file"))
        .run();
    host.ok("boxlink rm -f calls");
}
