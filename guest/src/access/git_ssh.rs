//! git's ssh command. It relays a forge's git service through the host, and is real ssh for anything else.

use std::ffi::OsString;
use std::io::{self, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::{env, fs};

use boxlink_protocol::message::control::Call;
use boxlink_protocol::os::reason;

use super::connect;
use super::files::FORGES;
use crate::ctl;

pub const NAME: &str = "boxlink-ssh";

/// What ssh exits with when it cannot connect.
const SSH_FAILED: u8 = 255;

pub fn run() -> u8 {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    // git and git-lfs put their options first, then the host, then one word for the command.
    if let [.., Some(destination), Some(command)] =
        arguments.iter().map(|word| word.to_str()).collect::<Vec<_>>()[..]
        && let Some(host) = destination.rsplit('@').next().map(str::to_lowercase)
        && command.starts_with("git-")
        && ctl::guest_folder()
            .and_then(|folder| fs::read_to_string(folder.join(FORGES)))
            .is_ok_and(|all| all.lines().any(|forge| forge == host))
    {
        let version_2 =
            env::var("GIT_PROTOCOL").is_ok_and(|wanted| wanted.split(':').any(|part| part == "version=2"));
        return ctl::call(&Call::GitSsh { host, command: command.into(), version_2 }, true);
    }
    let held = ctl::guest_folder().map(|folder| super::held::ssh_options(&folder)).unwrap_or_default();
    let error = std::process::Command::new("ssh").args(held).args(arguments).exec();
    crate::warn(format_args!("cannot run ssh: {}", reason(&error)));
    SSH_FAILED
}

/// Joins stdin and stdout to `host` through the proxy port, as ssh's `ProxyCommand`.
pub fn tunnel(host: &str, port: u16) -> io::Result<()> {
    let proxy = env::var("https_proxy").map_err(|_| io::Error::other("https_proxy is not set"))?;
    let target = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    let (address, request) = connect::request(&proxy, &target);
    let mut socket = TcpStream::connect(address.parse::<std::net::SocketAddr>().map_err(io::Error::other)?)?;
    socket.set_nodelay(true)?;
    socket.write_all(request.as_bytes())?;
    connect::granted(&socket)?;
    ctl::feed(socket.try_clone()?.into());
    crate::bridge::copy(socket, ctl::raw_stdout()?)
}
