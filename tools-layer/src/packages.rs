//! Installs an ssh client or git with the image's own package manager, when the image has none.

use std::collections::BTreeSet;
use std::{fs, io};

use boxlink_protocol::message::tools::{State, Tool};

use crate::ledger::Ledger;
use crate::{Outcome, Outside, Site, blocks, cannot, off};

/// Package lists and downloads go here, in the guest's folder, so that they leave no trace.
const SCRATCH: &str = "apt-scratch";

#[derive(Debug, Clone, Copy)]
pub struct Package {
    tool: Tool,
    /// Debian and Alpine agree on it.
    name: &'static str,
}

pub const SSH: Package = Package { tool: Tool::Ssh, name: "openssh-client" };
pub const GIT: Package = Package { tool: Tool::Git, name: "git" };

impl Package {
    /// apk removes a virtual package together with whatever only it needed.
    fn virtual_name(self) -> String {
        format!(".boxlink-{}", self.tool.name())
    }
}

enum Manager {
    Apt,
    Apk,
}

fn manager(site: &Site, package: Package) -> io::Result<Manager> {
    let found = site.find("apt-get").map(|_| Manager::Apt).or_else(|| site.find("apk").map(|_| Manager::Apk));
    let name = package.name;
    let manager = found.ok_or_else(|| {
        io::Error::other(format!("the box has neither apt nor apk; add {name} to its image"))
    })?;
    tempfile::tempfile_in(site.on_disk("/usr/bin"))
        .map_err(cannot(&format!("change {name} in"), "/usr".as_ref()))?;
    Ok(manager)
}

pub fn ensure(site: &Site, ledger: &mut Ledger, package: Package, outside: &mut dyn Outside) -> Outcome {
    let program = package.tool.name();
    // The program appears when its package is unpacked, which is before it works.
    if site.find(program).is_none() || ledger.unfinished.contains(&package.tool) {
        match manager(site, package)? {
            Manager::Apt => {
                let installed = apt_install(site, ledger, package, outside);
                clear_scratch(site);
                installed?;
            }
            Manager::Apk => {
                begin(ledger, package)?;
                outside.run(&[
                    "apk",
                    "add",
                    "--no-cache",
                    "--virtual",
                    &package.virtual_name(),
                    package.name,
                ])?;
            }
        }
        ledger.unfinished.remove(&package.tool);
        ledger.save()?;
    }
    let path =
        site.find(program).ok_or_else(|| io::Error::other(format!("{program} is still not on PATH")))?;
    let state = if ledger.packaged.contains(&package.tool) { State::Installed } else { State::Present };
    Ok((state, path.display().to_string()))
}

fn begin(ledger: &mut Ledger, package: Package) -> io::Result<()> {
    ledger.packaged.insert(package.tool);
    ledger.unfinished.insert(package.tool);
    ledger.save()
}

/// Removes what apt downloaded, even for a guest that was killed.
pub fn clear_scratch(site: &Site) {
    // What cannot be removed costs only space.
    let _ = fs::remove_dir_all(site.on_disk(site.folder.join(SCRATCH)));
}

pub fn remove(site: &Site, ledger: &mut Ledger, package: Package, outside: &mut dyn Outside) -> Outcome {
    if !ledger.packaged.remove(&package.tool) {
        return off();
    }
    match manager(site, package)? {
        Manager::Apt => blocks::preserved_across(site, || apt_remove(ledger, package, outside))?,
        Manager::Apk if outside.run(&["apk", "info", "--installed", &package.virtual_name()]).is_err() => {}
        Manager::Apk => drop(outside.run(&["apk", "del", "--no-network", &package.virtual_name()])?),
    }
    ledger.unfinished.remove(&package.tool);
    ledger.save()?;
    match site.find(package.tool.name()) {
        Some(_) => Ok((State::Present, "kept, because other packages have come to need it".into())),
        None => off(),
    }
}

/// The package names on the lines of a simulated apt run that start with `action`, with the word after each.
fn simulated<'a>(output: &'a str, action: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    output.lines().filter_map(move |line| line.strip_prefix(action)?.trim_start().split_once(' '))
}

fn apt_install(
    site: &Site,
    ledger: &mut Ledger,
    package: Package,
    outside: &mut dyn Outside,
) -> io::Result<()> {
    let interrupted = !ledger.unfinished.is_empty();
    if interrupted {
        apt_recover(ledger, outside);
    }
    let in_box = site.folder.join(SCRATCH);
    for folder in ["lists/partial", "archives/partial"] {
        fs::create_dir_all(site.on_disk(in_box.join(folder)))?;
    }
    let (lists, cache) =
        (format!("Dir::State::Lists={}/lists", in_box.display()), format!("Dir::Cache={}", in_box.display()));
    let mut apt = |words: &[&str]| {
        let options = [
            "-o",
            &lists,
            "-o",
            &cache,
            "-o",
            "DPkg::Lock::Timeout=120",
            "-o",
            "APT::Update::Error-Mode=any",
        ];
        outside.run(&[&["apt-get", "--quiet"], options.as_slice(), words].concat())
    };
    // One dead source does not matter if another has the package.
    let updated = apt(&["update"]);
    let mut install = vec!["install", "--yes", "--no-install-recommends", "--no-remove", package.name];
    install.extend(interrupted.then_some("--fix-broken"));
    let plan =
        apt(&[&install[..], &["--simulate"]].concat()).map_err(|error| updated.err().unwrap_or(error))?;
    // An upgrade shows the old version in brackets. That package was the image's, and stays.
    let added = simulated(&plan, "Inst ").filter(|(_, rest)| !rest.starts_with('['));
    ledger.debs.extend(added.map(|(name, _)| name.to_owned()));
    begin(ledger, package)?;
    apt(&install).map(drop)
}

/// Finishes what an interrupted run had unpacked. What this cannot mend is for apt to mend or report.
fn apt_recover(ledger: &Ledger, outside: &mut dyn Outside) {
    let _ = outside.run(&["dpkg", "--configure", "-a"]);
    // apt may not have recorded which packages came only as dependencies, and removal goes by that.
    let dependencies =
        ledger.debs.iter().map(String::as_str).filter(|name| ![SSH.name, GIT.name].contains(name));
    let _ = outside.run(&["apt-mark", "auto"].into_iter().chain(dependencies).collect::<Vec<_>>());
}

fn apt_remove(ledger: &mut Ledger, package: Package, outside: &mut dyn Outside) -> io::Result<()> {
    if ledger.unfinished.contains(&package.tool) {
        apt_recover(ledger, outside);
    }
    // This fails if the package is gone already, and its dependencies are still to be removed then.
    let _ = outside.run(&["apt-mark", "auto", package.name]);
    let options = [
        "-o",
        "APT::AutoRemove::RecommendsImportant=false",
        "-o",
        "APT::AutoRemove::SuggestsImportant=false",
    ];
    let plan = outside.run(&[&["apt-get", "--simulate", "autoremove"], options.as_slice()].concat())?;
    let unneeded: BTreeSet<_> = simulated(&plan, "Remv ").map(|(name, _)| name).collect();
    let ours: Vec<_> =
        ledger.debs.iter().map(String::as_str).filter(|name| unneeded.contains(name)).collect();
    if !ours.is_empty() {
        outside.run(&[&["dpkg", "--purge"], ours.as_slice()].concat())?;
    }
    let others_remain = !ledger.packaged.is_empty();
    ledger.debs.retain(|name| others_remain && !unneeded.contains(name.as_str()));
    Ok(())
}
