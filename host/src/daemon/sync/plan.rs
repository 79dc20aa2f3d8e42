//! Works out a three-way sync of the project, in either direction.

use std::collections::{HashMap, HashSet};

use boxlink::{Action, Direction, EnvFiles, Error, PlanEntry, Result};
use boxlink_protocol::os::{OsBytes, Temporary};
use boxlink_protocol::sync::{Change, Listed, Scope, Seen, Version, is_env_file};

use super::end::{End, InBox, OnHost};
use super::rules;
use super::state::{Agreed, Base, Outcome};
use crate::daemon::blocking;
use crate::daemon::workspace::secrets;

/// What a sync would do.
#[derive(Default)]
pub struct Plan {
    pub entries: Vec<PlanEntry>,
    pub changes: Vec<Change>,
    /// What the base is to say once each change is made, by the path of the change.
    pub outcomes: Vec<Outcome>,
    /// Whether the base was brought up to date about files that are the same on both sides.
    pub refreshed: bool,
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    /// The destination has it already.
    Same,
    /// Whatever the destination has, the source has nothing new.
    Unchanged,
    Take,
    Conflict,
}

fn decide(base: Option<Version>, source: Option<Version>, destination: Option<Version>) -> Verdict {
    match () {
        () if source == destination => Verdict::Same,
        () if source == base => Verdict::Unchanged,
        () if destination == base => Verdict::Take,
        () => Verdict::Conflict,
    }
}

/// Which sync to work out.
pub struct Survey<'a> {
    pub host: &'a OnHost,
    pub inside: &'a InBox,
    pub direction: Direction,
    /// From the top of the project. Empty means everything.
    pub paths: &'a [OsBytes],
    pub env: EnvFiles,
}

impl Survey<'_> {
    fn ends(&self) -> (End<'_>, End<'_>) {
        match self.direction {
            Direction::Download => (End::Box(self.inside), End::Host(self.host)),
            Direction::Upload => (End::Host(self.host), End::Box(self.inside)),
        }
    }

    fn covers(&self, path: &OsBytes) -> bool {
        let named = self.paths.is_empty()
            || self.paths.iter().any(|wanted| path.as_path().starts_with(wanted.as_path()));
        let is_leftover = path.0.rsplit(|&byte| byte == b'/').next().is_some_and(Temporary::is_leftover);
        named
            && !is_leftover
            && (self.env != EnvFiles::Only || is_env_file(&path.0))
            && !rules::is_conflict_copy(&path.0)
    }

    pub async fn list(&self) -> Result<Vec<Listed>> {
        self.ends()
            .0
            .list(if self.env == EnvFiles::Without { Scope::Project } else { Scope::ProjectAndEnv })
            .await
    }

    /// Reads only the files whose signatures have changed, and nothing at the destination but those.
    pub async fn plan(&self, listed: Vec<Listed>, base: &mut Base) -> Result<Plan> {
        let side = self.direction as usize;
        let known = |listed: &Listed| {
            listed.signature.is_some()
                && base.get(&listed.path).is_some_and(|agreed| agreed.signatures[side] == listed.signature)
        };
        let present: HashSet<_> = listed.iter().map(|listed| listed.path.clone()).collect();
        let exists = |wanted: &OsBytes| {
            present.iter().chain(base.keys()).any(|path| path.as_path().starts_with(wanted.as_path()))
        };
        if let Some(unknown) = self.paths.iter().find(|wanted| !exists(wanted)) {
            return Err(Error::usage(format_args!("{unknown} matches no file that is synced")));
        }
        let touched = listed.iter().filter(|listed| !known(listed)).map(|listed| &listed.path);
        let mut paths: Vec<_> = touched
            .chain(base.keys().filter(|path| !present.contains(path)))
            .filter(|path| self.covers(path))
            .cloned()
            .collect();
        paths.sort_unstable();
        paths.dedup();
        let mut plan = Plan::default();
        if paths.is_empty() {
            return Ok(plan);
        }

        let (excluded, hooks) = self.exclude(paths.clone(), listed).await?;
        paths.retain(|path| !excluded.contains_key(path));
        let (source, destination) = self.ends();
        let (at_source, at_destination) =
            tokio::try_join!(source.inspect(paths.clone()), destination.inspect(paths.clone()))?;
        let unresolved = self.unresolved(&paths, &at_destination).await?;
        let mut conflicts = Vec::new();
        let mut add = |path: &OsBytes, action, new: Option<Version>| {
            let may_run = self.direction == Direction::Download && rules::may_run(path, hooks.as_deref());
            plan.entries.push(PlanEntry {
                path: path.clone(),
                action,
                size: new.map_or(0, |new| new.size),
                kind: new.map(|new| new.kind),
                may_run,
            });
        };
        // What was exchanged once, and is now ignored and gone, is not worth a mention each time.
        excluded
            .into_iter()
            .filter(|(path, _)| present.contains(path))
            .for_each(|(path, action)| add(&path, action, None));
        for ((path, here), there) in paths.into_iter().zip(at_source).zip(at_destination) {
            let (new, old, was) = (here.version(), there.version(), base.get(&path).copied());
            let signature = if let Seen::Present(_, signature) = here { signature } else { None };
            let agreed = new.map(|version| Agreed::new(version, self.direction, signature));
            match (decide(was.map(|agreed| agreed.version), new, old), &here, &there) {
                // It is still there, but has come to be ignored at the source.
                (_, Seen::Present(..), _) if !present.contains(&path) => {}
                (_, Seen::Unreadable(why), _)
                | (Verdict::Same | Verdict::Take | Verdict::Conflict, _, Seen::Unreadable(why)) => {
                    add(&path, Action::Refuse(format!("{why:.200}")), None);
                }
                (Verdict::Same | Verdict::Unchanged, ..) => {
                    let other =
                        was.filter(|was| Some(was.version) == new).and_then(|was| was.signatures[1 - side]);
                    let agreed = agreed.map(|mut agreed| {
                        agreed.signatures[1 - side] = other;
                        agreed
                    });
                    plan.refreshed |= agreed != was;
                    set(base, path, agreed);
                }
                (Verdict::Take, ..) if unresolved.contains(&path) => {
                    let why = format!(
                        "its conflict is not resolved; merge {path}{} into it, and delete that",
                        rules::CONFLICT_SUFFIX
                    );
                    add(&path, Action::Refuse(why), None);
                }
                (Verdict::Take, ..) => {
                    add(
                        &path,
                        new.map_or(
                            Action::Delete,
                            |_| if old.is_some() { Action::Change } else { Action::Add },
                        ),
                        new,
                    );
                    plan.changes.push(Change { path: path.clone(), source: None, old, new });
                    plan.outcomes.push(Outcome { after: path.clone(), path, agreed });
                }
                (Verdict::Conflict, ..) => conflicts.push((path, agreed)),
            }
        }
        for ((path, agreed), copy) in conflicts.iter().zip(self.vacant_copies(&conflicts).await?) {
            let new = agreed.map(|agreed| agreed.version);
            add(path, Action::Conflict(new.map(|_| copy.clone())), new);
            plan.changes.extend(new.map(|_| Change {
                path: copy.clone(),
                source: Some(path.clone()),
                old: None,
                new,
            }));
            // Once the destination has seen the source's version, its own counts as an edit of that.
            plan.outcomes.push(Outcome { path: path.clone(), agreed: *agreed, after: copy });
        }
        plan.entries.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(plan)
    }

    /// The paths that the host will not take, or will not give, and the project's folder of hooks.
    async fn exclude(
        &self,
        paths: Vec<OsBytes>,
        listed: Vec<Listed>,
    ) -> Result<(HashMap<OsBytes, Action>, Option<String>)> {
        let (git, direction, with_env) =
            (self.host.git.clone(), self.direction, self.env != EnvFiles::Without);
        blocking(move || match direction {
            Direction::Download => {
                let excluded = rules::screen(&git, &paths, &listed, with_env)
                    .map_err(Error::cannot("apply the host's ignore rules"))?;
                Ok((excluded, git.maybe(&["config", "core.hooksPath"])))
            }
            Direction::Upload => {
                let untracked = listed
                    .into_iter()
                    .filter(|listed| !listed.tracked && paths.binary_search(&listed.path).is_ok());
                let held_back = |Listed { path, .. }| match secrets::is_secret(git.folder(), &path.0) {
                    Ok(true) if !(with_env && is_env_file(&path.0)) => {
                        Some((path, Action::Skip("it looks like a secret".into())))
                    }
                    Ok(_) => None,
                    Err(error) => Some((path, Action::Refuse(boxlink_protocol::os::reason(&error)))),
                };
                Ok((untracked.filter_map(held_back).collect(), None))
            }
        })
        .await
    }

    /// The paths whose version at the destination the source has been shown, and has yet to merge.
    async fn unresolved(&self, paths: &[OsBytes], at_destination: &[Seen]) -> Result<HashSet<OsBytes>> {
        let at_risk: Vec<_> = paths
            .iter()
            .zip(at_destination)
            .filter(|(_, seen)| **seen != Seen::Absent)
            .map(|(path, _)| path)
            .collect();
        let copies = self.ends().0.inspect(at_risk.iter().map(|path| copy_of(path, "")).collect()).await?;
        Ok(at_risk
            .into_iter()
            .zip(copies)
            .filter(|(_, copy)| copy.version().is_some())
            .map(|(path, _)| path.clone())
            .collect())
    }

    /// For each conflict, a name beside it that no earlier conflict has taken.
    async fn vacant_copies(&self, conflicts: &[(OsBytes, Option<Agreed>)]) -> Result<Vec<OsBytes>> {
        let seen =
            self.ends().1.inspect(conflicts.iter().map(|(path, _)| copy_of(path, "")).collect()).await?;
        let unique = format!("-{:.6}", boxlink_protocol::handshake::Token::random().to_string());
        Ok(conflicts
            .iter()
            .zip(seen)
            .map(|((path, _), seen)| copy_of(path, if seen == Seen::Absent { "" } else { &unique }))
            .collect())
    }
}

fn copy_of(path: &OsBytes, ending: &str) -> OsBytes {
    OsBytes([&path.0, rules::CONFLICT_SUFFIX.as_bytes(), ending.as_bytes()].concat())
}

pub fn set(base: &mut Base, path: OsBytes, agreed: Option<Agreed>) {
    match agreed {
        Some(agreed) => base.insert(path, agreed),
        None => base.remove(&path),
    };
}
