//! Gets the user's secrets from where they keep them, and holds them in memory for a few minutes.

mod keychain;
mod program;
mod secret;
mod source;

use std::collections::HashMap;
use std::time::Duration;

use boxlink::rpc::Surroundings;
use boxlink::{Error, Result};
use boxlink_protocol::os;
use tokio::sync::Mutex;
use tokio::time::Instant;

pub use self::keychain::{account, erase, store};
pub use self::secret::Secret;
pub use self::source::Source;
use super::proxy::upstream::Upstream;

const KEPT_FOR: Duration = Duration::from_secs(300);

/// A failure is remembered for this long, so that a box cannot make the host prompt its user without end.
const FAILURE_KEPT_FOR: Duration = Duration::from_secs(3);

/// One box's secrets. Its lock also keeps a source from being run twice at once.
#[derive(Default)]
pub struct Cache(Mutex<HashMap<Source, Kept>>);

/// When it is forgotten, if ever, and what the source gave.
type Kept = (Option<Instant>, Result<Secret>);

impl Cache {
    pub async fn get(
        &self,
        source: &Source,
        surroundings: &Surroundings,
        upstream: &Upstream,
    ) -> Result<Secret> {
        let mut known = self.0.lock().await;
        known.retain(|_, (expires, _)| expires.is_none_or(|expires| Instant::now() < expires));
        if let Some((_, secret)) = known.get(source) {
            return secret.clone();
        }
        let secret =
            source.read(surroundings, upstream).await.map_err(|error| Error::failed(os::reason(&error)));
        known.insert(
            source.clone(),
            (Some(Instant::now() + if secret.is_ok() { KEPT_FOR } else { FAILURE_KEPT_FOR }), secret.clone()),
        );
        secret
    }

    /// Keeps a secret that cannot be read again, for as long as the daemon runs.
    pub async fn give(&self, variable: &str, secret: Secret) {
        self.0.lock().await.insert(Source::Given(variable.into()), (None, Ok(secret)));
    }

    /// Forgets all that can be read again.
    pub async fn clear(&self) {
        self.0.lock().await.retain(|_, (expires, _)| expires.is_none());
    }
}
