//! The secrets that were handed to the daemon for one box, and how they outlive the daemon.
//!
//! On disk they are encrypted with a key that only the box's guest keeps, in its memory. The box never
//! sees the file, and the disk never the key. So they last for as long as the daemon or the box runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use boxlink::agents::Variables;
use boxlink::agents::mcp::McpServer;
use boxlink::agents::providers::LentKey;
use boxlink::{Error, Result};
use boxlink_protocol::message::HostRequest;
use boxlink_protocol::message::access::SealingKey;
use boxlink_protocol::session::Session;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SystemRandom, generate};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, MutexGuard};

use crate::daemon::boxes::{Managed, layout};
use crate::daemon::{blocking, stored, warn};

/// How long a guest gets to give the key back.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lent {
    /// By the variable that holds each one's placeholder.
    pub keys: BTreeMap<String, LentKey>,
    pub mcp: BTreeMap<String, McpServer>,
    /// The environment in which the agent was last started, for the programs that the host runs on its behalf.
    pub variables: Variables,
    /// The arguments of that start, which may have chosen the keys.
    pub arguments: Vec<boxlink::OsBytes>,
}

#[derive(Serialize, Deserialize)]
struct Sealed {
    nonce: [u8; NONCE_LEN],
    content: String,
}

/// `None` until the file has been looked for.
#[derive(Default)]
pub struct LentStore(Mutex<Option<Lent>>);

/// `None` from a guest that is away, or of an earlier release.
async fn key_of(sandbox: &Managed, session: &Session) -> Option<LessSafeKey> {
    let fresh = HostRequest::KeepKey(SealingKey(generate(&SystemRandom::new()).ok()?.expose()));
    let SealingKey(key) = tokio::time::timeout(PATIENCE, sandbox.ask_on(session, &fresh)).await.ok()?.ok()?;
    UnboundKey::new(&CHACHA20_POLY1305, &key).ok().map(LessSafeKey::new)
}

async fn unseal(sandbox: &Managed) -> Option<Lent> {
    let file = sandbox.folder().join(layout::LENT);
    let Sealed { nonce, content } = blocking(move || stored::read(&file)).await.ok()??;
    let (key, mut bytes) =
        (key_of(sandbox, &sandbox.linked().await.ok()?).await?, BASE64_STANDARD.decode(content).ok()?);
    serde_json::from_slice(
        key.open_in_place(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes).ok()?,
    )
    .ok()
}

async fn seal(sandbox: &Managed, session: &Session, lent: &Lent) -> Result<()> {
    let Some(key) = key_of(sandbox, session).await else { return Ok(()) };
    let nonce = generate(&SystemRandom::new()).map_err(Error::failed)?.expose();
    let mut bytes = serde_json::to_vec(lent).map_err(Error::failed)?;
    key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes)
        .map_err(Error::failed)?;
    let file = sandbox.folder().join(layout::LENT);
    blocking(move || stored::write(&file, &Sealed { nonce, content: BASE64_STANDARD.encode(bytes) })).await
}

impl LentStore {
    async fn loaded(&self, sandbox: &Managed) -> MutexGuard<'_, Option<Lent>> {
        let mut lent = self.0.lock().await;
        if lent.is_none() {
            // A box that cannot be reached may still have the key, so the next call tries again.
            *lent = unseal(sandbox).await.or_else(|| sandbox.link.is_up().then(Lent::default));
        }
        lent
    }

    pub async fn read<T>(&self, sandbox: &Managed, look: impl FnOnce(&Lent) -> T) -> T {
        look(self.loaded(sandbox).await.as_ref().unwrap_or(&Lent::default()))
    }

    pub async fn change(&self, sandbox: &Managed, change: impl FnOnce(&mut Lent)) -> Result<()> {
        let mut kept = self.loaded(sandbox).await;
        let (before, lent) = (kept.clone(), kept.get_or_insert_default());
        change(lent);
        match sandbox.link.current() {
            Some((session, _)) if before.as_ref() != Some(lent) => seal(sandbox, &session, lent).await,
            _ => Ok(()),
        }
    }

    /// A guest that has restarted has lost its key, so the file is written again under its new one.
    pub async fn seal_again(sandbox: Arc<Managed>, session: Session) {
        if let Some(lent) = sandbox.lent.0.lock().await.as_ref().filter(|lent| **lent != Lent::default()) {
            seal(&sandbox, &session, lent).await.unwrap_or_else(warn);
        }
    }
}
