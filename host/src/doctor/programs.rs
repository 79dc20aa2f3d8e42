//! Checks the guest, git and gh by running them.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;

use boxlink_protocol::os;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Fault, Finding, PATIENCE};
use crate::guest_binary;
use crate::rpc::{RELEASE, Surroundings};
use crate::settings::{Credentials, GithubAccess, Settings};

/// The first whose `fetch` has `--no-write-fetch-head`.
const OLDEST_GIT: [u32; 2] = [2, 29];

/// Gives what a program printed, or else why it failed.
pub fn run(command: &mut Command) -> Result<String, String> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = command.spawn().map_err(|error| os::reason(&error))?;
    let (pid, (sender, ended)) = (Pid::from_raw(child.id().cast_signed()), mpsc::channel());
    std::thread::spawn(move || sender.send(child.wait_with_output()));
    let Ok(output) = ended.recv_timeout(PATIENCE) else {
        let _ = kill(pid, Signal::SIGKILL);
        return Err("it did not finish".into());
    };
    let output = output.map_err(|error| os::reason(&error))?;
    let first_line =
        |bytes| format!("{:.300}", String::from_utf8_lossy(bytes).trim().lines().next().unwrap_or_default());
    match first_line(&output.stderr) {
        _ if output.status.success() => Ok(first_line(&output.stdout)),
        complaint if complaint.is_empty() => Err(output.status.to_string()),
        complaint => Err(complaint),
    }
}

/// How to install a package with this machine's package manager.
fn install(package: &str) -> String {
    let others = ["dnf", "zypper", "pacman", "apk", "brew"];
    let manager = ["apt"].into_iter().chain(others).find(|name| which::which(name).is_ok());
    let longer = if package == "gh" { "github-cli" } else { package };
    match manager.unwrap_or(if cfg!(target_os = "macos") { "brew" } else { "apt" }) {
        "brew" => format!("run `brew install {package}`"),
        "pacman" => format!("run `sudo pacman -S {longer}`"),
        "apk" => format!("run `sudo apk add {longer}`"),
        manager => format!("run `sudo {manager} install {package}`"),
    }
}

/// The first two numbers of the version in a line such as `git version 2.39.5`.
fn version(line: &str) -> Option<[u32; 2]> {
    line.split_whitespace().find_map(|word| {
        let mut numbers = word.split('.').map(|number| number.parse().ok());
        Some([numbers.next()??, numbers.next()??])
    })
}

/// Finds a program on `PATH`, and gives its path and what it says its version is.
pub fn find(program: &str, package: &str, oldest: [u32; 2]) -> Result<(PathBuf, String), Fault> {
    let fault = |detail: String| Fault::failed(detail, install(package));
    let path = which::which(program).map_err(|_| fault(format!("there is no {program} on PATH")))?;
    let line = run(offline(&path).arg("--version"))
        .map_err(|why| fault(format!("{} does not run: {why}", path.display())))?;
    if version(&line).is_some_and(|version| version < oldest) {
        return Err(fault(format!("{line} is older than {}.{}", oldest[0], oldest[1])));
    }
    Ok((path, line))
}

/// As under the daemon, a token in the environment counts for nothing. gh is kept from calling home.
fn offline(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(Surroundings::here().variables).current_dir("/");
    command.env("GH_TELEMETRY", "0").env("GH_NO_UPDATE_NOTIFIER", "1");
    command
}

/// The daemon looks for the guest beside itself, and it is `boxlink`, which this process need not be.
pub fn guest(settings: &Settings, boxlink: &Path) -> Finding {
    let beside = || Some(which::which(boxlink).ok()?.canonicalize().ok()?.parent()?.to_owned());
    let settings = Settings { guest_dir: settings.guest_dir.clone().or_else(beside), ..settings.clone() };
    let mend = format!(
        "install boxlink-guest {RELEASE} there as you installed boxlink, or run `boxlink config set guest.dir FOLDER`"
    );
    let path = guest_binary::locate(&settings, ARCH).map_err(|missing| Fault::failed(missing, &mend))?;
    let shown = path.display();
    if !cfg!(target_os = "linux") {
        return Ok(format!("{shown}, which only Linux can run"));
    }
    if nix::unistd::access(&path, nix::unistd::AccessFlags::X_OK).is_err() {
        return Err(Fault::failed(format!("{shown} is not executable"), format!("run `chmod +x {shown}`")));
    }
    match run(Command::new(&path).arg("--version")) {
        Ok(line) if line == format!("boxlink-guest {RELEASE}") => Ok(format!("release {RELEASE} at {shown}")),
        Ok(line) => Err(Fault::failed(format!("{shown} is of another release: {line}"), mend)),
        Err(why) => Err(Fault::failed(format!("{shown} does not run: {why}"), mend)),
    }
}

pub fn git() -> Finding {
    find("git", "git", OLDEST_GIT).map(|(_, version)| version)
}

/// `scopes` has the settings of each box, and of a new one.
pub fn gh(scopes: &[Settings]) -> Finding {
    let relying = || scopes.iter().filter(|settings| settings.credentials == Credentials::Gh);
    if relying().next().is_none() {
        return Ok("not needed, since github.credentials is not gh".into());
    }
    let in_use = relying().any(|settings| settings.github_access != GithubAccess::Off);
    let (path, version) = find("gh", "gh", [2, 0]).map_err(|fault| fault.matters(in_use))?;
    let enterprise = relying().flat_map(|settings| &settings.github_hosts).map(ToString::to_string);
    let hosts: Vec<_> = enterprise.chain(["github.com".into()]).collect();
    // Unlike `gh auth status`, this asks no server.
    let has_login = |host: &&String| run(offline(&path).args(["auth", "token", "--hostname", host])).is_ok();
    let host = hosts.iter().find(has_login).ok_or_else(|| {
        let mend = format!("run `gh auth login --hostname {}`", hosts[0]);
        Fault::failed("it has no login, and --github needs one", mend).matters(in_use)
    })?;
    Ok(format!("{version}, with a login for {host}, which `boxlink access` tries"))
}

#[cfg(test)]
mod tests {
    use super::version;

    #[test]
    fn a_version_is_found_among_other_words() {
        assert_eq!(version("git version 2.39.5 (Apple Git-154)"), Some([2, 39]));
        assert_eq!(version("bubblewrap 0.12.0"), Some([0, 12]));
        assert_eq!(version("gh version DEV"), None);
    }
}
