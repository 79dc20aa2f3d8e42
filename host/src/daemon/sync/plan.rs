//! Works out a three-way sync of the project, in either direction.

use std::collections::{HashMap, HashSet};

use boxlink::{Action, Direction, EnvFiles, Error, PlanEntry, Result};
use boxlink_protocol::os::{OsBytes, Temporary};
use boxlink_protocol::sync::{Change, Listed, Scope, Seen, Signature, Version, is_env_file};

use super::end::{End, InBox, OnHost};
use super::rules;
use super::state::{Agreed, Base, Origin, Outcome};
use super::verdict::{Case, Verdict, follow_renames};
use crate::daemon::blocking;
use crate::daemon::boxes::Managed;
use crate::daemon::workspace::git::Git;
use crate::daemon::workspace::{filters, secrets};

/// What a sync would do.
#[derive(Default)]
pub struct Plan {
    pub entries: Vec<PlanEntry>,
    pub warning: Option<String>,
    pub changes: Vec<Change>,
    /// What the base is to say once each change is made, by the path of the change.
    pub outcomes: Vec<Outcome>,
    /// The files that hold uncommitted work of the destination's, of which the changes replace a part.
    pub to_save: Vec<(OsBytes, Version)>,
    /// Whether the base was brought up to date about files that are the same on both sides.
    pub refreshed: bool,
}

/// Which sync to work out.
pub struct Survey<'a> {
    pub sandbox: &'a Managed,
    pub host: &'a OnHost,
    pub inside: &'a InBox,
    pub direction: Direction,
    /// From the top of the project. Empty means everything.
    pub paths: &'a [OsBytes],
    pub env: EnvFiles,
    /// Whether the host counts as having what is on any of its branches, and not only on the current one.
    pub counts_every_branch: bool,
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

    /// Whether the source may have given `agreed`, so that it matters if the destination has thrown it away.
    fn was_given(&self, agreed: &Agreed) -> bool {
        match agreed.origin {
            Origin::Start => self.direction == Direction::Upload,
            Origin::From(side) | Origin::Shown(side) => side == self.direction,
            Origin::Both | Origin::Carried => true,
        }
    }

    /// The source's files, and the paths that either side may have changed in a way that matters.
    async fn candidates(&self, base: &Base) -> Result<(Vec<Listed>, Vec<OsBytes>)> {
        let ((source, destination), scope) =
            (self.ends(), if self.env == EnvFiles::Without { Scope::Project } else { Scope::ProjectAndEnv });
        let given = || base.iter().filter(|(_, agreed)| self.was_given(agreed));
        let theirs = async {
            if given().next().is_some() { destination.list(scope.clone()).await } else { Ok(Vec::new()) }
        };
        let (listed, theirs) = tokio::try_join!(source.list(scope.clone()), theirs)?;
        let (ours, theirs) = (signatures(&listed), signatures(&theirs));
        let is_as_agreed =
            |path, agreed: &Agreed, side: Direction, now: &HashMap<&OsBytes, Option<Signature>>| match now
                .get(path)
            {
                Some(signature) => signature.is_some() && agreed.signatures[side as usize] == *signature,
                None => agreed.version.is_none(),
            };
        let added = listed.iter().map(|listed| &listed.path).filter(|path| !base.contains_key(path));
        let changed =
            base.iter().filter(|(path, agreed)| !is_as_agreed(*path, agreed, self.direction, &ours));
        let dropped =
            given().filter(|(path, agreed)| !is_as_agreed(*path, agreed, self.direction.reversed(), &theirs));
        let mut paths: Vec<_> = changed
            .chain(dropped)
            .map(|(path, _)| path)
            .chain(added)
            .filter(|path| self.covers(path))
            .cloned()
            .collect();
        paths.sort_unstable();
        paths.dedup();
        Ok((listed, paths))
    }

    /// Reads only the files whose signatures have changed.
    pub async fn plan(&self, base: &mut Base) -> Result<Plan> {
        let (listed, mut paths) = self.candidates(base).await?;
        let present: HashSet<_> = listed.iter().map(|listed| listed.path.clone()).collect();
        let exists = |wanted: &OsBytes| {
            present.iter().chain(base.keys()).any(|path| path.as_path().starts_with(wanted.as_path()))
        };
        if let Some(unknown) = self.paths.iter().find(|wanted| !exists(wanted)) {
            return Err(Error::usage(format_args!("{unknown} matches no file that is synced")));
        }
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
        let (mut cases, mut seen) = (Vec::new(), Vec::new());
        for ((path, here), there) in paths.into_iter().zip(at_source).zip(at_destination) {
            let (source, destination) = (here.version(), there.version());
            let case =
                Case { direction: self.direction, base: base.get(&path).copied(), source, destination };
            match (&here, &there) {
                // It is still there, but has come to be ignored at the source.
                (Seen::Present(..), _) if !present.contains(&path) => {}
                (_, Seen::Unreadable(_)) if case.source_holds_base() => {}
                (Seen::Unreadable(why), _) | (_, Seen::Unreadable(why)) => {
                    add(&path, Action::Refuse(format!("{why:.200}")), None)
                }
                _ => {
                    seen.push(
                        [here, there].map(|seen| {
                            if let Seen::Present(_, signature) = seen { signature } else { None }
                        }),
                    );
                    cases.push((path, case));
                }
            }
        }
        let mut verdicts = self.decide(&cases).await?;
        follow_renames(&cases, &mut verdicts);
        for (((path, case), [here, there]), verdict) in cases.into_iter().zip(seen).zip(verdicts) {
            let (new, old) = (case.source, case.destination);
            let agree = |origin| Agreed::new(new, origin).signed(self.direction, here);
            match verdict {
                Verdict::Same | Verdict::Unchanged => {
                    let (is_same, was) =
                        (verdict == Verdict::Same, case.base.filter(|was| was.version == new));
                    let agreed = was.unwrap_or(agree(if is_same {
                        Origin::Both
                    } else {
                        Origin::From(self.direction)
                    }));
                    let agreed = agreed.signed(self.direction, here);
                    let agreed =
                        if is_same { agreed.signed(self.direction.reversed(), there) } else { agreed };
                    plan.refreshed |= base.insert(path, agreed) != Some(agreed);
                }
                Verdict::Take | Verdict::Extend { .. } if unresolved.contains(&path) => {
                    let why = format!(
                        "its conflict is not resolved; merge {path}{} into it, and delete that",
                        rules::CONFLICT_SUFFIX
                    );
                    add(&path, Action::Refuse(why), None);
                }
                Verdict::Take | Verdict::Extend { .. } => {
                    let origin =
                        if verdict == Verdict::Take { Origin::From(self.direction) } else { Origin::Both };
                    let is_at_risk = verdict == Verdict::Extend { replaces_some: true };
                    plan.to_save.extend(old.filter(|_| is_at_risk).map(|old| (path.clone(), old)));
                    add(
                        &path,
                        new.map_or(
                            Action::Delete,
                            |_| if old.is_some() { Action::Change } else { Action::Add },
                        ),
                        new,
                    );
                    plan.changes.push(Change { path: path.clone(), source: None, old, new });
                    plan.outcomes.push(Outcome { after: path.clone(), path, agreed: Some(agree(origin)) });
                }
                Verdict::Conflict => conflicts.push((path, agree(Origin::Shown(self.direction)))),
            }
        }
        for ((path, agreed), copy) in conflicts.iter().zip(self.vacant_copies(&conflicts).await?) {
            let new = agreed.version;
            add(path, Action::Conflict(new.map(|_| copy.clone())), new);
            plan.changes.extend(new.map(|_| Change {
                path: copy.clone(),
                source: Some(path.clone()),
                old: None,
                new,
            }));
            // Once the destination has seen the source's version, its own counts as an edit of that.
            plan.outcomes.push(Outcome { path: path.clone(), agreed: Some(*agreed), after: copy });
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
        let screen = move |git: &Git, paths: &[OsBytes]| match direction {
            Direction::Download => {
                let excluded = rules::screen(git, paths, &listed, with_env)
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
                Ok::<_, Error>((untracked.filter_map(held_back).collect::<HashMap<_, _>>(), None))
            }
        };
        blocking(move || {
            let (mut excluded, hooks) = screen(&git, &paths)?;
            let open: Vec<_> = paths.into_iter().filter(|path| !excluded.contains_key(path)).collect();
            let protected =
                filters::protected_in_project(&git, &open).map_err(Error::cannot("read git's attributes"))?;
            // A new file may come out, since the host's filter then protects it.
            let is_at_risk =
                |path: &OsBytes| direction == Direction::Upload || git.folder().join(path.as_path()).exists();
            let why = "a git filter protects it, so the box has only its committed form";
            excluded.extend(
                protected.into_iter().filter(is_at_risk).map(|path| (path, Action::Skip(why.into()))),
            );
            Ok((excluded, hooks))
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
    async fn vacant_copies(&self, conflicts: &[(OsBytes, Agreed)]) -> Result<Vec<OsBytes>> {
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

fn signatures(listed: &[Listed]) -> HashMap<&OsBytes, Option<Signature>> {
    listed.iter().map(|listed| (&listed.path, listed.signature)).collect()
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
