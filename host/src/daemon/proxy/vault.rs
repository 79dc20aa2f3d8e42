//! Keeps what a forge has just handed out: links that carry a credential, and the other servers that it sent the box to.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use boxlink::settings::Endpoint;
use boxlink_protocol::handshake::Token;
use hyper::{HeaderMap, Uri};

use crate::daemon::lock;

/// The path, on a forge's own server, below which the box follows links that stay on the host.
pub const PATH: &str = "/.boxlink/";

const NAMED_FOR: Duration = Duration::from_secs(300);
const LINK_LIFE: Duration = Duration::from_secs(3600);

/// The most links, and the most servers, that are kept.
const MAX_KEPT: usize = 4096;

/// A request that the box may make without seeing it.
#[derive(Debug, Clone)]
pub struct Link {
    pub url: Uri,
    pub headers: HeaderMap,
    /// The method that it is for. `HEAD` goes with `GET`.
    pub method: hyper::Method,
}

#[derive(Default)]
pub struct Vault {
    /// By when they were kept, and a random name.
    links: Mutex<BTreeMap<String, (Instant, Link)>>,
    named: Mutex<HashMap<Endpoint, Instant>>,
}

impl Vault {
    /// Returns the URL on `server` that stands for `link`.
    pub fn keep(&self, server: &Endpoint, link: Link) -> String {
        let name = format!("{:020}{}", boxlink_protocol::os::wall_clock().as_micros(), Token::random());
        let mut links = lock(&self.links);
        if links.len() == MAX_KEPT {
            links.pop_first();
        }
        links.insert(name.clone(), (Instant::now(), link));
        format!("https://{server}{PATH}{name}")
    }

    pub fn link(&self, name: &str) -> Option<Link> {
        lock(&self.links)
            .get(name)
            .filter(|(kept, _)| kept.elapsed() < LINK_LIFE)
            .map(|(_, link)| link.clone())
    }

    /// Anyone can own a name beside those of a forge's downloads, so only the very one that it named is let through.
    pub fn name(&self, server: Endpoint) {
        let mut named = lock(&self.named);
        named.retain(|_, when| when.elapsed() < NAMED_FOR);
        if named.len() < MAX_KEPT {
            named.insert(server, Instant::now());
        }
    }

    pub fn was_named(&self, server: &Endpoint) -> bool {
        lock(&self.named).get(server).is_some_and(|when| when.elapsed() < NAMED_FOR)
    }
}
