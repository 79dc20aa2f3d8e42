//! Puts a request before the user, and waits for the answer.

use boxlink::approvals::Request;
use boxlink::settings::Settings;
use boxlink::{Error, ErrorKind, printable};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::queue::{self, MAX_WAITING, Outcome};
use super::{Ask, Caller, Denial, notify};
use crate::daemon::boxes::Managed;
use crate::daemon::policy::{self, Kind};

/// How much of a request is shown. One that is larger cannot be approved, since it could not be read.
const MAX_SHOWN: usize = 256 << 10;

fn conclude(outcome: Outcome) -> Result<String, Denial> {
    match outcome {
        Outcome::Allowed(id) => Ok(format!("answer {id}")),
        Outcome::Denied(id) => Err(Denial::new(format!("answer {id}"), "the user denied this")),
        Outcome::Paused => Err(Denial::new(
            "paused",
            "approvals are paused on the host; `boxlink approvals resume` there ends that",
        )),
    }
}

fn reason(rule: &str, covers: &[String]) -> String {
    match rule {
        "github.repos" => "it is not in one of the project's repositories (github.repos)".into(),
        policy::REACH => {
            format!("it would {}, which is beyond the project (github.read)", covers.join(", and "))
        }
        "approvals.ask" => "approvals.ask is set to always".into(),
        "ssh.agent" => "the box has your ssh-agent, but no GitHub access".into(),
        "net.allow" => "it is not in net.allow".into(),
        policy::BROWSER => "your browser is signed in as you".into(),
        policy::HOST_ACCESS => "it acts on the host, with your own rights".into(),
        _ => format!("a box needs your approval to {}", covers.join(", and to ")),
    }
}

/// `why` is the rule that asks. Returns the answer that allowed it, as the log names it.
pub async fn consult(
    sandbox: &Managed,
    ask: &Ask,
    why: &'static str,
    covers: Vec<String>,
    caller: Option<&Caller>,
) -> Result<String, Denial> {
    let (queue, name) = (&sandbox.context.approvals, &sandbox.name);
    let whole = ask.whole();
    if whole.len() > MAX_SHOWN || printable(&whole).len().max(covers.concat().len()) > MAX_SHOWN {
        return Err(Denial::new(why, "this needs approval, and is too large to be shown"));
    }
    let identity = ask.identity();
    if queue.is_paused() {
        return conclude(Outcome::Paused);
    } else if let Some(outcome) = queue.take_late(name, identity) {
        return conclude(outcome);
    }
    let request = Request {
        id: queue::short_id(),
        box_name: name.clone(),
        action: printable(&ask.action).into(),
        details: ask.details.iter().map(|line| printable(line).into()).collect(),
        reason: reason(why, &covers),
        covers,
        time: queue::now(),
        waiting: caller.is_some(),
    };
    let Settings { approval_timeout: patience, agent_wait, .. } = sandbox.context.config.last_valid(name);
    let (answered, answer) = oneshot::channel();
    let (project, expires) = (sandbox.record().project.clone(), Instant::now() + patience);
    let entry = queue::Entry { request, project, identity, expires, caller: caller.map(|_| answered) };
    let Some((request, is_new)) = queue.enter(entry) else {
        let message =
            format!("{MAX_WAITING} requests of this box are waiting for the user already; try again later");
        return Err(Denial::new("queue", message));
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
        return Err(Denial::new(why, message));
    };
    let _withdrawal = OnDrop(|| queue.touch());
    // What a read would show says more than how it was asked for.
    let wanted = if why == policy::REACH { request.covers.join(", and ") } else { request.action.clone() };
    caller.tell(format!("waiting for approval to {wanted}; on the host, run `{mend}`")).await;
    // A model reads nothing of a command until it ends, so it must end before the agent gives up on it.
    let wait = if caller.0.is_some() && sandbox.record().agent.is_some() {
        patience.min(agent_wait)
    } else {
        patience
    };
    let Ok(Ok(outcome)) = timeout(wait, answer).await else {
        let message = if wait < patience {
            format!(
                "the user has not answered yet, so nothing was done. Request {} stays open: tell the user, and run exactly the same again to go on waiting",
                request.id
            )
        } else {
            format!("nobody answered on the host within {}", humantime::format_duration(patience))
        };
        return Err(Denial { rule: "unanswered".into(), error: Error::new(ErrorKind::Unanswered, message) });
    };
    conclude(outcome)
}

struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
