//! The settings file and `boxlink config`.

use boxlink_tests::Host;

#[test]
fn a_box_overrides_the_user_who_overrides_the_default_and_rm_takes_the_override() {
    let host = Host::with_box();
    let both = "boxlink config get link.keepalive; boxlink config get --box b link.keepalive";
    assert_eq!(host.ok(both), "5s\n5s");
    assert_eq!(
        host.ok(&format!(
            "boxlink config set link.keepalive 7s; boxlink config --box b set link.keepalive 9s; {both}"
        )),
        "7s\n9s"
    );
    assert_eq!(host.ok(&format!("boxlink rm b; boxlink up b; {both}")), "7s\n7s");
    assert_eq!(host.ok(&format!("boxlink config unset link.keepalive; {both}")), "5s\n5s");
    for list in ["a.test b.test:2", "a.test,b.test:2", r#"'["a.test", "b.test:2"]'"#] {
        assert_eq!(
            host.ok(&format!("boxlink config set ssh.hosts {list}; boxlink config get ssh.hosts")),
            "a.test\nb.test:2"
        );
    }
}

#[test]
fn mistakes_are_named_and_change_nothing() {
    let host = Host::default();
    host.fails("boxlink config set ssh.agnet on", 2, "did you mean ssh.agent?");
    host.fails("boxlink config get githb.access", 2, "did you mean github.access?");
    host.fails("boxlink config unset link.timeout", 2, "did you mean");
    host.fails("boxlink config set ssh.agent maybe", 2, "expected one of off, sign, on");
    host.fails("boxlink config set ssh.hosts '*.test'", 2, "no wildcards");
    for rule in ["*.", "*.:443"] {
        host.fails(&format!("boxlink config set net.allow '{rule}'"), 2, "*.DOMAIN");
    }
    host.fails("boxlink config set tools.gh.sha256 abc", 2, "64 hexadecimal");
    host.fails("boxlink config set link.resume_timeout 1e30", 2, "ten years");
    host.fails("boxlink config set --box nobody ssh.agent on", 125, "no box named");
    host.ok("test ! -e ../boxlink/config.toml");
}

#[test]
fn a_value_stays_text_and_the_users_comments_and_layout_stay() {
    let host = Host::with_box();
    let file = "# mine\n[link]\n# why\nkeepalive = \"5s\" # so\n\n[box]\nb = { link = { keepalive = 3 } }\n";
    std::fs::write(host.root().join("boxlink/config.toml"), file).unwrap();
    host.ok("boxlink config set link.keepalive 6s; boxlink config set --box b link.keepalive 4; boxlink config set --box b ssh.agent off");
    let edited = host.ok("cat ../boxlink/config.toml");
    assert!(
        edited.starts_with(
            "format = 1\n\n# mine\n[link]\n# why\nkeepalive = \"6s\" # so\n\n[box]\nb = { link = { keepalive = \"4\" }"
        ),
        "{edited}"
    );
    let injected = r#"value=$'/a"\n[ssh]\nagent = "on"'; boxlink config set guest.dir "$value"; boxlink config get ssh.agent"#;
    assert_eq!(host.ok(injected), "off");
}

#[test]
fn a_file_saved_on_windows_or_typed_loosely_means_the_same() {
    let host = Host::default();
    let file =
        "\u{feff}# note\r\nformat = '1'\r\n[SSH]\r\n  Agent\t=  \" Sign \"\r\nhosts = 'A.test, b.test'\r\n";
    std::fs::write(host.root().join("boxlink/config.toml"), file).unwrap();
    assert_eq!(host.json("boxlink up b --json")["ssh_agent"], "sign");
    assert_eq!(
        host.ok(
            "boxlink config set ssh.agent off; boxlink config get ssh.agent; boxlink config get ssh.hosts"
        ),
        "off\nA.test\nb.test"
    );
}

#[test]
fn a_broken_file_is_named_kept_and_does_not_cut_running_boxes_off() {
    let host = Host::with_box();
    host.ok("printf 'ssh.agent = \"off\"\\nnot toml\\n' >../boxlink/config.toml");
    host.fails("boxlink up c", 125, "config.toml: line 2");
    host.fails("boxlink config set ssh.agent on", 125, "config.toml: line 2");
    host.ok(
        "X b true; grep 'not toml' ../boxlink/config.toml; echo 'ssh.agnet = \"on\"' >../boxlink/config.toml",
    );
    host.fails("boxlink config list", 125, "did you mean ssh.agent?");
    host.ok("boxlink config unset ssh.agnet; boxlink config list");
}

#[test]
fn every_edit_keeps_the_comments_and_the_line_ends() {
    let host = Host::with_box();
    let path = host.root().join("boxlink/config.toml");
    let holds = |text: &str| assert_eq!(std::fs::read_to_string(&path).unwrap(), text.replace('\n', "\r\n"));
    let file = r#"# header

# above
ssh.agent = "off" # beside

[box.b.net]
allow = [
  # first
  "a.test", # for a
  "b.test", # for b
]
"#;
    std::fs::write(&path, file.replace('\n', "\r\n")).unwrap();
    host.ok("boxlink up b --allow c.test");
    let file = file.replace("# above", "format = 1\n\n# above").replace("for b\n", "for b\n  \"c.test\",\n");
    holds(&file);
    host.ok("boxlink config set --box b net.allow c.test a.test; boxlink config unset ssh.agent");
    holds(
        "# header\n\nformat = 1\n\n# above\n# beside\n\n[box.b.net]\n\
         allow = [\n  \"c.test\",\n  # first\n  \"a.test\", # for a\n  # for b\n]\n",
    );
    host.ok("boxlink rm b");
    holds("# header\n\nformat = 1\n\n# above\n# beside\n\n[box.b.net]\n# first\n# for a\n# for b\n");
}

#[test]
fn a_file_of_a_later_format_or_another_encoding_is_named_and_left_alone() {
    let host = Host::default();
    for (file, why) in [
        (r"new.key = 1\nformat = 2\n", "reads only format 1"),
        (r"format = 1\n# caf\xe9\n", "line 2 is not UTF-8"),
        (r"\xff\xfe#\0\n\0", "in UTF-16"),
    ] {
        host.ok(&format!("printf '{file}' | tee before >../boxlink/config.toml"));
        for command in ["set ssh.agent on", "unset format", "list"] {
            host.fails(&format!("boxlink config {command}"), 125, why);
        }
        host.ok("cmp before ../boxlink/config.toml");
    }
}

#[test]
fn a_path_in_an_array_may_hold_a_comma() {
    let host = Host::default();
    let set = r#"boxlink config set ssh.known_hosts '["/Doe, Jo/hosts", "/a, /b"]'"#;
    assert_eq!(host.ok(&format!("{set}; boxlink config get ssh.known_hosts")), "/Doe, Jo/hosts\n/a\n/b");
}
