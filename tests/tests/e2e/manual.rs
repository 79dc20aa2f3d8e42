//! The manual says what is so.

use std::fs;
use std::path::{Path, PathBuf};

use boxlink_tests::Host;
use boxlink_tests::forge::Forge;

pub const README: &str = include_str!("../../../README.md");

/// The README's commands, each with the output that it shows.
fn transcript() -> impl Iterator<Item = (&'static str, &'static str)> {
    let blocks = README.split("```console").skip(1).map(|rest| rest.split("```").next().unwrap());
    blocks
        .flat_map(|block| block.split("\n$ ").skip(1))
        .map(|step| step.split_once('\n').unwrap_or((step, "")))
}

/// The words of `text`, with commits, ids and the ends of placeholders made alike.
fn without_chance(text: &str) -> Vec<&str> {
    let is_random = |word: &str| word.len() >= 6 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let words = text.split(|c: char| c.is_whitespace() || "_.`".contains(c)).filter(|word| !word.is_empty());
    words.map(|word| if is_random(word) { "RANDOM" } else { word }).collect()
}

#[test]
fn the_readmes_session_prints_what_it_shows() {
    const NEXT: &str = "-- next --";
    let forge = Forge::start(Host::default());
    let mut script = String::from("cd p; set +e; exec 2>&1\n");
    for (command, _) in transcript() {
        script += &command.replace("3fa9c1", "$(boxlink approvals | head -1 | cut -d' ' -f1)");
        if command.ends_with('&') {
            script += "until boxlink approvals --json | grep -q waiting; do sleep 0.02; done";
        }
        script += &format!("\necho {NEXT}\n");
    }
    let printed = forge.ok(&script);
    assert_eq!(printed.matches(NEXT).count(), 12, "{printed}");
    for ((command, shown), actual) in transcript().zip(printed.split(NEXT)) {
        assert_eq!(without_chance(shown), without_chance(actual), "$ {command}\n{printed}");
    }
}

fn has_heading(page: &str, anchor: &str) -> bool {
    let titles =
        page.lines().filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches('#').trim());
    let slug = |title: &str| title.replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', "");
    titles.map(slug).any(|slug| slug.to_lowercase() == anchor)
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut pages: Vec<PathBuf> =
        fs::read_dir(top.join("docs")).unwrap().map(|page| page.unwrap().path()).collect();
    pages.extend(["README.md", "CHANGELOG.md"].map(|name| top.join(name)));
    let mut broken = Vec::new();
    for page in &pages {
        let text = fs::read_to_string(page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !fs::read_to_string(target).is_ok_and(|text| anchor.is_empty() || has_heading(&text, anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
