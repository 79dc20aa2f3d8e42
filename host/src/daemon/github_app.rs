//! Mints tokens as a GitHub App. Each is for one repository, and lasts an hour.

use std::io;
use std::path::PathBuf;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use boxlink::Repository;
use boxlink::settings::Settings;
use boxlink_protocol::os;
use rustls::SignatureScheme;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use super::credentials::Secret;
use super::policy::forges::{Flavour, Forge};
use super::proxy::upstream::{Upstream, crypto};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct App {
    id: String,
    key: PathBuf,
    api: String,
    repository: String,
}

impl App {
    pub fn for_project(settings: &Settings, forge: &Forge, project: &[Repository]) -> Result<Self, String> {
        let (id, key) = settings
            .app_id
            .clone()
            .zip(settings.app_key.clone())
            .ok_or("github.app_id and github.app_key are not both set")?;
        match project {
            [only] if only.host == forge.web.name && forge.flavour != Flavour::Other => {
                Ok(Self { id, key, api: forge.rest_url(""), repository: only.path.clone() })
            }
            _ => Err(format!("an App's token is for a box whose project is one repository on {}", forge.web)),
        }
    }

    fn jwt(&self) -> io::Result<Secret> {
        let unusable = || io::Error::other(format!("{} is not an RSA private key", self.key.display()));
        let pem = os::read_key(&self.key).map_err(os::about(&self.key))?;
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| unusable())?;
        let key = crypto().key_provider.load_private_key(key).map_err(|_| unusable())?;
        let signer = key.choose_scheme(&[SignatureScheme::RSA_PKCS1_SHA256]).ok_or_else(unusable)?;
        // GitHub allows ten minutes, and its clock may be behind ours.
        let issued = os::wall_clock().as_secs().saturating_sub(60);
        let parts = [
            json!({ "alg": "RS256", "typ": "JWT" }),
            json!({ "iat": issued, "exp": issued + 600, "iss": self.id }),
        ];
        let claims = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = signer.sign(claims.as_bytes()).map_err(io::Error::other)?;
        Secret::new(&format!("{claims}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }

    /// With no `permissions`, the token has all of the App's.
    pub async fn mint(&self, upstream: &Upstream, permissions: Option<Value>) -> io::Result<Secret> {
        let (jwt, Self { api, repository, .. }) = (self.jwt()?, self);
        let ask = async |path: String, content: Option<&Value>, field: &str| {
            let answer =
                upstream.ask(&format!("{api}{path}"), &jwt, content).await.map_err(io::Error::other)?;
            let (status, said) = (answer.status(), answer.body()["message"].as_str().unwrap_or_default());
            let refused = || io::Error::other(format!("the App got {status} for {repository}: {said:.200}"));
            answer.body().get(field).cloned().ok_or_else(refused)
        };
        let installation = ask(format!("/repos/{repository}/installation"), None, "id").await?;
        let mut wanted = json!({ "repositories": [repository.rsplit('/').next()] });
        permissions.into_iter().for_each(|permissions| wanted["permissions"] = permissions);
        let token =
            ask(format!("/app/installations/{installation}/access_tokens"), Some(&wanted), "token").await?;
        Secret::new(token.as_str().unwrap_or_default())
    }
}
