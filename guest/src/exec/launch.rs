//! Turns the host's request into a running process, or into the reason why there is none.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use boxlink_protocol::message::Failure;
use boxlink_protocol::message::exec::Exec;
use boxlink_protocol::os::reason;
use nix::errno::Errno;
use nix::libc;
use nix::unistd::{Pid, getegid, geteuid};

use super::account::Account;
use super::environment::Environment;
use super::family::Tag;
use super::spawn::{Launch, Stage, spawn};
use super::stdio::Stdio;

const SHELL: &str = "/bin/sh";

pub struct Launched {
    pub pid: Pid,
    pub argv: Vec<OsString>,
    pub stdio: Stdio,
}

pub fn launch(
    exec: &Exec,
    base: &Environment,
    descriptor_limit: libc::rlimit,
    tag: Option<Tag>,
) -> Result<Launched, Failure> {
    let account = exec.user.as_deref().map(Account::find).transpose()?;
    let environment = environment_for(exec, base, account.as_ref());
    // Only root may set even the ids that it already has.
    let is_us = |account: &Account| (account.uid, account.gid) == (geteuid().as_raw(), getegid().as_raw());
    let account = account.filter(|account| !is_us(account));

    let mut argv: Vec<_> = exec.argv.iter().map(|word| word.as_os_str().to_owned()).collect();
    if argv.is_empty() {
        argv.push(login_shell(&environment).into());
    }
    let candidates = match argv[0].as_bytes() {
        [] => Vec::new(),
        name if name.contains(&b'/') => vec![c_string(&argv[0])?],
        _ => environment.path().map(|folder| c_string(folder.join(&argv[0]))).collect::<Result<_, _>>()?,
    };
    let words = argv.iter().map(c_string).collect::<Result<Vec<_>, _>>()?;
    let assignments =
        environment.iter().map(|(name, value)| c_string([name.as_os_str(), value].join("=".as_ref())));
    let env = assignments.collect::<Result<Vec<_>, _>>()?;
    let dir = exec.dir.as_ref().map(|dir| c_string(dir.as_os_str())).transpose()?;
    let stdio = Stdio::for_command(exec, account.as_ref().map(|account| account.uid))
        .map_err(|error| Failure::new(format!("cannot set up the command's streams: {}", reason(&error))))?;

    let launch = Launch {
        candidates: &candidates,
        argv: &words,
        env: &env,
        dir: dir.as_deref(),
        stdio: stdio.child.each_ref().map(AsFd::as_fd),
        terminal: exec.terminal.is_some(),
        account: account.as_ref(),
        descriptor_limit,
        tag,
    };
    let spawned = match spawn(&launch) {
        // A script with no `#!` line is a shell script, here as everywhere.
        Err((Stage::Exec(index), Errno::ENOEXEC)) if is_text(exec, &candidates[index]) => {
            let shell = [c_string(SHELL)?];
            let words = [&shell, &candidates[index..=index], &words[1..]].concat();
            spawn(&Launch { candidates: &shell, argv: &words, ..launch })
        }
        other => other,
    };
    let pid = spawned.map_err(|(stage, errno)| explain(exec, &argv[0], stage, errno))?;
    Ok(Launched { pid, argv, stdio })
}

fn environment_for(exec: &Exec, base: &Environment, account: Option<&Account>) -> Environment {
    let mut environment = base.clone();
    if let Some(folder) =
        base.get(crate::folder::VARIABLE).and_then(|guest| crate::access::held::gh_folder(guest.as_ref()))
    {
        environment.set("GH_CONFIG_DIR", folder);
    }
    if let Some(account) = account {
        environment.log_in(account);
    }
    if let Some(terminal) = &exec.terminal {
        environment.describe_terminal(&terminal.name);
    }
    for (name, value) in &exec.env {
        environment.set(name.as_os_str(), value.as_os_str());
    }
    environment
}

/// The shell that an empty command would start.
pub fn shell_for(exec: &Exec, base: &Environment) -> OsString {
    let account = exec.user.as_deref().and_then(|user| Account::find(user).ok());
    login_shell(&environment_for(exec, base, account.as_ref())).into()
}

fn login_shell(environment: &Environment) -> &OsStr {
    let usable = |shell: &&Path| shell.is_file() && !shell.ends_with("nologin") && !shell.ends_with("false");
    environment.get("SHELL").map(Path::new).filter(usable).map_or(SHELL.as_ref(), Path::as_os_str)
}

fn c_string(text: impl AsRef<OsStr>) -> Result<CString, Failure> {
    CString::new(text.as_ref().as_bytes())
        .map_err(|_| Failure::new("an argument or variable holds a NUL byte"))
}

fn is_text(exec: &Exec, program: &CString) -> bool {
    let path = exec.dir.clone().unwrap_or_default().as_path().join(OsStr::from_bytes(program.as_bytes()));
    let mut head = [0; 128];
    File::open(path).and_then(|mut file| file.read(&mut head)).is_ok_and(|count| !head[..count].contains(&0))
}

fn explain(exec: &Exec, program: &OsStr, stage: Stage, errno: Errno) -> Failure {
    let (program, why) = (program.display(), errno.desc());
    match (stage, errno) {
        (Stage::Search, _) if program.to_string().contains(' ') => Failure::NotFound(format!(
            "{program}: no such program in the box; give each word by itself, or use sh -c"
        )),
        (Stage::Search, _) => Failure::NotFound(format!("{program}: no such program in the box")),
        (Stage::Exec(_), Errno::ENOENT) => Failure::NotFound(format!(
            "{program}: its interpreter or dynamic loader is not in the box (or its #! line ends in a carriage return)"
        )),
        (Stage::Exec(_), _) => Failure::NotExecutable(format!("{program}: cannot be run: {why}")),
        (Stage::Folder, _) => {
            Failure::new(format!("cannot enter {}: {why}", exec.dir.clone().unwrap_or_default()))
        }
        (Stage::User, _) => Failure::new(format!(
            "cannot run as {}: {why}; only a guest that runs as root can change user",
            exec.user.as_deref().unwrap_or_default()
        )),
        (Stage::Setup, _) => Failure::new(format!("cannot start a process: {why}")),
    }
}
