//! Asks a forge about repositories that a box names: whether they are public, and what they are called now.
//!
//! Whatever goes wrong leaves a repository private, which asks the user.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use boxlink::Repository;
use boxlink::settings::{GithubAccess, Settings};
use futures_util::StreamExt;
use hyper::{Method, Response, StatusCode, header};
use serde_json::Value;

use super::boxes::Managed;
use super::lock;
use super::policy::forges::{Flavour, Forge};
use super::policy::{Need, Standing};
use super::proxy::{self, upstream};

const KEPT_FOR: Duration = Duration::from_secs(300);

/// A repository that is missing may be made at any moment.
const MISSING_FOR: Duration = Duration::from_secs(5);

/// How long one answer lets a box read a repository. A clone or a command of gh's takes many requests.
const ALLOWED_FOR: Duration = Duration::from_secs(600);

const MAX_KEPT: usize = 1024;
const MAX_ASKED: usize = 100;
const ASKED_AT_ONCE: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Default)]
struct Found {
    is_public: bool,
    is_missing: bool,
    /// What it is called now.
    name: Option<Repository>,
    /// What it is a fork of.
    parent: Option<Repository>,
}

/// Values that are forgotten in time.
struct Expiring<K, V>(Mutex<HashMap<K, (Instant, V)>>);

impl<K, V> Default for Expiring<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + std::hash::Hash, V: Clone> Expiring<K, V> {
    fn insert(&self, key: K, value: V, life: Duration) {
        let mut all = lock(&self.0);
        if all.len() >= MAX_KEPT {
            all.clear();
        }
        all.insert(key, (Instant::now() + life, value));
    }

    fn get(&self, key: &K) -> Option<V> {
        lock(&self.0).get(key).filter(|(end, _)| Instant::now() < *end).map(|(_, value)| value.clone())
    }

    fn all(&self) -> Vec<(K, V)> {
        let (mut all, now) = (lock(&self.0), Instant::now());
        all.retain(|_, (end, _)| now < *end);
        all.iter().map(|(key, (_, value))| (key.clone(), value.clone())).collect()
    }
}

/// What has been learnt for one box.
#[derive(Default)]
pub struct Known {
    found: Expiring<Repository, Found>,
    /// By the forge and the number.
    numbered: Expiring<(String, u64), Repository>,
    allowed: Expiring<Repository, ()>,
}

impl Known {
    /// Notes that the user has let the box read it.
    pub fn allow(&self, repository: &Repository) {
        self.allowed.insert(repository.clone(), (), ALLOWED_FOR);
    }

    /// Adds the public repositories and those that were allowed, what the project is a fork of, and other names.
    pub fn widen(&self, standing: &mut Standing) {
        let found = self.found.all();
        let of_project = found.iter().filter(|(name, _)| standing.project.contains(name));
        standing
            .upstream
            .extend(of_project.filter_map(|(_, found)| found.parent.clone()).collect::<Vec<_>>());
        standing.readable.extend(self.allowed.all().into_iter().map(|(name, ())| name));
        standing
            .readable
            .extend(found.iter().filter(|(_, found)| found.is_public).map(|(name, _)| name.clone()));
        let renamed = found
            .iter()
            .filter_map(|(old, found)| Some((old, found.name.as_ref().filter(|new| *new != old)?)));
        for (old, new) in renamed {
            for list in [&mut standing.project, &mut standing.upstream, &mut standing.readable] {
                match (list.contains(old), list.contains(new)) {
                    (true, false) => list.push(new.clone()),
                    (false, true) => list.push(old.clone()),
                    _ => {}
                }
            }
        }
    }
}

/// Finds out what the policy needs to know of these repositories, unless they are the project's.
pub async fn learn(sandbox: &Managed, settings: &Settings, named: impl IntoIterator<Item = Repository>) {
    let standing = sandbox.standing(settings);
    let mut named: Vec<_> = named.into_iter().filter(|name| !standing.project.contains(name)).collect();
    if named.is_empty() {
        return;
    }
    named.sort();
    named.dedup();
    // One of them may be a new name of the project's, or what it is a fork of.
    let all = standing.project.into_iter().chain(standing.upstream).chain(named);
    let unknown: Vec<_> =
        all.filter(|name| sandbox.repositories.found.get(name).is_none()).take(MAX_ASKED).collect();
    let look = |name: Repository| async move {
        let found = tokio::time::timeout(TIMEOUT, find(sandbox, settings, &name)).await.ok().flatten();
        let life = if found.as_ref().is_none_or(|found| found.is_missing) { MISSING_FOR } else { KEPT_FOR };
        sandbox.repositories.found.insert(name, found.unwrap_or_default(), life);
    };
    futures_util::stream::iter(unknown).for_each_concurrent(ASKED_AT_ONCE, look).await;
}

/// Whether the user's token sees no such repository, so that there is nothing to ask them about.
pub async fn is_missing(sandbox: &Managed, settings: &Settings, repository: &Repository) -> bool {
    let Some(repository) = &Need::read(repository).repository else { return false };
    if settings.github_access == GithubAccess::Off
        || sandbox.standing(settings).may_read(repository, settings)
    {
        return false;
    }
    learn(sandbox, settings, [repository.clone()]).await;
    sandbox.repositories.found.get(repository).is_some_and(|found| found.is_missing)
}

pub async fn by_number(
    sandbox: &Managed,
    settings: &Settings,
    forge: &Forge,
    number: u64,
) -> Option<Repository> {
    let key = (forge.web.name.clone(), number);
    if let Some(known) = sandbox.repositories.numbered.get(&key) {
        return Some(known);
    }
    let answer = get(sandbox, settings, forge, &format!("/repositories/{number}")).await?;
    let repository = named(forge, answer.body())?;
    sandbox.repositories.numbered.insert(key, repository.clone(), KEPT_FOR);
    Some(repository)
}

/// The repository that an object of the REST API describes.
pub fn named(forge: &Forge, object: &Value) -> Option<Repository> {
    Repository::new(&forge.web.name, object["full_name"].as_str()?)
}

/// Reads a path of the REST API with the user's token. It follows the redirect from a repository's old name.
pub async fn get(
    sandbox: &Managed,
    settings: &Settings,
    forge: &Forge,
    path: &str,
) -> Option<Response<Value>> {
    if settings.github_access == GithubAccess::Off || forge.flavour == Flavour::Other {
        return None;
    }
    let (secret, upstream) = (sandbox.forge_token(settings, forge).await.ok()?, &sandbox.context.upstream);
    let answer = upstream.ask(&forge.rest_url(path), &secret, None).await.ok()?;
    let moved = answer.headers().get(header::LOCATION).and_then(|url| url.to_str().ok());
    match moved.filter(|url| url.starts_with(&forge.rest_url("/repositories/"))) {
        Some(url) => upstream.ask(url, &secret, None).await.ok(),
        None => Some(answer),
    }
}

async fn find(sandbox: &Managed, settings: &Settings, repository: &Repository) -> Option<Found> {
    let forge = Forge::named(settings, &repository.host)?;
    let answer = get(sandbox, settings, &forge, &format!("/repos/{}", repository.path)).await;
    if answer.as_ref().is_some_and(|answer| answer.status() == StatusCode::NOT_FOUND) {
        return Some(Found { is_missing: true, ..Found::default() });
    }
    let described = answer.map(Response::into_body).unwrap_or_default();
    let (name, parent) = (named(&forge, &described), named(&forge, &described["parent"]));
    let is_public = match described["private"].as_bool() {
        Some(is_private) if is_private || forge.public_is_open() => !is_private,
        _ => is_open_to_anybody(sandbox, &forge, name.as_ref().unwrap_or(repository)).await?,
    };
    Some(Found { is_public, is_missing: false, name, parent })
}

async fn is_open_to_anybody(sandbox: &Managed, forge: &Forge, repository: &Repository) -> Option<bool> {
    let url = format!("https://{}/{}.git/info/refs?service=git-upload-pack", forge.web, repository.path);
    let request =
        upstream::request(Method::GET, &url, &[("git-protocol", "version=2")], proxy::empty()).ok()?;
    let answer = sandbox.context.upstream.send(request).await.ok()?;
    // A page that asks for a login may come with status 200.
    let kind = answer.headers().get(header::CONTENT_TYPE);
    Some(
        answer.status() == StatusCode::OK
            && kind.is_some_and(|kind| kind == "application/x-git-upload-pack-advertisement"),
    )
}
