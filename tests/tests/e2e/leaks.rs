//! What a box must not get from its mounts, its workspace, the terminal or a container engine.

use boxlink_tests::{Host, Podman, Terminal};

#[test]
fn credentials_and_sockets_inside_a_mount_are_hidden_and_a_mount_of_nothing_else_is_refused() {
    let host = Host::default();
    host.ok("mkdir -p ~/.cargo/registry ~/.ssh ~/.aws ~/.m2 tools/a/b/c; echo SECRET | tee ~/.cargo/credentials.toml ~/.ssh/id_x >~/.aws/credentials
        echo '<password>SECRET</password>' >~/.m2/settings.xml; cp ~/.m2/settings{,-work}.xml; echo kept | tee ~/.cargo/config.toml >~/.ssh/known_hosts; echo 'token = \"SECRET\"' >>~/.cargo/config.toml");
    let _server = host.start("exec socat UNIX-LISTEN:$PWD/tools/a/b/c/engine.sock,fork SYSTEM:'echo SECRET'");
    host.until("test -S tools/a/b/c/engine.sock");
    host.ok("boxlink up b --mount ~/.cargo --mount ~/.m2 --mount tools --mount ~/.ssh/known_hosts");
    let seen = host.ok("X b sh -c \"cat $HOME/.cargo/*.toml $HOME/.m2/* $HOME/.ssh/*; socat -u UNIX:$PWD/tools/a/b/c/engine.sock - || :\"");
    assert_eq!(seen, "kept\n\n<settings/>\nkept");
    for path in ["~/.ssh", "~/.ssh/id_x", "~/.aws", "~/.cargo/credentials.toml"] {
        host.fails(&format!("boxlink up c --mount {path}"), 125, "holds credentials");
    }
    host.fails("boxlink up c --mount /run", 125, "sockets");
    assert_eq!(
        host.ok(
            "boxlink run --mount tools/a/b/c/engine.sock -- socat -u UNIX:$PWD/tools/a/b/c/engine.sock -"
        ),
        "SECRET"
    );
}

#[test]
fn an_untracked_file_that_holds_a_token_is_left_out_whatever_its_name() {
    let host = Host::default();
    let token = ["ghp", "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"].join("_");
    let made = host.run(&format!(
        r#"git init -q p; cd p; echo '{{"env": {{"X": "{token}"}}}}' >.mcp.json; echo 'export API_KEY=9f8a7b6c5d4e3f2a1b0c9d8e' >env.sh
        echo 'token = read_token_from_the_environment()' >notes.py; boxlink up b"#
    ));
    assert!(
        ["left out .mcp.json", "left out env.sh"].iter().all(|said| made.stderr.contains(said)),
        "{made:#?}"
    );
    assert_eq!(host.ok("cd p; boxlink upload b -y >/dev/null; X b ls -A"), ".git\nnotes.py");
}

#[test]
fn a_box_never_reads_the_clipboard_and_sets_it_only_while_the_user_types() {
    let host = Host::with_box();
    let print = r#"printf '\033]52;c;?\a\033]52;c;WFla\a\033[1mbold\n'"#;
    let id = host.ok(&format!("X -d b {print}"));
    let shown = |command: &str| {
        Terminal::start(&host, &format!("script -qec \"{command}\" shown </dev/tty; echo finished"))
            .expect("finished");
        let shown = host.ok("tail -n +2 shown");
        assert!(shown.contains("\x1b[1mbold") && !shown.contains("52;c;?"), "{command}: {shown:?}");
        shown.contains("WFla")
    };
    assert!(!shown(&format!("boxlink logs -f b {id}")));
    assert!(!shown(&format!("boxlink exec b {print}")));
    assert!(shown(&format!("boxlink exec -it b {print}")));
    assert!(host.ok(&format!("X b {print}")).contains("52;c;?"), "a pipe gets every byte");
}

#[test]
fn docker_is_told_to_leave_its_proxy_settings_out_and_a_remote_engine_gets_no_mounts() {
    let mut host = Host::default();
    host.ok(r#"mkdir bin shared; printf '#!/bin/sh\necho "$@" >>%s/calls\ncase $1 in container) echo no such container >&2; exit 1 ;; image) dpkg --print-architecture ;; start) exit 1 ;; esac' $PWD >bin/docker; chmod +x bin/docker"#);
    host.add_to_path(&host.path("bin"));
    host.ok("boxlink config set image.engine docker; ! boxlink up b --image x");
    let created = host.ok("grep ^create calls; rm calls");
    assert!(
        ["--env=HTTPS_PROXY= ", "--env=http_proxy= ", "--volume"].iter().all(|word| created.contains(word)),
        "{created}"
    );
    host.ok("! DOCKER_HOST=ssh://engine.test boxlink up b --image x; ! grep -e --volume calls; grep '^cp - ' calls");
    host.fails(
        "DOCKER_HOST=ssh://engine.test boxlink up b --image x --mount shared",
        125,
        "on another machine",
    );
}

#[test]
fn a_container_that_root_runs_leaves_no_setuid_file_on_the_host() {
    let host = Host::default();
    let _podman = Podman::with_image(&host, &[], &[]);
    host.ok("mkdir shared; boxlink up b --workspace none --image small --mount shared:rw");
    host.ok("X -w $PWD/shared b sh -c 'cp /bin/busybox sh; chmod 750 sh; chmod u+s sh; chmod 2755 sh'");
    assert_eq!(host.ok("find shared -perm /6000; stat -c %a shared/sh"), "750");
}

#[test]
fn an_empty_list_of_keys_is_no_key_and_a_misspelt_preset_is_caught() {
    let host = Host::default();
    let _agent = host.ssh_agent(&["key"]);
    host.ok("SSH_AUTH_SOCK=$PWD/agent.sock boxlink up b --ssh-agent sign; X b ssh-add -l");
    host.ok("printf '\\n[ssh]\\nkeys = []\\n' >>../boxlink/config.toml; ! X b ssh-add -l");
    host.fails("boxlink up b --allow pipy", 2, "did you mean pypi");
    host.ok("boxlink up b --allow pipy:443 --allow db --allow localhost --allow gitlab");
}

#[test]
fn a_setting_that_can_apply_to_nothing_is_reported() {
    let host = Host::default();
    assert!(
        host.run("boxlink config set github.command true")
            .stderr
            .contains("github.credentials is not command")
    );
    host.ok("boxlink config set keys.A_KEY.source file:/k; printf '\\n[box.gone.github]\\naccess = \"push\"\\n' >>../boxlink/config.toml");
    let report = host.run("boxlink doctor").stdout;
    for said in ["github.command has no effect", "keys.A_KEY.hosts is not set", "there is no box gone"] {
        assert!(report.contains(said), "{report}");
    }
}

#[test]
fn a_box_that_may_sign_has_the_hosts_gpg_sign_its_commits_and_nothing_else() {
    let host = Host::default();
    host.ok("gpg --batch --passphrase '' --quick-gen-key 'Tester <t@example.test>' ed25519; git init -qb main p; cd p
        git config user.name Tester; git config user.email t@example.test; git config commit.gpgsign true
        boxlink up b --ssh-agent sign; X b git commit -q --allow-empty -m signed; X b git tag -sm one v1; X b boxlink-ctl land");
    let verified = host.run("cd p; git verify-commit boxlink/b; git verify-tag boxlink-b/tags/v1");
    let other = host.run("echo 'a contract' | X -i b boxlink-gpg -bsau x");
    let withdrawn =
        host.run("boxlink up b --ssh-agent off; X b sh -c 'git cat-file commit HEAD | boxlink-gpg -bsau x'");
    host.ok("gpgconf --kill all");
    assert_eq!(verified.code, Some(0), "{verified:#?}");
    assert!(
        other.stderr.contains("only a git commit or tag") && withdrawn.stderr.contains("may not sign"),
        "{other:#?}{withdrawn:#?}"
    );
}
