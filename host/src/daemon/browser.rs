//! Offers a URL from a box to the user's browser, and forwards the port that a sign-in comes back to.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::sync::Arc;

use boxlink::agents::Variables;
use boxlink::{Error, Result};
use boxlink_protocol::os;
use hyper::Uri;
use percent_encoding::percent_decode_str;

use super::approvals::{Ask, Caller, authorise, refuse};
use super::boxes::Managed;
use super::forward;
use super::policy::{Door, Kind, Need};
use super::proxy::upstream::{is_localhost, server_of};

const EVENT: &str = "browser";
const MAX_URL: usize = 8 << 10;
const MAX_PORTS: usize = 2;
const OPENER: &str = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };

/// The port of a URL that leads to the machine that opens it.
fn loopback_port(url: &str) -> Option<u16> {
    let server = server_of(&url.parse().ok().filter(|url: &Uri| url.scheme().is_some())?)?;
    is_localhost(&server).then_some(server.port)
}

/// Returns as soon as the user has been asked, since a program that opens a page does not expect to wait.
pub async fn offer(sandbox: &Managed, url: String) -> Result<String> {
    let is_plain = url.len() <= MAX_URL && url.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    let parsed =
        url.parse().ok().filter(|url: &Uri| is_plain && matches!(url.scheme_str(), Some("http" | "https")));
    let server = parsed
        .as_ref()
        .and_then(server_of)
        .ok_or_else(|| refuse(sandbox, EVENT, "only a plain http or https URL can be opened"))?;
    let values = parsed
        .iter()
        .filter_map(Uri::query)
        .flat_map(|query| query.split('&'))
        .filter_map(|pair| Some(pair.split_once('=')?.1));
    let returns = values.filter_map(|value| loopback_port(&percent_decode_str(value).decode_utf8_lossy()));
    let ports: BTreeSet<_> = loopback_port(&url).into_iter().chain(returns).take(MAX_PORTS).collect();

    let mut variables = sandbox.lent.read(sandbox, |lent| lent.variables.clone()).await;
    if variables.is_empty() {
        variables = sandbox.record().surroundings.variables.clone();
    }
    let browser = browser_of(&variables);
    let forwarding: String =
        ports.iter().map(|port| format!(", and forward port {port} to the box")).collect();
    let mut ask = Ask::new(EVENT, format!("open {server} in your browser{forwarding}")).needing([Need::new(
        Kind::Browse,
        None,
    )
    .about(format_args!("{server}{forwarding}"))]);
    ask.details = [url.clone()]
        .into_iter()
        .chain(browser.is_none().then(|| "No browser was found, so open it yourself.".into()))
        .collect();
    sandbox.spawn(async move |sandbox: Arc<Managed>| {
        if authorise(&sandbox, &ask, Door::Https, Some(&Caller::detached())).await.is_ok()
            && let Err(error) = open(&sandbox, &url, &ports, browser, &variables)
        {
            sandbox.note_trouble(EVENT, &error);
            sandbox.context.approvals.announce(&sandbox.name, error.to_string());
        }
    });
    Ok("The user has been asked to open this in their browser.".into())
}

/// The first program in `BROWSER`, or else the system's way to open a URL.
fn browser_of(variables: &Variables) -> Option<Vec<String>> {
    let listed = variables.get("BROWSER").map_or("", String::as_str).split(':').chain([OPENER]);
    listed.filter_map(shlex::split).find_map(|mut words| {
        *words.first_mut()? =
            which::which_in(words.first()?, variables.get("PATH"), "/").ok()?.to_str()?.into();
        words.retain(|word| word != "%s");
        Some(words)
    })
}

fn open(
    sandbox: &Arc<Managed>,
    url: &str,
    ports: &BTreeSet<u16>,
    browser: Option<Vec<String>>,
    variables: &Variables,
) -> Result<()> {
    // If another program has the port, the page must not be sent there.
    ports.iter().try_for_each(|&port| forward::for_a_while(sandbox, port))?;
    let Some([program, arguments @ ..]) = browser.as_deref() else { return Ok(()) };
    let mut command = tokio::process::Command::new(program);
    command.args(arguments).arg(url).env_clear().envs(variables).current_dir("/").process_group(0);
    let started = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    started
        .map(drop)
        .map_err(|error| Error::failed(format_args!("cannot run {program}: {}", os::reason(&error))))
}
