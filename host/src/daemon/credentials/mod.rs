//! Gets the user's secrets from where they keep them, and holds them in memory for a few minutes.

mod account;
mod borrowed;
mod keychain;
mod lent;
pub mod program;
mod secret;
mod source;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use boxlink::agents::providers::LentKey;
use boxlink::rpc::Surroundings;
use boxlink::{Error, Result};
use boxlink_protocol::os;
use tokio::sync::Mutex;
use tokio::time::Instant;

pub use self::account::Account;
pub use self::keychain::{account, erase, store};
pub use self::lent::{Lent, LentStore};
pub use self::secret::{SHORTEST_SECRET, Secret};
pub use self::source::Source;
use super::boxes::Managed;
use super::lock;
use super::proxy::upstream::Upstream;

const KEPT_FOR: Duration = Duration::from_secs(300);

/// A failure is remembered for this long, so that a box cannot make the host prompt its user without end.
const FAILURE_KEPT_FOR: Duration = Duration::from_secs(3);

/// One box's secrets. Each has a lock of its own, which keeps its source from being run twice at once.
#[derive(Default)]
pub struct Cache(std::sync::Mutex<HashMap<Source, Arc<Mutex<Option<Kept>>>>>);

/// When it is forgotten, and what the source gave.
type Kept = (Instant, Result<Secret>);

impl Cache {
    pub async fn get(
        &self,
        source: &Source,
        surroundings: &Surroundings,
        upstream: &Upstream,
    ) -> Result<Secret> {
        let is_fresh = |(expires, _): &&Kept| Instant::now() < *expires;
        let slot = {
            let mut known = lock(&self.0);
            let holds_fresh = |slot: &Mutex<Option<Kept>>| {
                slot.try_lock().is_ok_and(|kept| kept.as_ref().filter(is_fresh).is_some())
            };
            known.retain(|_, slot| Arc::strong_count(slot) > 1 || holds_fresh(slot));
            known.entry(source.clone()).or_default().clone()
        };
        let mut kept = slot.lock().await;
        if let Some((_, secret)) = kept.as_ref().filter(is_fresh) {
            return secret.clone();
        }
        let secret =
            source.read(surroundings, upstream).await.map_err(|error| Error::failed(os::reason(&error)));
        *kept =
            Some((Instant::now() + if secret.is_ok() { KEPT_FOR } else { FAILURE_KEPT_FOR }, secret.clone()));
        secret
    }

    /// Forgets what is known. A source that is being read is still not run a second time.
    pub fn clear(&self) {
        lock(&self.0).retain(|_, slot| slot.try_lock().is_err());
    }
}

/// A secret as one box gets it: from what the daemon was handed for that box, or else through its cache.
pub async fn read_for(sandbox: &Managed, source: &Source, surroundings: &Surroundings) -> Result<Secret> {
    let lent = match source {
        Source::Given(variable) => sandbox.lent.read(sandbox, |lent| lent.keys.get(variable).cloned()).await,
        _ => None,
    };
    let variables = async || sandbox.lent.read(sandbox, |lent| lent.variables.clone()).await;
    let (cache, upstream) = (&sandbox.proxy.credentials, &sandbox.context.upstream);
    match lent {
        Some(LentKey::Value(key)) => Ok(Secret::of_any_length(&key)),
        Some(LentKey::Command(script)) => {
            let surroundings = Surroundings { variables: variables().await, ..Surroundings::default() };
            cache.get(&Source::Command(script, String::new()), &surroundings, upstream).await
        }
        Some(LentKey::Borrowed(token)) => {
            borrowed::read(&token, variables().await).await.map_err(|error| Error::failed(os::reason(&error)))
        }
        None => cache.get(source, surroundings, upstream).await,
    }
}
