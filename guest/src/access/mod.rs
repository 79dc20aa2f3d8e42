//! How programs in the box use the host's access: the proxy port, the sockets, and the files that point at them.

mod caller;
mod connect;
mod doors;
mod files;
pub mod git_ssh;
pub mod gpg;
pub mod held;
pub mod mcp;
pub mod network;
mod proxy;

use std::io;
use std::sync::Arc;

use boxlink_protocol::message::Failure;
use boxlink_protocol::message::access::Briefing;
use boxlink_protocol::os::reason;
use boxlink_protocol::session::Control;

use self::doors::Doors;
pub use self::files::STATUS;
use self::proxy::Proxy;
use crate::exec::Environment;
use crate::folder::{self, Folder};
use crate::server::Guest;

/// Bound before any command starts, so that none finds a port or a file missing.
pub struct Access {
    doors: Doors,
    proxy: Proxy,
}

impl Access {
    pub fn prepare(folder: &Folder) -> io::Result<Self> {
        folder.link_tools()?;
        files::write_missing(folder)?;
        Ok(Self { doors: Doors::bind(folder)?, proxy: Proxy::bind() })
    }

    /// Points git, gh, ssh and the usual HTTP clients at the guest.
    pub fn announce(&self, folder: &Folder, environment: &mut Environment) {
        let at = |name| folder.path().join(name);
        environment.set(folder::VARIABLE, folder.path());
        let agent = folder.agent_socket().unwrap_or_else(|error| {
            crate::warn(format_args!(
                "SSH_AUTH_SOCK is too long for ssh ({}); use a shorter --dir",
                reason(&error)
            ));
            at(folder::AGENT_SOCKET)
        });
        environment.set("SSH_AUTH_SOCK", agent);
        environment.set("GIT_CONFIG_SYSTEM", at(files::GIT_CONFIG));
        // npm overrides git's own setting unless this is set. The folder is on PATH.
        environment.set("GIT_SSH_COMMAND", git_ssh::NAME);
        for name in ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"] {
            environment.set(name, at(files::CERTIFICATES));
        }
        let switches = [
            ("CARGO_NET_GIT_FETCH_WITH_CLI", "true"),
            ("GH_NO_EXTENSION_UPDATE_NOTIFIER", "1"),
            ("GH_NO_UPDATE_NOTIFIER", "1"),
            ("GH_TELEMETRY", "0"),
            ("NODE_USE_ENV_PROXY", "1"),
        ];
        switches.into_iter().for_each(|(name, value)| environment.set(name, value));
        self.proxy.announce(environment);
    }

    pub fn open(self, guest: &Arc<Guest>) -> io::Result<()> {
        self.doors.open(guest)?;
        self.proxy.open(guest)
    }
}

pub async fn brief(guest: &Guest, briefing: Briefing, control: &mut Control) -> Result<(), Failure> {
    let written = files::write(&guest.folder, &briefing);
    guest.credential_hosts.send_replace(briefing.credential_hosts);
    written.map_err(|error| {
        Failure::new(format!("cannot write to {}: {}", guest.folder.path().display(), reason(&error)))
    })?;
    Ok(control.reply(()).await?)
}
