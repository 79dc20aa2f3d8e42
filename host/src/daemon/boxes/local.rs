//! The local box: a bubblewrap sandbox that outlives the daemon.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::OnceLock;
use std::time::Duration;

use boxlink::settings::Settings;
use boxlink::{BoxName, Error, Mount, Result};
use boxlink_protocol::handshake::Token;
use boxlink_protocol::os;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::libc;
use nix::sys::signal::Signal;
use tokio::io::Interest;
use tokio::process::Command;
use tokio::time::timeout;

use super::layout::{FILES, SOCKET};
use super::seccomp;
use crate::daemon::guest_binary;

/// What bubblewrap says about the sandbox, and what it or the guest complains of.
const INFO: &str = "sandbox.json";
const OUTPUT: &str = "sandbox.log";

const USER: &str = "box";
const UID: &str = "1000";
const HOME: &str = "/home/box";
const GUEST_FOLDER: &str = "/.boxlink/guest";

/// The folders that last across restarts: their names under [`FILES`], and in the box.
const KEPT: [(&str, &str); 3] = [("home", HOME), ("workspace", "/workspace"), ("guest", GUEST_FOLDER)];

const SYSTEM_FOLDERS: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];

/// What programs in /usr need from /etc. None of it is about the user or the machine.
const SYSTEM_FILES: [&str; 12] = [
    "/etc/alternatives",
    "/etc/ca-certificates",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/os-release",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/protocols",
    "/etc/services",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/terminfo",
];

/// Longer than the guest's own shutdown takes.
const STOP_GRACE: Duration = Duration::from_secs(8);
const KILL_PATIENCE: Duration = Duration::from_secs(30);

/// A sandbox that has been launched, and may yet fail.
pub struct Launched(PathBuf);

impl Launched {
    pub fn complaint(self) -> Option<String> {
        let mut text = String::new();
        File::open(self.0).and_then(|file| file.take(1000).read_to_string(&mut text)).ok()?;
        Some(text.trim().replace('\n', "; ")).filter(|text| !text.is_empty())
    }
}

/// bubblewrap's command line, and the descriptors that it names.
struct Bubblewrap {
    command: Command,
    descriptors: Vec<OwnedFd>,
}

impl Bubblewrap {
    fn add<const N: usize>(&mut self, words: [&dyn AsRef<OsStr>; N]) {
        self.command.args(words);
    }

    fn pass(&mut self, fd: impl Into<OwnedFd>) -> String {
        let fd = fd.into();
        let number = fd.as_raw_fd().to_string();
        self.descriptors.push(fd);
        number
    }

    fn pass_bytes(&mut self, content: &[u8]) -> io::Result<String> {
        let (reader, mut writer) = io::pipe()?;
        writer.write_all(content).map(|()| self.pass(reader))
    }

    fn write(&mut self, path: &str, content: &str) -> io::Result<()> {
        let fd = self.pass_bytes(content.as_bytes())?;
        self.add([&"--perms", &"0644", &"--file", &fd, &path]);
        Ok(())
    }

    /// bubblewrap takes a size since 0.7. Without one, the kernel allows half of the memory.
    fn memory_folder(&mut self, path: &str, mode: &str, size: u64) {
        static TAKES_SIZE: OnceLock<bool> = OnceLock::new();
        let help = || std::process::Command::new(self.command.as_std().get_program()).arg("--help").output();
        if *TAKES_SIZE
            .get_or_init(|| help().is_ok_and(|help| String::from_utf8_lossy(&help.stdout).contains("--size")))
        {
            self.add([&"--size", &size.to_string()]);
        }
        self.add([&"--perms", &mode, &"--tmpfs", &path]);
    }

    fn system(&mut self, name: &BoxName, shell: &str) -> io::Result<()> {
        let memory = nix::sys::sysinfo::sysinfo()?.ram_total();
        self.memory_folder("/", "0755", memory / 16);
        for folder in SYSTEM_FOLDERS {
            match fs::read_link(folder) {
                Ok(target) => self.add([&"--symlink", &target, &folder]),
                Err(_) if Path::new(folder).exists() => self.add([&"--ro-bind", &folder, &folder]),
                Err(_) => {}
            }
        }
        self.command.args(["--proc", "/proc", "--dev", "/dev"]);
        self.memory_folder("/dev/shm", "1777", memory / 8);
        self.memory_folder("/tmp", "1777", memory / 4);
        self.command.args(["--perms", "0755", "--dir", "/etc"]);
        for path in SYSTEM_FILES.iter().filter(|path| Path::new(path).exists()) {
            self.add([&"--ro-bind", path, path]);
        }
        let others = "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n";
        self.write("/etc/passwd", &format!("{USER}:x:{UID}:{UID}::{HOME}:{shell}\n{others}"))?;
        self.write("/etc/group", &format!("{USER}:x:{UID}:\nroot:x:0:\nnogroup:x:65534:\n"))?;
        self.write("/etc/bash.bashrc", "PS1='\\u@\\h:\\w\\$ '\n")?;
        self.write("/etc/hosts", &format!("127.0.0.1 localhost {name}\n::1 localhost\n"))
    }

    fn spawn(self) -> io::Result<()> {
        let Self { mut command, descriptors } = self;
        let prepare = move || {
            // Away from the daemon's terminal, and from its session keyring, which no namespace hides.
            nix::unistd::setsid()?;
            // SAFETY: a null name asks for a new keyring. A kernel without keyrings has none to hide.
            unsafe { libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, 0usize) };
            Ok(descriptors
                .iter()
                .try_for_each(|fd| fcntl(fd, FcntlArg::F_SETFD(FdFlag::empty())).map(drop))?)
        };
        // SAFETY: the closure makes only system calls.
        let mut child = unsafe { command.pre_exec(prepare) }.spawn()?;
        tokio::spawn(async move { child.wait().await });
        Ok(())
    }
}

/// The guest's path in the box holds the box's id, so that its command line proves whose process it is.
fn guest_path(id: Token) -> String {
    format!("/.boxlink/{id}/boxlink-guest")
}

/// Launches the sandbox, whose socket accepts connections from this moment.
pub fn start(
    folder: &Path,
    name: &BoxName,
    id: Token,
    mounts: &[Mount],
    settings: &Settings,
) -> Result<Launched> {
    let guest = guest_binary::find(settings, std::env::consts::ARCH)?;
    let program = which::which("bwrap").map_err(|_| {
        Error::failed("a local box needs bubblewrap; install it, for example with `apt install bubblewrap`")
    })?;
    let launch = || {
        let output = File::create(folder.join(OUTPUT))?;
        let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
        let mut command = Command::new(program);
        command.env_clear().env("LANG", "C.UTF-8").stdin(Stdio::null()).stdout(Stdio::null()).stderr(output);
        command.args(boxlink::bubblewrap::ISOLATION);
        command.args(["--uid", UID, "--gid", UID, "--hostname", name.as_str(), "--chdir", "/workspace"]);
        let mut bwrap = Bubblewrap { command, descriptors: Vec::new() };
        bwrap.system(name, shell)?;
        for (kept, inside) in KEPT {
            let kept = folder.join(FILES).join(kept);
            fs::create_dir_all(&kept)?;
            mounts.iter().try_for_each(|mount| refuse_planted_link(&kept, inside, mount))?;
            bwrap.add([&"--bind", &kept, &inside]);
        }
        let mut outermost_first: Vec<_> = mounts.iter().collect();
        outermost_first.sort_by_key(|mount| &mount.path);
        for Mount { path, source, writable } in outermost_first {
            bwrap.add([&if *writable { "--bind" } else { "--ro-bind" }, source, path]);
        }
        let is_root_on_mounts = nix::unistd::geteuid().is_root() && mounts.iter().any(|mount| mount.writable);
        let filter = bwrap.pass_bytes(&seccomp::for_local_box(is_root_on_mounts)?)?;
        bwrap.add([&"--seccomp", &filter]);
        let info = bwrap.pass(File::create(folder.join(INFO))?);
        let listener = format!("fd:{}", bwrap.pass(os::listen(&folder.join(SOCKET), 0o600)?));
        bwrap.add([&"--info-fd", &info, &"--ro-bind", &guest, &guest_path(id)]);
        bwrap.add([
            &"--remount-ro",
            &"/dev",
            &"--",
            &guest_path(id),
            &"serve",
            &"--guard",
            &"--listen",
            &listener,
            &"--dir",
            &GUEST_FOLDER,
        ]);
        bwrap.spawn()
    };
    launch().map_err(Error::cannot(format_args!("start box {name}")))?;
    Ok(Launched(folder.join(OUTPUT)))
}

/// bubblewrap makes a mount point by path, and the box may have left a link on that path.
fn refuse_planted_link(kept: &Path, inside: &str, mount: &Mount) -> io::Result<()> {
    let below = mount.path.strip_prefix(inside).into_iter().flat_map(Path::ancestors);
    match below.into_iter().find(|step| kept.join(step).is_symlink()) {
        Some(link) => Err(io::Error::other(format!(
            "the box has put a link at {}",
            Path::new(inside).join(link).display()
        ))),
        None => Ok(()),
    }
}

/// Returns once no process of the box is left.
pub async fn stop(folder: &Path, id: Token, force: bool) -> io::Result<()> {
    if let Some(init) = find_init(folder, id)? {
        let init = os::register(init, Interest::READABLE)?;
        let polite = (!force).then_some((Signal::SIGTERM, STOP_GRACE));
        let mut gone = false;
        for (signal, patience) in polite.into_iter().chain([(Signal::SIGKILL, KILL_PATIENCE)]) {
            // SAFETY: the descriptor is open and the details may be null. It fails only if init is gone.
            unsafe { libc::syscall(libc::SYS_pidfd_send_signal, init.as_raw_fd(), signal as i32, 0usize, 0) };
            // The first process of a pid namespace ends only after all the others.
            gone = gone || timeout(patience, init.readable()).await.is_ok();
        }
        if !gone {
            return Err(io::Error::other("its processes cannot be killed"));
        }
    }
    // bubblewrap may not have closed its copy of the listener yet.
    let _ = fs::remove_file(folder.join(SOCKET));
    Ok(())
}

fn find_init(folder: &Path, id: Token) -> io::Result<Option<OwnedFd>> {
    let info = os::if_present(fs::read(folder.join(INFO)))?;
    let info = info.and_then(|bytes| serde_json::from_slice::<serde_json::Value>(&bytes).ok());
    let Some(pid) = info.and_then(|info| i32::try_from(info["child-pid"].as_i64()?).ok()) else {
        return Ok(None);
    };
    // SAFETY: the call takes two integers.
    let fd = match Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) }) {
        Err(Errno::ESRCH | Errno::EINVAL | Errno::ENOENT) => return Ok(None),
        other => i32::try_from(other?).map_err(io::Error::other)?,
    };
    // SAFETY: the kernel has just opened it for us.
    let fd = unsafe { OwnedFd::from_raw_fd(fd) };
    // The number may have gone to a stranger since. Checking after the open leaves no race.
    // The guest can change its own command line, but not that of bubblewrap, which is outside.
    let status = about_process(pid, "status")?;
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok());
    for pid in [Some(pid), parent].into_iter().flatten() {
        if about_process(pid, "cmdline")?.split('\0').any(|word| word == guest_path(id)) {
            return Ok(Some(fd));
        }
    }
    Ok(None)
}

/// Empty for a process that has gone.
fn about_process(pid: i32, file: &str) -> io::Result<String> {
    match os::read_text(format!("/proc/{pid}/{file}")) {
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(String::new()),
        other => os::if_present(other).map(Option::unwrap_or_default),
    }
}
