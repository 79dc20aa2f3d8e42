//! The options that a box's container is made with, which depend on how its engine is set up.

use std::io;

use boxlink::settings::Endpoint;
use boxlink::{Engine, Home, Mount};
use boxlink_protocol::handshake::Token;

use super::mounts::resolved;
use crate::daemon::coding_agents::programs;
use crate::daemon::proxy::upstream::is_localhost;
use crate::daemon::transport::PLACED_GUEST;
use crate::daemon::transport::container::Cli;

const ALWAYS: [&str; 5] =
    ["--network=none", "--init=false", "--no-healthcheck", "--stop-signal=SIGTERM", "--entrypoint"];

/// What docker's client copies from its own settings into a container, passwords and all, unless they are given.
const PROXY_VARIABLES: [&str; 5] = ["http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy"];

/// Beside a container's copy of the guest.
pub const SECCOMP_FILE: &str = "seccomp";

pub struct Options {
    pub for_engine: Vec<String>,
    pub for_guest: Vec<String>,
    /// Whether the engine is on another machine, where none of the host's files are.
    pub is_remote: bool,
}

fn is_boxlinks(home: &Home, mount: &Mount) -> bool {
    home.folders()
        .iter()
        .any(|folder| mount.source.starts_with(folder) || mount.source.starts_with(resolved(folder)))
}

/// Under SELinux a container reads only what has its label. boxlink's own files are given that, and the user's never.
pub fn volume(home: &Home, mount: &Mount) -> io::Result<String> {
    let (source, target) = (mount.source.display().to_string(), mount.path.display().to_string());
    if source.contains(':') || target.contains(':') {
        return Err(io::Error::other(format!(
            "a container cannot mount {target}, which has a colon in its path"
        )));
    }
    let (access, label) =
        (if mount.writable { "rw" } else { "ro" }, if is_boxlinks(home, mount) { ",z" } else { "" });
    Ok(format!("--volume={source}:{target}:{access}{label}"))
}

/// An engine behind a Unix socket or on loopback is on this machine, or in a VM that shares its files.
fn is_remote(Cli(engine, surroundings): Cli<'_>) -> bool {
    let address =
        surroundings.variables.get(if engine == Engine::Docker { "DOCKER_HOST" } else { "CONTAINER_HOST" });
    let server =
        address.and_then(|address| address.split_once("://")).filter(|(scheme, _)| *scheme != "unix");
    server.is_some_and(|(_, rest)| {
        let host = rest.split('/').next().unwrap_or_default().rsplit('@').next().unwrap_or_default();
        !boxlink_protocol::tcp::split_port(host).is_some_and(|(name, _)| is_localhost(&Endpoint::https(name)))
    })
}

async fn is_rootless(cli: Cli<'_>) -> io::Result<bool> {
    Ok(match cli.0 {
        Engine::Podman => cli.run(&["info", "--format", "{{.Host.Security.Rootless}}"]).await? == "true",
        Engine::Docker => cli.run(&["info", "--format", "{{.SecurityOptions}}"]).await?.contains("rootless"),
    })
}

impl Options {
    pub async fn choose(
        cli: Cli<'_>,
        home: &Home,
        id: Token,
        image: &str,
        mounts: &[Mount],
    ) -> io::Result<Self> {
        let for_engine = ALWAYS.into_iter().chain([PLACED_GUEST]).map(Into::into).collect();
        let mut options = Self { for_engine, for_guest: Vec::new(), is_remote: is_remote(cli) };
        let unset = PROXY_VARIABLES.iter().flat_map(|name| [name.to_string(), name.to_uppercase()]);
        match cli.0 {
            Engine::Podman => options.for_engine.push("--http-proxy=false".into()),
            Engine::Docker => options.for_engine.extend(unset.map(|name| format!("--env={name}="))),
        }
        if options.is_remote {
            return match mounts.iter().find(|mount| mount.path.as_os_str() != programs::IN_BOX) {
                Some(mount) => Err(io::Error::other(format!(
                    "{} is on another machine, so it cannot mount {}",
                    cli.0,
                    mount.path.display()
                ))),
                None => Ok(options),
            };
        }
        for mount in mounts {
            options.for_engine.push(volume(home, mount)?);
        }
        if !mounts.iter().all(|mount| is_boxlinks(home, mount)) {
            options.for_engine.push("--security-opt=label=disable".into());
        }
        if !mounts.iter().any(|mount| mount.writable) {
            return Ok(options);
        }
        if !is_rootless(cli).await? {
            options.forbid_setuid(home, id)?;
        } else if cli.0 == Engine::Podman {
            // Without it, only the container's root is the user, and any other could write nothing.
            let user = cli.run(&["image", "inspect", "--format", "{{.Config.User}}", image]).await?;
            let is_root = ["", "0", "root"].contains(&user.split(':').next().unwrap_or_default());
            let as_user = format!("--user={}:{}", nix::unistd::geteuid(), nix::unistd::getegid());
            options.for_engine.extend(["--userns=keep-id".into(), as_user].into_iter().filter(|_| !is_root));
        }
        Ok(options)
    }

    /// The guest loads the filter, since one that is given to the engine would replace the engine's own.
    #[cfg(target_os = "linux")]
    fn forbid_setuid(&mut self, home: &Home, id: Token) -> io::Result<()> {
        const IN_BOX: &str = "/.boxlink/seccomp";
        let folder = super::image::guest_folder(home, id);
        let source = folder.join(SECCOMP_FILE);
        std::fs::create_dir_all(folder)?;
        boxlink_protocol::os::replace_file(&source, &super::seccomp::for_root_container()?, 0o644)?;
        self.for_engine.push(volume(home, &Mount { path: IN_BOX.into(), source, writable: false })?);
        self.for_guest.push(format!("--seccomp={IN_BOX}"));
        Ok(())
    }

    /// Elsewhere the engine is in a VM, which writes the host's files as the user.
    #[cfg(not(target_os = "linux"))]
    fn forbid_setuid(&mut self, _: &Home, _: Token) -> io::Result<()> {
        Ok(())
    }
}
