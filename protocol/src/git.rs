//! How git and the file systems under it read names and settings.

/// A name as file systems that ignore case, invisible characters and trailing dots would compare it.
pub fn folded(name: &[u8]) -> String {
    let visible = |c: &char| !matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let name: String = String::from_utf8_lossy(name).chars().filter(visible).collect();
    name.split(':').next().unwrap_or_default().trim_end_matches(['.', ' ']).to_uppercase().to_lowercase()
}

/// Whether `name` is `.git` in any spelling.
pub fn is_git_name(name: &[u8]) -> bool {
    // Most names are cleared by their first byte.
    matches!(name.first(), Some(b'.' | b'g' | b'G' | 0x80..)) && matches!(&*folded(name), ".git" | "git~1")
}

/// Whether `path` is, or is in, a `.git`.
pub fn touches_git(path: &[u8]) -> bool {
    path.split(|byte| b"/\\".contains(byte)).any(is_git_name)
}

/// `text` as a string in a git configuration file, or in a list of object folders.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
