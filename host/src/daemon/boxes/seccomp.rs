//! The system calls that a box may not make, as programs for seccomp.

use std::collections::BTreeMap;
use std::io;

use nix::errno::Errno;
use nix::libc::{self, c_long};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

/// The same on every processor.
const SYS_QUOTACTL_FD: c_long = 443;
const SYS_FCHMODAT2: c_long = 452;
const SYS_SETXATTRAT: c_long = 463;

/// Added to a call's number, it selects the x32 form.
const X32: c_long = 1 << 30;

/// What container engines refuse too: parts of the kernel that no namespace divides, or that are often attacked.
///
/// Namespaces and ptrace stay, for browsers' and agents' own sandboxes and for debuggers.
const KERNEL: &[c_long] = &[
    libc::SYS_acct,
    libc::SYS_add_key,
    libc::SYS_bpf,
    libc::SYS_clock_settime,
    libc::SYS_delete_module,
    libc::SYS_fanotify_init,
    libc::SYS_finit_module,
    libc::SYS_init_module,
    // It could also open a socket behind the filter's back.
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_io_uring_setup,
    libc::SYS_kexec_file_load,
    libc::SYS_kexec_load,
    libc::SYS_keyctl,
    libc::SYS_migrate_pages,
    libc::SYS_move_pages,
    libc::SYS_open_by_handle_at,
    libc::SYS_perf_event_open,
    libc::SYS_quotactl,
    SYS_QUOTACTL_FD,
    libc::SYS_reboot,
    libc::SYS_request_key,
    libc::SYS_settimeofday,
    libc::SYS_swapoff,
    libc::SYS_swapon,
    libc::SYS_syslog,
    libc::SYS_userfaultfd,
    libc::SYS_vhangup,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_ioperm,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_iopl,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_uselib,
];

/// No network namespace confines these. Over vsock, a box would dial as the host itself.
const FAMILIES: [libc::c_int; 2] = [libc::AF_VSOCK, libc::AF_ALG];

/// The calls that change a mode, and which of their arguments it is.
const CHANGING_A_MODE: &[(c_long, u8)] = &[
    (libc::SYS_fchmod, 1),
    (libc::SYS_fchmodat, 2),
    (SYS_FCHMODAT2, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, 1),
];

/// The same for those that make a file.
const MAKING_A_FILE: &[(c_long, u8)] = &[
    (libc::SYS_mknodat, 2),
    (libc::SYS_openat, 3),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mknod, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 2),
];

/// The calls whose mode a filter cannot see, and those that could give a file capabilities.
const HIDING_A_MODE: [c_long; 6] = [
    libc::SYS_openat2,
    libc::SYS_io_uring_setup,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    SYS_SETXATTRAT,
];

/// A call with no rule always matches.
type Rules = BTreeMap<c_long, Vec<SeccompRule>>;

fn rule(argument: u8, test: SeccompCmpOp, value: u32) -> Result<SeccompRule, BackendError> {
    SeccompRule::new(vec![SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value.into())?])
}

fn always(calls: &[c_long]) -> Rules {
    calls.iter().map(|&call| (call, Vec::new())).collect()
}

fn with_setuid(calls: &[(c_long, u8)]) -> Result<Rules, BackendError> {
    let has = |argument, bit: u32| rule(argument, SeccompCmpOp::MaskedEq(bit.into()), bit);
    calls
        .iter()
        .map(|&(call, mode)| Ok((call, vec![has(mode, libc::S_ISUID)?, has(mode, libc::S_ISGID)?])))
        .collect()
}

/// Keeps root from leaving a program that gives root's rights to whoever runs it. `chmod` then returns `outcome`.
fn no_setuid(outcome: Errno) -> Result<[(Rules, Errno); 3], BackendError> {
    Ok([
        (with_setuid(CHANGING_A_MODE)?, outcome),
        (with_setuid(MAKING_A_FILE)?, Errno::ENOSYS),
        (always(&HIDING_A_MODE), Errno::ENOSYS),
    ])
}

/// For a local box. Programs do without a call that the kernel seems to lack.
pub fn for_local_box(is_root_on_mounts: bool) -> io::Result<Vec<u8>> {
    let parts = || {
        let families = FAMILIES.iter().map(|family| rule(0, SeccompCmpOp::Eq, family.cast_unsigned()));
        // Reserving space would fill a disk faster than the guest could notice. Freeing it is fine.
        let reserves = rule(1, SeccompCmpOp::MaskedEq(libc::FALLOC_FL_PUNCH_HOLE.cast_unsigned().into()), 0)?;
        let mut parts = vec![
            (always(KERNEL), Errno::ENOSYS),
            ([(libc::SYS_socket, families.collect::<Result<_, _>>()?)].into(), Errno::EAFNOSUPPORT),
            ([(libc::SYS_fallocate, vec![reserves])].into(), Errno::EOPNOTSUPP),
        ];
        parts.extend(no_setuid(Errno::ENOSYS)?.into_iter().filter(|_| is_root_on_mounts));
        compile(parts)
    };
    parts().map_err(io::Error::other)
}

/// For a container that root runs. `chmod` seems to work and does nothing, or no package with such a file would install.
pub fn for_root_container() -> io::Result<Vec<u8>> {
    no_setuid(Errno::from_raw(0)).and_then(|parts| compile(parts.into())).map_err(io::Error::other)
}

/// One program, in the kernel's layout. Each part's rules make a call return that part's error.
fn compile(parts: Vec<(Rules, Errno)>) -> Result<Vec<u8>, BackendError> {
    const RETURN: u16 = 0x06;
    const JUMP: u16 = 0x05;
    let mut program = vec![sock_filter { code: RETURN, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW }];
    for (mut rules, errno) in parts.into_iter().rev() {
        rules.extend(rules.clone().into_iter().map(|(call, rules)| (call + X32, rules)));
        let refusal = SeccompAction::Errno((errno as i32).cast_unsigned());
        let filter =
            SeccompFilter::new(rules, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?;
        let mut part = BpfProgram::try_from(filter)?;
        // What one part allows goes on to the next.
        for (steps_left, step) in (0..).zip(part.iter_mut().rev()) {
            if (step.code, step.k) == (RETURN, libc::SECCOMP_RET_ALLOW) {
                (step.code, step.k) = (JUMP, steps_left);
            }
        }
        program.splice(..0, part);
    }
    let bytes = |step: &sock_filter| {
        [&step.code.to_ne_bytes()[..], &[step.jt, step.jf], &step.k.to_ne_bytes()].concat()
    };
    Ok(program.iter().flat_map(bytes).collect())
}
