//! Random work on both sides, after which all that its author did not discard can still be had.

use std::collections::{BTreeMap, BTreeSet};

use boxlink_tests::Host;
use fastrand::Rng;

use crate::download::cloned;

const STEPS: usize = 150;
const FILES: [&str; 5] = ["a", "b", "dir/file", "new", "deep/er/new"];

/// Every line in a working tree, and in the commits that a repository's refs and their logs lead to.
const LINES: &str = r#"lines() { grep -rhs --exclude-dir=.git ^line- "$@" || :; }
    commits() { git -C $1 rev-list --objects --no-object-names --all --reflog | git -C $1 cat-file --batch | grep -a ^line- || :; }; "#;

/// Joins each conflict's two versions, and prints the lines that the user has so taken over.
const RESOLVE: &str = r#"for copy in $(find . -name '*.boxlink-conflict*'); do tee -a ${copy%.boxlink-conflict*} <$copy; rm $copy; done"#;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Side {
    Host,
    Box,
}

struct Model {
    host: Host,
    /// Each line that has not been discarded, with the sides that may discard it.
    owners: BTreeMap<String, BTreeSet<Side>>,
    story: Vec<String>,
}

impl Model {
    fn run(&mut self, side: Side, script: &str) -> BTreeSet<String> {
        self.story.push(format!("{side:?}: {script}"));
        let script = format!("{LINES}{script}");
        let whole = match side {
            Side::Host => format!("cd p; {script}"),
            Side::Box => format!("X b bash -ec '{}'", script.replace('\'', r"'\''")),
        };
        let ran = self.host.run(&whole);
        assert_eq!(ran.code, Some(0), "{ran:#?}\n{}", self.story.join("\n"));
        ran.stdout.lines().map(Into::into).collect()
    }

    /// Runs a script that may remove lines from the side's files. Its own are then discarded, and the other side's are not.
    fn change(&mut self, side: Side, script: &str) {
        let gone = self.run(
            side,
            &format!("before=$(lines .); {{ {script}; }} >&2; grep -vxFf <(lines .; echo) <<<$before || :"),
        );
        self.owners.retain(|line, owners| !(gone.contains(line) && owners.contains(&side)));
    }

    fn write(&mut self, side: Side, file: &str, how: &str) {
        let line = format!("line-{}", self.story.len());
        self.change(side, &format!("mkdir -p $(dirname {file}); echo {line} {how}{file}"));
        self.owners.insert(line, [side].into());
    }

    fn sync(&mut self, command: &str, destination: Side) {
        self.run(Side::Host, &format!("boxlink {command} -y b || [ $? = 1 ]"));
        for line in self.run(destination, RESOLVE) {
            self.owners.entry(line).and_modify(|owners| _ = owners.insert(destination));
        }
    }

    fn step(&mut self, random: &mut Rng) {
        let (side, file) = ([Side::Host, Side::Box][random.usize(..2)], FILES[random.usize(..FILES.len())]);
        match random.u8(..32) {
            0..=7 => self.write(side, file, ">>"),
            8 | 9 => self.write(side, file, ">"),
            10 => self.change(side, &format!("rm -f {file}")),
            11 | 12 => self.change(side, "git checkout -q .; git clean -qfd"),
            13 => self.change(side, "[ $(git rev-list --count HEAD) -lt 3 ] || git reset -q --hard HEAD~"),
            14..=16 => _ = self.run(side, "git add -A; git commit -qm work || :"),
            17 | 18 => {
                let how = ["", "--squash"][random.usize(..2)];
                let merge = format!(
                    "git merge -q --no-edit -Xours {how} boxlink-b/boxlink/b || git checkout -q . || git add -A"
                );
                self.run(Side::Host, &format!("git add -A; git commit -qm mine || :; git fetch -q boxlink-b; {merge}; git add -A; git commit -qm merged || :"));
            }
            19 => {
                self.run(Side::Box, "git add -A; git commit -qm mine || :");
                self.run(
                    Side::Host,
                    "git push -qf origin HEAD:main; boxlink git pull b main || X b git merge --abort",
                );
            }
            20..=25 => self.sync("download", Side::Host),
            26..=29 => self.sync("upload", Side::Box),
            30 => {
                _ = self.run(
                    Side::Host,
                    "boxlink rm b || boxlink rm --trash b; boxlink restore b || boxlink up b",
                )
            }
            _ => _ = self.run(Side::Host, "boxlink rm b || boxlink rm --trash b; boxlink up b"),
        }
    }

    /// The undo history does not count, since it keeps only the last few syncs.
    fn assert_nothing_lost(&self) {
        let found = self.host.ok(&format!(
            "{LINES} shopt -s nullglob; for tree in p ../boxlink/state/{{boxes,trash}}/*/files/workspace; do lines $tree; commits $tree; done"
        ));
        let found: BTreeSet<_> = found.lines().collect();
        let lost = self.owners.keys().find(|line| !found.contains(line.as_str()));
        assert_eq!(lost, None, "\n{}", self.story.join("\n"));
    }
}

/// `BOXLINK_TEST_SEEDS` asks for more of them.
#[test]
fn whatever_its_author_did_not_discard_can_still_be_had() {
    for seed in 0..std::env::var("BOXLINK_TEST_SEEDS").map_or(3, |count| count.parse().unwrap()) {
        let (mut model, mut random) = (
            Model { host: cloned(), owners: BTreeMap::new(), story: vec![format!("seed {seed}")] },
            Rng::with_seed(seed),
        );
        for _ in 0..STEPS {
            model.step(&mut random);
            model.assert_nothing_lost();
        }
        // Syncing settles: the sides agree, and neither has anything more for the other.
        for _ in 0..3 {
            model.sync("download", Side::Host);
            model.sync("upload", Side::Box);
        }
        let files = "grep -r --exclude-dir=.git . .";
        assert_eq!(model.run(Side::Host, files), model.run(Side::Box, files), "\n{}", model.story.join("\n"));
        model.assert_nothing_lost();
        assert!(model.owners.len() > 3);
    }
}
