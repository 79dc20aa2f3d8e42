//! `cp`, in both directions.

use boxlink_tests::{Guest, Host};

/// Prints everything about a tree that a copy keeps, with hard links shown by their count.
const DESCRIBE: &str = r"describe() { (cd $1; find . -printf '%P|%y|%m|%T@|%l|' \( -type d -printf '\n' -o -printf '%n|%s\n' \) | sort; find . -type f -exec cksum {} + | sort); };";

const AWKWARD_TREE: &str = r#"mkdir -p t/{empty,sub/deep,sticky,read-only}; cd t
    seq 200000 >sub/deep/large; : >nothing; echo x >read-only/file; echo run >script; ln script sub/twin; ln script sub/deep/triplet
    ln -s nowhere dangling; ln -s /etc/passwd absolute; ln -s ../../.. sub/up; ln -s 'a//b/./' untidy; ln -s $(printf 'long/%.0s' $(seq 99)). far
    for name in a:b 't[0]' -rf ' ' $'new\nline' $'\xff\xfe' 'back\slash' $(printf x%.0s $(seq 255)); do echo "$name" >"./$name"; done
    truncate -s 3M holes; echo middle >>holes; truncate -s 7M holes
    chmod 751 script; chmod 400 nothing; chmod 1777 sticky; chmod 555 read-only
    touch -hd '2001-02-03 04:05:06.123456789' script dangling sub; touch -d '1960-01-01 00:00:00.5' nothing; cd ..;"#;

/// A copy in one direction, written as scripts that set up and inspect each side.
struct Direction<'a> {
    host: &'a Host,
    upload: bool,
}

impl Direction<'_> {
    fn both(host: &Host) -> [Direction<'_>; 2] {
        [true, false].map(|upload| Direction { host, upload })
    }

    fn on(&self, in_box: bool, script: &str) -> String {
        std::fs::write(self.host.root().join("script"), script).unwrap();
        self.host.ok(if in_box { "X -i b bash -e <../script" } else { "bash -e ../script" })
    }

    fn at_source(&self, script: &str) -> String {
        self.on(!self.upload, script)
    }

    fn at_destination(&self, script: &str) -> String {
        self.on(self.upload, script)
    }

    fn reset(&self) {
        for in_box in [true, false] {
            self.on(in_box, "chmod -R u+rwx .; find . -mindepth 1 -delete");
        }
    }

    fn command(&self, words: &str) -> String {
        let words: Vec<_> = words.split(' ').collect();
        let in_box = |index: usize| (index + 1 == words.len()) == self.upload;
        let marked =
            words.iter().enumerate().map(|(index, word)| match word.starts_with('-') || !in_box(index) {
                true => (*word).to_owned(),
                false => format!("b:{word}"),
            });
        format!("boxlink cp {}", marked.collect::<Vec<_>>().join(" "))
    }
}

#[test]
fn sources_land_where_docker_cp_puts_them() {
    let cases = [
        ("f new", Ok("new=f")),
        ("f file", Ok("file=f")),
        ("f folder", Ok("folder/f=f")),
        ("f to-folder", Ok("folder/f=f")),
        ("f to-file", Ok("to-file=f")),
        ("f new/", Err("no such folder")),
        ("f file/", Err("no such folder")),
        ("f no/parent", Err("No such file")),
        ("d new", Ok("new/in=in")),
        ("d new/", Ok("new/in=in")),
        ("d file", Err("cannot replace")),
        ("d folder", Ok("folder/d/in=in")),
        ("d/ folder", Ok("folder/d/in=in")),
        ("d/. folder", Ok("folder/in=in")),
        ("d/. new", Ok("new/in=in")),
        ("f d folder", Ok("folder/d/in=in folder/f=f")),
        ("f d/. new/", Ok("new/f=f new/in=in")),
        ("f d new", Err("end it with /")),
        ("f d file", Err("need a folder")),
        ("-L link new", Ok("new/in=in")),
        ("link new", Ok("")),
        ("missing folder", Err("missing: No such file")),
    ];
    let host = Host::with_box();
    for direction in Direction::both(&host) {
        for (words, expected) in cases {
            direction.reset();
            direction.at_source("echo f >f; mkdir d; echo in >d/in; ln -s d link");
            direction
                .at_destination("echo old >file; mkdir folder; ln -s folder to-folder; ln -s file to-file");
            match expected {
                Ok(_) => drop(host.ok(&direction.command(words))),
                Err(message) => drop(host.fails(&direction.command(words), 1, message)),
            }
            let found = direction.at_destination("grep -r . | grep -vx file:old | tr : = | sort | xargs");
            assert_eq!(found, expected.unwrap_or_default(), "{}", direction.command(words));
        }
    }
}

#[test]
fn every_kind_of_file_and_name_is_kept_as_root_or_not_and_again_over_the_first_copy() {
    for host in [Host::with_box(), Host::unprivileged_with_box()] {
        for direction in Direction::both(&host) {
            direction.reset();
            let original = direction.at_source(&format!("{DESCRIBE} {AWKWARD_TREE} describe t"));
            for _ in 0..2 {
                host.ok(&direction.command("t ."));
                assert_eq!(direction.at_destination(&format!("{DESCRIBE} describe t")), original);
            }
        }
    }
}

#[test]
fn tar_streams_go_in_and_out() {
    let host = Host::with_box();
    let original = host.ok(&format!("{DESCRIBE} {AWKWARD_TREE} describe t"));
    host.ok("tar --format=posix -cf - t | boxlink cp - b:; mkdir out; boxlink cp b:t - | tar xpf - -C out");
    assert_eq!(host.ok(&format!("{DESCRIBE} describe out/t")), original);
    assert_eq!(host.ok("tar cSf - t/sub/deep/large t/holes | boxlink cp - b:new/; boxlink cp b:new/. - | tar tf - | sort | xargs"), "t/ t/holes t/sub/ t/sub/deep/ t/sub/deep/large");

    host.fails("tar cf - t/sub/deep/large | head -c 99999 | boxlink cp - b:cut/", 1, "ends in the middle");
    host.fails("tar cPf - ../work/t/script | boxlink cp - b:cut/", 1, "would leave the destination");
    host.fails("seq 1000 | boxlink cp - b:cut/", 1, "cannot read the tar stream");
    host.fails("boxlink cp - b:cut/ </dev/null", 1, "it is empty");
    assert_eq!(host.ok("X b find cut -type f"), "");
    host.fails("boxlink cp b:t - >/dev/full", 1, "No space left");
}

#[test]
fn box_paths_start_at_the_working_folder_and_patterns_expand_there() {
    let host = Host::with_box();
    host.ok(
        "X b sh -c 'mkdir -p x/y z; touch a.txt b.txt .hidden.txt t0 \"t[0]\" t1 x/y/c.txt x/same z/same'",
    );
    assert_eq!(host.ok("boxlink cp b:a.txt; ls"), "a.txt");
    assert_eq!(host.ok("boxlink cp 'b:*.txt' 'b:*/?/*.txt' all/; ls -A all | xargs"), "a.txt b.txt c.txt");
    assert_eq!(host.ok("mkdir one; boxlink cp 'b:t[0]' 'b:t[1-9]' one; ls one | xargs"), "t1 t[0]");
    host.ok("X b sh -c 'mkdir -p app/i; touch app/i/page.tsx app/d.tsx'");
    for path in ["app/[id]/page.tsx", "app/[user-id]/*.tsx", "app/[id].tsx"] {
        host.fails(&format!("boxlink cp 'b:{path}' ."), 1, "No such file");
    }
    host.fails("boxlink cp 'b:*.none' .", 1, "*.none: No such file");
    host.fails("boxlink cp 'b:*/same' one", 1, "another source has the same name");
    assert_eq!(
        host.ok("echo x >a:b; echo y >./-rf; boxlink cp ./a:b ./-rf b:z; X b cat z/a:b z/-rf"),
        "x\ny"
    );
    for words in ["a.txt all", "b:a.txt b:z", "b:a.txt a.txt all", "- a.txt b:"] {
        host.fails(&format!("boxlink cp {words}"), 2, "");
    }
    host.fails("boxlink cp a.txt nobody:", 125, "no box named");
}

#[test]
fn links_at_the_destination_are_never_written_through_and_devices_never_replaced() {
    let host = Host::with_box();
    for direction in Direction::both(&host) {
        direction.reset();
        direction.at_source("mkdir -p d/folder; echo new | tee d/file d/fifo d/other >d/folder/file");
        direction.at_destination("mkdir d outside; echo old >outside/file; ln -s ../outside/file d/file; ln -s ../outside d/folder; mkfifo d/fifo");
        let ran =
            host.fails(&direction.command("d ."), 1, "d/folder: a folder cannot replace a file or a link");
        assert!(ran.stderr.contains("d/fifo: a file cannot replace a device, fifo or socket"));
        assert_eq!(
            direction.at_destination("cat outside/* d/file d/other; test -p d/fifo; ls -A d | xargs"),
            "old\nnew\nnew\nfifo file folder other"
        );
    }
}

#[test]
fn a_huge_hole_stays_a_hole() {
    let host = Host::with_box();
    host.ok("truncate -s 9G sparse; printf x >>sparse; boxlink cp sparse b:; boxlink cp b:sparse back");
    assert_eq!(
        host.ok("stat -c %s back; tail -c 2 back | od -An -c; [ $(stat -c %b back) -lt 999 ]"),
        "9663676417\n  \\0   x"
    );
}

#[test]
fn a_tree_deeper_than_any_path_is_copied() {
    let host = Host::with_box();
    host.ok(
        "(for i in $(seq 600); do mkdir twelve-chars; cd twelve-chars; done; echo deep >file; ln file twin)",
    );
    assert_eq!(host.ok("boxlink cp twelve-chars b:; boxlink cp b:twelve-chars back; find back -name twin -links 2 -execdir cat {} +"), "deep");
}

#[test]
fn files_that_lie_about_their_size_arrive_as_they_read() {
    let host = Host::with_box();
    host.ok("boxlink cp b:/proc/filesystems .; cmp filesystems <(cat /proc/filesystems); boxlink cp b:/proc/filesystems - | tar xOf - | cmp - filesystems");
    host.ok("boxlink cp /sys/class/net/lo/mtu b:; X b cat mtu | cmp - <(cat /sys/class/net/lo/mtu)");
}

#[test]
fn owners_are_the_receivers_unless_kept_and_setuid_from_a_box_is_dropped() {
    let host = Host::default();
    let _guest = Guest::adopted(&host, "b");
    host.ok("mkdir d; touch d/f; ln -s f d/l; chown -hR 123:456 d; chmod 6755 d/f; boxlink cp d b:plain; boxlink cp -a d b:kept");
    assert_eq!(
        host.ok("X b stat -c %u:%g plain plain/f plain/l kept kept/f kept/l | xargs"),
        "0:0 0:0 0:0 123:456 123:456 123:456"
    );
    assert_eq!(
        host.ok("X b stat -c %a kept/f; boxlink cp -a b:kept back; stat -c '%a %u' back/f"),
        "6755\n755 123"
    );
    assert!(host.ok("boxlink cp b:kept/f - | tar tvf -").starts_with("-rwxr-xr-x"));
    Host::with_box().fails("touch f; chown 123 f; boxlink cp -a f b:", 1, "could not keep its owner");
}

#[test]
fn a_full_disk_keeps_the_old_file_and_leaves_nothing_else() {
    let host = Host::default();
    let _guest =
        Guest::start(&host, "b", "SYSTEM --size 1000000 --tmpfs /small --as-pid-1 GUEST").connect(&host, "b");
    host.ok("head -c 30000000 /dev/zero >file; boxlink cp file b:; X b sh -c 'echo old >/small/file'");
    host.fails("boxlink cp file b:/small", 1, "/small/file: No space left");
    assert_eq!(host.ok("X b sh -c 'ls -A /small; cat /small/file'"), "file\nold");

    let on_the_host = "boxlink daemon stop; mkdir small; unshare -m sh -c 'mount -t tmpfs -o size=1M none small; echo old >small/file
        boxlink cp b:file small; status=$?; boxlink daemon stop; ls -A small; cat small/file; exit $status'";
    assert_eq!(host.fails(on_the_host, 1, "small/file: No space left").stdout, "file\nold");
}

#[test]
fn killing_either_end_part_way_keeps_the_old_file_and_leaves_nothing_else() {
    let host = Host::with_box();
    host.ok("head -c 9000000 /dev/zero >file; tar cf tar file; X b sh -c 'echo old >file'; mkfifo in");
    let server = host.local_server("b");
    for victim in ["$!", "$(cat ../boxlink/state/daemon.lock)", &server] {
        let writing = format!("ls -l /proc/{server}/fd | grep deleted");
        host.ok(&format!(
            "writing() {{ {writing}; }}; boxlink cp - b: <in 2>/dev/null & exec 3>in; head -c 5000000 tar >&3; retry writing
             kill -9 {victim}; wait $! && exit 1; retry X b true"
        ));
        host.until(&format!("! {writing}"));
        assert_eq!(host.ok("X b sh -c 'ls -A; cat file'"), "file\nold");
    }
}

#[test]
fn a_file_that_grows_shrinks_or_vanishes_is_named_and_the_rest_is_copied() {
    let host = Host::with_box();
    for change in ["echo more >>$1", "truncate -s 1000 $1"] {
        // The reader holds the copy up while the first file is being read.
        let script = format!(
            "rm -rf out; mkdir out; X b sh -c 'rm -f *; head -c 30000000 /dev/zero >a; head -c 30000000 /dev/zero >b; touch c d'
             {{ boxlink cp b:a b:b b:c b:d - || echo $? >status; }} | {{ dd bs=512 count=1 iflag=fullblock status=none; retry X b sh -c 'sleep 0.3'
                X b sh -c '{change}; rm c' - b; cat; }} | tar xf - -C out; cat status; ls out | xargs"
        );
        let ran = host.fails(&script, 0, "b: it changed while it was being read");
        assert!(ran.stdout == "1\na d" && ran.stderr.contains("c: No such file"), "{ran:?}");
    }
}

#[test]
fn sockets_fifos_and_unreadable_files_are_named_and_the_rest_is_copied() {
    let host = Host::unprivileged_with_box();
    for direction in Direction::both(&host) {
        direction.reset();
        direction.at_source(
            "mkdir -p d/closed; echo ok >d/good; touch d/secret; chmod 0 d/secret d/closed; mkfifo d/fifo
             python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind(\"d/socket\")'",
        );
        let report = host.json(&direction.command("--json d copy"));
        let mut named: Vec<_> = report["problems"]
            .as_array()
            .unwrap()
            .iter()
            .map(|problem| problem["path"].as_str().unwrap())
            .collect();
        named.sort_unstable();
        assert_eq!(named, ["d/closed", "d/fifo", "d/secret", "d/socket"]);
        host.fails(&direction.command("d/fifo copy"), 1, "a fifo cannot be copied");
        assert_eq!(direction.at_destination("ls -A copy"), "good");
    }
}
