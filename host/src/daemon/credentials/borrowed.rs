//! Reads a token that a program on the host keeps, such as Codex's ChatGPT login.
//!
//! A refresh token works once, so using it here would sign that program out. The program itself is asked instead.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use boxlink::agents::providers::BorrowedToken;
use boxlink::agents::{Variables, document};
use boxlink_protocol::os;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::Secret;

/// A token with less time left is refreshed.
const MARGIN: Duration = Duration::from_secs(120);

const REFRESH_PATIENCE: Duration = Duration::from_secs(20);
const REFRESH_POLL: Duration = Duration::from_millis(50);

/// How long after one refresh the next may start, so that a box cannot keep the program running.
const REFRESH_PAUSE: Duration = Duration::from_secs(30);

/// The token, and whether it is good for a while.
async fn current(token: &BorrowedToken) -> io::Result<(Secret, bool)> {
    let file = token.file.clone();
    let text = tokio::task::spawn_blocking(move || os::read_text(&file).map_err(os::about(&file))).await??;
    let top: Value = serde_json::from_str(&text)?;
    let text = document::field(&top, &token.fields).and_then(Value::as_str).unwrap_or_default();
    let claims = text.split('.').nth(1).and_then(|claims| BASE64_URL_SAFE_NO_PAD.decode(claims).ok());
    let expires = claims.and_then(|claims| serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_u64());
    Ok((Secret::new(text)?, expires.is_none_or(|expires| expires > (os::wall_clock() + MARGIN).as_secs())))
}

pub async fn read(token: &BorrowedToken, variables: Variables) -> io::Result<Secret> {
    static LAST_REFRESH: Mutex<Option<Instant>> = Mutex::const_new(None);
    if let Ok((secret, true)) = current(token).await {
        return Ok(secret);
    }
    let mut last = LAST_REFRESH.lock().await;
    let (secret, is_fresh) = current(token).await?;
    if is_fresh || last.is_some_and(|last| last.elapsed() < REFRESH_PAUSE) {
        return Ok(secret);
    }
    let (program, arguments) = token.refresh.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(variables).current_dir("/");
    let started = *last.insert(Instant::now());
    // It is never killed, since it may be between using the refresh token and saving the next. It ends with its input.
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let mut input = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
    input.write_all(token.refresh_input.as_bytes()).await?;
    while started.elapsed() < REFRESH_PATIENCE
        && child.try_wait()?.is_none()
        && !matches!(current(token).await, Ok((_, true)))
    {
        sleep(REFRESH_POLL).await;
    }
    Ok(current(token).await?.0)
}
