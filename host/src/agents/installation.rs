//! Finds an agent on the host, with the files that it needs and none of the user's others.

use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::UserSetup;
use crate::{Error, Result};

/// What every local box has.
const SYSTEM: [&str; 3] = ["/usr", "/bin", "/lib"];

/// How much of a program is read to see whether it is a script, and what it runs.
const SCRIPT_START: u64 = 8 << 10;

/// How many links and shims are followed.
const MAX_HOPS: usize = 16;

/// Version managers whose shims run the real program, by a folder or name on the shim's path.
const MANAGERS: [(&str, &str); 6] = [
    (".asdf", "asdf"),
    ("asdf", "asdf"),
    ("mise", "mise"),
    (".nodenv", "nodenv"),
    (".pyenv", "pyenv"),
    (".volta", "volta"),
];

#[derive(Debug, Clone)]
pub struct Installation {
    pub program: Part,
    /// The program that its `#!` line names, with the name that it has there.
    pub interpreter: Option<(String, Part)>,
}

/// An executable file, and what it needs.
#[derive(Debug, Clone)]
pub struct Part {
    pub path: PathBuf,
    pub needs: Needs,
}

#[derive(Debug, Clone)]
pub enum Needs {
    /// Files and folders that work wherever they are put together.
    Portable(BTreeSet<PathBuf>),
    /// Folders that work only at their own paths.
    InPlace(BTreeSet<PathBuf>),
}

pub fn is_system(path: &Path) -> bool {
    SYSTEM.iter().any(|folder| path.starts_with(folder))
}

impl Installation {
    pub fn find(setup: &UserSetup) -> Result<Self> {
        let agent = &setup.agent;
        let mut program = locate(&agent.program, setup).ok_or_else(|| {
            let install = agent.install.as_ref().map(|command| format!("; install it with `{command}`"));
            Error::failed(format_args!(
                "{} is not installed, or is not on PATH{}",
                agent.program,
                install.unwrap_or_default()
            ))
        })?;
        for _ in 0..MAX_HOPS {
            program = program.canonicalize().map_err(Error::cannot(format!("read {}", program.display())))?;
            let Some(target) = shim_target(&program, &setup.home) else { break };
            program = target;
        }
        let start = start_of(&program);
        let words = start
            .strip_prefix("#!")
            .and_then(|rest| rest.lines().next())
            .unwrap_or_default()
            .split_whitespace();
        let name = words
            .into_iter()
            .find(|word| !word.ends_with("/env") && !word.starts_with('-') && !word.contains('='));
        let interpreter = name.map(|name| {
            let missing =
                || Error::failed(format_args!("{} needs {name}, which is not on PATH", agent.program));
            let found = locate(name, setup).ok_or_else(missing)?;
            // A `#!` line with a whole path finds it only there.
            let needs = in_place(&found)
                .or(name.starts_with('/').then(|| Needs::InPlace(outside_system([found.clone()]))));
            let path = if needs.is_some() { found } else { found.canonicalize().map_err(|_| missing())? };
            Result::Ok((
                name.into(),
                Part { needs: needs.unwrap_or_else(|| Needs::Portable([path.clone()].into())), path },
            ))
        });
        let needs = in_place(&program)
            .unwrap_or_else(|| Needs::Portable(package_of(&program, agent.package_marker.as_deref())));
        Ok(Self { program: Part { path: program, needs }, interpreter: interpreter.transpose()? })
    }

    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        [&self.program].into_iter().chain(self.interpreter.as_ref().map(|(_, part)| part))
    }
}

/// The program of this name, as the user's shell would come to run it.
pub fn locate(name: &str, setup: &UserSetup) -> Option<PathBuf> {
    let named = name.strip_prefix("~/").map_or(name.into(), |rest| setup.home.join(rest));
    let found = which::which_in(named, setup.variables.get("PATH"), &setup.project).ok()?;
    let is_shim =
        found.parent().is_some_and(|folder| folder.ends_with("shims") || folder.ends_with(".volta/bin"));
    let manager = MANAGERS.iter().find(|(mark, _)| is_shim && found.iter().any(|name| name == *mark));
    let Some((_, manager)) = manager else { return Some(found) };
    let mut ask = std::process::Command::new(manager);
    let said = ask
        .env_clear()
        .envs(&setup.variables)
        .current_dir(&setup.project)
        .args(["which", name])
        .output()
        .ok()?;
    said.status.success().then(|| String::from_utf8_lossy(&said.stdout).trim().into())
}

pub fn start_of(program: &Path) -> String {
    let mut start = Vec::new();
    // One that cannot be read cannot be copied either, which reports it.
    let _ = fs::File::open(program).and_then(|file| file.take(SCRIPT_START).read_to_end(&mut start));
    String::from_utf8_lossy(&start).into()
}

/// The package's program that a shell script such as pnpm's hands its arguments to.
fn shim_target(script: &Path, home: &Path) -> Option<PathBuf> {
    let text = Some(start_of(script)).filter(|text| text.starts_with("#!"))?;
    let lines = text.lines().filter(|line| line.contains("node_modules")).filter_map(shlex::split);
    let mut targets = lines
        .filter_map(|words| Some(words[words.iter().position(|word| word == "$@")?.checked_sub(1)?].clone()));
    targets.find_map(|target| {
        let target = target.replace("$basedir", script.parent()?.to_str()?).replace("$HOME", home.to_str()?);
        Some(PathBuf::from(target)).filter(|target| target.is_absolute() && target.is_file())
    })
}

fn outside_system(paths: impl IntoIterator<Item = PathBuf>) -> BTreeSet<PathBuf> {
    paths.into_iter().filter(|path| !is_system(path) && path.exists()).collect()
}

/// Homebrew, Nix, conda and Python write their own paths into what they install.
fn in_place(program: &Path) -> Option<Needs> {
    let hops = std::iter::successors(Some(program.to_owned()), |link| {
        Some(link.parent()?.join(link.read_link().ok()?))
    });
    let folders_of = |hop: PathBuf| {
        let below = |top: &Path, names: &[&str]| names.iter().map(|name| top.join(name)).collect::<Vec<_>>();
        let is_python = hop.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"));
        let found = hop.ancestors().find_map(|above| match () {
            () if above == Path::new("/nix/store") => Some(vec![above.into()]),
            () if above.ends_with("Cellar") || above.ends_with("Caskroom") => {
                Some(below(above.parent()?, &["Caskroom", "Cellar", "bin", "lib", "opt"]))
            }
            () if above.join("pyvenv.cfg").exists() => Some(vec![above.into()]),
            () if above.join("conda-meta").exists() => Some(below(above, &["bin", "lib"])),
            () => None,
        });
        // A link to Python may stand in a folder of the user's own programs.
        let prefix = hop.ancestors().nth(2).filter(|_| is_python && !hop.is_symlink() && !is_system(&hop));
        found.or_else(|| Some(below(prefix?, &["bin", "lib"]))).unwrap_or_default()
    };
    let folders: Vec<_> = hops.take(MAX_HOPS).chain(program.canonicalize()).flat_map(folders_of).collect();
    let plain = folders.iter().filter(|path| path.iter().all(|name| name != "..")).cloned();
    (!folders.is_empty()).then(|| Needs::InPlace(outside_system(plain)))
}

/// The npm package that holds `program` with those that it depends on, or a standalone folder, or else the one file.
fn package_of(program: &Path, marker: Option<&str>) -> BTreeSet<PathBuf> {
    let is_scope =
        |folder: &Path| folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"@"));
    let modules_of = |package: &Path| {
        let above =
            package.parent().and_then(|parent| if is_scope(parent) { parent.parent() } else { Some(parent) });
        above.filter(|above| !is_scope(package) && above.ends_with("node_modules")).map(Path::to_owned)
    };
    let is_package = |folder: &&Path| {
        modules_of(folder).is_some() || marker.is_some_and(|marker| folder.join(marker).is_file())
    };
    let (mut found, mut waiting) =
        (BTreeSet::new(), vec![program.ancestors().find(is_package).unwrap_or(program).to_owned()]);
    while let Some(package) = waiting.pop() {
        if !found.insert(package.clone()) {
            continue;
        }
        // pnpm links each dependency to where it keeps it.
        if package.is_symlink() {
            waiting.extend(package.canonicalize());
            continue;
        }
        let manifest = fs::read(package.join("package.json")).unwrap_or_default();
        let manifest: Value = serde_json::from_slice(&manifest).unwrap_or_default();
        let kinds = ["dependencies", "optionalDependencies", "peerDependencies"];
        for name in kinds.iter().filter_map(|kind| manifest[kind].as_object()).flat_map(|all| all.keys()) {
            let mut places = package.ancestors().map(|above| above.join("node_modules").join(name));
            waiting.extend(
                places.find(|place| !name.contains("..") && modules_of(place).is_some() && place.exists()),
            );
        }
    }
    found
        .iter()
        .filter(|path| !path.ancestors().skip(1).any(|above| found.contains(above)))
        .cloned()
        .collect()
}
