//! The box's own network, if it has one.

use std::{env, fs, io};

use boxlink_protocol::tcp;
use tokio::net::TcpStream;

/// The proxy that the image names for itself.
pub fn own_proxy() -> Option<String> {
    let named = ["https_proxy", "HTTPS_PROXY"]
        .into_iter()
        .find_map(|name| env::var(name).ok().filter(|url| !url.is_empty()));
    // An outer guest's proxy is gone with that guest.
    named.filter(|_| env::var_os(crate::folder::VARIABLE).is_none())
}

/// Whether the box can reach anything beyond itself.
pub fn exists() -> bool {
    let has_route = |table, is_default: fn(&[&str]) -> bool| {
        fs::read_to_string(table)
            .unwrap_or_default()
            .lines()
            .any(|line| is_default(&line.split_whitespace().collect::<Vec<_>>()))
    };
    own_proxy().is_some()
        || has_route("/proc/net/route", |route| matches!(route, [_, "00000000", ..]))
        || has_route(
            "/proc/net/ipv6_route",
            |route| matches!(route, [_, "00", .., device] if *device != "lo"),
        )
}

pub async fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    // An image need not have an /etc/hosts.
    let socket = if host.eq_ignore_ascii_case("localhost") {
        tcp::connect(port).await?
    } else {
        use_built_in_resolvers()?;
        TcpStream::connect((host.trim_matches(['[', ']']), port)).await?
    };
    socket.set_nodelay(true).map(|()| socket)
}

/// A static glibc crashes if the image's nsswitch.conf makes it load a module.
#[cfg(target_env = "gnu")]
fn use_built_in_resolvers() -> io::Result<()> {
    use std::ffi::{c_char, c_int};
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    static CONFIGURED: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        // SAFETY: both are C strings, and every look-up waits for this one call.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) == 0 }
    });
    if *CONFIGURED { Ok(()) } else { Err(io::Error::other("host names cannot be looked up")) }
}

#[cfg(not(target_env = "gnu"))]
fn use_built_in_resolvers() -> io::Result<()> {
    Ok(())
}
