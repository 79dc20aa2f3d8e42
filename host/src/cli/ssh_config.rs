//! `ssh-config`, and the `ssh-proxy` that it makes ssh run.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::{env, fs, process};

use boxlink::{Client, Error, Home, Result, Stdio, Streams};
use boxlink_protocol::descriptor::set_nonblocking;
use boxlink_protocol::os;
use clap::Args;

use super::{Status, output, own_program};

const SUFFIX: &str = ".box";

/// ssh keeps the first value that it reads, so defaults are spelled out to shut out a later `Host *`.
const SETTINGS: &str = "    ProxyUseFdpass no
    CanonicalizeHostname no
    # A name that the box does not have means its usual user.
    User boxlink
    # The box is not trusted. A forwarded agent or display would go round boxlink's filter.
    ForwardAgent no
    ForwardX11 no
    ForwardX11Trusted no
    Tunnel no
    SetEnv BOXLINK_SSH=1
    ControlMaster no
    ControlPath none
    # The link needs no login, so the box is offered no key and cannot ask for a password.
    IdentityAgent none
    IdentityFile none
    PubkeyAuthentication no
    PasswordAuthentication no
    KbdInteractiveAuthentication no
    HostbasedAuthentication no
    GSSAPIAuthentication no
    GSSAPIDelegateCredentials no
    # The link has proved which box this is, and the host key is new each time.
    StrictHostKeyChecking no
    UserKnownHostsFile /dev/null
    GlobalKnownHostsFile /dev/null
    UpdateHostKeys no
    VerifyHostKeyDNS no
    CheckHostIP no
    LogLevel ERROR
    HostKeyAlgorithms ssh-ed25519
    KexAlgorithms curve25519-sha256
    Ciphers aes128-gcm@openssh.com,aes256-gcm@openssh.com,chacha20-poly1305@openssh.com
    Compression no";

#[derive(Debug, Args)]
pub struct SshConfig {
    /// Save it, and include it first in ~/.ssh/config
    #[arg(long)]
    install: bool,
}

impl SshConfig {
    pub fn run(self, client: &Client) -> Status {
        let [folder, ..] = client.home().folders();
        // An editor that the desktop starts has neither this shell's PATH nor its BOXLINK_HOME.
        let home = env::var_os("BOXLINK_HOME").filter(|home| !home.is_empty()).map(|_| folder);
        let config = config(&own_program(), home)?;
        if self.install { install(&config, &folder.join("ssh_config")) } else { output::line(config) }?;
        Ok(0)
    }
}

/// `%n` keeps the capitals that `%h` loses. The pattern keeps out names that would escape its quotes.
fn config(program: &Path, home: Option<&Path>) -> Result<String> {
    // PATH comes second, for when the program has been moved.
    let program = match program.parent().zip(program.file_name()) {
        Some((folder, name)) if !text(folder)?.contains(':') => {
            format!("env PATH={}:\"$PATH\" {}", shell_word(folder)?, shell_word(name.as_ref())?)
        }
        _ => shell_word(program)?,
    };
    let home = home.map(shell_word).transpose()?.map(|home| format!(" --home {home}")).unwrap_or_default();
    Ok(format!(
        "# Written by `boxlink ssh-config`.\n\
         Host *{SUFFIX} \"!*'*\"\n    ProxyCommand {program} ssh-proxy{home} -- '%n'\n{SETTINGS}"
    ))
}

fn text(path: &Path) -> Result<&str> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    text.ok_or_else(|| Error::failed(format_args!("ssh's configuration cannot hold the path {path:?}")))
}

/// Quotes for ssh and then for the user's shell. Both ssh and fish act on a backslash in single quotes.
fn shell_word(path: &Path) -> Result<String> {
    let escape = |c| match c {
        '\'' | '\\' => format!("'\\{c}'"),
        '%' => "%%".into(),
        _ => c.to_string(),
    };
    Ok(format!("'{}'", text(path)?.chars().map(escape).collect::<String>()))
}

/// The argument is a glob, so a wildcard can stand for what releases of ssh escape in different ways.
fn include_line(path: &Path) -> Result<String> {
    let escape = |c| match c {
        '*' | '?' | '[' | '$' => format!("[{c}]"),
        '%' | '"' | '\\' => "?".into(),
        _ => c.to_string(),
    };
    Ok(format!("Include \"{}\"", text(path)?.chars().map(escape).collect::<String>()))
}

/// `config` with `line` as its first line and nowhere else, and without a byte order mark, which ssh rejects.
fn with_first_line(config: &[u8], line: &str) -> Vec<u8> {
    let lines = || os::without_bom(config).split_inclusive(|&byte| byte == b'\n');
    let end = if lines().next().is_some_and(|first| first.ends_with(b"\r\n")) { "\r\n" } else { "\n" };
    let others = lines().filter(|other| other.trim_ascii_end() != line.as_bytes());
    [line.as_bytes(), end.as_bytes()].into_iter().chain(others).flatten().copied().collect()
}

fn install(config: &str, ours: &Path) -> Result<()> {
    let line = include_line(ours)?;
    let theirs = env::home_dir().ok_or_else(|| Error::failed("there is no home folder"))?.join(".ssh/config");
    os::rewrite_file(ours, format!("{config}\n").as_bytes(), 0o600)
        .map_err(Error::cannot(format!("write {}", ours.display())))?;
    let cannot_read = || Error::cannot(format!("read {}", theirs.display()));
    let before = os::if_present(fs::read(&theirs)).map_err(cannot_read())?.unwrap_or_default();
    // A line of UTF-8 would spoil a file that is in UTF-16.
    os::text_of(&before).map_err(cannot_read())?;
    let after = with_first_line(&before, &line);
    if after != before {
        os::rewrite_file(&theirs, &after, 0o600)
            .map_err(Error::cannot(format!("put `{line}` first in {}", theirs.display())))?;
    }
    let settings = settings_for_boxes(&theirs)?;
    output::remark(format_args!("{} includes {}; try `ssh NAME{SUFFIX}`", theirs.display(), ours.display()));
    warn_of_leaks(&settings);
    Ok(())
}

/// What ssh makes of `config` for a box. With no ssh to ask, that is nothing.
fn settings_for_boxes(config: &Path) -> Result<String> {
    let asked = process::Command::new("ssh").arg("-GF").arg(config).arg(format!("any{SUFFIX}")).output();
    let Ok(answer) = asked else { return Ok(String::new()) };
    if answer.status.success() {
        return Ok(String::from_utf8_lossy(&answer.stdout).into());
    }
    let said = String::from_utf8_lossy(&answer.stderr);
    Err(Error::failed(format_args!(
        "the Include is in {}, but ssh rejects that file: {:.500}",
        config.display(),
        said.lines().map(str::trim).collect::<Vec<_>>().join("; ")
    )))
}

/// `RemoteForward` and `SendEnv` add up across blocks, so no earlier block can turn them off.
fn warn_of_leaks(settings: &str) {
    let leaks = |line: &&str| match line.split_once(' ') {
        Some(("sendenv", name)) => name != "LANG" && !name.starts_with("LC_"),
        Some((keyword, _)) => keyword == "remoteforward",
        None => false,
    };
    for line in settings.lines().filter(leaks) {
        output::remark(format_args!("your `{line}` applies to boxes too; add `!*{SUFFIX}` to its Host line"));
    }
}

#[derive(Debug, Args)]
pub struct SshProxy {
    /// In place of BOXLINK_HOME
    #[arg(long, value_name = "PATH")]
    home: Option<PathBuf>,

    name: String,
}

impl SshProxy {
    pub fn run(self, client: &Client) -> Status {
        let home = self.home.map(Home::at).transpose()?;
        let elsewhere = home.map(|home| Client::with_home(home).program(own_program()));
        let client = elsewhere.as_ref().unwrap_or(client);
        let name = spelled_right(client, self.name.strip_suffix(SUFFIX).unwrap_or(&self.name))?;
        // ssh made these pipes for us alone, and the daemon serves one that does not block without a thread.
        if !io::stdin().is_terminal() {
            set_nonblocking(io::stdin())
                .and(set_nonblocking(io::stdout()))
                .map_err(Error::cannot("set up ssh's pipes"))?;
        }
        let streams = Streams { stdin: Stdio::Inherit, ..Streams::default() };
        Ok(client.sandbox(&name).ssh_server(streams)?.wait()?.code())
    }
}

/// Host names have no case, and editors lower theirs. Boxes that differ only in case need the exact name.
fn spelled_right(client: &Client, name: &str) -> Result<String> {
    let boxes = client.list()?;
    let alike: Vec<_> = boxes.iter().filter(|info| info.name.as_str().eq_ignore_ascii_case(name)).collect();
    Ok(if let [only] = alike[..] { only.name.to_string() } else { name.into() })
}
