//! What only the init of a whole machine may do: mount, set the clock and power off.

use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use boxlink_protocol::os;
use nix::libc;
use nix::mount::{MsFlags, mount};
use nix::sys::reboot::{RebootMode, reboot, set_cad_enabled};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use nix::time::{ClockId, clock_settime};
use nix::unistd::{getpid, sync};

/// A clock that is within this of the host's is left alone, since the host's time took a while to arrive.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(2);

/// Where, of which type, and with which options, in the order of mounting.
const FILE_SYSTEMS: [(&str, &str, &str); 6] = [
    ("/proc", "proc", ""),
    ("/sys", "sysfs", ""),
    ("/dev", "devtmpfs", "mode=755"),
    ("/dev/pts", "devpts", "mode=620,gid=5,ptmxmode=666"),
    ("/dev/shm", "tmpfs", "mode=1777"),
    ("/run", "tmpfs", "mode=755"),
];

const DEVICE_LINKS: [(&str, &str); 4] =
    [("/dev/fd", ""), ("/dev/stdin", "/0"), ("/dev/stdout", "/1"), ("/dev/stderr", "/2")];

/// Proof that this process is the first of a machine, not merely of a container.
#[derive(Debug, Clone, Copy)]
pub struct Machine(());

impl Machine {
    /// The kernel refuses this call in any pid namespace but its first. It also turns Ctrl-Alt-Del into SIGINT.
    pub fn claim() -> Option<Self> {
        (getpid().as_raw() == 1 && set_cad_enabled(false).is_ok()).then_some(Self(()))
    }

    /// Sets up what is missing. What fails is named on the console, and the guest carries on without it.
    pub fn boot(self) {
        let report = |what: &str, outcome: io::Result<()>| {
            outcome.unwrap_or_else(|error| {
                crate::warn(format_args!("cannot set up {what}: {}", os::reason(&error)))
            });
        };
        for (path, kind, options) in FILE_SYSTEMS {
            report(path, mount_if_missing(path, kind, options));
        }
        if tempfile::tempfile_in("/tmp").is_err() {
            report("/tmp", mount_if_missing("/tmp", "tmpfs", "mode=1777"));
        }
        for (link, target) in DEVICE_LINKS.into_iter().filter(|(link, _)| !Path::new(link).is_symlink()) {
            report(link, std::os::unix::fs::symlink(format!("/proc/self/fd{target}"), link));
        }
        report("loopback", raise_loopback());
    }

    /// A VM's clock stands still while it is paused or stored as a snapshot. Timers use another clock.
    pub fn correct_clock(self, host_time: Duration) {
        if os::wall_clock().abs_diff(host_time) > CLOCK_TOLERANCE {
            // If it fails, the host sees the difference and reports it.
            let _ = clock_settime(ClockId::CLOCK_REALTIME, host_time.into());
        }
    }

    /// Init must not exit, or the kernel panics.
    pub fn halt(self, by_reboot: bool) {
        sync();
        let _ =
            mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY, None::<&str>);
        let Err(errno) = reboot(if by_reboot { RebootMode::RB_AUTOBOOT } else { RebootMode::RB_POWER_OFF });
        crate::warn(format_args!("cannot power off: {}", errno.desc()));
    }
}

fn mount_if_missing(path: &str, kind: &str, options: &str) -> io::Result<()> {
    fs::create_dir_all(path)?;
    if fs::metadata(path)?.dev() == fs::metadata(Path::new(path).join(".."))?.dev() {
        mount(Some(kind), path, Some(kind), MsFlags::MS_NOSUID, Some(options))?;
    }
    Ok(())
}

fn raise_loopback() -> io::Result<()> {
    nix::ioctl_write_ptr_bad!(set_flags, libc::SIOCSIFFLAGS, libc::ifreq);
    const UP: libc::c_short = 1;
    let socket = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
    let name =
        std::array::from_fn(|index| libc::c_char::from_ne_bytes([b"lo".get(index).copied().unwrap_or(0)]));
    let request = libc::ifreq { ifr_name: name, ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: UP } };
    // SAFETY: the pointer is to a live request, of which the kernel uses only the name and the flags.
    Ok(unsafe { set_flags(socket.as_raw_fd(), &request) }.map(drop)?)
}
