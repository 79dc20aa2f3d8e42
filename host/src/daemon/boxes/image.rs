//! A box that boxlink starts from an image: a container with no network, and the guest as its PID 1.

use std::path::PathBuf;
use std::{fs, io};

use boxlink::settings::Settings;
use boxlink::{BoxName, Engine, Error, Home, Mount, Result};
use boxlink_protocol::handshake::Token;
use boxlink_protocol::os;

use super::image_options::{Options, SECCOMP_FILE, volume};
use crate::daemon::guest_binary;
use crate::daemon::transport::PLACED_GUEST;
use crate::daemon::transport::container::Cli;

/// Longer than the guest's own shutdown takes.
const STOP_SECONDS: &str = "8";

pub fn container_name(name: &BoxName, id: Token) -> String {
    format!("boxlink-{name}-{id}")
}

/// The engine that the settings name, or else the first that is installed.
pub fn choose_engine(settings: &Settings, path: Option<&String>) -> Result<Engine> {
    let installed = |engine: &Engine| which::which_in(engine.to_string(), path, "/").is_ok();
    let found =
        settings.image_engine.or_else(|| [Engine::Podman, Engine::Docker].into_iter().find(installed));
    found.ok_or_else(|| Error::failed("--image needs podman or docker, and neither is on PATH"))
}

pub(super) fn guest_folder(home: &Home, id: Token) -> PathBuf {
    home.state().join("guests").join(id.to_string())
}

/// A container keeps the paths of its mounts for good, so it is given a copy of the guest that never moves.
async fn copy_guest(home: &Home, id: Token, arch: &str, settings: &Settings) -> io::Result<PathBuf> {
    let (guest, folder) =
        (guest_binary::find(settings, arch).map_err(io::Error::other)?, guest_folder(home, id));
    let copy = folder.join(arch);
    tokio::task::spawn_blocking(move || {
        fs::create_dir_all(folder)?;
        os::replace_file(&copy, &fs::read(guest)?, 0o755).map(|()| copy)
    })
    .await?
}

/// Starts the container, having made it if this is the first time. Its files last until it is deleted.
pub async fn start(
    cli: Cli<'_>,
    home: &Home,
    name: &BoxName,
    id: Token,
    image: &str,
    mounts: &[Mount],
    settings: &Settings,
) -> Result<()> {
    let container = container_name(name, id);
    let start = async {
        if cli.is_running(&container).await?.is_none() {
            let arch = match cli.arch_of(image).await {
                Ok(arch) => arch,
                Err(_) => cli.run(&["pull", "--quiet", image]).await.and(cli.arch_of(image).await)?,
            };
            let options = Options::choose(cli, home, id, image, mounts).await?;
            let mut words =
                ["create", "--name", &container, "--hostname", name.as_str()].map(String::from).to_vec();
            words.extend(options.for_engine);
            if !options.is_remote {
                let guest = copy_guest(home, id, &arch, settings).await?;
                words.push(volume(
                    home,
                    &Mount { path: PLACED_GUEST.into(), source: guest, writable: false },
                )?);
            }
            words.extend(
                [image.into(), "serve".into(), format!("--listen=bridge:{id}")]
                    .into_iter()
                    .chain(options.for_guest),
            );
            cli.run(&words.iter().map(String::as_str).collect::<Vec<_>>()).await?;
            if options.is_remote {
                cli.place_guest(&container, &guest_binary::find(settings, &arch).map_err(io::Error::other)?)
                    .await?;
            }
        } else if let Some(copy) = fs::read_dir(guest_folder(home, id))
            .into_iter()
            .flatten()
            .flatten()
            .find(|file| file.file_name() != SECCOMP_FILE)
        {
            // The guest that it had will do if there is no other.
            let _ = copy_guest(home, id, &copy.file_name().to_string_lossy(), settings).await;
        }
        cli.run(&["start", &container]).await.map(drop)
    };
    start.await.map_err(Error::cannot(format_args!("start box {name}")))
}

pub async fn stop(cli: Cli<'_>, container: &str, force: bool) -> io::Result<()> {
    if cli.is_running(container).await? == Some(true) {
        cli.run(&["stop", "-t", if force { "0" } else { STOP_SECONDS }, container]).await?;
    }
    Ok(())
}

/// The bytes that the container has written.
pub async fn size(cli: Cli<'_>, name: &BoxName, id: Token) -> io::Result<u64> {
    let container = container_name(name, id);
    if cli.is_running(&container).await?.is_none() {
        return Ok(0);
    }
    let said = cli.run(&["container", "inspect", "--size", "--format", "{{.SizeRw}}", &container]).await?;
    Ok(said.parse().unwrap_or(0))
}

pub async fn delete(cli: Cli<'_>, home: &Home, name: &BoxName, id: Token) -> io::Result<()> {
    let container = container_name(name, id);
    if cli.is_running(&container).await?.is_some() {
        cli.run(&["rm", "--force", "--volumes", &container]).await?;
    }
    os::if_present(fs::remove_dir_all(guest_folder(home, id))).map(drop)
}
