//! A guest that answers a download with whatever would do the most harm.

use std::sync::{Arc, Mutex};

use boxlink_protocol::frame::Lane;
use boxlink_protocol::tree::record::{Meta, Record, Writer};
use boxlink_protocol::tree::{MAX_DEPTH, Problem};
use boxlink_tests::{FakeGuest, Host};

fn meta() -> Meta {
    Meta { mode: 0o755, ..Meta::default() }
}

fn file(name: &str) -> Vec<Record> {
    vec![Record::File { name: name.into(), meta: meta(), linked: false }, Record::Hole(666), Record::Done]
}

fn folder(name: &str, inside: &[Vec<Record>]) -> Vec<Record> {
    [vec![Record::Enter { name: name.into(), meta: Some(meta()) }], inside.concat(), vec![Record::Leave]]
        .concat()
}

fn link(name: &str, target: &str) -> Vec<Record> {
    vec![Record::Symlink { name: name.into(), meta: meta(), target: target.into() }]
}

fn tree(several: bool, roots: &[Vec<Record>]) -> Vec<Record> {
    [vec![Record::Start { several, total: None }], roots.concat()].concat()
}

struct Attack {
    host: Host,
    records: Arc<Mutex<Vec<Record>>>,
    _guest: FakeGuest,
}

impl Attack {
    fn new() -> Self {
        let (host, records) = (Host::default(), Arc::<Mutex<Vec<Record>>>::default());
        let script = records.clone();
        let guest = FakeGuest::adopted(&host, "b", move |_, stream, _| {
            let mut writer = Writer::new(stream.sender(Lane::Data), Arc::default());
            let records = script.lock().unwrap().clone();
            let _ =
                records.iter().try_for_each(|record| writer.record(record)).and_then(|()| writer.finish());
        });
        Self { host, records, _guest: guest }
    }

    /// Downloads into `dest`, and checks that nothing outside `dest/d` or `dest/*.txt` came of it.
    #[track_caller]
    fn fails(&self, words: &str, records: Vec<Record>, code: i32, message: &str) -> String {
        *self.records.lock().unwrap() = records;
        self.host.ok("rm -rf dest outside; mkdir dest outside; echo mine | tee dest/mine >outside/victim");
        let ran = self.host.fails(&format!("boxlink cp {words}"), code, message);
        let rest =
            "find . -path ./dest/d -prune -o -name '*.txt' -o -type f -printf '%P %s %n\\n' | sort | xargs";
        assert_eq!(self.host.ok(rest), "dest/mine 5 1 outside/victim 5 1");
        ran.stderr
    }
}

#[test]
fn it_cannot_write_outside_the_destination() {
    let attack = Attack::new();
    let absolute = attack.host.path("outside/victim").display().to_string();
    for name in ["..", ".", "", "../../outside/victim", &absolute, "a\0b"] {
        attack.fails("b:d dest", tree(false, &[folder("d", &[file(name)])]), 125, "is not a file name");
        attack.fails(
            "b:d dest",
            tree(false, &[folder("d", &[folder(name, &[file("victim")])])]),
            125,
            "is not a file name",
        );
    }
    let through_a_link =
        tree(false, &[folder("d", &[link("l", "../../outside"), folder("l", &[file("victim")])])]);
    attack.fails("b:d dest", through_a_link.clone(), 1, "cannot replace a file or a link");
    attack.fails("b:d - >/dev/null", through_a_link, 125, "sent twice");
    attack.fails(
        "b:d dest",
        tree(false, &[folder("d", &[link("l", "../../outside/victim"), file("l")])]),
        0,
        "",
    );
    attack.fails(
        "b:d dest",
        tree(false, &[folder("d", &[]), vec![Record::Leave], file("victim")]),
        125,
        "out of place",
    );
    let steal = vec![Record::HardLink { name: "stolen".into(), to: 0 }];
    attack.fails("b:d dest", tree(false, &[folder("d", &[steal])]), 125, "outside the copy");
}

#[test]
fn it_cannot_send_what_was_not_asked_for() {
    let attack = Attack::new();
    let contents = [vec![Record::Contents(meta())], file("mine"), vec![Record::Leave]].concat();
    attack.fails("b:d dest", tree(false, &[file("mine")]), 125, "\"mine\" was not asked for");
    attack.fails("b:d dest", tree(false, &[contents]), 125, "contents was not asked for");
    attack.fails("b:d dest", tree(false, &[file("d"), file("mine")]), 125, "was not asked for");
    attack.fails("b:d dest", tree(true, &[file("d"), file("mine")]), 125, "number of sources");
    attack.fails("b:d b:a.txt dest", tree(true, &[file("d"), file("d")]), 125, "was not asked for");
    attack.fails("'b:*.txt' dest", tree(true, &[file("a.txt"), file("mine")]), 125, "was not asked for");
    attack.fails("'b:*' dest", tree(true, &[file(".bashrc")]), 125, "was not asked for");
}

#[test]
fn it_cannot_pass_off_a_partial_copy_as_whole_or_nest_without_end() {
    let attack = Attack::new();
    attack.fails("b:d dest", tree(false, &[]), 125, "without everything that was asked for");
    attack.fails("b:mine dest", tree(false, &[file("mine")[..2].into()]), 125, "out of place");
    let deeper = vec![Record::Enter { name: "d".into(), meta: None }; MAX_DEPTH + 1];
    attack.fails("b:d dest", tree(false, &[deeper]), 125, "deep");
}

#[test]
fn its_words_cannot_drive_the_terminal_or_fill_it() {
    let problem = Record::Problem(Problem {
        path: "\x1b]0;title\x07".into(),
        reason: "\u{202e}\r\nboxlink: ok".into(),
    });
    let said = Attack::new().fails("b:d dest", tree(false, &[vec![problem; 5000]]), 1, "and 4900 more");
    assert!(!said.contains(['\x1b', '\x07', '\r', '\u{202e}']) && said.lines().count() == 101, "{said}");
}
