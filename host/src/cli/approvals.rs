//! `approvals`.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc;

use boxlink::approvals::{Answer, Approvals as Queue, Grant, Request};
use boxlink::{BoxName, Client, Error, Result};
use clap::{Args, Subcommand};
use console::{Key, Term, style};

use super::Status;
use super::output::{self, Format};

/// The keys of the live view.
pub const ANSWERS: [(char, Answer); 5] = [
    ('y', Answer::Once),
    ('h', Answer::ForHours),
    ('b', Answer::ForBox),
    ('p', Answer::ForProject),
    ('n', Answer::Deny),
];

/// A key that comes this soon after a request appears was meant for the one before.
pub const READING_TIME: std::time::Duration = std::time::Duration::from_millis(400);

#[derive(Debug, Args)]
pub struct Approvals {
    #[command(subcommand)]
    action: Option<Action>,

    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Show requests as they come, and answer each with one key
    Watch,
    /// Allow a request: once, unless an option says for longer
    Allow {
        /// The request, as `approvals` lists it
        id: String,
        /// Allow this kind of action, by this box, for 3 hours
        #[arg(long, group = "length")]
        hours: bool,
        /// Allow this kind of action, by this box, from now on
        #[arg(long, group = "length")]
        always: bool,
        /// Allow this kind of action, by every box of the project, from now on
        #[arg(long, group = "length")]
        project: bool,
    },
    /// Refuse a request
    Deny {
        /// The request, as `approvals` lists it
        id: String,
    },
    /// List standing answers
    Grants,
    /// Take a standing answer back
    Revoke {
        /// The grant, as `approvals grants` lists it
        id: String,
    },
    /// Refuse everything that needs an answer or a grant, until resumed
    Pause,
    /// End a pause
    Resume,
}

impl Approvals {
    pub fn run(self, client: &Client) -> Status {
        let format = Format { json: self.json };
        match self.action {
            None => {
                let queue = client.approvals()?;
                format.print(&queue.requests, || list(&queue))?;
            }
            Some(Action::Watch) if !self.json && io::stdin().is_terminal() && io::stdout().is_terminal() => {
                watch(client)?
            }
            Some(Action::Watch) => follow(client, format)?,
            Some(Action::Allow { id, hours, always, project }) => {
                let longer =
                    [(hours, Answer::ForHours), (always, Answer::ForBox), (project, Answer::ForProject)];
                client.answer(
                    &id,
                    longer.into_iter().find(|(chosen, _)| *chosen).map_or(Answer::Once, |(_, answer)| answer),
                )?;
            }
            Some(Action::Deny { id }) => client.answer(&id, Answer::Deny)?,
            Some(Action::Grants) => {
                let grants = client.approvals()?.grants;
                format.print(&grants, || {
                    output::table(["ID", "FOR", "UNTIL", "ALLOWS TO"], grants.iter().map(grant_row))
                })?;
            }
            Some(Action::Revoke { id }) => client.revoke(&id)?,
            Some(Action::Pause) => client.pause_approvals(true)?,
            Some(Action::Resume) => client.pause_approvals(false)?,
        }
        Ok(0)
    }
}

fn grant_row(grant: &Grant) -> [String; 4] {
    let holder = grant
        .box_name
        .as_ref()
        .map(ToString::to_string)
        .or(grant.project.as_ref().map(|project| project.display().to_string()));
    let until = grant.until.map(|until| {
        humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + std::time::Duration::from_secs(until))
            .to_string()
    });
    [
        grant.id.clone(),
        holder.unwrap_or_default(),
        until.unwrap_or("you revoke it".into()),
        grant.covers.clone(),
    ]
}

/// All of a request, so that what is approved is what was shown.
pub fn describe(request: &Request) -> String {
    let Request { id, box_name, action, reason, .. } = request;
    let details: String = request.details.iter().map(|line| format!("    {line}\n")).collect();
    let gone = if request.waiting {
        ""
    } else {
        "  The caller is not waiting; allowing it once covers one identical retry.\n"
    };
    format!(
        "{}  box {} wants to {}\n{details}  Why: {reason}.\n{gone}",
        style(id).dim(),
        style(box_name).bold(),
        style(action).bold()
    )
}

fn list(queue: &Queue) -> Result<()> {
    queue.requests.iter().try_for_each(|request| output::line(describe(request)))?;
    output::line(match (queue.paused, queue.requests.first()) {
        (true, _) => "Approvals are paused; `boxlink approvals resume` ends that.".into(),
        (_, None) => "Nothing is waiting.".into(),
        (_, Some(first)) => {
            format!("Answer with `boxlink approvals allow {0}` or `boxlink approvals deny {0}`.", first.id)
        }
    })
}

/// Prints each request once, for a pipe.
fn follow(client: &Client, format: Format) -> Result<()> {
    let mut seen = Vec::new();
    for queue in client.watch_approvals()? {
        let requests = queue?.requests;
        for request in requests.iter().filter(|request| !seen.contains(&request.id)) {
            format.print(request, || output::line(describe(request)))?;
        }
        seen = requests.into_iter().map(|request| request.id).collect();
    }
    Ok(())
}

enum Event {
    Queue(Result<Queue>),
    Key(Key),
}

/// Scrolls like a log, one request at a time, so that nothing that is being read is redrawn.
fn watch(client: &Client) -> Result<()> {
    let _keys_one_by_one =
        super::terminal::RawMode::keys_only().map_err(Error::cannot("set up the terminal"))?;
    let (events, inbox) = mpsc::channel();
    let (queues, keys) = (client.watch_approvals()?, events.clone());
    std::thread::spawn(move || {
        queues.into_iter().try_for_each(|queue| events.send(Event::Queue(queue)).ok())
    });
    std::thread::spawn(move || {
        while keys.send(Event::Key(Term::stdout().read_key_raw().unwrap_or(Key::CtrlC))).is_ok() {}
    });
    output::line(style("Watching for requests. q quits.").dim())?;
    let (mut shown, mut last_news, mut paused) = (None::<(Request, std::time::Instant)>, None, false);
    for event in inbox {
        match event {
            Event::Key(Key::Char('q') | Key::CtrlC | Key::Escape) => break,
            Event::Key(key) => {
                let chosen = ANSWERS.iter().find(|(letter, ..)| key == Key::Char(*letter));
                if let Some(((_, answer), (request, since))) =
                    chosen.zip(shown.take_if(|(_, since)| chosen.is_some() && since.elapsed() > READING_TIME))
                {
                    let outcome = match client.answer(&request.id, *answer) {
                        Ok(()) => style(answer.to_string()).green(),
                        Err(error) => {
                            shown = Some((request, since));
                            style(error.to_string()).red()
                        }
                    };
                    output::line(format_args!("  -> {outcome}\n"))?;
                }
            }
            Event::Queue(queue) => {
                let queue = queue?;
                for (_, name, text) in
                    queue.news.iter().filter(|(number, ..)| last_news.is_some_and(|last| *number > last))
                {
                    output::line(style(format_args!("box {name}: {text}")).dim())?;
                }
                last_news = Some(queue.news.last().map_or(0, |(number, ..)| *number));
                if std::mem::replace(&mut paused, queue.paused) != paused {
                    output::line(style(if paused { "Paused." } else { "Resumed." }).yellow())?;
                }
                if shown
                    .take_if(|(request, _)| queue.requests.iter().all(|listed| listed.id != request.id))
                    .is_some()
                {
                    output::line(style("  -> answered elsewhere, or it ran out\n").dim())?;
                }
                // A caller that is waiting goes ahead of one that has gone.
                if let (None, Some(next)) =
                    (&shown, queue.requests.iter().min_by_key(|request| !request.waiting))
                {
                    let keys: Vec<_> = ANSWERS
                        .iter()
                        .map(|(letter, answer)| format!("{} {answer}", style(letter).cyan().bold()))
                        .collect();
                    output::line(format_args!(
                        "\x07{}  h, b and p allow it to: {}.\n  {}",
                        describe(next),
                        next.covers.join("; "),
                        keys.join("   ")
                    ))?;
                    shown = Some((next.clone(), std::time::Instant::now()));
                }
            }
        }
    }
    Ok(())
}

/// Rings the terminal and sends it a notification. Neither draws anything.
pub fn ring(Request { box_name, id, .. }: &Request) -> String {
    format!("\x1b]9;boxlink: {box_name} waits for approval; run: boxlink approvals allow {id}\x07\x07")
}

pub fn ring_for(client: &Client, name: BoxName) {
    on_each_request(client, name, |request| _ = io::stderr().write_all(ring(request).as_bytes()));
}

/// Names each new request of a box on stderr, for a run that has no window.
pub fn print_for(client: &Client, name: BoxName) {
    on_each_request(client, name, |Request { box_name, action, id, .. }| {
        output::remark(format_args!(
            "box {box_name} wants to {action}; `boxlink approvals` shows it, and `boxlink approvals allow {id}` allows it"
        ));
    });
}

fn on_each_request(client: &Client, name: BoxName, tell: fn(&Request)) {
    let Ok(queues) = client.watch_approvals() else { return };
    std::thread::spawn(move || {
        let mut seen = Vec::new();
        for queue in queues.map_while(std::result::Result::ok) {
            queue
                .requests
                .iter()
                .filter(|request| request.box_name == name && !seen.contains(&request.id))
                .for_each(tell);
            seen = queue.requests.into_iter().map(|request| request.id).collect();
        }
    });
}
