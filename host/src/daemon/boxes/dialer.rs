//! Keeps a box's link up: dials, shakes hands, resumes, and gives up on a session when it must.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use boxlink::settings::Settings;
use boxlink_protocol::handshake::{self, Answer, Attempt, GuestInfo, Hello, Identity, Token};
use boxlink_protocol::link::{Mark, Side};
use boxlink_protocol::os;
use boxlink_protocol::session::{Connection, Disconnect, Driver, Session};
use tokio::time::{Instant, sleep_until, timeout};

use super::link::State;
use super::{Managed, requests};
use crate::daemon::credentials::LentStore;
use crate::daemon::forward;
use crate::daemon::transport::{Dial, Reached, Unreached};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// The pause between attempts doubles from the first to the last. A call that needs the box cuts it short.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const PAUSE_WHILE_AWAITED: Duration = Duration::from_secs(1);
const LAST_PAUSE: Duration = Duration::from_secs(30);

/// Servers ban clients that keep failing to log in.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(600);

/// A guest's clock that is further off than this is mentioned.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(60);

impl From<handshake::Error> for Unreached {
    fn from(error: handshake::Error) -> Self {
        match error {
            handshake::Error::NotBoxlink | handshake::Error::Version(_) => Self::Refused(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

/// A session, and when it is given up if its link stays broken.
struct Current {
    started_by: Attempt,
    session: Session,
    give_up_at: Instant,
}

struct Dialer {
    sandbox: Arc<Managed>,
    adopt: bool,
    attempt: Attempt,
    current: Option<Current>,
}

/// Runs until it is dropped, or until a box that we own turns out not to be running.
pub async fn maintain(sandbox: Arc<Managed>, adopt: bool) {
    let attempt = Attempt { dialer: Token::random(), number: 0 };
    let mut dialer = Dialer { sandbox: sandbox.clone(), adopt, attempt, current: None };
    let mut pause = FIRST_PAUSE;
    loop {
        let settings = sandbox.context.config.last_valid(&sandbox.name);
        let give_up_at = dialer.current.as_ref().map(|current| current.give_up_at);
        let connected = tokio::select! {
            connected = dialer.connect(&settings) => connected,
            () = async { if let Some(time) = give_up_at { sleep_until(time).await } else { pending().await } } => {
                dialer.give_up(&format!("it did not answer for {}", humantime::format_duration(settings.resume_timeout)));
                continue;
            }
        };
        let failure = match connected {
            Ok((driver, connection)) => {
                // The driver is a task of its own, so that it can still say goodbye once this one is dropped.
                let end = tokio::spawn(driver.run(connection)).await.unwrap_or(Disconnect::Closed);
                // A guest that broke the protocol, or said goodbye, is not one to hurry back to.
                pause = if matches!(end, Disconnect::Closed | Disconnect::Broken(_) | Disconnect::Silent(_)) {
                    FIRST_PAUSE
                } else {
                    pause
                };
                dialer.broke(&end);
                Unreached::Failed(end.to_string())
            }
            Err(Unreached::Absent(_)) if sandbox.record().is_owned() => {
                dialer.give_up("it stopped");
                sandbox.link.state.send_replace(State::Stopped);
                return;
            }
            Err(failure) => failure,
        };
        let waiting = dialer.current.as_ref().map(|current| current.session.clone());
        let longest = if waiting.is_some() { PAUSE_WHILE_AWAITED } else { LAST_PAUSE };
        let rest =
            if failure.is_lasting() && waiting.is_none() { PAUSE_AFTER_REFUSAL } else { pause.min(longest) };
        sandbox.link.state.send_replace(State::Dialling { failure: Some(failure), waiting });
        let _ = timeout(rest, sandbox.link.hurry.notified()).await;
        pause = (pause * 2).min(LAST_PAUSE);
    }
}

impl Dialer {
    async fn connect(&mut self, settings: &Settings) -> Result<(Driver, Connection), Unreached> {
        self.sandbox.share.dials.turn().await;
        let record = self.sandbox.record().clone();
        let dial =
            Dial { id: record.id, settings, surroundings: &record.surroundings, owned: record.is_owned() };
        let (mut connection, planted) = match dial.connect(&self.sandbox.address()).await? {
            Reached::Listening(connection) => (connection, false),
            Reached::Planted(connection) => (connection, true),
        };
        self.attempt.number += 1;
        let hello = Hello {
            identity: Identity { id: record.id, name: self.sandbox.name.to_string() },
            adopt: self.adopt,
            attempt: self.attempt,
            resume: self.current.as_ref().map(|current| (current.started_by, current.session.received())),
            keepalive: settings.keepalive,
            time: os::wall_clock(),
        };
        let exchange = async {
            handshake::send(&mut connection, &hello).await?;
            handshake::receive(&mut connection).await
        };
        let silent =
            |_| Unreached::Failed(format!("no answer to the handshake within {HANDSHAKE_TIMEOUT:?}"));
        let diverged = || Unreached::Failed("its guest has lost track of the link".into());
        let (guest, mark) = match timeout(HANDSHAKE_TIMEOUT, exchange).await.map_err(silent)?? {
            Answer::OtherBox(name) => {
                return Err(Unreached::Failed(format!("its guest belongs to the box {name:.60?}")));
            }
            Answer::Resumed(guest, mark) => (guest, mark),
            Answer::Fresh(guest) => {
                self.give_up("its guest was restarted");
                let session = Session::new(Side::Host);
                tokio::spawn(requests::serve(self.sandbox.clone(), session.clone()));
                tokio::spawn(forward::restore_in_box(self.sandbox.clone(), session.clone()));
                self.sandbox.spawn(|sandbox| LentStore::seal_again(sandbox, session.clone()));
                self.sandbox.follow_commits(session.clone());
                self.current =
                    Some(Current { started_by: self.attempt, session, give_up_at: Instant::now() });
                (guest, Mark::default())
            }
        };
        let session = self.current.as_ref().ok_or_else(diverged)?.session.clone();
        let Ok(driver) = session.resume(mark, settings.keepalive) else {
            self.give_up("it was restored to an earlier state");
            return Err(diverged());
        };
        self.adopt = false;
        self.sandbox.link.state.send_replace(State::Up {
            session,
            planted,
            remark: remark_on(&guest),
            arch: guest.arch,
        });
        self.sandbox.tools.request();
        Ok((driver, connection))
    }

    fn broke(&mut self, end: &Disconnect) {
        let patience = self.sandbox.context.config.last_valid(&self.sandbox.name).resume_timeout;
        match (end, &mut self.current) {
            (Disconnect::Violation(_), _) => self.give_up(&end.to_string()),
            (_, Some(current)) if !current.session.is_lost() => {
                current.give_up_at = Instant::now() + patience
            }
            _ => self.current = None,
        }
    }

    fn give_up(&mut self, reason: &str) {
        if let Some(current) = self.current.take() {
            current.session.lose(reason);
            self.sandbox.note_trouble("link.lost", reason);
            self.sandbox.link.state.send_replace(State::Dialling {
                failure: Some(Unreached::Failed(reason.into())),
                waiting: None,
            });
        }
    }
}

fn remark_on(guest: &GuestInfo) -> Option<String> {
    let now = os::wall_clock();
    let off = Duration::from_secs(now.abs_diff(guest.time).as_secs());
    let direction = if guest.time < now { "behind" } else { "ahead" };
    (off > CLOCK_TOLERANCE).then(|| format!("its clock is {} {direction}", humantime::format_duration(off)))
}
