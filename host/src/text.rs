//! Makes text from a box safe to show as part of boxlink's own output.

use std::borrow::Cow;

/// Whether a terminal would act on `c`, or let it hide or reorder what is around it.
fn misleads(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn replace(text: &str, unsafe_char: impl Fn(char) -> bool, escape: impl Fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(&unsafe_char) {
        return text.into();
    }
    text.chars().map(|c| if unsafe_char(c) { escape(c) } else { c.into() }).collect::<String>().into()
}

/// `text` with its control and bidirectional characters written as escapes.
pub fn printable(text: &str) -> Cow<'_, str> {
    replace(text, misleads, |c| c.escape_default().collect())
}

/// The same JSON value, with the misleading characters that JSON allows unescaped escaped too.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    replace(json, |c| c > ' ' && misleads(c), |c| format!("\\u{:04x}", u32::from(c)))
}
