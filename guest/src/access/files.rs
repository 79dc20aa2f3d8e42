//! The files through which a change on the host reaches programs that are already running.

use std::fmt::Write as _;
use std::path::PathBuf;
use std::{env, fs, io};

use boxlink_protocol::message::access::Briefing;

use super::{held, network};
use crate::folder::Folder;

pub const CERTIFICATES: &str = "certificates.pem";
pub const GIT_CONFIG: &str = "gitconfig";
pub const FORGES: &str = "forges";
pub const STATUS: &str = "STATUS.md";

/// Where distributions keep the public roots.
const ROOTS: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// Where builds of git look for their system configuration.
const SYSTEM_GIT_CONFIGS: [&str; 2] = ["/etc/gitconfig", "/usr/local/etc/gitconfig"];

pub fn write_missing(folder: &Folder) -> io::Result<()> {
    if folder.path().join(STATUS).exists() {
        return Ok(());
    }
    write(
        folder,
        &Briefing { status: "No host has connected to this box yet.\n".into(), ..Briefing::default() },
    )
}

pub fn write(folder: &Folder, briefing: &Briefing) -> io::Result<()> {
    // What the image itself points at, unless that is an outer guest's or our own from before.
    let inherited =
        |name| env::var_os(name).map(PathBuf::from).filter(|path| !path.starts_with(folder.path()));
    let roots = inherited("SSL_CERT_FILE")
        .into_iter()
        .chain(ROOTS.map(Into::into))
        .find_map(|path| fs::read(path).ok());
    let extra = ["NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"]
        .into_iter()
        .filter_map(|name| fs::read(inherited(name)?).ok());
    let certificates: Vec<_> =
        roots.into_iter().chain(extra).chain([briefing.authority.clone().into()]).collect();

    let mut git = format!(
        "[core]\n\tsshCommand = {}\n[ssh]\n\tvariant = ssh\n[http]\n\tproxyAuthMethod = basic\n",
        super::git_ssh::NAME
    );
    for path in
        inherited("GIT_CONFIG_SYSTEM").map_or(SYSTEM_GIT_CONFIGS.map(Into::into).into(), |path| vec![path])
    {
        let _ = writeln!(git, "[include]\n\tpath = {}", quoted(path));
    }
    for host in &briefing.certified_hosts {
        let _ = writeln!(
            git,
            // One large body goes faster without HTTP/2's frames.
            "[http \"https://{host}/\"]\n\tversion = HTTP/1.1\n\tsslCAInfo = {}",
            quoted(folder.path().join(CERTIFICATES))
        );
    }
    let forges = if briefing.forges_granted || !network::exists() {
        briefing.forges.join("\n")
    } else {
        String::new()
    };

    held::write(folder.path(), &briefing.held)?;
    let held = format!("[include]\n\tpath = {}\n", quoted(held::git_config(folder.path())));
    let files = [
        (CERTIFICATES, certificates.join(&b'\n')),
        (GIT_CONFIG, (git + &briefing.git_config + &held).into()),
        (FORGES, forges.into()),
        (STATUS, briefing.status.clone().into()),
    ];
    // The host sends it all again at each start, so there is no need to wait for the disk.
    files.into_iter().try_for_each(|(name, content)| {
        let (path, staged) = (folder.path().join(name), folder.path().join(name).with_extension("new"));
        if fs::read(&path).is_ok_and(|old| old == content) {
            Ok(())
        } else {
            fs::write(&staged, content).and_then(|()| fs::rename(staged, path))
        }
    })
}

/// As a value in git's configuration.
pub fn quoted(path: PathBuf) -> String {
    boxlink_protocol::git::quoted(&path.to_string_lossy())
}
