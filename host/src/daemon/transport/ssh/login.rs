//! Logs in with the user's keys.

use std::path::Path;
use std::time::Duration;

use russh::client::AuthResult;
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::{HashAlg, PrivateKeyWithHashAlg};
use russh::{AgentAuthError, MethodKind, MethodSet, Signer};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::config::Hop;
use super::identities::{Holder, Identities, Offer};
use super::session::{Ending, Session};
use super::{Unreached, from_files, within_step};
use crate::daemon::transport::unix;

/// How long an agent gets to list its keys, before key files are tried without it.
const AGENT_TIMEOUT: Duration = Duration::from_secs(3);

/// An agent may wait for the user to confirm, or to touch a hardware key.
const SIGNING_TIMEOUT: Duration = Duration::from_secs(60);

type Agent = AgentClient<UnixStream>;

pub async fn log_in(session: &mut Session, hop: &Hop) -> Result<(), Unreached> {
    let mut methods = match within_step(session.handle.authenticate_none(&hop.user)).await? {
        AuthResult::Success => return Ok(()),
        AuthResult::Failure { remaining_methods, .. } => remaining_methods,
    };
    let (mut agent, in_agent, mut remarks) = match open_agent(session, hop.agent.as_deref()).await {
        Ok((agent, keys)) => (Some(agent), keys, Vec::new()),
        Err(remark) => (None, Vec::new(), vec![remark]),
    };
    let identities = from_files({
        let hop = hop.clone();
        move || Identities::gather(&hop, &in_agent)
    })
    .await?;
    remarks.extend(identities.remarks);

    let mut tried = Vec::new();
    for offer in identities.offers {
        if !methods.contains(&MethodKind::PublicKey) {
            break;
        }
        let name = offer.name.clone();
        match present(session, agent.as_mut(), &hop.user, offer).await? {
            Some(AuthResult::Success) => return Ok(()),
            Some(AuthResult::Failure { remaining_methods, .. }) => {
                methods = remaining_methods;
                tried.push(name);
            }
            None => remarks.push(format!("the agent would not sign with {name}")),
        }
    }
    tried.dedup();
    let cause = match session.ending() {
        Some(ending @ Ending::Dismissed(_)) => {
            format!("{ending}; name the right key with IdentityFile in ~/.ssh/config")
        }
        Some(Ending::Broken(_)) => return Err(session.lost().into()),
        None => cause(&methods, &tried),
    };
    remarks.insert(0, cause);
    Err(Unreached::Refused(format!(
        "the login as {} at {} was refused: {}",
        hop.user,
        hop.host,
        remarks.join("; ")
    )))
}

fn cause(methods: &MethodSet, tried: &[String]) -> String {
    if !methods.contains(&MethodKind::PublicKey) {
        let names: Vec<_> = methods.iter().map(String::from).collect();
        format!("the server asks for [{}], and boxlink logs in only with keys", names.join(", "))
    } else if tried.is_empty() {
        "there is no key to offer; add one with `ssh-add`, or name one with IdentityFile in ~/.ssh/config"
            .into()
    } else {
        format!("the server did not accept {}; check the user and its authorized_keys", tried.join(", "))
    }
}

/// The agent and its keys, or else why there are none.
async fn open_agent(session: &Session, socket: Option<&Path>) -> Result<(Agent, Vec<AgentIdentity>), String> {
    let socket = socket.ok_or("no agent is in use")?;
    let listing = async {
        let mut agent = AgentClient::connect(unix(socket)?);
        if let Some(binding) = session.handle.agent_session_binding() {
            // Keys that are limited to certain hosts need it, and an agent that has none may refuse it.
            let _ = agent.bind_session(binding, false).await;
        }
        agent.request_identities().await.map(|keys| (agent, keys))
    };
    match timeout(AGENT_TIMEOUT, listing).await {
        Ok(listed) => {
            listed.map_err(|error| format!("cannot use the agent at {}: {error}", socket.display()))
        }
        Err(_) => Err(format!("the agent at {} does not answer", socket.display())),
    }
}

/// The server's answer, or `None` if the agent would not sign.
async fn present(
    session: &mut Session,
    agent: Option<&mut Agent>,
    user: &str,
    offer: Offer,
) -> Result<Option<AuthResult>, Unreached> {
    let handle = &mut session.handle;
    let hash = match offer.key.is_rsa() {
        true => within_step(handle.best_supported_rsa_hash()).await?.flatten().or(Some(HashAlg::Sha256)),
        false => None,
    };
    match (offer.holder, agent) {
        (Holder::File(private), _) => {
            let key = PrivateKeyWithHashAlg::new(private, hash);
            Ok(Some(match offer.certificate {
                Some(certificate) => {
                    within_step(handle.authenticate_openssh_cert(user, key, certificate)).await?
                }
                None => within_step(handle.authenticate_publickey(user, key)).await?,
            }))
        }
        (Holder::Agent(identity), Some(agent)) => {
            let signer = &mut AgentKey { agent, identity: &identity };
            let attempt = async {
                match offer.certificate {
                    Some(certificate) => {
                        handle.authenticate_certificate_with(user, certificate, hash, signer).await
                    }
                    None => handle.authenticate_publickey_with(user, offer.key.into(), hash, signer).await,
                }
            };
            match timeout(SIGNING_TIMEOUT, attempt).await {
                Ok(Ok(answer)) => Ok(Some(answer)),
                Ok(Err(AgentAuthError::Key(_))) => Ok(None),
                Ok(Err(AgentAuthError::Send(_))) => Err(session.lost().into()),
                Err(_) => Err(Unreached::Failed(format!(
                    "the login with {} did not finish within {SIGNING_TIMEOUT:?}",
                    offer.name
                ))),
            }
        }
        (Holder::Agent(_), None) => Ok(None),
    }
}

/// Names the key as the agent listed it, since the agent may not have the certificate that the server is shown.
struct AgentKey<'a> {
    agent: &'a mut Agent,
    identity: &'a AgentIdentity,
}

impl Signer for AgentKey<'_> {
    type Error = AgentAuthError;

    async fn auth_sign(
        &mut self,
        _: &AgentIdentity,
        hash: Option<HashAlg>,
        data: Vec<u8>,
    ) -> Result<Vec<u8>, AgentAuthError> {
        Ok(self.agent.sign_request(self.identity, hash, data).await?)
    }
}
