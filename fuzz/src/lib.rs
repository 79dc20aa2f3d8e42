//! One target for each parser of ours. Each panics if the parser does, or if what it accepts breaks a promise.
//!
//! `scripts/fuzz` runs them under libFuzzer, and `tests/seeded.rs` on a fixed set of mutations.

#![allow(clippy::unwrap_used, reason = "a panic is how a target reports")]

mod link;
mod requests;
mod ssh_files;
mod terminal;
mod text;
mod tree;

/// The parsers that belong to a program and not to a library, under the names that they have there.
#[allow(dead_code, unused_imports, reason = "only the parsers are used")]
#[path = "../../host/src/daemon"]
mod daemon {
    #[path = "agent/wire.rs"]
    pub mod agent;
    pub mod known_hosts;
    pub mod pkt_line;
    pub mod policy;

    pub mod transport {
        pub const STEP_TIMEOUT: std::time::Duration = std::time::Duration::MAX;

        #[path = "ssh/config/mod.rs"]
        pub mod ssh_config;
    }
}

#[allow(dead_code, reason = "only the parsers are used")]
#[path = "../../guest/src/ssh/sftp"]
mod sftp {
    pub mod attributes;
    pub mod wire;
}

/// A parser, and where to start.
pub struct Target {
    /// What `scripts/fuzz` calls it.
    pub name: &'static str,
    /// Inputs that are accepted.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Says whether the input was accepted.
    pub run: fn(&[u8]) -> bool,
}

/// Every target.
pub const TARGETS: &[Target] = &[
    Target { name: "frames", seeds: link::frame_seeds, run: link::frames },
    Target { name: "link", seeds: link::step_seeds, run: link::steps },
    Target { name: "messages", seeds: link::message_seeds, run: link::messages },
    Target { name: "tree", seeds: tree::seeds, run: tree::receive },
    Target { name: "agent", seeds: requests::agent_seeds, run: requests::agent },
    Target { name: "push", seeds: requests::push_seeds, run: requests::push },
    Target { name: "api", seeds: requests::api_seeds, run: requests::api },
    Target { name: "http", seeds: requests::http_seeds, run: requests::http },
    Target { name: "sftp", seeds: requests::sftp_seeds, run: requests::sftp },
    Target { name: "addresses", seeds: text::address_seeds, run: text::addresses },
    Target { name: "settings", seeds: text::settings_seeds, run: text::settings },
    Target { name: "screen", seeds: terminal::output_seeds, run: terminal::screen },
    Target { name: "keys", seeds: terminal::key_seeds, run: terminal::keys },
    Target { name: "hosts", seeds: ssh_files::known_hosts_seeds, run: ssh_files::known_hosts },
    Target { name: "sshconfig", seeds: ssh_files::config_seeds, run: ssh_files::config },
];

fn owned(seeds: &[&str]) -> Vec<Vec<u8>> {
    seeds.iter().map(|seed| seed.as_bytes().into()).collect()
}

/// For a parser that reads from a source which never has to wait.
fn at_once<T>(parsing: impl Future<Output = T>) -> T {
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    match std::pin::pin!(parsing).poll(&mut context) {
        std::task::Poll::Ready(parsed) => parsed,
        std::task::Poll::Pending => panic!("it waited for a slice"),
    }
}
