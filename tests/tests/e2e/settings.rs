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
            "# mine\n[link]\n# why\nkeepalive = \"6s\" # so\n\n[box]\nb = { link = { keepalive = \"4\" }"
        ),
        "{edited}"
    );
    let injected = r#"value=$'/a"\n[ssh]\nagent = "on"'; boxlink config set guest.dir "$value"; boxlink config get ssh.agent"#;
    assert_eq!(host.ok(injected), "off");
}

#[test]
fn a_file_saved_on_windows_or_typed_loosely_means_the_same() {
    let host = Host::default();
    let file = "\u{feff}# note\r\n[SSH]\r\n  Agent\t=  \" Sign \"\r\nhosts = 'A.test, b.test'\r\n";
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
