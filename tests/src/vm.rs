//! A QEMU virtual machine whose init is the guest. This is the only place where vsock is used.

use std::path::PathBuf;

use crate::{Background, Host, rig, small_root};

const MODULES: &str = "virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci vsock \
    vmw_vsock_virtio_transport_common vmw_vsock_virtio_transport vsock_loopback";

/// It is killed when it is dropped.
#[derive(Debug)]
pub struct Vm {
    /// QEMU, which exits when the machine powers off.
    pub qemu: Background,
    /// Holds `console` and `vsock`, the machine's vsock as Firecracker would show it.
    pub folder: PathBuf,
    _device: Background,
}

impl Vm {
    /// The guest's port.
    pub const PORT: u32 = 1024;

    /// Boots a machine that has `programs` as well as busybox, with a clock that is years behind.
    ///
    /// Init gets two words that it does not know, as it does from some hypervisors.
    pub fn boot(host: &Host, programs: &[&str]) -> Self {
        let root = small_root(host, &[programs, &["boxlink-guest"]].concat());
        let folder = host.root().join("vm");
        let (rig, at, port) = (rig("vm"), folder.display(), Self::PORT);
        let (rig, root) = (rig.display(), root.display());
        host.ok(&format!(
            "mkdir {at}; cd {root}; for name in {MODULES}; do cp $(find {rig}/root/lib/modules -name $name.ko) .; done
             printf '#!/bin/sh\\nfor name in {MODULES}; do insmod $name.ko; done; echo booted\\n' >init; chmod +x init
             echo 'exec env -u PATH /usr/local/bin/boxlink-guest unknown serve --listen vsock:{port} earlycon=x' >>init
             find . | cpio --quiet -oH newc >{at}/initrd"
        ));
        let device = host.start(&format!(
            "exec {rig}/bin/vhost-device-vsock --socket {at}/device --uds-path {at}/vsock 2>{at}/device.log"
        ));
        host.until(&format!("test -S {at}/device"));
        let qemu = host.start(&format!(
            "cd {rig}/root; QEMU_MODULE_DIR=usr/lib/x86_64-linux-gnu/qemu exec lib/x86_64-linux-gnu/ld-linux-x86-64.so.2 \
             --library-path usr/lib/x86_64-linux-gnu:lib/x86_64-linux-gnu usr/bin/qemu-system-x86_64 \
             -L usr/share/qemu -L usr/share/seabios -accel tcg -nic none -display none -vga none -m 768 -rtc base=2020-01-01 \
             -object memory-backend-memfd,id=memory,size=768M,share=on -numa node,memdev=memory \
             -chardev socket,id=vsock,path={at}/device -device vhost-user-vsock-pci,chardev=vsock \
             -monitor none -serial file:{at}/console \
             -kernel boot/vmlinuz-* -initrd {at}/initrd -append 'console=ttyS0 quiet no_timer_check'"
        ));
        // Nothing dials the device before its driver is there.
        host.until(&format!("grep -q booted {at}/console"));
        Self { qemu, folder, _device: device }
    }

    /// Its address for `boxlink connect`.
    pub fn address(&self) -> String {
        format!("hvsock:{}/vsock:{}", self.folder.display(), Self::PORT)
    }

    /// Waits for it to boot, and adopts it as box `name`.
    #[must_use]
    pub fn connect(self, host: &Host, name: &str) -> Self {
        host.until(&format!(
            "boxlink connect {name} {} || {{ cat {}/console >&2; false; }}",
            self.address(),
            self.folder.display()
        ));
        self
    }
}
