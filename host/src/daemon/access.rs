//! What a box has of the user's access, and the user's check that each part of it works.

use boxlink::agents::providers::LentKey;
use boxlink::approvals::{Access, Grant};
use boxlink::rpc::Surroundings;
use boxlink::settings::{AgentAccess, Credentials, GithubAccess, Key, KeySource, Settings};
use boxlink::{Error, ErrorKind, Exposure, Repository, Result};
use boxlink_protocol::os::OsBytes;

use super::boxes::{Managed, Registry};
use super::credentials::{self, Account, Cache, Secret, Source};
use super::git_ssh::SshLogin;
use super::policy::Standing;
use super::policy::forges::{Flavour, Forge, is_tenant};
use super::proxy::{announce_use, placeholder};
use super::workspace::remotes::Role;
use super::{Context, agent};

impl Managed {
    /// Where the project was published when the box was made.
    pub fn origin(&self) -> Option<Repository> {
        self.record().origin.as_deref().and_then(Repository::of_url)
    }

    /// The repositories that a token which is made for the box is for.
    pub fn home_repositories(&self, settings: &Settings) -> Vec<Repository> {
        if settings.repositories.is_empty() {
            self.origin().into_iter().collect()
        } else {
            settings.repositories.clone()
        }
    }

    /// NAME.ghe.com is GitHub's own, so a project that is there needs no setting from the user.
    pub fn add_tenant(&self) -> Result<()> {
        let Some(Repository { host, .. }) = self.origin().filter(|origin| is_tenant(&origin.host)) else {
            return Ok(());
        };
        self.context.config.edit(|file| {
            let key = Key::find("github.hosts")?;
            let (hosts, _) = file.lookup(Some(&self.name), &key);
            if hosts.contains(&host) {
                Ok(false)
            } else {
                file.set(Some(&self.name), &key, &[hosts, vec![host]].concat())
            }
        })
    }

    pub fn standing(&self, settings: &Settings) -> Standing {
        let (branch, mut project, record) =
            (self.own_branch(), self.home_repositories(settings), self.record());
        let with = |role| record.remotes.with(role).cloned();
        project.extend(with(Role::Push).filter(|_| settings.repositories.is_empty()));
        let own = [branch.clone(), format!("{branch}.*")].into_iter().chain(settings.push_refs.clone());
        let checkout = record.workspace.as_ref().map(|workspace| &workspace.checkout);
        let mut standing = Standing {
            project,
            upstream: with(Role::Other).collect(),
            readable: [Role::Origin, Role::Push, Role::Submodule].into_iter().flat_map(with).collect(),
            chosen: checkout.filter(|checkout| checkout.may_advance).map(|checkout| checkout.branch.clone()),
            own_refs: own
                .map(|name| if name.starts_with("refs/") { name } else { format!("refs/heads/{name}") })
                .collect(),
        };
        self.repositories.widen(&mut standing);
        standing
    }

    fn account(&self, settings: &Settings, forge: &Forge) -> Account {
        let is_home = self.origin().is_some_and(|origin| origin.host == forge.web.name);
        let named = self.record().remotes.account.clone().filter(|_| is_home);
        let by_key = || SshLogin::to(self, settings, forge, None).filter(|login| login.is_chosen);
        named.map(Account::Named).or_else(|| Some(Account::OfSsh(by_key()?.argv()))).unwrap_or_default()
    }

    fn forge_source(&self, settings: &Settings, forge: &Forge) -> Result<Source> {
        let account = self.account(settings, forge);
        Source::for_forge(settings, forge, Some(self.id()), &self.home_repositories(settings), account)
    }

    pub fn grants(&self) -> Vec<Grant> {
        self.context.approvals.grants_of(&self.name, self.record().project.as_deref())
    }

    /// A failing source may print anything, so only `boxlink access` shows why it failed.
    pub async fn secret(&self, source: &Source, surroundings: &Surroundings, name: &str) -> Result<Secret> {
        credentials::read_for(self, source, surroundings).await.map_err(|_| {
            self.note_trouble("credential", format_args!("none for {name}"));
            Error::new(
                ErrorKind::Denied,
                format_args!("the host has no credential for {name}; run `boxlink access` there"),
            )
        })
    }

    pub async fn forge_token(&self, settings: &Settings, forge: &Forge) -> Result<Secret> {
        let source =
            self.forge_source(settings, forge).map_err(|error| Error::new(ErrorKind::Denied, error))?;
        let surroundings = self.record().surroundings.clone();
        let secret = self.secret(&source, &surroundings, &forge.web.to_string()).await?;
        announce_use(self, &format!("token for {}", forge.web));
        Ok(secret)
    }

    /// The variables that hold placeholders.
    ///
    /// A box that has no network always gets GitHub's, so that a grant reaches the shells that are open.
    pub fn placeholders(&self) -> Vec<(OsBytes, OsBytes)> {
        let (settings, id) = (self.context.config.last_valid(&self.name), self.id());
        let (owned, exposure) = {
            let record = self.record();
            (record.is_owned(), record.exposure.clone())
        };
        let holds_token = exposure.as_ref().is_some_and(Exposure::is_token);
        let github = (!holds_token && (owned || settings.github_access != GithubAccess::Off))
            .then_some(["GH_TOKEN", "GITHUB_TOKEN"]);
        let enterprise = github.filter(|_| !settings.github_hosts.is_empty()).map(|_| "GH_ENTERPRISE_TOKEN");
        let forges =
            github.into_iter().flatten().chain(enterprise).map(|variable| (variable, placeholder::FORGE));
        let all = forges.chain(settings.keys.keys().map(|variable| (variable.as_str(), variable.as_str())));
        // gh ignores a remote on any other host than github.com, unless it is told of that host.
        let origin = self.origin().filter(|_| enterprise.is_some());
        let host = origin.and_then(|origin| {
            settings.github_hosts.iter().find(|host| host.name == origin.host).map(ToString::to_string)
        });
        all.map(|(variable, name)| (variable.into(), placeholder::of(id, name).as_str().into()))
            .chain(host.map(|host| ("GH_HOST".into(), host.as_str().into())))
            .collect()
    }
}

/// Uses each credential once, as a box would get it.
pub async fn check(registry: &Registry, scope: Option<&Managed>, caller: &Surroundings) -> Result<Access> {
    let context = &registry.context;
    let settings = context.config.file()?.resolve(scope.map(|sandbox| &sandbox.name));
    let (owner, empty) = (scope.map(Managed::id), Cache::default());
    let fresh = scope.map_or(&empty, |sandbox| &sandbox.proxy.credentials);
    fresh.clear();
    let project = scope.map_or(settings.repositories.clone(), |sandbox| sandbox.home_repositories(&settings));
    let surroundings = scope.map_or(caller.clone(), |sandbox| sandbox.record().surroundings.clone());
    let mut access = Access {
        github: settings.github_access,
        credentials: settings.credentials,
        forges: Vec::new(),
        keys: Vec::new(),
        ssh_agent: settings.ssh_agent,
        agent_keys: None,
    };
    for forge in Forge::all(&settings)
        .iter()
        .filter(|_| settings.github_access != GithubAccess::Off && settings.credentials != Credentials::Off)
    {
        let is_app = settings.credentials == Credentials::App;
        if is_app && !project.is_empty() && project.iter().all(|repository| repository.host != forge.web.name)
        {
            continue;
        }
        let account = async {
            let source = match scope {
                Some(sandbox) => sandbox.forge_source(&settings, forge)?,
                None => Source::for_forge(&settings, forge, None, &project, Account::Active)?,
            };
            let secret = fresh.get(&source, &surroundings, &context.upstream).await?;
            if is_app {
                Ok("the App minted a token for the project".into())
            } else {
                account(context, forge, &secret).await
            }
        };
        access.forges.push((forge.web.to_string(), account.await.map_err(|error| error.to_string())));
    }
    for (variable, key) in &settings.keys {
        let servers =
            format!("for {}", key.hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "));
        let source = Source::for_key(variable, &key.source, owner);
        let found = match scope {
            Some(sandbox) => credentials::read_for(sandbox, &source, &surroundings).await,
            None => fresh.get(&source, &surroundings, &context.upstream).await,
        };
        access.keys.push((variable.clone(), found.map(|_| servers).map_err(|error| error.to_string())));
    }
    if settings.ssh_agent != AgentAccess::Off {
        let granted =
            scope.map_or_else(|| registry.user_agent(), |sandbox| sandbox.record().agent_socket.clone());
        access.agent_keys = Some(agent::count_keys(&settings, granted).await);
    }
    Ok(access)
}

async fn account(context: &Context, forge: &Forge, secret: &Secret) -> Result<String> {
    if forge.flavour == Flavour::Other {
        return Ok("a login was found; only a fetch can try it".into());
    }
    let answer = context.upstream.ask(&forge.rest_url("/user"), secret, None).await?;
    let login = answer.body()["login"]
        .as_str()
        .ok_or_else(|| Error::failed(format_args!("it answered {} to the token", answer.status())))?;
    let scopes = answer
        .headers()
        .get("x-oauth-scopes")
        .and_then(|scopes| scopes.to_str().ok())
        .filter(|scopes| !scopes.is_empty());
    Ok(boxlink::printable(&format!("{login}, with scopes: {}", scopes.unwrap_or("none listed"))).into())
}

pub async fn store_key(
    registry: &Registry,
    scope: Option<&Managed>,
    name: &str,
    secret: &str,
    caller: &Surroundings,
) -> Result<()> {
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:".contains(&byte)) {
        return Err(Error::usage(format_args!("{name:?} is neither a forge's host nor a variable")));
    }
    let secret =
        Secret::new(secret).map_err(|error| Error::usage(format_args!("that is not a key: {error}")))?;
    let is_given = |sandbox: &&Managed| {
        registry
            .context
            .config
            .last_valid(&sandbox.name)
            .keys
            .get(name)
            .is_some_and(|key| key.source == KeySource::Given)
    };
    if let Some(sandbox) = scope.filter(is_given) {
        let key = LentKey::Value(secret.expose().into());
        return sandbox.lent.change(sandbox, |lent| _ = lent.keys.insert(name.into(), key)).await;
    }
    let account = credentials::account(name, scope.map(Managed::id));
    scope.map_or(Ok(()), |sandbox| {
        sandbox.amend(|record| _ = record.keychain_accounts.insert(account.clone()))
    })?;
    credentials::store(caller, &account, &secret).await?;
    for sandbox in registry.all() {
        sandbox.proxy.credentials.clear();
    }
    Ok(())
}
