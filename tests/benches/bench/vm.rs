//! The link over a virtual machine's vsock, against the bare socket.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use boxlink_tests::{Host, Vm};

use crate::race::{Race, is_wanted};

const SIZE: usize = 128 << 20;
const PORTS: [u32; 2] = [2000, 2001];

pub fn all() {
    if !is_wanted("hvsock in QEMU") {
        return;
    }
    let host = Host::default();
    let vm = Vm::boot(&host, &["socat"]).connect(&host, "vm");
    let (content, [inward, outward]) =
        (Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(SIZE)), PORTS);
    std::fs::write(host.path("it"), &content).unwrap();
    host.ok(&format!(
        "boxlink cp it vm:/tmp/source
         X -d vm socat -u -b 262144 vsock-listen:{inward},fork,readbytes={SIZE} create:/tmp/it
         X -d vm socat -U -b 262144 vsock-listen:{outward},fork open:/tmp/source; sleep 2"
    ));
    let dial = |port| {
        let mut socket =
            BufReader::with_capacity(256 << 10, UnixStream::connect(vm.folder.join("vsock")).unwrap());
        socket.get_mut().write_all(format!("CONNECT {port}\n").as_bytes()).unwrap();
        assert!(socket.skip_until(b'\n').unwrap() > 0);
        socket
    };
    let send = || {
        let mut socket = dial(inward);
        socket.get_mut().write_all(&content).unwrap();
        // It closes once it has written everything.
        let _ = socket.read(&mut [0]);
    };
    let receive = || {
        let mut file = std::fs::File::create(host.path("back")).unwrap();
        io::copy(&mut dial(outward).take(SIZE as u64), &mut file).unwrap();
    };
    Race::new(&host, "hvsock in QEMU: 128 MiB in", 5)
        .before("X vm rm -f /tmp/it")
        .check(format!("[ $(X vm stat -c %s /tmp/it) = {SIZE} ]"))
        .process("boxlink", "boxlink cp it vm:/tmp")
        .call("the raw link", send)
        .within(1.25, "the raw link")
        .run();
    Race::new(&host, "hvsock in QEMU: 128 MiB out", 5)
        .before("rm -f back")
        .check("cmp it back")
        .process("boxlink", "boxlink cp vm:/tmp/source back")
        .call("the raw link", receive)
        .within(1.25, "the raw link")
        .run();
}
