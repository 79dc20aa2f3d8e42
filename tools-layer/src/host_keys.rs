//! Keeps a marked block in the system's known hosts, and leaves every other byte of the file alone.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use boxlink_protocol::message::tools::State;
use boxlink_protocol::os;

use crate::ledger::Ledger;
use crate::{Outcome, Site, cannot, if_present, off};

pub const FILE: &str = "/etc/ssh/ssh_known_hosts";
const BEGIN: &str = "# BEGIN boxlink";
const END: &str = "# END boxlink";

/// `text` without our block. A marker that has lost its partner is the user's line now.
fn without_block(text: &[u8]) -> Vec<u8> {
    let mut lines: Vec<_> = text.split_inclusive(|&byte| byte == b'\n').collect();
    let is = |line: &[u8], marker: &str| line.trim_ascii() == marker.as_bytes();
    let end = lines.iter().position(|line| is(line, END));
    if let Some((begin, end)) =
        end.and_then(|end| lines[..end].iter().rposition(|line| is(line, BEGIN)).zip(Some(end)))
    {
        lines.drain(begin..=end);
    }
    lines.concat()
}

fn read(site: &Site) -> io::Result<Option<Vec<u8>>> {
    if_present(fs::read(site.on_disk(FILE))).map_err(cannot("read", FILE.as_ref()))
}

fn write(site: &Site, text: &[u8]) -> io::Result<()> {
    let path = site.on_disk(FILE);
    let mode = path.metadata().map_or(0o644, |meta| meta.permissions().mode());
    let made = fs::create_dir_all(site.on_disk("/etc/ssh"));
    made.and_then(|()| os::replace_file(&path, text, mode)).map_err(cannot("write", FILE.as_ref()))
}

pub fn ensure(site: &Site, ledger: &mut Ledger, lines: &str) -> Outcome {
    let old = read(site)?.unwrap_or_default();
    // At the top, the block does not depend on how the user's last line ends.
    let new = [format!("{BEGIN}\n{}\n{END}\n", lines.trim_end()).into_bytes(), without_block(&old)].concat();
    if new != old {
        let missing = Path::new(FILE).ancestors().filter(|path| !site.on_disk(path).exists());
        ledger.made_for_host_keys.extend(missing.map(Path::to_owned));
        ledger.save()?;
        write(site, &new)?;
    }
    Ok((State::Installed, FILE.into()))
}

pub fn remove(site: &Site, ledger: &mut Ledger) -> Outcome {
    // A file that this guest cannot read is not one that it wrote to.
    let old = read(site).unwrap_or_default().unwrap_or_default();
    let new = without_block(&old);
    if new != old {
        write(site, &new)?;
    }
    if !ledger.made_for_host_keys.is_empty() {
        for path in std::mem::take(&mut ledger.made_for_host_keys).iter().rev().map(|path| site.on_disk(path))
        {
            // What has gained other content since is no longer ours to remove.
            let _ =
                if path.is_file() && new.is_empty() { fs::remove_file(path) } else { fs::remove_dir(path) };
        }
        ledger.save()?;
    }
    off()
}

/// Runs `act`, and puts the file back if that removed it, as purging Debian's ssh client does.
pub fn preserved_across<T>(site: &Site, act: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let before = read(site)?;
    let outcome = act();
    if let (Some(text), None) = (before, read(site)?) {
        write(site, &text)?;
    }
    outcome
}
