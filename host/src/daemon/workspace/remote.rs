//! A box as a git remote of the project, with refs of its own there.

use std::collections::HashSet;
use std::path::PathBuf;
use std::{fs, io};

use boxlink::BoxName;
use boxlink_protocol::handshake::Token;

use super::git::{Git, feed};

/// Objects stay packed, so that they take no more room than they took to arrive.
pub const FETCH: [&str; 10] = [
    "-c",
    "fetch.unpackLimit=1",
    "-c",
    "fetch.pruneTags=false",
    "fetch",
    "--quiet",
    "--prune",
    "--no-tags",
    "--no-recurse-submodules",
    "--no-write-fetch-head",
];

/// How git says that the disk is full. It has words of its own for a pack's index.
const NO_ROOM: [&str; 3] = ["No space left", "quota exceeded", "Out of diskspace"];

fn refspec(name: &BoxName) -> String {
    format!("+refs/heads/*:{}", name.tracking_ref("*"))
}

/// Brings the remote's refs up to date with the mirror.
pub fn publish(project: &Git, mirror: &Git, name: &BoxName) -> io::Result<()> {
    let (mirror, refspec) = (mirror.folder().to_string_lossy(), refspec(name));
    let words = [&["-c", "protocol.file.allow=always"], FETCH.as_slice(), &[&mirror, &refspec]].concat();
    let earlier = half_written_packs(project);
    project.bytes(&words).map(drop).inspect_err(|error| {
        // git leaves its pack behind, so each try on a full disk would take up whatever room had been made.
        if NO_ROOM.iter().any(|cause| error.to_string().contains(cause)) {
            half_written_packs(project).difference(&earlier).for_each(|pack| _ = fs::remove_file(pack));
        }
    })
}

fn half_written_packs(project: &Git) -> HashSet<PathBuf> {
    let files = fs::read_dir(project.folder().join("objects/pack")).into_iter().flatten().flatten();
    files
        .filter(|file| file.file_name().as_encoded_bytes().starts_with(b"tmp_"))
        .map(|file| file.path())
        .collect()
}

/// git fails at once if another git is writing the project's settings or packed refs, so boxes take turns.
fn take_turn(project: &Git) -> io::Result<fs::File> {
    let folder = fs::File::open(project.folder())?;
    folder.lock().map(|()| folder)
}

/// Adds the box as a remote. `upload_pack` is the command with which a plain `git fetch` reaches it.
pub fn add(project: &Git, mirror: &Git, name: &BoxName, upload_pack: &str) -> io::Result<()> {
    let _turn = take_turn(project)?;
    // What an earlier box of this name left must not be pruned by this one.
    let (own, aside) = (
        name.tracking_ref(""),
        format!("refs/remotes/{}.{:.6}/", name.remote(), Token::random().to_string()),
    );
    let moves = project
        .refs(&name.tracking_ref(""))?
        .into_iter()
        .map(|(old, id)| format!("create {} {id}\ndelete {old}\n", old.replacen(&own, &aside, 1)));
    feed(project.command(&["update-ref", "--stdin"]), moves.collect::<String>().as_bytes(), &[0])?;
    let (url, refspec) = (mirror.folder().to_string_lossy(), refspec(name));
    let settings = [
        ("url", &*url),
        ("fetch", &refspec),
        ("tagOpt", "--no-tags"),
        ("uploadpack", upload_pack),
        ("pushurl", "/dev/null"),
    ];
    for (key, value) in settings {
        project.bytes(&["config", "--replace-all", &format!("remote.{}.{key}", name.remote()), value])?;
    }
    publish(project, mirror, name)
}

/// Removes the remote, and returns its refs that stay because no other ref holds their commits.
pub fn remove(project: &Git, name: &BoxName) -> io::Result<Vec<String>> {
    // A project that has been deleted, or that git no longer opens, must not keep its box from going.
    if !project.folder().join("HEAD").exists() || !project.command(&["rev-parse"]).output()?.status.success()
    {
        return Ok(Vec::new());
    }
    let _turn = take_turn(project)?;
    let section = format!("remote.{}", name.remote());
    let url = || project.ask(&["config", "--local", "--get-all", &format!("{section}.url")]);
    if url()?.is_some() {
        project.bytes(&["config", "--remove-section", &section])?;
        // git reports success even if it had no room for the new file.
        if url()?.is_some() {
            return Err(io::Error::other("git could not rewrite its config; is the disk full?"));
        }
    }
    let mut kept = Vec::new();
    for (reference, id) in project.refs(&name.tracking_ref(""))? {
        let others = format!("--exclude={}*", super::project::BOX_REMOTES);
        if project
            .text(&["rev-list", "-1", &id, "--not", "--branches", "--tags", &others, "--remotes"])?
            .is_empty()
        {
            project.bytes(&["update-ref", "-d", &reference])?;
        } else {
            kept.push(reference.trim_start_matches("refs/remotes/").into());
        }
    }
    Ok(kept)
}
