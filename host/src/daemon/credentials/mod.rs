//! Gets the user's secrets from where they keep them, and holds them in memory for a few minutes.

mod borrowed;
mod keychain;
mod lent;
mod program;
mod secret;
mod source;

use std::collections::HashMap;
use std::time::Duration;

use boxlink::agents::providers::LentKey;
use boxlink::rpc::Surroundings;
use boxlink::{Error, Result};
use boxlink_protocol::os;
use tokio::sync::Mutex;
use tokio::time::Instant;

pub use self::keychain::{account, erase, store};
pub use self::lent::{Lent, LentStore};
pub use self::secret::{SHORTEST_SECRET, Secret};
pub use self::source::Source;
use super::boxes::Managed;
use super::proxy::upstream::Upstream;

const KEPT_FOR: Duration = Duration::from_secs(300);

/// A failure is remembered for this long, so that a box cannot make the host prompt its user without end.
const FAILURE_KEPT_FOR: Duration = Duration::from_secs(3);

/// One box's secrets. Its lock also keeps a source from being run twice at once.
#[derive(Default)]
pub struct Cache(Mutex<HashMap<Source, Kept>>);

/// When it is forgotten, and what the source gave.
type Kept = (Instant, Result<Secret>);

impl Cache {
    pub async fn get(
        &self,
        source: &Source,
        surroundings: &Surroundings,
        upstream: &Upstream,
    ) -> Result<Secret> {
        let mut known = self.0.lock().await;
        known.retain(|_, (expires, _)| Instant::now() < *expires);
        if let Some((_, secret)) = known.get(source) {
            return secret.clone();
        }
        let secret =
            source.read(surroundings, upstream).await.map_err(|error| Error::failed(os::reason(&error)));
        known.insert(
            source.clone(),
            (Instant::now() + if secret.is_ok() { KEPT_FOR } else { FAILURE_KEPT_FOR }, secret.clone()),
        );
        secret
    }

    pub async fn clear(&self) {
        self.0.lock().await.clear();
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
