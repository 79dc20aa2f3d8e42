//! Takes a request through the policy, the grants and if need be the user, and logs how it ended.

mod consult;
mod grants;
mod notify;
mod queue;
mod ruling;
mod serve;

use boxlink::{Error, ErrorKind, Result};
use boxlink_protocol::message::Reply;
use boxlink_protocol::message::access::Notice;
use boxlink_protocol::message::tools::Digest;
use boxlink_protocol::session::Sender;
use tokio::sync::Mutex;

use self::consult::consult;
pub use self::notify::notify;
pub use self::queue::Queue;
pub use self::ruling::{Ruling, rule};
pub use self::serve::serve;
use super::boxes::Managed;
use super::policy::{Door, Kind, Need};
use super::repositories;

/// A request, ready to be judged and shown.
#[derive(Debug, Clone)]
pub struct Ask {
    /// Its name in the log.
    pub event: &'static str,
    /// One line, with no content, as it goes in the log too.
    pub action: String,
    /// Together with the action, these say exactly what would be done.
    pub details: Vec<String>,
    pub needs: Vec<Need>,
}

impl Ask {
    pub fn new(event: &'static str, action: String) -> Self {
        Self { event, action, details: Vec::new(), needs: Vec::new() }
    }

    pub fn needing(self, needs: impl IntoIterator<Item = Need>) -> Self {
        Self { needs: needs.into_iter().collect(), ..self }
    }

    fn whole(&self) -> String {
        [std::slice::from_ref(&self.action), &self.details].concat().join("\0")
    }

    /// The same for exactly the same request.
    fn identity(&self) -> Digest {
        Digest::of(self.whole())
    }
}

/// The program in the box that made a request.
pub struct Caller(Option<Mutex<Sender>>);

impl Caller {
    pub fn new(control: Sender) -> Self {
        Self(Some(Mutex::new(control)))
    }

    /// Stands for a program that has gone on, while the daemon waits for the answer.
    pub fn detached() -> Self {
        Self(None)
    }

    /// Has the guest write a line to its stderr.
    pub async fn tell(&self, text: String) {
        if let Some(control) = &self.0 {
            // A caller that has gone is noticed through its stream.
            let _ = control.lock().await.send_message(&Reply::Ok(Notice(text))).await;
        }
    }
}

/// A refusal: the rule behind it, for the log, and the words for the box.
pub struct Denial {
    rule: String,
    pub error: Error,
}

impl Denial {
    fn new(rule: impl Into<String>, message: impl ToString) -> Self {
        Self { rule: rule.into(), error: Error::new(ErrorKind::Denied, message) }
    }
}

/// Returns once `ask` is allowed. With no `caller` to wait, it leaves the request for a retry and refuses.
pub async fn authorise(sandbox: &Managed, ask: &Ask, door: Door, caller: Option<&Caller>) -> Result<()> {
    let decide = async {
        let mut ruling = rule(sandbox, ask, door)?;
        let named = || ask.needs.iter().filter_map(|need| need.repository.clone());
        if matches!(ruling, Ruling::Open(..)) && named().next().is_some() {
            let named: Vec<_> = named().collect();
            repositories::learn(sandbox, &sandbox.context.config.last_valid(&sandbox.name), named).await;
            ruling = rule(sandbox, ask, door)?;
        }
        match ruling {
            Ruling::Allowed(rule) => Ok(rule),
            Ruling::Open(why, open) => {
                let answer = consult(sandbox, ask, why, open, caller).await?;
                // Access may have been taken back while the request waited.
                if let Ruling::Open(_, ungranted) = rule(sandbox, ask, door)? {
                    let read = ask
                        .needs
                        .iter()
                        .filter(|need| need.kind == Kind::Read && ungranted.contains(&need.words()));
                    read.flat_map(|need| &need.repository)
                        .for_each(|repository| sandbox.repositories.allow(repository));
                }
                Ok(answer)
            }
        }
    };
    match decide.await {
        Ok(rule) => sandbox.note_allowed(ask.event, &rule, &ask.action).await,
        Err(Denial { rule, error }) => {
            sandbox.note_refusal(ask.event, &rule, &ask.action);
            Err(error)
        }
    }
}

/// Whether the user has allowed this once, and that answer waits for a retry.
pub fn is_answered(sandbox: &Managed, ask: &Ask) -> bool {
    sandbox.context.approvals.allows_late(&sandbox.name, ask.identity())
}

/// Logs and refuses a request that could not even be judged.
pub fn refuse(sandbox: &Managed, event: &str, why: impl ToString) -> Error {
    let why = why.to_string();
    sandbox.note_refusal(event, "always", &why);
    Error::new(ErrorKind::Denied, why)
}
