//! Downloads gh once, checks it before unpacking it, and keeps the binary in the cache.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::fd::AsFd;
use std::path::Path;

use boxlink::settings::Settings;
use boxlink::{Error, Result};
use boxlink_protocol::digest::copy_hashed;
use boxlink_protocol::message::tools::Digest;
use boxlink_protocol::os::Stage;
use boxlink_tools_layer::pins::{self, Archive};
use flate2::read::GzDecoder;

use super::download;
use crate::daemon::{Context, blocking};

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
pub async fn fetch(context: &Context, archive: Archive) -> Result<(Digest, File)> {
    let cache = context.home.cache();
    let folder = cache.join("gh").join(archive.sha256.to_string());
    let earlier = folder.clone();
    if let Some(found) = blocking(move || Ok(cached(&earlier))).await? {
        return Ok(found);
    }
    let file = fs::create_dir_all(cache).and_then(|()| tempfile::tempfile_in(cache));
    let file = file.map_err(Error::cannot(format!("write to {}", cache.display())))?;
    // The box reads these messages too, and a mirror's URL may hold a password.
    let source = archive.url.parse::<hyper::Uri>().ok().and_then(|url| url.host().map(str::to_owned));
    let source = source.unwrap_or_else(|| "the mirror".into());
    let mut file = download::save(&context.upstream, &archive.url, file).await.map_err(|error| {
        Error::failed(format_args!(
            "the host could not download gh from {source} ({error}); it tries again at the next start, or with `boxlink tools --apply`"
        ))
    })?;
    blocking(move || {
        let digest = file.rewind().and_then(|()| copy_hashed(&file, io::sink()));
        let (digest, expected) = (digest.map_err(Error::cannot("check gh's archive"))?, archive.sha256);
        if digest != expected {
            return Err(Error::failed(format_args!(
                "the archive from {source} has sha256 {digest}, not {expected}; nothing was installed"
            )));
        }
        unpack(file, &folder).map_err(Error::cannot("unpack gh"))?;
        cached(&folder).ok_or_else(|| Error::failed("the cache lost gh"))
    })
    .await
}

/// A binary in the cache is named for its digest, so one that has been damaged is passed over.
fn cached(folder: &Path) -> Option<(Digest, File)> {
    fs::read_dir(folder).ok()?.flatten().find_map(|entry| {
        let (digest, mut file) = (entry.file_name().to_str()?.parse().ok()?, File::open(entry.path()).ok()?);
        (copy_hashed(&mut file, io::sink()).ok()? == digest && file.rewind().is_ok())
            .then_some((digest, file))
    })
}

fn unpack(mut download: File, folder: &Path) -> io::Result<()> {
    download.rewind()?;
    for entry in tar::Archive::new(GzDecoder::new(download)).entries()? {
        let entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with("bin/gh") {
            fs::create_dir_all(folder)?;
            let folder = File::open(folder)?;
            let binary = Stage::default().create(folder.as_fd())?;
            let digest = copy_hashed(entry, &binary.file)?;
            return binary.commit(digest.to_string().as_ref());
        }
    }
    Err(io::Error::other("the archive has no bin/gh"))
}
