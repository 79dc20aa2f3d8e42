//! What a box holds in place of each credential. It is worth nothing anywhere but on that box's link.

use base64::prelude::{BASE64_STANDARD, Engine};
use boxlink::Result;
use boxlink::settings::Endpoint;
use boxlink_protocol::handshake::Token;
use hyper::header::HeaderValue;
use hyper::http::request::Parts;

use crate::daemon::approvals::refuse;
use crate::daemon::boxes::Managed;

const PREFIX: &str = "boxlink_placeholder_";

/// The name of the placeholder that stands for any forge's token.
pub const FORGE: &str = "github";

pub fn of(id: Token, name: &str) -> String {
    format!("{PREFIX}{name}_{id}")
}

/// A header's text, with a `Basic` login decoded.
pub fn readable(value: &HeaderValue) -> String {
    let basic =
        value.as_bytes().split_at_checked(6).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"basic "));
    let decoded = basic.and_then(|(_, login)| BASE64_STANDARD.decode(login.trim_ascii()).ok());
    String::from_utf8_lossy(decoded.as_deref().unwrap_or(value.as_bytes())).into()
}

/// Refuses a request that still has a placeholder in its head.
pub fn refuse_any(sandbox: &Managed, server: &Endpoint, head: &Parts) -> Result<()> {
    if head.uri.to_string().contains(PREFIX)
        || head.headers.values().any(|value| readable(value).contains(PREFIX))
    {
        return Err(refuse(
            sandbox,
            "credential",
            format_args!("a placeholder was sent to {server}, where its credential does not go"),
        ));
    }
    Ok(())
}
