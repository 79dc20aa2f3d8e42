//! Asks an HTTP proxy for a tunnel.

use std::io::{self, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;

const MAX_ANSWER: usize = 16 << 10;

/// The address of the proxy at `url`, and what to send it for a tunnel to `target`.
pub fn request<'a>(url: &'a str, target: &str) -> (&'a str, String) {
    let proxy = url.trim_start_matches("http://").trim_end_matches('/');
    let (login, address) = proxy.rsplit_once('@').unwrap_or(("", proxy));
    let login = BASE64_STANDARD.encode(percent_decode_str(login).collect::<Vec<_>>());
    let login = if login.is_empty() { login } else { format!("Proxy-Authorization: Basic {login}\r\n") };
    (address, format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n"))
}

/// Reads the proxy's answer and no further, since what follows is the server's. A refusal is an error.
pub fn granted(mut proxy: impl Read) -> io::Result<()> {
    let (mut answer, mut byte) = (Vec::new(), [0]);
    while !answer.ends_with(b"\r\n\r\n") {
        if answer.len() == MAX_ANSWER {
            return Err(io::Error::other("the proxy's answer is too long"));
        }
        proxy.read_exact(&mut byte)?;
        answer.extend(byte);
    }
    let answer = String::from_utf8_lossy(&answer);
    let first = answer.lines().next().unwrap_or_default();
    match first.split_once(' ').map_or(first, |(_, status)| status) {
        status if status.starts_with("200") => Ok(()),
        status => Err(io::Error::other(status.split_once(": ").map_or(status, |(_, why)| why).to_owned())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_bounded_and_leaves_the_servers_bytes() {
        let mut stream = b"HTTP/1.0 200 OK\r\n\r\nSSH-2.0".as_slice();
        granted(&mut stream).unwrap();
        assert_eq!(stream, b"SSH-2.0");
        assert_eq!(granted(b"HTTP/1.0 403 boxlink: no\r\n\r\n".as_slice()).unwrap_err().to_string(), "no");
        assert!(granted(io::repeat(b'x')).is_err());
    }
}
