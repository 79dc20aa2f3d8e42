//! Gives a new box its checkout, as a copy or as mounts. The box needs no git for either.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use boxlink::{Checkout, Error, Mount, Report, Result};
use boxlink_protocol::message::HostRequest;
use boxlink_protocol::os::{OsBytes, about};
use boxlink_protocol::sync::{Listing, Root, list_repository};
use boxlink_protocol::tree::{self, Destination, Sources};

use super::filters::Filters;
use super::git::Git;
use super::seed::Source;
use super::{hooks, secrets, work};
use crate::daemon::boxes::{Managed, layout};
use crate::daemon::{blocking, copy, sync};

/// How deep submodules may nest.
const MAX_NESTING: usize = 16;

/// Where a mount-mode box sees the git folders that `.git` files point to.
const PRIVATE_GIT: &str = "/.boxlink/git";

/// What a box's checkout began as.
pub struct Start {
    pub base: Option<String>,
    pub carried: Option<String>,
    uncommitted: Vec<OsBytes>,
}

/// The project, or one of its submodules.
struct Repository {
    /// From the top of the project.
    path: PathBuf,
    listing: Listing,
    filters: Filters,
    /// Its files that those protect, in order.
    protected: Vec<Vec<u8>>,
}

/// The project first, then its submodules that are checked out. The second list is those that are not.
fn survey(git: &Git) -> io::Result<(Vec<Repository>, Vec<PathBuf>)> {
    let (mut found, mut absent, mut waiting) = (Vec::new(), Vec::new(), vec![(PathBuf::new(), 0)]);
    while let Some((path, nesting)) = waiting.pop() {
        let listing = list_repository(&git.folder().join(&path), &git.lister())?;
        for entry in listing.index.iter().filter(|entry| entry.is_submodule()) {
            let submodule = path.join(OsBytes(entry.path.clone()).as_path());
            let present =
                Root::open(git.folder())?.has(submodule.join(".git").as_os_str().as_encoded_bytes())?;
            if present && nesting < MAX_NESTING {
                waiting.push((submodule, nesting + 1))
            } else {
                absent.push(submodule)
            }
        }
        let its_git = git.at(git.folder().join(&path));
        let (filters, tracked) =
            (Filters::of(&its_git), listing.index.iter().map(|entry| entry.path.as_slice()));
        let protected =
            filters.protected(&its_git, tracked.chain(listing.untracked.iter().map(Vec::as_slice)))?;
        found.push(Repository { path, listing, filters, protected });
    }
    Ok((found, absent))
}

impl Repository {
    /// Returns the commit that it is at.
    fn seed(
        &self,
        git: &Git,
        at: &Path,
        checkout: &Checkout,
        box_folder: &Path,
    ) -> io::Result<Option<String>> {
        let source = Source::read(git.at(git.folder().join(&self.path)))?;
        let branch = self.path.as_os_str().is_empty().then_some(checkout.branch.as_str());
        branch.map_or(Ok(()), |branch| source.make_mirror(&box_folder.join(layout::MIRROR), branch))?;
        source.make_private(at, branch, &self.listing.index, &self.filters).map(|()| source.head)
    }

    fn protects(&self, path: &[u8]) -> bool {
        self.protected.binary_search_by(|protected| protected.as_slice().cmp(path)).is_ok()
    }

    /// Writes the committed form of its protected files below `top`, and returns their paths in the project.
    fn write_protected(&self, git: &Git, top: &Path) -> io::Result<Vec<OsBytes>> {
        let tracked =
            self.listing.index.iter().filter(|entry| self.protects(&entry.path) && !entry.skip_worktree);
        let tracked: Vec<_> = tracked.map(|entry| entry.path.clone()).collect();
        self.filters.write_committed(
            &git.at(git.folder().join(&self.path)),
            &tracked,
            &top.join(&self.path),
        )?;
        Ok(tracked.iter().map(|path| self.in_project(path)).collect())
    }

    /// The files that go in and are not as they were committed, from the top of the project.
    fn uncommitted(&self, git: &Git) -> Vec<OsBytes> {
        let words = ["diff", "--name-only", "-z", "--no-renames", "--ignore-submodules", "HEAD", "--"];
        let changed: Vec<_> = match git.at(git.folder().join(&self.path)).bytes(&words) {
            Ok(listed) => listed
                .split(|&byte| byte == 0)
                .filter(|path| !path.is_empty() && !self.protects(path))
                .map(|path| self.in_project(path))
                .collect(),
            // There is no commit yet.
            Err(_) => self.listing.index.iter().map(|entry| self.in_project(&entry.path)).collect(),
        };
        let untracked = self
            .listing
            .untracked
            .iter()
            .filter(|path| !self.protects(path))
            .map(|path| self.in_project(path));
        changed.into_iter().chain(untracked.filter(|path| !is_left_out(git.folder(), &path.0))).collect()
    }

    /// For the project itself, once it has been seeded at `base`.
    fn start(&self, git: &Git, base: Option<String>, box_folder: &Path) -> Start {
        let uncommitted = self.uncommitted(git);
        // Without it, `diff` shows the user's uncommitted work as the box's.
        let carried =
            work::record_carried(git, &box_folder.join(layout::MIRROR), &uncommitted).ok().flatten();
        Start { base, carried, uncommitted }
    }

    fn in_project(&self, path: &[u8]) -> OsBytes {
        self.path.join(OsBytes(path.into()).as_path()).into()
    }
}

fn is_left_out(top: &Path, untracked: &[u8]) -> bool {
    untracked.ends_with(b"/") || secrets::is_secret(top, untracked).unwrap_or(true)
}

/// The files to send, and those that are left out because they look like secrets or are repositories.
fn working_files(top: &Path, repositories: &[Repository]) -> io::Result<(Vec<OsBytes>, Vec<OsBytes>)> {
    let (mut files, mut left_out, mut root) = (Vec::new(), Vec::new(), Root::open(top)?);
    for repository in repositories {
        let tracked = repository.listing.index.iter().filter(|entry| !repository.protects(&entry.path));
        files.extend(tracked.map(|entry| repository.in_project(&entry.path)));
        for untracked in &repository.listing.untracked {
            let path = repository.in_project(untracked);
            if repository.protects(untracked) || is_left_out(top, &path.0) {
                &mut left_out
            } else {
                &mut files
            }
            .push(path);
        }
    }
    files.sort_unstable();
    files.dedup();
    // A tracked file that the user has deleted stays deleted.
    let present = |path: OsBytes| {
        root.has(&path.0).map_err(about(path.as_path())).map(|has| has.then_some(path)).transpose()
    };
    Ok((files.into_iter().filter_map(present).collect::<io::Result<_>>()?, left_out))
}

/// Copies the project in. Returns where it is in the box, what was left out, and what it began as.
pub async fn clone(
    sandbox: &Managed,
    checkout: &Checkout,
    git: Git,
) -> Result<(PathBuf, Vec<OsBytes>, Start)> {
    let cannot = || Error::cannot("copy the project");
    let session = sandbox.linked().await?;
    let path: OsBytes = sandbox.ask_on(&session, &HostRequest::Workspace(sandbox.name.to_string())).await?;
    let path = PathBuf::from(path.to_string());
    let (stage, folder) = (sandbox.scratch_folder().map_err(cannot())?, sandbox.folder());
    let (repositories, files, left_out) = {
        let git = git.clone();
        let list = move || {
            survey(&git).and_then(|(all, _)| {
                working_files(git.folder(), &all).map(|(files, left_out)| (all, files, left_out))
            })
        };
        blocking(move || list().map_err(cannot())).await?
    };
    let into_workspace = || Destination { path: (&path).into(), ..Destination::default() };

    // Packing the history keeps one core busy, and copying the working tree the other.
    let (at, seeded) = (stage.path().to_owned(), checkout.clone());
    let packing = blocking(move || {
        let seed = |repository: &Repository| {
            repository.seed(&git, &at.join(&repository.path).join(".git"), &seeded, &folder)
        };
        let mut heads = repositories.iter().map(seed).collect::<io::Result<Vec<_>>>().map_err(cannot())?;
        let mut start = repositories[0].start(&git, heads.swap_remove(0), &folder);
        start.uncommitted.extend(repositories[1..].iter().flat_map(|submodule| submodule.uncommitted(&git)));
        let protected = repositories.iter().map(|repository| repository.write_protected(&git, &at));
        Ok((start, protected.collect::<io::Result<Vec<_>>>().map_err(cannot())?.concat()))
    });
    let (top, listed) = (checkout.top.clone(), files.clone());
    let send = move |writer| tree::send_listed(&top, listed.iter().map(|path| path.0.as_slice()), writer);
    let copying = async {
        complete(copy::send_tree(&session, into_workspace(), Default::default(), send).await?)?;
        sync::as_arrived(&session, &path, files).await
    };
    let (packed, copied) = tokio::join!(packing, copying);
    let ((start, protected), mut base) = (packed?, copied?);
    let sources = Sources { paths: vec![stage.path().join(".").into()], ..Sources::default() };
    complete(
        copy::send_tree(&session, into_workspace(), Default::default(), move |writer| {
            tree::send(&sources, writer)
        })
        .await?,
    )?;
    if !protected.is_empty() {
        base.extend(sync::as_arrived(&session, &path, protected).await?);
    }
    sync::record_start(sandbox, base, &start.uncommitted).await?;
    Ok((path, left_out, start))
}

fn complete(report: Report) -> Result<()> {
    let first = report.problems.first();
    first.map_or(Ok(()), |problem| {
        Err(Error::failed(format_args!("cannot copy the project: {}: {}", problem.path, problem.reason)))
    })
}

/// The mounts that share the working tree and hide every git folder of the host's that is in it.
pub fn mounts(checkout: &Checkout, git: &Git, box_folder: &Path) -> io::Result<(Vec<Mount>, Start)> {
    let top = &checkout.top;
    if checkout.git_dir.starts_with(top) && checkout.git_dir != top.join(".git") {
        return Err(io::Error::other(
            "its git folder is inside the working tree, under another name than .git",
        ));
    }
    let (repositories, absent) = survey(git)?;
    // A cover would not last, since the user's git replaces these files at each checkout.
    let unlocked = repositories.iter().filter(|repository| !repository.protected.is_empty());
    if let Some(filter) = unlocked.into_iter().find_map(|repository| repository.filters.decrypting.as_ref()) {
        return Err(io::Error::other(format!(
            "the box could read the files that {filter} has decrypted; use --workspace clone, or lock them first"
        )));
    }
    let mut mounts = vec![Mount { path: top.clone(), source: top.clone(), writable: true }];
    let mut heads = Vec::new();
    for (number, repository) in repositories.iter().enumerate() {
        let (private, path) = (
            box_folder.join(layout::FILES).join(format!("git/{number}")),
            top.join(&repository.path).join(".git"),
        );
        heads.push(repository.seed(git, &private, checkout, box_folder)?);
        if path.is_symlink() {
            return Err(io::Error::other(format!("{} is a link", path.display())));
        } else if path.is_dir() {
            mounts.push(Mount { path, source: private, writable: true });
        } else {
            let (pointer, inside) =
                (box_folder.join(format!("git-{number}")), Path::new(PRIVATE_GIT).join(number.to_string()));
            fs::write(&pointer, format!("gitdir: {}\n", inside.display()))?;
            mounts.extend([
                Mount { path, source: pointer, writable: false },
                Mount { path: inside, source: private, writable: true },
            ]);
        }
    }
    mounts.extend(hide_strays(top, &repositories, box_folder)?);
    // The host's git runs in whatever repository stands at a submodule's path. A mount point cannot be
    // renamed, so the box can put none there.
    let submodules = repositories.iter().map(|repository| &repository.path).chain(&absent);
    let pinned: BTreeSet<_> =
        submodules.flat_map(|path| path.ancestors()).filter(|path| !path.as_os_str().is_empty()).collect();
    for path in pinned {
        fs::create_dir_all(top.join(path))?;
        mounts.push(Mount {
            path: top.join(path),
            source: top.join(path),
            writable: !absent.iter().any(|absent| absent == path),
        });
    }
    Ok((mounts, repositories[0].start(git, heads.swap_remove(0), box_folder)))
}

/// The mounts that keep a box from changing what the host's git runs in a shared tree.
///
/// Those that are not the tree's own show an empty folder in `stand_ins`.
pub fn covers(git: &Git, stand_ins: &Path) -> io::Result<Vec<Mount>> {
    let (top, mut covers) = (git.folder(), Vec::new());
    for repository in survey(git)?.0 {
        for path in hooks::run_from_tree(&git.at(top.join(&repository.path)), top)? {
            // husky writes this folder anew at each `npm install`, which would fail.
            let writable = path.ends_with(".husky/_");
            let source = if writable { stand_ins.join(covers.len().to_string()) } else { path.clone() };
            if writable {
                fs::create_dir_all(&source)?;
            }
            covers.push(Mount { path, source, writable });
        }
    }
    // The folders above them must stay where they are, and a mount point cannot be renamed.
    let above: BTreeSet<PathBuf> =
        covers.iter().flat_map(|cover| cover.path.ancestors()).map(Into::into).collect();
    let is_covered = |folder: &PathBuf| covers.iter().any(|cover| folder.starts_with(&cover.path));
    let pins: Vec<_> =
        above.into_iter().filter(|folder| folder.starts_with(top) && !is_covered(folder)).collect();
    Ok(pins
        .into_iter()
        .map(|path| Mount { source: path.clone(), path, writable: true })
        .chain(covers)
        .collect())
}

/// Covers the `.git` of each repository or worktree that merely lies in the working tree.
fn hide_strays(top: &Path, known: &[Repository], box_folder: &Path) -> io::Result<Vec<Mount>> {
    let (empty_folder, empty_file) = (box_folder.join("empty-folder"), box_folder.join("empty-file"));
    fs::create_dir_all(&empty_folder)?;
    fs::write(&empty_file, "")?;
    let (mut walk, mut covers) = (walkdir::WalkDir::new(top).into_iter(), Vec::new());
    while let Some(entry) = walk.next() {
        // What the user cannot read, the box cannot either.
        let is_out_of_reach = |error: &io::Error| {
            matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::NotFound)
        };
        let entry = match entry {
            Ok(entry) if entry.file_name() == ".git" => entry,
            Err(error) if !error.io_error().is_some_and(is_out_of_reach) => {
                return Err(io::Error::other(error));
            }
            _ => continue,
        };
        let kind = entry.file_type();
        if kind.is_dir() {
            walk.skip_current_dir();
        }
        if !kind.is_symlink()
            && known.iter().all(|repository| top.join(&repository.path).join(".git") != entry.path())
        {
            let source = if kind.is_dir() { &empty_folder } else { &empty_file }.clone();
            covers.push(Mount { path: entry.into_path(), source, writable: false });
        }
    }
    Ok(covers)
}
