//! Starts the optional main command, which shares the guest's stdio.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::SigSet;
use nix::unistd::{Pid, getpgrp, getpid, tcgetpgrp, tcsetpgrp};

use super::Error;
use crate::exec::Environment;

pub fn start(argv: &[OsString], environment: &Environment) -> Result<Option<Pid>, Error> {
    let Some((program, arguments)) = argv.split_first() else { return Ok(None) };
    let stdin = io::stdin();
    let in_foreground = tcgetpgrp(&stdin) == Ok(getpgrp());
    let mut command = Command::new(program);
    // In a group of its own, it gets the terminal's signals once, and not from us as well.
    command.args(arguments).envs(environment.iter()).process_group(0);
    let prepare = move || {
        if in_foreground {
            tcsetpgrp(&stdin, getpid())?;
        }
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: the closure makes only system calls, and this process has no other thread.
    unsafe { command.pre_exec(prepare) };
    let child =
        command.spawn().map_err(|source| Error::Main { program: program.display().to_string(), source })?;
    Ok(Some(Pid::from_raw(child.id().cast_signed())))
}
