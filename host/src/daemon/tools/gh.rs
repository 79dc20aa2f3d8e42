//! Downloads gh once, checks it before unpacking it, and keeps the binary in the cache.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::Path;
use std::time::Duration;

use boxlink::settings::Settings;
use boxlink::{Error, Result};
use boxlink_protocol::message::tools::Digest;
use boxlink_protocol::os;
use boxlink_tools_layer::pins::{self, Archive, copy_hashed};
use flate2::read::GzDecoder;
use tempfile::NamedTempFile;
use ureq::tls::{RootCerts, TlsConfig};

const MAX_ARCHIVE: u64 = 256 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(600);

/// The archive for a box whose guest calls its processor `machine`.
pub fn archive(settings: &Settings, machine: &str) -> std::result::Result<Archive, String> {
    let pinned = pins::gh(machine);
    let mirror =
        settings.gh_url.as_ref().map(|url| url.replace("{arch}", pins::gh_arch(machine).unwrap_or_default()));
    let url = mirror.or_else(|| Some(pinned.as_ref()?.url.clone()));
    let sha256 = settings.gh_sha256.or_else(|| Some(pinned?.sha256));
    let unpinned = || format!("no gh is pinned for {machine:.20?}; set tools.gh.url and tools.gh.sha256");
    url.zip(sha256).map(|(url, sha256)| Archive { url, sha256 }).ok_or_else(unpinned)
}

/// The gh binary of `archive`, and its digest.
pub fn fetch(cache: &Path, archive: &Archive) -> Result<(Digest, File)> {
    let folder = cache.join("gh").join(archive.sha256.to_string());
    if let Some(found) = cached(&folder) {
        return Ok(found);
    }
    let cannot_store = || Error::cannot(format!("write to {}", cache.display()));
    fs::create_dir_all(cache).map_err(cannot_store())?;
    let mut download = tempfile::tempfile_in(cache).map_err(cannot_store())?;
    // The box reads these messages too, and a mirror's URL may hold a password.
    let source = archive.url.parse::<ureq::http::Uri>().ok().and_then(|url| url.host().map(str::to_owned));
    let source = source.unwrap_or_else(|| "the mirror".into());
    let digest = open(&archive.url).and_then(|body| copy_hashed(body.take(MAX_ARCHIVE), &mut download)).map_err(|error| {
        Error::failed(format_args!(
            "the host could not download gh from {source} ({}); it tries again at the next start, or with `boxlink tools --apply`",
            os::reason(&error)
        ))
    })?;
    if digest != archive.sha256 {
        let expected = archive.sha256;
        return Err(Error::failed(format_args!(
            "the archive from {source} has sha256 {digest}, not {expected}; nothing was installed"
        )));
    }
    unpack(download, &folder).map_err(Error::cannot("unpack gh"))?;
    cached(&folder).ok_or_else(|| Error::failed("the cache lost gh"))
}

/// A binary in the cache is named for its digest, so one that has been damaged is passed over.
fn cached(folder: &Path) -> Option<(Digest, File)> {
    fs::read_dir(folder).ok()?.flatten().find_map(|entry| {
        let (digest, mut file) = (entry.file_name().to_str()?.parse().ok()?, File::open(entry.path()).ok()?);
        (copy_hashed(&mut file, io::sink()).ok()? == digest && file.rewind().is_ok())
            .then_some((digest, file))
    })
}

fn open(url: &str) -> io::Result<Box<dyn Read>> {
    if let Some(path) = url.strip_prefix("file://") {
        return Ok(Box::new(File::open(path)?));
    }
    let crypto = crate::daemon::proxy::upstream::crypto();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(crypto);
    let config = ureq::Agent::config_builder().tls_config(tls.build());
    let agent = config
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_global(Some(DOWNLOAD_TIMEOUT))
        .build()
        .new_agent();
    Ok(Box::new(agent.get(url).call().map_err(ureq::Error::into_io)?.into_body().into_reader()))
}

fn unpack(mut download: File, folder: &Path) -> io::Result<()> {
    download.rewind()?;
    for entry in tar::Archive::new(GzDecoder::new(download)).entries()? {
        let entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with("bin/gh") {
            fs::create_dir_all(folder)?;
            let mut binary = NamedTempFile::new_in(folder)?;
            let digest = copy_hashed(entry, &mut binary)?;
            return Ok(binary.persist(folder.join(digest.to_string())).map(drop)?);
        }
    }
    Err(io::Error::other("the archive has no bin/gh"))
}
