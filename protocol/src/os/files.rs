//! Reading and replacing files, and saying what went wrong.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use bytes::BytesMut;
use nix::errno::Errno;
use nix::libc;
use nix::sys::stat::{FileStat, SFlag};

use super::Stage;

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// An error's text as a shell would print it, without Rust's "(os error 2)".
pub fn reason(error: &io::Error) -> String {
    error.raw_os_error().map_or_else(|| error.to_string(), |code| Errno::from_raw(code).desc().to_owned())
}

/// For `map_err`: says which path an error is about.
pub fn about(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {}", path.display(), reason(&error)))
}

/// `None` for what does not exist. Any other failure, such as a lack of descriptors, stays one.
pub fn if_present<T>(outcome: Result<T, impl Into<io::Error>>) -> io::Result<Option<T>> {
    match outcome.map_err(Into::into) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// `bytes` without the mark that some editors put at the start of a file.
pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(bytes)
}

/// The text of a file that a person saved, without that mark. UTF-16 would read as noise, so it is refused.
///
/// In a file with no line feed, carriage returns end the lines.
pub fn text_of(bytes: &[u8]) -> io::Result<String> {
    match bytes {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            Err(io::Error::new(io::ErrorKind::InvalidData, "it is in UTF-16; save it as UTF-8"))
        }
        _ => {
            let text = String::from_utf8_lossy(without_bom(bytes));
            Ok(if text.contains('\n') { text.into_owned() } else { text.replace('\r', "\n") })
        }
    }
}

/// The same, from the file's path.
pub fn read_text(path: impl AsRef<Path>) -> io::Result<String> {
    text_of(&fs::read(path)?)
}

/// A key's file as ssh wants it: without the carriage returns, spaces and blank lines that pasting adds.
pub fn read_key(path: impl AsRef<Path>) -> io::Result<String> {
    let text = read_text(path)?;
    let lines = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty());
    Ok(lines.flat_map(|line| [line, "\n"]).collect())
}

/// Appends up to `most` bytes from `fd` to `buffer`, without zeroing the space first.
pub fn read_into(fd: impl AsFd, buffer: &mut BytesMut, most: usize) -> io::Result<usize> {
    buffer.reserve(most);
    loop {
        let space = buffer.spare_capacity_mut().as_mut_ptr();
        // SAFETY: `space` has room for `most` bytes, which is all that `read` may write.
        let count = unsafe { libc::read(fd.as_fd().as_raw_fd(), space.cast(), most) };
        match usize::try_from(count) {
            Ok(count) => {
                // SAFETY: the kernel has initialised that many bytes past the old length.
                unsafe { buffer.set_len(buffer.len() + count) };
                return Ok(count);
            }
            Err(_) if Errno::last() == Errno::EINTR => {}
            Err(_) => return Err(io::Error::last_os_error()),
        }
    }
}

/// Gives `path`, or the file that it links to, new content in one step that survives a crash.
pub fn replace_file(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
    let folder = File::open(folder)?;
    let mut staged = Stage::default().create(folder.as_fd())?;
    staged.file.write_all(content)?;
    staged.file.set_permissions(Permissions::from_mode(mode))?;
    staged.file.sync_data()?;
    staged.commit(name)
}

/// Replaces a file that is someone else's, keeping its mode and any link to it, even one that dangles.
///
/// A new file gets `new_mode`, and new folders are open to whoever can read that.
pub fn rewrite_file(path: &Path, content: &[u8], new_mode: u32) -> io::Result<()> {
    let follow = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let path = std::iter::successors(Some(path.into()), follow).take(MAX_LINKS).last().unwrap_or_default();
    if let Some(folder) = path.parent() {
        DirBuilder::new().recursive(true).mode(new_mode | (new_mode & 0o444) >> 2).create(folder)?;
    }
    let mode = if_present(path.metadata())?.map_or(new_mode, |meta| meta.permissions().mode() & 0o7777);
    replace_file(&path, content, mode)
}

/// Whether `stat` is of a file, a folder, a link or something else.
pub fn kind_of(stat: &FileStat) -> SFlag {
    SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT
}

/// The permission bits of `stat`.
#[allow(clippy::useless_conversion, reason = "the field is narrower on macOS")]
pub fn mode_of(stat: &FileStat) -> u32 {
    u32::from(stat.st_mode) & 0o7777
}

/// This process's umask. Where /proc does not say, it is 077 for a moment.
pub fn umask() -> u32 {
    let status = read_text("/proc/self/status").unwrap_or_default();
    let listed =
        status.lines().find_map(|line| u32::from_str_radix(line.strip_prefix("Umask:")?.trim(), 8).ok());
    listed.unwrap_or_else(|| {
        use nix::sys::stat::{Mode, umask};
        let mask = umask(Mode::S_IRWXG | Mode::S_IRWXO);
        umask(mask);
        #[allow(clippy::useless_conversion, reason = "a mode is narrower on macOS")]
        mask.bits().into()
    })
}

/// `path` without `.` and `..`, as it is spelled. No link is followed.
pub fn tidied(path: &Path) -> std::path::PathBuf {
    let mut tidy = std::path::PathBuf::new();
    for part in path.components() {
        if part == std::path::Component::ParentDir { _ = tidy.pop() } else { tidy.push(part) }
    }
    tidy
}
