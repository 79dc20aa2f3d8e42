//! Turns a user name and a channel's requests into a command for the exec code.

use std::path::Path;

use boxlink_protocol::message::exec::Exec;
use boxlink_protocol::os::OsBytes;
use nix::unistd::geteuid;

use crate::bridge;
use crate::exec::{Account, Environment, shell_for};

/// Works even if the program's file has been replaced, or is in a folder that the user cannot enter.
const RUNNING_PROGRAM: &str = "/proc/self/exe";

/// These lead to the box's agent filter and tools, and the client's values mean nothing here.
const RESERVED_VARIABLES: [&str; 2] = ["SSH_AUTH_SOCK", "PATH"];

const MAX_VARIABLES: usize = 256;

/// What a session channel is asked to run.
pub enum Program<'a> {
    Shell,
    Command(&'a [u8]),
    Sftp,
}

/// The user to run as, or `None` for the guest's own: ssh always sends a name, meaningful here or not.
pub fn user(name: &str) -> Option<String> {
    (geteuid().is_root() && listed(name).is_some()).then(|| name.into())
}

/// The user of exactly this name.
pub fn listed(user: &str) -> Option<Account> {
    Account::find(user).ok().filter(|account| account.name.as_deref() == Some(user))
}

/// Says whether the variable was taken.
pub fn set_variable(exec: &mut Exec, name: &str, value: &str) -> bool {
    let well_formed = !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0');
    let allowed = well_formed && !RESERVED_VARIABLES.contains(&name) && exec.env.len() < MAX_VARIABLES;
    exec.env.extend(allowed.then(|| (name.into(), value.into())));
    allowed
}

pub fn argv(program: &Program<'_>, exec: &Exec, environment: &Environment) -> Vec<OsBytes> {
    match program {
        Program::Shell => Vec::new(),
        Program::Command(line) => {
            vec![shell_for(exec, environment).into(), "-c".into(), OsBytes(line.to_vec())]
        }
        Program::Sftp if Path::new(RUNNING_PROGRAM).exists() => vec![RUNNING_PROGRAM.into(), "sftp".into()],
        Program::Sftp => vec![bridge::own_program().into(), "sftp".into()],
    }
}
