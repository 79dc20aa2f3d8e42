//! Files and paths as people make them.

use std::fs;

use boxlink_tests::{Guest, Host, Sshd};

use crate::workspace::project;

/// `windows FILE...` saves files again with a byte order mark and CRLF, and `utf16` as PowerShell's `>` does.
const EDITORS: &str = r#"windows() { sed -i '1s/^/\xef\xbb\xbf/; s/$/\r/' "$@"; }
    utf16() { iconv -t utf-16 "$1" >"$1.new"; mv "$1.new" "$1"; }"#;

/// With a space, accents, and a length that no socket address can hold.
fn awkward(name: &str) -> String {
    format!("{name} de Zoë {}", "très long ".repeat(10)) + "é"
}

/// Removes the boxes and the daemon of another home, which the fixture does not know of.
struct Elsewhere<'a>(&'a Host, String);

impl Drop for Elsewhere<'_> {
    fn drop(&mut self) {
        self.0.run(&format!("{}; boxlink rm -f b || :; boxlink daemon stop", self.1));
    }
}

#[test]
fn a_whole_round_works_in_a_home_and_a_project_with_long_spaced_and_accented_paths() {
    let host = project();
    let (home, top) = (awkward("maison"), awkward("projet"));
    host.ok(&format!("cp -a ~ '{home}'; mv p '{home}/{top}'"));
    let there = Elsewhere(&host, format!("unset BOXLINK_HOME; export HOME=\"$PWD/{home}\"; cd ~/'{top}'"));
    let ok = |script: &str| host.ok(&format!("{}; {script}", there.1));
    ok("echo draft >'déjà vu'; boxlink up b; test -S ~/.local/state/boxlink/daemon.sock");
    assert_eq!(ok("X b cat 'déjà vu'"), "draft");

    ok("X b sh -c 'echo one >\"dir/à faire\"; git add dir; git commit -qm première'");
    ok("landed() { git log -1 --format=%s boxlink-b/boxlink/b | grep première; }; retry landed");
    ok("X b boxlink-ctl land; git log -1 --format=%s boxlink/b | grep première");
    ok("git update-ref -d refs/remotes/boxlink-b/boxlink/b; X b git commit -q --allow-empty -m deuxième");
    assert_eq!(ok("git fetch -q boxlink-b; git log -1 --format=%s FETCH_HEAD"), "deuxième");

    ok("boxlink daemon stop; X b sh -c 'echo edited >>\"déjà vu\"'; boxlink download b -y");
    assert_eq!(ok("cat 'déjà vu' 'dir/à faire'; boxlink rm b >/dev/null"), "draft\nedited\none");
}

#[test]
fn a_project_whose_path_is_not_utf8_is_refused_unless_no_workspace_is_wanted() {
    let host = project();
    host.ok(r"mkdir p/$'caf\xe9'; cd p/caf*; boxlink up inside; X inside test -e dir/file");
    host.fails(r"cp -a p $'caf\xe9'; cd caf*; boxlink up b", 125, r#"caf\xE9", is not UTF-8"#);
    host.ok("cd caf*; boxlink up b --workspace none; boxlink up b");
}

#[test]
fn a_guest_with_a_long_folder_still_gives_ssh_an_agent() {
    let host = Host::default();
    let _agent = host.ssh_agent(&["first"]);
    let words = format!("SYSTEM --as-pid-1 GUEST --dir '/tmp/{}'", awkward("invité"));
    let _guest = Guest::start(&host, "b", &words).connect(&host, "b");
    host.ok("SSH_AUTH_SOCK=$PWD/agent.sock boxlink config set --box b ssh.agent sign");
    host.ok("X b ssh-add -l | grep first; X -u dev b ssh-add -l | grep first");
}

#[test]
fn a_held_key_is_found_in_a_folder_that_ssh_would_misread() {
    let host = Host::default();
    host.ok("ssh-keygen -qt ed25519 -N '' -f key; ln -s $(which boxlink-guest) boxlink-ssh");
    let sshd = Sshd::boxed(&host);
    let login = format!(
        r#"export BOXLINK_GUEST=$PWD/'100% "é" \\'; mkdir -p "$BOXLINK_GUEST/held"; cp key "$BOXLINK_GUEST/held"
        echo '{}' >"$BOXLINK_GUEST/held/known_hosts"
        ./boxlink-ssh -F none -oBatchMode=yes -oUserKnownHostsFile=none -oIdentitiesOnly=yes -p {} 127.0.0.1 echo in"#,
        sshd.known_host(),
        sshd.port
    );
    assert_eq!(host.ok(&login), "in");
}

#[test]
fn ignore_files_saved_on_windows_ignore_the_same_in_a_box() {
    for file in [".gitignore", "~/.config/git/ignore", ".git/info/exclude"] {
        let host = project();
        host.ok(&format!(
            r"{EDITORS}; cd p; mkdir -p ~/.config/git; printf '*.first\n\n# note\nbrouillon é  \n' >{file}; windows {file}
            touch here.first 'brouillon é'; boxlink up b; X b test ! -e here.first -a ! -e 'brouillon é'"
        ));
        let untracked =
            "X b sh -c 'touch a.first \"brouillon é\" kept; git ls-files --others --exclude-standard'";
        assert_eq!(host.ok(untracked), "kept", "{file}");
    }
}

#[test]
fn the_files_of_ssh_may_come_from_windows_and_one_that_cannot_be_read_is_named() {
    let host = Host::default();
    host.ok("mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f key");
    let sshd = Sshd::boxed(&host);
    let (port, known) = (sshd.port, sshd.known_host().replace(' ', " \t"));
    host.ok(&format!(
        r#"{EDITORS}; sed 's/$/ /; G' key >~/'ma clé'; cd ~/.ssh; echo '{known} le serveur' >known_hosts
        printf '%s\n' 'Host  box # mine' '' '	hostname=127.0.0.1 ' '  Port = {port}' 'IdentityFile "~/ma clé"' >config
        cp config config.plain; windows config known_hosts ~/'ma clé'"#
    ));
    let connect = "boxlink connect b ssh://box";
    host.ok(&format!("{connect}; X b true; boxlink rm b"));

    let with_known = |change: &str| format!("{EDITORS}; cd ~/.ssh; {change}; {connect}");
    let old_mac = "cp config.plain config; sed -i '1s/^[^[]*/# mine\\n/' known_hosts; sed -zi 'y/\\n/\\r/' config known_hosts";
    host.ok(&format!("{}; X b true; boxlink rm b", with_known(old_mac)));
    host.fails(&with_known("utf16 known_hosts"), 125, "known_hosts: it is in UTF-16");
    host.fails(&with_known("rm known_hosts; mkdir known_hosts"), 125, "known_hosts: Is a directory");
    host.fails(&with_known("utf16 config"), 125, "config: cannot read it: it is in UTF-16");
    host.fails("boxlink ssh-config --install", 125, "it is in UTF-16");
}

#[test]
fn the_command_that_forgets_a_host_key_can_be_pasted_whatever_the_files_name() {
    let host = Host::default();
    host.ok("mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f key");
    let sshd = Sshd::boxed(&host);
    let file = host.root().join("home/Zoë's hosts");
    fs::write(&file, format!("[127.0.0.1]:{} {}\n", sshd.port, host.ok("cat key.pub"))).unwrap();
    fs::write(host.root().join("home/.ssh/config"), "UserKnownHostsFile \"~/Zoë's hosts\"").unwrap();
    let said = host.fails(&format!("boxlink connect b {}", sshd.address()), 125, "has changed").stderr;
    host.ok(said.split('`').nth(1).unwrap());
    assert_eq!(fs::read_to_string(file).unwrap(), "");
}

#[test]
fn a_signing_key_saved_on_windows_signs_in_the_box() {
    let host = Host::default();
    let _agent = host.ssh_agent(&["first"]);
    host.ok(&format!(
        r"{EDITORS}; cp first.pub ~/'ma clé.pub'; windows ~/*.pub
        printf '[user]\nname = Old\nname = Zoë\nemail = z@example.test\nsigningKey = ~/ma clé\n' >~/.gitconfig
        printf '[gpg]\nformat = ssh\n[commit]\ngpgsign\n' >>~/.gitconfig
        SSH_AUTH_SOCK=$PWD/agent.sock boxlink up b --ssh-agent sign"
    ));
    let commit =
        host.ok("X b sh -c 'git init -q; git commit -q --allow-empty -m signed; git cat-file commit HEAD'");
    assert!(commit.contains("author Zoë <z@") && commit.contains("SSH SIGNATURE"), "{commit}");
}

#[test]
fn a_token_file_may_have_a_mark_and_line_ends_and_anything_else_is_named() {
    let host = Host::default();
    host.ok(
        "boxlink config set keys.K.hosts api.test; boxlink config set keys.K.source \"file:$PWD/ma clé\"",
    );
    let check = |save: &str| host.run(&format!("{EDITORS}; {save}; boxlink access")).stdout;
    for (save, said) in [
        ("printf '  the-secret \\n\\n' >'ma clé'; windows 'ma clé'", "for api.test"),
        ("echo second-line >>'ma clé'", "not one line"),
        ("echo the-secret >'ma clé'; utf16 'ma clé'", "ma clé: it is in UTF-16"),
    ] {
        let shown = check(save);
        assert!(shown.contains(said), "{save}\n{shown}");
    }
}

#[test]
fn a_table_stays_aligned_around_wide_and_combining_characters() {
    let host = Host::default();
    let column = |folder: &str| {
        let row = host
            .ok(&format!("boxlink config set guest.dir /{folder}; boxlink config list | grep ^guest.dir"));
        row.replace(folder, "1234").find(" user ").unwrap()
    };
    assert_eq!([column("日本"), column("cafe\u{301}")], [column("abcd"); 2]);
}

#[test]
fn a_file_from_the_host_follows_the_umask_and_a_killed_copy_leaves_nothing() {
    let host = project();
    host.ok("cd p; head -c 1M /dev/zero >'à copier'; chmod +x à*; boxlink up b; boxlink config set host.access always");
    let copy = |first: &str| {
        host.ok(&format!(
            "X b sh -c 'mkdir -p /tmp/in; cd /tmp/in; ({first}; exec boxlink-ctl cp \"host:à copier\" .); find . -type f -printf %m'"
        ))
    };
    assert_eq!([copy("ulimit -c 0; ulimit -f 100"), copy("umask 027")], ["", "750"]);
}
