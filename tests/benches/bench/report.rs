//! Prints each result as it comes, and at the end writes them all as a table and a chart.

use std::fmt::Write as _;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

/// A goal, and how it came out.
pub struct Verdict {
    pub goal: String,
    pub met: bool,
}

/// One kind of work.
pub struct Row {
    pub title: String,
    pub ours: String,
    /// The others' times, and each as a multiple of ours.
    pub others: Vec<(String, Duration, f64)>,
    pub verdicts: Vec<Verdict>,
    /// For the chart: the peer that boxlink is held to, and how many times as long it took.
    pub lead: Option<(String, f64)>,
}

static ROWS: Mutex<Vec<Row>> = Mutex::new(Vec::new());

pub fn time(time: Duration) -> String {
    match time.as_secs_f64() * 1e3 {
        ms @ ..10.0 => format!("{ms:.2} ms"),
        ms @ ..100.0 => format!("{ms:.1} ms"),
        ms => format!("{ms:.0} ms"),
    }
}

impl Row {
    fn others(&self) -> Vec<String> {
        self.others
            .iter()
            .map(|(name, took, ratio)| format!("{name} {} ({ratio:.2}x)", time(*took)))
            .collect()
    }

    fn verdicts(&self) -> Vec<String> {
        let show =
            |Verdict { goal, met }: &_| if *met { goal.clone() } else { format!("{goal}: **missed**") };
        self.verdicts.iter().map(show).collect()
    }

    pub fn add(self) {
        println!("\n{}: {}", self.title, self.ours);
        self.others().iter().for_each(|other| println!("    {other}"));
        self.verdicts().iter().for_each(|verdict| println!("    target: {verdict}"));
        ROWS.lock().unwrap().push(self);
    }
}

/// A result that is not a race, with the figure that it should stay below.
pub fn figure(title: &str, value: f64, unit: &str, below: Option<f64>) {
    let verdicts = below.map(|limit| Verdict { goal: format!("under {limit} {unit}"), met: value < limit });
    let (ours, verdicts) = (format!("{value:.2} {unit}"), verdicts.into_iter().collect());
    Row { title: title.into(), ours, others: Vec::new(), verdicts, lead: None }.add();
}

pub fn write(folder: &Path) {
    let rows = ROWS.lock().unwrap();
    let mut table =
        String::from("| Work | boxlink | Others, and as multiples of that | Target |\n|---|--:|---|---|\n");
    for row in rows.iter() {
        let (others, verdicts) = (row.others().join("; "), row.verdicts().join("; "));
        writeln!(table, "| {} | {} | {others} | {verdicts} |", row.title, row.ours).unwrap();
    }
    std::fs::write(folder.join("performance.md"), table).unwrap();
    std::fs::write(folder.join("performance.svg"), chart(&rows)).unwrap();
    println!("\nThe table and the chart are in {}", folder.display());
}

/// A bar for each lead, on a scale where each doubling is as long.
fn chart(rows: &[Row]) -> String {
    const LINE: usize = 20;
    let leads: Vec<_> = rows.iter().filter_map(|row| Some((&row.title, row.lead.as_ref()?))).collect();
    let x = |ratio: f64| 520.0 + 70.0 * ratio.clamp(0.5, 20.0).log2();
    let bottom = LINE * (leads.len() + 2);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 980 {}' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='490' y='20' text-anchor='middle' font-weight='bold'>How many times as fast boxlink is</text>\n",
        bottom + 2 * LINE
    );
    for tick in [1.0, 2.0, 4.0, 8.0, 16.0] {
        let (x, y) = (x(tick), bottom + LINE);
        writeln!(svg, "<path d='M{x} 32V{bottom}' stroke='#ccc'/><text x='{x}' y='{y}' text-anchor='middle'>{tick}x</text>").unwrap();
    }
    for (index, (title, (peer, ratio))) in leads.into_iter().enumerate() {
        let (y, start, end) = (LINE * (index + 2) + 8, x(1.0), x(*ratio));
        let (baseline, label) = (y + 4, start.max(end) + 6.0);
        writeln!(
            svg,
            "<text x='440' y='{baseline}' text-anchor='end'>{title}</text>\
             <path d='M{start} {y}H{end:.0}' stroke='#2b6cb0' stroke-width='13'/>\
             <text x='{label:.0}' y='{baseline}'>{ratio:.1}x {peer}</text>"
        )
        .unwrap();
    }
    svg + "</svg>\n"
}
