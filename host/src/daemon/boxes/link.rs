//! Where a box's link stands, for calls to wait on.

use std::time::Duration;

use boxlink::BoxState;
use boxlink_protocol::session::Session;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use crate::daemon::transport::Unreached;

/// While a call waits, the pause between attempts is no longer than this.
const PAUSE_FOR_NEW_CALL: Duration = Duration::from_millis(100);

/// How long a new call waits for a box that does not answer. Calls in progress wait for `link.resume_timeout`.
const NEW_CALL_PATIENCE: Duration = Duration::from_secs(3);

/// How long a goodbye gets to be sent.
const FAREWELL: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Default)]
pub(super) enum State {
    #[default]
    Stopped,
    /// `failure` is `None` until an attempt has ended. `waiting` is the session that could still resume.
    Dialling { failure: Option<Unreached>, waiting: Option<Session> },
    Up {
        session: Session,
        arch: String,
        /// Whether the guest was put there by us, through a shell or a container engine.
        planted: bool,
        remark: Option<String>,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("it stopped")]
    Stopped,
    #[error("{0}")]
    Failed(Unreached),
}

/// Where a box's link stands.
#[derive(Debug, Default)]
pub struct Link {
    pub(super) state: watch::Sender<State>,
    pub(super) hurry: Notify,
}

impl Link {
    pub fn is_up(&self) -> bool {
        self.current().is_some()
    }

    pub fn is_stopped(&self) -> bool {
        matches!(*self.state.borrow(), State::Stopped)
    }

    /// The session and the guest's processor, if the link is up now.
    pub fn current(&self) -> Option<(Session, String)> {
        match &*self.state.borrow() {
            State::Up { session, arch, .. } if !session.is_lost() => Some((session.clone(), arch.clone())),
            _ => None,
        }
    }

    pub fn started_the_guest(&self) -> bool {
        matches!(*self.state.borrow(), State::Up { planted: true, .. })
    }

    pub fn describe(&self) -> (BoxState, Option<String>) {
        match self.state.borrow().clone() {
            State::Stopped => (BoxState::Stopped, None),
            State::Dialling { failure, waiting: Some(_) } => {
                (BoxState::Reconnecting, failure.map(|why| why.to_string()))
            }
            State::Dialling { failure, waiting: None } => {
                (BoxState::Unreachable, failure.map(|why| why.to_string()))
            }
            State::Up { remark, .. } => (BoxState::Running, remark),
        }
    }

    pub(super) fn start_dialling(&self) {
        self.state.send_replace(State::Dialling { failure: None, waiting: None });
    }

    /// Waits until it is known whether the box is there.
    pub async fn first_attempt(&self) {
        let _ = self
            .state
            .subscribe()
            .wait_for(|state| !matches!(state, State::Dialling { failure: None, .. }))
            .await;
    }

    /// Waits until a link that broke has resumed, or has been given up.
    pub async fn resumption(&self) {
        let _ = self
            .state
            .subscribe()
            .wait_for(|state| !matches!(state, State::Dialling { waiting: Some(_), .. }))
            .await;
    }

    /// Waits a little for a link that is down, unless only the user can mend it.
    pub async fn session(&self) -> Result<Session, Unavailable> {
        let mut state = self.state.subscribe();
        let (deadline, mut is_fresh) = (Instant::now() + NEW_CALL_PATIENCE, false);
        loop {
            match &*state.borrow_and_update() {
                State::Up { session, .. } if !session.is_lost() => return Ok(session.clone()),
                State::Stopped => return Err(Unavailable::Stopped),
                State::Dialling { failure: Some(why), .. }
                    if is_fresh && (why.is_lasting() || Instant::now() >= deadline) =>
                {
                    return Err(Unavailable::Failed(why.clone()));
                }
                _ => {}
            }
            // Each attempt ends in a change, within its own time limit.
            while timeout(PAUSE_FOR_NEW_CALL, state.changed()).await.is_err() {
                self.hurry.notify_waiters();
            }
            is_fresh = true;
        }
    }

    /// Says goodbye. The dialer must have been ended.
    pub(super) async fn leave(&self, reason: &str) {
        if let State::Up { session, .. } | State::Dialling { waiting: Some(session), .. } =
            self.state.send_replace(State::Stopped)
        {
            if session.is_connected() {
                session.leave();
                let _ = timeout(FAREWELL, session.lost()).await;
            }
            session.lose(reason);
        }
    }
}
