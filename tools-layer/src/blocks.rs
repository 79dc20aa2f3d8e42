//! Keeps a marked block in a file of /etc/ssh, and leaves every other byte of the file alone.

use std::path::Path;
use std::{fs, io};

use boxlink_protocol::message::tools::State;
use boxlink_protocol::os::{self, if_present};

use crate::ledger::Ledger;
use crate::{Outcome, Site, cannot, off};

pub const KNOWN_HOSTS: &str = "/etc/ssh/ssh_known_hosts";
pub const SSH_CONFIG: &str = "/etc/ssh/ssh_config";

const BEGIN: &str = "# BEGIN boxlink";
const END: &str = "# END boxlink";

/// `text` without our block. A marker that has lost its partner is the user's line now.
fn without_block(text: &[u8]) -> Vec<u8> {
    let mut lines: Vec<_> = text.split_inclusive(|&byte| byte == b'\n').collect();
    let is = |line: &[u8], marker: &str| os::without_bom(line).trim_ascii() == marker.as_bytes();
    let end = lines.iter().position(|line| is(line, END));
    if let Some((begin, end)) =
        end.and_then(|end| lines[..end].iter().rposition(|line| is(line, BEGIN)).zip(Some(end)))
    {
        lines.drain(begin..=end);
    }
    lines.concat()
}

fn read(site: &Site, file: &str) -> io::Result<Option<Vec<u8>>> {
    if_present(fs::read(site.on_disk(file))).map_err(cannot("read", file.as_ref()))
}

fn write(site: &Site, file: &str, text: &[u8]) -> io::Result<()> {
    os::rewrite_file(&site.on_disk(file), text, 0o644).map_err(cannot("write", file.as_ref()))
}

pub fn ensure(site: &Site, ledger: &mut Ledger, file: &str, lines: &str) -> Outcome {
    let old = read(site, file)?.unwrap_or_default();
    // At the top, the block does not depend on how the user's last line ends.
    let new = [format!("{BEGIN}\n{}\n{END}\n", lines.trim_end()).into_bytes(), without_block(&old)].concat();
    if new != old {
        let missing = Path::new(file).ancestors().filter(|path| !site.on_disk(path).exists());
        ledger.made_for_blocks.extend(missing.map(Path::to_owned));
        ledger.save()?;
        write(site, file, &new)?;
    }
    Ok((State::Installed, file.into()))
}

pub fn remove(site: &Site, ledger: &mut Ledger, file: &str) -> Outcome {
    let is_ours = ledger.made_for_blocks.contains(Path::new(file));
    let old = match read(site, file) {
        // A file that this guest may not read is not one that it wrote to.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !is_ours => return off(),
        other => other?.unwrap_or_default(),
    };
    let new = without_block(&old);
    if new != old {
        write(site, file, &new)?;
    }
    let made = ledger.made_for_blocks.len();
    for path in Path::new(file).ancestors() {
        // What has gained other content since is no longer ours to remove.
        let remove = |path| {
            if path == site.on_disk(file) && new.is_empty() {
                fs::remove_file(path)
            } else {
                fs::remove_dir(path)
            }
        };
        if ledger.made_for_blocks.contains(path) && if_present(remove(site.on_disk(path))).is_ok() {
            ledger.made_for_blocks.remove(path);
        }
    }
    if ledger.made_for_blocks.len() < made {
        ledger.save()?;
    }
    off()
}

/// Runs `act`, and puts the known hosts back if that removed them, as purging Debian's ssh client does.
pub fn preserved_across<T>(site: &Site, act: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let before = read(site, KNOWN_HOSTS)?;
    let outcome = act();
    if let (Some(text), None) = (before, read(site, KNOWN_HOSTS)?) {
        write(site, KNOWN_HOSTS, &text)?;
    }
    outcome
}
