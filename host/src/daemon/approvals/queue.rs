//! The one queue of requests that wait for the user.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use boxlink::approvals::{Answer, Approvals, Grant, Request};
use boxlink::{BoxName, Error, Home, Result};
use boxlink_protocol::handshake::Token;
use boxlink_protocol::message::tools::Digest;
use boxlink_protocol::os;
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

use super::grants::{self, Grants};
use crate::daemon::{lock, stored};

/// How many requests of one box may wait, and how many may be left behind by callers that have gone.
pub const MAX_WAITING: usize = 5;
const MAX_LEFT: usize = 20;

const HOURS: Duration = Duration::from_secs(3 * 3600);

/// How long an answer that came too late waits for the retry.
const RETRY_WINDOW: Duration = Duration::from_secs(600);

const MAX_NEWS: usize = 20;

/// How a wait ends, if not by its time running out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// By the answer to the request of this id.
    Allowed(String),
    Denied(String),
    Paused,
}

/// A request, as the daemon keeps it.
pub struct Entry {
    pub request: Request,
    pub project: Option<PathBuf>,
    /// The same for exactly the same request.
    pub identity: Digest,
    pub expires: Instant,
    pub caller: Option<oneshot::Sender<Outcome>>,
}

impl Entry {
    fn is_waiting(&self) -> bool {
        self.caller.as_ref().is_some_and(|caller| !caller.is_closed())
    }
}

#[derive(Default)]
struct State {
    grants: Grants,
    entries: Vec<Entry>,
    /// Answers whose callers had gone.
    late: Vec<(BoxName, Digest, Outcome, Instant)>,
    news: Vec<(u64, BoxName, String)>,
}

impl State {
    /// Allows the requests that the grants cover, now that the answer to request `id` has added to them.
    fn release_granted(&mut self, id: &str) {
        let is_granted = |entry: &mut Entry| {
            let held = || self.grants.held_by(&entry.request.box_name, entry.project.as_deref());
            entry.request.covers.iter().all(|need| held().any(|grant| grant.covers == *need))
        };
        for caller in self.entries.extract_if(.., is_granted).filter_map(|entry| entry.caller) {
            // One that has gone finds the grant when it tries again.
            let _ = caller.send(Outcome::Allowed(id.into()));
        }
    }
}

pub struct Queue {
    file: PathBuf,
    /// An error if the stored grants cannot be read, which then are neither applied nor overwritten.
    readable: Result<()>,
    state: Mutex<State>,
    changes: watch::Sender<()>,
    grant_changes: watch::Sender<()>,
}

pub fn short_id() -> String {
    format!("{:.6}", Token::random().to_string())
}

pub fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

impl Queue {
    pub fn load(home: &Home) -> Self {
        let file = home.state().join(grants::FILE);
        let grants = stored::read::<Grants>(&file);
        let state = State { grants: grants.clone().ok().flatten().unwrap_or_default(), ..State::default() };
        Self {
            file,
            readable: grants.map(drop),
            state: Mutex::new(state),
            changes: Default::default(),
            grant_changes: Default::default(),
        }
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        let (mut state, now) = (lock(&self.state), Instant::now());
        state.entries.retain(|entry| now < entry.expires);
        state.late.retain(|(.., expires)| now < *expires);
        state
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Only the user can cause one of these.
    pub fn grant_changes(&self) -> watch::Receiver<()> {
        self.grant_changes.subscribe()
    }

    /// Fails if the stored grants could not be read.
    pub fn check(&self) -> Result<()> {
        self.readable.clone()
    }

    pub fn touch(&self) {
        self.changes.send_replace(());
    }

    pub fn snapshot(&self) -> Approvals {
        let state = self.state();
        Approvals {
            paused: state.grants.paused,
            requests: state
                .entries
                .iter()
                .map(|entry| Request { waiting: entry.is_waiting(), ..entry.request.clone() })
                .collect(),
            grants: state.grants.current().cloned().collect(),
            news: state.news.clone(),
        }
    }

    pub fn count_for(&self, name: &BoxName) -> usize {
        self.state().entries.iter().filter(|entry| entry.request.box_name == *name).count()
    }

    pub fn is_paused(&self) -> bool {
        self.state().grants.paused
    }

    pub fn grants_of(&self, name: &BoxName, project: Option<&std::path::Path>) -> Vec<Grant> {
        self.state().grants.held_by(name, project).cloned().collect()
    }

    pub fn allows_late(&self, name: &BoxName, identity: Digest) -> bool {
        let allows = |(asker, asked, outcome, _): &(_, _, _, _)| {
            (asker, *asked) == (name, identity) && matches!(outcome, Outcome::Allowed(_))
        };
        self.state().late.iter().any(allows)
    }

    /// Uses up the answer to an identical request that came after its caller had gone.
    pub fn take_late(&self, name: &BoxName, identity: Digest) -> Option<Outcome> {
        let mut state = self.state();
        let index = state.late.iter().position(|(asker, asked, ..)| (asker, *asked) == (name, identity))?;
        Some(state.late.remove(index).2)
    }

    /// Returns the request as it is listed and whether it is new, or `None` if the box has too many.
    pub fn enter(&self, mut entry: Entry) -> Option<(Request, bool)> {
        let mut state = self.state();
        let of_box = |other: &&Entry| other.request.box_name == entry.request.box_name;
        let (waiting, left): (Vec<_>, Vec<_>) =
            state.entries.iter().filter(of_box).partition(|other| other.is_waiting());
        if entry.caller.is_some() && waiting.len() >= MAX_WAITING {
            return None;
        }
        // A retry takes the place of its first attempt, so that the user sees one request with one id.
        let earlier =
            left.iter().find(|other| other.identity == entry.identity).map(|other| other.request.clone());
        // A refused connection has no details, and makes room before a push does.
        let least = left.iter().min_by_key(|other| !other.request.details.is_empty());
        let displaced = earlier
            .as_ref()
            .or(least.filter(|_| left.len() >= MAX_LEFT).map(|least| &least.request))
            .map(|old| old.id.clone());
        state.entries.retain(|other| Some(&other.request.id) != displaced.as_ref());
        let is_new = earlier.is_none();
        entry.request = earlier.unwrap_or(entry.request);
        let request = entry.request.clone();
        state.entries.push(entry);
        self.touch();
        Some((request, is_new))
    }

    fn change_grants(&self, state: &mut State, change: impl FnOnce(&mut Grants)) -> Result<()> {
        self.check()?;
        let mut grants =
            Grants { paused: state.grants.paused, grants: state.grants.current().cloned().collect() };
        change(&mut grants);
        stored::write(&self.file, &grants)?;
        state.grants = grants;
        self.grant_changes.send_replace(());
        self.touch();
        Ok(())
    }

    /// Returns the request that was answered.
    pub fn answer(&self, id: &str, answer: Answer) -> Result<Request> {
        let mut state = self.state();
        let index = state.entries.iter().position(|entry| entry.request.id == id);
        let index = index.ok_or_else(|| {
            Error::failed(format_args!(
                "no request {id:.20?} is waiting; `boxlink approvals` lists those that are"
            ))
        })?;
        let (request, project) = (state.entries[index].request.clone(), state.entries[index].project.clone());
        let scope = match answer {
            Answer::Once | Answer::Deny => None,
            Answer::ForHours | Answer::ForBox => Some((Some(request.box_name.clone()), None)),
            Answer::ForProject => {
                Some((None, Some(project.ok_or_else(|| Error::failed("the box belongs to no project"))?)))
            }
        };
        if let Some((box_name, project)) = &scope {
            let until = (answer == Answer::ForHours).then(|| (os::wall_clock() + HOURS).as_secs());
            let grant = |covers: &String| Grant {
                id: short_id(),
                box_name: box_name.clone(),
                project: project.clone(),
                covers: covers.clone(),
                until,
            };
            self.change_grants(&mut state, |grants| grants.grants.extend(request.covers.iter().map(grant)))?;
        }
        let Entry { caller, identity, .. } = state.entries.remove(index);
        let outcome =
            if answer == Answer::Deny { Outcome::Denied(id.into()) } else { Outcome::Allowed(id.into()) };
        let undelivered = caller
            .map_or(Err(outcome.clone()), |caller| caller.send(outcome))
            .err()
            .filter(|_| scope.is_none());
        state.late.extend(
            undelivered
                .map(|outcome| (request.box_name.clone(), identity, outcome, Instant::now() + RETRY_WINDOW)),
        );
        if scope.is_some() {
            state.release_granted(id);
        }
        self.touch();
        Ok(request)
    }

    /// Returns the grant that was taken back.
    pub fn revoke(&self, id: &str) -> Result<Grant> {
        let mut state = self.state();
        let grant = state.grants.current().find(|grant| grant.id == id).cloned();
        let grant = grant.ok_or_else(|| {
            Error::failed(format_args!("there is no grant {id:.20?}; `boxlink approvals grants` lists them"))
        })?;
        self.change_grants(&mut state, |grants| grants.grants.retain(|grant| grant.id != id)).map(|()| grant)
    }

    pub fn pause(&self, paused: bool) -> Result<()> {
        let mut state = self.state();
        self.change_grants(&mut state, |grants| grants.paused = paused)?;
        if paused {
            state.late.clear();
            state
                .entries
                .drain(..)
                .filter_map(|entry| entry.caller)
                .for_each(|caller| _ = caller.send(Outcome::Paused));
        }
        Ok(())
    }

    /// Drops all that is a box's own, so that a later box of the same name starts with nothing.
    pub fn forget(&self, name: &BoxName) -> Result<()> {
        let mut state = self.state();
        state.entries.retain(|entry| entry.request.box_name != *name);
        state.late.retain(|(asker, ..)| asker != name);
        self.touch();
        let is_its = |grant: &Grant| grant.box_name.as_ref() == Some(name);
        if !state.grants.grants.iter().any(is_its) {
            return Ok(());
        }
        self.change_grants(&mut state, |grants| grants.grants.retain(|grant| !is_its(grant)))
    }

    pub fn announce(&self, name: &BoxName, text: String) {
        let mut state = self.state();
        let (number, excess) = (
            state.news.last().map_or(1, |(number, ..)| number + 1),
            state.news.len().saturating_sub(MAX_NEWS - 1),
        );
        state.news.drain(..excess);
        state.news.push((number, name.clone(), text));
        self.touch();
    }
}
