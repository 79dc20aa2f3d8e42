//! A box as a git remote of the project, with refs of its own there.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io};

use boxlink::{BoxName, Home};
use boxlink_protocol::handshake::Token;

use super::dropped;
use super::git::{Git, feed};
use super::objects::range;
use super::project::BOX_REMOTES;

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

/// How long another git may keep the project's settings locked.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);
const LOCK_POLL: Duration = Duration::from_millis(20);

/// Where the mirror has a box's branches and tags, and where the project does.
fn namespaces(name: &BoxName) -> [(&'static str, String); 2] {
    [("refs/heads/", name.tracking_ref("")), ("refs/tags/", name.tag_ref(""))]
}

/// Refs by their names in the project, each with its id.
type Refs = BTreeMap<String, String>;

fn landed(project: &Git, name: &BoxName) -> io::Result<Refs> {
    Ok(project.refs_in(&[&name.tracking_ref(""), &name.tag_ref("")])?.into_iter().collect())
}

fn mirrored(mirror: &Git, name: &BoxName) -> io::Result<Refs> {
    let in_project = |(reference, id): (String, String)| {
        namespaces(name).iter().find_map(|(ours, theirs)| {
            Some((format!("{theirs}{}", reference.strip_prefix(ours)?), id.clone()))
        })
    };
    Ok(mirror.refs("refs/")?.into_iter().filter_map(in_project).collect())
}

fn short(reference: &str) -> &str {
    reference.trim_start_matches("refs/").trim_start_matches("remotes/")
}

/// Brings the box's refs in the project up to date with the mirror.
pub fn publish(project: &Git, mirror: &Git, name: &BoxName) -> io::Result<()> {
    let (mut moved, wanted) = (landed(project, name)?, mirrored(mirror, name)?);
    if moved == wanted {
        return Ok(());
    }
    moved.retain(|reference, id| wanted.get(reference) != Some(id));
    if !moved.is_empty() {
        keep_dropped(project, mirror, &moved, &wanted)?;
    }
    fetch_from(mirror, project, &namespaces(name).map(|(ours, theirs)| format!("+{ours}*:{theirs}*")))
}

/// A ref's own log goes with the ref, so the commits that are about to lose theirs are logged in one that stays.
fn keep_dropped(project: &Git, mirror: &Git, moved: &Refs, wanted: &Refs) -> io::Result<()> {
    let commits = mirror.heads_of(&range(moved.values(), wanted.values()), &[])?;
    let names: Vec<_> = moved.keys().take(5).map(|reference| format!("{:.100}", short(reference))).collect();
    dropped::keep_commits(project, &commits, &format!("was on {}", names.join(" or ")))
}

pub fn fetch_from(mirror: &Git, project: &Git, refspecs: &[String]) -> io::Result<()> {
    let mirror = mirror.folder().to_string_lossy();
    let words = ["-c", "protocol.file.allow=always"].into_iter().chain(FETCH).chain([&*mirror]);
    let earlier = half_written_packs(project);
    project
        .bytes(&words.chain(refspecs.iter().map(String::as_str)).collect::<Vec<_>>())
        .map(drop)
        .inspect_err(|error| {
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

/// The one writer of the project's settings for as long as it lives, since git fails at once on another's lock.
struct Config<'a> {
    project: &'a Git,
    _turn: fs::File,
}

impl<'a> Config<'a> {
    fn take(project: &'a Git) -> io::Result<Self> {
        let folder = fs::File::open(project.folder())?;
        folder.lock().map(|()| Self { project, _turn: folder })
    }

    /// The user's own git takes no turn, and is waited for.
    fn edit(&self, words: &[&str]) -> io::Result<()> {
        let deadline = Instant::now() + LOCK_PATIENCE;
        loop {
            match self.project.bytes(&[&["config", "--local"], words].concat()) {
                Err(error) if error.to_string().contains("File exists") && Instant::now() < deadline => {
                    std::thread::sleep(LOCK_POLL)
                }
                other => return other.map(drop),
            }
        }
    }

    /// Each section that stands for a box, with its URL if it has one.
    fn box_remotes(&self) -> io::Result<BTreeMap<String, Option<PathBuf>>> {
        let pattern = format!(r"^remote\.{BOX_REMOTES}");
        let listed =
            self.project.ask(&["config", "--local", "--null", "--get-regexp", &pattern])?.unwrap_or_default();
        let mut remotes = BTreeMap::<_, Option<_>>::new();
        for (key, value) in listed.split('\0').filter_map(|entry| entry.split_once('\n')) {
            let (section, name) = key.rsplit_once('.').unwrap_or_default();
            let url = remotes.entry(section.into()).or_default();
            *url = url.take().or((name == "url").then(|| value.into()));
        }
        Ok(remotes)
    }

    fn write_remote(&self, mirror: &Git, name: &BoxName, home: &Home) -> io::Result<()> {
        // The remote of a box that is gone fails every `git fetch --all`.
        for (section, url) in self.box_remotes()? {
            if url.is_some_and(|url| url.starts_with(home.boxes()) && !url.exists()) {
                self.edit(&["--remove-section", &section])?;
            }
        }
        let (url, refspec) =
            (mirror.folder().to_string_lossy(), format!("+refs/heads/*:{}", name.tracking_ref("*")));
        let settings = [
            ("url", &*url),
            ("fetch", &refspec),
            ("tagOpt", "--no-tags"),
            ("uploadpack", &upload_pack(name, home)),
            ("pushurl", "/dev/null"),
        ];
        settings.iter().try_for_each(|(key, value)| {
            self.edit(&["--replace-all", &format!("remote.{}.{key}", name.remote()), value])
        })
    }
}

/// What a plain `git fetch` runs. It holds no path of the program, and with none on PATH serves what has landed.
fn upload_pack(name: &BoxName, home: &Home) -> String {
    let home = home.variable().to_string_lossy().into_owned();
    let home = shlex::try_quote(&home).unwrap_or_default();
    format!(
        r#"serve() {{ command -v boxlink >/dev/null || exec git upload-pack "$1"; BOXLINK_HOME={home} boxlink git upload-pack {name} "$1"; }}; serve"#
    )
}

/// Adds the box as a remote.
pub fn add(project: &Git, mirror: &Git, name: &BoxName, home: &Home) -> io::Result<()> {
    // What an earlier box of this name left must not be pruned by this one.
    let mut left = landed(project, name)?;
    if !left.is_empty() {
        let (wanted, own) = (mirrored(mirror, name)?, name.remote());
        left.retain(|reference, id| wanted.get(reference) != Some(id));
        let aside = format!("{own}.{:.6}", Token::random().to_string());
        let moves = left
            .iter()
            .map(|(old, id)| format!("create {} {id}\ndelete {old}\n", old.replacen(&own, &aside, 1)));
        feed(project.command(&["update-ref", "--stdin"]), moves.collect::<String>().as_bytes(), &[0])?;
    }
    Config::take(project)?.write_remote(mirror, name, home)?;
    publish(project, mirror, name)
}

/// Writes the remote's settings afresh, unless the user has removed them.
pub fn rewrite(project: &Git, mirror: &Git, name: &BoxName, home: &Home) -> io::Result<()> {
    let config = Config::take(project)?;
    let is_there = config.box_remotes()?.contains_key(&format!("remote.{}", name.remote()));
    if is_there { config.write_remote(mirror, name, home) } else { Ok(()) }
}

/// Removes the remote, and returns the box's refs that stay because no other ref stands for them.
pub fn remove(project: &Git, name: &BoxName) -> io::Result<Vec<String>> {
    // A project that has been deleted, or that git no longer opens, must not keep its box from going.
    if !project.folder().join("HEAD").exists() || !project.command(&["rev-parse"]).output()?.status.success()
    {
        return Ok(Vec::new());
    }
    let (config, section) = (Config::take(project)?, format!("remote.{}", name.remote()));
    if config.box_remotes()?.contains_key(&section) {
        config.edit(&["--remove-section", &section])?;
        // git reports success even if it had no room for the new file.
        if config.box_remotes()?.contains_key(&section) {
            return Err(io::Error::other("git could not rewrite its config; is the disk full?"));
        }
    }
    drop(config);
    let (mut kept, others) = (Vec::new(), format!("--exclude={BOX_REMOTES}*"));
    for (reference, id) in landed(project, name)? {
        let is_held = match reference.strip_prefix(&name.tag_ref("")) {
            Some(tag) => {
                project.ask(&["rev-parse", "--quiet", "--verify", &format!("refs/tags/{tag}")])? == Some(id)
            }
            None => project
                .text(&["rev-list", "-1", &id, "--not", "--branches", "--tags", &others, "--remotes"])?
                .is_empty(),
        };
        if is_held {
            project.bytes(&["update-ref", "-d", &reference])?;
        } else {
            kept.push(short(&reference).into());
        }
    }
    Ok(kept)
}
