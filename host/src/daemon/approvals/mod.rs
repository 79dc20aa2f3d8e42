//! Takes a request through the policy, the grants and if need be the user, and logs how it ended.

mod grants;
mod queue;

use std::process::Stdio;
use std::time::Duration;

use boxlink::approvals::{Answer, Request};
use boxlink::audit::{Decision, Entry};
use boxlink::rpc::ApprovalCall;
use boxlink::{Error, ErrorKind, Result, printable};
use boxlink_protocol::digest::copy_hashed;
use boxlink_protocol::message::Reply;
use boxlink_protocol::message::access::Notice;
use boxlink_protocol::session::Sender;
use tokio::io::AsyncWriteExt;
use tokio::sync::{Mutex, oneshot};
use tokio::time::{Instant, timeout};

pub use self::queue::Queue;
use self::queue::{MAX_WAITING, Outcome};
use super::Context;
use super::boxes::Managed;
use super::peer::Peer;
use super::policy::{self, Door, Kind, Need, Verdict};
use super::transport::command;

const NOTIFY_TIMEOUT: Duration = Duration::from_secs(30);

/// How much of a request is shown. One that is larger cannot be approved, since it could not be read.
const MAX_SHOWN: usize = 256 << 10;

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
}

/// The program in the box that made a request.
pub struct Caller(Mutex<Sender>);

impl Caller {
    pub fn new(control: Sender) -> Self {
        Self(Mutex::new(control))
    }

    async fn tell(&self, text: String) {
        // A caller that has gone is noticed through its stream.
        let _ = self.0.lock().await.send_message(&Reply::Ok(Notice(text))).await;
    }
}

/// What the policy and the grants say of `ask`, before anybody is asked.
pub enum Ruling {
    Allowed(String),
    /// With the rule that asks, and what is not granted.
    Open(&'static str, Vec<String>),
}

fn denied(message: impl ToString) -> Error {
    Error::new(ErrorKind::Denied, message)
}

pub fn rule(sandbox: &Managed, ask: &Ask, door: Door) -> std::result::Result<Ruling, (&'static str, Error)> {
    let name = &sandbox.name;
    let unreadable =
        |_| ("settings", denied("the host's settings have a mistake; `boxlink config list` there names it"));
    let mut settings = sandbox.context.config.settings(name).map_err(unreadable)?;
    settings.host_access = sandbox.host_access();
    let (project, grants) = (sandbox.standing(&settings).project, sandbox.grants());
    let (mut allowed_by, mut asked_by, mut open) = (String::new(), "", Vec::new());
    for need in &ask.needs {
        let words = printable(&need.words()).into_owned();
        match (
            policy::decide(need, door, &settings, &project),
            grants.iter().find(|grant| grant.covers == words),
        ) {
            (Verdict::Deny(rule @ policy::HOST_ACCESS, _), _) => {
                let mend = format!("boxlink config set --box {name} host.access ask");
                return Err((
                    rule,
                    denied(format_args!(
                        "this box's host access is off; to allow this, run on the host: {mend}"
                    )),
                ));
            }
            (Verdict::Deny(rule, None), _) => {
                return Err((rule, denied(format_args!("a box may never {}", need.kind.words()))));
            }
            (Verdict::Deny(rule, Some(access)), _) => {
                let (now, mend) = (
                    settings.github_access,
                    format!("boxlink config set --box {name} github.access {access}"),
                );
                return Err((
                    rule,
                    denied(format_args!(
                        "this box's GitHub access is {now}; to allow this, run on the host: {mend}"
                    )),
                ));
            }
            (Verdict::Allow(rule), _) if allowed_by.is_empty() => allowed_by = rule.into(),
            (Verdict::Allow(_), _) => {}
            (Verdict::Ask(_), Some(grant)) => allowed_by = format!("grant {}", grant.id),
            (Verdict::Ask(rule), None) => {
                asked_by = rule;
                open.extend((!open.contains(&words)).then_some(words));
            }
        }
    }
    Ok(if open.is_empty() { Ruling::Allowed(allowed_by) } else { Ruling::Open(asked_by, open) })
}

/// Returns once `ask` is allowed. With no `caller` to wait, it leaves the request for a retry and refuses.
pub async fn authorise(sandbox: &Managed, ask: &Ask, door: Door, caller: Option<&Caller>) -> Result<()> {
    let outcome = match rule(sandbox, ask, door) {
        Ok(Ruling::Allowed(rule)) => Ok(rule),
        Ok(Ruling::Open(why, open)) => match consult(sandbox, ask, why, open, caller).await {
            // Access may have been taken back while the request waited.
            Ok(answer) => {
                rule(sandbox, ask, door).map(|_| answer).map_err(|(rule, error)| (rule.into(), error))
            }
            refused => refused,
        },
        Err((rule, error)) => Err((rule.into(), error)),
    };
    let entry = Entry::new(Some(&sandbox.name), ask.event, &ask.action);
    match outcome {
        // What cannot be logged is not done.
        Ok(rule) => entry
            .decided(Decision::Allow, &rule)
            .append_to(&sandbox.context.home)
            .map_err(Error::cannot("write the host's log")),
        Err((rule, error)) => {
            sandbox.context.note(&entry.decided(Decision::Deny, &rule));
            Err(error)
        }
    }
}

/// Logs and refuses a request that could not even be judged.
pub fn refuse(sandbox: &Managed, event: &str, why: impl ToString) -> Error {
    sandbox
        .context
        .note(&Entry::new(Some(&sandbox.name), event, why.to_string()).decided(Decision::Deny, "always"));
    denied(why)
}

/// The rule that allowed it, or the rule and the words that refuse it.
type Consulted = std::result::Result<String, (String, Error)>;

async fn consult(
    sandbox: &Managed,
    ask: &Ask,
    why: &'static str,
    covers: Vec<String>,
    caller: Option<&Caller>,
) -> Consulted {
    let (queue, name) = (&sandbox.context.approvals, &sandbox.name);
    let conclude = |outcome| match outcome {
        Outcome::Allowed(id) => Ok(format!("answer {id}")),
        Outcome::Denied(id) => Err((format!("answer {id}"), denied("the user denied this"))),
        Outcome::Paused => Err((
            "paused".into(),
            denied("approvals are paused on the host; `boxlink approvals resume` there ends that"),
        )),
    };
    let whole = [std::slice::from_ref(&ask.action), &ask.details].concat().join("\0");
    if whole.len() > MAX_SHOWN {
        return Err((why.into(), denied("this needs approval, and is too large to be shown")));
    }
    let identity =
        copy_hashed(whole.as_bytes(), std::io::sink()).map_err(|error| (why.into(), Error::failed(error)))?;
    if let Some(outcome) =
        queue.is_paused().then_some(Outcome::Paused).or_else(|| queue.take_late(name, identity))
    {
        return conclude(outcome);
    }
    let reason = match why {
        "github.repos" => "it is not in one of the project's repositories (github.repos)".into(),
        "approvals.ask" => "approvals.ask is set to always".into(),
        "ssh.agent" => "the box has your ssh-agent, but no GitHub access".into(),
        "net.allow" => "it is not in net.allow".into(),
        policy::HOST_ACCESS => "it acts on the host, with your own rights".into(),
        _ => format!("a box needs your approval to {}", covers.join(", and to ")),
    };
    let (action, details) =
        (printable(&ask.action).into(), ask.details.iter().map(|line| printable(line).into()).collect());
    let request = Request {
        id: queue::short_id(),
        box_name: name.clone(),
        action,
        details,
        reason,
        covers,
        time: queue::now(),
        waiting: caller.is_some(),
    };
    let (patience, (answered, answer)) =
        (sandbox.context.config.last_valid(name).approval_timeout, oneshot::channel());
    let (project, expires) = (sandbox.record().project.clone(), Instant::now() + patience);
    let Some((request, is_new)) =
        queue.enter(queue::Entry { request, project, identity, expires, caller: caller.map(|_| answered) })
    else {
        return Err((
            "queue".into(),
            denied(format_args!(
                "{MAX_WAITING} requests of this box are waiting for the user already; try again later"
            )),
        ));
    };
    if is_new {
        notify(sandbox, &request);
    }
    let mend = format!("boxlink approvals allow {}", request.id);
    let Some(caller) = caller else {
        let server = ask.needs.iter().find(|need| need.kind == Kind::Network).map_or("", |need| &need.target);
        let message = format!(
            "{server} is not allowed for this box; on the host, run `boxlink up {name} --allow {server}` or `{mend} --always`"
        );
        return Err((why.into(), denied(message)));
    };
    let _withdrawal = OnDrop(|| queue.touch());
    caller.tell(format!("waiting for approval to {}; on the host, run `{mend}`", request.action)).await;
    match timeout(patience, answer).await {
        Ok(Ok(outcome)) => conclude(outcome),
        _ => {
            let waited = humantime::format_duration(patience);
            Err((
                "unanswered".into(),
                Error::new(
                    ErrorKind::Unanswered,
                    format_args!("nobody answered on the host within {waited}"),
                ),
            ))
        }
    }
}

struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Runs `approvals.notify`, with `what` as JSON on its stdin.
pub fn notify(sandbox: &Managed, what: &impl serde::Serialize) {
    let Some(script) = sandbox.context.config.last_valid(&sandbox.name).notify else { return };
    if sandbox.context.notices.spend(&sandbox.name).is_ge() {
        return;
    }
    let (mut command, json) =
        (command(&sandbox.record().surroundings, &["sh", "-c", &script]), serde_json::to_string(what));
    tokio::spawn(timeout(NOTIFY_TIMEOUT, async move {
        let mut child = command.current_dir("/").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().ok()?;
        let _ = child.stdin.take()?.write_all((json.ok()? + "\n").as_bytes()).await;
        child.wait().await.ok()
    }));
}

pub async fn serve(context: &Context, call: ApprovalCall, peer: &mut Peer) -> Result<()> {
    let queue = &context.approvals;
    let entry = match call {
        ApprovalCall::Answer(id, answer) => {
            let request = queue.answer(&id, answer)?;
            let decision = if answer == Answer::Deny { Decision::Deny } else { Decision::Allow };
            Entry::new(Some(&request.box_name), "answer", format_args!("{answer:?}: {}", request.action))
                .decided(decision, &format!("answer {id}"))
        }
        ApprovalCall::Revoke(id) => queue.revoke(&id).map(|grant| {
            Entry::new(grant.box_name.as_ref(), "revoke", format_args!("grant {id}: {}", grant.covers))
        })?,
        ApprovalCall::Pause(paused) => {
            queue.pause(paused).map(|()| Entry::new(None, if paused { "pause" } else { "resume" }, ""))?
        }
        ApprovalCall::Watch => return watch(queue, peer).await,
    };
    context.note(&entry);
    peer.to.send(Ok(())).await;
    Ok(())
}

async fn watch(queue: &Queue, peer: &mut Peer) -> Result<()> {
    /// Requests and grants also end by the clock.
    const RECHECK: Duration = Duration::from_secs(5);
    let (mut changes, mut shown) = (queue.changes(), None);
    loop {
        let now = queue.snapshot();
        if shown.replace(now.clone()).as_ref() != Some(&now) {
            peer.to.send(Ok(now)).await;
        }
        tokio::select! {
            _ = timeout(RECHECK, changes.changed()) => {}
            () = peer.from.left() => return Ok(()),
        }
    }
}
