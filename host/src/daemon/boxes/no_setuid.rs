//! Keeps a box that root made from leaving, on a writable mount, a program that gives root's rights to whoever runs it.

use std::collections::BTreeMap;
use std::io;

use nix::libc::{self, c_long};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

/// The same on every processor.
const SYS_FCHMODAT2: c_long = 452;
const SYS_SETXATTRAT: c_long = 463;

/// The calls that take a mode, and which of their arguments it is.
const WITH_A_MODE: &[(c_long, u8)] = &[
    (libc::SYS_fchmod, 1),
    (libc::SYS_fchmodat, 2),
    (SYS_FCHMODAT2, 2),
    (libc::SYS_mknodat, 2),
    (libc::SYS_openat, 3),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mknod, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 2),
];

/// The calls whose mode a filter cannot see, and those that could give a file capabilities.
const UNAVAILABLE: [c_long; 6] = [
    libc::SYS_openat2,
    libc::SYS_io_uring_setup,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    SYS_SETXATTRAT,
];

/// Added to a call's number, it selects the x32 form.
const X32: c_long = 1 << 30;

/// A seccomp program, as bubblewrap reads it. Programs do without a call that the kernel seems to lack.
pub fn filter() -> io::Result<Vec<u8>> {
    let compile = || {
        let mut rules = BTreeMap::from(UNAVAILABLE.map(|call| (call, Vec::new())));
        for &(call, argument) in WITH_A_MODE {
            let has = |bit: u32| {
                let test = SeccompCmpOp::MaskedEq(bit.into());
                SeccompRule::new(vec![SeccompCondition::new(
                    argument,
                    SeccompCmpArgLen::Dword,
                    test,
                    bit.into(),
                )?])
            };
            rules.insert(call, vec![has(libc::S_ISUID)?, has(libc::S_ISGID)?]);
        }
        rules.extend(rules.clone().into_iter().map(|(call, rules)| (call + X32, rules)));
        let refusal = SeccompAction::Errno(libc::ENOSYS.cast_unsigned());
        BpfProgram::try_from(SeccompFilter::new(
            rules,
            SeccompAction::Allow,
            refusal,
            std::env::consts::ARCH.try_into()?,
        )?)
    };
    let program = compile().map_err(io::Error::other)?;
    Ok(program
        .iter()
        .flat_map(|step| [&step.code.to_ne_bytes()[..], &[step.jt, step.jf], &step.k.to_ne_bytes()].concat())
        .collect())
}
