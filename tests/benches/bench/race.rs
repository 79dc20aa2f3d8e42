//! Times contenders at the same work, interleaved, and judges the ratios.

use std::time::{Duration, Instant};

use boxlink_tests::Host;

use crate::report::{self, Row, Verdict};

/// How many attempts a contender makes each time that its load is started.
const BURST: usize = 50;

/// How long a load gets to reach its full speed.
const RUN_UP: Duration = Duration::from_millis(200);

struct Contender<'a> {
    name: &'a str,
    run: Box<dyn FnMut() + 'a>,
    load: Option<String>,
    times: Vec<Duration>,
}

enum Target<'a> {
    /// At least this many times as fast as the best of these.
    Ahead(f64, &'a [&'a str]),
    /// At most this many times as slow as that one.
    Within(f64, &'a str),
    /// Less than this much slower than that one.
    Adds(Duration, &'a str),
}

/// One kind of work. The first contender is boxlink's, and the others are given as multiples of it.
pub struct Race<'a> {
    host: &'a Host,
    title: String,
    rounds: usize,
    under_load: bool,
    before: Option<String>,
    check: Option<String>,
    contenders: Vec<Contender<'a>>,
    targets: Vec<Target<'a>>,
}

/// Whether the command line selects work of this title.
pub fn is_wanted(title: &str) -> bool {
    let filters: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    filters.is_empty() || filters.iter().any(|filter| title.contains(filter))
}

impl<'a> Race<'a> {
    pub fn new(host: &'a Host, title: impl Into<String>, rounds: usize) -> Self {
        let (before, check, contenders, targets) = Default::default();
        Self { host, title: title.into(), rounds, under_load: false, before, check, contenders, targets }
    }

    /// An untimed script to run before each attempt.
    pub fn before(self, script: impl Into<String>) -> Self {
        Self { before: Some(script.into()), ..self }
    }

    /// An untimed script that must succeed after each attempt.
    pub fn check(self, script: impl Into<String>) -> Self {
        Self { check: Some(script.into()), ..self }
    }

    pub fn call(mut self, name: &'a str, run: impl FnMut() + 'a) -> Self {
        self.contenders.push(Contender { name, run: Box::new(run), load: None, times: Vec::new() });
        self
    }

    /// A whole process with no shell around it, whose words are separated by spaces.
    pub fn process(self, name: &'a str, words: &str) -> Self {
        let (program, arguments) = words.split_once(' ').unwrap_or((words, ""));
        let mut command = self.host.command(&self.host.ok(&format!("which {program}")));
        command.args(arguments.split_whitespace());
        self.call(name, move || assert!(command.status().unwrap().success(), "{command:?}"))
    }

    pub fn script(self, name: &'a str, script: &str) -> Self {
        let mut command = self.host.script(&format!("set -o pipefail; {script}"));
        self.call(name, move || assert!(command.status().unwrap().success(), "{command:?}"))
    }

    /// Runs `command` beside the last contender, and compares 95th percentiles instead of medians.
    pub fn during(mut self, command: &str) -> Self {
        self.contenders.last_mut().unwrap().load = Some(format!("exec {command}"));
        Self { under_load: true, ..self }
    }

    pub fn ahead(mut self, times: f64, of_the_best: &'a [&'a str]) -> Self {
        self.targets.push(Target::Ahead(times, of_the_best));
        self
    }

    pub fn within(mut self, times: f64, of: &'a str) -> Self {
        self.targets.push(Target::Within(times, of));
        self
    }

    pub fn adds_under(mut self, limit: Duration, to: &'a str) -> Self {
        self.targets.push(Target::Adds(limit, to));
        self
    }

    pub fn run(mut self) {
        if !is_wanted(&self.title) {
            return;
        }
        for _ in 0..self.rounds {
            let mut order: Vec<_> = self.contenders.iter_mut().collect();
            fastrand::shuffle(&mut order);
            for contender in order {
                let _load = contender
                    .load
                    .as_ref()
                    .map(|load| self.host.start(load))
                    .inspect(|_| std::thread::sleep(RUN_UP));
                for _ in 0..if self.under_load { BURST } else { 1 } {
                    self.before.iter().for_each(|script| drop(self.host.ok(script)));
                    let start = Instant::now();
                    (contender.run)();
                    contender.times.push(start.elapsed());
                    self.check.iter().for_each(|script| drop(self.host.ok(script)));
                }
            }
        }
        self.judge().add();
    }

    fn judge(mut self) -> Row {
        let percentile = if self.under_load { 95 } else { 50 };
        let mut figures = self.contenders.iter_mut().map(|Contender { name, times, .. }| {
            times.sort_unstable();
            (name.to_owned(), times[times.len() * percentile / 100])
        });
        let (_, ours) = figures.next().unwrap();
        let others: Vec<_> = figures.map(|(name, time)| (name, time, time.div_duration_f64(ours))).collect();
        let best = |names: &[&str]| {
            let named = others.iter().filter(|(name, ..): &&(String, _, f64)| names.contains(&name.as_str()));
            named.map(|(name, _, ratio)| (name.clone(), *ratio)).min_by(|a, b| a.1.total_cmp(&b.1)).unwrap()
        };
        let mut lead = None;
        let judge = |target: &Target<'_>| match *target {
            Target::Ahead(times, names) => {
                let (name, ratio) = best(names);
                lead.get_or_insert((name.clone(), ratio));
                Verdict { goal: format!("{times}x as fast as {name}"), met: ratio >= times }
            }
            Target::Adds(limit, name) => {
                let theirs = ours.mul_f64(best(&[name]).1);
                Verdict { goal: format!("adds under {limit:?} to {name}"), met: ours < theirs + limit }
            }
            Target::Within(times, name) => {
                Verdict { goal: format!("within {times}x of {name}"), met: best(&[name]).1 * times >= 1.0 }
            }
        };
        let verdicts = self.targets.iter().map(judge).collect();
        Row { title: self.title, ours: report::time(ours), others, verdicts, lead }
    }
}
