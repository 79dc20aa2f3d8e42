//! Starts and reaps processes.
//!
//! The child borrows the server's memory until it execs, as with `vfork`, so starting a command costs
//! the same however much the server has buffered. `posix_spawn` does too, but cannot change user.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;

use boxlink_protocol::message::exec::{Exit, Signal};
use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::SigSet;
use nix::unistd::Pid;

use super::account::Account;
use super::family::Tag;

const STACK_SIZE: usize = 64 << 10;

/// Everything that the child needs, prepared beforehand because it may not allocate.
pub struct Launch<'a> {
    /// Where the program may be, in order.
    pub candidates: &'a [CString],
    pub argv: &'a [CString],
    pub env: &'a [CString],
    pub dir: Option<&'a CStr>,
    pub stdio: [BorrowedFd<'a>; 3],
    /// Whether stdin is a terminal, to become the controlling one.
    pub terminal: bool,
    pub account: Option<&'a Account>,
    pub descriptor_limit: libc::rlimit,
    pub tag: Option<Tag>,
}

/// Where a launch failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Setup,
    User,
    Folder,
    /// No candidate exists.
    Search,
    /// The candidate at this index exists and did not run.
    Exec(usize),
}

struct Shared<'a> {
    launch: &'a Launch<'a>,
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    failure: Option<(Stage, Errno)>,
}

/// Starts a process in a session of its own. Every signal must be blocked, and none handled.
pub fn spawn(launch: &Launch<'_>) -> Result<Pid, (Stage, Errno)> {
    let pointers =
        |strings: &[CString]| strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect();
    let mut shared = Shared { launch, argv: pointers(launch.argv), env: pointers(launch.env), failure: None };
    let mut stack = [MaybeUninit::<u128>::uninit(); STACK_SIZE / size_of::<u128>()];
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: this thread sleeps until the child execs or exits, so the child has `stack` and `shared`
    // to itself. The stack is aligned, and grows down from its end.
    let pid =
        unsafe { libc::clone(child, stack.as_mut_ptr_range().end.cast(), flags, (&raw mut shared).cast()) };
    let pid = Errno::result(pid).map_err(|errno| (Stage::Setup, errno))?;
    shared.failure.map_or(Ok(Pid::from_raw(pid)), Err)
}

extern "C" fn child(shared: *mut c_void) -> c_int {
    // SAFETY: `spawn` passed a `Shared` that nothing else touches until we exec or exit.
    let shared = unsafe { &mut *shared.cast::<Shared<'_>>() };
    shared.failure = Some(prepare(shared.launch).map_or_else(|failure| failure, |()| exec(shared)));
    c_int::from(boxlink_protocol::status::FAILED)
}

fn prepare(launch: &Launch<'_>) -> Result<(), (Stage, Errno)> {
    let check = |stage, result: i64| Errno::result(result).map(drop).map_err(|errno| (stage, errno));
    // SAFETY: these calls change only the child, and their pointers are to live values of the right
    // types. The ids are set by raw calls because the C library's would change the server's threads too.
    unsafe {
        check(Stage::Setup, libc::setsid().into())?;
        for (target, source) in (0..).zip(launch.stdio) {
            check(Stage::Setup, libc::dup2(source.as_raw_fd(), target).into())?;
        }
        if launch.terminal {
            check(Stage::Setup, libc::ioctl(0, libc::TIOCSCTTY, 0).into())?;
        }
        check(Stage::Setup, libc::setrlimit(libc::RLIMIT_NOFILE, &launch.descriptor_limit).into())?;
        if let Some(Tag(tag)) = launch.tag {
            // Where the limit is lower already, the command's session has to do.
            libc::setrlimit(
                libc::RLIMIT_LOCKS,
                &libc::rlimit { rlim_cur: tag, rlim_max: libc::RLIM_INFINITY },
            );
        }
        if let Some(Account { uid, gid, groups, .. }) = launch.account {
            check(Stage::User, libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()))?;
            check(Stage::User, libc::syscall(libc::SYS_setresgid, *gid, *gid, *gid))?;
            check(Stage::User, libc::syscall(libc::SYS_setresuid, *uid, *uid, *uid))?;
        }
        if let Some(dir) = launch.dir {
            check(Stage::Folder, libc::chdir(dir.as_ptr()).into())?;
        }
    }
    SigSet::empty().thread_set_mask().map_err(|errno| (Stage::Setup, errno))
}

/// Tries each candidate as a shell would, and returns only if none ran.
fn exec(shared: &Shared<'_>) -> (Stage, Errno) {
    let mut failure = (Stage::Search, Errno::ENOENT);
    for (index, path) in shared.launch.candidates.iter().enumerate() {
        // SAFETY: the path is a C string, and both lists hold C strings and end with null.
        if unsafe { libc::access(path.as_ptr(), libc::F_OK) } == 0 {
            // SAFETY: as above.
            unsafe { libc::execve(path.as_ptr(), shared.argv.as_ptr(), shared.env.as_ptr()) };
            failure = (Stage::Exec(index), Errno::last());
            if failure.1 != Errno::EACCES {
                break;
            }
        }
    }
    failure
}

/// Collects one child that has ended, if there is one. Fails when there are no children at all.
pub fn reap() -> nix::Result<Option<(Pid, Exit)>> {
    let mut status = 0;
    // SAFETY: `status` is a valid place to write to. nix's wrapper would lose a real-time signal's death.
    let pid = Errno::result(unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG) })?;
    let byte = |number: c_int| number.to_le_bytes()[0];
    let exit = match libc::WIFSIGNALED(status) {
        true => Exit::Signal(Signal(byte(libc::WTERMSIG(status)))),
        false => Exit::Code(byte(libc::WEXITSTATUS(status))),
    };
    Ok((pid > 0).then_some((Pid::from_raw(pid), exit)))
}
