//! Times contenders at the same work, interleaved, and prints medians and ratios.

use std::time::{Duration, Instant};

use boxlink_tests::Host;

type Step<'a> = Box<dyn FnMut() + 'a>;

struct Contender<'a> {
    name: &'a str,
    run: Step<'a>,
    times: Vec<Duration>,
}

/// One kind of work. The first contender is boxlink's, and the others are given as multiples of it.
pub struct Race<'a> {
    host: &'a Host,
    title: String,
    rounds: usize,
    quantile: f64,
    before: Option<String>,
    check: Option<String>,
    contenders: Vec<Contender<'a>>,
}

/// Whether the command line selects work of this title.
pub fn is_wanted(title: &str) -> bool {
    let filters: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    filters.is_empty() || filters.iter().any(|filter| title.contains(filter))
}

impl<'a> Race<'a> {
    pub fn new(host: &'a Host, title: impl Into<String>, rounds: usize) -> Self {
        Self {
            host,
            title: title.into(),
            rounds,
            quantile: 0.5,
            before: None,
            check: None,
            contenders: Vec::new(),
        }
    }

    /// Compares the 95th percentile instead of the median.
    pub fn tail(self) -> Self {
        Self { quantile: 0.95, ..self }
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
        self.contenders.push(Contender { name, run: Box::new(run), times: Vec::new() });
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

    pub fn run(mut self) {
        if !is_wanted(&self.title) {
            return;
        }
        // The first round only warms caches up.
        for round in 0..=self.rounds {
            let mut order: Vec<_> = self.contenders.iter_mut().collect();
            fastrand::shuffle(&mut order);
            for contender in order {
                self.before.iter().for_each(|script| drop(self.host.ok(script)));
                let start = Instant::now();
                (contender.run)();
                contender.times.extend((round > 0).then(|| start.elapsed()));
                self.check.iter().for_each(|script| drop(self.host.ok(script)));
            }
        }
        println!("\n{}", self.title);
        let figures: Vec<_> = self
            .contenders
            .iter_mut()
            .map(|contender| (contender.name, quantile(&mut contender.times, self.quantile)))
            .collect();
        for (name, time) in &figures {
            println!(
                "  {name:<34} {:>10.2} ms {:>7.2}x",
                time.as_secs_f64() * 1e3,
                time.div_duration_f64(figures[0].1)
            );
        }
    }
}

fn quantile(times: &mut [Duration], fraction: f64) -> Duration {
    times.sort_unstable();
    let below =
        (0..times.len()).take_while(|&index| (index + 1) as f64 <= times.len() as f64 * fraction).count();
    times[below.min(times.len() - 1)]
}
