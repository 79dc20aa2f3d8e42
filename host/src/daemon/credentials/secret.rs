//! A secret in memory.

use std::{fmt, io};

use base64::prelude::{BASE64_STANDARD, Engine};

/// Shorter text would be found, and blanked, in ordinary replies.
pub const SHORTEST_SECRET: usize = 8;

/// A token or key. It is never printed.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret {
    user: Option<String>,
    value: String,
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

impl Secret {
    /// Takes off what editors and `echo` add.
    pub fn new(text: &str) -> io::Result<Self> {
        let value = text.trim_start_matches('\u{feff}').trim();
        let valid = value.len() >= SHORTEST_SECRET
            && value.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ');
        valid
            .then(|| Self { user: None, value: value.into() })
            .ok_or_else(|| io::Error::other("it is not one line of at least 8 plain characters"))
    }

    /// A key as an agent would have sent it. A local server's may be too short to be blanked in replies.
    pub fn of_any_length(value: &str) -> Self {
        Self { user: None, value: value.into() }
    }

    /// The same secret, as the password of `user`.
    pub(super) fn of_user(self, user: Option<&str>) -> Self {
        Self { user: user.map(Into::into), ..self }
    }

    pub fn expose(&self) -> &str {
        &self.value
    }

    /// The part of an `Authorization` header that follows `Basic`.
    pub fn basic(&self) -> String {
        BASE64_STANDARD.encode(format!("{}:{}", self.user(), self.value))
    }

    pub fn user(&self) -> &str {
        self.user.as_deref().unwrap_or("x-access-token")
    }
}
